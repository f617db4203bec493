use config::ClusterConfiguration;
use kubewright_render::{
    Error, HostFacts, Node, images,
    pods::{
        self,
        Component::{self, ApiServer, ControllerManager, Etcd, Scheduler},
        ManifestInputs,
    },
};
use serde_json::Value;

use crate::{patches, setup, value};

fn pod(component: Component, (cluster, node): &(ClusterConfiguration, Node)) -> Value {
    pods::manifest(component, cluster, node, &ManifestInputs::default()).unwrap()
}

fn container(pod: &Value) -> &Value {
    &pod["spec"]["containers"][0]
}

fn flag<'a>(pod: &'a Value, name: &str) -> Vec<&'a str> {
    let words = container(pod)["command"].as_array().unwrap().iter();
    words.filter_map(|word| word.as_str()?.strip_prefix(&format!("--{name}="))).collect()
}

fn mounts(pod: &Value) -> Vec<String> {
    let mounts = container(pod)["volumeMounts"].as_array().unwrap().iter();
    mounts
        .map(|mount| format!("{}={}", mount["name"].as_str().unwrap(), mount["mountPath"].as_str().unwrap()))
        .collect()
}

#[test]
fn flags_follow_the_configuration() {
    let external = "etcd: {external: {endpoints: ['http://192.0.2.21:2379', 'http://192.0.2.22:2379']}}";
    let dual = "networking: {podSubnet: '10.1.0.0/16,fd00:1::/56', serviceSubnet: '10.96.0.0/16,fd00:80::/112'}";
    let cases: &[(&str, Component, &str, &[&str])] = &[
        ("apiServer: {extraArgs: [{name: v, value: '9'}, {name: v, value: '1'}]}", ApiServer, "v", &["9", "1"]),
        ("apiServer: {extraArgs: [{name: allow-privileged, value: ''}]}", ApiServer, "allow-privileged", &[""]),
        ("apiServer: {extraArgs: [{name: authorization-config, value: /a}]}", ApiServer, "authorization-mode", &[]),
        (
            "etcd: {local: {extraArgs: [{name: advertise-client-urls, value: 'https://e'}]}}",
            ApiServer,
            "etcd-servers",
            &["https://e"],
        ),
        (external, ApiServer, "etcd-servers", &["http://192.0.2.21:2379,http://192.0.2.22:2379"]),
        (external, ApiServer, "etcd-cafile", &[]),
        (dual, ControllerManager, "cluster-cidr", &["10.1.0.0/16,fd00:1::/56"]),
        (dual, ApiServer, "service-cluster-ip-range", &["10.96.0.0/16,fd00:80::/112"]),
        ("", ControllerManager, "allocate-node-cidrs", &[]),
        ("", Etcd, "feature-gates", &["InitialCorruptCheck=true"]),
        ("etcd: {local: {imageTag: 3.5.16-0}}", Etcd, "feature-gates", &[]),
        ("etcd: {local: {imageTag: latest}}", Etcd, "experimental-initial-corrupt-check", &["true"]),
        ("kubernetesVersion: v1.33.4\netcd: {local: {imageTag: 3.6.5-0}}", Etcd, "feature-gates", &[]),
    ];
    for (cluster, component, name, want) in cases {
        assert_eq!(flag(&pod(*component, &setup(cluster, "")), name), *want, "{name} with {cluster}");
    }
}

#[test]
fn ipv6_urls_have_brackets() {
    let inputs =
        setup("networking: {serviceSubnet: 'fd00::/112'}", "localAPIEndpoint: {advertiseAddress: '2001:db8::1'}");
    let (etcd, api_server) = (pod(Etcd, &inputs), pod(ApiServer, &inputs));
    assert_eq!(flag(&etcd, "listen-client-urls"), ["https://[::1]:2379,https://[2001:db8::1]:2379"]);
    assert_eq!(flag(&api_server, "etcd-servers"), ["https://[::1]:2379"]);
    assert_eq!(pods::readiness_url(Etcd, &etcd).unwrap(), "http://[::1]:2381/readyz");
    assert_eq!(pods::readiness_url(ApiServer, &api_server).unwrap(), "https://[2001:db8::1]:6443/readyz");
}

#[test]
fn the_situation_decides_signing_and_etcd_membership() {
    let (cluster, node) = setup("", "");
    let members = [("cp-0", "192.0.2.9"), ("cp-1", "192.0.2.10")];
    let members = members.map(|(name, address)| (name.to_owned(), pods::etcd_peer_url(address.parse().unwrap())));
    let inputs = ManifestInputs { external_ca: true, etcd_initial_cluster: members.into() };

    let etcd = pods::manifest(Etcd, &cluster, &node, &inputs).unwrap();
    assert_eq!(flag(&etcd, "initial-cluster"), ["cp-0=https://192.0.2.9:2380,cp-1=https://192.0.2.10:2380"]);
    assert_eq!(flag(&etcd, "initial-cluster-state"), ["existing"]);
    let manager = pods::manifest(ControllerManager, &cluster, &node, &inputs).unwrap();
    assert_eq!([flag(&manager, "cluster-signing-cert-file"), flag(&manager, "cluster-signing-key-file")], [[""], [""]]);
}

