use serde_json::json;

use crate::harness::{BUSYBOX, CURRENT, Host, IGNORE, Lab, PREVIOUS, Workstation, eventually, secs};
use crate::steps::{
    ETCDCTL, OWN_CONFIG, configure, control_plane_join, extras, init_with_upload, kill_at_line, mend_corefile,
    worker_join, worker_join_in,
};

fn findings(host: &Host) -> String {
    let audit = host.json("kubewright doctor --profile cis -o json || true");
    let mut numbers =
        Vec::from_iter(audit["findings"].as_array().unwrap().iter().map(|it| it["check"].as_str().unwrap()));
    numbers.dedup();
    numbers.join(" ")
}

/// Whether a new snapshot of etcd has `text` in it.
fn is_in_snapshot(cp: &Host, text: &str) -> bool {
    cp.run(&format!("rm -f /root/fresh.db; {ETCDCTL} snapshot save /root/fresh.db"));
    cp.try_run(&format!("grep -qa {text} /root/fresh.db")).ok()
}

#[test]
fn the_profile_passes_its_audit_after_init_join_a_renewal_and_an_upgrade() {
    let lab = Lab::up("cis", &format!("--bare --control-planes 2 --workers 1 --kubernetes-version {PREVIOUS}"));
    let hosts = ["cp-1", "cp-2", "worker-1"].map(|name| lab.host(name));
    let [cp, second, worker] = &hosts;
    configure(cp, |config| config + &extras("profile: cis"));
    assert!(cp.rehearse(&format!("{} --dry-run", init_with_upload("kubewright"))).contains("--profiling=false"));
    cp.run(&init_with_upload("kubewright"));
    mend_corefile(cp);
    eventually("kube-proxy", secs(60), || cp.json("kubewright doctor --profile cis -o json")["skipped"] == json!([]));
    assert_eq!(findings(cp), "");
    second.run(&control_plane_join(cp));
    worker.run(&worker_join(cp));
    assert_eq!(hosts.each_ref().map(findings), [""; 3]);

    cp.kubectl("create secret generic till --from-literal code=swordfish");
    assert_eq!(
        second.kubectl("--server https://cp-2:6443 get secret till -o jsonpath={.data.code} | base64 -d"),
        "swordfish"
    );
    assert!(!is_in_snapshot(cp, "swordfish"));
    cp.run("grep -q '\"name\":\"till\"' /var/log/kubernetes/audit/audit.log");
    assert!(!cp.try_run("grep c3dvcmRmaXNo /var/log/kubernetes/audit/audit.log").ok());
    cp.try_run(&format!("kubectl run wide --privileged --image {BUSYBOX}")).failure("violates PodSecurity \"baseline");

    cp.run("kubewright certs renew all --restart");
    assert_eq!(findings(cp), "");
    cp.run(&format!("kubewright upgrade apply v{CURRENT} --yes {IGNORE}"));
    second.run(&format!("kubewright upgrade node {IGNORE}"));
    worker.run(&format!("kubewright upgrade node {IGNORE}"));
    assert_eq!(hosts.each_ref().map(findings), [""; 3]);
    cp.run(&format!("systemctl restart kubelet; sed -i s/{PREVIOUS}/{CURRENT}/ {OWN_CONFIG}"));
    let plan = cp.run(&format!("kubewright reconfigure --config {OWN_CONFIG} --dry-run"));
    assert!(!plan.contains("To do"), "{plan}");
}

