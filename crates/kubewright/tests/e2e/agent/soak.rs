//! Clusters whose certificates live for minutes.

use std::time::{Instant, SystemTime};

use super::*;
use crate::harness::Lab;

const LIFETIME: u64 = 120;
const SETTINGS: &str = "certificateValidityPeriod: 2m";
const LEAVES: [&str; 11] = [
    "admin.conf",
    "agent.conf",
    "apiserver",
    "apiserver-etcd-client",
    "apiserver-kubelet-client",
    "controller-manager.conf",
    "etcd-healthcheck-client",
    "etcd-peer",
    "etcd-server",
    "front-proxy-client",
    "scheduler.conf",
];

/// Writes through each API server in turn, and reports every request that fails. Each is a new TLS connection.
const CLIENT: &str = r#"
    while [[ ! -e /tmp/enough ]]; do
        for server in cp-1 cp-2 cp-3; do
            curl -sSf -o /dev/null --max-time 10 --cacert /etc/kubernetes/pki/ca.crt -H "Authorization: Bearer $token" \
                -X PATCH -H 'Content-Type: application/merge-patch+json' -d "{\"data\": {\"n\": \"$((++n))\"}}" \
                https://$server:6443/api/v1/namespaces/default/configmaps/counter || echo "$server failed" >&2
        done
        sleep 0.3
    done
    echo $n
"#;

#[test]
fn three_control_planes_pass_two_lifetimes_with_no_outage() {
    let lab = Lab::up("agent-lifetimes", "--bare --no-cni --control-planes 3");
    let hosts = ["cp-1", "cp-2", "cp-3"].map(|name| lab.host(name));
    let first = &hosts[0];
    init(first, "kubewright", SETTINGS);
    join_control_planes(first, &hosts[1..]);
    first.run(
        "kubectl create configmap counter; kubectl create serviceaccount client
         kubectl create rolebinding client --clusterrole admin --serviceaccount default:client",
    );
    let client = first.spawn(&format!("token=$(kubectl create token client){CLIENT}"));
    let servers = || hosts.each_ref().map(|host| host.run("pgrep -x 'etcd|kube-apiserver'"));
    let (before, start, began) = (servers(), Instant::now(), now());

    // The passing of time is what is being tested. Meanwhile no certificate may ever be out of date.
    while start.elapsed() < secs(2 * LIFETIME) {
        for host in &hosts {
            assert!(first_expiry(host) > now(), "on {}", host.name());
        }
        std::thread::sleep(secs(10));
    }
    first.run("touch /tmp/enough");
    let client = client.wait();
    let writes: u32 = client.success().parse().unwrap();
    assert_eq!(client.stderr, "");
    assert!(writes > 100, "{writes}");
    eprintln!("{writes} writes in {:?}, none of which failed", start.elapsed());

    assert_eq!(servers(), before, "the API servers and etcd reload their certificates");
    for host in &hosts {
        assert!(first_expiry(host) > began + 2 * LIFETIME as i64);
        eventually("the new certificates", secs(30), || {
            presents(host, 6443, "apiserver") && presents(host, 2380, "etcd/peer")
        });
        assert!(metric(host, r#"component_restarts_total{component="kube-scheduler"}"#) >= Some(2));
    }
    restarts_took_turns(&hosts);
    controllers_work(first);
}

#[test]
fn a_cluster_that_was_off_past_expiry_recovers() {
    let lab = Lab::up("agent-expiry", "--bare --no-cni --control-planes 2");
    let hosts = ["cp-1", "cp-2"].map(|name| lab.host(name));
    init(&hosts[0], "kubewright", SETTINGS);
    join_control_planes(&hosts[0], &hosts[1..]);
    for host in &hosts {
        host.run("systemctl stop kubewright-agent kubelet");
        expire_kubelet_certificate(host, host);
    }
    hosts.iter().for_each(Host::off);
    std::thread::sleep(secs(LIFETIME + 1));

    let start = Instant::now();
    hosts.iter().for_each(Host::on);
    for host in &hosts {
        eventually("the API", secs(180), || host.try_run(&format!("{} get --raw /readyz", local_kubectl(host))).ok());
        assert!(metric(host, r#"certificate_renewals_total{name="kubelet.conf"}"#) >= Some(1));
        host.run(&format!("kubectl --kubeconfig /etc/kubernetes/kubelet.conf get node {}", host.name()));
    }
    eprintln!("both API servers were ready {:?} after the power came back", start.elapsed());
    controllers_work(&hosts[0]);
    eventually("the kubelet to be reached", secs(60), || reaches(&hosts[0], "cp-2"));
}

fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64
}

fn first_expiry(host: &Host) -> i64 {
    let wanted = format!(r#"expiry_timestamp_seconds\{{name="({})""#, LEAVES.join("|"));
    let ends = host.run(&format!("curl -sSf http://127.0.0.1:6446/metrics | grep -E '{wanted}' | cut -d' ' -f2"));
    assert_eq!(ends.lines().count(), LEAVES.len());
    ends.lines().map(|end| end.parse().unwrap()).min().unwrap()
}

/// By the agents' logs, each restart ended before the next began, on whichever host.
fn restarts_took_turns(hosts: &[Host]) {
    let log = "journalctl -u kubewright-agent -o cat | grep -E 'Restarting kube|now uses its new|RestartFailed'";
    let logs: Vec<_> = hosts.iter().map(|host| host.run(log)).collect();
    let mut lines: Vec<_> = logs.iter().flat_map(|log| log.lines()).collect();
    lines.sort_unstable();
    let alternate = lines.iter().enumerate().all(|(index, line)| line.contains("Restarting") == (index % 2 == 0));
    assert!(alternate && lines.len() >= 24, "{lines:#?}");
}

/// A Deployment gets its pod from the controller manager, and the pod a verdict from the scheduler.
fn controllers_work(host: &Host) {
    host.kubectl(&format!("create deployment proof --image {BUSYBOX}"));
    let judged = || host.try_run("kubectl get pods -l app=proof -o json").stdout.contains("PodScheduled");
    eventually("a pod that the scheduler has seen", secs(120), judged);
}
