//! `init` when things go wrong: mistakes, kills, a full disk, and images that are not there yet.

mod soak;

use crate::{
    harness::{Host, IGNORE, Lab, eventually, secs},
    steps::{OWN_CONFIG, assert_clean, await_ready, configure, footprint, kill_at_phase, with_cluster_fields},
};

fn init() -> String {
    format!("kubewright init --config {OWN_CONFIG} {IGNORE}")
}

#[test]
fn a_mistake_is_named_and_mended_and_a_killed_run_finishes() {
    let lab = Lab::bare("mend", 1, 0);
    let cp = lab.host("cp-1");

    configure(&cp, |config| {
        with_cluster_fields(&config, "apiServer:\n  extraArgs:\n  - {name: audit-log-pth, value: /dev/null}")
    });
    let line = cp.run(&format!("grep -n audit-log-pth {OWN_CONFIG} | cut -d: -f1"));
    let failed = cp.try_run(&init());
    failed.failure("kube-apiserver keeps exiting");
    failed.failure("unknown flag: --audit-log-pth");
    failed.failure(&format!("apiServer.extraArgs in {OWN_CONFIG}:{line}"));
    assert!(failed.elapsed < secs(20), "{failed}");
    let keys = cp.run("sha256sum /etc/kubernetes/pki/*.key");

    cp.run(&format!("sed -i s/audit-log-pth/audit-log-path/ {OWN_CONFIG}"));
    let killed = kill_at_phase(&cp, &init(), "kubelet-finalize/enable-client-cert-rotation");
    let token = killed.stdout.lines().find_map(|line| line.strip_prefix("[bootstrap-token] Using token: ")).unwrap();

    // Another configuration is refused, and told apart.
    let before = footprint(&cp);
    cp.run(&format!("sed s,10.244.0.0/16,10.245.0.0/16, {OWN_CONFIG} >/root/other.yaml"));
    let other = cp.try_run(&format!("kubewright init --config /root/other.yaml {IGNORE}"));
    other.failure(r#"cluster.networking.podSubnet was "10.244.0.0/16" and is now "10.245.0.0/16""#);
    assert_eq!(footprint(&cp), before);

    // After a loss of power as well, two runs at once finish the job one after the other.
    cp.off();
    cp.on();
    let mut first = cp.spawn(&init());
    first.wait_for_line("[preflight]", secs(30));
    let (second, first) = (cp.try_run(&init()), first.wait());
    assert!(first.success().contains(&format!("--token {token}")), "{first}");
    assert!(second.stderr.contains("Waiting for another run") && second.success().contains("already"), "{second}");
    assert!(second.stdout.contains(&format!("--token {token}")), "{second}");
    assert!(!cp.read("/var/lib/kubewright/journal.json").contains(token));
    assert_eq!(cp.run("sha256sum /etc/kubernetes/pki/*.key"), keys);
    assert_eq!(cp.run("kubewright token list -o json | jq -r .token"), token);
    await_ready(&cp, &["cp-1"]);
    cp.kubectl("-n kube-system rollout status deployment/coredns --timeout 90s");

    a_manifest_that_the_kubelet_missed_is_pointed_out(&cp);
    data_without_its_pki_is_refused(&cp);
    cp.run("kubewright reset -f");
    assert_clean(&cp);
    a_full_disk_leaves_no_half_written_file(&cp);
}

/// What is written through a hard link elsewhere escapes the kubelet, like a manifest that comes just as it starts.
fn a_manifest_that_the_kubelet_missed_is_pointed_out(cp: &Host) {
    let until = |what, script| eventually(what, secs(60), || cp.try_run(script).ok());
    cp.run("mv /etc/kubernetes/manifests/kube-scheduler.yaml /root");
    until("the scheduler to stop", "! curl -sk https://localhost:10259/livez");
    cp.run(
        "cd /etc/kubernetes; touch unseen; ln unseen manifests/kube-scheduler.yaml
         sed -i 's/^fileCheckFrequency:.*/fileCheckFrequency: 1h/' /var/lib/kubelet/config.yaml; systemctl restart kubelet",
    );
    until(
        "the empty file to be read",
        "journalctl -u kubelet | grep 'Could not process manifest file.*kube-scheduler'",
    );
    cp.run("cd /etc/kubernetes; cat /root/kube-scheduler.yaml >unseen; rm unseen");
    cp.run(&format!("timeout 90 kubewright init phase wait-control-plane --config {OWN_CONFIG}"));

    // The kubelet keeps the pod of a manifest that is written again with no change.
    cp.run("touch /etc/kubernetes/manifests/kube-apiserver.yaml");
    cp.run(&format!(
        "(cat {OWN_CONFIG}; echo 'timeouts: {{controlPlaneComponentHealthCheck: 40s}}') >/root/short.yaml"
    ));
    cp.run("timeout 35 kubewright init phase wait-control-plane --config /root/short.yaml");
}

fn data_without_its_pki_is_refused(cp: &Host) {
    cp.run("mv /etc/kubernetes/pki /root/pki");
    let orphaned = cp.try_run(&format!("kubewright init --config {OWN_CONFIG} --ignore-preflight-errors=all"));
    orphaned.failure("/var/lib/etcd holds etcd's data, but its PKI is gone");
    cp.run("test ! -e /etc/kubernetes/pki; test -s /var/lib/etcd/member/snap/db; mv /root/pki /etc/kubernetes/pki");
}

fn a_full_disk_leaves_no_half_written_file(cp: &Host) {
    cp.run("mount -t tmpfs -o size=1060k tmpfs /etc/kubernetes; head -c 1M /dev/zero >/etc/kubernetes/ballast");
    cp.try_run(&init()).failure("disk is full");
    assert_eq!(cp.run("find /etc/kubernetes -type f -name '.*' -o -type f -empty"), "");
    cp.run("cd /etc/kubernetes/pki; for key in *.key; do openssl pkey -noout -in $key; done; for crt in *.crt; do openssl x509 -noout -in $crt; done");
    cp.run("rm /etc/kubernetes/ballast");
    let skipped =
        "kubelet-start,wait-control-plane,upload-config,mark-control-plane,bootstrap-token,kubelet-finalize,addon";
    let files_only = cp.try_run(&format!("{} --skip-phases={skipped}", init()));
    assert!(files_only.ok() && files_only.stderr.contains("until the agent approves"), "{files_only}");
    cp.run("test -s /etc/kubernetes/manifests/kube-scheduler.yaml");
}

#[test]
fn missing_images_are_pulled_from_a_registry() {
    const MIRROR: &str = "localhost:5000/mirror";
    let lab = Lab::bare("pull", 1, 0);
    let cp = lab.host("cp-1");
    cp.write(
        "/root/registry.yaml",
        "version: 0.1\nhttp: {addr: '127.0.0.1:5000'}\nstorage: {filesystem: {rootdirectory: /var/tmp/registry}}\n",
    );
    cp.run("systemd-run --unit registry docker-registry serve /root/registry.yaml");
    eventually("the registry", secs(30), || cp.try_run("curl -sf localhost:5000/v2/").ok());
    configure(&cp, |config| with_cluster_fields(&config, &format!("imageRepository: {MIRROR}")));

    let empty = cp.try_run(&init());
    empty.failure("[ERROR ImagePull]");
    empty.failure(&format!("{MIRROR}/kube-scheduler:"));
    assert_clean(&cp);

    // The host gives its images to the registry, and keeps only the runtime's own pause image.
    let images = cp.run(&format!("kubeadm config images list --config {OWN_CONFIG}"));
    for image in images.lines() {
        let source = image.replace(MIRROR, "registry.k8s.io").replace("/coredns:", "/coredns/coredns:");
        cp.run(&format!("ctr -n k8s.io images push --plain-http {image} {source}"));
    }
    cp.run("ctr -n k8s.io images list | awk 'NR == FNR { if ($1 ~ /pause/) keep[$3]; next } FNR > 1 && !($3 in keep) { print $1 }' <(ctr -n k8s.io images list) - | xargs ctr -n k8s.io images remove --sync");

    let pulled = cp.run(&format!("{} 2>&1", init()));
    let first_done = pulled.find("[preflight] Pulled ").unwrap();
    assert!(pulled[..first_done].matches(&format!("Pulling {MIRROR}")).count() > 1, "one at a time:\n{pulled}");
    images.lines().for_each(|image| assert!(pulled.contains(&format!("[preflight] Pulled {image}")), "{pulled}"));
    await_ready(&cp, &["cp-1"]);
    cp.kubectl("-n kube-system rollout status daemonset/kube-proxy --timeout 90s");
}
