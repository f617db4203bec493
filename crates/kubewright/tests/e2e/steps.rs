//! Steps that many stories share.

use serde_json::Value;

use crate::harness::{BUSYBOX, CONFIG, Host, IGNORE, Outcome, eventually, secs};

/// The key of the uploaded certificates in clusters made by [`init_with_upload`].
pub const CERTIFICATE_KEY: &str = "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f";
/// Where [`configure`] writes.
pub const OWN_CONFIG: &str = "/root/cluster.yaml";

/// Writes the sandbox's configuration to [`OWN_CONFIG`], with [`CERTIFICATE_KEY`] and whatever `edit` makes of its text.
pub fn configure(host: &Host, edit: impl FnOnce(String) -> String) {
    let init = format!(
        "---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\ncertificateKey: \"{CERTIFICATE_KEY}\"\n"
    );
    host.write(OWN_CONFIG, &edit(host.read(CONFIG) + &init));
}

/// The sandbox's own ClusterConfiguration and KubeProxyConfiguration.
pub fn sandbox_documents(host: &Host) -> [Value; 2] {
    config::yaml::from_slice_all(host.read(CONFIG).as_bytes()).unwrap().try_into().unwrap()
}

/// Adds top-level fields to the ClusterConfiguration in a configuration's text.
pub fn with_cluster_fields(config: &str, fields: &str) -> String {
    config.replace("kind: ClusterConfiguration\n", &format!("kind: ClusterConfiguration\n{fields}\n"))
}

/// The command that makes a cluster from [`OWN_CONFIG`], ready for more control planes.
pub fn init_with_upload(program: &str) -> String {
    format!("{program} init --config {OWN_CONFIG} --upload-certs {IGNORE}")
}

/// A command that joins a worker to the cluster of `control_plane`.
pub fn worker_join(control_plane: &Host) -> String {
    format!("{} {IGNORE}", control_plane.run("kubewright token create --print-join-command").trim())
}

/// The worker's join command in what either tool's `init` has printed, on one line.
pub fn worker_join_in(printed: &str) -> String {
    let (before, rest) = printed.rsplit_once(" join ").unwrap();
    let (program, rest) = (before.split_whitespace().last().unwrap(), rest.replace("\\\n", ""));
    let flags: Vec<_> = rest.lines().next().unwrap().split_whitespace().collect();
    format!("{program} join {} {IGNORE}", flags.join(" "))
}

/// A command that joins a control plane to a cluster that has certificates uploaded under [`CERTIFICATE_KEY`].
pub fn control_plane_join(control_plane: &Host) -> String {
    format!("{} --control-plane --certificate-key {CERTIFICATE_KEY}", worker_join(control_plane))
}

/// kubectl, talking to the host's own API server whatever the cluster's endpoint is.
pub fn local_kubectl(host: &Host) -> String {
    format!("kubectl --server https://{}:6443 --request-timeout 10s", host.name())
}

/// The names of the Nodes that `observer`'s API server has as Ready. None if it does not answer.
pub fn ready_nodes(observer: &Host) -> Vec<String> {
    let listed = observer.try_run(&format!("{} get nodes -o json", local_kubectl(observer)));
    let nodes: Value = serde_json::from_str(&listed.stdout).unwrap_or_default();
    let is_ready = |node: &&Value| {
        let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
        conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
    };
    let ready = nodes["items"].as_array().into_iter().flatten().filter(is_ready);
    ready.map(|node| node["metadata"]["name"].as_str().unwrap().to_owned()).collect()
}

/// Waits until just these Nodes are Ready.
#[track_caller]
pub fn await_ready(observer: &Host, names: &[&str]) {
    eventually(&format!("just {names:?} to be Ready"), secs(120), || ready_nodes(observer) == names);
}

/// Checks that etcd has just these members, all voting and healthy, and that the cluster takes a write.
#[track_caller]
pub fn assert_etcd(observer: &Host, names: &[&str]) {
    let wanted: Vec<_> = names.iter().map(|name| format!("{name} learner=false healthy=true")).collect();
    assert_eq!(etcd_members(observer), wanted);
    observer.run(&format!("{} annotate --overwrite namespace default written=$RANDOM", local_kubectl(observer)));
}

/// One line for each of etcd's members.
pub fn etcd_members(observer: &Host) -> Vec<String> {
    let listed = observer.json("kubewright etcd members -o json");
    let line = |member: &Value| {
        format!("{} learner={} healthy={}", member["name"].as_str().unwrap(), member["learner"], member["healthy"])
    };
    listed["members"].as_array().unwrap().iter().map(line).collect()
}

/// etcdctl, for the member on the host that runs it.
pub const ETCDCTL: &str = "etcdctl --cacert /etc/kubernetes/pki/etcd/ca.crt --endpoints https://127.0.0.1:2379 \
    --cert /etc/kubernetes/pki/etcd/healthcheck-client.crt --key /etc/kubernetes/pki/etcd/healthcheck-client.key";

