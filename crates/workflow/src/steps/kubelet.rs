//! The kubelet's files and service, and the balancer in front of it.

use cluster::Api;
use config::{ClusterConfiguration, yaml};
use features::balancer::Settings;
use host::{files, systemd};
use node::{Result, engine::Service};
use render::{kubelet, patches::Target, paths};
use serde_json::Value;

use super::control_plane;
use crate::context::RunContext;

/// Writes the kubelet's files from the cluster's `document`, and has it run with them and with `kubeconfig`.
pub fn start(context: &RunContext, cluster: &ClusterConfiguration, document: &Value, kubeconfig: &str) -> Result {
    let flags = kubelet::flags_env(cluster, &context.node)?;
    let config = kubelet::node_config(cluster, &context.node, document)?;
    let write = |what, path, content: &str| {
        context.say(format!("[kubelet-start] Writing kubelet {what} to file {:?}", context.file(path)));
        context.write(path, content, files::PUBLIC)
    };
    let managed = !context.is_dry_run() && node::kubelet::is_managed()?;
    // systemd keeps trying to start a kubelet that has no files, and may succeed as soon as they are written.
    if managed {
        files::make_dir(paths::MANIFESTS_DIR, 0o700)?;
    }
    files::make_dir(context.directory(paths::KUBELET_DIR), 0o700)?;
    write("environment file with flags", paths::KUBELET_FLAGS_ENV, &flags)?;
    if let Some(instance) = kubelet::instance_config(cluster, &context.node) {
        write("configuration", paths::KUBELET_INSTANCE_CONFIG, &instance)?;
    }
    control_plane::announce_patches(context, Target::KubeletConfiguration);
    context.record(Service::Kubelet, &config, || {
        write("configuration", paths::KUBELET_CONFIG, &yaml::to_string(&config))
    })?;

    if context.only_would("start the kubelet") {
    } else if !managed {
        context
            .report
            .warn("[kubelet-start] There is no kubelet.service under systemd here: start the kubelet yourself");
    } else if node::kubelet::is_current(kubeconfig)? {
        context.say("[kubelet-start] The kubelet is already running with these settings");
    } else {
        context.say("[kubelet-start] Starting the kubelet");
        if systemd::state(node::kubelet::UNIT)?.needs_reload {
            systemd::daemon_reload()?;
        }
        node::kubelet::restart()?;
    }
    Ok(())
}

pub async fn wait_healthy(context: &RunContext) -> Result {
    node::kubelet::wait_healthy(&context.node, context.timeouts.kubelet_health_check, &*context.report).await
}

/// Annotates the Node with its CRI socket, in the Kubernetes versions that look for it there.
pub async fn record_cri_socket(context: &RunContext, cluster: &ClusterConfiguration, api: &Api) -> Result {
    match render::objects::cri_socket_patch(cluster, &context.node) {
        Some(patch) => control_plane::patch_node(context, api, |_| patch.clone()).await,
        None => Ok(()),
    }
}

/// Puts the balancer between the kubelet and the API. `cluster_url` is the URL that the cluster is known by.
pub async fn use_balancer(context: &RunContext, cluster_url: &str, ca_file: &str) -> Result {
    if context.only_would("start the node-local balancer and point the kubelet at it") {
        return Ok(());
    }
    if !node::kubelet::is_managed()? {
        context.report.warn("[balancer] The kubelet does not run under systemd here, and so goes without the balancer");
        return Ok(());
    }
    let access = cluster::Access::from_file(paths::KUBELET_CONF.as_ref()).await?;
    if node::pods::local_api_server().is_none()
        && let Some(why) = features::balancer::obstacle(access, context.patience()).await?
    {
        context.report.warn(&format!(
            "[balancer] WARNING: This node goes without the balancer, which cannot pass a proxy or an endpoint that \
             routes by TLS name: {why}"
        ));
        return Ok(());
    }
    let endpoint = node::probe::authority(cluster_url).parse::<config::Endpoint>()?.with_default_port(443).to_string();
    features::balancer::launch(&Settings {
        local: node::pods::local_api_server(),
        endpoint,
        ca_file: ca_file.to_owned(),
    })?;
    features::balancer::until_open(context.patience()).await?;
    let restarted = features::balancer::connect_kubelet()?;
    context.say(format!("[balancer] The kubelet reaches every API server through {}", features::balancer::ADDRESS));
    if restarted { wait_healthy(context).await } else { Ok(()) }
}
