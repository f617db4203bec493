//! Becoming an etcd member: take the Lease, enter as a learner, catch up, and be promoted.

use std::time::Duration;

use cluster::{
    Api, Deadline,
    etcd::{Etcd, Health, Member},
};
use host::{cri::Runtime, files};
use render::{Node, paths::ADMIN_CONF, pods::Component};
use tokio::time::sleep;

use super::{
    LocalEtcdMember,
    learners::{self, Learners},
};
use crate::{
    Delays, Failure, Report, Result,
    lease::DisruptionLease,
    pods,
    watch::{Blame, Watch},
};

/// Each round opens a TLS connection to every member.
const ROUND: Duration = Duration::from_millis(100);

/// A request to join.
pub struct MemberAdd<'a> {
    /// The member to add.
    pub local_member: &'a LocalEtcdMember,
    /// The member's `--wal-dir` on the host, if it has one.
    pub wal_dir: Option<String>,
    /// The node that runs the member.
    pub node: &'a Node,
    /// An administrator's client, for the Lease and the record of learners.
    pub api: &'a Api,
    /// Writes etcd's manifest for the given members, as pairs of name and peer URL.
    pub write_manifest: &'a dyn Fn(Vec<(String, String)>) -> Result,
    /// For a crash loop's message.
    pub blame: Blame<'a>,
    /// How long etcd may refuse each step. The new member has the node's `start_timeout` to start.
    pub timeout: Duration,
    /// Where progress is reported.
    pub report: &'a dyn Report,
}

/// Waits until every voter except `local_member` answers. Voters that do not are reported at once.
///
/// etcd admits nobody while a member is dead, and does not say which.
pub async fn check_members(
    etcd: &Etcd,
    local_member: &LocalEtcdMember,
    timeout: Duration,
    report: &dyn Report,
) -> Result {
    await_members(etcd, local_member, timeout, report).await.map(drop)
}

async fn await_members(
    etcd: &Etcd,
    local_member: &LocalEtcdMember,
    timeout: Duration,
    report: &dyn Report,
) -> Result<Vec<Health>> {
    let delays = Delays::new(report);
    let check = async || {
        let members = etcd.health(&local_member.endpoints).await?;
        // A voter at this host's address is one that an earlier run made, unless its data is gone.
        let is_resumed = |member: &Member| member.has_peer_url(&local_member.peer_url) && local_member.has_data();
        let dead: Vec<_> = super::dead_voters(&members).filter(|(member, _)| !is_resumed(member)).collect();
        let lines = dead.iter().flat_map(|(member, why)| [format!("{member}: {why}"), super::retire_advice(member)]);
        for (member, _) in &dead {
            delays.note(format!("[etcd] The member {member} does not answer: {}", super::retire_advice(member)));
        }
        let names = dead.iter().map(|(member, _)| member.label()).collect::<Vec<_>>().join(", ");
        if dead.is_empty() {
            return Ok(members.clone());
        }
        Err(Failure::new(format!("etcd takes no new member while {names} does not answer")).lines(lines))
    };
    Deadline::after(timeout).retry(check, |_| true).await
}

