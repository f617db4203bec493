//! Where etcd's data is on the host. etcd's flags name paths in the container, which the pod's mounts map to the host.

use std::path::Path;

use render::paths;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Failure, Result, manifest::Manifest};

/// The host's directories that an etcd member writes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Directories {
    /// `--data-dir`, which holds `member`.
    pub data: String,
    /// `--wal-dir`, if the write-ahead log is not in `member/wal`.
    pub wal: Option<String>,
}

impl Directories {
    /// Reads the directories from etcd's manifest. Fails if the manifest does not show where they are.
    pub fn of(etcd: &Manifest) -> Result<Self> {
        if etcd.flag("config-file").is_some() {
            return Err(Failure::new("etcd reads its settings from a --config-file, and ignores its manifest's flags"));
        }
        let find = |flag: &str| {
            let inside = etcd.flag(flag).filter(|path| !path.is_empty());
            let lost = |inside| Failure::new(format!("etcd's --{flag}, {inside}, is in none of its hostPath volumes"));
            inside.map(|inside| on_host(&etcd.pod, inside).ok_or_else(|| lost(inside))).transpose()
        };
        let data = find("data-dir")?.unwrap_or_else(|| Self::volume(etcd).to_owned());
        let wal = find("wal-dir")?.filter(|wal| *wal != paths::join(&data, "member/wal"));
        Ok(Self { data, wal })
    }

    /// The path of the `etcd-data` volume, which is the configuration's `dataDir`.
    pub fn volume(etcd: &Manifest) -> &str {
        etcd.host_path("etcd-data").unwrap_or(paths::ETCD_DATA_DIR)
    }
}

/// The host's path behind a path in a pod's first container. The innermost mount counts.
pub fn on_host(pod: &Value, inside: &str) -> Option<String> {
    let inside = paths::join(inside, "");
    let mounts = pod["spec"]["containers"][0]["volumeMounts"].as_array()?.iter();
    let holding =
        mounts.filter_map(|mount| Some((mount, Path::new(&inside).strip_prefix(mount["mountPath"].as_str()?).ok()?)));
    let (mount, rest) = holding.min_by_key(|(_, rest)| rest.components().count())?;
    let volume = pod["spec"]["volumes"].as_array()?.iter().find(|volume| volume["name"] == mount["name"])?;
    let root = paths::join(volume["hostPath"]["path"].as_str()?, mount["subPath"].as_str().unwrap_or_default());
    Some(paths::join(&root, rest.to_str()?))
}

#[cfg(test)]
mod tests {
    use render::pods::Component;
    use serde_json::json;

    use super::*;
    use crate::etcd::LocalEtcdMember;

    fn manifest(flags: &[&str]) -> Manifest {
        let pod = json!({"spec": {
            "containers": [{"command": flags, "volumeMounts": [
                {"name": "etcd-data", "mountPath": "/var/lib/etcd"},
                {"name": "fast", "mountPath": "/var/lib/etcd/fast", "subPath": "etcd"},
                {"name": "scratch", "mountPath": "/scratch"},
            ]}],
            "volumes": [
                {"name": "etcd-data", "hostPath": {"path": "/srv/etcd"}},
                {"name": "fast", "hostPath": {"path": "/mnt/nvme"}},
                {"name": "scratch", "emptyDir": {}},
            ],
        }});
        Manifest::of(Component::Etcd, &pod)
    }

    #[test]
    fn flags_are_followed_through_the_mounts() {
        for (flags, data, wal) in [
            (&["--data-dir=/var/lib/etcd"][..], "/srv/etcd", None),
            (&["-data-dir=/var/lib/etcd/a", "--wal-dir", "/var/lib/etcd/b"], "/srv/etcd/a", Some("/srv/etcd/b")),
            (&["--data-dir=/var/lib/etcd", "--data-dir=/var/lib/etcd/sub/"], "/srv/etcd/sub", None),
            (&["--data-dir=/var/lib/etcd", "--wal-dir=/var/lib/etcd/member/wal"], "/srv/etcd", None),
            (
                &["--data-dir=/var/lib/etcd", "--wal-dir=/var/lib/etcd/fast/wal"],
                "/srv/etcd",
                Some("/mnt/nvme/etcd/wal"),
            ),
        ] {
            let found = Directories::of(&manifest(flags)).unwrap();
            assert_eq!((found.data.as_str(), found.wal.as_deref()), (data, wal), "{flags:?}");
            assert_eq!(LocalEtcdMember::of(&manifest(flags)).data_dir, data);
        }
        let mut etcd = manifest(&[]);
        etcd.pod["spec"]["containers"][0]["env"] = json!([{"name": "ETCD_WAL_DIR", "value": "/var/lib/etcd/wal"}]);
        assert_eq!(Directories::of(&etcd).unwrap().wal.as_deref(), Some("/srv/etcd/wal"));
    }

    #[test]
    fn a_directory_that_is_not_on_the_host_is_an_error() {
        for flag in ["--data-dir=/var/lib/etcd2", "--data-dir=relative", "--wal-dir=/scratch/wal", "--config-file=/c"] {
            let name = flag.split_once('=').unwrap().0;
            assert!(Directories::of(&manifest(&[flag])).unwrap_err().to_string().contains(name), "{flag}");
        }
    }
}
