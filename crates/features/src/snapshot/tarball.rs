//! Writing a tar archive that only its owner can read, and that appears whole or not at all.

use std::path::Path;

use jiff::Timestamp;
use node::Result;

use crate::snapshot::Output;

const BLOCK: u64 = 512;

/// An archive on its way to its path.
pub struct Tarball {
    file: Output,
    /// What fills up the last block of the entry that is being written.
    padding: u64,
}

impl Tarball {
    /// Starts one.
    pub fn create(path: &Path) -> Result<Self> {
        Ok(Self::to(Output::file(path)?))
    }

    /// Starts one in a file or a stream.
    pub fn to(file: Output) -> Self {
        Self { file, padding: 0 }
    }

    /// Adds a file.
    pub fn add(&mut self, name: &str, mode: u32, content: &[u8]) -> Result {
        self.begin(name, mode, content.len() as u64)?.append(content)
    }

    /// Adds a file's header. The caller appends just `size` bytes to what this returns.
    pub fn begin(&mut self, name: &str, mode: u32, size: u64) -> Result<&mut Output> {
        let mut header = tar::Header::new_gnu();
        header.set_mode(mode);
        header.set_size(size);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(Timestamp::now().as_second().unsigned_abs());
        let mut headers = tar::Builder::new(Vec::new());
        headers.append_data(&mut header, name, std::io::empty())?;
        self.pad(0)?;
        self.file.append(headers.get_ref())?;
        self.padding = size.next_multiple_of(BLOCK) - size;
        Ok(&mut self.file)
    }

    /// Ends the archive and puts it in its place.
    pub fn commit(mut self) -> Result {
        self.pad(2 * BLOCK)?;
        self.file.commit()
    }

    fn pad(&mut self, more: u64) -> Result {
        self.file.append(&vec![0; usize::try_from(self.padding + more)?])
    }
}
