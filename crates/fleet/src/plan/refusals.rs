//! Why a file must not be applied. Each reason is found before anything changes.

use std::collections::BTreeMap;

use config::Release;
use node::{Failure, Result};
use workflow::Setup;

use super::{Action, Facts, Plan, upgrade};
use crate::{
    hosts::{Hosts, Session, label},
    protocol::ClusterState,
};

pub fn judge(reasons: Vec<String>) -> Result {
    if reasons.is_empty() {
        Ok(())
    } else {
        Err(Failure::new("the file cannot be applied; nothing was changed").lines(reasons))
    }
}

/// A line for each host whose cluster is not that of the first control plane that has one.
pub fn other_clusters<S: Session>(hosts: &Hosts<S>) -> Vec<String> {
    let mut nodes = Vec::from_iter(hosts.reached.iter().filter_map(|host| Some((host, host.state.node.as_ref()?))));
    nodes.sort_by_key(|(_, node)| (!node.control_plane, node.unfinished.is_some(), node.cluster_uid.is_none()));
    let Some(((first, ours), others)) = nodes.split_first() else { return Vec::new() };
    let foreign = others.iter().filter(|(_, theirs)| {
        let other_ca = !theirs.ca_pins.is_empty() && !theirs.ca_pins.iter().any(|pin| ours.ca_pins.contains(pin));
        match ours.cluster_uid.as_ref().zip(theirs.cluster_uid.as_ref()) {
            Some((ours, theirs)) => ours != theirs,
            None => other_ca,
        }
    });
    let fix = "take it out of the file, or run 'kubewright reset' on it";
    foreign
        .map(|(host, _)| format!("{} belongs to another cluster than {}: {fix}", host.label(), first.label()))
        .collect()
}

pub fn of_hosts<S: Session>(facts: &Facts<S>) -> Vec<String> {
    let (mut reasons, mut names) = (other_clusters(facts.hosts), BTreeMap::new());
    for host in &facts.hosts.reached {
        let (own, name) = (host.label(), host.name());
        let mut refuse = |reason: String| reasons.push(format!("{own} {reason}"));
        if let Some(other) = names.insert(name, host.label()) {
            refuse(format!("and {other} would both be the Node {name}: give one another name"));
        }
        for address in host.spec.node_ips().iter().filter(|address| !host.state.addresses.contains(address)) {
            refuse(format!("does not have its nodeIP {address}"));
        }
        let remove = format!("run 'kubewright fleet remove {}' first", host.spec.address);
        match (host.member(), facts.cluster) {
            (Some(_), None) => {
                refuse("is a node, but no control plane of its cluster is in the file and answers".into())
            }
            (Some(node), _) if node.control_plane != host.spec.is_control_plane() => {
                refuse(format!("cannot become a {}: {remove}", host.spec.role));
            }
            (Some(_), _) if name != host.state.name => {
                refuse(format!("is the Node {}, not {name}: {remove}", host.state.name))
            }
            (None, Some(cluster)) => match &host.state.node {
                Some(node) if node.unfinished == Some(Setup::Init) => {
                    refuse("has begun a cluster of its own: reset it".into())
                }
                None if cluster.etcd.iter().any(|member| member.name == name) => {
                    refuse(format!("is no node, but etcd still has the member {name}: {remove}"));
                }
                _ => {}
            },
            _ => {}
        }
    }
    reasons.extend(facts.cluster.and_then(|cluster| cluster.changes.clone().err()));
    reasons
}

pub fn of_plan<S: Session>(facts: &Facts<S>, plan: &Plan) -> Vec<String> {
    let mut reasons = Vec::new();
    let touches = |test: fn(&Action) -> bool| {
        let on_control_plane = |hosts: &[usize]| hosts.iter().any(|index| facts.host(*index).spec.is_control_plane());
        plan.steps.iter().any(|step| test(&step.action) && (step.hosts.is_empty() || on_control_plane(&step.hosts)))
    };
    let (upgrades, joins) = (touches(|it| matches!(it, Action::Upgrade(..))), touches(|it| *it == Action::Join));
    let disrupts = upgrades || joins || touches(|it| matches!(it, Action::Reconfigure(_) | Action::SwitchKubelet(_)));
    for (host, failure) in facts.hosts.missing.iter().filter(|(host, _)| host.is_control_plane()) {
        let consequence = match facts.cluster {
            None => "it may have a cluster already",
            Some(_) if disrupts => "changing another control plane without it could cost etcd its quorum",
            Some(_) => continue,
        };
        reasons.push(format!("the control plane {} does not answer, and {consequence}: {failure}", label(host)));
    }
    let has_endpoint =
        facts.spec.has_endpoint() || facts.cluster.is_some_and(|it| it.configuration.control_plane_endpoint.is_some());
    if joins && !has_endpoint {
        reasons.push("a second control plane needs a controlPlaneEndpoint in the ClusterConfiguration".to_owned());
    }
    let Some(cluster) = facts.cluster else { return reasons };

    for member in cluster.etcd.iter().filter(|member| disrupts && !member.answers && !member.learner) {
        let name = &member.name;
        reasons.push(format!(
            "the etcd member {name} does not answer, so changing another control plane could cost etcd its quorum: \
             bring it back, or run 'kubewright fleet remove {name}'"
        ));
    }
    let newest = upgrade::newest(facts, cluster);
    if upgrade::release(&plan.version) < upgrade::release(&newest) {
        reasons.push(format!("the cluster is at {newest}, and cannot go back to {}", plan.version));
    } else if upgrades && Release::find(&newest).is_none() && newest.minor() + 1 < plan.version.minor() {
        reasons.push(format!("the cluster is at {newest}, and this kubewright knows only {}", Release::supported()));
    }
    for (name, _) in facts.unlisted().filter(|(_, node)| upgrades && node.control_plane) {
        reasons.push(format!("the control plane {name} is not in the file, so it would miss the upgrade"));
    }
    reasons
}

/// Why the node `name` must not be removed, if so.
pub fn removal_risk(cluster: &ClusterState, name: &str) -> Option<String> {
    let node = cluster.nodes.get(name);
    let endpoint = cluster.configuration.control_plane_endpoint.as_ref().and_then(|it| it.host().parse().ok());
    let voters = Vec::from_iter(cluster.etcd.iter().filter(|member| !member.learner));
    let others = Vec::from_iter(voters.iter().filter(|member| member.name != name));
    let answering = others.iter().filter(|member| member.answers).count();
    if node.is_some_and(|node| node.control_plane) && cluster.nodes.values().filter(|it| it.control_plane).count() == 1
    {
        Some(format!("{name} is the only control plane: 'kubewright fleet reset' ends the cluster"))
    } else if others.len() < voters.len() && answering <= others.len() / 2 {
        Some(format!("etcd would lose its quorum: only {answering} of its other {} members answer", others.len()))
    } else if endpoint.is_some_and(|endpoint| node.is_some_and(|node| node.addresses.contains(&endpoint))) {
        Some(format!("the controlPlaneEndpoint leads to {name} alone: change that first"))
    } else {
        None
    }
}
