//! `upgrade` and `reconfigure` on self-hosted control planes.

use super::*;
use crate::{
    harness::{CURRENT, IGNORE},
    steps::{OWN_CONFIG, with_cluster_fields},
};

fn apply() -> String {
    format!("kubewright upgrade apply --yes v{CURRENT} {IGNORE}")
}

#[track_caller]
fn assert_hosted_at(host: &Host, version: &str) {
    await_self_hosted(host);
    for program in ["kube-apiserver", "kube-controller", "kube-scheduler"] {
        assert_eq!(host.run(&format!("/proc/$(pgrep -x {program})/exe --version")), format!("Kubernetes v{version}"));
    }
}

fn strategies(host: &Host) -> String {
    let names = COMPONENTS.map(|component| format!("self-hosted-{component}")).join(" ");
    host.run(&format!("{} -n kube-system get ds {names} -o jsonpath={{..updateStrategy.type}}", local_kubectl(host)))
}

#[test]
fn one_control_plane_is_upgraded_and_reconfigured_and_stays_self_hosted() {
    let lab = Lab::up("self-upgraded", &format!("--bare --kubernetes-version {PREVIOUS}"));
    let cp = lab.host("cp-1");
    configure(&cp, |config| config);
    cp.run(&format!("{}; {PIVOT_TO_SECRETS}", init_with_upload("kubewright")));

    let edit = r#"[{"op": "add", "path": "/spec/template/spec/containers/0/command/-", "value": "--kube-api-qps=66"}]"#;
    cp.kubectl(&format!("-n kube-system patch ds self-hosted-kube-scheduler --type json -p '{edit}'"));
    let is_edited = || cp.try_run("pgrep -ax kube-scheduler").stdout.contains("--kube-api-qps=66");
    eventually("the edit to be checkpointed", secs(180), || {
        cp.try_run("kubewright node status").stdout.contains("--kube-api-qps")
    });

    let patch = r#"[{"op": "add", "path": "/spec/containers/0/command/-", "value": "--no-such-flag"}]"#;
    cp.write("/root/broken/kube-apiserver+json.json", patch);
    cp.try_run(&format!("{} --patches /root/broken", apply())).failure("unknown flag: --no-such-flag");
    assert_hosted_at(&cp, PREVIOUS);

    // Killed once while it is static, and once on its way back.
    kill_at_line(&cp, &apply(), "Renewing front-proxy-client certificate");
    kill_at_line(&cp, &apply(), "DaemonSet self-hosted-kube-controller-manager");
    cp.run(&apply());
    assert_hosted_at(&cp, CURRENT);
    assert_runs_from_secret(&cp, "etc_kubernetes_pki_etcd_ca.crt");
    assert_eq!(strategies(&cp), "RollingUpdate RollingUpdate RollingUpdate");
    assert!(cp.run(&apply()).contains("manifests are equal"));

    let fields = "scheduler: {extraArgs: [{name: kube-api-burst, value: '77'}]}";
    cp.write("/root/next.yaml", &with_cluster_fields(&cp.read(OWN_CONFIG).replace(PREVIOUS, CURRENT), fields));
    cp.run("kubewright reconfigure --yes --config /root/next.yaml");
    assert_hosted_at(&cp, CURRENT);
    assert!(command_line(&cp, "kube-scheduler").contains("--kube-api-burst=77") && is_edited());
    assert!(cp.kubectl("-n kube-system get ds self-hosted-kube-scheduler -o yaml").contains("--kube-api-qps=66"));

    // An edit that does not run here would be overwritten.
    cp.kubectl(&format!(
        "-n kube-system patch ds self-hosted-kube-scheduler --type json -p '{}'",
        edit.replace("kube-api-qps", "typo")
    ));
    cp.try_run("kubewright reconfigure --yes --discard-edits").failure("has an edit of --typo that does not run");
}

#[test]
fn three_control_planes_are_upgraded_one_at_a_time() {
    let lab = Lab::up("self-upgraded-three", &format!("--bare --control-planes 3 --kubernetes-version {PREVIOUS}"));
    let [one, two, three] = ["cp-1", "cp-2", "cp-3"].map(|name| lab.host(name));
    configure(&one, |config| config);
    one.run(&format!("{}; {PIVOT}", init_with_upload("kubewright")));
    let join = control_plane_join(&one);
    two.run(&join);
    three.run(&join);
    crate::steps::await_ready(&one, &["cp-1", "cp-2", "cp-3"]);

    assert!(one.run(&apply()).contains("until these have followed: cp-2, cp-3"));
    assert_hosted_at(&one, CURRENT);
    for host in [&two, &three] {
        assert_eq!(strategies(host), "OnDelete OnDelete OnDelete");
        assert_hosted_at(host, PREVIOUS);
        host.run(&format!("kubewright upgrade node {IGNORE}"));
        assert_hosted_at(host, CURRENT);
    }
    assert_eq!(strategies(&one), "RollingUpdate RollingUpdate RollingUpdate");
    let behind = "-n kube-system get ds -l k8s-app!=kube-proxy -o jsonpath={..updatedNumberScheduled}";
    eventually("every pod to be of its DaemonSet's template", secs(60), || one.kubectl(behind) == "3 3 3");
    assert!(one.kubectl("-n kube-system get ds kube-proxy -o jsonpath={..image}").ends_with(CURRENT));
}
