//! Asking one API server whether it is ready, and which version it is.

use std::{pin::pin, time::Duration};

use cluster::Api;
use tokio::{
    net::TcpStream,
    sync::watch::Sender,
    time::{Instant, timeout, timeout_at},
};

use super::choice::{Health, OFTEN, Table};

/// As for the kubelet's probes of an API server. The next probe then starts on a new connection.
const TIMEOUT: Duration = Duration::from_secs(15);
/// A server can be replaced by another version between two probes.
const VERSION_EVERY: Duration = Duration::from_secs(60);

struct Prober<C> {
    address: String,
    table: Sender<Table>,
    connect: C,
    client: Option<Api>,
    /// How long the last answer took.
    latency: Duration,
    version_read: Option<Instant>,
    logged: Option<Health>,
}

/// Keeps the table's entry for `address` current, until the entry is removed. `connect` makes a client for an address.
pub async fn follow(address: String, table: Sender<Table>, connect: impl AsyncFn(&str) -> cluster::Result<Api>) {
    let mut changes = table.subscribe();
    let mut prober =
        Prober { address, table, connect, client: None, latency: Duration::ZERO, version_read: None, logged: None };
    while prober.health().is_some() {
        prober.probe().await;
        let probed = Instant::now();
        loop {
            let due = probed + changes.borrow_and_update().probe_interval(&prober.address);
            if timeout_at(due, changes.changed()).await.is_err() {
                break;
            }
        }
    }
}

impl<C: AsyncFn(&str) -> cluster::Result<Api>> Prober<C> {
    async fn probe(&mut self) {
        if self.health() == Some(Health::Closed) {
            if let Some(error) = self.connect_error().await {
                return self.report(Health::Closed, error);
            }
            self.record(Health::Silent);
        }
        let (kept, start) = (self.client.take(), Instant::now());
        let answer = self.while_silent(self.ask(kept)).await;
        if answer.as_ref().err().is_none_or(|error| error.status().is_some()) {
            self.latency = start.elapsed();
        }
        let error = match answer {
            Ok(api) => {
                self.report(Health::Ready, "");
                self.read_version(&api).await;
                self.client = Some(api);
                return;
            }
            Err(error) => error,
        };
        self.version_read = None;
        let health = match error.status() {
            Some(500..) => Health::NotReady,
            Some(_) => Health::Unconfirmed,
            None if self.connect_error().await.is_some() => Health::Closed,
            None => Health::Silent,
        };
        self.report(health, error);
    }

    /// Gives back the client of a server that is ready. An API server never throttles `/readyz`.
    async fn ask(&self, kept: Option<Api>) -> cluster::Result<Api> {
        if let Some(api) = kept {
            match api.text("/readyz").await {
                // The kubelet has renewed the certificate that this connection was opened with.
                Err(error) if error.status() == Some(401) => {}
                answer => return answer.map(|_| api),
            }
        }
        let api = (self.connect)(&self.address).await?.with_timeout(TIMEOUT);
        api.text("/readyz").await.map(|_| api)
    }

    /// Waits for `request`, and records a failure each time that [`Self::patience`] runs out meanwhile.
    async fn while_silent<T>(&self, request: impl Future<Output = T>) -> T {
        let mut request = pin!(request);
        loop {
            match timeout(self.patience(), &mut request).await {
                Ok(answer) => return answer,
                Err(_) if self.record(Health::Silent) => tracing::warn!("{} is slow to answer", self.address),
                Err(_) => {}
            }
        }
    }

    /// Reads the server's version. A server is still used if this fails.
    async fn read_version(&mut self, api: &Api) {
        if self.version_read.is_some_and(|at| at.elapsed() < VERSION_EVERY) {
            return;
        }
        let minor = match cluster::server_version(&api.with_timeout(self.patience())).await {
            Ok(version) => version.minor(),
            Err(error) => return tracing::debug!("{error}"),
        };
        self.version_read = Some(Instant::now());
        let set = |table: &mut Table| {
            table.servers.get_mut(&self.address).is_some_and(|server| server.minor.replace(minor) != Some(minor))
        };
        if self.table.send_if_modified(set) {
            tracing::info!("{} runs Kubernetes 1.{minor}", self.address);
        }
    }

