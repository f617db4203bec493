//! Finding the files without which etcd's data is of no use: the PKI, and whatever the control plane mounts.

use std::{
    collections::BTreeSet,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use config::ClusterConfiguration;
use host::files;
use render::{
    Node,
    kubeconfig::Identity,
    paths,
    pods::{Component, Situation},
};
use serde_json::Value;

use super::{SavedFile, SavedFiles};
use crate::{Report, Result, pods::Manifest, selfhosting::Record};

const MAX_FILE: u64 = 4 << 20;
/// A folder with more is the system's or a program's, and no configuration.
const MAX_FILES_IN_FOLDER: usize = 500;

pub fn gather(cluster: &ClusterConfiguration, node: &Node, report: &dyn Report) -> Result<SavedFiles> {
    let mut wanted: BTreeSet<PathBuf> = Identity::ALL.map(|identity| identity.path().into()).into();
    wanted.extend([cluster.certificates_dir.as_str(), paths::KUBELET_CONFIG, paths::KUBELET_FLAGS_ENV].map(Into::into));
    for component in Component::ALL {
        wanted.insert(component.manifest_path().into());
        match Manifest::read(component)? {
            Some(manifest) => wanted.extend(read_by(&manifest.pod)),
            None if component == Component::Etcd => {}
            None => wanted.extend(read_by(&render::pods::manifest(component, cluster, node, &Situation::default())?)),
        }
    }
    let (mut saved, mut skipped) = (SavedFiles::new(), BTreeSet::new());
    for root in wanted {
        let Some(found) = files_under(&root)? else {
            skipped.insert(format!("{}, which has over {MAX_FILES_IN_FOLDER} files", root.display()));
            continue;
        };
        for (path, metadata) in found {
            match path.to_str() {
                Some(name) if metadata.is_file() && metadata.len() <= MAX_FILE => {
                    let file = SavedFile { mode: metadata.permissions().mode() & 0o777, content: files::read(&path)? };
                    saved.insert(paths::join(name, ""), file);
                }
                _ => drop(skipped.insert(format!("{}, which is no regular file of up to 4 MiB", path.display()))),
            }
        }
    }
    // A new host starts with static pods, and needs what was edited in the DaemonSets.
    for component in Component::KUBERNETES {
        if let Some(record) = Record::load(component)? {
            let content = config::yaml::to_string(&record.manifest().pod).into_bytes();
            saved.insert(component.manifest_path(), SavedFile { mode: files::PRIVATE, content });
        }
    }
    skipped.iter().for_each(|what| report.warn(&format!("[snapshot] Left out {what}")));
    Ok(saved)
}

/// The host's paths that a pod reads: what it mounts read-only or as a file, and the files that its flags name.
///
/// A writable folder is not taken whole, as it holds logs or etcd's data.
fn read_by(pod: &Value) -> Vec<PathBuf> {
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let mut found = Vec::new();
    for container in list(&pod["spec"]["containers"]) {
        let flags = render::pods::words(&container).filter_map(|word| word.split_once('='));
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

/// What is no folder at or below `root`, unless that is too much. Links are followed.
fn files_under(root: &Path) -> Result<Option<Vec<(PathBuf, std::fs::Metadata)>>> {
    let (mut found, mut pending, mut seen) = (Vec::new(), vec![root.to_owned()], 0);
    while let Some(path) = pending.pop() {
        seen += 1;
        match path.metadata() {
            _ if seen > MAX_FILES_IN_FOLDER => return Ok(None),
            Ok(metadata) if metadata.is_dir() => pending.extend(files::list(&path)?),
            Ok(metadata) => found.push((path, metadata)),
            Err(_) => drop(files::exists(&path)?),
        }
    }
    Ok(Some(found))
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
                "command": ["x", "--audit-log-path=/b/log", "--data-dir=/b", "--config=/b/c.yaml", "--other=/bb/d"],
                "args": ["--tls-sni-cert-key=/b/e.crt,/b/e.key:name", "--oidc-ca-file=/etc/ssl/certs/own.pem"],
                "volumeMounts": mounts.map(|(_, name, only)| json!({"name": name, "mountPath": name, "readOnly": only})),
            }],
        }});
        let expected = ["/etc/ssl/certs/own.pem", "/srv/a", "/srv/b/c.yaml", "/srv/b/e.crt", "/srv/b/e.key"];
        assert_eq!(read_by(&pod), expected.map(PathBuf::from));
    }
}
