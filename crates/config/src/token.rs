//! The secrets in a configuration. None has `Display`, and `Debug` hides them; only serde and `expose` give them out.

use std::{fmt, str::FromStr};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    Duration,
    names::is_lower_alphanumeric,
    text::{ParseError, serde_as_text, words},
};

const ALPHABET: &[u8; 36] = b"0123456789abcdefghijklmnopqrstuvwxyz";
const ID_LENGTH: usize = 6;
const SECRET_LENGTH: usize = 16;

/// A bootstrap token, `abcdef.0123456789abcdef`: a public id and a secret.
#[derive(Clone, PartialEq, Eq)]
pub struct Token {
    id: String,
    secret: String,
}

impl Token {
    /// Makes a token from `fill`, which must fill its buffer from a secure random source.
    pub fn generate<E>(mut fill: impl FnMut(&mut [u8]) -> Result<(), E>) -> Result<Self, E> {
        let mut id = String::new();
        while id.len() < ID_LENGTH + SECRET_LENGTH {
            let mut bytes = [0; 64];
            fill(&mut bytes)?;
            // Six bits pick a character or nothing. Taking a remainder would favour the first few.
            let picked = bytes.iter().filter_map(|byte| ALPHABET.get(usize::from(byte & 63)));
            id.extend(picked.map(|&byte| char::from(byte)));
        }
        id.truncate(ID_LENGTH + SECRET_LENGTH);
        let secret = id.split_off(ID_LENGTH);
        Ok(Self { id, secret })
    }

    /// Whether `text` has the form of a token's id.
    pub fn is_id(text: &str) -> bool {
        text.len() == ID_LENGTH && text.chars().all(is_lower_alphanumeric)
    }

    /// The public half.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The secret half.
    pub fn secret(&self) -> &str {
        &self.secret
    }

    /// The whole token, secret included.
    pub fn expose(&self) -> String {
        format!("{}.{}", self.id, self.secret)
    }
}

impl FromStr for Token {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let is_secret = |text: &str| text.len() == SECRET_LENGTH && text.chars().all(is_lower_alphanumeric);
        match text.split_once('.') {
            Some((id, secret)) if Self::is_id(id) && is_secret(secret) => {
                Ok(Self { id: id.to_owned(), secret: secret.to_owned() })
            }
            _ => Err(ParseError("the bootstrap token is not of the form [a-z0-9]{6}.[a-z0-9]{16}".to_owned())),
        }
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Token({}.<redacted>)", self.id)
    }
}

serde_as_text!(Token, expose);

words! {
    /// What a bootstrap token may be used for.
    TokenUsage {
        Signing = "signing",
        Authentication = "authentication",
    }
}

/// A token with the terms on which the cluster accepts it. The default is kubeadm's, with no value yet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BootstrapToken {
    /// `None` leaves it to the caller to generate one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<Token>,
    /// A note for people.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub description: String,
    /// The lifetime; zero means for ever. Exactly one of this and `expires` is set in a resolved configuration.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ttl: Option<Duration>,
    /// The moment at which it ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<Timestamp>,
    /// What it may be used for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub usages: Vec<TokenUsage>,
    /// The groups that it authenticates as, besides `system:bootstrappers`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
}

impl BootstrapToken {
    /// The group whose members may join as nodes.
    pub const DEFAULT_GROUP: &str = "system:bootstrappers:kubeadm:default-node-token";

    /// When this token ends if it is created at `now`. `None` is never.
    pub fn expiration(&self, now: Timestamp) -> Option<Timestamp> {
        let ttl = self.ttl.filter(|&ttl| ttl > Duration::ZERO);
        self.expires.or(ttl.map(|ttl| now.checked_add(ttl.as_std()).unwrap_or(Timestamp::MAX)))
    }
}

impl Default for BootstrapToken {
    fn default() -> Self {
        Self {
            token: None,
            description: String::new(),
            ttl: Some(Duration::from_hours(24)),
            expires: None,
            usages: vec![TokenUsage::Signing, TokenUsage::Authentication],
            groups: vec![Self::DEFAULT_GROUP.to_owned()],
        }
    }
}

/// The AES-256 key of the `kubeadm-certs` Secret, written as 64 hex digits.
#[derive(Clone, PartialEq, Eq)]
pub struct CertificateKey([u8; 32]);

impl CertificateKey {
    /// Makes a key from `fill`, which must fill its buffer from a secure random source.
    pub fn generate<E>(fill: impl FnOnce(&mut [u8]) -> Result<(), E>) -> Result<Self, E> {
        let mut key = [0; 32];
        fill(&mut key)?;
        Ok(Self(key))
    }

    /// The key itself.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }

    /// The key in hex.
    pub fn expose(&self) -> String {
        hex::encode(self.0)
    }
}

impl FromStr for CertificateKey {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Self::generate(|key| hex::decode_to_slice(text, key))
            .map_err(|_| ParseError("the certificate key must be 64 hex digits (32 bytes)".to_owned()))
    }
}

impl fmt::Debug for CertificateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("CertificateKey(<redacted>)")
    }
}

serde_as_text!(CertificateKey, expose);
