//! What the crate renders from configuration files as users write them.
#![cfg(test)]

mod certificates;
mod components;
mod golden;
mod kubeconfig;
mod objects;
mod patches;
mod pods;
mod releases;
mod selfhosting;
mod strategic;

use config::{ClusterConfiguration, Documents, yaml};
use kubewright_render::{HostFacts, Node, patches::Patches};
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

/// The cluster and the control plane `cp-1` at 192.0.2.10, from the bodies of the two documents.
fn setup(cluster: &str, init: &str) -> (ClusterConfiguration, Node) {
    let head = "apiVersion: kubeadm.k8s.io/v1beta4\nkind:";
    let file = format!("{head} ClusterConfiguration\n{cluster}\n---\n{head} InitConfiguration\n{init}\n");
    let host = config::HostFacts {
        hostname: "cp-1".into(),
        ipv4: "192.0.2.10".parse().ok(),
        kubelet_version: "v1.34.3".parse().ok(),
        ..Default::default()
    };
    let config::Init { init, cluster, .. } = Documents::parse("test", file.as_bytes()).unwrap().init(&host).unwrap();
    let host = HostFacts { host_name: "cp-1".into(), ..Default::default() };
    (cluster, Node::new(&init.node_registration, Some(init.local_api_endpoint), Patches::default(), host))
}

fn value(text: &str) -> Value {
    yaml::from_slice(text.as_bytes()).unwrap()
}

fn files(files: &[(&str, &str)]) -> Vec<(String, Vec<u8>)> {
    files.iter().map(|(name, text)| (name.to_string(), text.as_bytes().to_vec())).collect()
}

fn patches(named: &[(&str, &str)]) -> Patches {
    Patches::parse(files(named)).unwrap().0
}

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
