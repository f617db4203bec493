//! The phases of `join` that give the kubelet its identity.

use config::gates;
use host::files;
use node::{Result, kubelet::KubeletMonitor};
use render::{paths, pods::Component};

use super::Join;
use crate::steps::{control_plane, kubelet, profile};

pub async fn start(join: &mut Join) -> Result {
    let found = join.found().await?;
    let (context, cluster) = (&join.context, &found.stored.cluster);
    let local_mode = cluster.feature_gate(gates::CONTROL_PLANE_KUBELET_LOCAL_MODE);
    // The CA is written first: a later run uses it to check that the journal belongs to this cluster.
    let ca_file = context.file(&join.config.ca_cert_path);
    if !files::exists(&ca_file)? {
        files::write(ca_file, &found.ca_pem, files::PUBLIC)?;
    }
    // The kubelet omits `tls-server-name` when it writes kubelet.conf. Add it back, in case an interrupted join did not.
    let routed = !context.is_dry_run() && features::balancer::restore_server_name()?;
    let bootstrapped = !context.is_dry_run() && node::kubelet::working_client(&context.node).await.is_ok();
    if !bootstrapped {
        let mut bootstrap = found.bootstrap.clone();
        if local_mode && join.is_control_plane() {
            bootstrap.set_server(&context.node.local_url()?);
        }
        files::write(context.file(paths::BOOTSTRAP_KUBELET_CONF), bootstrap.to_yaml(), files::PRIVATE)?;
    }
    let kubeconfig = if routed && bootstrapped { paths::KUBELET_CONF } else { paths::BOOTSTRAP_KUBELET_CONF };
    kubelet::start(context, cluster, &found.stored.kubelet, kubeconfig)?;
    profile::set_permissions(context, found.stored.extras.profile)?;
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
    if from_own_server {
        control_plane::wait_for(context, &[Component::ApiServer]).await?;
        // The kubelet has been asking in vain since it started, and may now be waiting for up to half a minute.
        if node::kubelet::working_client(&context.node).await.is_err() && node::kubelet::is_managed()? {
            node::kubelet::restart()?;
        }
    }
    let timeout = context.timeouts.tls_bootstrap.as_std();
    let what = "the kubelet's certificate; see 'kubectl get csr'";
    let working_client = async || node::kubelet::working_client(&context.node).await;
    let api = KubeletMonitor::default().until(what, timeout, working_client).await?;
    let api = api.with_retry(context.patience());
    node::kubelet::wait_registered(&api, &context.node, timeout).await?;
    kubelet::record_cri_socket(context, &found.stored.cluster, &api).await?;
    files::remove(paths::BOOTSTRAP_KUBELET_CONF)?;
    Ok(())
}

pub async fn balancer(join: &mut Join) -> Result {
    let found = join.found().await?;
    if !found.stored.extras.balancer.enabled {
        return Ok(());
    }
    kubelet::use_balancer(&join.context, found.bootstrap.server(), &join.config.ca_cert_path).await
}
