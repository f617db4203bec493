//! The kubelet's configuration for the cluster, and its three files on a node.

use config::{Arg, ClusterConfiguration, Taint, gates};
use serde_json::{Value, json};

use crate::{
    ComponentConfig, Error, Node, Result,
    certificates::CA,
    component_config::{Schema, logging},
    flags::{self, Flags},
    images,
    patches::Target,
    paths,
};

const HEALTHZ_PORT: u16 = 10248;
/// The flag that names the pause image, in the releases that have it.
pub const PAUSE_FLAG: &str = "pod-infra-container-image";

const SCHEMA: Schema = Schema {
    durations: &["containerLogMonitorInterval", "cpuCFSQuotaPeriod", "flushFrequency", "maxContainerRestartPeriod"],
    omitted_when_zero: &[
        "enableContentionProfiling",
        "eventBurst",
        "evictionMaxPodGracePeriod",
        "kernelMemcgNotification",
        "kubeAPIBurst",
        "maxOpenFiles",
        "maxPods",
        "nodeLeaseDurationSeconds",
        "podsPerCore",
        "port",
        "protectKernelDefaults",
        "readOnlyPort",
        "registryBurst",
        // Its default comes back, as in kubeadm: a kubelet that does not rotate drops out within a year.
        "rotateCertificates",
        "runOnce",
        "serverTLSBootstrap",
    ],
    kept_when_empty: &["clusterDNS", "resolvConf", "tracing", "userNamespaces"],
    recommended: &[
        "/staticPodPath",
        "/clusterDNS",
        "/clusterDomain",
        "/authentication/x509/clientCAFile",
        "/authentication/anonymous/enabled",
        "/authorization/mode",
        "/authentication/webhook/enabled",
        "/healthzBindAddress",
        "/healthzPort",
    ],
};

/// The cluster's KubeletConfiguration, which `kubelet-config` holds. Nothing in it comes from one host.
pub fn cluster_config(cluster: &ClusterConfiguration, user: Option<&Value>) -> ComponentConfig {
    let defaults = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {
            "anonymous": {"enabled": false},
            "webhook": {"cacheTTL": "0s", "enabled": true},
            "x509": {"clientCAFile": CA.cert_path(cluster)},
        },
        "authorization": {"mode": "Webhook", "webhook": {"cacheAuthorizedTTL": "0s", "cacheUnauthorizedTTL": "0s"}},
        "cgroupDriver": "systemd",
        "clusterDNS": [cluster.dns_ip()],
        "clusterDomain": cluster.networking.dns_domain,
        "containerRuntimeEndpoint": "",
        "cpuManagerReconcilePeriod": "0s",
        "crashLoopBackOff": {},
        "evictionPressureTransitionPeriod": "0s",
        "fileCheckFrequency": "0s",
        "healthzBindAddress": "127.0.0.1",
        "healthzPort": HEALTHZ_PORT,
        "httpCheckFrequency": "0s",
        "imageMaximumGCAge": "0s",
        "imageMinimumGCAge": "0s",
        "logging": logging(),
        "memorySwap": {},
        "nodeStatusReportFrequency": "0s",
        "nodeStatusUpdateFrequency": "0s",
        "rotateCertificates": true,
        "runtimeRequestTimeout": "0s",
        "shutdownGracePeriod": "0s",
        "shutdownGracePeriodCriticalPods": "0s",
        "staticPodPath": paths::MANIFESTS_DIR,
        "streamingConnectionIdleTimeout": "0s",
        "syncFrequency": "0s",
        "volumeStatsAggPeriod": "0s",
    });
    let mut config = ComponentConfig::new(defaults, user, &SCHEMA);
    if let Some(fields) = config.document.as_object_mut() {
        // An empty list asks for no cluster DNS, which is written as no list.
        fields.retain(|key, value| key != "clusterDNS" || *value != json!([]));
    }
    config
}