#[test]
fn each_directory_of_an_external_etcd_is_mounted_once() {
    let cases: [([&str; 3], &[&str]); 4] = [
        (["/etc/etcd/tls/ca", "/etc/etcd/crt", "/opt/key"], &["etcd-certs-0=/etc/etcd", "etcd-certs-1=/opt"]),
        (["/etc/ssl/certs/ca", "/etc/kubernetes/pki/etcd/crt", "/etc/kubernetes/pki/key"], &[]),
        (["/etc/kubernetes/pki-etcd/ca"; 3], &["etcd-certs-0=/etc/kubernetes/pki-etcd"]),
        (["/etcd/ca", "/etcd2/crt", "/etcd2/key"], &["etcd-certs-0=/etcd", "etcd-certs-1=/etcd2"]),
    ];
    for ([ca, cert, key], want) in cases {
        let etcd = format!("{{endpoints: ['https://e.test'], caFile: {ca}, certFile: {cert}, keyFile: {key}}}");
        let mut mounts = mounts(&pod(ApiServer, &setup(&format!("etcd: {{external: {etcd}}}"), "")));
        mounts.retain(|mount| mount.starts_with("etcd"));
        assert_eq!(mounts, want);
    }
}

#[test]
fn extra_volumes_and_variables_go_over_those_from_the_host() {
    let mut inputs = setup(
        "apiServer:
  extraVolumes: [{name: ca-certs, hostPath: /x, mountPath: /y}]
  extraEnvs: [{name: HTTP_PROXY, value: mine}, {name: A, value: '1'}, {name: A, value: '2'}]",
        "",
    );
    let environment = [("no_proxy", "a"), ("HTTP_PROXY", "http://u:password@p"), ("ftp_proxy", ""), ("HOME", "/")];
    inputs.1.host.proxy_env = HostFacts::proxy_variables(environment.map(|(name, text)| (name.into(), text.into())));
    inputs.1.host.extra_ca_dirs = vec!["/etc/pki/ca-trust".into()];

    let api_server = pod(ApiServer, &inputs);
    let want = ["ca-certs=/y", "etc-pki-ca-trust=/etc/pki/ca-trust", "k8s-certs=/etc/kubernetes/pki"];
    assert_eq!(mounts(&api_server), want);
    let want = "[{name: A, value: '2'}, {name: HTTP_PROXY, value: mine}, {name: no_proxy, value: a}]";
    assert_eq!(container(&api_server)["env"], value(want));
    assert_eq!(container(&pod(Etcd, &inputs)).get("env"), None);
    assert!(!format!("{:?}", inputs.1).contains("password"));
}

#[test]
fn the_readiness_url_is_the_probes_own() {
    let scheduler =
        |change: &str| format!("spec: {{containers: [{{name: side}}, {{name: kube-scheduler, {change}}}]}}");
    let metrics = "etcd: {local: {extraArgs: [{name: listen-metrics-urls, value: 'https://0.0.0.0:9,http://a'}]}}";
    let everywhere = "scheduler: {extraArgs: [{name: bind-address, value: '::'}]}";
    for (cluster, patch, component, want) in [
        ("", String::new(), ControllerManager, Some("https://127.0.0.1:10257/healthz")),
        ("kubernetesVersion: v1.33.4", String::new(), Scheduler, Some("https://127.0.0.1:10259/readyz")),
        (metrics, String::new(), Etcd, Some("https://127.0.0.1:9/readyz")),
        (everywhere, String::new(), Scheduler, Some("https://127.0.0.1:10259/readyz")),
        ("", scheduler("readinessProbe: {httpGet: {port: 1, path: up}}"), Scheduler, Some("https://127.0.0.1:1/up")),
        ("", scheduler("readinessProbe: null"), Scheduler, Some("https://127.0.0.1:10259/livez")),
        ("", scheduler("readinessProbe: null, startupProbe: null, livenessProbe: null"), Scheduler, None),
    ] {
        let mut inputs = setup(cluster, "");
        inputs.1.patches = patches(&[("kube-scheduler.yaml", &patch)]);
        assert_eq!(pods::readiness_url(component, &pod(component, &inputs)).as_deref(), want, "{cluster} {patch}");
    }
}

#[test]
fn a_pod_that_the_node_cannot_have_is_an_error() {
    let (cluster, mut node) = setup("etcd: {external: {endpoints: ['https://e.test']}}", "");
    assert_eq!(pods::manifest(Etcd, &cluster, &node, &ManifestInputs::default()), Err(Error::ExternalEtcd));
    node.local_api_endpoint = None;
    let error = pods::manifest(ApiServer, &cluster, &node, &ManifestInputs::default());
    assert_eq!(error, Err(Error::NotControlPlane { node: "cp-1".into() }));
}

#[test]
fn images_follow_repositories_and_switches() {
    let tail = |cluster: &str| images::list(&setup(cluster, "").0).split_off(3).join(" ");
    assert_eq!(
        tail("imageRepository: m.test\nkubernetesVersion: v1.34.3+x\netcd: {local: {imageRepository: e.test}}"),
        "m.test/kube-proxy:v1.34.3_x m.test/coredns:v1.12.1 m.test/pause:3.10.1 e.test/etcd:3.6.5-0"
    );
    assert_eq!(
        tail("proxy: {disabled: true}\ndns: {disabled: true}\netcd: {external: {endpoints: ['https://e.test']}}"),
        "registry.k8s.io/pause:3.10.1"
    );
}
