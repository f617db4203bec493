//! Backups: etcd's database by itself, or in one file with all that a control plane needs to serve it again.

mod archive;
mod database;
mod referred;
pub mod schedule;

use std::{collections::BTreeMap, path::Path};

pub use archive::Snapshot;
use cluster::{Api, stored::Stored};
use config::{ClusterConfiguration, Extras};
use host::files::{PRIVATE, Pending};
use jiff::Timestamp;
use render::Node;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Failure, Report, Result,
    etcd::{Reach, Seat},
};

/// What a snapshot says of itself.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Contents {
    /// When it was taken.
    pub created: Timestamp,
    /// The control plane that it was taken on.
    pub node: Node,
    /// The cluster's configuration.
    pub cluster: ClusterConfiguration,
    /// The cluster's KubeletConfiguration.
    pub kubelet: Value,
    /// The cluster's extras.
    pub extras: Extras,
    /// Where etcd's members reached each other.
    pub peer_urls: Vec<String>,
}

/// A host's file in a snapshot.
#[derive(Clone, PartialEq, Eq)]
pub struct SavedFile {
    /// Its permission bits.
    pub mode: u32,
    /// What it holds.
    pub content: Vec<u8>,
}

/// Files by their absolute paths.
pub type SavedFiles = BTreeMap<String, SavedFile>;

/// The cluster's configuration or, where the API does not answer, what the agent last saw of it.
pub async fn configuration(api: Option<&Api>) -> Result<Stored> {
    let cause = match api {
        Some(api) => match Stored::fetch(api).await {
            Ok(stored) => return Ok(stored),
            Err(error) => error.to_string(),
        },
        None => "no API server answers".to_owned(),
    };
    let settings = crate::agent::Settings::load()
        .map_err(|_| Failure::new(format!("the cluster's configuration cannot be read: {cause}")))?;
    Ok(Stored { cluster: settings.cluster, kubelet: crate::kubelet::config()?, extras: settings.extras })
}

/// Saves etcd's database, the PKI, the configuration and the files that the control plane reads. Needs no quorum.
pub async fn save(path: &Path, Stored { cluster, kubelet, extras }: Stored, report: &dyn Report) -> Result {
    let (reach, node) = (Reach::from_this_host()?, crate::this_node::control_plane()?);
    let members = reach.etcd.members(&reach.endpoints).await?;
    let peer_urls = members.into_iter().flat_map(|member| member.peer_urls).collect();
    let files = referred::gather(&cluster, &node, report)?;
    let contents = Contents { created: Timestamp::now(), node, cluster, kubelet, extras, peer_urls };
    let download = reach.etcd.snapshot(source(&reach, report).await?).await?;
    archive::write(path, &contents, &files, download).await
}

/// Saves a verified snapshot of this host's member, in etcd's own format.
pub async fn save_etcd(seat: &Seat, path: &Path) -> Result {
    let download = seat.client()?.snapshot(seat.endpoints.first().map_or("", String::as_str)).await?;
    let mut file = Pending::create(path, PRIVATE)?;
    database::receive(download, &mut file).await?;
    Ok(file.commit()?)
}

/// The first member that follows a leader, since one that is cut off may be far behind.
async fn source<'a>(reach: &'a Reach, report: &dyn Report) -> Result<&'a str> {
    let mut leaderless = None;
    for endpoint in &reach.endpoints {
        match reach.etcd.status(endpoint).await {
            Ok(status) if status.leader != 0 => return Ok(endpoint),
            Ok(_) => leaderless = leaderless.or(Some(endpoint.as_str())),
            Err(_) => {}
        }
    }
    let endpoint = leaderless.ok_or_else(|| Failure::new("no etcd member answers"))?;
    report.warn(&format!("[snapshot] WARNING: etcd has no leader, so {endpoint} may lack the last writes"));
    Ok(endpoint)
}
