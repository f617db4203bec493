//! What `init`, `join` and `reset` have in common.

use std::net::{IpAddr, SocketAddr};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Arg, is_default};
use crate::{Duration, text::words};

/// How a host becomes a Node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeRegistration {
    /// The Node's name.
    pub name: String,
    /// The container runtime's endpoint, always with `unix://`.
    pub cri_socket: String,
    /// The Node's taints. Where none were written, a control plane has [`Taint::control_plane`].
    #[serde(default)]
    pub taints: Vec<Taint>,
    /// Flags for the kubelet's environment file.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kubelet_extra_args: Vec<Arg>,
    /// Checks whose failure is only a warning, as written.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignore_preflight_errors: Vec<String>,
    /// When preflight pulls an image.
    pub image_pull_policy: PullPolicy,
    /// Whether images are pulled one at a time.
    pub image_pull_serial: bool,
}

words! {
    /// When an image is pulled.
    #[derive(Default)]
    PullPolicy {
        Always = "Always",
        #[default]
        IfNotPresent = "IfNotPresent",
        Never = "Never",
    }
}

/// A core/v1 taint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Taint {
    /// Its key.
    pub key: String,
    /// Its value.
    #[serde(default, skip_serializing_if = "is_default")]
    pub value: String,
    /// What it does to pods that do not tolerate it.
    pub effect: TaintEffect,
    /// When a `NoExecute` taint was added.
    #[serde(default, skip_serializing_if = "is_default")]
    pub time_added: Option<Timestamp>,
}

impl Taint {
    /// The taint that keeps ordinary pods off a control plane.
    pub fn control_plane() -> Self {
        Self {
            key: "node-role.kubernetes.io/control-plane".to_owned(),
            value: String::new(),
            effect: TaintEffect::NoSchedule,
            time_added: None,
        }
    }
}

words! {
    /// What a taint does.
    TaintEffect {
        NoSchedule = "NoSchedule",
        PreferNoSchedule = "PreferNoSchedule",
        NoExecute = "NoExecute",
    }
}

/// Where this node's API server is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ApiEndpoint {
    /// The address that it advertises.
    pub advertise_address: IpAddr,
    /// The port that it listens on.
    pub bind_port: u16,
}

impl ApiEndpoint {
    /// The default of `bindPort`.
    pub const DEFAULT_PORT: u16 = 6443;

    /// The address with the port.
    pub fn socket_addr(&self) -> SocketAddr {
        SocketAddr::new(self.advertise_address, self.bind_port)
    }
}

/// Where the patches of this node lie.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Patches {
    /// The directory of patch files.
    pub directory: String,
}

/// How long each kind of wait may last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Timeouts {
    /// For a control-plane component to be healthy.
    pub control_plane_component_health_check: Duration,
    /// For the kubelet to be healthy.
    pub kubelet_health_check: Duration,
    /// For one API call, with its retries.
    #[serde(rename = "kubernetesAPICall")]
    pub kubernetes_api_call: Duration,
    /// For one etcd call, with its retries.
    #[serde(rename = "etcdAPICall")]
    pub etcd_api_call: Duration,
    /// For the kubelet to get its certificate.
    pub tls_bootstrap: Duration,
    /// For a joining node to find and trust the cluster.
    pub discovery: Duration,
    /// For a replaced static pod to come up.
    pub upgrade_manifests: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        let minutes = |minutes: i64| Duration::from_secs(minutes * 60);
        Self {
            control_plane_component_health_check: minutes(4),
            kubelet_health_check: minutes(4),
            kubernetes_api_call: minutes(1),
            etcd_api_call: minutes(2),
            tls_bootstrap: minutes(5),
            discovery: minutes(5),
            upgrade_manifests: minutes(5),
        }
    }
}
