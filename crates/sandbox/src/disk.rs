//! Lays out what hosts find on their disks.
//!
//! A host's root is an overlay of the cached Debian, the sandbox's `layer` and the host's own `upper`. Its `/var` is
//! a plain directory, because containerd cannot stack its overlays on another.

use std::path::Path;

use crate::programs::Fetched;
use crate::releases::NODE_PROGRAMS;
use crate::spec::{Node, SHARED};
use crate::{Debian, Result, Spec, cluster, files, network, tool};

/// This program, on a host and in the sandbox's layer.
const PROGRAM: &str = "usr/local/bin/kubewright";
/// Holds a directory of node programs for each version.
pub const RELEASES: &str = "opt/kubernetes";
pub const STORE: &str = "var/lib/containerd";

macro_rules! host_files {
    ($($path:literal,)*) => { [$(($path, include_str!(concat!("../host/", $path)))),*] };
}

const HOST_FILES: [(&str, &str); 5] = host_files![
    "etc/containerd/config.toml",
    "etc/default/kubelet",
    "etc/systemd/system/containerd.service.d/unprivileged.conf",
    "etc/systemd/system/kubelet.service",
    "etc/systemd/system/kubelet.service.d/10-kubeadm.conf",
];

/// The copy of this program in a sandbox's directory, which its long-lived processes run.
pub const OWN_COPY: &str = "kubewright-sandbox";
/// Set by `kubewright sandbox` to its own path.
const CALLER_VARIABLE: &str = "KUBEWRIGHT_SANDBOX_CALLER";

/// The binary that the hosts get.
pub fn kubewright() -> Result<std::path::PathBuf> {
    let unset = || crate::Error::Invalid("run this as `kubewright sandbox`, which gives the hosts that binary".into());
    std::env::var_os(CALLER_VARIABLE).map(Into::into).ok_or_else(unset)
}

/// Writes into the sandbox's directory `dir` what is the same for all its hosts.
pub fn create_common(dir: &Path, spec: &Spec, fetched: &Fetched) -> Result<()> {
    files::symlink(&fetched.debian, &dir.join("debian"))?;
    let layer = dir.join("layer");
    for (path, content) in HOST_FILES {
        files::write(&layer.join(path), content)?;
    }
    files::symlink("../kubelet.service", &layer.join("etc/systemd/system/multi-user.target.wants/kubelet.service"))?;
    files::write(&layer.join("etc/hosts"), network::etc_hosts(spec))?;
    files::write(&layer.join("etc/resolv.conf"), network::resolv_conf(spec))?;
    // Through /proc, this is the running program even if a build has replaced its file.
    for (program, copy) in [(kubewright()?, layer.join(PROGRAM)), ("/proc/self/exe".into(), dir.join(OWN_COPY))] {
        files::copy(&program, &copy)?;
        files::make_executable(&copy)?;
    }
    if spec.debian == Debian::Testing {
        let [(path, content)] = host_files!["usr/local/sbin/runc",];
        files::write(&layer.join(path), content)?;
        files::make_executable(&layer.join(path))?;
    }
    for (version, release) in &fetched.kubernetes {
        files::symlink(release.join("node"), &dir.join("releases").join(version.to_string()))?;
        files::create_dir(&layer.join(RELEASES).join(version.to_string()))?;
    }
    for program in NODE_PROGRAMS {
        let target = format!("/{RELEASES}/{}/{program}", spec.kubernetes_version);
        files::symlink(target, &layer.join("usr/bin").join(program))?;
    }
    files::create_dir(&layer.join(SHARED))?;
    files::give_to_hosts(&layer)?;

    files::write(&dir.join(SHARED).join("cluster.yaml"), cluster::config(spec, fetched))?;
    files::give_to_hosts(&dir.join(SHARED))
}

/// Writes one host's `disk`, with the images in `store` if there is one.
pub fn create_host(disk: &Path, spec: &Spec, node: &Node, store: Option<&Path>) -> Result<()> {
    for dir in ["root", "work", "upper/etc/cni/net.d", "var/cache", "var/log", "var/tmp", STORE] {
        files::create_dir(&disk.join(dir))?;
    }
    files::symlink("/run", &disk.join("var/run"))?;
    let etc = disk.join("upper/etc");
    files::write(&etc.join("hostname"), format!("{}\n", node.name))?;
    files::write(&etc.join("machine-id"), format!("{}\n", files::random_hex(16)?))?;
    if spec.cni {
        files::write(&etc.join("cni/net.d/10-sandbox.conflist"), network::cni_config(spec, node))?;
    }
    files::give_to_hosts(disk)?;
    store.map_or(Ok(()), |store| share_store(store, &disk.join(STORE)))
}

/// containerd never rewrites a layer, so hard links will do for all but its databases.
fn share_store(store: &Path, own: &Path) -> Result<()> {
    tool::run("linking the image store", tool::command("cp").args(["--archive", "--link", "-T"]).arg(store).arg(own))?;
    for plugin in files::list(store)?.iter().filter(|path| path.is_dir()) {
        for database in files::list(plugin)?.iter().filter(|path| path.extension().is_some_and(|end| end == "db")) {
            let copy = own.join(database.strip_prefix(store).unwrap_or(Path::new("")));
            files::remove(&copy)?;
            tool::run("copying the image store", tool::command("cp").arg("--archive").arg(database).arg(copy))?;
        }
    }
    Ok(())
}
