//! The copies of a cluster's keys and data that lie on a host, and which of them a reset may delete.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
};

use features::snapshot::schedule::{self, Series};
use host::{files, preflight::ASIDE};
use jiff::Timestamp;
use node::Result;
use render::paths;

/// The flag that deletes them all.
pub const FLAG: &str = "--delete-backups";
/// How the names of the backups in kubeadm's temporary directory begin.
const UPGRADE_PREFIX: &str = "kubeadm-backup-etcd-";

/// A snapshot, or a directory of old data.
#[derive(Debug, PartialEq)]
pub struct Backup {
    pub path: PathBuf,
    /// Whether kubewright made this backup of the host's current cluster. Any other may be a cluster's last copy.
    pub is_this_clusters: bool,
}

/// Where to look.
struct Places<'a> {
    snapshots: &'a Path,
    upgrades: &'a Path,
    etcd: &'a [PathBuf],
}

/// Finds the backups on this host. `etcd` lists the directories that the local member writes.
pub fn find(etcd: &[PathBuf], certificates_dir: &str) -> Result<Vec<Backup>> {
    let ca = paths::join(certificates_dir, "ca.crt");
    // On another disk the directory may be shared, and hold the snapshots of the control planes that stay.
    let device = |path: &str| host::mounts::space(path).ok().map(|space| space.device);
    let is_local = !Path::new(schedule::DIR).is_symlink() && device(schedule::DIR) == device(node::state::DIR);
    let pin = || Some(node::facts::ca_pins(&ca).ok()?.first()?.to_string());
    let recorded = node::identity::ClusterIdentity::load().ok().flatten().map(|identity| identity.snapshot_series);
    let series = recorded.or_else(pin).filter(|_| is_local);
    let places = Places { snapshots: schedule::DIR.as_ref(), upgrades: paths::TMP_DIR.as_ref(), etcd };
    places.find(series.as_deref(), ca.as_ref())
}

impl Places<'_> {
    /// A backup from before the host got `ca` is an earlier cluster's. A CA that was copied here may have an older mtime.
    fn find(&self, series: Option<&str>, ca: &Path) -> Result<Vec<Backup>> {
        let (joined, mut scheduled) = (files::changed(ca).ok().flatten(), Vec::new());
        if let Some(series) = series.map(|name| Series::new(self.snapshots, name)) {
            scheduled.extend(series.times(Timestamp::MAX)?.into_iter().map(|at| series.path(at)));
        }
        let is_recent = |path: &Path| joined.is_some() && files::modified(path) >= joined;
        let mut found = Vec::new();
        let mut add = |path, is_this_clusters| found.push(Backup { path, is_this_clusters });
        for path in files::list(self.snapshots)? {
            add(path.clone(), scheduled.contains(&path) && is_recent(&path));
        }
        for path in starting(self.upgrades, UPGRADE_PREFIX)? {
            // kubeadm's backups have no snapshot.db, only a copy of the data directory, so they never count as ours.
            add(path.clone(), is_recent(&path.join("snapshot.db")));
        }
        for directory in self.etcd {
            let beside = format!("{}.{ASIDE}", directory.file_name().unwrap_or_default().display());
            let parent = directory.parent().unwrap_or(directory);
            for path in [starting(parent, &beside)?, starting(directory, ASIDE)?].concat() {
                // Our names end in a timestamp. Any other name means that the user renamed the directory.
                let is_ours = path.as_os_str().as_encoded_bytes().ends_with(b"Z");
                add(path.clone(), is_ours && files::list(&path).is_ok_and(|all| all.iter().all(|it| is_recent(it))));
            }
        }
        found.sort_by(|one, other| one.path.cmp(&other.path));
        found.dedup();
        Ok(found)
    }
}

/// The directories in `directory` whose names start with `prefix`.
fn starting(directory: &Path, prefix: &str) -> Result<Vec<PathBuf>> {
    let mut paths = files::list(directory)?;
    paths.retain(|path| path.is_dir());
    paths.retain(|path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes())));
    Ok(paths)
}

/// Copies the keys of the extra `encryption`, without which etcd's data and its backups cannot be read.
pub fn keep_encryption_keys(certificates_dir: &str) -> Result<Option<Backup>> {
    let path = Path::new(paths::TMP_DIR)
        .join(format!("{UPGRADE_PREFIX}keys-{}", Timestamp::now().strftime("%Y-%m-%d-%H-%M-%S")));
    for name in [render::encryption::FILE, render::encryption::RETIRED_FILE] {
        if let Some(content) = files::read_optional(paths::join(certificates_dir, name))? {
            files::make_dir(&path, 0o700)?;
            files::write(path.join(name), content, files::PRIVATE)?;
        }
    }
    Ok(path.exists().then_some(Backup { path, is_this_clusters: false }))
}

