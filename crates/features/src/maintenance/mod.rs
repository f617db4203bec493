//! Compacting and defragmenting etcd, one member at a time. It needs no API, and no write to etcd.

pub(crate) mod job;

use cluster::etcd::{Health, Status};
use node::{Failure, Report, Result, etcd::EtcdConnection, manifest::Manifest};
use render::pods::Component;

use crate::snapshot::room;

const DEFAULT_QUOTA: i64 = 2 << 30;
/// The share of the quota, in percent, from which a database counts as nearly full.
const NEARLY_FULL: i64 = 80;

/// One round over all members.
pub struct Defragmentation<'a> {
    /// The cluster.
    pub connection: &'a EtcdConnection,
    /// Whether to drop all history first. Clients that page through a list, or resume a watch, then start over.
    pub compacts: bool,
    /// Whether a member is worth its stall.
    pub is_due: &'a dyn Fn(&Status) -> bool,
    /// Where progress is reported.
    pub report: &'a dyn Report,
}

impl Defragmentation<'_> {
    /// Defragments the followers and then the leader, and ends a `NOSPACE` alarm. Returns how many it defragmented.
    pub async fn run(&self) -> Result<usize> {
        let (etcd, mut done) = (&self.connection.etcd, Vec::new());
        let (first_leader, status) = leader(&self.members().await?)?;
        if self.compacts {
            self.report.say(&format!("[etcd] Compacting up to revision {}", status.revision));
            etcd.compact(&first_leader, status.revision).await?;
        }
        let is_due = (self.is_due)(&leader(&self.members().await?)?.1);
        loop {
            let members = self.members().await?;
            // Whoever leads now may have begun a round of its own.
            if leader(&members)?.0 != first_leader {
                return Err(Failure::new("etcd's leader has changed, so the remaining members were left as they are"));
            }
            let waiting = members.iter().filter(|it| !done.contains(&it.member.id));
            let waiting = waiting.filter(|it| is_due || it.status.as_ref().is_ok_and(self.is_due));
            let Some((next, url, before)) = waiting.min_by_key(|it| it.leads()).and_then(parts) else { break };
            if let Some(own) = self.connection.local_member.as_ref().filter(|it| next.member.has_peer_url(&it.peer_url))
            {
                room::require(&std::path::Path::new(&own.data_dir).join("member"), before.in_use.unsigned_abs())?;
            }
            etcd.defragment(url).await?;
            let (name, after) = (next.member.label(), etcd.status(url).await?.size);
            self.report.say(&format!(
                "[etcd] Defragmented {name}: from {} to {}",
                mebibytes(before.size),
                mebibytes(after)
            ));
            done.push(next.member.id);
        }
        if etcd.alarms(&first_leader).await?.iter().any(|(_, alarm)| *alarm == "NOSPACE") {
            let largest = self.members().await?.iter().filter_map(|it| Some(it.status.as_ref().ok()?.size)).max();
            if let Some((size, quota)) = largest.zip(quota()?).filter(|(size, quota)| *size > quota / 20 * 19) {
                return Err(Failure::new(format!(
                    "etcd's live data takes {} of its quota of {}",
                    mebibytes(size),
                    mebibytes(quota)
                ))
                .line(format!("'kubewright doctor' names the resources; delete some, or {}", cluster::RAISE_QUOTA)));
            }
            etcd.disarm_no_space(&first_leader).await?;
            self.report.say("[etcd] Ended the NOSPACE alarm");
        }
        Ok(done.len())
    }

    /// Fails unless every voter serves. A member that is being defragmented tells its status, but answers no read.
    async fn members(&self) -> Result<Vec<Health>> {
        let etcd = &self.connection.etcd;
        let mut members = etcd.health(&self.connection.endpoints).await?;
        members.retain(|health| !health.member.learner);
        for health in &members {
            let answer = match (&health.status, health.voting_endpoint()) {
                (Ok(_), Some(url)) => etcd.read(url, "health").await.map(drop).map_err(|error| error.to_string()),
                (status, _) => status.clone().map(drop),
            };
            let member = &health.member;
            answer.map_err(|why| {
                Failure::new(format!("no member is defragmented while {member} does not answer: {why}"))
            })?;
        }
        Ok(members)
    }
}

/// [`quota_of`] this host's member, if it has one.
pub fn quota() -> Result<Option<i64>> {
    Ok(Manifest::read(Component::Etcd)?.as_ref().and_then(quota_of))
}

/// A member's quota, unless it has none or its manifest does not show it. A guess that is too low would make a healthy
/// database look full.
pub fn quota_of(etcd: &Manifest) -> Option<i64> {
    let written = etcd.flag("quota-backend-bytes").map_or(Ok(0), str::parse).ok()?;
    let quota = if written == 0 { DEFAULT_QUOTA } else { written };
    (quota > 0 && etcd.flag("config-file").is_none()).then_some(quota)
}

/// Whether `bytes` leave little of `quota`.
pub fn is_nearly_full(bytes: i64, quota: i64) -> bool {
    bytes >= quota / 100 * NEARLY_FULL
}

/// A size as Kubernetes writes it.
pub fn mebibytes(bytes: i64) -> String {
    format!("{}Mi", bytes.unsigned_abs().div_ceil(1 << 20))
}

fn parts(health: &Health) -> Option<(&Health, &str, &Status)> {
    Some((health, health.voting_endpoint()?, health.status.as_ref().ok()?))
}

fn leader(members: &[Health]) -> Result<(String, Status)> {
    let (_, url, status) =
        members.iter().find(|it| it.leads()).and_then(parts).ok_or_else(|| Failure::new("etcd has no leader"))?;
    Ok((url.to_owned(), status.clone()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_quota_is_read_as_etcd_reads_it() {
        for (flag, variable, expected) in [
            ("--name=a", "", Some(DEFAULT_QUOTA)),
            ("--quota-backend-bytes=0", "", Some(DEFAULT_QUOTA)),
            ("--quota-backend-bytes=8589934592", "", Some(8 << 30)),
            ("--name=a", "8589934592", Some(8 << 30)),
            ("--quota-backend-bytes=-1", "", None),
            ("--quota-backend-bytes=$(QUOTA)", "", None),
            ("--config-file=/etc/etcd.yaml", "", None),
        ] {
            let env = json!([{"name": "ETCD_QUOTA_BACKEND_BYTES", "value": variable}]);
            let pod = json!({"spec": {"containers": [{"command": ["etcd", flag], "env": env}]}});
            assert_eq!(quota_of(&Manifest::of(Component::Etcd, &pod)), expected, "{flag} {variable}");
        }
    }
}
