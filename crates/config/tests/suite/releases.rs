//! Feature gates from release to release, and the configuration that a newer kubeadm stores.

use kubewright_config::{gates::*, *};
use serde_json::{Value, json};

use crate::{document, host, parse};

fn text(minor: u64, body: &str) -> String {
    document("Cluster", &format!("kubernetesVersion: v1.{minor}.0\n{body}"))
}

fn stored(minor: u64, body: &str) -> ClusterConfiguration {
    ClusterConfiguration::from_stored(&text(minor, body)).unwrap()
}

#[test]
fn a_gate_that_is_locked_or_gone_keeps_its_value() {
    // From 1.33 to 1.38: on by default (1), off by default (0), locked on (L), gone on (G), gone off (g).
    for (gate, states) in [
        (WAIT_FOR_ALL_CONTROL_PLANE_COMPONENTS, "11GGGG"),
        (CONTROL_PLANE_KUBELET_LOCAL_MODE, "11LGGG"),
        (NODE_LOCAL_CRI_SOCKET, "011LGG"),
        (PUBLIC_KEYS_ECDSA, "0000gg"),
    ] {
        for (minor, state) in (33..).zip(states.chars()) {
            let default = "1LG".contains(state);
            assert_eq!(stored(minor, "").feature_gate(gate), default, "{gate} in 1.{minor}");
            for written in [true, false] {
                let body = format!("featureGates: {{{gate}: {written}}}");
                let (cluster, is_settable) = (stored(minor, &body), "01".contains(state));
                assert_eq!(
                    cluster.feature_gate(gate),
                    if is_settable { written } else { default },
                    "{body} in 1.{minor}"
                );
                assert_eq!(cluster.release_warnings().len(), usize::from(state == 'L' && !written));
                assert_eq!(parse(&text(minor, &body)).cluster(&host()).is_err(), "Gg".contains(state));
            }
        }
    }
}

#[test]
fn an_upgrade_drops_gone_gates_and_stops_at_one_whose_value_would_change() {
    for (from, gates, expected) in [
        (34, "WaitForAllControlPlaneComponents: true, NodeLocalCRISocket: false", Ok("NodeLocalCRISocket RSA-2048")),
        (34, "WaitForAllControlPlaneComponents: false", Err("always true in 1.35")),
        (34, "ControlPlaneKubeletLocalMode: false", Err("always true in 1.35")),
        (35, "ControlPlaneKubeletLocalMode: false", Ok("RSA-2048")),
        (35, "NodeLocalCRISocket: false", Err("always true in 1.36")),
        (36, "PublicKeysECDSA: true", Ok("ECDSA-P256")),
        (36, "PublicKeysECDSA: false", Ok("RSA-2048")),
    ] {
        let upgraded = stored(from, &format!("featureGates: {{{gates}}}")).upgraded_to(&Version::new(1, from + 1, 0));
        match (upgraded, expected) {
            (Ok(it), Ok(left)) => {
                let words: Vec<_> =
                    it.feature_gates.keys().map(String::as_str).chain([it.key_algorithm().as_str()]).collect();
                assert_eq!(words.join(" "), left);
            }
            (Err(lines), Err(message)) => assert!(lines.concat().contains(message), "{lines:?}"),
            (found, _) => panic!("{gates} from 1.{from}: {found:?}"),
        }
    }
}

#[test]
fn a_version_outside_the_table_and_an_unmounted_flex_volume_directory_are_warned_of() {
    assert_eq!([32, 33, 37, 38].map(|minor| stored(minor, "").version_warning().is_some()), [true, false, false, true]);
    let flag = "extraArgs: [{name: flex-volume-plugin-dir, value: /opt/flex/exec}]";
    let mounted = format!("{flag}, extraVolumes: [{{name: a, hostPath: /a, mountPath: /opt/flex}}]");
    let count =
        |minor, fields: &str| stored(minor, &format!("controllerManager: {{{fields}}}")).release_warnings().len();
    assert_eq!([count(35, flag), count(36, flag), count(36, &mounted)], [0, 1, 0]);
}

#[test]
fn what_a_newer_kubeadm_stored_is_read_and_survives_a_write() {
    let newer = json!({
        "apiVersion": "kubeadm.k8s.io/v1",
        "kind": "ClusterConfiguration",
        "kubernetesVersion": "v1.39.1",
        "encryptionAlgorithm": "ML-DSA-65",
        "featureGates": {"Future": true, "RootlessControlPlane": true},
        "imageRepository": "Mirror.Example/k8s/",
        "networking": {"serviceSubnet": "10.0.0.0/8", "future": 1},
        "etcd": {"external": {"endpoints": ["https://a:1"], "httpEndpoints": ["http://a:2"], "future": 2}},
        "apiServer": {"extraArgs": [{"name": "a", "value": "1", "future": 3}, {"name": "b", "value": "1", "future": 4}]},
        "future": {"deep": [5]},
    });
    let mut cluster = ClusterConfiguration::from_stored(&newer.to_string()).unwrap();
    cluster.api_server.component.extra_args = vec![Arg::new("c", "1"), Arg::new("b", "2")];
    cluster.feature_gates.remove(ROOTLESS_CONTROL_PLANE);
    let text = cluster.to_stored(&newer.to_string());
    assert_eq!(ClusterConfiguration::from_stored(&text).unwrap(), cluster);

    let written: Value = yaml::from_slice(text.as_bytes()).unwrap();
    for field in ["apiVersion", "encryptionAlgorithm", "imageRepository", "networking", "etcd", "future"] {
        assert_eq!(written[field], newer[field], "{field}");
    }
    assert_eq!(written["featureGates"], json!({"Future": true}));
    assert_eq!(
        written["apiServer"]["extraArgs"],
        json!([{"name": "c", "value": "1"}, {"name": "b", "value": "2", "future": 4}])
    );
}

#[test]
fn a_stored_value_that_cannot_be_used_is_named_and_never_defaulted() {
    for (text, named) in [
        (text(34, "networking: {serviceSubnet: nonsense}"), "networking.serviceSubnet"),
        (document("Cluster", ""), "kubernetesVersion"),
        (String::new(), "no document"),
    ] {
        let error = ClusterConfiguration::from_stored(&text).unwrap_err().to_string();
        assert!(error.contains(named), "{error}");
    }
}

#[test]
fn a_stored_v1beta3_document_is_written_as_v1beta4() {
    let old = text(33, "scheduler: {extraArgs: {v: '2'}}").replace("v1beta4", "v1beta3");
    let cluster = ClusterConfiguration::from_stored(&old).unwrap();
    assert_eq!(cluster.to_stored(&old), yaml::to_string(&json!(cluster)));
    assert_eq!(cluster.scheduler.extra_args, [Arg::new("v", "2")]);
}
