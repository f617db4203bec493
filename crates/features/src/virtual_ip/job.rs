//! The agent's part in the virtual IP.

use std::{cell::Cell, convert::Infallible, time::Duration};

use config::VirtualIp;
use host::link::{self, Neighbours};
use node::Result;
use render::paths::ADMIN_CONF;
use tokio::time::{Instant, sleep};

use super::{
    LIFETIME, TICK,
    election::{Election, Step},
    give_up, link_of,
};
use crate::agent::{KUBECONFIG, context::Agent, metrics::VIRTUAL_IP};

const SETTINGS_EVERY: Duration = Duration::from_secs(1);
const ASK_EVERY: Duration = Duration::from_millis(500);
/// An API server that is slow or unready for a shorter time keeps the address: all are, while etcd elects a leader.
const TOLERANCE: Duration = Duration::from_secs(3);

/// What is known of this host's API server.
#[derive(Default)]
struct Server {
    last_ready: Cell<Option<Instant>>,
    /// Whether it was the cluster's only one, which has nobody to leave the address to.
    is_alone: Cell<bool>,
}

pub async fn run(agent: &Agent) -> Infallible {
    loop {
        if let Some(virtual_ip) = agent.settings().extras.virtual_ip.clone() {
            agent.outcome("virtual-ip", take_part(agent, virtual_ip).await);
        }
        sleep(SETTINGS_EVERY).await;
    }
}

/// Returns when the setting changes.
async fn take_part(agent: &Agent, virtual_ip: VirtualIp) -> Result {
    let server = Server::default();
    let until_changed = async {
        while agent.settings().extras.virtual_ip.as_ref() == Some(&virtual_ip) {
            sleep(SETTINGS_EVERY).await;
            agent.outcome("virtual-ip", Ok(()));
            agent.metrics.set(&VIRTUAL_IP, "", host::net::is_here(virtual_ip.address).into());
        }
    };
    tokio::select! {
        failed = elect(&virtual_ip, &server) => return failed.map(drop),
        never = server.watch() => match never {},
        () = until_changed => {}
    }
    agent.metrics.clear(&VIRTUAL_IP);
    Ok(())
}

async fn elect(virtual_ip: &VirtualIp, server: &Server) -> Result<Infallible> {
    let (link, address) = (link_of(virtual_ip)?, virtual_ip.address);
    let (neighbours, mut held) = (Neighbours::open(&link, address)?, host::net::is_here(address));
    link::note_borrowed(address, &link)?;
    // An agent that has restarted keeps the address until it has heard from its API server.
    server.last_ready.set(held.then(Instant::now));
    let mut election = Election::new(link.mac(), held);
    loop {
        let step = election.tick(server.is_fit(held), neighbours.other_holder());
        match step {
            Step::Hold { announces } => {
                link.lease(address, LIFETIME).await?;
                announces.then(|| neighbours.announce()).transpose()?;
            }
            Step::Leave if held => give_up(&link, address).await?,
            Step::Leave => {}
        }
        if std::mem::replace(&mut held, step != Step::Leave) != held {
            tracing::info!("this node has {} the virtual IP {address}", if held { "taken" } else { "given up" });
        }
        neighbours.ask()?;
        sleep(TICK).await;
    }
}

impl Server {
    fn is_fit(&self, holds: bool) -> bool {
        let is_ready = self.last_ready.get().is_some_and(|at| at.elapsed() < TOLERANCE);
        if self.is_alone.get() { holds || is_ready } else { is_ready && !node::virtual_ip::is_asked_to_leave() }
    }

    async fn watch(&self) -> Infallible {
        loop {
            let Err(failure) = self.ask_until_it_fails().await;
            tracing::debug!("this node's API server is not ready: {failure}");
            sleep(TICK).await;
        }
    }

    /// Each call makes a new client, so a renewed certificate is picked up once the old one fails.
    async fn ask_until_it_fails(&self) -> Result<Infallible> {
        // With an external CA the agent has no identity of its own.
        let identity = if host::files::exists(KUBECONFIG)? { KUBECONFIG } else { ADMIN_CONF };
        let (api, mut listed) = (node::pods::local_client(identity).await?.with_timeout(TOLERANCE), None::<Instant>);
        loop {
            let asked = Instant::now();
            if let Err(error) = api.text("/readyz").await {
                // A refused connection means that the process is gone.
                if matches!(error, cluster::Error::Unreachable { .. }) && asked.elapsed() < TICK {
                    self.last_ready.set(None);
                }
                return Err(error.into());
            }
            self.last_ready.set(Some(Instant::now()));
            if listed.is_none_or(|at| at.elapsed() >= TOLERANCE) {
                let servers = cluster::api_servers(&api.with_timeout(ASK_EVERY)).await;
                let own = node::pods::local_api_server();
                servers.iter().for_each(|all| self.is_alone.set(all.iter().all(|it| Some(*it) == own)));
                listed = Some(Instant::now());
            }
            sleep(ASK_EVERY).await;
        }
    }
}
