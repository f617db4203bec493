//! What the engine needs of a host and its cluster.

use std::collections::BTreeSet;

use config::Version;
use host::cri::Container;
use jiff::Timestamp;
use render::pods::Component;
use serde_json::Value;

use super::Service;
use crate::{
    Report, Result,
    pki::{Renewable, SanChange},
};

/// A file as it was read.
#[derive(Clone, Debug, PartialEq)]
pub struct File {
    /// Its bytes.
    pub content: Vec<u8>,
    /// Its permission bits.
    pub mode: u32,
    /// Its ctime: when it was last written, moved to its path, or given a mode.
    pub changed: Timestamp,
}

/// One run of a service: a container, or the kubelet's process.
#[derive(Clone, Debug, PartialEq)]
pub struct Instance {
    /// Differs from that of every other run.
    pub id: String,
    /// When it started.
    pub started: Timestamp,
}

/// A leaf certificate or a kubeconfig on disk.
#[derive(Clone)]
pub struct Credential {
    /// Whether another issuer has to renew it.
    pub external: bool,
    /// How its SANs differ from the configuration's. An external certificate that lacks one gives an error.
    pub sans: Result<Option<SanChange>>,
    /// The API server that a kubeconfig names.
    pub server: Option<String>,
}

/// A change to a certificate or a kubeconfig.
#[derive(Clone, Debug, PartialEq)]
pub enum CredentialChange {
    /// Gives it a new key and a new expiry.
    Renew(Renewable),
    /// Issues it again with the configuration's SANs, for the same key.
    Sans(Renewable, SanChange),
    /// Points a kubeconfig at this URL.
    Server(Renewable, String),
}

/// A host's files. A write is atomic, and durable once it returns.
pub trait Files {
    /// Reads a file. A missing file is `None`, and an unreadable one is an error.
    fn read(&self, path: &str) -> Result<Option<File>>;

    /// Writes a file, unless it has this content. An existing file keeps its mode.
    fn write(&self, path: &str, content: &[u8], mode: u32) -> Result;

    /// Makes a file at `path` whose removal frees enough disk space to write any file of a node.
    fn reserve(&self, path: &str) -> Result;

    /// Removes a file, if it exists.
    fn remove(&self, path: &str) -> Result;
}

/// A node's files and services, and the parts of its cluster that a restart depends on.
#[allow(async_fn_in_trait, reason = "a command runs on one thread")]
pub trait Env {
    /// The node's files.
    fn files(&self) -> &dyn Files;

    /// Where output goes.
    fn report(&self) -> &dyn Report;

    /// The present time.
    fn now(&self) -> Timestamp;

    /// The manifest that a self-hosted component would have as a static pod.
    fn self_hosted(&self, component: Component) -> Result<Option<Value>>;

    /// Reads a certificate or a kubeconfig, if the node has it.
    fn credential(&self, leaf: Renewable) -> Result<Option<Credential>>;

    /// The files that hold a certificate or a kubeconfig, and its key.
    fn files_of(&self, leaf: Renewable) -> Vec<String>;

    /// Makes the change. A kill may leave a certificate and a key that do not match.
    fn change(&self, change: &CredentialChange) -> Result;

    /// Tells the operator that the service is about to get its new document.
    fn announce(&self, service: Service);

    /// The service's present run, unless it is down.
    async fn instance(&self, service: Service) -> Option<Instance>;

    /// Ends a component's pod. If nothing else happens, the kubelet starts it again from an equal manifest.
    async fn stop(&self, component: Component) -> Result;

    /// Calls `write` to put the service's document in place, starts the service with it, and waits until it is ready.
    async fn start(&self, service: Service, write: &dyn Fn() -> Result) -> Result;

    /// Waits until the service is ready with the document on disk, and restarts it if it is stuck.
    async fn revive(&self, service: Service) -> Result;

    /// Returns once this node holds the disruption Lease again, if it has lost it.
    async fn confirm_lease(&self) -> Result;

    /// Fails if stopping this node's etcd member may cost the quorum.
    async fn check_etcd_may_stop(&self) -> Result;

    /// The client URLs of etcd's members. Once this node's member is down, the list may be empty.
    async fn etcd_members(&self) -> Vec<String>;

    /// The version that etcd's members have agreed on, if this node's or one of `members` answers.
    async fn etcd_cluster_version(&self, members: &BTreeSet<String>) -> Option<Version>;
}

impl From<&Container> for Instance {
    fn from(container: &Container) -> Self {
        Self { id: container.id.clone(), started: container.created_at }
    }
}

impl CredentialChange {
    /// What it changes.
    pub fn leaf(&self) -> Renewable {
        let (Self::Renew(leaf) | Self::Sans(leaf, _) | Self::Server(leaf, _)) = self;
        *leaf
    }
}
