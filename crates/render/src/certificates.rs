//! The CAs and leaf certificates in `certificatesDir`.

use std::{
    collections::{BTreeSet, HashSet},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use config::{ClusterConfiguration, EncryptionAlgorithm, Release};
use pki::{CertSpec, KeyAlgorithm, Usage};

use crate::{Error, Node, Result, paths};

/// The group that the `kubeadm:cluster-admins` binding makes administrators.
pub const CLUSTER_ADMINS_GROUP: &str = "kubeadm:cluster-admins";
/// The user as whom the API server reaches kubelets.
pub const KUBELET_CLIENT_USER: &str = "kube-apiserver-kubelet-client";

/// One certificate with its key.
#[derive(Debug, PartialEq, Eq)]
pub struct Entry {
    /// The name of its phase, such as `etcd-server`.
    pub name: &'static str,
    /// Its files in `certificatesDir` without `.crt` or `.key`, such as `etcd/server`.
    pub base_name: &'static str,
    /// What it is, as the words after "Generate the" in kubeadm's help.
    pub description: &'static str,
    /// The CA that signs it. A CA has none.
    pub issuer: Option<&'static Entry>,
    subject: Subject,
}

#[derive(Debug, PartialEq, Eq)]
enum Subject {
    Authority(&'static str),
    Client(&'static str),
    KubeletClient,
    ApiServer,
    EtcdServer,
    EtcdPeer,
}

/// The cluster's CA.
pub static CA: Entry = Entry {
    name: "ca",
    base_name: "ca",
    description: "self-signed Kubernetes CA to provision identities for other Kubernetes components",
    issuer: None,
    subject: Subject::Authority("kubernetes"),
};
/// The API server's serving certificate.
pub static API_SERVER: Entry = Entry {
    name: "apiserver",
    base_name: "apiserver",
    description: "certificate for serving the Kubernetes API",
    issuer: Some(&CA),
    subject: Subject::ApiServer,
};
/// The API server's identity towards kubelets.
pub static API_SERVER_KUBELET_CLIENT: Entry = Entry {
    name: "apiserver-kubelet-client",
    base_name: "apiserver-kubelet-client",
    description: "certificate for the API server to connect to kubelet",
    issuer: Some(&CA),
    subject: Subject::KubeletClient,
};
/// The CA that aggregated API servers trust.
pub static FRONT_PROXY_CA: Entry = Entry {
    name: "front-proxy-ca",
    base_name: "front-proxy-ca",
    description: "self-signed CA to provision identities for front proxy",
    issuer: None,
    subject: Subject::Authority("front-proxy-ca"),
};
/// The API server's identity towards aggregated API servers.
pub static FRONT_PROXY_CLIENT: Entry = Entry {
    name: "front-proxy-client",
    base_name: "front-proxy-client",
    description: "certificate for the front proxy client",
    issuer: Some(&FRONT_PROXY_CA),
    subject: Subject::Client("front-proxy-client"),
};
/// Stacked etcd's CA.
pub static ETCD_CA: Entry = Entry {
    name: "etcd-ca",
    base_name: "etcd/ca",
    description: "self-signed CA to provision identities for etcd",
    issuer: None,
    subject: Subject::Authority("etcd-ca"),
};
/// An etcd member's identity towards clients.
pub static ETCD_SERVER: Entry = Entry {
    name: "etcd-server",
    base_name: "etcd/server",
    description: "certificate for serving etcd",
    issuer: Some(&ETCD_CA),
    subject: Subject::EtcdServer,
};
/// An etcd member's identity towards the others.
pub static ETCD_PEER: Entry = Entry {
    name: "etcd-peer",
    base_name: "etcd/peer",
    description: "certificate for etcd nodes to communicate with each other",
    issuer: Some(&ETCD_CA),
    subject: Subject::EtcdPeer,
};
/// The identity with which tools on the host reach etcd.
pub static ETCD_HEALTHCHECK_CLIENT: Entry = Entry {
    name: "etcd-healthcheck-client",
    base_name: "etcd/healthcheck-client",
    description: "certificate for liveness probes to healthcheck etcd",
    issuer: Some(&ETCD_CA),
    subject: Subject::Client("kube-etcd-healthcheck-client"),
};
/// The API server's identity towards etcd.
pub static API_SERVER_ETCD_CLIENT: Entry = Entry {
    name: "apiserver-etcd-client",
    base_name: "apiserver-etcd-client",
    description: "certificate the apiserver uses to access etcd",
    issuer: Some(&ETCD_CA),
    subject: Subject::Client("kube-apiserver-etcd-client"),
};

/// Every entry in the order of kubeadm's phases, each CA ahead of its leaves.
pub static ALL: [&Entry; 10] = [
    &CA,
    &API_SERVER,
    &API_SERVER_KUBELET_CLIENT,
    &FRONT_PROXY_CA,
    &FRONT_PROXY_CLIENT,
    &ETCD_CA,
    &ETCD_SERVER,
    &ETCD_PEER,
    &ETCD_HEALTHCHECK_CLIENT,
    &API_SERVER_ETCD_CLIENT,
];

/// The entries that this cluster has: with an external etcd, none of etcd's.
pub fn for_cluster(cluster: &ClusterConfiguration) -> impl Iterator<Item = &'static Entry> {
    ALL.into_iter().filter(|entry| entry.applies_to(cluster))
}

/// The algorithm of this cluster's new keys.
pub fn key_algorithm(cluster: &ClusterConfiguration) -> KeyAlgorithm {
    match cluster.key_algorithm() {
        EncryptionAlgorithm::Rsa2048 => KeyAlgorithm::Rsa2048,
        EncryptionAlgorithm::Rsa3072 => KeyAlgorithm::Rsa3072,
        EncryptionAlgorithm::Rsa4096 => KeyAlgorithm::Rsa4096,
        EncryptionAlgorithm::EcdsaP256 => KeyAlgorithm::EcdsaP256,
        EncryptionAlgorithm::EcdsaP384 => KeyAlgorithm::EcdsaP384,
    }
}

impl Entry {
    /// Whether this cluster has it.
    pub fn applies_to(&self, cluster: &ClusterConfiguration) -> bool {
        cluster.etcd.local().is_some() || *self.issuer.unwrap_or(self) != ETCD_CA
    }

    /// The certificate's path.
    pub fn cert_path(&self, cluster: &ClusterConfiguration) -> String {
        paths::join(&cluster.certificates_dir, &format!("{}.crt", self.base_name))
    }

    /// The key's path.
    pub fn key_path(&self, cluster: &ClusterConfiguration) -> String {
        paths::join(&cluster.certificates_dir, &format!("{}.key", self.base_name))
    }

    /// How long a new one is valid.
    pub fn lifetime(&self, cluster: &ClusterConfiguration) -> std::time::Duration {
        match self.issuer {
            Some(_) => cluster.certificate_validity_period.as_std(),
            None => cluster.ca_certificate_validity_period.as_std(),
        }
    }

    /// What it says on this node: DNS names sorted, addresses in kubeadm's order, neither repeated.
    pub fn spec(&self, cluster: &ClusterConfiguration, node: &Node) -> Result<CertSpec> {
        let local_etcd = || cluster.etcd.local().ok_or(Error::ExternalEtcd);
        match self.subject {
            Subject::Authority(name) => Ok(with_names(name, Vec::new(), [name.to_owned()], [], &[])),
            Subject::Client(name) => Ok(client(name, None)),
            Subject::KubeletClient => {
                let is_bound = Release::binds_kubelet_client(&cluster.kubernetes_version);
                Ok(client(KUBELET_CLIENT_USER, (!is_bound).then_some(CLUSTER_ADMINS_GROUP)))
            }
            Subject::ApiServer => api_server(cluster, node),
            Subject::EtcdServer => local_etcd().and_then(|etcd| etcd_member(node, &etcd.server_cert_sans)),
            Subject::EtcdPeer => local_etcd().and_then(|etcd| etcd_member(node, &etcd.peer_cert_sans)),
        }
    }
}

pub(crate) fn client(name: &str, group: Option<&str>) -> CertSpec {
    CertSpec {
        common_name: name.to_owned(),
        organizations: group.map(str::to_owned).into_iter().collect(),
        usages: vec![Usage::ClientAuth],
        ..CertSpec::default()
    }
}

fn api_server(cluster: &ClusterConfiguration, node: &Node) -> Result<CertSpec> {
    let names = [
        node.name.clone(),
        "kubernetes".to_owned(),
        "kubernetes.default".to_owned(),
        "kubernetes.default.svc".to_owned(),
        format!("kubernetes.default.svc.{}", cluster.networking.dns_domain),
    ];
    let addresses = [cluster.api_service_ip(), node.api_endpoint()?.advertise_address];
    let endpoint = cluster.control_plane_endpoint.iter().map(|endpoint| endpoint.host().to_owned());
    let extra: Vec<String> = endpoint.chain(cluster.api_server.cert_sans.iter().cloned()).collect();
    Ok(with_names("kube-apiserver", vec![Usage::ServerAuth], names, addresses, &extra))
}

fn etcd_member(node: &Node, extra: &[String]) -> Result<CertSpec> {
    let names = [node.name.clone(), "localhost".to_owned()];
    let addresses = [node.api_endpoint()?.advertise_address, Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    // The serving certificate is a client's too: etcd's gateway dials etcd with it.
    Ok(with_names(&node.name, vec![Usage::ServerAuth, Usage::ClientAuth], names, addresses, extra))
}

fn with_names(
    common_name: &str,
    usages: Vec<Usage>,
    names: impl IntoIterator<Item = String>,
    addresses: impl IntoIterator<Item = IpAddr>,
    extra: &[String],
) -> CertSpec {
    let mut names = BTreeSet::from_iter(names);
    let mut addresses = Vec::from_iter(addresses);
    for name in extra {
        match name.parse::<IpAddr>() {
            Ok(address) => addresses.push(address.to_canonical()),
            Err(_) => drop(names.insert(name.clone())),
        }
    }
    let mut seen = HashSet::new();
    addresses.retain(|address| seen.insert(*address));
    CertSpec {
        common_name: common_name.to_owned(),
        organizations: Vec::new(),
        dns_names: names.into_iter().collect(),
        ip_addresses: addresses,
        usages,
    }
}
