//! The CoreDNS add-on.

use config::{ClusterConfiguration, Version};
use serde_json::{Value, json};

use super::{CONTROL_PLANE_LABELS, KUBE_SYSTEM, config_map, rbac, service_account};
use crate::{Node, Result, images, patches::Target};

const NAME: &str = "coredns";
const PORTS: [(&str, u16, &str); 3] = [("dns", 53, "UDP"), ("dns-tcp", 53, "TCP"), ("metrics", 9153, "TCP")];

/// `addon coredns`, with the node's `corednsdeployment` patches applied.
pub fn coredns(cluster: &ClusterConfiguration, node: &Node) -> Result<Vec<Value>> {
    let watch = |group: &str, resources: &[&str]| json!({"apiGroups": [group], "resources": resources, "verbs": ["list", "watch"]});
    let rules = json!([
        watch("", &["endpoints", "services", "pods", "namespaces"]),
        watch("discovery.k8s.io", &["endpointslices"]),
    ]);
    Ok(vec![
        config_map(json!({"name": NAME, "namespace": KUBE_SYSTEM}), &[("Corefile", &corefile(cluster))]),
        rbac::cluster_role("system:coredns", rules),
        rbac::cluster_binding("system:coredns", "system:coredns", rbac::service_account(NAME)),
        service_account(NAME),
        node.patches.apply(Target::CoreDnsDeployment, deployment(cluster))?,
        service(cluster),
    ])
}

/// CoreDNS exits on an option that it does not know, so each is written only for the versions that have it.
fn corefile(cluster: &ClusterConfiguration) -> String {
    // A vendor's suffix, as in v1.9.4-eksbuild.1, marks no pre-release. A tag that is no version counts as new.
    let version = Version::of_tag(images::coredns_tag(cluster));
    let since =
        |minor, patch| version.as_ref().is_none_or(|version: &Version| *version >= Version::new(1, minor, patch));
    let block = |wanted: bool, options: &[&str]| {
        let lines: String = options.iter().map(|option| format!("       {option}\n")).collect();
        if wanted { format!(" {{\n{lines}    }}") } else { String::new() }
    };

    let domain = &cluster.networking.dns_domain;
    let kubernetes = block(true, &["pods insecure", "fallthrough in-addr.arpa ip6.arpa", "ttl 30"]);
    let cache = block(since(9, 4), &[&format!("disable success {domain}"), &format!("disable denial {domain}")]);
    let plugins = [
        "errors",
        &format!("health{}", block(true, &["lameduck 5s"])),
        "ready",
        &format!("kubernetes {domain} in-addr.arpa ip6.arpa{kubernetes}"),
        "prometheus :9153",
        &format!("forward . /etc/resolv.conf{}", block(since(6, 8), &["max_concurrent 1000"])),
        &format!("cache 30{cache}"),
        "loop",
        "reload",
        "loadbalance",
    ];
    format!(".:53 {{\n{}}}\n", plugins.map(|plugin| format!("    {plugin}\n")).concat())
}

fn deployment(cluster: &ClusterConfiguration) -> Value {
    let labels = json!({"k8s-app": "kube-dns"});
    let [control_plane, _] = CONTROL_PLANE_LABELS;
    let apart = json!({
        "weight": 100,
        "podAffinityTerm": {
            "labelSelector": {"matchExpressions": [{"key": "k8s-app", "operator": "In", "values": ["kube-dns"]}]},
            "topologyKey": "kubernetes.io/hostname",
        },
    });
    let pod = json!({
        "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [apart]}},
        "containers": [container(cluster)],
        "dnsPolicy": "Default",
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "priorityClassName": "system-cluster-critical",
        "serviceAccountName": NAME,
        "tolerations": [
            {"key": "CriticalAddonsOnly", "operator": "Exists"},
            {"key": control_plane, "effect": "NoSchedule"},
        ],
        "volumes": [
            {"name": "config-volume", "configMap": {"name": NAME, "items": [{"key": "Corefile", "path": "Corefile"}]}},
        ],
    });
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": NAME, "namespace": KUBE_SYSTEM, "labels": labels},
        "spec": {
            "replicas": 2,
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 1}},
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    })
}

fn container(cluster: &ClusterConfiguration) -> Value {
    let port = |name, number, protocol| json!({"name": name, "containerPort": number, "protocol": protocol});
    let mut ports: Vec<Value> = PORTS.map(|(name, number, protocol)| port(name, number, protocol)).into();
    let mut probe = |name, number: u16, path: &str| {
        let named = cluster.release().names_probe_ports;
        ports.extend(named.then(|| port(name, number, "TCP")));
        json!({"path": path, "port": if named { json!(name) } else { json!(number) }, "scheme": "HTTP"})
    };
    let (liveness, readiness) = (probe("liveness-probe", 8080, "/health"), probe("readiness-probe", 8181, "/ready"));
    json!({
        "name": NAME,
        "image": images::coredns(cluster),
        "imagePullPolicy": "IfNotPresent",
        "args": ["-conf", "/etc/coredns/Corefile"],
        "ports": ports,
        "resources": {"limits": {"memory": "170Mi"}, "requests": {"cpu": "100m", "memory": "70Mi"}},
        "livenessProbe": {
            "httpGet": liveness,
            "initialDelaySeconds": 60,
            "timeoutSeconds": 5,
            "successThreshold": 1,
            "failureThreshold": 5,
        },
        "readinessProbe": {"httpGet": readiness},
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "capabilities": {"add": ["NET_BIND_SERVICE"], "drop": ["ALL"]},
            "readOnlyRootFilesystem": true,
        },
        "volumeMounts": [{"name": "config-volume", "mountPath": "/etc/coredns", "readOnly": true}],
    })
}

fn service(cluster: &ClusterConfiguration) -> Value {
    let ports = PORTS
        .map(|(name, port, protocol)| json!({"name": name, "port": port, "targetPort": port, "protocol": protocol}));
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {
            "name": "kube-dns",
            "namespace": KUBE_SYSTEM,
            "labels": {"k8s-app": "kube-dns", "kubernetes.io/cluster-service": "true", "kubernetes.io/name": "CoreDNS"},
            "annotations": {"prometheus.io/port": "9153", "prometheus.io/scrape": "true"},
        },
        "spec": {"clusterIP": cluster.dns_ip(), "ports": ports, "selector": {"k8s-app": "kube-dns"}},
    })
}
