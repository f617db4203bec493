//! Where a cluster keeps its extras: apart from `kubeadm-config`, which kubeadm and Cluster API rewrite.

use config::{Extras, yaml};
use serde_json::{Value, json};

use super::{KUBE_SYSTEM, NODES_GROUP, config_map, joiners, rbac};

/// The ConfigMap that holds the Extras document.
pub const EXTRAS_CONFIG: &str = "kubewright-config";
/// The key that holds it.
pub const EXTRAS_CONFIG_KEY: &str = "Extras";
/// The format of everything that this release stores, on hosts and in the cluster.
pub const FORMAT_VERSION: u64 = 1;
/// The key that gives the format in each of our ConfigMaps. With its capital letter, it is no node's name.
pub const FORMAT_VERSION_KEY: &str = "formatVersion";

/// The ConfigMap, and the right of nodes to read it.
pub fn extras_config(extras: &Extras) -> Vec<Value> {
    let (document, format) = (yaml::to_string(&json!(extras)), FORMAT_VERSION.to_string());
    let metadata = json!({"name": EXTRAS_CONFIG, "namespace": KUBE_SYSTEM});
    let readers = [joiners(), rbac::group(NODES_GROUP)];
    let mut objects = vec![config_map(metadata, &[(EXTRAS_CONFIG_KEY, &document), (FORMAT_VERSION_KEY, &format)])];
    objects.extend(rbac::readers("kubewright:nodes-config", KUBE_SYSTEM, "configmaps", EXTRAS_CONFIG, &readers));
    objects
}
