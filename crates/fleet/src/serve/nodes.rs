//! Nodes, as a control plane reads and changes them for the fleet.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use cluster::{Api, Deadline, ObjectRef, drain::CORDON_ANNOTATION, stored::Stored};
use features::serving::{Name, ledger};
use node::{Report, Result};
use render::objects::CONTROL_PLANE_LABELS;
use serde_json::Value;

use crate::{
    console::list,
    hosts::each,
    marks::{Marks, Wanted},
    protocol::NodeState,
};

const REQUESTS_AT_ONCE: usize = 10;
/// How long a Ready node may go without a serving certificate before that is reported.
const CERTIFICATE_TIMEOUT: Duration = Duration::from_secs(60);

pub fn describe(node: &Value) -> NodeState {
    let ([label, _], addresses) = (CONTROL_PLANE_LABELS, node["status"]["addresses"].as_array().into_iter().flatten());
    NodeState {
        control_plane: !node["metadata"]["labels"][label].is_null(),
        ready: cluster::nodes::is_ready(node),
        cordoned: node["spec"]["unschedulable"] == true,
        cordoned_by_us: !node["metadata"]["annotations"][CORDON_ANNOTATION].is_null(),
        kubelet: node["status"]["nodeInfo"]["kubeletVersion"].as_str().and_then(|text| text.parse().ok()),
        addresses: addresses.filter_map(|entry| entry["address"].as_str()?.parse().ok()).collect(),
        marks: Marks::of(node),
    }
}

pub async fn all(api: &Api) -> Result<BTreeMap<String, Value>> {
    let named = |node: Value| Some((node["metadata"]["name"].as_str()?.to_owned(), node));
    Ok(api.list(&ObjectRef::node(""), &[]).await?.into_iter().filter_map(named).collect())
}

/// Why a Node is not Ready. Unless the cluster `has_network`, lacking a pod network is no reason.
pub fn obstacle(node: &Value, has_network: bool) -> Option<String> {
    let message = cluster::nodes::ready_condition(node)
        .map_or("it has not registered", |it| it["message"].as_str().unwrap_or_default());
    let lacks_network = message.starts_with("container runtime network not ready");
    (!cluster::nodes::is_ready(node) && (has_network || !lacks_network)).then(|| message.to_owned())
}

pub async fn declare(api: &Api, entries: &BTreeMap<String, BTreeSet<Name>>) -> Result {
    if !Stored::fetch(api).await?.extras.serving_certificates.enabled {
        return Ok(());
    }
    ledger::declare_all(api, entries).await
}

pub async fn mark(api: &Api, marks: &BTreeMap<String, Wanted>) -> Result {
    let write =
        async |(name, wanted): (&String, _)| api.edit(&ObjectRef::node(name), |node| Marks::write(node, wanted)).await;
    Ok(each(marks, REQUESTS_AT_ONCE, write).await.into_iter().try_for_each(|written| written.map(drop))?)
}

/// Gives the reason for each of `names` that is not Ready in time.
pub async fn await_ready(
    api: &Api,
    mut names: Vec<String>,
    timeout: Duration,
    has_network: bool,
    report: &dyn Report,
) -> Result<BTreeMap<String, String>> {
    // Each round lists all Nodes, so a large cluster is asked less often.
    let (deadline, pause) = (Deadline::after(timeout), Duration::from_millis(200 + 10 * names.len() as u64));
    let (nodes, late) = loop {
        let nodes = all(api).await?;
        let reason = |name: &String| {
            let why = obstacle(nodes.get(name).unwrap_or(&Value::Null), has_network)?;
            Some((name.clone(), format!("its Node is not Ready after {timeout:?}: {why}")))
        };
        let late = BTreeMap::from_iter(names.iter().filter_map(reason));
        if late.is_empty() || deadline.passed() {
            break (nodes, late);
        }
        report.say(&format!("waiting for {}", list(late.keys())));
        tokio::time::sleep(pause).await;
    };
    names.retain(|name| !late.contains_key(name));
    if names.iter().filter_map(|name| nodes.get(name)).any(|node| !cluster::nodes::is_ready(node)) {
        report.warn("warning: nodes stay NotReady until the cluster has a pod network: list one under manifests");
    }

    let (deadline, once) = (Deadline::after(CERTIFICATE_TIMEOUT), api.with_retry(Duration::ZERO));
    let reach = async |name: &String| {
        let ask = async || once.text(&format!("/api/v1/nodes/{name}/proxy/healthz")).await;
        if let Err(error) = deadline.retry(ask, cluster::Error::may_pass).await {
            report.warn(&format!("warning: 'kubectl logs' and 'exec' fail for {name}: {error}"));
        }
    };
    each(&names, REQUESTS_AT_ONCE, reach).await;
    Ok(late)
}
