//! etcd's membership, through its own API. Each call is one try: the caller decides what is worth repeating.

mod keys;
mod quorum;
mod snapshot;
mod space;

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use etcd_client::{
    AlarmAction, AlarmType, Certificate, Client, ConnectOptions, Identity, MemberAddOptions, TlsOptions,
};
use futures::future::{join_all, select_ok};
pub use keys::Reading;
pub use quorum::{Removal, review_removal};
pub use snapshot::Download;

use crate::{Error, Result, error::root_cause};

const READ_TIMEOUT: Duration = Duration::from_millis(2500);
const CHANGE_TIMEOUT: Duration = Duration::from_secs(10);
/// The most that a client multiplies those by.
const SLOWEST: u32 = 8;

/// The means to talk to any member of one etcd cluster.
#[derive(Clone)]
pub struct Etcd {
    options: ConnectOptions,
    /// What the timeouts are multiplied by. It doubles after each one that is missed, so that a caller who tries again
    /// gets through on a slow host or link.
    slowness: Arc<AtomicU32>,
}

/// A member as the cluster lists it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Member {
    /// Its id.
    pub id: u64,
    /// Its name, which is empty until it has started once.
    pub name: String,
    /// Where other members reach it.
    pub peer_urls: Vec<String>,
    /// Where clients reach it, which is unknown until it has started once.
    pub client_urls: Vec<String>,
    /// Whether it is still catching up, with no vote.
    pub learner: bool,
}

/// What a member says of itself.
#[derive(Clone, Debug, Default)]
pub struct Status {
    /// Its own id.
    pub id: u64,
    /// The id of the leader that it follows, or 0.
    pub leader: u64,
    /// Its etcd version.
    pub version: String,
    /// The size of its database in bytes.
    pub size: i64,
    /// How much of that holds data. Defragmenting gives the rest back.
    pub in_use: i64,
    /// The revision of its last write.
    pub revision: i64,
}

/// A member, and its answer or the reason for its silence.
#[derive(Clone, Debug)]
pub struct Health {
    /// The member.
    pub member: Member,
    /// What it said.
    pub status: Result<Status, String>,
}

impl Etcd {
    /// Trusts `ca`, and presents a client certificate if one is given with its key. All are PEM.
    pub fn new(ca: Option<&[u8]>, identity: Option<(&[u8], &[u8])>) -> Self {
        let mut options = ConnectOptions::new().with_connect_timeout(READ_TIMEOUT);
        if let Some(ca) = ca {
            let mut tls = TlsOptions::new().ca_certificate(Certificate::from_pem(ca));
            if let Some((certificate, key)) = identity {
                tls = tls.identity(Identity::from_pem(certificate, key));
            }
            options = options.with_tls(tls);
        }
        Self { options, slowness: Arc::new(1.into()) }
    }

    /// The members, according to whichever of `endpoints` answers first.
    pub async fn members(&self, endpoints: &[String]) -> Result<Vec<Member>> {
        if endpoints.is_empty() {
            return Err(Error::Etcd { endpoint: "any address".to_owned(), cause: "none is known".to_owned() });
        }
        let ask = |endpoint| Box::pin(self.call(endpoint, READ_TIMEOUT, async |client| client.member_list().await));
        let (list, _) = select_ok(endpoints.iter().map(String::as_str).map(ask)).await?;
        Ok(list.members().iter().map(Member::from).collect())
    }

    /// What the member at `endpoint` says of itself.
    pub async fn status(&self, endpoint: &str) -> Result<Status> {
        let status = self.call(endpoint, READ_TIMEOUT, async |client| client.status().await).await?;
        let id = status.header().map(|header| header.member_id()).unwrap_or_default();
        let revision = status.header().map(|header| header.revision()).unwrap_or_default();
        Ok(Status {
            id,
            leader: status.leader(),
            version: status.version().to_owned(),
            size: status.db_size(),
            in_use: status.raft_used_db_size(),
            revision,
        })
    }

    /// Lists the members and asks each for its status.
    pub async fn health(&self, endpoints: &[String]) -> Result<Vec<Health>> {
        let check = async |member: Member| {
            let status = match member.client_urls.first() {
                None => Err("it has never started".to_owned()),
                Some(url) => match self.status(url).await {
                    Ok(status) if status.id == member.id => Ok(status),
                    Ok(_) => Err(format!("another etcd member answers at {url}")),
                    Err(error) => Err(error.to_string()),
                },
            };
            Health { member, status }
        };
        Ok(join_all(self.members(endpoints).await?.into_iter().map(check)).await)
    }

    /// Each alarm that is raised, as its member's id and `NOSPACE` or `CORRUPT`.
    pub async fn alarms(&self, endpoint: &str) -> Result<Vec<(u64, &'static str)>> {
        let list = async |client: &mut Client| client.alarm(AlarmAction::Get, AlarmType::None, None).await;
        let listed = self.call(endpoint, READ_TIMEOUT, list).await?;
        Ok(listed.alarms().iter().map(|alarm| (alarm.member_id(), alarm.alarm().as_str_name())).collect())
    }

