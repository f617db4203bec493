//! A host with an optional port.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    str::FromStr,
};

use crate::{
    address,
    names::is_subdomain,
    text::{ParseError, is_digits, quote, serde_as_text},
};

/// `host`, `host:port` or `[v6]:port`, where the host is an address or a DNS name. Names are kept in lower case.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint {
    host: String,
    port: Option<u16>,
}

impl Endpoint {
    /// The name or the address, without brackets.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The host, if it is an address.
    pub fn ip(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }

    /// The port, if one was given.
    pub fn port(&self) -> Option<u16> {
        self.port
    }

    /// This endpoint, with `port` if it has none.
    pub fn with_default_port(&self, port: u16) -> Self {
        Self { host: self.host.clone(), port: self.port.or(Some(port)) }
    }

    /// `https://host:port`.
    pub fn url(&self) -> String {
        format!("https://{self}")
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_string(), port: Some(address.port()) }
    }
}

impl FromStr for Endpoint {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let refuse = |why: &str| ParseError(format!("{} is not HOST or HOST:PORT: {why}", quote(text)));
        if text.contains('/') {
            return Err(refuse("it is not a URL, so leave out https:// and any path"));
        }
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
                (host, Some(port).filter(|port| !port.is_empty()))
            }
            _ => (text, None),
        };
        // Templates put brackets around a host of any kind.
        let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        let host = address::ip(host).map_or_else(|| host.to_ascii_lowercase(), |address| address.to_string());
        if host.parse::<IpAddr>().is_err() && !is_subdomain(&host) {
            return Err(refuse("the host must be a DNS name or an IP address (IPv6 in brackets before a port)"));
        }
        let number = |port: &str| port.parse().ok().filter(|&number: &u16| is_digits(port) && number != 0);
        let port = port.map(|port| number(port).ok_or_else(|| refuse("the port must be from 1 to 65535")));
        Ok(Self { host, port: port.transpose()? })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]", self.host)?;
        } else {
            f.write_str(&self.host)?;
        }
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

serde_as_text!(Endpoint, to_string);
