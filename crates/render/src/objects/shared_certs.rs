//! The `upload-certs` phase: the Secret through which control planes share their CAs.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use config::{BootstrapToken, ClusterConfiguration, Duration, Etcd, Token};
use serde_json::{Value, json};

use super::{KUBE_SYSTEM, joiners, rbac};
use crate::{
    certificates::{CA, ETCD_CA, FRONT_PROXY_CA},
    paths,
};

/// The Secret's name.
pub const KUBEADM_CERTS: &str = "kubeadm-certs";

/// A file that every control plane has the same copy of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SharedFile {
    /// Its key in the Secret.
    pub key: &'static str,
    /// Its path on a control plane.
    pub path: String,
    /// Whether it is a private key.
    pub private: bool,
}

/// The files that go into the Secret.
pub fn shared_files(cluster: &ClusterConfiguration) -> Vec<SharedFile> {
    let file = |(key, path): (&'static str, String)| SharedFile { key, path, private: key.ends_with(".key") };
    keys_and_paths(cluster).into_iter().filter(|(_, path)| !path.is_empty()).map(file).collect()
}

/// The token whose end takes the Secret with it. It is good for nothing else.
pub fn certs_owner_token(token: Token) -> BootstrapToken {
    BootstrapToken {
        token: Some(token),
        description: "Proxy for managing TTL for the kubeadm-certs secret".into(),
        ttl: Some(Duration::from_hours(2)),
        expires: None,
        usages: Vec::new(),
        groups: Vec::new(),
    }
}

/// The Secret, from the files' encrypted contents by [`SharedFile::key`], and the name and UID of its owner's Secret.
///
/// A file that is left out, such as the key of an external CA, gets an empty entry: kubeadm refuses a missing one.
pub fn certs_secret(
    cluster: &ClusterConfiguration,
    encrypted: &BTreeMap<&str, Vec<u8>>,
    owner_name: &str,
    owner_uid: &str,
) -> Value {
    let entry = |key| (key, encrypted.get(key).map(|bytes| BASE64_STANDARD.encode(bytes)).unwrap_or_default());
    let data: Value = keys_and_paths(cluster).into_iter().map(|(key, _)| entry(key)).collect();
    let owner = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "name": owner_name,
        "uid": owner_uid,
        "controller": true,
        "blockOwnerDeletion": true,
    });
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": KUBEADM_CERTS, "namespace": KUBE_SYSTEM, "ownerReferences": [owner]},
        "data": data,
    })
}

/// The right of token holders to read the Secret.
pub fn certs_rbac() -> Vec<Value> {
    rbac::readers("kubeadm:kubeadm-certs", KUBE_SYSTEM, "secrets", KUBEADM_CERTS, &[joiners()]).into()
}

fn keys_and_paths(cluster: &ClusterConfiguration) -> Vec<(&'static str, String)> {
    let mut files = vec![
        ("ca.crt", CA.cert_path(cluster)),
        ("ca.key", CA.key_path(cluster)),
        ("front-proxy-ca.crt", FRONT_PROXY_CA.cert_path(cluster)),
        ("front-proxy-ca.key", FRONT_PROXY_CA.key_path(cluster)),
        ("sa.pub", paths::join(&cluster.certificates_dir, paths::SERVICE_ACCOUNT_PUBLIC_KEY)),
        ("sa.key", paths::join(&cluster.certificates_dir, paths::SERVICE_ACCOUNT_KEY)),
    ];
    match &cluster.etcd {
        Etcd::Local(_) => {
            files.extend([("etcd-ca.crt", ETCD_CA.cert_path(cluster)), ("etcd-ca.key", ETCD_CA.key_path(cluster))]);
        }
        Etcd::External(etcd) => files.extend([
            ("external-etcd-ca.crt", etcd.ca_file.clone()),
            ("external-etcd.crt", etcd.cert_file.clone()),
            ("external-etcd.key", etcd.key_file.clone()),
        ]),
    }
    files
}
