//! Bringing CoreDNS and kube-proxy to a configuration. Neither is installed where it is not.

use std::{net::IpAddr, time::Duration};

use cluster::{Address, Deadline};
use config::ClusterConfiguration;
use ops::{Failure, Result};
use render::{objects, patches::Target, pods::Component};
use serde_json::Value;

use super::{Live, dns, servers::name};
use crate::steps::control_plane::announce_patches;

const SERVICE_SETTLES: Duration = Duration::from_secs(40);
/// The longest that a client of the API waits before it tries again.
const RECONNECT: Duration = Duration::from_secs(60);
const ROLLOUT: Duration = Duration::from_secs(120);

/// A CoreDNS that worked, and has been updated.
#[must_use = "it has yet to be checked"]
pub struct DnsRollout {
    /// The Deployment as it was.
    before: Value,
    old_pods: Vec<Value>,
    service: IpAddr,
    question: String,
}

/// Updates CoreDNS, but for its Corefile, its Service and its number of replicas.
pub async fn coredns(live: &Live, cluster: &ClusterConfiguration) -> Result<Option<DnsRollout>> {
    let mut wanted = objects::coredns(cluster, &live.site.node)?;
    let Some(before) = installed(live, "CoreDNS", cluster.dns.disabled, &mut wanted).await? else { return Ok(None) };
    announce_patches(&live.site, Target::CoreDnsDeployment);
    for replicas in wanted.iter_mut().filter_map(|object| object.pointer_mut("/spec/replicas")) {
        *replicas = before["spec"]["replicas"].clone();
    }
    let old_pods = dns_pods(live).await?;
    live.store(&wanted).await?;
    if live.site.is_dry_run() {
        return Ok(None);
    }
    live.site.say("[addons] Applied essential addon: CoreDNS");
    if !old_pods.iter().any(|pod| pod["status"]["containerStatuses"][0]["state"]["running"].is_object()) {
        live.site.report.warn("[addons] No CoreDNS pod was running before, so DNS is not checked");
        return Ok(None);
    }
    let question = format!("kubernetes.default.svc.{}", cluster.networking.dns_domain);
    Ok(Some(DnsRollout { before, old_pods, service: cluster.dns_ip(), question }))
}

