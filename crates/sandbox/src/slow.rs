//! Makes a host slow without loading the machine: pauses it for most of each second, and delays its packets.
//!
//! The delay is made here because not every kernel has netem. The host's cable leaves the bridge, and its frames are
//! copied to and from a second cable that takes its place.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::socket::{self, AddressFamily, SockFlag, SockProtocol, SockType, sockopt};

use crate::error::At;
use crate::{Error, Result, cgroup, process};

const PERIOD: Duration = Duration::from_secs(1);
/// Holds a frame that the kernel has not split into segments yet.
const LARGEST_FRAME: usize = 1 << 17;
/// A link with more frames under way than this drops some, as a real one would.
const QUEUE: usize = 4096;

/// How slow a host is.
#[derive(Clone, Copy, Debug)]
pub struct Slowness {
    /// The host runs for one part in this many of each second.
    pub factor: u8,
    /// How much later each packet arrives, in either direction.
    pub delay: Duration,
}

/// The link that is on the bridge in place of the host's own.
pub fn bridge_port(node: &str) -> String {
    format!("{node}-br")
}

/// The other end of [`bridge_port`].
fn relay_port(node: &str) -> String {
    format!("{node}-re")
}

/// The `ip` commands, for the hub, that take the host's cable off the bridge and make the second one.
pub fn link_commands(node: &str) -> Vec<String> {
    let (bridge, relay) = (bridge_port(node), relay_port(node));
    vec![
        format!("link add {bridge} up type veth peer {relay}"),
        format!("link set {relay} up"),
        format!("link set {node} nomaster"),
    ]
}

/// Does the work, in the hub's namespaces. A line on standard output says that it has begun.
pub fn throttle(group: &Path, node: &str, Slowness { factor, delay }: Slowness) -> Result<Infallible> {
    process::await_release()?;
    let (host, bridge) = (open(node)?, open(&relay_port(node))?);
    for (from, to) in [(&host, &bridge), (&bridge, &host)] {
        relay(from.try_clone().at("use", node)?, to.try_clone().at("use", node)?, delay);
    }
    writeln!(io::stdout(), "slow").at("write", "/dev/stdout")?;
    let running = PERIOD / u32::from(factor.max(1));
    loop {
        cgroup::freeze(group, running < PERIOD)?;
        thread::sleep(PERIOD - running);
        cgroup::freeze(group, false)?;
        thread::sleep(running);
    }
}

fn relay(mut from: File, mut to: File, delay: Duration) {
    let (queue, due) = mpsc::sync_channel::<(Instant, Vec<u8>)>(QUEUE);
    thread::spawn(move || {
        let mut frame = vec![0; LARGEST_FRAME];
        loop {
            match from.read(&mut frame) {
                Ok(length) => drop(queue.try_send((Instant::now() + delay, frame[..length].to_vec()))),
                // The link is down for now.
                Err(_) => thread::sleep(PERIOD),
            }
        }
    });
    thread::spawn(move || {
        for (time, frame) in due {
            thread::sleep(time.saturating_duration_since(Instant::now()));
            to.write_all(&frame).ok();
        }
    });
}

/// A socket for all frames of one link.
fn open(link: &str) -> Result<File> {
    let mut links = nix::ifaddrs::getifaddrs().at("list", link)?.filter(|found| found.interface_name == link);
    let address = links.find_map(|found| found.address?.as_link_addr().copied());
    let address = address.ok_or_else(|| Error::Invalid(format!("the hub has no link {link}")))?;
    let opened = socket::socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_CLOEXEC, SockProtocol::EthAll);
    let opened = opened.at("open", link)?;
    keep_offloads(&opened).at("open", link)?;
    socket::setsockopt(&opened, sockopt::RcvBuf, &(QUEUE << 10)).at("open", link)?;
    socket::bind(opened.as_raw_fd(), &address).at("open", link)?;
    Ok(opened.into())
}

/// A veth leaves checksums and segments to the receiver. With this option each frame carries a header that says so.
#[allow(unsafe_code, reason = "no library in use has this socket option")]
fn keep_offloads(socket: &OwnedFd) -> nix::Result<()> {
    let on: libc::c_int = 1;
    let (value, size) = ((&raw const on).cast(), size_of_val(&on) as libc::socklen_t);
    // SAFETY: the pointer and the size are those of `on`, which outlives the call.
    let result = unsafe { libc::setsockopt(socket.as_raw_fd(), libc::SOL_PACKET, libc::PACKET_VNET_HDR, value, size) };
    nix::errno::Errno::result(result).map(drop)
}
