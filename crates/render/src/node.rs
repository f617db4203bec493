//! The inputs that belong to one node.

use std::{collections::BTreeMap, fmt};

use config::{ApiEndpoint, Arg, ClusterConfiguration, Duration, Endpoint, NodeRegistration, Taint, Timeouts};
use serde::{Deserialize, Serialize};

use crate::{Error, Result, patches::Patches};

/// Everything besides the cluster's configuration that decides what a node runs. The node keeps a record of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    /// The Node's name.
    pub name: String,
    /// The container runtime's endpoint.
    pub cri_socket: String,
    /// The Node's taints.
    pub taints: Vec<Taint>,
    /// Flags for the kubelet.
    pub kubelet_extra_args: Vec<Arg>,
    /// Where this node's API server is reached. A worker has none.
    #[serde(rename = "localAPIEndpoint")]
    pub local_api_endpoint: Option<ApiEndpoint>,
    /// How long a static pod has to start: `timeouts.controlPlaneComponentHealthCheck`.
    pub start_timeout: Duration,
    /// The content of its patch directory.
    pub patches: Patches,
    /// What the host was found to have.
    pub host: HostFacts,
}

impl Node {
    /// A control plane if it has a `local_api_endpoint`, or else a worker. It has the default `start_timeout`.
    pub fn new(
        registration: &NodeRegistration,
        local_api_endpoint: Option<ApiEndpoint>,
        patches: Patches,
        host: HostFacts,
    ) -> Self {
        Self {
            name: registration.name.clone(),
            cri_socket: registration.cri_socket.clone(),
            taints: registration.taints.clone(),
            kubelet_extra_args: registration.kubelet_extra_args.clone(),
            local_api_endpoint,
            start_timeout: Timeouts::default().control_plane_component_health_check,
            patches,
            host,
        }
    }

    /// The local API endpoint, which a worker lacks.
    pub fn api_endpoint(&self) -> Result<ApiEndpoint> {
        self.local_api_endpoint.ok_or_else(|| Error::NotControlPlane { node: self.name.clone() })
    }

    /// The URL of this node's own API server.
    pub fn local_url(&self) -> Result<String> {
        Ok(Endpoint::from(self.api_endpoint()?.socket_addr()).url())
    }

    /// The URL that the cluster is known by: `controlPlaneEndpoint`, or this node's API server if there is none.
    pub fn cluster_url(&self, cluster: &ClusterConfiguration) -> Result<String> {
        let port = self.local_api_endpoint.map_or(ApiEndpoint::DEFAULT_PORT, |endpoint| endpoint.bind_port);
        match &cluster.control_plane_endpoint {
            Some(endpoint) => Ok(endpoint.with_default_port(port).url()),
            None => self.local_url(),
        }
    }

    /// The name under which the kubelet registers, which `--hostname-override` among its flags decides.
    pub fn registered_name(&self) -> String {
        Arg::last(&self.kubelet_extra_args, "hostname-override").unwrap_or(&self.name).trim().to_lowercase()
    }
}

/// What the caller found on the host.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HostFacts {
    /// The kernel's host name.
    pub host_name: String,
    /// Those of [`crate::paths::EXTRA_CA_DIRS`] that exist.
    pub extra_ca_dirs: Vec<String>,
    /// See [`Self::proxy_variables`].
    pub proxy_env: BTreeMap<String, String>,
    /// Whether the `systemd-resolved` unit is active or starting.
    pub systemd_resolved: bool,
}

impl HostFacts {
    /// The variables of an environment that the control plane and kube-proxy inherit.
    pub fn proxy_variables(environment: impl IntoIterator<Item = (String, String)>) -> BTreeMap<String, String> {
        let inherited = |(name, value): &(String, String)| name.to_lowercase().ends_with("_proxy") && !value.is_empty();
        environment.into_iter().filter(inherited).collect()
    }
}

impl fmt::Debug for HostFacts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostFacts")
            .field("host_name", &self.host_name)
            .field("extra_ca_dirs", &self.extra_ca_dirs)
            // A proxy's URL may hold a password.
            .field("proxy_env", &self.proxy_env.keys())
            .field("systemd_resolved", &self.systemd_resolved)
            .finish()
    }
}
