//! Hand edits on a cluster that kubeadm made.

use serde_json::{Value, json};

use super::*;
use crate::steps::{mounts_present_admin_conf, start_pod_that_mounts_admin_conf};

const POLICY: &str = "/etc/audit/policy.yaml";
const ADD_AUDITING: &str = r"sed -i /etc/kubernetes/manifests/kube-apiserver.yaml \
    -e 's|^    - kube-apiserver$|&\n    - --audit-policy-file=/etc/audit/policy.yaml\n    - --audit-log-maxage=7|' \
    -e 's|^    volumeMounts:$|&\n    - {name: audit, mountPath: /etc/audit}|' \
    -e 's|^  volumes:$|&\n  - {name: audit, hostPath: {path: /etc/audit}}|'";
/// A request whose body is complete only once the API server has stopped listening.
const SLOW_REQUEST: &str = r#"cd /etc/kubernetes/pki
    (echo '{"metadata":'; while (: </dev/tcp/127.0.0.1/6443) 2>/dev/null; do sleep 0.2; done; echo '{"name": "slow"}}') |
    curl -sSv --http1.1 -X POST -T - -H 'Content-Type: application/json' -H "Authorization: Bearer $(kubectl create token slow)" \
        --cacert ca.crt https://cp-1:6443/api/v1/namespaces/default/configmaps 2>&1"#;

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
    cp.write(POLICY, "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: None}]\n");
    cp.run(ADD_AUDITING);
    worker.run("echo 'maxPods: 200' >>/var/lib/kubelet/config.yaml; systemctl restart kubelet");
    let audits = || cp.try_run("pgrep -ax kube-apiserver").stdout.contains("--audit-log-maxage=7");
    eventually("the edited API server", secs(180), || audits() && cp.try_run("kubectl get --raw /readyz").ok());
    await_ready(&cp, &["cp-1", "worker-1"]);

    start_pod_that_mounts_admin_conf(&cp);
    assert!(cp.run(&apply()).contains("Keeping the hand edit of --audit-policy-file"));
    eventually("the static pod to have the new admin.conf", secs(10), || mounts_present_admin_conf(&cp));
    assert!(cp.try_run("kubewright certs renew admin.conf").stderr.contains("restart vip-cp-1 too"));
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
    cp.run("kubectl create serviceaccount slow; kubectl create rolebinding slow --clusterrole edit --serviceaccount default:slow");
    let mut request = cp.spawn(SLOW_REQUEST);
    request.wait_for_line("100 Continue", secs(30));
    let shown = cp.run("kubewright reconfigure --yes");
    assert!(request.wait().success().contains("201 Created"), "the only API server has cut a request off");
    assert!(
        shown.matches("To do: restart").count() == 1 && restarted(&cp, &before.1)[0] == "kube-apiserver",
        "{shown}"
    );
    // The other components exit if they lose their leader election during the outage.
    eventually("the node to be up to date", secs(120), || {
        cp.json("kubewright node status -o json")["upToDate"] == true
    });

    worker.run("kubewright reconfigure --discard-edits --yes; ! grep maxPods /var/lib/kubelet/config.yaml");
}
