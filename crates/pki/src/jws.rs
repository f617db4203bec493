//! The detached signatures by which a bootstrap token vouches for the kubeconfig in `cluster-info`.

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
