//! The node-local balancer: a TCP proxy on loopback through which the kubelet reaches every API server.
//!
//! It reads its settings, the kubelet's credentials and the `kubernetes` Endpoints, and writes only its memory of the
//! cluster's members.

mod choice;
mod probe;
mod proxy;

use std::{
    hash::{BuildHasher, RandomState},
    path::Path,
    time::{Duration, SystemTime},
};

use choice::{Role, Server, Table};
use cluster::Api;
use ops::{
    Failure, Result,
    balancer::{ADDRESS, Members, Settings},
};
use tokio::sync::watch::{self, Sender};

const LEARN_EVERY: Duration = Duration::from_secs(2);
/// A new node may ask only once its kubelet has a certificate, and should know the members when its join ends.
const FIRST_LEARN_EVERY: Duration = Duration::from_millis(250);

/// Serves until the node leaves its cluster.
pub async fn run() -> Result {
    let settings = Settings::load()?;
    let (table, receiver) = watch::channel(Table::default());
    let probes = tokio::task::LocalSet::new();
    tokio::select! {
        error = proxy::serve(ADDRESS, receiver) => Err(Failure::new(format!("could not listen on {ADDRESS}: {error}"))),
        result = probes.run_until(keep_current(&settings, &table)) => result,
    }
}

async fn keep_current(settings: &Settings, table: &Sender<Table>) -> Result {
    let mut members = Members::load().unwrap_or_else(|failure| {
        tracing::warn!("{failure}");
        Members::default()
    });
    let (mut kubelet_stamp, mut api) = (None, None);
    let youth = cluster::Deadline::after(Duration::from_secs(60));
    // `kubeadm reset` knows nothing of this unit, and leaves it running.
    while Path::new(&settings.ca_file).exists() {
        read_kubelet_version(&mut kubelet_stamp, table);
        set_servers(settings, &members, table);
        match learn(&mut api, &mut members).await {
            Ok(()) => set_servers(settings, &members, table),
            Err(failure) => tracing::debug!("could not learn the members: {failure}"),
        }
        let is_new = members.addresses().next().is_none() && !youth.passed();
        probe::next_tick(if is_new { FIRST_LEARN_EVERY } else { LEARN_EVERY }).await;
    }
    tracing::info!("{} is gone: this node has left its cluster", settings.ca_file);
    Ok(())
}

/// Runs the kubelet's binary to ask, but only when that file has changed.
fn read_kubelet_version(seen: &mut Option<(u64, SystemTime)>, table: &Sender<Table>) {
    let file = host::kubelet::program().and_then(|path| path.metadata().ok());
    let stamp = file.and_then(|file| Some((file.len(), file.modified().ok()?)));
    if stamp != *seen
        && let Some(version) = ops::facts::kubelet_version()
    {
        *seen = stamp;
        tracing::info!("the kubelet is {version}: API servers older than 1.{} are not used", version.minor());
        table.send_modify(|table| table.kubelet_minor = version.minor());
    }
}

/// Asks through the balancer itself, and so whichever server works.
async fn learn(kept: &mut Option<Api>, members: &mut Members) -> Result {
    let api = match kept.take() {
        Some(api) => api,
        None => ops::balancer::as_kubelet(ADDRESS).await?,
    };
    let serving = cluster::api_servers(&api).await?;
    *kept = Some(api);
    if members.observe(&serving, jiff::Timestamp::now()) {
        members.store()?;
    }
    Ok(())
}

fn set_servers(settings: &Settings, members: &Members, table: &Sender<Table>) {
    // Later entries win, so an address counts in its best role.
    let mut roles = std::collections::BTreeMap::from([(settings.endpoint.clone(), Role::Endpoint)]);
    roles.extend(members.addresses().map(|address| (address.to_string(), Role::Member)));
    roles.extend(settings.local.map(|address| (address.to_string(), Role::Local)));
    table.send_if_modified(|current| {
        let before = current.servers.clone();
        current.servers.retain(|address, _| roles.contains_key(address));
        for (address, role) in roles {
            let add = || {
                tokio::task::spawn_local(probe::follow(address.clone(), table.clone()));
                Server { role, rank: RandomState::new().hash_one(&address), answer: None }
            };
            current.servers.entry(address.clone()).or_insert_with(add).role = role;
        }
        current.servers != before
    });
}
