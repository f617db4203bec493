//! The machine that this process runs on: its files, mounts, systemd, addresses and container runtime.
//!
//! Everything here is synchronous except [`cri`] and [`preflight::run`]. This crate knows nothing of the cluster or of
//! its configuration: callers say which paths, ports and units they mean.

pub mod accounts;
pub mod command;
pub mod cri;
mod error;
pub mod files;
pub mod kubelet;
pub mod link;
pub mod lock;
pub mod mounts;
pub mod net;
pub mod preflight;
pub mod process;
pub mod proxy;
pub mod systemd;

pub use error::{Error, Result};
