//! Real kubeadm and kubewright share a cluster, and clusters come up on either address family.

use serde_json::Value;

use crate::harness::{BUSYBOX, CONFIG, Host, IGNORE, Lab, eventually, secs};
use crate::steps::await_ready;

#[test]
fn kubeadm_works_on_our_cluster() {
    share_a_cluster("ours", "kubewright", "kubeadm");
}

#[test]
fn we_work_on_kubeadms_cluster() {
    share_a_cluster("theirs", "kubeadm", "kubewright");
}

/// `maker` runs `init`, and `guest` does all that can be done to what `maker` has made.
fn share_a_cluster(lab: &str, maker: &str, guest: &str) {
    let lab = Lab::bare(lab, 1, 1);
    let (cp, worker) = (lab.host("cp-1"), lab.host("worker-1"));
    cp.run(&format!("{maker} init --config {CONFIG} {IGNORE}"));

    let flags = "--description 'for a guest' --ttl 3h --groups system:bootstrappers:kubeadm:default-node-token";
    let invitation = cp.run(&format!("{maker} token create --print-join-command {flags}"));
    let (_, arguments) = invitation.split_once(" join ").unwrap();
    let join = |tool: &str| {
        worker.run(&format!("{tool} join {arguments} {IGNORE}"));
        // kubeadm's join can return before the Node exists.
        await_ready(&cp, &["cp-1", "worker-1"]);
        runs_a_pod(&cp, &format!("joined-by-{tool}"));
    };
    let reset_worker = |tool: &str| {
        reset(&worker, tool);
        cp.kubectl("delete node worker-1");
    };

    join(guest);
    both_see_the_same_tokens(&cp, maker, guest);
    reset_worker(maker);
    join(maker);
    renews_certificates(&cp, maker, guest);
    reset_worker(guest);
    // What the maker had on the worker, and the guest does not know of, must not be in the way.
    worker.run(&format!("{guest} join {arguments} {IGNORE}"));
    await_ready(&cp, &["cp-1", "worker-1"]);

    reset(&cp, guest);
    assert_eq!(cp.run("ls -A /var/lib/etcd"), "");
    eventually("the agent's key to go", secs(30), || cp.try_run("test ! -e /var/lib/kubewright/agent.conf").ok());
    if guest == "kubeadm" {
        cp.try_run("kubewright doctor").failure("journal.json is left from an earlier cluster");
    }
    cp.run(&format!("{maker} init phase preflight --config {CONFIG} {IGNORE}"));
}

fn both_see_the_same_tokens(cp: &Host, maker: &str, guest: &str) {
    let list = |tool: &str| -> Vec<Value> {
        let printed = cp.run(&format!("{tool} token list -o json"));
        serde_json::Deserializer::from_str(&printed).into_iter().map(Result::unwrap).collect()
    };
    let token = cp.run(&format!("{guest} token create --ttl 0 --usages authentication"));
    let listed = list(guest);
    assert_eq!(listed, list(maker));
    assert_eq!(listed.len(), 3, "that of init, the invitation and the guest's");
    assert!(listed.iter().any(|entry| entry["description"] == "for a guest"));
    assert!(listed.iter().any(|entry| entry["token"] == *token));

    cp.run(&format!("{maker} token delete {token}"));
    assert!(!cp.run(&format!("{guest} token list")).contains(&token));
}

fn renews_certificates(cp: &Host, maker: &str, guest: &str) {
    // One line for each leaf: its serial number, and then all that has to stay as it is.
    let leaves = || {
        cp.run(
            r#"cd /etc/kubernetes
            show() { openssl x509 -noout -serial -subject -issuer -ext subjectAltName,extendedKeyUsage | paste -sd' '; }
            for file in pki/{apiserver*,front-proxy-client,etcd/{server,peer,healthcheck-client}}.crt; do show <$file; done
            for file in {admin,super-admin,controller-manager,scheduler}.conf; do
                awk '/client-certificate-data/ {print $2}' $file | base64 -d | show
            done"#,
        )
    };
    let authorities = || cp.run("cd /etc/kubernetes/pki; sha256sum {,front-proxy-,etcd/}ca.{crt,key} sa.*");
    let (before, authorities_before) = (leaves(), authorities());

    cp.run(&format!("{guest} certs renew all"));

    let after = leaves();
    assert_eq!((before.lines().count(), after.lines().count()), (11, 11));
    for (old, new) in before.lines().zip(after.lines()) {
        let (old, new) = (old.split_once(' ').unwrap(), new.split_once(' ').unwrap());
        assert!(old.0 != new.0 && old.1 == new.1, "{old:?} became {new:?}");
    }
    assert_eq!(authorities(), authorities_before);

    let [seen_by_maker, seen_by_guest] = [maker, guest].map(|tool| {
        cp.json(&format!("{tool} certs check-expiration -o json | jq '[.certificates[] | {{name, expirationDate}}]'"))
    });
    assert_eq!(seen_by_maker, seen_by_guest);

    // The API server takes up a new pair of files by itself, and kubectl now shows the new admin.conf.
    let serial = cp.run("openssl x509 -noout -serial -in /etc/kubernetes/pki/apiserver.crt");
    eventually("the API server to use its new certificate", secs(90), || {
        let served = cp.try_run("openssl s_client -connect cp-1:6443 </dev/null | openssl x509 -noout -serial");
        served.stdout.trim() == serial
    });
    assert_eq!(cp.kubectl("get --raw /livez/etcd"), "ok");
}

