//! What a control plane's files and manifests should be at a stage. This only reads.

use config::ClusterConfiguration;
use host::files::{PRIVATE, PUBLIC};
use jiff::Timestamp;
use node::{
    Failure, Result,
    engine::{Files, NewFile, Observed, Service},
};
use pki::{Authority, Certificate, PrivateKey, Validity};
use render::{
    certificates::{self, API_SERVER, CA, key_algorithm},
    encryption::Providers,
    kubeconfig::{Identity, Kubeconfig, Source},
    pods::{Component, flag_names},
};
use serde_json::Value;

use super::{
    Key, Rotation, Stage, encryption,
    keys::{KeySet, paths_of},
};

const CONTROLLER_MANAGER: Service = Service::Pod(Component::ControllerManager);

/// The files that differ from what a stage asks for.
pub struct Changes<'a> {
    pub(super) disk: &'a dyn Files,
    pub(super) rotation: &'a Rotation,
    /// Each with its next content.
    pub files: Vec<NewFile>,
}

/// The file with the signing CA and its key. The controller manager refuses a bundle, which `ca.crt` is meanwhile.
pub fn signer_path(cluster: &ClusterConfiguration) -> String {
    render::paths::join(&cluster.certificates_dir, "kubewright-signer.pem")
}

/// The components that a stage restarts, in order, each with its next manifest.
pub fn restarts(
    cluster: &ClusterConfiguration,
    rotation: &Rotation,
    keys: &[KeySet; 2],
    observed: &Observed,
) -> Vec<(Service, Value)> {
    let readers = |key: &Key| match key {
        Key::Ca => &Service::ALL[2..],
        Key::EtcdCa => &Service::ALL[1..3],
        Key::FrontProxyCa | Key::ServiceAccount => &Service::ALL[2..4],
        Key::Encryption => &Service::ALL[2..3],
    };
    let mut services = Vec::from(Service::ALL);
    services.retain(|service| rotation.keys.iter().flat_map(readers).any(|reader| reader == service));
    // It has to leave `ca.crt` before that becomes a bundle.
    services.sort_by_key(|service| {
        !(*service == CONTROLLER_MANAGER && rotation.has(Key::Ca) && rotation.stage == Stage::Trust)
    });
    let manifest = |service| match observed.document(service) {
        pod if service == CONTROLLER_MANAGER && rotation.has(Key::Ca) => {
            with_signer(pod, cluster, rotation.stage < Stage::Distrust)
        }
        pod if service == Service::API_SERVER && rotation.has(Key::Encryption) => {
            encryption::with_flag(pod, cluster, providers(rotation, keys) != Providers::default())
        }
        pod => pod.clone(),
    };
    services.into_iter().map(|service| (service, manifest(service))).collect()
}

/// The files that no component reads any more once the last round has restarted them.
pub fn leftovers(cluster: &ClusterConfiguration, rotation: &Rotation, keys: &[KeySet; 2]) -> Vec<String> {
    let is_off = rotation.has(Key::Encryption) && providers(rotation, keys) == Providers::default();
    let all = [signer_path(cluster)].into_iter().chain(is_off.then(|| render::encryption::path(cluster)));
    all.filter(|_| rotation.stage == Stage::Distrust).collect()
}

impl<'a> Changes<'a> {
    /// Starts with no change.
    pub fn new(disk: &'a dyn Files, rotation: &'a Rotation) -> Self {
        Self { disk, rotation, files: Vec::new() }
    }

    /// Adds a control plane's keys, certificates and kubeconfigs, except the kubelet's.
    pub fn of_control_plane(
        mut self,
        cluster: &ClusterConfiguration,
        keys: &[KeySet; 2],
        now: Timestamp,
    ) -> Result<Self> {
        let (rotation, signing) = (self.rotation, self.rotation.signer(keys));
        for &key in &rotation.keys {
            let (Some((public, private)), Some(pem)) = (paths_of(cluster, key), signing.private.get(&key)) else {
                self.encryption(cluster, keys)?;
                continue;
            };
            self.put(&private, pem.clone(), PRIVATE)?;
            self.put(&public, rotation.trust_bundle(key), PUBLIC)?;
            if key.authority().is_some() {
                let (signer, other) = (signing.authority(key)?, rotation.other(keys).authority(key)?);
                self.leaves(key, &Issuer { cluster, signer, other: other.certificate().clone(), now })?;
            }
        }
        Ok(self)
    }

