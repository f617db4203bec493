//! The loops that run on a node for as long as it belongs to a cluster.
//!
//! Each is independent of the others, and needs no image, pod network or cluster DNS. Installing and removing their
//! units is left to `ops`.

mod approver;
pub mod balancer;
mod checkpointer;
mod context;
mod http;
mod metrics;
mod renewal;
mod restarts;
mod snapshots;

use std::{convert::Infallible, time::Duration};

use context::Agent;
use host::files;
use ops::{Result, agent::Settings};
use render::certificates::CA;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::sleep,
};

const CA_CHECK_EVERY: Duration = Duration::from_secs(2);
const SETTINGS_EVERY: Duration = Duration::from_secs(60);

/// Runs a control plane's agent, until it is told to stop or the node leaves its cluster.
pub async fn run() -> Result {
    let settings = Settings::load()?;
    let mut stop = signal(SignalKind::terminate())?;
    let (agent, events) = Agent::new(settings.clone());
    tokio::select! {
        // In this order, so that no job takes a step on a host that has left.
        biased;
        () = until_reset(&settings) => {}
        _ = stop.recv() => approver::resign(&agent).await,
        never = http::serve(&agent.metrics) => match never {},
        never = renewal::run(&agent) => match never {},
        never = checkpointer::run(&agent) => match never {},
        never = restarts::run(&agent) => match never {},
        never = snapshots::run(&agent) => match never {},
        never = approver::run(&agent) => match never {},
        never = follow_settings(&agent) => match never {},
        never = agent.record_events(events) => match never {},
    }
    Ok(())
}

/// `kubeadm reset` knows nothing of this unit and leaves it running, perhaps into the life of another cluster.
async fn until_reset(settings: &Settings) {
    let (file, mut checked) = (CA.cert_path(&settings.cluster), None);
    while files::exists(&file).unwrap_or(true) {
        let written = files::modified(&file);
        let is_another = |pins: Vec<pki::CaPin>| pins.iter().all(|pin| pin.to_string() != settings.ca_pin);
        if written != checked && ops::facts::ca_pins(&file).is_ok_and(is_another) {
            return tracing::warn!("{file} is another CA now: run 'kubewright agent install' to go on with it");
        }
        checked = written;
        sleep(CA_CHECK_EVERY).await;
    }
    tracing::info!("{file} is gone: this node has left its cluster");
}

async fn follow_settings(agent: &Agent) -> Infallible {
    loop {
        agent.refresh_settings().await;
        sleep(SETTINGS_EVERY).await;
    }
}
