//! Backups: etcd's database by itself, or in one file with all that a control plane needs to serve it again.

mod archive;
mod database;
pub mod fetch;
pub(crate) mod job;
mod output;
pub mod place;
mod referred;
pub mod room;
mod s3;
pub mod schedule;
pub mod superseded;
pub mod tarball;

use std::{collections::BTreeMap, path::Path};

use cluster::{Api, etcd::Download, stored::Stored};
use config::{ClusterConfiguration, Extras};
use jiff::Timestamp;
use node::{
    Failure, Report, Result,
    etcd::{EtcdConnection, LocalEtcdMember},
};
use render::Node;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use archive::Snapshot;
pub use output::Output;

/// What a snapshot says of itself.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Contents {
    /// When it was taken.
    pub created: Timestamp,
    /// The control plane that it was taken on.
    pub node: Node,
    /// The cluster's id, if that control plane knew it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<String>,
    /// The cluster's configuration.
    pub cluster: ClusterConfiguration,
    /// The cluster's KubeletConfiguration.
    pub kubelet: Value,
    /// The cluster's extras.
    pub extras: Extras,
    /// Where etcd's members reached each other.
    pub peer_urls: Vec<String>,
    /// What the control plane reads and the snapshot lacks, each with the reason.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<String>,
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
        .ok_or_else(|| Failure::new(format!("the cluster's configuration cannot be read: {cause}")))?;
    Ok(Stored {
        cluster: settings.cluster,
        kubelet: node::kubelet::config()?,
        extras: settings.extras,
        retired: Vec::new(),
    })
}

/// A snapshot whose size is known, and of which nothing is written yet.
pub struct Prepared {
    contents: Contents,
    files: SavedFiles,
    download: Download,
}

impl Prepared {
    /// Gathers the PKI, the configuration and the files that the control plane reads, and asks etcd for its database.
    /// Needs no quorum.
    pub async fn new(Stored { cluster, kubelet, extras, .. }: Stored, report: &dyn Report) -> Result<Self> {
        let (connection, node) = (EtcdConnection::from_this_host()?, node::inputs::control_plane()?);
        let members = connection.etcd.members(&connection.endpoints).await?;
        let peer_urls = members.into_iter().flat_map(|member| member.peer_urls).collect();
        let referred::Gathered { files, left_out } = referred::gather(&cluster, &node)?;
        let cluster_id = node::identity::ClusterIdentity::load()?.and_then(|identity| identity.id);
        let contents =
            Contents { created: Timestamp::now(), node, cluster_id, cluster, kubelet, extras, peer_urls, left_out };
        let download = connection.etcd.snapshot(source(&connection, report).await?).await?;
        Ok(Self { contents, files, download })
    }

    /// About how many bytes it takes.
    pub fn size(&self) -> u64 {
        let files =
            self.files.iter().map(|(path, file)| archive::entry_size(Path::new(path), file.content.len() as u64));
        self.download.database_size.saturating_add(files.sum())
    }

    /// Writes the snapshot, even if files are missing from it. The inner error names those files.
    pub async fn save(self, output: Output) -> Result<Result> {
        output.path().map_or(Ok(()), |path| room::require(path, self.size()))?;
        let name = output.name();
        archive::write(output, &self.contents, &self.files, self.download).await?;
        if self.contents.left_out.is_empty() {
            return Ok(Ok(()));
        }
        Ok(Err(Failure::new(format!("the snapshot in {name} is saved, but lacks files that the control plane mounts"))
            .lines(self.contents.left_out.iter().map(|what| format!("it lacks {what}")))
            .line("mount only the files that the component needs, and save again")))
    }
}

/// Saves a verified snapshot of this host's member to a file, in etcd's own format.
pub async fn save_etcd(local_member: &LocalEtcdMember, path: &Path) -> Result {
    write_etcd(local_member, Output::file(path)?).await
}

/// [`save_etcd`] to any output.
pub async fn write_etcd(local_member: &LocalEtcdMember, mut output: Output) -> Result {
    let download = local_member.client()?.snapshot(local_member.client_url()).await?;
    output.path().map_or(Ok(()), |path| room::require(path, download.database_size))?;
    database::receive(download, &mut output).await?;
    output.commit()
}

/// The first member that follows a leader, since one that is cut off may be far behind.
async fn source<'a>(connection: &'a EtcdConnection, report: &dyn Report) -> Result<&'a str> {
    let mut leaderless = None;
    for endpoint in &connection.endpoints {
        match connection.etcd.status(endpoint).await {
            Ok(status) if status.leader != 0 => return Ok(endpoint),
            Ok(_) => leaderless = leaderless.or(Some(endpoint.as_str())),
            Err(_) => {}
        }
    }
    let endpoint = leaderless.ok_or_else(|| Failure::new("no etcd member answers"))?;
    report.warn(&format!("[snapshot] WARNING: etcd has no leader, so {endpoint} may lack the last writes"));
    Ok(endpoint)
}
