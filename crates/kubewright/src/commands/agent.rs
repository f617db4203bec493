//! `agent`.

use clap::{ArgMatches, Command};
use node::Result;
use workflow::Program;

use crate::{documents, flags};

pub fn command() -> Command {
    let about = "Put the agent on this control plane, such as one that kubeadm made, and turn its extras on";
    Command::new("agent")
        .about("Approve kubelets' serving certificates and renew this host's, as the agent's unit does")
        .subcommand(flags::command("install", about, &["config", "kubeconfig"]))
}

pub async fn run(matches: &ArgMatches) -> Result {
    let Some(given) = matches.subcommand().map(|(_, install)| flags::Given(install)) else {
        return features::daemon::run().await;
    };
    let run = documents::start(Program::Kubewright, documents::load(given, &[])?, None, given)?;
    // Not the user's own kubeconfig, which may be for another cluster than this host's.
    workflow::agent_install::run(run, given.text("kubeconfig").unwrap_or(render::paths::ADMIN_CONF)).await
}
