/// How to make a full etcd take writes again.
pub const RAISE_QUOTA: &str = "raise quota-backend-bytes in etcd.local.extraArgs, and run 'kubewright reconfigure \
                               --config FILE' on each control plane";
const ETCD_FULL: &str = "database space exceeded";

/// The result of talking to a cluster.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a request failed. No variant holds a secret.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum Error {
    #[error("{server} is unreachable: {cause}")]
    Unreachable { server: String, cause: String },
    #[error("{request} was answered with {code}: {message}{}", advice(message))]
    Refused { request: String, code: u16, message: String },
    #[error("the credentials for {source_name} cannot be used: {cause}")]
    Credentials { source_name: String, cause: String },
    #[error("{0:?} is not a valid URL")]
    BadUrl(String),
    #[error("{what} cannot be used: {why}")]
    Malformed { what: String, why: String },
    #[error("{0} does not exist")]
    Missing(crate::ObjectRef),
    #[error("the {0} was changed by someone else while this command ran, and was left so; run the command again")]
    ChangedMeanwhile(crate::ObjectRef),
    #[error("etcd at {endpoint}: {cause}")]
    Etcd { endpoint: String, cause: String },
    #[error("the cluster at {server} does not know the token with the id {id:?}: it is wrong, or has expired")]
    UnknownToken { server: String, id: String },
    #[error(
        "the cluster at {server} refuses anonymous requests, so a token cannot fetch cluster-info; allow them for that \
         ConfigMap, or use --discovery-file"
    )]
    NoAnonymousAccess { server: String },
    #[error(
        "the token with the id {id:?} does not match the signature on cluster-info at {server}: its secret is wrong"
    )]
    WrongSignature { server: String, id: String },
    #[error("the CA of the cluster at {server} matches no --discovery-token-ca-cert-hash pin: its hash is {found}")]
    WrongPin { server: String, found: String },
    #[error("a token with the id {0:?} already exists")]
    TokenExists(String),
    #[error(
        "the certificate key does not decrypt {0} of the kubeadm-certs Secret: it is wrong, or from another upload"
    )]
    WrongCertificateKey(String),
    #[error("{node} cannot be drained: {why}")]
    Drain { node: String, why: String },
    #[error(transparent)]
    Render(#[from] render::Error),
    #[error(transparent)]
    Pki(#[from] pki::Error),
}

impl Error {
    /// The HTTP status, if a server gave one.
    pub fn status(&self) -> Option<u16> {
        if let Self::Refused { code, .. } = self { Some(*code) } else { None }
    }

    /// Whether this is an outage, which the same request may outlast.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::Refused { code: 429 | 500.., .. }) && !self.is_etcd_full()
    }

    /// Whether etcd refused a write because of its NOSPACE alarm, which lasts until someone ends it.
    pub fn is_etcd_full(&self) -> bool {
        matches!(self, Self::Refused { message, .. } if message.contains(ETCD_FULL))
    }

    /// Whether this is an outage, or a 401 or 403 that may end once new credentials or RBAC have propagated.
    pub fn may_settle(&self) -> bool {
        self.may_pass() || matches!(self.status(), Some(401 | 403))
    }

    pub(crate) fn malformed(what: impl ToString, why: impl ToString) -> Self {
        Self::Malformed { what: what.to_string(), why: why.to_string() }
    }
}

/// A line to add to a refusal whose cause the API server does not explain.
fn advice(message: &str) -> String {
    if message.contains(ETCD_FULL) {
        format!("\n  etcd is full: run 'kubewright etcd defrag', or {RAISE_QUOTA}")
    } else if message.contains(r#"User "kubernetes-admin" cannot"#) {
        "\n  admin.conf gets its RBAC from the ClusterRoleBinding kubeadm:cluster-admins; if that was deleted, add \
         --kubeconfig /etc/kubernetes/super-admin.conf"
            .to_owned()
    } else {
        String::new()
    }
}

/// The innermost error, which is the one that says something: "Connection refused" rather than "client error".
pub fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
