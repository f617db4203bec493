//! `etcd`.

use clap::{ArgMatches, Command};
use cluster::etcd::Health;
use node::Result;
use serde_json::{Value, json};
use workflow::etcd_members::Listing;

use crate::{
    flags,
    output::{self, Format, table},
    phases,
};

pub fn command() -> Command {
    let members = output::attach(flags::command("members", "Show etcd's members, with their size and health", &[]));
    let defrag = flags::command("defrag", "Compact and defragment each member in turn, and end a NOSPACE alarm", &[]);
    phases::group("etcd", "Look after the cluster's etcd, from a control plane").subcommands([
        members,
        defrag,
        super::snapshot::command(),
    ])
}

pub async fn run(matches: &ArgMatches) -> Result {
    if let Some(snapshot) = matches.subcommand_matches("snapshot") {
        return Box::pin(super::snapshot::run(snapshot)).await;
    } else if matches.subcommand_name() == Some("defrag") {
        return workflow::defrag::run(&crate::terminal::Terminal::default()).await;
    }
    let format = Format::of(phases::chosen(matches).1)?;
    let listing = workflow::etcd_members::list().await?;
    let rows = || listing.members.iter().map(|health| row(&listing, health));
    let objects: Vec<_> = listing.members.iter().map(|health| object(&listing, health)).collect();
    let text = || table(["NAME", "ID", "ROLE", "PEER URL", "VERSION", "SIZE", "HEALTH"], rows());
    format.print(&[json!({"members": objects})], text)
}

fn row(listing: &Listing, health: &Health) -> [String; 7] {
    let member = &health.member;
    let role = match (member.learner, health.leads()) {
        (true, _) => "learner",
        (_, true) => "leader",
        _ => "voter",
    };
    [
        if member.name.is_empty() { "<unstarted>".to_owned() } else { member.name.clone() },
        format!("{:x}", member.id),
        role.to_owned(),
        member.peer_urls.join(","),
        health.status.as_ref().map_or("<unknown>".to_owned(), |status| status.version.clone()),
        health.status.as_ref().map_or("<unknown>".to_owned(), |status| features::maintenance::mebibytes(status.size)),
        listing.problem(health).map_or("healthy".to_owned(), |why| format!("unhealthy: {why}")),
    ]
}

fn object(listing: &Listing, health: &Health) -> Value {
    let raised = listing.alarms.iter().flatten().filter(|(id, _)| *id == health.member.id).map(|(_, alarm)| alarm);
    let (member, status) = (&health.member, health.status.as_ref().ok());
    json!({
        "name": member.name,
        "id": format!("{:x}", member.id),
        "peerURLs": member.peer_urls,
        "clientURLs": member.client_urls,
        "learner": member.learner,
        "leader": health.leads(),
        "healthy": listing.problem(health).is_none(),
        "problem": listing.problem(health),
        "alarms": raised.collect::<Vec<_>>(),
        "version": status.map(|status| &status.version),
        "databaseBytes": status.map(|status| status.size),
        "databaseBytesInUse": status.map(|status| status.in_use),
    })
}
