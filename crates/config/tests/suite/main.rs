//! The crate's behaviour, through its public interface. One binary, so that it links once.

#![cfg(test)]

mod components;
mod files;
mod kubeadm;
mod mistakes;
mod releases;
mod resolving;
mod values;
mod yaml;

use kubewright_config::{Documents, HostFacts, Problems};
use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn host() -> HostFacts {
    HostFacts {
        hostname: "CP-1".to_owned(),
        ipv4: "192.0.2.10".parse().ok(),
        ipv6: "2001:db8::10".parse().ok(),
        cri_socket: None,
        kubelet_version: "v1.34.1".parse().ok(),
    }
}

/// A v1beta4 document whose `body` starts on line 3.
fn document(kind: &str, body: &str) -> String {
    format!("apiVersion: kubeadm.k8s.io/v1beta4\nkind: {kind}Configuration\n{body}\n")
}

fn parse(text: &str) -> Documents {
    Documents::parse("c.yaml", text.as_bytes()).unwrap()
}

fn lines(problems: &Problems) -> Vec<String> {
    problems.iter().map(ToString::to_string).collect()
}

/// What `config validate` finds.
fn problems(text: &str) -> Vec<String> {
    let result = Documents::parse("c.yaml", text.as_bytes()).and_then(|documents| documents.validate(&host()));
    result.err().as_ref().map(lines).unwrap_or_default()
}
