//! The one table of what differs between the supported Kubernetes versions.

use crate::Version;

/// The names of kubeadm's feature gates.
pub mod gates {
    /// A control plane's kubelet talks to its own API server.
    pub const CONTROL_PLANE_KUBELET_LOCAL_MODE: &str = "ControlPlaneKubeletLocalMode";
    /// The CRI socket is recorded in a file on the node, not in an annotation.
    pub const NODE_LOCAL_CRI_SOCKET: &str = "NodeLocalCRISocket";
    /// The forerunner of `encryptionAlgorithm`.
    pub const PUBLIC_KEYS_ECDSA: &str = "PublicKeysECDSA";
    /// Control-plane pods run as users of their own.
    pub const ROOTLESS_CONTROL_PLANE: &str = "RootlessControlPlane";
    /// Wait for the controller manager and the scheduler too.
    pub const WAIT_FOR_ALL_CONTROL_PLANE_COMPONENTS: &str = "WaitForAllControlPlaneComponents";
}

/// One of kubeadm's feature gates in one release.
#[derive(Debug, PartialEq, Eq)]
pub struct FeatureGate {
    /// One of [`gates`].
    pub name: &'static str,
    /// Its value where the configuration is silent.
    pub default: bool,
}

/// How a cluster of one minor version is built.
#[derive(Debug, PartialEq, Eq)]
pub struct Release {
    /// The 34 of 1.34.
    pub minor: u64,
    /// The kubeadm whose behaviour this row follows.
    pub kubeadm: Version,
    /// The default tag of the etcd image.
    pub etcd_tag: &'static str,
    /// The default tag of the CoreDNS image.
    pub coredns_tag: &'static str,
    /// The tag of the pause image.
    pub pause_tag: &'static str,
    /// Whether etcd 3.6 gets its own spelling of flags that older versions call experimental.
    pub knows_etcd_3_6_flags: bool,
    /// Whether probes name a container port instead of giving its number.
    pub names_probe_ports: bool,
    /// Whether manifests hold `creationTimestamp: null`, and kubeconfigs `preferences: {}`.
    pub writes_empty_fields: bool,
    /// The accounts of the controllers that are on by default, besides [`CONTROLLER_ACCOUNTS`].
    newer_controller_accounts: &'static [&'static str],
    /// Every gate that this release knows.
    pub feature_gates: &'static [FeatureGate],
}

const CONTROLLER_ACCOUNTS: &str = "attachdetach-controller bootstrap-signer certificate-controller \
    clusterrole-aggregation-controller cronjob-controller daemon-set-controller deployment-controller \
    disruption-controller endpoint-controller endpointslice-controller endpointslicemirroring-controller \
    ephemeral-volume-controller expand-controller generic-garbage-collector horizontal-pod-autoscaler job-controller \
    legacy-service-account-token-cleaner namespace-controller node-controller persistent-volume-binder \
    pod-garbage-collector pv-protection-controller pvc-protection-controller replicaset-controller \
    replication-controller resourcequota-controller root-ca-cert-publisher service-account-controller \
    service-cidrs-controller statefulset-controller token-cleaner ttl-after-finished-controller ttl-controller \
    validatingadmissionpolicy-status-controller";

static V1_33: Release = Release {
    minor: 33,
    kubeadm: Version::new(1, 33, 4),
    etcd_tag: "3.5.21-0",
    coredns_tag: "v1.12.0",
    pause_tag: "3.10",
    knows_etcd_3_6_flags: false,
    names_probe_ports: false,
    writes_empty_fields: true,
    newer_controller_accounts: &[],
    feature_gates: &[
        FeatureGate { name: gates::CONTROL_PLANE_KUBELET_LOCAL_MODE, default: true },
        FeatureGate { name: gates::NODE_LOCAL_CRI_SOCKET, default: false },
        FeatureGate { name: gates::PUBLIC_KEYS_ECDSA, default: false },
        FeatureGate { name: gates::ROOTLESS_CONTROL_PLANE, default: false },
        FeatureGate { name: gates::WAIT_FOR_ALL_CONTROL_PLANE_COMPONENTS, default: true },
    ],
};

static V1_34: Release = Release {
    minor: 34,
    kubeadm: Version::new(1, 34, 3),
    etcd_tag: "3.6.5-0",
    coredns_tag: "v1.12.1",
    pause_tag: "3.10.1",
    knows_etcd_3_6_flags: true,
    names_probe_ports: true,
    writes_empty_fields: false,
    newer_controller_accounts: &["resource-claim-controller", "volumeattributesclass-protection-controller"],
    feature_gates: &[
        FeatureGate { name: gates::CONTROL_PLANE_KUBELET_LOCAL_MODE, default: true },
        FeatureGate { name: gates::NODE_LOCAL_CRI_SOCKET, default: true },
        FeatureGate { name: gates::PUBLIC_KEYS_ECDSA, default: false },
        FeatureGate { name: gates::ROOTLESS_CONTROL_PLANE, default: false },
        FeatureGate { name: gates::WAIT_FOR_ALL_CONTROL_PLANE_COMPONENTS, default: true },
    ],
};

static ALL: [&Release; 2] = [&V1_33, &V1_34];

impl Release {
    /// The ServiceAccounts that a controller manager with default settings makes for its controllers.
    pub fn controller_accounts(&self) -> impl Iterator<Item = &'static str> {
        CONTROLLER_ACCOUNTS.split(' ').chain(self.newer_controller_accounts.iter().copied())
    }

    /// Every supported release, oldest first.
    pub fn all() -> &'static [&'static Release] {
        &ALL
    }

    /// The newest supported release.
    pub fn newest() -> &'static Release {
        &V1_34
    }

    /// The release of this version, if it is supported.
    pub fn find(version: &Version) -> Option<&'static Release> {
        ALL.into_iter().find(|release| (version.major(), version.minor()) == (1, release.minor))
    }

    /// The release of a validated version. Any other version gets the nearest one.
    pub fn of(version: &Version) -> &'static Release {
        let reaches = |release: &&Release| (version.major(), version.minor()) <= (1, release.minor);
        ALL.into_iter().find(reaches).unwrap_or(Self::newest())
    }

    /// The gate of this name, if this release has it.
    pub fn feature_gate(&self, name: &str) -> Option<&FeatureGate> {
        self.feature_gates.iter().find(|gate| gate.name == name)
    }
}
