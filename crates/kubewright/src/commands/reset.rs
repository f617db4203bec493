//! `reset`.

use clap::{ArgMatches, Command};
use config::Kind::Reset;
use node::Result;
use workflow::{Program, reset};

use crate::{
    documents::{self, Fields},
    flags, phases,
};

const FIELDS: Fields = &[
    ("cert-dir", Reset, "certificatesDir"),
    ("cleanup-tmp-dir", Reset, "cleanupTmpDir"),
    ("cri-socket", Reset, "criSocket"),
    ("dry-run", Reset, "dryRun"),
    ("force", Reset, "force"),
    ("ignore-preflight-errors", Reset, "ignorePreflightErrors"),
    ("skip-phases", Reset, "skipPhases"),
];

pub fn command() -> Command {
    let mut names = vec!["allow-quorum-loss", "config", "kubeconfig"];
    names.extend(FIELDS.iter().map(|field| field.0));
    let command = flags::command("reset", "Take this host out of its cluster, and delete its keys and data", &names);
    let help = "Also delete the snapshots and old etcd data on this host, even if they are a cluster's last copy";
    phases::attach(command.arg(flags::switch("delete-backups", help)), &reset::phases(), |phase| phase)
}

pub async fn run(program: Program, matches: &ArgMatches) -> Result {
    let (phase, given) = phases::chosen(matches);
    let kubeconfig = given.text("kubeconfig").map(str::to_owned);
    let (allow_quorum_loss, delete_backups) = (given.switch("allow-quorum-loss"), given.switch("delete-backups"));
    let options = reset::Options { kubeconfig, allow_quorum_loss, delete_backups };
    reset::run(documents::start(program, documents::load(given, FIELDS)?, phase, given)?, options).await
}
