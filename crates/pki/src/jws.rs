//! The detached signatures by which a bootstrap token vouches for the kubeconfig in `cluster-info`, and the key ids of
//! service account tokens.

use aws_lc_rs::{constant_time, hmac};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

/// Signs `content`, giving the value of `jws-kubeconfig-<token_id>`. A token's id is letters and digits only.
pub fn sign(content: &str, token_id: &str, token_secret: &str) -> String {
    let header = URL_SAFE_NO_PAD.encode(format!(r#"{{"alg":"HS256","kid":"{token_id}"}}"#));
    let message = format!("{header}.{}", URL_SAFE_NO_PAD.encode(content));
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, token_secret.as_bytes()), message.as_bytes());
    format!("{header}..{}", URL_SAFE_NO_PAD.encode(tag))
}

/// Whether `signature` is this token's signature of `content`.
///
/// The signature is made anew and compared, so the header that the server sent has no say in the algorithm.
#[must_use]
pub fn verify(signature: &str, content: &str, token_id: &str, token_secret: &str) -> bool {
    let expected = sign(content, token_id, token_secret);
    constant_time::verify_slices_are_equal(expected.as_bytes(), signature.as_bytes()).is_ok()
}

/// The `kid` of the service account tokens that `key` signs.
pub fn key_id(key: &crate::PrivateKey) -> String {
    URL_SAFE_NO_PAD.encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, key.public_key_der()))
}

/// Whether `token` is a JWT whose header names the key with this id. The signature is not checked.
pub fn names_key(token: &[u8], key_id: &str) -> bool {
    let header = URL_SAFE_NO_PAD.decode(token.split(|byte| *byte == b'.').next().unwrap_or_default());
    header.is_ok_and(|header| String::from_utf8_lossy(&header).contains(&format!("\"{key_id}\"")))
}
