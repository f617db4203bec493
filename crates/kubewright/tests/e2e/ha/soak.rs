//! `init` and `join` killed everywhere, and control planes that come and go.

use std::{thread, time::Duration};

use crate::{
    harness::{Host, Lab, eventually, secs},
    steps::{
        ETCDCTL, assert_clean, assert_etcd, await_ready, configure, control_plane_join, etcd_members, footprint,
        init_with_upload, kill_at_phase, with_cluster_fields, worker_join,
    },
};

const SEED: u64 = 0x6b75_6265;
const RANDOM_KILLS: usize = 5;

#[derive(Debug)]
enum Kill {
    AtPhase(String),
    After(Duration),
    PowerLossAfter(Duration),
}

/// Kills `command` at each boundary between its phases and at seeded times, as far as `chosen`, twice each: once to run
/// it again, which has to leave things `converged`, and once to reset, which has to leave things `undone`.
fn kill_everywhere(host: &Host, command: &str, chosen: fn(&Kill) -> bool, converged: impl Fn(), undone: impl Fn()) {
    let reset = || {
        let outcome = host.try_run("kubewright reset -f");
        assert!(outcome.ok() && !outcome.stderr.contains("left behind"), "{outcome}");
        assert_clean(host);
        undone();
    };
    let whole = host.try_run(&format!("{command} -o json"));
    let result: serde_json::Value = serde_json::from_str(&whole.success()).unwrap();
    reset();

    let phases = result["phases"].as_array().unwrap().iter();
    let mut kills: Vec<_> = phases.map(|phase| Kill::AtPhase(phase["name"].as_str().unwrap().to_owned())).collect();
    let mut state = SEED;
    let mut moment = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        whole.elapsed.mul_f64((state >> 40) as f64 / (1 << 24) as f64)
    };
    kills.extend((0..RANDOM_KILLS).map(|_| Kill::After(moment())));
    kills.push(Kill::PowerLossAfter(moment()));
    kills.retain(chosen);

    for kill in &kills {
        eprintln!("{} {kill:?}", host.name());
        strike(host, command, kill);
        host.run(command);
        converged();
        let before = footprint(host);
        host.run(command);
        assert_eq!(footprint(host), before);
        reset();

        strike(host, command, kill);
        reset();
    }
    eprintln!("{} kills, each twice", kills.len());
}

fn strike(host: &Host, command: &str, kill: &Kill) {
    match kill {
        Kill::AtPhase(phase) => drop(kill_at_phase(host, command, phase)),
        Kill::After(delay) => drop(host.try_run(&format!("timeout -s KILL {} {command}", delay.as_secs_f64()))),
        Kill::PowerLossAfter(delay) => {
            let running = host.spawn(command);
            thread::sleep(*delay);
            host.off();
            running.wait();
            host.on();
        }
    }
}

/// These keys take no time to make, which is most of what the many early kills would cost.
fn configure_with_quick_keys(host: &Host) {
    configure(host, |config| with_cluster_fields(&config, "encryptionAlgorithm: ECDSA-P256"));
}

fn assert_healthy(first: &Host) {
    eventually("the API", secs(90), || first.try_run("kubectl get --raw /readyz").ok());
    assert_etcd(first, &["cp-1"]);
}

#[test]
fn init_killed_at_every_phase() {
    kill_init("kill-init-phases", |kill| matches!(kill, Kill::AtPhase(_)));
}

#[test]
fn init_killed_at_random_times() {
    kill_init("kill-init-times", |kill| !matches!(kill, Kill::AtPhase(_)));
}

fn kill_init(lab: &str, chosen: fn(&Kill) -> bool) {
    let lab = Lab::bare(lab, 1, 0);
    let cp = lab.host("cp-1");
    configure_with_quick_keys(&cp);
    let converged = || {
        await_ready(&cp, &["cp-1"]);
        cp.kubectl(
            "-n kube-system get deployment/coredns daemonset/kube-proxy secret/kubeadm-certs configmap/kubelet-config",
        );
        assert_eq!(cp.run("kubewright token list | grep -c signing"), "1");
    };
    kill_everywhere(&cp, &init_with_upload("kubewright"), chosen, converged, || {});
}

