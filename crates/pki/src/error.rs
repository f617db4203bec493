/// The result of anything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What is wrong with a key, certificate or signature. The caller adds which file it came from.
///
/// No variant holds key material.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error("it holds no PEM {0}")]
    Missing(&'static str),
    #[error("its PEM text is cut short or damaged, or its BEGIN and END markers are not lines of their own")]
    DamagedPem,
    #[error("it starts with a byte order mark, which hides its PEM text from Kubernetes; save it without one")]
    ByteOrderMark,
    #[error("the private key is protected by a passphrase, which Kubernetes cannot ask for")]
    EncryptedKey,
    #[error(
        "the private key is damaged, or is neither RSA (two primes, 2048 to 8192 bits) nor ECDSA (P-256, P-384, P-521)"
    )]
    UnusableKey,
    #[error("the certificate is damaged: {0}")]
    DamagedCertificate(String),
    #[error("Kubernetes cannot read the certificate of {0:?}: {1}")]
    RefusedByGo(String, &'static str),
    #[error("the private key does not belong to the certificate")]
    KeyMismatch,
    #[error("the certificate of {0:?} is not a certificate authority")]
    NotAuthority(String),
    #[error("the certificate is not signed by the certificate authority {0:?}")]
    NotSignedBy(String),
    #[error("the certificate is signed with an insecure or unknown algorithm (OID {0})")]
    SignatureAlgorithm(String),
    #[error("{0:?} cannot be a DNS name in a certificate: it must be ASCII and not empty")]
    DnsName(String),
    #[error("a certificate needs a common name")]
    NoCommonName,
    #[error("a certificate's validity must lie between the years 1970 and 9999, and end after it starts")]
    Validity,
    #[error("unknown key algorithm {0:?}: use RSA-2048, RSA-3072, RSA-4096, ECDSA-P256 or ECDSA-P384")]
    KeyAlgorithm(String),
    #[error("invalid CA certificate hash {0:?}: expected \"sha256:\" and 64 hexadecimal digits")]
    Pin(String),
    #[error("a certificate key must be 32 bytes (64 hexadecimal digits), not {0} bytes")]
    CipherKeyLength(usize),
    #[error("the data is damaged, or was encrypted with another certificate key")]
    Decrypt,
    #[error("cannot encode the certificate: {0}")]
    Encode(#[from] x509_cert::der::Error),
    #[error("the cryptography library failed to {0}")]
    Crypto(&'static str),
}
