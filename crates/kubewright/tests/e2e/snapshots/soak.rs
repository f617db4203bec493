//! Restores of larger clusters, and of kubeadm's, and restores that are interrupted.

mod identity;

use super::*;
use crate::steps::{assert_clean, control_plane_join, extras};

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

    // Members that boot with their old data are not taken for peers, and do not serve it though they have a quorum.
    one.on();
    three.on();
    eventually("the old cluster to stop itself", secs(120), || {
        [&one, &three].iter().any(|old| old.try_run("test -s /etc/kubernetes/manifests/.superseded-etcd.yaml").ok())
    });
    for old in [&one, &three] {
        eventually("its API to fail", secs(60), || !old.try_run(&format!("{} get nodes", local_kubectl(old))).ok());
        old.run("test -s /var/lib/etcd/member/snap/db");
    }
    assert_etcd(&two, &["cp-2"]);
    for old in [&one, &three] {
        old.run("kubewright reset -f --allow-quorum-loss");
        assert_clean(old);
    }
    one.run(&format!("ls {SCHEDULED}/scheduled-*"));
    point_endpoint(&[&one, &two, &three], &two);
    one.run(&join);
    three.run(&join);
    assert_etcd(&one, &["cp-1", "cp-2", "cp-3"]);
    await_ready(&three, &["cp-1", "cp-2", "cp-3"]);
    assert_eq!(config_maps(&three), "configmap/before configmap/later");

    // A member that leaves a healthy cluster takes no copy of it along.
    two.run(&format!("ls -d /var/lib/etcd.before-restore-*; cp /root/last {SCHEDULED}/by-hand.tar"));
    one.try_run("kubewright node remove cp-2 </dev/null").failure("its etcd member answers");
    let asked = two.try_run("kubewright reset </dev/null");
    asked.failure("will be deleted if the cluster lives on");
    asked.failure("by-hand.tar");
    two.run("kubewright reset -f");
    assert_eq!(two.run(&format!("ls {SCHEDULED}; ls -d /var/lib/etcd*")), "by-hand.tar\n/var/lib/etcd");
    one.run("kubewright node remove --yes cp-3");
    assert_etcd(&one, &["cp-1"]);
}

#[test]
fn a_cluster_of_kubeadms_is_restored_through_kills_and_power_losses() {
    let lab = Lab::bare("snapshots-kills", 1, 0);
    let cp = lab.host("cp-1");
    configure(&cp, |config| config);
    cp.run(&init_with_upload("kubeadm"));
    cp.run("kubectl create configmap before; kubewright etcd snapshot save /shared/backup");
    cp.run("kubewright etcd snapshot save --etcd-only /shared/plain");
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

    // The cluster comes up by itself after a kill in the last wait. A later restore still restores.
    kill_at_line(&cp, &restore, "4m0s");
    eventually("a write", secs(120), || cp.try_run("kubectl create configmap since").ok());
    cp.run(&restore);
    assert_eq!(config_maps(&cp), "configmap/before");

    cp.run(&format!("kubeadm reset -f; {restore} {IGNORE} --etcd-binary /usr/bin/etcdutl"));
    assert_eq!(config_maps(&cp), "configmap/before");
    await_ready(&cp, &["cp-1"]);
    cp.run(&format!("kubeadm reset -f; {}", init_with_upload("kubeadm")));
    assert_refused(&cp, "--yes /shared/backup", "belongs to another cluster");
    assert_refused(&cp, "--yes /shared/plain", "is of another cluster");
    cp.run(&format!("{RESTORE} --dry-run --allow-other-keys /shared/plain"));
}

