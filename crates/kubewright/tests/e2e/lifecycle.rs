//! A cluster's ordinary life: init, workers joining, pods talking, and workers leaving and coming back.

use crate::{
    harness::{BUSYBOX, CONFIG, CURRENT, Host, IGNORE, Lab, PREVIOUS, eventually, secs},
    steps::{assert_clean, await_ready, footprint, kill_at_phase, worker_join, worker_join_in},
};

const NODES: [&str; 3] = ["cp-1", "worker-1", "worker-2"];

#[test]
fn on_the_current_version() {
    let lab = a_cluster_lives("life", CURRENT);
    let (cp, worker) = (lab.host("cp-1"), lab.host("worker-2"));
    assert_eq!(
        worker.read("/var/lib/kubelet/instance-config.yaml").trim(),
        format!("containerRuntimeEndpoint: \"{SOCKET}\"")
    );
    assert_eq!(socket_annotation(&cp), "");

    finished_commands_change_nothing(&cp, &worker);
    reset_asks_and_spares_mounted_data(&worker);
    mistakes_in_a_join_are_named_at_once(&cp, &worker);
    tokens_come_and_go(&cp);
}

fn a_cluster_lives(name: &str, version: &str) -> Lab {
    let lab = Lab::up(name, &format!("--bare --workers 2 --kubernetes-version {version}"));
    let [cp, first, second] = NODES.map(|name| lab.host(name));

    // With no version given, it is the kubelet's.
    cp.run(&format!("sed -i /kubernetesVersion/d {CONFIG}"));
    let printed = cp.run(&format!("kubewright init --config {CONFIG} {IGNORE}"));
    assert!(printed.starts_with(&format!("[init] Using Kubernetes version: v{version}\n")), "{printed}");

    // One worker pastes the printed command, and the other is handed a file.
    let join = worker_join_in(&printed);
    first.run(&join);
    cp.kubectl("-n kube-public get configmap cluster-info -o jsonpath={.data.kubeconfig} >/shared/cluster-info.yaml");
    let token = cp.run("kubewright token create");
    second.run(&format!(
        "kubewright join --discovery-file /shared/cluster-info.yaml --tls-bootstrap-token {token} {IGNORE}"
    ));
    await_ready(&cp, &NODES);
    a_pod_reaches_a_service_on_the_other_worker(&cp, "before");

    for _ in 0..10 {
        second.run("kubewright reset -f");
        assert_clean(&second);
        second.run(&join);
        second.run("test ! -e /etc/kubernetes/bootstrap-kubelet.conf");
    }
    await_ready(&cp, &NODES);
    a_pod_reaches_a_service_on_the_other_worker(&cp, "after");
    lab
}

