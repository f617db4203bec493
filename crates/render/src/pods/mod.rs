//! The static pods of a control plane, with the node's patches applied.

mod control_plane;
mod etcd;
mod manifest;
mod readiness;
mod volumes;

use config::ClusterConfiguration;
pub use etcd::{ETCD_CLIENT_PORT, ETCD_METRICS_PORT, ETCD_PEER_PORT, etcd_client_url, etcd_peer_url, loopback};
pub(crate) use readiness::dialable;
pub use readiness::readiness_url;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use crate::component::Component;
use crate::{Node, Result, patches::Target};

/// The annotation of an API server's pod that holds its `address:port`.
pub const API_ENDPOINT_ANNOTATION: &str = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint";
/// The annotation of an etcd pod that holds its client URL.
pub const ETCD_CLIENT_URLS_ANNOTATION: &str = "kubeadm.kubernetes.io/etcd.advertise-client-urls";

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

/// A container's flags, as [`parse_flags`] reads them.
pub fn flags(container: &Value) -> impl Iterator<Item = (String, &str)> {
    parse_flags(words(container))
}

/// A command line's flags as names and values, in order, and in any spelling that the components accept: one dash or
/// two, an underscore for a dash, and the value as the next word. A flag with no value is `true`.
pub fn parse_flags<'a>(words: impl Iterator<Item = &'a str>) -> impl Iterator<Item = (String, &'a str)> {
    let mut words = words.peekable();
    std::iter::from_fn(move || {
        let flag = words.find(|word| word.starts_with('-'))?.trim_start_matches('-');
        let next_word = || (flag, words.next_if(|next| !next.starts_with('-')).unwrap_or("true"));
        let (name, value) = flag.split_once('=').unwrap_or_else(next_word);
        Some((name.replace('_', "-"), value))
    })
}

/// For each word of a command line, the flag that it is or follows.
pub fn flag_names(words: &[Value]) -> impl Iterator<Item = &str> {
    words.iter().scan("", |flag, word| {
        if let Some(word) = word.as_str().filter(|word| word.starts_with('-')) {
            *flag = word.trim_start_matches('-').split('=').next().unwrap_or_default();
        }
        Some(*flag)
    })
}

/// The value of `--name` that takes effect, which is its last.
pub fn last_flag<'a>(words: impl Iterator<Item = &'a str>, name: &str) -> Option<&'a str> {
    parse_flags(words).filter(|(flag, _)| flag == name).last().map(|(_, value)| value)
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
