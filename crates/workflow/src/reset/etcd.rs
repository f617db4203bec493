//! Leaving etcd, and only then deleting its data.

use std::time::Duration;

use host::{cri::Runtime, files};
use ops::{
    Failure, Result,
    etcd::{Departed, Departure, QUORUM_FLAG, Seat},
    pods,
};
use render::{
    paths,
    pods::{Component, etcd_client_url},
};

use super::{MARKER, Marker, Reset};
use crate::journal::{Command, Journal, State};

/// How long members may be silent before they count as dead.
const GRACE: Duration = Duration::from_secs(6);
/// The same, when this host's own member is still starting.
const GRACE_WHILE_STARTING: Duration = Duration::from_secs(45);

pub async fn leave(reset: &mut Reset) -> Result {
    // A damaged record must not make a host impossible to reset.
    let journal = Journal::current().ok().flatten();
    let recorded = journal.as_ref().and_then(|journal| journal.etcd.clone());
    let seat = match (Seat::on_this_host()?, recorded) {
        (Some(seat), Some(recorded)) => {
            Some(Seat { endpoints: [seat.endpoints.clone(), recorded.endpoints].concat(), ..seat })
        }
        (seat, recorded) => seat.or(recorded),
    };
    let data_dir = match &seat {
        Some(seat) => seat.data_dir.clone(),
        None => {
            let marker = ops::state::load::<Marker>(MARKER).ok().flatten().unwrap_or_default();
            marker.etcd_data_dir.unwrap_or_else(|| paths::ETCD_DATA_DIR.to_owned())
        }
    };
    if seat.is_none() && !may_delete_without_manifest(reset, &data_dir)? {
        return Ok(());
    }
    if reset.config.dry_run {
        reset.announce("", "remove this node's etcd member, and delete the contents of", &data_dir);
        return Ok(());
    }

    let runtime = Runtime::connect(&reset.config.cri_socket).await;
    if let Some(seat) = seat {
        let never_served =
            journal.is_some_and(|journal| journal.command == Command::Init && journal.state != State::Finished);
        remove_member(reset, seat, runtime.as_ref().ok(), never_served).await?;
    }
    reset.begin_deleting(Some(&data_dir))?;
    if !reset.alone && ops::kubelet::is_managed()? {
        host::systemd::stop(ops::kubelet::UNIT)?;
    }
    match &runtime {
        Ok(runtime) => pods::retire(runtime, Component::Etcd).await?,
        Err(_) => drop(files::remove(Component::Etcd.manifest_path())?),
    }
    files::empty_dir(&data_dir)?;
    reset.report.say(&format!("[reset] Deleted contents of the etcd data directory: {data_dir}"));
    Ok(())
}

/// Data with no static pod may be that of an external etcd that shares this host, which is not ours to delete.
fn may_delete_without_manifest(reset: &Reset, data_dir: &str) -> Result<bool> {
    if files::list(data_dir)?.is_empty() {
        return Ok(false);
    }
    let api_server = pods::Manifest::read(Component::ApiServer).ok().flatten();
    let external = api_server.is_some_and(|manifest| {
        !manifest.flag("etcd-certfile").is_some_and(|file| file.ends_with("/apiserver-etcd-client.crt"))
    });
    let interrupted =
        ops::state::load::<Marker>(MARKER).ok().flatten().is_some_and(|marker| marker.etcd_data_dir.is_some());
    let foreign = !interrupted && (external || host::process::has_file_open_under(data_dir));
    if foreign {
        reset.report.warn(&format!(
            "[reset] Leaving {data_dir} alone: it belongs to an etcd that is not this node's static pod"
        ));
    }
    Ok(!foreign)
}

async fn remove_member(reset: &Reset, mut seat: Seat, runtime: Option<&Runtime>, never_served: bool) -> Result {
    seat.endpoints.extend(other_control_planes(reset).await);
    let own_host = seat.peer_url.rsplit_once(':').map_or("", |(host, _)| host);
    let others_known = seat.endpoints.iter().any(|url| !url.starts_with(&format!("{own_host}:")));
    let is_running = async || match runtime {
        Some(runtime) => pods::is_running(runtime, Component::Etcd).await.unwrap_or(false),
        None => false,
    };
    let forced = reset.options.allow_quorum_loss;
    let etcd = match seat.client() {
        Ok(etcd) => etcd,
        Err(failure) => return judge_silence(reset, failure, others_known && seat.has_data()),
    };

    // The others may need this member's vote to let it go.
    let may_vote = seat.has_data() && !forced && (others_known || !never_served);
    if may_vote && !is_running().await && ops::kubelet::is_managed()? {
        reset.report.say("[reset] Starting this node's etcd member, so that it can leave in good order");
        ops::kubelet::restart()?;
    }
    let departure = Departure {
        etcd: &etcd,
        endpoints: seat.endpoints.clone(),
        is_target: &|member| member.has_peer_url(&seat.peer_url),
        grace: match (may_vote, others_known) {
            (true, _) if etcd.members(&seat.endpoints[..1.min(seat.endpoints.len())]).await.is_err() => {
                GRACE_WHILE_STARTING
            }
            (false, false) => Duration::ZERO,
            _ => GRACE,
        },
        timeout: reset.config.timeouts.etcd_api_call.as_std(),
        report: &*reset.report,
    };
    match departure.carry_out().await {
        Departed::Gone | Departed::Last => Ok(()),
        Departed::Refused(failure) => refuse(reset, failure),
        // A member that runs and does not answer is waiting for peers, so it has some.
        Departed::Unreachable(failure) => {
            judge_silence(reset, failure, seat.has_data() && (others_known || !never_served && is_running().await))
        }
    }
}

/// No member could be asked. That matters only if others may depend on this one's data.
fn judge_silence(reset: &Reset, cause: Failure, matters: bool) -> Result {
    if matters {
        return refuse(reset, Failure::new("no etcd member can be asked to remove this one").line(cause));
    }
    reset.report.warn(&format!("[reset] No etcd member answers, and none is known to depend on this one: {cause}"));
    Ok(())
}

fn refuse(reset: &Reset, failure: Failure) -> Result {
    if reset.options.allow_quorum_loss {
        reset.report.warn(&format!("[reset] Going on because of {QUORUM_FLAG}: {failure}"));
        return Ok(());
    }
    Err(failure.line(format!("nothing was deleted; to reset this host regardless, add {QUORUM_FLAG}")))
}

/// The first control plane's manifest names no other member, so the API and the balancer's memory are asked too.
async fn other_control_planes(reset: &Reset) -> Vec<String> {
    let ask = async {
        let api = ops::admin::connect(reset.options.kubeconfig.as_deref().unwrap_or(paths::ADMIN_CONF), Duration::ZERO)
            .await?;
        Ok::<_, Failure>(cluster::etcd_endpoints(&api).await?)
    };
    match tokio::time::timeout(Duration::from_secs(3), ask).await {
        Ok(Ok(endpoints)) => endpoints,
        _ => ops::balancer::Members::load()
            .unwrap_or_default()
            .addresses()
            .map(|server| etcd_client_url(server.ip()))
            .collect(),
    }
}
