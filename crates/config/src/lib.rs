//! kubeadm's configuration and ours: the types, and how files and flags become them.
//!
//! This crate does no I/O. Callers read the files, look at the host, and pass in the time and randomness.
//! It knows nothing of what is made from a configuration, and does not look inside kubelet or kube-proxy documents.

mod duration;
mod endpoint;
mod names;
mod release;
mod subnets;
mod text;
mod token;
mod types;
mod version;
pub mod yaml;

pub use duration::Duration;
pub use endpoint::Endpoint;
pub use release::{FeatureGate, Release, gates};
pub use subnets::Subnets;
pub use text::ParseError;
pub use token::{BootstrapToken, CertificateKey, Token, TokenUsage};
pub use types::*;
pub use version::{SkewError, Version, check_kubelet_skew};
