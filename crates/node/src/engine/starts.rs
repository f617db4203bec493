//! `starts.json`: the digests of the files that the kubelet and each static pod's container were started with.
//!
//! File times cannot tell whether a restart is due: `mv` and `cp -p` keep an mtime, and `chmod` changes a ctime. The
//! ctime decides only where there is no digest, since it errs towards a needless restart.

use std::{collections::BTreeMap, path::Path};

use host::files::PRIVATE;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{File, Files, Instance};
use crate::{Result, state};

const PATH: &str = "/var/lib/kubelet/kubewright/starts.json";

/// What is known of the latest run of each program.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Starts {
    programs: BTreeMap<String, Start>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Start {
    instance: String,
    /// The SHA-256 of each file, by its path.
    digests: BTreeMap<String, String>,
}

impl Starts {
    /// Reads the file. It is a cache, so a damaged one counts as empty.
    pub fn load(files: &dyn Files) -> Result<Self> {
        let Some(file) = files.read(PATH)? else { return Ok(Self::default()) };
        Ok(state::decode_cache(Path::new(PATH), &file.content)?.unwrap_or_default())
    }

    /// Writes the file, if the disk allows: a cache is no reason to fail a change. The caller holds the host lock.
    pub fn store(&self, files: &dyn Files) {
        if let Err(failure) = state::encode(self).and_then(|text| files.write(PATH, text.as_bytes(), PRIVATE)) {
            tracing::info!("could not record the files that components were started with: {failure}");
        }
    }

    /// Whether the file at `path` differs from what this run of `program` has read. If not, its digest is noted.
    pub fn has_changed(&mut self, program: &str, instance: &Instance, path: &str, file: &File, now: Timestamp) -> bool {
        let (digests, digest) = (self.digests(program, instance), pki::sha256_hex(&file.content));
        // A time in the future comes from a clock that was wrong, and no restart could ever be later.
        if !digests.contains_key(path) && instance.started < file.changed && file.changed <= now {
            return true;
        }
        *digests.entry(path.to_owned()).or_insert_with(|| digest.clone()) != digest
    }

    /// Notes that this run of `program` has read the file again by itself.
    pub fn note_reload(&mut self, program: &str, instance: &Instance, path: &str, file: &File) {
        self.digests(program, instance).insert(path.to_owned(), pki::sha256_hex(&file.content));
    }

    fn digests(&mut self, program: &str, instance: &Instance) -> &mut BTreeMap<String, String> {
        let start = self.programs.entry(program.to_owned()).or_default();
        if start.instance != instance.id {
            *start = Start { instance: instance.id.clone(), digests: BTreeMap::new() };
        }
        &mut start.digests
    }
}
