//! The one way to change a running node's manifests, kubelet configuration and certificates.
//!
//! [`observe`] reads the node, [`Desired`] renders what it should have, [`Plan::new`] compares the two, and [`apply`]
//! carries the plan out under an undo log. After a kill, [`recover`] runs first, and the plan is made again.
//!
//! All I/O goes through [`Env`]. [`LocalNode`] is the real one, and the tests have a fake.

mod apply;
mod desired;
mod env;
mod local;
mod observe;
mod plan;
mod record;
mod service;
mod starts;
#[cfg(test)]
mod tests;
mod undo;

pub use apply::{apply, recover};
pub use desired::{Configuration, Desired};
pub use env::{Credential, CredentialChange, Env, File, Files, Instance};
pub use local::{HostFiles, LocalNode};
pub use observe::{Found, Input, Observed, observe, record_starts};
pub use plan::{NewFile, Plan, Policy, Step};
pub use record::{RECORD, record_render};
pub use service::Service;
pub use starts::Starts;
pub use undo::{FORMAT_1_LOG, check_records, is_unfinished};
