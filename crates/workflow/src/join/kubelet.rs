//! The phases of `join` that give the kubelet its identity.

use config::gates;
use host::files;
use ops::{Result, kubelet::Vigil};
use render::{paths, pods::Component};

use super::Join;
use crate::steps::{control_plane, kubelet};

pub async fn start(join: &mut Join) -> Result {
    let found = join.found().await?;
    let (site, cluster) = (&join.site, &found.stored.cluster);
    let local_mode = cluster.feature_gate(gates::CONTROL_PLANE_KUBELET_LOCAL_MODE);
    // First, as it is by this file that a later run knows the journal to be about this host as it is.
    let ca_file = site.file(&join.config.ca_cert_path);
    if !files::exists(&ca_file)? {
        files::write(ca_file, &found.ca_pem, files::PUBLIC)?;
    }
    let bootstrapped = !site.is_dry_run() && ops::kubelet::working_client(&site.node).await.is_ok();
    if !bootstrapped {
        let mut bootstrap = found.bootstrap.clone();
        if local_mode && join.is_control_plane() {
            bootstrap.set_server(&site.node.local_url()?);
        }
        files::write(site.file(paths::BOOTSTRAP_KUBELET_CONF), bootstrap.to_yaml(), files::PRIVATE)?;
    }
    kubelet::start(site, cluster, &found.stored.kubelet, paths::BOOTSTRAP_KUBELET_CONF)?;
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
    let site = &join.site;
    if site.only_would("wait for the kubelet to perform the TLS Bootstrap") {
        return Ok(());
    }
    kubelet::wait_healthy(site).await?;
    site.say("[kubelet-start] Waiting for the kubelet to perform the TLS Bootstrap");
    if from_own_server {
        control_plane::wait_for(site, &[Component::ApiServer]).await?;
        // The kubelet has been asking in vain since it started, and may now be waiting for up to half a minute.
        if ops::kubelet::working_client(&site.node).await.is_err() && ops::kubelet::is_managed()? {
            ops::kubelet::restart()?;
        }
    }
    let timeout = site.timeouts.tls_bootstrap.as_std();
    let what = "the kubelet's certificate; see 'kubectl get csr'";
    let api = Vigil::default().until(what, timeout, async || ops::kubelet::working_client(&site.node).await).await?;
    let api = api.patient(site.patience());
    ops::kubelet::wait_registered(&api, &site.node, timeout).await?;
    kubelet::record_cri_socket(site, &found.stored.cluster, &api).await?;
    files::remove(paths::BOOTSTRAP_KUBELET_CONF)?;
    Ok(())
}

pub async fn balancer(join: &mut Join) -> Result {
    let found = join.found().await?;
    if !found.stored.extras.balancer.enabled {
        return Ok(());
    }
    kubelet::use_balancer(&join.site, found.bootstrap.server(), &join.config.ca_cert_path).await
}
