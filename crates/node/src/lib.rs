//! This node: its records, PKI, kubelet, static pods and etcd member, and the [`engine`] that changes them.
//!
//! Every function here can be run again after a kill. Callers choose the order and hold the host lock. The extras, such
//! as the balancer and snapshots, are in the `features` crate.

pub mod admin;
pub mod api_servers;
pub mod engine;
pub mod etcd;
pub mod facts;
mod failure;
pub mod identity;
pub mod images;
pub mod inputs;
pub mod kubeconfig;
pub mod kubelet;
pub mod lease;
pub mod logs;
pub mod manifest;
pub mod pki;
pub mod pods;
pub mod probe;
mod report;
pub mod restart;
pub mod secrets;
pub mod self_hosted;
pub mod state;
pub mod this_node;
pub mod units;
pub mod virtual_ip;
pub mod watch;

pub use failure::{Failure, Result};
pub use report::{Delays, Report, Silent};
