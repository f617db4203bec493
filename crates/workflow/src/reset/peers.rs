//! Whether a member that does not answer has peers. The first control plane's manifest names none.

use std::{net::SocketAddr, path::Path, time::Duration};

use cluster::{Access, Deadline};
use node::{Failure, Report, probe::authority};
use render::pods::etcd_client_url;
use tokio::{net::TcpStream, time::Instant};

/// Shorter than every client timeout, so an error within this time is not a timeout.
const PROMPTLY: Duration = Duration::from_secs(2);
/// The other host's kernel accepts a connection, however busy its programs are.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// What the cluster's API says of etcd's members.
#[derive(Debug, PartialEq)]
pub enum Peers {
    /// Their client URLs. There are none if no other API server exists to be asked.
    Listed(Vec<String>),
    /// An API server is listening, but did not list the members.
    Unknown(Failure),
}

/// Client URLs of the control planes that the balancer has heard of.
pub fn remembered() -> Vec<String> {
    node::api_servers::Members::load()
        .unwrap_or_default()
        .addresses()
        .map(|server| etcd_client_url(server.ip()))
        .collect()
}

/// Asks the server that `kubeconfig` names, for up to `patience`.
pub async fn ask(kubeconfig: &str, patience: Duration, report: &dyn Report) -> Peers {
    let Ok(api) = Access::from_file(Path::new(kubeconfig)).await.and_then(Access::client) else {
        return Peers::Listed(Vec::new());
    };
    let at = authority(api.server()).parse::<config::Endpoint>().ok();
    let other_listens = async || {
        let Some(at) = &at else { return false };
        let connect = TcpStream::connect((at.host(), at.port().unwrap_or(443)));
        let reached = tokio::time::timeout(CONNECT_TIMEOUT, connect).await;
        matches!(reached, Ok(Ok(stream)) if !stream.peer_addr().is_ok_and(is_own_api_server))
    };
    let waiting = format!("[reset] Waiting for {} to say whether etcd has other members", api.server());
    settle(async || cluster::etcd_endpoints(&api).await, other_listens, patience, || report.warn(&waiting)).await
}

async fn settle(
    list: impl AsyncFn() -> cluster::Result<Vec<String>>,
    other_listens: impl AsyncFn() -> bool,
    patience: Duration,
    announce: impl FnOnce(),
) -> Peers {
    let (deadline, mut announce, mut is_there) = (Deadline::after(patience), Some(announce), false);
    loop {
        let start = Instant::now();
        let error = match list().await {
            Ok(urls) => return Peers::Listed(urls),
            Err(error) => error,
        };
        // A load balancer with no backend closes the connection at once.
        let hung_up = matches!(error, cluster::Error::Unreachable { .. }) && start.elapsed() < PROMPTLY;
        is_there = is_there || !hung_up && other_listens().await;
        if !is_there {
            return Peers::Listed(Vec::new());
        } else if !error.may_pass() || !deadline.pause().await {
            return Peers::Unknown(error.into());
        } else if let Some(announce) = announce.take() {
            announce();
        }
    }
}

/// This host's API server depends on the silent etcd member, so its failure says nothing about other members.
fn is_own_api_server(at: SocketAddr) -> bool {
    let is_local = at.ip().is_loopback() || host::net::local_addresses().is_ok_and(|own| own.contains(&at.ip()));
    is_local && node::pods::local_api_server().is_some_and(|own| own.port() == at.port())
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    /// Each try takes so many seconds, and ends in this HTTP status or, with 0, in none. The last one repeats.
    async fn outcome(tries: &[(u64, u16)], other_listens: bool) -> Peers {
        let tries = RefCell::new(tries.iter().chain(std::iter::repeat(&tries[tries.len() - 1])));
        let list = async || {
            let &(seconds, code) = tries.borrow_mut().next().unwrap();
            tokio::time::sleep(Duration::from_secs(seconds)).await;
            match code {
                200 => Ok(vec!["peer".to_owned()]),
                0 => Err(cluster::Error::Unreachable { server: String::new(), cause: String::new() }),
                _ => Err(cluster::Error::Refused { request: String::new(), code, message: String::new() }),
            }
        };
        settle(list, async || other_listens, Duration::from_secs(60), || ()).await
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_api_never_makes_a_member_look_alone() {
        for tries in [&[(9, 200)][..], &[(10, 0), (3, 0), (0, 429), (0, 0), (9, 200)]] {
            assert_eq!(outcome(tries, true).await, Peers::Listed(vec!["peer".to_owned()]), "{tries:?}");
        }
        for last in [(10, 0), (0, 503), (0, 401)] {
            assert!(matches!(outcome(&[last], true).await, Peers::Unknown(_)), "{last:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_member_is_alone_where_no_other_server_exists() {
        for (last, other_listens) in [((0, 0), true), ((10, 0), false), ((0, 500), false)] {
            assert_eq!(outcome(&[last], other_listens).await, Peers::Listed(Vec::new()), "{last:?}");
        }
    }
}
