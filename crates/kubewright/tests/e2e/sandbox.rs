//! The sandbox itself.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use crate::harness::{BUSYBOX, CURRENT, Lab, Outcome, PREVIOUS, Running, eventually, secs};

/// Long enough for a first run, which builds the cache.
const FIRST_RUN: u64 = 900;

#[test]
fn bare_hosts_are_unprivileged_and_run_commands() {
    let lab = Lab::up("commands", "--bare --control-planes 2 --workers 1 --no-cni");
    let (cp, worker) = (lab.host("cp-2"), lab.host("worker-1"));

    let status = lab.status();
    let nodes = status["nodes"].as_array().unwrap();
    assert_eq!(nodes.iter().map(|node| &node["name"]).collect::<Vec<_>>(), ["cp-1", "cp-2", "worker-1"]);
    assert_eq!((&nodes[2]["role"], &status["kubeconfig"]), (&json!("worker"), &json!(null)));
    assert!(lab.sandbox("status").success().contains("cp-2       control-plane  on       10.77.0.12"));

    assert_eq!(cp.run("echo $(hostname) $(id -u) $(cat /proc/self/uid_map)"), "cp-2 0 0 1000000 65536");
    assert_eq!(cp.run("ls /etc/cni/net.d"), "");
    cp.run("hash kubewright kubeadm kubelet kubectl haproxy etcd etcdctl openssl curl docker-registry");
    let outcome = cp.try_run("echo out; echo err >&2; exit 42");
    assert_eq!((outcome.status, &*outcome.stdout, &*outcome.stderr), (42, "out\n", "err\n"));
    cp.write("/shared/note", "from cp-2\n");
    assert_eq!(worker.read("/shared/note"), "from cp-2\n");

    let mut sleeper = worker.spawn("echo started; sleep 600 | cat");
    sleeper.wait_for_line("started", secs(30));
    assert_eq!(sleeper.kill().status, 137);

    worker.use_version(PREVIOUS);
    assert_eq!(worker.run("kubelet --version"), format!("Kubernetes v{PREVIOUS}"));
    assert_eq!(cp.run("kubelet --version"), format!("Kubernetes v{CURRENT}"));
    let images = worker.run("ctr -n k8s.io images list -q");
    assert!([CURRENT, PREVIOUS].iter().all(|version| images.contains(&format!("kube-apiserver:v{version}"))));

    lab.sandbox("exec worker-2 -- true").failure("no host named worker-2; it has cp-1, cp-2, worker-1");
    lab.sandbox("up --bare").failure("exists already");
    assert_eq!(worker.read("/shared/note"), "from cp-2\n");
}

#[test]
fn a_loaded_image_reaches_every_host() {
    let lab = Lab::bare("load", 1, 1);
    let (cp, worker) = (lab.host("cp-1"), lab.host("worker-1"));
    let shared = PathBuf::from(lab.status()["shared"].as_str().unwrap());
    let load = |file: &str| lab.sandbox(&format!("load {}", shared.join(file).display()));
    cp.run(&format!(
        "export CONTAINERD_NAMESPACE=k8s.io
        ctr images tag {BUSYBOX} example.test/app:1
        ctr images export /shared/app.tar example.test/app:1
        ctr images remove example.test/app:1"
    ));

    load("app.tar").success();
    for host in [&cp, &worker] {
        assert!(host.run("ctr -n k8s.io images list -q").contains("example.test/app:1"));
    }

    load("cluster.yaml").failure("importing");
    load("missing.tar").failure("missing.tar: No such file");
    worker.off();
    load("app.tar").failure("worker-1 is off");
}

#[test]
fn hosts_lose_power_and_their_network_and_come_back() {
    let lab = Lab::bare("power", 1, 1);
    let (cp, worker) = (lab.host("cp-1"), lab.host("worker-1"));
    let reachable = || cp.try_run("busybox ping -c 1 -W 1 worker-1").ok();
    let state = |key: &str| lab.status()["nodes"][1][key].as_bool().unwrap();
    eventually("the worker to answer", secs(10), reachable);
    worker.run("echo kept >/root/disk; echo lost >/run/memory");

    worker.off();
    assert!(!state("running") && !reachable());
    worker.try_run("true").failure("worker-1 is off");

    worker.on();
    eventually("the worker to answer after its boot", secs(10), reachable);
    assert_eq!(worker.run("cat /root/disk; test ! -e /run/memory"), "kept");
    assert!(worker.run("ip route get 10.244.11.2").contains(&format!("via {}", cp.address())));

    worker.cut();
    assert!(state("cut") && state("running") && !reachable());
    worker.off();
    worker.on();
    assert!(!reachable(), "a reboot mends nothing");

    worker.mend();
    eventually("the worker to answer after the partition", secs(10), reachable);

    worker.slow();
    assert!(state("slow"));
    eventually("the slow worker to answer", secs(30), reachable);
    worker.mend();
    assert!(!state("slow"));
    eventually("the worker to answer on its own link again", secs(10), reachable);

    let mut command = worker.spawn("echo started; sleep inf");
    command.wait_for_line("started", secs(30));
    lab.sandbox("slow worker-1 --factor 100").success();
    lab.sandbox("down").success();
    assert!(!command.wait().ok());
}

