//! The hosts of one run: connecting to them, locking them, and asking what they are.

use std::{collections::BTreeMap, path::Path};

use config::FleetHost;
use futures::{StreamExt, stream};
use node::{Failure, Result};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{
    Console, Spec,
    programs::Arch,
    protocol::{ClusterState, HostState, Membership, Reply, Request},
};

/// A jump host's sshd drops connections once ten are waiting to log in.
const CONNECTIONS_AT_ONCE: usize = 10;
/// For work that disturbs no workload.
pub const AT_ONCE: usize = 50;

/// A way to reach hosts.
#[allow(async_fn_in_trait, reason = "everything runs on one thread")]
pub trait Transport {
    /// A connection to one host.
    type Session: Session;

    /// Connects, and starts `node serve` on the host as root.
    async fn connect(&self, host: &FleetHost) -> Result<Self::Session>;
}

/// A connection to one host. It takes several calls at once.
#[allow(async_fn_in_trait, reason = "everything runs on one thread")]
pub trait Session {
    /// The same for all connections to one host.
    fn identity(&self) -> &str;
    /// The host's architecture.
    fn arch(&self) -> Arch;
    /// Sends a request, followed by the bytes of `payload`. `heard` gets every reply but the last.
    async fn call(&self, request: Request, payload: Option<&Path>, heard: &dyn Fn(Reply)) -> Result<Value>;
}

/// One host that has answered.
pub struct Host<'a, S> {
    pub spec: &'a FleetHost,
    pub session: S,
    pub state: HostState,
    pub console: &'a dyn Console,
}

/// The hosts of a file, in its order.
pub struct Hosts<'a, S> {
    pub reached: Vec<Host<'a, S>>,
    /// Those that could not be reached or inspected.
    pub missing: Vec<(&'a FleetHost, Failure)>,
}

/// Whether a run is going to change anything.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Look,
    /// Waits until no other run has the hosts, and keeps others out.
    Change,
}

/// What messages call a host. Hosts behind one address differ in their ports.
pub fn label(host: &FleetHost) -> String {
    host.ssh.port.map_or(host.address.clone(), |port| format!("{}:{port}", host.address))
}

/// Does `work` for each item, at most `at_once` at a time. The results are in the order of the items.
pub async fn each<T, R>(items: impl IntoIterator<Item = T>, at_once: usize, work: impl AsyncFn(T) -> R) -> Vec<R> {
    let work = &work;
    let running = stream::iter(items.into_iter().enumerate()).map(async |(index, item)| (index, work(item).await));
    running.buffer_unordered(at_once).collect::<BTreeMap<_, _>>().await.into_values().collect()
}

impl<'a, S: Session> Hosts<'a, S> {
    /// Connects to `listed`, and inspects each. One host under two names is refused.
    pub async fn open(
        spec: &Spec,
        listed: impl IntoIterator<Item = &'a FleetHost>,
        transport: &impl Transport<Session = S>,
        console: &'a dyn Console,
        access: Access,
    ) -> Result<Self> {
        let mut hosts = Self { reached: Vec::new(), missing: Vec::new() };
        let connect = async |host| {
            console.progress(&label(host), Some("connecting"));
            let session = transport.connect(host).await;
            console.progress(&label(host), None);
            (host, session)
        };
        for (spec, session) in each(listed, CONNECTIONS_AT_ONCE, connect).await {
            match session {
                Ok(session) => hosts.reached.push(Host { spec, session, state: HostState::default(), console }),
                Err(failure) => hosts.missing.push((spec, failure)),
            }
        }
        let mut by_identity = BTreeMap::new();
        for host in &hosts.reached {
            if let Some(twin) = by_identity.insert(host.session.identity(), host) {
                return Err(Failure::new(format!(
                    "{} and {} are one host; nothing was changed",
                    twin.label(),
                    host.label()
                ))
                .line("take one of them out of the file"));
            }
        }
        if access == Access::Change {
            let user = std::env::var("USER").unwrap_or_else(|_| "someone".to_owned());
            let lock = Request::Lock { holder: format!("{user} on {}", host::net::hostname()) };
            // Every run takes the locks in one order, so that no two wait for each other.
            let (first, rest): (Vec<_>, Vec<_>) = by_identity.into_values().partition(|it| it.spec.is_control_plane());
            for (group, at_once) in [(first, 1), (rest, AT_ONCE)] {
                for locked in
                    each(group, at_once, async |host| host.ask(lock.clone()).await.map_err(|it| (host, it))).await
                {
                    locked.map_err(|(host, failure)| host.blame(failure))?;
                }
            }
        }
        Ok(hosts.inspected(spec).await)
    }

