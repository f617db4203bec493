//! The API objects that `init` makes, by phase. Each list is in an order in which it can be created.

mod agent;
mod bootstrap;
mod coredns;
mod extras;
mod kube_proxy;
mod node;
pub(crate) mod rbac;
mod rotation;
mod shared_certs;

pub use agent::{AGENTS_GROUP, APPROVER_LEASE, DISRUPTION_LEASE, LEDGER, agent_rbac, agent_records};
pub use bootstrap::{
    CLUSTER_INFO, RENDERED_GROUP, TOKEN_SECRET_TYPE, bootstrap_rbac, cluster_info, cluster_info_kubeconfig,
    cluster_info_rbac, kubelet_client_binding, read_token_secret, rendered_rbac, signature_key, token_secret,
    token_secret_name,
};
use config::{BootstrapToken, ClusterConfiguration, yaml};
pub use coredns::coredns;
pub use extras::{EXTRAS_CONFIG, EXTRAS_CONFIG_KEY, FORMAT_VERSION, FORMAT_VERSION_KEY, extras_config};
pub use kube_proxy::kube_proxy;
pub use node::{CONTROL_PLANE_LABELS, CRI_SOCKET_ANNOTATION, control_plane_patch, cri_socket_patch};
pub use rotation::{ROTATION, ROTATION_KEY, rotation, rotation_rbac};
use serde_json::{Value, json};
pub use shared_certs::{KUBEADM_CERTS, SharedFile, certs_owner_token, certs_rbac, certs_secret, shared_files};

use crate::{ComponentConfig, certificates::CLUSTER_ADMINS_GROUP};

/// The namespace of all but `cluster-info`.
pub const KUBE_SYSTEM: &str = "kube-system";
/// The namespace of `cluster-info`.
pub const KUBE_PUBLIC: &str = "kube-public";
/// The ConfigMap that holds the ClusterConfiguration.
pub const KUBEADM_CONFIG: &str = "kubeadm-config";
/// The key that holds it.
pub const KUBEADM_CONFIG_KEY: &str = "ClusterConfiguration";
/// The ConfigMap that holds the KubeletConfiguration.
pub const KUBELET_CONFIG: &str = "kubelet-config";
/// The key that holds it.
pub const KUBELET_CONFIG_KEY: &str = "kubelet";

const NODES_GROUP: &str = "system:nodes";

/// The binding that gives `admin.conf` its permissions. Only `super-admin.conf` can make it.
pub fn cluster_admins() -> Value {
    rbac::cluster_binding(CLUSTER_ADMINS_GROUP, "cluster-admin", rbac::group(CLUSTER_ADMINS_GROUP))
}

/// `upload-config kubeadm`: the ConfigMap, and the right of nodes to read it.
pub fn kubeadm_config(cluster: &ClusterConfiguration) -> Vec<Value> {
    let metadata = json!({"name": KUBEADM_CONFIG, "namespace": KUBE_SYSTEM});
    let readers = [joiners(), rbac::group(NODES_GROUP)];
    let mut objects = vec![config_map(metadata, &[(KUBEADM_CONFIG_KEY, &yaml::to_string(&json!(cluster)))])];
    objects.extend(rbac::readers("kubeadm:nodes-kubeadm-config", KUBE_SYSTEM, "configmaps", KUBEADM_CONFIG, &readers));
    objects
}

/// `upload-config kubelet`: the ConfigMap, and the right of nodes to read it.
pub fn kubelet_config(config: &ComponentConfig) -> Vec<Value> {
    let text = config.to_yaml();
    let data = [(KUBELET_CONFIG_KEY, text.as_str())];
    let readers = [rbac::group(NODES_GROUP), joiners()];
    let mut objects = vec![config_map(config.metadata(KUBELET_CONFIG, &data), &data)];
    objects.extend(rbac::readers("kubeadm:kubelet-config", KUBE_SYSTEM, "configmaps", KUBELET_CONFIG, &readers));
    objects
}

/// Those who hold a bootstrap token.
fn joiners() -> Value {
    rbac::group(BootstrapToken::DEFAULT_GROUP)
}

fn config_map(metadata: Value, data: &[(&str, &str)]) -> Value {
    let data: Value = data.iter().copied().collect();
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
}

fn service_account(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": KUBE_SYSTEM}})
}
