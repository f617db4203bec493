//! A control plane's keys, certificates and kubeconfigs on disk: making what is missing, checking and renewing the rest.
//!
//! Only renewal and a change of SANs replace a key or a certificate, and never a CA's. A key is written before its
//! certificate, and a key found alone is used, so a run that was killed anywhere is finished by the next.
//!
//! Nothing here prints or takes the host's lock. Calls block, for as long as a key takes to generate.

mod certificates;
mod error;
mod keys;
mod kubeconfigs;
mod names;
mod renewal;
mod requests;
mod store;
#[cfg(test)]
mod tests;
mod upkeep;

use std::path::{Path, PathBuf};

use config::ClusterConfiguration;
use render::certificates::{Entry, key_algorithm};
use render::kubeconfig::Identity;
use render::paths;

pub use error::{Error, Result, Warning};
pub use kubeconfigs::{User, UserCredentials};
pub use names::SanChange;
pub use renewal::{Expiration, Expiry, Renewable, Renewal};
pub use store::Ca;
pub use upkeep::{CertificateStatus, Leaf};

pub use keys::KeyPool;

/// The PKI of one host. It keeps no state but keys generated ahead, and can be shared between threads.
#[derive(Debug)]
pub struct Pki {
    cluster: ClusterConfiguration,
    directories: PkiDirectories,
    keys: KeyPool,
}

/// Where the files are.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PkiDirectories {
    /// Holds `ca.crt` and the like.
    pub certificates: PathBuf,
    /// Holds `admin.conf` and the like.
    pub kubeconfigs: PathBuf,
}

/// What a call did, and what the user should hear about besides.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use = "the warnings are for the user"]
pub struct Outcome<T> {
    /// What it did or made.
    pub result: T,
    /// What may go wrong later.
    pub warnings: Vec<Warning>,
}

/// Whether a file was generated or already existed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ensured {
    /// It was made now.
    Generated,
    /// It was there already.
    Existing,
    /// It was there already, and its CA's key (or a CA's own) is kept elsewhere.
    External,
}

impl PkiDirectories {
    /// The directories that this cluster's components read.
    pub fn of(cluster: &ClusterConfiguration) -> Self {
        Self { certificates: cluster.certificates_dir.clone().into(), kubeconfigs: paths::KUBERNETES_DIR.into() }
    }
}

impl Pki {
    /// Touches nothing yet. `directories` is used in place of the cluster's `certificatesDir`.
    pub fn new(cluster: &ClusterConfiguration, directories: PkiDirectories) -> Self {
        Self { cluster: cluster.clone(), directories, keys: KeyPool::new(key_algorithm(cluster)) }
    }

    /// Starts generating `count` keys on all cores, and returns at once. Without this, each is generated when needed.
    pub fn prepare_keys(&self, count: usize) {
        self.keys.prepare(count);
    }

    /// Where a certificate is.
    pub fn cert_path(&self, entry: &Entry) -> PathBuf {
        self.in_certificates(format!("{}.crt", entry.base_name))
    }

    /// Where a certificate's key is.
    pub fn key_path(&self, entry: &Entry) -> PathBuf {
        self.in_certificates(format!("{}.key", entry.base_name))
    }

    /// Where a kubeconfig is.
    pub fn kubeconfig_path(&self, identity: Identity) -> PathBuf {
        self.directories.kubeconfigs.join(identity.file_name())
    }

    fn in_certificates(&self, name: impl AsRef<Path>) -> PathBuf {
        self.directories.certificates.join(name)
    }
}

impl<T> Outcome<T> {
    fn new(result: T, warnings: impl IntoIterator<Item = Warning>) -> Self {
        Self { result, warnings: warnings.into_iter().collect() }
    }
}
