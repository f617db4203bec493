//! Making a data directory of a snapshot with etcd's own tool, and exchanging it for the old one.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use features::snapshot::{Snapshot, room};
use host::{cri::Runtime, files, preflight::ASIDE};
use jiff::Timestamp;
use node::{Failure, Report, Result, etcd::Directories, manifest::Manifest};

use super::Tool;
use crate::unfinished::STAGING;

const MEMBER: &str = "member";
/// Raises the revision, so that clients never see one twice. The snapshot's age in milliseconds is added, which keeps a
/// second restore of the same snapshot ahead of the first.
const REVISION_BUMP: u128 = 1_000_000_000;

/// A member's complete data that is not in use yet. Dropped, it is deleted.
pub struct Staged {
    data_dir: PathBuf,
    /// Where the write-ahead log belongs, if that is outside `member`.
    wal_dir: Option<PathBuf>,
    /// The directories that staging has made. One that stayed empty would fail a later preflight check.
    made: BTreeSet<PathBuf>,
}

/// Makes the data of the member that `etcd` describes.
pub async fn stage(
    snapshot: &Snapshot,
    etcd: &Manifest,
    tool: &Tool,
    runtime: &Runtime,
    report: &dyn Report,
) -> Result<Staged> {
    let directories = Directories::of(etcd)?;
    let mut staged = Staged::begin(directories.data.as_ref())?;
    let staging = staged.data_dir.join(STAGING);
    // The old member is still running on this disk.
    room::require(&staged.data_dir, snapshot.database_size().saturating_mul(2))?;
    let database = staging.join("snapshot.db");
    snapshot.extract_database(&database)?;

    let own = |flag| format!("--{flag}={}", etcd.flag(flag).unwrap_or_default());
    let age = Timestamp::now().duration_since(snapshot.created()).unsigned_abs().as_millis();
    let arguments = [
        "snapshot".to_owned(),
        "restore".to_owned(),
        database.display().to_string(),
        format!("--data-dir={}/data", staging.display()),
        own("name"),
        own("initial-cluster"),
        own("initial-advertise-peer-urls"),
        // A new token gives a new cluster id, so an old member that comes back is not accepted as a peer.
        format!("--initial-cluster-token=restored-{}", u64::from_le_bytes(pki::random()?)),
        format!("--bump-revision={}", REVISION_BUMP + age),
        "--mark-compacted".to_owned(),
    ];
    let _busy = report.busy("Restoring etcd's data");
    tool.run(etcd.image(), &arguments, &staging, runtime, report).await?;
    if !files::exists(staged.member().join("snap/db"))? {
        return Err(Failure::new("the restoring program succeeded, but made no data directory"));
    }
    if let Some(wal_dir) = directories.wal {
        staged.move_log(wal_dir.into())?;
    }
    Ok(staged)
}

impl Staged {
    fn begin(data_dir: &Path) -> Result<Self> {
        let mut staged = Self { data_dir: data_dir.into(), wal_dir: None, made: BTreeSet::new() };
        staged.make_staging(data_dir)?;
        Ok(staged)
    }

    fn make_staging(&mut self, directory: &Path) -> Result<PathBuf> {
        self.made.extend(directory.ancestors().take_while(|it| !it.exists() && !it.is_symlink()).map(PathBuf::from));
        let staging = directory.join(STAGING);
        files::make_dir(directory, 0o700)?;
        files::make_private_dir(&staging)?;
        files::empty_dir(&staging)?;
        Ok(staging)
    }

    /// Takes the new log to the disk of `--wal-dir`.
    fn move_log(&mut self, wal_dir: PathBuf) -> Result {
        let log = self.member().join("wal");
        if let Ok(inside) = wal_dir.strip_prefix(self.data_dir.join(MEMBER)) {
            return Ok(files::rename(log, self.member().join(inside))?);
        }
        self.wal_dir = Some(wal_dir.clone());
        let staging = self.make_staging(&wal_dir)?;
        for file in files::list(&log)? {
            files::write(staging.join(file.file_name().unwrap_or_default()), files::read(&file)?, files::PRIVATE)?;
            files::remove(&file)?;
        }
        Ok(files::remove(log).map(drop)?)
    }

    /// Moves the old data aside, and this into its place. etcd must not be running, or able to start.
    pub fn put_in_place(self, report: &dyn Report) -> Result {
        move_old_data(&self.data_dir, self.wal_dir.as_deref(), report)?;
        if let Some(wal_dir) = &self.wal_dir {
            move_into(wal_dir, &files::list(wal_dir.join(STAGING))?)?;
        }
        Ok(files::rename(self.member(), self.data_dir.join(MEMBER))?)
    }

