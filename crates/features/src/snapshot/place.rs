//! Where snapshots are kept: a directory, or a prefix in an S3 bucket.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use host::files::{self, PRIVATE, Pending};
use node::{Failure, Result};

pub use super::s3::Entry;
use super::s3::{Bucket, SCHEME};

const PIECE: usize = 1 << 20;

/// A place that holds snapshots.
pub enum Place {
    /// On this host, which may be a mount of another.
    Directory(PathBuf),
    /// In any store that speaks S3.
    Bucket(Bucket),
}

impl Place {
    /// Whether `text` names something in a bucket.
    pub fn is_remote(text: &str) -> bool {
        text.starts_with(SCHEME)
    }

    /// The place that `text` names. Nothing is dialled yet.
    pub fn open(text: &str) -> Result<Self> {
        if Self::is_remote(text) { Bucket::open(text).map(Self::Bucket) } else { Ok(Self::Directory(text.into())) }
    }

    /// Its snapshots, oldest first.
    pub async fn list(&self) -> Result<Vec<Entry>> {
        let mut entries = match self {
            Self::Bucket(bucket) => bucket.list().await?,
            Self::Directory(directory) => off_thread(directory.clone(), list_directory).await?,
        };
        entries.retain(|entry| entry.name.ends_with(".tar") || entry.name.ends_with(".tar.age"));
        entries.sort_by(|one, other| (one.modified, &one.name).cmp(&(other.modified, &other.name)));
        Ok(entries)
    }

    /// Copies a file here, and reads the copy back to compare it. The name appears only with the whole content.
    pub async fn put(&self, name: &str, source: &Path) -> Result {
        let source = source.to_owned();
        let copied = match self {
            Self::Bucket(bucket) => bucket.put(name, &source).await?,
            Self::Directory(directory) => {
                let (from, to) = (source.clone(), directory.join(name));
                off_thread(directory.clone(), move |directory| copy(&from, directory, &to)).await?
            }
        };
        if copied != off_thread(source, |source| digest(source, |_| Ok(()))).await? {
            self.delete(name).await?;
            return Err(Failure::new(format!("the copy {name} differed from its snapshot, and was deleted")));
        }
        Ok(())
    }

    /// Deletes one snapshot.
    pub async fn delete(&self, name: &str) -> Result {
        match self {
            Self::Bucket(bucket) => bucket.delete(name).await,
            Self::Directory(directory) => {
                off_thread(directory.join(name), |path| Ok(files::remove(path).map(drop)?)).await
            }
        }
    }
}

/// A mount whose server is down blocks, and must not keep the agent from stopping.
async fn off_thread<T: Send + 'static>(
    path: PathBuf,
    work: impl FnOnce(&Path) -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(move || work(&path)).await?
}

fn list_directory(directory: &Path) -> Result<Vec<Entry>> {
    let entry = |path: PathBuf| {
        let bytes = path.metadata().ok().filter(|found| found.is_file())?.len();
        Some(Entry { name: path.file_name()?.to_str()?.to_owned(), bytes, modified: files::modified(&path)? })
    };
    Ok(files::list(directory)?.into_iter().filter_map(entry).collect())
}

/// Returns the digest of the copy.
fn copy(from: &Path, directory: &Path, to: &Path) -> Result<Vec<u8>> {
    if !directory.is_dir() {
        // Making it would put the copies on this host's own disk whenever a mount is missing.
        return Err(Failure::new(format!("the directory {} does not exist", directory.display())));
    }
    super::room::require(to, from.metadata()?.len())?;
    let mut file = Pending::create(to, PRIVATE)?;
    digest(from, |piece| Ok(file.append(piece)?))?;
    file.commit()?;
    digest(to, |_| Ok(()))
}

/// A file's SHA-256. `sink` gets each piece that is read.
pub fn digest(path: &Path, mut sink: impl FnMut(&[u8]) -> Result) -> Result<Vec<u8>> {
    let unreadable = |error: io::Error| Failure::new(format!("could not read {}: {error}", path.display()));
    let (mut file, mut digest, mut buffer) =
        (File::open(path).map_err(unreadable)?, pki::Sha256::default(), vec![0; PIECE]);
    loop {
        let length = file.read(&mut buffer).map_err(unreadable)?;
        if length == 0 {
            return Ok(digest.finish());
        }
        digest.update(&buffer[..length]);
        sink(&buffer[..length])?;
    }
}
