//! `doctor`, on a cluster that is broken in one way after another.

mod soak;

use serde_json::{Value, json};

use crate::harness::{Host, Lab, eventually, secs};
use crate::steps::{CERTIFICATE_KEY, ETCDCTL, configure, init_with_upload, with_cluster_fields, worker_join};

const PKI: &str = "/etc/kubernetes/pki";
const SCHEDULER: &str = "/etc/kubernetes/manifests/kube-scheduler.yaml";

fn findings(host: &Host) -> Vec<Value> {
    let outcome = host.try_run("kubewright doctor -o json");
    let diagnosis: Value = serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome}"));
    let findings = diagnosis["findings"].as_array().unwrap().clone();
    assert_eq!(outcome.ok(), findings.iter().all(|finding| finding["severity"] == "warning"), "{outcome}");
    assert!(findings.iter().all(|finding| finding["fix"] != ""), "{outcome}");
    findings
}

#[track_caller]
fn await_findings(host: &Host, what: &str, hold: impl Fn(&[Value]) -> bool) {
    eventually(what, secs(120), || {
        let found = findings(host);
        hold(&found) || {
            eprintln!("waiting for {what}: {}", json!(found));
            false
        }
    });
}

#[track_caller]
fn finds(host: &Host, check: &str, cause: &str) {
    let is_it = |finding: &Value| finding["check"] == check && finding["cause"].as_str().unwrap().contains(cause);
    await_findings(host, &format!("{check}: {cause}"), |found| found.iter().any(is_it));
}

#[track_caller]
fn mended_by(host: &Host, script: &str) {
    host.run(script);
    await_findings(host, "a clean bill", <[Value]>::is_empty);
}

