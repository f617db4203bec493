//! The `kubeadm-certs` Secret, through which control planes share their CAs.

use std::collections::BTreeMap;

use base64::prelude::*;
use config::{CertificateKey, ClusterConfiguration, Token};
use render::objects::{self, KUBEADM_CERTS, SharedFile};

use crate::{Address, Api, Error, Result, tokens};

/// Encrypts and stores `files`. They are deleted when `owner`, a token that is made for the purpose, expires.
pub async fn upload(
    api: &Api,
    cluster: &ClusterConfiguration,
    files: &[(SharedFile, Vec<u8>)],
    key: &CertificateKey,
    owner: Token,
) -> Result<()> {
    let seal = |(file, content): &(SharedFile, Vec<u8>)| Ok((file.key, pki::cipher::encrypt(key.as_bytes(), content)?));
    let encrypted = files.iter().map(seal).collect::<Result<BTreeMap<_, _>>>()?;
    let owner = tokens::create(api, &objects::certs_owner_token(owner)).await?;
    let metadata = |field| owner["metadata"][field].as_str().unwrap_or_default();
    let mut wanted = objects::certs_rbac();
    wanted.push(objects::certs_secret(cluster, &encrypted, metadata("name"), metadata("uid")));
    api.converge_all(&wanted).await
}

/// Fetches and decrypts the files. Those that the uploader did not have, such as an external CA's key, are left out.
pub async fn download(
    api: &Api,
    cluster: &ClusterConfiguration,
    key: &CertificateKey,
) -> Result<Vec<(SharedFile, Vec<u8>)>> {
    let address = Address::system("Secret", KUBEADM_CERTS);
    let secret = api.get(&address).await?.ok_or_else(|| Error::Missing(address.clone()))?;
    let mut files = Vec::new();
    for file in objects::shared_files(cluster) {
        let lacking = || Error::malformed(&address, format!("it has no valid entry {}", file.key));
        let text = secret["data"].get(file.key).ok_or_else(lacking)?.as_str().unwrap_or_default();
        let sealed = BASE64_STANDARD.decode(text).map_err(|_| lacking())?;
        if !sealed.is_empty() {
            let content = pki::cipher::decrypt(key.as_bytes(), &sealed);
            let content = content.map_err(|_| Error::WrongCertificateKey(file.key.to_owned()))?;
            files.push((file, content));
        }
    }
    Ok(files)
}
