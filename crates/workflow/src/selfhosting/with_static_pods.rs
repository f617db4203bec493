//! Changing a self-hosted node as `upgrade` and `reconfigure` change any: as static pods, which can be put back with
//! no API. The DaemonSets then get the result, and the node goes back to them.

use std::path::Path;

use cluster::Api;
use config::ClusterConfiguration;
use features::selfhosting::{self, objects, rollout};
use host::{files, preflight::Finding};
use node::{Report, Result, self_hosted::Record, state};
use render::{
    Node,
    pods::Component,
    selfhosting::{keep_edits, name, uses_secret},
};
use serde_json::{Value, json};

use super::{MARKER, Options, pivot, plan::read_original, require_control_plane, revert};
use crate::steps::preflight::error;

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

/// An error for each DaemonSet with an edit that does not run on this node. A change starts from what runs, and so would
/// overwrite that edit.
pub async fn unapplied_edits(api: &Api) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for component in Component::KUBERNETES {
        let Some(record) = Record::load(component)? else { continue };
        let daemon_set = objects::daemon_set(api, component).await?;
        // Skip a DaemonSet that holds another node's change and is waiting for this node to follow.
        let Some(daemon_set) = daemon_set.filter(|it| !rollout::awaits(it, &record.origin.node)) else { continue };
        let copies = record.checkpoint.as_ref().map_or("", |checkpoint| &checkpoint.copies);
        let template = record.manifest_of(&daemon_set["spec"]["template"]["spec"], copies).pod;
        let lists = |pod: &Value| -> Value {
            ["containers", "initContainers", "volumes"]
                .into_iter()
                .map(|list| (list, pod["spec"][list].clone()))
                .collect()
        };
        for setting in render::edits::differences(&lists(&template), &[&lists(&record.manifest().pod)]) {
            let message =
                format!("the DaemonSet {} has an edit of {setting} that does not run on this node", name(component));
            let fix =
                "wait for its rollout, or undo it: see 'kubewright selfhosting status'; to lose it, ignore this check";
            findings.push(error("HandEdit", &message, fix));
        }
    }
    Ok(findings)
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
            super::stay_static()
        };
        match (back.await, changed) {
            (Ok(()), changed) => changed,
            (Err(failure), Ok(())) => Err(failure.line("the change itself is made; run the same command again")),
            (Err(failure), Err(first)) => Err(first.line(format!("self-hosting again failed too: {failure}"))),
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
            let wanted = keep_edits(&existing, origin.daemon_set(&pause));
            awaited = rollout::advance(self.api, component, &name, Some(&wanted)).await?;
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
