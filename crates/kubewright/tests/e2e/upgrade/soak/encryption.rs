//! A rollback of a change that brings an EncryptionConfiguration of the operator's own.

use serde_json::json;

use crate::{
    harness::Lab,
    steps::{OWN_CONFIG, configure, init_with_upload, with_cluster_fields},
};

#[test]
fn a_rollback_keeps_the_flag_that_secrets_were_encrypted_with() {
    let lab = Lab::bare("rollback-encryption", 1, 0);
    let cp = lab.host("cp-1");
    configure(&cp, |config| config);
    cp.run(&init_with_upload("kubewright"));
    let providers =
        json!([{"aescbc": {"keys": [{"name": "own", "secret": "MDEyMzQ1Njc4OWFiY2RlZg=="}]}}, {"identity": {}}]);
    let resources = json!([{"resources": ["secrets"], "providers": providers}]);
    let config =
        json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": resources});
    cp.write("/etc/kubernetes/pki/own.yaml", &config.to_string());
    let encrypted = "apiServer: {extraArgs: [{name: encryption-provider-config, value: /etc/kubernetes/pki/own.yaml}]}";
    let reconfigure = |scheduler: &str| {
        configure(&cp, |config| with_cluster_fields(&config, &format!("{encrypted}\n{scheduler}")));
        cp.spawn(&format!("kubewright reconfigure --config {OWN_CONFIG} --yes"))
    };

    let change = reconfigure("scheduler: {extraArgs: [{name: nonsense, value: 'true'}]}");
    cp.run(
        "timeout 300 sh -c 'until grep -q nonsense /etc/kubernetes/manifests/kube-scheduler.yaml; do sleep 0.1; done'
        kubectl create secret generic written-meanwhile",
    );
    change.wait().failure("kube-apiserver keeps its new manifest");
    cp.run("grep -rqa k8s:enc:aescbc:v1:own: /var/lib/etcd; kubectl get secret written-meanwhile");
    cp.try_run("kubewright reconfigure --yes").failure("would lose --encryption-provider-config");
    reconfigure("").wait().success();
    cp.run("kubewright reconfigure --yes; kubectl get secret written-meanwhile");
}
