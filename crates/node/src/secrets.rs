//! New tokens and keys.

use config::{CertificateKey, Token};

use crate::Result;

/// A new bootstrap token.
pub fn token() -> Result<Token> {
    Ok(Token::generate(fill)?)
}

/// A new key for uploaded certificates.
pub fn certificate_key() -> Result<CertificateKey> {
    Ok(CertificateKey::generate(fill)?)
}

fn fill(bytes: &mut [u8]) -> pki::Result<()> {
    for chunk in bytes.chunks_mut(32) {
        chunk.iter_mut().zip(pki::random::<32>()?).for_each(|(slot, byte)| *slot = byte);
    }
    Ok(())
}
