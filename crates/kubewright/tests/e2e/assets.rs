//! `render`, and a cluster that boots from what it wrote.

mod offline;

use config::yaml;

use crate::harness::{CONFIG, Host, Lab, eventually, secs};

const INIT: &str = "\
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
nodeRegistration:
  ignorePreflightErrors: [SystemVerification]
";

/// Stands in for the real one, which these hosts lack.
const RESOLVED: &str = "\
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=install -D -m 644 /etc/resolv.conf /run/systemd/resolve/resolv.conf
[Install]
WantedBy=multi-user.target
";

/// Leaves a host that is off, with the set on its disk and a kubelet that has only its own package's unit.
fn provision(host: &Host, set: &str, and_then: &str) {
    host.run(&format!(
        "rm /etc/systemd/system/kubelet.service.d/10-kubeadm.conf; systemctl disable --now kubelet
         tar -C / --no-same-owner --no-overwrite-dir -xpf /shared/{set}.tar; rm /shared/{set}.tar
         {and_then}"
    ));
    host.off();
}

fn init_unit(host: &Host, property: &str) -> String {
    host.run(&format!("systemctl show --value --property={property} kubewright-init"))
}

#[test]
fn a_cluster_boots_from_rendered_assets() {
    let lab = Lab::bare("assets", 1, 1);
    let (cp, worker) = (lab.host("cp-1"), lab.host("worker-1"));
    cp.write("/tmp/cluster.yaml", &(cp.read(CONFIG) + INIT));
    cp.run(
        "chmod 644 /tmp/cluster.yaml; install -d -o nobody /srv/render; cd /srv/render
         setpriv --reuid=nobody --regid=nogroup --clear-groups \
             kubewright render --config /tmp/cluster.yaml --out out
         for set in control-plane worker; do tar -C out/nodes/$set -cf /shared/$set.tar .; done",
    );
    // The tree becomes what user data would have put on the host.
    cp.run("cd /srv/render; kubewright render --config /tmp/cluster.yaml --out data --format ignition --ca-dir out/secrets/pki");
    let as_user_data = "find /etc/kubernetes/pki -name '*.key' -delete; mv /usr/local/bin/kubewright /root/
        jq -r '.storage.files[] | select(.path == \"/etc/kubewright/keys.sha256\") | .contents.source' \
            /srv/render/data/nodes/control-plane.ign | sed 's/^data:,//; s/%/\\\\x/g' | xargs -0 printf >/etc/kubewright/keys.sha256";
    provision(&cp, "control-plane", as_user_data);
    worker.write("/etc/systemd/system/systemd-resolved.service", RESOLVED);
    provision(&worker, "worker", "rm /usr/local/bin/kubewright /usr/bin/kubeadm; systemctl enable systemd-resolved");

    // The keys and the binary arrive late, so the unit has to try again.
    cp.on();
    let missed = || cp.run("journalctl --no-pager -u kubewright-init").contains("/etc/kubernetes/pki/ca.key: FAILED");
    eventually("init to miss its keys", secs(30), missed);
    cp.run("tar -C /srv/render/data/nodes/control-plane-keys -c . | tar -C / --no-same-owner --no-overwrite-dir -xp");
    eventually("init to fail", secs(30), || init_unit(&cp, "ExecMainStatus") == "127");
    cp.run("mv /root/kubewright /usr/local/bin/");
    worker.on();
    let kubectl = |arguments: &str| format!("kubectl --kubeconfig /srv/render/out/secrets/admin.conf {arguments}");
    let ready = kubectl("wait --for=condition=Ready --timeout=5s node/cp-1 node/worker-1");
    eventually("both Nodes to be Ready", secs(240), || cp.try_run(&ready).ok());
    assert!(!worker.try_run("command -v kubewright").ok());

    let requests = cp.json(&kubectl("get csr -o json"));
    let by_token =
        |request: &&serde_json::Value| request["spec"]["username"].as_str().unwrap().starts_with("system:bootstrap:");
    let request = requests["items"].as_array().unwrap().iter().find(by_token).unwrap();
    assert_eq!(request["spec"]["signerName"], "kubernetes.io/kube-apiserver-client-kubelet");
    assert_eq!(request["status"]["conditions"][0]["reason"], "AutoApproved");
    let signed = cp.run(&format!("base64 -d <<<{}", request["status"]["certificate"]));
    assert_eq!(worker.run("openssl x509 -in /var/lib/kubelet/pki/kubelet-client-current.pem"), signed);

    // The worker has what the cluster stores, and its own runtime's socket and resolver.
    let stored = cp.run(&kubectl("-n kube-system get configmap kubelet-config -o jsonpath={.data.kubelet}"));
    let mut stored = yaml::from_slice(stored.as_bytes()).unwrap();
    stored["containerRuntimeEndpoint"] = "unix:///var/run/containerd/containerd.sock".into();
    stored["resolvConf"] = "/run/systemd/resolve/resolv.conf".into();
    assert_eq!(yaml::from_slice(worker.read("/var/lib/kubelet/config.yaml").as_bytes()).unwrap(), stored);

    let through_api = kubectl("get --raw /api/v1/nodes/worker-1/proxy/healthz");
    eventually("the API server to trust the worker's kubelet", secs(60), || cp.try_run(&through_api).ok());

    let tokens = cp.json("kubewright token list -o json");
    assert!(tokens["expires"].is_string(), "{tokens}");
    let with_token = "kubectl --kubeconfig /etc/kubernetes/bootstrap-kubelet.conf";
    for object in ["node cp-1", "-n kube-system configmap kubeadm-config", "-n kube-system secrets"] {
        worker.try_run(&format!("{with_token} get {object}")).failure("Forbidden");
    }
    let secret = tokens["token"].as_str().unwrap().split_once('.').unwrap().1;
    assert!(!cp.run("journalctl --no-pager").contains(secret));

    // The cluster deletes a token that has expired. It can be created again, with no new rendering.
    cp.run(&format!("kubewright token delete {}", tokens["token"]));
    cp.run("cd /srv/render/out/secrets; kubewright token create --kubeconfig admin.conf --config token.yaml");
    let again = cp.json("kubewright token list -o json");
    assert!(["token", "usages", "groups"].iter().all(|field| !again[field].is_null() && again[field] == tokens[field]));

    // As after a boot, the unit is started and finds nothing to do.
    eventually("init to end", secs(60), || init_unit(&cp, "ActiveState") == "inactive");
    cp.run("systemctl start kubewright-init");
    assert_eq!(init_unit(&cp, "ConditionResult"), "no");

    // A reset ends the retries of an init that has not succeeded, for good.
    worker.off();
    cp.run(
        "cp /srv/render/out/nodes/control-plane/var/lib/kubelet/* /var/lib/kubelet/
         mv /usr/local/bin/kubewright /root/; systemctl start --no-block kubewright-init",
    );
    eventually("init to fail", secs(30), || init_unit(&cp, "SubState") == "auto-restart");
    cp.run("/root/kubewright reset --force; mv /root/kubewright /usr/local/bin/");
    assert_ne!(init_unit(&cp, "ActiveState"), "activating");
    cp.off();
    cp.on();
    eventually("the unit's turn", secs(30), || init_unit(&cp, "ConditionTimestampMonotonic") != "0");
    assert_eq!(init_unit(&cp, "ConditionResult"), "no");
    assert_eq!(cp.run("find /etc/kubernetes -type f"), "");
}
