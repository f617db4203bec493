//! Leaving etcd, and only then deleting its data.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use cluster::{
    Deadline,
    etcd::{Etcd, Removal, review_removal},
};
use host::{
    cri::{ContainerState, Runtime},
    files,
};
use jiff::Timestamp;
use node::{
    Failure, Result,
    etcd::{Directories, LocalEtcdMember, MemberRemove, MemberRemoveOutcome, QUORUM_FLAG},
    lease::DisruptionLease,
    manifest::Manifest,
    pods,
};
use render::{paths, pods::Component};

use super::{
    Reset, backups,
    peers::{self, Peers},
};
use crate::{
    journal::{Command, Journal, State},
    unfinished::{ResetRecord, STAGING, removed_manifest},
};

/// How long members may be silent before they count as dead. Too short a time only leads to a refusal.
const GRACE: Duration = Duration::from_secs(6);

/// This host's etcd member, as far as its files tell.
pub struct Local {
    pub local_member: Option<LocalEtcdMember>,
    /// The `dataDir`, which is emptied whole.
    volume: String,
    /// The data and WAL directories from etcd's flags, which may be outside `volume`.
    directories: Option<Directories>,
    /// Whether a record says that this node made the data in the volume.
    is_recorded: bool,
    /// Whether the `init` that made it has never finished.
    never_served: bool,
}

/// What became of the cluster when this host left its etcd.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Fate {
    /// The other members have removed this one, and carry on.
    LivesOn,
    /// This was its only member.
    Ended,
    #[default]
    Unknown,
}

impl Local {
    pub fn find() -> Result<Self> {
        // A damaged record must not make a host impossible to reset.
        let journal = Journal::current().ok().flatten();
        let manifest = Manifest::read(Component::Etcd)?.or_else(removed_manifest);
        let local_member = match (
            manifest.as_ref().map(LocalEtcdMember::of),
            journal.as_ref().and_then(|journal| journal.etcd.clone()),
        ) {
            (Some(local_member), Some(recorded)) => Some(LocalEtcdMember {
                endpoints: [local_member.endpoints.clone(), recorded.endpoints].concat(),
                ..local_member
            }),
            (local_member, recorded) => local_member.or(recorded),
        };
        let marker = ResetRecord::load();
        let recorded = marker.etcd_data_dir.or_else(Journal::etcd_data_dir);
        let volume = manifest.as_ref().map(|manifest| Directories::volume(manifest).to_owned());
        let volume = volume.or_else(|| Some(local_member.as_ref()?.data_dir.clone())).or(recorded);
        let directories = match &manifest {
            Some(manifest) => Directories::of(manifest).ok(),
            None => marker.etcd_directories,
        };
        Ok(Self {
            local_member,
            is_recorded: volume.is_some(),
            volume: volume.unwrap_or_else(|| paths::ETCD_DATA_DIR.to_owned()),
            directories,
            never_served: journal.is_some_and(|it| it.command == Command::Init && it.state != State::Finished),
        })
    }

    /// Every directory that it writes.
    pub fn paths(&self) -> Vec<PathBuf> {
        let own = self.directories.iter().flat_map(|it| it.wal.iter().chain([&it.data]));
        own.chain([&self.volume]).map(PathBuf::from).collect()
    }

    fn delete_data(&self, spared: &[backups::Backup]) -> Result {
        backups::empty_around(self.volume.as_ref(), spared)?;
        // A directory outside the volume may be shared with others, so only what etcd writes goes.
        if let Some(Directories { data, wal }) = &self.directories {
            let mut own = vec![Path::new(data).join("member"), Path::new(data).join(STAGING)];
            for path in wal.iter().map(files::list).collect::<Result<Vec<_>, _>>()?.concat() {
                let is_log = path.extension().is_some_and(|it| it == "wal" || it == "tmp" || it == "broken");
                own.extend((is_log || path.ends_with(STAGING)).then_some(path));
            }
            own.iter().try_for_each(|path| backups::remove_tree(path))?;
        }
        Ok(())
    }
}

