//! Watching for a restored cluster that has replaced this host's etcd.

use std::{convert::Infallible, time::Duration};

use host::files;
use node::{Failure, Result};
use render::pods::Component;
use tokio::time::{Instant, sleep};

use crate::{
    agent::context::Agent,
    snapshot::superseded::{STOPPED_MANIFEST, find_successor, stop_member},
};

/// Old members mostly come back by booting, so the first minutes count most.
const AFTER_START: (Duration, Duration) = (Duration::from_mins(3), Duration::from_secs(2));
const LOOK_EVERY: Duration = Duration::from_secs(20);

pub async fn run(agent: &Agent) -> Infallible {
    let (start, (early, often)) = (Instant::now(), AFTER_START);
    loop {
        sleep(if start.elapsed() < early { often } else { LOOK_EVERY }).await;
        agent.outcome("superseded", round(agent).await);
    }
}

/// Fails for as long as this host's member is stopped, so that the reason is seen.
async fn round(agent: &Agent) -> Result {
    let settings = agent.settings();
    if find_successor(&settings.cluster).await?.is_some()
        && let Some(_lock) = agent.try_lock()?
        // A restore on this host may have ended just now.
        && let Some(url) = find_successor(&settings.cluster).await?
    {
        tracing::warn!("this cluster has been restored from a snapshot, and its etcd now answers at {url}");
        stop_member(&settings.cri_socket).await?;
    }
    if files::exists(STOPPED_MANIFEST)? && !files::exists(Component::Etcd.manifest_path())? {
        return Err(Failure::new("this host's etcd member is stopped, as it has the data from before a restore")
            .line("run 'kubewright reset --allow-quorum-loss' here, and join this host again")
            .line(format!("its data is untouched, and its manifest is {STOPPED_MANIFEST}")));
    }
    Ok(())
}
