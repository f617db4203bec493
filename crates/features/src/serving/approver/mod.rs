//! The approver of kubelet serving CSRs. Leader election picks one agent in the cluster to run it.
//!
//! The approver watches this signer's CSRs, the Nodes and the ledger, and writes verdicts and the ledger. Two approvers
//! at once, as around a takeover, do no harm: the API server rejects a write with a stale resourceVersion.

mod csrs;

use std::{convert::Infallible, rc::Rc, sync::Arc, time::Duration};

use cluster::{Api, Lease, LeaseState, ObjectRef, serving};
use csrs::{CsrApprover, Mirrors};
use node::Result;
use render::objects::{APPROVER_LEASE, LEDGER};
use tokio::time::{sleep, timeout};

use crate::{
    agent::{
        context::Agent,
        metrics::{LEADER, PENDING},
    },
    serving::{NodeFacts, ledger, of_a_node},
};

const JOB: &str = "approver";
const LEASE_EVERY: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(1);
/// A pending CSR may also be unblocked by a change of configuration or of DNS, which are not watched.
const REVIEW_HELD_EVERY: Duration = Duration::from_secs(60);

pub async fn run(agent: &Agent) -> Infallible {
    loop {
        if agent.settings().extras.serving_certificates.enabled {
            agent.outcome(JOB, stand(agent).await);
        }
        agent.metrics.set(&LEADER, "", 0);
        agent.metrics.set(&PENDING, "", 0);
        sleep(RETRY).await;
    }
}

/// Lets another agent take over without waiting for the Lease to expire.
pub async fn resign(agent: &Agent) {
    if let Ok(api) = agent.api().await {
        timeout(RETRY, Lease::new(&api, APPROVER_LEASE, &agent.settings().node_name).release()).await.ok();
    }
}

/// Waits for the Lease and approves while it has it. Ends early when the client or the settings call for a new start.
async fn stand(agent: &Agent) -> Result {
    let api = agent.api().await?;
    let lease = Lease::new(&api, APPROVER_LEASE, &agent.settings().node_name);
    let while_it_is = async |ours: bool| -> Result<bool> {
        while Arc::ptr_eq(&api, &agent.api().await?) && agent.settings().extras.serving_certificates.enabled {
            if (lease.try_take().await? == LeaseState::Ours) != ours {
                return Ok(true);
            }
            if !ours {
                agent.outcome(JOB, Ok(()));
                agent.metrics.set(&LEADER, "", 0);
            }
            sleep(LEASE_EVERY).await;
        }
        Ok(false)
    };
    if !while_it_is(false).await? {
        return Ok(());
    }
    agent.metrics.set(&LEADER, "", 1);
    tokio::select! {
        ended = while_it_is(true) => ended.map(drop),
        failed = lead(agent, &api) => failed.map(drop),
    }
}

async fn lead(agent: &Agent, api: &Api) -> Result<Infallible> {
    let mirrors = Mirrors::default();
    let ((all_requests, ours), all_nodes, the_ledger) = (serving::collection(), ObjectRef::node(""), ledger::address());
    let (briefly, by_name) = (api.metadata_only(), format!("metadata.name={LEDGER}"));
    let undecided = |object: &_| of_a_node(object).map(Rc::new);
    tokio::select! {
        failed = api.watch(&all_requests, &ours, undecided, &mirrors.requests) => Ok(failed?),
        failed = api.watch(&all_nodes, "", |node| Some(NodeFacts::of(node)), &mirrors.nodes) => Ok(failed?),
        failed = briefly.watch(&the_ledger, &by_name, |it| ledger::version(it).ok(), &mirrors.ledger) => Ok(failed?),
        never = react(agent, api, &mirrors) => Ok(never),
    }
}

async fn react(agent: &Agent, api: &Api, mirrors: &Mirrors) -> Infallible {
    let (mut requests, mut nodes, mut ledger) =
        (mirrors.requests.subscribe(), mirrors.nodes.subscribe(), mirrors.ledger.subscribe());
    let mut approver = CsrApprover::new(agent, api);
    loop {
        ledger.mark_unchanged();
        let mut again = Duration::MAX;
        if requests.borrow_and_update().listed && nodes.borrow_and_update().listed {
            let waiting = requests.borrow().members.len();
            agent.metrics.set(&PENDING, "", waiting.try_into().unwrap_or(i64::MAX));
            match agent.outcome(JOB, approver.round(mirrors).await) {
                None => again = RETRY,
                Some(()) if waiting > 0 => again = REVIEW_HELD_EVERY,
                Some(()) => {}
            }
        }
        tokio::select! {
            _ = requests.changed() => {}
            _ = nodes.changed() => {}
            _ = ledger.changed() => {}
            () = sleep(again) => {}
        }
    }
}