pub async fn leave(reset: &mut Reset) -> Result {
    reset.take_lock()?;
    let local = Local::find()?;
    let (volume, found) = (&local.volume, reset.backups(Some(&local))?);
    if local.local_member.is_none() && !may_delete_without_manifest(reset, &local, &found)? {
        return Ok(());
    }
    if reset.config.dry_run {
        reset.announce("", "remove this node's etcd member, and delete the contents of", volume);
        return Ok(());
    }

    let runtime = Runtime::connect(&reset.config.cri_socket).await;
    if let Some(local_member) = local.local_member.clone() {
        reset.fate = remove_member(reset, local_member, runtime.as_ref().ok(), local.never_served).await?;
    }
    reset.begin_deleting(ResetRecord {
        etcd_data_dir: Some(volume.clone()),
        etcd_directories: local.directories.clone(),
    })?;
    if !reset.alone && node::kubelet::is_managed()? {
        host::systemd::stop(node::kubelet::UNIT)?;
    }
    match &runtime {
        Ok(runtime) => pods::retire(runtime, Component::Etcd).await?,
        Err(_) => drop(files::remove(Component::Etcd.manifest_path())?),
    }
    local.delete_data(&found)?;
    reset.report.say(&format!("[reset] Deleted contents of the etcd data directory: {volume}"));
    if reset.fate == Fate::LivesOn {
        reset.delete_backups(found.iter().filter(|backup| backup.is_this_clusters))?;
    }
    Ok(())
}

/// Data with no static pod may be that of an external etcd that shares this host, running or not.
fn may_delete_without_manifest(reset: &Reset, local: &Local, backups: &[backups::Backup]) -> Result<bool> {
    let volume = &local.volume;
    let mut entries = files::list(volume)?;
    entries.retain(|path| !backups.iter().any(|backup| backup.path == *path) && !path.ends_with("lost+found"));
    if entries.is_empty() && local.directories.is_none() {
        return Ok(false);
    }
    let interrupted = ResetRecord::load().etcd_data_dir.is_some();
    if interrupted || local.is_recorded && !host::process::has_file_open_under(volume) {
        return Ok(true);
    }
    reset.report.warn(&format!(
        "[reset] Leaving {volume} alone: nothing shows that its data is this node's, and it may be an external etcd's. \
         If no etcd needs it, run 'rm -rf {volume}/*'"
    ));
    Ok(false)
}

async fn remove_member(
    reset: &Reset,
    mut local_member: LocalEtcdMember,
    runtime: Option<&Runtime>,
    never_served: bool,
) -> Result<Fate> {
    let (forced, timeouts) = (reset.options.allow_quorum_loss, &reset.config.timeouts);
    let (client, own_url) =
        (local_member.client(), local_member.endpoints[..local_member.endpoints.len().min(1)].to_vec());
    let listed = match &client {
        Ok(etcd) => etcd.members(&own_url).await.unwrap_or_default().len(),
        Err(_) => 0,
    };
    let (answers, kubeconfig) = (listed > 0, reset.options.kubeconfig.as_deref().unwrap_or(paths::ADMIN_CONF));
    local_member.endpoints.extend(peers::remembered());
    let mut doubt = None;
    // A member that answers lists its peers itself.
    if !answers {
        let patience =
            if forced || !local_member.has_data() { Duration::ZERO } else { timeouts.kubernetes_api_call.as_std() };
        match peers::ask(kubeconfig, patience, &*reset.report).await {
            Peers::Listed(urls) => local_member.endpoints.extend(urls),
            Peers::Unknown(cause) => doubt = Some(format!("the API does not say whether it has peers: {cause}")),
        }
    }
    let own_host = local_member.peer_url.rsplit_once(':').map_or("", |(host, _)| host);
    let has_peers =
        doubt.is_some() || local_member.endpoints.iter().any(|url| !url.starts_with(&format!("{own_host}:")));
    let etcd = match client {
        Ok(etcd) => etcd,
        Err(failure) => return judge_silence(reset, failure.lines(doubt), has_peers && local_member.has_data()),
    };

    // The other members may need this one's vote to commit its removal.
    let may_vote = local_member.has_data() && !forced && (has_peers || !never_served);
    if let (Some(runtime), true, false) = (runtime, may_vote, answers) {
        await_own_member(reset, &etcd, &local_member, runtime).await?;
    }
    // Skip the Lease if this member is down or alone: removing it cannot cost a restarting node its quorum.
    let lease = if listed > 1 && !forced { acquire_lease(reset, kubeconfig).await? } else { None };
    let removal = MemberRemove {
        lease: lease.as_ref(),
        etcd: &etcd,
        endpoints: local_member.endpoints.clone(),
        is_target: &|member| member.has_peer_url(&local_member.peer_url),
        grace: if answers || may_vote || has_peers { GRACE } else { Duration::ZERO },
        timeout: timeouts.etcd_api_call.as_std(),
        report: &*reset.report,
    };
    let outcome = match &lease {
        Some(lease) => lease.hold_during(removal.carry_out()).await,
        None => removal.carry_out().await,
    };
    match outcome {
        MemberRemoveOutcome::Removed => Ok(Fate::LivesOn),
        MemberRemoveOutcome::Last => Ok(Fate::Ended),
        MemberRemoveOutcome::NotListed => Ok(Fate::Unknown),
        MemberRemoveOutcome::Refused(failure) => refuse(reset, failure),
        MemberRemoveOutcome::Unreachable(failure) => {
            // A member that runs and does not answer is waiting for peers, so it has some.
            let may_run = match runtime {
                Some(runtime) => pods::is_running(runtime, Component::Etcd).await.unwrap_or(true),
                None => false,
            };
            judge_silence(
                reset,
                failure.lines(doubt),
                local_member.has_data() && (has_peers || !never_served && may_run),
            )
        }
    }
}

