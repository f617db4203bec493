//! `render`.

use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Command};
use node::{Failure, Result};
use workflow::assets::{self, Format, Options};

use crate::{
    documents,
    flags::{self, Given},
    terminal::Terminal,
};

pub fn command() -> Command {
    let flag = |name, value, help| Arg::new(name).long(name).value_name(value).help(help);
    flags::command("render", "Write each node's files ahead, for Terraform, cloud-init or Ignition", &["config"])
        .mut_arg("config", |config| config.required(true))
        .args([
            flag("out", "DIR", "The directory to write to, which also keeps the keys and the token").required(true),
            flag("format", "FORMAT", "The form of each node's files")
                .value_parser(["tree", "cloud-config", "ignition"])
                .default_value("tree"),
            flag("workers", "NAMES", "Workers to name [default: one set for all, each named after its host]")
                .action(ArgAction::Append)
                .value_delimiter(','),
            flag("ca-dir", "DIR", "A directory of CAs to use, laid out as /etc/kubernetes/pki [default: new ones]"),
            flags::switch(
                "embed-keys",
                "Put the CAs' keys into the control plane's user data, which pods can often read",
            ),
        ])
}

pub async fn run(matches: &ArgMatches) -> Result {
    let given = Given(matches);
    let required = |name| given.text(name).ok_or_else(|| Failure::new(format!("--{name} must not be empty")));
    required("config")?;
    let options = Options {
        out: required("out")?.into(),
        format: match given.text("format") {
            Some("cloud-config") => Format::CloudConfig,
            Some("ignition") => Format::Ignition,
            _ => Format::Tree,
        },
        workers: given.list("workers"),
        ca_dir: given.text("ca-dir").map(PathBuf::from),
        embed_keys: given.switch("embed-keys"),
    };
    let documents = documents::load(given, &[])?;
    documents::warn(&documents);
    assets::run(&documents, &options, &Terminal::default())
}
