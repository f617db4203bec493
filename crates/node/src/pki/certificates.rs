//! The files in `certificatesDir`.

use std::path::Path;

use host::files::{self, PRIVATE, PUBLIC};
use jiff::Timestamp;
use pki::{Authority, CertSpec, Certificate, Validity};
use render::certificates::{self, Entry};
use render::{Node, paths};

use super::store::{read, read_chain, read_key};
use super::{Ensured, Error, Outcome, Pki, Result, Warning};

impl Pki {
    /// Makes a CA or a leaf with its key, or checks the one that is there. A leaf's CA must have been ensured first.
    pub fn ensure_certificate(&self, entry: &Entry, node: &Node, now: Timestamp) -> Result<Outcome<Ensured>> {
        match entry.issuer {
            None => self.ensure_ca(entry, &entry.spec(&self.cluster, node)?, now),
            Some(issuer) => self.ensure_leaf(entry, issuer, node, now),
        }
    }

    /// Makes the key pair that signs service account tokens, or checks the one that is there.
    pub fn ensure_service_account(&self) -> Result<Ensured> {
        let key_path = self.in_certificates(paths::SERVICE_ACCOUNT_KEY);
        let public_path = self.in_certificates(paths::SERVICE_ACCOUNT_PUBLIC_KEY);
        let Some(public) = read(&public_path)? else {
            let ensured = if files::exists(&key_path)? { Ensured::Existing } else { Ensured::Generated };
            files::write(&public_path, self.key_at(&key_path)?.public_key_pem(), PRIVATE)?;
            return Ok(ensured);
        };
        let Some(key) = read_key(&key_path)? else { return Err(Error::NoKey { public: public_path, key: key_path }) };
        if !key.is_published_in(public).map_err(|error| Error::unusable(&public_path, error))? {
            return Err(Error::KeyMismatch { public: public_path, key: key_path });
        }
        Ok(Ensured::Existing)
    }

    /// Checks that the CAs and the service account key, which all control planes share, are here and sound.
    ///
    /// A joining control plane calls this before it ensures anything, or it would make CAs of its own.
    pub fn check_shared(&self) -> Result<()> {
        let mut missing = Vec::new();
        for entry in certificates::for_cluster(&self.cluster).filter(|entry| entry.issuer.is_none()) {
            if self.read_ca(entry)?.is_none() {
                missing.push(self.cert_path(entry));
            }
        }
        let key_path = self.in_certificates(paths::SERVICE_ACCOUNT_KEY);
        if read_key(&key_path)?.is_none() {
            missing.push(key_path);
        }
        if missing.is_empty() { Ok(()) } else { Err(Error::NotShared { paths: missing }) }
    }

    fn ensure_ca(&self, entry: &Entry, spec: &CertSpec, now: Timestamp) -> Result<Outcome<Ensured>> {
        if let Some(ca) = self.read_ca(entry)? {
            return Ok(Outcome::new(ca.found(), ca.date_warning(now)));
        }
        let validity = Validity::starting(now, entry.lifetime(&self.cluster))?;
        let ca = Authority::self_signed(&spec.common_name, self.key_at(&self.key_path(entry))?, validity)?;
        files::write(self.cert_path(entry), ca.certificate().to_pem(), PUBLIC)?;
        Ok(Outcome::new(Ensured::Generated, None))
    }

    fn ensure_leaf(&self, entry: &Entry, issuer: &Entry, node: &Node, now: Timestamp) -> Result<Outcome<Ensured>> {
        let (spec, ca) = (&entry.spec(&self.cluster, node)?, self.load_ca(issuer)?);
        let (path, key_path) = (self.cert_path(entry), self.key_path(entry));
        let Some((certificate, intermediates)) = read_chain(&path)? else {
            let signer = ca.signer(path.display())?;
            let validity = Validity::starting(now, entry.lifetime(&self.cluster))?;
            files::write(&path, signer.issue(spec, &self.key_at(&key_path)?, validity)?.to_pem(), PUBLIC)?;
            return Ok(Outcome::new(Ensured::Generated, ca.date_warning(now)));
        };

        let Some(key) = read_key(&key_path)? else { return Err(Error::NoKey { public: path, key: key_path }) };
        if !certificate.matches_key(&key) {
            return Err(Error::KeyMismatch { public: path, key: key_path });
        }
        if let Err(reason) = certificate.verify_chain(&intermediates, &ca.bundle) {
            return Err(Error::NotSigned { path, ca: ca.path, reason });
        }
        self.check_names(entry, node, &certificate)?;
        let warnings = Warning::about_dates(&path, &certificate, now).into_iter();
        Ok(Outcome::new(ca.found(), warnings.chain(missing_usage(&path, &certificate, spec))))
    }
}

/// A certificate that lists no usage is good for all.
fn missing_usage(path: &Path, certificate: &Certificate, spec: &CertSpec) -> Option<Warning> {
    let listed = &certificate.spec().usages;
    let usage = *spec.usages.iter().find(|usage| !listed.is_empty() && !listed.contains(usage))?;
    Some(Warning::MissingUsage { path: path.into(), usage })
}
