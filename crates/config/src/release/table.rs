//! The table of releases. Each row says what differs from the one before.

use super::{
    FeatureGate::{Gone, Locked, Settable},
    Release,
    gates::*,
};

pub static ALL: [Release; 5] = [V1_33, V1_34, V1_35, V1_36, V1_37];

const V1_33: Release = Release {
    minor: 33,
    newest_patch: 13,
    etcd_tags: &[(0, "3.5.21-0"), (6, "3.5.24-0")],
    coredns_tag: "v1.12.0",
    pause_tag: "3.10",
    appends_extra_args_from: 8,
    binds_kubelet_client_from: 12,
    knows_etcd_3_6_flags: false,
    assumes_etcd_3_6_flags: false,
    names_probe_ports: false,
    writes_empty_fields: true,
    mounts_flex_volumes: true,
    fails_on_cgroup_v1: false,
    checks_runtime_config: false,
    checks_ports_by_address: false,
    default_proxy_mode: "",
    deprecates_ipvs: false,
    patches_kube_proxy: false,
    removed_flags: &[],
    changed_gates: &[
        (CONTROL_PLANE_KUBELET_LOCAL_MODE, Settable(true)),
        (NODE_LOCAL_CRI_SOCKET, Settable(false)),
        (PUBLIC_KEYS_ECDSA, Settable(false)),
        (ROOTLESS_CONTROL_PLANE, Settable(false)),
        (WAIT_FOR_ALL_CONTROL_PLANE_COMPONENTS, Settable(true)),
    ],
};

const V1_34: Release = Release {
    minor: 34,
    newest_patch: 11,
    etcd_tags: &[(0, "3.6.4-0"), (2, "3.6.5-0")],
    coredns_tag: "v1.12.1",
    pause_tag: "3.10.1",
    appends_extra_args_from: 4,
    binds_kubelet_client_from: 8,
    knows_etcd_3_6_flags: true,
    names_probe_ports: true,
    writes_empty_fields: false,
    removed_flags: &[("kubelet", &["cloud-config", "register-schedulable"])],
    changed_gates: &[(NODE_LOCAL_CRI_SOCKET, Settable(true))],
    ..after(V1_33)
};

const V1_35: Release = Release {
    minor: 35,
    newest_patch: 8,
    etcd_tags: &[(0, "3.6.6-0")],
    coredns_tag: "v1.13.1",
    appends_extra_args_from: 1,
    binds_kubelet_client_from: 5,
    fails_on_cgroup_v1: true,
    checks_runtime_config: true,
    deprecates_ipvs: true,
    removed_flags: &[("kubelet", &["pod-infra-container-image"])],
    changed_gates: &[
        (CONTROL_PLANE_KUBELET_LOCAL_MODE, Locked(true)),
        (WAIT_FOR_ALL_CONTROL_PLANE_COMPONENTS, Gone(true)),
    ],
    ..after(V1_34)
};

const V1_36: Release = Release {
    minor: 36,
    newest_patch: 4,
    etcd_tags: &[(0, "3.6.8-0")],
    coredns_tag: "v1.14.2",
    pause_tag: "3.10.2",
    binds_kubelet_client_from: 1,
    assumes_etcd_3_6_flags: true,
    mounts_flex_volumes: false,
    changed_gates: &[(CONTROL_PLANE_KUBELET_LOCAL_MODE, Gone(true)), (NODE_LOCAL_CRI_SOCKET, Locked(true))],
    ..after(V1_35)
};

const V1_37: Release = Release {
    minor: 37,
    newest_patch: 2,
    etcd_tags: &[(0, "3.7.0-0")],
    coredns_tag: "v1.14.6",
    checks_ports_by_address: true,
    default_proxy_mode: "iptables",
    patches_kube_proxy: true,
    removed_flags: &[("kube-controller-manager", &["concurrent-service-syncs"]), ("kubelet", CADVISOR_FLAGS)],
    changed_gates: &[(NODE_LOCAL_CRI_SOCKET, Gone(true)), (PUBLIC_KEYS_ECDSA, Gone(false))],
    ..after(V1_36)
};

/// What the next minor version starts from: what the patch releases of `earlier` brought is there from the first.
const fn after(earlier: Release) -> Release {
    Release {
        appends_extra_args_from: 0,
        binds_kubelet_client_from: 0,
        removed_flags: &[],
        changed_gates: &[],
        ..earlier
    }
}

const CADVISOR_FLAGS: &[&str] = &[
    "application-metrics-count-limit",
    "boot-id-file",
    "container-hints",
    "containerd",
    "containerd-namespace",
    "enable-load-reader",
    "event-storage-age-limit",
    "event-storage-event-limit",
    "global-housekeeping-interval",
    "log-cadvisor-usage",
    "machine-id-file",
    "storage-driver-buffer-duration",
    "storage-driver-db",
    "storage-driver-host",
    "storage-driver-password",
    "storage-driver-secure",
    "storage-driver-table",
    "storage-driver-user",
];
