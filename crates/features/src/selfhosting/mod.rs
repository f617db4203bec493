//! A control plane whose components are the pods of DaemonSets: their records, their ports and their objects.
//!
//! One rule keeps two programs from racing for a port. While a component has a manifest, that static pod has the port
//! and the DaemonSet's pod waits at its gate, an init container. The agent moves between the two states, and commands
//! change the record that the agent follows. Both do so under [`lock`].

mod checkpoint;
pub(crate) mod checkpointer;
pub mod objects;
mod port;
pub mod rollout;

use std::time::Duration;

use cluster::{Api, Deadline};
use host::{
    cri::Runtime,
    lock::{Attempt, Lock},
};
use node::{Failure, Result, manifest::Manifest, probe::Probe, self_hosted::Record};
use render::pods::Component;

pub use checkpoint::{Capture, secret_is_stale};
pub use port::{ComponentContainers, exit_summary};

/// Not the host's lock, which a command holds while it waits for the agent.
const LOCK: &str = "/run/kubewright-checkpoints.lock";

/// Whether any of this host's components is self-hosted, or on its way there or back.
pub fn is_self_hosted() -> bool {
    Component::KUBERNETES.into_iter().any(Record::exists)
}

/// Keeps others from changing records and manifests. It is held for seconds at most.
pub async fn lock() -> Result<Lock> {
    let deadline = Deadline::after(Duration::from_secs(120));
    loop {
        match host::lock::try_acquire(LOCK)? {
            Attempt::Acquired(lock) => return Ok(lock),
            Attempt::Held { .. } if deadline.pause().await => {}
            Attempt::Held { .. } => {
                return Err(Failure::new(format!("another process keeps holding {LOCK}"))
                    .line("if it is the agent, 'systemctl restart kubewright-agent' frees it"));
            }
        }
    }
}

/// Asks whichever container has a component's port whether it is ready. `api` is for this host's API server.
pub async fn ask_ready(manifest: &Manifest, api: &Api) -> Result {
    match Probe::of(manifest, api).await? {
        // A busy host misses a probe's short timeout now and then, which must not look like flapping.
        Some(probe) if probe.ask().await.is_err() => Ok(probe.ask().await?),
        _ => Ok(()),
    }
}

/// Has a self-hosted component start again with the host's present files, and returns once it is ready.
pub async fn restart(runtime: &Runtime, component: Component, api: &Api, timeout: Duration) -> Result {
    let old = {
        let (_lock, containers) = (lock().await?, ComponentContainers::take(runtime, component).await?);
        if let Some(record) = Record::load(component)? {
            // If this fails, the agent finds the Secret stale and starts the checkpoint, which reads the host's files.
            objects::publish(&api.with_timeout(Duration::from_secs(3)), &record.origin).await.ok();
        }
        if let Some(old) = containers.running() {
            port::start_over(runtime, old).await?;
        }
        containers.running().map(|old| old.id.clone())
    };
    let ready = async || {
        let containers = ComponentContainers::take(runtime, component).await?;
        let new = containers.running().filter(|new| Some(&new.id) != old.as_ref());
        match (new, Manifest::read(component)?) {
            (Some(_), Some(manifest)) => ask_ready(&manifest, api).await,
            _ => Err(Failure::new("its container is not running")),
        }
    };
    Deadline::after(timeout).retry(ready, |_| true).await.map_err(|obstacle| {
        Failure::new(format!("{component} was not ready after {timeout:?}"))
            .line(obstacle)
            .line("see 'kubewright selfhosting status'")
    })
}
