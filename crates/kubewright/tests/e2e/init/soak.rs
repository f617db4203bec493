//! An unfinished `init` that kubeadm's `reset` and `init` follow.

use serde_json::json;

use super::*;
use crate::harness::CONFIG;

#[test]
fn a_killed_init_does_not_count_for_a_later_cluster() {
    let lab = Lab::bare("init-earlier", 1, 0);
    let cp = lab.host("cp-1");
    cp.write("/root/patches/kube-scheduler.yaml", "metadata: {labels: {earlier: cluster}}");
    configure(&cp, |config| config + "patches: {directory: /root/patches}\n");
    kill_at_phase(&cp, &init(), "kubelet-start");
    cp.run(&format!("kubeadm reset -f; kubeadm init --config {CONFIG} {IGNORE}"));
    cp.run("test -e /var/lib/kubewright/journal.json");

    let status = cp.json("kubewright node status -o json");
    assert_eq!(status["upToDate"], json!(true), "{status}");
    for service in status["services"].as_array().unwrap() {
        assert_eq!(service["handEdits"], json!([]), "{service}");
    }
    cp.try_run(&init()).failure("[ERROR Port-6443]");
}
