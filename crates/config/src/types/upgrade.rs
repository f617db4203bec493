//! What the `upgrade` commands need.

use serde::Deserialize;

use super::{PullPolicy, Timeouts};

/// The settings of the four `upgrade` commands.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct UpgradeConfiguration {
    /// Those of `upgrade apply`.
    pub apply: UpgradeSettings,
    /// Those of `upgrade diff`.
    pub diff: UpgradeSettings,
    /// Those of `upgrade node`.
    pub node: UpgradeSettings,
    /// Those of `upgrade plan`.
    pub plan: UpgradeSettings,
    /// How long waits may last.
    #[serde(default)]
    pub timeouts: Timeouts,
}

/// The settings of one `upgrade` command. A field that the command does not have is false or empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct UpgradeSettings {
    /// The version to move to, as written: it may be a label.
    pub kubernetes_version: Option<String>,
    /// Whether that may be any pre-release.
    pub allow_experimental_upgrades: bool,
    /// Whether it may be a release candidate.
    #[serde(rename = "allowRCUpgrades")]
    pub allow_rc_upgrades: bool,
    /// Whether the certificates of each replaced component are renewed.
    pub certificate_renewal: bool,
    /// How many lines a diff shows around each change.
    pub context_lines: usize,
    /// Whether to only show what would be done.
    pub dry_run: bool,
    /// Whether stacked etcd is upgraded too.
    pub etcd_upgrade: bool,
    /// Whether to go ahead without asking, and despite the skew that can be overruled.
    pub force_upgrade: bool,
    /// Checks whose failure is only a warning, as written.
    pub ignore_preflight_errors: Vec<String>,
    /// When preflight pulls an image.
    pub image_pull_policy: PullPolicy,
    /// Whether images are pulled one at a time, which takes asking for it.
    pub image_pull_serial: bool,
    /// Where this node's patches lie.
    pub patches: Option<super::Patches>,
    /// Whether to print the cluster's configuration.
    pub print_config: bool,
    /// Phases to leave out. The phase tree checks the names.
    pub skip_phases: Vec<String>,
}
