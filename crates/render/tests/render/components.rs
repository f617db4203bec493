//! The kubelet's and kube-proxy's configuration.

use config::Arg;
use kubewright_render::{Error, kube_proxy, kubelet};
use serde_json::Value;

use crate::{patches, setup, value};

#[test]
fn the_users_kubelet_document_goes_over_the_defaults() {
    let (cluster, _) = setup("", "");
    for (user, pointer, want) in [
        ("someFutureField: {a: 0}", "/someFutureField", Some("{a: 0}")),
        (
            "authentication: {webhook: {cacheTTL: 2m}}",
            "/authentication/webhook",
            Some("{cacheTTL: 2m0s, enabled: true}"),
        ),
        ("cpuCFSQuotaPeriod: 0.1s", "/cpuCFSQuotaPeriod", Some("100ms")),
        ("syncFrequency: soon", "/syncFrequency", Some("soon")),
        ("evictionSoftGracePeriod: {memory.available: 90s}", "/evictionSoftGracePeriod/memory.available", Some("90s")),
        ("reservedMemory: [{numaNode: 0, limits: {memory: 1024Mi}}]", "/reservedMemory/0/limits/memory", Some("1Gi")),
        ("failSwapOn: false", "/failSwapOn", Some("false")),
        ("featureGates: {A: false}", "/featureGates/A", Some("false")),
        ("resolvConf: ''", "/resolvConf", Some("''")),
        ("staticPodPath: ''", "/staticPodPath", Some("/etc/kubernetes/manifests")),
        ("clusterDomain: null", "/clusterDomain", Some("cluster.local")),
        ("rotateCertificates: false", "/rotateCertificates", Some("true")),
        ("readOnlyPort: 0", "/readOnlyPort", None),
        ("clusterDNS: []", "/clusterDNS", None),
        ("logging: {format: ''}", "/logging/format", None),
        ("metadata: {name: config}", "/metadata", None),
    ] {
        let config = kubelet::cluster_config(&cluster, Some(&value(user)));
        assert_eq!(config.document.pointer(pointer), want.map(value).as_ref(), "{user}");
    }
}

#[test]
fn an_unwise_value_is_kept_with_a_warning() {
    let (cluster, node) = setup("", "localAPIEndpoint: {advertiseAddress: '2001:db8::1'}");
    let config = kubelet::cluster_config(&cluster, Some(&value("authentication: {anonymous: {enabled: true}}")));
    let want = r#"The recommended value for "authentication.anonymous.enabled" in "KubeletConfiguration" is: false; the provided value is: true"#;
    assert_eq!(config.warnings, [want]);

    let user = value("{clusterCIDR: 'fd00::/56', conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 24h}}");
    let config = kube_proxy::cluster_config(&cluster, &node, Some(&user)).unwrap();
    assert_eq!(config.warnings, [""; 0]);
    assert_eq!(config.document["bindAddress"], "::");
    assert_eq!(config.document["conntrack"]["maxPerCore"], 0);
    assert_eq!(config.document["conntrack"]["tcpEstablishedTimeout"], "24h0m0s");
}

#[test]
fn the_nodes_document_takes_the_resolver_then_patches_then_the_socket() {
    let (cluster, mut node) = setup("", "nodeRegistration: {criSocket: 'unix:///run/crio.sock'}");
    node.host.systemd_resolved = true;
    node.patches = patches(&[("kubeletconfiguration.yaml", "{readOnlyPort: 0, containerRuntimeEndpoint: other}")]);
    let rest = "readOnlyPort: 0, containerRuntimeEndpoint: 'unix:///run/crio.sock'";
    for (shared, resolver) in [("{}", "/run/systemd/resolve/resolv.conf"), ("resolvConf: /mine", "/mine")] {
        let config = kubelet::node_config(&cluster, &node, &value(shared)).unwrap();
        assert_eq!(config, value(&format!("{{resolvConf: {resolver}, {rest}}}")));
    }
}

#[test]
fn only_a_worker_registers_with_its_taints() {
    let taints = "[{key: a, value: b, effect: NoExecute}, {key: c, effect: NoSchedule}]";
    let (cluster, mut node) = setup("", &format!("nodeRegistration: {{name: other, taints: {taints}}}"));
    let start =
        "KUBELET_KUBEADM_ARGS=\"--hostname-override=other --pod-infra-container-image=registry.k8s.io/pause:3.10.1";
    assert_eq!(kubelet::flags_env(&cluster, &node).unwrap(), format!("{start}\"\n"));
    node.local_api_endpoint = None;
    let want = format!("{start} --register-with-taints=a=b:NoExecute,c:NoSchedule\"\n");
    assert_eq!(kubelet::flags_env(&cluster, &node).unwrap(), want);
}

#[test]
fn a_flags_text_stays_text() {
    let (cluster, mut node) = setup("", "");
    for (text, want) in [
        ("a<5%,b", Some("--z=a<5%,b")),
        ("a --b", Some(r#"\"--z=a --b\""#)),
        ("$(id)`id`", Some(r"--z=\$(id)\`id\`")),
        (r#"a"b\c'"#, Some(r#"\"--z=a\\\"b\\\\c'\""#)),
        ("a\nLD_PRELOAD=/x", None),
        ("a\tb", None),
    ] {
        node.kubelet_extra_args = vec![Arg::new("z", text)];
        let last = kubelet::flags_env(&cluster, &node).map(|file| file.split_once(' ').unwrap().1.to_owned());
        assert_eq!(last, want.map(|word| format!("{word}\"\n")).ok_or(Error::KubeletFlag { flag: "z".into() }));
    }
}

#[test]
fn flags_overrule_the_document_and_the_name() {
    let (_, mut node) = setup("", "");
    assert_eq!(kubelet::healthz_url(&node, &Value::Null).unwrap(), "http://127.0.0.1:10248/healthz");
    assert_eq!(kubelet::healthz_url(&node, &value("healthzPort: 0")), None);
    node.kubelet_extra_args = vec![Arg::new("healthz-port", "9"), Arg::new("hostname-override", "Other")];
    let config = value("{healthzPort: 0, healthzBindAddress: '::'}");
    assert_eq!(kubelet::healthz_url(&node, &config).unwrap(), "http://[::1]:9/healthz");
    assert_eq!(node.registered_name(), "other");
}
