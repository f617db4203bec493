//! When certificates expire, and renewing them.

use std::path::{Path, PathBuf};

use config::ClusterConfiguration;
use host::files::{self, PRIVATE, PUBLIC, Pending};
use jiff::Timestamp;
use pki::{Certificate, PrivateKey, Validity};
use render::{
    certificates::{self, CA, Entry},
    kubeconfig::{CertificateUser, Identity, Source},
};

use super::{
    Ca, Error, Outcome, Pki, Result, Warning,
    store::{parse_chain, read, read_chain, read_kubeconfig, read_source},
};

/// A certificate that `certs renew` knows. This excludes CAs, and `kubelet.conf`, which the kubelet renews itself.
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
    /// Every renewable certificate, sorted by name as kubeadm lists them.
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

    /// Whether it is a server's certificate, whose SANs come from the configuration.
    pub fn serves(self) -> bool {
        let servers = [&certificates::API_SERVER, &certificates::ETCD_SERVER, &certificates::ETCD_PEER];
        self.entry().is_some_and(|entry| servers.contains(&entry))
    }

    /// Its row in the table of certificates, unless it is in a kubeconfig.
    pub fn entry(self) -> Option<&'static Entry> {
        if let Place::Files(entry) = self.0 { Some(entry) } else { None }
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

    /// Issues a certificate again for a new key, with the subject, SANs and usages that it has on disk.
    ///
    /// The old one need not be valid, have its key, or be signed by today's CA. Components are not restarted.
    pub fn renew(&self, what: Renewable, now: Timestamp) -> Result<Outcome<Renewal>> {
        let Some(old) = self.current(what)? else {
            return match what.0 {
                Place::Kubeconfig(identity) if self.kubeconfig_path(identity).is_file() => {
                    Err(Error::NoClientCertificate { path: self.kubeconfig_path(identity) })
                }
                _ => Ok(Outcome::new(Renewal::Missing, None)),
            };
        };
        let ca = self.load_ca(what.issuer())?;
        let Some(signer) = &ca.authority else { return Ok(Outcome::new(Renewal::External, ca.date_warning(now))) };
        let key = self.keys.take()?;
        let new =
            signer.renew(&old, &key, Validity::starting(now, self.cluster.certificate_validity_period.as_std())?)?;
        match what.0 {
            Place::Files(entry) => replace_pair(&self.cert_path(entry), &self.key_path(entry), &old, &new, &key)?,
            Place::Kubeconfig(identity) => self.replace_embedded(self.kubeconfig_path(identity), &ca, &new, &key)?,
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
        let Some(user) = self.own_user(&path)? else { return Ok(None) };
        Ok(Some(parse_chain(&path, &read_source(&path, user.certificate)?)?.0))
    }

    /// The user that a kubeconfig was made for. Administrators add users and switch contexts, so among several, prefer
    /// one that this cluster's CA signed, then one with the file's usual common name, then the current context's.
    pub(super) fn own_user(&self, path: &Path) -> Result<Option<CertificateUser>> {
        let mut users = read_kubeconfig(path)?.map(|file| file.certificate_users()).unwrap_or_default();
        if users.len() > 1 {
            let roots = read_chain(&self.cert_path(&CA))?.map(|(first, rest)| [vec![first], rest].concat());
            let node = crate::this_node::named("", "");
            let identity = Identity::ALL.into_iter().find(|identity| self.kubeconfig_path(*identity) == path);
            let usual_name = identity.map(|identity| identity.spec(&node).common_name);
            users.sort_by_cached_key(|user| {
                let chain = read_source(path, user.certificate.clone()).and_then(|pem| parse_chain(path, &pem));
                let Ok((leaf, rest)) = chain else { return (true, true) };
                let is_foreign = leaf.verify_chain(&rest, roots.as_deref().unwrap_or_default()).is_err();
                (is_foreign, Some(&leaf.spec().common_name) != usual_name.as_ref())
            });
        }
        Ok(users.into_iter().next())
    }

    pub(super) fn replace_embedded(&self, path: PathBuf, ca: &Ca, new: &Certificate, key: &PrivateKey) -> Result<()> {
        let (Some(mut kubeconfig), Some(CertificateUser { name, certificate: Source::Data(pem), .. })) =
            (read_kubeconfig(&path)?, self.own_user(&path)?)
        else {
            return Err(Error::NotEmbedded { path });
        };
        let cert_pem = pki::renewed_file(&pem, &parse_chain(&path, &pem)?.0, new, key);
        // Renewing is how a CA that was added, extended or retired reaches the kubeconfigs.
        let trusted: String = ca.bundle.iter().map(Certificate::to_pem).collect();
        kubeconfig.renew_user(&name, &cert_pem, key.to_pem().as_bytes(), trusted.as_bytes());
        files::write(&path, kubeconfig.to_yaml(), PRIVATE)?;
        Ok(())
    }
}

/// Both files are on disk before either is replaced, so a full disk keeps the old pair. A kill between the two renames
/// leaves a pair that does not match, which renewing again repairs.
fn replace_pair(
    cert_path: &Path,
    key_path: &Path,
    old: &Certificate,
    new: &Certificate,
    key: &PrivateKey,
) -> Result<()> {
    let renewed = |path| Ok::<_, Error>(pki::renewed_file(&read(path)?.unwrap_or_default(), old, new, key));
    let mut key_text = renewed(key_path)?;
    // The file was missing, damaged, or held some other key.
    if PrivateKey::from_pem(&key_text).as_ref() != Ok(key) {
        key_text = key.to_pem().into_bytes();
    }
    let mut staged = Vec::new();
    for (path, content, mode) in [(key_path, key_text, PRIVATE), (cert_path, renewed(cert_path)?, PUBLIC)] {
        let mut file = Pending::update(path, mode)?;
        file.append(&content)?;
        staged.push(file);
    }
    Ok(Pending::commit_together(staged)?)
}
