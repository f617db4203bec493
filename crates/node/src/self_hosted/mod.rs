//! What a host keeps about each of its self-hosted components.

mod probation;

use std::path::Path;

use config::yaml;
use host::files;
use jiff::Timestamp;
pub use probation::Probation;
use render::{
    pods::Component,
    selfhosting::{Origin, as_checkpoint},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Result, manifest::Manifest, state};

/// The kubelet ignores this directory because its name starts with a dot. Every `reset`, kubeadm's too, empties the
/// parent directory, so no record or copy of a key outlives its cluster.
const DIR: &str = "/etc/kubernetes/manifests/.self-hosted";

/// The state of one self-hosted component. A component is self-hosted on this host while its record exists.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// The static pod that the component was before the pivot.
    pub origin: Origin,
    /// The exact text of that pod's manifest, which stands in until there is a checkpoint.
    pub original_text: String,
    /// The last pod that passed its trial.
    pub checkpoint: Option<Checkpoint>,
    /// How to roll the checkpoint back, if it came from an edit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub probation: Option<Probation>,
    /// The last DaemonSet container that stayed ready for several seconds.
    pub serving: Option<String>,
    /// A pod that has failed, and is not given the port again.
    pub rejected: Option<Rejection>,
    /// Why the DaemonSet's pod does not have the port, for reasons other than a rejection.
    pub obstacle: Option<String>,
    /// Whether a revert has begun.
    pub leaving: bool,
}

/// A saved copy of a pod that has passed its trial.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Checkpoint {
    /// Its name.
    pub pod: String,
    /// Its UID.
    pub uid: String,
    /// The container that was seen to work.
    pub container: String,
    /// When it was kept.
    pub taken: Timestamp,
    /// Its spec, as the API had it.
    pub spec: Value,
    /// The directory that holds the copies of its volumes.
    pub copies: String,
}

/// A pod that has failed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rejection {
    /// Its name.
    pub pod: String,
    /// Its UID.
    pub uid: String,
    /// What it did, and what its log says.
    pub reason: String,
}

impl Record {
    /// The record with which a pivot begins.
    pub fn new(origin: Origin, original_text: String) -> Self {
        Self {
            origin,
            original_text,
            checkpoint: None,
            probation: None,
            serving: None,
            rejected: None,
            obstacle: None,
            leaving: false,
        }
    }

    /// Whether a component has a record.
    pub fn exists(component: Component) -> bool {
        Path::new(&path(component)).exists()
    }

    /// When a component's record was last written, if it has one.
    pub fn written(component: Component) -> Option<Timestamp> {
        files::modified(path(component))
    }

    /// Reads it, if there is one.
    pub fn load(component: Component) -> Result<Option<Self>> {
        state::load_from(Path::new(&path(component)))
    }

    /// Writes it.
    pub fn store(&self) -> Result {
        files::make_dir(DIR, 0o700)?;
        state::store_at(Path::new(&path(self.component())), self)
    }

    /// Ends self-hosting for the component, whose manifest must be in place. Copies that it mounts are kept.
    pub fn remove(&self) -> Result {
        let manifest = String::from_utf8_lossy(&files::read(self.component().manifest_path())?).into_owned();
        files::remove(path(self.component()))?;
        self.remove_copies(|directory| manifest.contains(directory))?;
        if files::list(DIR)?.is_empty() {
            remove_tree(DIR)?;
        }
        Ok(())
    }

    /// Whose it is.
    pub fn component(&self) -> Component {
        self.origin.component
    }

    /// Whether the pod with this UID has failed.
    pub fn rejects(&self, uid: &str) -> bool {
        self.rejected.as_ref().is_some_and(|rejected| rejected.uid == uid)
    }

    /// Whether the pod with this UID is the one that the checkpoint was taken from.
    pub fn trusts(&self, uid: &str) -> bool {
        self.checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.uid == uid)
    }

    /// The component as a static pod: the checkpoint, or else the original.
    pub fn manifest(&self) -> Manifest {
        match &self.checkpoint {
            Some(Checkpoint { spec, copies, .. }) => self.manifest_of(spec, copies),
            None => self.wrap(self.origin.manifest.clone()),
        }
    }

    /// The static pod for a pod's `spec`, with the copies of its volumes in `copies`.
    pub fn manifest_of(&self, spec: &Value, copies: &str) -> Manifest {
        self.wrap(self.origin.static_pod(spec, copies, &|file| content(file).is_some()))
    }

    /// Writes the manifest that gives the port to a static pod: permanently if `leaving`, or else as a stand-in.
    pub fn write_manifest(&self) -> Result {
        let pod = self.manifest().pod;
        let text = match self.checkpoint.is_some() && !self.leaving {
            true => yaml::to_string(&as_checkpoint(pod, &Timestamp::now().to_string())),
            false if pod == self.origin.manifest => self.original_text.clone(),
            false => yaml::to_string(&pod),
        };
        files::write(self.component().manifest_path(), text, files::PRIVATE)?;
        Ok(())
    }

    /// The parent directory of each checkpoint's volume copies.
    pub fn copies_dir(&self) -> String {
        format!("{DIR}/{}", self.component())
    }

    /// Deletes the directories of copies that `keep` does not accept.
    pub fn remove_copies(&self, keep: impl Fn(&str) -> bool) -> Result {
        let directories = files::list(self.copies_dir())?;
        let directories: Vec<_> = directories.iter().map(|directory| directory.to_string_lossy()).collect();
        match directories.iter().any(|directory| keep(directory)) {
            true => {
                directories.iter().filter(|directory| !keep(directory)).try_for_each(|directory| remove_tree(directory))
            }
            false => remove_tree(&self.copies_dir()),
        }
    }

    fn wrap(&self, pod: Value) -> Manifest {
        let written = self.checkpoint.as_ref().map(|checkpoint| checkpoint.taken).unwrap_or_default();
        Manifest { component: self.component(), pod, written }
    }
}

/// The content of a host's file, unless it is missing or empty: the kubelet makes an empty one for a missing kubeconfig.
pub fn content(path: &str) -> Option<Vec<u8>> {
    files::read(path).ok().filter(|content| !content.is_empty())
}

fn path(component: Component) -> String {
    format!("{DIR}/{component}.json")
}

fn remove_tree(directory: &str) -> Result {
    files::empty_dir(directory)?;
    files::remove(directory)?;
    Ok(())
}