#[test]
fn a_workers_join_killed_anywhere() {
    let lab = Lab::bare("kill-worker", 1, 1);
    let (cp, worker) = (lab.host("cp-1"), lab.host("worker-1"));
    configure_with_quick_keys(&cp);
    cp.run(&init_with_upload("kubewright"));
    let converged = || {
        await_ready(&cp, &["cp-1", "worker-1"]);
        worker.run(
            "test ! -e /etc/kubernetes/bootstrap-kubelet.conf; grep -q 127.0.0.1:6445 /etc/kubernetes/kubelet.conf",
        );
    };
    kill_everywhere(&worker, &worker_join(&cp), |_| true, converged, || assert_healthy(&cp));
}

#[test]
fn a_control_planes_join_killed_anywhere() {
    let lab = Lab::bare("kill-control-plane", 2, 0);
    let (one, two) = (lab.host("cp-1"), lab.host("cp-2"));
    configure_with_quick_keys(&one);
    one.run(&init_with_upload("kubewright"));
    let converged = || {
        assert_etcd(&two, &["cp-1", "cp-2"]);
        await_ready(&two, &["cp-1", "cp-2"]);
    };
    kill_everywhere(&two, &control_plane_join(&one), |_| true, converged, || assert_healthy(&one));
}

#[test]
fn a_control_plane_joins_and_is_reset_five_times_with_the_reset_killed_once_in_each() {
    let lab = Lab::bare("rounds", 2, 0);
    let (one, two) = (lab.host("cp-1"), lab.host("cp-2"));
    configure_with_quick_keys(&one);
    one.run(&init_with_upload("kubewright"));
    let join = control_plane_join(&one);
    for moment in [" phase remove-etcd-member", ":2380)", "/var/lib/etcd", "all pods", "/etc/kubernetes/pki]"] {
        two.run(&join);
        assert_etcd(&two, &["cp-1", "cp-2"]);
        crate::steps::kill_at_line(&two, "kubewright reset -f", moment);
        two.off();
        two.on();
        two.run("kubewright reset -f");
        assert_clean(&two);
        assert_healthy(&one);
    }
}

#[test]
fn a_member_whose_flags_move_its_data_and_log_joins_and_joins_again() {
    let lab = Lab::bare("etcd-directories", 2, 0);
    let (one, two) = (lab.host("cp-1"), lab.host("cp-2"));
    let flags = "[{name: data-dir, value: /var/lib/etcd/data}, {name: wal-dir, value: /var/lib/etcd/log}]";
    configure(&one, |config| config.replace("  local:\n", &format!("  local:\n    extraArgs: {flags}\n")));
    let init = init_with_upload("kubewright");
    one.try_run(&format!("mkdir -p /var/lib/etcd/data/member; {init},DirAvailable--var-lib-etcd"))
        .failure("/var/lib/etcd/data holds etcd's data, but its PKI is gone");
    one.run(&format!("rm -r /var/lib/etcd; {init}"));
    two.run(&control_plane_join(&one));
    assert_etcd(&two, &["cp-1", "cp-2"]);

    let remove = format!("{ETCDCTL} member remove $({ETCDCTL} member list | grep cp-2 | cut -d , -f 1)");
    eventually("etcd to remove the member", secs(60), || one.try_run(&remove).ok());
    two.run("kubewright join phase control-plane-join etcd --control-plane");
    assert_eq!(etcd_members(&one), ["cp-1", "cp-2"].map(|name| format!("{name} learner=false healthy=true")));
    two.run("ls /var/lib/etcd/data/member.before-*/snap/db /var/lib/etcd/log.before-*/*.wal");
}

