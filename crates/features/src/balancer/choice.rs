//! Which API server a connection goes to, and how often each is probed. No I/O.
//!
//! Probes only put the servers in order. A server that takes connections is used when there is no better one.

use std::{collections::BTreeMap, time::Duration};

/// The pause between probes of a server that is in use, or may be soon.
pub const OFTEN: Duration = Duration::from_secs(2);
const RARELY: Duration = Duration::from_secs(30);
/// The pause for this host's own server while it starts. These probes cost the cluster nothing.
const EAGERLY: Duration = Duration::from_millis(500);
/// This many probes in a row have to fail before a server loses its connections.
const FAILURES: u8 = 3;

/// What the balancer knows at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Table {
    /// The minor version of this node's kubelet.
    pub kubelet_minor: u64,
    /// Whether the host seems to belong to no cluster.
    pub idle: bool,
    /// The servers, by `host:port`.
    pub servers: BTreeMap<String, Server>,
}

/// One way to reach the API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Server {
    pub role: Role,
    /// Orders servers of one role differently on each node, which spreads the nodes over them.
    rank: u64,
    /// What its last probe found.
    pub health: Health,
    /// Its minor version, if it has told us.
    pub minor: Option<u64>,
    /// How many connections lead to it.
    pub connections: usize,
    /// How many probes in a row have failed while a better server was ready.
    failures: u8,
}

/// The kinds of server, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// The API server on this host.
    Local,
    /// An API server on another host.
    Member,
    /// The cluster's endpoint, which may lead to any member.
    Endpoint,
}

/// What a probe can find, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Ready,
    /// It answered but refused the probe, as with 401 or 429. That says nothing about its health.
    Unconfirmed,
    NotReady,
    /// It has not answered, or could not be asked. It may be slow, starting or gone.
    Silent,
    /// It takes no connections.
    Closed,
}

impl Server {
    /// A server that has not been probed yet.
    pub fn new(role: Role, rank: u64) -> Self {
        Self { role, rank, health: Health::Closed, minor: None, connections: 0, failures: 0 }
    }
}

impl Table {
    /// Notes what a probe of `address` found, and says whether that changed anything.
    ///
    /// When every server is in trouble the cause is usually shared. Those failures do not count, or all nodes would
    /// move to whichever server recovers first.
    pub fn record(&mut self, address: &str, health: Health) -> bool {
        let Some(&before) = self.servers.get(address) else { return false };
        let mut server = Server { health, ..before };
        let counts = health > Health::Unconfirmed && self.ready_besides(address).any(|other| replaces(other, &server));
        server.failures = if counts { FAILURES.min(server.failures + 1) } else { 0 };
        self.servers.insert(address.to_owned(), server);
        server != before
    }

    /// The servers to try for a new connection, best first. Closed servers are included, as they may have opened since.
    pub fn candidates(&self) -> Vec<String> {
        let mut found: Vec<_> = self.servers.iter().filter(|(_, server)| self.may_use(server)).collect();
        found.sort_by_key(|(_, server)| (server.health, self.is_older(server), server.role, server.rank));
        found.into_iter().map(|(address, _)| address.clone()).collect()
    }

    /// Whether a new connection has anywhere to go.
    pub fn has_server(&self) -> bool {
        self.best_health() < Health::Closed
    }

    /// Whether a new connection can go to a server that has answered its probe.
    pub fn has_answer(&self) -> bool {
        self.best_health() < Health::Silent
    }

    /// Whether connections to `address` should be closed, so that their clients connect again.
    pub fn should_leave(&self, address: &str) -> bool {
        let mut ready = self.ready_besides(address);
        match self.servers.get(address) {
            None => ready.next().is_some(),
            Some(server) if server.failures >= FAILURES => ready.any(|other| replaces(other, server)),
            Some(server) => {
                self.is_older(server)
                    && ready.any(|other| other.minor >= Some(self.kubelet_minor) && !self.is_older(other))
            }
        }
    }

    /// How long to pause after a probe of `address`.
    pub fn probe_interval(&self, address: &str) -> Duration {
        let Some(server) = self.servers.get(address) else { return Duration::ZERO };
        let in_doubt = self.best_health() != Health::Ready
            || self.servers.values().any(|any| any.connections > 0 && any.health != Health::Ready);
        if self.idle && server.connections == 0 {
            RARELY
        } else if server.role == Role::Local && server.health != Health::Ready && server.connections == 0 {
            EAGERLY
        } else if in_doubt || server.connections > 0 || self.candidates().first().is_some_and(|best| best == address) {
            OFTEN
        } else {
            RARELY
        }
    }

    /// Whether `server` is, or may lead to, an API server older than the kubelet, which Kubernetes does not support.
    pub fn is_older(&self, server: &Server) -> bool {
        let older = |server: &Server| server.minor.is_some_and(|minor| minor < self.kubelet_minor);
        older(server) || server.role == Role::Endpoint && self.servers.values().any(older)
    }

