//! Three control planes and a worker, losing one thing after another.

use std::{thread, time::Instant};

use crate::{
    harness::{Host, Lab, eventually, secs},
    steps::{assert_clean, assert_etcd, await_ready, etcd_members, footprint, local_kubectl, ready_nodes, worker_join},
};

const ALL: [&str; 4] = ["cp-1", "cp-2", "cp-3", "worker-1"];
const CONTROL_PLANES: [&str; 3] = ["cp-1", "cp-2", "cp-3"];

#[test]
fn nodes_outlive_servers_and_hosts() {
    let lab = Lab::cluster("outages", 3, 1);
    let [one, two, three, worker] = ALL.map(|name| lab.host(name));
    assert_etcd(&one, &CONTROL_PLANES);
    for host in [&one, &two, &three, &worker] {
        eventually("the balancer to know every server", secs(30), || remembered_servers(host) == 3);
    }

    // A control plane's own API server stops.
    assert_eq!(server_in_use(&two), two.address());
    two.run("mv /etc/kubernetes/manifests/kube-apiserver.yaml /root/; pkill -KILL -x kube-apiserver");
    stay_ready(&one, &ALL);
    two.run(&format!("journalctl -u kubewright-balancer --grep '{}:6443 takes no connections'", two.address()));
    two.run("mv /root/kube-apiserver.yaml /etc/kubernetes/manifests/");
    await_ready(&two, &ALL);

    // The server that the worker uses falls silent.
    let silenced = server_in_use(&worker);
    let took = failover_time(&worker, &silenced);
    assert!(took < 20.0, "the worker's kubelet never left {silenced}");
    eprintln!("failover took {took:.2} s");

    // Its settings and its memory are lost, and ca.crt is away for a moment.
    worker.run(
        "cd /var/lib/kubewright; cp balancer.json /root/; : >balancer.json; rm balancer-members.json
         mv /etc/kubernetes/pki/ca.crt /root/; systemctl kill kubewright-balancer",
    );
    eventually("the balancer to rebuild its files", secs(30), || {
        worker.try_run("cd /var/lib/kubewright; cmp balancer.json /root/balancer.json && ls balancer-members.json").ok()
    });
    worker.run("mv /root/ca.crt /etc/kubernetes/pki/");

    // The host behind controlPlaneEndpoint loses power, and the worker then has to start from its memory.
    one.off();
    stay_ready(&two, &ALL[1..]);
    worker.off();
    worker.on();
    eventually("the worker to reach the API", secs(60), || {
        worker.try_run(&format!("{AS_KUBELET} get node worker-1")).ok()
    });
    one.on();
    await_ready(&one, &ALL);

    a_lost_control_plane_is_replaced(&one, &two, &three, &worker);

    ALL.iter().for_each(|name| lab.host(name).off());
    ALL.iter().for_each(|name| lab.host(name).on());
    for host in [&one, &two, &three] {
        eventually("each API server", secs(180), || {
            host.try_run(&format!("{} get --raw /readyz", local_kubectl(host))).ok()
        });
    }
    assert_etcd(&two, &CONTROL_PLANES);
    let boots = ALL.map(|name| lab.host(name).run("date -u -d @$(stat -c %Y /run/systemd/system) +%FT%T"));
    eventually("every kubelet to renew its lease after its boot", secs(120), || {
        let renewed = one.kubectl("-n kube-node-lease get leases -o 'jsonpath={.items[*].spec.renewTime}'");
        renewed.split(' ').zip(&boots).filter(|(renewed, boot)| *renewed > boot.as_str()).count() == ALL.len()
    });
    await_ready(&one, &ALL);
}

