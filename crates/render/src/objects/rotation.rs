//! Where a cluster keeps the stage of a key rotation.

use serde_json::{Value, json};

use super::{KUBE_SYSTEM, NODES_GROUP, config_map, joiners, rbac};

/// The ConfigMap's name.
pub const ROTATION: &str = "kubewright-rotation";
/// The key that holds the record.
pub const ROTATION_KEY: &str = "rotation.json";

/// The ConfigMap, with `record` in it.
pub fn rotation(record: &str) -> Value {
    config_map(json!({"name": ROTATION, "namespace": KUBE_SYSTEM}), &[(ROTATION_KEY, record)])
}

/// The right of nodes to read it.
pub fn rotation_rbac() -> [Value; 2] {
    rbac::readers("kubewright:rotation", KUBE_SYSTEM, "configmaps", ROTATION, &[joiners(), rbac::group(NODES_GROUP)])
}
