//! How much of a disk a snapshot must leave free. etcd exits when it cannot write its log, and the kubelet evicts pods.

use std::path::Path;

use host::mounts::space;
use node::{Failure, Result, etcd::Directories, manifest::Manifest};
use serde_json::Value;

/// etcd allocates its log in files of 64 MB, one ahead of the other, and its database grows meanwhile.
const FOR_ETCD: u64 = 256 << 20;
/// The kubelet's default `evictionHard` for disks.
const EVICTION: [(&str, &str); 2] = [("nodefs.available", "10%"), ("imagefs.available", "15%")];

/// Whose disk space a snapshot must leave free.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Spare {
    /// Only etcd's, for a snapshot that an operator asked for.
    Etcd,
    /// The kubelet's eviction threshold too, for a scheduled snapshot.
    EtcdAndKubelet,
}

/// How many bytes must be freed before `size` more can be written at `path`.
pub fn shortfall(path: &Path, size: u64, spare: Spare) -> Result<u64> {
    let disk = space(path)?;
    // Some network file systems report no size at all.
    if disk.capacity == 0 {
        return Ok(0);
    }
    let shares_disk = |other: &str| space(other).is_ok_and(|other| other.device == disk.device);
    let etcd = Manifest::read(render::pods::Component::Etcd)?.and_then(|etcd| Directories::of(&etcd).ok());
    let mut reserve = 0;
    if etcd.is_some_and(|etcd| shares_disk(&etcd.data) || etcd.wal.as_deref().is_some_and(shares_disk)) {
        reserve = FOR_ETCD;
    }
    if spare == Spare::EtcdAndKubelet {
        // Images may lie on this disk even if the kubelet's directory does not.
        reserve += eviction_threshold(&kubelet_settings()?, disk.capacity);
    }
    Ok(size.saturating_add(reserve).saturating_sub(disk.available))
}

/// Fails unless `size` more bytes at `path` leave etcd its room.
pub fn require(path: &Path, size: u64) -> Result {
    match shortfall(path, size, Spare::Etcd)? {
        0 => Ok(()),
        missing => Err(too_full(path, size, missing)),
    }
}

pub(super) fn too_full(path: &Path, size: u64, missing: u64) -> Failure {
    let mebibytes = |bytes: u64| bytes.div_ceil(1 << 20);
    Failure::new(format!("the disk of {} is too full for {} MiB more", path.display(), mebibytes(size)))
        .line(format!("free {} MiB there, so that this host does not run out of disk space", mebibytes(missing)))
}

/// The kubelet's configuration, with any `--eviction-hard` of its unit's environment files laid over it.
fn kubelet_settings() -> Result<Value> {
    let mut settings = node::kubelet::config().ok().filter(Value::is_object).unwrap_or_default();
    if let Some(flag) = node::kubelet::flag("eviction-hard")? {
        settings["evictionHard"] = eviction_signals(&flag);
    }
    Ok(settings)
}

fn eviction_signals(flag: &str) -> Value {
    flag.split(',').filter_map(|signal| signal.split_once('<')).collect()
}

/// The free space below which the kubelet evicts pods.
fn eviction_threshold(kubelet: &Value, capacity: u64) -> u64 {
    let written = &kubelet["evictionHard"];
    let has_defaults = written.is_null() || kubelet["mergeDefaultEvictionSettings"] == true;
    let threshold = |(signal, default): (&str, &str)| {
        let text = written[signal].as_str().or(has_defaults.then_some(default))?;
        bytes(text, capacity).or_else(|| bytes(default, capacity))
    };
    EVICTION.into_iter().filter_map(threshold).max().unwrap_or_default()
}

fn bytes(threshold: &str, capacity: u64) -> Option<u64> {
    // The kubelet takes this to turn the signal off.
    if threshold == "100%" {
        return Some(0);
    }
    let number = threshold.trim_end_matches(|c: char| !c.is_ascii_digit());
    let unit = match &threshold[number.len()..] {
        "" => 1.0,
        "%" => capacity as f64 / 100.0,
        suffix => {
            let power = "KMGT".chars().zip(1..).find(|(prefix, _)| suffix.to_uppercase().starts_with(*prefix))?.1;
            f64::powi(if suffix.ends_with('i') { 1024.0 } else { 1000.0 }, power)
        }
    };
    Some((number.parse::<f64>().ok()? * unit) as u64)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_kubelets_highest_threshold_counts() {
        for (kubelet, expected) in [
            (json!({}), 150),
            (json!({"evictionHard": {"nodefs.available": "2.5%"}}), 25),
            (json!({"evictionHard": {"nodefs.available": "5%"}, "mergeDefaultEvictionSettings": true}), 150),
            (json!({"evictionHard": {"nodefs.available": "1Gi", "imagefs.available": "500M"}}), 1 << 30),
            (json!({"evictionHard": {"nodefs.available": "0%", "imagefs.available": "100%"}}), 0),
            (json!({"evictionHard": {"nodefs.available": "plénty"}}), 100),
        ] {
            assert_eq!(eviction_threshold(&kubelet, 1000), expected, "{kubelet}");
        }
    }

    #[test]
    fn what_does_not_fit_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("not/made/yet");
        assert_eq!(require(&path, 1), Ok(()));
        assert!(require(&path, u64::MAX / 2).unwrap_err().to_string().contains("is too full"));
    }

    #[test]
    fn the_kubelets_flag_becomes_its_setting() {
        let signals = eviction_signals("memory.available<1Gi,nodefs.available<5%");
        assert_eq!(signals, json!({"memory.available": "1Gi", "nodefs.available": "5%"}));
        assert_eq!(eviction_signals(""), json!({}));
    }
}