fn a_lost_control_plane_is_replaced(one: &Host, two: &Host, three: &Host, spare: &Host) {
    eventually("etcd to be whole", secs(60), || {
        etcd_members(one).iter().all(|member| member.ends_with("healthy=true"))
    });
    let key = one.run("kubewright init phase upload-certs --upload-certs | tail -n 1");
    let (as_worker, as_control_plane) =
        (worker_join(one), format!("{} --control-plane --certificate-key {key}", worker_join(one)));
    spare.run("kubewright reset -f");
    three.off();
    eventually("the API to get over it", secs(60), || one.try_run("kubectl get --raw /readyz").ok());

    let mut blocked = spare.spawn(&as_control_plane);
    blocked.wait_for_line("kubewright node remove cp-3", secs(60));
    assert!(blocked.is_running(), "the member may only be slow");
    blocked.kill();
    spare.run("kubewright reset -f");
    assert_clean(spare);
    spare.run(&as_worker);

    // Neither of the two that are left may go.
    let before = footprint(two);
    let refused = two.try_run("kubewright reset -f");
    refused.failure("would cost the others their quorum");
    refused.failure("--allow-quorum-loss");
    one.try_run("kubewright node remove cp-2").failure("would cost the others their quorum");
    assert_eq!(footprint(two), before);

    one.run("kubewright node remove cp-3");
    assert_etcd(one, &["cp-1", "cp-2"]);
    one.try_run("kubectl get node cp-3").failure("NotFound");
    one.try_run("kubewright node remove cp-3").failure("there is no Node and no etcd member");

    three.on();
    three.run("kubewright reset -f");
    three.run(&as_control_plane);
    assert_etcd(three, &CONTROL_PLANES);
    await_ready(three, &ALL);
}

const AS_KUBELET: &str = "kubectl --kubeconfig /etc/kubernetes/kubelet.conf --request-timeout 10s";

fn remembered_servers(host: &Host) -> usize {
    host.json("cat /var/lib/kubewright/balancer-members.json")["members"].as_object().unwrap().len()
}

/// The address of the API server that a new connection through the balancer reaches.
fn server_in_use(host: &Host) -> String {
    host.run(&format!(
        "{AS_KUBELET} get --raw /api | jq -r '.serverAddressByClientCIDRs[0].serverAddress' | cut -d: -f1"
    ))
}

/// Drops all packets to `server`, and gives the seconds until the balancer has closed a connection that led there.
fn failover_time(host: &Host, server: &str) -> f64 {
    let took = host.run(&format!(
        r#"exec 3<>/dev/tcp/127.0.0.1/6445
           sleep 0.5
           nft 'add table ip test; add chain ip test in {{ type filter hook input priority 0; }}; add rule ip test in ip saddr {server} drop'
           start=$EPOCHREALTIME
           read -r -t 21 -u 3 || true
           echo "$start $EPOCHREALTIME""#
    ));
    assert_ne!(server_in_use(host), server);
    host.run("nft delete table ip test");
    let (start, end) = took.split_once(' ').unwrap();
    end.parse::<f64>().unwrap() - start.parse::<f64>().unwrap()
}

/// Checks for 70 s, which is past the 50 s of a Node's grace period, that the Nodes are Ready,
/// and then that none has been otherwise in between.
fn stay_ready(observer: &Host, names: &[&str]) {
    let kubectl = local_kubectl(observer);
    let since = r#"{.items[*].status.conditions[?(@.type=="Ready")].lastTransitionTime}"#;
    let transitions = || {
        let mut seen = String::new();
        eventually("the API", secs(30), || {
            seen = observer.try_run(&format!("{kubectl} get nodes {} -o 'jsonpath={since}'", names.join(" "))).stdout;
            !seen.is_empty()
        });
        seen
    };
    let (before, start) = (transitions(), Instant::now());
    while start.elapsed() < secs(70) {
        thread::sleep(secs(10));
        let ready = ready_nodes(observer);
        assert!(
            names.iter().all(|name| ready.iter().any(|ready| ready == name)),
            "after {:?}, just {ready:?}",
            start.elapsed()
        );
    }
    assert_eq!(transitions(), before);
}
