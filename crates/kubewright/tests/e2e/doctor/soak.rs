//! Faults that take a second control plane or minutes, each repaired as `doctor` says.

use super::*;
use crate::{
    harness::IGNORE,
    steps::{OWN_CONFIG, assert_etcd, control_plane_join, extras},
};

const STATE: &str = "/var/lib/kubewright";

/// The fix that `doctor` prints for a finding, once it has that finding.
#[track_caller]
fn fix_for(host: &Host, check: &str, cause: &str) -> String {
    finds(host, check, cause);
    let found = findings(host).into_iter().find(|finding| finding["check"] == check).unwrap();
    found["fix"].as_str().unwrap().to_owned()
}

#[test]
fn the_printed_fixes_work() {
    let lab = Lab::bare("doctor-fixes", 2, 0);
    let (one, two) = (lab.host("cp-1"), lab.host("cp-2"));
    let with_quota = |config: &str, mebibytes: u32| {
        let flag = format!("extraArgs: [{{name: quota-backend-bytes, value: '{}'}}]", mebibytes << 20);
        config.replace("    imageTag: 3.5", &format!("    {flag}\n    imageTag: 3.5"))
    };
    // The agent would clear the NOSPACE alarm before `doctor` is asked for its fix.
    configure(&one, |config| with_quota(&config, 16) + &extras("etcdMaintenance: {enabled: false}"));
    one.run(&init_with_upload("kubewright"));
    two.run(&control_plane_join(&one));
    mended_by(&one, "true");

    one.run(&format!("cp {STATE}/journal.json /root/; echo '{{' >{STATE}/journal.json"));
    finds(&one, "records", "journal.json is damaged");
    mended_by(&one, &format!("cp /root/journal.json {STATE}/"));

    let snapshot = format!("{STATE}/snapshots/scheduled-*.tar");
    eventually("a scheduled snapshot", secs(120), || one.try_run(&format!("ls {snapshot}")).ok());
    one.run(&format!("truncate --size 100000 {snapshot}"));
    let fix = fix_for(&one, "snapshots", "is damaged");
    mended_by(&one, &fix);
    one.run(&format!("mount -t tmpfs -o size=1m tmpfs {STATE}/snapshots; systemctl restart kubewright-agent"));
    finds(&one, "agent", "the agent's job snapshots fails");
    mended_by(&one, &format!("umount {STATE}/snapshots; systemctl restart kubewright-agent"));

    one.run("kill -STOP $(pgrep -x kube-proxy); nft flush map ip kube-proxy service-ips");
    let fix = fix_for(&one, "dns", "Services do not work on this node");
    mended_by(&one, &format!("kill -CONT $(pgrep -x kube-proxy); {fix}"));

    two.run(&format!("cp {SCHEDULER} /root/; sed -i 's/--leader-elect=/--leader-elcet=/' {SCHEDULER}"));
    let fix = fix_for(&one, "control-planes", "kube-scheduler-cp-2 does not start: CrashLoopBackOff");
    assert!(one.run(&fix).contains("unknown flag: --leader-elcet"));
    two.run(&format!("cp /root/kube-scheduler.yaml {SCHEDULER}"));
    mended_by(&one, "true");

    missing_files_are_named(&one);
    a_leaked_admin_conf_stays_cut_off(&one);

    one.try_run(&format!("for key in {{1..40}}; do head -c 1000000 /dev/urandom | {ETCDCTL} put /fill/$key; done"));
    assert!(fix_for(&one, "etcd", "NOSPACE").contains("kubewright reconfigure --config FILE"));
    one.write("/shared/larger.yaml", &one.read(OWN_CONFIG).replace(&(16 << 20).to_string(), &(256 << 20).to_string()));
    let raise = format!("kubewright reconfigure --config /shared/larger.yaml --yes {IGNORE}");
    // Whether it can store the configuration depends on when the other member raises its alarm again.
    let first = one.try_run(&raise);
    assert!(first.ok() || first.stderr.contains("on each control plane"), "{first}");
    two.run(&raise);
    assert_etcd(&one, &["cp-1", "cp-2"]);
    mended_by(&one, "true");
}

fn missing_files_are_named(cp: &Host) {
    // The agent would issue these again.
    cp.run("systemctl stop kubewright-agent");
    for file in ["pki/apiserver.crt", "pki/apiserver-kubelet-client.crt", "scheduler.conf"] {
        cp.run(&format!("rm /etc/kubernetes/{file}"));
        cp.run(&fix_for(cp, "certificates", &format!("{file} is missing")));
        cp.run(&format!("test -s /etc/kubernetes/{file}"));
    }
    cp.run(&format!(": >{STATE}/agent.conf"));
    mended_by(cp, &fix_for(cp, "certificates", "agent.conf"));

    cp.run(&format!("kubewright etcd snapshot save /root/backup; rm {PKI}/sa.key"));
    let fix = fix_for(cp, "files", "sa.key is missing");
    let command = fix.split_once("snapshot: ").unwrap().1.replace("SNAPSHOT", "/root/backup");
    mended_by(cp, &command);
}

fn a_leaked_admin_conf_stays_cut_off(cp: &Host) {
    cp.kubectl("delete clusterrolebinding kubeadm:cluster-admins");
    let fix = fix_for(cp, "api", "admin.conf has no RBAC");
    cp.try_run("kubewright token list").failure("super-admin.conf");
    let phase = cp.try_run("kubewright init phase bootstrap-token");
    assert!(phase.ok() && phase.stderr.contains("has been deleted, and stays so"), "{phase}");
    cp.try_run("kubectl get nodes").failure("Forbidden");
    let (_, command) = fix.split_once("use it for: ").unwrap();
    mended_by(cp, &format!("{command} --kubeconfig /etc/kubernetes/super-admin.conf"));
}
