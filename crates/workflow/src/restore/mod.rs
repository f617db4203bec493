//! `etcd snapshot restore`: a one-member cluster from a snapshot, on one of its control planes or on a new host.
//!
//! All checks run, and the new data is complete, before any container is stopped.

mod data;
mod files;
mod guards;
mod keys;
mod new_host;
mod relocate;
mod rotated;
mod tool;

use std::time::Duration;

use cluster::Deadline;
use config::{Timeouts, yaml};
use features::snapshot::{Snapshot, fetch::fetch, superseded};
use host::{cri::Runtime, systemd};
use new_host::NewHost;
use node::{
    Failure, Result,
    etcd::{Directories, LocalEtcdMember},
    identity::ClusterIdentity,
    kubelet,
    manifest::Manifest,
};
use render::{objects::KUBE_SYSTEM, pods::Component};
use rotated::Rotated;

use crate::{
    Run,
    context::RunContext,
    steps::control_plane,
    unfinished::{RestoreRecord, refuse_unfinished_reset, removed_manifest},
};

pub use data::set_aside;
pub use tool::Tool;

/// The flags of `etcd snapshot restore` that do not describe the node.
pub struct Options {
    /// What turns the snapshot into a data directory.
    pub tool: Tool,
    /// `--identity`.
    pub identity: Option<String>,
    /// `--yes`.
    pub yes: bool,
    /// `--dry-run`.
    pub dry_run: bool,
    /// `--validate`: runs the checks and makes the new data, but replaces nothing. Other members may still run.
    pub validate: bool,
    /// `--allow-other-keys`.
    pub allow_other_keys: bool,
}

/// Restores a snapshot. Killed at any point, it finishes when run again.
pub async fn run(run: Run, file: &str, options: Options) -> Result {
    let fetched = Box::pin(fetch(file, options.identity.as_deref())).await.map_err(Failure::nothing_changed)?;
    let snapshot = &fetched.snapshot;
    run.report.say(&format!("[restore] Verified {}, from {:.0}", fetched.name, snapshot.created()));
    let mut restore = Restore::plan(&run, snapshot, &options).await.map_err(Failure::nothing_changed)?;
    if !options.validate {
        restore.refuse_living_members().await.map_err(Failure::nothing_changed)?;
        restore.describe()?;
    }
    if options.dry_run {
        return Ok(());
    } else if !options.yes && !run.report.confirm("[restore] Are you sure you want to proceed?") {
        return Err(Failure::new("the restore was not confirmed").nothing_changed());
    }
    // Take the lock only after the prompt, since holding it blocks the agent.
    let _lock = run.lock()?;
    restore.recheck(!options.yes).await.map_err(Failure::nothing_changed)?;
    if let Some(host) = &mut restore.new_host {
        host.check().await.map_err(Failure::nothing_changed)?;
    }
    let runtime = Runtime::connect(&restore.context.node.cri_socket).await?;
    let kubelet_was_active = stop_kubelet()?;
    match data::stage(snapshot, &restore.etcd, &options.tool, &runtime, &*run.report).await {
        Ok(staged) if !options.validate => restore.replace_data(staged, &runtime).await?,
        unused => {
            kubelet_was_active.then(kubelet::restart).transpose()?;
            return unused.map(drop).map_err(Failure::nothing_changed);
        }
    }
    restore.start().await?;
    if let Some(rotated) = &restore.rotated {
        rotated.update_cluster(&restore.context).await?;
    }
    restore.forget_replaced_cluster()?;
    node::state::remove(superseded::RESTORE_RECORD)?;
    run.report.say(DONE);
    Ok(())
}

const DONE: &str = "
The cluster is restored, with this host as its only control plane. Every other one still has the old data:
* Run 'kubewright reset --allow-quorum-loss' on it, and join it again.
* If it is gone for good, run 'kubewright node remove NAME' here.
";

struct Restore<'a> {
    snapshot: &'a Snapshot,
    context: RunContext,
    record: RestoreRecord,
    etcd: Manifest,
    new_host: Option<NewHost<'a>>,
    rotated: Option<Rotated>,
    /// The host's manifests as the plan found them.
    planned_from: Vec<Option<Vec<u8>>>,
}

