//! Self-hosted clusters that are edited, broken, renewed, joined and left.

mod changes;

use serde_json::json;

use super::*;
use crate::{
    harness::PREVIOUS,
    steps::{assert_clean, control_plane_join, kill_at_line, start_external_etcd, with_external_etcd},
};

const EXTERNAL_CA: &str = "/etc/etcd/ca.crt";

#[test]
fn one_control_plane_is_edited_and_broken() {
    let lab = Lab::up("self-edited", "--bare --no-cni");
    let hosts = [lab.host("cp-1")];
    let cp = &hosts[0];
    configure(cp, |config| config);
    cp.run(&init_with_upload("kubewright"));

    // Killed, and then without power, while the port is changing hands.
    kill_at_line(cp, PIVOT, "DaemonSet self-hosted-kube-apiserver");
    cp.run("timeout 120 sh -c 'while test -e /etc/kubernetes/manifests/kube-apiserver.yaml; do sleep 0.02; done'");
    cp.off();
    cp.on();
    eventually("the node to recover by itself", secs(180), || states(cp) == ["self-hosted", "static", "static"]);
    cp.run(PIVOT);
    await_checkpoints(cp);

    // With a file from a ConfigMap, which the checkpoint has to bring along.
    cp.kubectl("-n kube-system create configmap audit --from-literal policy='{\"apiVersion\": \"audit.k8s.io/v1\", \"kind\": \"Policy\", \"rules\": [{\"level\": \"None\"}]}'");
    let volume = [
        ("volumes/-", json!({"name": "audit", "configMap": {"name": "audit"}})),
        ("containers/0/volumeMounts/-", json!({"name": "audit", "mountPath": "/etc/audit"})),
    ];
    edit(cp, "kube-apiserver", "--audit-policy-file=/etc/audit/policy", &volume);
    await_flag(&hosts, "kube-apiserver", "--audit-policy-file=/etc/audit/policy");
    // These two have to be placed by their own checkpoints.
    for component in &COMPONENTS[1..] {
        edit(cp, component, "--kube-api-burst=77", &[]);
    }
    COMPONENTS[1..].iter().for_each(|component| await_flag(&hosts, component, "--kube-api-burst=77"));

    a_bad_rollout_heals(&hosts, "--no-such-flag", "unknown flag: --no-such-flag");
    // This one runs and holds the port, and never answers where it is asked.
    a_bad_rollout_heals(&hosts, "--bind-address=127.0.0.1", "it was not ready for 40s");

    // With no agent, nothing brings the API back after a power loss.
    cp.run("systemctl disable kubewright-agent");
    cp.off();
    cp.on();
    assert!(cp.run("kubewright selfhosting status").contains("The agent is not running") && !is_ready(cp));
    cp.run("kubewright selfhosting recover");
    assert_eq!((states(cp), cluster_objects(cp)), (vec!["static".to_owned(); 3], String::new()));
    assert!(is_ready(cp) && command_line(cp, "kube-apiserver").contains("--audit-policy-file"));
    assert!(command_line(cp, "kube-scheduler").contains("--kube-api-burst=77"));
    cp.run("kubewright reset -f");
    assert_clean(cp);
}

#[test]
fn a_container_whose_whole_trial_passes_without_an_api_counts_as_serving() {
    let lab = Lab::up("self-outage", "--bare --no-cni");
    let cp = &lab.host("cp-1");
    configure(cp, |config| config);
    cp.run(&init_with_upload("kubewright"));
    cp.run(PIVOT);
    await_checkpoints(cp);

    // With the agent away, the kubelet restarts the container in its pod.
    let old = command_line(cp, "kube-controller-manager");
    cp.run("systemctl stop kubewright-agent; pkill -x kube-controller");
    eventually("a new controller manager", secs(60), || {
        ![&*old, ""].contains(&&*command_line(cp, "kube-controller-manager"))
            && cp.try_run("curl -skf https://127.0.0.1:10257/healthz").ok()
    });
    // The passing of time is what is being tested: longer than a trial lasts.
    cp.run("pkill -STOP -x etcd; systemctl start kubewright-agent; sleep 50; pkill -CONT -x etcd");
    await_checkpoints(cp);
}

