//! `node.json`: what was last rendered for each service.

use std::{collections::BTreeMap, path::Path};

use host::files::PRIVATE;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Files, Service};
use crate::{Result, state};

/// Where the record is.
pub const RECORD: &str = "/var/lib/kubelet/kubewright/node.json";

/// A node that kubeadm made has an empty record until a command first changes it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeRecord {
    pub services: BTreeMap<Service, Applied>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Applied {
    /// The last render, without hand edits.
    pub rendered: Option<Value>,
    /// Later renders that may be on disk, in whole or in part.
    pub pending: Vec<Value>,
}

impl Applied {
    /// The record of a render that is on disk in full.
    pub fn finished(render: &Value) -> Self {
        Self { rendered: Some(render.clone()), pending: Vec::new() }
    }
}

impl NodeRecord {
    pub fn load(files: &dyn Files) -> Result<Self> {
        files.read(RECORD)?.map_or(Ok(Self::default()), |file| state::decode(Path::new(RECORD), &file.content))
    }

    /// Stores the record as `change` leaves it.
    pub fn edit(files: &dyn Files, change: impl FnOnce(&mut BTreeMap<Service, Applied>)) -> Result {
        let before = Self::load(files)?;
        let mut after = before.clone();
        change(&mut after.services);
        if after == before { Ok(()) } else { files.write(RECORD, state::encode(&after)?.as_bytes(), PRIVATE) }
    }

    /// Call this before a render is written, so that a kill cannot make its settings look like hand edits.
    pub fn add_pending(files: &dyn Files, service: Service, render: &Value) -> Result {
        Self::edit(files, |services| {
            let applied = services.entry(service).or_default();
            if applied.rendered.as_ref() != Some(render) && !applied.pending.contains(render) {
                applied.pending.push(render.clone());
            }
        })
    }
}

/// Records the document that `write` puts in place whole, as the phases of `init` and `join` do.
pub fn record_render<T>(
    files: &dyn Files,
    service: Service,
    render: &Value,
    write: impl FnOnce() -> Result<T>,
) -> Result<T> {
    NodeRecord::add_pending(files, service, render)?;
    let written = write()?;
    NodeRecord::edit(files, |services| drop(services.insert(service, Applied::finished(render))))?;
    Ok(written)
}
