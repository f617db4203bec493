//! The output directory, and its record of which files in it are ours to replace or remove.
//!
//! The directory itself may be the user's, with any mode, so everything lies in two directories of mode 0700 inside it.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Component, Path, PathBuf},
};

use host::{
    files::{self, PRIVATE},
    lock::{self, Lock},
};
use node::{Failure, Result};
use render::assets::Set;
use serde::{Deserialize, Serialize};

use super::Format;

const NODES: &str = "nodes";
const SECRETS: &str = "secrets";
const RECORD: &str = "rendered.json";

/// An output directory, locked against other runs of `render`.
pub struct Directory {
    root: PathBuf,
    record: Record,
    _lock: Lock,
}

/// The sets of one rendering. Paths start at the output directory.
pub struct Output {
    format: Format,
    sets: Vec<PathBuf>,
    /// With their modes.
    directories: BTreeMap<PathBuf, u32>,
    /// With their texts and modes.
    files: BTreeMap<PathBuf, (String, u32)>,
}

#[derive(Default, Serialize, Deserialize)]
struct Record {
    /// The fingerprint of each key that went into a set.
    keys: BTreeMap<String, String>,
    #[serde(rename = "folders")]
    directories: BTreeSet<PathBuf>,
    files: BTreeSet<PathBuf>,
}

impl Output {
    pub fn new(format: Format) -> Self {
        Self { format, sets: Vec::new(), directories: BTreeMap::new(), files: BTreeMap::new() }
    }

    pub fn add(&mut self, name: &str, set: &Set) {
        let (name, text) = match self.format {
            Format::Tree => return self.add_tree(name, set),
            Format::CloudConfig => (format!("{name}.yaml"), set.cloud_config()),
            Format::Ignition => (format!("{name}.ign"), set.ignition()),
        };
        let path = Path::new(NODES).join(name);
        self.sets.push(path.clone());
        self.files.insert(path, (text, PRIVATE));
    }

    pub fn sets(&self) -> &[PathBuf] {
        &self.sets
    }

    /// Adds a set as a directory, whatever the format.
    pub fn add_tree(&mut self, name: &str, set: &Set) {
        let root = Path::new(NODES).join(name);
        let (tree, inside) = (set.tree(), |path: &str| root.join(path.trim_start_matches('/')));
        self.directories.extend(tree.private_directories.iter().map(|directory| (inside(directory), 0o700)));
        for file in tree.files {
            let (path, mode) = (inside(&file.path), file.mode());
            // Copying a tree carries these modes over to `/` and `/etc`.
            for directory in path.ancestors().skip(1).take_while(|directory| directory.starts_with(&root)) {
                self.directories.entry(directory.into()).or_insert(0o755);
            }
            self.files.insert(path, (file.text, mode));
        }
        self.sets.push(root);
    }
}

impl Directory {
    /// Makes the directory if need be, and waits for any other `render` in it.
    pub fn open(root: &Path) -> Result<Self> {
        let record = root.join(SECRETS).join(RECORD);
        let lock = root.join(SECRETS).join("render.lock");
        for own in [NODES, SECRETS].map(|name| root.join(name)) {
            // `render` creates the lock file first, so content with no lock file and no record is not ours.
            if !files::list(&own)?.is_empty() && !files::exists(&lock)? && !files::exists(&record)? {
                return Err(in_the_way(&own));
            }
        }
        files::make_dir(root, 0o700)?;
        let _lock = lock::acquire(lock)?;
        for own in [NODES, SECRETS] {
            files::make_private_dir(root.join(own))?;
        }
        let found: Record = node::state::load_from(&record)?.unwrap_or_default();
        let is_inside = |path: &&PathBuf| {
            path.starts_with(NODES) && path.components().all(|part| matches!(part, Component::Normal(_)))
        };
        if let Some(path) = found.files.iter().chain(&found.directories).find(|path| !is_inside(path)) {
            return Err(Failure::new(format!("{} is damaged: it lists {}", record.display(), path.display())));
        }
        Ok(Self { root: root.into(), record: found, _lock })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn secrets(&self) -> PathBuf {
        self.root.join(SECRETS)
    }

    pub fn remembered_key(&self, name: &str) -> Option<&str> {
        self.record.keys.get(name).map(String::as_str)
    }

    pub fn remember_keys(&mut self, keys: BTreeMap<String, String>) -> Result {
        self.record.keys.extend(keys);
        self.store_record()
    }

    /// Writes `output`, and removes what an earlier rendering wrote besides. Other people's files stay.
    pub fn replace_sets(&mut self, output: &Output) -> Result {
        for new in output.files.keys().filter(|path| !self.record.files.contains(*path)) {
            let path = self.root.join(new);
            if path.is_file() || path.is_symlink() {
                return Err(in_the_way(&path));
            }
        }
        // Record each file before writing it, and forget it only after removing it, so a killed run orphans none.
        self.record.files.extend(output.files.keys().cloned());
        self.record.directories.extend(output.directories.keys().cloned());
        self.store_record()?;

        for stale in self.record.files.iter().filter(|path| !output.files.contains_key(*path)) {
            files::remove(self.root.join(stale))?;
        }
        for stale in self.record.directories.iter().rev().filter(|path| !output.directories.contains_key(*path)) {
            let path = self.root.join(stale);
            if path.is_dir() && files::list(&path)?.is_empty() {
                // A killed write may have left its temporary file.
                files::empty_dir(&path)?;
                files::remove(&path)?;
            }
        }
        // The modes are meant for the nodes, so this machine's umask has no say in them.
        for (directory, mode) in &output.directories {
            files::make_dir(self.root.join(directory), *mode)?;
            files::set_mode(self.root.join(directory), *mode)?;
        }
        for (path, (text, mode)) in &output.files {
            files::write(self.root.join(path), text, *mode)?;
            files::set_mode(self.root.join(path), *mode)?;
        }

        self.record.files = output.files.keys().cloned().collect();
        self.record.directories = output.directories.keys().cloned().collect();
        self.store_record()
    }

    fn store_record(&self) -> Result {
        node::state::store_at(&self.secrets().join(RECORD), &self.record)
    }
}

pub fn read_text(path: &Path) -> Result<String> {
    let bytes = files::read_limited(path, config::yaml::MAX_BYTES as u64)?;
    String::from_utf8(bytes).map_err(|_| Failure::new(format!("{} is not UTF-8 text", path.display())))
}

fn in_the_way(path: &Path) -> Failure {
    Failure::new(format!("{} is in the way, and render did not make it", path.display()))
        .line("move it, or render into another directory")
}

#[cfg(test)]
mod tests {
    #[test]
    fn frozen_record() {
        let sample = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/format-1/rendered.json");
        let mut read = serde_json::json!(node::state::load_from::<super::Record>(&sample).unwrap());
        read["formatVersion"] = 1.into();
        assert_eq!(read, serde_json::from_slice::<serde_json::Value>(&std::fs::read(sample).unwrap()).unwrap());
    }
}
