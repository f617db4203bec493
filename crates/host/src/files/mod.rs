//! Reading, writing and removing files so that a crash, a power cut or a full disk leaves the old state or the new.

mod empty;
mod export;
mod pending;

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

pub use empty::empty_dir;
pub use export::export;
pub use pending::Pending;

use crate::error::{At, optional};
use crate::{Error, Result};

/// The mode of a file that holds a secret, and of manifests and kubeconfigs.
pub const PRIVATE: u32 = 0o600;
/// The mode of a file that anyone may read.
pub const PUBLIC: u32 = 0o644;

/// Whether a call had anything to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Changed {
    /// The disk was changed.
    Yes,
    /// Everything was already as asked.
    No,
}

impl Changed {
    /// Whether the disk was changed.
    pub fn is_yes(self) -> bool {
        self == Self::Yes
    }
}

/// Makes `path` hold `content`, all at once and durably. A file that has this content is not touched.
///
/// A new file gets `mode`, and missing directories 0755, less the umask. An existing file keeps its mode, owner and ACL,
/// and a symlink is written through.
pub fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>, mode: u32) -> Result<Changed> {
    let (path, content) = (path.as_ref(), content.as_ref());
    let existing = optional(fs::metadata(path).at("write", path))?;
    if existing.is_some_and(|file| file.is_file() && file.len() == content.len() as u64)
        && read_optional(path)?.is_some_and(|found| found == content)
    {
        pending::clear_leftovers(directory_of(&pending::follow_links(path)?));
        return Ok(Changed::No);
    }
    let mut file = Pending::update(path, mode)?;
    file.append(content)?;
    file.commit().map(|()| Changed::Yes)
}

/// Reads a whole file. A pipe or a device may never end, so it is given up on after 4 MiB.
pub fn read(path: impl AsRef<Path>) -> Result<Vec<u8>> {
    if fs::metadata(&path).is_ok_and(|found| !found.is_file()) {
        return read_limited(path, 4 << 20);
    }
    fs::read(&path).at("read", path.as_ref())
}

/// Reads a whole file, or gives `None` if there is none. A file that exists and cannot be read is an error.
pub fn read_optional(path: impl AsRef<Path>) -> Result<Option<Vec<u8>>> {
    optional(read(path))
}

/// Reads a file or pipe that a user named, and gives up as soon as it exceeds `limit` bytes.
pub fn read_limited(path: impl AsRef<Path>, limit: u64) -> Result<Vec<u8>> {
    let path = path.as_ref();
    let mut content = Vec::new();
    File::open(path).and_then(|file| file.take(limit.saturating_add(1)).read_to_end(&mut content)).at("read", path)?;
    if content.len() as u64 > limit { Err(Error::TooLarge { path: path.into(), limit }) } else { Ok(content) }
}

/// Whether `path` leads to anything. Not being able to tell is an error.
pub fn exists(path: impl AsRef<Path>) -> Result<bool> {
    fs::exists(&path).at("look for", path.as_ref())
}

/// A file's mtime, if there is such a file. `mv` and `cp -p` keep an old one: see [`changed`].
pub fn modified(path: impl AsRef<Path>) -> Option<jiff::Timestamp> {
    std::fs::metadata(path).ok()?.modified().ok()?.try_into().ok()
}

/// The ctime of a file, or of a symlink to it if that is later. The content at `path` has been the same since then.
/// A missing file gives `None`.
pub fn changed(path: impl AsRef<Path>) -> Result<Option<jiff::Timestamp>> {
    let ctime = |found: fs::Metadata| {
        let since_epoch = jiff::SignedDuration::from_secs(found.ctime());
        jiff::Timestamp::from_duration(since_epoch + jiff::SignedDuration::from_nanos(found.ctime_nsec()))
            .map_err(io::Error::other)
    };
    let later = || io::Result::Ok(ctime(fs::metadata(&path)?)?.max(ctime(fs::symlink_metadata(&path)?)?));
    optional(later().at("look at", path.as_ref()))
}

