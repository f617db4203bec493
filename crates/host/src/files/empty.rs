use std::ffi::{CStr, OsStr};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, Dir, Mode, OFlags, fsync, open, openat, unlinkat};
use rustix::io::Errno;

use super::Changed;
use crate::error::{At, optional};
use crate::{Error, Result};

/// A pod can nest directories without end, and each level costs a stack frame and a file descriptor.
const MAX_DEPTH: usize = 512;
const DIRECTORY: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// Removes everything in a directory, and keeps the directory. A missing directory is empty already.
///
/// `path` itself may be a symlink or a mount point, as data directories often are. Within it no symlink is followed and
/// no mount is entered, since either may lead to a volume's data. What can be removed is; the first failure is returned.
pub fn empty_dir(path: impl AsRef<Path>) -> Result<Changed> {
    let path = path.as_ref();
    let Some(directory) = optional(open(path, DIRECTORY, Mode::empty()).at("empty", path))? else {
        return Ok(Changed::No);
    };
    let changed = empty(&directory, path, 0)?;
    if changed.is_yes() {
        fsync(&directory).at("sync", path)?;
    }
    Ok(changed)
}

fn empty(directory: &OwnedFd, path: &Path, depth: usize) -> Result<Changed> {
    if depth > MAX_DEPTH {
        return Err(Error::io("empty", path, std::io::Error::other("its directories are nested too deeply")));
    }
    let entries = Dir::read_from(directory).and_then(Iterator::collect::<Result<Vec<_>, _>>).at("list", path)?;
    let mut outcome = Ok(Changed::No);
    for name in entries.iter().map(|entry| entry.file_name()).filter(|name| ![c".", c".."].contains(name)) {
        let removed = remove(directory, name, &path.join(OsStr::from_bytes(name.to_bytes())), depth);
        outcome = outcome.and(removed).map(|()| Changed::Yes);
    }
    outcome
}

fn remove(directory: &OwnedFd, name: &CStr, path: &Path, depth: usize) -> Result<()> {
    let mut removed = unlinkat(directory, name, AtFlags::empty());
    if removed == Err(Errno::ISDIR) {
        removed = unlinkat(directory, name, AtFlags::REMOVEDIR);
    }
    // The kernel says "busy" of a mount point before it says "not empty". Comparing devices would miss a bind mount.
    if removed == Err(Errno::NOTEMPTY) {
        let inner = openat(directory, name, DIRECTORY | OFlags::NOFOLLOW, Mode::empty()).at("empty", path)?;
        empty(&inner, path, depth + 1)?;
        removed = unlinkat(directory, name, AtFlags::REMOVEDIR);
    }
    match removed {
        Err(Errno::NOENT) => Ok(()),
        Err(Errno::BUSY) => Err(Error::Mounted { path: path.into() }),
        other => other.at("remove", path),
    }
}
