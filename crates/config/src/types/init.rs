//! What only the first control plane needs.

use serde::{Deserialize, Serialize};

use super::{ApiEndpoint, ApiVersion, NodeRegistration, Patches, Timeouts, is_default};
use crate::{BootstrapToken, CertificateKey};

/// The settings of the node that starts a cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", tag = "kind")]
pub struct InitConfiguration {
    /// The version of the wire form.
    pub api_version: ApiVersion,
    /// Whether to only show what would be done.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dry_run: bool,
    /// The tokens to create; at least one.
    pub bootstrap_tokens: Vec<BootstrapToken>,
    /// How this host becomes a Node.
    pub node_registration: NodeRegistration,
    /// Where its API server is reached.
    #[serde(rename = "localAPIEndpoint")]
    pub local_api_endpoint: ApiEndpoint,
    /// The key for `--upload-certs`. `None` leaves it to the caller to generate one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub certificate_key: Option<CertificateKey>,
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
