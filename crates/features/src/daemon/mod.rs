//! The agent's process: it runs each feature's loop for as long as the host belongs to its cluster.

mod http;

use std::{cell::RefCell, convert::Infallible, rc::Rc, time::Duration};

use host::files;
use node::{Failure, Result};
use render::certificates::CA;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::sleep,
};

use crate::{
    agent::{Settings, context::Agent},
    maintenance, renewal,
    selfhosting::checkpointer,
    serving::approver,
    snapshot, virtual_ip,
};

const CA_CHECK_EVERY: Duration = Duration::from_secs(2);
const SETTINGS_EVERY: Duration = Duration::from_secs(60);
const SETTINGS_RETRY: Duration = Duration::from_secs(3);

/// The agent whose jobs are running, or the reason why it stands by.
type State = RefCell<Result<Rc<Agent>>>;

/// Runs a control plane's agent until it is told to stop.
pub async fn run() -> Result {
    if crate::agent::is_installed() == Ok(false) {
        return Settings::load().map(drop);
    }
    let mut stop = signal(SignalKind::terminate())?;
    let state = RefCell::new(Err(Failure::new("the agent is starting")));
    tokio::select! {
        biased;
        _ = stop.recv() => {}
        never = work_or_stand_by(&state) => match never {},
        never = http::serve(&state) => match never {},
    }
    if let Ok(agent) = state.into_inner() {
        approver::resign(&agent).await;
    }
    Ok(())
}

/// Runs the jobs, and stands by while the host's CA is missing or another cluster's: `kubeadm reset` leaves this unit
/// running. A CA that is being replaced or is mounted late looks the same, so the agent keeps checking.
async fn work_or_stand_by(state: &State) -> Infallible {
    loop {
        let Err(reason) = Box::pin(work(state)).await;
        if state.replace(Err(reason.clone())).err().as_ref() != Some(&reason) {
            tracing::warn!("standing by: {reason}");
        }
        crate::agent::remove_kubeconfig_after_reset().ok();
        sleep(CA_CHECK_EVERY).await;
    }
}

/// Runs the jobs for as long as the host belongs to its cluster.
async fn work(state: &State) -> Result<Infallible> {
    let settings = match Settings::cached()? {
        Some(settings) => settings,
        None => {
            let provisional = Settings::provisional()?;
            tracing::warn!("the agent's settings are missing or damaged: reading them from the cluster again");
            provisional
        }
    };
    settings.cluster_identity()?;
    let (agent, events) = Agent::new(settings);
    let agent = Rc::new(agent);
    *state.borrow_mut() = Ok(agent.clone());
    tokio::select! {
        // Poll `follow_ca` first, so that no job takes a step on a host that has left its cluster.
        biased;
        lost = follow_ca(&agent) => lost,
        never = renewal::job::run(&agent) => Ok(never),
        never = checkpointer::run(&agent) => Ok(never),
        never = renewal::restarts::run(&agent) => Ok(never),
        never = snapshot::job::run(&agent) => Ok(never),
        never = maintenance::job::run(&agent) => Ok(never),
        never = virtual_ip::job::run(&agent) => Ok(never),
        never = approver::run(&agent) => Ok(never),
        never = follow_settings(&agent) => Ok(never),
        never = agent.record_events(events) => Ok(never),
    }
}

/// Follows a CA that is replaced, and fails once the host has left its cluster.
async fn follow_ca(agent: &Agent) -> Result<Infallible> {
    let mut checked = None;
    loop {
        let settings = agent.settings();
        let written = files::modified(CA.cert_path(&settings.cluster));
        if written.is_none() || written != checked {
            let identity = settings.cluster_identity()?;
            let follow = || {
                // A reset may be deleting the files just now.
                if files::exists(render::paths::KUBELET_CONFIG)? {
                    identity.store()?;
                }
                crate::agent::follow_ca(&settings)
            };
            checked = agent.outcome("ca", follow()).and(written);
        }
        sleep(CA_CHECK_EVERY).await;
    }
}

async fn follow_settings(agent: &Agent) -> Infallible {
    loop {
        sleep(if agent.refresh_settings().await { SETTINGS_EVERY } else { SETTINGS_RETRY }).await;
    }
}
