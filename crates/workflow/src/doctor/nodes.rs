//! What the API knows of nodes: of all on a control plane, and of itself on a worker.

use std::collections::BTreeMap;

use cluster::{Api, ObjectRef, serving::ServingRequest};
use config::Version;
use jiff::{SignedDuration, Timestamp};
use node::Result;
use serde_json::Value;

use super::{DoctorContext, Finding};
use crate::live::servers::name;

/// An approver that runs answers within a second.
const REQUEST_OVERDUE: SignedDuration = SignedDuration::from_secs(30);
/// The API server's time is cut to seconds, and a request may have been slow.
const CLOCK_TOLERANCE: SignedDuration = SignedDuration::from_secs(15);
const KUBELET_MINORS_BEHIND: u64 = 3;

pub async fn requests(api: &Api) -> Result<Vec<Finding>> {
    Ok(unanswered(&api.list(&cluster::serving::collection().0, &[]).await?, Timestamp::now()))
}

pub async fn readiness(context: &DoctorContext, api: &Api) -> Result<Vec<Finding>> {
    let (nodes, own) = (nodes(context, api).await?, context.node.registered_name());
    let absent = !nodes.iter().any(|node| name(node) == own);
    let absent = absent.then(|| Finding::failure(format!("there is no Node {own}"), "systemctl restart kubelet"));
    let finding = |node: &Value| {
        let (name, condition) = (name(node), cluster::nodes::ready_condition(node).cloned().unwrap_or_default());
        let fix = match name == own {
            true => "repair what is found above, or see journalctl -eu kubelet".to_owned(),
            false if condition["status"] == "False" => format!("run 'kubewright doctor' on {name}"),
            false => format!("run 'kubewright doctor' on {name}; only if it is gone, 'kubewright node remove {name}'"),
        };
        let why = condition["message"].as_str().unwrap_or("it has not reported");
        Finding::failure(format!("the Node {name} is not Ready: {why}"), fix)
    };
    Ok(nodes.iter().filter(|node| !cluster::nodes::is_ready(node)).map(finding).chain(absent).collect())
}

pub async fn versions(context: &DoctorContext, api: &Api) -> Result<Vec<Finding>> {
    let server = cluster::server_version(api).await?;
    let unknown = context.stored.as_ref().and_then(|stored| stored.cluster.version_warning());
    let unknown = unknown.map(|cause| Finding::warning(cause, "install a newer kubewright"));
    Ok(nodes(context, api).await?.iter().filter_map(|node| version_skew(node, &server)).chain(unknown).collect())
}

pub async fn clocks(context: &DoctorContext, api: &Api) -> Result<Vec<Finding>> {
    let own =
        ObjectRef::new("coordination.k8s.io/v1", "Lease", Some("kube-node-lease"), &context.node.registered_name());
    Ok(visible(context, api, &own).await?.iter().filter_map(clock_skew).collect())
}

async fn nodes(context: &DoctorContext, api: &Api) -> Result<Vec<Value>> {
    visible(context, api, &ObjectRef::node(&context.node.registered_name())).await
}

/// Lists all objects of `own`'s kind on a control plane. A worker reads only `own`.
async fn visible(context: &DoctorContext, api: &Api, own: &ObjectRef) -> Result<Vec<Value>> {
    Ok(if context.is_control_plane { api.list(own, &[]).await? } else { Vec::from_iter(api.get(own).await?) })
}

