//! What a component would lose with a new manifest.

use std::collections::BTreeSet;

use host::preflight::Finding;
use node::manifest::Manifest;
use render::pods::Component;
use serde_json::Value;

use crate::steps::preflight::{error, warning};

/// Most often someone has edited the old manifest by hand.
pub fn review(before: &Manifest, after: &Manifest) -> Vec<Finding> {
    let keep = "write it in the cluster's configuration with 'kubewright reconfigure', or in a patch";
    let (component, mut found) = (before.component, Vec::new());
    if component == Component::Etcd {
        let place = |it: &Manifest| {
            let flags = ["data-dir", "initial-advertise-peer-urls"].map(|flag| it.flag(flag).unwrap_or_default());
            format!("{} as {}, at {}", it.host_path("etcd-data").unwrap_or_default(), flags[0], flags[1])
        };
        if place(before) != place(after) {
            let message = format!("etcd uses {}, and would be given {}", place(before), place(after));
            found.push(error("EtcdMember", &message, keep));
        }
    }
    for flag in flags(&before.pod).difference(&flags(&after.pod)) {
        if *flag == "encryption-provider-config" {
            let message = format!("{component} would lose --{flag}, and could not read what is encrypted");
            found.push(error("EncryptionConfig", &message, keep));
        } else if component != Component::Etcd || !flag.starts_with("experimental-") {
            let message = format!("{component} has --{flag} now, and will not have it afterwards");
            found.push(warning("DroppedFlag", &message, keep));
        }
    }
    found
}

fn flags(pod: &Value) -> BTreeSet<&str> {
    let words = render::pods::words(&pod["spec"]["containers"][0]);
    words.filter_map(|word| word.strip_prefix("--")?.split('=').next()).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_a_new_manifest_may_not_lose() {
        let manifest = |component, words: &str| {
            let pod = json!({"spec": {"containers": [{"command": words.split(' ').collect::<Vec<_>>()}]}});
            Manifest { component, pod, written: Default::default() }
        };
        for (component, before, after, expected) in [
            (Component::ApiServer, "--a=1", "--a=2 --b=1", ""),
            (Component::ApiServer, "--a=1 --b", "--a=1", "DroppedFlag"),
            (Component::ApiServer, "--encryption-provider-config=/e", "--a=1", "EncryptionConfig"),
            (Component::Etcd, "--data-dir=/a --experimental-x=1", "--data-dir=/a --x=1", ""),
            (Component::Etcd, "--data-dir=/a", "--data-dir=/b", "EtcdMember"),
        ] {
            let found = review(&manifest(component, before), &manifest(component, after));
            assert_eq!(found.into_iter().map(|finding| finding.name).collect::<String>(), expected, "{before}");
        }
    }
}
