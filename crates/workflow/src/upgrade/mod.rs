//! `upgrade`: moving a cluster to another version, one node at a time.

mod checks;
mod plan;
mod policy;
mod steps;

use config::{ClusterConfiguration, Kind, Release, UpgradeConfiguration, UpgradeSettings, Version};
use node::{
    Failure, Result,
    engine::{Policy, Service},
    pods,
};
use render::{patches::Target, pods::Component};

use crate::{
    Phase, Run,
    live::{Intent, Live, apply::Scope, plan::NodePlan, rollout::Rollouts},
    phase::Schedule,
};

pub use plan::{ComponentVersion, UpgradePlan, plan};

/// The scope of the phase `kubelet-config`.
const KUBELET: Scope = Scope {
    again: "upgrade node",
    services: &[Service::Kubelet],
    etcd: false,
    policy: Policy { upgrades: true, renews: false, discards_edits: false },
    ..Scope::new("[upgrade/kubelet-config]", "upgrade")
};

/// The two commands that change a node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Command {
    /// The first control plane, and with it the cluster's stored version.
    Apply,
    /// Any other node, to the stored version.
    Node,
}

/// The flags of `upgrade` that no configuration file has a field for.
pub struct Options {
    /// `--kubeconfig`.
    pub kubeconfig: Option<String>,
    /// `--yes`.
    pub yes: bool,
}

/// The state of one `upgrade apply` or `upgrade node`.
pub struct Upgrade {
    live: Live,
    command: Command,
    settings: UpgradeSettings,
    yes: bool,
    /// The stored configuration, with the version to move to.
    cluster: ClusterConfiguration,
    /// The plan that has passed the checks.
    checked: Option<NodePlan>,
    rollouts: Rollouts,
}

/// The phases of a command, in kubeadm's order.
pub fn phases(command: Command) -> Vec<Phase<Upgrade>> {
    let applies = command == Command::Apply;
    let checks: &[&str] = match command {
        Command::Apply => {
            &["allow-experimental-upgrades", "allow-release-candidate-upgrades", "force", "ignore-preflight-errors"]
        }
        Command::Node => &["ignore-preflight-errors"],
    };
    let phase = |name, about| Phase::<Upgrade>::new(name, about).flags(&["kubeconfig"]);
    let mut tree = vec![
        phase("preflight", "Check this node and the cluster, and pull the images")
            .flags(checks)
            .flags(if applies { &["yes"] } else { &[] })
            .run(checks::preflight),
        phase("control-plane", "Replace this node's static pods, if it has any")
            .flags(checks)
            .flags(&["certificate-renewal", "etcd-upgrade", "patches"])
            .run(steps::control_plane),
        phase("upload-config", "Store the configuration in the cluster").with([
            Phase::new("kubeadm", "Store the ClusterConfiguration, with its new version").run(steps::cluster_config),
            Phase::new("kubelet", "Let nodes read the KubeletConfiguration").run(steps::kubelet_config),
        ]),
        phase("kubeconfig", "Point a control plane's kubelet at its own API server").hidden().run(steps::kubeconfig),
        phase("kubelet-config", "Write the kubelet's settings from the cluster's")
            .flags(&["ignore-preflight-errors", "patches"])
            .run(steps::kubelet),
        phase("bootstrap-token", "Update the RBAC by which nodes join").run(steps::bootstrap_rbac),
        phase("addon", "Upgrade the add-ons, once every control plane has been upgraded").flags(&["patches"]).with([
            Phase::new("coredns", "Upgrade CoreDNS, and check that DNS answers").run(steps::coredns),
            Phase::new("kube-proxy", "Upgrade kube-proxy").run(steps::kube_proxy),
        ]),
        phase("post-upgrade", "Bring the agent up to date, and tidy the Node").run(steps::finish),
    ];
    tree.retain(|phase| applies || !["upload-config", "bootstrap-token"].contains(&phase.name));
    tree
}

