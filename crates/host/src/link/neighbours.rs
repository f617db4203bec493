//! ARP and IPv6 neighbour discovery for one address.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddrV6},
    os::fd::{AsRawFd, OwnedFd},
    path::Path,
};

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, eth, ipproto, sockopt};

use super::{Link, Mac};
use crate::{Result, error::At};

const ARP: [u8; 2] = [8, 6];
/// Ethernet and IPv4, and the lengths of their addresses.
const ARP_KINDS: [u8; 6] = [0, 1, 8, 0, 6, 4];
const SOLICITATION: u8 = 135;
const ADVERTISEMENT: u8 = 136;
const OVERRIDE: u8 = 0x20;
const SOURCE_OPTION: u8 = 1;
const TARGET_OPTION: u8 = 2;
/// A flood must not keep the caller from its next step.
const MOST_PACKETS: usize = 10_000;

/// A socket for asking and telling a link about one address. No call blocks.
pub struct Neighbours {
    socket: OwnedFd,
    link: Link,
    address: IpAddr,
}

impl Neighbours {
    /// Needs root.
    pub fn open(link: &Link, address: IpAddr) -> Result<Self> {
        let open = || {
            let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
            if address.is_ipv4() {
                let socket = net::socket_with(AddressFamily::PACKET, SocketType::RAW, flags, Some(eth::ARP))?;
                nix::sys::socket::bind(socket.as_raw_fd(), &link.hardware)?;
                return Ok(socket);
            }
            let socket = net::socket_with(AddressFamily::INET6, SocketType::RAW, flags, Some(ipproto::ICMPV6))?;
            // Hosts drop neighbour discovery that may have passed a router.
            nix::sys::socket::setsockopt(&socket, nix::sys::socket::sockopt::Ipv6MulticastHops, &255)?;
            sockopt::set_ipv6_multicast_loop(&socket, false)?;
            Ok::<_, io::Error>(socket)
        };
        Ok(Self { socket: open().at("listen on", Path::new(&link.name))?, link: link.clone(), address })
    }

    /// Asks who has the address. The kernel of any host that has it answers.
    pub fn ask(&self) -> Result<()> {
        match self.address {
            IpAddr::V4(address) => self.send_arp(Ipv4Addr::UNSPECIFIED, address),
            IpAddr::V6(address) => {
                let solicited =
                    Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0).to_bits() | address.to_bits() & 0xff_ffff;
                self.send_discovery(solicited.into(), [SOLICITATION, 0, SOURCE_OPTION], address)
            }
        }
    }

    /// Tells every host that the address is here now.
    pub fn announce(&self) -> Result<()> {
        match self.address {
            IpAddr::V4(address) => self.send_arp(address, address),
            IpAddr::V6(address) => {
                let all_nodes = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
                self.send_discovery(all_nodes, [ADVERTISEMENT, OVERRIDE, TARGET_OPTION], address)
            }
        }
    }

    /// The lowest of the other hosts that have claimed the address since the last call.
    pub fn other_holder(&self) -> Option<Mac> {
        let mut buffer = [0; 128];
        let receive = || {
            net::recv(&self.socket, &mut buffer, RecvFlags::empty())
                .ok()
                .map(|(length, _)| claim(&buffer[..length], self.address))
        };
        std::iter::from_fn(receive).take(MOST_PACKETS).flatten().filter(|mac| *mac != self.link.mac()).min()
    }

    fn send_arp(&self, sender: Ipv4Addr, target: Ipv4Addr) -> Result<()> {
        let own = self.link.mac();
        let frame =
            [&[0xff; 6][..], &own, &ARP, &ARP_KINDS, &[0, 1], &own, &sender.octets(), &[0; 6], &target.octets()]
                .concat();
        net::send(&self.socket, &frame, SendFlags::empty()).map(drop).at("send to", Path::new(&self.link.name))
    }

    /// The kernel fills in the checksum.
    fn send_discovery(&self, to: Ipv6Addr, [kind, flags, option]: [u8; 3], target: Ipv6Addr) -> Result<()> {
        let message = [&[kind, 0, 0, 0, flags, 0, 0, 0][..], &target.octets(), &[option, 1], &self.link.mac()].concat();
        let to = SocketAddrV6::new(to, 0, 0, self.link.index());
        net::sendto(&self.socket, &message, SendFlags::empty(), &to).map(drop).at("send to", Path::new(&self.link.name))
    }
}

/// The host that `packet` says has `address`.
fn claim(packet: &[u8], address: IpAddr) -> Option<Mac> {
    let mac = match address {
        IpAddr::V4(address) => packet.get(22..28).filter(|_| packet.get(28..32) == Some(&address.octets())),
        IpAddr::V6(address) => {
            let is_claim = packet.first() == Some(&ADVERTISEMENT) && packet.get(8..24) == Some(&address.octets());
            packet.get(26..32).filter(|_| is_claim && packet.get(24) == Some(&TARGET_OPTION))
        }
    };
    mac?.try_into().ok()
}
