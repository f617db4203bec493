//! Taking this host's scheduled snapshots. The files themselves say when the next is due, so a restart loses nothing.

use std::{convert::Infallible, time::Duration};

use jiff::Timestamp;
use ops::{
    Result,
    snapshot::{
        self,
        schedule::{DIR, Series},
    },
};
use tokio::time::sleep;

use crate::{context::Agent, metrics::LAST_SNAPSHOT};

const LOOK_EVERY: Duration = Duration::from_secs(60);
const BUSY: Duration = Duration::from_secs(5);

pub async fn run(agent: &Agent) -> Infallible {
    loop {
        let mut pause = LOOK_EVERY;
        if agent.settings().extras.snapshots.enabled {
            pause = agent.outcome("snapshots", round(agent).await).unwrap_or(pause).min(pause);
        }
        sleep(pause).await;
    }
}

/// Says how long it is until the next is due.
async fn round(agent: &Agent) -> Result<Duration> {
    let (settings, now) = (agent.settings(), Timestamp::now());
    let (series, every) = (Series::new(DIR, &settings.ca_pin), settings.extras.snapshots.every.as_std());
    if let Some(last) = series.times(now)?.pop() {
        agent.metrics.set(&LAST_SNAPSHOT, "", last.as_second());
        let age = now.duration_since(last).unsigned_abs();
        if age < every {
            return Ok(every - age);
        }
    }
    let stored = snapshot::configuration(agent.api().await.ok().as_deref()).await?;
    // A command may be halfway through changing the files.
    let Some(_lock) = agent.try_lock()? else { return Ok(BUSY) };
    host::files::make_dir(DIR, 0o700)?;
    snapshot::save(&series.path(now), stored, agent).await?;
    tracing::info!("saved {}", series.path(now).display());
    series.prune(settings.extras.snapshots.keep, now)?;
    Ok(Duration::ZERO)
}
