//! The process that holds a sandbox's user namespace and bridge.
//!
//! It also forwards a loopback port of the machine to an API server. The listening socket is made on the machine and
//! handed in, so the hub needs no privilege and the hosts get no way out.

use std::convert::Infallible;
use std::fs::File;
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use crate::error::At;
use crate::progress::{Look, wait};
use crate::{Error, OWNER, Result, Role, Sandbox, Spec, files, network, process, tool};

const API_PORT: u16 = 6443;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Hub<'a>(pub &'a Sandbox);

impl Hub<'_> {
    fn file(&self, name: &str) -> PathBuf {
        self.0.dir().join("hub").join(name)
    }

    pub fn pid(&self) -> Option<i32> {
        process::recorded(&self.file("pid"))
    }

    /// The machine's loopback port that leads to an API server, once the hub has been started.
    pub fn port(&self) -> Result<Option<u16>> {
        Ok(files::read(&self.file("port"))?.and_then(|port| port.parse().ok()))
    }

    /// Starts the hub, on the port that it had before if it had one.
    pub fn start(&self, spec: &Spec) -> Result<()> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, self.port()?.unwrap_or(0)));
        let listener = TcpListener::bind(address).at("listen on", address.to_string())?;
        let port = listener.local_addr().at("listen on", address.to_string())?.port();
        files::write(&self.file("port"), port.to_string())?;

        let (log, owner) = (self.file("log"), OWNER.to_string());
        let mut command = Command::new("setsid");
        command.args(["setpriv", "--reuid", &owner, "--regid", &owner, "--clear-groups", "unshare", "--user", "--net"]);
        self.0.call_self(&mut command, "hub");
        command.stdin(Stdio::piped()).stdout(OwnedFd::from(listener)).stderr(File::create(&log).at("create", &log)?);
        let mut child = command.spawn().at("run", "setsid")?;
        let pid = child.id().cast_signed();
        process::record(&self.file("pid"), pid)?;

        let failed = || Error::Start { what: "the sandbox's hub".into(), log: read_log(&log) };
        let namespace = |process: &str| std::fs::read_link(format!("/proc/{process}/ns/net")).ok();
        wait("the hub's namespaces", Duration::from_secs(60), Duration::from_millis(5), || {
            self.pid().ok_or_else(failed)?;
            let apart = namespace(&pid.to_string()).is_some_and(|own| Some(own) != namespace("self"));
            Ok(if apart { Look::Done } else { Look::NotYet(String::new()) })
        })?;
        for map in ["uid_map", "gid_map"] {
            let (path, range) = (format!("/proc/{pid}/{map}"), format!("0 {OWNER} 65536"));
            let file = File::options().write(true).open(&path);
            file.and_then(|mut file| std::io::Write::write_all(&mut file, range.as_bytes())).at("write", &path)?;
        }
        self.ip(&network::hub_commands(spec))?;
        process::release(&mut child).map_err(|_| failed())
    }

    pub fn stop(&self) -> Result<()> {
        process::kill(&self.file("pid"))
    }

    pub fn running(&self) -> Result<i32> {
        self.pid().ok_or_else(|| Error::Off("the sandbox's hub".into()))
    }

    /// Runs `ip` commands in the hub's network.
    pub fn ip(&self, commands: &[String]) -> Result<()> {
        ip_in(self.running()?, commands)
    }
}

/// Runs `ip` commands in the network of a hub or host, as its unprivileged root.
pub fn ip_in(pid: i32, commands: &[String]) -> Result<()> {
    let mut ip = tool::command("nsenter");
    ip.args(["--target", &pid.to_string(), "--user", "--net", "ip", "-batch", "-"]);
    tool::feed("setting up the network", &mut ip, &(commands.join("\n") + "\n")).map(drop)
}

/// What a process that failed to start had to say.
pub fn read_log(log: &Path) -> String {
    std::fs::read_to_string(log).unwrap_or_default()
}

/// The hub's own work. Its standard output is the listening socket.
pub fn serve(spec: &Spec) -> Result<Infallible> {
    process::await_release()?;
    let listener = TcpListener::from(std::io::stdout().as_fd().try_clone_to_owned().at("use", "/dev/stdout")?);
    let control_planes = spec.nodes().into_iter().filter(|node| node.role == Role::ControlPlane);
    let servers = Servers {
        addresses: control_planes
            .map(|node| (spec.ip_family.primary().address(node.number), API_PORT).into())
            .collect(),
        last_good: AtomicUsize::new(0),
    };
    thread::scope(|scope| {
        loop {
            // The hosts' network lives only as long as the hub, so running out of something costs just a connection.
            let served = listener.accept().and_then(|(client, _)| {
                thread::Builder::new().spawn_scoped(scope, || servers.connect().map(|server| relay(client, server)))
            });
            if served.is_err() {
                thread::sleep(Duration::from_millis(100));
            }
        }
    })
}

struct Servers {
    addresses: Vec<SocketAddr>,
    last_good: AtomicUsize,
}

impl Servers {
    /// Tries each server once, beginning with the one that answered last.
    fn connect(&self) -> Option<TcpStream> {
        let in_turn = self.addresses.iter().enumerate().cycle().skip(self.last_good.load(Ordering::Relaxed));
        in_turn.take(self.addresses.len()).find_map(|(index, address)| {
            let server = TcpStream::connect_timeout(address, CONNECT_TIMEOUT).ok()?;
            self.last_good.store(index, Ordering::Relaxed);
            Some(server)
        })
    }
}

fn relay(client: TcpStream, server: TcpStream) -> std::io::Result<()> {
    // A host that loses power says no goodbye.
    rustix::net::sockopt::set_socket_keepalive(&server, true)?;
    rustix::net::sockopt::set_tcp_keepidle(&server, Duration::from_secs(5))?;
    rustix::net::sockopt::set_tcp_keepintvl(&server, Duration::from_secs(1))?;
    rustix::net::sockopt::set_tcp_user_timeout(&server, 15_000)?;
    let pump = |mut from: &TcpStream, mut to: &TcpStream| {
        let ended = to.set_nodelay(true).and_then(|()| std::io::copy(&mut from, &mut to));
        to.shutdown(if ended.is_ok() { Shutdown::Write } else { Shutdown::Both })
    };
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, || pump(&client, &server))?;
        pump(&server, &client)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dead_server_is_passed_over_whichever_answered_last() {
        let live = TcpListener::bind("127.0.0.1:0").unwrap();
        // The local end of a connection is a port of ours on which nothing listens.
        let connection = TcpStream::connect(live.local_addr().unwrap()).unwrap();
        let (dead, live) = (connection.local_addr().unwrap(), live.local_addr().unwrap());
        for last_good in 0..3 {
            let servers = Servers { addresses: vec![dead, live, dead], last_good: last_good.into() };
            assert_eq!(servers.connect().unwrap().peer_addr().unwrap(), live);
            assert_eq!(servers.last_good.into_inner(), 1);
        }
        assert!(Servers { addresses: vec![dead], last_good: 0.into() }.connect().is_none());
    }
}
