//! What a node and a cluster should look like: certificate plans, kubeconfigs, static pods, the kubelet's files and
//! API objects, equal as data to those of the kubeadm of the cluster's version.
//!
//! Everything here is a pure function of the cluster's configuration and a [`Node`]. This crate reads no file, makes no
//! key and talks to no server: callers gather the facts, and write or apply the results.

pub mod assets;
pub mod certificates;
mod component;
mod component_config;
pub mod edits;
pub mod encryption;
mod error;
mod flags;
pub mod images;
pub mod kube_proxy;
pub mod kubeconfig;
pub mod kubelet;
mod node;
pub mod objects;
pub mod patches;
pub mod paths;
pub mod pods;
pub mod profile;
pub mod removed_flags;
pub mod selfhosting;
pub mod serving;

pub use component_config::ComponentConfig;
pub use error::{Error, Result};
pub use node::{HostFacts, Node};
