//! Both tools run with the default timeouts. kubeadm's run shows what can be finished.

use crate::{
    harness::{CURRENT, Host, IGNORE, Lab, PREVIOUS},
    steps::{assert_etcd, await_ready, configure, control_plane_join, init_with_upload, mend_corefile},
};

#[test]
fn kubewright_finishes() {
    let lab = lab("kubewright", 2);
    let (one, two) = (lab.host("cp-1"), lab.host("cp-2"));
    on_slow_host(&one, &init_with_upload("kubewright"));
    on_slow_host(&two, &control_plane_join(&one));
    assert_etcd(&one, &["cp-1", "cp-2"]);
    two.run("kubewright reset --force");
    one.kubectl("delete node cp-2");
    on_slow_host(&one, &format!("kubewright upgrade apply v{CURRENT} --yes {IGNORE}"));
}

/// It has no `join`: kubeadm gives each connection to etcd 2 s, in which a host this slow makes none.
#[test]
fn kubeadm_finishes() {
    let lab = lab("kubeadm", 1);
    let cp = lab.host("cp-1");
    on_slow_host(&cp, &init_with_upload("kubeadm"));
    await_ready(&cp, &["cp-1"]);
    mend_corefile(&cp);
    on_slow_host(&cp, &format!("/opt/kubernetes/{CURRENT}/kubeadm upgrade apply v{CURRENT} --yes {IGNORE}"));
}

fn lab(program: &str, control_planes: u8) -> Lab {
    let flags = format!("--bare --control-planes {control_planes} --kubernetes-version {PREVIOUS}");
    let lab = Lab::up(&format!("slow-{program}"), &flags);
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
