//! Changing a self-hosted node as `upgrade` and `reconfigure` change any: as static pods, which can be put back with
//! no API. The DaemonSets then get the result, and the node goes back to them.

use std::path::Path;

use cluster::{Api, Deadline};
use config::ClusterConfiguration;
use features::selfhosting::{self, objects, rollout};
use host::files;
use node::{Failure, Report, Result, self_hosted::Record, state};
use render::{Node, pods::Component, selfhosting::uses_secret};
use serde_json::json;

use super::{Options, patience, pivot, plan::read_original, require_control_plane, revert};

/// Present while the node's static pods are to become self-hosted again. Every `reset` empties this folder.
const MARKER: &str = "/etc/kubernetes/manifests/.self-hosted-again.json";

/// A self-hosted node whose control plane is to be changed.
pub struct WithStaticPods<'a> {
    pub api: &'a Api,
    pub node: &'a Node,
    /// The configuration that the change brings the node to.
    pub cluster: &'a ClusterConfiguration,
    pub kubeconfig: &'a str,
    pub report: &'a dyn Report,
}

/// Whether this node is self-hosted, or static only for the time of a change.
pub fn applies() -> bool {
    selfhosting::is_self_hosted() || Path::new(MARKER).exists()
}

/// The operator has asked for static pods.
pub(super) fn cancel() -> Result {
    files::remove(MARKER)?;
    Ok(())
}

impl WithStaticPods<'_> {
    /// Runs `change`, on static pods if it `does_anything`. Whatever comes of it, the node ends up self-hosted.
    pub async fn around(&self, does_anything: bool, change: impl Future<Output = Result>) -> Result {
        let options = || Options { kubeconfig: self.kubeconfig, yes: true, report: self.report };
        if does_anything {
            state::store_at(Path::new(MARKER), &json!({}))?;
            revert::make_all_static(self.api, self.node, &options()).await?;
        }
        let changed = change.await;
        let back = async {
            if changed.is_ok() {
                self.update_daemon_sets().await?;
            }
            if files::exists(MARKER)? {
                pivot::carry_out(self.api, self.node, false, options(), &mut None).await?;
            }
            cancel()
        };
        match (back.await, changed) {
            (Ok(()), changed) => changed,
            (Err(failure), Ok(())) => Err(failure.line("the change itself is made; run the same command again")),
            (Err(failure), Err(first)) => Err(first.line(format!("nor is the node self-hosted again: {failure}"))),
        }
    }

    async fn update_daemon_sets(&self) -> Result {
        let (name, address) = (self.node.registered_name(), require_control_plane()?.ip());
        let (stacked, pause) = (self.cluster.etcd.local().is_some(), render::images::pause(self.cluster));
        let mut awaited = Vec::new();
        for component in Component::KUBERNETES {
            let Some(existing) = objects::daemon_set(self.api, component).await? else { continue };
            if Record::exists(component) || !files::exists(MARKER)? {
                awaited = rollout::advance(self.api, component, &name, None).await?;
                continue;
            }
            let origin = read_original(component, &name, address, stacked, uses_secret(&existing))?.origin;
            objects::publish(self.api, &origin).await?;
            let old = rollout::pods_on(self.api, component, &name).await?;
            awaited = rollout::advance(self.api, component, &name, Some(&origin.daemon_set(&pause))).await?;
            // The agent would give the port to whichever pod waits for it.
            let replaced = async || rollout::retire(self.api, component, &old).await;
            Deadline::after(patience() * 2).retry(replaced, |_: &Failure| true).await?;
        }
        if !awaited.is_empty() {
            self.report.say(&format!(
                "[selfhosting] The DaemonSets roll nothing out until these have followed: {}",
                awaited.join(", ")
            ));
        }
        Ok(())
    }
}
