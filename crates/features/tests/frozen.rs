//! What earlier releases stored still opens whole.
#![cfg(test)]

use std::path::{Path, PathBuf};

use kubewright_features::{agent, balancer, snapshot::Snapshot};
use node::state;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/format-1").join(name)
}

#[track_caller]
fn assert_opens_whole<T: DeserializeOwned + Serialize>(name: &str) {
    let mut read = json!(state::load_from::<T>(&sample(name)).unwrap().unwrap());
    read["formatVersion"] = 1.into();
    assert_eq!(read, serde_json::from_slice::<Value>(&std::fs::read(sample(name)).unwrap()).unwrap());
}

#[test]
fn frozen_state_files() {
    assert_opens_whole::<agent::Settings>("agent.json");
    assert_opens_whole::<balancer::Settings>("balancer.json");
    assert_opens_whole::<node::api_servers::Members>("balancer-members.json");
    assert_opens_whole::<node::self_hosted::Record>("self-hosted-record.json");
}

#[test]
fn frozen_snapshot() {
    let snapshot = Snapshot::open(&sample("snapshot.tar")).unwrap();
    assert_eq!(snapshot.is_of("b18d4a6c-7218-4124-9fb2-5988d79e27a0"), Ok(Some(true)));
    assert_eq!(snapshot.is_of("00000000-7218-4124-9fb2-5988d79e27a0"), Ok(Some(false)));
    assert_eq!((snapshot.files.len(), snapshot.contents.unwrap().node.name), (33, "cp-1".into()));
}

#[test]
fn frozen_self_hosting_objects() {
    let object = |name| serde_json::from_slice::<Value>(&std::fs::read(sample(name)).unwrap()).unwrap();
    let (daemon_set, secret) = (object("self-hosted-daemonset.json"), object("self-hosted-secret.json"));
    let origin =
        state::load_from::<node::self_hosted::Record>(&sample("self-hosted-record.json")).unwrap().unwrap().origin;
    let made = origin.daemon_set("pause");
    for field in ["/metadata/name", "/spec/selector", "/spec/template/spec/containers/0/command"] {
        assert_eq!(made.pointer(field).unwrap(), daemon_set.pointer(field).unwrap(), "{field}");
    }
    assert!(render::selfhosting::uses_secret(&daemon_set));
    let (key, _) = origin.secret_keys().next().unwrap();
    render::kubeconfig::Kubeconfig::parse(&render::selfhosting::secret_file(&secret, &key).unwrap()).unwrap();
    assert!(state::load_from::<Value>(&sample("self-hosted-again.json")).unwrap().is_some());
}
