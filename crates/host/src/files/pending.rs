use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::{entries, folder_of, make_dir, sync};
use crate::error::{At, optional};
use crate::{Error, Result};

/// The kubelet ignores a file in its manifests folder if the name begins with a dot.
const PREFIX: &str = ".kubewright-tmp-";

/// A file on its way to its path, for content too large to give to [`write()`](super::write) in one piece.
///
/// Nothing is visible at the path until [`Self::commit`]. Dropped before that, it leaves nothing behind.
#[derive(Debug)]
pub struct Pending {
    /// Locked for as long as it is open, which tells it from the leftovers of a killed process.
    file: File,
    temporary: PathBuf,
    target: PathBuf,
    mode: u32,
}

impl Pending {
    /// Starts a file that will replace `path`, or whatever a symlink there points to.
    pub fn create(path: impl AsRef<Path>, mode: u32) -> Result<Self> {
        let path = path.as_ref();
        let existing = optional(fs::metadata(path).at("write", path))?;
        if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            return Err(Error::io("write", path, io::Error::other("it is not a regular file")));
        }
        let target = follow_links(path)?;
        let folder = folder_of(&target);
        make_dir(folder, 0o755)?;
        clear_leftovers(folder);
        let (file, temporary) = create_locked(folder).at("write", path)?;
        if let Some(existing) = existing
            && let Err(error) = fchown(&file, Some(existing.uid()), Some(existing.gid()))
        {
            // Only root may give a file away, and anyone else is better served by the file than by an error.
            tracing::debug!(path = %path.display(), %error, "cannot keep the file's owner");
        }
        Ok(Self { file, temporary, target, mode })
    }

    /// Adds to the content.
    pub fn append(&mut self, content: &[u8]) -> Result<()> {
        self.file.write_all(content).at("write", &self.target)
    }

    /// Puts the file in its place, durably.
    pub fn commit(self) -> Result<()> {
        Self::commit_together(vec![self])
    }

    /// Commits files that belong together: all are on disk before any is put in place, and then one follows the other.
    pub fn commit_together(files: Vec<Self>) -> Result<()> {
        for Self { file, target, mode, .. } in &files {
            file.set_permissions(Permissions::from_mode(*mode)).at("set the mode of", target)?;
            file.sync_all().at("write", target)?;
        }
        for Self { temporary, target, .. } in &files {
            fs::rename(temporary, target).at("replace", target)?;
        }
        files.iter().try_for_each(|file| sync(folder_of(&file.target)))
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        // After a commit there is nothing to remove. After a failure here, the next write clears it.
        let _ = fs::remove_file(&self.temporary);
    }
}

pub(super) fn is_temporary(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(PREFIX.as_bytes()))
}

/// Removes the temporary files that no living process is writing. One that cannot be removed harms no write.
pub(super) fn clear_leftovers(folder: &Path) {
    let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed();
    for path in entries(folder).into_iter().flatten().filter(|path| is_temporary(path)) {
        if let Ok(file) = OpenOptions::new().write(true).custom_flags(flags).open(&path)
            && file.try_lock().is_ok()
        {
            let _ = fs::remove_file(&path);
        }
    }
}

/// Where a symlink at `path` leads. Unlike `canonicalize`, this also works before the file exists.
pub(super) fn follow_links(path: &Path) -> Result<PathBuf> {
    const KERNEL_LIMIT: usize = 40;
    let mut current = path.to_owned();
    for _ in 0..KERNEL_LIMIT {
        if !current.is_symlink() {
            return Ok(current);
        }
        current = folder_of(&current).join(fs::read_link(&current).at("follow", &current)?);
    }
    Err(Error::io("follow", path, Errno::LOOP))
}

fn create_locked(folder: &Path) -> io::Result<(File, PathBuf)> {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    loop {
        let path = folder.join(format!("{PREFIX}{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed)));
        let file = match OpenOptions::new().write(true).create_new(true).mode(super::PRIVATE).open(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => continue,
            other => other?,
        };
        // Where the file system has no locks, nobody can take this file for a leftover either.
        let _ = file.lock();
        // Until it was locked, another writer could have.
        if file.metadata()?.nlink() > 0 {
            return Ok((file, path));
        }
    }
}
