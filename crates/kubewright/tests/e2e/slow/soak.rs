//! Both tools run with the default timeouts. kubeadm's run shows what can be finished.

use crate::{
    harness::{CURRENT, Host, IGNORE, Lab, PREVIOUS},
    steps::{assert_etcd, await_ready, configure, control_plane_join, init_with_upload, mend_corefile},
};

#[test]
fn init_finishes() {
    on_slow_host(&lab("init", 1).host("cp-1"), &init_with_upload("kubewright"));
}

#[test]
fn a_control_planes_join_finishes() {
    let lab = lab("join", 2);
    let one = lab.host("cp-1");
    one.run(&init_with_upload("kubewright"));
    on_slow_host(&lab.host("cp-2"), &control_plane_join(&one));
    assert_etcd(&one, &["cp-1", "cp-2"]);
}

#[test]
fn an_upgrade_finishes() {
    let lab = Lab::up("slow-upgrade", &format!("--kubernetes-version {PREVIOUS}"));
    on_slow_host(&lab.host("cp-1"), &format!("kubewright upgrade apply v{CURRENT} --yes {IGNORE}"));
}

/// kubeadm gives a connection to etcd 2 s, and its health check's Job 15 s. A host this slow meets neither limit, so
/// this run has no `join` and ignores that check.
#[test]
fn kubeadm_finishes() {
    let lab = lab("kubeadm", 1);
    let cp = lab.host("cp-1");
    on_slow_host(&cp, &init_with_upload("kubeadm"));
    await_ready(&cp, &["cp-1"]);
    mend_corefile(&cp);
    on_slow_host(&cp, &format!("/opt/kubernetes/{CURRENT}/kubeadm upgrade apply v{CURRENT} --yes {IGNORE},CreateJob"));
}

fn lab(name: &str, control_planes: u8) -> Lab {
    let flags = format!("--bare --control-planes {control_planes} --kubernetes-version {PREVIOUS}");
    let lab = Lab::up(&format!("slow-{name}"), &flags);
    configure(&lab.host("cp-1"), |config| config);
    lab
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
