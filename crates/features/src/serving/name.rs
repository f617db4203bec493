//! A DNS name or an address, in the one spelling by which it is compared.

use std::{fmt, net::IpAddr, str::FromStr};

use serde::{Deserialize, Serialize};

/// What a certificate can be for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Name {
    /// In lower case, with no final dot and no wildcard.
    Dns(String),
    /// Never an IPv4 address mapped into IPv6.
    Ip(IpAddr),
}

/// Text that is no [`Name`].
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is neither an IP address nor a host name")]
pub struct NotAName(String);

impl Name {
    /// The names with commas between them, as `node addresses --set` takes them.
    pub fn join<'a>(names: impl IntoIterator<Item = &'a Self>) -> String {
        names.into_iter().map(Self::to_string).collect::<Vec<_>>().join(",")
    }
}

/// Whether a Node could have this name. A client certificate can claim any, and it goes into URLs and ledger keys.
pub(super) fn is_node_name(text: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    text.len() <= 253 && text.split('.').all(|label| !label.is_empty() && label.chars().all(allowed))
}

impl From<IpAddr> for Name {
    fn from(address: IpAddr) -> Self {
        Self::Ip(address.to_canonical())
    }
}

impl FromStr for Name {
    type Err = NotAName;

    fn from_str(text: &str) -> Result<Self, NotAName> {
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        let is_label = |label: &str| !label.is_empty() && label.chars().all(allowed);
        // Digits and dots alone are a mistyped address, or one that some resolver would read as octal.
        let numeric = name.contains('.') && name.chars().all(|c| c.is_ascii_digit() || c == '.');
        match name.parse::<IpAddr>() {
            Ok(address) => Ok(address.into()),
            Err(_) if name.len() <= 253 && !numeric && name.split('.').all(is_label) => Ok(Self::Dns(name)),
            Err(_) => Err(NotAName(text.chars().take(80).collect())),
        }
    }
}

impl TryFrom<String> for Name {
    type Error = NotAName;

    fn try_from(text: String) -> Result<Self, NotAName> {
        text.parse()
    }
}

impl From<Name> for String {
    fn from(name: Name) -> Self {
        name.to_string()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dns(name) => name.fmt(f),
            Self::Ip(address) => address.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_has_one_spelling() {
        for (text, spelling) in [
            ("Node-1.Example.", Some("node-1.example")),
            ("::ffff:192.0.2.1", Some("192.0.2.1")),
            ("2001:DB8:0::1", Some("2001:db8::1")),
            ("192.0.2.300", None),
            ("*.example", None),
            ("a..b", None),
            ("a\0.b", None),
            ("", None),
        ] {
            assert_eq!(text.parse::<Name>().ok().map(String::from).as_deref(), spelling, "{text}");
        }
    }
}
