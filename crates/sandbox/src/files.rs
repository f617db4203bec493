//! File operations whose errors name their path.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::error::At;
use crate::{OWNER, Result, tool};

/// Writes a file that anyone may read, whole or not at all, and the directories above it.
pub fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    write_with_mode(path, content.as_ref(), 0o644)
}

/// Like [`write`], for a file that only its owner may read.
pub fn write_secret(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    write_with_mode(path, content.as_ref(), 0o600)
}

fn write_with_mode(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    create_parent(path)?;
    let partial = path.with_added_extension("partial");
    let file = OpenOptions::new().write(true).create(true).truncate(true).mode(mode).open(&partial);
    file.and_then(|mut file| file.write_all(content)).and_then(|()| fs::rename(&partial, path)).at("write", path)
}

/// The text of a file, if there is one.
pub fn read(path: &Path) -> Result<Option<String>> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some).at("read", path),
    }
}

pub fn create_dir(path: &Path) -> Result<()> {
    fs::create_dir_all(path).at("create", path)
}

fn create_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), create_dir)
}

pub fn copy(from: &Path, to: &Path) -> Result<()> {
    create_parent(to)?;
    fs::copy(from, to).map(drop).at("copy a file to", to)
}

pub fn make_executable(path: &Path) -> Result<()> {
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).at("set the mode of", path)
}

pub fn symlink(target: impl AsRef<Path>, link: &Path) -> Result<()> {
    create_parent(link)?;
    std::os::unix::fs::symlink(target, link).at("create", link)
}

/// Removes a file or a whole directory, if it is there.
pub fn remove(path: &Path) -> Result<()> {
    match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other.at("remove", path),
    }
}

/// What a directory holds; nothing if it is not there.
pub fn list(dir: &Path) -> Result<Vec<PathBuf>> {
    match fs::read_dir(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries.and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()).at("list", dir),
    }
}

/// Hands a tree to the hosts' root.
pub fn give_to_hosts(tree: &Path) -> Result<()> {
    tool::run("chown", tool::command("chown").arg("-hR").arg(format!("{OWNER}:{OWNER}")).arg(tree)).map(drop)
}

/// Holds a lock until the result is dropped or the process dies. Calls `contended` if it has to wait.
pub fn lock(path: &Path, contended: impl FnOnce()) -> Result<File> {
    create_parent(path)?;
    let file = OpenOptions::new().append(true).create(true).mode(0o600).open(path).at("open", path)?;
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => {
            contended();
            file.lock().at("lock", path)?;
        }
        Err(TryLockError::Error(error)) => return Err(error).at("lock", path),
    }
    Ok(file)
}

/// So many random bytes, in hexadecimal.
pub fn random_hex(bytes: usize) -> Result<String> {
    let mut random = vec![0; bytes];
    let source = "/dev/urandom";
    File::open(source).and_then(|mut file| std::io::Read::read_exact(&mut file, &mut random)).at("read", source)?;
    Ok(random.iter().map(|byte| format!("{byte:02x}")).collect())
}