/// The phase that applies a target's patches.
fn phase_of(target: Target) -> &'static str {
    match target {
        Target::Pod(_) => "control-plane",
        Target::KubeletConfiguration => "kubelet-config",
        Target::CoreDnsDeployment => "addon/coredns",
        Target::KubeProxyDaemonSet => "addon/kube-proxy",
    }
}

/// Runs `upgrade apply` or `upgrade node`. Killed at any point, either finishes when run again.
pub async fn run(run: Run, command: Command, options: Options) -> Result {
    let config = configuration(&run)?;
    let settings = if command == Command::Apply { config.apply } else { config.node };
    let tree = phases(command);
    let schedule = Schedule::new(&tree, &run.selection(&settings.skip_phases))?;
    let target = written_version(&settings)?;
    if command == Command::Apply && run.phase.is_none() && target.is_none() {
        return Err(Failure::new("missing one or more required arguments. Required arguments: [version]")
            .line(format!("'{} upgrade plan' suggests one", run.program)));
    }
    let intent = if settings.dry_run { Intent::Rehearse("upgrade") } else { Intent::Change };
    run.report.say(&format!("[upgrade] {READING}"));
    let live =
        Live::open(&run, intent, options.kubeconfig.as_deref(), settings.patches.as_ref(), config.timeouts).await?;
    if command == Command::Apply {
        live.require_control_plane("upgrade apply", "upgrade node")?;
    }
    let cluster = at_version(&live, target)?;
    cluster.release_warnings().iter().for_each(|warning| run.report.warn(&format!("warning: {warning}")));
    if settings.print_config {
        print_config(&live, &cluster);
    }
    render::kubelet::node_config(&cluster, &live.context.node, &live.stored.kubelet)?;
    if live.is_control_plane() {
        render::objects::coredns(&cluster, &live.context.node)?;
    }
    let mut upgrade =
        Upgrade { live, command, settings, yes: options.yes, cluster, checked: None, rollouts: Rollouts::default() };
    schedule.run(&mut upgrade).await?;
    std::mem::take(&mut upgrade.rollouts).check(&upgrade.live).await?;
    // A skipped phase keeps its recorded patches, which tell a later run what to remove. A phase that has left its
    // add-on to another node records the new patches, or this node would apply the old ones in a later upgrade.
    let scheduled = schedule.paths();
    upgrade.live.record_patches(|target| scheduled.iter().any(|path| path == phase_of(target)))?;

    let context = &upgrade.live.context;
    if context.is_dry_run() {
        context.say("[upgrade/successful] Finished dryrunning successfully!");
    } else if command == Command::Apply && run.phase.is_none() {
        let version = &upgrade.cluster.kubernetes_version;
        context
            .say(format!("\n[upgrade] SUCCESS! A control plane node of your cluster was upgraded to \"{version}\"."));
        context
            .say("\n[upgrade] Now please proceed with upgrading the rest of the nodes by following the right order.");
    }
    Ok(())
}

/// `upgrade diff`: how this node's manifests would change. `context` overrules the configuration's number of lines.
pub async fn diff(run: Run, options: Options, context: Option<usize>) -> Result<String> {
    let config = configuration(&run)?;
    let target = written_version(&config.diff)?;
    let patches = config.apply.patches.as_ref();
    let live = Live::open(&run, Intent::Look, options.kubeconfig.as_deref(), patches, config.timeouts).await?;
    live.require_control_plane("upgrade diff", "upgrade node --dry-run")?;
    let cluster = at_version(&live, target)?;
    let wanted = live.configuration(&cluster, &live.stored.kubelet);
    let plan = NodePlan::direct(&live, wanted, scope(&live, &cluster, &config.apply)?).await?;
    Ok(plan.diff(context.unwrap_or(config.diff.context_lines)))
}

const READING: &str = r#"Reading configuration from the "kubeadm-config" ConfigMap in namespace "kube-system"..."#;

