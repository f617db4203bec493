//! The versions that a cluster's nodes run.

use std::{net::SocketAddr, path::Path};

pub use cluster::nodes::{is_control_plane, name};
use cluster::{Access, ObjectRef};
use config::Version;
use node::{Result, pods};
use render::{
    objects::CONTROL_PLANE_LABELS,
    pods::{API_ENDPOINT_ANNOTATION, Component},
};
use serde_json::Value;

use super::Live;

/// One control plane.
pub struct Server {
    pub node: String,
    /// Its API server's version, if that can be found out.
    pub version: Option<Version>,
}

/// Whether two versions are builds of one release.
pub fn same_release(one: &Version, other: &Version) -> bool {
    (one.major(), one.minor(), one.patch()) == (other.major(), other.minor(), other.patch())
}

impl Live {
    pub async fn nodes(&self) -> Result<Vec<Value>> {
        Ok(self.api.list(&ObjectRef::node(""), &[]).await?)
    }

    /// The mirror pods of all control planes. They may lag behind what runs.
    pub async fn mirror_pods(&self) -> Result<Vec<Value>> {
        Ok(self.api.list(&ObjectRef::system("Pod", ""), &[("labelSelector", "tier=control-plane")]).await?)
    }

    pub async fn own_server(&self) -> Result<Server> {
        let pod =
            node::manifest::Manifest::read(Component::ApiServer)?.map(|manifest| manifest.pod).unwrap_or_default();
        Ok(self.ask(self.context.node.registered_name(), pods::local_api_server(), &pod).await)
    }

    /// Asks each other API server for its version, and falls back to the image tag of its mirror pod.
    pub async fn other_servers(&self) -> Result<Vec<Server>> {
        let [label, _] = CONTROL_PLANE_LABELS;
        let nodes = self.api.list(&ObjectRef::node(""), &[("labelSelector", label)]).await?;
        let (mirrors, own) = (self.mirror_pods().await?, self.context.node.registered_name());
        let ask = async |node: &Value| {
            let pod_name = Component::ApiServer.pod_name(name(node));
            let pod = mirrors.iter().find(|pod| name(pod) == pod_name).unwrap_or(&Value::Null);
            let annotated = pod["metadata"]["annotations"][API_ENDPOINT_ANNOTATION].as_str();
            let likely = || {
                let addresses = node["status"]["addresses"].as_array()?;
                let address = addresses.iter().find(|it| it["type"] == "InternalIP")?["address"].as_str()?;
                Some(SocketAddr::new(address.parse().ok()?, self.context.node.local_api_endpoint?.bind_port))
            };
            self.ask(name(node).to_owned(), annotated.and_then(|text| text.parse().ok()).or_else(likely), pod).await
        };
        Ok(futures::future::join_all(nodes.iter().filter(|node| name(node) != own).map(ask)).await)
    }

    async fn ask(&self, node: String, address: Option<SocketAddr>, pod: &Value) -> Server {
        let answer = async {
            let access = Access::from_file(Path::new(&self.kubeconfig)).await.ok()?;
            let api = access.at(&format!("https://{}", address?)).ok()?.client().ok()?;
            cluster::server_version(&api).await.ok()
        };
        // A build that was not stamped says v0.0.0.
        let version = answer.await.filter(|version| version.major() > 0);
        Server { node, version: version.or_else(|| pods::tagged_version(pods::image(pod))) }
    }
}
