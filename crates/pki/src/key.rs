use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use aws_lc_rs::encoding::{AsDer, EcPrivateKeyRfc5915Der, Pkcs8V1Der, PublicKeyX509Der};
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::KeySize;
use aws_lc_rs::signature::{self, EcdsaKeyPair, EcdsaSigningAlgorithm, KeyPair, RsaKeyPair};
use x509_cert::AlgorithmIdentifier;
use x509_cert::der::Decode;
use x509_cert::der::asn1::{Any, AnyRef, ObjectIdentifier};

use crate::pem_text::{self, Block};
use crate::{Error, Result, asn1};

/// The kinds of key that can be generated: the values of kubeadm's `encryptionAlgorithm`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum KeyAlgorithm {
    #[default]
    Rsa2048,
    Rsa3072,
    Rsa4096,
    EcdsaP256,
    EcdsaP384,
}

impl KeyAlgorithm {
    /// Every algorithm.
    pub const ALL: [Self; 5] = [Self::Rsa2048, Self::Rsa3072, Self::Rsa4096, Self::EcdsaP256, Self::EcdsaP384];

    /// The name in kubeadm's configuration, such as `RSA-2048`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rsa2048 => "RSA-2048",
            Self::Rsa3072 => "RSA-3072",
            Self::Rsa4096 => "RSA-4096",
            Self::EcdsaP256 => "ECDSA-P256",
            Self::EcdsaP384 => "ECDSA-P384",
        }
    }
}

impl fmt::Display for KeyAlgorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for KeyAlgorithm {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|known| known.name() == name).ok_or_else(|| Error::KeyAlgorithm(name.into()))
    }
}

/// An RSA or ECDSA private key. Clones share the key, and `Debug` shows none of it.
#[derive(Clone)]
pub struct PrivateKey(Arc<Inner>);

struct Inner {
    pair: Pair,
    pem: String,
    public: Vec<u8>,
}

enum Pair {
    Rsa(RsaKeyPair),
    /// With the signature algorithm that Go pairs with the key's curve.
    Ecdsa(EcdsaKeyPair, ObjectIdentifier),
}