    /// Asks each host what it is now.
    pub async fn inspected(mut self, spec: &Spec) -> Self {
        let inspect = async |host: Host<'a, S>| {
            let request = Request::Inspect { settings: spec.settings.clone(), files: spec.digests(host.spec.role) };
            (host.get(request).await, host)
        };
        for (state, host) in each(std::mem::take(&mut self.reached), AT_ONCE, inspect).await {
            match state {
                Ok(state) => self.reached.push(Host { state, ..host }),
                Err(failure) => self.missing.push((host.spec, failure)),
            }
        }
        self
    }

    /// The hosts that are control planes already.
    pub fn control_planes(&self) -> impl Iterator<Item = (usize, &Host<'a, S>)> {
        self.reached.iter().enumerate().filter(|(_, host)| host.member().is_some_and(|node| node.control_plane))
    }

    /// Asks the control planes in turn about the cluster. Gives the index of the one that answered, or nothing if no
    /// host is a control plane.
    pub async fn survey(&self, request: Request) -> Result<Option<(usize, ClusterState)>> {
        let mut failures = Vec::new();
        for (index, host) in self.control_planes() {
            match host.get(request.clone()).await {
                Ok(state) => return Ok(Some((index, state))),
                Err(failure) => failures.push(host.blame(failure)),
            }
        }
        if failures.is_empty() {
            return Ok(None);
        }
        Err(Failure::new("no control plane can reach the API")
            .lines(failures)
            .line("'kubewright fleet doctor' says why"))
    }

    /// A line for each host that is missing.
    pub fn failures(&self) -> impl Iterator<Item = String> {
        self.missing.iter().map(|(host, failure)| format!("{}: {failure}", label(host)))
    }
}

impl<S: Session> Host<'_, S> {
    pub fn label(&self) -> String {
        label(self.spec)
    }

    /// The name that its Node has, or is to have.
    pub fn name(&self) -> &str {
        self.spec.name.as_deref().unwrap_or(&self.state.name)
    }

    /// Its place in a cluster, once its `init` or `join` has finished.
    pub fn member(&self) -> Option<&Membership> {
        self.state.node.as_ref().filter(|node| node.unfinished.is_none())
    }

    pub fn is_same_host(&self, other: &Self) -> bool {
        self.session.identity() == other.session.identity()
    }

    pub fn blame(&self, failure: Failure) -> Failure {
        Failure::new(format!("{}: {failure}", self.label()))
    }

    pub async fn ask(&self, request: Request) -> Result {
        self.ask_for(self, request).await
    }

    /// Has this control plane do something about `subject`, on whose line the progress shows.
    pub async fn ask_for(&self, subject: &Self, request: Request) -> Result {
        self.call(subject, request, None).await.map(drop)
    }

    pub async fn get<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        Ok(serde_json::from_value(self.call(self, request, None).await?)?)
    }

    pub async fn upload(&self, name: &str, path: &Path) -> Result {
        let size = path.metadata().map_err(|error| Failure::new(format!("{}: {error}", path.display())))?.len();
        self.console.progress(&self.label(), Some(&format!("receiving {name}")));
        self.call(self, Request::Upload { name: name.to_owned(), size }, Some(path)).await.map(drop)
    }

    async fn call(&self, subject: &Self, request: Request, payload: Option<&Path>) -> Result<Value> {
        let label = subject.label();
        let heard = |reply| match reply {
            Reply::Progress(line) => self.console.progress(&label, Some(&line)),
            Reply::Notice(line) => self.console.warn(&format!("[{label}] {line}")),
            Reply::Done(_) => {}
        };
        let result = self.session.call(request, payload, &heard).await;
        self.console.progress(&label, None);
        result
    }
}
