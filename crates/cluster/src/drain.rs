//! Taking a node out of service through the eviction API, and putting it back.

use std::time::Duration;

use serde_json::{Value, json};

use crate::{Api, Deadline, Error, ObjectRef, Result};

/// Marks a Node that we have cordoned. A cordon without it is someone else's, and stays.
pub const CORDON_ANNOTATION: &str = "kubewright.dev/cordoned";
const ROUND: Duration = Duration::from_millis(500);

/// One node's drain.
pub struct Drain<'a> {
    /// The Node's name.
    pub node: &'a str,
    /// How long its pods may take to leave.
    pub timeout: Duration,
    /// Whether to evict pods that have no controller, and after the timeout to delete those that a budget protects.
    pub force: bool,
    /// Is told what the drain waits for.
    pub waiting: &'a dyn Fn(&str),
}

impl Drain<'_> {
    /// Cordons the node, and returns once only its DaemonSet pods and static pods are left. A failure uncordons it.
    pub async fn run(&self, api: &Api) -> Result<()> {
        let cordon = |node: &mut Value| {
            if node["spec"]["unschedulable"] != true {
                node["spec"]["unschedulable"] = true.into();
                node["metadata"]["annotations"][CORDON_ANNOTATION] = json!("true");
            }
        };
        api.edit(&ObjectRef::node(self.node), cordon).await?;
        let emptied = self.empty(api).await;
        if emptied.is_err() {
            uncordon(api, self.node).await?;
        }
        emptied
    }

    /// The pods that have yet to leave the node.
    pub async fn pods(&self, api: &Api) -> Result<Vec<Value>> {
        let selector = format!("spec.nodeName={}", self.node);
        let pods = api.list(&ObjectRef::new("v1", "Pod", None, ""), &[("fieldSelector", &selector)]).await?;
        Ok(pods.into_iter().filter(must_leave).collect())
    }

    async fn empty(&self, api: &Api) -> Result<()> {
        let (mut deadline, mut overrules) = (Deadline::after(self.timeout), false);
        let refuse = |why| Error::Drain { node: self.node.to_owned(), why };
        loop {
            let pods = self.pods(api).await?;
            let is_leaving = |pod: &Value| !pod["metadata"]["deletionTimestamp"].is_null();
            if let Some(pod) = pods.iter().find(|pod| controller(pod).is_none() && !is_leaving(pod) && !self.force) {
                return Err(refuse(format!("the {} has no controller that would make it again", ObjectRef::pod(pod))));
            }
            let mut refusals = Vec::new();
            for pod in pods.iter().filter(|pod| !is_leaving(pod)) {
                let address = ObjectRef::pod(pod);
                let once = api.with_retry(Duration::ZERO);
                match if overrules { once.delete(&address).await.map(drop) } else { once.evict(pod).await } {
                    Err(error) if matches!(error.status(), Some(404 | 409)) => {}
                    Err(Error::Refused { code: 429 | 500.., message, .. }) => {
                        refusals.push(format!("the {address} is not evicted: {message}"));
                    }
                    Err(error) if error.may_pass() => refusals.push(error.to_string()),
                    other => other?,
                }
            }
            let still_there = || pods.first().map(|pod| format!("the {} has not ended yet", ObjectRef::pod(pod)));
            let Some(obstacle) = refusals.first().cloned().or_else(still_there) else { return Ok(()) };
            if deadline.passed() {
                if overrules || !self.force {
                    return Err(refuse(format!("after {:?}, {obstacle}", self.timeout)));
                }
                (deadline, overrules) = (Deadline::after(self.timeout), true);
                continue;
            }
            (self.waiting)(&obstacle);
            tokio::time::sleep(ROUND).await;
        }
    }
}

/// Ends a cordon, if it is ours.
pub async fn uncordon(api: &Api, node: &str) -> Result<()> {
    let change = |node: &mut Value| {
        let annotations = node.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut);
        if annotations.and_then(|annotations| annotations.remove(CORDON_ANNOTATION)).is_some() {
            node["spec"]["unschedulable"] = false.into();
        }
    };
    api.edit(&ObjectRef::node(node), change).await.map(drop)
}

fn controller(pod: &Value) -> Option<&str> {
    pod["metadata"]["ownerReferences"].as_array()?.iter().find(|owner| owner["controller"] == true)?["kind"].as_str()
}

fn must_leave(pod: &Value) -> bool {
    let is_mirror = !pod["metadata"]["annotations"]["kubernetes.io/config.mirror"].is_null();
    let has_ended = matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
    !is_mirror && !has_ended && controller(pod) != Some("DaemonSet")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::scripted::Script;

    fn pod(name: &str, owner: Option<&str>) -> Value {
        let owners = Vec::from_iter(owner.map(|kind| json!({"kind": kind, "controller": true})));
        json!({"metadata": {"namespace": "shop", "name": name, "ownerReferences": owners}})
    }

    fn node(ours: bool) -> (u16, Value) {
        let annotations = if ours { json!({CORDON_ANNOTATION: "true"}) } else { json!({}) };
        (200, json!({"metadata": {"annotations": annotations}, "spec": {"unschedulable": true}}))
    }

    async fn drain(script: &Script, force: bool) -> Result<()> {
        Drain { node: "w", timeout: Duration::ZERO, force, waiting: &|_| {} }.run(&script.api()).await
    }

    fn budget() -> (u16, Value) {
        let cause = json!({"reason": "DisruptionBudget", "message": "The disruption budget web needs 2 healthy pods"});
        (429, json!({"message": "Cannot evict.", "details": {"causes": [cause]}}))
    }

    #[tokio::test(start_paused = true)]
    async fn a_budget_stops_the_drain_and_ends_our_cordon() {
        let pods = (200, json!({"items": [pod("proxy", Some("DaemonSet")), pod("web-1", Some("ReplicaSet"))]}));
        let script = Script::new([node(true), pods, budget(), node(true), node(false)]);
        let error = drain(&script, false).await.unwrap_err().to_string();
        assert!(error.contains("shop/web-1") && error.contains("budget web"), "{error}");
        assert_eq!(script.last_body()["spec"]["unschedulable"], false);
    }

    #[tokio::test(start_paused = true)]
    async fn a_pod_with_no_controller_stays_and_so_does_anothers_cordon() {
        let script = Script::new([node(false), (200, json!({"items": [pod("once", None)]})), node(false)]);
        assert!(drain(&script, false).await.unwrap_err().to_string().contains("shop/once has no controller"));
        assert_eq!(script.methods(), ["GET"; 3]);
    }

    #[tokio::test(start_paused = true)]
    async fn force_deletes_only_after_the_timeout() {
        let pods = (200, json!({"items": [pod("once", None)]}));
        // The second eviction is not sent, as the first was refused less than a second before.
        let rounds = [pods.clone(), budget(), pods.clone(), pods, (200, json!({})), (200, json!({}))];
        let script = Script::new([node(true)].into_iter().chain(rounds));
        Drain { node: "w", timeout: ROUND, force: true, waiting: &|_| {} }.run(&script.api()).await.unwrap();
        assert_eq!(script.methods().iter().filter(|method| *method == "DELETE").count(), 1);
        assert_eq!(script.methods()[2], "POST");
    }
}
