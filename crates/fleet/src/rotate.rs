//! `fleet rotate`: `rotate` on whichever node is next, until the rotation has ended.

use node::{Failure, Result};
use workflow::rotate::{Options, Progress, Stage};

use crate::{
    Console, Spec,
    console::list,
    hosts::{Access, Host, Hosts, Session, Transport, each},
    plan::other_clusters,
    protocol::Request,
    retire::{confirm, untouched},
};

/// Begins, aborts or goes on with a rotation. Interrupted, it goes on when run again.
pub async fn run(spec: &Spec, options: Options, transport: &impl Transport, console: &dyn Console) -> Result<Progress> {
    let access = if options.dry_run { Access::Look } else { Access::Change };
    let hosts = &Hosts::open(spec, &spec.fleet.hosts, transport, console, access).await?;
    let strangers = other_clusters(hosts);
    let (Some((_, first)), true) = (hosts.control_planes().next(), strangers.is_empty()) else {
        return Err(untouched("the hosts that answer are not one cluster with a control plane")
            .lines(strangers)
            .lines(hosts.failures()));
    };
    hosts.failures().for_each(|line| console.warn(&format!("warning: {line}")));
    let planned = ask(first, Options { dry_run: true, ..options.clone() }).await?;
    if planned.stage != Stage::Done {
        console.say(&format!("To replace: {}", list(planned.keys.iter().map(|key| key.name()))));
        planned.consequences.iter().for_each(|line| console.say(line));
    }
    if options.dry_run {
        return Ok(planned);
    } else if planned.stage == Stage::Prepare {
        confirm(console, options.yes, "Replace these keys?").await?;
    }
    let progress = rounds(spec, hosts, first, options, console).await?;
    console.say(match (planned.stage, progress.aborted) {
        (Stage::Done, _) if !planned.aborted || !progress.aborted => &progress.description,
        (_, true) => "The cluster has its old keys",
        _ => "The keys are replaced",
    });
    Ok(progress)
}

/// Runs `rotate` with `options` on the control plane `first`, and then on the other nodes in turn.
pub(crate) async fn rounds<S: Session>(
    spec: &Spec,
    hosts: &Hosts<'_, S>,
    first: &Host<'_, S>,
    options: Options,
    console: &dyn Console,
) -> Result<Progress> {
    let (mut progress, mut shown) = (ask(first, options).await?, String::new());
    let batch = spec.fleet.rollout.batch(spec.fleet.hosts.iter().filter(|host| !host.is_control_plane()).count());
    while progress.stage != Stage::Done {
        if std::mem::replace(&mut shown, progress.description.clone()) != progress.description {
            console.say(&shown);
        }
        let next =
            Vec::from_iter(hosts.reached.iter().filter(|host| progress.next.iter().any(|name| name == host.name())));
        let control_plane = next.iter().copied().find(|host| host.spec.is_control_plane());
        for workers in next.chunks(batch).filter(|_| control_plane.is_none()) {
            let done = each(workers, batch, async |host| ask(host, Options::default()).await).await;
            done.into_iter().try_for_each(|result| result.map(drop))?;
        }
        let after = ask(control_plane.unwrap_or(first), Options::default()).await?;
        if after == progress {
            return Err(Failure::new(format!("the rotation waits for {}", list(&after.next)))
                .lines(hosts.failures())
                .line("bring those nodes back, or take them out with 'fleet remove', and run the command again"));
        }
        progress = after;
    }
    Ok(progress)
}

async fn ask<S: Session>(host: &Host<'_, S>, options: Options) -> Result<Progress> {
    host.get(Request::Rotate(options)).await.map_err(|failure| host.blame(failure))
}
