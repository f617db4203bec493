//! Preflight findings for the problems in a plan.

use host::preflight::Finding;
use node::{
    engine::{Plan, Service},
    etcd::Directories,
    manifest::Manifest,
};
use render::{encryption::FLAG as ENCRYPTION, pods::Component};

use crate::steps::preflight::{error, removed_pod_flags};

const KEEP: &str = "write it in the cluster's configuration with 'kubewright reconfigure', or in a patch";

pub fn findings(plan: &Plan) -> Vec<Finding> {
    let mut found = Vec::new();
    for (service, setting) in &plan.conflicts {
        let message =
            format!("{} has a hand edit of {setting}, which the configuration would overwrite", service.path());
        let fix = "to keep the edit, give the configuration or a patch the same value; to lose it, ignore this check";
        found.push(error("HandEdit", &message, fix));
    }
    for (service, input) in &plan.missing {
        let message = format!("{} is missing, and {service} would not start again without it", input.path);
        found.push(error("MissingFile", &message, "'kubewright doctor' says how to get it back"));
    }
    for step in plan.steps.iter().filter(|step| step.restarts) {
        let Service::Pod(component) = step.service else { continue };
        found.extend(losses(&Manifest::of(component, &step.before), &Manifest::of(component, &step.after)));
        let fix = "take it out of extraArgs with 'kubewright reconfigure', or out of the patch or the manifest";
        found.extend(removed_pod_flags(component, &step.after, fix));
    }
    found
}

/// A change that would cut a component off from its data.
fn losses(before: &Manifest, after: &Manifest) -> Option<Finding> {
    let place = |it: &Manifest| {
        let flags = ["data-dir", "initial-advertise-peer-urls"].map(|flag| it.flag(flag).unwrap_or_default());
        let wal = Directories::of(it).map_or_else(|_| it.flag("wal-dir").map(str::to_owned), |found| found.wal);
        let wal = wal.map(|wal| format!(", with its log in {wal}")).unwrap_or_default();
        format!("{} as {}{wal}, at {}", it.host_path("etcd-data").unwrap_or_default(), flags[0], flags[1])
    };
    let encrypts = |it: &Manifest| it.flag(ENCRYPTION).is_some();
    if before.component == Component::Etcd && place(before) != place(after) {
        return Some(error(
            "EtcdMember",
            &format!("etcd uses {}, and would be given {}", place(before), place(after)),
            KEEP,
        ));
    }
    let (own, next) = (before.etcd_prefix(), after.etcd_prefix());
    if own != next {
        let message = format!("the cluster's objects are under {own} in etcd, and the API server would look in {next}");
        return Some(error("EtcdPrefix", &message, KEEP));
    }
    let message = format!("{} would lose --{ENCRYPTION}, and could not read what is encrypted", before.component);
    (encrypts(before) && !encrypts(after)).then(|| error("EncryptionConfig", &message, KEEP))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_a_new_manifest_may_not_lose() {
        let manifest = |component, words: &str| {
            Manifest::of(
                component,
                &json!({"spec": {"containers": [{"command": words.split(' ').collect::<Vec<_>>()}]}}),
            )
        };
        for (component, before, after, expected) in [
            (Component::ApiServer, "--a=1 --b", "--a=2", None),
            (Component::ApiServer, "--encryption-provider-config=/e", "--a=1", Some("EncryptionConfig")),
            (Component::ApiServer, "--encryption-provider-config /e", "--a=1", Some("EncryptionConfig")),
            (Component::Etcd, "--data-dir=/a --experimental-x=1", "--data-dir=/a --x=1", None),
            (Component::Etcd, "--data-dir=/a", "--data-dir=/b", Some("EtcdMember")),
            (Component::Etcd, "--data-dir=/a", "--data-dir=/a --wal-dir=/w", Some("EtcdMember")),
            (Component::Etcd, "--data-dir=/a --wal-dir=/w", "--data-dir=/a", Some("EtcdMember")),
            (Component::ApiServer, "--etcd-prefix=/one", "--a=1", Some("EtcdPrefix")),
            (Component::ApiServer, "--a=1", "--etcd-prefix=/one", Some("EtcdPrefix")),
            (Component::ApiServer, "--a=1", "--etcd-prefix=registry/", None),
        ] {
            let found = losses(&manifest(component, before), &manifest(component, after));
            assert_eq!(found.map(|finding| finding.name).as_deref(), expected, "{before}");
        }
    }
}
