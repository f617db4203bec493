//! Restarting the components that still use a certificate which has been replaced on disk, by whomever.

use std::{convert::Infallible, time::Duration};

use config::Timeouts;
use jiff::Timestamp;
use node::{Result, lease::DisruptionLease, restart::Restarter};

use crate::{
    agent::{KUBECONFIG, context::Agent, metrics::RESTARTS},
    renewal::reload::{Restarted, Stale},
};

const LOOK_EVERY: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(3);
/// A file's mtime is set when it is written, a moment before it is renamed into place.
const OVERLAP: Duration = Duration::from_secs(30);

pub async fn run(agent: &Agent) -> Infallible {
    let mut settled = Timestamp::MIN;
    loop {
        let (start, mut pause) = (Timestamp::now(), LOOK_EVERY);
        if agent.settings().extras.renewal.enabled {
            match agent.outcome("restarts", round(agent, settled.min(start)).await) {
                Some(true) => settled = start.checked_sub(OVERLAP).unwrap_or(settled),
                _ => pause = RETRY,
            }
        }
        tokio::time::timeout(pause, agent.renewed.notified()).await.ok();
    }
}

/// Says whether every component now uses the files that were written after `since`.
async fn round(agent: &Agent, since: Timestamp) -> Result<bool> {
    let settings = agent.settings();
    let node = node::this_node::named(&settings.node_name, &settings.cri_socket);
    let mut stale = Stale::find(&node, &settings.pki(), since).await?;
    if stale.is_empty() {
        return Ok(true);
    }
    let (api, timeout) = (agent.api().await?, Timeouts::default().control_plane_component_health_check.as_std());
    let (restarter, skips_lease) = (Restarter { node: &node, api: &api, timeout, report: agent }, stale.has_expired());
    let mut work = async |lease: Option<&DisruptionLease<'_>>| {
        // Never wait for the host lock while holding the Lease: a command may hold the lock and wait for the Lease.
        let Some(_lock) = agent.try_lock()? else { return Ok(false) };
        let restarted = stale.restart(&restarter, lease, |restarted| tell(agent, restarted)).await;
        restarted.inspect_err(|failure| agent.tell_of_node(true, "RestartFailed", failure.to_string()))?;
        Ok(lease.is_some())
    };
    if skips_lease {
        return work(None).await;
    }
    let lease = DisruptionLease::acquire(&api, KUBECONFIG, &settings.node_name, timeout, agent).await?;
    lease.hold_during(work(Some(&lease))).await
}

fn tell(agent: &Agent, restarted: Restarted) {
    let message = match restarted {
        Restarted::Component(component) => {
            agent.metrics.count(&RESTARTS, component.name());
            format!("{component} now uses its new certificate")
        }
        Restarted::Pod(name) => format!("{name} now mounts the renewed files"),
    };
    agent.tell_of_node(false, "ComponentRestarted", message);
}
