//! Taking a member out of etcd without costing the others their quorum.

use std::time::Duration;

use cluster::{
    Deadline,
    etcd::{Etcd, Health, Member, Removal, review_removal},
};

use crate::{Failure, Report, lease::DisruptionLease};

/// The flag that lets a command go on although the other members lose their quorum, or have lost it.
pub const QUORUM_FLAG: &str = "--allow-quorum-loss";

/// A request to remove one member.
pub struct MemberRemove<'a> {
    /// The cluster.
    pub etcd: &'a Etcd,
    /// Client URLs at which some member may answer.
    pub endpoints: Vec<String>,
    /// Picks the member.
    pub is_target: &'a dyn Fn(&Member) -> bool,
    /// The Lease, if the API could be reached to take it.
    pub lease: Option<&'a DisruptionLease<'a>>,
    /// How long members may stay silent before they count as dead.
    pub grace: Duration,
    /// How long etcd may keep turning a safe removal down.
    pub timeout: Duration,
    /// Where progress is reported.
    pub report: &'a dyn Report,
}

/// How a [`MemberRemove`] ended.
pub enum MemberRemoveOutcome {
    /// The others have agreed to its removal, and carry on with a quorum.
    Removed,
    /// The cluster that answers does not list it.
    NotListed,
    /// It is the only voter, and stays.
    Last,
    /// No member answered.
    Unreachable(Failure),
    /// The member stays, because the quorum needs it, another node holds the Lease, or etcd refused.
    Refused(Failure),
}

impl MemberRemove<'_> {
    /// Hands over leadership, removes the member, and checks that it is no longer listed.
    pub async fn carry_out(mut self) -> MemberRemoveOutcome {
        let deadline = Deadline::after(self.timeout);
        let mut committed = false;
        loop {
            if let Some(lease) = self.lease.filter(|_| !committed)
                && let Err(failure) = lease.confirm().await
            {
                return MemberRemoveOutcome::Refused(failure);
            }
            let (target, members) = match self.review(committed).await {
                Ok(safe) => safe,
                // The removal was accepted. The other members may be unreachable because they are leaving too.
                Err(MemberRemoveOutcome::NotListed | MemberRemoveOutcome::Unreachable(_)) if committed => {
                    return MemberRemoveOutcome::Removed;
                }
                Err(outcome) => return outcome,
            };
            let result = self.remove(&target, &members).await;
            committed |= result.is_ok();
            if !deadline.pause().await {
                let cause = result.err().map_or("it is still listed".to_owned(), |error| error.to_string());
                let what = format!("could not remove the etcd member {}", target.member);
                return MemberRemoveOutcome::Refused(Failure::new(what).line(cause));
            }
        }
    }

    /// Changes nothing. Gives the member if it could be removed now, and else how [`Self::carry_out`] would end.
    pub async fn check(&mut self) -> Result<Health, MemberRemoveOutcome> {
        self.review(false).await.map(|(target, _)| target)
    }

    /// Waits until the removal is safe, and gives the member and all members.
    async fn review(&mut self, committed: bool) -> Result<(Health, Vec<Health>), MemberRemoveOutcome> {
        let grace = Deadline::after(self.grace);
        loop {
            let obstacle = match self.etcd.health(&self.endpoints).await {
                Err(error) if committed => return Err(MemberRemoveOutcome::Unreachable(error.into())),
                Err(error) => MemberRemoveOutcome::Unreachable(error.into()),
                Ok(members) => {
                    super::add_endpoints(&mut self.endpoints, &members);
                    let target = members.iter().find(|health| (self.is_target)(&health.member));
                    let target = target.ok_or(MemberRemoveOutcome::NotListed)?;
                    match review_removal(&members, target.member.id) {
                        Removal::LastMember => return Err(MemberRemoveOutcome::Last),
                        Removal::Safe => return Ok((target.clone(), members)),
                        unsafe_ => MemberRemoveOutcome::Refused(explain(&unsafe_, target, &members)),
                    }
                }
            };
            if !grace.pause().await {
                return Err(obstacle);
            }
        }
    }

    async fn remove(&self, target: &Health, members: &[Health]) -> cluster::Result<()> {
        let others = members.iter().filter(|health| health.member.id != target.member.id);
        // A safe removal always leaves a voter that answers.
        let Some((heir, endpoint)) = others.filter_map(|health| Some((health, health.voting_endpoint()?))).next()
        else {
            return Ok(());
        };
        if let Some(own) = target.voting_endpoint().filter(|_| target.leads()) {
            self.etcd.move_leader(own, heir.member.id).await?;
            self.report.say(&format!("[etcd] Handed leadership to {}", heir.member));
        }
        self.etcd.remove(endpoint, target.member.id).await?;
        self.report.say(&format!("[etcd] Removed the member {}", target.member));
        Ok(())
    }
}

fn explain(verdict: &Removal, target: &Health, members: &[Health]) -> Failure {
    let member = &target.member;
    let failure = Failure::new(match verdict {
        Removal::NoQuorum => format!("the etcd member {member} cannot be removed, as etcd has no quorum"),
        _ => format!("removing the etcd member {member} would cost the others their quorum"),
    });
    let dead: Vec<_> = super::dead_voters(members).collect();
    let failure = failure.lines(dead.iter().map(|(member, why)| format!("{member} does not answer: {why}")));
    match (verdict, dead.first()) {
        (Removal::CostsQuorum, Some((member, _))) => failure.line(super::retire_advice(member)),
        _ => failure.line("bring enough of them back for a majority"),
    }
}
