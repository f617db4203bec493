//! `upgrade plan`: what an upgrade would move from and to. Nothing outside the cluster is asked.

use cluster::ObjectRef;
use config::{ClusterConfiguration, Release, Version};
use node::{
    Result,
    pods::{image, tag},
};
use render::{images, objects::KUBE_SYSTEM, pods::Component};
use serde::Serialize;

use super::{
    Options, READING, checks,
    policy::{self, SkewError},
};
use crate::{
    Run,
    live::{Intent, Live, kubelet, servers::same_release},
    steps::preflight::Preflight,
};

/// What an upgrade would do.
pub struct UpgradePlan {
    /// The cluster's stored version.
    pub current: Version,
    /// The version to move to.
    pub target: Version,
    /// Every program with a version, the kubelets first. There are none if all is up to date.
    pub components: Vec<ComponentVersion>,
}

/// One program on one node, or one add-on.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs, reason = "the fields are those of kubeadm's UpgradePlan")]
pub struct ComponentVersion {
    pub name: &'static str,
    pub current_version: String,
    pub new_version: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub node_name: String,
}

/// Runs `upgrade plan`.
pub async fn plan(run: Run, options: Options) -> Result<UpgradePlan> {
    let config = super::configuration(&run)?;
    let (settings, written) = (&config.plan, super::written_version(&config.plan)?);
    run.report.say(&format!("[upgrade/config] {READING}"));
    let live = Live::open(&run, Intent::Look, options.kubeconfig.as_deref(), None, config.timeouts).await?;
    live.require_control_plane("upgrade plan", "upgrade node --dry-run")?;
    let current = live.stored.cluster.kubernetes_version.clone();
    let target = written.unwrap_or_else(|| newest_known(&current, node::facts::kubelet_version()));
    let cluster = super::at_version(&live, Some(target.clone()))?;
    if settings.print_config {
        super::print_config(&live, &cluster);
    }
    live.context.say("[upgrade] Running cluster health checks");
    let (nodes, servers) = (live.nodes().await?, checks::servers(&live).await?);
    let registration = live.registration(&settings.ignore_preflight_errors, settings.image_pull_policy);
    Preflight::new(&live.context, &registration).run(Vec::new(), checks::health(&nodes)).await?;
    live.context.say(format!("[upgrade/versions] Cluster version: {current}"));
    live.context.say(format!("[upgrade/versions] Target version: {target}"));
    let kubelets = checks::kubelets(&nodes);
    let objections = policy::review(&target, &servers, &kubelets, settings).into_iter();
    let objections = objections.map(|(SkewError::Final(why) | SkewError::Doubt(why))| why);
    let plan = super::survey(&live, &cluster, settings).await?;
    let findings = [
        plan.findings.clone(),
        kubelet::removed_flags(&cluster)?,
        super::kubelet_plan(&live, &cluster).await?.findings,
    ]
    .concat();
    for why in objections.chain(findings.into_iter().map(|finding| finding.message)) {
        live.context.report.warn(&format!("[upgrade/plan] WARNING: {why}"));
    }
    if let Some(image) = plan.etcd_step() {
        live.context
            .say(format!("[upgrade/plan] Every etcd member has to run {image} first, and so needs that image too"));
    }

    let mut components = Vec::new();
    let running = || [("kubelet", &kubelets), (Component::ApiServer.name(), &servers)].into_iter();
    let is_behind = running().flat_map(|(_, all)| all).any(|(_, version)| !same_release(version, &target));
    if is_behind || plan.moves_etcd() {
        for (name, all) in running() {
            components.extend(all.iter().map(|(node, version)| row(name, node, version, &target)));
        }
        components.extend(from_images(&live, &cluster, settings.etcd_upgrade).await?);
    }
    Ok(UpgradePlan { current, target, components })
}

/// The installed kubelet's version or the newest that this binary follows, whichever is later and within one minor.
fn newest_known(current: &Version, kubelet: Option<Version>) -> Version {
    let host = config::HostFacts { kubelet_version: kubelet, ..Default::default() };
    let known = Release::all().iter().map(Release::kubeadm).chain(host.version("stable").ok());
    let reachable =
        |version: &Version| version.minor() <= current.minor().saturating_add(1) && Release::find(version).is_some();
    known.filter(reachable).fold(current.clone(), Version::max)
}

async fn from_images(live: &Live, cluster: &ClusterConfiguration, etcd: bool) -> Result<Vec<ComponentVersion>> {
    let (mirrors, version) = (live.mirror_pods().await?, cluster.kubernetes_version.to_string());
    let on_nodes = |component: Component, wanted: Option<&str>| {
        let own = mirrors.iter().filter(|pod| pod["metadata"]["labels"]["component"] == component.name());
        let of = |pod: &serde_json::Value| {
            let (node, current) = (pod["spec"]["nodeName"].as_str().unwrap_or_default(), tag(image(pod)));
            row(component.name(), node, &current, &wanted.unwrap_or(current))
        };
        own.map(of).collect::<Vec<_>>()
    };
    let mut rows = on_nodes(Component::ControllerManager, Some(&version));
    rows.extend(on_nodes(Component::Scheduler, Some(&version)));
    for (name, kind, disabled, wanted) in [
        ("kube-proxy", "DaemonSet", cluster.proxy.disabled, images::kubernetes(cluster, "kube-proxy")),
        ("CoreDNS", "Deployment", cluster.dns.disabled, images::coredns(cluster)),
    ] {
        let found = live.api.get(&ObjectRef::new("apps/v1", kind, Some(KUBE_SYSTEM), &name.to_lowercase())).await?;
        let found = found.filter(|_| !disabled);
        rows.extend(found.map(|it| row(name, "", &tag(image(&it["spec"]["template"])), &tag(&wanted))));
    }
    let wanted = cluster.etcd.local().filter(|_| etcd).map(|local| images::etcd(cluster, local));
    rows.extend(on_nodes(Component::Etcd, wanted.as_deref().map(tag)));
    Ok(rows)
}

fn row(name: &'static str, node: &str, current: &impl ToString, new: &impl ToString) -> ComponentVersion {
    ComponentVersion {
        name,
        current_version: current.to_string(),
        new_version: new.to_string(),
        node_name: node.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_target_is_the_newest_version_in_sight() {
        for (current, kubelet, target) in [
            ("1.33.4", "1.33.4", "v1.34.11"),
            ("1.33.4", "1.34.17", "v1.34.17"),
            ("1.34.3", "1.36.0", "v1.35.8"),
            ("1.37.9", "1.37.7", "v1.37.9"),
            ("1.37.0", "1.38.0", "v1.37.2"),
        ] {
            assert_eq!(super::newest_known(&current.parse().unwrap(), kubelet.parse().ok()).to_string(), target);
        }
    }
}
