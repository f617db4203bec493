//! The simple checks. Messages that scripts and runbooks search for are kubeadm's.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use tokio::net::TcpSocket;

use super::Problem;
use crate::cri::Runtime;
use crate::{Result, files, kubelet, systemd};

const RESET: &str = "if it is left from an earlier cluster that you no longer need, run the `reset` command";

pub fn privileged_user() -> Option<Problem> {
    let root = rustix::process::geteuid().is_root();
    (!root).then(|| Problem::error("user is not running as root", "run the command with sudo"))
}

pub fn cpus(least: usize) -> Option<Problem> {
    // Not `available_parallelism`, which would hold this process's CPU quota against the host.
    let count = rustix::thread::sched_getaffinity(None).ok()?.count() as usize;
    let message = format!("the number of available CPUs {count} is less than the required {least}");
    (count < least).then(|| Problem::error(message, "give the host more CPUs"))
}

pub fn memory(least: u64) -> Option<Problem> {
    let info = rustix::system::sysinfo();
    let mebibytes = (u128::from(info.totalram) * u128::from(info.mem_unit)) >> 20;
    let message = format!("the system RAM ({mebibytes} MB) is less than the minimum {least} MB");
    (mebibytes < least.into()).then(|| Problem::error(message, "give the host more memory"))
}

pub fn swap() -> Result<Option<Problem>> {
    // The first line is a heading, and a kernel built without swap has no such file.
    let table = files::read_optional("/proc/swaps")?.unwrap_or_default();
    let fix = "run `swapoff -a` and remove swap from /etc/fstab, or set failSwapOn: false in the KubeletConfiguration";
    let on = String::from_utf8_lossy(&table).lines().count() > 1;
    Ok(on.then(|| Problem::warning("swap is on, and by default the kubelet refuses to start with it", fix)))
}

pub fn port(port: u16, address: Option<IpAddr>) -> Option<Problem> {
    // Bind without listening: a child process that another check forks briefly inherits the socket, and a listening
    // copy would look like a server.
    let in_use = |address: IpAddr| {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() };
        let bound = socket.and_then(|socket| socket.set_reuseaddr(true).and(socket.bind((address, port).into())));
        bound.is_err_and(|error| error.kind() == ErrorKind::AddrInUse)
    };
    // An IPv6 socket does not cover IPv4 where net.ipv6.bindv6only is set, and a host may lack either family.
    let everywhere = vec![Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
    let addresses = address.filter(|address| !address.is_unspecified()).map_or(everywhere, |address| vec![address]);
    let taken = addresses.into_iter().any(in_use);
    let fix = format!("`ss -ltnp 'sport = :{port}'` shows what listens there; {RESET}");
    taken.then(|| Problem::error(format!("Port {port} is in use"), fix))
}

pub fn file_available(path: &Path) -> Result<Option<Problem>> {
    Ok(files::exists(path)?.then(|| Problem::error(format!("{} already exists", path.display()), RESET)))
}

/// The start of the name under which a restore keeps old data: inside its directory, or after that directory's name and
/// a dot.
pub const ASIDE: &str = "before-restore-";

pub fn dir_available(path: &Path) -> Result<Option<Problem>> {
    // A freshly formatted disk has lost+found, and the kubelet's package installs .kubelet-keep. A restore cannot move
    // etcd's old data off its disk, and `reset` keeps that data.
    let is_set_aside = |entry: &Path| entry.file_name().is_some_and(|name| name.to_string_lossy().contains(ASIDE));
    let harmless =
        |entry: &Path| entry.ends_with("lost+found") || entry.ends_with(".kubelet-keep") || is_set_aside(entry);
    let used = files::list(path)?.iter().any(|entry| !harmless(entry));
    Ok(used.then(|| Problem::error(format!("{} is not empty", path.display()), RESET)))
}

pub fn file_content(path: &Path, content: &str) -> Result<Option<Problem>> {
    let message = match files::read_optional(path)? {
        Some(found) if found.starts_with(content.as_bytes()) => return Ok(None),
        Some(_) => format!("{} contents are not set to {content}", path.display()),
        None => format!("{} does not exist", path.display()),
    };
    let fix = match path.strip_prefix("/proc/sys") {
        Ok(setting) => {
            let setting = setting.to_string_lossy().replace('/', ".");
            format!("run `sysctl -w {setting}={content}`, and add that setting to a file in /etc/sysctl.d")
        }
        Err(_) => format!("write {content} to it"),
    };
    Ok(Some(Problem::error(message, fix)))
}

pub fn program(name: &str) -> Option<Problem> {
    let found = crate::command::find(name).is_some();
    let fix = format!("install {name}, or add its directory to PATH");
    (!found).then(|| Problem::error(format!("{name} not found in system path"), fix))
}

