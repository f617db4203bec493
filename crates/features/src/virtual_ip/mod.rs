//! The virtual IP: an address that one control plane holds, and announces on its link.
//!
//! The link itself is the election. Every control plane keeps asking who has the address, and one that is ready takes
//! it when nobody answers. That needs no port, no API and no etcd.

mod election;
pub(crate) mod job;

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use config::{Arg, VirtualIp};
use host::link::{self, Link, Mac, Neighbours};
use node::{Failure, Result};

const TICK: Duration = Duration::from_millis(200);
/// The seconds for which the kernel keeps the address without us.
const LIFETIME: u32 = 3;

/// The interface that the address belongs on.
pub fn link_of(VirtualIp { address, interface }: &VirtualIp) -> Result<Link> {
    Link::find(*address, interface.as_deref())?.ok_or_else(|| match interface {
        Some(name) => Failure::new(format!("this host has no interface {name:?} for the virtual IP")),
        None => Failure::new(format!("the virtual IP {address} is on no network of this host")),
    })
}

/// The other host that answers for the address, if any does within a second.
pub async fn other_holder(virtual_ip: &VirtualIp) -> Result<Option<Mac>> {
    let neighbours = Neighbours::open(&link_of(virtual_ip)?, virtual_ip.address)?;
    for _ in 0..5 {
        neighbours.ask()?;
        tokio::time::sleep(TICK).await;
        if let Some(holder) = neighbours.other_holder() {
            return Ok(Some(holder));
        }
    }
    Ok(None)
}

/// Fails unless the address can become a virtual IP: it is on a local network, and nobody has it.
pub async fn check_unused(virtual_ip: &VirtualIp) -> Result {
    let address = virtual_ip.address;
    if host::net::is_here(address) && link::last_borrowed() != Some(address) {
        return Err(Failure::new(format!("the virtual IP {address} is one of this host's own addresses")));
    }
    match other_holder(virtual_ip).await? {
        Some(mac) => Err(Failure::new(format!("the virtual IP {address} is in use by {}", describe(mac)))),
        None => Ok(()),
    }
}

/// Holds the address for as long as the returned value lives, as `init` does until there is an agent.
pub async fn hold(virtual_ip: &VirtualIp) -> Result<tokio::task::JoinSet<()>> {
    let (link, address, mut task) = (link_of(virtual_ip)?, virtual_ip.address, tokio::task::JoinSet::new());
    link::note_borrowed(address, &link)?;
    link.lease(address, LIFETIME).await?;
    Neighbours::open(&link, address)?.announce()?;
    task.spawn(async move {
        while link.lease(address, LIFETIME).await.is_ok() {
            tokio::time::sleep(TICK).await;
        }
    });
    Ok(task)
}

/// Takes the address off this host, once the agent has been stopped.
pub async fn release() -> Result {
    let Some((address, link)) = link::last_borrowed_with_link() else { return Ok(()) };
    give_up(&link, address).await
}

/// Resets the API server's connections first: once the address is gone, a client that awaits an answer gets no packet.
async fn give_up(link: &Link, address: IpAddr) -> Result {
    if let Some(server) = node::pods::local_api_server()
        && let Err(error) = link::reset_connections(SocketAddr::new(address, server.port()))
    {
        tracing::warn!("cannot reset the API server's connections to the virtual IP {address}: {error}");
    }
    Ok(link.release(address).await?)
}

/// Tells a control plane's kubelet its address, so that it never takes the virtual IP for that.
pub fn pin_node_ip(node: &mut render::Node) {
    if let Some(own) = node.local_api_endpoint.filter(|_| Arg::last(&node.kubelet_extra_args, "node-ip").is_none()) {
        node.kubelet_extra_args.push(Arg::new("node-ip", own.advertise_address.to_string()));
    }
}

/// A hardware address as `ip link` writes it.
pub fn describe(mac: Mac) -> String {
    mac.map(|byte| format!("{byte:02x}")).join(":")
}
