//! The snapshots that the agent takes: their names, when the next is due, and which to delete.

use std::path::{Path, PathBuf};

use host::files;
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use node::Result;

use super::room::{self, Spare};

/// The directory of scheduled snapshots.
pub const DIR: &str = "/var/lib/kubewright/snapshots";
/// What the name of an encrypted snapshot ends in.
pub const ENCRYPTED: &str = ".age";
const TIME: &str = "%Y%m%dT%H%M%SZ";

/// The scheduled snapshots of one cluster in one directory. No other file there is ever touched.
pub struct Series {
    directory: PathBuf,
    prefix: String,
}

impl Series {
    /// The series with this name, which comes from the cluster's identity.
    pub fn new(directory: impl AsRef<Path>, name: &str) -> Self {
        let cluster: String =
            name.trim_start_matches("sha256:").chars().filter(char::is_ascii_alphanumeric).take(12).collect();
        Self { directory: directory.as_ref().to_owned(), prefix: format!("scheduled-{cluster}-") }
    }

    /// The path of the one that was taken at this time, or else for one that is taken then and not encrypted.
    pub fn path(&self, at: Timestamp) -> PathBuf {
        Some(self.new_path(at, true)).filter(|path| path.exists()).unwrap_or_else(|| self.new_path(at, false))
    }

    /// The path for one that is taken at this time.
    pub fn new_path(&self, at: Timestamp, encrypted: bool) -> PathBuf {
        self.directory.join(self.name(at, "", encrypted))
    }

    /// A snapshot's file name. Control planes may copy to one place, so there `suffix` tells whose it is.
    pub fn name(&self, at: Timestamp, suffix: &str, encrypted: bool) -> String {
        format!("{}{}{suffix}.tar{}", self.prefix, at.strftime(TIME), if encrypted { ENCRYPTED } else { "" })
    }

    /// When the snapshot with this file name was taken, if it is of this series and has this `suffix`.
    pub fn time_of(&self, name: &str, suffix: &str) -> Option<Timestamp> {
        let text = name.strip_prefix(&self.prefix)?.split(['-', '.']).next()?;
        let at = TimeZone::UTC.to_timestamp(DateTime::strptime(TIME, text).ok()?).ok()?;
        (self.name(at, suffix, name.ends_with(ENCRYPTED)) == name).then_some(at)
    }

    /// When each snapshot was taken, oldest first. Times after `now` come from a wrong clock, and are ignored.
    pub fn times(&self, now: Timestamp) -> Result<Vec<Timestamp>> {
        let time = |path: &PathBuf| self.time_of(path.file_name()?.to_str()?, "").filter(|at| *at <= now);
        let mut times = Vec::from_iter(files::list(&self.directory)?.iter().filter_map(time));
        times.dedup();
        Ok(times)
    }

    /// Deletes the oldest snapshots until `size` more bytes leave enough disk space for etcd and the kubelet.
    pub fn make_room(&self, size: u64, now: Timestamp) -> Result {
        self.free(room::shortfall(&self.directory, size, Spare::EtcdAndKubelet)?, size, now)
    }

    /// Deletes the oldest until `missing` bytes are free. Keeps the newest, and deletes none if that is not enough.
    fn free(&self, mut missing: u64, size: u64, now: Timestamp) -> Result {
        let mut times = self.times(now)?;
        times.pop();
        let mut doomed = Vec::new();
        for path in times.into_iter().map(|at| self.path(at)) {
            if missing > 0 {
                missing = missing.saturating_sub(path.metadata().map_or(0, |file| file.len()));
                doomed.push(path);
            }
        }
        if missing > 0 {
            return Err(room::too_full(&self.directory, size, missing));
        }
        for path in doomed {
            files::remove(&path)?;
            tracing::warn!("deleted {} early, as its disk is nearly full", path.display());
        }
        Ok(())
    }

    /// Deletes all but the newest `keep`, and never the newest.
    pub fn prune(&self, keep: u32, now: Timestamp) -> Result {
        for at in self.times(now)?.into_iter().rev().skip(keep.max(1).try_into()?) {
            files::remove(self.path(at))?;
        }
        Ok(())
    }
}

/// Whether a scheduled snapshot is encrypted.
pub fn is_encrypted(path: &Path) -> bool {
    path.to_string_lossy().ends_with(ENCRYPTED)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_clusters_older_snapshots_are_pruned() {
        let directory = tempfile::tempdir().unwrap();
        let [ours, earlier] = ["sha256:aa", "sha256:bb"].map(|pin| Series::new(directory.path(), pin));
        let hour = |hours: i64| Timestamp::from_second(hours * 3600).unwrap();
        let renamed = ours.path(hour(1)).with_extension("tar.keep");
        let spared = [earlier.path(hour(1)), ours.path(hour(99)), renamed, directory.path().join("by-hand.tar")];
        for path in (1..=4).map(|at| ours.path(hour(at))).chain(spared.clone()) {
            files::write(path, "", files::PRIVATE).unwrap();
        }
        ours.prune(2, hour(5)).unwrap();
        assert_eq!(ours.times(hour(5)).unwrap(), [hour(3), hour(4)]);
        ours.prune(0, hour(5)).unwrap();
        assert_eq!(ours.times(hour(5)).unwrap(), [hour(4)]);
        assert!(spared.iter().all(|path| path.exists()));
    }

    #[test]
    fn the_oldest_make_room_but_only_if_that_helps() {
        let directory = tempfile::tempdir().unwrap();
        let series = Series::new(directory.path(), "sha256:aa");
        let hour = |hours: i64| Timestamp::from_second(hours * 3600).unwrap();
        for at in 1..=4 {
            files::write(series.path(hour(at)), [0; 100], files::PRIVATE).unwrap();
        }
        for (missing, fits, left) in
            [(0, true, 1..=4), (301, false, 1..=4), (101, true, 3..=4), (100, true, 4..=4), (1, false, 4..=4)]
        {
            assert_eq!(series.free(missing, 100, hour(5)).is_ok(), fits, "{missing}");
            assert_eq!(series.times(hour(5)).unwrap(), left.map(hour).collect::<Vec<_>>(), "{missing}");
        }
    }
}