    /// A control plane avoids other hosts' servers that are not ready, as they may be waiting for its etcd member. The
    /// kubelet starts that member only after its mirror pod request has ended, which takes 30 s without a quorum.
    fn may_use(&self, server: &Server) -> bool {
        server.role == Role::Local
            || server.health <= Health::Unconfirmed
            || self.servers.values().all(|any| any.role != Role::Local)
    }

    fn best_health(&self) -> Health {
        let usable = self.servers.values().filter(|server| self.may_use(server));
        usable.map(|server| server.health).min().unwrap_or(Health::Closed)
    }

    fn ready_besides(&self, address: &str) -> impl Iterator<Item = &Server> {
        let others = self.servers.iter().filter(move |(other, _)| *other != address);
        others.map(|(_, server)| server).filter(|server| server.health == Health::Ready)
    }
}

/// Whether to move from `failing` to `ready`. The endpoint may lead to `failing`, so it is no reason to leave a server
/// that still answers.
fn replaces(ready: &Server, failing: &Server) -> bool {
    ready.role != Role::Endpoint || failing.health >= Health::Silent
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The local server, members a and b, and the endpoint. Each is `R`eady, ready and `o`ld, un`c`onfirmed, `u`nready,
    /// `s`ilent, `-` closed, or ` ` absent.
    fn table(states: &str) -> Table {
        let roles = [("local", Role::Local), ("a", Role::Member), ("b", Role::Member), ("endpoint", Role::Endpoint)];
        let server = |(((name, role), state), rank): (((&str, Role), char), u64)| {
            let (health, minor) = match state {
                'R' => (Health::Ready, Some(99)),
                'o' => (Health::Ready, Some(98)),
                'c' => (Health::Unconfirmed, None),
                'u' => (Health::NotReady, None),
                's' => (Health::Silent, None),
                '-' => (Health::Closed, None),
                _ => return None,
            };
            Some((name.to_owned(), Server { health, minor, ..Server::new(role, rank) }))
        };
        let servers = roles.into_iter().zip(states.chars()).zip([9, 1, 2, 0]).filter_map(server).collect();
        Table { kubelet_minor: 99, idle: false, servers }
    }

    #[test]
    fn order_of_preference() {
        for (states, order, open) in [
            ("RRRR", "local a b endpoint", true),
            ("-RRR", "a b endpoint local", true),
            ("uuRR", "b endpoint local", true),
            ("-uus", "local", false),
            ("suus", "local", true),
            ("-cu-", "a local", true),
            ("-oRR", "b a endpoint local", true),
            ("oooR", "local a b endpoint", true),
            (" uRu", "b a endpoint", true),
            (" uo-", "b a endpoint", true),
            (" -s-", "b a endpoint", true),
            (" ---", "a b endpoint", false),
        ] {
            let table = table(states);
            assert_eq!((table.candidates().join(" ").as_str(), table.has_server()), (order, open), "{states:?}");
        }
    }

    #[test]
    fn connections_leave_after_three_failures_and_only_for_a_better_server() {
        for (states, leaves_after) in [
            ("RRRR", None),
            ("cRRR", None),
            ("-R--", Some(3)),
            ("sR--", Some(3)),
            ("uR--", Some(3)),
            ("uo--", Some(3)),
            ("-uu-", None),
            ("u--R", None),
            ("s--R", Some(3)),
            ("oooR", None),
            ("oRoR", Some(1)),
        ] {
            let mut table = table(states);
            let left = (1..10).find(|_| {
                table.record("local", table.servers["local"].health);
                table.should_leave("local")
            });
            assert_eq!(left, leaves_after, "{states:?}");
        }
        assert!(table("RRRR").should_leave("forgotten"));
    }

    #[test]
    fn failures_count_only_in_a_row_and_not_in_an_outage_of_all() {
        let mut table = table("RR");
        for health in [Health::Silent, Health::Silent, Health::Ready, Health::Silent, Health::Silent] {
            table.record("local", health);
            assert!(!table.should_leave("local"));
        }
        for _ in 0..5 {
            table.record("a", Health::NotReady);
            table.record("local", Health::NotReady);
        }
        table.record("a", Health::Ready);
        table.record("local", Health::NotReady);
        assert!(!table.should_leave("local"));
    }

    #[test]
    fn unused_servers_are_probed_rarely_until_they_may_be_needed() {
        for (states, used, seconds) in [
            ("RRRR", "local", [2.0, 30.0, 30.0, 30.0]),
            ("R-su", "local", [2.0, 30.0, 30.0, 30.0]),
            ("RRRR", "b", [2.0, 30.0, 2.0, 30.0]),
            ("sRRR", "local", [2.0; 4]),
            ("-RRR", "a", [0.5, 2.0, 30.0, 30.0]),
            ("----", "", [0.5, 2.0, 2.0, 2.0]),
        ] {
            let mut table = table(states);
            table.servers.get_mut(used).into_iter().for_each(|server| server.connections = 1);
            let intervals = ["local", "a", "b", "endpoint"].map(|name| table.probe_interval(name).as_secs_f64());
            assert_eq!(intervals, seconds, "{states:?} {used}");
        }
        assert_eq!(Table { idle: true, ..table("----") }.probe_interval("local"), RARELY);
    }
}
