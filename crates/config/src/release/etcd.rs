//! What each minor version of etcd asks of a cluster that moves to it, after etcd's upgrade guides.

use crate::Version;

/// One minor version of etcd 3.
#[derive(Debug, PartialEq, Eq)]
pub struct EtcdRelease {
    /// The 6 of 3.6.
    pub minor: u64,
    /// The image tag of the patch release that every member has to run before the first moves to this version.
    pub prerequisite_tag: &'static str,
    /// The flags on which this version exits, each as `name`, `name=value` or `prefix*`.
    removed_flags: &'static [&'static str],
}

static ALL: [EtcdRelease; 2] = [
    EtcdRelease {
        minor: 6,
        // From an earlier one, members that were removed long ago can come back and stop the cluster.
        prerequisite_tag: "3.5.32-0",
        removed_flags: &[
            "discovery-fallback=proxy",
            "enable-v2",
            "experimental-enable-v2v3",
            "proxy",
            "proxy-*",
            "v2-deprecation=not-yet",
        ],
    },
    EtcdRelease {
        minor: 7,
        prerequisite_tag: "3.6.11-0",
        removed_flags: &["discovery", "discovery-proxy", "experimental-*"],
    },
];

impl EtcdRelease {
    /// Every version that a supported cluster may have to move to, oldest first.
    pub fn all() -> &'static [Self] {
        &ALL
    }

    /// The minor version of `version`, if it is one of [`Self::all`].
    pub fn find(version: &Version) -> Option<&'static Self> {
        ALL.iter().find(|release| version.series() == (3, release.minor))
    }

    /// The flags on which etcd `version` exits, each as `name`, `name=value` or `prefix*`, with the minor version that
    /// removed it.
    pub fn removed_flags(version: &Version) -> impl Iterator<Item = (&'static str, u64)> {
        let reached = ALL.iter().filter(|release| version.series() >= (3, release.minor));
        reached.flat_map(|release| release.removed_flags.iter().map(|flag| (*flag, release.minor)))
    }
}
