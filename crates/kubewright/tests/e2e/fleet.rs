//! `fleet`, from a workstation that is one more host.

mod soak;

use serde_json::json;

use crate::harness::{BUSYBOX, Host, Lab, Workstation, secs, workstation::HOME};
use crate::steps::{assert_clean, assert_etcd, footprint, ready_nodes, with_cluster_fields};

/// What a sandbox host needs that a real one does not.
const UNPRIVILEGED: &str = "
- {from: /etc/containerd/config.toml, to: /etc/containerd/config.toml, roles: [control-plane, worker]}
- {from: /etc/default/kubelet, to: /etc/default/kubelet, roles: [control-plane, worker]}";
const POLICY: &str = "\n- {from: 'my $(policy).yaml', to: \"/etc/audit/it's $(here).yaml\"}";
const AUDITED: &str = "apiServer:
  extraArgs: [{name: audit-policy-file, value: \"/etc/audit/it's $(here).yaml\"}, {name: audit-log-path, value: '-'}]
  extraVolumes: [{name: audit, hostPath: /etc/audit, mountPath: /etc/audit, readOnly: true}]";
const MANIFESTS: &str = "
{apiVersion: example.com/v1, kind: Policy, metadata: {name: one, namespace: shop}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: policies.example.com}
spec:
  {group: example.com, scope: Namespaced, names: {kind: Policy, plural: policies},
   versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}
";

/// Leaves a host nothing of Kubernetes but the images.
fn strip(host: &Host) {
    host.run(
        "systemctl disable --now kubelet containerd
        rm -r /usr/bin/{kubelet,kubeadm,containerd*,ctr} $(command -v runc kubewright) /etc/containerd /etc/default/kubelet \
            /etc/systemd/system/{kubelet,containerd}.service* /usr/lib/systemd/system/containerd.service
        systemctl daemon-reload; echo 0 >/proc/sys/net/ipv4/ip_forward",
    );
}

fn assert_no_credentials(cp: &Host) {
    assert_eq!(cp.kubectl("-n kube-system get secrets -o name"), "");
}

fn write_policy(desk: &Workstation, level: &str) {
    let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{"level": level}]});
    desk.0.write(&format!("{HOME}/my $(policy).yaml"), &policy.to_string());
}

#[test]
fn bare_hosts_become_a_cluster_that_follows_its_file() {
    let lab = Lab::bare("fleet", 3, 2);
    let names = ["cp-1", "cp-2", "cp-3", "worker-1"];
    let hosts = names.map(|name| lab.host(name));
    let ([cp, _, third, worker], desk) = (&hosts, Workstation::new(lab.host("worker-2"), &hosts));
    desk.make_bundle();
    desk.0.run(&format!("cd {HOME}/bundle/v1.34.3/*/images; ctr -n k8s.io images export busybox.tar {BUSYBOX}"));
    worker.run(&format!("ctr -n k8s.io images remove $(ctr -n k8s.io images list -q 'name=={BUSYBOX}')"));
    hosts.iter().for_each(strip);
    desk.0.write(&format!("{HOME}/objects.yaml"), MANIFESTS);
    write_policy(&desk, "None");
    let fields = format!("bundle: bundle\nmanifests: [objects.yaml]\nfiles:{UNPRIVILEGED}{POLICY}");
    let audited = |text: String| with_cluster_fields(&text, AUDITED);

    desk.write_file(&["cp-1", &cp.address()], &fields, audited);
    desk.fleet("apply --yes").failure("are one host");
    desk.write_file(&names[..3], &fields, audited);
    desk.spawn("mv .ssh/known_hosts known; trap 'mv known .ssh/known_hosts' EXIT; kubewright fleet apply --config fleet.yaml -y")
        .wait()
        .failure("Host key verification failed");
    assert!(desk.fleet("apply --dry-run").success().contains("install containerd"));
    desk.fleet("apply").failure("the answer was not yes");
    cp.run("test ! -e /usr/local/bin/kubewright");

    // The second run waits for what the first has left to finish.
    let mut first = desk.spawn("kubewright fleet apply --config fleet.yaml --yes --v=1");
    first.wait_for_line("[cp-1] [kubelet-start]", secs(120));
    let mut second = desk.spawn("kubewright fleet apply --config fleet.yaml --yes --v=1");
    second.wait_for_line("Waiting for the fleet command of operator on worker-2", secs(60));
    first.kill();
    eprintln!("{}", second.wait().success());
    assert_eq!(ready_nodes(cp), names[..3]);
    assert_etcd(third, &names[..3]);
    cp.kubectl("-n shop get policies.example.com one");

    desk.write_file(&names, &fields, |text| {
        audited(text).replace("worker-1,", "worker-1, labels: {zone: a}, nodeIP: 10.77.0.101,")
    });
    assert_eq!(desk.apply(), ["prepare", "images", "declare", "join", "deleteCredentials", "label", "awaitReady"]);
    assert_eq!(cp.kubectl("get nodes -l zone=a -o name"), "node/worker-1");
    assert!(cp.run("kubewright node addresses worker-1").contains("declared   worker-1,10.77.0.101"));
    worker.run(&format!("ctr -n k8s.io images list -q | grep {BUSYBOX}"));
    assert_no_credentials(cp);

    let before = hosts.each_ref().map(footprint);
    assert!(desk.fleet("apply").success().contains("nothing was changed"));
    assert_eq!(hosts.each_ref().map(footprint), before);
    assert!(desk.fleet("status").success().ends_with("The cluster matches the file."));
    desk.spawn(
        "kubewright fleet kubeconfig --config fleet.yaml >admin.conf; kubectl --kubeconfig admin.conf get nodes",
    )
    .wait()
    .success();

    desk.fleet("remove cp-1 --yes").failure("the controlPlaneEndpoint leads to cp-1");
    desk.fleet("remove worker-1 --yes").success();
    assert_clean(worker);
    assert_eq!(ready_nodes(cp), names[..3]);
}
