//! `etcd`.

use clap::{ArgMatches, Command};
use cluster::etcd::Health;
use ops::Result;
use serde_json::{Value, json};

use crate::{
    flags,
    output::{self, Format, table},
    phases,
};

pub fn command() -> Command {
    let members = output::attach(flags::command("members", "Show etcd's members and their health", &[]));
    phases::group("etcd", "Look after the cluster's etcd, from a control plane")
        .subcommands([members, super::snapshot::command()])
}

pub async fn run(matches: &ArgMatches) -> Result {
    if let Some(snapshot) = matches.subcommand_matches("snapshot") {
        return super::snapshot::run(snapshot).await;
    }
    let format = Format::of(phases::chosen(matches).1)?;
    let members = workflow::etcd_members::list().await?;
    let text = || table(["NAME", "ID", "ROLE", "PEER URL", "VERSION", "HEALTH"], members.iter().map(row));
    format.print(&[json!({"members": members.iter().map(object).collect::<Vec<_>>()})], text)
}

fn problem(health: &Health) -> Option<String> {
    match &health.status {
        Ok(status) => (status.leader == 0).then(|| "it has no leader".to_owned()),
        Err(why) => Some(why.clone()),
    }
}

fn row(health: &Health) -> [String; 6] {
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
        problem(health).map_or("healthy".to_owned(), |why| format!("unhealthy: {why}")),
    ]
}

fn object(health: &Health) -> Value {
    let (member, status) = (&health.member, health.status.as_ref().ok());
    json!({
        "name": member.name,
        "id": format!("{:x}", member.id),
        "peerURLs": member.peer_urls,
        "clientURLs": member.client_urls,
        "learner": member.learner,
        "leader": health.leads(),
        "healthy": problem(health).is_none(),
        "problem": problem(health),
        "version": status.map(|status| &status.version),
        "databaseBytes": status.map(|status| status.size),
    })
}