/// One line for each.
pub fn list<'a>(backups: impl IntoIterator<Item = &'a Backup>) -> String {
    backups.into_iter().map(|backup| format!("\n  {}", backup.path.display())).collect()
}

impl Backup {
    /// Makes it readable by root alone.
    pub fn close(&self) -> Result {
        let directory = if self.path.starts_with(schedule::DIR) { Path::new(schedule::DIR) } else { &self.path };
        // Leave a symlink's target alone: it belongs to the user.
        if !directory.is_symlink() {
            files::make_private_dir(directory)?;
        }
        Ok(())
    }
}

/// Removes a file, a link, or a directory with all in it. It enters no mount.
pub fn remove_tree(path: &Path) -> Result {
    match files::remove(path) {
        Err(host::Error::Io { cause, .. }) if cause.kind() == ErrorKind::DirectoryNotEmpty => {
            files::empty_dir(path)?;
            Ok(files::remove(path).map(drop)?)
        }
        other => Ok(other.map(drop)?),
    }
}

/// Empties a directory, except for the backups in it.
pub fn empty_around(directory: &Path, backups: &[Backup]) -> Result {
    let holds_one = |path: &Path| backups.iter().any(|backup| backup.path.starts_with(path));
    if !holds_one(directory) {
        return Ok(files::empty_dir(directory).map(drop)?);
    }
    for entry in files::list(directory)? {
        if !holds_one(&entry) {
            remove_tree(&entry)?;
        } else if !backups.iter().any(|backup| backup.path == entry) {
            empty_around(&entry, backups)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn every_copy_is_found_and_only_this_clusters_are_claimed() {
        let root = tempfile::tempdir().unwrap();
        let write = |file: &Path, seconds_from_now| {
            files::write(file, "x", files::PRIVATE).unwrap();
            let written = Timestamp::now() + jiff::SignedDuration::from_secs(seconds_from_now);
            std::fs::File::open(file).unwrap().set_modified(written.into()).unwrap();
        };
        // As from `cp -p`.
        let (ca, no_ca) = (root.path().join("ca.crt"), root.path().join("missing"));
        write(&ca, -1000);
        let cases = [
            ("etcd/before-restore-1Z", "/db", 200, true),
            ("etcd/sub.before-restore-2Z", "/db", 200, true),
            ("etcd.before-restore-0Z", "/db", -50, false),
            ("etcd.before-restore-3Z", "/db", 200, true),
            ("etcd.before-restore-4Z.keep", "/db", 200, false),
            ("snapshots/by-hand.tar", "", 200, false),
            ("snapshots/scheduled-aa-20260101T000000Z.tar", "", -50, false),
            ("snapshots/scheduled-aa-20260102T000000Z.tar", "", 200, true),
            ("snapshots/scheduled-bb-20260102T000000Z.tar", "", 200, false),
            ("tmp/kubeadm-backup-etcd-1", "/snapshot.db", 200, true),
            ("tmp/kubeadm-backup-etcd-2", "/etcd/db", 200, false),
        ];
        let others = ["etcd/member/db", "etcd/sub/member/db", "tmp/other", "etcd.before-restore-3Z.tar"]
            .map(|name| (name, "", 200, false));
        for (name, inside, written, _) in cases.iter().chain(&others) {
            write(&root.path().join(format!("{name}{inside}")), *written);
        }
        let [snapshots, upgrades, volume, data] =
            ["snapshots", "tmp", "etcd", "etcd/sub"].map(|name| root.path().join(name));
        let places = Places { snapshots: &snapshots, upgrades: &upgrades, etcd: &[volume.clone(), data] };
        let expected =
            cases.map(|(name, _, _, is_this_clusters)| Backup { path: root.path().join(name), is_this_clusters });
        assert_eq!(places.find(Some("sha256:aa"), &ca).unwrap(), expected);
        assert!(places.find(None, &no_ca).unwrap().iter().all(|backup| !backup.is_this_clusters));

        std::fs::set_permissions(&expected[0].path, PermissionsExt::from_mode(0o755)).unwrap();
        expected[0].close().unwrap();
        assert_eq!(expected[0].path.metadata().unwrap().permissions().mode() & 0o777, 0o700);

        empty_around(&volume, &expected).unwrap();
        assert_eq!(files::list(&volume).unwrap(), [expected[0].path.clone(), expected[1].path.clone()]);
        expected.iter().for_each(|backup| remove_tree(&backup.path).unwrap());
        assert_eq!(places.find(None, &no_ca).unwrap(), []);
    }
}