/// Returns `None` if the API is unusable. Only the etcd quorum check then guards the removal.
async fn acquire_lease<'a>(reset: &'a Reset, kubeconfig: &str) -> Result<Option<DisruptionLease<'a>>> {
    let Ok(api) = node::admin::connect(kubeconfig, Duration::ZERO).await else { return Ok(None) };
    if cluster::api_servers(&api).await.is_err() {
        return Ok(None);
    }
    let (holder, timeout) = (format!("{} (reset)", host::net::hostname()), reset.config.timeouts.upgrade_manifests);
    let api = api.with_retry(reset.config.timeouts.kubernetes_api_call.as_std());
    let lease = DisruptionLease::acquire(&api, kubeconfig, &holder, timeout.as_std(), &*reset.report).await;
    lease.map(Some).or_else(|failure| refuse(reset, failure).map(|_| None))
}

/// Starts this host's member if it is stopped. Returns once it answers, cannot start, or is not needed.
async fn await_own_member(reset: &Reset, etcd: &Etcd, local_member: &LocalEtcdMember, runtime: &Runtime) -> Result {
    let (since, limit) = (Timestamp::now(), reset.config.timeouts.etcd_api_call);
    let (is_managed, deadline) = (node::kubelet::is_managed()?, Deadline::after(limit.as_std()));
    if !pods::is_running(runtime, Component::Etcd).await.unwrap_or(false) {
        if !is_managed || !files::exists(Component::Etcd.manifest_path())? {
            return Ok(());
        }
        reset.report.say("[reset] Starting this node's etcd member, so that it can leave in good order");
        node::kubelet::restart()?;
    }
    reset.report.say(&format!("[reset] Waiting for this node's etcd member to answer. This can take up to {limit}"));
    while !deadline.passed() {
        if let Ok(members) = etcd.health(&local_member.endpoints).await {
            let own = members.iter().find(|health| health.member.has_peer_url(&local_member.peer_url));
            if own.is_none_or(|own| own.status.is_ok() || review_removal(&members, own.member.id) == Removal::Safe) {
                break;
            }
        }
        let containers = runtime.containers().await.unwrap_or_default();
        let newest = containers.iter().find(|found| found.pod.is_static() && found.name == Component::Etcd.name());
        let is_running = newest.is_some_and(|container| container.state == ContainerState::Running);
        let has_failed = newest.is_some_and(|it| it.created_at > since && it.state == ContainerState::Exited);
        if has_failed || !is_running && (!is_managed || !host::systemd::state(node::kubelet::UNIT)?.is_active()) {
            break;
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    Ok(())
}

/// Handles the case that no member answers. Refuses only if other members may depend on this one's data.
fn judge_silence(reset: &Reset, cause: Failure, matters: bool) -> Result<Fate> {
    if matters {
        return refuse(reset, Failure::new("no etcd member can be asked to remove this one").line(cause));
    }
    reset.report.warn(&format!("[reset] No etcd member answers, and none is known to depend on this one: {cause}"));
    Ok(Fate::Unknown)
}

fn refuse(reset: &Reset, failure: Failure) -> Result<Fate> {
    if reset.options.allow_quorum_loss {
        reset.report.warn(&format!("[reset] Going on because of {QUORUM_FLAG}: {failure}"));
        return Ok(Fate::Unknown);
    }
    Err(failure.line(format!("nothing was deleted; to reset this host regardless, add {QUORUM_FLAG}")))
}