impl MemberAdd<'_> {
    /// Returns when this host's etcd is a voting member.
    pub async fn carry_out(&self) -> Result {
        let etcd = self.local_member.client()?;
        let members = await_members(&etcd, self.local_member, self.timeout, self.report).await?;
        if self.own(&members).is_some_and(|own| !own.learner) {
            self.report.say("[etcd] This node is a voting member of the etcd cluster already");
            if crate::manifest::Manifest::read(Component::Etcd)?.is_none() {
                self.write_manifest_for(members.into_iter().map(|health| health.member))?;
            }
            return Ok(());
        }
        // Every holder of the Lease has its own timeout, so waiting for the Lease needs none.
        let holder = format!("{} (join)", self.node.name);
        let lease = DisruptionLease::acquire(self.api, ADMIN_CONF, &holder, Duration::MAX, self.report).await?;
        lease.hold_during(self.add_and_promote(&etcd, &lease)).await
    }

    async fn add_and_promote(&self, etcd: &Etcd, lease: &DisruptionLease<'_>) -> Result {
        let (mut deadline, delays) = (Deadline::after(self.timeout), Delays::new(self.report));
        let (mut watch, mut is_learner) = (None::<Watch>, false);
        loop {
            lease.confirm().await?;
            let members = await_members(etcd, self.local_member, self.timeout, self.report).await?;
            let own = self.own(&members).cloned();
            if own.as_ref().is_some_and(|own| !own.learner) {
                self.report.say("[etcd] The new member has caught up, and was promoted to a voting member");
                // The record is of no use to anyone once its learner is a voter.
                learners::forget(&self.api.with_timeout(Duration::from_secs(2)), &self.node.name).await.ok();
                return Ok(());
            }
            if own.is_some() && !std::mem::replace(&mut is_learner, true) {
                deadline = Deadline::after(self.node.start_timeout.as_std().saturating_add(self.timeout));
            }
            let endpoint = members.iter().find_map(Health::voting_endpoint).unwrap_or_default();
            let step = match &own {
                // A learner that has run, and whose data is gone, cannot go on under its old id.
                Some(own) if !own.name.is_empty() && !self.local_member.has_data() => {
                    self.drop_learner(etcd, endpoint, own).await
                }
                Some(own) => self.catch_up(etcd, endpoint, own, &members, &mut watch).await,
                None => {
                    watch = None;
                    self.enter(etcd, endpoint, &members, &delays).await
                }
            };
            let failure = match step {
                Ok(None) => continue,
                Ok(Some(_)) if !deadline.passed() => {
                    sleep(ROUND).await;
                    continue;
                }
                Ok(Some(obstacle)) => Failure::new(format!("could not join etcd in {:?}", deadline.limit()))
                    .line(obstacle)
                    .lines(watch.iter().flat_map(Watch::exits)),
                Err(failure) => failure,
            };
            // A learner that is left behind would block every `kubeadm join`.
            if let Some(own) = own {
                self.drop_learner(etcd, endpoint, &own).await.ok();
            }
            return Err(failure);
        }
    }

    /// Removes a stale learner, or adds this member as one. Like the other steps, returns the reason to retry, if any.
    async fn enter(
        &self,
        etcd: &Etcd,
        endpoint: &str,
        members: &[Health],
        delays: &Delays<'_>,
    ) -> Result<Option<String>> {
        if let Some(other) = members.iter().map(|health| &health.member).find(|member| member.learner) {
            // We hold the Lease, so the join that recorded this learner is no longer running.
            if Learners::fetch(self.api).await?.contains(other) {
                return self.drop_learner(etcd, endpoint, other).await;
            }
            delays.note(format!("[etcd] Waiting for the learner {other}, which kubewright did not add"));
            let remedy =
                format!("if its join is over, run 'kubewright node remove {}' on a control plane", other.label());
            return Ok(Some(format!("the learner {other}, which kubewright did not add, is in the way\n{remedy}")));
        }
        self.set_old_data_aside().await?;
        learners::record(self.api, &self.node.name, &self.local_member.peer_url).await?;
        // etcd refuses a new member for 5 s after the previous one has joined.
        let refusal = etcd.add_learner(endpoint, &self.local_member.peer_url).await.err();
        if refusal.is_none() {
            self.report.say("[etcd] Announced new etcd member joining to the existing etcd cluster");
        }
        Ok(refusal.map(|error| error.to_string()))
    }

    async fn catch_up<'w>(
        &'w self,
        etcd: &Etcd,
        endpoint: &str,
        own: &Member,
        members: &[Health],
        watch: &mut Option<Watch<'w>>,
    ) -> Result<Option<String>> {
        match watch {
            Some(watch) => watch.look().await?,
            None => {
                self.write_manifest_for(members.iter().map(|health| health.member.clone()))?;
                *watch = Some(Watch::begin(self.node, &[Component::Etcd], self.blame)?);
                self.report.say("[etcd] Waiting for the new etcd member to join the cluster");
            }
        }
        // A voter that does not serve would cost a small cluster its quorum.
        if let Some(why) =
            members.iter().find(|health| health.member.id == own.id).and_then(|own| own.status.clone().err())
        {
            return Ok(Some(format!("the new member does not answer: {why}")));
        }
        Ok(etcd.promote(endpoint, own.id).await.err().map(|error| error.to_string()))
    }

    async fn drop_learner(&self, etcd: &Etcd, endpoint: &str, learner: &Member) -> Result<Option<String>> {
        let refusal = etcd.remove(endpoint, learner.id).await.err();
        if refusal.is_none() {
            self.report.say(&format!("[etcd] Removed the learner {learner}, whose join did not finish"));
        }
        Ok(refusal.map(|error| error.to_string()))
    }

    /// Data here belongs to a member that was removed, and etcd would start as that member again.
    async fn set_old_data_aside(&self) -> Result {
        pods::retire(&Runtime::connect_lazily(&self.node.cri_socket)?, Component::Etcd).await?;
        let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ");
        let move_aside = |directory: &str| -> Result {
            let aside = format!("{directory}.before-{time}");
            files::rename(directory, &aside)?;
            self.report.warn(&format!("[etcd] Moved the data of an earlier member to {aside}"));
            Ok(())
        };
        if self.local_member.has_data() {
            move_aside(&format!("{}/member", self.local_member.data_dir))?;
        }
        if let Some(wal_dir) = &self.wal_dir
            && files::list(wal_dir)?.iter().any(|file| file.extension().is_some_and(|it| it == "wal"))
        {
            move_aside(wal_dir)?;
        }
        Ok(())
    }

    fn write_manifest_for(&self, members: impl Iterator<Item = Member>) -> Result {
        let pair = |member: Member| {
            let name =
                if member.has_peer_url(&self.local_member.peer_url) { self.node.name.clone() } else { member.label() };
            member.peer_urls.into_iter().map(move |url| (name.clone(), url))
        };
        (self.write_manifest)(members.flat_map(pair).collect())
    }

    fn own<'m>(&self, members: &'m [Health]) -> Option<&'m Member> {
        members.iter().map(|health| &health.member).find(|member| member.has_peer_url(&self.local_member.peer_url))
    }
}
