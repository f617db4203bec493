//! `node`.

use std::collections::BTreeSet;

use clap::{Arg, ArgAction, ArgMatches, Command};
use config::Timeouts;
use features::serving::{
    Name,
    ledger::{self, Entry, Origin, Record},
};
use node::{Failure, Result};
use serde_json::json;
use workflow::node_remove;

use crate::{
    flags::{self, Given},
    output::{Format, table},
    phases,
    terminal::Terminal,
};

pub fn command() -> Command {
    let name = Arg::new("name").value_name("NAME");
    let about = "Retire a host that is gone for good: its etcd member, its Node and our records of it";
    let remove = flags::command("remove", about, &["allow-quorum-loss", "kubeconfig", "yes"])
        .arg(name.clone().required(true).help("The node's name, or an etcd member's id"));

    let about = "Show or change which names and addresses each node may have a serving certificate for";
    let change = |flag| Arg::new(flag).long(flag).requires("name");
    let set = change("set").value_name("ADDRESSES").action(ArgAction::Append).value_delimiter(',');
    let addresses = flags::command("addresses", about, &["kubeconfig", "output"]).args([
        name.help("The node's name [default: every node]"),
        set.help("Declare that the node, which need not have joined yet, owns just these names and addresses"),
        change("forget").action(ArgAction::SetTrue).conflicts_with("set").help("Remove the node's entry"),
    ]);
    phases::group("node", "Manage other nodes, from a control plane").subcommands([addresses, remove])
}

pub async fn run(matches: &ArgMatches) -> Result {
    let (_, given) = phases::chosen(matches);
    if given.text("name").is_none() && given.0.contains_id("name") {
        return Err(Failure::new("the node's name is empty"));
    }
    match (matches.subcommand_name(), given.text("name")) {
        (Some("remove"), Some(name)) => {
            let (allow_quorum_loss, yes) = (given.switch("allow-quorum-loss"), given.switch("yes"));
            let options = node_remove::Options { kubeconfig: given.text("kubeconfig"), allow_quorum_loss, yes };
            node_remove::run(name, options, &Terminal::default()).await
        }
        (_, name) => addresses(name, given).await,
    }
}

async fn addresses(name: Option<&str>, given: Given<'_>) -> Result {
    let format = Format::of(given)?;
    let declared = given.list("set").iter().map(|text| text.parse()).collect::<Result<BTreeSet<Name>, _>>()?;
    if declared.is_empty() && given.0.contains_id("set") {
        return Err(Failure::new("--set names no address").line("--forget removes an entry"));
    }
    let api = node::admin::connect(&given.kubeconfig(), Timeouts::default().kubernetes_api_call.as_std()).await?;
    let no_entry = |name| Failure::new(format!("the ledger has no entry for {name:?}"));
    match name {
        Some(name) if given.switch("forget") => {
            return ledger::forget(&api, name).await?.then_some(()).ok_or_else(|| no_entry(name));
        }
        Some(name) if !declared.is_empty() => ledger::declare(&api, name, declared).await?,
        _ => {}
    }
    let mut entries = Record::fetch(&api).await?.ledger.entries().clone();
    entries.retain(|node, _| name.is_none_or(|name| name == node));
    if let (Some(name), true) = (name, entries.is_empty()) {
        return Err(no_entry(name));
    }
    format.print(&[json!({"nodes": entries})], || table(["NODE", "ORIGIN", "ADDRESSES"], entries.iter().map(row)))
}

fn row((node, entry): (&String, &Entry)) -> [String; 3] {
    let origin = if entry.origin == Origin::Pinned { "pinned" } else { "declared" };
    [node.clone(), origin.to_owned(), Name::join(&entry.addresses)]
}
