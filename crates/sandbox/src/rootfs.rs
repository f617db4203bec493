//! The Debian system that all hosts share as the lowest layer of their disks.

use std::path::{Path, PathBuf};

use crate::cache::Cache;
use crate::{Result, files, tool};

const SUITE: &str = "trixie";
const PACKAGES: &str = "busybox-static,conntrack,containerd,containernetworking-plugins,curl,dbus,docker-registry,\
    etcd-client,etcd-server,haproxy,iproute2,iptables,jq,nftables,openssl,procps,runc,systemd";
/// Debian enables every server that it installs, and a host has no console.
const UNITS: [&str; 3] = [
    "enable containerd",
    "disable docker-registry etcd haproxy nftables",
    "mask console-getty getty.target systemd-logind timers.target",
];

pub fn ensure(cache: &Cache) -> Result<PathBuf> {
    cache.entry("debian", &format!("{SUITE} {PACKAGES} {UNITS:?}"), |dir| {
        cache.progress.step("Installing Debian for the hosts (first run only)", || build(dir))
    })
}

fn build(dir: &Path) -> Result<()> {
    tool::require(&["debootstrap", "chroot"])?;
    // In namespaces of its own, whatever debootstrap mounts or starts ends with it.
    let mut debootstrap = tool::command("unshare");
    debootstrap.args(["--mount-proc", "--pid", "--kill-child", "debootstrap", "--variant=minbase"]);
    tool::run("debootstrap", debootstrap.arg(format!("--include={PACKAGES}")).arg(SUITE).arg(dir))?;
    for change in UNITS {
        tool::run("systemctl", tool::command("chroot").arg(dir).arg("systemctl").args(change.split(' ')))?;
    }
    files::remove(&dir.join("var/cache/apt"))?;
    files::give_to_hosts(dir)
}
