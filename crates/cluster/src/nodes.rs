//! What `join` and `reset` read from and write to a Node.

use std::{collections::BTreeSet, net::IpAddr};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::{Api, ObjectRef, Result};

const RESET_REASON: &str = "NodeReset";
/// A kubelet registers within seconds of getting its certificate. One that has not after this long is not coming.
const JOIN_TAKES: SignedDuration = SignedDuration::from_mins(2);

/// The name of a Node, or of any other object.
pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

/// Whether a Node has the control plane's label.
pub fn is_control_plane(node: &Value) -> bool {
    let [label, _] = render::objects::CONTROL_PLANE_LABELS;
    !node["metadata"]["labels"][label].is_null()
}

/// Whether the Node's kubelet was last heard to be ready.
pub fn is_ready(node: &Value) -> bool {
    ready_condition(node).is_some_and(|condition| condition["status"] == "True")
}

/// Whether the Node's Ready condition was last written by [`mark_reset`], not by a kubelet.
pub fn is_marked_reset(node: &Value) -> bool {
    ready_condition(node).is_some_and(|condition| condition["reason"] == RESET_REASON)
}

/// Whether the Node describes the host with this machine id and these addresses. Clones often share the id alone.
pub fn describes(node: &Value, machine_id: &str, addresses: &[IpAddr]) -> bool {
    let reported = node["status"]["addresses"].as_array().into_iter().flatten();
    let mut reported = reported.filter_map(|entry| entry["address"].as_str()?.parse::<IpAddr>().ok());
    node["status"]["nodeInfo"]["machineID"] == machine_id && reported.any(|address| addresses.contains(&address))
}

/// Reports a Node whose kubelet has been stopped as not ready, which the cluster would take most of a minute to notice.
pub async fn mark_reset(api: &Api, name: &str) -> Result<()> {
    let now = format!("{:.0}", jiff::Timestamp::now());
    let mark = |node: &mut Value| {
        let conditions = node.pointer_mut("/status/conditions").and_then(Value::as_array_mut);
        if let Some(ready) = conditions.into_iter().flatten().find(|condition| condition["type"] == "Ready") {
            *ready = json!({"type": "Ready", "status": "False", "reason": RESET_REASON,
                "message": "the host was reset", "lastHeartbeatTime": now, "lastTransitionTime": now});
        }
    };
    api.edit_status(&ObjectRef::node(name), mark).await.map(drop)
}

/// The names of the kubelets that have lately asked for a client certificate, as one does just before it registers.
pub async fn newcomers(api: &Api) -> Result<BTreeSet<String>> {
    let signer = [("fieldSelector", "spec.signerName=kubernetes.io/kube-apiserver-client-kubelet")];
    let requests = api.list(&crate::serving::collection().0, &signer).await?;
    let name = |request: &Value| {
        let made: Timestamp = request["metadata"]["creationTimestamp"].as_str()?.parse().ok()?;
        let name = crate::serving::content(request).ok()?.spec.common_name.strip_prefix("system:node:")?.to_owned();
        (Timestamp::now().duration_since(made) < JOIN_TAKES).then_some(name)
    };
    Ok(requests.iter().filter_map(name).collect())
}

/// The Node's `Ready` condition.
pub fn ready_condition(node: &Value) -> Option<&Value> {
    node["status"]["conditions"].as_array()?.iter().find(|condition| condition["type"] == "Ready")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_describes_a_host_only_by_both_id_and_address() {
        let node = json!({"status": {"nodeInfo": {"machineID": "m1"},
            "addresses": [{"address": "a-name"}, {"address": "192.0.2.1"}]}});
        let at = |address: &str| [address.parse().unwrap()];
        assert!(describes(&node, "m1", &at("192.0.2.1")));
        assert!(!describes(&node, "m1", &at("192.0.2.2")));
        assert!(!describes(&node, "m2", &at("192.0.2.1")));
    }
}
