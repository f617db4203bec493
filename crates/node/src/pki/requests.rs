//! Keys and CSRs for an external CA.
//!
//! An existing key is reused, so a second run does not invalidate a CSR that is out for signing.

use std::path::{Path, PathBuf};

use host::files::{self, PRIVATE};
use pki::{CertSpec, PrivateKey};
use render::Node;
use render::certificates::Entry;
use render::kubeconfig::{Credentials, Identity};
use serde_json::Value;

use super::store::{parse_key, read_kubeconfig, read_source};
use super::{Error, Pki, Result};

impl Pki {
    /// Writes a leaf's key, and its CSR beside it as `<name>.csr`. Returns the CSR's path.
    pub fn request_certificate(&self, entry: &Entry, node: &Node) -> Result<PathBuf> {
        let spec = entry.spec(&self.cluster, node)?;
        let (path, key_path) = (self.cert_path(entry), self.key_path(entry));
        if files::exists(&path)? && !files::exists(&key_path)? {
            return Err(Error::NoKey { public: path, key: key_path });
        }
        write_request(path.with_extension("csr"), &spec, &self.key_at(&key_path)?)
    }

    /// Writes a kubeconfig with a key but no certificates, and its CSR as `<name>.conf.csr`. Returns the CSR's path.
    pub fn request_kubeconfig(&self, identity: Identity, node: &Node) -> Result<PathBuf> {
        let path = self.kubeconfig_path(identity);
        let key = match read_kubeconfig(&path)? {
            Some(existing) => {
                let source =
                    existing.client_key().ok_or_else(|| Error::unusable(&path, "its user has no client key"))?;
                parse_key(&path, &read_source(&path, source)?)?
            }
            None => self.write_unsigned(&path, identity, node)?,
        };
        write_request(path.with_extension("conf.csr"), &identity.spec(node), &key)
    }

    fn write_unsigned(&self, path: &Path, identity: Identity, node: &Node) -> Result<PrivateKey> {
        let key = self.keys.take()?;
        let key_pem = key.to_pem();
        let credentials = Credentials::Certificate { cert_pem: b"", key_pem: key_pem.as_bytes() };
        let mut document = identity.kubeconfig(&self.cluster, node, b"", credentials)?.as_value().clone();
        for section in ["/clusters/0/cluster", "/users/0/user"] {
            if let Some(Value::Object(fields)) = document.pointer_mut(section) {
                fields.retain(|_, value| value != "");
            }
        }
        files::write(path, config::yaml::to_string(&document), PRIVATE)?;
        Ok(key)
    }
}

fn write_request(path: PathBuf, spec: &CertSpec, key: &PrivateKey) -> Result<PathBuf> {
    files::write(&path, pki::signing_request(spec, key)?, PRIVATE)?;
    Ok(path)
}
