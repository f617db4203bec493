//! Getting a snapshot from any place, decrypted, into a file that can be read twice.

use std::{
    fs::File,
    io::{self, BufReader, Read, Write},
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use node::{Failure, Result};

use super::{
    Output, Snapshot,
    place::{Entry, Place},
};

const AGE_MAGIC: &[u8] = b"age-encryption.org/";

/// A file with no name, so that not even a kill leaves a cluster's keys on a disk.
pub struct Spool(File);

/// A snapshot that has been verified.
pub struct Fetched {
    /// Where it came from.
    pub name: String,
    /// Its content.
    pub snapshot: Snapshot,
    /// Where it is in the clear, for as long as this value lives.
    pub path: PathBuf,
    _spool: Option<Spool>,
}

impl Spool {
    /// Makes one in `$TMPDIR`, or else in `/var/tmp`, since `/tmp` is often in memory.
    pub fn new() -> Result<Self> {
        let directory = std::env::var_os("TMPDIR").filter(|it| !it.is_empty()).map_or("/var/tmp".into(), PathBuf::from);
        let failed = |error| Failure::new(format!("could not make a file in {}: {error}", directory.display()));
        tempfile::tempfile_in(&directory).map(Self).map_err(failed)
    }

    /// A path by which this process can open it.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    /// Starts to write it. `name` is for messages.
    pub fn output(&self, name: &str) -> Result<Output> {
        Ok(Output::stream(Path::new(name), self.0.try_clone()?))
    }
}

/// Gets and verifies the snapshot that `written` names. A directory or an S3 prefix means its newest.
pub async fn fetch(written: &str, identity: Option<&str>) -> Result<Fetched> {
    let place = Place::open(written)?;
    let entries = if !Place::is_remote(written) {
        if Path::new(written).is_dir() { Some(place.list().await?) } else { None }
    } else if written.ends_with('/') || written.matches('/').count() == 2 {
        Some(place.list().await?)
    } else {
        // This may name an object, and credentials that may only read objects cannot list.
        place.list().await.ok().filter(|entries| !entries.is_empty())
    };
    let name = match entries {
        Some(entries) => format!("{}/{}", written.trim_end_matches('/'), newest(written, entries)?),
        None => written.to_owned(),
    };
    let (mut path, mut spool) = (PathBuf::from(&name), None);
    if let Some((place, file)) = name.rsplit_once('/').filter(|_| Place::is_remote(&name))
        && let Place::Bucket(bucket) = Place::open(place)?
    {
        let copy = spool.insert(Spool::new()?);
        bucket.get(file, |piece| Ok(copy.0.write_all(piece)?)).await?;
        path = copy.path();
    }
    let mut start = Vec::new();
    if path.is_file()
        && File::open(&path).and_then(|file| file.take(32).read_to_end(&mut start)).is_ok()
        && start.starts_with(AGE_MAGIC)
    {
        let no_key =
            || Failure::new(format!("{name} is encrypted")).line("give the file of its age key with --identity");
        let plain = decrypt(&path, identity.ok_or_else(no_key)?)
            .map_err(|why| Failure::new(format!("could not decrypt {name}: {why}")))?;
        path = spool.insert(plain).path();
    }
    let snapshot =
        Snapshot::open(&path).map_err(|it| Failure::new(it.to_string().replace(&*path.to_string_lossy(), &name)))?;
    Ok(Fetched { name, snapshot, path, _spool: spool })
}

fn newest(place: &str, mut entries: Vec<Entry>) -> Result<String> {
    let series = entries.iter().filter_map(|entry| entry.name.strip_prefix("scheduled-")?.split('-').next());
    if std::collections::BTreeSet::from_iter(series).len() > 1 {
        return Err(Failure::new(format!("{place} has snapshots of several clusters"))
            .line("name one; 'etcd snapshot list' shows them"));
    }
    // The time in a name is when the snapshot was taken, and survives a copy of the directory.
    if entries.iter().all(|entry| entry.name.starts_with("scheduled-")) {
        entries.sort_by(|one, other| one.name.cmp(&other.name));
    }
    entries.pop().map(|entry| entry.name).ok_or_else(|| Failure::new(format!("{place} has no snapshot")))
}

fn decrypt(path: &Path, identity: &str) -> Result<Spool> {
    let keys = host::files::read_limited(identity, 1 << 20)?;
    let keys = age::IdentityFile::from_buffer(&keys[..])
        .map_err(|_| Failure::new(format!("{identity} is no age identity file")))?;
    let (keys, mut plain) = (keys.into_identities()?, Spool::new()?);
    let decryptor = age::Decryptor::new_buffered(BufReader::new(File::open(path)?))?;
    io::copy(&mut decryptor.decrypt(keys.iter().map(|key| key.as_ref() as &dyn age::Identity))?, &mut plain.0)?;
    Ok(plain)
}
