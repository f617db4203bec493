//! `fleet remove` and `fleet reset`: taking one host, or all, out of the cluster.

use config::{FleetHost, Role};
use node::{Failure, Result};

use crate::{
    Console, Spec,
    console::list,
    hosts::{AT_ONCE, Access, Host, Hosts, Transport, each, label},
    plan::{node_of, other_clusters, removal_risk},
    protocol::Request,
};

/// Drains and resets one host, and deletes its etcd member and its Node. `which` is an address or a Node's name, and
/// need not be in the file. A host that is dead is only taken out of the cluster.
pub async fn remove(spec: &Spec, which: &str, transport: &impl Transport, console: &dyn Console, yes: bool) -> Result {
    let is_named =
        |host: &&FleetHost| host.address == which || label(host) == which || host.name.as_deref() == Some(which);
    let mut named = spec.fleet.hosts.iter().filter(is_named);
    let listed = named.next();
    if named.next().is_some() {
        return Err(untouched(format!("several hosts have the address {which}: add the port, or give the name")));
    }
    let mut hosts = Hosts::open(spec, &spec.fleet.hosts, transport, console, Access::Change).await?;
    let position = hosts.reached.iter().position(|host| listed.map_or(host.name() == which, |it| it == host.spec));
    let unlisted = FleetHost::at(which, Role::Worker).map_err(untouched)?;
    let entry = listed.unwrap_or(&unlisted);
    let position = match position {
        None if listed.is_none() => {
            // It may be a host of the file under another name, whose lock this run has.
            let mut found = Hosts::open(spec, [entry], transport, console, Access::Look).await?;
            let twin = |new: &Host<_>| hosts.reached.iter().position(|it| it.is_same_host(new));
            let position = found.reached.first().map(|new| twin(new).unwrap_or(hosts.reached.len()));
            hosts.reached.extend(found.reached.pop().filter(|_| position == Some(hosts.reached.len())));
            position
        }
        position => position,
    };
    let strangers = other_clusters(&hosts);
    if !strangers.is_empty() {
        return Err(untouched(strangers.join("\n  ")));
    }

    // The host itself goes last, as it is asked about the cluster only if it is the only control plane.
    if let Some(position) = position {
        hosts.reached[position..].rotate_left(1);
    }
    let target = hosts.reached.last().filter(|_| position.is_some());
    let survey = hosts.survey(Request::Survey { documents: None, manifests: Vec::new() }).await?;
    let (leader, cluster) =
        survey.ok_or_else(|| untouched("no host that answers is a control plane").lines(hosts.failures()))?;
    let leader = &hosts.reached[leader];
    let living = target.filter(|host| host.state.node.is_some());
    let name = match target {
        Some(host) if host.member().is_some() => &host.state.name,
        Some(host) => host.name(),
        None => node_of(entry, &cluster).map_or(which, String::as_str),
    };
    let is_known = cluster.nodes.contains_key(name) || cluster.etcd.iter().any(|member| member.name == name);
    if !is_known && living.is_none() {
        return Err(
            untouched(format!("{which} is no node of this cluster")).line("'kubewright fleet status' lists them")
        );
    } else if let Some(risk) = removal_risk(&cluster, name) {
        return Err(untouched(risk));
    } else if target.is_some_and(|host| host.is_same_host(leader)) {
        return Err(untouched("no other control plane answers").lines(hosts.failures()));
    }

    let drains = living.is_some() && cluster.nodes.get(name).is_some_and(|node| node.ready);
    console.say(&match (living, target) {
        (Some(_), _) => {
            format!("{name} will be drained, reset and deleted from the cluster. Its keys and data are lost")
        }
        (None, Some(_)) => format!("{which} is no node any more. {name} will be deleted from the cluster"),
        (None, None) => {
            format!("{which} does not answer. {name} will be deleted from the cluster, and the host is not reset")
        }
    });
    confirm(console, yes, &format!("Remove {name}?")).await?;
    if let Some(host) = living {
        if drains {
            leader.ask_for(host, Request::drain(name, &spec.fleet.rollout)).await?;
        }
        if let Err(failure) = host.ask(Request::Reset { settings: spec.settings.clone(), ends_cluster: false }).await {
            leader.ask(Request::Uncordon { node: name.to_owned() }).await.ok();
            return Err(host.blame(failure));
        }
    }
    if is_known {
        leader.ask(Request::RemoveNode { node: name.to_owned(), was_reset: living.is_some() }).await?;
    }
    let is_listed = listed.is_some() || target.is_some_and(|host| spec.fleet.hosts.contains(host.spec));
    let advice = if is_listed { ". Take it out of the file, or 'fleet apply' joins it again" } else { "" };
    console.say(&format!("Removed {name}{advice}"));
    Ok(())
}

/// Resets every host of the file: the workers, and then the control planes, the first one last.
pub async fn reset(spec: &Spec, transport: &impl Transport, console: &dyn Console, yes: bool) -> Result {
    let hosts = Hosts::open(spec, &spec.fleet.hosts, transport, console, Access::Change).await?;
    let strangers = other_clusters(&hosts);
    if !strangers.is_empty() {
        return Err(untouched(strangers.join("\n  ")));
    }
    let nodes = Vec::from_iter(hosts.reached.iter().filter(|host| host.state.node.is_some()));
    let mut failures = Vec::from_iter(hosts.failures());
    if nodes.is_empty() {
        console.say("No host that answers is a node; nothing was changed");
    } else {
        failures.iter().for_each(|failure| console.warn(&format!("warning: {failure}")));
        console.say(&format!(
            "The cluster on {} will be deleted, with all its data",
            list(nodes.iter().map(|it| it.label()))
        ));
        confirm(console, yes, "Reset these hosts?").await?;
    }
    let (control_planes, workers): (Vec<_>, Vec<_>) = nodes.iter().rev().partition(|host| host.spec.is_control_plane());
    for (group, at_once) in [(workers, AT_ONCE), (control_planes, 1)] {
        let reset = async |host: &&Host<_>| {
            let done = host.ask(Request::Reset { settings: spec.settings.clone(), ends_cluster: true }).await;
            done.inspect(|()| console.say(&format!("Reset {}", host.label()))).map_err(|it| host.blame(it).to_string())
        };
        failures.extend(each(group, at_once, reset).await.into_iter().filter_map(Result::err));
    }
    if failures.is_empty() { Ok(()) } else { Err(Failure::new("not every host was reset").lines(failures)) }
}

pub(crate) async fn confirm(console: &dyn Console, yes: bool, question: &str) -> Result {
    if yes || console.confirm(question).await {
        return Ok(());
    }
    Err(untouched("the answer was not yes").line("--yes goes on without asking"))
}

pub(crate) fn untouched(why: impl std::fmt::Display) -> Failure {
    Failure::new(why.to_string()).nothing_changed()
}
