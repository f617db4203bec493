//! When certificates end, and issuing them again.

use std::path::{Path, PathBuf};

use config::ClusterConfiguration;
use host::files::{self, PRIVATE, PUBLIC, Pending};
use jiff::Timestamp;
use pki::{Certificate, PrivateKey, Validity};
use render::certificates::{self, CA, Entry};
use render::kubeconfig::{Credentials, Identity, Kubeconfig, Source};

use super::store::{parse_chain, read_chain, read_kubeconfig, read_source};
use super::{Ca, Error, Outcome, Pki, Result, Warning};

/// A certificate that `certs renew` knows. No CA is one, nor is `kubelet.conf`, which the kubelet renews itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Renewable(pub(super) Place);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    Files(&'static Entry),
    Kubeconfig(Identity),
}

/// What came of renewing a certificate.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Renewal {
    /// It has a new key, and is valid for this time.
    Renewed(Validity),
    /// It was skipped, as this host does not have its CA's key.
    External,
    /// It does not exist.
    Missing,
}

/// The two tables of `certs check-expiration`, each sorted by name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Expiration {
    /// Every [`Renewable`] of the cluster.
    pub certificates: Vec<Expiry>,
    /// Their CAs.
    pub authorities: Vec<Expiry>,
}

/// When one certificate is valid.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Expiry {
    /// Such as `admin.conf` or `etcd-ca`.
    pub name: &'static str,
    /// The name of its CA, unless it is one.
    pub ca_name: Option<&'static str>,
    /// `None` if it is missing.
    pub validity: Option<Validity>,
    /// Whether its CA's certificate is on this host without the key.
    pub externally_managed: bool,
}

impl Renewable {
    /// All that any cluster has, sorted by name as kubeadm lists them.
    pub fn all() -> Vec<Self> {
        let files = certificates::ALL.into_iter().filter(|entry| entry.issuer.is_some()).map(Place::Files);
        let kubeconfigs = Identity::ALL.into_iter().filter(|one| *one != Identity::Kubelet).map(Place::Kubeconfig);
        let mut all: Vec<_> = files.chain(kubeconfigs).map(Self).collect();
        all.sort_by_key(|one| one.name());
        all
    }

    /// Whether this cluster has it: one with an external etcd has none of etcd's.
    pub fn applies_to(self, cluster: &ClusterConfiguration) -> bool {
        self.issuer().applies_to(cluster)
    }

    /// Its name on the command line, such as `etcd-peer` or `admin.conf`.
    pub fn name(self) -> &'static str {
        match self.0 {
            Place::Files(entry) => entry.name,
            Place::Kubeconfig(identity) => identity.file_name(),
        }
    }

    /// What kubeadm's output calls it, as the words before "renewed".
    pub fn description(self) -> String {
        let user = match self.0 {
            Place::Files(entry) => return entry.description.into(),
            Place::Kubeconfig(Identity::Scheduler) => "the scheduler manager to use",
            Place::Kubeconfig(identity) => identity.description(),
        };
        format!("certificate embedded in the kubeconfig file for {user}")
    }

    /// The CA that signs it.
    pub fn issuer(self) -> &'static Entry {
        match self.0 {
            Place::Files(entry) => entry.issuer.unwrap_or(entry),
            Place::Kubeconfig(_) => &CA,
        }
    }
}

impl Pki {
    /// When each of the cluster's certificates on this host is valid. No CA's key is read.
    pub fn expiration(&self) -> Result<Expiration> {
        let external = |ca| Ok::<_, Error>(files::exists(self.cert_path(ca))? && !files::exists(self.key_path(ca))?);
        let mut tables = Expiration { certificates: Vec::new(), authorities: Vec::new() };
        for one in Renewable::all().into_iter().filter(|one| one.applies_to(&self.cluster)) {
            tables.certificates.push(Expiry {
                name: one.name(),
                ca_name: Some(one.issuer().name),
                validity: self.current(one)?.map(|certificate| certificate.validity()),
                externally_managed: external(one.issuer())?,
            });
        }
        for ca in certificates::for_cluster(&self.cluster).filter(|entry| entry.issuer.is_none()) {
            let validity = read_chain(&self.cert_path(ca))?.map(|(certificate, _)| certificate.validity());
            tables.authorities.push(Expiry {
                name: ca.name,
                ca_name: None,
                validity,
                externally_managed: external(ca)?,
            });
        }
        tables.authorities.sort_by_key(|ca| ca.name);
        Ok(tables)
    }

