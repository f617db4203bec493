//! `etcd snapshot`.

use std::{path::Path, time::Duration};

use clap::{Arg, ArgMatches, Command};
use config::{Kind::Init, Timeouts};
use features::snapshot::{self, Output, Prepared};
use node::{Failure, Report, Result, etcd::LocalEtcdMember};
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
        file.clone().help("Where to write it, with mode 0600, or - for standard output"),
        flags::switch("etcd-only", "Save only this host's etcd member, in etcd's own format"),
    ]);
    let text = |flag, value, help| Arg::new(flag).long(flag).value_name(value).help(help);
    let names = [vec!["dry-run"], NEW_HOST.iter().map(|field| field.0).collect()].concat();
    let restore = flags::command("restore", "Bring the cluster back from a snapshot, on this host", &names).args([
        file.help("A file from 'etcd snapshot save', or from etcdctl"),
        flags::switch("yes", "Do not ask for confirmation").short('y'),
        flags::switch(
            "allow-other-keys",
            "Go on even if this host's keys do not fit the snapshot's Secrets and tokens",
        ),
        text("etcd-image", "IMAGE", "An image with etcdutl or etcdctl [default: etcd's own]"),
        text("etcd-binary", "FILE", "An etcdutl on this host, in place of an image").conflicts_with("etcd-image"),
    ]);
    phases::group("snapshot", "Back the cluster up, and restore it").subcommands([save, restore])
}

pub async fn run(matches: &ArgMatches) -> Result {
    let (_, given) = phases::chosen(matches);
    let file = given.text("file").ok_or_else(|| Failure::new("the file's name is empty"))?;
    if matches.subcommand_name() == Some("save") {
        return save(file, given).await;
    }
    let text = |flag| given.text(flag).map(str::to_owned);
    let tool = text("etcd-binary").map_or_else(|| Tool::Image(text("etcd-image")), Tool::Binary);
    let [yes, dry_run, allow_other_keys] = ["yes", "dry-run", "allow-other-keys"].map(|flag| given.switch(flag));
    let options = restore::Options { tool, yes, dry_run, allow_other_keys };
    let run = documents::start(Program::Kubewright, documents::load(given, NEW_HOST)?, None, given)?;
    restore::run(run, Path::new(file), options).await
}

async fn save(file: &str, given: Given<'_>) -> Result {
    Output::check_name(file)?;
    node::etcd::EtcdConnection::from_this_host()?;
    // Opening a pipe waits for its reader, so it comes before the lock.
    let output = Output::named(file)?;
    let (name, report) =
        (output.name(), if output.path().is_some() { Terminal::default() } else { Terminal::for_data() });
    let _lock = workflow::lock_host(&report)?;
    let busy = report.busy("Saving a snapshot");
    if given.switch("etcd-only") {
        let local_member =
            LocalEtcdMember::on_this_host()?.ok_or_else(|| Failure::new("this host runs no etcd member"))?;
        snapshot::write_etcd(&local_member, output).await?;
    } else {
        // Where the agent knows the configuration, an API that is down is not worth waiting for.
        let has_agent = features::agent::Settings::load().is_ok();
        let patience =
            if has_agent { Duration::from_secs(3) } else { Timeouts::default().kubernetes_api_call.as_std() };
        // Not the user's own kubeconfig, which may be for another cluster than this host's.
        let api = node::admin::connect(render::paths::ADMIN_CONF, patience).await.ok();
        let stored = snapshot::configuration(api.as_ref()).await;
        let stored = stored.map_err(|failure| failure.line("--etcd-only saves the database without it"))?;
        Prepared::new(stored, &report).await?.save(output).await??;
    }
    drop(busy);
    report.say(&format!("[snapshot] Saved and verified {name}. It holds the cluster's secrets"));
    Ok(())
}