/// Reports unsigned CSRs. Only each kubelet's newest counts, since abandoned CSRs stay for a day.
fn unanswered(requests: &[Value], now: Timestamp) -> Vec<Finding> {
    let created = |request: &Value| time(&request["metadata"]["creationTimestamp"]).unwrap_or_default();
    let mut sorted: Vec<_> = requests.iter().filter(|it| text(&it["spec"]["signerName"]).contains("kubelet")).collect();
    sorted.sort_by_key(|request| (created(request), request["status"]["certificate"].is_string()));
    let key = |request: &Value| ["username", "signerName"].map(|field| text(&request["spec"][field]).to_owned());
    let newest = BTreeMap::from_iter(sorted.into_iter().map(|request| (key(request), request)));
    let finding = |([user, _], request): ([String; 2], &Value)| {
        let conditions = request["status"]["conditions"].as_array().cloned().unwrap_or_default();
        let refusal = conditions.iter().find(|condition| condition["type"] != "Approved");
        let overdue = now.duration_since(created(request)) > REQUEST_OVERDUE;
        let name = name(request);
        let (why, fix) = match (refusal, ServingRequest::undecided(request).and_then(|it| it.held_because)) {
            _ if request["status"]["certificate"].is_string() => return None,
            (Some(refusal), _) => {
                (format!("was refused: {}", text(&refusal["message"])), format!("kubectl describe csr {name}"))
            }
            (_, Some(why)) => {
                (format!("is pending: {why}"), "kubewright node addresses NODE --set ADDRESSES".to_owned())
            }
            _ if !overdue => return None,
            _ if conditions.is_empty() => (
                "is pending, and no approver has looked at it".to_owned(),
                format!("check it with 'kubectl describe csr {name}', then 'kubectl certificate approve {name}'"),
            ),
            _ => ("is approved, but not signed".to_owned(), "run 'kubewright doctor' on each control plane".to_owned()),
        };
        Some(Finding::failure(format!("the CSR {name} of {user} {why}"), fix))
    };
    newest.into_iter().filter_map(finding).collect()
}

fn version_skew(node: &Value, server: &Version) -> Option<Finding> {
    let kubelet: Version = text(&node["status"]["nodeInfo"]["kubeletVersion"]).parse().ok()?;
    let allowed = server.minor().saturating_sub(KUBELET_MINORS_BEHIND)..=server.minor();
    (!allowed.contains(&kubelet.minor())).then(|| {
        Finding::failure(
            format!("the kubelet of {} is {kubelet}, which an API server of {server} does not support", name(node)),
            format!(
                "install a kubelet from 1.{} to 1.{} there, then systemctl restart kubelet",
                allowed.start(),
                allowed.end()
            ),
        )
    })
}

/// A kubelet stamps its Lease by its own clock, and the API server stamps the same write by its own.
fn clock_skew(lease: &Value) -> Option<Finding> {
    let writes = lease["metadata"]["managedFields"].as_array()?.iter();
    let renewals = writes.filter(|write| write["fieldsV1"]["f:spec"].get("f:renewTime").is_some());
    let skew =
        time(&lease["spec"]["renewTime"])?.duration_since(renewals.filter_map(|write| time(&write["time"])).max()?);
    let way = if skew.is_positive() { "ahead of" } else { "behind" };
    (skew.abs() > CLOCK_TOLERANCE).then(|| {
        Finding::failure(
            format!("the clock of {} is {} s {way} its API server's", name(lease), skew.abs().as_secs()),
            "timedatectl set-ntp true, on both hosts",
        )
    })
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_kubelet_may_be_three_versions_older_and_none_newer() {
        let skewed = |kubelet| {
            let node = json!({"status": {"nodeInfo": {"kubeletVersion": kubelet}}});
            version_skew(&node, &Version::new(1, 33, 4)).is_some()
        };
        assert_eq!(["v1.29.9", "v1.30.0", "v1.33.9", "v1.34.0", ""].map(skewed), [true, false, false, true, false]);
    }

    #[test]
    fn only_a_kubelets_newest_request_counts_once_it_is_overdue() {
        let at = |seconds| Timestamp::from_second(seconds).unwrap();
        let request = |seconds, status| {
            json!({"metadata": {"creationTimestamp": at(seconds)}, "status": status,
                "spec": {"username": "system:node:a", "signerName": "kubernetes.io/kubelet-serving"}})
        };
        let (pending, signed) = (request(0, json!({})), request(1, json!({"certificate": "x"})));
        let count = |requests: &[&Value], now| {
            unanswered(&requests.iter().copied().cloned().collect::<Vec<_>>(), at(now)).len()
        };
        assert_eq!([count(&[&pending], 10), count(&[&pending], 60), count(&[&signed, &pending], 60)], [0, 1, 0]);
    }
}
