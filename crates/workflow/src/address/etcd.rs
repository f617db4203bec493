//! Telling etcd's members where this one is now. That takes a quorum.
//!
//! If several have moved, they dial each other at addresses that are gone, and have none. So for as long as it takes,
//! this host answers at those addresses itself, and relays to the new ones. No member's data is touched.

use std::{convert::Infallible, net::IpAddr};

use cluster::{Deadline, etcd::Health};
use host::link::Link;
use node::{Failure, Result, etcd::EtcdConnection};
use render::pods::ETCD_PEER_PORT;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use super::Moves;
use crate::context::RunContext;

/// The seconds for which the kernel keeps an old address on loopback after we have stopped.
const LIFETIME: u32 = 5;
const ROUND: std::time::Duration = std::time::Duration::from_millis(500);

/// Returns once no member has an old address. `others` are the moves of other hosts.
pub async fn follow(moves: &Moves, others: &[(IpAddr, IpAddr)], context: &RunContext) -> Result {
    let EtcdConnection { etcd, endpoints, local_member: Some(own) } = EtcdConnection::from_this_host()? else {
        return Ok(());
    };
    let _busy = context.report.busy("Waiting for etcd");
    let tell = async || {
        let members = etcd.health(&endpoints).await?;
        let is_old = |health: &&Health| health.member.peer_urls.iter().any(|url| moves.text(url) != *url);
        let is_own = |health: &&Health| health.member.peer_urls.iter().any(|url| moves.text(url) == own.peer_url);
        let Some(old) = members.iter().filter(is_old).max_by_key(is_own) else { return Ok(()) };
        if is_own(&old) {
            let others = members.iter().filter(|it| !is_own(it)).find_map(Health::voting_endpoint);
            let through = others.or(endpoints.first().map(String::as_str)).unwrap_or_default();
            etcd.set_peer_url(through, old.member.id, &own.peer_url).await?;
        }
        Err(Failure::new(format!("the etcd member {} still has its old address", old.member)))
    };
    let told = Deadline::after(context.timeouts.control_plane_component_health_check.as_std());
    let relays = futures::future::try_join_all(others.iter().map(|(old, new)| relay(*old, *new)));
    tokio::select! {
        told = told.retry(tell, |_| true) => told.map_err(|failure| {
            failure.line("if other control planes have moved too, run this on all of them at once, with --moved for the others")
        }),
        Err(failure) = relays => Err(failure),
    }
}

async fn relay(old: IpAddr, new: IpAddr) -> Result<Infallible> {
    let loopback = Link::find(old, Some("lo"))?.ok_or_else(|| Failure::new("this host has no interface lo"))?;
    loopback.lease(old, LIFETIME).await?;
    let failed = |error| Failure::new(format!("could not relay etcd's peer port at {old}: {error}"));
    let (listener, mut connections) = (TcpListener::bind((old, ETCD_PEER_PORT)).await.map_err(failed)?, JoinSet::new());
    loop {
        loopback.lease(old, LIFETIME).await?;
        if let Ok(Ok((mut client, _))) = tokio::time::timeout(ROUND, listener.accept()).await {
            connections.spawn(async move {
                tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect((new, ETCD_PEER_PORT)).await?).await
            });
        }
    }
}