    /// Adds a learner, and returns the members with it among them.
    pub async fn add_learner(&self, endpoint: &str, peer_url: &str) -> Result<Vec<Member>> {
        let options = Some(MemberAddOptions::new().with_is_learner());
        let added = self.call(endpoint, CHANGE_TIMEOUT, async |client| client.member_add([peer_url], options).await);
        Ok(added.await?.member_list().iter().map(Member::from).collect())
    }

    /// Gives a learner its vote. etcd refuses until the learner has caught up.
    pub async fn promote(&self, endpoint: &str, id: u64) -> Result<()> {
        self.call(endpoint, CHANGE_TIMEOUT, async |client| client.member_promote(id).await).await.map(drop)
    }

    /// Removes a member.
    pub async fn remove(&self, endpoint: &str, id: u64) -> Result<()> {
        self.call(endpoint, CHANGE_TIMEOUT, async |client| client.member_remove(id).await).await.map(drop)
    }

    /// Tells all members where one of them is reached from now on.
    pub async fn set_peer_url(&self, endpoint: &str, id: u64, url: &str) -> Result<()> {
        self.call(endpoint, CHANGE_TIMEOUT, async |client| client.member_update(id, [url.to_owned()]).await)
            .await
            .map(drop)
    }

    /// Has the leader, at `endpoint`, hand over to another member.
    pub async fn move_leader(&self, endpoint: &str, to: u64) -> Result<()> {
        self.call(endpoint, CHANGE_TIMEOUT, async |client| client.move_leader(to).await).await.map(drop)
    }

    /// One request to one member. A client that balances would hide which member is at fault.
    async fn call<T>(
        &self,
        endpoint: &str,
        timeout: Duration,
        request: impl AsyncFnOnce(&mut Client) -> Result<T, etcd_client::Error>,
    ) -> Result<T> {
        let exchange = async { request(&mut Client::connect([endpoint], Some(self.options.clone())).await?).await };
        let (slowness, start) = (self.slowness.load(Ordering::Relaxed), tokio::time::Instant::now());
        let answer = answer_within(endpoint, timeout * slowness, exchange).await;
        if answer.is_err() && start.elapsed() >= timeout * slowness {
            self.slowness.fetch_max(SLOWEST.min(slowness * 2), Ordering::Relaxed);
        }
        answer
    }
}

async fn answer_within<T>(
    endpoint: &str,
    timeout: Duration,
    exchange: impl Future<Output = Result<T, etcd_client::Error>>,
) -> Result<T> {
    let cause = match tokio::time::timeout(timeout, exchange).await {
        Ok(Ok(answer)) => return Ok(answer),
        Ok(Err(etcd_client::Error::GRpcStatus(status))) => {
            std::error::Error::source(&status).map_or_else(|| status.message().to_owned(), root_cause)
        }
        Ok(Err(error)) => root_cause(&error),
        Err(_) => format!("no answer in {} s", timeout.as_secs_f32()),
    };
    tracing::debug!("etcd at {endpoint}: {cause}");
    Err(Error::Etcd { endpoint: endpoint.to_owned(), cause })
}

impl Member {
    /// Whether other members reach it at `url`.
    pub fn has_peer_url(&self, url: &str) -> bool {
        self.peer_urls.iter().any(|own| own == url)
    }

    /// Its name, or its id in hexadecimal if it has none yet. `node remove` takes either.
    pub fn label(&self) -> String {
        if self.name.is_empty() { format!("{:x}", self.id) } else { self.name.clone() }
    }
}

impl Health {
    /// Whether the member answers and says that it leads.
    pub fn leads(&self) -> bool {
        self.status.as_ref().is_ok_and(|status| status.leader == self.member.id)
    }

    /// The client URL of a voter that answers.
    pub fn voting_endpoint(&self) -> Option<&str> {
        self.member.client_urls.first().filter(|_| self.status.is_ok() && !self.member.learner).map(String::as_str)
    }
}

impl From<&etcd_client::Member> for Member {
    fn from(member: &etcd_client::Member) -> Self {
        Self {
            id: member.id(),
            name: member.name().to_owned(),
            peer_urls: member.peer_urls().to_vec(),
            client_urls: member.client_urls().to_vec(),
            learner: member.is_learner(),
        }
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.label(), self.peer_urls.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn each_missed_timeout_makes_the_next_longer() {
        let (etcd, mut limits) = (Etcd::new(None, None), Vec::new());
        for _ in 0..5 {
            let silent = async |_: &mut Client| std::future::pending::<Result<(), _>>().await;
            let error = etcd.call("http://127.0.0.1:9", READ_TIMEOUT, silent).await.unwrap_err().to_string();
            limits.push(error.split_once("no answer in ").unwrap().1.to_owned());
        }
        assert_eq!(limits, ["2.5 s", "5 s", "10 s", "20 s", "20 s"]);
    }
}
