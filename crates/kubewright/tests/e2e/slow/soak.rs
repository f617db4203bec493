//! Both tools run with the default timeouts. kubeadm's runs show what can be finished.

use crate::{
    harness::{CURRENT, IGNORE, Lab, PREVIOUS},
    steps::{assert_etcd, await_ready, configure, control_plane_join, init_with_upload, mend_corefile},
};

/// The flags of `sandbox slow` for a lone control plane. Each wait for another process lasts until the next second, so
/// `init` takes over twenty times as long.
const ALONE: &str = "--factor 10 --delay 50";
/// With [`ALONE`], each read of a two-member etcd takes over a second, and the kubelet kills the starting API server.
const JOINING: &str = "--factor 5 --delay 10";

#[test]
fn init_finishes() {
    let lab = bare_lab("init", 1);
    on_slow_host(&lab, "cp-1", ALONE, &init_with_upload("kubewright"));
}

#[test]
fn an_upgrade_finishes() {
    let lab = Lab::up("slow-upgrade", &format!("--kubernetes-version {PREVIOUS}"));
    on_slow_host(&lab, "cp-1", ALONE, &format!("kubewright upgrade apply v{CURRENT} --yes {IGNORE}"));
}

#[test]
fn kubeadms_init_and_upgrade_finish() {
    let lab = bare_lab("kubeadm", 1);
    let cp = lab.host("cp-1");
    on_slow_host(&lab, "cp-1", ALONE, &init_with_upload("kubeadm"));
    await_ready(&cp, &["cp-1"]);
    mend_corefile(&cp);
    // Its health check gives a Job 15 s.
    let upgrade = format!("/opt/kubernetes/{CURRENT}/kubeadm upgrade apply v{CURRENT} --yes {IGNORE},CreateJob");
    on_slow_host(&lab, "cp-1", ALONE, &upgrade);
}

#[test]
fn a_control_planes_join_finishes() {
    join("kubewright");
}

#[test]
fn kubeadms_join_finishes() {
    join("kubeadm");
}

fn join(program: &str) {
    let lab = bare_lab(&format!("join-{program}"), 2);
    let one = lab.host("cp-1");
    one.run(&init_with_upload(program));
    on_slow_host(&lab, "cp-2", JOINING, &control_plane_join(&one).replacen("kubewright", program, 1));
    assert_etcd(&one, &["cp-1", "cp-2"]);
}

fn bare_lab(name: &str, control_planes: u8) -> Lab {
    let flags = format!("--bare --control-planes {control_planes} --kubernetes-version {PREVIOUS}");
    let lab = Lab::up(&format!("slow-{name}"), &flags);
    configure(&lab.host("cp-1"), |config| config);
    lab
}

/// Runs a command while its host is slow. It has to succeed, and to roll nothing back.
#[track_caller]
fn on_slow_host(lab: &Lab, name: &str, slowness: &str, command: &str) {
    let host = lab.host(name);
    lab.sandbox(&format!("slow {name} {slowness}")).success();
    let outcome = host.try_run(command);
    host.mend();
    eprintln!("{} took {:.0?}\n{}", command.split(" --").next().unwrap(), outcome.elapsed, outcome.stderr);
    assert!(outcome.ok() && !outcome.stderr.contains("Rolling back"), "{outcome}");
}
