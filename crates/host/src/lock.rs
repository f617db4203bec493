//! The lock that keeps two runs on one host apart. The kernel releases it however its holder ends.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use crate::Result;
use crate::error::{At, optional};
use crate::files;

/// The lock, held until this is dropped.
#[derive(Debug)]
#[must_use = "the lock is released when this is dropped"]
pub struct Lock(File);

/// What came of [`try_acquire`].
#[derive(Debug)]
#[must_use]
pub enum Attempt {
    /// The lock is ours.
    Acquired(Lock),
    /// Another holds it.
    Held {
        /// The holder's process id, unless it has yet to write it down.
        pid: Option<u32>,
    },
}

/// Takes the lock at `path` if it is free, making the file and its directory as needed.
pub fn try_acquire(path: impl AsRef<Path>) -> Result<Attempt> {
    let path = path.as_ref();
    loop {
        let file = open(path)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::Error(error)) => return Err(error).at("lock", path),
            Err(TryLockError::WouldBlock) => {
                let pid = std::io::read_to_string(file).ok().and_then(|text| text.trim().parse().ok());
                return Ok(Attempt::Held { pid });
            }
        }
        if let Some(lock) = claim(file, path)? {
            return Ok(Attempt::Acquired(lock));
        }
    }
}

/// Takes the lock at `path`, blocking the thread for as long as another holds it.
pub fn acquire(path: impl AsRef<Path>) -> Result<Lock> {
    let path = path.as_ref();
    loop {
        let file = open(path)?;
        file.lock().at("lock", path)?;
        if let Some(lock) = claim(file, path)? {
            return Ok(lock);
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = self.0.set_len(0);
        // Closing alone would leave the lock with a child that another thread has forked and not yet executed.
        let _ = self.0.unlock();
    }
}

fn open(path: &Path) -> Result<File> {
    files::make_dir(files::directory_of(path), 0o700)?;
    OpenOptions::new()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .mode(files::PRIVATE)
        .open(path)
        .at("open", path)
}

/// Gives `None` if the last holder removed the file, since a lock on that one keeps nobody out.
fn claim(file: File, path: &Path) -> Result<Option<Lock>> {
    let ours = file.metadata().at("lock", path)?;
    let current = optional(fs::metadata(path).at("lock", path))?;
    if current.is_none_or(|current| (current.dev(), current.ino()) != (ours.dev(), ours.ino())) {
        return Ok(None);
    }
    // The PID is only informational, and a full disk must not keep `reset` from running.
    let _ = file.set_len(0).and_then(|()| file.write_all_at(format!("{}\n", std::process::id()).as_bytes(), 0));
    Ok(Some(Lock(file)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_taker_is_told_who_holds_it() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("run/lock");
        let lock = acquire(&path).unwrap();
        assert!(matches!(try_acquire(&path).unwrap(), Attempt::Held { pid } if pid == Some(std::process::id())));
        drop(lock);
        assert!(matches!(try_acquire(&path).unwrap(), Attempt::Acquired(_)));
    }

    #[test]
    fn a_waiter_does_not_settle_for_a_removed_file() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("lock");
        let waiter = open(&path).unwrap();
        files::remove(&path).unwrap();
        let _lock = acquire(&path).unwrap();
        assert!(claim(waiter, &path).unwrap().is_none());
    }
}
