//! The node-local balancer: a TCP proxy on loopback through which the kubelet reaches every API server.
//!
//! It reads its settings, the kubelet's credentials and the `kubernetes` Endpoints, and writes its memory of the
//! cluster's members. It keeps running whatever becomes of those.

use std::{
    convert::Infallible,
    hash::{BuildHasher, RandomState},
    path::Path,
    time::{Duration, SystemTime},
};

use cluster::Api;
use node::{Failure, Result, api_servers::Members};
use render::paths::KUBELET_CONF;
use tokio::{sync::watch::Sender, time::sleep};

use super::{
    choice::{Role, Server, Table},
    probe, proxy,
};
use crate::balancer::{ADDRESS, Settings};

const LEARN_EVERY: Duration = Duration::from_secs(5);
/// A new node can list the API servers only once its kubelet has a certificate, and should know them when `join` ends.
const FIRST_LEARN_EVERY: Duration = Duration::from_millis(250);
const IDLE_LOOK_EVERY: Duration = Duration::from_millis(500);
const KUBELET_LOOK_EVERY: Duration = Duration::from_secs(2);

/// Serves for ever, unless it cannot listen.
pub async fn run() -> Result {
    let (table, probes) = (Sender::new(Table::default()), tokio::task::LocalSet::new());
    tokio::select! {
        error = proxy::serve(ADDRESS, &table) => Err(Failure::new(format!("could not listen on {ADDRESS}: {error}"))),
        never = probes.run_until(keep_current(&table)) => match never {},
        never = follow_kubelet_version(&table) => match never {},
        never = warn_of_skew(&table) => match never {},
    }
}

async fn keep_current(table: &Sender<Table>) -> Infallible {
    let mut members = Members::load().unwrap_or_else(|failure| {
        tracing::warn!("{failure}");
        Members::default()
    });
    let (mut settings, mut problem, mut api) = (None, None, None);
    let mut youth = cluster::Deadline::after(Duration::from_secs(60));
    loop {
        let before = std::mem::replace(&mut problem, Settings::refresh(&mut settings).err());
        if let Some(failure) = problem.as_ref().filter(|_| problem != before) {
            tracing::warn!("{failure}");
        }
        set_servers(settings.as_ref(), &members, table);
        if note_idle(settings.as_ref(), table) {
            youth = cluster::Deadline::after(youth.limit());
            sleep(IDLE_LOOK_EVERY).await;
            continue;
        }
        match learn(&mut api, &mut members).await {
            Ok(()) => set_servers(settings.as_ref(), &members, table),
            Err(failure) => tracing::debug!("could not learn the members: {failure}"),
        }
        let is_new = members.addresses().next().is_none() && !youth.passed();
        sleep(if is_new { FIRST_LEARN_EVERY } else { LEARN_EVERY }).await;
    }
}

/// Marks the balancer idle if the node's files are gone, as after `kubeadm reset`, which leaves this unit running.
/// Connections are still proxied, since the files may be on a disk that is mounted late.
fn note_idle(settings: Option<&Settings>, table: &Sender<Table>) -> bool {
    let ca_file = settings.map_or(render::paths::CA_CERT, |settings| &settings.ca_file);
    let idle = [ca_file, KUBELET_CONF].iter().all(|file| !Path::new(file).exists());
    if table.send_if_modified(|table| std::mem::replace(&mut table.idle, idle) != idle) && idle {
        tracing::info!("{ca_file} and {KUBELET_CONF} are gone: idling until this node belongs to a cluster again");
    }
    idle
}

/// Runs the kubelet's binary to ask, but only when that file has changed.
async fn follow_kubelet_version(table: &Sender<Table>) -> Infallible {
    let mut seen: Option<(u64, SystemTime)> = None;
    loop {
        let file = host::kubelet::program().and_then(|path| path.metadata().ok());
        let stamp = file.and_then(|file| Some((file.len(), file.modified().ok()?)));
        if stamp != seen
            && let Ok(Some(version)) = tokio::task::spawn_blocking(node::facts::kubelet_version).await
        {
            seen = stamp;
            tracing::info!("the kubelet is {version}");
            table.send_modify(|table| table.kubelet_minor = version.minor());
        }
        sleep(KUBELET_LOOK_EVERY).await;
    }
}

async fn warn_of_skew(table: &Sender<Table>) -> Infallible {
    let mut changes = table.subscribe();
    let uses_older = |table: &Table| table.servers.values().any(|one| one.connections > 0 && table.is_older(one));
    loop {
        changes.wait_for(uses_older).await.ok();
        tracing::warn!(
            "the kubelet uses an API server of an older minor version, as no other is ready. Kubernetes does not \
             support that: upgrade the control planes"
        );
        changes.wait_for(|table| !uses_older(table)).await.ok();
    }
}

/// Updates the list of API servers. The request goes through the balancer itself, so any working server answers.
async fn learn(kept: &mut Option<Api>, members: &mut Members) -> Result {
    let api = match kept.take() {
        Some(api) => api,
        None => crate::balancer::as_kubelet(ADDRESS).await?,
    };
    let serving = cluster::api_servers(&api).await?;
    *kept = Some(api);
    if members.observe(&serving, jiff::Timestamp::now()) {
        members.store()?;
    }
    Ok(())
}

fn set_servers(settings: Option<&Settings>, members: &Members, table: &Sender<Table>) {
    let local = settings.map_or_else(node::pods::local_api_server, |settings| settings.local);
    // Later entries win, so an address counts in its best role.
    let mut roles = std::collections::BTreeMap::from_iter(settings.map(|it| (it.endpoint.clone(), Role::Endpoint)));
    roles.extend(members.addresses().map(|address| (address.to_string(), Role::Member)));
    roles.extend(local.map(|address| (address.to_string(), Role::Local)));
    table.send_if_modified(|current| {
        let before = current.servers.clone();
        current.servers.retain(|address, _| roles.contains_key(address));
        for (address, role) in roles {
            let add = || {
                tokio::task::spawn_local(probe::follow(address.clone(), table.clone(), crate::balancer::as_kubelet));
                Server::new(role, RandomState::new().hash_one(&address))
            };
            current.servers.entry(address.clone()).or_insert_with(add).role = role;
        }
        current.servers != before
    });
}
