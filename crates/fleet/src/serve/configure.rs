//! The files that the workstation sends, and `reconfigure` with them. If that fails, the old files come back.

use std::path::{Path, PathBuf};

use base64::prelude::*;
use cluster::Deadline;
use config::{Timeouts, yaml};
use host::files;
use node::{
    Failure, Report, Result,
    engine::{self, LocalNode},
    etcd::EtcdConnection,
    manifest::Manifest,
};
use render::{encryption, paths, pods::Component};

use super::child::Child;
use crate::protocol::{File, PATCHES_DIR, Settings};

/// A file that was written or removed, with what it held before.
pub struct Replaced {
    pub path: String,
    before: Option<Vec<u8>>,
}

pub async fn run(settings: &Settings, wanted: &[File], documents: Option<String>, report: &dyn Report) -> Result {
    let mut replaced = write(wanted)?;
    let reconfigure = || Child::installed(&["reconfigure", "--yes"]).ignoring(settings);
    let patches = new_patches(settings);
    let Err(mut failure) = reconfigure().flag("patches", patches).config(documents).run(report).await else {
        return Ok(());
    };
    if let Ok(Some(path)) = key_in_use(&replaced, report).await {
        // The API server may have kept its new manifest, which can name files that did not exist before.
        replaced.retain(|file| file.path != path && file.before.is_some());
        failure = failure.line(format!("the new {path} stays, as the API server may have written with its first key"));
    }
    if replaced.is_empty() {
        return Err(failure);
    }
    report.say("putting the old files back");
    for Replaced { path, before } in &replaced {
        match before {
            Some(content) => files::write(path, content, files::PRIVATE)?,
            None => files::remove(path)?,
        };
    }
    let revive = async {
        // This ends the back-off of a component that the new file made exit.
        node::kubelet::restart()?;
        if node::pods::local_api_server().is_some() {
            let api = node::pods::local_client(paths::ADMIN_CONF).await?;
            let timeout = Timeouts::default().control_plane_component_health_check.as_std();
            Deadline::after(timeout).retry(async || api.text("/readyz").await, |_| true).await?;
        }
        // This restarts the components that had taken the new files.
        reconfigure().run(report).await
    };
    Err(match revive.await {
        Ok(_) => failure.line("the old files were put back, and the node runs with them"),
        Err(again) => failure.line(format!("the old files were put back, but: {again}")),
    })
}

/// The path of a replaced EncryptionConfiguration, if the old one may not read all that the API server writes or wrote.
async fn key_in_use(replaced: &[Replaced], report: &dyn Report) -> Result<Option<String>> {
    let Some(path) = Manifest::read(Component::ApiServer)?.as_ref().and_then(encryption_config) else {
        return Ok(None);
    };
    let Some(Replaced { before, .. }) = replaced.iter().find(|file| file.path == path) else { return Ok(None) };
    let (old, new) = (before.as_deref().unwrap_or_default(), files::read(&path)?);
    if encryption::reads_new_writes(old, &new) {
        return Ok(None);
    }
    // No API server has run with a file that does not parse.
    let Ok(new) = yaml::from_slice(&new) else { return Ok(None) };
    let old = yaml::from_slice(old).unwrap_or_default();
    let has_written = async { EtcdConnection::from_this_host()?.unreadable_key(&old, &new).await };
    // If etcd does not answer, the file stays: the old one could leave Secrets unreadable.
    let is_needed = serves_with(&path, report).await == Ok(true) || has_written.await != Ok(None);
    Ok(is_needed.then_some(path))
}

/// Whether this host's API server answers, and has read the file at `path` as it is now.
async fn serves_with(path: &str, report: &dyn Report) -> Result<bool> {
    node::pods::local_client(paths::ADMIN_CONF).await?.text("/version").await?;
    let node = node::inputs::read()?;
    let observed =
        engine::observe(&LocalNode::new(&node, None, paths::ADMIN_CONF, Timeouts::default(), report)).await?;
    Ok(!observed.services.values().flat_map(|found| &found.inputs).any(|input| input.path == path && input.is_stale))
}

