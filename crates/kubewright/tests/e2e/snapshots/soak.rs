//! Restores of larger clusters, and of kubeadm's, and restores that are interrupted.

use super::*;
use crate::steps::control_plane_join;

#[test]
fn a_cluster_that_lost_its_quorum_is_recovered_and_joined_again() {
    let lab = Lab::bare("snapshots-quorum", 3, 0);
    let [one, two, three] = ["cp-1", "cp-2", "cp-3"].map(|name| lab.host(name));
    point_endpoint(&[&one, &two, &three], &one);
    configure_endpoint(&one, |config| config);
    one.run(&init_with_upload("kubewright"));
    let join = control_plane_join(&one);
    two.run(&join);
    three.run(&join);
    one.run("kubectl create configmap before; kubewright etcd snapshot save /shared/backup");
    assert_refused(&two, "--yes /shared/backup", "still answer");

    // The survivor's own data is newer than any backup, and can be saved with no quorum and no API.
    one.kubectl("create configmap later");
    eventually("the write to spread", secs(10), || config_maps(&two).contains("later"));
    one.off();
    three.off();
    two.try_run("kubewright doctor >&2").failure("etcd has no quorum: 1 of 3");
    two.run(&format!("kubewright etcd snapshot save /root/last; {RESTORE} --yes /root/last"));
    assert_etcd(&two, &["cp-2"]);
    assert_eq!(config_maps(&two), "configmap/before configmap/later");

    // A member that boots with its old data is not taken for a peer.
    one.on();
    eventually("the old member", secs(60), || one.try_run("pgrep -x etcd").ok());
    assert_etcd(&two, &["cp-2"]);
    one.run("kubewright reset -f --allow-quorum-loss");
    three.on();
    three.run("kubewright reset -f --allow-quorum-loss");
    point_endpoint(&[&one, &two, &three], &two);
    one.run(&join);
    three.run(&join);
    assert_etcd(&one, &["cp-1", "cp-2", "cp-3"]);
    await_ready(&three, &["cp-1", "cp-2", "cp-3"]);
    assert_eq!(config_maps(&three), "configmap/before configmap/later");
}

#[test]
fn a_cluster_of_kubeadms_is_restored_through_kills_and_power_losses() {
    let lab = Lab::bare("snapshots-kills", 1, 0);
    let cp = lab.host("cp-1");
    configure(&cp, |config| config);
    cp.run(&init_with_upload("kubeadm"));
    cp.run("kubectl create configmap before; kubewright etcd snapshot save /shared/backup");
    let restore = format!("{RESTORE} --yes /shared/backup");
    let moments = ["and kept", "control plane", "before-restore-*Z", "Starting the kubelet", "4m0s"];
    for (round, moment) in moments.into_iter().enumerate() {
        cp.kubectl(&format!("create configmap round-{round}"));
        let seen = revision(&cp);
        kill_at_line(&cp, &restore, moment);
        cp.off();
        cp.on();
        cp.run(&restore);
        assert_eq!(config_maps(&cp), "configmap/before", "{moment}");
        assert!(revision(&cp) > seen);
        cp.run(&format!("grep -r configmaps/default/round-{round} /var/lib/etcd.before-restore-*"));
    }

    cp.run(&format!("kubeadm reset -f; {restore} {IGNORE} --etcd-binary /usr/bin/etcdutl"));
    assert_eq!(config_maps(&cp), "configmap/before");
    await_ready(&cp, &["cp-1"]);
    cp.run(&format!("kubeadm reset -f; {}", init_with_upload("kubeadm")));
    assert_refused(&cp, "--yes /shared/backup", "belongs to another cluster");
}
