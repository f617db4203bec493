//! Each tool takes the same steps with the default timeouts. kubeadm's run shows that they can be finished.

use crate::{
    harness::{CURRENT, Host, IGNORE, Lab, PREVIOUS},
    steps::{configure, control_plane_join, init_with_upload},
};

#[test]
fn kubewright_finishes() {
    init_join_and_upgrade("kubewright", "kubewright");
}

#[test]
fn kubeadm_finishes() {
    init_join_and_upgrade("kubeadm", &format!("/opt/kubernetes/{CURRENT}/kubeadm"));
}

fn init_join_and_upgrade(program: &str, upgrader: &str) {
    let lab =
        Lab::up(&format!("slow-{program}"), &format!("--bare --control-planes 2 --kubernetes-version {PREVIOUS}"));
    let (one, two) = (lab.host("cp-1"), lab.host("cp-2"));
    configure(&one, |config| config);
    on_slow_host(&one, &init_with_upload(program));
    on_slow_host(&two, &control_plane_join(&one).replacen("kubewright", program, 1));
    two.run("kubewright reset --force");
    one.kubectl("delete node cp-2");
    on_slow_host(&one, &format!("{upgrader} upgrade apply v{CURRENT} --yes {IGNORE}"));
}

/// Runs a command while its host is slow. It has to succeed, and to roll nothing back.
#[track_caller]
fn on_slow_host(host: &Host, command: &str) {
    host.slow();
    let outcome = host.try_run(command);
    host.mend();
    eprintln!("{} took {:.0?}\n{}", command.split(" --").next().unwrap(), outcome.elapsed, outcome.stderr);
    assert!(outcome.ok() && !outcome.stderr.contains("Rolling back"), "{outcome}");
}