impl DnsRollout {
    /// Waits until the new pods serve. If they do not start, the Deployment is put back.
    pub async fn check(self, live: &Live) -> Result {
        let (address, deadline) = (Address::of(&self.before), Deadline::after(ROLLOUT));
        let _busy = live.site.report.busy("Waiting for CoreDNS");
        let failure = loop {
            let (deployment, pods) = (live.api.get(&address).await?.unwrap_or_default(), dns_pods(live).await?);
            let new: Vec<_> =
                pods.iter().filter(|pod| self.old_pods.iter().all(|old| name(old) != name(pod))).collect();
            // A pod is asked itself, since its readiness probe runs only every ten seconds.
            let addresses = new.iter().filter_map(|pod| pod["status"]["podIP"].as_str()?.parse().ok());
            let asked = futures::future::join_all(addresses.map(|address| dns::answers(address, &self.question))).await;
            if (asked.contains(&true) || is_rolled_out(&deployment)) && dns::answers(self.service, &self.question).await
            {
                live.site.say("[addons] DNS answers");
                return Ok(());
            } else if is_rolled_out(&deployment) && deadline.elapsed() > SERVICE_SETTLES {
                // Not every pod network lets a host reach Services.
                live.site
                    .report
                    .warn(&format!("[addons] CoreDNS is ready, but {} does not answer this host", self.service));
                return Ok(());
            }
            if let Some((pod, why)) = new.iter().find_map(|pod| Some((name(pod), trouble(pod)?))) {
                let path = format!("/api/v1/namespaces/kube-system/pods/{pod}/log?tailLines=100");
                let log = live.api.hasty(Duration::from_secs(3)).text(&path).await.unwrap_or_default();
                let lines: Vec<_> = log.lines().map(str::to_owned).collect();
                let log = ops::logs::cause(&lines).map(|line| format!("its log ends: {line}"));
                break Failure::new(format!("the new CoreDNS pod {pod} does not start: {why}")).lines(log);
            }
            if deadline.passed() {
                if deployment["status"]["availableReplicas"].as_u64().unwrap_or(0) == 0 {
                    break Failure::new(format!("no CoreDNS pod is ready {ROLLOUT:?} after the update"));
                }
                let see = "see 'kubectl -n kube-system rollout status deployment/coredns'";
                live.site.report.warn(&format!("[addons] WARNING: not all CoreDNS pods have been replaced yet; {see}"));
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        };
        live.api.edit(&address, |deployment| deployment["spec"] = self.before["spec"].clone()).await?;
        Err(failure
            .line("the Deployment was put back")
            .line("check the image, the patches and the Corefile, and run the same command again"))
    }
}

/// Updates kube-proxy, but for its ConfigMap.
pub async fn kube_proxy(live: &Live, cluster: &ClusterConfiguration) -> Result {
    let node = &live.site.node;
    let mut wanted = objects::kube_proxy(cluster, node, &render::kube_proxy::cluster_config(cluster, node, None)?)?;
    if installed(live, "kube-proxy", cluster.proxy.disabled, &mut wanted).await?.is_some() {
        until_proxies_caught_up(live).await?;
        live.store(&wanted).await?;
        live.site.say("[addons] Applied essential addon: kube-proxy");
    }
    Ok(())
}

/// In nftables mode, a new kube-proxy takes over its predecessor's chains unread. If that had just emptied the chain of
/// a stopping API server, and had not yet heard of its return, the address would stay dead on that node.
pub async fn until_proxies_caught_up(live: &Live) -> Result {
    let stored = live.api.get(&Address::system("ConfigMap", "kube-proxy")).await?.unwrap_or_default();
    let config = config::yaml::from_slice(stored["data"]["config.conf"].as_str().unwrap_or_default().as_bytes());
    // The only API server is restarted without leaving its Service.
    if live.site.is_dry_run()
        || config.is_ok_and(|config| config["mode"] != "nftables")
        || live.other_servers().await?.is_empty()
    {
        return Ok(());
    }
    let restarted = host::files::modified(Component::ApiServer.manifest_path()).unwrap_or_default();
    if let Some(left) = RECONNECT.checked_sub(jiff::Timestamp::now().duration_since(restarted).unsigned_abs()) {
        live.site
            .say(format!("[addons] Giving every kube-proxy {} s to hear that this API server is back", left.as_secs()));
        tokio::time::sleep(left).await;
    }
    Ok(())
}

/// An add-on's workload, if the cluster has that and its ConfigMap. Leaves in `wanted` what is ours to update.
async fn installed(live: &Live, addon: &str, disabled: bool, wanted: &mut Vec<Value>) -> Result<Option<Value>> {
    if disabled {
        live.site.say(format!("[addons] Skipping the addon {addon}, which is disabled"));
        return Ok(None);
    }
    let mut workload = None;
    for object in wanted.iter().filter(|object| object["kind"] == "ConfigMap" || object["apiVersion"] == "apps/v1") {
        let address = Address::of(object);
        let Some(found) = live.api.get(&address).await? else {
            live.site.say(format!("[addons] Skipping the addon {addon}, as there is no {address}"));
            return Ok(None);
        };
        workload = Some(found);
    }
    wanted.retain(|object| object["kind"] != "ConfigMap" && object["kind"] != "Service");
    Ok(workload)
}

async fn dns_pods(live: &Live) -> Result<Vec<Value>> {
    Ok(live.api.list(&Address::system("Pod", ""), &[("labelSelector", "k8s-app=kube-dns")]).await?)
}

/// Whether only new pods are left, and one of them serves.
fn is_rolled_out(deployment: &Value) -> bool {
    let count = |field: &str| deployment["status"][field].as_u64().unwrap_or(0);
    Some(count("observedGeneration")) >= deployment["metadata"]["generation"].as_u64()
        && count("updatedReplicas") == count("replicas")
        && count("availableReplicas") > 0
}

fn trouble(pod: &Value) -> Option<&str> {
    let reason = pod["status"]["containerStatuses"][0]["state"]["waiting"]["reason"].as_str()?;
    ["CrashLoopBackOff", "ImagePullBackOff", "InvalidImageName"].contains(&reason).then_some(reason)
}
