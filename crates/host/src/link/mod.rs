//! An address that this host has for a while only, and asking a link who else has it.

mod connections;
mod neighbours;

use std::{io, net::IpAddr, path::Path};

use ipnet::IpNet;
use nix::sys::socket::{LinkAddr, SockaddrStorage};
use rtnetlink::packet_route::address::{AddressAttribute, AddressHeaderFlags, CacheInfo};

pub use connections::reset_connections;
pub use neighbours::Neighbours;

use crate::{Error, Result, error::At, files};

/// Names the virtual IP, so that nothing takes it for this host's own address.
const BORROWED: &str = "/run/kubewright-virtual-ip";

/// A hardware address.
pub type Mac = [u8; 6];

/// A network interface.
#[derive(Clone, Debug)]
pub struct Link {
    /// Such as `eth0`.
    pub name: String,
    hardware: LinkAddr,
}

impl Link {
    /// The interface of this name, or else the one whose network has `address`.
    pub fn find(address: IpAddr, name: Option<&str>) -> Result<Option<Self>> {
        let all = Vec::from_iter(nix::ifaddrs::getifaddrs().map_err(|errno| Error::Addresses(errno.into()))?);
        let ip = |socket: SockaddrStorage| {
            socket
                .as_sockaddr_in()
                .map(|v4| IpAddr::V4(v4.ip()))
                .or_else(|| Some(socket.as_sockaddr_in6()?.ip().into()))
        };
        let on_network = all.iter().find(|entry| {
            let network = || IpNet::with_netmask(ip(entry.address?)?, ip(entry.netmask?)?).ok();
            network()
                .is_some_and(|network| network.contains(&address) && network.prefix_len() < network.max_prefix_len())
        });
        let Some(name) = name.or(on_network.and_then(|entry| entry.interface_name.split(':').next())) else {
            return Ok(None);
        };
        let hardware =
            all.iter().filter(|entry| entry.interface_name == name).find_map(|it| it.address?.as_link_addr().copied());
        Ok(hardware.map(|hardware| Self { name: name.to_owned(), hardware }))
    }

    /// Its hardware address.
    pub fn mac(&self) -> Mac {
        self.hardware.addr().unwrap_or_default()
    }

    /// Gives the interface `address` for `seconds` from now. The kernel takes it away then, whatever becomes of us.
    pub async fn lease(&self, address: IpAddr, seconds: u32) -> Result<()> {
        self.netlink("add an address to", async |handle| {
            self.request(&handle, address, seconds).replace().execute().await
        })
        .await
    }

    /// Takes `address` away, if the interface has it.
    pub async fn release(&self, address: IpAddr) -> Result<()> {
        let delete = async |handle: rtnetlink::Handle| {
            let message = self.request(&handle, address, 1).message_mut().clone();
            handle.address().del(message).execute().await
        };
        match self.netlink("remove an address from", delete).await {
            Err(Error::Io { cause, .. }) if cause.kind() == io::ErrorKind::AddrNotAvailable => Ok(()),
            other => other,
        }
    }

    fn index(&self) -> u32 {
        self.hardware.ifindex().try_into().unwrap_or_default()
    }

    fn request(&self, handle: &rtnetlink::Handle, address: IpAddr, seconds: u32) -> rtnetlink::AddressAddRequest {
        let mut request = handle.address().add(self.index(), address, IpNet::from(address).prefix_len());
        // An address that is not preferred is never the source of this host's own connections.
        let mut lifetime = CacheInfo::default();
        lifetime.ifa_valid = seconds;
        request.message_mut().attributes.retain(|it| !matches!(it, AddressAttribute::Broadcast(_)));
        request.message_mut().attributes.push(AddressAttribute::CacheInfo(lifetime));
        request.message_mut().header.flags = AddressHeaderFlags::Nodad;
        request
    }

    async fn netlink(
        &self,
        verb: &'static str,
        request: impl AsyncFnOnce(rtnetlink::Handle) -> Result<(), rtnetlink::Error>,
    ) -> Result<()> {
        let (connection, handle, _) = rtnetlink::new_connection().at(verb, Path::new(&self.name))?;
        let answer = tokio::select! {
            answer = request(handle.clone()) => answer,
            () = connection => Err(rtnetlink::Error::RequestFailed),
        };
        let cause = |error| {
            if let rtnetlink::Error::NetlinkError(code) = error { code.to_io() } else { io::Error::other(error) }
        };
        answer.map_err(cause).at(verb, Path::new(&self.name))
    }
}

/// Records that `address` is a virtual IP, until this host reboots.
pub fn note_borrowed(address: IpAddr, link: &Link) -> Result<()> {
    files::write(BORROWED, format!("{address} {}", link.name), files::PUBLIC).map(drop)
}

/// The virtual IP that this host has had last, if any.
pub fn last_borrowed() -> Option<IpAddr> {
    files::read_text(BORROWED).ok()?.split(' ').next()?.parse().ok()
}

/// That address, with the interface that it was on.
pub fn last_borrowed_with_link() -> Option<(IpAddr, Link)> {
    let (address, text) = (last_borrowed()?, files::read_text(BORROWED).ok()?);
    Some((address, Link::find(address, text.split_once(' ').map(|(_, name)| name)).ok()??))
}
