//! The host paths that a static pod mounts.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use config::{ClusterConfiguration, ExternalEtcd, HostPathMount};
use serde_json::{Value, json};

use super::Component;
use crate::{HostFacts, paths};

/// Volumes by name. A later one replaces an earlier one of its name.
#[derive(Default)]
pub struct Volumes(BTreeMap<String, HostPathMount>);

impl Volumes {
    /// The cluster's PKI and the CAs that the host trusts.
    pub fn with_certificates(cluster: &ClusterConfiguration, host: &HostFacts) -> Self {
        let mut volumes = Self::default();
        volumes.read_only_dir("k8s-certs", &cluster.certificates_dir);
        volumes.read_only_dir("ca-certs", paths::SYSTEM_CA_DIR);
        for dir in &host.extra_ca_dirs {
            volumes.read_only_dir(&dir.trim_start_matches('/').replace('/', "-"), dir);
        }
        volumes
    }

    /// The directories of an external etcd's files, leaving out any that lies in another mount.
    pub fn add_external_etcd(&mut self, etcd: &ExternalEtcd, cluster: &ClusterConfiguration) {
        let files = [&etcd.ca_file, &etcd.cert_file, &etcd.key_file].into_iter().filter(|file| !file.is_empty());
        let dirs: BTreeSet<String> = files.map(|file| paths::join(file, "..")).collect();
        let mounted = paths::EXTRA_CA_DIRS.into_iter().chain([paths::SYSTEM_CA_DIR, &cluster.certificates_dir]);
        let needed = dirs.iter().filter(|dir| {
            let others = dirs.iter().filter(|other| other != dir).map(String::as_str);
            !mounted.clone().chain(others).any(|parent| Path::new(dir).starts_with(parent))
        });
        for (index, dir) in needed.enumerate() {
            self.read_only_dir(&format!("etcd-certs-{index}"), dir);
        }
    }

    pub fn add_kubeconfig(&mut self, path: &str) {
        self.add("kubeconfig", path, "FileOrCreate", true);
    }

    pub fn writable_dir(&mut self, name: &str, path: &str) {
        self.add(name, path, "DirectoryOrCreate", false);
    }

    pub fn with_extra(mut self, extra: &[HostPathMount]) -> Self {
        self.0.extend(extra.iter().map(|volume| (volume.name.clone(), volume.clone())));
        self
    }

    /// The pod's `volumes`.
    pub fn host_paths(&self) -> Vec<Value> {
        let host_path = |volume: &HostPathMount| json!({"path": volume.host_path, "type": volume.path_type});
        self.0.values().map(|volume| json!({"name": volume.name, "hostPath": host_path(volume)})).collect()
    }

    /// The container's `volumeMounts`.
    pub fn mounts(&self, component: Component) -> Vec<Value> {
        let mount = |volume: &HostPathMount| {
            let mut mount = json!({"name": volume.name, "mountPath": volume.mount_path});
            if volume.read_only {
                mount["readOnly"] = true.into();
            }
            mount
        };
        let mut mounts: Vec<Value> = self.0.values().map(mount).collect();
        // JSON patches address mounts by position, and kubeadm has etcd's data ahead of its certificates.
        if component == Component::Etcd {
            mounts.reverse();
        }
        mounts
    }

    fn read_only_dir(&mut self, name: &str, path: &str) {
        self.add(name, path, "DirectoryOrCreate", true);
    }

    fn add(&mut self, name: &str, path: &str, path_type: &str, read_only: bool) {
        let (host_path, mount_path) = (path.to_owned(), path.to_owned());
        let volume = HostPathMount { name: name.into(), host_path, mount_path, read_only, path_type: path_type.into() };
        self.0.insert(name.into(), volume);
    }
}
