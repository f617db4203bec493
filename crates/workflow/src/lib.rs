//! The workflows that make and unmake a node: their phase trees, and the journal that lets them resume.
//!
//! This crate decides what happens in which order, and what the operator is told. It parses no command line and owns
//! no terminal.

pub mod address;
pub mod after_renewal;
pub mod agent_install;
pub mod assets;
mod context;
pub mod defrag;
mod difference;
pub mod doctor;
pub mod etcd_members;
pub mod init;
pub mod join;
pub mod join_command;
mod journal;
mod live;
pub mod node_remove;
mod phase;
pub mod reconfigure;
pub mod reset;
pub mod restore;
pub mod rotate;
mod run;
pub mod selfhosting;
pub mod status;
mod steps;
mod unfinished;
pub mod upgrade;

pub use journal::{Command as Setup, unfinished_setup};
pub use phase::{Phase, Selection, Timing};
pub use run::{Program, Run, lock_host};
pub use steps::profile::Permissions;
