//! Real watches through the balancer, each on a connection of its own.

use crate::{
    harness::{Host, Lab, eventually, secs},
    scale::{cpu_time, memory},
};

const UNIT: &str = "kubewright-balancer";
const WATCHES: u64 = 2000;
/// One curl makes at most 300 transfers at once.
const PER_CLIENT: u64 = 250;

#[test]
fn two_thousand_watches_each_get_their_event() {
    let lab = Lab::up("scale-balancer", "--no-cni");
    let cp = lab.host("cp-1");
    cp.run("kubectl create configmap beacon; mkdir /run/watches; cd /etc/kubernetes/pki; cat apiserver-kubelet-client.* >/run/client.pem");
    let (cpu_at_first, memory_at_first) = (cpu_time(&cp, UNIT), memory(&cp, UNIT, "RssAnon"));

    let mut clients = Vec::new();
    for first in (0..WATCHES).step_by(PER_CLIENT as usize) {
        clients.push(cp.spawn(&format!(
            "curl -sSN --http1.1 --parallel --parallel-immediate --parallel-max {PER_CLIENT} \
                --cacert /etc/kubernetes/pki/ca.crt --cert /run/client.pem --connect-to ::127.0.0.1:6445 -o '/run/watches/#1' \
                'https://kubernetes/api/v1/namespaces/default/configmaps?watch=1&fieldSelector=metadata.name=beacon&n=[{first}-{}]'",
            first + PER_CLIENT - 1
        )));
        eventually("the watches to begin", secs(120), || watches_with(&cp, "ADDED") == first + PER_CLIENT);
    }
    let connections = cp.run("ss -Htn state established sport = :6445 | wc -l").parse::<u64>().unwrap();
    assert!(connections >= WATCHES, "{connections}");

    let cpu_when_open = cpu_time(&cp, UNIT);
    std::thread::sleep(secs(10));
    let cpu_when_held = cpu_time(&cp, UNIT);
    cp.kubectl("annotate configmap beacon lit=yes");
    eventually("every watch to get the event", secs(60), || watches_with(&cp, "MODIFIED") == WATCHES);
    let for_each = memory(&cp, UNIT, "RssAnon").saturating_sub(memory_at_first) * 1024 / WATCHES;
    eprintln!(
        "{WATCHES} watches: peak RSS {} kB, {for_each} B for each; CPU {:.0?} to open, {:.0?} to hold for 10 s, {:.0?} for an event",
        memory(&cp, UNIT, "VmHWM"),
        cpu_when_open - cpu_at_first,
        cpu_when_held - cpu_when_open,
        cpu_time(&cp, UNIT) - cpu_when_held,
    );
    assert!(for_each < 4096, "a silent connection should have no buffer");

    a_stall_costs_no_connection(&cp);

    clients.into_iter().for_each(|client| drop(client.kill()));
    let descriptors = format!("ls /proc/$(systemctl show --value --property MainPID {UNIT})/fd | wc -l");
    eventually("the connections to be closed", secs(60), || cp.run(&descriptors).parse::<u64>().unwrap() < 50);
}

/// The only server, which the balancer also knows as the endpoint, answers nothing for longer than clients are held.
fn a_stall_costs_no_connection(cp: &Host) {
    let answer = cp.run(
        "server=$(pgrep -x kube-apiserver); kill -STOP $server; (sleep 8; kill -CONT $server) &
         sleep 6; curl -sS --cacert /etc/kubernetes/pki/ca.crt --cert /run/client.pem --connect-to ::127.0.0.1:6445 \\
            https://kubernetes/livez/ping",
    );
    assert_eq!(answer, "ok");
    cp.kubectl("delete configmap beacon");
    eventually("every watch to outlive the stall", secs(60), || watches_with(cp, "DELETED") == WATCHES);
}

fn watches_with(host: &Host, event: &str) -> u64 {
    host.run(&format!("(grep -rl {event} /run/watches || true) | wc -l")).parse().unwrap()
}
