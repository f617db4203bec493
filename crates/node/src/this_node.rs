//! Who this node is, read from its kubelet's files, whichever tool wrote them.

use host::files;
use pki::Certificate;
use render::{Node, paths::KUBELET_CONF};

use crate::{Failure, Result, kubeconfig};

/// The lock that `init`, `join`, `reset` and renewal hold while they change the host.
pub const LOCK: &str = "/run/kubewright.lock";

/// Fails if this host has not been set up as a node.
pub fn require() -> Result {
    let missing = || Failure::new(format!("this host is no node of a cluster: there is no {KUBELET_CONF}"));
    files::exists(KUBELET_CONF)?.then_some(()).ok_or_else(missing)
}

/// This node's name and container runtime, which are enough to find its containers.
pub fn read() -> Result<Node> {
    let certificate = kubelet_certificate()?;
    let name = certificate.spec().common_name.trim_start_matches("system:node:");
    Ok(named(name, &cri_socket()?))
}

/// A node of which just the name and the container runtime are known.
pub fn named(name: &str, cri_socket: &str) -> Node {
    Node {
        name: name.to_owned(),
        cri_socket: cri_socket.to_owned(),
        taints: Vec::new(),
        kubelet_extra_args: Vec::new(),
        local_api_endpoint: None,
        start_timeout: config::Timeouts::default().control_plane_component_health_check,
        patches: Default::default(),
        host: Default::default(),
    }
}

/// The certificate by which the kubelet is known to the API.
pub fn kubelet_certificate() -> Result<Certificate> {
    let unusable = |why: &dyn std::fmt::Display| Failure::new(format!("{KUBELET_CONF}: {why}"));
    let source = kubeconfig::read(KUBELET_CONF)?.client_certificate();
    let source = source.ok_or_else(|| unusable(&"it has no client certificate"))?;
    Certificate::from_pem(kubeconfig::read_source(KUBELET_CONF, source)?).map_err(|error| unusable(&error))
}

fn cri_socket() -> Result<String> {
    let flag = crate::kubelet::flag("container-runtime-endpoint")?;
    let config = crate::kubelet::config().unwrap_or_default();
    match flag.as_deref().or(config["containerRuntimeEndpoint"].as_str()).filter(|socket| !socket.is_empty()) {
        Some(socket) => Ok(socket.to_owned()),
        None => Ok(host::cri::detect_endpoint()?),
    }
}
