//! Kubernetes hosts on one Linux machine, each a set of namespaces that runs systemd, containerd and a kubelet.
//!
//! The hosts' root is an unused id of the machine and their bridge has no uplink. This crate knows nothing about
//! bootstrapping a cluster: it runs the `kubewright` binary on the hosts, as a user would. It is no security boundary
//! for hostile code.

mod boot;
mod cache;
mod cgroup;
pub mod cli;
mod cluster;
mod disk;
mod error;
mod files;
mod host;
mod hub;
mod images;
mod network;
mod process;
mod programs;
mod progress;
mod releases;
mod rootfs;
mod sandbox;
mod slow;
mod spec;
mod tool;

use error::Error;
use progress::Progress;
use sandbox::Sandbox;
use slow::Slowness;
use spec::{Debian, IpFamily, Name, Programs, Role, Spec, Version};

/// The machine's user and group id that the hosts see as root.
const OWNER: u32 = 1_000_000;

type Result<T, E = Error> = std::result::Result<T, E>;
