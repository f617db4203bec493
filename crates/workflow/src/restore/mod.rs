//! `etcd snapshot restore`: a one-member cluster from a snapshot, on one of its control planes or on a new host.
//!
//! Everything that can be refused is, and the new data is complete, before anything that runs is stopped.

mod data;
mod files;
mod guards;
mod new_host;
mod relocate;

use std::path::Path;

use config::{Timeouts, yaml};
pub use data::Tool;
use host::{cri::Runtime, systemd};
use new_host::NewHost;
use ops::{Failure, Result, etcd::Seat, kubelet, pods::Manifest, snapshot::Snapshot};
use render::{objects::KUBE_SYSTEM, pods::Component};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Run, site::Site, steps::control_plane};

pub(crate) const RECORD: &str = "restore.json";

/// The flags of `etcd snapshot restore` that do not describe the node.
pub struct Options {
    /// What turns the snapshot into a data folder.
    pub tool: Tool,
    /// `--yes`.
    pub yes: bool,
    /// `--dry-run`.
    pub dry_run: bool,
}

/// Present while a restore is unfinished.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    /// Whether the host was no control plane before.
    new_host: bool,
    /// etcd's manifest, which is away while the data is exchanged: with no data, etcd would start an empty cluster.
    etcd: Value,
    /// The snapshot whose data is in place. It may have been written to since, and so is not restored twice.
    restored: Option<String>,
}

/// Restores a snapshot. Killed at any point, it finishes when run again.
pub async fn run(run: Run, file: &Path, options: Options) -> Result {
    let snapshot = Snapshot::open(file).map_err(untouched)?;
    run.report.say(&format!("[restore] Verified {}, from {:.0}", file.display(), snapshot.created()));
    let _lock = if options.dry_run { None } else { run.lock()? };
    let mut restore = Restore::plan(&run, &snapshot).await.map_err(untouched)?;
    restore.describe()?;
    if options.dry_run {
        return Ok(());
    } else if !options.yes && !run.report.confirm("[restore] Are you sure you want to proceed?") {
        return Err(untouched(Failure::new("the restore was not confirmed")));
    }
    if let Some(host) = &mut restore.new_host {
        host.check().await.map_err(untouched)?;
    }
    if restore.record.restored.as_ref() != Some(&snapshot.id) {
        restore.replace_data(&options.tool).await?;
    }
    restore.start().await?;
    ops::state::remove(RECORD)?;
    run.report.say(DONE);
    Ok(())
}

const DONE: &str = "
The cluster is restored, with this host as its only control plane. Every other one still has the old data:
* Keep its etcd stopped, run 'kubewright reset --allow-quorum-loss' on it, and join it again.
* If it is gone for good, run 'kubewright node remove NAME' here.
";

struct Restore<'a> {
    snapshot: &'a Snapshot,
    site: Site,
    record: Record,
    etcd: Manifest,
    new_host: Option<NewHost<'a>>,
}

impl<'a> Restore<'a> {
    async fn plan(run: &Run, snapshot: &'a Snapshot) -> Result<Self> {
        crate::reset::refuse_if_unfinished(run.program)?;
        guards::refuse_other_cluster(snapshot)?;
        guards::refuse_self_hosted()?;
        let earlier = ops::state::load::<Record>(RECORD)?;
        let own = Manifest::read(Component::Etcd)?.map(|manifest| manifest.pod);
        let own = own.or_else(|| earlier.as_ref().map(|record| record.etcd.clone()));
        let (node, pod, new_host) = match own.filter(|_| !earlier.as_ref().is_some_and(|record| record.new_host)) {
            Some(pod) => {
                guards::refuse_node_flags(run)?;
                (ops::this_node::control_plane()?, pod, None)
            }
            None => {
                let host = NewHost::plan(run, snapshot)?;
                (host.node().clone(), host.manifest(Component::Etcd)?, Some(host))
            }
        };
        let before = Manifest { component: Component::Etcd, pod, written: Default::default() };
        let restored = earlier.and_then(|record| record.restored);
        if restored.as_ref() != Some(&snapshot.id) {
            guards::refuse_living_members(snapshot, &Seat::of(&before)).await?;
        }
        let record = Record { new_host: new_host.is_some(), etcd: before.pod.clone(), restored };
        let site = Site::new(run, node, Timeouts::default(), None)?;
        Ok(Self { snapshot, site, record, etcd: relocate::as_only_member(before)?, new_host })
    }

    fn describe(&self) -> Result {
        let (site, seat) = (&self.site, Seat::of(&self.etcd));
        if self.record.restored.as_ref() == Some(&self.snapshot.id) {
            site.say("[restore] An earlier run has put this snapshot's data in place; this one finishes the rest");
            return Ok(());
        }
        site.say(format!("[restore] {} at {} becomes etcd's only member", site.node.name, seat.peer_url));
        site.say("[restore] Whatever was written to the cluster after the snapshot will not be in it");
        if seat.has_data() {
            site.say(format!("[restore] The present data in {} is moved aside, and kept", seat.data_dir));
        }
        let files::Plan { missing, differing } = files::plan(self.snapshot, &site.node)?;
        missing.iter().for_each(|(path, _)| site.say(format!("[restore] {path} is taken from the snapshot")));
        for path in differing {
            site.report.warn(&format!("[restore] WARNING: {path} differs from the snapshot's, and stays as it is"));
        }
        self.new_host.as_ref().map_or(Ok(()), NewHost::describe)
    }

    async fn replace_data(&mut self, tool: &Tool) -> Result {
        let runtime = Runtime::connect(&self.site.node.cri_socket).await?;
        if !kubelet::is_managed()? {
            return Err(untouched(Failure::new("a restore has to stop the kubelet, and it is no systemd unit here")));
        }
        let was_active = systemd::state(kubelet::UNIT)?.is_active();
        // Its containers go on running.
        systemd::stop(kubelet::UNIT)?;
        let staged = match data::stage(self.snapshot, &self.etcd, tool, &runtime, &*self.site.report).await {
            Ok(staged) => staged,
            Err(failure) => return was_active.then(kubelet::restart).transpose().and(Err(untouched(failure))),
        };

        self.record.restored = None;
        ops::state::store(RECORD, &self.record)?;
        files::write_missing(self.snapshot, &self.site.node)?;
        if let Some(host) = &mut self.new_host {
            host.issue_certificates().await?;
        }
        self.site.say("[restore] Stopping this host's control plane");
        host::files::remove(Component::Etcd.manifest_path())?;
        for container in runtime.containers().await? {
            let is_component = Component::ALL.iter().any(|component| component.name() == container.name);
            if is_component && container.pod.namespace == KUBE_SYSTEM {
                runtime.remove_pod_sandbox(&container.pod).await?;
            }
        }
        staged.put_in_place(&*self.site.report)?;
        self.record.restored = Some(self.snapshot.id.clone());
        ops::state::store(RECORD, &self.record)
    }

    async fn start(&mut self) -> Result {
        host::files::make_dir(render::paths::MANIFESTS_DIR, 0o700)?;
        host::files::write(Component::Etcd.manifest_path(), yaml::to_string(&self.etcd.pod), host::files::PRIVATE)?;
        if let Some(host) = &mut self.new_host {
            return host.start().await;
        }
        self.site.say("[restore] Starting the kubelet");
        kubelet::restart()?;
        control_plane::wait_for(&self.site, &Component::KUBERNETES).await
    }
}

fn untouched(failure: Failure) -> Failure {
    failure.line("nothing was changed")
}
