//! Replacing a cluster's CAs, its service account key and its encryption key while it runs.
//!
//! The cluster stores one [`Rotation`]. What a node should have at each of its stages is a function of that record, so a
//! node that was killed or off catches up by taking the present stage. Going back is the same rounds with the old and
//! the new keys exchanged. The command that takes the stages is `workflow::rotate`.

pub mod encryption;
pub mod files;
pub mod keys;
pub mod kubelet;
mod record;
#[cfg(test)]
mod tests;

pub use record::{Key, Local, Member, REPORT, Rotation, Stage};
