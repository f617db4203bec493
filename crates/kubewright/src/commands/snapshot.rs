//! `etcd snapshot`.

use std::{path::Path, time::Duration};

use clap::{Arg, ArgMatches, Command};
use config::Kind::Init;
use ops::{Failure, Report, Result, etcd::Seat, snapshot};
use workflow::{
    Program,
    restore::{self, Tool},
};

use crate::{
    documents::{self, Fields},
    flags::{self, Given},
    phases,
    terminal::Terminal,
};

const NEW_HOST: Fields = &[
    ("apiserver-advertise-address", Init, "localAPIEndpoint.advertiseAddress"),
    ("cri-socket", Init, "nodeRegistration.criSocket"),
    ("ignore-preflight-errors", Init, "nodeRegistration.ignorePreflightErrors"),
    ("node-name", Init, "nodeRegistration.name"),
];

pub fn command() -> Command {
    let file = Arg::new("file").value_name("FILE").required(true);
    let about = "Write one file with etcd's data, the PKI, the configuration and the files that it refers to";
    let save = flags::command("save", about, &[]).args([
        file.clone().help("Where to write it, with mode 0600"),
        flags::switch("etcd-only", "Save only this host's etcd member, in etcd's own format"),
    ]);
    let text = |flag, value, help| Arg::new(flag).long(flag).value_name(value).help(help);
    let names = [vec!["dry-run"], NEW_HOST.iter().map(|field| field.0).collect()].concat();
    let restore = flags::command("restore", "Bring the cluster back from a snapshot, on this host", &names).args([
        file.help("A file from 'etcd snapshot save', or from etcdctl"),
        flags::switch("yes", "Do not ask for confirmation").short('y'),
        text("etcd-image", "IMAGE", "An image with etcdutl or etcdctl [default: etcd's own]"),
        text("etcd-binary", "FILE", "An etcdutl on this host, in place of an image").conflicts_with("etcd-image"),
    ]);
    phases::group("snapshot", "Back the cluster up, and restore it").subcommands([save, restore])
}

pub async fn run(matches: &ArgMatches) -> Result {
    let (_, given) = phases::chosen(matches);
    let file = Path::new(given.text("file").ok_or_else(|| Failure::new("the file's name is empty"))?);
    if matches.subcommand_name() == Some("save") {
        return save(file, given).await;
    }
    let text = |flag| given.text(flag).map(str::to_owned);
    let tool = text("etcd-binary").map_or_else(|| Tool::Image(text("etcd-image")), Tool::Binary);
    let options = restore::Options { tool, yes: given.switch("yes"), dry_run: given.switch("dry-run") };
    let run = documents::start(Program::Kubewright, documents::load(given, NEW_HOST)?, None, given)?;
    restore::run(run, file, options).await
}

async fn save(file: &Path, given: Given<'_>) -> Result {
    let report = Terminal::default();
    let _lock = workflow::lock_host(&report)?;
    let busy = report.busy("Saving a snapshot");
    if given.switch("etcd-only") {
        let seat = Seat::on_this_host()?.ok_or_else(|| Failure::new("this host runs no etcd member"))?;
        snapshot::save_etcd(&seat, file).await?;
    } else {
        ops::etcd::Reach::from_this_host()?;
        // Not the user's own kubeconfig, which may be for another cluster than this host's.
        let api = ops::admin::connect(render::paths::ADMIN_CONF, Duration::from_secs(3)).await.ok();
        let stored = snapshot::configuration(api.as_ref()).await;
        let stored = stored.map_err(|failure| failure.line("--etcd-only saves the database without it"))?;
        snapshot::save(file, stored, &report).await?;
    }
    drop(busy);
    report.say(&format!("[snapshot] Saved and verified {}. It holds the cluster's secrets", file.display()));
    Ok(())
}