/// This node's `config.yaml`: the cluster's document, then the host's resolver, the patches and the instance config.
pub fn node_config(cluster: &ClusterConfiguration, node: &Node, cluster_document: &Value) -> Result<Value> {
    let mut document = cluster_document.clone();
    if let (true, Some(fields)) = (node.host.systemd_resolved, document.as_object_mut()) {
        fields.entry("resolvConf").or_insert(paths::RESOLVED_CONF.into());
    }
    let mut document = node.patches.apply(Target::KubeletConfiguration, document)?;
    if let (true, Some(fields)) = (cluster.feature_gate(gates::NODE_LOCAL_CRI_SOCKET), document.as_object_mut()) {
        fields.insert("containerRuntimeEndpoint".into(), json!(node.cri_socket));
    }
    Ok(document)
}

/// The text of `instance-config.yaml`. `None` where the CRI socket is a flag and an annotation instead.
pub fn instance_config(cluster: &ClusterConfiguration, node: &Node) -> Option<String> {
    let in_use = cluster.feature_gate(gates::NODE_LOCAL_CRI_SOCKET);
    in_use.then(|| format!("containerRuntimeEndpoint: {}\n", json!(node.cri_socket)))
}

/// The text of `kubeadm-flags.env`, from which each flag reaches the kubelet as one word, exactly as written.
pub fn flags_env(cluster: &ClusterConfiguration, node: &Node) -> Result<String> {
    let mut flags = Flags::default();
    if !cluster.release().removed_flags("kubelet").any(|(flag, _)| flag == PAUSE_FLAG) {
        flags.set(PAUSE_FLAG, images::pause(cluster));
    }
    if !cluster.feature_gate(gates::NODE_LOCAL_CRI_SOCKET) {
        flags.set("container-runtime-endpoint", &node.cri_socket);
    }
    if node.name != node.host.host_name.trim().to_lowercase() {
        flags.set("hostname-override", &node.name);
    }
    // A control plane gets its taints through the API, with its labels.
    if node.local_api_endpoint.is_none() && !node.taints.is_empty() {
        flags.set("register-with-taints", node.taints.iter().map(taint).collect::<Vec<_>>().join(","));
    }
    let words = flags.with(&node.kubelet_extra_args, cluster).iter().map(unit_word).collect::<Result<Vec<_>>>()?;
    Ok(format!("KUBELET_KUBEADM_ARGS={}\n", double_quoted(&words.join(" "), "\"\\$`")))
}

/// The URL of the health endpoint of the kubelet that has this `config.yaml`, unless it is turned off.
pub fn healthz_url(node: &Node, node_config: &Value) -> Option<String> {
    let flag = |name| Arg::last(&node.kubelet_extra_args, name);
    let port = flag("healthz-port").and_then(|port| port.parse().ok()).or(node_config["healthzPort"].as_u64());
    let host = flag("healthz-bind-address").or(node_config["healthzBindAddress"].as_str());
    let port = Some(port.unwrap_or(HEALTHZ_PORT.into())).filter(|port| *port != 0)?;
    Some(format!("http://{}:{port}/healthz", crate::pods::dialable(host.unwrap_or_default())))
}

/// A taint as flags and messages spell it: `key=value:Effect`.
pub fn taint(taint: &Taint) -> String {
    let equals = if taint.value.is_empty() { "" } else { "=" };
    format!("{}{equals}{}:{}", taint.key, taint.value, taint.effect)
}

/// systemd unquotes twice: when it reads the file, and when it splits the variable into words. This undoes the second.
fn unit_word(arg: &Arg) -> Result<String> {
    let word = flags::word(arg);
    if word.contains(char::is_control) {
        return Err(Error::KubeletFlag { flag: arg.name.clone() });
    }
    Ok(if word.contains([' ', '"', '\'', '\\']) { double_quoted(&word, "\"\\") } else { word })
}

fn double_quoted(text: &str, special: &str) -> String {
    let escaped = text.chars().flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c]));
    format!("\"{}\"", escaped.collect::<String>())
}