#[test]
fn an_edit_whose_fault_shows_late_gives_way_to_the_checkpoint_before_it() {
    let lab = Lab::up("self-late", "--bare --no-cni");
    let hosts = [lab.host("cp-1")];
    let cp = &hosts[0];
    configure(cp, |config| config);
    cp.run(&init_with_upload("kubewright"));
    cp.run(PIVOT);
    await_checkpoints(cp);

    // The scheduler goes back to an earlier edit, and the API server to the pod that the pivot made.
    edit(cp, "kube-scheduler", "--kube-api-burst=77", &[]);
    await_flag(&hosts, "kube-scheduler", "--kube-api-burst=77");
    for (index, flag) in [(2, "--kube-api-qps=44"), (0, "--event-ttl=2h")] {
        let component = COMPONENTS[index];
        edit(cp, component, flag, &[]);
        await_flag(&hosts, component, flag);
        eventually("the agent to go back", secs(600), || {
            if is_ready(cp) {
                cp.try_run(&format!("pid=$(pgrep -f '^{component} .*{flag}'); sleep 12; kill -KILL $pid; sleep 2"));
            }
            status(cp)[index]["problem"].as_str().is_some_and(|problem| problem.contains("keeps exiting"))
        });
        eventually("the earlier checkpoint to run", secs(120), || {
            let command = command_line(cp, component);
            !command.is_empty() && !command.contains(flag) && is_ready(cp)
        });
        cp.kubectl(&format!("-n kube-system rollout undo daemonset self-hosted-{component}"));
        await_checkpoints(cp);
    }
    assert!(command_line(cp, "kube-scheduler").contains("--kube-api-burst=77"));
}

#[test]
fn one_control_plane_with_external_etcd_is_rolled_back_and_renewed() {
    let lab = Lab::up("self-external", &format!("--bare --no-cni --workers 1 --kubernetes-version {PREVIOUS}"));
    let hosts = [lab.host("cp-1")];
    let cp = &hosts[0];
    init_with_external_etcd(cp, &lab.host("worker-1"));
    let manifests = cp.run(MANIFESTS);

    a_missing_file_is_refused(cp, PIVOT_TO_SECRETS, EXTERNAL_CA);
    pivot(cp, &hosts, PIVOT);
    let broken = cp.run(
        "kubectl -n kube-system get daemonset self-hosted-kube-apiserver -o json |
         jq 'del(.metadata.resourceVersion) | .spec.template.spec.containers[0].command += [\"--no-such-flag\"]'",
    );
    revert(&hosts);
    cp.write("/root/broken.json", &broken);
    cp.kubectl("create -f /root/broken.json");
    a_crashing_replacement_is_rolled_back(cp);
    assert_eq!((cp.run(MANIFESTS), cluster_objects(cp)), (manifests.clone(), String::new()));

    pivot(cp, &hosts, PIVOT_TO_SECRETS);
    assert_runs_from_secret(cp, "etc_etcd_ca.crt");
    renew(cp);
    lose_power(&hosts);

    // From under a checkpoint that runs, and that a kubelet with no API would never let go of.
    let store = lab.host("worker-1");
    cp.off();
    store.run("systemctl kill --signal STOP store");
    cp.on();
    eventually("the checkpoint to run", secs(120), || !command_line(cp, "kube-apiserver").is_empty());
    let mut recovery = cp.spawn("kubewright selfhosting recover");
    recovery.wait_for_line("Checking kube-apiserver", secs(60));
    store.run("systemctl kill --signal CONT store");
    recovery.wait().success();
    assert_eq!((cp.run(MANIFESTS), cluster_objects(cp)), (manifests, String::new()));
    assert_eq!(status(cp)[0]["pod"], "kube-apiserver-cp-1");
}

