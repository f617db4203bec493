//! Running one command from an image, with no kubelet.

use std::path::Path;
use std::time::Duration;

use k8s_cri::v1;

use super::{Container, ContainerState, Runtime, calls::within, image_spec};
use crate::{Error, Result};

/// A sandbox's start includes pulling the pause image.
const START_TIMEOUT: Duration = Duration::from_mins(4);
const NAMESPACE: &str = "kubewright";

/// A command, and what it gets to see of the host.
pub struct Job<'a> {
    /// The name of its pod and container. An earlier job of this name is removed.
    pub name: &'a str,
    /// An image that the runtime has.
    pub image: &'a str,
    /// The program and its arguments.
    pub command: &'a [String],
    /// A directory that it can write at the same path. Its log goes there too.
    pub directory: &'a Path,
    /// Whether the runtime leaves cgroups to systemd.
    pub systemd_cgroups: bool,
}

impl Runtime {
    /// Runs a job to its end, whatever its exit code. Stop the kubelet first: it kills pods that it does not know.
    pub async fn run_job(&self, job: &Job<'_>) -> Result<Container> {
        self.remove_job(job.name).await?;
        let ended = self.start_and_wait(job).await;
        let removed = self.remove_job(job.name).await;
        ended.and_then(|container| removed.map(|()| container))
    }

    async fn remove_job(&self, name: &str) -> Result<()> {
        for pod in self.pod_sandboxes().await?.iter().filter(|pod| pod.namespace == NAMESPACE && pod.name == name) {
            self.remove_pod_sandbox(pod).await?;
        }
        Ok(())
    }

    async fn start_and_wait(&self, job: &Job<'_>) -> Result<Container> {
        let failed = || self.failed(format!("run {}", job.image));
        let (pod, container) = configs(job);
        let request = v1::RunPodSandboxRequest { config: Some(pod.clone()), ..Default::default() };
        let started = within(START_TIMEOUT, self.runtime().run_pod_sandbox(request)).await.map_err(failed())?;
        let request = v1::CreateContainerRequest {
            pod_sandbox_id: started.pod_sandbox_id,
            config: Some(container),
            sandbox_config: Some(pod),
        };
        let created = within(START_TIMEOUT, self.runtime().create_container(request)).await.map_err(failed())?;
        let request = v1::StartContainerRequest { container_id: created.container_id };
        within(START_TIMEOUT, self.runtime().start_container(request)).await.map_err(failed())?;
        loop {
            let Some(container) = self.pod_containers(NAMESPACE, job.name).await?.into_iter().next() else {
                let (endpoint, action) = (self.endpoint.clone(), format!("run {}", job.image));
                return Err(Error::Cri { endpoint, action, detail: "something removed its container".into() });
            };
            if container.state == ContainerState::Exited {
                return Ok(container);
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

fn configs(job: &Job<'_>) -> (v1::PodSandboxConfig, v1::ContainerConfig) {
    let (name, directory) = (job.name.to_owned(), job.directory.to_string_lossy().into_owned());
    let labels = [("io.kubernetes.pod.namespace", NAMESPACE), ("io.kubernetes.pod.name", job.name)];
    let labels = || labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
    // The host's network needs no plugin.
    let namespaces = || {
        let (network, pid) = (v1::NamespaceMode::Node.into(), v1::NamespaceMode::Container.into());
        Some(v1::NamespaceOption { network, pid, ..Default::default() })
    };
    let pod = v1::PodSandboxConfig {
        metadata: Some(v1::PodSandboxMetadata {
            name: name.clone(),
            uid: name.clone(),
            namespace: NAMESPACE.to_owned(),
            attempt: 0,
        }),
        log_directory: directory.clone(),
        labels: labels(),
        linux: Some(v1::LinuxPodSandboxConfig {
            cgroup_parent: if job.systemd_cgroups { "system.slice".to_owned() } else { String::new() },
            security_context: Some(v1::LinuxSandboxSecurityContext {
                namespace_options: namespaces(),
                ..Default::default()
            }),
            ..Default::default()
        }),
        ..Default::default()
    };
    let container = v1::ContainerConfig {
        metadata: Some(v1::ContainerMetadata { name, attempt: 0 }),
        image: Some(image_spec(job.image)),
        command: job.command.to_vec(),
        mounts: vec![v1::Mount { container_path: directory.clone(), host_path: directory, ..Default::default() }],
        log_path: format!("{}.log", job.name),
        labels: labels(),
        linux: Some(v1::LinuxContainerConfig {
            security_context: Some(v1::LinuxContainerSecurityContext {
                namespace_options: namespaces(),
                ..Default::default()
            }),
            ..Default::default()
        }),
        ..Default::default()
    };
    (pod, container)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_names_its_image_as_cri_o_requires() {
        let image = "registry.k8s.io/etcd:3.6.5-0";
        let (_, container) =
            configs(&Job { name: "a", image, command: &[], directory: Path::new("/a"), systemd_cgroups: true });
        assert_eq!(container.image.map(|spec| spec.user_specified_image).as_deref(), Some(image));
    }
}
