//! Keys, certificates, signing requests, and the cryptography of kubeadm's discovery and certificate upload.
//!
//! This crate reads no file and no clock: callers pass bytes and the time. It does not know which certificates a
//! cluster needs (see `render`) or when one may be replaced (see `node`).

mod asn1;
mod authority;
mod certificate;
pub mod cipher;
mod digest;
mod error;
pub mod jws;
mod key;
mod pem_text;
mod pin;
mod request;
mod spec;
mod x509;

pub use authority::{Authority, signing_request};
pub use certificate::Certificate;
pub use digest::{Sha256, sha256_hex};
pub use error::{Error, Result};
pub use key::{KeyAlgorithm, PrivateKey};
pub use pem_text::renewed_file;
pub use pin::CaPin;
pub use request::{RequestError, SigningRequest};
pub use spec::{CertSpec, Usage, Validity};

/// Returns `N` bytes from the operating system's random number generator.
pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| Error::Crypto("get random bytes"))?;
    Ok(bytes)
}
