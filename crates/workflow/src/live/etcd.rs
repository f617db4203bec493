//! Which version this node's etcd member moves to, and through which intermediate version.

use std::time::Duration;

use config::{PullPolicy, Version};
use host::{cri::Runtime, preflight::Finding};
use node::{
    Failure, Result,
    etcd::{
        LocalEtcdMember,
        versions::{self, Route, Running},
    },
    images::Pull,
    manifest::Manifest,
    pods,
};

use super::{Intent, Live};
use crate::steps::preflight::{error, warning};

/// What a restart of this node's member has to respect.
#[derive(Default)]
pub struct Review {
    /// The image that the member has to run before the wanted one.
    pub step: Option<String>,
    /// Whether the member must wait for other members before it moves to the wanted image.
    pub is_held: bool,
    /// What is left to do on other nodes, or later on this one.
    pub outlook: Option<String>,
    pub findings: Vec<Finding>,
}

/// The members, once all answer. Only a command that changes the node waits for that.
pub async fn members(live: &Live, local_member: &LocalEtcdMember) -> Result<Vec<Running>> {
    let timeout =
        if live.intent == Intent::Change { live.context.timeouts.etcd_api_call.as_std() } else { Duration::ZERO };
    versions::of_healthy_members(local_member, timeout, &*live.context.report).await
}

/// Judges the member's move from one manifest to the next. `again` is the command that takes another node there.
/// With `forced`, a step whose image cannot be pulled is left out.
pub async fn review(live: &Live, before: &Manifest, after: &Manifest, again: &str, forced: bool) -> Review {
    let refused = |finding| Review { findings: vec![finding], ..Review::default() };
    let members = match members(live, &LocalEtcdMember::of(before)).await {
        Ok(members) => members,
        Err(failure) => return refused(error("EtcdHealth", &failure, "restart no member until all answer")),
    };
    let Some(wanted) = pods::tagged_version(after.image()).filter(|_| before.image() != after.image()) else {
        return Review::default();
    };
    if let Some(why) = versions::obstacle(&members, &wanted) {
        let fix = "set etcd.local.imageTag to a version in between, with 'kubewright reconfigure'";
        return refused(error("EtcdVersion", &why, fix));
    }
    let route = versions::route(&members, &wanted);
    let step = route.step.map(|tag| format!("{}:{tag}", pods::split_image(after.image()).0));
    if let Some(image) = step.as_ref().filter(|_| live.intent == Intent::Change)
        && let Err(cause) = obtain(live, image).await
    {
        let may_skip =
            (forced || versions::has_begun(&members, &wanted)) && !versions::cannot_skip_step(&members, &wanted);
        let why = format!("etcd has to run {image} before {wanted}, or it may damage its data, and {cause}");
        let fix = "mirror or load that image; --force, like ignoring this check, leaves the step out";
        return refused(if may_skip { warning("EtcdVersion", &why, fix) } else { error("EtcdVersion", &why, fix) });
    }
    let outlook =
        outlook(&members, &wanted, &route).map(|what| format!("{what}: run '{} {again}' there", live.context.program));
    let outlook = outlook.map(|line| if route.waits_for.is_empty() { line } else { line + ", and then here again" });
    Review { step, is_held: !route.waits_for.is_empty(), outlook, findings: Vec::new() }
}

/// Whether a component is etcd, and gets another quota.
pub fn changes_quota(before: &Manifest, after: &Manifest) -> bool {
    before.flag("quota-backend-bytes") != after.flag("quota-backend-bytes")
}

/// Ends etcd's NOSPACE alarm during and after `restart`, since an API server has to write in order to start.
/// A member that is still over its quota raises the alarm again.
pub async fn disarm_no_space_during(local_member: &LocalEtcdMember, restart: impl Future<Output = Result>) -> Result {
    let (etcd, own) = (local_member.client()?, local_member.client_url());
    let keep_disarming = async {
        loop {
            etcd.disarm_no_space(own).await.ok();
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    };
    tokio::select! {
        restarted = restart => restarted?,
        never = keep_disarming => never,
    }
    Ok(etcd.disarm_no_space(own).await?)
}

/// Which other members are still to move, once this one has gone as far as it can.
fn outlook(members: &[Running], wanted: &Version, route: &Route) -> Option<String> {
    if !route.waits_for.is_empty() {
        let others = route.waits_for.join(", ");
        return Some(format!("etcd cannot move to {wanted} until a later patch release runs on {others}"));
    }
    let behind = members.iter().filter(|member| !member.is_own && member.version.series() < wanted.series());
    let behind: Vec<_> = behind.map(|member| member.name.as_str()).collect();
    (!behind.is_empty()).then(|| format!("etcd has yet to move to {wanted} on {}", behind.join(", ")))
}

/// Pulls the image now. The kubelet would pull it only after etcd has stopped.
async fn obtain(live: &Live, image: &str) -> Result {
    let (runtime, report) = (&Runtime::connect(&live.context.node.cri_socket).await?, &*live.context.report);
    let pull = Pull { runtime, policy: PullPolicy::IfNotPresent, serial: true, tag: "[preflight]", report };
    pull.all(&[image.to_owned()]).await.pop().map_or(Ok(()), |error| Err(Failure::from(error)))
}
