//! Which checks kubeadm runs where. `init` runs [`ControlPlane`] and [`Node`]; `join` runs [`Join`] and [`Node`], and
//! [`ControlPlane`] too if it makes one. Both first run [`Check::IsPrivilegedUser`] alone.

use std::net::IpAddr;
use std::path::Path;

use super::Check;
use crate::net::Family;

const KUBELET_PORT: u16 = 10250;
const CONTROLLER_MANAGER_PORT: u16 = 10257;
const SCHEDULER_PORT: u16 = 10259;
const ETCD_PORTS: [u16; 2] = [2379, 2380];

/// What the checks of every node need to know.
#[derive(Debug, Clone)]
pub struct Node<'a> {
    /// The node's name.
    pub name: &'a str,
    /// The container runtime's endpoint.
    pub cri_endpoint: &'a str,
    /// The first minor version of the kubelet that does not start on cgroup v1.
    pub cgroup_v1_fails_from: u64,
}

/// The address at which each component's ports are checked. With none, they are checked at all addresses.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is a component")]
pub struct Listeners {
    pub api_server: Option<IpAddr>,
    pub controller_manager: Option<IpAddr>,
    pub scheduler: Option<IpAddr>,
    pub etcd: Option<IpAddr>,
}

/// What the checks of a control plane need to know.
#[derive(Debug, Clone)]
pub struct ControlPlane<'a> {
    /// The API server's address.
    pub advertise_address: IpAddr,
    /// The API server's port.
    pub bind_port: u16,
    /// Where the components will listen.
    pub listeners: Listeners,
    /// The service and pod subnets, each as its address and prefix length.
    pub subnets: Vec<(IpAddr, u8)>,
    /// The directory of static pods.
    pub manifests_dir: &'a Path,
    /// Where etcd runs.
    pub etcd: Etcd<'a>,
}

/// Where a control plane's etcd runs.
#[derive(Debug, Clone)]
pub enum Etcd<'a> {
    /// On this host.
    Local {
        /// Its data directory.
        data_dir: &'a Path,
    },
    /// Elsewhere.
    External {
        /// The CA, certificate and key files that must be here already: none if `join` is about to download them.
        client_files: Vec<&'a Path>,
    },
}

/// What the checks of a joining node need to know.
#[derive(Debug, Clone)]
pub struct Join<'a> {
    /// The directory of kubeconfigs.
    pub kubernetes_dir: &'a Path,
    /// Where a worker will write the cluster's CA. `None` on a control plane, which may have been given it.
    pub ca_cert_path: Option<&'a Path>,
    /// The host of token discovery's endpoint, without its port.
    pub discovery_host: Option<&'a str>,
}

impl Node<'_> {
    /// The checks of every node.
    pub fn checks(&self) -> Vec<Check> {
        vec![
            Check::Cri(self.cri_endpoint.into()),
            Check::Swap,
            Check::FileExisting("losetup"),
            Check::FileExisting("mount"),
            Check::FileExisting("cp"),
            Check::SystemVerification { cgroup_v1_fails_from: self.cgroup_v1_fails_from },
            Check::Hostname(self.name.into()),
            Check::ServiceKubelet,
            Check::Port(KUBELET_PORT, None),
        ]
    }
}

impl ControlPlane<'_> {
    /// The checks of a control plane, besides those of every node.
    pub fn checks(&self) -> Vec<Check> {
        let mut checks = vec![Check::NumCpu(2), Check::Mem(1700), Check::Firewalld(vec![self.bind_port, KUBELET_PORT])];
        checks.extend([
            Check::Port(self.bind_port, self.listeners.api_server),
            Check::Port(SCHEDULER_PORT, self.listeners.scheduler),
            Check::Port(CONTROLLER_MANAGER_PORT, self.listeners.controller_manager),
        ]);
        let manifests = ["kube-apiserver.yaml", "kube-controller-manager.yaml", "kube-scheduler.yaml", "etcd.yaml"];
        checks.extend(manifests.map(|name| Check::FileAvailable(self.manifests_dir.join(name))));
        checks.push(Check::HttpProxy(self.advertise_address.to_string()));
        checks.push(Check::forwarding(Family::of(self.advertise_address)));
        for &(address, length) in &self.subnets {
            checks.extend([Check::HttpProxyCidr(address, length), Check::forwarding(Family::of(address))]);
        }
        match &self.etcd {
            Etcd::Local { data_dir } => {
                checks.extend(ETCD_PORTS.map(|port| Check::Port(port, self.listeners.etcd)));
                checks.push(Check::DirAvailable(data_dir.into()));
            }
            Etcd::External { client_files } => {
                checks.extend(client_files.iter().map(|path| Check::ExternalEtcdClientCertificates(path.into())));
            }
        }
        checks
    }
}

impl Join<'_> {
    /// The checks of a joining node, besides those of every node.
    pub fn checks(&self) -> Vec<Check> {
        let kubeconfigs = ["kubelet.conf", "bootstrap-kubelet.conf"];
        let mut checks = Vec::from(kubeconfigs.map(|name| Check::FileAvailable(self.kubernetes_dir.join(name))));
        checks.extend(self.ca_cert_path.map(|path| Check::FileAvailable(path.into())));
        if let Some(host) = self.discovery_host {
            checks.push(Check::HttpProxy(host.into()));
            checks.extend(host.parse().ok().map(|address| Check::forwarding(Family::of(address))));
        }
        checks
    }
}
