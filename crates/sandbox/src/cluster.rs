//! Makes a cluster of bare hosts, with the commands that a user would type.

use std::time::Duration;

use serde_json::{Value, json};

use crate::host::Host;
use crate::network::Ip;
use crate::programs::Fetched;
use crate::progress::{Look, in_parallel, wait};
use crate::spec::SHARED;
use crate::{Error, Programs, Progress, Result, Role, Spec, files, tool};

/// A host has no cgroup controllers.
const IGNORE: &str = "--ignore-preflight-errors=SystemVerification";
const INIT_CONFIG: &str = "/root/sandbox-init.yaml";

/// A configuration that fits the hosts, for kubewright and kubeadm alike.
pub fn config(spec: &Spec, fetched: &Fetched) -> String {
    let subnets =
        |of: fn(Ip) -> &'static str| spec.ip_family.of_pods().iter().map(|ip| of(*ip)).collect::<Vec<_>>().join(",");
    let (version, pods, services) = (spec.kubernetes_version, subnets(Ip::pod_subnet), subnets(Ip::service_subnet));
    let packaged = fetched.etcd.keys().zip(fetched.coredns.keys()).filter(|_| spec.programs == Programs::Packaged);
    let tags: String = packaged
        .map(|(etcd, dns)| format!("etcd:\n  local:\n    imageTag: {etcd}\ndns:\n  imageTag: {dns}\n"))
        .collect();
    format!(
        "apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v{version}
controlPlaneEndpoint: cp-1:6443
networking:
  podSubnet: {pods}
  serviceSubnet: {services}
{tags}---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: nftables
conntrack:
  # The size of the table is a setting of the whole kernel, which a host may not change.
  maxPerCore: 0
"
    )
}

/// Runs `init` on the first host and `join` on the others, and returns a kubeconfig for the machine's loopback `port`.
pub fn create(spec: &Spec, hosts: &[Host], port: u16, progress: Progress) -> Result<String> {
    let [first, others @ ..] = hosts else { return Err(Error::Invalid("a cluster needs a host".into())) };
    let certificate_key = files::random_hex(32)?;
    progress.step("Running kubewright init on cp-1", || init(spec, first, &certificate_key))?;
    if !others.is_empty() {
        let names: Vec<&str> = others.iter().map(|host| host.node.name.as_str()).collect();
        let what = format!("Running kubewright join on {}", names.join(", "));
        progress.step(&what, || join(first, others, &certificate_key))?;
    }
    if spec.workers == 0 {
        kubectl(first, "taint nodes --all node-role.kubernetes.io/control-plane:NoSchedule-")?;
    }
    if spec.cni {
        progress.step("Waiting for Ready nodes and DNS", || await_ready(first, hosts))?;
    }
    for_the_machine(&kubectl(first, "config view --raw --minify --flatten --output=json")?, port)
}

fn init(spec: &Spec, host: &Host, certificate_key: &str) -> Result<()> {
    let what = "kubewright init on cp-1";
    let document = format!(
        "---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\ncertificateKey: \"{certificate_key}\"\n"
    );
    let write = format!("umask 077 && cat /{SHARED}/cluster.yaml - >{INIT_CONFIG}");
    tool::feed(what, &mut host.command(&["sh", "-c", &write])?, &document)?;
    let mut init = host.command(&["kubewright", "init", "--config", INIT_CONFIG, IGNORE])?;
    // What it prints when all goes well holds the token and the key.
    init.args((spec.control_planes > 1).then_some("--upload-certs")).stdout(std::process::Stdio::null());
    tool::run(what, &mut init).map(drop)
}

fn join(first: &Host, others: &[Host], certificate_key: &str) -> Result<()> {
    let printed = first.run("kubewright token create", &["kubewright", "token", "create", "--print-join-command"])?;
    let words: Vec<&str> = printed.split_whitespace().collect();
    in_parallel(others, |host| {
        let mut join = host.command(&words)?;
        if host.node.role == Role::ControlPlane {
            join.args(["--control-plane", "--certificate-key", certificate_key]);
        }
        tool::run(&format!("kubewright join on {}", host.node.name), join.arg(IGNORE)).map(drop)
    })
}

fn await_ready(first: &Host, hosts: &[Host]) -> Result<()> {
    let nodes: Vec<String> = hosts.iter().map(|host| format!("node/{}", host.node.name)).collect();
    let ready = format!("wait --for=condition=Ready --timeout=10s {}", nodes.join(" "));
    until_it_works("Ready nodes", || kubectl(first, &ready))?;
    until_it_works("CoreDNS", || kubectl(first, "-n kube-system rollout status deployment/coredns --timeout=10s"))?;
    // Logs and exec need a kubelet's serving certificate, which may be signed after its Node is Ready.
    for name in hosts.iter().map(|host| &host.node.name) {
        let health = format!("get --request-timeout=10s --raw /api/v1/nodes/{name}/proxy/healthz");
        until_it_works(&format!("the kubelet on {name}"), || kubectl(first, &health))?;
    }
    // No pod can be created before it exists.
    until_it_works("the default service account", || kubectl(first, "get serviceaccount default"))?;
    // An answer through the Service shows that this host's kube-proxy and its routes to pods work too.
    let dns = kubectl(first, "-n kube-system get service kube-dns --output=jsonpath={.spec.clusterIP}")?;
    let look_up = ["timeout", "1", "busybox", "nslookup", "kubernetes.default.svc.cluster.local.", &dns];
    in_parallel(hosts, |host| until_it_works(&format!("DNS on {}", host.node.name), || host.run("nslookup", &look_up)))
}

/// Repeats a command while it fails. Any other error, such as a host that is off, is final.
fn until_it_works(what: &str, attempt: impl Fn() -> Result<String>) -> Result<()> {
    wait(what, Duration::from_secs(240), Duration::from_millis(100), || match attempt() {
        Err(error @ Error::Tool { .. }) => Ok(Look::NotYet(error.to_string())),
        other => other.map(|_| Look::Done),
    })
}

fn kubectl(host: &Host, arguments: &str) -> Result<String> {
    tool::run(&format!("kubectl {arguments}"), host.command(&["kubectl"])?.args(arguments.split(' ')))
}

/// Points a kubeconfig, given as JSON, at the hub's port.
fn for_the_machine(admin: &str, port: u16) -> Result<String> {
    let unreadable = || Error::Invalid("admin.conf on cp-1 names no cluster".into());
    let mut config: Value = serde_json::from_str(admin).map_err(|_| unreadable())?;
    let cluster = config.pointer_mut("/clusters/0/cluster").and_then(Value::as_object_mut).ok_or_else(unreadable)?;
    cluster.insert("server".into(), json!(format!("https://127.0.0.1:{port}")));
    // Every API server's certificate has this name, and none has the loopback address.
    cluster.insert("tls-server-name".into(), json!("kubernetes"));
    Ok(format!("{config:#}\n"))
}