#[test]
fn three_control_planes_with_secrets_are_joined_edited_and_reset() {
    // The Nodes must be Ready: a new controller manager may mark a NotReady Node's pods as unready, and a rollout
    // replaces unready pods all at once.
    let lab = Lab::up("self-three", "--bare --control-planes 3");
    let hosts = ["cp-1", "cp-2", "cp-3"].map(|name| lab.host(name));
    let [one, two, three] = &hosts;
    configure(one, |config| config);
    one.run(&init_with_upload("kubewright"));
    let join = control_plane_join(one);
    two.run(&join);
    pivot(one, &hosts[..2], PIVOT_TO_SECRETS);
    // The others follow the first, with no flag.
    pivot(two, &hosts[..2], PIVOT);
    three.run(&join);
    assert_eq!(states(three), ["self-hosted"; 3]);
    hosts.iter().for_each(|host| assert_runs_from_secret(host, "etc_kubernetes_pki_etcd_ca.crt"));

    let meter = Meter::start(one, &hosts);
    edit(one, "kube-apiserver", "--event-ttl=2h", &[]);
    await_flag(&hosts, "kube-apiserver", "--event-ttl=2h");
    eprintln!("in a rollout all API servers were away for {:.1?}", meter.stop()[1].longest);
    a_bad_rollout_heals(&hosts, "--no-such-flag", "unknown flag: --no-such-flag");
    lose_power(&hosts);

    let has_keys_of_three = || {
        let keys = one.kubectl("-n kube-system get secret self-hosted-kube-apiserver -o json | jq '.data | keys'");
        assert!(keys.contains("cp-2_"), "{keys}");
        keys.contains("cp-3_")
    };
    three.run("kubewright reset -f");
    assert_clean(three);
    assert!(!has_keys_of_three());
    three.run(&join);
    assert!(has_keys_of_three());
    three.off();
    one.run("kubewright node remove cp-3");
    assert!(!has_keys_of_three());
    revert(&hosts[..2]);
    assert!(command_line(two, "kube-apiserver").contains("--event-ttl=2h"));
}