#[test]
fn each_fault_is_named_and_a_healthy_cluster_has_none() {
    let lab = Lab::bare("doctor", 1, 1);
    let (cp, worker) = (lab.host("cp-1"), lab.host("worker-1"));
    worker.try_run("kubewright doctor").failure("this host is no node");
    configure(&cp, |config| with_cluster_fields(&config, "scheduler: {extraEnvs: [{name: WORD, value: sesame}]}"));
    cp.run(&init_with_upload("kubewright"));
    let join = worker_join(&cp);
    worker.run(&join);
    mended_by(&cp, "true");
    mended_by(&worker, "true");
    // A kubelet that starts before its Node exists makes its Lease ten seconds later.
    cp.kubectl("-n kube-node-lease wait lease worker-1 --for create --timeout 1m");

    worker.run("systemctl stop kubelet kubewright-balancer containerd");
    finds(&worker, "runtime", "containerd.sock");
    finds(&worker, "kubelet", "is stopped");
    finds(&worker, "services", "kubewright-balancer is inactive");
    finds(&worker, "api", "127.0.0.1:6445");

    // What a kubelet of another version, with a wrong clock, would have written.
    cp.run(
        r#"kubectl patch node worker-1 --subresource status -p '{"status": {"nodeInfo": {"kubeletVersion": "v1.35.0"}}}'
           kubectl -n kube-node-lease patch lease worker-1 -p "{\"spec\": {\"renewTime\": \"$(date -ud -5min +%FT%T.%6NZ)\"}}""#,
    );
    finds(&cp, "versions", "the kubelet of worker-1 is v1.35.0");
    finds(&cp, "clocks", "behind its API server's");

    worker.run(
        "mv /etc/cni/net.d /root/; cp /etc/default/kubelet /root/; sed -i s/=cgroupfs/=systemd/ /etc/default/kubelet
         systemctl start containerd kubewright-balancer kubelet",
    );
    finds(&worker, "pod-network", "no CNI configuration");
    finds(&worker, "cgroup-driver", "the kubelet's cgroup driver is systemd and the runtime's is cgroupfs");
    finds(&cp, "nodes", "the Node worker-1 is not Ready");
    await_findings(&cp, "no advice to remove a live node", |found| !json!(found).to_string().contains("node remove"));

    cp.run("kubewright node addresses worker-1 --set worker-1");
    worker.run(
        "cp -r /root/net.d /etc/cni/; cp /root/kubelet /etc/default/; rm /var/lib/kubelet/pki/kubelet-server-*
         systemctl restart containerd kubelet",
    );
    finds(&cp, "requests", "of system:node:worker-1 is pending");
    mended_by(&cp, &format!("kubewright node addresses worker-1 --set worker-1,{}", worker.address()));
    mended_by(&worker, "true");

    // The agent would mend these.
    cp.run(&format!(
        "systemctl stop kubewright-agent; kubewright certs renew scheduler.conf; cd {PKI}
         cp front-proxy-client.key apiserver-kubelet-client.key
         openssl x509 -in front-proxy-client.crt -CA front-proxy-ca.crt -CAkey front-proxy-ca.key -out /tmp/old.crt \
            -not_before 20200101000000Z -not_after 20210101000000Z; cp /tmp/old.crt front-proxy-client.crt"
    ));
    finds(&cp, "certificates", "front-proxy-client expired at 2021-01-01");
    finds(&cp, "certificates", "apiserver-kubelet-client does not match its key");
    finds(&cp, "certificates-in-use", "kube-scheduler still uses");
    mended_by(&cp, "systemctl start kubewright-agent");

    cp.run(&format!("cp {SCHEDULER} /root/; sed -i 's/--leader-elect=/--leader-elcet=/' {SCHEDULER}"));
    finds(&cp, "drift", "--leader-elcet");
    finds(&cp, "components", "unknown flag: --leader-elcet");
    cp.run(&format!("{ETCDCTL} member add ghost --learner --peer-urls https://{}:2380", worker.address()));
    finds(&cp, "etcd", "is still a learner");
    cp.run("sed -i 's/^    - etcd$/&\\n    - --quota-backend-bytes=4096/' /etc/kubernetes/manifests/etcd.yaml");
    finds(&cp, "etcd", "has raised the alarm NOSPACE");

    cp.run("systemctl stop kubelet; kill -KILL $(pgrep -x 'etcd|kube-apiserver')");
    finds(&cp, "etcd", "no etcd member answers");
    assert!(!cp.try_run("kubewright doctor").stdout.contains("on a control plane"));
    let status = cp.json("kubewright node status -o json");
    assert_eq!(json!([status["desiredFrom"], status["upToDate"]]), json!(["agent", false]));
    let etcd = &status["services"][1];
    assert_eq!(
        json!([etcd["name"], etcd["running"], etcd["handEdits"]]),
        json!(["etcd", false, ["--quota-backend-bytes"]])
    );

    // Secrets are planted where a careless program would leave them.
    let token = join.split_whitespace().skip_while(|word| *word != "--token").nth(1).unwrap();
    cp.run(&format!(
        "log=$(ls /var/log/pods/*kube-controller-manager*/*/*.log | tail -n 1)
         (echo planted {token}; cat {PKI}/ca.key /etc/kubernetes/admin.conf) | sed 's/^/now stderr F /' >>$log"
    ));
    cp.try_run("kubewright doctor --bundle /tmp/bundle.tar").failure("some checks have failed");
    assert_eq!(cp.run("stat -c %a /tmp/bundle.tar"), "600");
    let bundle = cp.run("tar -xOf /tmp/bundle.tar");
    assert!(
        ["planted", "--leader-elcet", "no etcd member answers", "Started kubelet"].iter().all(|it| bundle.contains(it))
    );
    let key_line = cp.run(&format!("sed -n 2p {PKI}/ca.key"));
    for secret in [&token[7..], &key_line, CERTIFICATE_KEY, "sesame", "LS0tLS1CRUdJTi"] {
        assert!(!bundle.contains(secret), "{secret}");
    }
}
