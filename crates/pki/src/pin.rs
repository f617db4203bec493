use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

/// The SHA-256 digest of a CA's SubjectPublicKeyInfo, written `sha256:<hex>`, by which a joining node knows its cluster.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct CaPin(String);

impl CaPin {
    pub(crate) fn of(public_key_info: &[u8]) -> Self {
        Self(crate::sha256_hex(public_key_info))
    }
}

impl FromStr for CaPin {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_ascii_lowercase().strip_prefix("sha256:") {
            Some(hex) if hex.len() == 64 && hex.bytes().all(|byte| byte.is_ascii_hexdigit()) => Ok(Self(hex.into())),
            _ => Err(Error::Pin(text.into())),
        }
    }
}

impl fmt::Display for CaPin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn letter_case_does_not_matter() {
        let pin = CaPin::of(b"key");
        assert_eq!(pin.to_string().to_uppercase().parse(), Ok(pin));
    }

    #[test]
    fn anything_else_is_refused() {
        let hex = "ab".repeat(32);
        for text in
            ["", "sha256:", &hex, &format!("md5:{hex}"), &format!("sha256:{hex}0"), &format!("sha256:{:g<64}", "")]
        {
            assert_eq!(text.parse::<CaPin>(), Err(Error::Pin(text.into())));
        }
    }
}
