//! A snapshot as a file: our tar archive, or etcd's database alone.
//!
//! The archive holds `SHA256SUMS`, `snapshot.json`, the host's files under `files`, and last `etcd.db`, which ends in
//! its own checksum.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::{Component, Path, PathBuf},
};

use cluster::etcd::Download;
use host::files::{PRIVATE, Pending};
use jiff::Timestamp;
use node::{Failure, Result, state};

use super::{
    Contents, Output, SavedFile, SavedFiles,
    database::{self, TRAILER, Verifier},
};
use crate::snapshot::tarball::Tarball;

const SUMS: &str = "SHA256SUMS";
const CONTENTS: &str = "snapshot.json";
const FILES: &str = "files";
const DATABASE: &str = "etcd.db";
/// All but the database is held in memory.
const MAX_BESIDES_DATABASE: u64 = 256 << 20;
/// What the host's files may take of that.
pub const MAX_FILES: u64 = MAX_BESIDES_DATABASE / 2;
/// What bbolt writes 16 bytes into a database.
const BOLT_MAGIC: u32 = 0xED0C_DAED;
/// bbolt's pages are multiples of this.
const SECTOR: u64 = 512;

/// A snapshot that has been read to its end, and matches its checksums.
pub struct Snapshot {
    /// The snapshot's metadata. A bare etcd database has none.
    pub contents: Option<Contents>,
    /// The files of the host that it was taken on.
    pub files: SavedFiles,
    /// The database's checksum, which tells one snapshot from another.
    pub id: String,
    path: PathBuf,
    /// Where the database starts, and its size with the checksum.
    database: (u64, u64),
}

/// The most that a file of `size` bytes adds to an archive, with its headers and its line of checksums.
pub fn entry_size(path: &Path, size: u64) -> u64 {
    size.saturating_add(4 * SECTOR + 128 + 2 * path.as_os_str().len() as u64)
}

pub async fn write(output: Output, contents: &Contents, files: &SavedFiles, download: Download) -> Result {
    let mut archive = begin(output, contents, files)?;
    let database = archive.begin(DATABASE, PRIVATE, download.database_size.saturating_add(TRAILER))?;
    database::receive(download, database).await?;
    archive.commit()
}

fn begin(output: Output, contents: &Contents, files: &SavedFiles) -> Result<Tarball> {
    let description = SavedFile { mode: PRIVATE, content: state::encode(contents)?.into_bytes() };
    let mut entries = BTreeMap::from_iter(files.iter().map(|(path, file)| (format!("{FILES}{path}"), file)));
    entries.insert(CONTENTS.to_owned(), &description);
    let mut archive = Tarball::to(output);
    archive.add(SUMS, PRIVATE, sums(entries.iter().map(|(name, file)| (name, *file))).as_bytes())?;
    entries.iter().try_for_each(|(name, file)| archive.add(name, file.mode, &file.content))?;
    Ok(archive)
}

fn sums<'a>(entries: impl Iterator<Item = (&'a String, &'a SavedFile)>) -> String {
    entries.map(|(name, file)| format!("{}  {name}\n", pki::sha256_hex(&file.content))).collect()
}

impl Snapshot {
    /// Reads and verifies a file of either form.
    pub fn open(path: &Path) -> Result<Self> {
        if !path.is_file() {
            Output::check_name(&path.to_string_lossy())?;
            if path.exists() || path == Path::new("-") {
                return Err(Failure::new(format!("{} is not a regular file", path.display()))
                    .line("a snapshot is verified before it is used, so it has to be read twice: copy it to a file"));
            }
        }
        let mut file = File::open(path).map_err(|error| unreadable(path, &error))?;
        let mut start = Vec::new();
        (&mut file).take(20).read_to_end(&mut start).map_err(|error| unreadable(path, &error))?;
        let size = file.seek(SeekFrom::End(0)).map_err(|error| unreadable(path, &error))?;
        let mut snapshot = Self {
            contents: None,
            files: SavedFiles::new(),
            id: String::new(),
            path: path.into(),
            database: (0, size),
        };
        if start.starts_with(SUMS.as_bytes()) {
            snapshot.unpack(file)?;
        } else if start.get(16..) != Some(&BOLT_MAGIC.to_le_bytes()) {
            return Err(Failure::new(format!("{} is neither kubewright's snapshot nor etcd's", path.display()))
                .line("if it is compressed, undo that first"));
        } else if size % SECTOR == 0 {
            return Err(damaged(path, "it has no checksum at its end")
                .line("it is cut short, or is a copy of member/snap/db, which cannot be verified"));
        }
        snapshot.id = snapshot.read_database(|_| Ok(()))?;
        Ok(snapshot)
    }