#[test]
fn the_machine_reaches_a_dual_stack_cluster_whose_pods_outlive_a_power_cut() {
    let lab = Lab::reserve("kubeconfig");
    let kubeconfig = lab.sandbox("up --workers 1 --ip-family dual").success();
    assert_eq!(fs::metadata(&kubeconfig).unwrap().permissions().mode() & 0o777, 0o600);
    let kubectl = |arguments: &str| kubectl_on_the_machine(&lab, arguments);
    assert_eq!(lab.status()["kubeconfig"], kubeconfig);
    let ready = r#"get nodes -o jsonpath={.items[*].status.conditions[?(@.type=="Ready")].status}"#;
    assert_eq!(kubectl(ready).success(), "True True");

    kubectl(&format!("run probe --image {BUSYBOX} -- sleep inf")).success();
    // The pod runs on the worker, so the pings cross hosts.
    let (cp, worker) = (lab.host("cp-1"), lab.host("worker-1"));
    let pod_network_works = || {
        let addresses = kubectl("get pod probe -o jsonpath={.status.podIPs[*].ip}").stdout;
        addresses.split(' ').filter(|address| cp.try_run(&format!("busybox ping -c 1 -W 1 {address}")).ok()).count()
            == 2
            && kubectl("exec probe -- nslookup kubernetes.default.svc.cluster.local.").ok()
    };
    eventually("the pod to have a network", secs(120), pod_network_works);

    worker.off();
    worker.on();
    eventually("the pod to have a network again", secs(120), pod_network_works);

    // A new kube-proxy finds the rules of the last, as after a reset and a join.
    worker.run("nft add element ip kube-proxy cluster-ips { 10.96.9.9 }; kill $(pgrep -x kube-proxy)");
    let stale = || worker.run("nft list set ip kube-proxy cluster-ips").contains("10.96.9.9");
    eventually("the new kube-proxy to bring its rules up to date", secs(120), || !stale());
    eventually("Services to work under the new kube-proxy", secs(10), pod_network_works);
}

#[test]
fn down_leaves_nothing_of_a_failed_up() {
    let lab = Lab::reserve("failed");
    let mut up = Running::on_the_machine(lab.command("up --workers 1"));
    up.wait_for_line("Running kubewright init", secs(FIRST_RUN));
    let cp = lab.host("cp-1");
    eventually("etcd to run", secs(120), || cp.try_run("pgrep -x etcd").ok());

    cp.off();

    up.wait().failure("the sandbox is left as it is");
    down_leaves_nothing(&lab);
}

#[test]
fn down_leaves_nothing_of_an_interrupted_up() {
    let lab = Lab::reserve("interrupted");
    // From before the first host has a process until all are about to answer.
    for (signal, delay) in [("INT", 0), ("KILL", 50), ("INT", 150), ("KILL", 300), ("INT", 600), ("KILL", 1200)] {
        let mut up = Running::on_the_machine(lab.command("up --workers 2"));
        up.wait_for_line("Booting the hosts", secs(FIRST_RUN));
        std::thread::sleep(std::time::Duration::from_millis(delay));
        // A terminal sends Ctrl-C to the whole process group.
        let target = if signal == "INT" { format!("-{}", up.id()) } else { up.id().to_string() };
        assert!(Command::new("bash").args(["-c", &format!("kill -{signal} -- {target}")]).status().unwrap().success());
        assert!(up.wait().status > 128);

        down_leaves_nothing(&lab);
    }
}

fn kubectl_on_the_machine(lab: &Lab, arguments: &str) -> Outcome {
    let status = lab.status();
    let kubeconfig = Path::new(status["kubeconfig"].as_str().unwrap());
    let mut kubectl = Command::new(status["kubectl"].as_str().unwrap());
    kubectl.env("KUBECONFIG", kubeconfig).env("KUBECACHEDIR", kubeconfig.with_file_name("kubectl-cache"));
    kubectl.args(arguments.split(' '));
    Running::on_the_machine(kubectl).wait()
}

/// Runs `down` and checks the machine for what the sandbox had before.
#[track_caller]
fn down_leaves_nothing(lab: &Lab) {
    let dir = Path::new(lab.status()["shared"].as_str().unwrap()).parent().unwrap().to_owned();
    let hub = fs::read_to_string(dir.join("hub/pid")).unwrap();
    // Held open, the namespace keeps its number from being given to another.
    let namespace = format!("/proc/{}/ns/user", hub.split(' ').next().unwrap());
    let (_held, namespace) = (fs::File::open(&namespace).unwrap(), fs::read_link(&namespace).unwrap());
    let processes = || -> Vec<PathBuf> {
        let all = fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().path());
        // Only a live process has a root directory.
        let live = all.filter(|process| fs::read_link(process.join("root")).is_ok());
        live.filter(|process| fs::read_link(process.join("ns/user")).is_ok_and(|own| own == namespace)).collect()
    };
    let hosts = fs::read_dir(dir.join("hosts")).into_iter().flatten();
    let groups: Vec<String> =
        hosts.filter_map(|host| fs::read_to_string(host.unwrap().path().join("cgroup")).ok()).collect();
    assert!(!processes().is_empty());

    lab.sandbox("down").success();

    // A command that was entering a host just then takes a moment to notice.
    eventually("the sandbox's last process to end", secs(5), || processes().is_empty());
    assert!(!groups.iter().any(|group| Path::new(group).exists()), "one of {groups:?} is left");
    assert!(!fs::read_to_string("/proc/self/mounts").unwrap().contains(lab.name()));
    assert!(!dir.exists());
    lab.sandbox("status").failure("there is no sandbox named");
}

mod soak {
    use super::*;

    #[test]
    fn a_lone_ipv6_control_plane_runs_pods() {
        let lab = Lab::up("lone", "--ip-family ipv6");
        let cp = lab.host("cp-1");

        cp.kubectl(&format!("run probe --image {BUSYBOX} -- sleep inf"));
        cp.kubectl("wait --for=condition=Ready pod/probe --timeout=120s");

        let answer =
            kubectl_on_the_machine(&lab, "exec probe -- nslookup kubernetes.default.svc.cluster.local.").success();
        assert!(answer.contains("Address: fd00:96::1"), "{answer}");
    }
}
