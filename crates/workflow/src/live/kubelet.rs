//! The kubelet's files on a node that is already set up.

use config::{ClusterConfiguration, yaml};
use host::{files, systemd};
use ops::Result;
use render::{kubelet, patches::Target, paths};
use serde_json::Value;

use super::Live;
use crate::steps::{self, control_plane::announce_patches};

const SOCKET_FLAG: &str = "--container-runtime-endpoint=";

/// Writes the kubelet's files for the cluster's version. Flags that the node was given stay.
pub fn write(live: &Live, cluster: &ClusterConfiguration, document: &Value) -> Result {
    let site = &live.site;
    let config = yaml::to_string(&kubelet::node_config(cluster, &site.node, document)?);
    let write = |what, path, content: &str| {
        site.say(format!("[kubelet-start] Writing kubelet {what} to file {:?}", site.file(path)));
        site.write(path, content, files::PUBLIC)
    };
    let instance = kubelet::instance_config(cluster, &site.node);
    if let Some(instance) = &instance {
        write("configuration", paths::KUBELET_INSTANCE_CONFIG, instance)?;
    }
    announce_patches(site, Target::KubeletConfiguration);
    write("configuration", paths::KUBELET_CONFIG, &config)?;
    // Last, so that the socket is written down somewhere at every moment.
    let flags = files::read_optional(paths::KUBELET_FLAGS_ENV)?.filter(|_| instance.is_some());
    if let Some(flags) = flags.and_then(|bytes| without_socket(&String::from_utf8(bytes).ok()?)) {
        write("environment file with flags", paths::KUBELET_FLAGS_ENV, &flags)?;
    }
    Ok(())
}

/// Whether the kubelet was started before `file` was last written.
pub fn predates(file: &str) -> Result<bool> {
    if !ops::kubelet::is_managed()? {
        return Ok(false);
    }
    let started = systemd::state(ops::kubelet::UNIT)?.running_since;
    Ok(started.is_none_or(|started| files::modified(file).is_some_and(|written| written > started)))
}

/// Restarts the kubelet, and waits until it is healthy.
pub async fn restart(live: &Live) -> Result {
    if !ops::kubelet::is_managed()? {
        live.site
            .report
            .warn("[kubelet-start] There is no kubelet.service under systemd here: restart the kubelet yourself");
        return Ok(());
    }
    live.site.say("[kubelet-start] Restarting the kubelet");
    ops::kubelet::restart()?;
    steps::kubelet::wait_healthy(&live.site).await
}

fn without_socket(flags: &str) -> Option<String> {
    let (before, rest) = flags.split_once(SOCKET_FLAG).filter(|(before, _)| before.ends_with([' ', '"']))?;
    let after = rest.trim_start_matches(|c: char| !c.is_whitespace() && c != '"');
    Some(match after.strip_prefix(' ') {
        Some(others) => format!("{before}{others}"),
        None => format!("{}{after}", before.trim_end()),
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_socket_leaves_the_flags() {
        for (flags, left) in [
            ("A=\"--container-runtime-endpoint=unix:///s --b=c\"\n", Some("A=\"--b=c\"\n")),
            ("A=\"--a --container-runtime-endpoint=unix:///s\"\n", Some("A=\"--a\"\n")),
            ("A=\"--container-runtime-endpoint=unix:///s\"\n", Some("A=\"\"\n")),
            ("A=\"--b=c\"\n", None),
        ] {
            assert_eq!(super::without_socket(flags).as_deref(), left);
        }
    }
}
