//! Giving a serving certificate the names that the configuration has for it now.

use std::collections::BTreeSet;

use host::files::{self, PUBLIC};
use jiff::Timestamp;
use pki::{CertSpec, Validity};
use render::{Node, certificates::Entry};

use super::{
    Error, Leaf, Pki, Renewable, Result,
    renewal::Place,
    store::{read_chain, read_key},
};

/// How a certificate's names and addresses would change.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Renaming {
    /// Those that it lacks.
    pub added: Vec<String>,
    /// Those that the configuration does not have.
    pub removed: Vec<String>,
}

impl Pki {
    /// How a leaf differs from its plan, if it does. One that someone else issued only has to cover the names.
    pub fn renaming(&self, entry: &'static Entry, node: &Node, now: Timestamp) -> Result<Option<Renaming>> {
        let path = self.cert_path(entry);
        let Some((certificate, _)) = read_chain(&path)? else { return Ok(None) };
        let (has, wanted) = (names(certificate.spec()), names(&entry.spec(&self.cluster, node)?));
        if self.standing(&Leaf::Listed(Renewable(Place::Files(entry))), now)?.is_none_or(|found| found.external) {
            let names: Vec<_> = wanted.into_iter().filter(|name| !certificate.covers(name)).collect();
            return if names.is_empty() { Ok(None) } else { Err(Error::MissingNames { path, names }) };
        }
        let only = |one: &BTreeSet<String>, other| one.difference(other).cloned().collect();
        Ok((has != wanted).then(|| Renaming { added: only(&wanted, &has), removed: only(&has, &wanted) }))
    }

    /// Issues a leaf again as it is planned. It keeps its key, so a running server never finds half a pair.
    pub fn rename(&self, entry: &Entry, node: &Node, now: Timestamp) -> Result<()> {
        let (ca, path, key_path) =
            (self.load_ca(entry.issuer.unwrap_or(entry))?, self.cert_path(entry), self.key_path(entry));
        let Some(key) = read_key(&key_path)? else { return Err(Error::NoKey { public: path, key: key_path }) };
        let validity = Validity::starting(now, entry.lifetime(&self.cluster))?;
        let certificate = ca.signer(path.display())?.issue(&entry.spec(&self.cluster, node)?, &key, validity)?;
        files::write(&path, certificate.to_pem(), PUBLIC)?;
        Ok(())
    }

    /// The files that renewing a certificate changes.
    pub fn files_of(&self, what: Renewable) -> Vec<std::path::PathBuf> {
        match what.0 {
            Place::Files(entry) => vec![self.cert_path(entry), self.key_path(entry)],
            Place::Kubeconfig(identity) => vec![self.kubeconfig_path(identity)],
        }
    }
}

fn names(spec: &CertSpec) -> BTreeSet<String> {
    let addresses = spec.ip_addresses.iter().map(ToString::to_string);
    spec.dns_names.iter().map(|name| name.to_lowercase()).chain(addresses).collect()
}
