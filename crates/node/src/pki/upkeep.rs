//! Which certificates are due for automatic renewal, including the agent's and the kubelet's.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use host::files::{self, PRIVATE};
use jiff::{SignedDuration, Timestamp};
use pki::{Certificate, PrivateKey, Validity};
use render::{
    certificates::{self, CA, Entry},
    kubeconfig::{Identity, Source},
};

use super::{
    Ca, Pki, Renewable, Result,
    renewal::Place,
    store::{parse_chain, read, read_source},
};

/// A certificate that the agent looks after.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Leaf {
    /// A certificate that `certs renew` knows too.
    Listed(Renewable),
    /// The agent's own, in the kubeconfig at this path.
    Agent(PathBuf),
    /// The kubelet's client certificate. The kubelet renews it itself, but cannot once it has expired.
    Kubelet,
}

/// A [`Leaf`]'s validity, and when to renew it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CertificateStatus {
    /// When it is valid.
    pub validity: Validity,
    /// Whether someone else has to renew it: no CA with its key on this host signed it, or it is in a user's own file.
    pub external: bool,
    /// When to renew it. There is no such time if it is external, or its CA is not valid now.
    pub due: Option<Timestamp>,
}

struct Found {
    certificate: Certificate,
    intermediates: Vec<Certificate>,
    /// Whether its key is the right one, which it is not after a renewal that was killed halfway.
    has_key: bool,
    /// The file that holds it.
    path: PathBuf,
    form: Form,
}

#[derive(PartialEq)]
enum Form {
    Files,
    Embedded,
    /// In one file with its key, as the kubelet keeps it.
    Combined,
    /// In a file that a kubeconfig points to.
    Elsewhere,
}

impl Leaf {
    /// Such as `apiserver` or `agent.conf`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Listed(listed) => listed.name(),
            Self::Agent(_) => "agent.conf",
            Self::Kubelet => Identity::Kubelet.file_name(),
        }
    }

    fn issuer(&self) -> &'static Entry {
        if let Self::Listed(listed) = self { listed.issuer() } else { &CA }
    }
}

impl Pki {
    /// The leaves that this cluster's control planes may have, but for the agent's own.
    pub fn leaves(&self) -> impl Iterator<Item = Leaf> {
        let listed = Renewable::all().into_iter().filter(|one| one.applies_to(&self.cluster));
        listed.map(Leaf::Listed).chain([Leaf::Kubelet])
    }

