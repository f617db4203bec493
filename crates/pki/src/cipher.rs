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

#[cfg(test)]
mod tests {
    use base64::prelude::*;

    /// The `sa.pub` that kubeadm 1.34.3 uploaded for a throwaway cluster.
    #[test]
    fn kubeadms_secret_decrypts() {
        let key = hex::decode("d9fcc7e02cf0d971bd75045ae739725749cf70b809063a7039d7eccbfe360046").unwrap();
        let value = "\
            HL7Yaa97Ko/b7zAc0cmZjOS8Mh93naJDzh/00oRu0Vcu8VMnIIpJ62lRdpesxXM/8EmUSmsWFrcbnENnFXOX+e5kwIsQu7U9GDRA\
            mCBb3oeISW80R62zSYPyNqSvSccDQuFHQDrRp3wO91D9LvTxD4tmj9pDIf6nkJmEoUuLC3Z5rjX2RgvHWLWg9BZj2fZ2AvlgKrJq\
            32kq8f3Y23xtLWUg9cQKIU8wjB4SUQQgfgkgh5PHMrPIM/x6HU5V0wM/IRPyXwZKuiVHt3hWvxZBIRivFajxcJ5bJBUn++hYUofW\
            HYTFpFmo70NoCWfr57uaSCGdk/nKidHmuDyIjq2nbnTsBgP2bQlgloQdoX+UbuyK+5UYjMgEqg266ktqXVatEXEJQ9eL/v7+RfED\
            UBa2LJf+b4sEosJPHhcLerNOFXxiXq2GG4nLuDujQtt/PYgtnsrO1vxRf1Xwe4CMRYH6OIojcotcYET85zJxgSe0nVAyPKVQh+y5\
            EuChTPupH/rjV21gwCc1resHLRSqLbp7uVm7qssrovQMrxN/kz7xVVgo5iHmOn5QEvlPim9qN7g/C5XNM3MHWPDQgncSTvvSJE1F\
            v55nS3z5lBdoccPz9BbCgs7c7JOmAe4VJGBIb/U=";
        let plain = super::decrypt(&key, &BASE64_STANDARD.decode(value).unwrap()).unwrap();
        assert_eq!(crate::sha256_hex(plain), "b048c31dbf398bdfabb63f994a906b65c155b7add4bfcaa997d4ab5d9ba99b3c");
    }
}
