//! What follows from a cluster's version.

use config::{ClusterConfiguration, Release};
use kubewright_render::{
    Node, images, kube_proxy, kubelet,
    pods::{self, Component},
    removed_flags,
};
use serde_json::json;

use crate::setup;

fn command(component: Component, (cluster, node): &(ClusterConfiguration, Node)) -> Vec<String> {
    let pod = pods::manifest(component, cluster, node, &Default::default()).unwrap();
    pods::words(&pod["spec"]["containers"][0]).map(str::to_owned).collect()
}

#[test]
fn no_release_is_given_a_flag_that_it_has_removed() {
    let firsts = Release::all().iter().map(|release| format!("v1.{}.0", release.minor));
    for version in firsts.chain(Release::all().iter().map(|release| release.kubeadm().to_string())) {
        let plain @ (cluster, node) = &setup(&format!("kubernetesVersion: {version}"), "");
        let etcd = config::Version::of_tag(Release::etcd_tag(&cluster.kubernetes_version)).unwrap();
        for component in Component::ALL {
            let own = if component == Component::Etcd { &etcd } else { &cluster.kubernetes_version };
            let words = command(component, plain);
            assert_eq!(removed_flags::find(component.name(), own, words.iter().map(String::as_str)), [""; 0]);
        }
        let flags = kubelet::flags_env(cluster, node).unwrap();
        assert_eq!(removed_flags::find("kubelet", &cluster.kubernetes_version, flags.split(['"', ' '])), [""; 0]);
    }
}

#[test]
fn etcd_tags_and_the_order_of_flags_follow_the_patch_release() {
    for (version, etcd, is_last) in [
        ("1.33.5", "3.5.21-0", false),
        ("1.33.6", "3.5.24-0", false),
        ("1.33.7", "3.5.24-0", false),
        ("1.33.8", "3.5.24-0", true),
        ("1.34.1", "3.6.4-0", false),
        ("1.34.2", "3.6.5-0", false),
        ("1.34.4", "3.6.5-0", true),
        ("1.35.0", "3.6.6-0", false),
        ("1.35.1", "3.6.6-0", true),
        ("1.36.0", "3.6.8-0", true),
        ("1.99.0", "3.7.0-0", true),
    ] {
        let config =
            setup(&format!("kubernetesVersion: {version}\nscheduler: {{extraArgs: [{{name: a, value: b}}]}}"), "");
        assert_eq!(images::list(&config.0).pop().unwrap(), format!("registry.k8s.io/etcd:{etcd}"), "{version}");
        assert_eq!(command(Component::Scheduler, &config).pop().unwrap() == "--a=b", is_last, "{version}");
    }
}

#[test]
fn etcd_gets_the_spelling_that_its_version_takes() {
    for (version, tag, is_experimental) in [
        ("1.33.4", "3.6.5-0", true),
        ("1.33.4", "3.7.0-0", false),
        ("1.35.8", "own", true),
        ("1.36.4", "own", false),
        ("1.37.2", "3.5.30-0@sha256:00", true),
    ] {
        let config = setup(&format!("kubernetesVersion: {version}\netcd: {{local: {{imageTag: '{tag}'}}}}"), "");
        assert_eq!(
            command(Component::Etcd, &config).concat().contains("--experimental"),
            is_experimental,
            "{version} {tag}"
        );
    }
}

#[test]
fn kube_proxys_mode_is_written_out_from_1_37() {
    for (version, written, mode, warnings) in [
        ("1.36.4", "", "", 0),
        ("1.37.0", "", "iptables", 0),
        ("1.34.3", "ipvs", "ipvs", 0),
        ("1.35.0", "ipvs", "ipvs", 1),
    ] {
        let (cluster, node) = setup(&format!("kubernetesVersion: {version}"), "");
        let config = kube_proxy::cluster_config(&cluster, &node, Some(&json!({"mode": written}))).unwrap();
        assert_eq!((config.document["mode"].as_str().unwrap(), config.warnings.len()), (mode, warnings), "{version}");
    }
}
