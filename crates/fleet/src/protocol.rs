//! What a workstation and a host say to each other: one JSON object on each line.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::Duration,
};

use config::{ClusterConfiguration, Rollout, Version};
use features::serving::Name;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use workflow::Setup;

use crate::marks::{Marks, Wanted};

/// Both ends are one build, unless a bundle supplies the binary for another architecture.
pub const VERSION: u32 = 1;
/// A host that hears nothing for this long takes the connection for lost, and releases its lock.
pub const SILENCE: Duration = Duration::from_secs(60);

/// A host's first line.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    pub protocol: u32,
    /// Random, and the same over every connection to this host until it reboots. Clones share a machine id.
    pub identity: String,
}

/// A request on the wire. [`Request::Upload`] is followed by its bytes.
#[derive(Serialize, Deserialize)]
pub struct Call {
    pub id: u64,
    pub request: Request,
}

/// What a host says about the call with the id beside it.
#[derive(Serialize, Deserialize)]
pub enum Reply {
    Progress(String),
    Notice(String),
    Done(Result<Value, String>),
}

/// It has no `Debug`, since documents and files hold secrets.
#[derive(Clone, Serialize, Deserialize)]
pub enum Request {
    /// Waits until no other run has the host. The lock ends with the connection.
    Lock {
        holder: String,
    },
    /// Gives a [`HostState`]. `files` has each wanted file's digest.
    Inspect {
        settings: Settings,
        files: BTreeMap<String, String>,
    },
    /// Puts a file where later requests find it by `name`.
    Upload {
        name: String,
        size: u64,
    },
    /// Writes `files`, and sees to every [`Need`].
    Prepare {
        settings: Settings,
        files: Vec<File>,
        kubelet: Option<Version>,
        pause: String,
    },
    /// Gives those of `images` that the runtime lacks.
    MissingImages {
        settings: Settings,
        images: Vec<String>,
    },
    /// Imports an uploaded archive.
    ImportImages {
        settings: Settings,
        name: String,
    },
    PullImages {
        settings: Settings,
        images: Vec<String>,
    },
    /// Runs `init` or `join` with these documents.
    SetUp {
        command: Setup,
        documents: String,
    },
    /// Writes `files`, and runs `reconfigure`. With `documents`, that changes the cluster's configuration.
    Configure {
        settings: Settings,
        files: Vec<File>,
        documents: Option<String>,
    },
    Upgrade {
        settings: Settings,
        version: Version,
        part: UpgradePart,
    },
    /// Downloads the kubelet's package.
    FetchKubelet {
        version: Version,
    },
    /// Switches to the uploaded or fetched kubelet, and back if the Node is not Ready within `timeout`.
    SwitchKubelet {
        settings: Settings,
        version: Version,
        timeout: Duration,
    },
    Doctor,
    /// Runs `doctor --profile cis`.
    Audit,
    /// Runs `rotate`, and gives its [`workflow::rotate::Progress`].
    Rotate(workflow::rotate::Options),
    /// Waits until this host's kube-proxy has heard of a [`Request::TouchEndpoints`].
    AwaitProxy,
    /// Runs `node change-address`. `others` has the old and new addresses of the other control planes that have moved.
    ChangeAddress {
        own: Option<IpAddr>,
        others: BTreeMap<IpAddr, IpAddr>,
    },
    /// Stops this host's control plane for good. Its data stays.
    StopControlPlane,
    /// Restores the uploaded snapshot on this host, or with `validate` only finds out whether it can.
    Restore {
        validate: bool,
        settings: Settings,
        name: Option<String>,
        address: Option<IpAddr>,
    },
    /// Moves the data of a stopped etcd member to where `reset` keeps it.
    SetDataAside,
    Reset {
        settings: Settings,
        ends_cluster: bool,
    },

    // The rest is for a control plane, which asks the cluster as its administrator.
    /// Gives a [`ClusterState`].
    Survey {
        documents: Option<String>,
        manifests: Vec<Value>,
    },
    /// Gives [`Credentials`].
    CreateCredentials {
        control_plane: bool,
    },
    DeleteCredentials,
    TouchEndpoints,
    Declare(BTreeMap<String, BTreeSet<Name>>),
    Mark(BTreeMap<String, Wanted>),
    ApplyManifests {
        objects: Vec<Value>,
        timeout: Duration,
    },
    /// With `has_network`, a Node that only lacks a pod network is waited for too.
    AwaitReady {
        nodes: Vec<String>,
        timeout: Duration,
        has_network: bool,
    },
    Drain {
        node: String,
        timeout: Duration,
        force: bool,
    },
    Uncordon {
        node: String,
    },
    /// Runs `node remove`. Unless the host `was_reset`, that refuses a node which still answers.
    RemoveNode {
        node: String,
        was_reset: bool,
    },
    Kubeconfig,
}

