//! The rollout of one Deployment or DaemonSet.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use cluster::{Deadline, ObjectRef};
use futures::future::join_all;
use node::{Failure, Result, logs, probe::Probe};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::Instant;

use super::ProxyConfig;
use crate::live::{Live, dns, servers::name};

/// The port of kube-proxy's default `healthzBindAddress`.
const PROXY_HEALTH_PORT: u16 = 10256;
/// kube-proxy has no readiness probe, so a pod that exits at once is ready for a moment. If no new pod can be asked, as
/// behind a firewall, all have to stay ready for this long.
const MIN_READY: Duration = Duration::from_secs(10);
/// How many new kube-proxy pods are asked for their health. There is one on every node.
const ASKED_PROXIES: usize = 3;

/// A Deployment or DaemonSet as it was before its update.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Workload {
    pub before: Value,
    /// Whether each of its pods was ready, by name.
    old_pods: BTreeMap<String, bool>,
}

/// How the wait for a rollout ended.
pub enum Rollout {
    /// The new pods work, or something other than the update holds them up.
    Accepted,
    /// A new pod does not start.
    Stuck(Failure),
}

/// How far a rollout has come.
#[derive(Debug, PartialEq)]
enum Progress {
    Done,
    /// In progress. Holds what is still missing.
    Waiting(String),
    /// Blocked for a reason that the update did not cause.
    Held(&'static str),
    /// A new pod does not start. Holds its name and the kubelet's reason.
    Stuck(String, String),
}

impl Workload {
    pub fn new(before: Value, pods: &[Value]) -> Self {
        Self { before, old_pods: pods.iter().map(|pod| (name(pod).to_owned(), is_ready(pod))).collect() }
    }

    /// Whether `now` has had no change but one update, so that putting it back would lose nobody else's edit.
    pub fn is_ours_to_undo(&self, now: &Value) -> bool {
        let [then, since] = [&self.before, now].map(|it| it["metadata"]["generation"].as_u64().unwrap_or_default());
        now["metadata"]["uid"] == self.before["metadata"]["uid"]
            && (since.saturating_sub(then) <= 1 || now["spec"] == self.before["spec"])
    }

    /// Whether the update has reached every pod of `now`, and works. A pod that fails after that has another cause.
    pub async fn has_rolled_out(&self, live: &Live, now: &Value, config: Option<&ProxyConfig>) -> Result<bool> {
        let pods = pods(live, now).await?;
        Ok(is_up_to_date(now)
            && self.outdated_pod(live, &pods, config).is_none()
            && self.new_pod_answers(live, &pods).await)
    }

    /// Waits for the new pods. `config` is what they have to read.
    pub async fn until_rolled_out(&self, live: &Live, config: Option<&ProxyConfig>) -> Result<Rollout> {
        let (address, report) = (ObjectRef::of(&self.before), &*live.context.report);
        if !self.old_pods.values().any(|was_ready| *was_ready) {
            report.warn(&format!("[addons] No pod of the {address} was ready before, so its rollout is not awaited"));
            return Ok(Rollout::Accepted);
        }
        live.context.say(format!("[addons] Waiting for the {address} to roll out"));
        let (mut deadline, mut last) = (Deadline::after(live.timeout()), String::new());
        let (is_proxy, mut ready_since) = (is_proxy(&self.before), None);
        loop {
            let (now, pods) = (live.api.get(&address).await?.unwrap_or_default(), pods(live, &self.before).await?);
            let progress = match self.outdated_pod(live, &pods, config) {
                Some(pod) => replace_outdated(live, pod).await?,
                None => progress(self, &now, &pods),
            };
            ready_since = (progress == Progress::Done).then(|| ready_since.unwrap_or_else(Instant::now));
            let missing = match progress {
                Progress::Done if !is_proxy || self.new_pods(&pods).next().is_none() => return Ok(Rollout::Accepted),
                Progress::Done if self.new_pod_answers(live, &pods).await => {
                    live.context.say("[addons] kube-proxy answers");
                    return Ok(Rollout::Accepted);
                }
                Progress::Done if ready_since.is_some_and(|since| since.elapsed() >= MIN_READY) => {
                    return Ok(Rollout::Accepted);
                }
                Progress::Done => "its new pods do not stay ready".to_owned(),
                Progress::Held(why) => {
                    report.warn(&format!("[addons] WARNING: the {address} has not rolled out yet, as {why}"));
                    return Ok(Rollout::Accepted);
                }
                // CoreDNS's readiness probe runs only every ten seconds.
                Progress::Waiting(_) if !is_proxy && self.new_pod_answers(live, &pods).await => {
                    return Ok(Rollout::Accepted);
                }
                Progress::Waiting(missing) => missing,
                Progress::Stuck(pod, why) => {
                    let cause = exit_reason(live, &pod).await;
                    let missing = format!("the new pod {pod} does not start: {why}");
                    if !cause.as_deref().is_some_and(logs::is_transient) {
                        let log = cause.map(|line| format!("its log ends: {line}"));
                        return Ok(Rollout::Stuck(Failure::new(missing).lines(log)));
                    }
                    format!("{missing}; its log ends: {}", cause.unwrap_or_default())
                }
            };
            // A DaemonSet replaces one pod at a time, so a large cluster needs the timeout for each.
            let count = now["status"]["updatedNumberScheduled"].to_string();
            if std::mem::replace(&mut last, count) != last {
                deadline = Deadline::after(live.timeout());
            }
            if deadline.passed() {
                return Err(Failure::new(format!(
                    "the {address} has not rolled out after {:?}: {missing}",
                    deadline.limit()
                ))
                .line("see 'kubectl -n kube-system get pods -o wide', and run the same command again"));
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    fn new_pods<'a>(&self, pods: &'a [Value]) -> impl Iterator<Item = &'a Value> {
        pods.iter().filter(|pod| !self.old_pods.contains_key(name(pod)))
    }

    fn own_new_pod<'a>(&self, live: &Live, pods: &'a [Value]) -> Option<&'a Value> {
        self.new_pods(pods).find(|pod| pod["spec"]["nodeName"] == *live.context.node.registered_name())
    }

