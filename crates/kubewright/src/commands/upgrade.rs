//! `upgrade`.

use std::rc::Rc;

use clap::{Arg, ArgMatches, Command};
use config::{Documents, Kind};
use node::Result;
use serde_json::json;
use workflow::{
    Program, Run,
    upgrade::{self, ComponentVersion, UpgradePlan},
};

use crate::{
    documents,
    flags::{self, Given},
    output::{self, Format, table},
    phases,
    terminal::{Terminal, print},
};

const VERSION: &str = "version";
const CONTEXT: &str = "context-lines";

/// Each flag that stands for a field of the command's own part of the UpgradeConfiguration.
const FIELDS: [(&str, &str); 10] = [
    ("allow-experimental-upgrades", "allowExperimentalUpgrades"),
    ("allow-release-candidate-upgrades", "allowRCUpgrades"),
    ("certificate-renewal", "certificateRenewal"),
    ("dry-run", "dryRun"),
    ("etcd-upgrade", "etcdUpgrade"),
    ("force", "forceUpgrade"),
    ("ignore-preflight-errors", "ignorePreflightErrors"),
    ("patches", "patches.directory"),
    ("print-config", "printConfig"),
    ("skip-phases", "skipPhases"),
];

pub fn command() -> Command {
    let versioned = |command: Command| command.arg(Arg::new(VERSION).help("The version to move to, such as v1.34.3"));
    let with = |name, about, own: &[&[&str]]| {
        flags::command(name, about, &[&["config", "kubeconfig"], &*own.concat()].concat())
    };
    let checks: &[&str] = &["etcd-upgrade", "ignore-preflight-errors"];
    let choice: &[&str] = &["allow-experimental-upgrades", "allow-release-candidate-upgrades", "print-config"];
    let change: &[&str] = &["certificate-renewal", "dry-run", "patches", "skip-phases"];
    let apply = with("apply", "Upgrade the first control plane", &[checks, choice, change, &["force", "yes"]]);
    let node = with("node", "Upgrade any other node to the cluster's version", &[checks, change]);
    let plan = with("plan", "Show what an upgrade would move from and to", &[checks, choice]);
    let context = Arg::new(CONTEXT).long(CONTEXT).short('c').value_name("LINES").value_parser(clap::value_parser!(u16));
    let diff = with("diff", "Show how an upgrade would change this node's static pods", &[]);
    phases::group("upgrade", "Move the cluster to a newer version, one node at a time").subcommands([
        versioned(output::attach(plan)),
        versioned(diff.arg(context.help("How many lines to show around each change [default: 3]"))),
        phases::attach(versioned(apply), &upgrade::phases(upgrade::Command::Apply), versioned),
        phases::attach(node, &upgrade::phases(upgrade::Command::Node), |phase| phase),
    ])
}

pub async fn run(program: Program, matches: &ArgMatches) -> Result {
    let Some((name, matches)) = matches.subcommand() else { return Ok(()) };
    let (phase, given) = phases::chosen(matches);
    let format = Format::of(given)?;
    let is_result = name == "diff" || !matches!(format, Format::Text);
    let report = Rc::new(if is_result { Terminal::for_data() } else { Terminal::default() });
    let run = Run { program, documents: load(name, given)?, phase, report };
    let options =
        upgrade::Options { kubeconfig: given.text("kubeconfig").map(str::to_owned), yes: given.switch("yes") };
    match name {
        "apply" => upgrade::run(run, upgrade::Command::Apply, options).await,
        "node" => upgrade::run(run, upgrade::Command::Node, options).await,
        "diff" => {
            print(&upgrade::diff(run, options, matches.get_one::<u16>(CONTEXT).map(|lines| usize::from(*lines))).await?)
        }
        _ => show(program, &format, &upgrade::plan(run, options).await?),
    }
}

fn load(command: &str, given: Given) -> Result<Documents> {
    let paths = FIELDS.map(|(_, field)| format!("{command}.{field}"));
    let fields: Vec<_> =
        FIELDS.iter().zip(&paths).map(|((flag, _), path)| (*flag, Kind::Upgrade, path.as_str())).collect();
    let mut documents = documents::load_mixed(given, &fields)?;
    if let Some(version) = given.text(VERSION) {
        documents.set(Kind::Upgrade, &format!("{command}.kubernetesVersion"), version, "the version");
    }
    documents::warn(&documents);
    Ok(documents)
}

fn show(program: Program, format: &Format, UpgradePlan { current, target, components }: &UpgradePlan) -> Result {
    let description = format!("version in the v{}.{} series", current.major(), current.minor());
    let description = if target.minor() == current.minor() { description } else { "stable version".to_owned() };
    let upgrades = (!components.is_empty()).then(|| json!({"description": description, "components": components}));
    let config = |kind: Kind| {
        let (group, version) = kind.api_version().split_once('/').unwrap_or_default();
        json!({"group": group, "currentVersion": version, "preferredVersion": version, "manualUpgradeRequired": false})
    };
    let object = json!({
        "kind": "UpgradePlan",
        "apiVersion": output::API_VERSION,
        "availableUpgrades": upgrades.into_iter().collect::<Vec<_>>(),
        "configVersions": [config(Kind::KubeProxy), config(Kind::Kubelet)],
    });
    let rows = |kubelets: bool| {
        let chosen = components.iter().filter(|row| (row.name == "kubelet") == kubelets);
        let cells = |row: &ComponentVersion| {
            [row.name, &row.node_name, &row.current_version, &row.new_version].map(str::to_owned)
        };
        table(["COMPONENT", "NODE", "CURRENT", "TARGET"], chosen.map(cells))
    };
    format.print(&[object], || {
        if components.is_empty() {
            return format!("\nThe cluster is up to date with {target}.\n");
        }
        format!(
            "\nComponents that must be upgraded manually after you have upgraded the control plane with \
             '{program} upgrade apply':\n{}\nUpgrade to the latest {description}:\n\n{}\n\
             You can now apply the upgrade by executing the following command:\n\n\t{program} upgrade apply {target}\n",
            rows(true),
            rows(false)
        )
    })
}
