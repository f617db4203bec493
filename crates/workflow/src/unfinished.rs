//! What an unfinished `reset` or restore leaves on a host. Other commands have to respect both.

use std::path::Path;

use features::snapshot::superseded::{self, RESTORE_RECORD};
use node::{Failure, Result, etcd::Directories, manifest::Manifest};
use render::{paths, pods::Component};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Program;

pub const RESET_RECORD: &str = "reset.json";
/// The staging directory. It is inside the directory being replaced, which may be a separate disk, so that the swap is
/// a rename.
pub const STAGING: &str = ".restoring";

/// Marks a reset that has begun deleting, and keeps etcd's paths for a rerun after the manifest is gone.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResetRecord {
    pub etcd_data_dir: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub etcd_directories: Option<Directories>,
}

impl ResetRecord {
    /// A damaged one must not make a host impossible to reset.
    pub fn load() -> Self {
        node::state::load(RESET_RECORD).ok().flatten().unwrap_or_default()
    }
}

/// Present while a restore is unfinished.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RestoreRecord {
    /// Whether the host was no control plane before.
    pub new_host: bool,
    /// etcd's manifest, which is away while the data is exchanged: with no data, etcd would start an empty cluster.
    pub etcd: Value,
    /// The snapshot whose data has been put in place. It may have been written to since.
    pub restored: Option<String>,
}

/// Fails if a reset was interrupted, and something of the old node is still there.
pub fn refuse_unfinished_reset(program: Program) -> Result {
    let Some(record) = node::state::load::<ResetRecord>(RESET_RECORD)? else { return Ok(()) };
    let remains =
        [paths::KUBELET_CONF, paths::KUBELET_CONFIG, paths::CA_CERT].iter().any(|file| Path::new(file).exists());
    if remains || record.etcd_data_dir.is_some_and(|directory| node::etcd::has_data(&directory)) {
        return Err(Failure::new("a reset of this host was begun and not finished")
            .line(format!("run '{program} reset' again")));
    }
    node::state::remove(RESET_RECORD)
}

/// etcd's manifest, if an unfinished restore removed it, or the agent did after a restore on another node.
pub fn removed_manifest() -> Option<Manifest> {
    match node::state::load::<RestoreRecord>(RESTORE_RECORD).ok().flatten() {
        Some(record) => Some(Manifest::of(Component::Etcd, &record.etcd)),
        None => superseded::stopped_manifest().ok()?,
    }
}
