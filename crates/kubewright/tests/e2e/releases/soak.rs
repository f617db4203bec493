//! These run on Debian testing, with containerd 2, and take their programs from the mirror of stand-ins.

use crate::{
    harness::{CONFIG, CURRENT, Host, IGNORE, Lab, PREVIOUS, eventually, secs, stand_ins},
    steps::{assert_etcd, await_ready, configure, init_with_upload, with_cluster_fields, worker_join},
};

const NODES: [&str; 3] = ["cp-1", "cp-2", "worker-1"];
const RECONFIGURE: &str = "kubewright reconfigure --yes";

fn lab(name: &str, flags: &str) -> Lab {
    Lab::from_mirror(name, &stand_ins::mirror(), &format!("--debian testing {flags}"))
}

fn newest() -> String {
    stand_ins::later_versions().pop().unwrap()
}

#[test]
fn the_newest_release_runs_on_containerd_2() {
    let version = newest();
    let lab = lab("newest", &format!("--control-planes 2 --workers 1 --kubernetes-version {version}"));
    let [one, two, worker] = NODES.map(|name| lab.host(name));
    assert_cluster(&one, &version, &NODES);
    assert_eq!(one.kubectl("get nodes -o jsonpath={..containerRuntimeVersion}").matches("containerd://2.").count(), 3);
    assert_etcd(&two, &NODES[..2]);
    let listed =
        one.run(&format!("kubewright config images list --kubernetes-version {version} | grep -v pause | sort"));
    assert_eq!(one.kubectl("get pods -A -o jsonpath={..spec.containers..image} | tr ' ' '\\n' | sort -u"), listed);
    worker.try_run("kubelet --pod-infra-container-image=pause").failure("unknown flag");
    assert!(
        !one.run("openssl x509 -noout -subject -in /etc/kubernetes/pki/apiserver-kubelet-client.crt").contains("O=")
    );

    // With no flag and systemd in its configuration, only the runtime can have told the kubelet its driver.
    worker.run("sed -i 's/--cgroup-driver=cgroupfs//' /etc/default/kubelet; systemctl restart kubelet");
    assert!(worker.read("/var/lib/kubelet/config.yaml").contains("cgroupDriver: systemd"));
    let told = "journalctl -u kubelet -g 'received from the CRI runtime.*cgroupfs'";
    eventually("the kubelet to follow the runtime", secs(60), || worker.try_run(told).ok());
    eventually("a healthy worker", secs(120), || worker.try_run("kubewright doctor").ok());

    two.run("kubewright reset --force");
    one.kubectl("delete node cp-2");
    one.run("kubectl create configmap kept; kubewright etcd snapshot save /root/a.tar; kubectl delete configmap kept");
    one.run("kubewright etcd snapshot restore /root/a.tar --yes; kubectl get configmap kept");
    assert_cluster(&one, &version, &["cp-1", "worker-1"]);
}

#[test]
fn a_cluster_is_upgraded_through_every_release_with_its_extras() {
    let versions = [vec![CURRENT.to_owned()], stand_ins::later_versions()].concat();
    let flags = format!("--bare --control-planes 2 --workers 1 --kubernetes-version {PREVIOUS} --extra-versions");
    let lab = lab("every-release", &format!("{flags} {}", versions.join(",")));
    let hosts @ [one, two, worker] = &NODES.map(|name| lab.host(name));
    let gates = "featureGates: {WaitForAllControlPlaneComponents: true, PublicKeysECDSA: true}";
    let flag = "controllerManager: {extraArgs: [{name: concurrent-service-syncs, value: '2'}]}";
    configure(one, |config| with_cluster_fields(&config, &format!("{gates}\n{flag}")));
    one.run(&init_with_upload("kubewright"));
    two.run(&crate::steps::control_plane_join(one));
    worker.run(&worker_join(one));
    one.kubectl("create configmap kept");
    let stored = || one.kubectl("-n kube-system get configmap kubeadm-config -o jsonpath={.data.ClusterConfiguration}");
    let add_field = "sed 's/^    kind: ClusterConfiguration/&\\n    futureField: kept/'";
    one.kubectl(&format!("-n kube-system get configmap kubeadm-config -o yaml | {add_field} | kubectl replace -f -"));

    let (node, mut etcd_steps) = (format!("kubewright upgrade node {IGNORE}"), Vec::new());
    for version in &versions {
        await_ready(one, &NODES);
        let apply = format!("kubewright upgrade apply v{version} --yes {IGNORE}");
        if *version == newest() {
            let before = one.run("sha256sum /etc/kubernetes/manifests/*");
            one.try_run(&apply).failure("exits on --concurrent-service-syncs");
            assert_eq!(one.run("sha256sum /etc/kubernetes/manifests/*"), before);
            one.write("/root/next.yaml", &stored().replace("concurrent-service-syncs", "v"));
            one.run(&format!("{RECONFIGURE} --config /root/next.yaml"));
            two.run(RECONFIGURE);
        }
        let first = one.try_run(&apply);
        first.success();
        let is_held = first.stderr.contains("until a later patch release runs on cp-2");
        etcd_steps.extend(is_held.then(|| etcd_versions(one)));
        let second = two.try_run(&node);
        assert!(
            second.success().contains("DNS answers") && second.stderr.contains("on cp-1: run") == is_held,
            "{second}"
        );
        if is_held {
            one.run(&node);
        }
        worker.run(&node);
        for host in hosts {
            host.use_version(version);
            host.run("systemctl restart kubelet");
        }
        assert_cluster(one, version, &NODES);
        eprintln!("{version}: etcd runs {}", etcd_versions(one));
    }
    assert_eq!(etcd_steps, ["3.5.32 3.5.21", "3.6.11 3.6.8"]);
    assert_eq!(etcd_versions(one), "3.7.0 3.7.0");
    let stored = stored();
    assert!(
        stored.contains("futureField: kept") && stored.contains("ECDSA-P256") && !stored.contains("featureGates"),
        "{stored}"
    );
    one.kubectl("get configmap kept");
    for host in hosts {
        assert!(host.read("/etc/kubernetes/kubelet.conf").contains("127.0.0.1:6445"));
    }
    two.run("systemctl is-active kubewright-agent; kubewright doctor");
    one.try_run(&format!("kubewright upgrade apply v1.99.0 --force {IGNORE}")).failure("is not supported");
}

