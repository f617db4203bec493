//! What a CSR is judged against, besides the ledger.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use config::{ClusterConfiguration, Networking};
use serde_json::Value;

use super::Name;

/// What matters of a Node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeFacts {
    /// Its UID.
    pub uid: String,
    /// The addresses that its kubelet reports, which cannot be trusted.
    pub addresses: BTreeSet<Name>,
    /// Whether it has a control plane's label, which no kubelet can give itself.
    pub control_plane: bool,
    /// Whether the cluster has stopped hearing from its kubelet.
    pub silent: bool,
}

/// Every Node, by its name and by what it reports.
#[derive(Default)]
pub struct Nodes {
    by_name: BTreeMap<String, NodeFacts>,
    reports: BTreeSet<(Name, String)>,
}

/// The names and addresses that belong to the cluster rather than to a node.
#[derive(Clone, Debug)]
pub struct Reserved {
    networking: Networking,
    api_service: Name,
    api_servers: Vec<IpAddr>,
    api_names: BTreeSet<Name>,
    api_wildcards: Vec<String>,
    etcd_names: BTreeSet<Name>,
}

/// Why a name is reserved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reason {
    /// The name cannot belong to a host. The text finishes the sentence "it is".
    NoHost(&'static str),
    /// It lies in the range of Services.
    ServiceRange,
    /// Clients reach the API by it.
    ApiServer,
    /// A wildcard of the API server's certificate covers it.
    ApiWildcard,
    /// An etcd member has it.
    Etcd,
}

impl NodeFacts {
    /// Reads a Node.
    pub fn of(node: &Value) -> Self {
        let addresses = node["status"]["addresses"].as_array().into_iter().flatten();
        let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
        Self {
            silent: conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "Unknown"),
            uid: node["metadata"]["uid"].as_str().unwrap_or_default().to_owned(),
            addresses: addresses.filter_map(|entry| entry["address"].as_str()?.parse().ok()).collect(),
            control_plane: cluster::nodes::is_control_plane(node),
        }
    }
}

impl Nodes {
    /// The Node of this name.
    pub fn get(&self, node: &str) -> Option<&NodeFacts> {
        self.by_name.get(node)
    }

    /// Replaces what is known of a Node, or that there is none.
    pub fn set(&mut self, node: &str, facts: Option<NodeFacts>) {
        for name in self.by_name.remove(node).into_iter().flat_map(|old| old.addresses) {
            self.reports.remove(&(name, node.to_owned()));
        }
        if let Some(facts) = facts {
            self.reports.extend(facts.addresses.iter().map(|name| (name.clone(), node.to_owned())));
            self.by_name.insert(node.to_owned(), facts);
        }
    }

    /// The Nodes that have `name` among their addresses.
    pub(super) fn reporting<'a>(&'a self, name: &'a Name) -> impl Iterator<Item = &'a str> {
        let from_first = self.reports.range((name.clone(), String::new())..);
        from_first.take_while(move |(reported, _)| reported == name).map(|(_, node)| node.as_str())
    }
}

impl Reserved {
    /// The names in the configuration, the addresses of the serving API servers, and `more` SANs of their certificates.
    pub fn new(
        cluster: &ClusterConfiguration,
        api_servers: Vec<IpAddr>,
        more: impl IntoIterator<Item = String>,
    ) -> Self {
        let more = more.into_iter().chain(api_servers.iter().map(IpAddr::to_string));
        let endpoint = cluster.control_plane_endpoint.iter().map(|endpoint| endpoint.host().to_owned());
        let all: Vec<String> = endpoint.chain(cluster.api_server.cert_sans.iter().cloned()).chain(more).collect();
        let local =
            cluster.etcd.local().into_iter().flat_map(|it| it.server_cert_sans.iter().chain(&it.peer_cert_sans));
        let external = cluster
            .etcd
            .external()
            .into_iter()
            .flat_map(|it| &it.endpoints)
            .filter_map(|url| node::probe::authority(url).parse::<config::Endpoint>().ok()?.host().parse().ok());
        Self {
            networking: cluster.networking.clone(),
            api_service: cluster.api_service_ip().into(),
            api_servers,
            api_names: all.iter().filter_map(|name| name.parse().ok()).collect(),
            api_wildcards: all.iter().filter_map(|name| Some(name.strip_prefix("*.")?.to_lowercase())).collect(),
            etcd_names: local.filter_map(|name| name.parse().ok()).chain(external).collect(),
        }
    }

    /// The DNS names of etcd's members, whose addresses are reserved too.
    pub fn etcd_hosts(&self) -> impl Iterator<Item = &Name> {
        self.etcd_names.iter().filter(|name| matches!(name, Name::Dns(_)))
    }

    /// Whether the range of Services overlaps the hosts' network, as the address of an API server shows.
    pub(super) fn services_overlap_hosts(&self) -> bool {
        self.api_servers.iter().any(|address| self.is_in_service_range(address))
    }

    fn is_in_service_range(&self, address: &IpAddr) -> bool {
        self.networking.service_subnet.iter().any(|subnet| subnet.contains(address))
    }

    pub(super) fn reason(&self, name: &Name) -> Option<Reason> {
        let dns_domain = &self.networking.dns_domain;
        let under = |text: &str, domain: &str| text.strip_suffix(domain).is_some_and(|rest| rest.ends_with('.'));
        let in_cluster = ["svc".to_owned(), format!("svc.{dns_domain}"), format!("pod.{dns_domain}")];
        let wildcard_covers = |domain: &str| self.api_wildcards.iter().any(|wildcard| wildcard == domain);
        Some(match name {
            Name::Dns(text) if text == "kubernetes" || format!("{text}.").starts_with("kubernetes.default.") => {
                Reason::NoHost("a name of the API server")
            }
            Name::Dns(text) if text == "localhost" || under(text, "localhost") => Reason::NoHost("a loopback name"),
            Name::Dns(text) if in_cluster.iter().any(|domain| under(text, domain)) => {
                Reason::NoHost("a name in the cluster's DNS")
            }
            Name::Ip(ip) if ip.is_loopback() || ip.is_unspecified() => Reason::NoHost("a loopback address"),
            _ if *name == self.api_service => Reason::NoHost("the address of the API server's Service"),
            _ if self.api_names.contains(name) => Reason::ApiServer,
            _ if self.etcd_names.contains(name) => Reason::Etcd,
            Name::Ip(ip) if self.is_in_service_range(ip) => Reason::ServiceRange,
            Name::Dns(text) if text.split_once('.').is_some_and(|(_, rest)| wildcard_covers(rest)) => {
                Reason::ApiWildcard
            }
            _ => return None,
        })
    }
}
