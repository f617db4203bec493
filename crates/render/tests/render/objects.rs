use std::collections::BTreeMap;

use config::{BootstrapToken, Duration, TokenUsage};
use jiff::Timestamp;
use kubewright_render::{Error, kubelet, objects};
use serde_json::json;

use crate::{patches, setup, value};

fn token(text: &str) -> BootstrapToken {
    BootstrapToken { token: text.parse().ok(), ..BootstrapToken::default() }
}

fn now() -> Timestamp {
    "2030-01-01T00:00:00.5Z".parse().unwrap()
}

#[test]
fn a_token_reads_back_from_its_secret() {
    let token = BootstrapToken { description: "for CI".into(), ..token("abcdef.0123456789abcdef") };
    let secret = objects::token_secret(&token, now()).unwrap();
    insta::assert_snapshot!(config::yaml::to_string(&secret));
    let want = BootstrapToken {
        ttl: None,
        expires: "2030-01-02T00:00:00Z".parse().ok(),
        usages: vec![TokenUsage::Authentication, TokenUsage::Signing],
        ..token.clone()
    };
    assert_eq!(objects::read_token_secret(&secret), Ok(want));

    let endless = objects::token_secret(&BootstrapToken { ttl: Some(Duration::ZERO), ..token }, now()).unwrap();
    assert_eq!(objects::read_token_secret(&endless).unwrap().expires, None);
    assert_eq!(objects::token_secret(&BootstrapToken::default(), now()), Err(Error::TokenWithoutValue));
}

#[test]
fn a_damaged_token_secret_is_named() {
    for (pointer, damage, want) in [
        ("/data/token-secret", json!("c2hvcnQ="), "are not a bootstrap token"),
        ("/data", json!(5), "are not a bootstrap token"),
        ("/data/token-id", json!("enp6enp6"), "its token-id is zzzzzz"),
        ("/data/expiration", json!("c29vbg=="), "its expiration is not"),
    ] {
        let mut secret = objects::token_secret(&token("abcdef.0123456789abcdef"), now()).unwrap();
        *secret.pointer_mut(pointer).unwrap() = damage;
        let error = objects::read_token_secret(&secret).unwrap_err().to_string();
        assert!(error.starts_with("Secret bootstrap-token-abcdef") && error.contains(want), "{error}");
    }
}

#[test]
fn only_signing_tokens_sign_cluster_info() {
    let silent = BootstrapToken { usages: vec![TokenUsage::Authentication], ..token("silent.0123456789abcdef") };
    let data = &objects::cluster_info("text", &[token("abcdef.0123456789abcdef"), silent])["data"];
    assert_eq!(data.get("jws-kubeconfig-silent"), None);
    assert!(pki::jws::verify(data["jws-kubeconfig-abcdef"].as_str().unwrap(), "text", "abcdef", "0123456789abcdef"));
}

#[test]
fn the_certs_secret_has_an_entry_even_for_a_file_that_is_not_there() {
    let (cluster, _) = setup("etcd: {external: {endpoints: ['https://e.test'], caFile: /etcd/ca.pem}}", "");
    let files = objects::shared_files(&cluster);
    let private: Vec<_> = files.iter().filter(|file| file.private).map(|file| file.key).collect();
    assert_eq!(private, ["ca.key", "front-proxy-ca.key", "sa.key"]);
    assert_eq!(files.last().map(|file| (file.key, &*file.path)), Some(("external-etcd-ca.crt", "/etcd/ca.pem")));

    let secret = objects::certs_secret(&cluster, &BTreeMap::from([("ca.crt", b"sealed".into())]), "owner", "uid");
    insta::assert_snapshot!(config::yaml::to_string(&secret));
}

#[test]
fn the_owner_of_the_certs_secret_lasts_two_hours_and_grants_nothing() {
    let owner = objects::certs_owner_token("abcdef.0123456789abcdef".parse().unwrap());
    let read = objects::read_token_secret(&objects::token_secret(&owner, now()).unwrap()).unwrap();
    assert_eq!((read.expires, read.usages, read.groups), ("2030-01-01T02:00:00Z".parse().ok(), vec![], vec![]));
}