#[test]
fn a_release_that_is_newer_than_the_table_is_built_with_a_warning() {
    let (version, newer) = (newest(), config::Release::newest().minor + 1);
    let lab = lab("newer", &format!("--bare --workers 1 --kubernetes-version {version}"));
    let (cp, worker) = (lab.host("cp-1"), lab.host("worker-1"));
    for host in [&cp, &worker] {
        host.run(&format!(
            "for image in $(ctr -n k8s.io images list -q | grep :v{version}); do
                 ctr -n k8s.io images tag $image ${{image%:*}}:v1.{newer}.0
             done"
        ));
    }
    configure(&cp, |config| config.replace(&version, &format!("1.{newer}.0")));
    let made = cp.try_run(&init_with_upload("kubewright"));
    let joined = worker.try_run(&worker_join(&cp));
    for outcome in [made, joined] {
        assert!(outcome.ok() && outcome.stderr.contains("[WARNING KubernetesVersion]"), "{outcome}");
    }
    assert_cluster(&cp, &version, &["cp-1", "worker-1"]);
    worker.try_run(&format!("kubewright upgrade node {IGNORE}")).failure("is not supported");
}

/// A sandbox host has no cgroup controllers, so the script gets as far as the story that needs them.
#[test]
fn the_script_for_real_hosts_runs_its_stories() {
    let [.., from, to] = &stand_ins::later_versions()[..] else { panic!("too few releases") };
    let lab = lab("real-host", &format!("--bare --kubernetes-version {from} --extra-versions {to}"));
    let cp = lab.host("cp-1");
    cp.write("/root/real-host", include_str!("../../../../../scripts/real-host"));
    let script =
        format!("bash /root/real-host --config {CONFIG} --image {} --from {from} {to}", crate::harness::BUSYBOX);
    cp.try_run(&script).failure("Nothing runs without it");
    cp.try_run(&format!("{script} --disposable")).failure("[ERROR SystemVerification]");

    let lenient = format!(
        "#!/bin/bash\ncase \"$1 $2\" in 'init '* | 'upgrade apply') set -- \"$@\" {IGNORE} ;; esac\n\
         exec /usr/local/bin/kubewright \"$@\"\n"
    );
    cp.write("/usr/local/sbin/kubewright", &lenient);
    let outcome = cp.try_run(&format!("chmod +x /usr/local/sbin/kubewright; {script} --disposable"));
    outcome.failure("FAILED: resource_limits");
}

/// Every kubelet runs `version`, and the API server can verify and reach it. DNS answers, and `doctor` passes.
#[track_caller]
fn assert_cluster(cp: &Host, version: &str, nodes: &[&str]) {
    let wanted = vec![format!("v{version}"); nodes.len()].join(" ");
    let versions = "kubectl get nodes -o jsonpath={..kubeletVersion}";
    eventually("the kubelets' version", secs(300), || cp.try_run(versions).stdout == wanted);
    let healthy = format!(
        "for node in {}; do kubectl get --raw /api/v1/nodes/$node/proxy/healthz; done
         timeout 2 busybox nslookup kubernetes.default.svc.cluster.local. 10.96.0.10; kubewright doctor",
        nodes.join(" ")
    );
    eventually("a healthy cluster", secs(300), || cp.try_run(&healthy).ok());
    assert!(cp.run("pgrep -ax kube-apiserver").contains("--kubelet-certificate-authority"));
}

fn etcd_versions(cp: &Host) -> String {
    let status = format!("{} endpoint status --cluster -w json", crate::steps::ETCDCTL);
    cp.run(&format!("{status} | jq -r 'sort_by(.Endpoint) | map(.Status.version) | join(\" \")'"))
}
