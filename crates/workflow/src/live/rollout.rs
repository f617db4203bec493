//! Waiting until updated add-ons have rolled out, and Services answer as they did before.

use std::{net::IpAddr, time::Duration};

use cluster::{Deadline, ObjectRef};
use node::{Delays, Failure, Result, logs};
use render::pods::Component;
use serde_json::Value;

use super::{Live, dns, servers::name};

/// The longest that a client of the API waits before it tries again.
const RECONNECT: Duration = Duration::from_secs(60);

/// The add-ons that one command updates.
#[derive(Default)]
#[must_use = "they have yet to be checked"]
pub struct Rollouts {
    workloads: Vec<Workload>,
    /// Whether DNS answered this host before the first update. Not every pod network lets it.
    dns_answered: bool,
}

/// A Deployment or DaemonSet as it was before its update.
struct Workload {
    before: Value,
    old_pods: Vec<Value>,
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

impl Rollouts {
    /// Waits until `workload` may be updated, and records its state and that of DNS for comparison afterwards.
    pub async fn expect(&mut self, live: &Live, workload: Value) -> Result {
        if live.context.is_dry_run() {
            return Ok(());
        }
        if name(&workload) == "kube-proxy" {
            until_proxies_caught_up(live).await?;
        }
        if self.workloads.is_empty() {
            self.dns_answered = dns_answers(live, live.stored.cluster.dns_ip()).await;
        }
        let (old_pods, own) = (pods(live, &workload).await?, live.context.node.registered_name());
        // An earlier run may have broken Services. If kube-proxy runs here and a DNS pod answers directly, require the
        // DNS Service to answer after the update.
        if !self.dns_answered
            && workload["kind"] == "DaemonSet"
            && old_pods.iter().any(|pod| pod["spec"]["nodeName"] == *own)
        {
            self.dns_answered = dns::any_pod_answers(&live.api, &question(live)).await?;
        }
        self.workloads.push(Workload { old_pods, before: workload });
        Ok(())
    }

