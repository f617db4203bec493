//! A rotation's private keys: reading the old ones, making the new ones, and sending both to each control plane.

use std::collections::{BTreeMap, BTreeSet};

use age::{pq, secrecy::ExposeSecret};
use base64::prelude::*;
use config::{ClusterConfiguration, Encryption};
use host::files;
use jiff::Timestamp;
use node::{Failure, Result, manifest::Manifest};
use pki::{Authority, Certificate, PrivateKey, Validity};
use render::{
    certificates::{CA, ETCD_CA, FRONT_PROXY_CA, key_algorithm},
    encryption::Providers,
    paths,
    pods::Component,
};
use serde::{Deserialize, Serialize};

use super::{Key, Member, Rotation, encryption};

/// How many earlier CAs a client may still be relying on.
const MOST_CROSS_SIGNED: usize = 4;

/// The old or the new keys. It has no `Debug`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct KeySet {
    /// Each CA's certificate, and `sa.pub`.
    pub public: BTreeMap<Key, String>,
    /// Their private keys.
    pub private: BTreeMap<Key, String>,
    /// What the API server encrypts with.
    pub encryption: Providers,
}

impl KeySet {
    /// Reads this control plane's `keys`. Fails if a rotation could not replace one of them everywhere that it is used.
    pub fn read(cluster: &ClusterConfiguration, keys: &BTreeSet<Key>) -> Result<Self> {
        let mut found = Self::default();
        for &key in keys {
            check_flags(cluster, key)?;
            let Some((public, private)) = paths_of(cluster, key) else {
                found.encryption = encryption::in_use(cluster)?.ok_or_else(encryption::users_own)?;
                continue;
            };
            let Some(pem) = files::read_optional(&private)? else {
                return Err(Failure::new(format!("{} is external: there is no {private}", key.name()))
                    .line("put that key on each control plane, or name the other keys one by one"));
            };
            let in_file = |path: &str, error: pki::Error| Failure::new(format!("{path}: {error}"));
            found.private.insert(key, PrivateKey::from_pem(pem).map_err(|error| in_file(&private, error))?.to_pem());
            let mut text = String::from_utf8(files::read(&public)?)?.trim_end().to_owned() + "\n";
            if key.authority().is_some() {
                let chain = Certificate::chain_from_pem(&text).map_err(|error| in_file(&public, error))?;
                if chain.iter().any(|ca| Some(ca.pin()) != chain.first().map(Certificate::pin)) {
                    return Err(Failure::new(format!("{public} holds several CAs")).line(
                        "another of them may vouch for the old one, so leave only the CA that signs in that file",
                    ));
                }
                text = chain.iter().take(1).map(Certificate::to_pem).collect();
            }
            found.public.insert(key, text);
            key.authority()
                .map(|_| found.authority(key))
                .transpose()
                .map_err(|why| why.line(format!("in {public}")))?;
        }
        Ok(found)
    }

    /// Makes new `keys`. `supplied` is the PEM certificate and key to take for a CA.
    pub fn generate(
        cluster: &ClusterConfiguration,
        keys: &BTreeSet<Key>,
        encryption: &Encryption,
        supplied: Option<&str>,
        now: Timestamp,
    ) -> Result<Self> {
        let mut made = Self::default();
        for &key in keys {
            let generate = || PrivateKey::generate(key_algorithm(cluster));
            let (public, private) = match (key.authority(), supplied) {
                (None, _) if key == Key::Encryption => {
                    made.encryption = Providers::new(encryption.wanted(), &pki::random()?);
                    continue;
                }
                (None, _) => generate().map(|private| (private.public_key_pem(), private))?,
                (Some(_), Some(pem)) => (Certificate::from_pem(pem)?.to_pem(), PrivateKey::from_pem(pem)?),
                (Some(entry), None) => {
                    let name = entry.spec(cluster, &node::this_node::named("", ""))?.common_name;
                    let ca =
                        Authority::self_signed(&name, generate()?, Validity::starting(now, entry.lifetime(cluster))?)?;
                    (ca.certificate().to_pem(), ca.key().clone())
                }
            };
            made.public.insert(key, public);
            made.private.insert(key, private.to_pem());
        }
        Ok(made)
    }

    /// One of its CAs.
    pub fn authority(&self, key: Key) -> Result<Authority> {
        let [public, private] = [&self.public, &self.private].map(|pems| pems.get(&key).map_or("", String::as_str));
        Ok(Authority::new(Certificate::from_pem(public)?, PrivateKey::from_pem(private)?)?)
    }

    /// Equal on the control planes that have the same keys.
    pub fn fingerprint(&self) -> Result<String> {
        Ok(pki::sha256_hex(serde_json::to_vec(&(&self.private, &self.encryption))?))
    }
}

