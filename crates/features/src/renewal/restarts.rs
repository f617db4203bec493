//! Restarting the components that still use a certificate which has been replaced on disk, by whomever.

use std::{convert::Infallible, time::Duration};

use config::Timeouts;
use jiff::Timestamp;
use node::{
    Result,
    engine::{HostFiles, Starts},
    lease::DisruptionLease,
    restart::Restarter,
};

use crate::{
    agent::{KUBECONFIG, context::Agent, metrics::RESTARTS},
    renewal::reload::{Restarted, Stale},
};

const LOOK_EVERY: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(3);

pub async fn run(agent: &Agent) -> Infallible {
    loop {
        let is_done =
            !agent.settings().extras.renewal.enabled || agent.outcome("restarts", round(agent).await) == Some(true);
        tokio::time::timeout(if is_done { LOOK_EVERY } else { RETRY }, agent.renewed.notified()).await.ok();
    }
}

/// Says whether every component now uses the files on disk.
async fn round(agent: &Agent) -> Result<bool> {
    let settings = agent.settings();
    let node = node::this_node::named(&settings.node_name, &settings.cri_socket);
    let mut stale = Stale::find(&node, &settings.pki(), Timestamp::MIN).await?;
    if stale.is_empty() {
        if stale.starts != Starts::load(&HostFiles)?
            && let Some(_lock) = agent.try_lock()?
        {
            stale.starts.store(&HostFiles);
        }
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
