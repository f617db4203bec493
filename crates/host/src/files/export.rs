use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::Path;

use rustix::fs::{PROC_SUPER_MAGIC, statfs};

use super::{PRIVATE, Pending, directory_of, pending::links};
use crate::Result;
use crate::error::At;

/// Writes a command's result, which may hold a secret, to a path that the user named.
///
/// A pipe, a device or a descriptor such as `/dev/stdout` is written into. A file is replaced, and gets mode 0600.
pub fn export(path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result<()> {
    let (path, content) = (path.as_ref(), content.as_ref());
    if is_stream(path)? {
        // Appending keeps what `>>` has collected.
        let stream = OpenOptions::new().append(true).open(path);
        return stream.and_then(|mut stream| stream.write_all(content)).at("write", path);
    }
    let mut file = Pending::create(path, PRIVATE)?;
    file.append(content)?;
    file.commit()
}

fn is_stream(path: &Path) -> Result<bool> {
    // A descriptor may lead to a regular file, which must stay the one that the shell has open.
    let is_descriptor = |link: &Path| statfs(directory_of(link)).is_ok_and(|found| found.f_type == PROC_SUPER_MAGIC);
    Ok(fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir())
        || links(path)?.iter().any(|link| is_descriptor(link)))
}
