//! The programs that the engine configures and restarts.

use std::fmt;

use host::files::{PRIVATE, PUBLIC};
use render::{paths, pods::Component};
use serde::{Deserialize, Serialize};

use crate::pki::Renewable;

/// The kubelet or a static pod. A service sorts after the services that it depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Service {
    /// The kubelet.
    Kubelet,
    /// A control-plane component.
    #[serde(untagged)]
    Pod(Component),
}

impl Service {
    /// The stacked etcd member.
    pub const ETCD: Self = Self::Pod(Component::Etcd);
    /// The API server.
    pub const API_SERVER: Self = Self::Pod(Component::ApiServer);

    /// Every service, in order.
    pub const ALL: [Self; 5] = [
        Self::Kubelet,
        Self::ETCD,
        Self::API_SERVER,
        Self::Pod(Component::ControllerManager),
        Self::Pod(Component::Scheduler),
    ];

    /// The program's name, such as `kube-scheduler`.
    pub fn name(self) -> &'static str {
        if let Self::Pod(component) = self { component.name() } else { "kubelet" }
    }

    /// The path of its document: the manifest, or the kubelet's `config.yaml`.
    pub fn path(self) -> String {
        if let Self::Pod(component) = self { component.manifest_path() } else { paths::KUBELET_CONFIG.to_owned() }
    }

    pub(super) fn mode(self) -> u32 {
        if self == Self::Kubelet { PUBLIC } else { PRIVATE }
    }

    /// The certificates and kubeconfigs that an upgrade renews with it.
    pub(super) fn credentials(self) -> impl Iterator<Item = Renewable> {
        let names: &[&str] = match self {
            Self::Kubelet => &[],
            Self::Pod(Component::Etcd) => &["etcd-server", "etcd-peer", "etcd-healthcheck-client"],
            Self::Pod(Component::ApiServer) => &[
                "apiserver",
                "apiserver-kubelet-client",
                "front-proxy-client",
                "apiserver-etcd-client",
                "admin.conf",
                "super-admin.conf",
            ],
            Self::Pod(Component::ControllerManager) => &["controller-manager.conf"],
            Self::Pod(Component::Scheduler) => &["scheduler.conf"],
        };
        Renewable::all().into_iter().filter(|leaf| names.contains(&leaf.name()))
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Kubelet { "the kubelet" } else { self.name() })
    }
}
