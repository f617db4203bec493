//! The approver of kubelets' serving certificates, which one agent of a cluster is at a time.
//!
//! It watches this signer's requests, the Nodes and the ledger, and writes verdicts and the ledger. Two approvers at
//! once, as around a takeover, do no harm: the API server takes only writes that are based on what it has.

use std::{collections::BTreeMap, convert::Infallible, rc::Rc, time::Duration};

use cluster::{
    Address, Api, Lease, Mirror, Turn,
    events::Event,
    serving::{self, ServingRequest, Verdict},
};
use ops::{
    Result,
    serving::{
        Facts, NodeFacts, Reserved,
        ledger::{self, Record},
        requesting_node, review,
    },
};
use render::{
    certificates::API_SERVER,
    objects::{APPROVER_LEASE, LEDGER},
};
use tokio::{
    sync::watch::{Receiver, Sender},
    time::{sleep, timeout},
};

use crate::{
    context::Agent,
    metrics::{LEADER, PENDING, VERDICTS},
};

const JOB: &str = "approver";
const LEASE_EVERY: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(1);
/// A held request may also be freed by a change of configuration, which is not watched.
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

/// Lets another agent take over without waiting for the Lease to run out.
pub async fn resign(agent: &Agent) {
    if let Ok(api) = agent.api().await {
        timeout(RETRY, Lease::new(&api, APPROVER_LEASE, &agent.settings().node_name).release()).await.ok();
    }
}

/// Waits for the Lease and approves while it has it. Ends early when the client or the settings call for a new start.
async fn stand(agent: &Agent) -> Result {
    let api = agent.api().await?;
    let mut lease = Lease::new(&api, APPROVER_LEASE, &agent.settings().node_name);
    let mut while_it_is = async |ours: bool| -> Result<bool> {
        while Rc::ptr_eq(&api, &agent.api().await?) && agent.settings().extras.serving_certificates.enabled {
            if (lease.try_take().await? == Turn::Ours) != ours {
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
    let (requests, nodes, ledger) = (Sender::new(None), Sender::new(None), Sender::new(None));
    let ((all_requests, ours), all_nodes, the_ledger) = (serving::collection(), Address::node(""), ledger::address());
    let by_name = format!("metadata.name={LEDGER}");
    let version = |object: &serde_json::Value| Some(object["metadata"]["resourceVersion"].to_string());
    tokio::select! {
        failed = api.follow(&all_requests, &ours, ServingRequest::undecided, &requests) => Ok(failed?),
        failed = api.follow(&all_nodes, "", |node| Some(NodeFacts::of(node)), &nodes) => Ok(failed?),
        failed = api.follow(&the_ledger, &by_name, version, &ledger) => Ok(failed?),
        never = react(agent, api, requests.subscribe(), nodes.subscribe(), ledger.subscribe()) => Ok(never),
    }
}

async fn react(
    agent: &Agent,
    api: &Api,
    mut requests: Receiver<Mirror<ServingRequest>>,
    mut nodes: Receiver<Mirror<NodeFacts>>,
    mut ledger: Receiver<Mirror<String>>,
) -> Infallible {
    loop {
        ledger.mark_unchanged();
        let known = requests.borrow_and_update().clone().zip(nodes.borrow_and_update().clone());
        let mut again = Duration::MAX;
        if let Some((waiting, nodes)) = known {
            agent.metrics.set(&PENDING, "", waiting.len().try_into().unwrap_or(i64::MAX));
            match agent.outcome(JOB, round(agent, api, &waiting, nodes).await) {
                None => again = RETRY,
                Some(()) if !waiting.is_empty() => again = REVIEW_HELD_EVERY,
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

/// Frees what deleted Nodes owned, and answers the requests. Whatever it writes rests on a fresh read of that Node.
///
/// It gives up quietly if someone else writes the ledger meanwhile, since that starts the next round.
async fn round(
    agent: &Agent,
    api: &Api,
    requests: &BTreeMap<String, ServingRequest>,
    mut nodes: BTreeMap<String, NodeFacts>,
) -> Result {
    let mut record = Record::fetch(api).await?;
    let mut tracked = record.ledger.clone();
    for (name, entry) in record.ledger.entries() {
        if entry.node_uid.as_ref() != nodes.get(name).map(|node| &node.uid) {
            tracked.track(name, read_again(api, &mut nodes, name).await?.as_deref());
        }
    }
    if !record.replace(api, tracked).await? || requests.is_empty() {
        return Ok(());
    }

    agent.refresh_settings().await;
    let (reserved, settings) = (reserved(agent, api).await?, agent.settings().extras.serving_certificates);
    let mut result = Ok(());
    for request in requests.values().filter(|_| settings.enabled) {
        let judge = |nodes: &_, ledger: &_| {
            review(
                request,
                &Facts { nodes, ledger, reserved: &reserved, pin_first_request: settings.pin_first_request },
            )
        };
        if matches!(judge(&nodes, &record.ledger).0, Verdict::Hold(why) if request.held_because.as_ref() == Some(&why))
        {
            continue;
        }
        let (node, mut next) = (requesting_node(request).unwrap_or_default(), record.ledger.clone());
        if !node.is_empty() {
            next.track(node, read_again(api, &mut nodes, node).await?.as_deref());
        }
        let (verdict, pin) = judge(&nodes, &next);
        pin.map(|entry| next.set(node, entry)).transpose()?;
        if !record.replace(api, next).await? {
            break;
        }
        // One request that the API server will not let us answer must not hold up the rest.
        match request.answer(api, &verdict).await {
            Ok(true) => announce(agent, request, verdict),
            Ok(false) => {}
            Err(error) => result = Err(error.into()),
        }
    }
    result
}

/// Replaces what the watch has said of a Node, which may lag, and returns its UID.
async fn read_again(api: &Api, nodes: &mut BTreeMap<String, NodeFacts>, name: &str) -> Result<Option<String>> {
    let found = api.get(&Address::node(name)).await?.map(|node| NodeFacts::of(&node));
    nodes.remove(name);
    nodes.extend(found.clone().map(|node| (name.to_owned(), node)));
    Ok(found.map(|node| node.uid))
}

/// The configuration names neither the API servers' own addresses nor what was added to a certificate by hand.
async fn reserved(agent: &Agent, api: &Api) -> Result<Reserved> {
    let cluster = &agent.settings().cluster;
    let serving = cluster::api_servers(api).await?.into_iter().map(|server| server.ip());
    let own =
        host::files::read(API_SERVER.cert_path(cluster)).ok().and_then(|pem| pki::Certificate::from_pem(pem).ok());
    let own = own.map(|certificate| certificate.spec().clone()).unwrap_or_default();
    Ok(Reserved::new(cluster, serving.chain(own.ip_addresses).map(|ip| ip.to_string()).chain(own.dns_names)))
}

fn announce(agent: &Agent, request: &ServingRequest, verdict: Verdict) {
    let (word, reason, why) = match &verdict {
        Verdict::Approve => ("approved", "ServingCertificateApproved", String::new()),
        Verdict::Hold(why) => ("held", "ServingCertificateHeld", format!(": {why}")),
        Verdict::Deny(why) => ("denied", "ServingCertificateDenied", format!(": {why}")),
    };
    agent.metrics.count(&VERDICTS, word);
    let message = format!("{word} the request of {}{why}", request.requester);
    agent.tell(Event { object: request.reference(), warning: verdict != Verdict::Approve, reason, message });
}
