//! Which upgrades Kubernetes' skew policy allows.

use config::{UpgradeSettings, Version, check_kubelet_skew};

/// A reason against an upgrade.
#[derive(Debug, PartialEq, Eq)]
pub enum SkewError {
    Final(String),
    /// One that `--force` overrules.
    Doubt(String),
}

/// A node's name, and the version of one of its programs.
pub type Running = (String, Version);

/// Judges the move of a control plane to `target`.
pub fn review(target: &Version, servers: &[Running], kubelets: &[Running], allow: &UpgradeSettings) -> Vec<SkewError> {
    let mut found = Vec::new();
    for (node, version) in servers {
        let runs = format!("the API server on {node} runs {version}");
        if target.series() < version.series() {
            found.push(SkewError::Final(format!("{runs}, and what it has stored may be unreadable to {target}")));
        } else if target.series() > (version.major(), version.minor().saturating_add(1)) {
            found.push(SkewError::Final(format!("{runs}, and an upgrade to {target} would skip a minor version")));
        }
    }
    for (node, version) in kubelets {
        found
            .extend(check_kubelet_skew(version, target).err().map(|why| SkewError::Doubt(format!("on {node}, {why}"))));
    }
    let is_candidate = target.to_string().contains("-rc.");
    let is_unstable = is_candidate || ["-alpha", "-beta"].iter().any(|stage| target.to_string().contains(stage));
    if is_unstable && !allow.allow_experimental_upgrades && !(is_candidate && allow.allow_rc_upgrades) {
        let flag = if is_candidate { "--allow-release-candidate-upgrades" } else { "--allow-experimental-upgrades" };
        found.push(SkewError::Doubt(format!("{target} is not a stable release, so it needs {flag}")));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_allowed() {
        let allow = UpgradeSettings { allow_rc_upgrades: true, ..UpgradeSettings::default() };
        let running =
            |list: &str| -> Vec<Running> { list.split(' ').map(|it| ("a".into(), it.parse().unwrap())).collect() };
        for (target, servers, kubelets, expected) in [
            ("1.34.3", "1.33.4 1.34.3", "1.31.0 1.34.5", ""),
            ("1.34.1", "1.34.3", "1.34.3", ""),
            ("1.34.3-eks-1", "1.33.4", "1.33.4", ""),
            ("1.34.0-rc.1", "1.33.4", "1.33.4", ""),
            ("1.34.0-beta.1", "1.33.4", "1.33.4", "doubt"),
            ("1.34.3", "1.33.4", "1.30.9", "doubt"),
            ("1.33.5", "1.33.4", "1.34.0", "doubt"),
            ("1.34.3", "1.33.4 1.32.9", "1.32.9", "final"),
            ("1.33.4", "1.33.4 1.34.3", "1.33.4", "final"),
        ] {
            let found = review(&target.parse().unwrap(), &running(servers), &running(kubelets), &allow);
            let kind = |objection: &SkewError| if matches!(objection, SkewError::Final(_)) { "final" } else { "doubt" };
            assert_eq!(found.iter().map(kind).collect::<String>(), expected, "{servers} to {target}");
        }
    }
}
