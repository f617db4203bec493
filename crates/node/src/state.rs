//! kubewright's own files on a host: JSON, readable by root alone, each with a format version.

use std::path::{Path, PathBuf};

use render::objects::FORMAT_VERSION;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{Failure, Result};

/// The directory that holds most of them. `kubeadm reset` leaves it alone.
pub const DIR: &str = "/var/lib/kubewright";
/// The directory for files that must not outlive the node. Every `reset`, kubeadm's too, empties its parent.
pub const NODE_DIR: &str = "/var/lib/kubelet/kubewright";

/// Reads the file `name`, if it exists.
pub fn load<T: DeserializeOwned>(name: &str) -> Result<Option<T>> {
    load_from(&path(name))
}

/// [`load`] for a file outside [`DIR`].
pub fn load_from<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    host::files::read_optional(path)?.map(|bytes| decode(path, &bytes)).transpose()
}

/// Reads a file that can be made again. A damaged one counts as missing, but a newer format is still refused.
pub fn load_cache<T: DeserializeOwned>(name: &str) -> Result<Option<T>> {
    let path = path(name);
    host::files::read_optional(&path)?.map_or(Ok(None), |bytes| decode_cache(&path, &bytes))
}

/// Writes the file `name`.
pub fn store(name: &str, content: &impl Serialize) -> Result {
    host::files::make_dir(DIR, 0o700)?;
    store_at(&path(name), content)
}

/// [`store`] for a file outside [`DIR`].
pub fn store_at(path: &Path, content: &impl Serialize) -> Result {
    host::files::write(path, encode(content)?, 0o600)?;
    Ok(())
}

/// Makes [`NODE_DIR`], and the kubelet's directory with kubeadm's mode.
pub fn make_node_dir() -> Result {
    [render::paths::KUBELET_DIR, NODE_DIR]
        .into_iter()
        .try_for_each(|dir| Ok(host::files::make_dir(dir, 0o700).map(drop)?))
}

/// Removes the file `name`, if it exists.
pub fn remove(name: &str) -> Result {
    host::files::remove(path(name))?;
    Ok(())
}

fn path(name: &str) -> PathBuf {
    Path::new(DIR).join(name)
}

/// The text of a state file.
pub fn encode(content: &impl Serialize) -> Result<String> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Versioned<T> {
        format_version: u64,
        #[serde(flatten)]
        content: T,
    }
    Ok(serde_json::to_string_pretty(&Versioned { format_version: FORMAT_VERSION, content })? + "\n")
}

/// Reads the text of a state file. `path` names it in errors.
pub fn decode<T: DeserializeOwned>(path: &Path, bytes: &[u8]) -> Result<T> {
    // serde's own message may quote a value, and the journal holds secrets.
    let damaged = |error: serde_json::Error| {
        let otherwise = ", or move it away to have this node treated as one that kubeadm made";
        Failure::new(format!("{} is damaged at line {}", path.display(), error.line())).line(format!(
            "restore it from a backup{}",
            if path.starts_with(DIR) || path.starts_with(NODE_DIR) { otherwise } else { "" }
        ))
    };
    let value: Value = serde_json::from_slice(bytes).map_err(damaged)?;
    match value["formatVersion"].as_u64() {
        Some(version) if version > FORMAT_VERSION => {
            Err(Failure::new(format!("{} has format {version}, from a newer kubewright", path.display()))
                .line(format!("this release reads formats up to {FORMAT_VERSION}; use the newer one")))
        }
        _ => serde_json::from_slice(bytes).map_err(damaged),
    }
}

pub(crate) fn decode_cache<T: DeserializeOwned>(path: &Path, bytes: &[u8]) -> Result<Option<T>> {
    if serde_json::from_slice::<Value>(bytes).is_ok() {
        decode::<serde::de::IgnoredAny>(path, bytes)?;
    }
    Ok(serde_json::from_slice(bytes).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, serde::Deserialize)]
    struct Sample {
        count: u8,
    }

    #[test]
    fn a_damaged_cache_is_missing_and_a_newer_one_is_not() {
        let read = |text: &str| decode_cache::<Sample>(Path::new("/x.json"), text.as_bytes());
        assert_eq!(read(r#"{"formatVersion": 1, "count": 3}"#), Ok(Some(Sample { count: 3 })));
        assert!(read(r#"{"formatVersion": 2, "count": 3}"#).is_err());
        for damaged in ["", "{", "{}", "[]", r#"{"formatVersion": 1, "count": "x"}"#] {
            assert_eq!(read(damaged), Ok(None), "{damaged}");
        }
    }

    #[test]
    fn reads_its_own_format_and_explains_any_other() {
        let read = |text: &str| decode::<Sample>(Path::new("/x.json"), text.as_bytes()).map_err(|e| e.to_string());
        assert_eq!(read(&encode(&Sample { count: 3 }).unwrap()), Ok(Sample { count: 3 }));
        assert!(read(r#"{"formatVersion": 2, "count": 3}"#).unwrap_err().contains("newer kubewright"));
        for damaged in ["", "{", r#"{"formatVersion": 1, "count": "s3cret"}"#] {
            let message = read(damaged).unwrap_err();
            assert!(message.starts_with("/x.json is damaged") && !message.contains("s3cret"), "{message}");
        }
    }
}
