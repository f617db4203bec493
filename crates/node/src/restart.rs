//! Restarting and replacing control-plane components.

mod drain;
mod swap;

use std::time::Duration;

use cluster::Api;
use host::cri::{Container, ContainerState, Runtime};
use jiff::{SignedDuration, Timestamp};
use render::{Node, objects::KUBE_SYSTEM, pods::Component};

use crate::{Failure, Report, Result, manifest::Manifest, watch::Watch};

pub(crate) use swap::Stopped;

/// A pod's default, and long enough for an API server to finish its requests.
const GRACE: Duration = Duration::from_secs(30);
/// The kubelet may delay the restart of a container that it has started within this time.
const BACK_OFF_MEMORY: SignedDuration = SignedDuration::from_mins(11);

/// Restarts the components of one node. The caller holds the host's lock and, where there is an API, the disruption Lease.
pub struct Restarter<'a> {
    /// This node.
    pub node: &'a Node,
    /// A client for this node's own API server.
    pub api: &'a Api,
    /// How long a component may take to become ready.
    pub timeout: Duration,
    /// Where progress is reported.
    pub report: &'a dyn Report,
}

impl Restarter<'_> {
    /// Stops a component, and returns once the container that the kubelet starts in its place is ready.
    pub async fn restart(&self, component: Component) -> Result {
        let runtime = self.runtime()?;
        if let Some(old) = running(&runtime, self.node, component).await? {
            self.spare_virtual_ip(component).await;
            runtime.stop_container(&old.id, GRACE).await?;
            // Emptying the sandbox avoids the kubelet's back-off, but loses the exited container. Do so only if needed.
            if Timestamp::now().duration_since(old.created_at) < BACK_OFF_MEMORY {
                runtime.empty_pod_sandbox(&old.pod).await?;
            }
        }
        self.until_ready(component).await
    }

    /// This node's container runtime. If that is restarting, its calls wait for it.
    pub fn runtime(&self) -> Result<Runtime> {
        Ok(Runtime::connect_lazily(&self.node.cri_socket)?)
    }

    async fn spare_virtual_ip(&self, component: Component) {
        if matches!(component, Component::Etcd | Component::ApiServer) {
            crate::virtual_ip::hand_over().await;
        }
    }

    async fn until_ready(&self, component: Component) -> Result {
        present(component)?;
        let mut watch = Watch::begin(self.node, &[component], &|_, _| None)?;
        watch.until_ready(&[component], self.api, self.timeout, self.report).await
    }
}

fn present(component: Component) -> Result<Manifest> {
    Manifest::read(component)?.ok_or_else(|| Failure::new(format!("there is no {}", component.manifest_path())))
}

/// The running container of a component's static pod.
pub async fn running(runtime: &Runtime, node: &Node, component: Component) -> Result<Option<Container>> {
    let containers = runtime.pod_containers(KUBE_SYSTEM, &component.pod_name(&node.registered_name())).await?;
    Ok(containers.into_iter().find(|found| found.name == component.name() && found.state == ContainerState::Running))
}
