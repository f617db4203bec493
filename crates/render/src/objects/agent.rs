//! The agent's RBAC, and the objects that it may change but not create.

use serde_json::{Value, json};

use super::{
    EXTRAS_CONFIG, FORMAT_VERSION, FORMAT_VERSION_KEY, KUBE_SYSTEM, KUBEADM_CONFIG, KUBELET_CONFIG, config_map, rbac,
};
use crate::serving::SIGNER;

/// The group of every agent, and the name of its roles.
pub const AGENTS_GROUP: &str = "kubewright:agents";
/// The ConfigMap that says which node owns which names and addresses.
pub const LEDGER: &str = "kubewright-addresses";
/// The Lease of the agent that approves requests.
pub const APPROVER_LEASE: &str = "kubewright-approver";
/// The Lease of the node whose control plane is being disturbed.
pub const DISRUPTION_LEASE: &str = "kubewright-disruption";

/// The roles and their bindings.
pub fn agent_rbac() -> Vec<Value> {
    let rule = |group: &str, resource: &str, names: &[&str], verbs: &[&str]| json!({"apiGroups": [group], "resources": [resource], "resourceNames": names, "verbs": verbs});
    let (read, certificates, agents) = (["get", "list", "watch"], "certificates.k8s.io", rbac::group(AGENTS_GROUP));
    let everywhere = json!([
        rule("", "nodes", &[], &read),
        rule("networking.k8s.io", "ipaddresses", &[], &["get"]),
        rule(certificates, "certificatesigningrequests", &[], &read),
        rule(certificates, "certificatesigningrequests/approval", &[], &["update"]),
        rule(certificates, "signers", &[SIGNER], &["approve"]),
    ]);
    let in_system = json!([
        rule("", "configmaps", &[KUBEADM_CONFIG, KUBELET_CONFIG, EXTRAS_CONFIG], &["get"]),
        rule("", "configmaps", &[LEDGER], &["get", "list", "watch", "patch"]),
        rule("coordination.k8s.io", "leases", &[APPROVER_LEASE, DISRUPTION_LEASE], &["get", "update"]),
    ]);
    let in_default = json!([rule("", "events", &[], &["create"]), rule("", "endpoints", &["kubernetes"], &["get"])]);
    let mut objects = vec![
        rbac::cluster_role(AGENTS_GROUP, everywhere),
        rbac::cluster_binding(AGENTS_GROUP, AGENTS_GROUP, agents.clone()),
    ];
    for (namespace, rules) in [(KUBE_SYSTEM, in_system), ("default", in_default)] {
        objects.extend(rbac::bound_role(AGENTS_GROUP, namespace, rules, std::slice::from_ref(&agents)));
    }
    objects
}

/// The ledger and the Leases, empty. RBAC cannot limit creating by name, so an administrator makes them, once.
pub fn agent_records() -> Vec<Value> {
    let metadata = |name| json!({"name": name, "namespace": KUBE_SYSTEM});
    let lease = |name| json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata(name)});
    let ledger = config_map(metadata(LEDGER), &[(FORMAT_VERSION_KEY, &FORMAT_VERSION.to_string())]);
    vec![ledger, lease(APPROVER_LEASE), lease(DISRUPTION_LEASE)]
}
