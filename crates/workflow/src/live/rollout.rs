//! Waiting until updated add-ons have rolled out, and Services answer as they did before.
//!
//! What the add-ons had before is on disk until then, so the next run can finish or undo an interrupted update.

mod proxy_config;
mod reconnect;
mod workload;

use std::path::Path;

use cluster::{Deadline, ObjectRef};
use node::{Delays, Failure, Result, state};
use serde::{Deserialize, Serialize};

use super::{Live, dns};

pub use proxy_config::ProxyConfig;
use workload::{Rollout, Workload};

const RECORD: &str = "/var/lib/kubelet/kubewright/rollouts.json";

/// The add-ons that one command updates.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[must_use = "they have yet to be checked"]
pub struct Rollouts {
    workloads: Vec<Workload>,
    proxy_config: Option<ProxyConfig>,
    /// Whether DNS answered this host before the first update. Not every pod network lets it.
    dns_answered: bool,
}

impl Rollouts {
    /// Whether a run on this node was interrupted before it had checked its add-ons.
    pub fn is_unfinished() -> Result<bool> {
        Ok(host::files::exists(RECORD)?)
    }

    /// Checks the rollouts of an interrupted run, unless someone else has changed those add-ons since.
    pub async fn recover(live: &Live) -> Result {
        let Some(earlier) = state::load_from::<Self>(Path::new(RECORD))? else { return Ok(()) };
        let Some(earlier) = earlier.left_to_check(live).await? else {
            return Ok(host::files::remove(RECORD).map(drop)?);
        };
        live.context.say("[addons] An earlier run was interrupted: checking the add-ons that it updated");
        if let Some(config) = &earlier.proxy_config {
            config.restart_pods(&live.api).await?;
        }
        earlier.finish(live).await
    }

    /// Waits until a workload may be updated, and records its state and that of DNS for comparison afterwards.
    pub async fn expect(&mut self, live: &Live, address: &ObjectRef) -> Result {
        if live.context.is_dry_run() {
            return Ok(());
        } else if self.workloads.is_empty() {
            Self::recover(live).await?;
        }
        let Some(before) = live.api.get(address).await? else { return Ok(()) };
        let is_proxy = workload::is_proxy(&before);
        if is_proxy {
            reconnect::until_proxies_caught_up(live).await?;
        }
        let question = dns::api_service_name(&live.stored.cluster);
        if self.workloads.is_empty() {
            self.dns_answered = dns::answers(live.stored.cluster.dns_ip(), &question).await;
        }
        let (pods, own) = (workload::pods(live, &before).await?, live.context.node.registered_name());
        // An earlier run may have broken Services. If kube-proxy runs here and a DNS pod answers directly, require the
        // DNS Service to answer after the update.
        if !self.dns_answered && is_proxy && pods.iter().any(|pod| pod["spec"]["nodeName"] == *own) {
            self.dns_answered = dns::any_pod_answers(&live.api, &question).await?;
        }
        self.workloads.push(Workload::new(before, &pods));
        self.store()
    }

    /// Stores kube-proxy's configuration, and has its pods replaced one by one.
    pub async fn update_proxy_config(&mut self, live: &Live, config: ProxyConfig) -> Result {
        // A kubelet whose watch is still down would give a new pod the old ConfigMap.
        reconnect::until_reconnected(live, "kubelet").await?;
        self.expect(live, &ProxyConfig::daemon_set()).await?;
        self.proxy_config = Some(config.clone());
        self.store()?;
        config.store(&live.api).await?;
        config.restart_pods(&live.api).await
    }

    /// Waits for the new pods, and then for DNS. A workload whose new pods do not start is put back, and after any
    /// failure so is kube-proxy's configuration.
    pub async fn check(self, live: &Live) -> Result {
        if self.workloads.is_empty() && self.proxy_config.is_none() { Ok(()) } else { self.finish(live).await }
    }

    async fn finish(self, live: &Live) -> Result {
        let checked = match self.wait(live).await {
            Ok(()) => Ok(()),
            Err((stuck, failure)) => Err(self.undo(live, stuck, failure).await?),
        };
        host::files::remove(RECORD)?;
        checked
    }

    /// Puts back kube-proxy's configuration and the `stuck` workload, and adds that to the failure.
    async fn undo(&self, live: &Live, stuck: Option<&Workload>, mut failure: Failure) -> Result<Failure> {
        // The ConfigMap goes first: a pod that mounted the new one would exit until the kubelet refreshes its volume.
        if let Some(config) = &self.proxy_config {
            config.restore_entries(&live.api).await?;
        }
        if let Some(Workload { before, .. }) = stuck {
            let address = ObjectRef::of(before);
            live.api.edit(&address, |workload| workload["spec"] = before["spec"].clone()).await?;
            failure = failure
                .line(format!("the {address} was put back"))
                .line("check its image, its patches and its ConfigMap, and run the same command again");
        }
        let Some(config) = &self.proxy_config else { return Ok(failure) };
        config.restart_again(&live.api).await?;
        Ok(failure.line("kube-proxy's ConfigMap was put back"))
    }

    fn store(&self) -> Result {
        state::make_node_dir()?;
        state::store_at(Path::new(RECORD), self)
    }

    /// What is left to check of an interrupted run's updates, or `None` if they are no longer ours to undo.
    async fn left_to_check(mut self, live: &Live) -> Result<Option<Self>> {
        for workload in std::mem::take(&mut self.workloads) {
            let now = live.api.get(&ObjectRef::of(&workload.before)).await?.unwrap_or_default();
            if !workload.is_ours_to_undo(&now) {
                return Ok(None);
            }
            let has_rolled_out = workload.has_rolled_out(live, &now, self.proxy_config.as_ref()).await?;
            self.workloads.extend((!has_rolled_out).then_some(workload));
        }
        let Some(config) = &self.proxy_config else { return Ok(Some(self)) };
        Ok(config.is_stored(&live.api).await?.then_some(self))
    }

    /// Waits for the workloads and for DNS. A failure comes with the workload whose new pods do not start, if any.
    async fn wait(&self, live: &Live) -> Result<(), (Option<&Workload>, Failure)> {
        for workload in &self.workloads {
            match workload.until_rolled_out(live, self.proxy_config.as_ref()).await {
                Ok(Rollout::Accepted) => {}
                Ok(Rollout::Stuck(failure)) => return Err((Some(workload), failure)),
                Err(failure) => return Err((None, failure)),
            }
        }
        self.until_dns_answers(live).await.map_err(|failure| (None, failure))
    }

    async fn until_dns_answers(&self, live: &Live) -> Result {
        let (service, report) = (live.stored.cluster.dns_ip(), &*live.context.report);
        if !self.dns_answered && live.stored.cluster.dns.disabled {
            return Ok(());
        } else if !self.dns_answered {
            report
                .warn(&format!("[addons] DNS is not checked, as {service} did not answer this host before the update"));
            return Ok(());
        }
        let (deadline, delays) = (Deadline::after(live.timeout()), Delays::new(report));
        while !dns::answers(service, &dns::api_service_name(&live.stored.cluster)).await {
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
