//! Restarts that leave a manifest as it is.

use crate::{
    harness::{Lab, eventually, secs},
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

/// As when a package upgrade restarts containerd, which leaves its containers running.
#[test]
fn a_change_outlasts_restarts_of_the_runtime() {
    let lab = Lab::bare("restarts-runtime", 1, 0);
    let cp = lab.host("cp-1");
    configure(&cp, |config| config);
    cp.run(&init_with_upload("kubewright"));
    let components = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];
    // The first mark appears while a component is being stopped, and the second while it is being started.
    for (round, mark) in [("one", "kubewright.dev/restarted-at"), ("two", "round: two")] {
        for component in components {
            cp.write(&format!("/root/patches/{component}.yaml"), &format!("metadata: {{labels: {{round: {round}}}}}"));
        }
        cp.run(&format!(
            "kubewright reconfigure --patches /root/patches --yes & change=$!
            for component in etcd kube-scheduler; do
                until grep -q '{mark}' /etc/kubernetes/manifests/$component.yaml; do kill -0 $change; sleep 0.05; done
                systemctl stop containerd; sleep 3; systemctl start containerd
            done
            wait $change"
        ));
        let ready = format!("-n kube-system get pods -l round={round} -o jsonpath={{..containerStatuses[0].ready}}");
        eventually("the four new pods", secs(120), || cp.kubectl(&ready).matches("true").count() == components.len());
    }

    let manifest = "/etc/kubernetes/manifests/kube-scheduler.yaml";
    let before = cp.read(manifest);
    cp.write("/root/patches/kube-scheduler.yaml", "metadata: {labels: {round: three}}");
    let change = cp.spawn("kubewright reconfigure --patches /root/patches --yes");
    cp.run(&format!(
        "timeout 300 sh -c 'until grep -q restarted-at {manifest}; do sleep 0.05; done'; systemctl stop containerd"
    ));
    change.wait().failure("no answer within 60 s");
    assert_eq!(cp.read(manifest), before);
    cp.run("systemctl start containerd; kubewright reconfigure --patches /root/patches --yes");
    assert!(cp.read(manifest).contains("round: three"));
}
