//! Restarting other static pods, such as kube-vip, that mount a renewed certificate or kubeconfig.
//!
//! A renewal replaces the file, so a mount of it keeps the old one. Many programs also read it only once.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use cluster::Deadline;
use host::{
    cri::{Container, ContainerState, Runtime},
    files,
};
use jiff::Timestamp;
use node::{
    Failure, Result,
    engine::{Files, HostFiles, Instance, Starts},
    lease::DisruptionLease,
    pki::Pki,
    restart::Restarter,
};
use render::{Node, certificates, kubeconfig::Identity, paths::MANIFESTS_DIR, pods::Component};
use serde_json::Value;

/// A pod's default.
const GRACE: Duration = Duration::from_secs(30);

/// A running container that was started before a file which it mounts was renewed.
pub struct StaleMount {
    container: Container,
    file: String,
}

impl StaleMount {
    /// Finds them on this host. Files older than `since` are left out.
    pub async fn find(node: &Node, pki: &Pki, starts: &mut Starts, since: Timestamp) -> Result<Vec<Self>> {
        let mut found = Vec::new();
        for pod in other_static_pods()? {
            let text = |field: &str| pod["metadata"][field].as_str().filter(|text| !text.is_empty());
            let name = format!("{}-{}", text("name").unwrap_or_default(), node.registered_name());
            let (namespace, runtime) =
                (text("namespace").unwrap_or("default"), Runtime::connect(&node.cri_socket).await?);
            let containers = runtime.pod_containers(namespace, &name).await?;
            for container in containers.into_iter().filter(|it| it.state == ContainerState::Running) {
                let (program, instance) =
                    (format!("{namespace}/{name}/{}", container.name), Instance::from(&container));
                let has_changed = |path: &String| {
                    // Renewal reports a file that cannot be read.
                    let file = HostFiles.read(path).ok().flatten().filter(|file| file.changed >= since);
                    file.is_some_and(|file| starts.has_changed(&program, &instance, path, &file, Timestamp::now()))
                };
                let mounted = renewable_files(pki).filter(|file| mounts(&pod, &container.name, file));
                let file = mounted.map(|file| file.display().to_string()).find(has_changed);
                found.extend(file.map(|file| Self { container, file }));
            }
        }
        Ok(found)
    }

    /// The name of its pod.
    pub fn pod(&self) -> &str {
        &self.container.pod.name
    }

    /// Stops the container, and returns once the kubelet runs another in its place.
    pub(super) async fn restart(&self, restarter: &Restarter<'_>, lease: &DisruptionLease<'_>) -> Result {
        let Restarter { timeout, report, .. } = *restarter;
        lease.confirm().await?;
        let (old, runtime) = (&self.container, restarter.runtime()?);
        report.say(&format!("[certs] Restarting {}, which mounts {}", self.pod(), self.file));
        runtime.stop_container(&old.id, GRACE).await?;
        let is_new = |new: &Container| new.name == old.name && new.id != old.id && new.state == ContainerState::Running;
        let deadline = Deadline::after(timeout);
        while !runtime.pod_containers(&old.pod.namespace, self.pod()).await?.iter().any(is_new) {
            if !deadline.pause().await {
                return Err(Failure::new(format!("{} has not started again after {timeout:?}", self.pod()))
                    .line(format!("see 'kubectl -n {} describe pod {}'", old.pod.namespace, self.pod())));
            }
        }
        Ok(())
    }
}

fn renewable_files(pki: &Pki) -> impl Iterator<Item = PathBuf> {
    let leaves = certificates::ALL.into_iter().filter(|entry| entry.issuer.is_some());
    let kubeconfigs = Identity::ALL.into_iter().filter(|identity| *identity != Identity::Kubelet);
    let pairs = leaves.flat_map(|entry| [pki.cert_path(entry), pki.key_path(entry)]);
    pairs.chain(kubeconfigs.map(|identity| pki.kubeconfig_path(identity)))
}

/// The other static pods that may be restarted. Like the kubelet, this skips dotfiles and files that do not parse.
fn other_static_pods() -> Result<Vec<Value>> {
    let mut paths = files::list(MANIFESTS_DIR)?;
    paths.retain(|path| path.is_file() && path.file_name().is_some_and(|it| !it.as_encoded_bytes().starts_with(b".")));
    let read = |path| config::yaml::from_slice(&files::read_limited(path, config::yaml::MAX_BYTES as u64).ok()?).ok();
    Ok(paths.iter().filter_map(read).filter(may_restart).collect())
}

/// The control plane's own components are restarted with more care, and some pods would not come back.
fn may_restart(pod: &Value) -> bool {
    let name = pod["metadata"]["name"].as_str().unwrap_or_default();
    let is_ours = |one: &Component| name == one.name() || name.starts_with(&format!("{one}-checkpoint-"));
    !Component::ALL.iter().any(is_ours) && pod["spec"]["restartPolicy"].as_str().is_none_or(|it| it == "Always")
}

/// Whether a container mounts `file` or a directory above it. A mount of `/` or `/etc` is there for something else.
fn mounts(pod: &Value, container: &str, file: &Path) -> bool {
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default().into_iter();
    let host_path = |mount: Value| {
        let volume = items(&pod["spec"]["volumes"]).find(|volume| volume["name"] == mount["name"])?;
        Some(Path::new(volume["hostPath"]["path"].as_str()?).join(mount["subPath"].as_str().unwrap_or_default()))
    };
    let own = items(&pod["spec"]["containers"]).filter(|found| found["name"] == container);
    let mut mounted = own.flat_map(|found| items(&found["volumeMounts"])).filter_map(host_path);
    mounted.any(|path| file.starts_with(&path) && !Path::new("/etc").starts_with(&path))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_container_is_stale_only_if_it_mounts_the_file() {
        for (path, sub_path, expected) in [
            ("/etc/kubernetes/admin.conf", None, true),
            ("/etc/kubernetes/", None, true),
            ("/etc", Some("kubernetes/admin.conf"), true),
            ("/etc/kubernetes", Some("pki"), false),
            ("/etc/kubernetes/admin", None, false),
            ("/etc", None, false),
            ("/", None, false),
        ] {
            let pod = json!({"spec": {
                "containers": [{"name": "vip", "volumeMounts": [{"name": "v", "subPath": sub_path}]}, {"name": "other"}],
                "volumes": [{"name": "v", "hostPath": {"path": path}}],
            }});
            let found = ["vip", "other"].map(|name| mounts(&pod, name, Path::new("/etc/kubernetes/admin.conf")));
            assert_eq!(found, [expected, false], "{path} {sub_path:?}");
        }
    }

    #[test]
    fn the_control_plane_and_pods_that_run_once_are_left_alone() {
        for (name, policy, expected) in [
            ("kube-vip", None, true),
            ("etcd-backup", Some("Always"), true),
            ("etcd-backup", Some("Never"), false),
            ("etcd", None, false),
            ("kube-apiserver-checkpoint-1a2b3", None, false),
        ] {
            assert_eq!(may_restart(&json!({"metadata": {"name": name}, "spec": {"restartPolicy": policy}})), expected);
        }
    }
}
