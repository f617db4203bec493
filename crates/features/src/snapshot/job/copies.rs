//! Copying this host's newest scheduled snapshot to `copyTo`. A place that is down costs no local snapshot.

use std::{convert::Infallible, time::Duration};

use jiff::Timestamp;
use node::{Failure, Result};
use tokio::time::sleep;

use crate::{
    agent::{context::Agent, metrics::LAST_COPY},
    snapshot::{
        place::Place,
        schedule::{DIR, Series, is_encrypted},
    },
};

const LOOK_EVERY: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(30);

pub async fn run(agent: &Agent) -> Infallible {
    let mut copied = None;
    loop {
        let succeeded = agent.outcome("snapshot-copies", Box::pin(round(agent, &mut copied)).await).is_some();
        sleep(if succeeded { LOOK_EVERY } else { RETRY }).await;
    }
}

/// `copied` is the place and the time of the last copy that this process has verified.
async fn round(agent: &Agent, copied: &mut Option<(String, Timestamp)>) -> Result {
    let settings = agent.settings();
    let snapshots = &settings.extras.snapshots;
    let Some(written) = snapshots.copy_to.as_ref().filter(|_| snapshots.enabled) else { return Ok(()) };
    let series = Series::new(DIR, &settings.cluster_identity()?.snapshot_series);
    let newest = series.times(Timestamp::now())?.pop().filter(|at| *copied != Some((written.clone(), *at)));
    let Some((at, path)) = newest.map(|at| (at, series.path(at))) else { return Ok(()) };
    if !is_encrypted(&path) && !snapshots.recipients.is_empty() {
        return Ok(());
    } else if !is_encrypted(&path) && !snapshots.allow_unencrypted_copies {
        return Err(Failure::new("snapshots.copyTo needs recipients, or allowUnencryptedCopies"));
    }
    let (place, suffix) = (Place::open(written)?, format!("-{}", settings.node_name));
    place.put(&series.name(at, &suffix, is_encrypted(&path)), &path).await?;
    agent.metrics.set(&LAST_COPY, "", at.as_second());
    tracing::info!("copied {} to {written}", path.display());

    let names = Vec::from_iter(place.list().await?.into_iter().map(|entry| entry.name));
    for name in outdated(&series, &names, &suffix, at, snapshots.keep) {
        place.delete(name).await?;
    }
    *copied = Some((written.clone(), at));
    Ok(())
}

/// This node's copies of this cluster that are older than the `keep` which end with the one that was `verified`.
fn outdated<'a>(series: &Series, names: &'a [String], suffix: &str, verified: Timestamp, keep: u32) -> Vec<&'a str> {
    let own = names
        .iter()
        .filter_map(|name| Some((series.time_of(name, suffix).filter(|at| *at < verified)?, name.as_str())));
    let newest_first = std::collections::BTreeSet::from_iter(own).into_iter().rev();
    newest_first.skip(keep.saturating_sub(1).try_into().unwrap_or(usize::MAX)).map(|(_, name)| name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_nodes_old_copies_of_this_cluster_are_pruned() {
        let (ours, theirs, at) =
            (Series::new("", "a"), Series::new("", "b"), |hour: i64| Timestamp::from_second(hour * 3600).unwrap());
        let mut names = Vec::from_iter((1..=5).map(|hour| ours.name(at(hour), "-cp", hour > 1)));
        names.extend([theirs.name(at(1), "-cp", true), ours.name(at(1), "-cp-2", true), "by-hand.tar.age".to_owned()]);
        assert_eq!(outdated(&ours, &names, "-cp", at(4), 2), [&names[1], &names[0]]);
    }
}
