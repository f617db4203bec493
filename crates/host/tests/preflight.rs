//! Preflight checks against things that the test sets up.
#![cfg(test)]

use std::net::TcpListener;
use std::path::Path;

use kubewright_host::files::{self, PRIVATE};
use kubewright_host::preflight::{self, Check, ControlPlane, Etcd, Ignored, Join, Node, Severity};

#[tokio::test]
async fn all_problems_come_at_once_and_each_has_a_fix() {
    let dir = tempfile::tempdir().unwrap();
    let at = |name| dir.path().join(name);
    files::write(at("used/zero"), "0\n", PRIVATE).unwrap();
    files::make_dir(at("fresh/lost+found"), 0o700).unwrap();
    files::make_dir(at("fresh/before-restore-20260101T000000Z/member"), 0o700).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let failing = [
        Check::NumCpu(usize::MAX),
        Check::Mem(u64::MAX),
        Check::Port(listener.local_addr().unwrap().port(), None),
        Check::FileAvailable(at("used/zero")),
        Check::DirAvailable(at("used")),
        Check::DirAvailable(at("used/zero")),
        Check::FileContent(at("used/zero"), "1"),
        Check::FileExisting("no-such-program"),
        Check::ExternalEtcdClientCertificates(at("missing")),
        Check::Cri(format!("unix://{}", at("missing").display())),
    ];
    let passing = [
        Check::NumCpu(1),
        Check::Port(listener.local_addr().unwrap().port(), Some([127, 0, 0, 2].into())),
        Check::Mem(1),
        Check::FileAvailable(at("missing")),
        Check::DirAvailable(at("missing")),
        Check::DirAvailable(at("fresh")),
        Check::FileContent(at("used/zero"), "0"),
        Check::FileExisting("sh"),
    ];
    let findings = preflight::run(&[&failing[..], &passing, &failing].concat(), &Ignored::default()).await;
    assert_eq!(Vec::from_iter(findings.iter().map(|finding| finding.name.clone())), failing.map(|check| check.name()));
    assert!(findings.iter().all(|finding| finding.severity == Severity::Error && !finding.fix.is_empty()));
}

#[tokio::test]
async fn an_ignored_error_is_still_shown() {
    for (names, shown) in
        [(["", "NoSuchCheck"], "ERROR"), (["Swap", "fileexisting-X"], "WARNING"), (["ALL", ""], "WARNING")]
    {
        let findings = preflight::run(&[Check::FileExisting("x")], &Ignored::new(names)).await;
        assert_eq!(findings[0].to_string(), format!("[{shown} FileExisting-x]: x not found in system path"));
    }
}

#[test]
fn the_sets_have_kubeadms_names() {
    let names = |checks: Vec<Check>| checks.iter().map(Check::name).collect::<Vec<_>>().join(" ");
    let node = Node { name: "n1", cri_endpoint: "unix:///x", cgroup_v1_fails_from: 35 };
    assert_eq!(
        names(node.checks()),
        "CRI Swap FileExisting-losetup FileExisting-mount FileExisting-cp SystemVerification Hostname \
         Service-Kubelet Port-10250"
    );
    let control_plane = ControlPlane {
        advertise_address: [10, 0, 0, 1].into(),
        bind_port: 8443,
        listeners: Default::default(),
        subnets: vec![("fd00::".parse().unwrap(), 108)],
        manifests_dir: Path::new("/m"),
        etcd: Etcd::Local { data_dir: Path::new("/var/lib/etcd") },
    };
    assert_eq!(
        names(control_plane.checks()),
        "NumCPU Mem Firewalld Port-8443 Port-10259 Port-10257 FileAvailable--m-kube-apiserver.yaml \
         FileAvailable--m-kube-controller-manager.yaml FileAvailable--m-kube-scheduler.yaml FileAvailable--m-etcd.yaml \
         HTTPProxy FileContent--proc-sys-net-ipv4-ip_forward HTTPProxyCIDR \
         FileContent--proc-sys-net-ipv6-conf-default-forwarding Port-2379 Port-2380 DirAvailable--var-lib-etcd"
    );
    let join =
        Join { kubernetes_dir: Path::new("/k"), ca_cert_path: Some(Path::new("/ca.crt")), discovery_host: Some("api") };
    assert_eq!(
        names(join.checks()),
        "FileAvailable--k-kubelet.conf FileAvailable--k-bootstrap-kubelet.conf FileAvailable--ca.crt HTTPProxy"
    );
}
