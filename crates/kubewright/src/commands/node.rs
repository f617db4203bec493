//! `node`.

use std::{collections::BTreeSet, net::IpAddr};

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use config::Timeouts;
use features::serving::{
    Name,
    ledger::{self, Entry, Origin, Record},
};
use node::{Failure, Result};
use serde_json::json;
use workflow::{Program, address, node_remove, status::Status};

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
    let addresses = flags::command("addresses", about, &["output"]).args([
        flags::users_kubeconfig(),
        name.help("The node's name [default: every node]"),
        set.help("Declare that the node, which need not have joined yet, owns just these names and addresses"),
        change("forget").action(ArgAction::SetTrue).conflicts_with("set").help("Remove the node's entry"),
    ]);
    let status =
        flags::command("status", "Show what this node is, and how it differs from its desired state", &["output"]);
    let about = "Repair this node after its host has got another address, with the API down too";
    let change_address = flags::command("change-address", about, &["dry-run", "yes"]).args([
        Arg::new("address")
            .value_name("ADDRESS")
            .value_parser(value_parser!(IpAddr))
            .help("[default: that of the default route]"),
        Arg::new("moved")
            .long("moved")
            .value_name("OLD=NEW")
            .action(ArgAction::Append)
            .value_parser(parse_move)
            .help("Another control plane has moved: the endpoint, or an etcd member that moves at the same time"),
    ]);
    let serve = Command::new("serve").about("Answer a fleet command, which starts this over SSH").hide(true);
    phases::group("node", "Show this node, or manage others from a control plane").subcommands([
        addresses,
        change_address,
        remove,
        status,
        serve,
    ])
}

pub async fn run(matches: &ArgMatches) -> Result {
    let (_, given) = phases::chosen(matches);
    if matches.subcommand_name() == Some("serve") {
        return Box::pin(fleet::serve::run()).await;
    } else if matches.subcommand_name() == Some("change-address") {
        let (address, moved) = (given.0.get_one("address").copied(), given.0.get_many("moved").into_iter().flatten());
        let options = address::Options {
            address,
            moved: moved.copied().collect(),
            dry_run: given.switch("dry-run"),
            yes: given.switch("yes"),
        };
        let run = crate::documents::start(Program::Kubewright, Default::default(), None, given)?;
        return Box::pin(address::run(run, options)).await;
    } else if matches.subcommand_name() == Some("status") {
        let (format, status) = (Format::of(given)?, workflow::status::run(&Terminal::for_data()).await?);
        return format.print(&[&status], || describe(&status));
    } else if given.text("name").is_none() && given.0.contains_id("name") {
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

fn parse_move(text: &str) -> Result<(IpAddr, IpAddr), &'static str> {
    let parsed = text.split_once('=').and_then(|(old, new)| Some((old.trim().parse().ok()?, new.trim().parse().ok()?)));
    parsed.ok_or("it must be two IP addresses, as OLD=NEW")
}

fn describe(status: &Status) -> String {
    let role =
        status.control_plane_version.as_ref().map_or("worker".to_owned(), |version| format!("control plane {version}"));
    let state = match (status.interrupted, status.up_to_date) {
        (true, _) => "a change was interrupted",
        (_, true) => "up to date",
        _ => "not up to date",
    };
    let mut text = format!("{}: {role}, {state} (desired state from: {})\n", status.node_name, status.desired_from);
    for service in &status.services {
        text += &format!("  {}: {}\n", service.name, if service.running { "running" } else { "not running" });
        for (label, found) in service.differences().into_iter().chain([("hand edits", service.hand_edits.as_slice())]) {
            text.extend((!found.is_empty()).then(|| format!("    {label}: {}\n", found.join(", "))));
        }
    }
    text
}

fn row((node, entry): (&String, &Entry)) -> [String; 3] {
    let origin = if entry.origin == Origin::Pinned { "pinned" } else { "declared" };
    [node.clone(), origin.to_owned(), Name::join(&entry.addresses)]
}
