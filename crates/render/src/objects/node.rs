//! Changes to a Node that the kubelet has registered, as JSON merge patches.

use config::{ClusterConfiguration, gates};
use serde_json::{Value, json};

use crate::Node;

/// The labels of a control plane. Their values are empty.
pub const CONTROL_PLANE_LABELS: [&str; 2] =
    ["node-role.kubernetes.io/control-plane", "node.kubernetes.io/exclude-from-external-load-balancers"];
/// Where a Node's CRI socket is recorded while `NodeLocalCRISocket` is off.
pub const CRI_SOCKET_ANNOTATION: &str = "kubeadm.alpha.kubernetes.io/cri-socket";

/// `mark-control-plane`: the labels, and the node's taints ahead of those that `current` has.
///
/// A patch replaces all taints, so it carries `current`'s `resourceVersion`: on a conflict, read the Node again.
pub fn control_plane_patch(node: &Node, current: &Value) -> Value {
    let is_ours = |other: &Value| {
        node.taints.iter().any(|taint| other["key"] == taint.key && other["effect"] == taint.effect.as_str())
    };
    let others = current["spec"]["taints"].as_array().into_iter().flatten().filter(|other| !is_ours(other));
    let taints: Vec<Value> = node.taints.iter().map(|taint| json!(taint)).chain(others.cloned()).collect();
    let labels: Value = CONTROL_PLANE_LABELS.into_iter().map(|label| (label, "")).collect();
    json!({
        "metadata": {"labels": labels, "resourceVersion": current["metadata"]["resourceVersion"]},
        "spec": {"taints": taints},
    })
}

/// Records the CRI socket on the Node. `None` where [`crate::kubelet::instance_config`] records it instead.
pub fn cri_socket_patch(cluster: &ClusterConfiguration, node: &Node) -> Option<Value> {
    let annotated = !cluster.feature_gate(gates::NODE_LOCAL_CRI_SOCKET);
    annotated.then(|| json!({"metadata": {"annotations": {CRI_SOCKET_ANNOTATION: node.cri_socket}}}))
}