#[test]
fn the_agents_settings_of_an_earlier_cluster_are_not_used() {
    let lab = Lab::bare("snapshots-earlier", 1, 0);
    let cp = lab.host("cp-1");
    let recipients = "snapshots: {recipients: [age1hw7gsfmygg2pqx3chd2dh3az3hlwnysu0mhs573p7sl4kxfrkftsvm969j]}";
    configure(&cp, |config| config + &extras(recipients));
    cp.run(&init_with_upload("kubewright"));
    cp.run("kubectl -n kube-system get configmap kubewright-config -o jsonpath={.data.Extras} >/root/extras.yaml");
    configure(&cp, |config| config);
    cp.run(&format!("kubeadm reset -f; {}; test -e /var/lib/kubewright/agent.json", init_with_upload("kubeadm")));

    let bucket = "AWS_ACCESS_KEY_ID=a AWS_SECRET_ACCESS_KEY=b AWS_ENDPOINT_URL=http://127.0.0.1:9";
    cp.try_run(&format!("{bucket} kubewright etcd snapshot save s3://backups/a.tar")).failure("give --recipient");
    cp.run("mv /etc/kubernetes/admin.conf /root/");
    cp.try_run("kubewright etcd snapshot save /root/a.tar").failure("the cluster's configuration cannot be read");
    cp.run("mv /root/admin.conf /etc/kubernetes/");

    // The extras are those that the idle agent has already.
    cp.run(&format!("kubewright reconfigure --config /root/extras.yaml --yes {IGNORE}"));
    eventually("the agent to work", secs(60), || cp.try_run("curl -sf 127.0.0.1:6446/healthz").ok());
}

#[test]
fn data_and_log_are_restored_where_etcds_flags_put_them() {
    let lab = Lab::bare("snapshots-places", 2, 0);
    let [cp, other] = ["cp-1", "cp-2"].map(|name| lab.host(name));
    let flags = "[{name: data-dir, value: /var/lib/etcd/data}, {name: wal-dir, value: /var/lib/etcd/wal}]";
    configure(&cp, |config| config.replace("  local:\n", &format!("  local:\n    extraArgs: {flags}\n")) + OFTEN);
    cp.run(&format!("mkdir -p /var/lib/etcd; mount -t tmpfs tmpfs /var/lib/etcd; {}", init_with_upload("kubewright")));
    cp.run(
        "kubectl create configmap before; kubewright etcd snapshot save /shared/backup; kubectl create configmap after",
    );
    cp.run(&format!("{RESTORE} --yes /shared/backup"));
    assert_eq!(config_maps(&cp), "configmap/before");

    // An alarm is shown, and does not come back with a snapshot that was taken under it.
    cp.run(
        r#"cd /etc/kubernetes/pki/etcd; curl -sSf --cacert ca.crt --cert peer.crt --key peer.key \
           -d '{"action": "ACTIVATE", "memberID": "7", "alarm": "NOSPACE"}' https://127.0.0.1:2379/v3/maintenance/alarm"#,
    );
    assert!(cp.run("kubewright etcd members").contains("unhealthy: it takes no writes"));
    assert!(cp.json("kubewright etcd members -o json")["members"][0]["databaseBytes"].as_u64() > Some(0));
    cp.run(&format!("kubewright etcd snapshot save /shared/full; {RESTORE} --yes /shared/full"));
    assert_etcd(&cp, &["cp-1"]);

    // Another cluster's kubeconfig removes nothing there.
    configure(&other, |config| config.replace("cp-1:6443", "cp-2:6443"));
    other.run(&format!("{}; cp /etc/kubernetes/admin.conf /shared/other.conf", init_with_upload("kubewright")));
    cp.try_run("KUBECONFIG=/shared/other.conf kubewright node remove --yes cp-2").failure("there is no Node");
    cp.try_run("kubewright node remove --yes --kubeconfig /shared/other.conf cp-2").failure("not this host's cluster");
    other.kubectl("get node cp-2");

    // A member that cannot start, with no API server but its own, is alone.
    other.run("sed -i 's/- --name=/- --no-such-flag=/' /etc/kubernetes/manifests/etcd.yaml; systemctl restart kubelet");
    eventually("etcd to stop", secs(90), || !other.try_run("pgrep -x etcd").ok());
    other.run("kubewright reset -f");
    assert_clean(&other);

    // Scheduled snapshots stop before they fill a disk.
    cp.run(&format!("mount -t tmpfs -o size=1m tmpfs {SCHEDULED}"));
    eventually("the agent to say so", secs(90), || cp.run("journalctl -u kubewright-agent").contains("is too full"));

    // The last member keeps the old data, also on etcd's own disk.
    cp.run("kubewright reset -f");
    assert_eq!(cp.run("ls /var/lib/etcd | cut -d- -f1-2 | uniq | xargs"), "data.before-restore wal.before-restore");
    cp.run("grep -rl configmaps/default/after /var/lib/etcd");
}
