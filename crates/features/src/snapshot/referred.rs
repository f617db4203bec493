//! Finding the files without which etcd's data is of no use: the PKI, and whatever the control plane mounts.

use std::{
    collections::BTreeSet,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use config::ClusterConfiguration;
use host::files;
use node::{Result, manifest::Manifest, self_hosted::Record};
use render::{
    Node,
    kubeconfig::Identity,
    paths,
    pods::{Component, ManifestInputs},
};
use serde_json::Value;

use super::{SavedFile, SavedFiles, archive};

type PathAndMode = (PathBuf, u32);

/// The files for a snapshot, and what had to be left out, with the reason.
#[derive(Default)]
pub struct Gathered {
    pub files: SavedFiles,
    pub left_out: Vec<String>,
}

pub fn gather(cluster: &ClusterConfiguration, node: &Node) -> Result<Gathered> {
    let mut own: Vec<PathBuf> = vec![cluster.certificates_dir.as_str().into()];
    own.extend(Identity::ALL.map(|identity| identity.path().into()));
    own.extend([paths::KUBELET_CONFIG, paths::KUBELET_FLAGS_ENV].map(Into::into));
    let mut read = BTreeSet::new();
    for component in Component::ALL {
        own.push(component.manifest_path().into());
        match Manifest::read(component)? {
            Some(manifest) => read.extend(read_by(&manifest.pod)),
            None if component == Component::Etcd => {}
            None => {
                read.extend(read_by(&render::pods::manifest(component, cluster, node, &ManifestInputs::default())?))
            }
        }
    }
    // Mounted directories go last, so they are what is left out if not everything fits.
    let (directories, named): (Vec<_>, Vec<_>) = read.into_iter().partition(|path| path.is_dir());
    let mut gathered = Gathered::of([own, named, directories].concat(), archive::MAX_FILES)?;
    // A new host starts with static pods, and needs what was edited in the DaemonSets.
    for component in Component::KUBERNETES {
        if let Some(record) = Record::load(component)? {
            let content = config::yaml::to_string(&record.manifest().pod).into_bytes();
            gathered.files.insert(component.manifest_path(), SavedFile { mode: files::PRIVATE, content });
        }
    }
    Ok(gathered)
}

impl Gathered {
    /// Takes each of `roots` whole, in this order, as long as it fits into what is left of `budget` bytes.
    fn of(roots: Vec<PathBuf>, mut budget: u64) -> Result<Self> {
        let mut gathered = Self::default();
        for root in roots {
            let Some((found, left)) = gathered.files_under(&root, budget)? else {
                let limit = archive::MAX_FILES >> 20;
                gathered.left_out.push(format!("{}, as a snapshot holds at most {limit} MiB of files", root.display()));
                continue;
            };
            budget = left;
            for (path, mode) in found {
                match (path.to_str(), files::read_optional(&path)?) {
                    (Some(name), Some(content)) => {
                        gathered.files.insert(paths::join(name, ""), SavedFile { mode, content });
                    }
                    (None, Some(_)) => gathered.left_out.push(format!("{}, as its name is not UTF-8", path.display())),
                    (_, None) => {}
                }
            }
        }
        Ok(gathered)
    }

    /// The regular files at or below `root` that are not taken yet, with their modes, and what they leave of `budget`.
    ///
    /// Symlinks are followed, except in a loop. A socket or a device has no content to save.
    fn files_under(&self, root: &Path, mut budget: u64) -> Result<Option<(Vec<PathAndMode>, u64)>> {
        let (mut found, mut pending) = (Vec::new(), vec![(root.to_owned(), Vec::new())]);
        while let Some((path, mut above)) = pending.pop() {
            let Ok(metadata) = path.metadata() else {
                // Denied permission is an error; a dangling symlink is not.
                if !path.is_symlink() {
                    files::exists(&path)?;
                }
                continue;
            };
            let identity = (metadata.dev(), metadata.ino());
            if above.contains(&identity) || path.to_str().is_some_and(|name| self.files.contains_key(name)) {
                continue;
            }
            let size = if metadata.is_file() { metadata.len() } else { 0 };
            let Some(left) = budget.checked_sub(archive::entry_size(&path, size)) else { return Ok(None) };
            budget = left;
            if metadata.is_dir() {
                above.push(identity);
                pending.extend(files::list(&path)?.into_iter().map(|entry| (entry, above.clone())));
            } else if metadata.is_file() {
                found.push((path, metadata.permissions().mode() & 0o777));
            }
        }
        Ok(Some((found, budget)))
    }
}

/// The host's paths that a pod reads: what it mounts read-only or as a file, and the files that its flags name.
///
/// A writable directory is not taken whole, as it holds logs or etcd's data.
fn read_by(pod: &Value) -> Vec<PathBuf> {
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let mut found = Vec::new();
    for container in list(&pod["spec"]["containers"]) {
        // A wrapper such as `env` takes variables, which may name files too.
        let variables = render::pods::words(&container).filter_map(|word| word.split_once('='));
        let variables = variables.filter(|(name, _)| !name.starts_with('-')).map(|(name, value)| (name.into(), value));
        let flags = variables.chain(render::pods::flags(&container));
        let inputs = flags.filter(|(flag, _)| !flag.ends_with("-dir") && !flag.contains("log-"));
        let named: Vec<_> = inputs.flat_map(|(_, value)| value.split([',', ':'])).map(Path::new).collect();
        for mount in list(&container["volumeMounts"]) {
            let volume = list(&pod["spec"]["volumes"]).into_iter().find(|volume| volume["name"] == mount["name"]);
            let volume = volume.map(|volume| volume["hostPath"].clone()).unwrap_or_default();
            let (Some(outside), Some(inside)) = (volume["path"].as_str(), mount["mountPath"].as_str()) else {
                continue;
            };
            let outside = paths::join(outside, mount["subPath"].as_str().unwrap_or_default());
            let is_the_systems = outside == paths::SYSTEM_CA_DIR || paths::EXTRA_CA_DIRS.contains(&outside.as_str());
            if mount["readOnly"] == true && !is_the_systems {
                found.push(outside.clone().into());
            }
            let below = named.iter().filter_map(|path| path.strip_prefix(inside).ok()?.to_str());
            found.extend(below.map(|rest| paths::join(&outside, rest).into()));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_reads_its_read_only_mounts_and_what_its_flags_name() {
        let mounts = [("/etc/ssl/certs", "/etc/ssl/certs", true), ("/srv/a", "/a", true), ("/srv/b", "/b", false)];
        let pod = json!({"spec": {
            "volumes": mounts.map(|(outside, name, _)| json!({"name": name, "hostPath": {"path": outside}})),
            "containers": [{
                "command": ["x", "--audit-log-path=/b/log", "--data-dir=/b", "--config", "/b/c.yaml", "--other=/bb/d"],
                "args": ["--tls-sni-cert-key=/b/e.crt,/b/e.key:name", "--oidc-ca-file=/etc/ssl/certs/own.pem"],
                "volumeMounts": mounts.map(|(_, name, only)| json!({"name": name, "mountPath": name, "readOnly": only})),
            }],
        }});
        let expected = ["/etc/ssl/certs/own.pem", "/srv/a", "/srv/b/c.yaml", "/srv/b/e.crt", "/srv/b/e.key"];
        assert_eq!(read_by(&pod), expected.map(PathBuf::from));
    }

    #[test]
    fn large_files_and_directories_are_taken_and_what_is_not_is_named() {
        let directory = tempfile::tempdir().unwrap();
        let [large, many] = ["large", "many"].map(|name| directory.path().join(name));
        std::fs::File::create(&large).unwrap().set_len(5 << 20).unwrap();
        files::make_dir(&many, 0o700).unwrap();
        (0..600).for_each(|name| drop(std::fs::File::create(many.join(name.to_string())).unwrap()));
        std::os::unix::fs::symlink(&many, many.join("circle")).unwrap();
        std::os::unix::fs::symlink("knot", many.join("knot")).unwrap();
        let _socket = std::os::unix::net::UnixListener::bind(many.join("kms.sock")).unwrap();

        let all = Gathered::of(vec![large.clone(), many.clone()], archive::MAX_FILES).unwrap();
        assert_eq!((all.files.len(), all.left_out), (601, vec![]));
        let some = Gathered::of(vec![large.clone(), many], 4 << 20).unwrap();
        assert_eq!(some.files.len(), 600);
        assert!(matches!(&some.left_out[..], [one] if one.starts_with(large.to_str().unwrap())), "{:?}", some.left_out);
    }
}
