//! The kubeconfigs of a control plane, and the file format.

mod file;

use config::{ClusterConfiguration, gates};
pub use file::{CertificateUser, Credentials, Kubeconfig, Source};
use pki::CertSpec;

use crate::{
    Node, Result,
    certificates::{CLUSTER_ADMINS_GROUP, client},
    paths,
};

/// Whose kubeconfig it is. The cluster's CA signs the client certificate of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Identity {
    /// An administrator by RBAC.
    Admin,
    /// An administrator whom RBAC does not bind.
    SuperAdmin,
    /// The kubelet of the first control plane. Any other gets its certificate by TLS bootstrap.
    Kubelet,
    /// kube-controller-manager.
    ControllerManager,
    /// kube-scheduler.
    Scheduler,
}

impl Identity {
    /// In the order of kubeadm's phases.
    pub const ALL: [Self; 5] = [Self::Admin, Self::SuperAdmin, Self::Kubelet, Self::ControllerManager, Self::Scheduler];

    /// The name of its phase, such as `super-admin`.
    pub fn name(self) -> &'static str {
        self.file_name().trim_end_matches(".conf")
    }

    /// Such as `super-admin.conf`.
    pub fn file_name(self) -> &'static str {
        self.path().trim_start_matches(paths::KUBERNETES_DIR).trim_start_matches('/')
    }

    /// Its usual path.
    pub fn path(self) -> &'static str {
        match self {
            Self::Admin => paths::ADMIN_CONF,
            Self::SuperAdmin => paths::SUPER_ADMIN_CONF,
            Self::Kubelet => paths::KUBELET_CONF,
            Self::ControllerManager => paths::CONTROLLER_MANAGER_CONF,
            Self::Scheduler => paths::SCHEDULER_CONF,
        }
    }

    /// Who uses it, as the words after "Generate a kubeconfig file for".
    pub fn description(self) -> &'static str {
        match self {
            Self::Admin => "the admin to use and for kubeadm itself",
            Self::SuperAdmin => "the super-admin",
            Self::Kubelet => "the kubelet to use *only* for cluster bootstrapping purposes",
            Self::ControllerManager => "the controller manager to use",
            Self::Scheduler => "the scheduler to use",
        }
    }

    /// Its client certificate. The common name is also the user's name in the file.
    pub fn spec(self, node: &Node) -> CertSpec {
        match self {
            Self::Admin => client("kubernetes-admin", Some(CLUSTER_ADMINS_GROUP)),
            Self::SuperAdmin => client("kubernetes-super-admin", Some("system:masters")),
            Self::Kubelet => client(&format!("system:node:{}", node.name), Some("system:nodes")),
            Self::ControllerManager => client("system:kube-controller-manager", None),
            Self::Scheduler => client("system:kube-scheduler", None),
        }
    }

    /// The URL that it names. A control plane's components use its own API server, which is never older than they are.
    pub fn server(self, cluster: &ClusterConfiguration, node: &Node) -> Result<String> {
        let local_kubelet =
            node.local_api_endpoint.is_some() && cluster.feature_gate(gates::CONTROL_PLANE_KUBELET_LOCAL_MODE);
        match self {
            Self::ControllerManager | Self::Scheduler => node.local_url(),
            Self::Kubelet if local_kubelet => node.local_url(),
            Self::Admin | Self::SuperAdmin | Self::Kubelet => node.cluster_url(cluster),
        }
    }

    /// The whole file, around a certificate that was issued for [`Self::spec`].
    pub fn kubeconfig(
        self,
        cluster: &ClusterConfiguration,
        node: &Node,
        ca_pem: &[u8],
        credentials: Credentials<'_>,
    ) -> Result<Kubeconfig> {
        let (server, user) = (self.server(cluster, node)?, self.spec(node).common_name);
        Ok(Kubeconfig::new(cluster.release(), &cluster.cluster_name, &server, ca_pem, &user, credentials))
    }
}
