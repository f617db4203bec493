//! Watching etcd's size. Only the agent beside the leader acts, since a full etcd can hold no Lease.

use std::{convert::Infallible, time::Duration};

use cluster::etcd::Status;
use node::{Result, etcd::EtcdConnection, lease::DisruptionLease};
use tokio::time::sleep;

use super::{Defragmentation, is_nearly_full, quota};
use crate::agent::{
    KUBECONFIG,
    context::Agent,
    metrics::{DEFRAGMENTATIONS, ETCD_IN_USE, ETCD_QUOTA, ETCD_SIZE},
};

const LOOK_EVERY: Duration = Duration::from_secs(15);
/// After a round that gave nothing back. Each round may compact, which costs clients their watches.
const REST: Duration = Duration::from_secs(60);
/// Less than this is not worth a stall while the quota is far.
const LEAST_UNUSED: i64 = 100 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Urgency {
    /// Much of the database is unused.
    Untidy,
    NearlyFull,
    /// The `NOSPACE` alarm is up.
    Full,
}

pub async fn run(agent: &Agent) -> Infallible {
    let mut pause = LOOK_EVERY;
    loop {
        sleep(pause).await;
        pause = agent.outcome("etcd-maintenance", Box::pin(round(agent)).await).unwrap_or(REST);
    }
}

/// Returns the time until the next round.
async fn round(agent: &Agent) -> Result<Duration> {
    let Some(quota) = quota()? else { return Ok(LOOK_EVERY) };
    let connection = &EtcdConnection::from_this_host()?;
    let (etcd, own_url) = (&connection.etcd, connection.endpoints.first().map_or("", String::as_str));
    // A member that is down is `doctor`'s finding, and no failure of this job.
    let Ok(own) = etcd.status(own_url).await else { return Ok(LOOK_EVERY) };
    for (metric, value) in [(&ETCD_SIZE, own.size), (&ETCD_IN_USE, own.in_use), (&ETCD_QUOTA, quota)] {
        agent.metrics.set(metric, "", value);
    }
    if own.leader != own.id || !agent.settings().extras.etcd_maintenance.enabled {
        return Ok(LOOK_EVERY);
    }
    let Ok((members, alarms)) = futures::try_join!(etcd.health(&connection.endpoints), etcd.alarms(own_url)) else {
        return Ok(LOOK_EVERY);
    };
    let voters = Vec::from_iter(members.into_iter().filter(|it| !it.member.learner).filter_map(|it| it.status.ok()));
    let Some(urgency) = judge(&voters, quota, alarms.iter().any(|(_, alarm)| *alarm == "NOSPACE")) else {
        return Ok(LOOK_EVERY);
    };

    let is_due = |status: &Status| is_worth_it(status, urgency);
    let round = Defragmentation { connection, compacts: urgency != Urgency::Untidy, is_due: &is_due, report: agent };
    let count = match (urgency, agent.api().await) {
        (Urgency::Untidy | Urgency::NearlyFull, Ok(api)) => {
            let holder = format!("{} (defrag)", agent.settings().node_name);
            let lease = DisruptionLease::acquire(&api, KUBECONFIG, &holder, LOOK_EVERY, agent).await?;
            lease.hold_during(round.run()).await?
        }
        _ => round.run().await?,
    };
    if count == 0 {
        return Ok(if urgency == Urgency::Full { LOOK_EVERY } else { REST * 5 });
    }
    agent.metrics.count(&DEFRAGMENTATIONS, "");
    agent.tell_of_node(false, "EtcdDefragmented", format!("{count} of etcd's members were defragmented"));
    Ok(LOOK_EVERY)
}

fn judge(voters: &[Status], quota: i64, has_alarm: bool) -> Option<Urgency> {
    if has_alarm {
        Some(Urgency::Full)
    } else if voters.iter().any(|status| is_nearly_full(status.size, quota)) {
        Some(Urgency::NearlyFull)
    } else {
        // With fewer than three, one member's stall is the cluster's.
        (voters.len() >= 3 && voters.iter().any(|it| is_worth_it(it, Urgency::Untidy))).then_some(Urgency::Untidy)
    }
}

fn is_worth_it(status: &Status, urgency: Urgency) -> bool {
    let unused = status.size - status.in_use;
    match urgency {
        Urgency::Untidy => unused >= LEAST_UNUSED && unused >= status.size / 2,
        Urgency::NearlyFull => unused >= status.size / 10,
        // A full etcd commits nothing, so its count of unused pages may not show the compaction.
        Urgency::Full => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_is_stalled_only_when_that_is_harmless_or_needed() {
        for (voters, size, in_use, has_alarm, wanted) in [
            (3, 400, 100, false, Some(Urgency::Untidy)),
            (3, 400, 300, false, None),
            (3, 90, 1, false, None),
            (2, 400, 100, false, None),
            (1, 400, 100, false, None),
            (1, 810, 100, false, Some(Urgency::NearlyFull)),
            (1, 10, 10, true, Some(Urgency::Full)),
        ] {
            let status = Status { size: size << 20, in_use: in_use << 20, ..Status::default() };
            assert_eq!(judge(&vec![status; voters], 1000 << 20, has_alarm), wanted, "{voters} of {size} and {in_use}");
        }
    }
}
