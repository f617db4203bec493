//! Hand edits of a manifest or of the kubelet's configuration: finding them, and carrying them over to a new render.
//!
//! A setting on disk is a hand edit if no render that the file may have come from has its value.

mod import;
mod setting;
#[cfg(test)]
mod tests;

pub use import::import;
use serde_json::Value;
pub use setting::{Setting, differences};

/// The renders that a file on disk is compared with.
#[derive(Clone, Default)]
pub struct Baseline {
    /// A hand edit is kept where the new render agrees with one of these, and is a conflict elsewhere.
    pub reference: Vec<Value>,
    /// More renders that the file may have come from.
    pub earlier: Vec<Value>,
    /// The [`Setting::digest`] of each value that the configuration once had.
    pub retired: Vec<String>,
}

/// A new render with a file's hand edits.
pub struct Merged {
    /// The render, with the edits in `kept`.
    pub document: Value,
    /// The edits of settings that the render does not change.
    pub kept: Vec<Setting>,
    /// The edits of settings that the render changes too. `document` has the render's values for these.
    pub conflicts: Vec<Setting>,
}

/// Carries the hand edits in `found` over to `wanted`.
pub fn merge(found: &Value, wanted: &Value, baseline: &Baseline) -> Merged {
    let renders: Vec<_> = baseline.reference.iter().chain(&baseline.earlier).chain([wanted]).collect();
    let mut edits = differences(found, &renders);
    edits.retain(|edit| !baseline.retired.contains(&edit.digest(found)));
    let is_unchanged = |edit: &Setting| baseline.reference.iter().any(|render| edit.is_same_in(render, wanted));
    let (kept, conflicts): (Vec<_>, _) = edits.into_iter().partition(is_unchanged);
    let mut document = wanted.clone();
    kept.iter().for_each(|edit| edit.copy(found, &mut document));
    Merged { document, kept, conflicts }
}
