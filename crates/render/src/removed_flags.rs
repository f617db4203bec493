//! The flags of a command line on which a program's version exits.

use config::{EtcdRelease, Release, Version};

/// One line for each of `words` that `version` of `program` has removed. For etcd, that is etcd's own version.
pub fn find<'a>(program: &str, version: &Version, words: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let (major, removed): (_, Vec<_>) = match program {
        "etcd" => (3, EtcdRelease::removed_flags(version).collect()),
        _ => (1, Release::of(version).removed_flags(program).collect()),
    };
    let complaint = |word: &str| {
        let flag = word.strip_prefix('-')?.trim_start_matches('-');
        // Kubernetes' programs take an underscore for a dash.
        let name = flag.split('=').next()?.replace('_', "-");
        let matches = |pattern: &str| match pattern.strip_suffix('*') {
            Some(prefix) => name.starts_with(prefix),
            None => pattern == name || pattern == flag,
        };
        let (pattern, minor) = removed.iter().find(|(pattern, _)| matches(pattern))?;
        // Any other value may be a password.
        let shown = if pattern.contains('=') { *pattern } else { &name };
        Some(format!("{program} exits on --{shown}, which its version {major}.{minor} removed"))
    };
    words.into_iter().filter_map(complaint).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_flag_is_refused_from_the_version_that_removed_it() {
        for (program, version, word, removed_in) in [
            ("kubelet", "1.34.11", "--pod-infra-container-image=a", None),
            ("kubelet", "1.35.0", "--pod-infra-container-image=a", Some("1.35")),
            ("kubelet", "1.39.0", "--pod_infra_container_image", Some("1.35")),
            ("kubelet", "1.37.2", "--storage-driver-password=s3cret", Some("1.37")),
            ("kubelet", "1.37.2", "--container-runtime-endpoint=containerd", None),
            ("kubelet", "1.37.2", "containerd", None),
            ("kube-controller-manager", "1.36.4", "--concurrent-service-syncs=2", None),
            ("kube-controller-manager", "1.37.0", "--concurrent-service-syncs=2", Some("1.37")),
            ("kube-scheduler", "1.37.0", "--concurrent-service-syncs=2", None),
            ("etcd", "3.5.32", "--enable-v2=true", None),
            ("etcd", "3.6.5", "-enable-v2", Some("3.6")),
            ("etcd", "3.6.5", "--v2-deprecation=not-yet", Some("3.6")),
            ("etcd", "3.6.5", "--v2-deprecation=write-only", None),
            ("etcd", "3.6.5", "--experimental-compact-hash-check-enabled=true", None),
            ("etcd", "3.7.0", "--experimental-compact-hash-check-enabled=true", Some("3.7")),
        ] {
            let found = super::find(program, &version.parse().unwrap(), [word]).concat();
            let expected = removed_in.map_or(found.is_empty(), |minor| found.ends_with(&format!("{minor} removed")));
            assert!(expected && !found.contains("s3cret"), "{program} {version} {word}: {found}");
        }
    }
}
