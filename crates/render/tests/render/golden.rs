//! Everything that is rendered for a plain cluster of each release.

use config::{Release, yaml};
use kubewright_render::{
    images, kube_proxy,
    kubeconfig::{Credentials, Identity},
    kubelet, objects,
    pods::{self, Component, Situation},
};
use serde_json::Value;

use crate::setup;

fn plain(release: &Release) -> String {
    format!("kubernetesVersion: {}\nnetworking: {{podSubnet: 10.244.0.0/16}}", release.kubeadm())
}

#[test]
fn files() {
    for release in Release::all() {
        let (cluster, node) = setup(&plain(release), "");
        let mut text = String::new();
        let mut file = |name: &str, content: String| text += &format!("==> {name}\n{content}");
        file("images", images::list(&cluster).join("\n") + "\n");
        for component in Component::ALL {
            let manifest = pods::manifest(component, &cluster, &node, &Situation::default()).unwrap();
            file(&component.manifest_path(), yaml::to_string(&manifest));
        }
        let config = kubelet::node_config(&cluster, &node, &kubelet::cluster_config(&cluster, None).document).unwrap();
        file("config.yaml", yaml::to_string(&config));
        file("instance-config.yaml", kubelet::instance_config(&cluster, &node).unwrap_or("(none)\n".into()));
        file("kubeadm-flags.env", kubelet::flags_env(&cluster, &node).unwrap());
        let credentials = Credentials::Certificate { cert_pem: b"cert", key_pem: b"key" };
        file("admin.conf", Identity::Admin.kubeconfig(&cluster, &node, b"ca", credentials).unwrap().to_yaml());
        insta::assert_snapshot!(format!("files-1.{}", release.minor), text);
    }
}

#[test]
fn api_objects() {
    for release in Release::all() {
        let (cluster, node) = setup(&plain(release), "");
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
        let text = all.iter().map(yaml::to_string).collect::<Vec<_>>().join("---\n");
        insta::assert_snapshot!(format!("objects-1.{}", release.minor), text);
    }
}
