//! The ways of installing kubewright. What needs a release build is a soak test.

mod soak;

use std::process::Command;

use host::files;

const POSTINST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../packaging/postinst");
const STOCK: (&str, &str) = ("usr/lib/systemd/system/kubelet.service", "[Service]\nExecStart=/usr/bin/kubelet\n");

#[test]
fn the_package_leaves_a_kubelet_its_own_command_line() {
    let own = |text| ("etc/systemd/system/kubelet.service", text);
    let drop_in = |name| (name, "[Service]\nExecStart=\nExecStart=/usr/bin/kubelet --config=/etc/own.yaml");
    let kubespray = own("[Service]\nExecStart=/usr/local/bin/kubelet \\\n  $KUBELET_ARGS\n");
    for (name, units, upgraded_from, hidden) in [
        ("no kubelet", &[][..], "", false),
        ("the kubelet's package", &[STOCK], "", false),
        ("kubeadm's package", &[STOCK, drop_in("usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf")], "", false),
        ("kubespray", &[STOCK, kubespray], "", true),
        ("flags on one line", &[own("ExecStart=/usr/bin/kubelet --v=2\n")], "", true),
        ("an early drop-in", &[STOCK, drop_in("etc/systemd/system/kubelet.service.d/00-own.conf")], "", true),
        ("an upgrade", &[kubespray], "0.1.0", false),
    ] {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in units {
            files::write(root.path().join(path), text, files::PUBLIC).unwrap();
        }
        let ran =
            Command::new("sh").args([POSTINST, "configure", upgraded_from]).env("DPKG_ROOT", root.path()).output();
        assert!(ran.as_ref().unwrap().status.success(), "{name}: {ran:?}");
        let mask = root.path().join("etc/systemd/system/kubelet.service.d/05-kubewright.conf");
        assert_eq!(mask.exists(), hidden, "{name}");
    }
}