/// What the file says about every host.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Settings {
    pub cri_socket: Option<String>,
    pub ignored_checks: Vec<String>,
    /// The directory of patches on the host.
    pub patches: Option<String>,
    /// The file's UpgradeConfiguration.
    pub upgrade: Option<String>,
    pub forwards_ipv6: bool,
    pub keeps_swap: bool,
    pub uses_cgroupfs: bool,
}

/// A file for a host.
#[derive(Clone, Serialize, Deserialize)]
pub struct File {
    pub path: String,
    pub mode: u32,
    pub base64: String,
}

/// Where a host keeps the patches that the workstation sends. No other file is kept there.
pub const PATCHES_DIR: &str = "/etc/kubernetes/fleet-patches";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum UpgradePart {
    /// `upgrade apply`, without the add-ons.
    First,
    /// `upgrade node`, without the add-ons.
    Further,
    /// The add-ons, and whatever an interrupted `upgrade apply` left out.
    Last,
}

/// A host as it is.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HostState {
    /// Its Node's name, or else its host name.
    pub name: String,
    pub addresses: Vec<IpAddr>,
    /// The addresses from which a kubelet without `--node-ip` chooses.
    pub default_addresses: Vec<IpAddr>,
    pub kubelet: Option<Version>,
    pub kubelet_is_packaged: bool,
    pub needs: Vec<Need>,
    /// The files that are missing or differ, and the patches that are no longer wanted.
    pub changed_files: Vec<String>,
    pub node: Option<Membership>,
}

/// What is wrong with a host, apart from its kubelet's version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Need {
    Kubewright,
    Swap,
    Modules,
    Sysctls,
    Containerd,
    RuntimeSettings,
    CniPlugins,
    KubeletUnit,
}

/// A host's place in a cluster.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Membership {
    pub unfinished: Option<Setup>,
    pub control_plane: bool,
    /// Those of its CAs, and of the CAs that it knows its cluster to have had.
    pub ca_pins: Vec<String>,
    /// Tells clusters that share a CA apart. It is unknown while the API is down.
    pub cluster_uid: Option<String>,
    /// The version of its API server.
    pub version: Option<Version>,
    /// Whether an `upgrade` or `reconfigure` was interrupted.
    pub interrupted: bool,
    /// The address that it was set up with, if the host no longer has that, or a change of it is unfinished.
    pub lost_address: Option<IpAddr>,
    /// What `reconfigure` would do.
    pub pending: Vec<String>,
    /// Why that is unknown.
    pub problem: Option<String>,
}

/// A cluster as it is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterState {
    pub configuration: ClusterConfiguration,
    /// Whether a rolling upgrade has begun and not ended.
    pub upgrading: bool,
    pub nodes: BTreeMap<String, NodeState>,
    /// The members of a stacked etcd.
    pub etcd: Vec<EtcdMember>,
    /// What has been declared to the approver, if the cluster has or is to get one.
    pub declared: Option<BTreeMap<String, BTreeSet<Name>>>,
    /// How the file differs from the stored configuration, or why the cluster cannot take it.
    pub changes: Result<Vec<String>, String>,
    /// The objects of the manifests that are missing or differ.
    pub manifests: Vec<String>,
    /// Whether an interrupted run has left [`Credentials`] behind.
    pub has_credentials: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NodeState {
    pub control_plane: bool,
    pub ready: bool,
    pub cordoned: bool,
    pub cordoned_by_us: bool,
    pub kubelet: Option<Version>,
    pub addresses: BTreeSet<Name>,
    pub marks: Marks,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EtcdMember {
    pub name: String,
    pub learner: bool,
    pub answers: bool,
}

/// What a host needs to join.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Credentials {
    pub endpoint: String,
    pub token: String,
    pub ca_pins: Vec<String>,
    pub certificate_key: Option<String>,
}

impl Request {
    pub fn drain(node: &str, rollout: &Rollout) -> Self {
        Self::Drain { node: node.to_owned(), timeout: rollout.drain_timeout.as_std(), force: rollout.force }
    }

    /// Whether the host finishes it, or rolls it back, even if the connection is lost.
    pub fn outlasts_connection(&self) -> bool {
        matches!(
            self,
            Self::Prepare { .. }
                | Self::SetUp { .. }
                | Self::Configure { .. }
                | Self::Upgrade { .. }
                | Self::SwitchKubelet { .. }
                | Self::ChangeAddress { .. }
                | Self::Rotate(_)
                | Self::Restore { .. }
                | Self::Reset { .. }
                | Self::CreateCredentials { .. }
                | Self::RemoveNode { .. }
        )
    }
}

impl Need {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Kubewright => "install kubewright",
            Self::Swap => "turn swap off",
            Self::Modules => "load kernel modules",
            Self::Sysctls => "set sysctls",
            Self::Containerd => "install containerd",
            Self::RuntimeSettings => "configure and start containerd",
            Self::CniPlugins => "install the CNI plugins",
            Self::KubeletUnit => "set up kubelet.service",
        }
    }
}
