//! Asking one API server, twice a second, whether it is ready and which version it is.

use std::{
    pin::pin,
    sync::LazyLock,
    time::{Duration, Instant},
};

use cluster::{Api, Error};
use tokio::{net::TcpStream, sync::watch::Sender, time::sleep};

use super::choice::{Answer, Table};

// A server that vanishes is noticed within the sum of these, which must stay under the promised 2 s.
const INTERVAL: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_millis(1200);

/// Keeps the table's entry for `address` current, until the entry is removed.
pub async fn follow(address: String, table: Sender<Table>) {
    let mut known = None;
    while table.borrow().servers.contains_key(&address) {
        let (result, listens) = with_knock(&address, probe_as_current_kubelet(&address, &mut known)).await;
        // Only a server that has been answering can be slow. One that starts listens long before it serves.
        let before = table.borrow().servers.get(&address).and_then(|server| server.answer);
        let slow = before.filter(|_| listens).map(|before| Answer { ready: false, ..before });
        let answer = result.as_ref().ok().copied().or(slow);
        let changed = table.send_if_modified(|table| {
            table
                .servers
                .get_mut(&address)
                .is_some_and(|server| std::mem::replace(&mut server.answer, answer) != answer)
        });
        match result {
            Ok(Answer { ready: true, minor }) if changed => tracing::info!("{address} (1.{minor}) is ready"),
            Ok(_) if changed => tracing::warn!("{address} is not ready"),
            Err(_) if changed && slow.is_some() => tracing::warn!("{address} takes connections but is slow to answer"),
            Err(error) if changed => tracing::warn!("{error}"),
            _ => {}
        }
        next_tick(INTERVAL).await;
    }
}

/// Sleeps for at most `period`, up to a moment that all loops share. Waking costs as much as the work that follows.
pub async fn next_tick(period: Duration) {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    sleep(period.mul_f64(1.0 - START.elapsed().div_duration_f64(period).fract())).await;
}

/// Runs `request`. If that drags on, also tells whether `address` took a TCP connection meanwhile.
async fn with_knock<T>(address: &str, request: impl Future<Output = T>) -> (T, bool) {
    let mut request = pin!(request);
    let knock = async {
        sleep(TIMEOUT / 2).await;
        TcpStream::connect(address).await.is_ok()
    };
    tokio::select! {
        result = &mut request => (result, false),
        listens = knock => (request.await, listens),
    }
}

async fn probe_as_current_kubelet(address: &str, known: &mut Option<(Api, u64)>) -> cluster::Result<Answer> {
    match probe(address, known).await {
        // The kubelet has renewed the certificate that this connection was opened with.
        Err(error) if error.status() == Some(401) => probe(address, known).await,
        result => result,
    }
}

/// `known` is a client and the server's version. It is dropped on failure: a server that comes back may be another one.
async fn probe(address: &str, known: &mut Option<(Api, u64)>) -> cluster::Result<Answer> {
    let (api, minor) = match known.take() {
        Some(known) => known,
        None => {
            let api = ops::balancer::as_kubelet(address).await?.hasty(TIMEOUT);
            let minor = ops::balancer::minor_version(&api, address).await?;
            (api, minor)
        }
    };
    let ready = match api.text("/readyz").await {
        Ok(_) => true,
        Err(Error::Refused { code, .. }) if code != 401 => false,
        Err(error) => return Err(error),
    };
    *known = Some((api, minor));
    Ok(Answer { ready, minor })
}
