//! Talking to a cluster: the Kubernetes API, discovery, etcd's membership and the cluster-wide lock.
//!
//! This crate knows nothing of the host that it runs on, apart from reading the kubeconfigs that it is pointed to, and
//! prints nothing.

mod api;
pub mod discovery;
pub mod drain;
mod error;
pub mod etcd;
pub mod events;
mod lease;
pub mod manifests;
mod members;
pub mod nodes;
pub mod rewrite;
pub mod serving;
pub mod shared_certs;
pub mod stored;
pub mod tls;
pub mod tokens;
mod wait;

pub use api::{Access, Api, ObjectRef, Store};
pub use error::{Error, RAISE_QUOTA, Result, root_cause};
pub use lease::{Lease, LeaseState};
pub use members::{api_servers, etcd_endpoints, server_version};
pub use wait::{Deadline, POLL};