    /// When it was taken or, for etcd's database alone, last written.
    pub fn created(&self) -> Timestamp {
        let recorded = self.contents.as_ref().map(|contents| contents.created);
        recorded.or_else(|| host::files::modified(&self.path)).unwrap_or_default()
    }

    /// The size of the database in bytes.
    pub fn database_size(&self) -> u64 {
        self.database.1
    }

    /// Whether the snapshot is of this cluster, or `None` if unknown. Without a recorded id, the database is searched.
    pub fn is_of(&self, cluster_id: &str) -> Result<Option<bool>> {
        match self.contents.as_ref().and_then(|contents| contents.cluster_id.as_deref()) {
            Some(recorded) => Ok(Some(recorded == cluster_id)),
            // Every Namespace has this label, which is unreadable if Namespaces are encrypted.
            None => Ok(match self.search(&[cluster_id, "kubernetes.io/metadata.name"])?[..] {
                [true, _] => Some(true),
                [_, is_readable] => is_readable.then_some(false),
                _ => None,
            }),
        }
    }

    /// Which of these ASCII texts the database holds. bbolt stores each value in one piece.
    pub fn search(&self, texts: &[&str]) -> Result<Vec<bool>> {
        let overlap = texts.iter().map(|text| text.len()).max().unwrap_or_default();
        let (mut found, mut window) = (vec![false; texts.len()], Vec::new());
        self.read_database(|piece| {
            window.drain(..window.len().saturating_sub(overlap));
            window.extend(piece);
            let readable = String::from_utf8_lossy(&window);
            found.iter_mut().zip(texts).for_each(|(found, text)| *found = *found || readable.contains(text));
            Ok(())
        })?;
        Ok(found)
    }

    /// Copies the database, in etcd's own format, and verifies it again on the way.
    pub fn extract_database(&self, to: &Path) -> Result {
        let mut copy = Pending::create(to, PRIVATE)?;
        if self.read_database(|piece| Ok(copy.append(piece)?))? != self.id {
            return Err(Failure::new(format!("{} has been replaced since it was verified", self.path.display())));
        }
        Ok(copy.commit()?)
    }

    fn unpack(&mut self, file: File) -> Result {
        let (mut entries, database) = entries(file).map_err(|error| damaged(&self.path, error))?;
        self.database = database.ok_or_else(|| damaged(&self.path, "it is cut short"))?;
        let listed = entries.remove(SUMS).map(|file| file.content);
        if listed != Some(sums(entries.iter()).into_bytes()) {
            return Err(damaged(&self.path, "its files do not match their checksums"));
        }
        let description = entries.remove(CONTENTS).ok_or_else(|| damaged(&self.path, "it has no snapshot.json"))?;
        self.contents = Some(state::decode(&self.path, &description.content)?);
        for (name, file) in entries {
            let plain = Path::new(&name).components().all(|part| matches!(part, Component::Normal(_)));
            match name.strip_prefix(FILES) {
                Some(path) if plain && path.starts_with('/') => self.files.insert(path.to_owned(), file),
                _ => return Err(damaged(&self.path, format!("{name:?} does not belong in it"))),
            };
        }
        Ok(())
    }

    /// Returns the checksum.
    fn read_database(&self, mut sink: impl FnMut(&[u8]) -> Result) -> Result<String> {
        let ((offset, size), failed) = (self.database, |error| unreadable(&self.path, &error));
        let mut file = File::open(&self.path).map_err(failed)?;
        file.seek(SeekFrom::Start(offset)).map_err(failed)?;
        let (mut database, mut verifier) = (file.take(size), Verifier::new(size.saturating_sub(TRAILER)));
        let mut buffer = vec![0; 1 << 20];
        loop {
            let length = database.read(&mut buffer).map_err(failed)?;
            if length == 0 {
                return verifier.finish().map_err(|why| damaged(&self.path, why));
            }
            verifier.update(&buffer[..length]);
            sink(&buffer[..length])?;
        }
    }
}

/// The archive's entries before the database, and the database's offset and size.
fn entries(mut file: File) -> io::Result<(SavedFiles, Option<(u64, u64)>)> {
    file.rewind()?;
    let (mut archive, mut found) = (tar::Archive::new(file.take(MAX_BESIDES_DATABASE)), SavedFiles::new());
    // The library's own messages quote the bytes that it cannot make sense of, which may be a key's.
    let garbled = |_| io::Error::other("it is cut short, or a header in it is garbled");
    for entry in archive.entries()? {
        let mut entry = entry.map_err(garbled)?;
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        if name == DATABASE {
            return Ok((found, Some((entry.raw_file_position(), entry.size()))));
        }
        let mut file = SavedFile { mode: entry.header().mode().map_err(garbled)? & 0o777, content: Vec::new() };
        entry.read_to_end(&mut file.content)?;
        found.insert(name, file);
    }
    Ok((found, None))
}

