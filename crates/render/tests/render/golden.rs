//! Everything that is rendered for a plain cluster of each release.
//!
//! The versions that the differential tests compare with the real kubeadm are kept whole, and each later release as its
//! difference from the newer of them.

use config::{Release, yaml};
use kubewright_render::{
    certificates, images, kube_proxy,
    kubeconfig::{Credentials, Identity},
    kubelet, objects,
    pods::{self, Component, ManifestInputs},
};
use serde_json::Value;

use crate::setup;

const COMPARED: [(&str, &str); 2] = [("1.33", "v1.33.4"), ("1.34", "v1.34.3")];

fn plain(version: &str) -> String {
    format!("kubernetesVersion: {version}\nnetworking: {{podSubnet: 10.244.0.0/16}}")
}

#[test]
fn files() {
    COMPARED
        .iter()
        .for_each(|(minor, version)| insta::assert_snapshot!(format!("files-{minor}"), files_of(&plain(version))));
}

#[test]
fn api_objects() {
    COMPARED
        .iter()
        .for_each(|(minor, version)| insta::assert_snapshot!(format!("objects-{minor}"), objects_of(&plain(version))));
}

#[test]
fn later_releases_differ_only_as_listed() {
    let all = |version: &str| {
        let config =
            plain(version) + "\nscheduler: {extraArgs: [{name: v, value: '2'}, {name: bind-address, value: '::1'}]}";
        let (cluster, node) = setup(&config, "");
        let groups = certificates::API_SERVER_KUBELET_CLIENT.spec(&cluster, &node).unwrap().organizations;
        let text =
            format!("{}{}apiserver-kubelet-client.crt is in {groups:?}\n", files_of(&config), objects_of(&config));
        text.replace(version, "VERSION")
    };
    let (_, base) = COMPARED[1];
    for release in Release::all().iter().filter(|release| release.minor >= 34) {
        let (old, new) = (all(base), all(&release.kubeadm().to_string()));
        let difference = similar::TextDiff::from_lines(&old, &new).unified_diff().context_radius(1).to_string();
        let lines: Vec<_> = difference.lines().map(|line| if line.starts_with("@@") { "..." } else { line }).collect();
        insta::assert_snapshot!(format!("1.34.3-to-1.{}", release.minor), lines.join("\n"));
    }
}

fn files_of(config: &str) -> String {
    let (cluster, node) = setup(config, "");
    let mut text = String::new();
    let mut file = |name: &str, content: String| text += &format!("==> {name}\n{content}");
    file("images", images::list(&cluster).join("\n") + "\n");
    for component in Component::ALL {
        let manifest = pods::manifest(component, &cluster, &node, &ManifestInputs::default()).unwrap();
        file(&component.manifest_path(), yaml::to_string(&manifest));
    }
    let config = kubelet::node_config(&cluster, &node, &kubelet::cluster_config(&cluster, None).document).unwrap();
    file("config.yaml", yaml::to_string(&config));
    file("instance-config.yaml", kubelet::instance_config(&cluster, &node).unwrap_or("(none)\n".into()));
    file("kubeadm-flags.env", kubelet::flags_env(&cluster, &node).unwrap());
    let credentials = Credentials::Certificate { cert_pem: b"cert", key_pem: b"key" };
    file("admin.conf", Identity::Admin.kubeconfig(&cluster, &node, b"ca", credentials).unwrap().to_yaml());
    text
}

fn objects_of(config: &str) -> String {
    let (cluster, node) = setup(config, "");
    let proxy = kube_proxy::cluster_config(&cluster, &node, None).unwrap();
    let all: Vec<Value> = [
        vec![objects::cluster_admins()],
        objects::kubeadm_config(&cluster),
        objects::kubelet_config(&kubelet::cluster_config(&cluster, None)),
        objects::certs_rbac(),
        objects::bootstrap_rbac(),
        vec![objects::cluster_info(
            &objects::cluster_info_kubeconfig(&cluster, &node.cluster_url(&cluster).unwrap(), b"ca"),
            &[],
        )],
        objects::cluster_info_rbac(),
        objects::coredns(&cluster, &node).unwrap(),
        objects::kube_proxy(&cluster, &node, &proxy).unwrap(),
    ]
    .concat();
    all.iter().map(yaml::to_string).collect::<Vec<_>>().join("---\n")
}
