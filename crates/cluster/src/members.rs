//! Where a cluster's control planes are.

use std::net::SocketAddr;

use config::Version;
use render::pods::{ETCD_CLIENT_URLS_ANNOTATION, etcd_client_url};
use serde_json::Value;

use crate::{Api, Error, ObjectRef, Result};

/// The version of the API server that answers.
pub async fn server_version(api: &Api) -> Result<Version> {
    let answer = api.json("/version").await?;
    let text = answer["gitVersion"].as_str().unwrap_or_default();
    text.parse().map_err(|error| Error::malformed(format!("the version of {}", api.server()), error))
}

/// The API servers that are serving now. Reads Endpoints, since kubelets may not read EndpointSlices.
pub async fn api_servers(api: &Api) -> Result<Vec<SocketAddr>> {
    let endpoints =
        api.get(&ObjectRef::new("v1", "Endpoints", Some("default"), "kubernetes")).await?.unwrap_or_default();
    let in_subset = |subset: &Value| -> Option<Vec<SocketAddr>> {
        let port = u16::try_from(subset["ports"][0]["port"].as_u64()?).ok()?;
        let addresses = subset["addresses"].as_array()?.iter();
        Some(
            addresses
                .filter_map(|address| Some(SocketAddr::new(address["ip"].as_str()?.parse().ok()?, port)))
                .collect(),
        )
    };
    Ok(endpoints["subsets"].as_array().into_iter().flatten().filter_map(in_subset).flatten().collect())
}

/// Client URLs at which members of a stacked etcd may answer.
pub async fn etcd_endpoints(api: &Api) -> Result<Vec<String>> {
    let (pods, selector) = (ObjectRef::system("Pod", ""), [("labelSelector", "component=etcd,tier=control-plane")]);
    // A mirror pod appears some time after its member does, and an API server is listed at once.
    let (pods, servers) = futures::try_join!(api.list(&pods, &selector), api_servers(api))?;
    let annotated = pods.iter().filter_map(|pod| pod["metadata"]["annotations"][ETCD_CLIENT_URLS_ANNOTATION].as_str());
    let mut urls: Vec<_> = annotated.flat_map(|urls| urls.split(',')).map(str::to_owned).collect();
    urls.extend(servers.iter().map(|server| etcd_client_url(server.ip())));
    urls.sort();
    urls.dedup();
    Ok(urls)
}
