//! The phases of `upgrade apply` and `upgrade node` that change something.

use cluster::ObjectRef;
use config::gates;
use host::files;
use node::{
    Result,
    engine::{NewFile, Service},
    kubeconfig,
};
use render::{
    ComponentConfig,
    objects::{self, CRI_SOCKET_ANNOTATION},
    patches::Target,
    paths,
};
use serde_json::{Value, json};

use super::{Upgrade, checks};
use crate::{
    live::{kubelet, servers::same_release},
    steps::{agent, preflight::Preflight},
};

impl Upgrade {
    /// Says so, if this node has no part in a phase.
    fn skips(&self, phase: &str) -> bool {
        if !self.live.is_control_plane() {
            self.live.context.say(format!("[upgrade/{phase}] Skipping phase. Not a control plane node."));
        }
        !self.live.is_control_plane()
    }

    /// kube-proxy must not be newer than any API server.
    async fn defers(&self, addon: &str) -> Result<bool> {
        if self.skips("addon") {
            return Ok(true);
        }
        let mut servers = self.live.other_servers().await?;
        if !self.live.context.is_dry_run() {
            servers.push(self.live.own_server().await?);
        }
        servers.retain(|server| {
            !server.version.as_ref().is_some_and(|it| same_release(it, &self.cluster.kubernetes_version))
        });
        let behind: Vec<_> = servers.iter().map(|server| server.node.as_str()).collect();
        if !behind.is_empty() {
            self.live.context.say(format!(
                "[upgrade/addon] Skipping upgrade of {addon} because control plane instances [{}] have not been upgraded",
                behind.join(" ")
            ));
        }
        Ok(!behind.is_empty())
    }
}

pub async fn control_plane(upgrade: &mut Upgrade) -> Result {
    if upgrade.skips("control-plane") {
        return Ok(());
    }
    let plan = match upgrade.checked.take() {
        Some(plan) => plan,
        None => checks::checked_plan(upgrade).await?,
    };
    let (live, version) = (&upgrade.live, &upgrade.cluster.kubernetes_version);
    live.context.say(format!(
        "[upgrade/control-plane] Upgrading your static Pod-hosted control plane to version \"{version}\" (timeout: {})...",
        live.context.timeouts.upgrade_manifests
    ));
    plan.announce_kept_edits(live);
    if !plan.disrupts() {
        live.context.say("[upgrade/staticpods] The current and new manifests are equal, skipping upgrade");
    }
    plan.carry_out(live).await?;
    live.record_patches(|target| matches!(target, Target::Pod(_)))?;
    plan.announce_etcd_outlook(live);
    if !live.context.is_dry_run() {
        live.context.say("[upgrade/control-plane] The control plane instance for this node was successfully upgraded!");
    }
    Ok(())
}

