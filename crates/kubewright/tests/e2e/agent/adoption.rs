//! The agent on a cluster that kubeadm made, from its arrival to its leaving.

use super::*;
use crate::{
    harness::Lab,
    steps::{mounts_present_admin_conf, start_pod_that_mounts_admin_conf},
};

#[test]
fn the_agent_takes_on_a_cluster_of_kubeadms() {
    let lab = Lab::up("agent-adoption", "--bare --no-cni --workers 1");
    let (cp, worker) = (lab.host("cp-1"), lab.host("worker-1"));
    init(&cp, "kubeadm", "");
    worker.run(&format!("kubeadm {}", join_arguments(&cp)));
    worker.try_run("kubewright agent install").failure("runs on control planes");

    let verifies =
        || cp.read("/etc/kubernetes/manifests/kube-apiserver.yaml").contains("kubelet-certificate-authority");
    let names_the_worker = |why: &str| {
        let outcome = cp.try_run("kubewright agent install");
        let is_named = outcome.stderr.contains(&format!("worker-1: {why}")) && !outcome.stderr.contains("cp-1: ");
        assert!(outcome.ok() && is_named && !verifies(), "{outcome}");
    };
    // As in the moment after kubeadm's join has returned.
    worker.run("systemctl stop kubelet");
    cp.kubectl("delete node worker-1 --ignore-not-found");
    names_the_worker("it is joining");
    worker.run("systemctl start kubelet");
    eventually("the worker's Node", secs(60), || reaches(&cp, "worker-1"));
    names_the_worker("");
    worker.run("kubewright reconfigure --yes");
    eventually("every kubelet to have a certificate", secs(60), || {
        cp.run("kubewright agent install");
        verifies()
    });
    assert!(reaches(&cp, "worker-1") && reaches(&cp, "cp-1"));
    assert!(
        cp.kubectl("-n kube-system get configmap kubeadm-config -o yaml").contains("kubelet-certificate-authority")
    );
    for host in [&cp, &worker] {
        host.run("grep -q 127.0.0.1:6445 /etc/kubernetes/kubelet.conf; systemctl is-active kubewright-balancer");
    }
    worker.off();

    a_broken_pair_is_mended_and_a_foreign_one_is_not(&cp);
    renewing_by_hand_restarts_only_what_needs_it(&cp);

    the_agent_outlasts_a_missing_ca_a_signal_and_damaged_settings(&cp);

    cp.run("kubewright reset --force");
    assert_eq!(cp.run("find /etc/systemd /var/lib/kubewright -name 'kubewright-agent*' -o -name 'agent.*'"), "");
    assert_eq!(metric(&cp, "approver_leader"), None);
}

fn the_agent_outlasts_a_missing_ca_a_signal_and_damaged_settings(cp: &Host) {
    cp.run(&format!("mv {PKI}/ca.crt /tmp/"));
    eventually("the agent to stand by", secs(30), || {
        cp.try_run("curl -s http://127.0.0.1:6446/healthz").stdout.contains("ca.crt is gone")
    });
    cp.run(&format!("mv /tmp/ca.crt {PKI}/"));
    eventually("the agent to work again", secs(30), || metric(cp, "approver_leader") == Some(1));

    cp.run("cd /var/lib/kubewright; cp agent.json /root/; echo '{' >agent.json; systemctl kill kubewright-agent");
    eventually("the settings", secs(30), || cp.try_run("cmp /var/lib/kubewright/agent.json /root/agent.json").ok());
    eventually("the agent to work again", secs(30), || metric(cp, "approver_leader") == Some(1));
}

fn a_broken_pair_is_mended_and_a_foreign_one_is_not(cp: &Host) {
    let (broken, foreign) = (format!("{PKI}/etcd/healthcheck-client"), format!("{PKI}/front-proxy-client"));
    let before = cp.run(&format!(
        "openssl genrsa -out {broken}.key 2048
         openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=x -keyout {foreign}.key -out {foreign}.crt \
            -not_before 20200101000000Z -not_after 20210101000000Z
         systemctl restart kubewright-agent; cat {foreign}.crt"
    ));
    let matches =
        format!("cmp <(openssl pkey -pubout -in {broken}.key) <(openssl x509 -noout -pubkey -in {broken}.crt)");
    eventually("a matching pair", secs(30), || cp.try_run(&matches).ok());
    eventually("the metric", secs(30), || metric(cp, r#"certificate_external{name="front-proxy-client"}"#) == Some(1));
    eventually("the warning", secs(30), || {
        cp.kubectl("describe node cp-1").contains("front-proxy-client is managed externally")
    });
    assert_eq!(cp.run(&format!("cat {foreign}.crt")), before);
}

fn renewing_by_hand_restarts_only_what_needs_it(cp: &Host) {
    let processes = || {
        ["etcd", "kube-apiserver", "kube-controller", "kube-scheduler"].map(|name| cp.run(&format!("pgrep -x {name}")))
    };
    let restarted_since =
        |before: &[String]| Vec::from_iter(processes().iter().zip(before).map(|(now, old)| now != old));
    start_pod_that_mounts_admin_conf(cp);
    let mounts_the_present_file = || mounts_present_admin_conf(cp);

    let before = processes();
    cp.run("systemctl stop kubewright-agent; kubewright certs renew all --restart; systemctl start kubewright-agent");
    assert_eq!(restarted_since(&before), [false, false, true, true]);
    assert!(presents(cp, 6443, "apiserver") && presents(cp, 2379, "etcd/server"));
    eventually("the static pod to have the new file", secs(10), mounts_the_present_file);

    // A file from an external CA is made elsewhere, and arrives with an old mtime.
    let before = processes();
    cp.run(
        "systemctl stop kubewright-agent; cd /etc/kubernetes; chmod 600 controller-manager.conf; touch controller-manager.conf
         for file in admin.conf scheduler.conf; do kubewright certs renew $file; touch -d yesterday $file; done
         systemctl start kubewright-agent",
    );
    eventually("the agent to restart the static pod", secs(90), mounts_the_present_file);
    assert_eq!(restarted_since(&before), [false, false, false, true]);
}
