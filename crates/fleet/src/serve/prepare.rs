//! Making a host fit to be a node. Only what is wrong is changed.

use std::path::Path;

use config::Version;
use host::{command, files};
use node::{Failure, Report, Result};

use super::{configure, connection::upload, install, kubelet::Kubelet, runtime};
use crate::protocol::{File, Need, Settings};

const CNI_DIRECTORIES: [&str; 3] = ["/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"];
const BRIDGE_SYSCTL: &str = "net/bridge/bridge-nf-call-iptables";
const FSTAB: &str = "/etc/fstab";

/// What is wrong. On a node, only kubewright itself is looked at: all else is in use.
pub async fn needs(settings: &Settings, kubelet: &Kubelet, is_node: bool) -> Result<Vec<Need>> {
    let mut needs = Vec::from_iter(install::needs_kubewright()?.then_some(Need::Kubewright));
    if !is_node {
        let has_swap = text("/proc/swaps").lines().count() > 1;
        let has_plugins = CNI_DIRECTORIES.iter().any(|directory| Path::new(directory).join("loopback").exists());
        needs.extend((has_swap && !settings.keeps_swap).then_some(Need::Swap));
        needs.extend((!missing_modules().is_empty()).then_some(Need::Modules));
        needs.extend((!wrong_sysctls(settings).is_empty()).then_some(Need::Sysctls));
        needs.extend((!has_plugins).then_some(Need::CniPlugins));
        needs.extend(runtime::need(settings).await?);
        needs.extend((!kubelet.has_unit()?).then_some(Need::KubeletUnit));
    }
    Ok(needs)
}

pub async fn run(
    settings: &Settings,
    wanted: &[File],
    version: Option<&Version>,
    pause: &str,
    report: &dyn Report,
) -> Result {
    let is_node = files::exists(render::paths::KUBELET_CONF)?;
    let written = if wanted.is_empty() { Vec::new() } else { configure::write(wanted)? };
    if let Some(version) = version {
        report.say(&format!("install the kubelet {version}"));
        Kubelet::find()?.install(version)?;
    }
    let kubelet = Kubelet::find()?;
    let mut needs = needs(settings, &kubelet, is_node).await?;
    let has_new_settings = written.iter().any(|it| it.path.starts_with("/etc/containerd/"));
    if has_new_settings && !needs.iter().any(|need| matches!(need, Need::Containerd | Need::RuntimeSettings)) {
        needs.push(Need::RuntimeSettings);
    }
    let is_supplied = wanted.iter().any(|file| file.path == runtime::CONFIG);
    for need in needs {
        report.say(need.describe());
        match need {
            Need::Kubewright => install::kubewright()?,
            Need::Swap => turn_swap_off()?,
            Need::Modules => load_modules(settings, report)?,
            Need::Sysctls => set_sysctls(settings)?,
            Need::CniPlugins => install_plugins()?,
            Need::Containerd => {
                runtime::install()?;
                runtime::start(settings, pause, is_supplied).await?;
            }
            Need::RuntimeSettings => runtime::start(settings, pause, is_supplied).await?,
            Need::KubeletUnit => kubelet.set_up_unit()?,
        }
    }
    Ok(())
}

fn text(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&files::read(path).unwrap_or_default()).into_owned()
}

/// The lasting change comes first, since a later run looks only at the present state.
fn turn_swap_off() -> Result {
    if let Some(table) = files::read_optional(FSTAB)? {
        files::write(FSTAB, without_swap(&table), files::PUBLIC)?;
    }
    // This covers swap that a generator finds, such as zram.
    command::output("systemctl", &["mask", "swap.target"])?;
    Ok(command::output("swapoff", &["--all"]).map(drop)?)
}

fn without_swap(table: &[u8]) -> Vec<u8> {
    let is_swap = |line: &[u8]| {
        let line = String::from_utf8_lossy(line);
        !line.trim_start().starts_with('#') && line.split_whitespace().nth(2) == Some("swap")
    };
    let lines = table.split_inclusive(|byte| *byte == b'\n');
    lines.flat_map(|line| [if is_swap(line) { &b"# "[..] } else { b"" }, line].concat()).collect()
}

/// None on a host that cannot load any, such as a container.
fn missing_modules() -> Vec<&'static str> {
    let all = [
        ("overlay", text("/proc/filesystems").contains("\toverlay\n")),
        ("br_netfilter", sysctl(BRIDGE_SYSCTL).exists()),
    ];
    all.into_iter()
        .filter(|(_, is_there)| !is_there && command::find("modprobe").is_some())
        .map(|(name, _)| name)
        .collect()
}

fn load_modules(settings: &Settings, report: &dyn Report) -> Result {
    files::write("/etc/modules-load.d/kubewright.conf", "overlay\nbr_netfilter\n", files::PUBLIC)?;
    for error in missing_modules().into_iter().filter_map(|name| command::output("modprobe", &[name]).err()) {
        report.warn(&format!("warning: some pod networks need a module that this kernel lacks: {error}"));
    }
    // The bridge's settings exist only now.
    set_sysctls(settings)
}

fn sysctl(name: &str) -> std::path::PathBuf {
    Path::new("/proc/sys").join(name)
}

/// Each is a setting of the host's network namespace, and has to be 1.
fn sysctls(settings: &Settings) -> impl Iterator<Item = &'static str> {
    let ipv6 = ["net/ipv6/conf/all/forwarding", "net/bridge/bridge-nf-call-ip6tables"];
    let all =
        ["net/ipv4/ip_forward", BRIDGE_SYSCTL].into_iter().chain(ipv6.into_iter().filter(|_| settings.forwards_ipv6));
    all.filter(|name| sysctl(name).exists())
}

fn wrong_sysctls(settings: &Settings) -> Vec<&'static str> {
    sysctls(settings).filter(|name| text(sysctl(name)).trim() != "1").collect()
}

fn set_sysctls(settings: &Settings) -> Result {
    let lines: String = sysctls(settings).map(|name| format!("{} = 1\n", name.replace('/', "."))).collect();
    files::write("/etc/sysctl.d/99-kubewright.conf", lines, files::PUBLIC)?;
    wrong_sysctls(settings).into_iter().try_for_each(|name| {
        let set = std::fs::File::options().write(true).open(sysctl(name));
        let set = set.and_then(|mut file| std::io::Write::write_all(&mut file, b"1"));
        set.map_err(|error| Failure::new(format!("could not set {}: {error}", sysctl(name).display())))
    })
}

/// `loopback` goes last, as it is what a later run looks for.
fn install_plugins() -> Result {
    let mut names =
        Vec::from_iter(files::list(upload("cni"))?.iter().filter_map(|it| Some(it.file_name()?.to_str()?.to_owned())));
    names.sort_by_key(|name| name == "loopback");
    names
        .iter()
        .try_for_each(|name| install::uploaded(&format!("cni/{name}"), &Path::new(CNI_DIRECTORIES[0]).join(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_swap_is_commented_out_of_fstab() {
        let table = |mark| {
            format!(
                "/dev/a /swap ext4 defaults 0 1\n{mark}/swap.img\tnone  swap sw 0 0\n#/dev/c none swap sw\n/b / xfs"
            )
        };
        assert_eq!(without_swap(table("").as_bytes()), table("# ").as_bytes());
        assert_eq!(without_swap(table("# ").as_bytes()), table("# ").as_bytes());
    }
}
