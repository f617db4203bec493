//! The Lease that a node holds while it stops a component or changes etcd's members.

use std::{path::Path, time::Duration};

use cluster::{Access, Api, Deadline, Lease, LeaseState};
use config::Timeouts;
use render::objects::DISRUPTION_LEASE;

use crate::{Delays, Failure, Report, Result, pods};

const RETRY: Duration = Duration::from_millis(250);

/// The Lease, once it has been acquired. Do the work within [`Self::hold_during`].
pub struct DisruptionLease<'a> {
    lease: Lease,
    timeout: Duration,
    report: &'a dyn Report,
}

impl<'a> DisruptionLease<'a> {
    /// Waits up to `timeout` until no other node holds the Lease. `api` was made from `kubeconfig`.
    pub async fn acquire(
        api: &Api,
        kubeconfig: &str,
        holder: &str,
        timeout: Duration,
        report: &'a dyn Report,
    ) -> Result<Self> {
        let lease = Lease::new(&other_servers_first(api, kubeconfig).await?, DISRUPTION_LEASE, holder);
        let acquired = Self { lease, timeout, report };
        match acquired.until_ours(async || acquired.lease.try_take().await).await? {
            // Nobody can take or renew the Lease while etcd is full, and this restart may be what raises the quota.
            Err(error) if error.is_etcd_full() => report.warn(&format!(
                "[restart] WARNING: etcd is full, so {DISRUPTION_LEASE} cannot be taken: change one node at a time"
            )),
            taken => taken?,
        }
        Ok(acquired)
    }

    /// Call this before each stop: a process that was paused may have lost the Lease, and then waits for it again.
    ///
    /// If no API server answers, the work goes on, because it may be what brings one back.
    pub async fn confirm(&self) -> Result {
        if let Err(error) = self.until_ours(async || self.lease.confirm().await).await? {
            tracing::info!("could not confirm {DISRUPTION_LEASE}: {error}");
        }
        Ok(())
    }

    /// Does `work` while renewing the Lease, and then releases it.
    pub fn hold_during<T>(&self, work: impl Future<Output = T>) -> impl Future<Output = T> {
        self.lease.hold_during(Box::pin(work))
    }

    /// The inner error is the API's.
    async fn until_ours(&self, take: impl AsyncFn() -> cluster::Result<LeaseState>) -> Result<cluster::Result<()>> {
        let (deadline, delays) = (Deadline::after(self.timeout), Delays::new(self.report));
        loop {
            let other = match take().await {
                Ok(LeaseState::Theirs(other)) => other,
                state => return Ok(state.map(drop)),
            };
            if deadline.passed() {
                return Err(Failure::new(format!(
                    "{other} still holds the Lease {DISRUPTION_LEASE} after {:?}",
                    self.timeout
                )));
            }
            delays.note(format!("[restart] Waiting for {other} to finish"));
            tokio::time::sleep(RETRY).await;
        }
    }
}

/// A client that prefers other nodes' API servers, since the Lease must be renewed while this node's is down.
async fn other_servers_first(api: &Api, kubeconfig: &str) -> Result<Api> {
    let (access, own) = (Access::from_file(Path::new(kubeconfig)).await?, pods::local_api_server());
    let mut others = Vec::new();
    for address in cluster::api_servers(api).await.unwrap_or_default().into_iter().filter(|it| Some(*it) != own) {
        others.push(access.clone().at(&format!("https://{address}"))?.client()?);
    }
    let Some((first, rest)) = others.split_first() else { return Ok(api.or_else([])) };
    Ok(first.with_retry(Timeouts::default().kubernetes_api_call.as_std()).or_else(rest.iter().chain([api]).cloned()))
}
