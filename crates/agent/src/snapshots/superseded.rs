//! Watching for a restored cluster that has replaced this host's etcd.

use std::{convert::Infallible, time::Duration};

use ops::snapshot::superseded::fence;
use tokio::time::{Instant, sleep};

use crate::context::Agent;

/// Old members mostly come back by booting, so the first minutes count most.
const AFTER_START: (Duration, Duration) = (Duration::from_mins(3), Duration::from_secs(2));
const LOOK_EVERY: Duration = Duration::from_secs(20);

pub async fn run(agent: &Agent) -> Infallible {
    let (start, (early, often)) = (Instant::now(), AFTER_START);
    loop {
        sleep(if start.elapsed() < early { often } else { LOOK_EVERY }).await;
        if let Some(Some(url)) = agent.outcome("superseded", fence(&agent.settings().cluster).await) {
            tracing::error!(
                "this cluster has been restored from a snapshot, and its etcd now answers at {url}. The etcd on this \
                 host has the data from before, so it was taken out of service with the alarm CORRUPT. \
                 Run 'kubewright reset --allow-quorum-loss' here, and join this host again"
            );
        }
    }
}
