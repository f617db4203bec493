use std::path::{Path, PathBuf};

use jiff::Timestamp;
use pki::{Certificate, Usage};

/// The result of anything in this module.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a file cannot be used or made. Each message is complete and names the file; none quotes a key.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error(transparent)]
    Host(#[from] host::Error),
    #[error(transparent)]
    Plan(#[from] render::Error),
    #[error(transparent)]
    Issue(#[from] pki::Error),
    #[error("cannot use {path}: {reason}\n  it was left as it is: correct it, or restore it from a backup")]
    Unusable { path: PathBuf, reason: String },
    #[error(
        "the certificate authority {path} does not exist\n  \
         copy it from a control plane, or for a new cluster run `init phase certs {phase}`"
    )]
    NoCa { path: PathBuf, phase: &'static str },
    #[error(
        "cannot issue {what}: the CA is external, as {ca_key} does not exist\n  \
         have the CA issue it (`certs generate-csr` writes CSRs), or put its key there"
    )]
    ExternalCa { what: String, ca_key: PathBuf },
    #[error("{public} exists, but its key {key} does not\n  put the key there, or move both away to get a new pair")]
    NoKey { public: PathBuf, key: PathBuf },
    #[error("{key} is not the key of {public}\n  put the matching pair there; both were left as they are")]
    KeyMismatch { public: PathBuf, key: PathBuf },
    #[error(
        "{path} is not signed by {ca}: {reason}\n  if it is left from an earlier CA, move it away to get a new one"
    )]
    NotSigned { path: PathBuf, ca: PathBuf, reason: pki::Error },
    #[error(
        "{path} is not valid for {}\n  supply a certificate with those SANs, or move it away to get a new one",
        names.join(", ")
    )]
    MissingNames { path: PathBuf, names: Vec<String> },
    #[error("{path} has the wrong CA: it does not trust {ca}\n  if it is left from an earlier cluster, move it away")]
    WrongCa { path: PathBuf, ca: PathBuf },
    #[error(
        "all control planes must share these files, which this host lacks: {}\n  \
         copy them from a control plane, or run `init phase upload-certs --upload-certs` there and pass --certificate-key",
        paths.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>().join(", ")
    )]
    NotShared { paths: Vec<PathBuf> },
    #[error("cannot renew {path}: its client certificate is in another file, which you have to renew yourself")]
    NotEmbedded { path: PathBuf },
    #[error("cannot renew {path}: none of its users has a client certificate")]
    NoClientCertificate { path: PathBuf },
}

/// Something that stops nothing now, but may later.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Warning {
    #[error("the certificate in {path} expired on {}", date(at))]
    Expired { path: PathBuf, at: Timestamp },
    #[error("the certificate in {path} is not valid until {}: is this host's clock right?", date(at))]
    NotYetValid { path: PathBuf, at: Timestamp },
    #[error("the CA {path} expired on {}: nothing that it signs will work until it is replaced", date(at))]
    CaExpired { path: PathBuf, at: Timestamp },
    #[error("the CA {path} expires on {}, and the certificates that it signs now will stop working then", date(at))]
    CaEndsFirst { path: PathBuf, at: Timestamp },
    #[error("the certificate in {path} lacks the extended key usage {usage:?}")]
    MissingUsage { path: PathBuf, usage: Usage },
    #[error("the client certificate in {path} is not signed by {ca}, so the API server may refuse it")]
    ForeignClient { path: PathBuf, ca: PathBuf },
    #[error("the kubeconfig {path} has an unexpected API Server URL: expected: {expected}, got: {found}")]
    ServerUrl { path: PathBuf, expected: String, found: String },
}

impl Error {
    pub(super) fn unusable(path: &Path, reason: impl ToString) -> Self {
        Self::Unusable { path: path.into(), reason: reason.to_string() }
    }
}

impl Warning {
    /// Says so if a certificate is not valid at `now`.
    pub(super) fn about_dates(path: &Path, certificate: &Certificate, now: Timestamp) -> Option<Self> {
        let (path, validity) = (path.to_owned(), certificate.validity());
        if validity.contains(now) {
            None
        } else if now < validity.not_before {
            Some(Self::NotYetValid { path, at: validity.not_before })
        } else if certificate.is_ca() {
            Some(Self::CaExpired { path, at: validity.not_after })
        } else {
            Some(Self::Expired { path, at: validity.not_after })
        }
    }
}

fn date(at: &Timestamp) -> impl std::fmt::Display {
    at.strftime("%b %d, %Y %H:%M UTC")
}