#[test]
fn a_worker_behind_an_endpoint_that_routes_by_tls_name_goes_without_the_balancer() {
    let lab = Lab::up("tls-name", "--bare --no-cni --workers 1");
    let (cp, worker) = (lab.host("cp-1"), lab.host("worker-1"));
    cp.write(
        "/root/haproxy.cfg",
        &format!(
            "defaults\n mode tcp\n timeout connect 5s\n timeout client 1h\n timeout server 1h\n\
             listen api\n bind :7443\n tcp-request inspect-delay 5s\n \
             tcp-request content accept if {{ req.ssl_sni -i cp-1 }}\n tcp-request content reject\n server one {}:6443\n",
            cp.address()
        ),
    );
    cp.run("systemd-run haproxy -f /root/haproxy.cfg");
    configure(&cp, |config| config.replace("cp-1:6443", "cp-1:7443"));
    cp.run(&init_with_upload("kubewright"));

    let joined = worker.try_run(&worker_join(&cp));
    assert!(joined.ok() && joined.stderr.contains("goes without the balancer"), "{joined}");
    worker.run("kubectl --kubeconfig /etc/kubernetes/kubelet.conf get node worker-1");
    worker.run("test ! -e /etc/systemd/system/kubewright-balancer.service");
}

#[test]
fn a_control_plane_gets_the_api_servers_files_and_loses_no_audit_event() {
    let lab = Lab::bare("flag-files", 2, 0);
    let (one, two) = (lab.host("cp-1"), lab.host("cp-2"));
    let keys = |secret: &str| {
        format!(
            "---\n{{apiVersion: apiserver.config.k8s.io/v1, kind: EncryptionConfiguration, resources: [{{resources: [secrets], \
             providers: [{{secretbox: {{keys: [{{name: a, secret: {}=}}]}}}}]}}]}}",
            secret.repeat(43)
        )
    };
    one.write("/etc/api/keys.yaml", &keys("A"));
    let rules = "[{level: Metadata, resources: [{resources: [configmaps]}], namespaces: [default]}]";
    one.write("/etc/api/audit.yaml", &format!("---\n{{apiVersion: audit.k8s.io/v1, kind: Policy, rules: {rules}}}"));
    let fields = "apiServer:
  extraVolumes: [{name: api, hostPath: /etc/api, mountPath: /etc/api}]
  extraArgs:
  - {name: encryption-provider-config, value: /etc/api/keys.yaml}
  - {name: audit-policy-file, value: /etc/api/audit.yaml}
  - {name: audit-log-path, value: /etc/api/audit.log}
  - {name: audit-log-mode, value: batch}
  - {name: audit-log-batch-max-size, value: '1000'}
  - {name: audit-log-batch-max-wait, value: 1h}
  - {name: event-ttl, value: 1h}";
    configure(&one, |config| with_cluster_fields(&config, fields));
    one.run(&init_with_upload("kubewright"));
    one.kubectl("create secret generic kept --from-literal a=b");

    // The only API server has this event in its buffer when it is restarted.
    one.kubectl("create configmap audited");
    one.run(
        "sed -i 's/event-ttl, value: 1h/event-ttl, value: 2h/' /root/cluster.yaml; ! grep audited /etc/api/audit.log",
    );
    one.run("kubewright reconfigure --config /root/cluster.yaml --yes; grep audited /etc/api/audit.log");

    let join = control_plane_join(&one);
    two.write("/etc/api/keys.yaml", &keys("E"));
    two.run("for port in 2381 6445 6446; do systemd-run --unit port-$port busybox httpd -f -p 127.0.0.1:$port; done");
    let refused = two.try_run(&join);
    for finding in ["APIServerFiles]: /etc/api/keys.yaml has other keys", "Port-2381]", "Port-6445]", "Port-6446]"] {
        refused.failure(&format!("[ERROR {finding}"));
    }
    assert_etcd(&one, &["cp-1"]);
    two.run("systemctl stop 'port-*'; rm /etc/api/keys.yaml");
    two.run(&join);
    assert_eq!(two.run("stat -c %a /etc/api/*.yaml"), "600\n600");
    assert_eq!(two.run("kubectl --server https://cp-2:6443 get secret kept -o jsonpath={.data.a}"), "Yg==");

    // kubeadm ignores the further entries of the upload.
    two.run("kubewright reset --force");
    two.run(&format!("kubeadm join phase control-plane-prepare download-certs {}", without_preflight(&join)));
}

/// The arguments of a `join` command, less the flag that phases other than `preflight` do not take.
fn without_preflight(join: &str) -> String {
    join.replacen("kubewright join ", "", 1).replace(crate::harness::IGNORE, "")
}