    fn encryption(&mut self, cluster: &ClusterConfiguration, keys: &[KeySet; 2]) -> Result {
        if self.rotation.stage == Stage::Distrust {
            let path = encryption::retired_path(cluster);
            let earlier = self.read(&path)?.map(|text| encryption::parse(&path, &text)).transpose()?;
            let retired = earlier.unwrap_or_default().also_reading(&self.rotation.other(keys).encryption);
            retired.to_yaml().map(|text| self.put(&path, text, PRIVATE)).transpose()?;
        }
        let text = providers(self.rotation, keys).to_yaml();
        text.map_or(Ok(()), |text| self.put(&render::encryption::path(cluster), text, PRIVATE))
    }

    fn leaves(&mut self, key: Key, issuer: &Issuer) -> Result {
        let (cluster, ca) = (issuer.cluster, issuer.signer.certificate());
        for entry in certificates::ALL.into_iter().filter(|entry| entry.issuer == key.authority()) {
            let path = entry.cert_path(cluster);
            let Some(pem) = self.read(&path)? else { continue };
            if let Some((certificate, private)) = issuer.replace(&path, &pem)? {
                let chain = if *entry == API_SERVER { self.rotation.chain_of(ca) } else { String::new() };
                self.put(&entry.key_path(cluster), private, PRIVATE)?;
                self.put(&path, certificate + &chain, PUBLIC)?;
            }
        }
        if key != Key::Ca {
            return Ok(());
        }
        if self.rotation.stage < Stage::Distrust {
            self.put(&signer_path(cluster), ca.to_pem() + &issuer.signer.key().to_pem(), PRIVATE)?;
        }
        let own = Identity::ALL.into_iter().filter(|identity| *identity != Identity::Kubelet).map(Identity::path);
        for path in own.chain([crate::agent::KUBECONFIG]) {
            let Some(mut kubeconfig) = self.kubeconfig(path)? else { continue };
            for user in kubeconfig.certificate_users() {
                let pem = self.source(path, &user.certificate)?;
                match (issuer.replace(path, &pem)?, user.certificate) {
                    (None, _) => {}
                    (Some((certificate, private)), Source::Data(_)) => {
                        kubeconfig.set_user_certificate(&user.name, certificate.as_bytes(), private.as_bytes());
                    }
                    (Some(_), Source::Path(file)) => return Err(users_own_certificate(&file, path)),
                }
            }
            self.put_kubeconfig(path, &kubeconfig)?;
        }
        Ok(())
    }

    /// A kubeconfig that trusts the CAs of this stage.
    pub(super) fn kubeconfig(&mut self, path: &str) -> Result<Option<Kubeconfig>> {
        let Some(text) = self.read(path)? else { return Ok(None) };
        let mut kubeconfig = Kubeconfig::parse(&text).map_err(|error| Failure::new(format!("{path}: {error}")))?;
        match kubeconfig.ca() {
            Some(Source::Data(pem)) => {
                self.rotation.retrust(Key::Ca, &pem).iter().for_each(|it| kubeconfig.set_ca(it.as_bytes()))
            }
            Some(Source::Path(file)) => self.retrust(&beside(path, &file))?,
            None => {}
        }
        Ok(Some(kubeconfig))
    }

    pub(super) fn put_kubeconfig(&mut self, path: &str, kubeconfig: &Kubeconfig) -> Result {
        let is_same = self.read(path)?.is_some_and(|text| Kubeconfig::parse(&text).is_ok_and(|it| it == *kubeconfig));
        if is_same { Ok(()) } else { self.put(path, kubeconfig.to_yaml(), PRIVATE) }
    }

    /// Makes a copy of the cluster's CA trust the CAs of this stage.
    pub(super) fn retrust(&mut self, path: &str) -> Result {
        let next = self.read(path)?.and_then(|pem| self.rotation.retrust(Key::Ca, &pem));
        next.map_or(Ok(()), |next| self.put(path, next, PUBLIC))
    }

    pub(super) fn source(&self, kubeconfig: &str, source: &Source) -> Result<Vec<u8>> {
        match source {
            Source::Data(pem) => Ok(pem.clone()),
            Source::Path(file) => {
                let path = beside(kubeconfig, file);
                self.read(&path)?
                    .ok_or_else(|| Failure::new(format!("{kubeconfig} names {path}, which does not exist")))
            }
        }
    }

