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

/// A restart races with the kubelet, which creates a container in the sandbox whose container has just stopped.
#[test]
fn containerd_2_outlives_a_hundred_restarts() {
    let lab = Lab::up("restarts-containerd", "--bare --debian testing");
    let cp = lab.host("cp-1");
    configure(&cp, |config| config);
    cp.run(&init_with_upload("kubewright"));
    let components = ["scheduler", "controller-manager"];
    for component in components.iter().cycle().take(100) {
        cp.run(&format!("kubewright certs renew {component}.conf --restart"));
    }
    // A new manifest makes the kubelet remove every container of the old pod.
    for component in components {
        cp.write(&format!("/root/patches/kube-{component}.yaml"), "metadata: {labels: {pod: new}}");
    }
    cp.run("kubewright reconfigure --patches /root/patches --yes");
    assert_eq!(cp.run("systemctl show --property NRestarts --value containerd"), "0");
}
