//! What earlier releases stored still opens whole.
#![cfg(test)]

use std::path::{Path, PathBuf};

use kubewright_ops::{agent, balancer, selfhosting, snapshot::Snapshot, state};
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
    assert_opens_whole::<balancer::Members>("balancer-members.json");
    assert_opens_whole::<selfhosting::Record>("self-hosted-record.json");
}

#[test]
fn frozen_snapshot() {
    let snapshot = Snapshot::open(&sample("snapshot.tar")).unwrap();
    assert_eq!((snapshot.files.len(), snapshot.contents.unwrap().node.name), (33, "cp-1".into()));
}
