//! `operation.json`: what a node had before a change that is not finished. It is written before each step.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use config::yaml;
use host::files::PRIVATE;
use pki::Certificate;
use render::pods::Component;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Env, Files, Service, observe::read_document};
use crate::{
    Failure, Result,
    manifest::{Manifest, is_stand_in, without_stand_in_mark},
    state,
};

const PATH: &str = "/var/lib/kubelet/kubewright/operation.json";
/// Where release 0.1.0 had the undo log. `kubeadm reset` leaves it there, so it also names its cluster's CA.
pub const FORMAT_1_LOG: &str = "/var/lib/kubewright/change.json";
/// Holds disk space for a rollback. The kubelet ignores a name that starts with a dot.
const RESERVE: &str = ".kubewright-reserve";

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UndoLog {
    #[serde(alias = "manifests")]
    pub documents: BTreeMap<Service, Versions>,
    pub files: BTreeMap<String, Saved>,
    /// The files that are being rewritten, among which a certificate may not match its key.
    #[serde(default)]
    pub torn: Vec<String>,
    /// Whether etcd has been ready with a new image.
    pub etcd_came_up: bool,
    /// The API server's manifest to go back to instead of the original, which could not read what it has written.
    #[serde(default)]
    pub encrypting_server: Option<String>,
    /// Whom to ask for etcd's cluster version while this member is down. Its manifest names only older members.
    #[serde(default)]
    pub etcd_members: BTreeSet<String>,
    #[serde(default)]
    pub rolling_back: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Versions {
    pub original: String,
    written: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Saved {
    mode: u32,
    content: String,
}

/// Whether a change was interrupted, and no command has run since.
pub fn is_unfinished(env: &impl Env) -> Result<bool> {
    Ok(UndoLog::load(env)?.is_some())
}

/// Fails if the node's record or its undo log is damaged.
pub fn check_records(files: &dyn Files) -> Result {
    super::record::NodeRecord::load(files).and(UndoLog::read(files)).map(drop)
}

impl UndoLog {
    /// The log of an interrupted change. It is void once someone else has changed one of its documents.
    pub fn load(env: &impl Env) -> Result<Option<Self>> {
        let log = Self::read(env.files())?.map_or_else(|| Self::load_format_1(env), |log| Ok(Some(log)))?;
        let is_current = |(service, versions): (&Service, &Versions)| {
            let found = read_document(env, *service).map(without_stand_in_mark);
            versions.written.iter().chain([&versions.original]).any(|text| found.as_ref() == Ok(&parse(text)))
        };
        Ok(log.filter(|log| log.documents.iter().all(is_current)))
    }

    fn read(files: &dyn Files) -> Result<Option<Self>> {
        files.read(PATH)?.map(|file| state::decode(Path::new(PATH), &file.content)).transpose()
    }

    fn load_format_1(env: &impl Env) -> Result<Option<Self>> {
        let Some(file) = env.files().read(FORMAT_1_LOG)? else { return Ok(None) };
        let server = Manifest::of(Component::ApiServer, &read_document(env, Service::API_SERVER).unwrap_or_default());
        let ca = server.flag("client-ca-file").map(|path| env.files().read(path)).transpose()?.flatten();
        let cas = ca.map(|ca| Certificate::chain_from_pem(ca.content)).transpose()?.unwrap_or_default();
        let pins: Value = cas.iter().map(|ca| ca.pin().to_string()).collect();
        let is_ours = state::decode::<Value>(Path::new(FORMAT_1_LOG), &file.content)?["caPins"] == pins;
        is_ours.then(|| state::decode(Path::new(FORMAT_1_LOG), &file.content)).transpose()
    }

    /// Saves a service's document, unless an earlier one is saved, and notes that `next` is about to replace it.
    pub fn save_document(&mut self, files: &dyn Files, service: Service, next: &str) -> Result {
        let original = document_text(files, service)?;
        let versions = self.documents.entry(service).or_insert(Versions { original, written: Vec::new() });
        versions.written.push(next.to_owned());
        self.store_with_reserves(files)
    }

    /// Saves files that are about to be rewritten, unless an earlier content is saved.
    pub fn save_files(&mut self, files: &dyn Files, paths: Vec<String>) -> Result {
        for path in &paths {
            if let (false, Some(file)) = (self.files.contains_key(path), files.read(path)?) {
                self.files.insert(path.clone(), Saved { mode: file.mode, content: text(path, file.content)? });
            }
        }
        self.torn = paths;
        self.store_with_reserves(files)
    }

    /// Restores the saved files that `which` accepts.
    pub fn restore_files(&self, files: &dyn Files, which: impl Fn(&String) -> bool) -> Result {
        let mut saved = self.files.iter().filter(|(path, _)| which(path));
        saved.try_for_each(|(path, Saved { mode, content })| put_back(files, path, content, *mode))
    }

    pub fn store(&self, files: &dyn Files) -> Result {
        files.write(PATH, state::encode(self)?.as_bytes(), PRIVATE)
    }

    /// Notes that the change is being undone, even on a full disk.
    pub fn begin_rollback(&mut self, files: &dyn Files) -> Result {
        self.rolling_back = true;
        put_back(files, PATH, &state::encode(self)?, PRIVATE)
    }

    /// Deletes the log on disk, void or not, and its reserves.
    pub fn discard(files: &dyn Files) -> Result {
        let stored = Self::read(files)?;
        stored
            .iter()
            .flat_map(Self::reserves)
            .chain([FORMAT_1_LOG, PATH].map(str::to_owned))
            .try_for_each(|path| files.remove(&path))
    }

    fn store_with_reserves(&self, files: &dyn Files) -> Result {
        self.store(files)?;
        self.reserves().iter().try_for_each(|path| files.reserve(path))
    }

    /// The paths of the reserve files: one in each directory, since each may be on a different disk.
    fn reserves(&self) -> BTreeSet<String> {
        let paths = self.documents.keys().map(|service| service.path()).chain(self.files.keys().cloned());
        paths.chain([PATH.to_owned()]).map(|path| reserve_beside(&path)).collect()
    }
}

/// Writes a file during a rollback. If that fails, the disk may be full, so it frees the reserve and tries again.
pub fn put_back(files: &dyn Files, path: &str, content: &str, mode: u32) -> Result {
    let write = || files.write(path, content.as_bytes(), mode);
    write().or_else(|_| files.remove(&reserve_beside(path)).and_then(|()| write()))
}

/// A document's text with its comments, or without a stand-in's annotation if it has one.
pub fn document_text(files: &dyn Files, service: Service) -> Result<String> {
    let path = service.path();
    let file = files.read(&path)?.ok_or_else(|| Failure::new(format!("there is no {path}")))?;
    let document = yaml::from_slice(&file.content).map_err(|error| Failure::new(format!("{path}: {error}")))?;
    match String::from_utf8(file.content) {
        Ok(text) if !is_stand_in(&document) => Ok(text),
        _ => Ok(yaml::to_string(&without_stand_in_mark(document))),
    }
}

pub fn parse(document: &str) -> Value {
    without_stand_in_mark(yaml::from_slice(document.as_bytes()).unwrap_or_default())
}

fn reserve_beside(path: &str) -> String {
    Path::new(path).with_file_name(RESERVE).display().to_string()
}

fn text(path: &str, content: Vec<u8>) -> Result<String> {
    String::from_utf8(content).map_err(|_| Failure::new(format!("{path} is not text")))
}