    fn member(&self) -> PathBuf {
        self.data_dir.join(STAGING).join("data").join(MEMBER)
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        // The staging directories hold only copies, and the next restore clears any leftovers.
        for staging in self.wal_dir.iter().chain([&self.data_dir]).map(|dir| dir.join(STAGING)) {
            files::empty_dir(&staging).and_then(|_| files::remove(&staging)).ok();
        }
        // This fails for a directory that now has data.
        self.made.iter().rev().for_each(|directory| drop(files::remove(directory)));
    }
}

/// Moves the data of a member that a restore on another host has replaced to where `reset` keeps it. That data may be
/// newer than the snapshot, and the only copy.
pub fn set_aside(report: &dyn Report) -> Result {
    let Some(manifest) = features::snapshot::superseded::stopped_manifest()? else { return Ok(()) };
    let Directories { data, wal, .. } = Directories::of(&manifest)?;
    move_old_data(data.as_ref(), wal.as_deref().map(Path::new), report)
}

fn move_old_data(data_dir: &Path, wal_dir: Option<&Path>, report: &dyn Report) -> Result {
    let (label, member) = (format!("{ASIDE}{}", Timestamp::now().strftime("%Y%m%dT%H%M%SZ")), data_dir.join(MEMBER));
    if files::exists(&member)? {
        let aside = move_aside(data_dir, &[member], &label)?;
        report.say(&format!("[restore] The old data is now in {}", aside.display()));
    }
    let Some(wal_dir) = wal_dir else { return Ok(()) };
    let old = Vec::from_iter(files::list(wal_dir)?.into_iter().filter(|path| path.is_file()));
    if !old.is_empty() {
        let aside = move_aside(wal_dir, &old, &label)?;
        report.say(&format!("[restore] The old write-ahead log is now in {}", aside.display()));
    }
    Ok(())
}

/// Moves `entries` out of `directory`: beside it or, as a rename cannot leave a disk, into a directory within it.
fn move_aside(directory: &Path, entries: &[PathBuf], label: &str) -> Result<PathBuf> {
    let (first, rest) = entries.split_at(entries.len().min(1));
    let mut aside = directory.with_added_extension(label);
    if move_into(&aside, first).is_err() {
        files::remove(&aside).ok();
        aside = directory.join(label);
        move_into(&aside, first)?;
    }
    move_into(&aside, rest).map(|()| aside)
}

fn move_into(directory: &Path, entries: &[PathBuf]) -> Result {
    files::make_dir(directory, 0o700)?;
    Ok(entries
        .iter()
        .try_for_each(|entry| files::rename(entry, directory.join(entry.file_name().unwrap_or_default())))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_that_is_not_used_leaves_no_directory() {
        let root = tempfile::tempdir().unwrap();
        let mut staged = Staged::begin(&root.path().join("etcd/data")).unwrap();
        files::write(staged.member().join("wal/0-0.wal"), "new", files::PRIVATE).unwrap();
        staged.move_log(root.path().join("etcd/wal")).unwrap();
        drop(staged);
        assert_eq!(files::list(root.path()).unwrap(), Vec::<PathBuf>::new());
        assert!(root.path().exists());
    }

    #[test]
    fn the_log_is_exchanged_with_the_database_wherever_it_lies() {
        for wal in ["fast/wal", "etcd/wal", "etcd/member/log"] {
            let root = tempfile::tempdir().unwrap();
            let [data_dir, wal_dir] = ["etcd", wal].map(|name| root.path().join(name));
            let write = |path: PathBuf, text| files::write(path, text, files::PRIVATE).unwrap();
            write(data_dir.join("member/snap/db"), "old");
            write(wal_dir.join("0-0.wal"), "old");
            write(wal_dir.join("1-9.wal"), "old");

            let mut staged = Staged::begin(&data_dir).unwrap();
            write(staged.member().join("snap/db"), "new");
            write(staged.member().join("wal/0-0.wal"), "new");
            staged.move_log(wal_dir.clone()).unwrap();
            staged.put_in_place(&node::Silent).unwrap();

            assert_eq!(files::list(&wal_dir).unwrap(), [wal_dir.join("0-0.wal")], "{wal}");
            for file in [data_dir.join("member/snap/db"), wal_dir.join("0-0.wal")] {
                assert_eq!(files::read(file).unwrap(), b"new", "{wal}");
            }
            let holding_old = host::command::output("grep", &["-rl", "old", root.path().to_str().unwrap()]).unwrap();
            assert_eq!(holding_old.lines().filter(|path| path.contains(ASIDE)).count(), 3, "{holding_old}");
        }
    }
}