fn damaged(path: &Path, why: impl std::fmt::Display) -> Failure {
    Failure::new(format!("{} is damaged: {why}", path.display()))
}

fn unreadable(path: &Path, error: &io::Error) -> Failure {
    Failure::new(format!("could not read {}: {error}", path.display()))
}

#[cfg(test)]
mod tests {
    use config::{Documents, Extras, HostFacts};

    use super::*;

    fn database() -> Vec<u8> {
        sealed(vec![7; 1024])
    }

    fn sealed(mut database: Vec<u8>) -> Vec<u8> {
        database[16..20].copy_from_slice(&BOLT_MAGIC.to_le_bytes());
        let mut digest = pki::Sha256::default();
        digest.update(&database);
        [database, digest.finish()].concat()
    }

    fn archive(path: &Path, files: &SavedFiles) -> Vec<u8> {
        let cluster = Documents::default().cluster(&HostFacts::default()).unwrap();
        let node = node::this_node::named("a", "unix:///s");
        let (created, kubelet, peer_urls, left_out) = Default::default();
        let contents =
            Contents { cluster_id: None, created, node, cluster, kubelet, extras: Extras::ALL, peer_urls, left_out };
        let mut archive = begin(Output::file(path).unwrap(), &contents, files).unwrap();
        archive.add(DATABASE, PRIVATE, &database()).unwrap();
        archive.commit().unwrap();
        host::files::read(path).unwrap()
    }

    #[test]
    fn an_archive_comes_back_whole_or_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let (path, copy) = (directory.path().join("a"), directory.path().join("b"));
        let file = |mode, text: &str| SavedFile { mode, content: text.into() };
        let long = format!("/etc/{}/é x.key", "n".repeat(120));
        let files = SavedFiles::from([(long, file(0o600, "SECRET")), ("/etc/empty".into(), file(0o644, ""))]);
        let whole = archive(&path, &files);
        let opened = Snapshot::open(&path).unwrap();
        opened.extract_database(&copy).unwrap();
        assert_eq!(host::files::read(&copy).unwrap(), database());
        assert!(opened.files == files);

        let reopen = |bytes: &[u8]| {
            io::Write::write_all(&mut File::create(&path).unwrap(), bytes).unwrap();
            Snapshot::open(&path)
        };
        let end = (opened.database.0 + opened.database.1) as usize;
        for at in (0..end).step_by(13) {
            assert!(reopen(&whole[..at]).is_err(), "cut at {at}");
            let mut flipped = whole.clone();
            flipped[at] ^= 0x10;
            match reopen(&flipped) {
                Err(failure) => assert!(!failure.to_string().contains("SECRET")),
                Ok(same) => assert!(whole[at] == 0 && same.files == files && same.id == opened.id, "flipped at {at}"),
            }
        }
    }

    #[test]
    fn a_database_alone_needs_its_checksum() {
        let directory = tempfile::tempdir().unwrap();
        let (path, whole) = (directory.path().join("a"), database());
        let open = |bytes: &[u8]| {
            host::files::write(&path, bytes, PRIVATE).unwrap();
            Snapshot::open(&path).map(|snapshot| snapshot.contents.is_none()).map_err(|failure| failure.to_string())
        };
        assert_eq!(open(&whole), Ok(true));
        for (bytes, said) in [(&whole[..1024], "no checksum"), (&whole[..1000], "not match"), (&[], "is neither")] {
            assert!(open(bytes).unwrap_err().contains(said), "{said}");
        }
    }

    #[test]
    fn a_text_is_found_even_across_two_reads() {
        let directory = tempfile::tempdir().unwrap();
        let (path, mut database) = (directory.path().join("a"), vec![0; 2 << 20]);
        database[(1 << 20) - 4..][..8].copy_from_slice(b"\xffneedle\xc3");
        host::files::write(&path, sealed(database), PRIVATE).unwrap();
        assert_eq!(Snapshot::open(&path).unwrap().search(&["needle", "pin"]).unwrap(), [true, false]);
    }

    #[test]
    fn what_is_no_local_file_is_named_so() {
        for (name, said) in [("-", "not a regular"), ("/dev/null", "not a regular"), ("s3://a/b", "remote location")] {
            assert!(Snapshot::open(Path::new(name)).err().unwrap().to_string().contains(said), "{name}");
        }
    }
}
