//! `etcd members`: who is in etcd, and how they are.

use cluster::etcd::Health;
use ops::{Result, etcd::Reach};

/// Every member with its health. It needs no API server, and no quorum.
pub async fn list() -> Result<Vec<Health>> {
    let reach = Reach::from_this_host()?;
    let mut members = reach.etcd.health(&reach.endpoints).await?;
    members.sort_by_key(|health| health.member.label());
    Ok(members)
}
