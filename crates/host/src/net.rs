//! This host's name and addresses.

use std::net::IpAddr;

use nix::net::if_::InterfaceFlags;

use crate::error::optional;
use crate::{Error, Result, files};

/// IPv4 or IPv6.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    /// IPv4.
    V4,
    /// IPv6.
    V6,
}

impl Family {
    /// The family of an address.
    pub fn of(address: IpAddr) -> Self {
        if address.to_canonical().is_ipv4() { Self::V4 } else { Self::V6 }
    }
}

/// The host's name in lower case, which is a node's name unless it is given another.
pub fn hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().trim().to_lowercase()
}

/// Every address of every interface, loopback and link-local ones included.
pub fn local_addresses() -> Result<Vec<IpAddr>> {
    Ok(assigned()?.into_iter().map(|assigned| assigned.address).collect())
}

/// Whether this host has the address now.
pub fn is_here(address: IpAddr) -> bool {
    local_addresses().is_ok_and(|own| own.contains(&address))
}

/// The address that kubeadm would advertise: the first global one on the interface of a default route.
///
/// The `preferred` family is tried first and then the other, as for an advertise address of `0.0.0.0` or `::`.
pub fn default_address(preferred: Family) -> Result<IpAddr> {
    let other = if preferred == Family::V4 { Family::V6 } else { Family::V4 };
    match default_address_of(preferred)? {
        Some(address) => Ok(address),
        None => default_address_of(other)?.ok_or(Error::NoDefaultAddress("IPv4 or IPv6")),
    }
}

/// Like [`default_address`], for one family only.
pub fn default_address_of(family: Family) -> Result<Option<IpAddr>> {
    let Some(v4_table) = optional(files::read_text("/proc/net/route"))? else {
        // There is no /proc, as under `--rootfs`.
        return Ok(choose_without_routes(family, &assigned()?));
    };
    let table = match family {
        Family::V4 => v4_table,
        // A kernel with IPv6 turned off has no table for it.
        Family::V6 => optional(files::read_text("/proc/net/ipv6_route"))?.unwrap_or_default(),
    };
    let (mut own, borrowed) = (assigned()?, crate::link::last_borrowed());
    own.retain(|assigned| Some(assigned.address) != borrowed);
    Ok(choose(family, &table, &own))
}

struct Assigned {
    interface: String,
    flags: InterfaceFlags,
    address: IpAddr,
}

impl Assigned {
    fn is_usable(&self, family: Family) -> bool {
        self.flags.contains(InterfaceFlags::IFF_UP) && Family::of(self.address) == family && is_global(self.address)
    }
}

fn assigned() -> Result<Vec<Assigned>> {
    let all = nix::ifaddrs::getifaddrs().map_err(|errno| Error::Addresses(errno.into()))?;
    let convert = |entry: nix::ifaddrs::InterfaceAddress| {
        let socket = entry.address?;
        let v4 = socket.as_sockaddr_in().map(|v4| IpAddr::V4(v4.ip()));
        let address = v4.or_else(|| socket.as_sockaddr_in6().map(|v6| IpAddr::V6(v6.ip())))?;
        // An address with a label is listed under "eth0:label".
        Some(Assigned { interface: entry.interface_name.split(':').next()?.to_owned(), flags: entry.flags, address })
    };
    Ok(all.filter_map(convert).collect())
}

fn choose(family: Family, table: &str, assigned: &[Assigned]) -> Option<IpAddr> {
    let usable = assigned.iter().filter(|one| one.is_usable(family));
    let chosen = table.lines().filter_map(|line| default_route_interface(family, line)).find_map(|interface| {
        // In a routed network the uplinks have only link-local addresses, and the host's own is on the loopback.
        let on_loopback = || usable.clone().find(|one| one.flags.contains(InterfaceFlags::IFF_LOOPBACK));
        usable.clone().find(|one| one.interface == interface).or_else(on_loopback)
    });
    chosen.map(|one| one.address)
}

