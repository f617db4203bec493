//! The static pods of a control plane, with the node's patches applied.

mod control_plane;
mod etcd;
mod manifest;
mod readiness;
mod volumes;

use std::fmt;

use config::ClusterConfiguration;
pub use etcd::{ETCD_CLIENT_PORT, ETCD_METRICS_PORT, ETCD_PEER_PORT, etcd_client_url, etcd_peer_url, loopback};
pub(crate) use readiness::dialable;
pub use readiness::readiness_url;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Node, Result, patches::Target, paths};

/// The annotation of an API server's pod that holds its `address:port`.
pub const API_ENDPOINT_ANNOTATION: &str = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint";
/// The annotation of an etcd pod that holds its client URL.
pub const ETCD_CLIENT_URLS_ANNOTATION: &str = "kubeadm.kubernetes.io/etcd.advertise-client-urls";

/// A program that runs as a static pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Component {
    /// Stacked etcd.
    Etcd,
    /// kube-apiserver.
    ApiServer,
    /// kube-controller-manager.
    ControllerManager,
    /// kube-scheduler.
    Scheduler,
}

impl Component {
    /// Each after those that it needs.
    pub const ALL: [Self; 4] = [Self::Etcd, Self::ApiServer, Self::ControllerManager, Self::Scheduler];
    /// All but etcd.
    pub const KUBERNETES: [Self; 3] = [Self::ApiServer, Self::ControllerManager, Self::Scheduler];

    /// The name of the program, its container and its manifest, such as `kube-apiserver`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
        }
    }

    /// The manifest's usual path.
    pub fn manifest_path(self) -> String {
        format!("{}/{}.yaml", paths::MANIFESTS_DIR, self.name())
    }

    /// The name of its pod on a node.
    pub fn pod_name(self, node_name: &str) -> String {
        format!("{}-{node_name}", self.name())
    }
}

impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// What a manifest depends on that is neither configuration nor the node's own. The default fits a new cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ManifestInputs {
    /// Whether `ca.crt` is there without `ca.key`, so that the controller manager cannot sign.
    /// The front proxy's key makes no difference to any manifest.
    pub external_ca: bool,
    /// For an etcd member that joins, the name and peer URL of every member, itself included.
    pub etcd_initial_cluster: Vec<(String, String)>,
}

/// The words of a container's command line: its `command`, and then its `args`.
pub fn words(container: &Value) -> impl DoubleEndedIterator<Item = &str> {
    ["command", "args"].into_iter().filter_map(|field| container[field].as_array()).flatten().filter_map(Value::as_str)
}

/// The manifest of one component on this node.
pub fn manifest(
    component: Component,
    cluster: &ClusterConfiguration,
    node: &Node,
    inputs: &ManifestInputs,
) -> Result<Value> {
    // A user's file is refused for this earlier. A cluster that kubeadm made may have it.
    if cluster.feature_gate(config::gates::ROOTLESS_CONTROL_PLANE) {
        return Err(crate::Error::Rootless);
    }
    let pod = match component {
        Component::Etcd => etcd::pod(cluster, node, &inputs.etcd_initial_cluster)?,
        Component::ApiServer => control_plane::api_server(cluster, node)?,
        Component::ControllerManager => control_plane::controller_manager(cluster, node, inputs.external_ca),
        Component::Scheduler => control_plane::scheduler(cluster, node),
    };
    let mut manifest =
        node.patches.apply(Target::Pod(component), pod.into_value(component, cluster.release(), node.start_timeout))?;
    if cluster.release().writes_empty_fields
        && let Some(Value::Object(metadata)) = manifest.get_mut("metadata")
    {
        metadata.entry("creationTimestamp").or_insert(Value::Null);
    }
    Ok(manifest)
}