/// What would show that a command changed a node: its files with their times, and the processes of its services.
pub fn footprint(host: &Host) -> String {
    host.run(
        "find /etc/kubernetes /var/lib/kubelet/*.{yaml,env} /etc/systemd/system/kube* -type f -printf '%p %m %s %T@\\n' | sort
         systemctl show --property=MainPID kubelet 'kubewright-*'
         pgrep -x 'etcd|kube-apiserver' || true",
    )
}

/// Checks that a reset has left nothing of the node but its snapshots.
#[track_caller]
pub fn assert_clean(host: &Host) {
    let left = host.run(
        "find /etc/kubernetes /var/lib/{kubelet,etcd,kubewright} /etc/systemd/system/kubewright* -name snapshots -prune -o ! -type d -print 2>/dev/null || true
         ctr -n k8s.io containers list --quiet
         pgrep -lx 'kubelet|kubewright' || true
         grep /var/lib/kubelet /proc/self/mounts || true",
    );
    assert_eq!(left, "", "left on {}", host.name());
}

/// Runs a kubewright `command`, and sends it SIGKILL as it starts `phase`.
#[track_caller]
pub fn kill_at_phase(host: &Host, command: &str, phase: &str) -> Outcome {
    kill_at_line(host, command, &format!(" phase {phase}"))
}

/// Runs a kubewright `command`, and sends it SIGKILL when it prints a line that ends in `ending`, a shell pattern.
#[track_caller]
pub fn kill_at_line(host: &Host, command: &str, ending: &str) -> Outcome {
    // The reader is on the host, so that the signal comes within a millisecond or so.
    let outcome = host.try_run(&format!(
        r#"ending='{ending}'; rm -f /run/lines; mkfifo /run/lines
           {command} --v=1 &>/run/lines & pid=$!
           while IFS= read -r line; do
             [[ $line != *$ending ]] || {{ kill -KILL $pid || true; echo KILLED; }}
             echo "$line"
           done </run/lines
           wait $pid || true"#
    ));
    assert!(outcome.stdout.contains("KILLED"), "no line ended in {ending:?}\n{outcome}");
    outcome
}

/// Runs etcd on `store`, which has to be `worker-1`, and gives `client` the files for it.
pub fn start_external_etcd(store: &Host, client: &Host) {
    store.run(
        "kubewright init phase certs all >/dev/null; cd /etc/kubernetes/pki
         cp etcd/ca.crt apiserver-etcd-client.{crt,key} /shared/
         systemd-run --unit store --same-dir etcd --data-dir /var/lib/etcd --client-cert-auth --trusted-ca-file etcd/ca.crt \
           --cert-file etcd/server.crt --key-file etcd/server.key \
           --listen-client-urls https://0.0.0.0:2379 --advertise-client-urls https://worker-1:2379",
    );
    eventually("etcd", secs(30), || store.try_run(&format!("{ETCDCTL} endpoint health")).ok());
    client.run("install -Dt /etc/etcd -m 600 /shared/{ca.crt,apiserver-etcd-client.*}");
}

/// Points a configuration's text at the etcd of [`start_external_etcd`].
pub fn with_external_etcd(config: String) -> String {
    let external = "  external:\n    endpoints: [https://worker-1:2379]\n    caFile: /etc/etcd/ca.crt\n    \
        certFile: /etc/etcd/apiserver-etcd-client.crt\n    keyFile: /etc/etcd/apiserver-etcd-client.key\n";
    config.replace("  local:\n    imageTag: 3.5.16-0\n", external)
}

/// The hosts' CoreDNS is older than the Corefile that kubeadm writes.
pub fn mend_corefile(cp: &Host) {
    cp.kubectl("-n kube-system get configmap coredns -o yaml | sed '/disable /d' | kubectl replace -f -");
    cp.kubectl("-n kube-system delete pods -l k8s-app=kube-dns --wait=false");
}

/// Starts the static pod `vip`, which mounts `admin.conf` as kube-vip does.
pub fn start_pod_that_mounts_admin_conf(cp: &Host) {
    let pod = serde_json::json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "vip"}, "spec": {
        "hostNetwork": true,
        "containers": [{"name": "vip", "image": BUSYBOX, "volumeMounts": [{"name": "it", "mountPath": "/admin.conf"}],
            "command": ["sh", "-c", "trap exit TERM; sleep 8888 & wait"]}],
        "volumes": [{"name": "it", "hostPath": {"path": "/etc/kubernetes/admin.conf"}}],
    }});
    cp.write("/etc/kubernetes/manifests/vip.json", &pod.to_string());
    eventually("the static pod", secs(60), || mounts_present_admin_conf(cp));
}

/// Whether the static pod `vip` sees the `admin.conf` that the host has now.
pub fn mounts_present_admin_conf(cp: &Host) -> bool {
    cp.try_run("cmp /proc/$(pgrep -fx 'sleep 8888')/root/admin.conf /etc/kubernetes/admin.conf").ok()
}

/// An Extras document with these fields, to append to a configuration's text.
pub fn extras(fields: &str) -> String {
    format!("\n---\napiVersion: kubewright.dev/v1alpha1\nkind: Extras\n{fields}\n")
}
