//! Taking this host's scheduled snapshots. The files themselves say when the next is due, so a restart loses nothing.

pub mod copies;
pub mod superseded;

use std::{convert::Infallible, time::Duration};

use jiff::Timestamp;
use node::Result;
use tokio::time::sleep;

use crate::{
    agent::{context::Agent, metrics::LAST_SNAPSHOT},
    snapshot::{
        self, Output, Prepared,
        schedule::{DIR, Series, is_encrypted},
    },
};

const LOOK_EVERY: Duration = Duration::from_secs(60);
const BUSY: Duration = Duration::from_secs(5);
const LONGEST_BACK_OFF: Duration = Duration::from_hours(1);

pub async fn run(agent: &Agent) -> Infallible {
    let (mut failures, mut complete) = (0, Ok(()));
    loop {
        let (mut pause, snapshots) = (LOOK_EVERY, agent.settings().extras.snapshots.clone());
        if snapshots.enabled {
            let result = round(agent, &mut complete).await;
            failures = if result.is_ok() { 0 } else { failures + 1 };
            pause =
                result.as_ref().map_or_else(|_| back_off(failures, snapshots.every.as_std()), |due| pause.min(*due));
            agent.outcome("snapshots", result.and_then(|_| complete.clone()));
        }
        sleep(pause).await;
    }
}

/// A save that fails may have loaded etcd and the disk first, so tries grow rarer.
fn back_off(failures: u32, every: Duration) -> Duration {
    let doubled = LOOK_EVERY.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1)));
    doubled.min(every.clamp(LOOK_EVERY, LONGEST_BACK_OFF))
}

/// Saves a snapshot if one is due, and returns the time until the next. `complete` says what the last one lacks.
async fn round(agent: &Agent, complete: &mut Result) -> Result<Duration> {
    let (settings, now) = (agent.settings(), Timestamp::now());
    let identity = settings.cluster_identity()?;
    let (series, every) = (Series::new(DIR, &identity.snapshot_series), settings.extras.snapshots.every.as_std());
    let encrypts = !settings.extras.snapshots.recipients.is_empty();
    if let Some(last) = series.times(now)?.pop() {
        agent.metrics.set(&LAST_SNAPSHOT, "", last.as_second());
        let age = now.duration_since(last).unsigned_abs();
        // A change of the setting takes effect at once, so that there is something to copy.
        if age < every && (is_encrypted(&series.path(last)) == encrypts || age < BUSY) {
            return Ok((every - age).min(if age < BUSY { BUSY } else { every }));
        }
    }
    let stored = snapshot::configuration(agent.api().await.ok().as_deref()).await?;
    // A command may be halfway through changing the files.
    let Some(_lock) = agent.try_lock()? else { return Ok(BUSY) };
    identity.store()?;
    host::files::make_dir(DIR, 0o700)?;
    let prepared = Prepared::new(stored, agent).await?;
    // Creating the file also clears what a killed save has left.
    let output = Output::file(&series.new_path(now, encrypts))?.encrypted_to(&settings.extras.snapshots.recipients)?;
    series.make_room(prepared.size(), now)?;
    *complete = prepared.save(output).await?;
    tracing::info!("saved {}", series.path(now).display());
    series.prune(settings.extras.snapshots.keep, now)?;
    Ok(Duration::ZERO)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failing_saves_grow_rarer_up_to_the_schedule_or_an_hour() {
        let minutes = |every| {
            [1, 2, 3, 7, u32::MAX].map(|failures| back_off(failures, Duration::from_secs(every)).as_secs() / 60)
        };
        assert_eq!(minutes(6 * 3600), [1, 2, 4, 60, 60]);
        assert_eq!(minutes(180), [1, 2, 3, 3, 3]);
        assert_eq!(minutes(5), [1; 5]);
    }
}
