//! `certs renew --restart`: restarts components after a manual renewal, as the agent does after its own.

use config::Timeouts;
use features::renewal::reload::{Stale, StaleMount};
use jiff::Timestamp;
use node::{
    Report, Result,
    engine::{HostFiles, Starts},
    lease::DisruptionLease,
    pki::{Leaf, Pki},
    restart::Restarter,
};

/// Returns when every component that runs here uses the certificates on disk. The caller holds the host's lock.
pub async fn restart(pki: &Pki, kubeconfig: &str, report: &dyn Report) -> Result {
    let now = Timestamp::now();
    if pki.status(&Leaf::Kubelet, now)?.and_then(|status| status.due).is_some_and(|due| due <= now) {
        pki.renew_leaf(&Leaf::Kubelet, now)?;
        report.say("[certs] The kubelet's client certificate had expired, and was renewed too");
        if node::kubelet::is_managed()? {
            node::kubelet::restart()?;
        }
    }
    let (node, timeouts) = (node::this_node::read()?, Timeouts::default());
    let mut stale = Stale::find(&node, pki, Timestamp::MIN).await?;
    if !stale.is_empty() {
        let (local, timeout) =
            (node::pods::local_client(kubeconfig).await?, timeouts.control_plane_component_health_check.as_std());
        let restarter = Restarter { node: &node, api: &local, timeout, report };
        stale.restart(&restarter, None, drop).await?;
        let api = node::admin::connect(kubeconfig, timeouts.kubernetes_api_call.as_std()).await?;
        let holder = format!("{} (certs renew)", node.name);
        let lease = DisruptionLease::acquire(&api, kubeconfig, &holder, timeout, report).await?;
        lease.hold_during(stale.restart(&restarter, Some(&lease), drop)).await?;
    }
    report.say("[certs] Every component that runs on this host uses the certificates on disk");
    Ok(())
}

/// Names the static pods, such as kube-vip, that still mount a file from before its renewal.
pub async fn warn_of_stale_mounts(pki: &Pki, report: &dyn Report) {
    // A host with no node or no runtime runs no such pod.
    let Ok(node) = node::this_node::read() else { return };
    let mut starts = Starts::load(&HostFiles).unwrap_or_default();
    for stale in StaleMount::find(&node, pki, &mut starts, Timestamp::MIN).await.unwrap_or_default() {
        report.warn(&format!(
            "warning: restart {} too, which still mounts the old file; --restart does that",
            stale.pod()
        ));
    }
}
