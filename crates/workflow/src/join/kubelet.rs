//! The phases of `join` that give the kubelet its identity.

use std::time::{Duration, Instant};

use config::gates;
use host::files;
use ops::{Result, kubelet::KubeletMonitor};
use render::{kubeconfig::Kubeconfig, paths, pods::Component};

use super::{Join, discovery::DiscoveredCluster};
use crate::{
    context::RunContext,
    steps::{control_plane, kubelet},
};

/// A kubelet doubles its pauses while it has no certificate. After this long a restart is quicker than its next try.
const BACKED_OFF: Duration = Duration::from_millis(900);

pub async fn start(join: &mut Join) -> Result {
    let found = join.found().await?;
    let (context, cluster) = (&join.context, &found.stored.cluster);
    let local_mode = cluster.feature_gate(gates::CONTROL_PLANE_KUBELET_LOCAL_MODE);
    // First, as it is by this file that a later run knows the journal to be about this host as it is.
    let ca_file = context.file(&join.config.ca_cert_path);
    if !files::exists(&ca_file)? {
        files::write(ca_file, &found.ca_pem, files::PUBLIC)?;
    }
    // An earlier run may have left it unmended, and the kubelet may have been restarted with it since.
    let routed = !context.is_dry_run() && ops::balancer::restore_server_name()?;
    let bootstrapped = !context.is_dry_run() && ops::kubelet::working_client(&context.node).await.is_ok();
    if !bootstrapped && (join.is_control_plane() || !bootstrap_through_balancer(join, &found).await?) {
        let mut bootstrap = found.bootstrap.clone();
        if local_mode && join.is_control_plane() {
            bootstrap.set_server(&context.node.local_url()?);
        }
        write_bootstrap(join, &bootstrap)?;
    }
    let kubeconfig = if routed && bootstrapped { paths::KUBELET_CONF } else { paths::BOOTSTRAP_KUBELET_CONF };
    kubelet::start(context, cluster, &found.stored.kubelet, kubeconfig)?;
    if local_mode { Ok(()) } else { wait_for_bootstrap(join, false).await }
}

/// In local mode a control plane's kubelet asks its own API server, which can answer only once etcd has been joined.
pub async fn wait_in_local_mode(join: &mut Join) -> Result {
    if !join.found().await?.stored.cluster.feature_gate(gates::CONTROL_PLANE_KUBELET_LOCAL_MODE) {
        return Ok(());
    }
    wait_for_bootstrap(join, join.is_control_plane()).await
}

async fn wait_for_bootstrap(join: &mut Join, from_own_server: bool) -> Result {
    let found = join.found().await?;
    let context = &join.context;
    if context.only_would("wait for the kubelet to perform the TLS Bootstrap") {
        return Ok(());
    }
    kubelet::wait_healthy(context).await?;
    context.say("[kubelet-start] Waiting for the kubelet to perform the TLS Bootstrap");
    if from_own_server && bootstrap_through_balancer(join, &found).await? {
        ops::kubelet::restart()?;
    } else if from_own_server {
        control_plane::wait_for(context, &[Component::ApiServer]).await?;
        // The kubelet has been asking in vain since it started, and may now be waiting for up to half a minute.
        if ops::kubelet::working_client(&context.node).await.is_err() && ops::kubelet::is_managed()? {
            ops::kubelet::restart()?;
        }
    }
    let timeout = context.timeouts.tls_bootstrap.as_std();
    let what = "the kubelet's certificate; see 'kubectl get csr'";
    let start = Instant::now();
    let api = KubeletMonitor::default().until(what, timeout, async || mended_client(&context.node).await).await?;
    if start.elapsed() > BACKED_OFF && !from_own_server && ops::kubelet::is_managed()? {
        ops::kubelet::restart()?;
        kubelet::wait_healthy(context).await?;
    }
    let api = api.with_retry(context.patience());
    ops::kubelet::wait_registered(&api, &context.node, timeout).await?;
    kubelet::record_cri_socket(context, &found.stored.cluster, &api).await?;
    files::remove(paths::BOOTSTRAP_KUBELET_CONF)?;
    Ok(())
}

/// Starts the balancer ahead of its phase, and points the bootstrap kubeconfig at it, which spares the kubelet a restart.
/// A control plane's kubelet can then register while its own API server starts. Says whether it did.
async fn bootstrap_through_balancer(join: &Join, found: &DiscoveredCluster) -> Result<bool> {
    if !balancer_goes_first(&join.context, found)? {
        return Ok(false);
    }
    let access = cluster::Access::from_text(&found.bootstrap.to_yaml(), paths::BOOTSTRAP_KUBELET_CONF).await?;
    // The balancer's own phase warns of it.
    if !join.is_control_plane() && ops::balancer::obstacle(access, join.context.patience()).await?.is_some() {
        return Ok(false);
    }
    let mut bootstrap = found.bootstrap.clone();
    ops::balancer::route(&mut bootstrap);
    write_bootstrap(join, &bootstrap)?;
    kubelet::launch_balancer(found.bootstrap.server(), &join.config.ca_cert_path)?;
    ops::balancer::until_open(join.context.timeouts.tls_bootstrap.as_std()).await?;
    Ok(true)
}

/// The balancer asks with the token, unless the kubelet has a certificate, even an expired one.
pub fn balancer_goes_first(context: &RunContext, found: &DiscoveredCluster) -> Result<bool> {
    Ok(found.stored.extras.balancer.enabled
        && context.will_run("balancer")
        && context.will_run("kubelet-wait-bootstrap")
        && found.bootstrap.token().is_some()
        && ops::this_node::kubelet_certificate().is_err()
        && ops::kubelet::is_managed()?)
}

fn write_bootstrap(join: &Join, bootstrap: &Kubeconfig) -> Result {
    files::write(join.context.file(paths::BOOTSTRAP_KUBELET_CONF), bootstrap.to_yaml(), files::PRIVATE)?;
    Ok(())
}

async fn mended_client(node: &render::Node) -> Result<cluster::Api> {
    // The running kubelet has what the mended file says, so that must not look like a reason to restart it.
    if let (true, Some(given)) = (ops::balancer::restore_server_name()?, files::modified(paths::BOOTSTRAP_KUBELET_CONF))
    {
        files::set_modified(paths::KUBELET_CONF, given)?;
    }
    Ok(ops::kubelet::working_client(node).await?)
}

pub async fn balancer(join: &mut Join) -> Result {
    let found = join.found().await?;
    if !found.stored.extras.balancer.enabled {
        return Ok(());
    }
    kubelet::use_balancer(&join.context, found.bootstrap.server(), &join.config.ca_cert_path).await
}
