//! A member of stacked etcd.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
};

use config::{ApiEndpoint, Arg, ClusterConfiguration, Endpoint, Version};
use serde_json::json;

use super::{
    ETCD_CLIENT_URLS_ANNOTATION,
    manifest::{Pod, Probes, environment},
    volumes::Volumes,
};
use crate::{
    Error, Node, Result,
    certificates::{ETCD_CA, ETCD_PEER, ETCD_SERVER},
    flags::Flags,
    images,
};

/// Where etcd serves clients.
pub const ETCD_CLIENT_PORT: u16 = 2379;
/// Where etcd's members reach each other.
pub const ETCD_PEER_PORT: u16 = 2380;
/// Where etcd serves its metrics and health, on loopback.
pub const ETCD_METRICS_PORT: u16 = 2381;

/// The client URL of the member on the control plane with this address.
pub fn etcd_client_url(address: IpAddr) -> String {
    url("https", address, ETCD_CLIENT_PORT)
}

/// The peer URL of the member on the control plane with this address.
pub fn etcd_peer_url(address: IpAddr) -> String {
    url("https", address, ETCD_PEER_PORT)
}

pub(super) fn pod(cluster: &ClusterConfiguration, node: &Node, members: &[(String, String)]) -> Result<Pod> {
    let local = cluster.etcd.local().ok_or(Error::ExternalEtcd)?;
    let endpoint = node.api_endpoint()?;
    let loopback = loopback(endpoint);
    let client_url = etcd_client_url(endpoint.advertise_address);
    let peer_url = etcd_peer_url(endpoint.advertise_address);

    let mut flags = Flags::default();
    flags
        .set("advertise-client-urls", &client_url)
        .set("cert-file", ETCD_SERVER.cert_path(cluster))
        .set("client-cert-auth", true)
        .set("data-dir", &local.data_dir)
        .set("initial-advertise-peer-urls", &peer_url)
        .set("initial-cluster", format!("{}={peer_url}", node.name))
        .set("key-file", ETCD_SERVER.key_path(cluster))
        .set("listen-client-urls", format!("{},{client_url}", etcd_client_url(loopback)))
        .set("listen-metrics-urls", url("http", loopback, ETCD_METRICS_PORT))
        .set("listen-peer-urls", &peer_url)
        .set("name", &node.name)
        .set("peer-cert-file", ETCD_PEER.cert_path(cluster))
        .set("peer-client-cert-auth", true)
        .set("peer-key-file", ETCD_PEER.key_path(cluster))
        .set("peer-trusted-ca-file", ETCD_CA.cert_path(cluster))
        .set("snapshot-count", 10000)
        .set("trusted-ca-file", ETCD_CA.cert_path(cluster));
    // etcd 3.6 takes both spellings, 3.5 only the experimental one, and 3.7 only the other.
    let (tag, release) = (images::etcd_tag(cluster, local), cluster.release());
    let is_stable = match Version::of_tag(tag).map(|version| version.series()) {
        // kubeadm compares the tag as a semantic version, by which 3.6.0-0 comes before 3.6.0.
        Some((3, 6)) if tag.starts_with("3.6.0-") => release.assumes_etcd_3_6_flags,
        Some((3, 6)) => release.knows_etcd_3_6_flags,
        Some(series) => series > (3, 6),
        None => release.assumes_etcd_3_6_flags,
    };
    if is_stable {
        flags.set("feature-gates", "InitialCorruptCheck=true").set("watch-progress-notify-interval", "5s");
    } else {
        flags.set("experimental-initial-corrupt-check", true).set("experimental-watch-progress-notify-interval", "5s");
    }
    if !members.is_empty() {
        let members: Vec<String> = members.iter().map(|(name, url)| format!("{name}={url}")).collect();
        flags.set("initial-cluster", members.join(",")).set("initial-cluster-state", "existing");
    }
    let args = flags.with(&local.extra_args, cluster);

    let metrics = Arg::last(&args, "listen-metrics-urls").and_then(first_listener);
    let (scheme, host, port) = metrics.unwrap_or(("HTTP", loopback.to_string(), ETCD_METRICS_PORT));
    let mut volumes = Volumes::default();
    volumes.writable_dir("etcd-data", &local.data_dir);
    volumes.writable_dir("etcd-certs", &format!("{}/etcd", cluster.certificates_dir));
    Ok(Pod {
        image: images::etcd(cluster, local),
        args,
        env: environment(&BTreeMap::new(), &local.extra_envs),
        annotation: Some((ETCD_CLIENT_URLS_ANNOTATION, client_url)),
        requests: json!({"cpu": "100m", "memory": "100Mi"}),
        probes: Probes { host, port, scheme, liveness: "/livez", readiness: Some("/readyz"), startup: "/readyz" },
        volumes,
    })
}

/// The loopback address of the node's family.
pub fn loopback(endpoint: ApiEndpoint) -> IpAddr {
    if endpoint.advertise_address.is_ipv6() { Ipv6Addr::LOCALHOST.into() } else { Ipv4Addr::LOCALHOST.into() }
}

fn url(scheme: &str, address: IpAddr, port: u16) -> String {
    format!("{scheme}://{}", SocketAddr::new(address, port))
}

/// The scheme, host and port of the first of a list of URLs.
fn first_listener(urls: &str) -> Option<(&'static str, String, u16)> {
    let (scheme, rest) = urls.split(',').next()?.split_once("://")?;
    let endpoint: Endpoint = rest.split('/').next()?.parse().ok()?;
    let scheme = if scheme == "https" { "HTTPS" } else { "HTTP" };
    Some((scheme, endpoint.host().to_owned(), endpoint.port().unwrap_or(ETCD_METRICS_PORT)))
}
