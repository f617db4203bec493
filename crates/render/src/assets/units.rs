//! The systemd files of a set. They are the same for every cluster: what a user wrote is never put into one.

use super::{AWAITED_KEYS, File, INIT_CONFIG, Unit};
use crate::paths::{BOOTSTRAP_KUBELET_CONF, KUBELET_CONF, KUBELET_CONFIG, KUBELET_FLAGS_ENV, RESOLVED_CONF};

/// The unit that runs `init` on the first control plane.
pub const INIT_UNIT: &str = "kubewright-init.service";

pub(super) const UNIT_DIR: &str = "/etc/systemd/system";

/// `init` is still to be run while this exists. It lies in the one directory that every reset empties, kubeadm's too.
const PENDING: &str = "/var/lib/kubelet/kubewright-init.pending";

pub(super) fn pending_init() -> File {
    File::public(PENDING, format!("{INIT_UNIT} runs 'kubewright init' for as long as this file exists.\n"))
}

pub(super) fn init() -> Unit {
    let text = format!(
        "\
[Unit]
Description=Make this host the first control plane
Wants=network-online.target
# After multi-user.target, or a failing init would hold up the boot.
After=network-online.target multi-user.target
ConditionPathExists={PENDING}
StartLimitIntervalSec=0

[Service]
Type=oneshot
Environment=PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/bin
# A retry does not look at the condition above.
ExecCondition=/usr/bin/env test -e {PENDING}
# Without its key, init would take a CA for an external one.
ExecStartPre=/bin/sh -c 'test ! -e {AWAITED_KEYS} || sha256sum -c {AWAITED_KEYS}'
ExecStart=/usr/bin/env kubewright init --config {INIT_CONFIG} --skip-token-print
ExecStartPost=/usr/bin/env rm -f {PENDING}
Restart=on-failure
RestartSec=5

[Install]
WantedBy=multi-user.target
"
    );
    Unit { name: INIT_UNIT, text: Some(text) }
}

pub(super) fn kubelet() -> Unit {
    Unit { name: "kubelet.service", text: None }
}

/// The kubelet's package starts it with no flags. This sorts ahead of `10-kubeadm.conf`, which wins where there is one.
pub fn kubelet_drop_in() -> File {
    let text = format!(
        "\
[Service]
EnvironmentFile=-{KUBELET_FLAGS_ENV}
EnvironmentFile=-/etc/default/kubelet
EnvironmentFile=-/etc/sysconfig/kubelet
ExecStart=
ExecStart=/usr/bin/kubelet --bootstrap-kubeconfig={BOOTSTRAP_KUBELET_CONF} --kubeconfig={KUBELET_CONF} \
--config={KUBELET_CONFIG} $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
"
    );
    File::public(format!("{UNIT_DIR}/kubelet.service.d/05-kubewright.conf"), text)
}

/// Does before a worker's kubelet first registers what `join` would have: with systemd-resolved running, `/etc/resolv.conf`
/// names a stub on loopback, and CoreDNS would forward to itself.
pub(super) fn resolver_drop_in() -> File {
    let text = format!(
        "\
[Unit]
After=systemd-resolved.service

[Service]
ExecStartPre=-/bin/sh -c 'if test ! -e {KUBELET_CONF} -a -e {KUBELET_CONFIG} && ! grep -q ^resolvConf: {KUBELET_CONFIG} \
&& systemctl --quiet is-active systemd-resolved; then echo resolvConf: {RESOLVED_CONF} >>{KUBELET_CONFIG}; fi'
"
    );
    File::public(format!("{UNIT_DIR}/kubelet.service.d/06-kubewright-resolver.conf"), text)
}

/// Starts `units` at boot. Unlike the links of `systemctl enable`, a plain file survives every way of copying a tree.
pub(super) fn wanted_at_boot(units: &[Unit]) -> File {
    let names: Vec<_> = units.iter().map(|unit| unit.name).collect();
    let text = format!("[Unit]\nWants={}\n", names.join(" "));
    File::public(format!("{UNIT_DIR}/multi-user.target.d/kubewright.conf"), text)
}
