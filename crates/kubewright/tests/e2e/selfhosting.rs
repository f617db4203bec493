//! A control plane that runs as DaemonSets.

mod soak;

use std::time::Instant;

use serde_json::Value;

use crate::{
    harness::{Host, Lab, Meter, eventually, secs},
    steps::{configure, footprint, init_with_upload, local_kubectl},
};

const PIVOT: &str = "kubewright selfhosting pivot --yes";
const PIVOT_TO_SECRETS: &str = "kubewright alpha selfhosting pivot --store-certs-in-secrets --yes";
const COMPONENTS: [&str; 3] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];
const MANIFESTS: &str = "cd /etc/kubernetes/manifests; ls -A; sha256sum *";

#[test]
fn a_control_plane_pivots_outlives_a_power_loss_and_goes_back() {
    let lab = Lab::up("selfhosting", "--bare --no-cni");
    let hosts = [lab.host("cp-1")];
    let cp = &hosts[0];
    configure(cp, |config| config);
    cp.run(&init_with_upload("kubewright"));
    let manifests = cp.run(MANIFESTS);

    a_missing_file_is_refused(cp, PIVOT_TO_SECRETS, "/etc/kubernetes/pki/etcd/ca.crt");
    let said = pivot(cp, &hosts, PIVOT_TO_SECRETS);
    assert!(said.contains("CA key and service account key will lie in etcd"), "{said}");
    assert_runs_from_secret(cp, "etc_kubernetes_pki_etcd_ca.crt");
    let as_agent = "kubectl --kubeconfig /var/lib/kubewright/agent.conf -n kube-system get secret";
    cp.run(&format!("{as_agent} self-hosted-kube-apiserver"));
    cp.try_run(&format!("{as_agent} kubeadm-certs")).failure("Forbidden");

    cp.run("kubewright etcd snapshot save /root/saved; tar -tf /root/saved | grep manifests/kube-apiserver.yaml");
    cp.try_run("kubewright etcd snapshot restore /root/saved --yes").failure("control plane is self-hosted");

    lose_power(&hosts);
    assert_eq!(cp.run("find /etc/kubernetes/manifests/.self-hosted -type f ! -perm 600"), "");
    revert(&hosts);
    assert_eq!(cp.run(MANIFESTS), manifests);
}

fn a_missing_file_is_refused(host: &Host, command: &str, file: &str) {
    host.run(&format!("mv {file} /root/away"));
    let before = (footprint(host), cluster_objects(host));
    let refused = host.try_run(command);
    refused.failure(&format!("--etcd-cafile needs {file}, which is missing"));
    assert_eq!((footprint(host), cluster_objects(host)), before);
    host.run(&format!("mv /root/away {file}"));
}

/// Pivots one of `hosts`, prints how long the API was away, and returns the command's diagnostics.
fn pivot(host: &Host, hosts: &[Host], command: &str) -> String {
    let meter = Meter::start(host, hosts);
    let outcome = host.try_run(command);
    outcome.success();
    let [own, any] = meter.stop().map(|outage| outage.longest);
    eprintln!(
        "{}: pivot in {:.1?}; its API server away {own:.1?}, all {} away {any:.1?}",
        host.name(),
        outcome.elapsed,
        hosts.len()
    );
    assert_eq!(states(host), ["self-hosted"; 3]);
    host.run("cd /etc/kubernetes/manifests; test -z \"$(ls | grep kube-)\"");
    outcome.stderr
}

/// Checks that the running API server reads `key`, and no key or certificate of the host's.
fn assert_runs_from_secret(host: &Host, key: &str) {
    let command = command_line(host, "kube-apiserver");
    let wanted = format!("--etcd-cafile=/etc/kubernetes/self-hosted/{}_{key}", host.name());
    assert!(command.contains(&wanted) && !command.contains("/pki/"), "{command}");
    assert!(command.contains(&format!("--advertise-address={} ", host.address())), "{command}");
    host.run("test ! -e /proc/$(pgrep -x kube-apiserver)/root/etc/kubernetes/pki/ca.key");
}

fn lose_power(hosts: &[Host]) {
    hosts.iter().for_each(await_checkpoints);
    hosts.iter().for_each(Host::off);
    let start = Instant::now();
    hosts.iter().for_each(Host::on);
    eventually("the API", secs(180), || hosts.iter().any(is_ready));
    let back = start.elapsed();
    hosts.iter().for_each(await_self_hosted);
    eprintln!("after a power loss: the API back in {back:.1?}, the DaemonSets in charge in {:.1?}", start.elapsed());
}

fn revert(hosts: &[Host]) {
    for host in hosts {
        host.run("kubewright selfhosting revert --yes");
        assert_eq!(states(host), ["static"; 3]);
        assert!(is_ready(host));
    }
    assert_eq!(cluster_objects(&hosts[0]), "");
}

/// The objects, labels and rights that self-hosting adds to a cluster.
fn cluster_objects(host: &Host) -> String {
    let listed =
        host.run(&format!("{} -n kube-system get daemonsets,secrets,roles,nodes --show-labels", local_kubectl(host)));
    listed.split_whitespace().filter(|word| word.contains("self-hosted") || word.contains("checkpointer")).collect()
}

fn status(host: &Host) -> Vec<Value> {
    host.json("kubewright selfhosting status -o json")["components"].as_array().unwrap().clone()
}

fn states(host: &Host) -> Vec<String> {
    status(host).iter().map(|component| component["state"].as_str().unwrap().to_owned()).collect()
}

#[track_caller]
fn await_self_hosted(host: &Host) {
    eventually("the DaemonSets to be in charge", secs(300), || states(host) == ["self-hosted"; 3]);
    assert_eq!(host.run("ls /etc/kubernetes/manifests | grep kube- || true"), "");
}

#[track_caller]
fn await_checkpoints(host: &Host) {
    let is_kept =
        |component: &Value| component["state"] == "self-hosted" && component["checkpointOf"] == component["pod"];
    eventually("a checkpoint of each running pod", secs(300), || status(host).iter().all(is_kept));
}

fn is_ready(host: &Host) -> bool {
    host.try_run(&format!("curl -skf -m 2 https://{}:6443/readyz", host.name())).ok()
}

/// That of the component's one process. It is empty while there is none.
fn command_line(host: &Host, component: &str) -> String {
    host.try_run(&format!("pgrep -af '^{component} '")).stdout
}
