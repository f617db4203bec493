//! Kubernetes versions, and which of them may run together.

use std::{fmt, str::FromStr};

use crate::text::{ParseError, quote, serde_as_text};

/// A full Kubernetes version such as `v1.34.1` or `v1.34.0-rc.1+abc`. The `v` is optional on reading.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(semver::Version);

impl Version {
    /// A release with no pre-release or build part.
    pub const fn new(major: u64, minor: u64, patch: u64) -> Self {
        Self(semver::Version::new(major, minor, patch))
    }

    /// The 1 of `v1.34.3`.
    pub fn major(&self) -> u64 {
        self.0.major
    }

    /// The 34 of `v1.34.3`.
    pub fn minor(&self) -> u64 {
        self.0.minor
    }

    /// The 3 of `v1.34.3`.
    pub fn patch(&self) -> u64 {
        self.0.patch
    }

    /// The major and the minor version.
    pub fn series(&self) -> (u64, u64) {
        (self.major(), self.minor())
    }

    /// The release that an image's tag names, without a suffix or digest: 3.5.21 for `3.5.21-0`.
    pub fn of_tag(tag: &str) -> Option<Self> {
        tag.split(['-', '_', '@']).next()?.parse().ok()
    }

    /// Whether this is an alpha, a beta or a release candidate.
    pub fn is_pre_release(&self) -> bool {
        !self.0.pre.is_empty()
    }

    /// The upstream release that this is a build of: `v1.34.1-eks-1+abc` gives `v1.34.1`.
    pub(crate) fn upstream(&self) -> Self {
        let mut upstream = Self::new(self.major(), self.minor(), self.patch());
        let mut parts = self.0.pre.split('.');
        if let (Some(stage @ ("alpha" | "beta" | "rc")), Some(number)) = (parts.next(), parts.next()) {
            upstream.0.pre = format!("{stage}.{number}").parse().unwrap_or_default();
        }
        upstream
    }

    /// The tag of this version's images: a tag cannot hold `+`.
    pub fn image_tag(&self) -> String {
        self.to_string().replace('+', "_")
    }
}

impl FromStr for Version {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let trimmed = text.trim();
        trimmed.strip_prefix('v').unwrap_or(trimmed).parse().map(Self).map_err(|_| {
            ParseError(format!("the version {} is not of the form vMAJOR.MINOR.PATCH, such as v1.34.3", quote(text)))
        })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("v{}", self.0))
    }
}

impl fmt::Debug for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

serde_as_text!(Version, to_string);

const MAX_KUBELET_LAG: u64 = 3;

/// A kubelet and a control plane that Kubernetes does not support together.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum SkewError {
    #[error("the kubelet ({kubelet}) is of a newer minor version than the control plane ({control_plane})")]
    KubeletNewer { kubelet: Version, control_plane: Version },
    #[error(
        "the kubelet ({kubelet}) is more than {MAX_KUBELET_LAG} minor versions behind the control plane ({control_plane})"
    )]
    KubeletTooOld { kubelet: Version, control_plane: Version },
}

/// Applies Kubernetes' skew policy: a kubelet is of the control plane's minor version, or up to three behind.
pub fn check_kubelet_skew(kubelet: &Version, control_plane: &Version) -> Result<(), SkewError> {
    let (series, newest) = (kubelet.series(), control_plane.series());
    let oldest = (control_plane.major(), control_plane.minor().saturating_sub(MAX_KUBELET_LAG));
    let (kubelet, control_plane) = (kubelet.clone(), control_plane.clone());
    if series > newest {
        Err(SkewError::KubeletNewer { kubelet, control_plane })
    } else if series < oldest {
        Err(SkewError::KubeletTooOld { kubelet, control_plane })
    } else {
        Ok(())
    }
}
