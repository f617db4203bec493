//! Keeping a self-hosted control plane alive: starting checkpoints, handing ports over, and keeping what has worked.
//!
//! The checkpointer reads only the records and CRI to start a checkpoint, so it needs no API, and it can resume after a
//! kill at any point. On a host with no records it does nothing.

mod component;
mod readiness;
mod rest;

use std::{convert::Infallible, time::Duration};

use component::{Checkpointer, Pace};
use host::{cri::Runtime, files};
use node::{Result, self_hosted::Record};
use render::pods::Component;
use rest::Rest;
use tokio::time::{Instant, sleep};

use crate::{
    agent::context::Agent,
    selfhosting::{self, objects},
};

const BUSY_PAUSE: Duration = Duration::from_millis(100);
const CALM_PAUSE: Duration = Duration::from_millis(500);
const FILES_EVERY: Duration = Duration::from_secs(1);
/// Publish this often even if no file has changed, since someone may have edited a Secret.
const PUBLISH_EVERY: Duration = Duration::from_secs(30);

pub async fn run(agent: &Agent) -> Infallible {
    let (mut keepers, mut runtime) = (Component::KUBERNETES.map(Checkpointer::new), None);
    let mut rests = Component::KUBERNETES.map(|_| None::<Rest>);
    loop {
        let mut pace = Pace::Calm;
        if let Some(runtime) = &runtime {
            let check = async |rest: &mut Option<Rest>| {
                if let Some(resting) = rest
                    && !resting.lasts(runtime).await
                {
                    *rest = None;
                }
            };
            futures::future::join_all(rests.iter_mut().map(check)).await;
        }
        for (index, rest) in rests.iter_mut().enumerate().filter(|(_, rest)| rest.is_none()) {
            // Hand over only one component's port at a time.
            let others_busy =
                keepers.iter().enumerate().any(|(other, checkpointer)| other != index && checkpointer.is_moving());
            let Some(checkpointer) = keepers.get_mut(index) else { continue };
            let outcome = step(agent, checkpointer, rest, &mut runtime, others_busy).await;
            pace = pace.max(agent.outcome(checkpointer.job(), outcome).unwrap_or(Pace::Calm));
        }
        sleep(if pace == Pace::Busy { BUSY_PAUSE } else { CALM_PAUSE }).await;
    }
}

async fn step(
    agent: &Agent,
    checkpointer: &mut Checkpointer,
    rest: &mut Option<Rest>,
    connection: &mut Option<Runtime>,
    others_busy: bool,
) -> Result<Pace> {
    if !Record::exists(checkpointer.component) {
        checkpointer.forget(agent);
        return Ok(Pace::Calm);
    }
    // Connect again after a failed step. If the runtime is down, that fails at once, and a call would hold up the lock.
    let runtime = match connection.take() {
        Some(runtime) => runtime,
        None => Runtime::connect(&agent.settings().cri_socket).await?,
    };
    let _lock = selfhosting::lock().await?;
    let Some(record) = Record::load(checkpointer.component)? else { return Ok(Pace::Calm) };
    let possible = Rest::of(&record);
    let pace = checkpointer.step(agent, &runtime, record, others_busy).await?;
    (*rest, *connection) = (possible.filter(|_| pace == Pace::Calm), Some(runtime));
    Ok(pace)
}

/// Keeps the Secrets in sync with the host's files, whoever renews those.
pub async fn follow_files(agent: &Agent) -> Infallible {
    let (mut last_seen, mut published, mut at) = (Vec::new(), Vec::new(), Instant::now());
    let (mut records, mut read_from) = (Vec::new(), Component::KUBERNETES.map(|_| None));
    loop {
        sleep(FILES_EVERY).await;
        let stamps = Component::KUBERNETES.map(Record::written);
        if stamps != read_from || stamps.iter().flatten().count() != records.len() {
            // A record that cannot be read is reported by its `Checkpointer`.
            records = Component::KUBERNETES.into_iter().filter_map(|one| Record::load(one).ok()?).collect();
            read_from = stamps;
        }
        let written: Vec<_> =
            records.iter().flat_map(|record| record.origin.secret_files.values()).map(files::modified).collect();
        // Wait until the files stop changing, since a certificate and its key are written one after the other.
        let at_rest = std::mem::replace(&mut last_seen, written.clone()) == written;
        if written.is_empty() && agent.failures().contains_key("secrets") {
            agent.outcome("secrets", Ok(()));
        }
        if written.is_empty() || !at_rest || (written == published && at.elapsed() < PUBLISH_EVERY) {
            continue;
        }
        let publish = async {
            let api = agent.api().await?.with_timeout(Duration::from_secs(3));
            for record in records.iter().filter(|record| Record::exists(record.component())) {
                objects::publish(&api, &record.origin).await?;
            }
            Ok(())
        };
        if agent.outcome("secrets", publish.await).is_some() {
            (published, at) = (written, Instant::now());
        }
    }
}