#[track_caller]
fn reset(host: &Host, tool: &str) {
    host.run(&format!("{tool} reset --force"));
    assert_eq!(host.run("find /etc/kubernetes /var/lib/kubelet ! -type d"), "");
    assert_eq!(host.run("ctr -n k8s.io tasks list -q"), "");
    assert!(!host.try_run("systemctl is-active kubelet").ok());
}

/// A pod runs on the worker, and its log comes back through the API server.
fn runs_a_pod(cp: &Host, name: &str) {
    eventually("the default service account", secs(60), || cp.try_run("kubectl get serviceaccount default").ok());
    assert_eq!(output_of_a_pod(cp, name, "hostname"), name);
}

#[test]
fn an_ipv6_cluster_has_working_services() {
    services_work("ipv6", &["fd00:96:"]);
}

#[test]
fn a_dual_stack_cluster_has_working_services() {
    services_work("dual", &["10.", "fd00:96:"]);
}

/// A pod on the worker reaches one on the control plane, by its Service's name and by each of its addresses.
fn services_work(family: &str, prefixes: &[&str]) {
    let lab = Lab::up(family, &format!("--workers 1 --ip-family {family}"));
    let cp = lab.host("cp-1");
    cp.kubectl(&format!(
        r#"run web --image={BUSYBOX} --overrides='{{"spec": {{"nodeName": "cp-1"}}}}' --command -- \
            sh -c 'mkdir -p /www; echo hello >/www/index.html; exec httpd -f -p 8080 -h /www'"#
    ));
    cp.kubectl(
        r#"expose pod web --port=80 --target-port=8080 --overrides='{"spec": {"ipFamilyPolicy": "PreferDualStack"}}'"#,
    );

    let addresses = cp.kubectl("get service web --output=jsonpath={.spec.clusterIPs[*]}");
    let addresses: Vec<_> = addresses.split(' ').collect();
    assert_eq!(addresses.len(), prefixes.len());
    assert!(addresses.iter().zip(prefixes).all(|(address, prefix)| address.starts_with(prefix)), "{addresses:?}");
    let ranges = cp.json("kubectl get node worker-1 --output=jsonpath={.spec.podCIDRs}");
    assert_eq!(ranges.as_array().unwrap().len(), prefixes.len());

    let in_url = |address: &&str| if address.contains(':') { format!("[{address}]") } else { address.to_string() };
    let hosts: Vec<_> = addresses.iter().map(in_url).chain(["web.default.svc.cluster.local".into()]).collect();
    let fetch = |host| format!("until timeout 2 wget -qO- \"http://{host}/\" 2>/dev/null; do sleep 0.2; done");
    let script = hosts.iter().map(fetch).collect::<Vec<_>>().join("; ");
    assert_eq!(output_of_a_pod(&cp, "client", &script), vec!["hello"; hosts.len()].join("\n"));
}

/// Runs a script, which has no single quotes, in a pod on the worker.
fn output_of_a_pod(cp: &Host, name: &str, script: &str) -> String {
    cp.kubectl(&format!(
        r#"run {name} --image={BUSYBOX} --restart=Never --overrides='{{"spec": {{"nodeName": "worker-1"}}}}' \
            --command -- sh -c '{script}'"#
    ));
    cp.kubectl(&format!("wait pod/{name} --for=jsonpath={{.status.phase}}=Succeeded --timeout=2m"));
    cp.kubectl(&format!("logs {name}"))
}
