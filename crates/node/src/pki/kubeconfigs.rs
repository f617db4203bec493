//! The kubeconfigs of a control plane, and those for further users.

use std::path::Path;
use std::time::Duration;

use host::files::{self, PRIVATE};
use jiff::Timestamp;
use pki::{CertSpec, Usage, Validity};
use render::Node;
use render::certificates::CA;
use render::kubeconfig::{Credentials, Identity, Kubeconfig, Source};

use super::store::{parse_chain, parse_key, read_kubeconfig, read_source};
use super::{Ca, Ensured, Error, Outcome, Pki, Result, Warning};

/// Someone to make a kubeconfig for.
#[derive(Clone, Copy)]
pub struct User<'a> {
    /// The user's name.
    pub name: &'a str,
    /// How the user proves it.
    pub credentials: UserCredentials<'a>,
}

/// How a [`User`] proves who it is.
#[derive(Clone, Copy)]
pub enum UserCredentials<'a> {
    /// With a new client certificate.
    Certificate {
        /// The user's groups.
        organizations: &'a [String],
        /// How long the certificate is valid.
        lifetime: Duration,
    },
    /// With this bearer token, for which the CA's key is not needed.
    Token(&'a str),
}

impl Pki {
    /// Makes a kubeconfig, or checks the one that is there. The cluster's CA must have been ensured first.
    pub fn ensure_kubeconfig(&self, identity: Identity, node: &Node, now: Timestamp) -> Result<Outcome<Ensured>> {
        let (ca, path) = (self.load_ca(&CA)?, self.kubeconfig_path(identity));
        let server = identity.server(&self.cluster, node)?;
        if let Some(existing) = read_kubeconfig(&path)? {
            return Ok(Outcome::new(ca.found(), check(&path, &existing, &ca, server, now)?));
        }
        let lifetime = self.cluster.certificate_validity_period.as_std();
        let (cert, key) = self.issue_client(&ca, path.display(), &identity.spec(node), lifetime, now)?;
        let credentials = Credentials::Certificate { cert_pem: cert.as_bytes(), key_pem: key.as_bytes() };
        let kubeconfig = identity.kubeconfig(&self.cluster, node, ca.certificate.to_pem().as_bytes(), credentials)?;
        // This fails unless the directory is empty.
        if path.is_dir() && !path.is_symlink() {
            files::remove(&path)?;
        }
        files::write(&path, kubeconfig.to_yaml(), PRIVATE)?;
        Ok(Outcome::new(Ensured::Generated, ca.date_warning(now)))
    }

    /// A kubeconfig with which `user` reaches `server`. Nothing is written.
    pub fn user_kubeconfig(&self, user: User<'_>, server: &str, now: Timestamp) -> Result<Outcome<Kubeconfig>> {
        let ca = self.load_ca(&CA)?;
        let issued;
        let credentials = match user.credentials {
            UserCredentials::Token(token) => Credentials::Token(token),
            UserCredentials::Certificate { organizations, lifetime } => {
                let spec = CertSpec {
                    common_name: user.name.into(),
                    organizations: organizations.into(),
                    usages: vec![Usage::ClientAuth],
                    ..CertSpec::default()
                };
                issued = self.issue_client(&ca, format!("a certificate for {:?}", user.name), &spec, lifetime, now)?;
                Credentials::Certificate { cert_pem: issued.0.as_bytes(), key_pem: issued.1.as_bytes() }
            }
        };
        let (release, name, ca_pem) = (self.cluster.release(), &self.cluster.cluster_name, ca.certificate.to_pem());
        let kubeconfig = Kubeconfig::new(release, name, server, ca_pem.as_bytes(), user.name, credentials);
        Ok(Outcome::new(kubeconfig, ca.date_warning(now)))
    }

    /// A certificate and its new key, as PEM.
    fn issue_client(
        &self,
        ca: &Ca,
        what: impl ToString,
        spec: &CertSpec,
        lifetime: Duration,
        now: Timestamp,
    ) -> Result<(String, String)> {
        let signer = ca.signer(what)?;
        let mut validity = Validity::starting(now, lifetime)?;
        // kubeadm gives a kubeconfig's certificate its CA's start date, unlike the certificates in files.
        validity.not_before = ca.certificate.validity().not_before.min(now);
        let key = self.keys.take()?;
        Ok((signer.issue(spec, &key, validity)?.to_pem(), key.to_pem()))
    }
}

fn check(path: &Path, kubeconfig: &Kubeconfig, ca: &Ca, expected: String, now: Timestamp) -> Result<Vec<Warning>> {
    let wrong_ca = || Error::WrongCa { path: path.into(), ca: ca.path.clone() };
    let (first, rest) = parse_chain(path, &read_source(path, kubeconfig.ca().ok_or_else(wrong_ca)?)?)?;
    // Compare public keys, since a CA whose validity was extended is still the same CA.
    if !rest.iter().chain([&first]).any(|trusted| ca.bundle.iter().any(|ours| ours.pin() == trusted.pin())) {
        return Err(wrong_ca());
    }
    if !kubeconfig.has_credentials() {
        return Err(Error::unusable(path, "its user has no client certificate with a key, and no other credentials"));
    }

    let mut warnings = Vec::new();
    if !kubeconfig.server().eq_ignore_ascii_case(&expected) {
        warnings.push(Warning::ServerUrl { path: path.into(), expected, found: kubeconfig.server().into() });
    }
    // A certificate in another file is its owner's business: the kubelet, for one, writes and rotates its own.
    if let (Some(Source::Data(cert)), Some(Source::Data(key))) =
        (kubeconfig.client_certificate(), kubeconfig.client_key())
    {
        let (certificate, intermediates) = parse_chain(path, &cert)?;
        if !certificate.matches_key(&parse_key(path, &key)?) {
            return Err(Error::unusable(path, pki::Error::KeyMismatch));
        }
        // Only a warning, as the API server's --client-ca-file may hold other CAs.
        if certificate.verify_chain(&intermediates, &ca.bundle).is_err() {
            warnings.push(Warning::ForeignClient { path: path.into(), ca: ca.path.clone() });
        }
        warnings.extend(Warning::about_dates(path, &certificate, now));
    }
    Ok(warnings)
}