pub async fn cluster_config(upgrade: &mut Upgrade) -> Result {
    upgrade.live.context.say(r#"[upload-config] Storing the configuration used in ConfigMap "kubeadm-config" in the "kube-system" Namespace"#);
    let Upgrade { live, cluster, .. } = upgrade;
    if !live.context.only_would_store(&objects::kubeadm_config(cluster)) {
        cluster::stored::store_cluster(&live.api, Some(&live.stored.cluster), cluster).await?;
    }
    Ok(())
}

/// The document itself is the same for every supported version, and stays as it was written.
pub async fn kubelet_config(upgrade: &mut Upgrade) -> Result {
    let stored =
        ComponentConfig { document: upgrade.live.stored.kubelet.clone(), user_supplied: true, warnings: Vec::new() };
    let mut rbac = objects::kubelet_config(&stored);
    rbac.retain(|object| object["kind"] != "ConfigMap");
    upgrade.live.store(&rbac).await
}

pub async fn kubeconfig(upgrade: &mut Upgrade) -> Result {
    if upgrade.skips("kubeconfig") {
        return Ok(());
    }
    let (live, cluster) = (&upgrade.live, &upgrade.cluster);
    let (endpoint, local) = (live.context.node.cluster_url(cluster)?, live.context.node.local_url()?);
    // Change only a kubeconfig that points at the endpoint. Any other server, such as a balancer, is deliberate.
    let moves = cluster.feature_gate(gates::CONTROL_PLANE_KUBELET_LOCAL_MODE)
        && endpoint != local
        && kubeconfig::server(paths::KUBELET_CONF)? == endpoint;
    if moves && !live.context.only_would("point kubelet.conf at this node's API server, and restart the kubelet") {
        let moved = NewFile::kubeconfig(paths::KUBELET_CONF, |kubeconfig| kubeconfig.set_server(&local))?;
        live.restart_with(vec![moved], &[Service::Kubelet], super::KUBELET).await?;
    }
    live.context.say("[upgrade/kubeconfig] The kubeconfig files for this node were successfully upgraded!");
    Ok(())
}

pub async fn kubelet(upgrade: &mut Upgrade) -> Result {
    let live = &upgrade.live;
    let plan = super::kubelet_plan(live, &upgrade.cluster).await?;
    // The phase may run without preflight.
    let registration = live.registration(&upgrade.settings.ignore_preflight_errors, upgrade.settings.image_pull_policy);
    Preflight::new(&live.context, &registration).run(Vec::new(), plan.findings.clone()).await?;
    if let Some(old) = files::read_optional(paths::KUBELET_CONFIG)?.filter(|_| !live.context.is_dry_run()) {
        let directory = format!("{}/kubeadm-kubelet-config{}", paths::TMP_DIR, jiff::Timestamp::now().as_second());
        live.context.say(format!("[upgrade] Backing up kubelet config file to {directory}/config.yaml"));
        files::make_dir(&directory, 0o700)?;
        files::write(format!("{directory}/config.yaml"), old, files::PRIVATE)?;
    }
    kubelet::write(live, &upgrade.cluster, &plan).await?;
    live.record_patches(|target| target == Target::KubeletConfiguration)?;
    live.context.say("[upgrade/kubelet-config] The kubelet configuration for this node was successfully upgraded!");
    Ok(())
}

pub async fn bootstrap_rbac(upgrade: &mut Upgrade) -> Result {
    upgrade.live.context.say("[upgrade/bootstrap-token] Configuring bootstrap token and cluster-info RBAC rules");
    upgrade.live.store(&[objects::bootstrap_rbac(), objects::cluster_info_rbac()].concat()).await
}

pub async fn coredns(upgrade: &mut Upgrade) -> Result {
    if !upgrade.defers("CoreDNS").await? {
        upgrade.rollouts.update_coredns(&upgrade.live, &upgrade.cluster).await?;
    }
    Ok(())
}

pub async fn kube_proxy(upgrade: &mut Upgrade) -> Result {
    if !upgrade.defers("kube-proxy").await? {
        upgrade.rollouts.update_kube_proxy(&upgrade.live, &upgrade.cluster).await?;
    }
    Ok(())
}

pub async fn finish(upgrade: &mut Upgrade) -> Result {
    let (live, cluster) = (&upgrade.live, &upgrade.cluster);
    if live.context.is_dry_run() {
        return Ok(());
    }
    if cluster.feature_gate(gates::NODE_LOCAL_CRI_SOCKET) && files::exists(paths::KUBELET_INSTANCE_CONFIG)? {
        let forget = |node: &mut Value| {
            if !node["metadata"]["annotations"][CRI_SOCKET_ANNOTATION].is_null() {
                json_patch::merge(node, &json!({"metadata": {"annotations": {CRI_SOCKET_ANNOTATION: null}}}));
            }
        };
        live.api.edit(&ObjectRef::node(&live.context.node.registered_name()), forget).await?;
    }
    crate::steps::profile::set_permissions(&live.context, live.stored.extras.profile)?;
    // Reinstalling writes the new version to the agent's settings, which restarts it with the current binary.
    if features::agent::is_needed(&live.stored.extras)
        && matches!(features::agent::Settings::of_any_cluster(), Ok(Some(_)))
    {
        agent::install(&live.context, &live.api, cluster, &live.stored.extras).await?;
    }
    Ok(())
}
