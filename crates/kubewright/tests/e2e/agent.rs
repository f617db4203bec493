//! The agent: kubelets' serving certificates, and renewal.

mod adoption;
mod serving;
mod soak;

use crate::harness::{BUSYBOX, CONFIG, Host, IGNORE, eventually, secs};
use crate::steps::local_kubectl;

const PKI: &str = "/etc/kubernetes/pki";
const KUBELET_CLIENT: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";

/// Runs `init`, with `settings` added to the ClusterConfiguration.
fn init(host: &Host, program: &str, settings: &str) {
    let kind = "kind: ClusterConfiguration\n";
    host.write("/root/init.yaml", &host.read(CONFIG).replace(kind, &format!("{kind}{settings}\n")));
    host.run(&format!("{program} init --config /root/init.yaml {IGNORE}"));
}

/// The arguments with which a worker joins, with a new token.
fn join_arguments(control_plane: &Host) -> String {
    let command = control_plane.run("kubewright token create --print-join-command");
    format!("{} {IGNORE}", command.trim().trim_start_matches("kubewright "))
}

fn join_control_planes(first: &Host, others: &[Host]) {
    let key = first.run("kubewright init phase upload-certs --upload-certs --config /root/init.yaml | tail -n 1");
    let command = format!("kubewright {} --control-plane --certificate-key {key}", join_arguments(first));
    for host in others {
        host.run(&command);
    }
}

/// A metric of the host's agent, by its name and labels.
fn metric(host: &Host, name: &str) -> Option<i64> {
    let text = host.try_run("curl -sf http://127.0.0.1:6446/metrics").stdout;
    text.lines().find_map(|line| line.strip_prefix(&format!("kubewright_{name} "))?.parse().ok())
}

/// Whether the API server can talk to a node's kubelet.
fn reaches(control_plane: &Host, node: &str) -> bool {
    control_plane
        .try_run(&format!("{} get --raw /api/v1/nodes/{node}/proxy/healthz", local_kubectl(control_plane)))
        .ok()
}

/// Starts a pod that needs no pod network and is called as its node, and checks `logs` and `exec`.
fn check_logs_and_exec(control_plane: &Host, node: &str) {
    let spec = format!(
        r#"{{"spec": {{"nodeName": "{node}", "hostNetwork": true, "tolerations": [{{"operator": "Exists"}}]}}}}"#
    );
    let run =
        format!("kubectl run {node} --image {BUSYBOX} --overrides '{spec}' --command -- sh -c 'echo up; sleep 9999'");
    eventually("the pod to be accepted", secs(60), || control_plane.try_run(&run).ok());
    eventually("the pod's log", secs(90), || control_plane.try_run(&format!("kubectl logs {node}")).stdout == "up\n");
    assert_eq!(control_plane.kubectl(&format!("exec {node} -- hostname")), node);
}

/// Leaves a kubelet as a year without power would: with a client certificate that has expired. `signer` has the CA's key.
fn expire_kubelet_certificate(node: &Host, signer: &Host) {
    let name = node.name();
    signer.run(&format!(
        "openssl req -x509 -config /dev/null -newkey rsa:2048 -nodes -keyout /tmp/old.key -out /tmp/old.crt \
            -subj /O=system:nodes/CN=system:node:{name} -addext extendedKeyUsage=clientAuth \
            -CA {PKI}/ca.crt -CAkey {PKI}/ca.key -not_before 20200101000000Z -not_after 20210101000000Z
         cat /tmp/old.crt /tmp/old.key >/shared/expired.pem"
    ));
    node.run(&format!("cat /shared/expired.pem >{KUBELET_CLIENT}"));
}

/// Whether the server on this port of the host presents the certificate that is on disk under `name`.
fn presents(host: &Host, port: u16, name: &str) -> bool {
    let served = format!("openssl s_client -connect {}:{port} </dev/null | openssl x509", host.address());
    host.try_run(&format!("cmp <({served}) {PKI}/{name}.crt")).ok()
}
