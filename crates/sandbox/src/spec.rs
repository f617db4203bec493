//! What a sandbox is made of, and the names and addresses that follow from it.

use std::fmt;
use std::str::FromStr;

use config::Release;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// The directory that all hosts share, on a host and in the sandbox's directory.
pub const SHARED: &str = "shared";

const MAX_CONTROL_PLANES: u8 = 9;
const MAX_WORKERS: u8 = 99;

/// The sandbox to start.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// How many hosts are named `cp-N`.
    pub control_planes: u8,
    /// How many hosts are named `worker-N`.
    pub workers: u8,
    /// The version of kubelet, kubeadm and kubectl that hosts start with, and of the cluster.
    pub kubernetes_version: Version,
    /// More versions that hosts can be switched to.
    #[serde(default)]
    pub extra_versions: Vec<Version>,
    /// Whose etcd and CoreDNS the images hold.
    #[serde(default)]
    pub programs: Programs,
    /// What the hosts run.
    #[serde(default)]
    pub debian: Debian,
    /// The addresses of pods and Services.
    pub ip_family: IpFamily,
    /// Whether hosts have a CNI configuration.
    pub cni: bool,
    /// Whether to stop before making a cluster.
    pub bare: bool,
}

impl Spec {
    pub(crate) fn check(&self) -> Result<()> {
        if !(1..=MAX_CONTROL_PLANES).contains(&self.control_planes) || self.workers > MAX_WORKERS {
            return Err(Error::Invalid(format!(
                "a sandbox has 1 to {MAX_CONTROL_PLANES} control planes and at most {MAX_WORKERS} workers, not {} and {}",
                self.control_planes, self.workers
            )));
        }
        Ok(())
    }

    /// Control planes first.
    pub(crate) fn nodes(&self) -> Vec<Node> {
        let node =
            |role, prefix, base: u8, n| Node { name: format!("{prefix}-{n}"), role, number: base.saturating_add(n) };
        let control_planes = (1..=self.control_planes).map(|n| node(Role::ControlPlane, "cp", 10, n));
        control_planes.chain((1..=self.workers).map(|n| node(Role::Worker, "worker", 100, n))).collect()
    }

    /// Every version that a host can be switched to, oldest first.
    pub(crate) fn versions(&self) -> Vec<Version> {
        let mut versions = [&[self.kubernetes_version], &self.extra_versions[..]].concat();
        if self.kubernetes_version.minor <= Version::DEFAULT.minor {
            versions.extend([Version::PREVIOUS, Version::DEFAULT]);
        }
        versions.sort();
        versions.dedup();
        versions
    }
}

/// A host's identity.
#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub name: String,
    pub role: Role,
    /// The part of its addresses that tells it from other hosts.
    pub number: u8,
}

impl Node {
    /// The short-lived host that fills the image store.
    pub fn builder() -> Self {
        Self { name: "builder".into(), role: Role::Worker, number: 2 }
    }
}

/// What `up` makes of a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// Runs etcd and an API server.
    ControlPlane,
    /// Runs workloads only.
    Worker,
}

/// The IP versions of a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum IpFamily {
    /// IPv4 pods, on hosts that also have IPv6 if the kernel does.
    Ipv4,
    /// IPv6 pods, on hosts without IPv4.
    Ipv6,
    /// Both, IPv4 first.
    Dual,
}

impl FromStr for IpFamily {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "ipv4" => Ok(Self::Ipv4),
            "ipv6" => Ok(Self::Ipv6),
            "dual" => Ok(Self::Dual),
            _ => Err(Error::Invalid("the IP family is ipv4, ipv6 or dual".into())),
        }
    }
}

/// Whose etcd and CoreDNS a sandbox runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Programs {
    /// Debian's etcd and conda-forge's version of CoreDNS, whatever the Kubernetes version.
    #[default]
    Packaged,
    /// Those that each Kubernetes release names, from their projects' downloads.
    Release,
}

