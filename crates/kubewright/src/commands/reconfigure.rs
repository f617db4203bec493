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
    .arg(flags::switch(
        "discard-edits",
        "Remove this node's hand edits of manifests and of the kubelet's configuration",
    ))
    .arg(flags::switch("import-edits", "Move this control plane's hand-added flags and volumes into the configuration"))
}

pub async fn run(program: Program, matches: &ArgMatches) -> Result {
    let given = flags::Given(matches);
    let options = reconfigure::Options {
        has_file: given.text("config").is_some(),
        discard_edits: given.switch("discard-edits"),
        import_edits: given.switch("import-edits"),
        dry_run: given.switch("dry-run"),
        ignored: given.list("ignore-preflight-errors"),
        kubeconfig: given.text("kubeconfig").map(str::to_owned),
        patches: given.text("patches").map(|directory| config::Patches { directory: directory.to_owned() }),
        yes: given.switch("yes"),
    };
    if options.discard_edits && options.import_edits {
        return Err(node::Failure::new("--discard-edits and --import-edits cannot be used together"));
    }
    reconfigure::run(documents::start(program, documents::load(given, &[])?, None, given)?, options).await
}
