//! The kube-proxy add-on.

use config::{ClusterConfiguration, yaml};
use serde_json::{Value, json};

use super::{KUBE_SYSTEM, config_map, joiners, rbac, service_account};
use crate::{ComponentConfig, Node, Result, images, patches::Target};

const NAME: &str = "kube-proxy";

/// `addon kube-proxy`, with the configuration from [`crate::kube_proxy::cluster_config`] and the node's patches.
pub fn kube_proxy(cluster: &ClusterConfiguration, node: &Node, config: &ComponentConfig) -> Result<Vec<Value>> {
    let (kubeconfig, text) = (kubeconfig(&node.cluster_url(cluster)?), config.to_yaml());
    let data = [("kubeconfig.conf", kubeconfig.as_str()), ("config.conf", text.strip_suffix('\n').unwrap_or(&text))];
    let mut metadata = config.metadata(NAME, &data);
    metadata["labels"] = json!({"app": NAME});

    let mut objects = vec![
        service_account(NAME),
        rbac::cluster_binding("kubeadm:node-proxier", "system:node-proxier", rbac::service_account(NAME)),
    ];
    objects.extend(rbac::readers(NAME, KUBE_SYSTEM, "configmaps", NAME, &[joiners()]));
    let mut workload = daemon_set(cluster, node);
    if cluster.release().patches_kube_proxy {
        workload = node.patches.apply(Target::KubeProxyDaemonSet, workload)?;
    }
    objects.extend([config_map(metadata, &data), workload]);
    Ok(objects)
}

/// Text, not data: people and tools edit the server line of this ConfigMap in place, and its checksum covers the text.
fn kubeconfig(server: &str) -> String {
    const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
    let rest = json!({
        "clusters": [{
            "name": "default",
            "cluster": {"certificate-authority": format!("{ACCOUNT}/ca.crt"), "server": server},
        }],
        "contexts": [{"name": "default", "context": {"cluster": "default", "namespace": "default", "user": "default"}}],
        "current-context": "default",
        "users": [{"name": "default", "user": {"tokenFile": format!("{ACCOUNT}/token")}}],
    });
    format!("apiVersion: v1\nkind: Config\n{}", yaml::to_string(&rest).trim_end())
}

fn daemon_set(cluster: &ClusterConfiguration, node: &Node) -> Value {
    let labels = json!({"k8s-app": NAME});
    let mut env = vec![json!({"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}})];
    env.extend(node.host.proxy_env.iter().map(|(name, value)| json!({"name": name, "value": value})));
    let container = json!({
        "name": NAME,
        "image": images::kubernetes(cluster, NAME),
        "imagePullPolicy": "IfNotPresent",
        "command": [
            "/usr/local/bin/kube-proxy",
            "--config=/var/lib/kube-proxy/config.conf",
            "--hostname-override=$(NODE_NAME)",
        ],
        "env": env,
        "securityContext": {"privileged": true},
        "volumeMounts": [
            {"name": NAME, "mountPath": "/var/lib/kube-proxy"},
            {"name": "xtables-lock", "mountPath": "/run/xtables.lock"},
            {"name": "lib-modules", "mountPath": "/lib/modules", "readOnly": true},
        ],
    });
    let pod = json!({
        "containers": [container],
        "hostNetwork": true,
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "priorityClassName": "system-node-critical",
        "serviceAccountName": NAME,
        "tolerations": [{"operator": "Exists"}],
        "volumes": [
            {"name": NAME, "configMap": {"name": NAME}},
            {"name": "xtables-lock", "hostPath": {"path": "/run/xtables.lock", "type": "FileOrCreate"}},
            {"name": "lib-modules", "hostPath": {"path": "/lib/modules"}},
        ],
    });
    json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": NAME, "namespace": KUBE_SYSTEM, "labels": labels},
        "spec": {
            "selector": {"matchLabels": labels},
            "updateStrategy": {"type": "RollingUpdate"},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    })
}
