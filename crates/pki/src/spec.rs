use std::net::IpAddr;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::{Error, Result};

/// Who a certificate is for and what it may be used for.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct CertSpec {
    /// The subject's CN, which Kubernetes takes as the user name.
    pub common_name: String,
    /// The subject's O values, which Kubernetes takes as groups.
    pub organizations: Vec<String>,
    /// DNS subject alternative names. They are issued sorted and without repeats.
    pub dns_names: Vec<String>,
    /// IP subject alternative names. They are issued in this order, without repeats.
    pub ip_addresses: Vec<IpAddr>,
    /// Extended key usages.
    pub usages: Vec<Usage>,
}

/// An extended key usage.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Usage {
    /// The certificate identifies a TLS server.
    ServerAuth,
    /// The certificate identifies a TLS client.
    ClientAuth,
}

/// The time in which a certificate is valid, both ends included.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Validity {
    /// The first valid moment.
    pub not_before: Timestamp,
    /// The last valid moment.
    pub not_after: Timestamp,
}

impl Validity {
    /// How long before its making a certificate is valid, for the sake of hosts whose clocks run behind.
    pub const BACKDATE: SignedDuration = SignedDuration::from_mins(5);

    /// From [`Self::BACKDATE`] before `now` until `lifetime` after it, as kubeadm dates a new certificate.
    pub fn starting(now: Timestamp, lifetime: Duration) -> Result<Self> {
        Ok(Self {
            not_before: now.checked_sub(Self::BACKDATE).map_err(|_| Error::Validity)?,
            not_after: now.checked_add(lifetime).map_err(|_| Error::Validity)?,
        })
    }

    /// Whether the certificate is valid at `now`.
    pub fn contains(&self, now: Timestamp) -> bool {
        (self.not_before..=self.not_after).contains(&now)
    }
}
