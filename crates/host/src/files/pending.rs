use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::fs::{OFlags, XattrFlags, fremovexattr, fsetxattr, getxattr};
use rustix::io::Errno;

use super::{directory_of, entries, make_dir, sync};
use crate::error::{At, optional};
use crate::{Error, Result};

/// The kubelet ignores a file in its manifests directory if the name begins with a dot.
const PREFIX: &str = ".kubewright-tmp-";
const ACL: &str = "system.posix_acl_access";
const SELINUX_LABEL: &str = "security.selinux";

/// A file on its way to its path, for content too large to give to [`write()`](super::write) in one piece.
///
/// Nothing is visible at the path until [`Self::commit`]. Dropped before that, it leaves nothing behind.
#[derive(Debug)]
pub struct Pending {
    /// Locked for as long as it is open, which tells it from the leftovers of a killed process.
    file: File,
    temporary: PathBuf,
    target: PathBuf,
    /// The mode of the file that it replaces, if it is to keep that.
    kept_mode: Option<u32>,
}

impl Pending {
    /// Starts a file with `mode`, less the umask, that will replace `path` or whatever a symlink there points to.
    ///
    /// This is for an export such as a snapshot, which must not be as readable as some earlier file of its name was.
    pub fn create(path: impl AsRef<Path>, mode: u32) -> Result<Self> {
        let path = path.as_ref();
        let existing = optional(fs::metadata(path).at("write", path))?;
        if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            return Err(Error::io("write", path, io::Error::other("it is not a regular file")));
        }
        let target = follow_links(path)?;
        let directory = directory_of(&target);
        make_dir(directory, 0o755)?;
        clear_leftovers(directory);
        let (file, temporary) = create_locked(directory, mode).at("write", path)?;
        if let Some(existing) = existing
            && let Err(error) = fchown(&file, Some(existing.uid()), Some(existing.gid()))
        {
            // Only root may change a file's owner. For other users, write the file anyway.
            tracing::debug!(path = %path.display(), %error, "cannot keep the file's owner");
        }
        Ok(Self { file, temporary, target, kept_mode: None })
    }

    /// Starts the next version of `path`, which keeps the mode, ACL and SELinux label of the present one. If there is
    /// none, this is [`Self::create`].
    pub fn update(path: impl AsRef<Path>, mode: u32) -> Result<Self> {
        let path = path.as_ref();
        let Some(existing) = optional(fs::metadata(path).at("write", path))? else { return Self::create(path, mode) };
        let mut next = Self::create(path, super::PRIVATE)?;
        next.kept_mode = Some(existing.mode() & 0o7777);
        // The group bits of a file with an ACL are its mask, so the mode alone would give the group what the ACL denied.
        copy_attribute(path, &next.file, ACL).at("keep the ACL of", path)?;
        if let Err(error) = copy_attribute(path, &next.file, SELINUX_LABEL) {
            tracing::debug!(path = %path.display(), %error, "cannot keep the file's SELinux label");
        }
        Ok(next)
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
        for Self { file, target, kept_mode, .. } in &files {
            if let Some(mode) = *kept_mode {
                file.set_permissions(Permissions::from_mode(mode)).at("set the mode of", target)?;
            }
            file.sync_all().at("write", target)?;
        }
        for Self { temporary, target, .. } in &files {
            fs::rename(temporary, target).at("replace", target)?;
        }
        files.iter().try_for_each(|file| sync(directory_of(&file.target)))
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
pub(super) fn clear_leftovers(directory: &Path) {
    let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed();
    for path in entries(directory).into_iter().flatten().filter(|path| is_temporary(path)) {
        if let Ok(file) = OpenOptions::new().write(true).custom_flags(flags).open(&path)
            && file.try_lock().is_ok()
        {
            let _ = fs::remove_file(&path);
        }
    }
}

/// Where a symlink at `path` leads. Unlike `canonicalize`, this also works before the file exists.
pub(super) fn follow_links(path: &Path) -> Result<PathBuf> {
    Ok(links(path)?.pop().unwrap_or_else(|| path.to_owned()))
}

/// `path`, and each path that symlinks lead to from it.
pub(super) fn links(path: &Path) -> Result<Vec<PathBuf>> {
    const KERNEL_LIMIT: usize = 40;
    let mut chain = vec![path.to_owned()];
    while let Some(link) = chain.last().filter(|last| last.is_symlink()) {
        if chain.len() > KERNEL_LIMIT {
            return Err(Error::io("follow", path, Errno::LOOP));
        }
        chain.push(directory_of(link).join(fs::read_link(link).at("follow", link)?));
    }
    Ok(chain)
}

/// Gives `to` the extended attribute that `from` has, or none if it has none.
fn copy_attribute(from: &Path, to: &File, name: &str) -> Result<(), Errno> {
    const KERNEL_LIMIT: usize = 1 << 16;
    let mut value = vec![0; KERNEL_LIMIT];
    let copied = match getxattr(from, name, &mut value[..]) {
        Ok(length) => fsetxattr(to, name, value.get(..length).unwrap_or_default(), XattrFlags::empty()),
        Err(Errno::NODATA) => fremovexattr(to, name),
        Err(error) => Err(error),
    };
    copied.or_else(|error| if matches!(error, Errno::NODATA | Errno::NOTSUP) { Ok(()) } else { Err(error) })
}

fn create_locked(directory: &Path, mode: u32) -> io::Result<(File, PathBuf)> {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    loop {
        let path = directory.join(format!("{PREFIX}{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed)));
        let file = match OpenOptions::new().write(true).create_new(true).mode(mode).open(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => continue,
            other => other?,
        };
        // Where the file system has no locks, nobody can take this file for a leftover either.
        let _ = file.lock();
        // Another writer may have removed the file as a leftover before we locked it.
        if file.metadata()?.nlink() > 0 {
            return Ok((file, path));
        }
    }
}
