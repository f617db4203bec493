//! The kubelet's files on a node that is already set up.

use config::{ClusterConfiguration, gates, yaml};
use host::{files, preflight::Finding};
use node::{Failure, Result, engine::Service};
use render::{kubelet, patches::Target, paths};

use super::{Live, plan::NodePlan};
use crate::steps::{self, control_plane::announce_patches};

const SOCKET_FLAG: &str = "container-runtime-endpoint";

/// Writes the kubelet's files for the cluster's version. `plan` is for its configuration. The node's own flags stay.
pub async fn write(live: &Live, cluster: &ClusterConfiguration, plan: &NodePlan) -> Result {
    let context = &live.context;
    let write = |what, path, content: &str| {
        context.say(format!("[kubelet-start] Writing kubelet {what} to file {:?}", context.file(path)));
        context.write(path, content, files::PUBLIC)
    };
    let instance = kubelet::instance_config(cluster, &context.node);
    if let Some(instance) = &instance {
        write("configuration", paths::KUBELET_INSTANCE_CONFIG, instance)?;
    }
    announce_patches(context, Target::KubeletConfiguration);
    plan.announce_kept_edits(live);
    if context.is_dry_run() {
        let next =
            plan.plan.step(Service::Kubelet).map_or_else(node::kubelet::config, |step| Ok(step.after.clone()))?;
        write("configuration", paths::KUBELET_CONFIG, &yaml::to_string(&next))?;
    } else {
        context.say(format!("[kubelet-start] Writing kubelet configuration to file {:?}", paths::KUBELET_CONFIG));
        plan.carry_out(live).await?;
    }
    // Update the flags last, so that the CRI socket is always in at least one file.
    let old = read_text(paths::KUBELET_FLAGS_ENV)?;
    let flags = next_flags(cluster, &old);
    if flags != old {
        write("environment file with flags", paths::KUBELET_FLAGS_ENV, &flags)?;
    }
    Ok(())
}

/// An error for each flag of this node on which the kubelet of the cluster's version would exit.
pub fn removed_flags(cluster: &ClusterConfiguration) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for file in [paths::KUBELET_FLAGS_ENV].into_iter().chain(node::kubelet::USER_FLAGS) {
        let text = read_text(file)?;
        let text = if file == paths::KUBELET_FLAGS_ENV { next_flags(cluster, &text) } else { text };
        let fix = format!("take it out of {file}");
        let (version, words) = (&cluster.kubernetes_version, node::kubelet::words(&text));
        findings.extend(steps::preflight::removed_flags("kubelet", version, words.iter().map(String::as_str), &fix));
    }
    Ok(findings)
}

fn read_text(file: &str) -> Result<String> {
    String::from_utf8(files::read_optional(file)?.unwrap_or_default())
        .map_err(|_| Failure::new(format!("{file} is not text")))
}

/// `kubeadm-flags.env` without the flags that earlier releases wrote there and the cluster's does not.
fn next_flags(cluster: &ClusterConfiguration, flags: &str) -> String {
    let socket = cluster.feature_gate(gates::NODE_LOCAL_CRI_SOCKET).then_some(SOCKET_FLAG);
    // A worker may have skipped the release that removed the pause image flag.
    let pause =
        cluster.release().removed_flags("kubelet").map(|(flag, _)| flag).find(|flag| *flag == kubelet::PAUSE_FLAG);
    socket.into_iter().chain(pause).fold(flags.to_owned(), |flags, flag| node::kubelet::without_flag(&flags, flag))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_release_no_longer_writes_leaves_the_flags() {
        let (socket, pause) = ("--container-runtime-endpoint=unix:///s", "--pod-infra-container-image=pause:3.10");
        for (version, flags, left) in [
            ("1.33.4", format!("{socket} {pause}"), format!("{socket} {pause}")),
            ("1.34.3", format!("{socket} {pause}"), pause.into()),
            ("1.34.3", format!("--a {socket}"), "--a".into()),
            ("1.35.0", format!("{socket} --b=c {pause}"), "--b=c".into()),
            ("1.37.2", format!("{pause} {pause}"), String::new()),
            ("1.37.2", String::new(), String::new()),
        ] {
            let text = format!(
                "{{apiVersion: kubeadm.k8s.io/v1beta4, kind: ClusterConfiguration, kubernetesVersion: {version}}}"
            );
            let cluster = ClusterConfiguration::from_stored(&text).unwrap();
            assert_eq!(next_flags(&cluster, &format!("A=\"{flags}\"\n")), format!("A=\"{left}\"\n"));
        }
    }
}