impl FromStr for Programs {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "packaged" => Ok(Self::Packaged),
            "release" => Ok(Self::Release),
            _ => Err(Error::Invalid("the programs are packaged or release".into())),
        }
    }
}

/// A suite of Debian.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Debian {
    /// Debian 13, with containerd 1.7.
    #[default]
    Trixie,
    /// The next release, with containerd 2.
    Testing,
}

impl FromStr for Debian {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "trixie" => Ok(Self::Trixie),
            "testing" => Ok(Self::Testing),
            _ => Err(Error::Invalid("the suite is trixie or testing".into())),
        }
    }
}

/// A sandbox's name, safe as part of a path.
#[derive(Clone, Debug)]
pub struct Name(String);

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        if (1..=63).contains(&text.len()) && text.chars().all(allowed) && !text.starts_with('-') {
            return Ok(Self(text.into()));
        }
        Err(Error::Invalid("a name has 1 to 63 letters, digits, '_' and '-', and does not start with '-'".into()))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A Kubernetes release that the sandbox has a recipe for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Version {
    minor: u16,
    patch: u16,
}

impl Version {
    /// The version of a sandbox that asks for none.
    pub const DEFAULT: Self = Self { minor: 34, patch: 3 };
    const PREVIOUS: Self = Self { minor: 33, patch: 4 };

    /// The same, as the table of releases takes it.
    pub(crate) fn full(self) -> config::Version {
        config::Version::new(1, self.minor.into(), self.patch.into())
    }
}

impl FromStr for Version {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts: Vec<_> = text.strip_prefix('v').unwrap_or(text).split('.').map(str::parse::<u16>).collect();
        match parts[..] {
            [Ok(1), Ok(minor), Ok(patch)] if Release::find(&Self { minor, patch }.full()).is_some() => {
                Ok(Self { minor, patch })
            }
            _ => Err(Error::Invalid(format!(
                "the sandbox runs a release of Kubernetes {}, such as {}",
                Release::supported(),
                Self::DEFAULT
            ))),
        }
    }
}

impl TryFrom<String> for Version {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Version> for String {
    fn from(version: Version) -> Self {
        version.to_string()
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1.{}.{}", self.minor, self.patch)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub fn spec(control_planes: u8, workers: u8, ip_family: IpFamily) -> Spec {
        Spec {
            control_planes,
            workers,
            kubernetes_version: Version::DEFAULT,
            extra_versions: Vec::new(),
            programs: Programs::Packaged,
            debian: Debian::Trixie,
            ip_family,
            cni: true,
            bare: false,
        }
    }

    #[test]
    fn versions_are_full_releases_of_a_supported_minor() {
        for (text, parsed) in [("1.34.3", "1.34.3"), ("v1.33.0", "1.33.0"), ("1.37.2", "1.37.2")] {
            assert_eq!(text.parse::<Version>().unwrap().to_string(), parsed);
        }
        for text in ["", "1.34", "1.32.1", "1.99.0", "2.34.1", "1.34.3.1", "1.34.3-rc.0", "1.34.99999", "latest"] {
            assert!(text.parse::<Version>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_name_cannot_leave_its_directory() {
        assert!("ha_test-2".parse::<Name>().is_ok());
        for text in ["", ".", "..", "a/b", "a,b", "a b", "-a", &"a".repeat(64)] {
            assert!(text.parse::<Name>().is_err(), "{text}");
        }
    }

    #[test]
    fn the_largest_sandbox_has_distinct_numbers_and_a_larger_one_is_refused() {
        let largest = spec(MAX_CONTROL_PLANES, MAX_WORKERS, IpFamily::Ipv4);
        assert!(largest.check().is_ok());
        assert!(largest.nodes().is_sorted_by(|a, b| a.number < b.number));
        for (control_planes, workers) in [(0, 1), (MAX_CONTROL_PLANES + 1, 0), (1, MAX_WORKERS + 1)] {
            assert!(spec(control_planes, workers, IpFamily::Ipv4).check().is_err());
        }
    }
}