    /// Why the server refuses a TCP connection, if it does. A slow connection does not count as refused.
    async fn connect_error(&self) -> Option<std::io::Error> {
        timeout(self.patience(), TcpStream::connect(&self.address)).await.ok()?.err()
    }

    /// A server that is always slow, or a slow link or host, gets more time.
    fn patience(&self) -> Duration {
        OFTEN.max(self.latency.saturating_mul(2))
    }

    fn health(&self) -> Option<Health> {
        self.table.borrow().servers.get(&self.address).map(|server| server.health)
    }

    /// Says whether the server's health has changed.
    fn record(&self, health: Health) -> bool {
        let before = self.health();
        self.table.send_if_modified(|table| table.record(&self.address, health));
        before != Some(health)
    }

    /// Records how a probe ended, and logs the first one and each change.
    fn report(&mut self, health: Health, cause: impl std::fmt::Display) {
        let (changed, address) = (self.record(health), &self.address);
        if self.logged.replace(health) == Some(health) && !changed {
            return;
        }
        match health {
            Health::Ready => tracing::info!("{address} is ready"),
            Health::Unconfirmed => tracing::warn!("{address} refuses the probe: {cause}"),
            Health::NotReady => tracing::warn!("{address} is not ready: {cause}"),
            Health::Silent => tracing::warn!("{address} does not answer the probe: {cause}"),
            Health::Closed => tracing::warn!("{address} takes no connections: {cause}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
        net::TcpListener,
        sync::watch,
        time::sleep,
    };

    use super::*;
    use crate::balancer::choice::{Role, Server};

    /// Answers `/readyz` and `/version` with these statuses, after `delay`.
    async fn api_server(readyz: u16, version: u16, delay: Duration) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let answer = move |mut stream: TcpStream| async move {
            let mut lines = BufReader::new(&mut stream).lines();
            let status = if lines.next_line().await.ok()??.contains("/readyz") { readyz } else { version };
            while !lines.next_line().await.ok()??.is_empty() {}
            sleep(delay).await;
            let reply = format!("HTTP/1.1 {status} -\r\nConnection: close\r\n\r\n{{\"gitVersion\": \"v1.99.0\"}}");
            stream.write_all(reply.as_bytes()).await.ok()
        };
        tokio::spawn(async move {
            loop {
                tokio::spawn(answer(listener.accept().await.unwrap().0));
            }
        });
        address
    }

    /// Probes `address` until the table says `expected` of it, and gives that table.
    async fn probed(address: &str, has_credentials: bool, expected: (Health, Option<u64>)) -> Table {
        let servers = [(address.to_owned(), Server::new(Role::Member, 0))].into();
        let (table, mut seen) = watch::channel(Table { servers, ..Table::default() });
        let connect = async |address: &str| match has_credentials {
            true => cluster::Access::unverified(&format!("http://{address}")).await?.direct().client(),
            false => cluster::Access::from_text("", "an empty file").await?.client(),
        };
        let found = seen.wait_for(|table| (table.servers[address].health, table.servers[address].minor) == expected);
        tokio::select! {
            () = follow(address.to_owned(), table, connect) => panic!("the probes ended"),
            found = timeout(Duration::from_secs(60), found) => found.expect("the state was never reached").unwrap().clone(),
        }
    }

    #[tokio::test]
    async fn a_server_that_takes_connections_is_used_whatever_becomes_of_its_probe() {
        let (at_once, slowly) = (Duration::ZERO, Duration::from_millis(2500));
        for (readyz, version, delay, has_credentials, expected) in [
            (200, 200, at_once, true, (Health::Ready, Some(99))),
            (200, 429, at_once, true, (Health::Ready, None)),
            (429, 429, at_once, true, (Health::Unconfirmed, None)),
            (401, 401, at_once, true, (Health::Unconfirmed, None)),
            (500, 200, at_once, true, (Health::NotReady, None)),
            (200, 200, slowly, true, (Health::Ready, Some(99))),
            (200, 200, Duration::from_hours(1), true, (Health::Silent, None)),
            (200, 200, at_once, false, (Health::Silent, None)),
        ] {
            let address = api_server(readyz, version, delay).await;
            assert!(probed(&address, has_credentials, expected).await.has_server(), "{expected:?}");
        }
    }
}
