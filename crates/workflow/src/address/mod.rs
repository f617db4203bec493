//! `node change-address`: repairing a node whose host has got another address. It needs no API.
//!
//! Every step replaces old addresses with new ones, and so can be run again. There is no rollback, as the host no longer
//! has the old address.

mod cluster_objects;
mod etcd;
mod moves;
mod node_files;

use std::{net::IpAddr, path::Path};

use config::Timeouts;
use host::{files, net, systemd};
use node::{Failure, Result, pods, state};
use render::{paths, pods::Component};
use serde::{Deserialize, Serialize};

use self::moves::Moves;
pub(crate) use self::moves::readdress;
use crate::{Run, context::RunContext, steps::control_plane};

/// Present while a change is unfinished, since the files may no longer show the old address.
const RECORD: &str = "/var/lib/kubelet/kubewright/address.json";

/// The arguments of `node change-address`.
pub struct Options {
    /// The new address.
    pub address: Option<IpAddr>,
    /// The old and new addresses of other control planes that have moved.
    pub moved: Vec<(IpAddr, IpAddr)>,
    /// `--dry-run`.
    pub dry_run: bool,
    /// `--yes`.
    pub yes: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Record {
    own: Option<(IpAddr, IpAddr)>,
    others: Vec<(IpAddr, IpAddr)>,
}

/// The address that this node was set up with, if the host no longer has it or a change of it is unfinished.
pub fn lost() -> Result<Option<IpAddr>> {
    let (unfinished, present) = (state::load_from::<Record>(Path::new(RECORD))?, net::local_addresses()?);
    Ok(unfinished.and_then(|it| Some(it.own?.0)).or(configured()?.filter(|address| !present.contains(address))))
}

/// A worker with no `--node-ip` has none: its kubelet follows the host.
fn configured() -> Result<Option<IpAddr>> {
    let pinned = node::kubelet::node_ips()?.into_iter().find(|address| !address.is_unspecified());
    Ok(pods::local_api_server().map(|server| server.ip()).or(pinned))
}

/// Runs `node change-address`. Killed at any point, it finishes when run again.
pub async fn run(run: Run, options: Options) -> Result {
    let (report, is_control_plane) = (&*run.report, pods::local_api_server().is_some());
    node::this_node::require()?;
    if features::selfhosting::is_self_hosted() {
        return Err(
            Failure::new("this control plane is self-hosted").line("run 'kubewright selfhosting recover' first")
        );
    }
    let record = plan(&options).map_err(Failure::nothing_changed)?;
    let moves = Moves::new(record.own.iter().chain(&record.others).copied())?;
    let changes = node_files::Changes::find(&moves, record.own.is_some())?;
    moves.iter().for_each(|(old, new)| report.say(&format!("[address] {old} becomes {new}")));
    changes.describe().for_each(|line| report.say(&format!("[address] To do: {line}")));
    if moves.iter().next().is_none() {
        report.say("[address] No file names an address that has changed. To do: restart the kubelet, which then reports the host's");
    }
    if options.dry_run {
        return Ok(());
    } else if !options.yes && !report.confirm("[address] Are you sure you want to proceed?") {
        return Err(Failure::new("nothing was changed, as the answer was not yes").line("--yes goes on without asking"));
    }

    let _lock = run.lock()?;
    let is_resumed = files::exists(RECORD)?;
    state::make_node_dir()?;
    state::store_at(Path::new(RECORD), &record)?;
    // The agent writes its settings back, and the kubelet would start each manifest beside its old pod.
    let units = [features::agent::UNIT, features::balancer::UNIT];
    let units = Vec::from_iter(units.iter().filter(|unit| unit.exists() == Ok(true)).map(|unit| unit.name));
    let restarts = is_resumed || changes.has_files() || record.own.is_some() || moves.iter().next().is_none();
    for unit in units.iter().chain([&node::kubelet::UNIT]).filter(|_| restarts) {
        systemd::stop(unit)?;
    }
    let written = node_files::Changes::find(&moves, record.own.is_some()).and_then(|changes| changes.write());
    let context = RunContext::new(&run, node::inputs::read()?, Timeouts::default(), None)?;
    if written.is_ok() && is_control_plane && record.own.is_some() {
        node_files::stop_control_plane(&context.node).await?;
    }
    systemd::daemon_reload()?;
    units.iter().chain([&node::kubelet::UNIT]).try_for_each(|unit| systemd::start(unit))?;
    written?;

    if is_control_plane {
        etcd::follow(&moves, &record.others, &context).await?;
        control_plane::wait_for(&context, &Component::KUBERNETES).await?;
        cluster_objects::follow(&moves, &context).await?;
        node_files::drop_old_sans(&moves)?;
    }
    node::kubelet::wait_healthy(&context.node, context.timeouts.kubelet_health_check, report).await?;
    node::engine::record_starts(&context.local_node(None, paths::ADMIN_CONF)).await?;
    files::remove(RECORD)?;
    report.say("[address] This node uses the new address");
    if let Some((old, new)) = record.own.filter(|_| is_control_plane) {
        report.say(&format!("[address] On each node that reaches the cluster at {old}, run 'kubewright node change-address --moved {old}={new}'"));
    }
    Ok(())
}

fn plan(options: &Options) -> Result<Record> {
    let earlier = state::load_from::<Record>(Path::new(RECORD))?.unwrap_or_default();
    let others = [earlier.others, options.moved.clone()].concat();
    let old = match (earlier.own, options.address) {
        (Some((_, new)), Some(asked)) if asked != new => {
            return Err(Failure::new(format!("a change to {new} is unfinished: finish that first")));
        }
        (Some(own), _) => return Ok(Record { own: Some(own), others }),
        (None, None) if !options.moved.is_empty() => lost()?,
        (None, _) => configured()?,
    };
    let Some(old) = old else { return Ok(Record { own: None, others }) };
    let routed = || net::default_address_of(net::Family::of(old)).ok().flatten();
    let new = options
        .address
        .or_else(routed)
        .ok_or_else(|| Failure::new("this host has no default route: name the address"))?;
    if !net::local_addresses()?.contains(&new) || !net::is_global(new) {
        return Err(Failure::new(format!("{new} is no address at which other hosts reach this one")));
    }
    Ok(Record { own: (old != new).then_some((old, new)), others })
}
