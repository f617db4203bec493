//! Which programs a sandbox runs, and where the cache has them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use config::{EtcdRelease, Release};

use crate::cache::Cache;
use crate::releases::{self, PACKAGED_COREDNS, Source};
use crate::{Programs, Result, Spec, Version, rootfs};

/// All that a sandbox is built from.
pub struct Fetched {
    /// The hosts' files.
    pub debian: PathBuf,
    /// The directory of each Kubernetes release.
    pub kubernetes: Vec<(Version, PathBuf)>,
    /// By image tag, the directory of etcd's programs. With none, they are Debian's.
    pub etcd: BTreeMap<String, Option<PathBuf>>,
    /// By image tag, the CoreDNS program.
    pub coredns: BTreeMap<String, PathBuf>,
}

impl Programs {
    /// What `up` takes for a version that was asked for: the release's own, unless conda-forge supplies the version.
    pub fn default_for(version: Version) -> Self {
        match Source::of_kubernetes(version) {
            Source::CondaForge => Self::Packaged,
            Source::Downloads(_) => Self::Release,
        }
    }
}

pub fn fetch(cache: &Cache, spec: &Spec) -> Result<Fetched> {
    let versions = spec.versions();
    let release =
        |version: &Version| Ok((*version, releases::kubernetes(cache, &Source::of_kubernetes(*version), *version)?));
    let kubernetes = versions.iter().map(release).collect::<Result<_>>()?;
    let coredns =
        |version: &str| Ok((format!("v{version}"), releases::coredns(cache, &Source::of_coredns(version), version)?));
    let debian = rootfs::ensure(cache, spec.debian)?;
    if spec.programs == Programs::Packaged {
        let etcd = [(format!("{}-0", rootfs::etcd_version(&debian)?), None)].into();
        return Ok(Fetched { debian, kubernetes, etcd, coredns: [coredns(PACKAGED_COREDNS)?].into() });
    }
    let etcd = |tag: &str| {
        Ok((tag.into(), Some(releases::etcd(cache, &releases::etcd_downloads(), tag.trim_end_matches("-0"))?)))
    };
    let coredns_of = |version: &Version| coredns(Release::of(&version.full()).coredns_tag.trim_start_matches('v'));
    Ok(Fetched {
        debian,
        kubernetes,
        etcd: etcd_tags(&versions).into_iter().map(etcd).collect::<Result<_>>()?,
        coredns: versions.iter().map(coredns_of).collect::<Result<_>>()?,
    })
}

/// The etcd of each version, and each that an upgrade between them passes through.
fn etcd_tags(versions: &[Version]) -> BTreeSet<&'static str> {
    let mut tags: BTreeSet<_> = versions.iter().map(|version| Release::etcd_tag(&version.full())).collect();
    let minors: BTreeSet<_> = tags.iter().filter_map(|tag| config::Version::of_tag(tag)).map(|it| it.minor()).collect();
    let reached = EtcdRelease::all().iter().filter(|etcd| minors.iter().skip(1).any(|minor| *minor == etcd.minor));
    tags.extend(reached.map(|etcd| etcd.prerequisite_tag));
    tags
}

#[cfg(test)]
mod tests {
    #[test]
    fn hosts_get_every_etcd_that_an_upgrade_between_their_versions_needs() {
        for (versions, tags) in [
            ("1.37.2", "3.7.0-0"),
            ("1.35.8 1.36.4", "3.6.6-0 3.6.8-0"),
            ("1.33.4 1.34.3", "3.5.21-0 3.5.32-0 3.6.5-0"),
            ("1.36.4 1.37.2", "3.6.11-0 3.6.8-0 3.7.0-0"),
        ] {
            let versions: Vec<_> = versions.split(' ').map(|version| version.parse().unwrap()).collect();
            assert_eq!(Vec::from_iter(super::etcd_tags(&versions)).join(" "), tags);
        }
    }
}