fn manifests() -> Result<Vec<Option<Vec<u8>>>> {
    Component::ALL.into_iter().map(|component| Ok(host::files::read_optional(component.manifest_path())?)).collect()
}

/// The kubelet would remove the pod that makes the new data. Its containers go on running. Returns whether it ran.
fn stop_kubelet() -> Result<bool> {
    if !kubelet::is_managed()? {
        return Err(Failure::new("a restore has to stop the kubelet, and it is no systemd unit here").nothing_changed());
    }
    let was_active = systemd::state(kubelet::UNIT)?.is_active();
    systemd::stop(kubelet::UNIT)?;
    Ok(was_active)
}

impl<'a> Restore<'a> {
    async fn plan(run: &Run, snapshot: &'a Snapshot, options: &Options) -> Result<Self> {
        let planned_from = manifests()?;
        refuse_unfinished_reset(run.program)?;
        let cluster_id = ClusterIdentity::load()?.and_then(|identity| identity.id);
        let is_ours = cluster_id.map(|id| snapshot.is_of(&id)).transpose()?.flatten();
        guards::refuse_other_cluster(snapshot, is_ours == Some(true))?;
        guards::refuse_self_hosted()?;
        let earlier = node::state::load::<RestoreRecord>(superseded::RESTORE_RECORD)?;
        let own = Manifest::read(Component::Etcd)?.or_else(removed_manifest).map(|manifest| manifest.pod);
        let (node, pod, new_host) = match own.filter(|_| !earlier.as_ref().is_some_and(|record| record.new_host)) {
            Some(pod) => {
                let node = node::inputs::control_plane()?;
                guards::refuse_node_flags(&run.documents, &node)?;
                (node, pod, None)
            }
            None => {
                let host = NewHost::plan(run, snapshot)?;
                (host.node().clone(), host.manifest(Component::Etcd)?, Some(host))
            }
        };
        let before = Manifest::of(Component::Etcd, &pod);
        Directories::of(&before).map_err(|failure| failure.line("a restore cannot tell where its data belongs"))?;
        guards::refuse_lost_address(&before, &host::net::local_addresses()?)?;
        guards::refuse_older_etcd(snapshot, &before)?;
        let api_server = match &new_host {
            Some(host) => Some(host.manifest(Component::ApiServer)?),
            None => Manifest::read(Component::ApiServer)?.map(|manifest| manifest.pod),
        };
        let rotated = if is_ours == Some(true) && new_host.is_none() { Rotated::find(snapshot)? } else { None };
        match keys::check(snapshot, is_ours, api_server.as_ref(), rotated.as_ref())? {
            Err(failure) if options.allow_other_keys => {
                run.report.warn(&format!("[restore] Going on because of {}: {failure}", keys::FLAG));
            }
            verdict => verdict.map_err(|failure| failure.line(format!("to restore regardless, add {}", keys::FLAG)))?,
        }
        let restored = earlier.and_then(|record| record.restored);
        let record = RestoreRecord { new_host: new_host.is_some(), etcd: before.pod.clone(), restored };
        let timeouts = Timeouts { control_plane_component_health_check: node.start_timeout, ..Timeouts::default() };
        let context = RunContext::new(run, node, timeouts, None)?;
        Ok(Self { snapshot, context, record, etcd: relocate::as_only_member(before)?, new_host, rotated, planned_from })
    }

    /// Checks again under the lock: things may have changed while we waited for the lock or for confirmation.
    async fn recheck(&self, asked: bool) -> Result {
        if manifests()? != self.planned_from {
            return Err(Failure::new("this host's control plane has changed since the plan was made")
                .line("run the command again"));
        }
        if asked { self.refuse_living_members().await } else { Ok(()) }
    }

    async fn refuse_living_members(&self) -> Result {
        let before = Manifest { pod: self.record.etcd.clone(), ..self.etcd.clone() };
        guards::refuse_living_members(self.snapshot, &LocalEtcdMember::of(&before)).await
    }