#[test]
fn a_configuration_that_the_user_wrote_has_no_checksum() {
    let (cluster, _) = setup("", "");
    let objects = objects::kubelet_config(&kubelet::cluster_config(&cluster, Some(&value("maxPods: 5"))));
    assert_eq!(objects[0]["metadata"], value("{name: kubelet-config, namespace: kube-system}"));
}

#[test]
fn the_corefile_has_only_options_that_its_version_knows() {
    for (tag, limit, disable) in [
        ("1.6.7", false, false),
        ("v1.8.4", true, false),
        ("v1.9.3", true, false),
        ("v1.9.4-vendor.1", true, true),
        ("v1.12.1", true, true),
        ("latest", true, true),
    ] {
        let (cluster, node) = setup(&format!("dns: {{imageTag: {tag}}}\nnetworking: {{dnsDomain: corp.test}}"), "");
        let corefile = objects::coredns(&cluster, &node).unwrap()[0]["data"]["Corefile"].to_string();
        let found = (corefile.contains("max_concurrent"), corefile.contains("disable denial corp.test"));
        assert_eq!(found, (limit, disable), "{tag}");
    }
}

#[test]
fn the_coredns_deployment_is_patched() {
    let (cluster, mut node) = setup("", "");
    node.patches = patches(&[("corednsdeployment.yaml", "spec: {replicas: 0}")]);
    let objects = objects::coredns(&cluster, &node).unwrap();
    assert_eq!(objects.iter().find(|object| object["kind"] == "Deployment").unwrap()["spec"]["replicas"], 0);
}

#[test]
fn the_kube_proxy_daemon_set_is_patched_from_1_37() {
    for (version, expected) in [("v1.36.4", json!(null)), ("v1.37.0", json!(7))] {
        let (mut cluster, mut node) = setup("", "");
        cluster.kubernetes_version = version.parse().unwrap();
        node.patches = patches(&[("kubeproxydaemonset.yaml", "spec: {minReadySeconds: 7}")]);
        let config = kubewright_render::kube_proxy::cluster_config(&cluster, &node, None).unwrap();
        let objects = objects::kube_proxy(&cluster, &node, &config).unwrap();
        assert_eq!(objects.last().unwrap()["spec"]["minReadySeconds"], expected, "{version}");
    }
}

#[test]
fn marking_a_control_plane_keeps_other_taints_and_can_be_repeated() {
    let (_, node) = setup("", "");
    let mut current = value("{metadata: {resourceVersion: '7'}, spec: {taints: [{key: busy, effect: NoSchedule}]}}");
    let want = value(
        "
metadata:
  resourceVersion: '7'
  labels: {node-role.kubernetes.io/control-plane: '', node.kubernetes.io/exclude-from-external-load-balancers: ''}
spec:
  taints: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}, {key: busy, effect: NoSchedule}]",
    );
    for _ in 0..2 {
        let patch = objects::control_plane_patch(&node, &current);
        json_patch::merge(&mut current, &patch);
        assert_eq!(current, want);
    }
}

#[test]
fn the_cri_socket_is_recorded_in_exactly_one_place() {
    for (cluster, annotated) in [
        ("", false),
        ("featureGates: {NodeLocalCRISocket: false}", true),
        ("kubernetesVersion: v1.33.4", true),
        ("kubernetesVersion: v1.33.4\nfeatureGates: {NodeLocalCRISocket: true}", false),
    ] {
        let (cluster, node) = setup(cluster, "");
        let want = json!({"metadata": {"annotations": {"kubeadm.alpha.kubernetes.io/cri-socket": node.cri_socket}}});
        assert_eq!(objects::cri_socket_patch(&cluster, &node), annotated.then_some(want));
        assert_eq!(kubelet::instance_config(&cluster, &node).is_none(), annotated);
    }
}