    /// Issues a certificate again for a new key, with the subject, names and usages that it has on disk.
    ///
    /// The old one need not be valid or signed by today's CA, and its key is not read. Components are not restarted.
    pub fn renew(&self, what: Renewable, now: Timestamp) -> Result<Outcome<Renewal>> {
        let Some(old) = self.current(what)? else { return Ok(Outcome::new(Renewal::Missing, None)) };
        let ca = self.load_ca(what.issuer())?;
        let Some(signer) = &ca.authority else { return Ok(Outcome::new(Renewal::External, ca.date_warning(now))) };
        let key = self.keys.take()?;
        let new =
            signer.renew(&old, &key, Validity::starting(now, self.cluster.certificate_validity_period.as_std())?)?;
        match what.0 {
            Place::Files(entry) => replace_pair(&self.cert_path(entry), &self.key_path(entry), &new, &key)?,
            Place::Kubeconfig(identity) => replace_embedded(self.kubeconfig_path(identity), &ca, &new, &key)?,
        }
        let ca_end = ca.certificate.validity().not_after;
        let ends_first =
            (ca_end < new.validity().not_after).then(|| Warning::CaEndsFirst { path: ca.path.clone(), at: ca_end });
        Ok(Outcome::new(Renewal::Renewed(new.validity()), ca.date_warning(now).or(ends_first)))
    }

    fn current(&self, what: Renewable) -> Result<Option<Certificate>> {
        let path = match what.0 {
            Place::Files(entry) => return Ok(read_chain(&self.cert_path(entry))?.map(|(first, _)| first)),
            Place::Kubeconfig(identity) => self.kubeconfig_path(identity),
        };
        match read_kubeconfig(&path)?.and_then(|kubeconfig| kubeconfig.client_certificate()) {
            Some(source) => Ok(Some(parse_chain(&path, &read_source(&path, source)?)?.0)),
            None => Ok(None),
        }
    }
}

/// Both files are on disk before either is replaced, so a full disk keeps the old pair. A kill between the two renames
/// leaves a pair that does not match, which renewing again mends.
fn replace_pair(cert_path: &Path, key_path: &Path, certificate: &Certificate, key: &PrivateKey) -> Result<()> {
    let mut staged = Vec::new();
    for (path, content, mode) in [(key_path, key.to_pem(), PRIVATE), (cert_path, certificate.to_pem(), PUBLIC)] {
        let mut file = Pending::create(path, mode)?;
        file.append(content.as_bytes())?;
        staged.push(file);
    }
    Ok(Pending::commit_together(staged)?)
}

pub(super) fn replace_embedded(path: PathBuf, ca: &Ca, certificate: &Certificate, key: &PrivateKey) -> Result<()> {
    let embeds = |kubeconfig: &Kubeconfig| matches!(kubeconfig.client_certificate(), Some(Source::Data(_)));
    let Some(mut kubeconfig) = read_kubeconfig(&path)?.filter(embeds) else { return Err(Error::NotEmbedded { path }) };
    let (cert_pem, key_pem) = (certificate.to_pem(), key.to_pem());
    let credentials = Credentials::Certificate { cert_pem: cert_pem.as_bytes(), key_pem: key_pem.as_bytes() };
    kubeconfig.set_credentials(credentials).map_err(|error| Error::unusable(&path, error))?;
    // Renewing is how a replaced or extended CA reaches the kubeconfigs. A bundle that has it already is kept.
    if let Some(Source::Data(trusted)) = kubeconfig.ca()
        && !Certificate::chain_from_pem(trusted).is_ok_and(|trusted| trusted.contains(&ca.certificate))
    {
        kubeconfig.set_ca(ca.bundle.iter().map(Certificate::to_pem).collect::<String>().as_bytes());
    }
    files::write(&path, kubeconfig.to_yaml(), PRIVATE)?;
    Ok(())
}
