//! Asking one API server, twice a second, whether it is ready and which version it is.

use std::{
    sync::LazyLock,
    time::{Duration, Instant},
};

use cluster::{Api, Error};
use tokio::{sync::watch::Sender, time::sleep};

use super::choice::{Answer, Table};

// A server that vanishes is noticed within the sum of these, which must stay under the promised 2 s.
const INTERVAL: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_millis(1200);

/// Keeps the table's entry for `address` current, until the entry is removed.
pub async fn follow(address: String, table: Sender<Table>) {
    let mut known = None;
    while table.borrow().servers.contains_key(&address) {
        let mut result = probe(&address, &mut known).await;
        // The kubelet has renewed the certificate that this connection was opened with.
        if result.as_ref().is_err_and(|error| error.status() == Some(401)) {
            result = probe(&address, &mut known).await;
        }
        let answer = result.as_ref().ok().copied();
        let changed = table.send_if_modified(|table| {
            table
                .servers
                .get_mut(&address)
                .is_some_and(|server| std::mem::replace(&mut server.answer, answer) != answer)
        });
        match result {
            Ok(Answer { ready: true, minor }) if changed => tracing::info!("{address} (1.{minor}) is ready"),
            Ok(_) if changed => tracing::warn!("{address} is not ready"),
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