#[test]
fn one_node_turns_encryption_on_replaces_its_key_through_kills_and_turns_it_off() {
    let lab = Lab::cluster("encryption", 1, 0);
    let cp = &lab.host("cp-1");
    cp.run("for n in {1..120}; do echo \"{apiVersion: v1, kind: Secret, metadata: {name: s$n}, stringData: {code: swordfish}}
---\"; done | kubectl create -f -; kubectl create configmap note --from-literal word=halibut");
    let assert_readable = || assert_eq!(cp.kubectl("get secrets -o yaml | grep -c c3dvcmRmaXNo"), "120");
    let reconfigure = |fields: &str| {
        cp.write("/root/extras.yaml", &extras(fields));
        "kubewright reconfigure --config /root/extras.yaml --yes"
    };
    cp.try_run("kubewright rotate encryption-key --yes").failure("this cluster encrypts nothing");
    assert!(is_in_snapshot(cp, "swordfish"));

    kill_at_line(cp, reconfigure("encryption: {enabled: true}"), "Round 2 of 3: sign*");
    cp.run("kubewright reconfigure --yes");
    assert_readable();
    assert!(!is_in_snapshot(cp, "swordfish") && is_in_snapshot(cp, "halibut"));
    assert!(cp.kubectl("-n kube-system get configmap kubeadm-config -o yaml").contains("kubewright-encryption.yaml"));

    let key = || cp.run("grep -o 'key-[0-9a-f]*' /etc/kubernetes/pki/kubewright-encryption.yaml | sort -u");
    let old = key();
    kill_at_line(cp, "kubewright rotate encryption-key --yes", "Moving new manifest*");
    kill_at_line(cp, "kubewright rotate", "Rewriting secrets");
    assert_readable();
    kill_at_line(cp, "kubewright rotate", "Moving new manifest*");
    assert_eq!(cp.json("kubewright rotate -o json")["stage"], "done");
    assert_readable();
    assert!(!is_in_snapshot(cp, &old) && is_in_snapshot(cp, &key()));

    cp.run(reconfigure("encryption: {resources: [secrets, configmaps, deployments.apps]}"));
    assert!(!is_in_snapshot(cp, "halibut") && !is_in_snapshot(cp, "swordfish"));
    cp.run(reconfigure("encryption: {enabled: false}"));
    assert_readable();
    assert!(is_in_snapshot(cp, "swordfish") && !is_in_snapshot(cp, "k8s:enc:"));
    assert!(!cp.read("/etc/kubernetes/manifests/kube-apiserver.yaml").contains("encryption"));
    assert!(!cp.run("kubewright reconfigure --dry-run").contains("To do"));

    // With no other node to wait for, one command replaces the rest.
    assert_eq!(cp.json("kubewright rotate all --yes -o json")["stage"], "done");
    eventually("doctor", secs(90), || cp.json("kubewright doctor -o json || true")["findings"] == json!([]));

    // The scheduled snapshot stays, and so do the keys that a backup may need.
    cp.run("kubewright reset --force");
    cp.run(&format!("grep -q {old} /etc/kubernetes/tmp/kubeadm-backup-etcd-keys-*/kubewright-encryption-retired.yaml"));
}

#[test]
fn a_cluster_of_kubeadms_is_audited_and_takes_the_profile_from_a_fleet_file() {
    let lab = Lab::bare("cis-later", 2, 2);
    let names = ["cp-1", "cp-2", "worker-1"];
    let hosts = names.map(|name| lab.host(name));
    let ([cp, second, worker], desk) = (&hosts, Workstation::new(lab.host("worker-2"), &hosts));
    configure(cp, |config| config);
    let join = worker_join_in(&cp.run(&init_with_upload("kubeadm")));
    worker.run(&join);
    second.run(&format!("{join} --control-plane --certificate-key {}", crate::steps::CERTIFICATE_KEY));
    mend_corefile(cp);
    cp.kubectl("create secret generic till --from-literal code=swordfish");
    let kubeadms = "1.1.12 1.2.5 1.2.15 1.2.16 1.2.17 1.2.18 1.2.19 1.2.27 1.2.30 1.3.2 1.4.1 3.2.1 4.1.1 4.1.9";
    assert_eq!([findings(cp), findings(worker)], [kubeadms, "4.1.1 4.1.9"]);

    desk.write_file(&names, "", |text| text + &extras("profile: cis"));
    desk.apply();
    assert_eq!(hosts.each_ref().map(findings), [""; 3]);
    assert!(!is_in_snapshot(second, "swordfish"));
    assert_eq!(desk.apply(), [""; 0]);
}