pub fn etcd_client_file(path: &Path) -> Result<Option<Problem>> {
    let fix = "copy it to this host, or correct its path under etcd.external";
    Ok((!files::exists(path)?).then(|| Problem::error(format!("{} doesn't exist", path.display()), fix)))
}

pub fn hostname(name: &str) -> Option<Problem> {
    // The resolver cannot be cancelled, and a dead name server would hold up the run for a mere warning.
    const PATIENCE: Duration = Duration::from_secs(2);
    let (sender, receiver) = mpsc::channel();
    let query = (name.to_owned(), 0);
    std::thread::Builder::new().spawn(move || sender.send(query.to_socket_addrs().map(drop))).ok()?;
    let cause = match receiver.recv_timeout(PATIENCE) {
        Ok(Ok(())) => return None,
        Ok(Err(error)) => error.to_string(),
        Err(_) => "the name server did not answer".into(),
    };
    Some(Problem::warning(format!("hostname {name:?} could not be reached: {cause}"), "add it to /etc/hosts or to DNS"))
}

pub fn kubelet_service() -> Option<Problem> {
    if !systemd::is_running() {
        return Some(Problem::warning("systemd is not running, so the kubelet cannot be started", "start it yourself"));
    }
    match systemd::state("kubelet") {
        Ok(unit) if !unit.exists() => Some(Problem::warning(
            "kubelet service does not exist",
            "install the kubelet's package, which has the unit",
        )),
        Ok(unit) if !unit.enabled => {
            Some(Problem::warning("kubelet service is not enabled", "run `systemctl enable kubelet.service`"))
        }
        Ok(_) => None,
        Err(error) => Some(Problem::warning(error.to_string(), "see `systemctl status kubelet`")),
    }
}

pub fn kubelet_version(minors: &RangeInclusive<u64>) -> Option<Problem> {
    let fix = format!("install a kubelet from 1.{} to 1.{}", minors.start(), minors.end());
    match kubelet::version() {
        Ok(version) => version_skew(&version, minors).map(|message| Problem::error(message, fix)),
        Err(error) => Some(Problem::error(format!("couldn't get kubelet version: {error}"), fix)),
    }
}

fn version_skew(version: &str, minors: &RangeInclusive<u64>) -> Option<String> {
    match minor_of(version) {
        Some(minor) if minors.contains(&minor) => None,
        Some(minor) if minor > *minors.end() => {
            Some(format!("the kubelet version {version} is higher than the control plane version 1.{}", minors.end()))
        }
        Some(_) => Some(format!("the kubelet version {version} is too old")),
        None => Some(format!("the kubelet version {version:?} is not one of Kubernetes 1")),
    }
}

/// The 34 of `v1.34.3`.
pub fn minor_of(version: &str) -> Option<u64> {
    version.strip_prefix("v1.")?.split('.').next()?.parse().ok()
}

pub fn firewalld(ports: &[u16]) -> Option<Problem> {
    let active = systemd::is_running() && systemd::state("firewalld").is_ok_and(|unit| unit.is_active());
    let options: String = ports.iter().map(|port| format!(" --add-port={port}/tcp")).collect();
    let fix = format!("run `firewall-cmd --permanent{options}` and `firewall-cmd --reload`");
    active.then(|| Problem::warning(format!("firewalld is active, and may close the ports {ports:?}"), fix))
}

pub async fn container_runtime(endpoint: &str) -> Option<Problem> {
    let cause = match async { Runtime::connect(endpoint).await?.status().await }.await {
        Ok(status) => status.not_ready?,
        Err(error) => error.to_string(),
    };
    let fix =
        "start the runtime, see that \"cri\" is not in containerd's disabled_plugins, or name another --cri-socket";
    Some(Problem::error(format!("container runtime is not running: {cause}"), fix))
}

/// A runtime that does not answer is the finding of [`container_runtime`].
pub async fn runtime_config(endpoint: &str) -> Option<Problem> {
    let status = Runtime::connect(endpoint).await.ok()?.status().await.ok()?;
    let message = "the container runtime lacks the CRI method RuntimeConfig, which the kubelet is expected to require \
                   from Kubernetes 1.38; upgrade it, for containerd to 2.0 or later";
    (!status.dictates_cgroup_driver).then(|| Problem::warning(message, "upgrade the container runtime"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kubelet_may_lag_but_not_lead() {
        for (version, expected) in [
            ("v1.31.0", None),
            ("v1.34.3-eks+1", None),
            ("v1.35.0-alpha.1", Some("higher")),
            ("v1.30.9", Some("too old")),
            ("", Some("not one of")),
        ] {
            let message = version_skew(version, &(31..=34));
            assert_eq!(message.is_some(), expected.is_some(), "{version}");
            assert!(message.unwrap_or_default().contains(expected.unwrap_or_default()), "{version}");
        }
    }
}
