//! What commands check of a host, and what they leave alone.

use crate::{
    assert_has,
    harness::{BUSYBOX, CONFIG, Host, IGNORE, Lab, eventually, secs},
    linked, snapshot,
};

#[test]
fn a_host_is_checked_and_rehearsed_on_without_harm() {
    let lab = Lab::bare("host", 1, 0);
    let host = linked(&lab);
    a_dry_run_of_init_changes_nothing(&host);
    all_preflight_errors_come_at_once(&host);
    a_dry_run_of_reset_changes_nothing(&host);
    rootfs_takes_every_file(&host);
    only_what_shows_the_address_needs_a_default_route(&host);
    logging_follows_its_flags(&host);
    images_that_cannot_be_pulled_are_all_named(&host);
    a_sandbox_image_that_is_not_here_is_named(&host);
    images_come_from_a_mirror(&host);
}

fn a_dry_run_of_init_changes_nothing(host: &Host) {
    for program in ["kubeadm", "kubewright"] {
        let output = host.rehearse(&format!("{program} init --dry-run --upload-certs --config {CONFIG} {IGNORE}"));
        assert_has(&output, "/etc/kubernetes/manifests/kube-apiserver.yaml");
    }
}

fn all_preflight_errors_come_at_once(host: &Host) {
    host.run("mkdir -p /var/lib/etcd/member /etc/kubernetes/manifests; touch /etc/kubernetes/manifests/etcd.yaml");
    let before = snapshot(host, "/etc/kubernetes /var/lib/etcd");
    let outcome = host.try_run("kubeadm init --cri-socket unix:///run/absent.sock");
    let lines: Vec<_> = outcome.stderr.lines().map(str::trim).collect();
    for name in ["CRI", "DirAvailable--var-lib-etcd", "FileAvailable--etc-kubernetes-manifests-etcd.yaml"] {
        let from_error = lines.iter().skip_while(|line| !line.starts_with(&format!("[ERROR {name}]")));
        let mut own = from_error.skip(1).take_while(|line| !line.starts_with("[ERROR"));
        assert!(own.any(|line| line.starts_with("fix: ")), "no {name} with a fix\n{outcome}");
    }
    outcome.failure("--ignore-preflight-errors=");
    assert_eq!(snapshot(host, "/etc/kubernetes /var/lib/etcd"), before);
}

fn a_dry_run_of_reset_changes_nothing(host: &Host) {
    host.run("for phase in 'certs ca' 'kubeconfig admin' 'etcd local'; do kubeadm init phase $phase; done");
    host.run("mkdir -p /var/lib/kubelet/pki; touch /var/lib/etcd/member/db /var/lib/kubelet/pki/kubelet.key");
    assert_has(&host.rehearse("kubeadm reset --dry-run --force --cleanup-tmp-dir"), "/var/lib/etcd");
}

fn rootfs_takes_every_file(host: &Host) {
    let before = snapshot(host, "/etc/kubernetes");
    host.run(&format!("mkdir /mnt/real; cp {CONFIG} /mnt/real/inside.yaml"));
    host.run("kubeadm --rootfs /mnt/real init phase certs all --config inside.yaml");
    assert_has(&host.run("openssl x509 -noout -text -in /mnt/real/etc/kubernetes/pki/apiserver.crt"), "10.77.0.11");
    assert_eq!(snapshot(host, "/etc/kubernetes"), before);
    host.try_run("kubeadm version --rootfs /absent").failure("--rootfs: could not change root to /absent");
}

fn only_what_shows_the_address_needs_a_default_route(host: &Host) {
    let offline = |command| host.try_run(&format!("unshare --net kubeadm {command} --config {CONFIG}"));
    for command in
        ["init phase certs front-proxy-ca", "init phase kubeconfig super-admin", "kubeconfig user --client-name a"]
    {
        assert!(!offline(command).success().contains("192.0.2."));
    }
    offline("init phase certs apiserver").failure("no default route");
}

fn logging_follows_its_flags(host: &Host) {
    let log = |flags| host.run(&format!("kubeadm init phase certs ca {flags} 2>&1 >/dev/null"));
    assert_eq!(log("--vmodule="), "");
    assert_has(&log("-v=1"), "INFO phase certs/ca");
    assert_eq!(log("--v 1 --skip-headers"), "phase certs/ca");
    assert_has(&log("-v1 --add-dir-header"), "src/phase.rs:");
}

fn images_that_cannot_be_pulled_are_all_named(host: &Host) {
    let outcome = host.try_run("kubeadm config images pull --image-repository 127.0.0.1:9/kube");
    let (_, errors) =
        outcome.stderr.split_once("some images could not be pulled").unwrap_or_else(|| panic!("{outcome}"));
    for image in host.run("kubeadm config images list --image-repository 127.0.0.1:9/kube").lines() {
        assert_has(errors, image);
    }
    assert_eq!((outcome.status, &*outcome.stdout), (1, ""));
    let log = host.try_run("kubeadm config images pull --image-repository 127.0.0.1:9/kube -v4").stderr;
    assert_eq!(log.matches("retrying").count(), 4 * log.matches("] Pulling ").count(), "five tries each");
}

fn a_sandbox_image_that_is_not_here_is_named(host: &Host) {
    let set = |from, to| {
        host.run(&format!("sed -i s/{from}/{to}/ /etc/containerd/config.toml; systemctl restart containerd"))
    };
    set("pause:3.10.1", "pause:absent");
    let warnings = host.try_run("kubeadm init phase preflight --dry-run --ignore-preflight-errors all").stderr;
    assert_has(&warnings, "sandbox image is registry.k8s.io/pause:absent, which it has yet to pull");
    set("pause:absent", "pause:3.10.1");
}

fn images_come_from_a_mirror(host: &Host) {
    let settings =
        "version: 0.1\nstorage: {filesystem: {rootdirectory: /srv/images}}\nhttp: {addr: '127.0.0.1:5000'}\n";
    host.write("/registry.yaml", settings);
    host.run("systemd-run docker-registry serve /registry.yaml");
    eventually("the registry", secs(60), || host.try_run("curl -sf http://127.0.0.1:5000/v2/").ok());
    let mirror = "--image-repository 127.0.0.1:5000/kube";
    let images = host.run(&format!("kubeadm config images list {mirror}"));
    for image in images.lines() {
        host.run(&format!("ctr -n k8s.io images push --plain-http {image} {BUSYBOX}"));
    }
    let pulled = host.run(&format!("kubeadm config images pull {mirror}"));
    let stored = host.run("ctr -n k8s.io images list -q");
    for image in images.lines() {
        assert_has(&pulled, &format!("[config/images] Pulled {image}"));
        assert_has(&stored, image);
    }
}