fn a_pod_reaches_a_service_on_the_other_worker(cp: &Host, name: &str) {
    let run = |pod: &str, node: &str, script: &str| {
        let overrides = format!(r#"{{"spec": {{"nodeName": "{node}", "terminationGracePeriodSeconds": 0}}}}"#);
        cp.kubectl(&format!("run {pod} --image {BUSYBOX} --overrides '{overrides}' --command -- sh -c '{script}'"));
    };
    eventually("the default service account", secs(60), || cp.try_run("kubectl get serviceaccount default").ok());
    run(name, "worker-1", &format!("echo hello {name} >/tmp/index.html; httpd -f -h /tmp -p 8080"));
    cp.kubectl(&format!("expose pod {name} --port 80 --target-port 8080"));
    run(
        "client",
        "worker-2",
        &format!("until timeout 3 wget -qO- http://{name}.default.svc.cluster.local; do sleep 1; done; sleep 999"),
    );
    eventually("the client's log to show the answer", secs(120), || {
        cp.try_run("kubectl logs client").stdout.contains(&format!("hello {name}"))
    });
    cp.kubectl(&format!("delete pod client {name} --wait=false"));
}

const SOCKET: &str = "unix:///var/run/containerd/containerd.sock";

fn socket_annotation(cp: &Host) -> String {
    cp.kubectl(r"get node worker-2 -o 'jsonpath={.metadata.annotations.kubeadm\.alpha\.kubernetes\.io/cri-socket}'")
}

fn finished_commands_change_nothing(cp: &Host, worker: &Host) {
    let before = [footprint(cp), footprint(worker)];
    let join = worker_join(cp);
    assert_eq!(cp.json(&format!("kubewright init --config {CONFIG} {IGNORE} -o json"))["result"], "unchanged");
    assert_eq!(worker.json(&format!("{join} -o json"))["result"], "unchanged");

    // Nor do those that are refused.
    let other_pin = format!(
        "kubewright join cp-1:6443 --token abcdef.0123456789abcdef --discovery-token-ca-cert-hash sha256:{}",
        "0".repeat(64)
    );
    worker.try_run(&other_pin).failure("belongs to another cluster");
    worker
        .try_run(&format!("{join} --node-name other"))
        .failure(r#"nodeRegistration.name was "worker-2" and is now "other""#);
    worker.try_run(&format!("kubewright init {IGNORE}")).failure("has joined a cluster already");
    cp.run("ln -s /usr/local/bin/kubewright /root/kubeadm");
    let as_kubeadm = cp.try_run(&format!("/root/kubeadm init --config {CONFIG} {IGNORE}"));
    as_kubeadm.failure("[ERROR Port-10250]");
    as_kubeadm.failure("[ERROR FileAvailable--etc-kubernetes-manifests-etcd.yaml]");
    assert_eq!([footprint(cp), footprint(worker)], before);
}

fn reset_asks_and_spares_mounted_data(worker: &Host) {
    let before = footprint(worker);
    for answer in ["echo n |", "</dev/null"] {
        worker.try_run(&format!("{answer} kubewright reset")).failure("aborted");
    }
    assert_eq!(footprint(worker), before);

    worker.write("/srv/volume/data", "precious");
    worker.run("mkdir '/var/lib/kubelet/a volume'; mount --bind /srv/volume '/var/lib/kubelet/a volume'");
    kill_at_phase(worker, "kubewright reset -f", "cleanup-node");
    worker.run("echo y | kubewright reset");
    assert_clean(worker);
    assert_eq!(worker.read("/srv/volume/data"), "precious");
    worker.run("kubewright reset -f");
}

fn mistakes_in_a_join_are_named_at_once(cp: &Host, worker: &Host) {
    let join = worker_join(cp);
    let word_after = |flag: &str| join.split(' ').skip_while(|word| *word != flag).nth(1).unwrap();
    let (token, pin) = (word_after("--token"), word_after("--discovery-token-ca-cert-hash"));
    let wrong_secret = format!("{}.0000000000000000", &token[..6]);
    for (right, wrong, named) in [
        (token, "zzzzzz.0123456789abcdef", r#"does not know the token with the id "zzzzzz""#),
        (token, &wrong_secret, "its secret is wrong"),
        ("cp-1:6443", "cp-1:6444", "https://cp-1:6444 is unreachable: Connection refused"),
        ("cp-1:6443", "10.77.0.250:6443", "https://10.77.0.250:6443 is unreachable"),
    ] {
        let mut attempt = worker.spawn(&join.replace(right, wrong));
        attempt.wait_for_line(named, secs(5));
        while attempt.next_line(secs(1)).is_some() {}
        assert!(attempt.is_running(), "it gave up on {wrong}");
        let outcome = attempt.kill();
        assert!(outcome.stderr.contains(named) && !outcome.stderr.contains(&token[7..]), "{outcome}");
    }

    let wrong_pin = worker.try_run(&join.replace(pin, &format!("sha256:{}", "0".repeat(64))));
    wrong_pin.failure(&format!("matches no --discovery-token-ca-cert-hash pin: its hash is {pin}"));
    assert!(wrong_pin.elapsed < secs(5), "{wrong_pin}");
    worker
        .try_run(&format!("{join} --node-name worker-1"))
        .failure(r#"a Node with name "worker-1" and status "Ready""#);
    assert_clean(worker);

    // A join that is waiting goes on by itself once its token exists.
    let late = "latest.0123456789abcdef";
    let mut waiting = worker.spawn(&join.replace(token, late));
    waiting.wait_for_line("does not know the token", secs(5));
    cp.run(&format!("kubewright token create {late}"));
    waiting.wait().success();
}

fn tokens_come_and_go(cp: &Host) {
    let token = cp.run("kubewright token generate");
    assert_eq!(cp.run(&format!("kubewright token create {token} --ttl 0 --description 'for a test'")), token);
    cp.try_run(&format!("kubewright token create {token}")).failure("already exists");
    let row = cp.run(&format!("kubewright token list | grep {token} | tr -s ' '"));
    let group = "system:bootstrappers:kubeadm:default-node-token";
    assert_eq!(row, format!("{token} <forever> <never> authentication,signing for a test {group}"));
    assert_eq!(
        cp.run(&format!("kubewright token delete {}", &token[..6])),
        format!("bootstrap token \"{}\" deleted", &token[..6])
    );
    assert!(!cp.run("kubewright token list").contains(&token));
    cp.try_run(&format!("kubewright token delete {token}")).failure("not found");
}

fn a_join_waits_for_a_late_certificate(cp: &Host, worker: &Host) {
    cp.kubectl("delete clusterrolebinding kubeadm:node-autoapprove-bootstrap");
    cp.kubectl("delete csr --all");
    let mut join = worker.spawn(&worker_join(cp));
    join.wait_for_line("Waiting for the kubelet to perform the TLS Bootstrap", secs(60));
    eventually("the kubelet's request", secs(60), || cp.kubectl("get csr").contains("Pending"));
    worker.run("test -s /etc/kubernetes/kubelet.conf; test ! -e /var/lib/kubelet/pki/kubelet-client-current.pem");
    assert_eq!(join.next_line(secs(3)), None);
    assert!(join.is_running());

    cp.kubectl("get csr -o name | xargs kubectl certificate approve");
    join.wait().success();
    await_ready(cp, &NODES);
}

mod soak {
    use super::*;

    #[test]
    fn on_the_previous_version() {
        let lab = a_cluster_lives("life-previous", PREVIOUS);
        let (cp, worker) = (lab.host("cp-1"), lab.host("worker-2"));
        assert_eq!(socket_annotation(&cp), SOCKET);

        worker.run("kubewright reset -f");
        cp.kubectl("delete node worker-2");
        a_join_waits_for_a_late_certificate(&cp, &worker);
        assert_eq!(socket_annotation(&cp), SOCKET);
    }
}
