//! Stopping what runs on a node, and removing its files.

use std::path::Path;

use cluster::Access;
use host::{
    cri::{ContainerState, Runtime},
    files,
    mounts::{self, UnmountFlags},
};
use node::Result;
use render::paths;

use super::{Fate, Local, Reset, backups};
use crate::unfinished::{RESET_RECORD, ResetRecord};

const KUBECONFIGS: [&str; 6] = [
    paths::ADMIN_CONF,
    paths::SUPER_ADMIN_CONF,
    paths::KUBELET_CONF,
    paths::BOOTSTRAP_KUBELET_CONF,
    paths::CONTROLLER_MANAGER_CONF,
    paths::SCHEDULER_CONF,
];

pub async fn clean(reset: &mut Reset) -> Result {
    reset.take_lock()?;
    // Find the backups now, before the records that locate them are deleted.
    let mut kept = reset.backups(Local::find().ok().as_ref())?;
    if reset.announce("Stopping", "stop", "the kubelet service") {
        reset.begin_deleting(ResetRecord::load())?;
        // Remove the agent first, since it may restart the kubelet.
        features::agent::remove()?;
        features::virtual_ip::release().await?;
        if node::kubelet::is_managed()? {
            host::systemd::stop(node::kubelet::UNIT)?;
        }
        // If this was the only etcd member, no API server is left to notify.
        if reset.fate != Fate::Ended {
            tell_cluster(reset).await;
        }
    }
    if reset.announce("Removing", "remove", "all pods") {
        // Should the host lose power now, the kubelet must not bring a control plane back.
        files::empty_dir(paths::MANIFESTS_DIR)?;
        match Runtime::connect(&reset.config.cri_socket).await {
            Ok(runtime) => remove_pods(reset, &runtime).await?,
            Err(error) => reset.report.warn(&format!("[reset] Containers may be left behind: {error}")),
        }
        features::balancer::remove()?;
        node::units::remove_kept_binary()?;
        files::remove(node::engine::FORMAT_1_LOG)?;
        node::inputs::forget()?;
    }
    // Deleting through a mount would delete a volume's data.
    if reset.announce("Unmounting", "unmount", &format!("mounted directories in {:?}", paths::KUBELET_DIR)) {
        let flags: Vec<_> = reset.config.unmount_flags.iter().map(|flag| flag.as_str()).collect();
        mounts::unmount_under(paths::KUBELET_DIR, UnmountFlags::parse(&flags)?)?;
    }

    if reset.config.certificates_dir != paths::PKI_DIR {
        reset.report.warn(&format!(
            "[reset] WARNING: Cleaning a non-default certificates directory: {:?}",
            reset.config.certificates_dir
        ));
    }
    let mut directories = vec![paths::MANIFESTS_DIR, paths::KUBELET_DIR, &reset.config.certificates_dir];
    directories.extend(reset.config.cleanup_tmp_dir.then_some(paths::TMP_DIR));
    if reset.announce("Deleting", "delete", &format!("contents of directories: [{}]", directories.join(" "))) {
        // With no member here, the data may be in an external etcd.
        if reset.fate == Fate::Unknown || reset.fate == Fate::Ended && !kept.is_empty() {
            kept.extend(backups::keep_encryption_keys(&reset.config.certificates_dir)?);
        }
        directories.iter().try_for_each(|directory| files::empty_dir(directory).map(drop))?;
    }
    if reset.options.delete_backups {
        reset.delete_backups(&std::mem::take(&mut kept))?;
    }
    if reset.announce("Deleting", "delete", &format!("files: [{}]", KUBECONFIGS.join(" "))) {
        KUBECONFIGS.iter().try_for_each(|file| files::remove(file).map(drop))?;
        node::state::remove(features::snapshot::superseded::RESTORE_RECORD)?;
        node::state::remove(RESET_RECORD)?;
    }
    kept.retain(|backup| backup.path.exists());
    for failure in kept.iter().filter(|_| !reset.config.dry_run).filter_map(|backup| backup.close().err()) {
        reset.report.warn(&format!("[reset] A backup may be readable by non-root users: {failure}"));
    }
    if !kept.is_empty() {
        reset.report.warn(&format!(
            "[reset] Keeping these backups, as they may be a cluster's last copy. They hold its keys or Secrets: before \
             this host changes hands, delete them, as {} does.{}",
            backups::FLAG,
            backups::list(&kept)
        ));
    }
    Ok(())
}

/// Marks the Node NotReady, and takes it out of any self-hosted DaemonSets. A failure does not stop the reset.
async fn tell_cluster(reset: &Reset) {
    let (_busy, limit) = (reset.report.busy("Telling the cluster"), reset.config.timeouts.kubernetes_api_call.as_std());
    if let Ok(Err(failure)) = tokio::time::timeout(limit, report_not_ready()).await {
        tracing::info!("could not report the Node as not ready: {failure}");
    }
    if features::selfhosting::is_self_hosted()
        && !matches!(tokio::time::timeout(limit, crate::selfhosting::leave()).await, Ok(Ok(())))
    {
        reset.report.warn(
            "[reset] No API server has taken this node out of the control plane's DaemonSets: \
             if the cluster lives on, run 'kubewright node remove' on another control plane",
        );
    }
}

/// A pod that the runtime cannot remove does no harm as long as nothing in it runs.
async fn remove_pods(reset: &Reset, runtime: &Runtime) -> Result {
    let Err(error) = runtime.remove_all_pods().await else { return Ok(()) };
    if runtime.containers().await?.iter().any(|container| container.state == ContainerState::Running) {
        return Err(error.into());
    }
    reset.report.warn(&format!("[reset] A stopped pod is left behind: {error}"));
    Ok(())
}

/// A Node that still reads Ready would be given pods, and would keep its name from being used again.
async fn report_not_ready() -> Result {
    let certificate = node::this_node::kubelet_certificate()?;
    let name = certificate.spec().common_name.trim_start_matches("system:node:");

    // A control plane's own API server has lost its etcd by now, so the cluster's endpoint is tried too.
    let access = Access::from_file(Path::new(paths::KUBELET_CONF)).await?;
    let mut ways = vec![access.clone()];
    let admin = node::kubeconfig::server(paths::ADMIN_CONF).ok();
    ways.extend(admin.and_then(|admin| access.at(&admin).ok()));
    let mark = |way: Access| Box::pin(async move { cluster::nodes::mark_reset(&way.client()?, name).await });
    futures::future::select_ok(ways.into_iter().map(mark)).await?;
    Ok(())
}