#[test]
fn three_control_planes_with_external_etcd_pivot_one_by_one() {
    let lab = Lab::up("self-three-external", "--bare --no-cni --control-planes 3 --workers 1");
    let hosts = ["cp-1", "cp-2", "cp-3"].map(|name| lab.host(name));
    let [one, two, three] = &hosts;
    init_with_external_etcd(one, &lab.host("worker-1"));
    let join = control_plane_join(one);
    two.run(&join);
    let manifests = [one, two].map(|host| host.run(MANIFESTS));

    pivot(one, &hosts[..2], PIVOT);
    three.run(&join);
    assert_eq!(states(three), ["self-hosted"; 3]);
    a_missing_file_is_refused(two, PIVOT, EXTERNAL_CA);
    // A broken template that the other nodes' pods are not replaced for.
    one.kubectl(r#"-n kube-system patch daemonset self-hosted-kube-apiserver -p '{"spec": {"updateStrategy": {"type": "OnDelete"}}}'"#);
    edit(one, "kube-apiserver", "--no-such-flag", &[]);
    a_crashing_replacement_is_rolled_back(two);
    assert_eq!((two.run(MANIFESTS), states(one)), (manifests[1].clone(), vec!["self-hosted".to_owned(); 3]));
    // A pod of the broken template, as a controller manager with a stale cache makes one.
    one.kubectl("label node cp-2 node-restriction.kubernetes.io/self-hosted-kube-apiserver=");
    let stale =
        "kubectl -n kube-system get pods -l k8s-app=self-hosted-kube-apiserver --field-selector spec.nodeName=cp-2";
    eventually("a pod of the broken template", secs(180), || one.try_run(stale).stdout.contains("Init:"));
    one.kubectl("-n kube-system rollout undo daemonset self-hosted-kube-apiserver");

    pivot(two, &hosts, PIVOT);
    lose_power(&hosts);
    revert(&hosts);
    assert_eq!([one, two].map(|host| host.run(MANIFESTS)), manifests);
}

fn init_with_external_etcd(cp: &Host, store: &Host) {
    start_external_etcd(store, cp);
    configure(cp, with_external_etcd);
    cp.run(&init_with_upload("kubewright"));
}

/// Adds a flag to a DaemonSet, and `more` to its pods' spec.
fn edit(host: &Host, component: &str, flag: &str, more: &[(&str, Value)]) {
    let additions = [("containers/0/command/-", json!(flag))].into_iter().chain(more.iter().cloned());
    let add = |(path, value)| json!({"op": "add", "path": format!("/spec/template/spec/{path}"), "value": value});
    let patch: Value = additions.map(add).collect();
    host.kubectl(&format!("-n kube-system patch daemonset self-hosted-{component} --type json -p '{patch}'"));
}

fn await_flag(hosts: &[Host], component: &str, flag: &str) {
    for host in hosts {
        eventually(flag, secs(600), || command_line(host, component).contains(flag));
    }
    hosts.iter().for_each(await_checkpoints);
    let done = format!("kubectl -n kube-system rollout status daemonset self-hosted-{component} --timeout 5s");
    eventually("kubectl to call the rollout done", secs(120), || hosts[0].try_run(&done).ok());
}

fn a_crashing_replacement_is_rolled_back(host: &Host) {
    let outcome = host.try_run(PIVOT);
    outcome.failure("unknown flag: --no-such-flag");
    outcome.failure("differs from this host's static pod in --no-such-flag");
    assert_eq!(states(host), ["static"; 3]);
    assert!(is_ready(host));
}

fn a_bad_rollout_heals(hosts: &[Host], flag: &str, reason: &str) {
    let pods = || hosts.iter().map(|host| status(host)[0]["pod"].clone()).collect::<Vec<_>>();
    let (before, meter, start) = (pods(), Meter::start(&hosts[0], hosts), Instant::now());
    edit(&hosts[0], "kube-apiserver", flag, &[]);
    let has_failed = |host: &&Host| status(host)[0]["problem"].as_str().is_some_and(|problem| problem.contains(reason));
    eventually("the new pod to be rejected", secs(240), || hosts.iter().any(|host| has_failed(&host)));
    let stuck = hosts.iter().find(has_failed).unwrap();
    eventually("the checkpoint to serve", secs(60), || is_ready(stuck));
    let (healed, outage) = (start.elapsed(), meter.stop()[1].longest);
    eprintln!(
        "{flag}: the checkpoint served for good {healed:.1?} after the edit; the longest outage was {outage:.1?}"
    );
    assert!(outage < secs(60));

    assert!(stuck.try_run("kubewright doctor").stdout.contains("a checkpoint stands in for kube-apiserver"));

    // The passing of time is what is being tested: longer than the agent waits to try again a pod that it excuses.
    let process = command_line(stuck, "kube-apiserver");
    std::thread::sleep(secs(20));
    assert_eq!(command_line(stuck, "kube-apiserver"), process);
    assert_eq!(pods().iter().zip(&before).filter(|(now, before)| now != before).count(), 1);
    stuck.run(&format!("{} -n kube-system rollout undo daemonset self-hosted-kube-apiserver", local_kubectl(stuck)));
    await_checkpoints(stuck);
    assert!(!command_line(stuck, "kube-apiserver").contains(flag));
}

/// Renews every certificate, and checks that the pods come to use the new ones.
fn renew(host: &Host) {
    let (pki, secret) =
        ("/etc/kubernetes/pki", format!("root/etc/kubernetes/self-hosted/{}_etc_kubernetes", host.name()));
    let (before, scheduler) = (host.read(&format!("{pki}/apiserver.crt")), command_line(host, "kube-scheduler"));
    let outcome = host.try_run("kubewright certs renew all --restart");
    outcome.success();
    eprintln!("renewed and restarted in {:.1?}", outcome.elapsed);
    assert_ne!(host.read(&format!("{pki}/apiserver.crt")), before);
    host.run(&format!(
        "cmp <(openssl s_client -connect {}:6443 </dev/null | openssl x509) {pki}/apiserver.crt",
        host.name()
    ));
    await_self_hosted(host);
    assert_ne!(command_line(host, "kube-scheduler"), scheduler);
    host.run(&format!("cmp /proc/$(pgrep -x kube-scheduler)/{secret}_scheduler.conf /etc/kubernetes/scheduler.conf"));
}
