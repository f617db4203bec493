//! Reading what is on disk. A file that is missing is `None`; one that is damaged is an error, never taken for missing.

use std::path::{Path, PathBuf};

use host::files::{self, PRIVATE};
use jiff::Timestamp;
use pki::{Authority, Certificate, PrivateKey};
use render::certificates::Entry;
use render::kubeconfig::{Kubeconfig, Source};

use super::{Ensured, Error, Pki, Result, Warning};

/// Far above any real chain or kubeconfig.
const MAX_FILE_SIZE: u64 = 4 << 20;

/// A certificate authority as it is on disk.
#[derive(Debug, Clone)]
pub struct Ca {
    /// The first certificate in its file, which is the one that signs.
    pub certificate: Certificate,
    /// Every certificate in its file: a chain up to a root, or an old and a new CA. Components trust them all.
    pub bundle: Vec<Certificate>,
    /// The certificate with its key, unless the CA is external.
    pub authority: Option<Authority>,
    pub(super) path: PathBuf,
    key_path: PathBuf,
}

impl Pki {
    /// Reads a CA, which must exist. If it has a key, that is checked to be its own.
    pub fn load_ca(&self, entry: &Entry) -> Result<Ca> {
        self.read_ca(entry)?.ok_or_else(|| Error::NoCa { path: self.cert_path(entry), phase: entry.name })
    }

    pub(super) fn read_ca(&self, entry: &Entry) -> Result<Option<Ca>> {
        let (path, key_path) = (self.cert_path(entry), self.key_path(entry));
        let Some((certificate, rest)) = read_chain(&path)? else { return Ok(None) };
        if !certificate.is_ca() {
            return Err(Error::unusable(&path, pki::Error::NotAuthority(certificate.subject().into())));
        }
        let authority = read_key(&key_path)?.map(|key| Authority::new(certificate.clone(), key)).transpose();
        let authority = authority.map_err(|_| Error::KeyMismatch { public: path.clone(), key: key_path.clone() })?;
        let bundle = [vec![certificate.clone()], rest].concat();
        Ok(Some(Ca { certificate, bundle, authority, path, key_path }))
    }

    /// The key at `path`, which is generated and written first if there is none.
    pub(super) fn key_at(&self, path: &Path) -> Result<PrivateKey> {
        if let Some(key) = read_key(path)? {
            return Ok(key);
        }
        let key = self.keys.take()?;
        files::write(path, key.to_pem(), PRIVATE)?;
        Ok(key)
    }
}

impl Ca {
    /// The signer for `what`. Fails if the CA is external.
    pub(super) fn signer(&self, what: impl ToString) -> Result<&Authority> {
        let external = || Error::ExternalCa { what: what.to_string(), ca_key: self.key_path.clone() };
        self.authority.as_ref().ok_or_else(external)
    }

    /// How to report this CA, or a file that it signed, when that already exists and is valid.
    pub(super) fn found(&self) -> Ensured {
        if self.authority.is_some() { Ensured::Existing } else { Ensured::External }
    }

    pub(super) fn date_warning(&self, now: Timestamp) -> Option<Warning> {
        Warning::about_dates(&self.path, &self.certificate, now)
    }
}

pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    match files::read_limited(path, MAX_FILE_SIZE) {
        // The link may lead to a disk that is not mounted, where a new key would hide the real one.
        Err(error) if error.is_not_found() && path.is_symlink() => {
            Err(Error::unusable(path, "it is a symlink to a file that does not exist"))
        }
        Err(error) if error.is_not_found() => Ok(None),
        other => Ok(Some(other?)),
    }
}

pub fn read_key(path: &Path) -> Result<Option<PrivateKey>> {
    read(path)?.map(|bytes| parse_key(path, &bytes)).transpose()
}

/// A file's first certificate, and those after it.
pub fn read_chain(path: &Path) -> Result<Option<(Certificate, Vec<Certificate>)>> {
    read(path)?.map(|bytes| parse_chain(path, &bytes)).transpose()
}

pub fn read_kubeconfig(path: &Path) -> Result<Option<Kubeconfig>> {
    // A container runtime makes a directory where a pod, such as kube-vip, mounts a file that does not exist.
    if path.is_dir() {
        return Ok(None);
    }
    read(path)?.map(|bytes| Kubeconfig::parse(&bytes).map_err(|error| Error::unusable(path, error))).transpose()
}

/// The bytes that the kubeconfig at `path` holds or points to.
pub fn read_source(path: &Path, source: Source) -> Result<Vec<u8>> {
    crate::kubeconfig::read_source(path, source).map_err(|error| Error::unusable(path, error))
}

pub fn parse_key(path: &Path, bytes: &[u8]) -> Result<PrivateKey> {
    PrivateKey::from_pem(bytes).map_err(|error| Error::unusable(path, error))
}

pub fn parse_chain(path: &Path, bytes: &[u8]) -> Result<(Certificate, Vec<Certificate>)> {
    let chain = Certificate::chain_from_pem(bytes).map_err(|error| Error::unusable(path, error))?;
    chain.iter().try_for_each(Certificate::check_readable_by_go).map_err(|error| Error::unusable(path, error))?;
    let mut chain = chain.into_iter();
    let first = chain.next().ok_or_else(|| Error::unusable(path, pki::Error::Missing("certificate")))?;
    Ok((first, chain.collect()))
}
