//! Taking a stage on this node, and reporting it.

use std::time::Duration;

use cluster::{Deadline, ObjectRef};
use features::rotation::{
    Key, Local, Member, REPORT, Rotation, Stage,
    files::{self, Changes},
    keys::KeySet,
    kubelet::stale_pods,
};
use host::cri::Runtime;
use jiff::Timestamp;
use node::{
    Failure, Result,
    engine::{HostFiles, NewFile, Service},
};
use serde_json::json;

use crate::{
    journal::Journal,
    live::{Live, apply::Scope},
};

const SCOPE: Scope = Scope::new("[rotate]", "rotate");

/// This control plane's present keys. Fails if it cannot take part.
pub fn check(live: &Live, rotation: &Rotation) -> Result<KeySet> {
    refuse_self_hosted()?;
    KeySet::read(&live.stored.cluster, &rotation.keys)
}

/// A rotation restarts static pods.
pub fn refuse_self_hosted() -> Result {
    if crate::selfhosting::with_static_pods::applies() {
        return Err(Failure::new("this control plane is self-hosted")
            .line("run 'kubewright selfhosting revert' on each control plane first, and pivot again afterwards"));
    }
    Ok(())
}

/// The old and the new keys, from this control plane's envelope.
pub fn open_envelope(live: &Live, rotation: &Rotation) -> Result<[KeySet; 2]> {
    // Every envelope is tried, since a host that was restored from a snapshot may have another name.
    let open = |identity: String| rotation.members.values().find_map(|member| member.open(&identity).ok());
    local(live, rotation)?.identity.and_then(open).ok_or_else(|| {
        Failure::new("the rotation's keys were not sent to this control plane, which was not there at the start")
            .line("run 'kubewright reset' here, 'kubewright node remove' on another, and join again after the rotation")
    })
}

/// This control plane's file, without what it holds of an earlier rotation.
pub fn local(live: &Live, rotation: &Rotation) -> Result<Local> {
    let own = Local::load(&live.stored.cluster)?.filter(|local| local.rotation.started == rotation.started);
    Ok(Local { rotation: rotation.clone(), ..own.unwrap_or_default() })
}

pub async fn take(live: &Live, rotation: &Rotation) -> Result {
    let (cluster, name) = (&live.stored.cluster, live.context.node.registered_name());
    if rotation.stage == Stage::Prepare {
        let (member, identity) =
            Member::new(&check(live, rotation).map_err(|it| it.line("'rotate --abort' ends the rotation"))?)?;
        Local { identity: Some(identity), ..local(live, rotation)? }.store(cluster)?;
        let mut next = rotation.clone();
        next.members.insert(name, member);
        return next.store(&live.api).await.map(drop);
    }
    if live.is_control_plane() {
        control_plane(live, rotation).await?;
    }
    if rotation.involves_kubelets() {
        restart_kubelet(live, kubelet_files(live, rotation).await?).await?;
    }
    if rotation.stage == Stage::Refresh && !rotation.now {
        await_volumes(live, rotation).await?;
    }
    if rotation.has(Key::Ca) {
        follow_ca(live).await?;
    }
    let report = json!({"metadata": {"annotations": {REPORT: rotation.report()}}});
    live.api.merge(&ObjectRef::node(&name), &report).await?;
    if live.is_control_plane() && rotation.stage == Stage::Distrust {
        Local { rotation: rotation.advanced(), ..Local::default() }.store(cluster)?;
    }
    Ok(())
}

/// After a rotation has ended: takes the last round on a worker that `--now` has left out of it, and clears what an
/// abort or a kill has left in a control plane's file.
pub async fn catch_up(live: &Live, rotation: &Rotation) -> Result {
    if live.is_control_plane() {
        let local = Local::load(&live.stored.cluster)?.filter(|local| local.rotation.started <= rotation.started);
        let finished = Local { rotation: rotation.clone(), ..Local::default() };
        return local.map_or(Ok(()), |_| finished.store(&live.stored.cluster));
    }
    let files = kubelet_files(live, rotation).await?;
    if files.is_empty() { Ok(()) } else { restart_kubelet(live, files).await }
}

async fn control_plane(live: &Live, rotation: &Rotation) -> Result {
    let (cluster, keys) = (&live.stored.cluster, open_envelope(live, rotation)?);
    local(live, rotation)?.store(cluster)?;
    let changes = Changes::new(&HostFiles, rotation).of_control_plane(cluster, &keys, Timestamp::now())?;
    // At other stages, unchanged files prove nothing: a run may have been killed before its restarts.
    if rotation.stage != Stage::Refresh || !changes.files.is_empty() {
        live.replace_files(changes.files, |observed| files::restarts(cluster, rotation, &keys, observed), SCOPE)
            .await?;
    }
    files::leftovers(cluster, rotation, &keys).iter().try_for_each(|path| Ok(host::files::remove(path).map(drop)?))
}

async fn kubelet_files(live: &Live, rotation: &Rotation) -> Result<Vec<NewFile>> {
    let api = node::admin::connect(render::paths::KUBELET_CONF, live.context.patience()).await?;
    let timeout = live.context.timeouts.tls_bootstrap.as_std();
    Ok(Changes::new(&HostFiles, rotation).of_kubelet(&api, timeout).await?.files)
}

/// A restart also empties the kubelet's cache of tokens, so that it refreshes every projected volume.
async fn restart_kubelet(live: &Live, files: Vec<NewFile>) -> Result {
    live.restart_with(files, &[Service::Kubelet], SCOPE).await
}

async fn await_volumes(live: &Live, rotation: &Rotation) -> Result {
    live.context.say("[rotate] Waiting for the kubelet to refresh its pods' tokens and CA");
    let runtime = Runtime::connect_lazily(&live.context.node.cri_socket)?;
    let deadline = Deadline::after(live.context.timeouts.upgrade_manifests.as_std());
    loop {
        let stale = stale_pods(&runtime, rotation).await?;
        if stale.is_empty() {
            return Ok(());
        } else if deadline.passed() {
            return Err(Failure::new(format!("the kubelet has not refreshed the volumes of {}", stale.join(", ")))
                .line(
                    "see 'kubectl describe pod', or delete those pods; 'rotate --now' on a control plane does not wait",
                ));
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// Updates the records that know their cluster by its CA.
async fn follow_ca(live: &Live) -> Result {
    if let Some(mut journal) = Journal::current()? {
        journal.pin_ca()?;
        journal.store()?;
    }
    if live.context.node.patches != Default::default() {
        node::inputs::record_patches(&live.context.node.patches, |_| true)?;
    }
    match live.is_control_plane() {
        true => features::agent::identify_cluster(&live.api, &live.stored.cluster).await,
        false => Ok(()),
    }
}
