//! The `kubeadm-certs` Secret, through which control planes share their CAs.

use std::collections::BTreeMap;

use base64::prelude::*;
use config::{CertificateKey, ClusterConfiguration, Token};
use render::objects::{self, KUBEADM_CERTS, SharedFile};

use crate::{Api, Error, ObjectRef, Result, tokens};

/// The key prefix of entries that hold a file named by an API server flag. kubeadm ignores these entries.
const FLAG_FILE: &str = "kubewright.flag.";

/// The contents of files, by the API server's flag that names each.
pub type FlagFiles = BTreeMap<String, Vec<u8>>;

/// Encrypts and stores `files` and `flag_files`. They are deleted when `owner`, a token that is made for the purpose, expires.
pub async fn upload(
    api: &Api,
    cluster: &ClusterConfiguration,
    files: &[(SharedFile, Vec<u8>)],
    flag_files: &FlagFiles,
    key: &CertificateKey,
    owner: Token,
) -> Result<()> {
    let seal = |(file, content): &(SharedFile, Vec<u8>)| Ok((file.key, pki::cipher::encrypt(key.as_bytes(), content)?));
    let encrypted = files.iter().map(seal).collect::<Result<BTreeMap<_, _>>>()?;
    let owner = tokens::create(api, &objects::certs_owner_token(owner)).await?;
    let metadata = |field| owner["metadata"][field].as_str().unwrap_or_default();
    let mut secret = objects::certs_secret(cluster, &encrypted, metadata("name"), metadata("uid"));
    for (flag, content) in flag_files {
        let sealed = pki::cipher::encrypt(key.as_bytes(), content)?;
        secret["data"][format!("{FLAG_FILE}{flag}")] = BASE64_STANDARD.encode(sealed).into();
    }
    api.converge_all(&[objects::certs_rbac(), vec![secret]].concat()).await
}

/// Fetches and decrypts the files. Those that the uploader did not have, such as an external CA's key, are left out.
pub async fn download(
    api: &Api,
    cluster: &ClusterConfiguration,
    key: &CertificateKey,
) -> Result<(Vec<(SharedFile, Vec<u8>)>, FlagFiles)> {
    let address = ObjectRef::system("Secret", KUBEADM_CERTS);
    let secret = api.get(&address).await?.ok_or_else(|| Error::Missing(address.clone()))?;
    let open = |entry: &str| {
        let lacking = || Error::malformed(&address, format!("it has no valid entry {entry}"));
        let text = secret["data"].get(entry).ok_or_else(lacking)?.as_str().unwrap_or_default();
        let sealed = BASE64_STANDARD.decode(text).map_err(|_| lacking())?;
        let content = (!sealed.is_empty()).then(|| pki::cipher::decrypt(key.as_bytes(), &sealed));
        content.transpose().map_err(|_| Error::WrongCertificateKey(entry.to_owned()))
    };
    let (mut files, mut flag_files) = (Vec::new(), FlagFiles::new());
    for file in objects::shared_files(cluster) {
        files.extend(open(file.key)?.map(|content| (file, content)));
    }
    for entry in secret["data"].as_object().into_iter().flat_map(|data| data.keys()) {
        if let Some(flag) = entry.strip_prefix(FLAG_FILE) {
            flag_files.extend(open(entry)?.map(|content| (flag.to_owned(), content)));
        }
    }
    Ok((files, flag_files))
}
