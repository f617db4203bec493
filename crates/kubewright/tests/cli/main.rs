//! The command line, as far as it needs no cluster.
//!
//! Whatever writes a host's files runs on a bare host of the sandbox, which needs root. Each such test makes many
//! checks, to share its host.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a test's helpers fail by panicking too")]

#[path = "../e2e/harness/mod.rs"]
pub mod harness;

mod certs;
mod config;
mod formats;
mod help;
mod host;
mod inputs;
mod layers;
mod supplied_pki;

use std::{os::unix::process::CommandExt, process::Command};

use harness::{Host, Lab, Outcome, Running};
use serde_json::Value;

/// The real one, on a host.
const KUBEADM: &str = "/opt/kubernetes/1.34.3/kubeadm";

const CLUSTER: &str = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: v1.34.3\n";

/// Runs our binary on the machine under the name `kubeadm`. Only for commands that leave the machine alone.
fn kubeadm(arguments: &[&str]) -> Outcome {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kubewright"));
    command.arg0("kubeadm").args(arguments);
    Running::on_the_machine(command).wait()
}

/// The lab's first host, on which `kubeadm` is our binary.
fn linked(lab: &Lab) -> Host<'_> {
    let host = lab.host("cp-1");
    host.stand_in_for_kubeadm();
    host
}

/// Starts afresh, with `text` as the host's `/c.yaml`.
fn configure(host: &Host, text: &str) {
    host.run("rm -rf /etc/kubernetes");
    host.write("/c.yaml", text);
}

fn documents(text: &str) -> Vec<Value> {
    ::config::yaml::from_slice_all(text.as_bytes()).unwrap()
}

/// The name, mode and content of everything in some directories of a host.
fn snapshot(host: &Host, directories: &str) -> String {
    host.run(&format!("find {directories} -printf '%p %m\\n' -type f -exec sha256sum {{}} + | sort"))
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}
