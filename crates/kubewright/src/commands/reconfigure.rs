//! `reconfigure`.

use clap::{ArgMatches, Command};
use node::Result;
use workflow::{Program, reconfigure};

use crate::{documents, flags};

pub fn command() -> Command {
    let about = "Change the cluster's configuration to that of --config, or bring this node to the stored one";
    flags::command(
        "reconfigure",
        about,
        &["config", "dry-run", "ignore-preflight-errors", "kubeconfig", "patches", "yes"],
    )
}

pub async fn run(program: Program, matches: &ArgMatches) -> Result {
    let given = flags::Given(matches);
    let options = reconfigure::Options {
        has_file: given.text("config").is_some(),
        dry_run: given.switch("dry-run"),
        ignored: given.list("ignore-preflight-errors"),
        kubeconfig: given.text("kubeconfig").map(str::to_owned),
        patches: given.text("patches").map(|folder| config::Patches { directory: folder.to_owned() }),
        yes: given.switch("yes"),
    };
    reconfigure::run(documents::start(program, documents::load(given, &[])?, None, given)?, options).await
}