impl Member {
    /// A control plane that has `old`, with the identity that opens its envelope.
    pub fn new(old: &KeySet) -> Result<(Self, String)> {
        let identity = pq::Identity::generate();
        let (recipient, fingerprint) = (identity.to_public().to_string(), old.fingerprint()?);
        Ok((Self { recipient, fingerprint, envelope: String::new() }, identity.to_string().expose_secret().to_owned()))
    }

    /// The old and the new keys.
    pub fn open(&self, identity: &str) -> Result<[KeySet; 2]> {
        let identity: pq::Identity = identity.parse().map_err(|_| Failure::new("its identity is damaged"))?;
        let plain = age::decrypt(&identity, &BASE64_STANDARD.decode(&self.envelope)?)?;
        // serde's own message may quote a key.
        serde_json::from_slice(&plain).map_err(|_| Failure::new("its envelope is damaged"))
    }
}

impl Rotation {
    /// Adds the public halves of the old and the new keys, and an envelope for each member.
    pub fn distribute(&mut self, keys: &[KeySet; 2]) -> Result {
        let ([old, new], plain) = (keys, serde_json::to_vec(keys)?);
        let fingerprint = old.fingerprint()?;
        for (name, member) in &mut self.members {
            if member.fingerprint != fingerprint {
                return Err(Failure::new(format!("{name} has other keys than this control plane"))
                    .line("run 'kubewright rotate --abort', and give all control planes the same keys"));
            }
            let recipient: pq::Recipient =
                member.recipient.parse().map_err(|_| Failure::new(format!("the public key of {name} is damaged")))?;
            member.envelope = BASE64_STANDARD.encode(age::encrypt(&recipient, &plain)?);
        }
        self.public = [old.public.clone(), new.public.clone()];
        let key_id =
            |set: &KeySet| Some(pki::jws::key_id(&PrivateKey::from_pem(set.private.get(&Key::ServiceAccount)?).ok()?));
        self.token_key_ids = [old, new].map(|set| key_id(set).unwrap_or_default());
        if self.has(Key::Ca) {
            let (old, new) = (old.authority(Key::Ca)?, new.authority(Key::Ca)?);
            // An aborted rotation has left one for a CA that the cluster never got.
            let earlier = Certificate::chain_from_pem(self.chain_of(old.certificate())).unwrap_or_default();
            let all = [old.cross_sign(&new, new.certificate().validity())?].into_iter().chain(earlier);
            self.cross_signed = all.take(MOST_CROSS_SIGNED).map(|it| it.to_pem()).collect();
        }
        Ok(())
    }
}

/// Checks that `pem` holds a CA with its key, which can take the place of `old`.
pub fn check_supplied(pem: &str, old: &Authority, retired: &BTreeSet<String>, now: Timestamp) -> Result {
    let new = Authority::new(Certificate::from_pem(pem)?, PrivateKey::from_pem(pem)?)?;
    new.certificate().check_readable_by_go()?;
    let Validity { not_before, not_after } = new.certificate().validity();
    if new.key() == old.key() || retired.contains(&new.certificate().pin().to_string()) {
        Err(Failure::new("the cluster has or has had that key"))
    } else if !(not_before..=not_after).contains(&now) {
        Err(Failure::new(format!("it is valid only from {not_before} to {not_after}")))
    } else {
        Ok(())
    }
}

/// The paths of a key's public and private halves. The encryption key has none.
pub fn paths_of(cluster: &ClusterConfiguration, key: Key) -> Option<(String, String)> {
    let own = |name| paths::join(&cluster.certificates_dir, name);
    match key.authority() {
        Some(entry) => Some((entry.cert_path(cluster), entry.key_path(cluster))),
        None => (key == Key::ServiceAccount)
            .then(|| (own(paths::SERVICE_ACCOUNT_PUBLIC_KEY), own(paths::SERVICE_ACCOUNT_KEY))),
    }
}

/// Fails if a component reads `key` from another file than the one that a rotation replaces.
fn check_flags(cluster: &ClusterConfiguration, key: Key) -> Result {
    let Some((public, private)) = paths_of(cluster, key) else { return Ok(()) };
    let flags: &[&str] = match key.authority() {
        Some(entry) if *entry == CA => {
            &["client-ca-file", "root-ca-file", "cluster-signing-cert-file", "cluster-signing-key-file"]
        }
        Some(entry) if *entry == ETCD_CA => &["etcd-cafile", "trusted-ca-file", "peer-trusted-ca-file"],
        Some(entry) if *entry == FRONT_PROXY_CA => &["requestheader-client-ca-file"],
        _ => &["service-account-key-file", "service-account-signing-key-file", "service-account-private-key-file"],
    };
    for component in Component::ALL {
        let Some(manifest) = Manifest::read(component)? else { continue };
        for flag in flags {
            let values = manifest.values(flag);
            if let Some(value) = values.last().filter(|_| !values.iter().any(|it| *it == public || *it == private)) {
                return Err(Failure::new(format!(
                    "{component} has --{flag}={value}, a file that a rotation does not replace"
                ))
                .line(format!("only {public} and {private} are replaced")));
            }
        }
    }
    Ok(())
}
