//! Restarts that leave a manifest as it is.

use crate::{
    harness::Lab,
    steps::{configure, init_with_upload, with_cluster_fields},
};

#[test]
fn repeated_restarts_never_meet_the_kubelets_back_off() {
    let lab = Lab::bare("restarts", 1, 0);
    let cp = lab.host("cp-1");
    let write_policy = |round: u8| {
        let policy = format!("apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{{level: None}}] # {round}");
        cp.write("/etc/kubernetes/pki/policy.yaml", &policy);
    };
    let audited = "apiServer: {extraArgs: [{name: audit-policy-file, value: /etc/kubernetes/pki/policy.yaml}]}";
    write_policy(0);
    configure(&cp, |config| with_cluster_fields(&config, audited));
    cp.run(&init_with_upload("kubewright"));

    // The kubelet backs off only from an exited container that the runtime still has.
    let containers = r#"ctr -n k8s.io containers list -q 'labels."io.kubernetes.container.name"==kube-apiserver'"#;
    let mut last = cp.run(containers);
    for round in 1..=12 {
        write_policy(round);
        cp.run("kubewright reconfigure --yes");
        let now = cp.run(containers);
        assert!(now.lines().count() == 1 && now != last, "round {round}: {last} became {now}");
        last = now;
    }
}