fn configuration(run: &Run) -> Result<UpgradeConfiguration> {
    let config = run.documents.upgrade()?;
    for kind in [Kind::Cluster, Kind::Kubelet, Kind::KubeProxy, Kind::Extras] {
        if run.documents.has(kind) {
            run.report
                .warn(&format!("warning: an upgrade ignores the file's {kind}; 'kubewright reconfigure' applies it"));
        }
    }
    Ok(config)
}

fn written_version(settings: &UpgradeSettings) -> Result<Option<Version>> {
    let Some(written) = &settings.kubernetes_version else { return Ok(None) };
    let host = config::HostFacts { kubelet_version: node::facts::kubelet_version(), ..Default::default() };
    host.version(written).map_err(Failure::new).and_then(require_supported).map(Some)
}

/// Refuses an unknown release: we cannot know which flags it removes or what its etcd needs.
fn require_supported(version: Version) -> Result<Version> {
    if Release::find(&version).is_some() {
        return Ok(version);
    }
    Err(Failure::new(format!("an upgrade to {version} is not supported; nothing was changed")).line(format!(
        "this kubewright supports Kubernetes {}; use a kubewright or kubeadm that knows that release",
        Release::supported()
    )))
}

/// The stored configuration as it is to be at `version`, or else at its own.
fn at_version(live: &Live, version: Option<Version>) -> Result<ClusterConfiguration> {
    let stored = &live.stored.cluster;
    let version = require_supported(version.unwrap_or_else(|| stored.kubernetes_version.clone()))?;
    stored.upgraded_to(&version).map_err(|gates| {
        Failure::new(format!("this cluster cannot move to {version}; nothing was changed"))
            .lines(gates)
            .line("take these out of the configuration with 'kubewright reconfigure' first")
    })
}

fn print_config(live: &Live, cluster: &ClusterConfiguration) {
    live.context.say("[upgrade/config] Configuration used:");
    config::yaml::to_string(&serde_json::json!(cluster)).lines().for_each(|line| live.context.say(format!("\t{line}")));
}

async fn survey(live: &Live, cluster: &ClusterConfiguration, settings: &UpgradeSettings) -> Result<NodePlan> {
    NodePlan::checked(live, live.configuration(cluster, &live.stored.kubelet), scope(live, cluster, settings)?).await
}

async fn kubelet_plan(live: &Live, cluster: &ClusterConfiguration) -> Result<NodePlan> {
    NodePlan::direct(live, live.configuration(cluster, &live.stored.kubelet), KUBELET).await
}

fn scope(live: &Live, cluster: &ClusterConfiguration, settings: &UpgradeSettings) -> Result<Scope> {
    Ok(Scope {
        tag: "[upgrade/staticpods]",
        services: &Service::ALL[1..],
        etcd: settings.etcd_upgrade && !has_newer_etcd(live, cluster)?,
        forced: settings.force_upgrade,
        policy: Policy { renews: settings.certificate_renewal, ..KUBELET.policy },
        ..KUBELET
    })
}

/// As in kubeadm, an upgrade never takes etcd to an older release.
fn has_newer_etcd(live: &Live, cluster: &ClusterConfiguration) -> Result<bool> {
    let (Some(local), Some(manifest)) = (cluster.etcd.local(), node::manifest::Manifest::read(Component::Etcd)?) else {
        return Ok(false);
    };
    let (present, wanted) = (manifest.image(), render::images::etcd(cluster, local));
    let newer =
        pods::tagged_version(present).zip(pods::tagged_version(&wanted)).is_some_and(|(has, wants)| has > wants);
    if newer {
        live.context
            .report
            .warn(&format!("[upgrade/etcd] etcd is left as it is, since {present} is newer than {wanted}"));
    }
    Ok(newer)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::phase::Selection;

    #[test]
    fn both_commands_have_the_phase_of_each_patch_target() {
        for tree in [Command::Apply, Command::Node].map(phases) {
            let paths = Schedule::new(&tree, &Selection::AllBut(Vec::new())).unwrap().paths();
            for target in Target::ALL {
                assert!(paths.iter().any(|path| path == phase_of(target)), "{target:?}");
            }
        }
    }
}