    /// This node's new pod, if it was given the old configuration. Its health then says nothing about the new one.
    fn outdated_pod<'a>(&self, live: &Live, pods: &'a [Value], config: Option<&ProxyConfig>) -> Option<&'a Value> {
        self.own_new_pod(live, pods).filter(|pod| config.is_some_and(|config| config.is_outdated_in(pod)))
    }

    /// Asks new pods at their own addresses: CoreDNS for a name, and kube-proxy for its health.
    async fn new_pod_answers(&self, live: &Live, pods: &[Value]) -> bool {
        let address = |pod: &Value| pod["status"]["podIP"].as_str()?.parse().ok();
        let addresses = self.new_pods(pods).filter_map(address);
        let answers = if !is_proxy(&self.before) {
            let question = dns::api_service_name(&live.stored.cluster);
            join_all(addresses.map(|address| dns::answers(address, &question))).await
        } else if let Some(own) = self.own_new_pod(live, pods) {
            // Only this node's kube-proxy is known to have read the new configuration.
            join_all(address(own).map(proxy_answers)).await
        } else {
            join_all(addresses.take(ASKED_PROXIES).map(proxy_answers)).await
        };
        answers.contains(&true)
    }
}

/// Deletes the pod, since kube-proxy reads its configuration only at start.
async fn replace_outdated(live: &Live, pod: &Value) -> Result<Progress> {
    let missing = format!("the kubelet gave {} the old configuration", name(pod));
    if pod["metadata"]["deletionTimestamp"].is_null() {
        live.context.say(format!("[addons] Replacing a pod, as {missing}"));
        live.api.delete(&ObjectRef::system("Pod", name(pod))).await?;
    }
    Ok(Progress::Waiting(missing))
}

/// Whether an add-on's workload is kube-proxy's, and not CoreDNS's.
pub fn is_proxy(workload: &Value) -> bool {
    workload["kind"] == "DaemonSet"
}

/// kube-proxy serves its health only once it has accepted its configuration and set the host up.
async fn proxy_answers(address: IpAddr) -> bool {
    let url = format!("http://{}/livez", SocketAddr::new(address, PROXY_HEALTH_PORT));
    let Ok(probe) = Probe::new(&url).await else { return false };
    tokio::time::timeout(MIN_READY / 2, probe.ask()).await.is_ok_and(|answer| answer.is_ok())
}

/// A rollout is done when every pod is up to date, and no fewer are ready than before.
fn progress(workload: &Workload, now: &Value, pods: &[Value]) -> Progress {
    let Workload { before, old_pods } = workload;
    let reason = |pod: &Value| {
        let reason = pod["status"]["containerStatuses"][0]["state"]["waiting"]["reason"].as_str()?;
        let is_stuck = ["CrashLoopBackOff", "ImagePullBackOff", "InvalidImageName"].contains(&reason);
        is_stuck.then(|| Progress::Stuck(name(pod).to_owned(), reason.to_owned()))
    };
    if let Some(stuck) = workload.new_pods(pods).find_map(reason) {
        return stuck;
    }
    let (ready, was_ready) =
        (pods.iter().filter(|pod| is_ready(pod)), old_pods.values().filter(|was_ready| **was_ready).count());
    let updated = workload.new_pods(pods).filter(|pod| is_ready(pod)).count();
    let (_, all) = updated_and_all(now);
    let serves = ready.count() >= was_ready.min(usize::try_from(all).unwrap_or(usize::MAX));
    let is_unschedulable = |pod: &Value| {
        pod["status"]["conditions"].as_array().into_iter().flatten().any(|it| it["reason"] == "Unschedulable")
    };
    if is_up_to_date(now) && serves {
        return Progress::Done;
    } else if now["spec"]["updateStrategy"]["type"] == "OnDelete" || now["spec"]["paused"] == true {
        return Progress::Held("its pods are replaced by hand");
    } else if before["status"]["numberUnavailable"].as_u64() > Some(0) {
        return Progress::Held("some of its pods were down already, and a node that is off holds the others up");
    } else if workload.new_pods(pods).any(is_unschedulable) {
        return Progress::Held("no node can take its new pods");
    }
    Progress::Waiting(format!("{updated} of {all} new pods are ready"))
}

