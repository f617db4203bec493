//! Comparison with what kubeadm 1.34.3 prints; see `tests/data/README.md`.

use kubewright_config::{Defaults, Init, JoinConfiguration, Kind, Migrated, Problems, ResetConfiguration};
use serde_json::{from_value, json};

use crate::{document, host, parse};

pub const EVERY_FIELD: &str = include_str!("../data/v1beta4.yaml");

fn migrate(text: &str) -> Result<Migrated, Problems> {
    parse(text).migrate(&host(), || Ok("newnew.0000000000000000".parse().unwrap()))
}

#[test]
fn defaults_are_printed_as_kubeadm_prints_them() {
    let all = [Defaults::Init, Defaults::Join, Defaults::Reset, Defaults::Upgrade];
    let printed = all.map(|defaults| defaults.print("worker-1", kubewright_config::Release::newest()).unwrap());
    assert_eq!(printed.concat(), include_str!("../data/defaults.yaml"));
}

#[test]
fn v1beta3_migrates_as_with_kubeadm() {
    for (old, new) in [
        (include_str!("../data/v1beta3.yaml"), include_str!("../data/v1beta3.migrated.yaml")),
        (include_str!("../data/v1beta3-join.yaml"), include_str!("../data/v1beta3-join.migrated.yaml")),
    ] {
        assert_eq!(migrate(old).unwrap().yaml, new);
    }
}

#[test]
fn every_field_of_v1beta4_resolves_as_with_kubeadm() {
    // kubeadm loses this one timeout when the old file is v1beta4 already.
    let expected = include_str!("../data/v1beta4.migrated.yaml").replacen("HealthCheck: 0s", "HealthCheck: 1m1s", 1);
    assert_eq!(migrate(EVERY_FIELD).unwrap().yaml, expected);
    assert_eq!(migrate(&expected).unwrap().yaml, expected, "migrating again changes nothing");
}

#[test]
fn migration_makes_tokens_keeps_extras_and_names_what_it_leaves_out() {
    let extras = "apiVersion: kubewright.dev/v1alpha1\nkind: Extras\nrenewal:\n  enabled: false\n";
    let kubelet = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n";
    let migrated = migrate(&[&document("Cluster", ""), kubelet, extras].join("---\n")).unwrap();
    assert!(migrated.yaml.contains("token: newnew.0000000000000000\n") && migrated.yaml.ends_with(extras));
    assert_eq!(migrated.left_out, [Kind::Kubelet]);
    assert!(migrate(&document("Cluster", "netwroking: {}")).is_err(), "an unknown field would be lost");
}

#[test]
fn resolved_configuration_survives_being_stored() {
    let documents = parse(EVERY_FIELD);
    let (init, join, reset) =
        (documents.init(&host()).unwrap(), documents.join(&host()).unwrap(), documents.reset(&host()).unwrap());
    assert_eq!(from_value::<Init>(json!(init)).unwrap(), init);
    assert_eq!(from_value::<JoinConfiguration>(json!(join)).unwrap(), join);
    assert_eq!(from_value::<ResetConfiguration>(json!(reset)).unwrap(), reset);

    let config_map = kubewright_config::yaml::to_string(&json!(init.cluster));
    assert_eq!(parse(&config_map).cluster(&Default::default()).unwrap(), init.cluster);
}
