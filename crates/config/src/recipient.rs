//! The public keys that snapshots are encrypted to.

use crate::ParseError;

/// Reads an age public key of the classic or the post-quantum kind. The error quotes nothing: it may be a private key.
#[expect(deprecated, reason = "age-keygen makes classic keys by default")]
pub fn age_recipient(text: &str) -> Result<Box<dyn age::Recipient>, ParseError> {
    let classic = text.trim().parse().map(|key: age::x25519::Recipient| Box::new(key) as Box<dyn age::Recipient>);
    let any = classic.or_else(|_| text.trim().parse().map(|key: age::pq::Recipient| Box::new(key) as _));
    any.map_err(|_| ParseError("a recipient must be an age public key, which starts with age1".to_owned()))
}
