//! The agent's process: it runs each feature's loop for as long as the host belongs to its cluster.

mod http;
mod threads;

use std::{cell::RefCell, convert::Infallible, sync::Arc, time::Duration};

use futures::FutureExt;
use host::files;
use node::{Failure, Result};
use render::certificates::CA;
use threads::{Job, Threads};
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
type State = RefCell<Result<Arc<Agent>>>;

/// The agent's loops. Only the first ever ends.
const JOBS: [Job<Agent>; 13] = [
    ("ca", |agent| Box::pin(follow_ca(agent))),
    ("settings", |agent| Box::pin(follow_settings(agent).map(Ok))),
    ("events", |agent| Box::pin(agent.record_events().map(Ok))),
    ("renewal", |agent| Box::pin(renewal::job::run(agent).map(Ok))),
    ("restarts", |agent| Box::pin(renewal::restarts::run(agent).map(Ok))),
    ("checkpointer", |agent| Box::pin(checkpointer::run(agent).map(Ok))),
    ("secrets", |agent| Box::pin(checkpointer::follow_files(agent).map(Ok))),
    ("snapshots", |agent| Box::pin(snapshot::job::run(agent).map(Ok))),
    ("snapshot-copies", |agent| Box::pin(snapshot::job::copies::run(agent).map(Ok))),
    ("superseded", |agent| Box::pin(snapshot::job::superseded::run(agent).map(Ok))),
    ("etcd-maintenance", |agent| Box::pin(maintenance::job::run(agent).map(Ok))),
    ("virtual-ip", |agent| Box::pin(virtual_ip::job::run(agent).map(Ok))),
    ("approver", |agent| Box::pin(approver::run(agent).map(Ok))),
];

/// Runs a control plane's agent until it is told to stop.
pub async fn run() -> Result {
    if crate::agent::is_installed() == Ok(false) {
        return Err(Failure::new("the agent is not installed on this host")
            .line("'kubewright agent install' sets the agent up on a control plane"));
    }
    let mut stop = signal(SignalKind::terminate())?;
    let (state, threads) = (RefCell::new(Err(Failure::new("the agent is starting"))), Threads::default());
    tokio::select! {
        biased;
        _ = stop.recv() => {}
        never = work_or_stand_by(&state, &threads) => match never {},
        never = http::serve(&state) => match never {},
    }
    threads.stop().await;
    if let Ok(agent) = state.into_inner() {
        approver::resign(&agent).await;
    }
    Ok(())
}

/// Runs the jobs, and stands by while the host's CA is missing or another cluster's: `kubeadm reset` leaves this unit
/// running. A CA that is being replaced or is mounted late looks the same, so the agent keeps checking.
async fn work_or_stand_by(state: &State, threads: &Threads) -> Infallible {
    loop {
        let Err(reason) = work(state, threads).await;
        if state.replace(Err(reason.clone())).err().as_ref() != Some(&reason) {
            tracing::warn!("standing by: {reason}");
        }
        threads.stop().await;
        crate::agent::remove_kubeconfig_after_reset().ok();
        sleep(CA_CHECK_EVERY).await;
    }
}

/// Starts the jobs, and fails once the host no longer belongs to its cluster.
async fn work(state: &State, threads: &Threads) -> Result<Infallible> {
    let settings = match Settings::of_any_cluster()? {
        Some(settings) => settings,
        None => {
            let provisional = Settings::provisional()?;
            tracing::warn!("the agent's settings are missing or damaged: reading them from the cluster again");
            provisional
        }
    };
    let agent = Arc::new(Agent::new(settings));
    // The jobs need the kubeconfig and the identity, which this may have to make.
    check_ca(&agent)?;
    *state.borrow_mut() = Ok(agent.clone());
    threads.run(&agent, &JOBS).await
}

/// Follows a CA that is replaced, and fails once the host has left its cluster.
async fn follow_ca(agent: &Agent) -> Result<Infallible> {
    let mut checked = None;
    loop {
        sleep(CA_CHECK_EVERY).await;
        let written = files::modified(CA.cert_path(&agent.settings().cluster));
        if written.is_none() || written != checked {
            checked = check_ca(agent)?.and(written);
        }
    }
}

/// Brings the cluster's identity and the agent's kubeconfig up to date. Returns `None` if that has to be tried again.
fn check_ca(agent: &Agent) -> Result<Option<()>> {
    let settings = agent.settings();
    let identity = settings.cluster_identity()?;
    let follow = || {
        // A reset may be deleting the files just now.
        if files::exists(render::paths::KUBELET_CONFIG)? {
            identity.store()?;
        }
        crate::agent::follow_ca(&settings)
    };
    Ok(agent.outcome("ca", follow()))
}

async fn follow_settings(agent: &Agent) -> Infallible {
    loop {
        sleep(if agent.refresh_settings().await { SETTINGS_EVERY } else { SETTINGS_RETRY }).await;
    }
}
