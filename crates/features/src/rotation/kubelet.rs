//! A kubelet's part in a rotation: what it trusts, its two certificates, and its pods' volumes.

use std::{path::Path, time::Duration};

use cluster::{Api, serving::obtain};
use host::{
    cri::Runtime,
    files::{self, PRIVATE},
};
use node::{Failure, Result};
use pki::{Certificate, KeyAlgorithm, PrivateKey};
use render::{kubeconfig::Source, paths};

use super::{
    Key, Rotation, Stage,
    files::{Changes, beside, users_own_certificate},
};

const CLIENT: Signer = ("kubernetes.io/kube-apiserver-client-kubelet", "client auth");
const SERVING: Signer = (render::serving::SIGNER, "server auth");

/// A signer's name, and the usage that it signs for.
type Signer = (&'static str, &'static str);

impl Changes<'_> {
    /// Adds the kubelet's files. Its certificates come from CSRs that `api`, its own client, makes, so it is never
    /// without one.
    pub async fn of_kubelet(mut self, api: &Api, timeout: Duration) -> Result<Self> {
        if !self.rotation.has(Key::Ca) {
            return Ok(self);
        }
        let balancer = crate::balancer::Settings::load().ok().map(|settings| settings.ca_file);
        for path in [node::inputs::ca_file(), paths::CA_CERT.to_owned()].into_iter().chain(balancer) {
            self.retrust(&path)?;
        }
        let path = paths::KUBELET_CONF;
        let mut kubeconfig = self.kubeconfig(path)?.ok_or_else(|| Failure::new(format!("there is no {path}")))?;
        if self.rotation.stage >= Stage::Refresh {
            let directory = node::kubelet::flag("cert-dir")?.unwrap_or(paths::KUBELET_PKI_DIR.to_owned());
            for (name, signer) in [("kubelet-client-current.pem", CLIENT), ("kubelet-server-current.pem", SERVING)] {
                let file = paths::join(&directory, name);
                if let Some(old) = self.read(&file)?.and_then(|pem| self.outdated(&pem)) {
                    let (certificate, key) = self.request(api, &old, signer, timeout).await?;
                    self.put(&file, certificate + &key, PRIVATE)?;
                }
            }
            let own = node::kubelet::flag("tls-cert-file")?
                .or(node::kubelet::config()?["tlsCertFile"].as_str().map(Into::into));
            if let Some(file) =
                own.filter(|file| self.read(file).ok().flatten().is_some_and(|it| self.outdated(&it).is_some()))
            {
                return Err(users_own_certificate(&file, "the kubelet"));
            }
            for user in kubeconfig.certificate_users().into_iter().take(1) {
                let Some(old) = self.outdated(&self.source(path, &user.certificate)?) else { continue };
                if let Source::Path(file) = &user.certificate {
                    return Err(users_own_certificate(&beside(path, file), path));
                }
                let (certificate, key) = self.request(api, &old, CLIENT, timeout).await?;
                kubeconfig.set_user_certificate(&user.name, certificate.as_bytes(), key.as_bytes());
            }
        }
        self.put_kubeconfig(path, &kubeconfig)?;
        Ok(self)
    }

    /// The certificate in `pem`, if the CA that no longer signs has signed it.
    fn outdated(&self, pem: &[u8]) -> Option<Certificate> {
        let other = Certificate::from_pem(self.rotation.other(&self.rotation.public).get(&Key::Ca)?).ok()?;
        Certificate::from_pem(pem).ok().filter(|found| found.verify_signed_by(&other).is_ok())
    }

    async fn request(
        &self,
        api: &Api,
        old: &Certificate,
        signer: Signer,
        timeout: Duration,
    ) -> Result<(String, String)> {
        let (key, ca) = (
            PrivateKey::generate(KeyAlgorithm::EcdsaP256)?,
            Certificate::from_pem(self.rotation.trust_bundle(Key::Ca))?,
        );
        let answer = obtain(api, signer.0, signer.1, &pki::signing_request(old.spec(), &key)?, timeout).await;
        let new = Certificate::from_pem(answer.map_err(|error| Failure::from(error).line("see 'kubectl get csr'"))?)?;
        new.verify_signed_by(&ca)
            .map_err(|_| Failure::new(format!("{} does not sign with the cluster's new CA", signer.0)))?;
        let chain = if signer == SERVING { self.rotation.chain_of(&ca) } else { String::new() };
        Ok((new.to_pem() + &chain, key.to_pem()))
    }
}

/// The running pods whose projected volumes still have only the CA, or a token, that the last round ends.
pub async fn stale_pods(runtime: &Runtime, rotation: &Rotation) -> Result<Vec<String>> {
    let signer = rotation.signer(&rotation.public).get(&Key::Ca).map(Certificate::from_pem).transpose()?;
    let is_stale = |content: &[u8]| {
        let lacks = |signer: &Certificate| !Certificate::chain_from_pem(content).is_ok_and(|all| all.contains(signer));
        rotation.retrust(Key::Ca, content).is_some() && signer.as_ref().is_some_and(lacks)
            || rotation.has(Key::ServiceAccount)
                && pki::jws::names_key(content, rotation.other(&rotation.token_key_ids).as_str())
    };
    let mut stale = Vec::new();
    for pod in runtime.pod_sandboxes().await?.into_iter().filter(|pod| pod.ready) {
        let volumes = Path::new(paths::KUBELET_DIR).join("pods").join(&pod.uid).join("volumes/kubernetes.io~projected");
        let mut pending = Vec::from_iter(files::list(volumes)?.into_iter().map(|volume| volume.join("..data")));
        while let Some(path) = pending.pop() {
            // The kubelet may replace the directory at any moment.
            if path.is_dir() {
                pending.extend(files::list(&path).unwrap_or_default());
            } else if files::read(&path).is_ok_and(|content| is_stale(&content)) {
                stale.push(format!("{}/{}", pod.namespace, pod.name));
                break;
            }
        }
    }
    Ok(stale)
}
