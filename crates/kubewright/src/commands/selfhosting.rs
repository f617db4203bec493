//! `selfhosting`.

use clap::{ArgMatches, Command};
use node::Result;
use workflow::selfhosting::{self, ComponentStatus, Options, State, Status};

use crate::{
    flags,
    output::{self, Format, table},
    phases,
    terminal::Terminal,
};

pub fn command() -> Command {
    let subcommand = |name, about| flags::command(name, about, &["kubeconfig"]);
    let yes = || flags::switch("yes", "Do not ask for confirmation").short('y');
    let secrets = "Have the pods take certificates and keys from Secrets, which puts the CA's key into etcd";
    let pivot = subcommand("pivot", "Turn this host's static pods, all but etcd, into pods of DaemonSets");
    phases::group("selfhosting", "Run the control plane as DaemonSets, or go back to static pods").subcommands([
        pivot
            .args([flags::switch("store-certs-in-secrets", secrets).short('s'), yes().alias("force").short_alias('f')]),
        output::attach(subcommand("status", "Show how this host's control plane runs")),
        subcommand("revert", "Go back to static pods on this host").arg(yes()),
        subcommand("recover", "Go back to static pods on this host with no API, from its checkpoints"),
    ])
}

pub async fn run(matches: &ArgMatches) -> Result {
    let (given, report) = (phases::chosen(matches).1, &Terminal::default());
    // Not the user's own kubeconfig, which may be for another cluster than this host's.
    let kubeconfig = given.text("kubeconfig").unwrap_or(render::paths::ADMIN_CONF);
    let options = Options { kubeconfig, yes: given.switch("yes"), report };
    match matches.subcommand_name() {
        Some("pivot") => selfhosting::pivot(given.switch("store-certs-in-secrets"), options).await,
        Some("revert") => selfhosting::revert(options).await,
        Some("recover") => selfhosting::recover(kubeconfig, report).await,
        _ => {
            let (format, status) = (Format::of(given)?, selfhosting::status(kubeconfig).await?);
            format.print(&[&status], || text(&status))
        }
    }
}

fn text(status: &Status) -> String {
    let mut text = table(["COMPONENT", "STATE", "POD", "CHECKPOINT"], status.components.iter().map(row));
    for component in &status.components {
        text.extend(component.problem.iter().map(|problem| format!("\n{}: {problem}\n", component.name)));
    }
    if !status.agent_running && status.components.iter().any(|component| component.state != State::Static) {
        text += "\nThe agent is not running, so these components will not start again: run 'systemctl start kubewright-agent'\n";
    }
    let Some(nodes) = &status.nodes else {
        return text + "\nThe API does not answer, so nothing is known of other nodes\n";
    };
    let row = |(node, hosted): (&String, &Vec<&str>)| {
        [node.clone(), if hosted.is_empty() { "<none>".into() } else { hosted.join(",") }]
    };
    text + "\n" + &table(["NODE", "SELF-HOSTED"], nodes.iter().map(row))
}

fn row(component: &ComponentStatus) -> [String; 4] {
    let taken = component.checkpoint_time.map(|time| format!("{time:.0}"));
    let [pod, taken] = [component.pod.clone(), taken].map(|text| text.unwrap_or_else(|| "<none>".to_owned()));
    [component.name.to_owned(), <&str>::from(component.state).to_owned(), pod, taken]
}