type Curve = (&'static EcdsaSigningAlgorithm, ObjectIdentifier);
static P256: Curve = (&signature::ECDSA_P256_SHA256_ASN1_SIGNING, asn1::ECDSA_SHA256);
static P384: Curve = (&signature::ECDSA_P384_SHA384_ASN1_SIGNING, asn1::ECDSA_SHA384);
static P521: Curve = (&signature::ECDSA_P521_SHA512_ASN1_SIGNING, asn1::ECDSA_SHA512);

impl PrivateKey {
    /// Generates a key. RSA takes from tens of milliseconds to seconds, so keep it off an async executor.
    pub fn generate(algorithm: KeyAlgorithm) -> Result<Self> {
        let rsa = |size| RsaKeyPair::generate(size).map(Pair::Rsa);
        let ecdsa = |(curve, oid): Curve| EcdsaKeyPair::generate(curve).map(|pair| Pair::Ecdsa(pair, oid));
        let pair = match algorithm {
            KeyAlgorithm::Rsa2048 => rsa(KeySize::Rsa2048),
            KeyAlgorithm::Rsa3072 => rsa(KeySize::Rsa3072),
            KeyAlgorithm::Rsa4096 => rsa(KeySize::Rsa4096),
            KeyAlgorithm::EcdsaP256 => ecdsa(P256),
            KeyAlgorithm::EcdsaP384 => ecdsa(P384),
        };
        pair.ok().and_then(Self::new).ok_or(Error::Crypto("generate a key"))
    }

    /// Reads the first usable private key in PEM text, in PKCS#1, SEC1 or PKCS#8 form. Other blocks are ignored.
    pub fn from_pem(text: impl AsRef<[u8]>) -> Result<Self> {
        let blocks = pem_text::blocks(text.as_ref());
        let keys = blocks.iter().filter(|block| block.label.ends_with("PRIVATE KEY")).map(Self::from_block);
        keys.min_by_key(Result::is_err).unwrap_or_else(|| Err(pem_text::absence(text.as_ref(), "private key")))
    }

    pub(crate) fn from_block(block: &Block<'_>) -> Result<Self> {
        let is_encrypted = block.label == "ENCRYPTED PRIVATE KEY" || block.has_headers;
        Self::from_der(&block.der).map_err(|error| if is_encrypted { Error::EncryptedKey } else { error })
    }

    fn from_der(der: &[u8]) -> Result<Self> {
        let rsa = RsaKeyPair::from_der(der).or_else(|_| RsaKeyPair::from_pkcs8(der)).ok().map(Pair::Rsa);
        let ecdsa = |(curve, oid): Curve| Some(Pair::Ecdsa(EcdsaKeyPair::from_private_key_der(curve, der).ok()?, oid));
        rsa.or_else(|| [P256, P384, P521].into_iter().find_map(ecdsa)).and_then(Self::new).ok_or(Error::UnusableKey)
    }

    /// The key as kubeadm writes it: PKCS#1 for RSA, SEC1 for ECDSA.
    pub fn to_pem(&self) -> String {
        self.0.pem.clone()
    }

    /// The public half, as in `sa.pub`.
    pub fn public_key_pem(&self) -> String {
        pem_text::encode("PUBLIC KEY", self.public_key_der())
    }

    /// Whether the public half is among the public keys and certificates in PEM text.
    ///
    /// There may be several: `sa.pub` holds the old key too while a service account key is being rotated.
    pub fn is_published_in(&self, text: impl AsRef<[u8]>) -> Result<bool> {
        let blocks = pem_text::blocks(text.as_ref());
        if blocks.is_empty() {
            return Err(pem_text::absence(text.as_ref(), "public key"));
        }
        Ok(blocks.iter().any(|block| match (block.label, &self.0.pair) {
            ("CERTIFICATE", _) => crate::Certificate::from_der(&block.der).is_ok_and(|c| c.matches_key(self)),
            ("RSA PUBLIC KEY", Pair::Rsa(pair)) if block.der == pair.public_key().as_ref() => true,
            (label, _) if label.ends_with("PRIVATE KEY") => Self::from_block(block).is_ok_and(|other| other == *self),
            _ => block.der == self.public_key_der(),
        }))
    }

    /// The algorithm that generates such a key, or `None` for a supplied key of another size or curve.
    pub fn algorithm(&self) -> Option<KeyAlgorithm> {
        match &self.0.pair {
            Pair::Rsa(pair) => match pair.public_modulus_len() {
                256 => Some(KeyAlgorithm::Rsa2048),
                384 => Some(KeyAlgorithm::Rsa3072),
                512 => Some(KeyAlgorithm::Rsa4096),
                _ => None,
            },
            Pair::Ecdsa(_, asn1::ECDSA_SHA256) => Some(KeyAlgorithm::EcdsaP256),
            Pair::Ecdsa(_, asn1::ECDSA_SHA384) => Some(KeyAlgorithm::EcdsaP384),
            Pair::Ecdsa(..) => None,
        }
    }

    /// The encoded SubjectPublicKeyInfo.
    pub(crate) fn public_key_der(&self) -> &[u8] {
        &self.0.public
    }

    /// The content of the SubjectPublicKeyInfo's bit string.
    pub(crate) fn public_key_bits(&self) -> &[u8] {
        match &self.0.pair {
            Pair::Rsa(pair) => pair.public_key().as_ref(),
            Pair::Ecdsa(pair, _) => pair.public_key().as_ref(),
        }
    }

    pub(crate) fn signature_algorithm(&self) -> AlgorithmIdentifier {
        match self.0.pair {
            Pair::Rsa(_) => AlgorithmIdentifier { oid: asn1::RSA_SHA256, parameters: Some(Any::null()) },
            Pair::Ecdsa(_, oid) => AlgorithmIdentifier { oid, parameters: None },
        }
    }

    pub(crate) fn sign(&self, message: &[u8]) -> Result<Vec<u8>> {
        let random = SystemRandom::new();
        let signed = match &self.0.pair {
            Pair::Rsa(pair) => {
                let mut out = vec![0; pair.public_modulus_len()];
                pair.sign(&signature::RSA_PKCS1_SHA256, &random, message, &mut out).map(|()| out)
            }
            Pair::Ecdsa(pair, _) => pair.sign(&random, message).map(|out| out.as_ref().to_vec()),
        };
        signed.map_err(|_| Error::Crypto("sign"))
    }

    /// Encodes the key once, so that writing it out later cannot fail.
    fn new(pair: Pair) -> Option<Self> {
        let (pem, public): (_, PublicKeyX509Der) = match &pair {
            Pair::Rsa(pair) => {
                // aws-lc writes only PKCS#8, whose third member wraps the PKCS#1 form.
                let pkcs8: Pkcs8V1Der = pair.as_der().ok()?;
                let pkcs1 = AnyRef::from_der(asn1::members(pkcs8.as_ref()).ok()?.get(2)?).ok()?.value();
                (pem_text::encode("RSA PRIVATE KEY", pkcs1), pair.public_key().as_der().ok()?)
            }
            Pair::Ecdsa(pair, _) => {
                let sec1: EcPrivateKeyRfc5915Der = pair.private_key().as_der().ok()?;
                (pem_text::encode("EC PRIVATE KEY", sec1.as_ref()), pair.public_key().as_der().ok()?)
            }
        };
        Some(Self(Arc::new(Inner { pair, pem, public: public.as_ref().to_vec() })))
    }
}

impl PartialEq for PrivateKey {
    fn eq(&self, other: &Self) -> bool {
        self.public_key_der() == other.public_key_der()
    }
}

impl Eq for PrivateKey {}

impl fmt::Debug for PrivateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PrivateKey(<redacted>)")
    }
}
