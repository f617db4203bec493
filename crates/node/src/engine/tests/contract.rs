//! The fake node and its disk behave as real ones do.

use std::{fs, time::SystemTime};

use super::{env_contract, fake::Fake, run, simulation};
use crate::engine::{Files, HostFiles};

fn holds_the_contract(files: &dyn Files, directory: &str) {
    let (path, reserve) = (format!("{directory}/new/file"), format!("{directory}/reserve"));
    assert_eq!(files.read(&path), Ok(None));
    assert_eq!(files.remove(&path), Ok(()));

    files.write(&path, b"one", 0o640).unwrap();
    let first = files.read(&path).unwrap().unwrap();
    assert_eq!((first.content.as_slice(), first.mode), (&b"one"[..], 0o640));
    files.write(&path, b"one", 0o640).unwrap();
    assert_eq!(files.read(&path), Ok(Some(first.clone())), "equal content is not written again");
    files.write(&path, b"two", 0o640).unwrap();
    let second = files.read(&path).unwrap().unwrap();
    assert_eq!((second.content.as_slice(), second.mode), (&b"two"[..], 0o640));
    assert!(second.changed >= first.changed);
    files.remove(&path).unwrap();
    assert_eq!(files.read(&path), Ok(None));

    files.reserve(&reserve).unwrap();
    let held = files.read(&reserve).unwrap().unwrap();
    files.reserve(&reserve).unwrap();
    assert!(files.read(&reserve) == Ok(Some(held.clone())) && !held.content.is_empty());
}

#[test]
fn the_fake_disk() {
    holds_the_contract(&Fake::default(), "/somewhere");
}

#[test]
fn the_fake_node() {
    run(env_contract::holds(&simulation::healthy_node()));
}

#[test]
fn the_fake_node_with_peers() {
    let node = simulation::healthy_node();
    node.0.borrow_mut().has_peers = true;
    let peer_takes_lease = async || node.0.borrow_mut().is_lease_lost = true;
    run(env_contract::holds_with_peers(&node, peer_takes_lease, async || !node.0.borrow().is_lease_lost));
    node.0.borrow_mut().is_peer_down = true;
    run(env_contract::holds_with_a_peer_down(&node));
}

#[test]
fn the_real_disk() {
    holds_the_contract(&HostFiles, tempfile::tempdir().unwrap().path().to_str().unwrap());
}

#[test]
fn a_file_with_an_old_mtime_has_still_changed_just_now() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let created = HostFiles.read(file.path().to_str().unwrap()).unwrap().unwrap().changed;
    fs::File::set_modified(file.as_file(), SystemTime::UNIX_EPOCH).unwrap();
    assert!(HostFiles.read(file.path().to_str().unwrap()).unwrap().unwrap().changed >= created);
}
