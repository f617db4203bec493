//! What a joining node needs.

use serde::{Deserialize, Serialize};

use super::{ApiEndpoint, ApiVersion, NodeRegistration, Patches, Timeouts, is_default};
use crate::{CertificateKey, Endpoint, Token};

/// The settings of a node that joins a cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", tag = "kind")]
pub struct JoinConfiguration {
    /// The version of the wire form.
    pub api_version: ApiVersion,
    /// Whether to only show what would be done.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dry_run: bool,
    /// How this host becomes a Node.
    pub node_registration: NodeRegistration,
    /// Where the cluster's CA is written.
    pub ca_cert_path: String,
    /// How the cluster is found and trusted.
    pub discovery: Discovery,
    /// Set if this node is to be a control plane.
    #[serde(default, skip_serializing_if = "is_default")]
    pub control_plane: Option<JoinControlPlane>,
    /// Phases to leave out. The phase tree checks the names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skip_phases: Vec<String>,
    /// Patches for what this node runs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub patches: Option<Patches>,
    /// How long waits may last.
    #[serde(default)]
    pub timeouts: Timeouts,
}

/// What a joining control plane needs beyond a worker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JoinControlPlane {
    /// Where its API server is reached.
    #[serde(rename = "localAPIEndpoint")]
    pub local_api_endpoint: ApiEndpoint,
    /// The key of the uploaded certificates. With none they must be on the host already.
    #[serde(default, skip_serializing_if = "is_default")]
    pub certificate_key: Option<CertificateKey>,
}

/// How a joining node finds the cluster, and proves itself to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Discovery {
    /// Where the cluster's address and CA come from.
    #[serde(flatten)]
    pub method: DiscoveryMethod,
    /// The kubelet's first credential. `None` only with a file, which must then hold one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tls_bootstrap_token: Option<Token>,
}

/// Where a joining node gets the cluster's address and CA.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DiscoveryMethod {
    /// From `cluster-info`, signed with a token.
    BootstrapToken(BootstrapTokenDiscovery),
    /// From a kubeconfig.
    File(FileDiscovery),
}

/// Discovery through `cluster-info`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BootstrapTokenDiscovery {
    /// The token whose signature is checked.
    pub token: Token,
    /// Whom to ask. It has a port.
    pub api_server_endpoint: Endpoint,
    /// Pins of the form `sha256:HEX`, of which the CA must match one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ca_cert_hashes: Vec<String>,
    /// Whether having no pin is allowed.
    #[serde(rename = "unsafeSkipCAVerification", default, skip_serializing_if = "is_default")]
    pub unsafe_skip_ca_verification: bool,
}

/// Discovery through a kubeconfig.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FileDiscovery {
    /// A path or an `https://` URL. Whether it exists is left to the caller.
    pub kube_config_path: String,
}
