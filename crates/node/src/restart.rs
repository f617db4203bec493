//! Restarting and replacing control-plane components, and taking turns to do so.

mod change;
mod drain;
mod swap;

use std::time::Duration;

use cluster::{Api, Deadline, Lease, LeaseState};
use host::cri::{Container, ContainerState, Runtime};
use jiff::{SignedDuration, Timestamp};
use render::{
    Node,
    objects::{DISRUPTION_LEASE, KUBE_SYSTEM},
    pods::Component,
};

use crate::{
    Delays, Failure, Report, Result,
    manifest::Manifest,
    watch::{Blame, Watch},
};

pub use change::{Step, forget_change};

/// A pod's default, and long enough for an API server to finish its requests.
const GRACE: Duration = Duration::from_secs(30);
/// The kubelet delays the restart of a container that it has restarted within this time.
const BACK_OFF_MEMORY: SignedDuration = SignedDuration::from_mins(11);

/// Restarts the components of one node. The caller holds the host's lock and, where there is an API, the [`acquire_lease`].
pub struct Restarter<'a> {
    /// This node.
    pub node: &'a Node,
    /// A client for this node's own API server.
    pub api: &'a Api,
    /// How long a component may take to become ready.
    pub timeout: Duration,
    /// Whom to tell.
    pub report: &'a dyn Report,
}

impl Restarter<'_> {
    /// Stops a component, and returns once the container that the kubelet starts in its place is ready.
    pub async fn restart(&self, component: Component) -> Result {
        let runtime = Runtime::connect(&self.node.cri_socket).await?;
        if let Some(old) = running(&runtime, self.node, component).await? {
            runtime.stop_container(&old.id, GRACE).await?;
            // The kubelet's back-off goes by the exited container, so it is only worth losing that to avoid one.
            if old.attempt > 0 && Timestamp::now().duration_since(old.created_at) < BACK_OFF_MEMORY {
                runtime.remove_pod_sandbox(&old.pod).await?;
            }
        }
        self.until_ready(component, &|_, _| None).await
    }

    /// Restarts a component with another manifest. If it does not become ready with that, the old one is put back.
    pub async fn replace(&self, component: Component, manifest: &str) -> Result {
        let step = Step { component, manifest: Some(manifest.to_owned()), files: Vec::new(), prepare: &|| Ok(()) };
        self.change(&[step], &|_, _| None).await
    }

    async fn until_ready(&self, component: Component, blame: Blame<'_>) -> Result {
        present(component)?;
        let mut watch = Watch::begin(self.node, &[component], blame).await?;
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

/// Waits until no other node's control plane is being disturbed. Do the work within [`Lease::hold_during`].
pub async fn acquire_lease(api: &Api, holder: &str, timeout: Duration, report: &dyn Report) -> Result<Lease> {
    let (mut lease, deadline) = (Lease::new(api, DISRUPTION_LEASE, holder), Deadline::after(timeout));
    let delays = Delays::new(report);
    loop {
        let other = match lease.try_take().await {
            Ok(LeaseState::Theirs(other)) => other,
            Ok(LeaseState::Ours) => return Ok(lease),
            // Nobody can take or renew the Lease then, and the restart may be what raises the quota.
            Err(error) if error.is_etcd_full() => {
                report.warn(&format!(
                    "[restart] WARNING: etcd is full, so {DISRUPTION_LEASE} cannot be taken: change one node at a time"
                ));
                return Ok(lease);
            }
            Err(error) => return Err(error.into()),
        };
        if deadline.passed() {
            return Err(Failure::new(format!("{other} still holds the Lease {DISRUPTION_LEASE} after {timeout:?}")));
        }
        delays.note(format!("[restart] Waiting for {other} to finish"));
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}