    /// This cluster's CAs.
    pub fn authorities(&self) -> impl Iterator<Item = &'static Entry> {
        certificates::for_cluster(&self.cluster).filter(|entry| entry.issuer.is_none())
    }

    /// Whether a CA is in the last fifth of its lifetime, or would expire before a certificate that it signed now.
    pub fn is_ageing(&self, ca: Validity, now: Timestamp) -> bool {
        let left = ca.not_after.duration_since(now);
        left < ca.not_after.duration_since(ca.not_before) / 5 || left.unsigned_abs() < self.lifetime()
    }

    /// A leaf's status, if the leaf exists.
    pub fn status(&self, leaf: &Leaf, now: Timestamp) -> Result<Option<CertificateStatus>> {
        let Some(found) = self.find(leaf)? else { return Ok(None) };
        let (ca, validity) = (self.load_ca(leaf.issuer())?, found.certificate.validity());
        let external = !found.is_ours(&ca);
        let due = if !found.has_key || !validity.contains(now) {
            now
        } else if *leaf == Leaf::Kubelet {
            validity.not_after
        } else {
            // kubeadm dates some certificates from their CA's start, which says nothing of when they were made.
            let made = (validity.not_before <= ca.certificate.validity().not_before).then(|| {
                let configured = validity.not_after.checked_sub(self.lifetime()).unwrap_or(validity.not_before);
                configured.min(files::modified(&found.path).unwrap_or(configured))
            });
            two_thirds(validity, made)
        };
        let can_sign = !external && ca.certificate.validity().contains(now);
        Ok(Some(CertificateStatus { validity, external, due: can_sign.then_some(due) }))
    }

    /// Why a leaf cannot work whatever its dates, as the words after its name.
    pub fn defect(&self, leaf: &Leaf) -> Result<Option<&'static str>> {
        let Some(found) = self.find(leaf)? else { return Ok(None) };
        let signed = found.certificate.verify_chain(&found.intermediates, &self.load_ca(leaf.issuer())?.bundle).is_ok();
        Ok([(found.has_key, "does not match its key"), (signed, "is not signed by this host's CA")]
            .into_iter()
            .find_map(|(sound, defect)| (!sound).then_some(defect)))
    }

    /// Whether this host has the key of a leaf's CA.
    pub fn can_sign(&self, leaf: &Leaf) -> bool {
        self.key_path(leaf.issuer()).exists()
    }

    /// Issues a leaf again, with a new key and the same subject and SANs. An external leaf is left alone.
    pub fn renew_leaf(&self, leaf: &Leaf, now: Timestamp) -> Result<()> {
        let ca = self.load_ca(leaf.issuer())?;
        let Some(found) = self.find(leaf)?.filter(|found| found.is_ours(&ca)) else { return Ok(()) };
        if let Leaf::Listed(listed) = leaf {
            return self.renew(*listed, now).map(drop);
        }
        let key = self.keys.take()?;
        let validity = Validity::starting(now, self.lifetime())?;
        let new = ca.signer(leaf.name())?.renew(&found.certificate, &key, validity)?;
        if found.form == Form::Embedded {
            return self.replace_embedded(found.path, &ca, &new, &key);
        }
        files::write(found.path, new.to_pem() + &key.to_pem(), PRIVATE)?;
        Ok(())
    }

    fn lifetime(&self) -> Duration {
        self.cluster.certificate_validity_period.as_std()
    }

    fn find(&self, leaf: &Leaf) -> Result<Option<Found>> {
        let path = match leaf {
            Leaf::Listed(Renewable(Place::Files(entry))) => {
                let (path, key) = (self.cert_path(entry), read(&self.key_path(entry))?.unwrap_or_default());
                return read(&path)?.map(|pem| Found::new(&path, &pem, &key, Form::Files)).transpose();
            }
            Leaf::Listed(Renewable(Place::Kubeconfig(identity))) => self.kubeconfig_path(*identity),
            Leaf::Agent(path) => path.clone(),
            Leaf::Kubelet => self.kubeconfig_path(Identity::Kubelet),
        };
        let sources = self.own_user(&path)?.and_then(|user| Some((user.certificate, user.key?)));
        let Some((certificate, key)) = sources else { return Ok(None) };
        let (holder, form) = match &certificate {
            Source::Data(_) => (path.clone(), Form::Embedded),
            Source::Path(file) if *leaf == Leaf::Kubelet && certificate == key => {
                (path.with_file_name("").join(file), Form::Combined)
            }
            Source::Path(_) => (path.clone(), Form::Elsewhere),
        };
        Found::new(&holder, &read_source(&path, certificate)?, &read_source(&path, key)?, form).map(Some)
    }
}

impl Found {
    fn new(path: &Path, pem: &[u8], key: &[u8], form: Form) -> Result<Self> {
        let (certificate, intermediates) = parse_chain(path, pem)?;
        let has_key = PrivateKey::from_pem(key).is_ok_and(|key| certificate.matches_key(&key));
        Ok(Self { certificate, intermediates, has_key, path: path.to_owned(), form })
    }

    fn is_ours(&self, ca: &Ca) -> bool {
        // A leaf that comes with the certificate of another issuer is that issuer's, even under a shared root. After a
        // rotation, the chain begins with this CA's own key, as the CA before it has signed that.
        let direct =
            self.intermediates.first().is_none_or(|issuer| ca.bundle.iter().any(|it| it.pin() == issuer.pin()));
        let signed = direct && self.certificate.verify_chain(&[], &ca.bundle).is_ok();
        signed && ca.authority.is_some() && self.form != Form::Elsewhere
    }
}

