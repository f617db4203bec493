//! The Debian system that all hosts share as the lowest layer of their disks.

use std::path::{Path, PathBuf};

use crate::cache::Cache;
use crate::{Debian, Result, files, tool};

const PACKAGES: &str = "busybox-static,ca-certificates,conntrack,containerd,containernetworking-plugins,curl,dbus,docker-registry,\
    etcd-client,etcd-server,haproxy,iproute2,iptables,jq,nftables,openssh-server,openssl,procps,runc,sudo,systemd";
/// Debian enables every server that it installs, and a host has no console.
const UNITS: [&str; 3] = [
    "enable containerd",
    "disable docker-registry etcd haproxy nftables ssh",
    "mask console-getty getty.target systemd-logind timers.target",
];

pub fn ensure(cache: &Cache, debian: Debian) -> Result<PathBuf> {
    let suite = match debian {
        Debian::Trixie => "trixie",
        Debian::Testing => "testing",
    };
    cache.entry("debian", &format!("{suite} {PACKAGES} {UNITS:?}"), |dir| {
        cache.progress.step("Installing Debian for the hosts (first run only)", || build(dir, suite))
    })
}

/// The version of the etcd that is installed in `dir`, such as `3.5.16`.
pub fn etcd_version(dir: &Path) -> Result<String> {
    let mut query = tool::command("dpkg-query");
    query.arg("--admindir").arg(dir.join("var/lib/dpkg")).args([
        "--show",
        "--showformat=${source:Upstream-Version}",
        "etcd-server",
    ]);
    Ok(tool::run("dpkg-query", &mut query)?.chars().take_while(|c| c.is_ascii_digit() || *c == '.').collect())
}

fn build(dir: &Path, suite: &str) -> Result<()> {
    tool::require(&["debootstrap", "chroot"])?;
    // In namespaces of its own, whatever debootstrap mounts or starts ends with it.
    let mut debootstrap = tool::command("unshare");
    debootstrap.args(["--mount-proc", "--pid", "--kill-child", "debootstrap", "--variant=minbase"]);
    tool::run("debootstrap", debootstrap.arg(format!("--include={PACKAGES}")).arg(suite).arg(dir))?;
    for change in UNITS {
        tool::run("systemctl", tool::command("chroot").arg(dir).arg("systemctl").args(change.split(' ')))?;
    }
    files::remove(&dir.join("var/cache/apt"))?;
    files::give_to_hosts(dir)
}
