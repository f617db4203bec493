//! The address plan, and the settings that follow from it.
//!
//! Each host has a pod range fixed by its number, not the one that the cluster assigns to its Node. So routes and CNI
//! files are right from the first boot, whenever and however often the host joins.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;

use serde_json::json;

use crate::spec::Node;
use crate::{IpFamily, Spec};

pub const BRIDGE: &str = "br0";
/// The bridge's own number. It is the hosts' gateway and name server, and serves as neither.
const HUB: u8 = 1;

/// One IP version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ip {
    V4,
    V6,
}

impl Ip {
    pub fn address(self, number: u8) -> IpAddr {
        match self {
            Self::V4 => Ipv4Addr::new(10, 77, 0, number).into(),
            Self::V6 => Ipv6Addr::new(0xfd00, 0x77, 0, 0, 0, 0, 0, same_digits(number)).into(),
        }
    }

    /// The `ip` command that gives a device its address, usable at once.
    fn assign(self, number: u8, device: &str) -> String {
        match self {
            Self::V4 => format!("address add {}/24 dev {device}", self.address(number)),
            Self::V6 => format!("address add {}/64 dev {device} nodad", self.address(number)),
        }
    }

    fn pod_range(self, number: u8) -> String {
        match self {
            Self::V4 => format!("10.244.{number}.0/24"),
            Self::V6 => format!("fd00:244:0:{number}::/64"),
        }
    }

    pub fn pod_subnet(self) -> &'static str {
        match self {
            Self::V4 => "10.244.0.0/16",
            Self::V6 => "fd00:244::/48",
        }
    }

    pub fn service_subnet(self) -> &'static str {
        match self {
            Self::V4 => "10.96.0.0/12",
            Self::V6 => "fd00:96::/112",
        }
    }

    fn everywhere(self) -> &'static str {
        match self {
            Self::V4 => "0.0.0.0/0",
            Self::V6 => "::/0",
        }
    }
}

/// The number that reads in hexadecimal as this one does in decimal.
fn same_digits(number: u8) -> u16 {
    let number = u16::from(number);
    number / 100 * 0x100 + number / 10 % 10 * 0x10 + number % 10
}

impl IpFamily {
    pub(crate) fn primary(self) -> Ip {
        if self == Self::Ipv6 { Ip::V6 } else { Ip::V4 }
    }

    pub(crate) fn of_pods(self) -> &'static [Ip] {
        match self {
            Self::Ipv4 => &[Ip::V4],
            Self::Ipv6 => &[Ip::V6],
            Self::Dual => &[Ip::V4, Ip::V6],
        }
    }

    pub(crate) fn of_hosts(self) -> &'static [Ip] {
        if self == Self::Ipv4 && kernel_has_ipv6() { Self::Dual.of_pods() } else { self.of_pods() }
    }
}

pub fn kernel_has_ipv6() -> bool {
    Path::new("/proc/net/if_inet6").exists()
}

/// Fixed, so that neighbours' caches stay true when a host boots again.
fn mac(number: u8) -> String {
    format!("02:77:00:00:00:{number:02x}")
}

/// The `ip` commands that set up the hub.
pub fn hub_commands(spec: &Spec) -> Vec<String> {
    let bridge = format!("link add {BRIDGE} address {} up type bridge mcast_snooping 0", mac(HUB));
    let addresses = spec.ip_family.of_hosts().iter().map(|ip| ip.assign(HUB, BRIDGE));
    ["link set lo up".into(), bridge].into_iter().chain(addresses).collect()
}

/// The `ip` command, for the hub, that runs a cable to the host whose first process is `pid`.
pub fn cable_command(node: &Node, pid: i32) -> String {
    format!("link add {} up type veth peer eth0 address {} netns {pid}", node.name, mac(node.number))
}

/// The `ip` commands that set up a host.
pub fn host_commands(spec: &Spec, node: &Node) -> Vec<String> {
    let mut commands = vec!["link set lo up".into(), "link set eth0 up".into()];
    for ip in spec.ip_family.of_hosts() {
        commands.push(ip.assign(node.number, "eth0"));
        commands.push(format!("route add {} via {}", ip.everywhere(), ip.address(HUB)));
        for other in spec.nodes().iter().filter(|other| other.number != node.number) {
            commands.push(format!("route add {} via {}", ip.pod_range(other.number), ip.address(other.number)));
        }
    }
    commands
}

pub fn cni_config(spec: &Spec, node: &Node) -> String {
    let ips = spec.ip_family.of_pods();
    let ranges: Vec<_> = ips.iter().map(|ip| json!([{"subnet": ip.pod_range(node.number)}])).collect();
    let routes: Vec<_> = ips.iter().map(|ip| json!({"dst": ip.everywhere()})).collect();
    // Leases live in /run: the pods of a host that lost power never hand theirs back.
    let ipam = json!({"type": "host-local", "dataDir": "/run/cni-leases", "ranges": ranges, "routes": routes});
    format!("{:#}\n", json!({"cniVersion": "1.0.0", "name": "sandbox", "plugins": [{"type": "ptp", "ipam": ipam}]}))
}

pub fn etc_hosts(spec: &Spec) -> String {
    let ip = spec.ip_family.primary();
    let hosts: String =
        spec.nodes().iter().map(|node| format!("{} {}\n", ip.address(node.number), node.name)).collect();
    format!("127.0.0.1 localhost\n::1 ip6-localhost\n{hosts}")
}

/// Nothing listens there, so a look-up fails at once. CoreDNS would refuse a loopback address as a loop.
pub fn resolv_conf(spec: &Spec) -> String {
    format!("nameserver {}\n", spec.ip_family.primary().address(HUB))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::tests::spec;

    #[test]
    fn a_host_routes_the_pod_ranges_of_the_others_only() {
        let spec = spec(1, 1, IpFamily::Dual);
        assert_eq!(
            host_commands(&spec, &spec.nodes()[0])[2..],
            [
                "address add 10.77.0.11/24 dev eth0",
                "route add 0.0.0.0/0 via 10.77.0.1",
                "route add 10.244.101.0/24 via 10.77.0.101",
                "address add fd00:77::11/64 dev eth0 nodad",
                "route add ::/0 via fd00:77::1",
                "route add fd00:244:0:101::/64 via fd00:77::101",
            ]
        );
    }

    #[test]
    fn names_resolve_to_the_primary_family() {
        assert!(etc_hosts(&spec(1, 1, IpFamily::Dual)).ends_with("10.77.0.11 cp-1\n10.77.0.101 worker-1\n"));
        assert!(etc_hosts(&spec(1, 1, IpFamily::Ipv6)).ends_with("fd00:77::11 cp-1\nfd00:77::101 worker-1\n"));
    }
}