/// The paths in a directory, sorted, without the temporary files of [`write()`]. A missing directory has none.
pub fn list(directory: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
    let mut paths = entries(directory.as_ref())?;
    paths.retain(|path| !pending::is_temporary(path));
    paths.sort();
    Ok(paths)
}

/// Makes a directory with `mode`, and missing parents with 0755, less the umask. An existing directory keeps its mode.
pub fn make_dir(path: impl AsRef<Path>, mode: u32) -> Result<Changed> {
    let path = path.as_ref();
    if path.is_dir() {
        return Ok(Changed::No);
    }
    let parent = directory_of(path);
    if parent != path {
        make_dir(parent, 0o755)?;
    }
    match DirBuilder::new().mode(mode).create(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists && path.is_dir() => return Ok(Changed::No),
        other => other.at("make the directory", path)?,
    }
    sync(parent).map(|()| Changed::Yes)
}

/// Triggers an inotify event for a file by setting its mode again. Its content, mode and modification time stay.
pub fn announce(path: impl AsRef<Path>) -> Result<()> {
    fs::File::open(&path)
        .and_then(|file| file.set_permissions(file.metadata()?.permissions()))
        .at("touch", path.as_ref())
}

/// Makes a directory that only its owner can enter, or makes an existing one so.
pub fn make_private_dir(path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    make_dir(path, 0o700)?;
    set_mode(path, 0o700)
}

/// Changes an existing file in place, for a container that mounts it and so would not see a new file. It is not atomic.
pub fn overwrite(path: impl AsRef<Path>, content: &[u8]) -> Result<()> {
    let write = |file: File| file.write_all_at(content, 0).and_then(|()| file.set_len(content.len() as u64));
    File::options().write(true).open(&path).and_then(write).at("write", path.as_ref())
}

/// Gives a file or directory exactly `mode`, whatever it had and whatever the umask is.
pub fn set_mode(path: impl AsRef<Path>, mode: u32) -> Result<()> {
    fs::set_permissions(&path, Permissions::from_mode(mode)).at("set the mode of", path.as_ref())
}

/// Removes a file, a symlink (not what it points to) or an empty directory, if it is there.
///
/// What killed writes have left beside it goes too, since that may be a copy of it.
pub fn remove(path: impl AsRef<Path>) -> Result<Changed> {
    let path = path.as_ref();
    pending::clear_leftovers(directory_of(path));
    let removed = match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::IsADirectory => fs::remove_dir(path),
        other => other,
    };
    match optional(removed.at("remove", path))? {
        Some(()) => sync(directory_of(path)).map(|()| Changed::Yes),
        None => Ok(Changed::No),
    }
}

/// Moves a file or directory within one file system, durably, making the parents of `to` and replacing a file there.
pub fn rename(from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
    let (from, to) = (from.as_ref(), to.as_ref());
    make_dir(directory_of(to), 0o755)?;
    let with_target =
        |error: io::Error| io::Error::new(error.kind(), format!("{error}, on the way to {}", to.display()));
    fs::rename(from, to).map_err(with_target).at("move", from)?;
    sync(directory_of(to))?;
    sync(directory_of(from))
}

/// Reads one of the kernel's text files.
pub(crate) fn read_text(path: impl AsRef<Path>) -> Result<String> {
    read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

pub(crate) fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn entries(directory: &Path) -> Result<Vec<PathBuf>> {
    let entries = optional(fs::read_dir(directory).at("list", directory))?.into_iter().flatten();
    entries.map(|entry| entry.map(|entry| entry.path()).at("list", directory)).collect()
}

fn sync(path: &Path) -> Result<()> {
    match File::open(path).and_then(|file| file.sync_all()) {
        // Some file systems, such as a virtual machine's shared directories, cannot sync a directory.
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
        other => other.at("sync", path),
    }
}
