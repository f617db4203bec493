//! Hand edits on a cluster that kubeadm made.

use serde_json::{Value, json};

use super::*;

const POLICY: &str = "/etc/audit/policy.yaml";
const ADD_AUDITING: &str = r"sed -i /etc/kubernetes/manifests/kube-apiserver.yaml \
    -e 's|^    - kube-apiserver$|&\n    - --audit-policy-file=/etc/audit/policy.yaml\n    - --audit-log-maxage=7|' \
    -e 's|^    volumeMounts:$|&\n    - {name: audit, mountPath: /etc/audit}|' \
    -e 's|^  volumes:$|&\n  - {name: audit, hostPath: {path: /etc/audit}}|'";

fn status_of(host: &Host, service: &str) -> Value {
    let status = host.json("kubewright node status -o json");
    status["services"].as_array().unwrap().iter().find(|it| it["name"] == service).unwrap().clone()
}

#[test]
fn hand_edits_are_kept_until_they_are_imported_or_discarded() {
    let lab = Lab::up("edits", &format!("--bare --workers 1 --kubernetes-version {PREVIOUS}"));
    let (cp, worker) = (lab.host("cp-1"), lab.host("worker-1"));
    cp.run(&format!("kubeadm init --config {CONFIG} {IGNORE}"));
    mend_corefile(&cp);
    worker.run(&by_kubeadm(&worker_join(&cp)));
    cp.write(POLICY, "{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: None}]}");
    cp.run(ADD_AUDITING);
    worker.run("echo 'maxPods: 200' >>/var/lib/kubelet/config.yaml; systemctl restart kubelet");
    let audits = || cp.try_run("pgrep -ax kube-apiserver").stdout.contains("--audit-log-maxage=7");
    eventually("the edited API server", secs(180), || audits() && cp.try_run("kubectl get --raw /readyz").ok());
    await_ready(&cp, &["cp-1", "worker-1"]);

    assert!(cp.run(&apply()).contains("Keeping the hand edit of --audit-policy-file"));
    worker.run(&format!("kubewright upgrade node {IGNORE}; kubewright reconfigure --yes"));
    assert!(audits() && served_version(&cp) == CURRENT);
    assert_eq!(status_of(&worker, "kubelet")["handEdits"], json!(["maxPods"]));

    let before = (contents(&cp), processes(&cp));
    let fields = "apiServer: {extraArgs: [{name: audit-log-maxage, value: '9'}]}";
    let config = with_cluster_fields(&cp.read(CONFIG).replace(PREVIOUS, CURRENT), fields);
    reconfigure(&cp, &config).failure("[ERROR HandEdit]");
    assert!(cp.try_run("kubewright doctor").stdout.contains("kubewright reconfigure --import-edits"));
    cp.run("kubewright reconfigure --import-edits --yes");
    assert_eq!((contents(&cp), processes(&cp)), before);
    assert_eq!(status_of(&cp, "kube-apiserver")["handEdits"], json!([]));
    let stored = cp.kubectl("-n kube-system get configmap kubeadm-config -o yaml");
    assert!(stored.contains("name: audit-log-maxage") && stored.contains("hostPath: /etc/audit"), "{stored}");

    cp.run(&format!("sed -i s/None/Metadata/ {POLICY}"));
    assert_eq!(status_of(&cp, "kube-apiserver")["changedFiles"], json!([POLICY]));
    cp.run("kubewright reconfigure --yes");
    assert_eq!(restarted(&cp, &before.1), ["kube-apiserver"]);
    assert_eq!(cp.json("kubewright node status -o json")["upToDate"], true);

    worker.run("kubewright reconfigure --discard-edits --yes; ! grep maxPods /var/lib/kubelet/config.yaml");
}