fn choose_without_routes(family: Family, assigned: &[Assigned]) -> Option<IpAddr> {
    let no_uplink = InterfaceFlags::IFF_LOOPBACK | InterfaceFlags::IFF_POINTOPOINT;
    assigned.iter().find(|one| one.is_usable(family) && !one.flags.intersects(no_uplink)).map(|one| one.address)
}

fn default_route_interface(family: Family, line: &str) -> Option<&str> {
    let zero = |hex: &str| hex.bytes().all(|digit| digit == b'0');
    match (family, line.split_whitespace().collect::<Vec<_>>().as_slice()) {
        (Family::V4, [interface, destination, ..]) if zero(destination) => Some(interface),
        // The kernel's own "unreachable" default route has no gateway.
        (Family::V6, [destination, _, _, _, gateway, .., interface]) if zero(destination) && !zero(gateway) => {
            Some(interface)
        }
        _ => None,
    }
}

/// Go's `IsGlobalUnicast`, which private ranges pass.
pub fn is_global(address: IpAddr) -> bool {
    let local = match address {
        IpAddr::V4(v4) => v4.is_link_local() || v4.is_broadcast(),
        IpAddr::V6(v6) => v6.is_unicast_link_local(),
    };
    !(local || address.is_unspecified() || address.is_loopback() || address.is_multicast())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_address_is_chosen_as_kubeadm_does() {
        let v4 = "Iface\tDestination\tGateway\ndocker0\t000011AC\t00000000\neth0\t00000000\t01004D0A\neth1\t00000000\t0100000A\n";
        let v6_route =
            |gateway: u8, interface| format!("{0:032} 00 {0:032} 00 {gateway:032} 0400 01 00 03 {interface}\n", 0);
        let (v6, v6_unreachable) = (v6_route(1, "eth0"), v6_route(0, "lo"));
        let cases = [
            ("first route", Family::V4, v4, "docker0=172.17.0.1 eth1=10.0.0.2 eth0=10.77.0.11", Some("10.77.0.11")),
            ("link-local skipped", Family::V4, v4, "eth0=169.254.0.1 eth0=10.0.0.3", Some("10.0.0.3")),
            ("next route", Family::V4, v4, "lo=127.0.0.1 eth0=fd00::1 eth1=10.0.0.2", Some("10.0.0.2")),
            ("no route", Family::V4, "Iface\tDestination\n", "eth0=10.0.0.2", None),
            ("IPv6", Family::V6, &v6, "eth0=10.0.0.2 eth0=fe80::1 eth0=fd00::1", Some("fd00::1")),
            ("on the loopback", Family::V6, &v6, "lo=::1 lo=fd00::9 eth0=fe80::1", Some("fd00::9")),
            ("unreachable", Family::V6, &v6_unreachable, "lo=fd00::9", None),
        ];
        for (name, family, table, addresses, expected) in cases {
            let one = |text: &str| {
                let (interface, address) = text.split_once('=').unwrap();
                let mut flags = InterfaceFlags::IFF_UP;
                flags.set(InterfaceFlags::IFF_LOOPBACK, interface == "lo");
                Assigned { interface: interface.into(), flags, address: address.parse().unwrap() }
            };
            let assigned: Vec<_> = addresses.split(' ').map(one).collect();
            assert_eq!(choose(family, table, &assigned), expected.map(|text| text.parse().unwrap()), "{name}");
        }
    }

    #[test]
    fn without_a_routing_table_the_first_ordinary_interface_is_chosen() {
        let up = InterfaceFlags::IFF_UP;
        let kinds =
            [up | InterfaceFlags::IFF_LOOPBACK, up | InterfaceFlags::IFF_POINTOPOINT, InterfaceFlags::empty(), up];
        let one = |(last, flags)| Assigned { interface: String::new(), flags, address: [10, 0, 0, last].into() };
        let assigned: Vec<_> = (1..).zip(kinds).map(one).collect();
        assert_eq!(choose_without_routes(Family::V4, &assigned), Some([10, 0, 0, 4].into()));
        assert_eq!(choose_without_routes(Family::V6, &assigned), None);
    }

    #[test]
    fn the_loopback_is_a_local_address() {
        assert!(local_addresses().unwrap().contains(&IpAddr::from([127, 0, 0, 1])));
    }
}
