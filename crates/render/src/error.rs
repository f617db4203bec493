//! Why something could not be rendered or read back.

/// The result of this crate's functions.
pub type Result<T> = std::result::Result<T, Error>;

/// An input that cannot give a result. No message quotes a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("node {node} is not a control plane: it has no local API endpoint")]
    NotControlPlane { node: String },
    #[error("the cluster uses an external etcd, so it has no etcd pod or etcd certificates")]
    ExternalEtcd,
    #[error("the cluster has the feature gate RootlessControlPlane, and only kubeadm can make its control planes")]
    Rootless,
    #[error("patch file {file:?}: {reason}")]
    Patch { file: String, reason: String },
    #[error(
        "the kubelet flag {flag:?} holds a control character, which {} cannot carry",
        crate::paths::KUBELET_FLAGS_ENV
    )]
    KubeletFlag { flag: String },
    /// The caller adds the file's name.
    #[error("not a usable kubeconfig: {reason}")]
    Kubeconfig { reason: String },
    #[error("{kind} {name} is not usable: {reason}")]
    Object { kind: &'static str, name: String, reason: String },
    #[error("a bootstrap token has no value yet")]
    TokenWithoutValue,
}
