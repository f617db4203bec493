//! What has to hold before an upgrade touches anything.

use cluster::{Deadline, nodes::is_ready};
use config::{UpgradeSettings, Version};
use host::preflight::{Check, Finding};
use node::{Failure, Result};
use serde_json::Value;

use super::{
    Command, Upgrade,
    policy::{self, Running, SkewError},
};
use crate::{
    live::{
        Live, kubelet,
        plan::NodePlan,
        servers::{is_control_plane, name},
    },
    steps::preflight::{Preflight, error},
};

pub async fn preflight(upgrade: &mut Upgrade) -> Result {
    let Upgrade { live, settings, cluster, .. } = &*upgrade;
    let context = &live.context;
    context.say("[upgrade/preflight] Running preflight checks");
    let registration = live.registration(&settings.ignore_preflight_errors, settings.image_pull_policy);
    let preflight = Preflight::new(context, &registration);
    // The kubelet that counts is the one that is installed after this command.
    let cgroup_v1_fails_from = if cluster.release().fails_on_cgroup_v1 { 0 } else { u64::MAX };
    let mut checks = vec![Check::IsPrivilegedUser, Check::SystemVerification { cgroup_v1_fails_from }];
    checks.extend(preflight.runtime_check(cluster));
    let findings = [kubelet::removed_flags(cluster)?, super::kubelet_plan(live, cluster).await?.findings].concat();
    preflight.run(checks, findings).await?;
    if !live.is_control_plane() {
        context.say("[upgrade/preflight] Skipping prepull. Not a control plane node.");
        return Ok(());
    }
    let plan = checked_plan(upgrade).await?;
    let asks = upgrade.command == Command::Apply && !(upgrade.yes || settings.force_upgrade || settings.dry_run);
    if asks && !live.confirm("[upgrade] Are you sure you want to proceed?").await? {
        return Err(Failure::new("won't proceed; the user didn't answer (Y|y) in order to continue"));
    }
    // Take the components' images from their manifests, since a patch may have changed them.
    let is_addon = |image: &String| ["/kube-proxy:", "/coredns:", "/pause:"].iter().any(|name| image.contains(name));
    let images: Vec<_> = render::images::list(cluster).into_iter().filter(is_addon).chain(plan.images()).collect();
    preflight.pull(&images, settings.image_pull_serial).await?;
    upgrade.checked = Some(plan);
    Ok(())
}

/// Returns a control plane's plan after checking version skew, cluster health and the plan's own findings.
pub async fn checked_plan(upgrade: &Upgrade) -> Result<NodePlan> {
    let Upgrade { live, settings, cluster, .. } = upgrade;
    let (context, target) = (&live.context, &cluster.kubernetes_version);
    context.say("[upgrade] Running cluster health checks");
    let (mut nodes, deadline) = (live.nodes().await?, Deadline::after(context.patience()));
    // The run that was interrupted may have left the kubelet without an API for a while.
    while context.resuming && !health(&nodes).is_empty() && deadline.pause().await {
        nodes = live.nodes().await?;
    }
    let mut findings = health(&nodes);
    if upgrade.command == Command::Apply {
        context.say(format!("[upgrade/preflight] You have chosen to upgrade the cluster version to \"{target}\""));
        context.say(format!("[upgrade/versions] Cluster version: {}", live.stored.cluster.kubernetes_version));
        enforce(live, target, &nodes, settings).await?;
    } else {
        // What --force could overrule was settled by `upgrade apply`.
        enforce(live, target, &[], &UpgradeSettings { allow_experimental_upgrades: true, ..settings.clone() }).await?;
    }
    let plan = super::survey(live, cluster, settings).await?;
    findings.extend(plan.findings.clone());
    let registration = live.registration(&settings.ignore_preflight_errors, settings.image_pull_policy);
    Preflight::new(context, &registration).run(Vec::new(), findings).await?;
    Ok(plan)
}

pub fn health(nodes: &[Value]) -> Vec<Finding> {
    let down: Vec<_> = nodes.iter().filter(|node| is_control_plane(node) && !is_ready(node)).map(name).collect();
    let message = format!("there are NotReady control-planes in the cluster: [{}]", down.join(" "));
    let fix = "bring them back, or retire those that are gone with 'kubewright node remove'";
    (!down.is_empty()).then(|| error("ControlPlaneNodesReady", &message, fix)).into_iter().collect()
}

pub fn kubelets(nodes: &[Value]) -> Vec<Running> {
    let version = |node: &Value| node["status"]["nodeInfo"]["kubeletVersion"].as_str()?.parse().ok();
    nodes.iter().filter_map(|node| Some((name(node).to_owned(), version(node)?))).collect()
}

pub async fn servers(live: &Live) -> Result<Vec<Running>> {
    let all = [live.own_server().await?].into_iter().chain(live.other_servers().await?);
    Ok(all.filter_map(|server| Some((server.node, server.version?))).collect())
}

async fn enforce(live: &Live, target: &Version, nodes: &[Value], settings: &UpgradeSettings) -> Result {
    let (mut lines, mut all_doubts) = (Vec::new(), true);
    for objection in policy::review(target, &servers(live).await?, &kubelets(nodes), settings) {
        match objection {
            SkewError::Doubt(why) if settings.force_upgrade => {
                live.context.report.warn(&format!("[upgrade/preflight] Going on, as --force is set, although {why}"));
            }
            SkewError::Doubt(why) => lines.push(why),
            SkewError::Final(why) => {
                lines.push(why);
                all_doubts = false;
            }
        }
    }
    if lines.is_empty() {
        return Ok(());
    }
    let failure = Failure::new(format!("this control plane cannot move to {target}; nothing was changed"));
    Err(failure.lines(lines).lines(all_doubts.then_some("to go on regardless, add --force")))
}
