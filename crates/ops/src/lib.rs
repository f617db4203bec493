//! What commands and the agent share: bringing one part of a node to where it should be, and knowing that it is there.
//!
//! Each function here joins the host, the cluster and the pure plans for one job, and may be run again. The order of
//! jobs, the journal and the host's lock are the caller's.

pub mod admin;
pub mod agent;
pub mod balancer;
pub mod etcd;
pub mod facts;
mod failure;
pub mod images;
pub mod inputs;
pub mod kubelet;
pub mod logs;
pub mod pki;
pub mod pods;
pub mod reload;
mod report;
pub mod restart;
pub mod secrets;
pub mod selfhosting;
pub mod serving;
pub mod snapshot;
pub mod state;
pub mod tarball;
pub mod this_node;
pub mod units;
pub mod watch;

pub use failure::{Failure, Result};
pub use report::{Delays, Report};
