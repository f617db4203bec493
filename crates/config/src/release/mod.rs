//! What differs between the supported Kubernetes versions. Each is one row of [`table`].

mod etcd;
mod fit;
mod table;

pub use etcd::EtcdRelease;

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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FeatureGate {
    /// The configuration decides. This is the default.
    Settable(bool),
    /// The configuration may name the gate, which has this value regardless.
    Locked(bool),
    /// kubeadm no longer knows the gate, and behaves as it did with this value.
    Gone(bool),
}

/// How a cluster of one minor version is built.
#[derive(Debug, PartialEq, Eq)]
pub struct Release {
    /// The 34 of 1.34.
    pub minor: u64,
    /// The newest patch release that the row follows.
    newest_patch: u64,
    /// The default tags of the etcd image, each with the first patch release that has it.
    etcd_tags: &'static [(u64, &'static str)],
    /// The default tag of the CoreDNS image.
    pub coredns_tag: &'static str,
    /// The tag of the pause image.
    pub pause_tag: &'static str,
    /// The first patch release in which `extraArgs` follow the default flags, and are not sorted among them.
    appends_extra_args_from: u64,
    /// The first patch release in which the API server's kubelet client certificate has no group.
    binds_kubelet_client_from: u64,
    /// Whether etcd 3.6 gets its own spelling of flags that older versions call experimental.
    pub knows_etcd_3_6_flags: bool,
    /// Whether an etcd whose tag is no version gets that spelling too.
    pub assumes_etcd_3_6_flags: bool,
    /// Whether probes name a container port instead of giving its number.
    pub names_probe_ports: bool,
    /// Whether manifests hold `creationTimestamp: null`, and kubeconfigs `preferences: {}`.
    pub writes_empty_fields: bool,
    /// Whether the controller manager mounts the directory of FlexVolume plugins.
    pub mounts_flex_volumes: bool,
    /// Whether the kubelet refuses to start on cgroup v1 by default.
    pub fails_on_cgroup_v1: bool,
    /// Whether preflight warns of a container runtime that lacks the CRI call `RuntimeConfig`.
    pub checks_runtime_config: bool,
    /// Whether preflight checks a port on the address that its component is configured with, and not on all.
    pub checks_ports_by_address: bool,
    /// kube-proxy's `mode` where its configuration names none.
    pub default_proxy_mode: &'static str,
    /// Whether kube-proxy's mode `ipvs` is deprecated.
    pub deprecates_ipvs: bool,
    /// Whether `kubeproxydaemonset` is a patch target.
    pub patches_kube_proxy: bool,
    /// The programs that lose flags in this release, each with those flags.
    removed_flags: &'static [(&'static str, &'static [&'static str])],
    /// The gates that are new in this release, or whose state changes in it.
    changed_gates: &'static [(&'static str, FeatureGate)],
}

impl Release {
    /// Every supported release, oldest first.
    pub fn all() -> &'static [Release] {
        &table::ALL
    }

    /// The newest supported release.
    pub fn newest() -> &'static Release {
        let [.., newest] = &table::ALL;
        newest
    }

    /// The supported minor versions as a message names them: `1.33 to 1.37`.
    pub fn supported() -> String {
        let [oldest, .., newest] = &table::ALL;
        format!("1.{} to 1.{}", oldest.minor, newest.minor)
    }

    /// The release of this version, if it is supported.
    pub fn find(version: &Version) -> Option<&'static Release> {
        Self::all().iter().find(|release| version.series() == (1, release.minor))
    }

    /// The release of this version, or else the nearest one.
    pub fn of(version: &Version) -> &'static Release {
        Self::all().iter().find(|release| version.series() <= (1, release.minor)).unwrap_or(Self::newest())
    }

    /// The newest kubeadm of this minor version that the row follows.
    pub fn kubeadm(&self) -> Version {
        Version::new(1, self.minor, self.newest_patch)
    }

    /// The default tag of the etcd image in `version`.
    pub fn etcd_tag(version: &Version) -> &'static str {
        let release = Self::of(version);
        let reached = release.etcd_tags.iter().rfind(|(patch, _)| release.is_reached(*patch, version));
        reached.or(release.etcd_tags.first()).map_or("", |(_, tag)| tag)
    }

    /// Whether in `version` the `extraArgs` follow the default flags, and are not sorted among them.
    pub fn appends_extra_args(version: &Version) -> bool {
        let release = Self::of(version);
        release.is_reached(release.appends_extra_args_from, version)
    }

    /// Whether in `version` the API server reaches kubelets by a binding of its own, and not as an administrator.
    pub fn binds_kubelet_client(version: &Version) -> bool {
        let release = Self::of(version);
        release.is_reached(release.binds_kubelet_client_from, version)
    }

    /// Each flag that `program` no longer takes in this release, with the minor version that removed it.
    pub fn removed_flags(&self, program: &str) -> impl Iterator<Item = (&'static str, u64)> {
        self.history().flat_map(move |release| {
            let own = release.removed_flags.iter().filter(move |(name, _)| *name == program);
            own.flat_map(|(_, flags)| flags.iter().map(|flag| (*flag, release.minor)))
        })
    }

    /// The state of the gate of this name, if this release or an earlier one has it.
    pub fn feature_gate(&self, name: &str) -> Option<FeatureGate> {
        self.gate_changes().filter(|(gate, _)| *gate == name).map(|(_, state)| *state).last()
    }

    /// The names of the gates that this release or an earlier one has. Some repeat.
    pub fn gate_names(&self) -> impl Iterator<Item = &'static str> {
        self.gate_changes().map(|(name, _)| *name)
    }

    fn gate_changes(&self) -> impl Iterator<Item = &'static (&'static str, FeatureGate)> {
        self.history().flat_map(|release| release.changed_gates)
    }

    /// This release and those before it, oldest first.
    fn history(&self) -> impl Iterator<Item = &'static Release> + use<> {
        let minor = self.minor;
        Self::all().iter().filter(move |release| release.minor <= minor)
    }

    fn is_reached(&self, patch: u64, version: &Version) -> bool {
        (version.series(), version.patch()) >= ((1, self.minor), patch)
    }
}
