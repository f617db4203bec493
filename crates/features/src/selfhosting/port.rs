//! Who has a component's port, as CRI tells it, and moving the port from one pod to the other.

use std::{collections::BTreeSet, time::Duration};

use host::{
    cri::{Container, ContainerState, Runtime},
    files,
};
use node::{Result, self_hosted::Record, watch::exit_reason};
use render::{
    objects::KUBE_SYSTEM,
    pods::Component,
    selfhosting::{CHECKPOINT_ANNOTATION, GATE, name},
};

/// A component closes its port at once when told to stop, and an API server then waits for watches that never end.
const GRACE: Duration = Duration::from_secs(1);

/// A component's containers at one moment, newest first.
pub struct ComponentContainers {
    /// Whether it has a manifest.
    pub has_manifest: bool,
    component: Component,
    /// The containers of DaemonSet pods whose sandbox is up, which leaves out deleted pods and an earlier boot's.
    hosted: Vec<Container>,
    statics: Vec<Container>,
}

impl ComponentContainers {
    /// Lists the component's containers through CRI.
    pub async fn take(runtime: &Runtime, component: Component) -> Result<Self> {
        let has_manifest = files::exists(component.manifest_path())?;
        let (hosted_prefix, static_prefix) = (name(component) + "-", component.pod_name(""));
        let sandboxes = runtime.pod_sandboxes().await?;
        let own = sandboxes.iter().filter(|pod| {
            pod.namespace == KUBE_SYSTEM
                && pod.name.starts_with(if pod.is_static() { &static_prefix } else { &hosted_prefix })
        });
        let mut containers = Vec::new();
        for pod in own.map(|pod| &pod.name).collect::<BTreeSet<_>>() {
            containers.extend(runtime.pod_containers(KUBE_SYSTEM, pod).await?);
        }
        containers.retain(|container| container.pod.ready || container.state == ContainerState::Running);
        containers.sort_by_key(|container| std::cmp::Reverse(container.created_at));
        let (statics, hosted) = containers.into_iter().partition(|container| container.pod.is_static());
        Ok(Self { has_manifest, component, hosted, statics })
    }

    /// Every run of the component in the DaemonSet's pods.
    pub fn runs(&self) -> impl Iterator<Item = &Container> {
        self.hosted.iter().filter(|container| container.name == self.component.name())
    }

    /// Every run of the component in static pods.
    pub fn static_runs(&self) -> impl Iterator<Item = &Container> {
        self.statics.iter().filter(|container| container.name == self.component.name())
    }

    /// The component, if it runs in a pod of the DaemonSet.
    pub fn parent(&self) -> Option<&Container> {
        self.runs().find(is_running)
    }

    /// The gate, if a pod waits at it.
    pub fn gate(&self) -> Option<&Container> {
        self.hosted.iter().filter(|container| container.name == GATE).find(is_running)
    }

    /// The component, if it runs in a static pod.
    pub fn stand_in(&self) -> Option<&Container> {
        self.stand_ins().next()
    }

    /// The component, wherever it runs.
    pub fn running(&self) -> Option<&Container> {
        self.parent().or(self.stand_in())
    }

    /// Gives the port to a static pod, and sends the DaemonSet's back to its gate.
    pub async fn fall_back(&self, runtime: &Runtime, record: &Record) -> Result {
        // The manifest first: if it cannot be written, whatever runs is left running. The kubelet takes longer to start
        // a container than one takes to close its port.
        if !self.has_manifest || record.leaving {
            record.write_manifest()?;
        }
        self.send_back(runtime).await
    }

    /// Sends the DaemonSet's pod back to its gate, if it has got past that.
    pub async fn send_back(&self, runtime: &Runtime) -> Result {
        let Some(last) = self.parent().or(self.runs().next()) else { return Ok(()) };
        match self.hosted.iter().any(|container| container.name == GATE && container.pod.id == last.pod.id) {
            true => start_over(runtime, last).await,
            // Someone has edited the gate out, so only the kubelet's back-off keeps this pod off the port.
            false => Ok(runtime.stop_container(&last.id, GRACE).await?),
        }
    }

    /// Takes the port from the static pod.
    pub async fn withdraw(&self, runtime: &Runtime) -> Result {
        files::remove(self.component.manifest_path())?;
        for container in self.stand_ins() {
            runtime.stop_container(&container.id, GRACE).await?;
        }
        Ok(())
    }

    /// Stops checkpoints whose manifest has been replaced, which a kubelet that has no API server leaves running.
    pub async fn stop_checkpoints(&self, runtime: &Runtime) -> Result {
        for container in self.stand_ins().filter(|one| one.pod.annotations.contains_key(CHECKPOINT_ANNOTATION)) {
            runtime.stop_container(&container.id, GRACE).await?;
        }
        Ok(())
    }

    /// Lets the waiting pod start by stopping its gate: the pause program exits with 0 on SIGTERM.
    pub async fn open_gate(&self, runtime: &Runtime) -> Result {
        match self.gate() {
            Some(gate) => Ok(runtime.stop_container(&gate.id, GRACE).await?),
            None => Ok(()),
        }
    }

    fn stand_ins(&self) -> impl Iterator<Item = &Container> {
        self.static_runs().filter(is_running)
    }
}

/// What the log of a container that has failed says of the cause.
pub fn exit_summary(container: &Container) -> String {
    format!("its log ends: {}", exit_reason(container).unwrap_or_else(|| "(empty)".to_owned()))
}

/// With its sandbox stopped and empty, the kubelet starts a pod from its first init container, and with no back-off.
pub(super) async fn start_over(runtime: &Runtime, container: &Container) -> Result {
    runtime.stop_container(&container.id, GRACE).await?;
    Ok(runtime.empty_pod_sandbox(&container.pod).await?)
}

fn is_running(container: &&Container) -> bool {
    container.state == ContainerState::Running
}
