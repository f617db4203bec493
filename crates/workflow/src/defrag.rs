//! `etcd defrag`.

use std::time::Duration;

use config::Timeouts;
use features::maintenance::Defragmentation;
use node::{Report, Result, etcd::EtcdConnection, lease::DisruptionLease};
use render::paths::ADMIN_CONF;

/// Compacts and defragments every member, under the disruption Lease if the API can give that.
pub async fn run(report: &dyn Report) -> Result {
    let connection = &EtcdConnection::from_this_host()?;
    let work = Defragmentation { connection, compacts: true, is_due: &|_| true, report };
    let api = async {
        let api = node::admin::connect(ADMIN_CONF, Duration::ZERO).await.ok()?;
        api.text("/readyz").await.ok().map(|_| api)
    };
    let Some(api) = api.await else {
        report.warn("[etcd] WARNING: no API server is ready, so nothing keeps other commands from restarting a member");
        return work.run().await.map(drop);
    };
    let (holder, timeout) = (format!("{} (etcd defrag)", host::net::hostname()), Timeouts::default().upgrade_manifests);
    let lease = DisruptionLease::acquire(&api, ADMIN_CONF, &holder, timeout.as_std(), report).await?;
    lease.hold_during(work.run()).await.map(drop)
}