    /// Waits for the new pods, and then for DNS. A workload whose new pods do not start is put back.
    pub async fn check(self, live: &Live) -> Result {
        let (service, report) = (live.stored.cluster.dns_ip(), &*live.context.report);
        for workload in &self.workloads {
            workload.until_rolled_out(live).await?;
        }
        if self.workloads.is_empty() || !self.dns_answered && live.stored.cluster.dns.disabled {
            return Ok(());
        } else if !self.dns_answered {
            report
                .warn(&format!("[addons] DNS is not checked, as {service} did not answer this host before the update"));
            return Ok(());
        }
        let (deadline, delays) = (Deadline::after(live.timeout()), Delays::new(report));
        while !dns_answers(live, service).await {
            delays.note(format!("[addons] Waiting up to {:?} for the DNS Service at {service}", deadline.limit()));
            if !deadline.pause().await {
                return Err(Failure::new(format!("the DNS Service at {service} does not answer after the update"))
                    .line(
                        "see 'kubectl -n kube-system logs daemonset/kube-proxy', and the same of deployment/coredns",
                    ));
            }
        }
        live.context.say("[addons] DNS answers");
        Ok(())
    }
}

impl Workload {
    async fn until_rolled_out(&self, live: &Live) -> Result {
        let (address, report) = (ObjectRef::of(&self.before), &*live.context.report);
        if !self.old_pods.iter().any(is_ready) {
            report.warn(&format!("[addons] No pod of the {address} was ready before, so its rollout is not awaited"));
            return Ok(());
        }
        live.context.say(format!("[addons] Waiting for the {address} to roll out"));
        let (mut deadline, mut last) = (Deadline::after(live.timeout()), String::new());
        let failure = loop {
            let (now, pods) = (live.api.get(&address).await?.unwrap_or_default(), pods(live, &self.before).await?);
            let missing = match progress(&self.before, &self.old_pods, &now, &pods) {
                Progress::Done => return Ok(()),
                Progress::Held(why) => {
                    report.warn(&format!("[addons] WARNING: the {address} has not rolled out yet, as {why}"));
                    return Ok(());
                }
                Progress::Waiting(_) if self.new_pod_answers(live, &pods).await => return Ok(()),
                Progress::Waiting(missing) => missing,
                Progress::Stuck(pod, why) => {
                    let cause = exit_reason(live, &pod).await;
                    let missing = format!("the new pod {pod} does not start: {why}");
                    if !cause.as_deref().is_some_and(logs::is_transient) {
                        break Failure::new(missing).lines(cause.map(|line| format!("its log ends: {line}")));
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
        };
        live.api.edit(&address, |workload| workload["spec"] = self.before["spec"].clone()).await?;
        Err(failure
            .line(format!("the {address} was put back"))
            .line("check its image, its patches and its ConfigMap, and run the same command again"))
    }

    /// Queries new CoreDNS pods directly, since their readiness probe runs only every ten seconds.
    async fn new_pod_answers(&self, live: &Live, pods: &[Value]) -> bool {
        let is_new = |pod: &&Value| self.old_pods.iter().all(|old| name(old) != name(pod));
        let new = pods.iter().filter(is_new).filter(|_| self.before["kind"] == "Deployment");
        let addresses = new.filter_map(|pod| pod["status"]["podIP"].as_str()?.parse().ok());
        futures::future::join_all(addresses.map(|address| dns_answers(live, address))).await.contains(&true)
    }
}

/// Waits until every kube-proxy can have seen this API server come back. In nftables mode a new kube-proxy keeps the
/// old one's chains without reading them, so a chain emptied while the API server was down would stay empty.
async fn until_proxies_caught_up(live: &Live) -> Result {
    let stored = live.api.get(&ObjectRef::system("ConfigMap", "kube-proxy")).await?.unwrap_or_default();
    let config = config::yaml::from_slice(stored["data"]["config.conf"].as_str().unwrap_or_default().as_bytes());
    // The only API server is restarted without leaving its Service.
    if config.is_ok_and(|config| config["mode"] != "nftables") || live.other_servers().await?.is_empty() {
        return Ok(());
    }
    let restarted = host::files::modified(Component::ApiServer.manifest_path()).unwrap_or_default();
    if let Some(left) = RECONNECT.checked_sub(jiff::Timestamp::now().duration_since(restarted).unsigned_abs()) {
        live.context
            .say(format!("[addons] Giving every kube-proxy {} s to hear that this API server is back", left.as_secs()));
        tokio::time::sleep(left).await;
    }
    Ok(())
}

/// A rollout is done when every pod is up to date, and no fewer are ready than before.
fn progress(before: &Value, old_pods: &[Value], now: &Value, pods: &[Value]) -> Progress {
    let is_old = |pod: &&Value| old_pods.iter().any(|old| name(old) == name(pod));
    let reason = |pod: &Value| {
        let reason = pod["status"]["containerStatuses"][0]["state"]["waiting"]["reason"].as_str()?;
        let is_stuck = ["CrashLoopBackOff", "ImagePullBackOff", "InvalidImageName"].contains(&reason);
        is_stuck.then(|| Progress::Stuck(name(pod).to_owned(), reason.to_owned()))
    };
    if let Some(stuck) = pods.iter().filter(|pod| !is_old(pod)).find_map(reason) {
        return stuck;
    }
    let (ready, was_ready) =
        (pods.iter().filter(|pod| is_ready(pod)), old_pods.iter().filter(|pod| is_ready(pod)).count());
    let updated = ready.clone().filter(|pod| !is_old(pod)).count();
    let count = |field: &str| now["status"][field].as_u64().unwrap_or(0);
    let (current, all) = match now["kind"].as_str() {
        Some("DaemonSet") => (count("updatedNumberScheduled"), count("desiredNumberScheduled")),
        _ => (count("updatedReplicas"), count("replicas")),
    };
    let is_observed = Some(count("observedGeneration")) >= now["metadata"]["generation"].as_u64();
    let serves = ready.count() >= was_ready.min(usize::try_from(all).unwrap_or(usize::MAX));
    let is_unschedulable = |pod: &Value| {
        pod["status"]["conditions"].as_array().into_iter().flatten().any(|it| it["reason"] == "Unschedulable")
    };
    if is_observed && serves && current >= all {
        return Progress::Done;
    } else if now["spec"]["updateStrategy"]["type"] == "OnDelete" || now["spec"]["paused"] == true {
        return Progress::Held("its pods are replaced by hand");
    } else if before["status"]["numberUnavailable"].as_u64() > Some(0) {
        return Progress::Held("some of its pods were down already, and a node that is off holds the others up");
    } else if pods.iter().filter(|pod| !is_old(pod)).any(is_unschedulable) {
        return Progress::Held("no node can take its new pods");
    }
    Progress::Waiting(format!("{updated} of {all} new pods are ready"))
}

fn is_ready(pod: &Value) -> bool {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    pod["metadata"]["deletionTimestamp"].is_null()
        && conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
}

async fn pods(live: &Live, workload: &Value) -> Result<Vec<Value>> {
    let selector =
        format!("k8s-app={}", workload["spec"]["selector"]["matchLabels"]["k8s-app"].as_str().unwrap_or_default());
    Ok(live.api.list(&ObjectRef::system("Pod", ""), &[("labelSelector", &selector)]).await?)
}

async fn exit_reason(live: &Live, pod: &str) -> Option<String> {
    let path = format!("/api/v1/namespaces/kube-system/pods/{pod}/log?tailLines=100");
    let log = live.api.with_retry(Duration::ZERO).text(&path).await.ok()?;
    logs::cause(&log.lines().map(str::to_owned).collect::<Vec<_>>())
}

async fn dns_answers(live: &Live, server: IpAddr) -> bool {
    dns::answers(server, &question(live)).await
}

fn question(live: &Live) -> String {
    format!("kubernetes.default.svc.{}", live.stored.cluster.networking.dns_domain)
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
            let found = progress(&daemon_set(1, 2, down), &pods(old), &daemon_set(observed, updated, 0), &pods(now));
            assert!(format!("{found:?}").starts_with(expected), "{old} to {now}: {found:?}");
        }
    }
}