/// When two thirds of the lifetime have passed. Backdating is excluded, or a short-lived leaf would be due at once.
fn two_thirds(validity: Validity, made: Option<Timestamp>) -> Timestamp {
    let Validity { not_before, not_after } = validity;
    let unbackdated = not_before.checked_add(Validity::BACKDATE).ok().filter(|start| *start < not_after);
    let start = unbackdated.max(made).unwrap_or(not_before);
    not_after.checked_sub((not_after.duration_since(start) / 3).max(SignedDuration::ZERO)).unwrap_or(not_after)
}

#[cfg(test)]
mod tests {
    use config::{Documents, HostFacts};
    use render::certificates::API_SERVER_KUBELET_CLIENT as CLIENT;

    use super::*;
    use crate::pki::PkiDirectories;

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + seconds).unwrap()
    }

    #[test]
    fn a_life_is_counted_from_when_the_certificate_was_made() {
        for (case, from, until, made, due) in [
            ("backdated", -300, 9000, None, 6000),
            ("shorter than its backdating", -300, 120, None, 80),
            ("too short to have been backdated", 0, 90, None, 60),
            ("dated from an old CA", -9_000_000, 9000, Some(0), 6000),
        ] {
            assert_eq!(
                two_thirds(Validity { not_before: at(from), not_after: at(until) }, made.map(at)),
                at(due),
                "{case}"
            );
        }
    }

    #[test]
    fn what_is_due_and_what_is_left_to_others() {
        let text = "{apiVersion: kubeadm.k8s.io/v1beta4, kind: ClusterConfiguration, encryptionAlgorithm: ECDSA-P256,
            certificateValidityPeriod: 3h, caCertificateValidityPeriod: 100h}";
        let cluster = Documents::parse("test", text.as_bytes()).unwrap().cluster(&HostFacts::default()).unwrap();
        let directory = tempfile::tempdir().unwrap();
        let pki = Pki::new(
            &cluster,
            PkiDirectories { certificates: directory.path().into(), kubeconfigs: directory.path().into() },
        );
        let key = || PrivateKey::generate(pki::KeyAlgorithm::EcdsaP256).unwrap();
        let life = |hours| Validity::starting(at(0), Duration::from_hours(hours)).unwrap();
        let write = |entry, certificate: &Certificate, key: &PrivateKey| {
            files::write(pki.cert_path(entry), certificate.to_pem(), PRIVATE).unwrap();
            files::write(pki.key_path(entry), key.to_pem(), PRIVATE).unwrap();
        };
        let [ours, theirs] =
            ["ours", "theirs"].map(|name| pki::Authority::self_signed(name, key(), life(100)).unwrap());
        let (spec, own_key) = (pki::CertSpec { common_name: "x".into(), ..Default::default() }, key());
        let leaf = pki.leaves().find(|leaf| leaf.name() == CLIENT.name).unwrap();
        let due = |now| pki.status(&leaf, at(now)).unwrap().unwrap().due;
        write(&CA, ours.certificate(), ours.key());
        assert_eq!(pki.status(&leaf, at(0)).unwrap(), None);

        write(&CLIENT, &ours.issue(&spec, &own_key, life(3)).unwrap(), &key());
        assert_eq!(due(60), Some(at(60)), "killed between the key and the certificate");
        pki.renew_leaf(&leaf, at(3600)).unwrap();
        assert_eq!(due(3700), Some(at(3 * 3600)));
        assert_eq!(due(0), Some(at(0)), "made while the clock ran ahead");
        assert_eq!(due(101 * 3600), None, "the CA has expired");

        let foreign = theirs.issue(&spec, &own_key, life(3)).unwrap();
        write(&CLIENT, &foreign, &own_key);
        pki.renew_leaf(&leaf, at(4 * 3600)).unwrap();
        assert_eq!(due(4 * 3600), None);
        assert_eq!(files::read(pki.cert_path(&CLIENT)).unwrap(), foreign.to_pem().as_bytes());

        let ageing =
            [(100, 79), (100, 81), (100, 200), (2, 0)].map(|(hours, now)| pki.is_ageing(life(hours), at(now * 3600)));
        assert_eq!(ageing, [false, true, true, true]);
    }
}
