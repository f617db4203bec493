//! The encryption of the `kubeadm-certs` Secret: AES-256-GCM, with the nonce in front of each value.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use crate::{Error, Result};

/// Encrypts one file with the 32 bytes of a certificate key.
pub fn encrypt(key: &[u8], plain: &[u8]) -> Result<Vec<u8>> {
    let nonce = crate::random::<NONCE_LEN>()?;
    let mut sealed = plain.to_vec();
    cipher(key)?
        .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut sealed)
        .map_err(|_| Error::Crypto("encrypt"))?;
    Ok([nonce.as_slice(), &sealed].concat())
}

/// Decrypts one value of the Secret.
pub fn decrypt(key: &[u8], data: &[u8]) -> Result<Vec<u8>> {
    let cipher = cipher(key)?;
    let (nonce, sealed) = data.split_first_chunk::<NONCE_LEN>().ok_or(Error::Decrypt)?;
    let mut sealed = sealed.to_vec();
    let plain = cipher.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), &mut sealed);
    plain.map(|plain| plain.to_vec()).map_err(|_| Error::Decrypt)
}

fn cipher(key: &[u8]) -> Result<LessSafeKey> {
    UnboundKey::new(&AES_256_GCM, key).map(LessSafeKey::new).map_err(|_| Error::CipherKeyLength(key.len()))
}
