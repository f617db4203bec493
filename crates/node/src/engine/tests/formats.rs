//! What earlier releases stored still opens whole.

use std::{fs, io::Read, path::Path};

use serde_json::Value;

use super::{fake::Fake, run};
use crate::engine::{FORMAT_1_LOG, Service, is_unfinished, recover, undo::parse};

const CA: &str = "/etc/kubernetes/pki/ca.crt";
const CERTIFICATE: &str = "/etc/kubernetes/pki/apiserver.crt";

fn sample(name: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/format-1").join(name)).unwrap()
}

fn from_snapshot(path: &str) -> String {
    let (bytes, mut text) = (sample("snapshot.tar"), String::new());
    let mut archive = tar::Archive::new(bytes.as_slice());
    let mut entries = archive.entries().unwrap().map(Result::unwrap);
    entries
        .find(|entry| entry.path().unwrap() == Path::new(&format!("files{path}")))
        .unwrap()
        .read_to_string(&mut text)
        .unwrap();
    text
}

/// A node on which the release of format 1 was killed after it had written the API server's new manifest.
fn interrupted(ca: &str) -> (Fake, Value) {
    let (fake, log) = (Fake::default(), serde_json::from_slice::<Value>(&sample("change.json")).unwrap());
    fake.put(FORMAT_1_LOG, sample("change.json"));
    fake.put(CA, from_snapshot(ca));
    fake.put(&Service::API_SERVER.path(), log["manifests"]["apiServer"]["written"][0].as_str().unwrap());
    (fake, log)
}

#[test]
fn frozen_change_is_rolled_back() {
    let (fake, log) = interrupted(CA);
    assert_eq!(is_unfinished(&fake), Ok(true));
    // The fake's API server has no etcd, so it starts with neither manifest.
    run(recover(&fake)).unwrap_err();
    assert_eq!(fake.document(Service::API_SERVER), parse(log["manifests"]["apiServer"]["original"].as_str().unwrap()));
    assert_eq!(fake.text(CERTIFICATE).unwrap(), log["files"][CERTIFICATE]["content"]);
    assert_eq!((fake.text(FORMAT_1_LOG), is_unfinished(&fake)), (None, Ok(false)));
}

#[test]
fn frozen_change_of_another_cluster_is_void() {
    let (fake, _) = interrupted("/etc/kubernetes/pki/front-proxy-ca.crt");
    assert_eq!((run(recover(&fake)), fake.text(CERTIFICATE)), (Ok(false), None));
}
