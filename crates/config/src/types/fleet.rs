//! The hosts of a cluster, and how `fleet` reaches and changes them.

use std::{collections::BTreeMap, net::IpAddr};

use serde::Deserialize;

use super::Taint;
use crate::{Duration, text::words};

/// A `Fleet` document. Its paths are as written: a relative one starts at the file.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Fleet {
    /// How hosts are reached, unless a host says otherwise.
    #[serde(default)]
    pub ssh: Ssh,
    /// At least one control plane, and any workers.
    pub hosts: Vec<FleetHost>,
    /// Files to send to hosts.
    #[serde(default)]
    pub files: Vec<FleetFile>,
    /// Files of API objects to apply.
    #[serde(default)]
    pub manifests: Vec<String>,
    /// How nodes are taken out of service.
    pub rollout: Rollout,
    /// A directory of programs and images. With one, nothing is downloaded.
    pub bundle: Option<String>,
}

/// Options of `ssh`. What is left out comes from the user's SSH configuration.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ssh {
    /// Root, or a user whom `sudo` asks for no password.
    pub user: Option<String>,
    /// The server's port.
    pub port: Option<u16>,
    /// The private key.
    pub identity_file: Option<String>,
}

/// One host.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct FleetHost {
    /// What `ssh` is given: a name, an address or an alias.
    pub address: String,
    /// What it is to be.
    pub role: Role,
    /// Its Node's name, if not the host name.
    pub name: Option<String>,
    /// The address at which other nodes reach it, or one of each family with a comma between.
    #[serde(rename = "nodeIP")]
    pub node_ip: Option<String>,
    /// Labels of its Node.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    /// Taints of its Node. With none written, a control plane has the usual one.
    pub taints: Option<Vec<Taint>>,
    /// Replaces the fleet's options, one by one.
    #[serde(default)]
    pub ssh: Ssh,
}

words! {
    /// What a host is to be.
    Role {
        ControlPlane = "control-plane",
        Worker = "worker",
    }
}

/// A file to send.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct FleetFile {
    /// Where it is read.
    pub from: String,
    /// Its absolute path on the hosts.
    pub to: String,
    /// Which hosts get it. With none written, the control planes do.
    pub roles: Option<Vec<Role>>,
    /// Its mode in octal, where it is new.
    pub mode: String,
}

/// How nodes are taken out of service.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    max_unavailable: String,
    /// How long one node's pods may take to leave.
    pub drain_timeout: Duration,
    /// How long a node may take to become Ready.
    pub ready_timeout: Duration,
    /// Whether a drain deletes pods that have no controller, and after its timeout those that a budget protects.
    #[serde(default)]
    pub force: bool,
}

impl Rollout {
    /// How many of `workers` change at once. A percentage is rounded down, but never to none.
    pub fn batch(&self, workers: usize) -> usize {
        let number: usize = self.max_unavailable.trim_end_matches('%').parse().unwrap_or(1);
        if self.max_unavailable.ends_with('%') { workers.saturating_mul(number) / 100 } else { number }.max(1)
    }
}

impl FleetHost {
    /// A host of which only the address and the role are known. Fails if `ssh` must not be given that address.
    pub fn at(address: &str, role: Role) -> Result<Self, String> {
        // A port is how `fleet` tells hosts with one address apart.
        let bare = address.rsplit_once(':').filter(|(host, _)| !host.contains(':'));
        let ssh = Ssh { port: bare.and_then(|(_, port)| port.parse().ok()), ..Ssh::default() };
        let address =
            crate::checks::ssh_address(bare.filter(|_| ssh.port.is_some()).map_or(address, |(host, _)| host))?;
        Ok(Self { address, role, name: None, node_ip: None, labels: BTreeMap::new(), taints: None, ssh })
    }

    /// The addresses of `nodeIP`.
    pub fn node_ips(&self) -> Vec<IpAddr> {
        self.node_ip.iter().flat_map(|text| text.split(',')).filter_map(|text| text.parse().ok()).collect()
    }

    /// Whether it is to be a control plane.
    pub fn is_control_plane(&self) -> bool {
        self.role == Role::ControlPlane
    }
}
