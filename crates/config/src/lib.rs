//! kubeadm's configuration and ours: the types, and how files and flags become them.
//!
//! This crate does no I/O. Callers read the files, look at the host, and pass in the time and randomness.
//! It knows nothing of what is made from a configuration. Of kubelet and kube-proxy documents it knows only the types.
//!
//! [`Documents`] is the way in: parse a file, lay flags over it, and resolve it for one command.

mod address;
mod checks;
pub mod components;
mod documents;
mod duration;
mod endpoint;
mod names;
mod path;
mod print;
mod problem;
mod recipient;
mod release;
mod resolve;
mod schema;
mod subnets;
mod text;
mod token;
mod types;
mod version;
pub mod yaml;

pub use documents::{Documents, Kind};
pub use duration::Duration;
pub use endpoint::Endpoint;
pub use print::{Defaults, Migrated};
pub use problem::{Origin, Problem, Problems, Warning};
pub use recipient::age_recipient;
pub use release::{EtcdRelease, FeatureGate, Release, gates};
pub use resolve::{HostFacts, Init};
pub use subnets::Subnets;
pub use text::ParseError;
pub use token::{BootstrapToken, CertificateKey, Token, TokenUsage};
pub use types::*;
pub use version::{SkewError, Version, check_kubelet_skew};
