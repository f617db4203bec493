//! Which API server a connection goes to. No I/O.

use std::collections::BTreeMap;

/// What the balancer knows at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Table {
    /// The minor version of this node's kubelet.
    pub kubelet_minor: u64,
    /// The servers, by `host:port`.
    pub servers: BTreeMap<String, Server>,
}

/// One way to reach the API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Server {
    pub role: Role,
    /// Orders servers of one role differently on each node, which spreads the nodes over them.
    pub rank: u64,
    /// What its last probe found, or `None` if it is down. One that has become too slow to answer counts as not ready.
    pub answer: Option<Answer>,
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

/// What a server says of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Answer {
    pub ready: bool,
    pub minor: u64,
}

impl Table {
    /// The servers to try for a new connection, best first. One that answers but is not ready beats having none.
    pub fn candidates(&self) -> Vec<String> {
        let usable = |(address, server): (&String, &Server)| {
            self.allowed(server).map(|answer| (!answer.ready, server.role, server.rank, address.clone()))
        };
        let mut found: Vec<_> = self.servers.iter().filter_map(usable).collect();
        found.sort();
        found.into_iter().map(|(.., address)| address).collect()
    }

    /// Whether a new connection has anywhere to go.
    pub fn has_server(&self) -> bool {
        self.servers.values().any(|server| self.allowed(server).is_some())
    }

    /// Whether connections to `address` should be closed, so that their clients connect again.
    ///
    /// When every server is in trouble the cause is usually shared, and closing would only add to the load. The
    /// endpoint may be the same server by another name, so it is no reason to leave one that is still up.
    pub fn should_leave(&self, address: &str) -> bool {
        let ready = |server: &Server| self.allowed(server).is_some_and(|answer| answer.ready);
        let current = self.servers.get(address);
        let is_up = current.is_some_and(|server| server.answer.is_some());
        let better = |other: &Server| ready(other) && !(is_up && other.role == Role::Endpoint);
        !current.is_some_and(ready) && self.servers.values().any(better)
    }

    /// Kubernetes does not support a kubelet that is newer than its API server.
    ///
    /// A control plane also keeps away from others that are not ready. They may be waiting for its etcd member, which
    /// its kubelet starts only once a request for the mirror pod has ended, and with no quorum that takes half a minute.
    fn allowed(&self, server: &Server) -> Option<Answer> {
        let too_old = |server: &Server| server.answer.is_some_and(|answer| answer.minor < self.kubelet_minor);
        let may_lead_to_old = server.role == Role::Endpoint && self.servers.values().any(too_old);
        let may_need_us = server.role != Role::Local && self.servers.values().any(|any| any.role == Role::Local);
        server.answer.filter(|answer| !too_old(server) && !may_lead_to_old && (answer.ready || !may_need_us))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The local server, members a and b, and the endpoint: each `R`eady, `u`nready, `o`ld or `-` silent.
    fn table(states: &str) -> Table {
        let roles = [("local", Role::Local), ("a", Role::Member), ("b", Role::Member), ("endpoint", Role::Endpoint)];
        let server = |(((name, role), state), rank): (((&str, Role), char), u64)| {
            let answer = Answer { ready: state != 'u', minor: if state == 'o' { 33 } else { 34 } };
            (name.to_owned(), Server { role, rank, answer: (state != '-').then_some(answer) })
        };
        Table {
            kubelet_minor: 34,
            servers: roles.into_iter().zip(states.chars()).zip([9, 1, 2, 0]).map(server).collect(),
        }
    }

    #[test]
    fn order_of_preference() {
        for (states, order) in [
            ("RRRR", "local a b endpoint"),
            ("-RRR", "a b endpoint"),
            ("uuRR", "b endpoint local"),
            ("-uuu", ""),
            ("---R", "endpoint"),
            ("-oRR", "b"),
            ("oooR", ""),
            ("----", ""),
        ] {
            assert_eq!(table(states).candidates().join(" "), order, "{states}");
        }
        let mut worker = table("-uRu");
        worker.servers.remove("local");
        assert_eq!(worker.candidates().join(" "), "b a endpoint");
    }

    #[test]
    fn connections_leave_a_failing_server_only_for_a_better_one() {
        for (states, leave) in [
            ("RRRR", false),
            ("-R--", true),
            ("uR--", true),
            ("-uu-", false),
            ("-o--", false),
            ("u--R", false),
            ("---R", true),
        ] {
            assert_eq!(table(states).should_leave("local"), leave, "{states}");
        }
        assert!(table("RRRR").should_leave("forgotten"));
    }
}