fn is_up_to_date(workload: &Value) -> bool {
    let (updated, all) = updated_and_all(workload);
    updated >= all && workload["status"]["observedGeneration"].as_u64() >= workload["metadata"]["generation"].as_u64()
}

/// A workload's counts of pods.
fn updated_and_all(workload: &Value) -> (u64, u64) {
    let count = |field: &str| workload["status"][field].as_u64().unwrap_or(0);
    match workload["kind"].as_str() {
        Some("DaemonSet") => (count("updatedNumberScheduled"), count("desiredNumberScheduled")),
        _ => (count("updatedReplicas"), count("replicas")),
    }
}

fn is_ready(pod: &Value) -> bool {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    pod["metadata"]["deletionTimestamp"].is_null()
        && conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
}

pub async fn pods(live: &Live, workload: &Value) -> Result<Vec<Value>> {
    let selector =
        format!("k8s-app={}", workload["spec"]["selector"]["matchLabels"]["k8s-app"].as_str().unwrap_or_default());
    Ok(live.api.list(&ObjectRef::system("Pod", ""), &[("labelSelector", &selector)]).await?)
}

async fn exit_reason(live: &Live, pod: &str) -> Option<String> {
    let path = format!("/api/v1/namespaces/kube-system/pods/{pod}/log?tailLines=100");
    let log = live.api.with_retry(Duration::ZERO).text(&path).await.ok()?;
    logs::cause(&log.lines().map(str::to_owned).collect::<Vec<_>>())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each word is a name, and then `+` if the pod is ready, or `!` if it keeps exiting.
    fn pods(words: &str) -> Vec<Value> {
        let pod = |word: &str| {
            let (ready, crashes) = (word.ends_with('+'), word.ends_with('!'));
            json!({"metadata": {"name": word.trim_end_matches(['+', '!'])}, "status": {
                "conditions": [{"type": "Ready", "status": if ready { "True" } else { "False" }}],
                "containerStatuses": [{"state": {"waiting": {"reason": if crashes { "CrashLoopBackOff" } else { "" }}}}]}})
        };
        words.split(' ').map(pod).collect()
    }

    #[test]
    fn a_workload_that_someone_else_has_changed_is_not_put_back() {
        let workload = |uid: &str, generation: u8, spec: &str| json!({"metadata": {"uid": uid, "generation": generation}, "spec": spec});
        for (now, expected) in [
            (workload("a", 4, "old"), true),
            (workload("a", 5, "new"), true),
            (workload("a", 6, "old"), true),
            (workload("a", 6, "edited"), false),
            (workload("b", 4, "old"), false),
            (Value::Null, false),
        ] {
            assert_eq!(Workload::new(workload("a", 4, "old"), &[]).is_ours_to_undo(&now), expected, "{now}");
        }
    }

    #[test]
    fn a_daemon_set_has_rolled_out_when_its_new_pods_are_ready() {
        let daemon_set = |observed: u8, updated: u8, unavailable: u8| {
            json!({"kind": "DaemonSet", "metadata": {"generation": 2}, "status": {"observedGeneration": observed,
                "desiredNumberScheduled": 2, "updatedNumberScheduled": updated, "numberUnavailable": unavailable}})
        };
        for (old, down, observed, updated, now, expected) in [
            ("a+ b+", 0, 1, 2, "a+ b+", "Waiting"),
            ("a+ b+", 0, 2, 1, "c+ b+", "Waiting"),
            ("a+ b+", 0, 2, 2, "c+ d", "Waiting"),
            ("a+ b+", 0, 2, 2, "c+ d+", "Done"),
            ("a+ b+", 0, 2, 1, "c! b+", "Stuck"),
            ("a+ b!", 1, 2, 1, "a+ c", "Held"),
        ] {
            let found = progress(
                &Workload::new(daemon_set(1, 2, down), &pods(old)),
                &daemon_set(observed, updated, 0),
                &pods(now),
            );
            assert!(format!("{found:?}").starts_with(expected), "{old} to {now}: {found:?}");
        }
    }
}