/// The host's path of the API server's EncryptionConfiguration.
fn encryption_config(server: &Manifest) -> Option<String> {
    node::etcd::on_host(&server.pod, server.flag(encryption::FLAG)?)
}

/// The directory for `--patches`, unless the node has recorded just those patches.
pub fn new_patches(settings: &Settings) -> Option<String> {
    let emptied = || Path::new(PATCHES_DIR).is_dir().then(|| PATCHES_DIR.to_owned());
    let directory = settings.patches.clone().or_else(emptied)?;
    let recorded = node::inputs::read().map(|node| node.patches);
    (node::facts::read_patches(&directory, &node::Silent) != recorded).then_some(directory)
}

/// The patches of an earlier run that are not among `wanted`.
pub fn old_patches(is_wanted: impl Fn(&str) -> bool) -> Result<Vec<String>> {
    let (mut found, mut directories) = (Vec::new(), vec![PathBuf::from(PATCHES_DIR)]);
    while let Some(directory) = directories.pop() {
        let (inner, plain): (Vec<_>, Vec<_>) =
            files::list(directory)?.into_iter().partition(|it| it.is_dir() && !it.is_symlink());
        directories.extend(inner);
        found.extend(plain.iter().map(|path| path.to_string_lossy().into_owned()).filter(|path| !is_wanted(path)));
    }
    Ok(found)
}

/// Writes the files that differ, and leaves a copy of each old one beside kubeadm's backups.
pub fn write(wanted: &[File]) -> Result<Vec<Replaced>> {
    let mut changes = Vec::new();
    for file in wanted {
        let (content, before) = (BASE64_STANDARD.decode(&file.base64)?, files::read_optional(&file.path)?);
        if before.as_ref() != Some(&content) {
            before.as_ref().map_or(Ok(()), |before| refuse_loss(&file.path, before, &content))?;
            changes.push((Replaced { path: file.path.clone(), before }, Some((content, file.mode))));
        }
    }
    for path in old_patches(|path| wanted.iter().any(|file| file.path == path))? {
        changes.push((Replaced { before: files::read_optional(&path)?, path }, None));
    }
    let backups =
        format!("{}/kubewright-backup-files-{}", paths::TMP_DIR, jiff::Timestamp::now().strftime("%Y-%m-%d-%H-%M-%S"));
    for (Replaced { path, before }, next) in &changes {
        if let Some(before) = before {
            files::make_dir(&backups, 0o700)?;
            files::write(format!("{backups}{path}"), before, files::PRIVATE)?;
        }
        match next {
            Some((content, mode)) => files::write(path, content, *mode)?,
            None => files::remove(path)?,
        };
    }
    Ok(changes.into_iter().map(|(replaced, _)| replaced).collect())
}

/// Refuses to replace a key that a running control plane depends on.
fn refuse_loss(path: &str, before: &[u8], next: &[u8]) -> Result {
    let Some(server) = Manifest::read(Component::ApiServer)? else { return Ok(()) };
    let in_pki =
        |name: &&str| server.host_path("k8s-certs").is_some_and(|directory| paths::join(directory, name) == path);
    if ["ca.key", "sa.key", "front-proxy-ca.key", "etcd/ca.key"].iter().any(in_pki) {
        return Err(Failure::new(format!(
            "{path} is one of the cluster's keys, and the file has another; it was not replaced"
        )));
    } else if encryption_config(&server).as_deref() == Some(path) && !encryption::reads_new_writes(next, before) {
        return Err(Failure::new(format!(
            "the new {path} lacks the key that Secrets are written with; it was not replaced"
        ))
        .line("put the new key first, write every Secret again, and only then take the old key out"));
    }
    Ok(())
}