    /// A file as the changes so far leave it.
    pub(super) fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        match self.files.iter().rfind(|file| file.path == path) {
            Some(file) => Ok(Some(file.content.clone().into())),
            None => Ok(self.disk.read(path)?.map(|file| file.content)),
        }
    }

    pub(super) fn put(&mut self, path: &str, content: String, mode: u32) -> Result {
        if self.read(path)?.as_deref() != Some(content.as_bytes()) {
            self.files.push(NewFile { path: path.to_owned(), content, mode });
        }
        Ok(())
    }
}

/// Issues again what one CA has signed, with another.
struct Issuer<'a> {
    cluster: &'a ClusterConfiguration,
    signer: Authority,
    other: Certificate,
    now: Timestamp,
}

impl Issuer<'_> {
    /// A new certificate and key in place of the one in `pem`, unless that is from neither CA or the right one already.
    fn replace(&self, path: &str, pem: &[u8]) -> Result<Option<(String, String)>> {
        let old = Certificate::from_pem(pem).map_err(|error| Failure::new(format!("{path}: {error}")))?;
        if old.verify_signed_by(&self.other).is_err() {
            return Ok(None);
        }
        let validity = Validity::starting(self.now, self.cluster.certificate_validity_period.as_std())?;
        let key = PrivateKey::generate(key_algorithm(self.cluster))?;
        Ok(Some((self.signer.renew(&old, &key, validity)?.to_pem(), key.to_pem())))
    }
}

pub(super) fn users_own_certificate(file: &str, named_by: &str) -> Failure {
    Failure::new(format!("{file}, which {named_by} names, is signed by the CA that is being replaced"))
        .line("issue it again with the ca.key that the control planes have now, and run the command again")
}

pub(super) fn beside(kubeconfig: &str, file: &str) -> String {
    std::path::Path::new(kubeconfig).with_file_name("").join(file).display().to_string()
}

fn providers(rotation: &Rotation, keys: &[KeySet; 2]) -> Providers {
    let signer = &rotation.signer(keys).encryption;
    rotation.trusted(keys).fold(signer.clone(), |all, set| all.also_reading(&set.encryption))
}

fn with_signer(pod: &Value, cluster: &ClusterConfiguration, is_bundle: bool) -> Value {
    let (mut pod, signer) = (pod.clone(), signer_path(cluster));
    for list in ["command", "args"] {
        let Some(Value::Array(words)) = pod.pointer_mut(&format!("/spec/containers/0/{list}")) else { continue };
        let rewrite = |word: &Value, flag: &str| {
            let usual = if flag.ends_with("key-file") { CA.key_path(cluster) } else { CA.cert_path(cluster) };
            // The value is a word of its own, or follows an equals sign.
            let start = [&usual, &signer].into_iter().find_map(|path| word.as_str()?.strip_suffix(path))?;
            (flag.starts_with("cluster-signing-") && (start.is_empty() || start.ends_with('=')))
                .then(|| format!("{start}{}", if is_bundle { &signer } else { &usual }).into())
        };
        let next = |(word, flag)| rewrite(word, flag).unwrap_or_else(|| word.clone());
        *words = words.iter().zip(flag_names(words)).map(next).collect();
    }
    pod
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_signer_replaces_the_ca_in_either_spelling_of_a_flag() {
        let cluster = config::Documents::default().cluster(&config::HostFacts::default()).unwrap();
        let (ca, key, signer) = (CA.cert_path(&cluster), CA.key_path(&cluster), signer_path(&cluster));
        let pod = |certificate: &str, key: &str| {
            json!({"spec": {"containers": [{"command": [
                "kube-controller-manager",
                format!("--cluster-signing-cert-file={certificate}"),
                "--cluster-signing-key-file", key,
                format!("--cluster-signing-kubelet-serving-cert-file=/own{ca}"),
                "--root-ca-file", ca,
            ]}]}})
        };
        assert_eq!(with_signer(&pod(&ca, &key), &cluster, true), pod(&signer, &signer));
        assert_eq!(with_signer(&pod(&signer, &signer), &cluster, false), pod(&ca, &key));
    }
}
