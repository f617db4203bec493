//! What `reset` needs.

use serde::{Deserialize, Serialize};

use super::{ApiVersion, Timeouts, is_default};
use crate::text::words;

/// The settings of `reset`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", tag = "kind")]
pub struct ResetConfiguration {
    /// The version of the wire form.
    pub api_version: ApiVersion,
    /// Whether to only show what would be done.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dry_run: bool,
    /// Whether `/etc/kubernetes/tmp` is emptied too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cleanup_tmp_dir: bool,
    /// The PKI directory to empty.
    pub certificates_dir: String,
    /// The container runtime's endpoint, always with `unix://`.
    pub cri_socket: String,
    /// Whether to go ahead without asking.
    #[serde(default, skip_serializing_if = "is_default")]
    pub force: bool,
    /// Checks whose failure is only a warning, as written.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignore_preflight_errors: Vec<String>,
    /// Phases to leave out. The phase tree checks the names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skip_phases: Vec<String>,
    /// How the kubelet's mounts are undone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unmount_flags: Vec<UnmountFlag>,
    /// How long waits may last.
    #[serde(default)]
    pub timeouts: Timeouts,
}

words! {
    /// A flag of `umount2`.
    UnmountFlag {
        Force = "MNT_FORCE",
        Detach = "MNT_DETACH",
        Expire = "MNT_EXPIRE",
        NoFollow = "UMOUNT_NOFOLLOW",
    }
}