    fn describe(&self) -> Result {
        let (context, local_member) = (&self.context, LocalEtcdMember::of(&self.etcd));
        if self.record.restored.is_some() {
            context.say("[restore] An unfinished restore has replaced the data already; this one starts over");
        }
        context.say(format!("[restore] {} at {} becomes etcd's only member", context.node.name, local_member.peer_url));
        context.say("[restore] Whatever was written to the cluster after the snapshot will not be in it");
        if local_member.has_data() {
            context.say(format!("[restore] The present data in {} is moved aside, and kept", local_member.data_dir));
        }
        let files::Plan { missing, differing } = files::plan(self.snapshot, &context.node)?;
        missing.iter().for_each(|(path, _)| context.say(format!("[restore] {path} is taken from the snapshot")));
        for path in differing {
            context.report.warn(&format!("[restore] WARNING: {path} differs from the snapshot's, and stays as it is"));
        }
        for what in self.snapshot.contents.iter().flat_map(|saved| &saved.left_out) {
            context.report.warn(&format!("[restore] WARNING: The snapshot lacks {what}"));
        }
        self.new_host.as_ref().map_or(Ok(()), NewHost::describe)
    }

    async fn replace_data(&mut self, staged: data::Staged, runtime: &Runtime) -> Result {
        self.record.restored = None;
        node::state::store(superseded::RESTORE_RECORD, &self.record)?;
        files::write_missing(self.snapshot, &self.context.node)?;
        if let Some(host) = &mut self.new_host {
            host.issue_certificates().await?;
        }
        self.context.say("[restore] Stopping this host's control plane");
        host::files::remove(Component::Etcd.manifest_path())?;
        for container in runtime.containers().await? {
            let is_component = Component::ALL.iter().any(|component| component.name() == container.name);
            if is_component && container.pod.namespace == KUBE_SYSTEM {
                runtime.remove_pod_sandbox(&container.pod).await?;
            }
        }
        self.rotated.as_ref().map_or(Ok(()), Rotated::write)?;
        staged.put_in_place(&*self.context.report)?;
        self.record.restored = Some(self.snapshot.id.clone());
        node::state::store(superseded::RESTORE_RECORD, &self.record)
    }

    async fn start(&mut self) -> Result {
        host::files::make_dir(render::paths::MANIFESTS_DIR, 0o700)?;
        host::files::write(Component::Etcd.manifest_path(), yaml::to_string(&self.etcd.pod), host::files::PRIVATE)?;
        host::files::remove(superseded::STOPPED_MANIFEST)?;
        let (local_member, patience) = (LocalEtcdMember::of(&self.etcd), self.context.patience());
        let mark = async || superseded::mark_restored(&local_member).await;
        // Disarm alarms during startup: an alarm from the snapshot would block writes that the API server needs.
        let marking = async {
            while mark().await.is_err() {
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            started = self.start_control_plane() => started?,
            () = marking => {}
        }
        let marked = Deadline::after(patience).retry(mark, |_| true).await;
        marked.map_err(|cause| Failure::new("the data is restored, but etcd takes no writes").line(cause))
    }

    /// After a restore of another cluster's snapshot, this host must not take the old cluster's backups for its own.
    fn forget_replaced_cluster(&self) -> Result {
        let Some(known) = ClusterIdentity::load()? else { return Ok(()) };
        if known.id.as_ref().map(|id| self.snapshot.is_of(id)).transpose()?.flatten() != Some(false) {
            return Ok(());
        }
        let id = self.snapshot.contents.as_ref().and_then(|saved| saved.cluster_id.clone());
        ClusterIdentity::updated(None, id, &known.ca_pins, None)?.store()
    }

    async fn start_control_plane(&mut self) -> Result {
        if let Some(host) = &mut self.new_host {
            return host.start().await;
        }
        self.context.say("[restore] Starting the kubelet");
        kubelet::restart()?;
        control_plane::wait_for(&self.context, &Component::KUBERNETES).await
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn frozen_record() {
        let text = include_str!("../../../../fixtures/format-1/restore.json");
        let mut read = serde_json::json!(serde_json::from_str::<RestoreRecord>(text).unwrap());
        read["formatVersion"] = 1.into();
        assert_eq!(read, serde_json::from_str::<Value>(text).unwrap());
    }
}
