//! `fleet restore`: the snapshot's cluster on the file's first control plane, which the other hosts then join.

use std::collections::BTreeSet;

use features::snapshot::fetch::Fetched;
use node::Result;
use pki::Certificate;
use render::certificates::CA;

use crate::{
    Console, Spec,
    apply::{self, Options, Outcome, supply},
    console::list,
    hosts::{AT_ONCE, Access, Host, Hosts, Transport, each},
    plan::{Facts, release},
    programs::Programs,
    protocol::{ClusterState, Request},
    retire::{confirm, untouched},
};

/// Rebuilds the cluster, on its old hosts or on new ones. Interrupted, it starts over when run again.
pub async fn run(
    spec: &Spec,
    from: &Fetched,
    transport: &impl Transport,
    console: &dyn Console,
    yes: bool,
) -> Result<Outcome> {
    restore_first(spec, from, transport, console, yes).await?;
    Box::pin(apply::run(spec, transport, console, Options { yes: true, dry_run: false })).await
}

async fn restore_first(
    spec: &Spec,
    from: &Fetched,
    transport: &impl Transport,
    console: &dyn Console,
    yes: bool,
) -> Result {
    let saved = from
        .snapshot
        .contents
        .as_ref()
        .ok_or_else(|| untouched(format!("{} holds etcd's database alone, and no keys", from.name)))?;
    let version = &saved.cluster.kubernetes_version;
    let ca =
        from.snapshot.files.get(&CA.cert_path(&saved.cluster)).map(|file| Certificate::chain_from_pem(&file.content));
    let mut pins = Vec::from_iter(ca.transpose()?.iter().flatten().map(|ca| ca.pin().to_string()));

    let hosts = &Hosts::open(spec, &spec.fleet.hosts, transport, console, Access::Change).await?;
    // The CA may have been replaced since, which a control plane from that time knows.
    let nodes =
        hosts.reached.iter().filter_map(Host::member).filter(|node| node.ca_pins.iter().any(|it| pins.contains(it)));
    pins = [pins.clone(), nodes.flat_map(|node| node.ca_pins.clone()).collect()].concat();
    let is_foreign =
        |host: &&Host<_>| host.member().is_some_and(|node| !node.ca_pins.iter().any(|pin| pins.contains(pin)));
    let mut control_planes = hosts.reached.iter().filter(|host| host.spec.is_control_plane());
    let (Some(first), false) = (control_planes.next(), hosts.missing.iter().any(|(host, _)| host.is_control_plane()))
    else {
        return Err(untouched("a control plane does not answer, so its etcd member cannot be stopped")
            .lines(hosts.failures())
            .line("if that host is gone for good, take it out of the file"));
    };
    if let Some(host) = hosts.reached.iter().find(is_foreign) {
        return Err(untouched(format!("{} belongs to another cluster than the snapshot", host.label())));
    } else if saved.cluster.etcd.local().is_none() {
        return Err(untouched("the snapshot is of an external etcd: restore it with etcd's own tools"));
    } else if spec.version().is_some_and(|wanted| release(&wanted) < release(version)) {
        return Err(untouched(format!(
            "the snapshot is of {version}, which is newer than the file's kubernetesVersion"
        )));
    }
    let old = Vec::from_iter(control_planes.filter(|host| host.state.node.is_some()));
    console.say(&format!(
        "{} gets the cluster as it was at {:.0}. All that was written since is lost",
        first.label(),
        saved.created
    ));
    if !old.is_empty() {
        console.say(&format!(
            "These control planes are stopped, reset and joined again: {}",
            list(old.iter().map(|it| it.label()))
        ));
    }
    console.say("The cluster is then made to match the file");
    confirm(console, yes, "Restore?").await?;

    let facts = &Facts { spec, hosts, cluster: None, programs: &Programs::of(spec) };
    let on_old = async |request: Request| {
        let ask = async |host: &&Host<_>| host.ask(request.clone()).await.map_err(|it| host.blame(it));
        each(&old, AT_ONCE, ask).await.into_iter().collect::<Result>()
    };
    let (name, address) = (&first.spec.name, first.spec.node_ips().first().copied());
    let restore =
        |validate| Request::Restore { validate, settings: spec.settings.clone(), name: name.clone(), address };
    let prepare = async {
        supply::prepare(facts, first, version).await?;
        supply::get_images(facts, first, version).await?;
        first.upload("snapshot", &from.path).await?;
        // Stopping the other members costs the cluster its quorum, so a refusal has to come first.
        if old.is_empty() { Ok(()) } else { first.ask(restore(true)).await.map(drop) }
    };
    prepare.await.map_err(|it| first.blame(it))?;
    on_old(Request::StopControlPlane).await?;
    console.say(&format!("Restoring on {}", first.label()));
    first.ask(restore(false)).await.map_err(|it| first.blame(it))?;
    on_old(Request::SetDataAside).await?;
    on_old(Request::Reset { settings: spec.settings.clone(), ends_cluster: true }).await?;

    // The snapshot has these Nodes as Ready, which would keep their hosts from joining.
    let joining = BTreeSet::from_iter(hosts.reached.iter().filter(|host| host.member().is_none()).map(Host::name));
    let cluster: ClusterState = first.get(Request::Survey { documents: None, manifests: Vec::new() }).await?;
    for (name, node) in cluster.nodes.into_iter().filter(|(name, _)| name != first.name()) {
        if node.control_plane || joining.contains(name.as_str()) {
            first.ask(Request::RemoveNode { node: name, was_reset: true }).await?;
        }
    }
    Ok(())
}
