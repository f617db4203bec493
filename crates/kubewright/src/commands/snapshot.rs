//! `etcd snapshot`.

use std::time::Duration;

use clap::{Arg, ArgAction, ArgMatches, Command};
use config::{Kind::Init, Timeouts};
use features::snapshot::{
    self, Output, Prepared,
    fetch::{Fetched, Spool, fetch},
    place::{Entry, Place},
    schedule::DIR,
};
use node::{Failure, Report, Result, etcd::LocalEtcdMember};
use workflow::{
    Program,
    restore::{self, Tool},
};

use crate::{
    documents::{self, Fields},
    flags::{self, Given},
    output::{self, Format},
    phases,
    terminal::{Terminal, print},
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
        file.clone().help("A file, which gets mode 0600, s3://BUCKET/NAME, or - for standard output"),
        Arg::new("recipient")
            .long("recipient")
            .value_name("KEY")
            .action(ArgAction::Append)
            .help("An age public key to encrypt to [default: for S3, the cluster's snapshots.recipients]"),
        flags::switch("allow-unencrypted", "Write to S3 even with no recipient"),
        flags::switch("etcd-only", "Save only this host's etcd member, in etcd's own format"),
    ]);
    let text = |flag, value, help| Arg::new(flag).long(flag).value_name(value).help(help);
    let source = "A file or S3 URL of a snapshot, kubewright's or etcd's; or a directory or S3 prefix, for its newest";
    let verify = flags::command("verify", "Read a snapshot to its end, and check it", &["identity"])
        .arg(file.clone().help(source));
    let place =
        Arg::new("file").value_name("PLACE").help(format!("A directory, or s3://BUCKET/PREFIX [default: {DIR}]"));
    let list = output::attach(flags::command("list", "List the snapshots in a place", &[])).arg(place);
    let names = [vec!["dry-run", "identity"], NEW_HOST.iter().map(|field| field.0).collect()].concat();
    let restore = flags::command("restore", "Bring the cluster back from a snapshot, on this host", &names).args([
        file.help(source),
        flags::switch("yes", "Do not ask for confirmation").short('y'),
        flags::switch(
            "allow-other-keys",
            "Go on even if this host's keys do not fit the snapshot's Secrets and tokens",
        ),
        flags::switch("validate", "Run the checks and make the new data, but replace nothing").hide(true),
        text("etcd-image", "IMAGE", "An image with etcdutl or etcdctl [default: etcd's own]"),
        text("etcd-binary", "FILE", "An etcdutl on this host, in place of an image").conflicts_with("etcd-image"),
    ]);
    phases::group("snapshot", "Back the cluster up, and restore it").subcommands([save, list, verify, restore])
}

pub async fn run(matches: &ArgMatches) -> Result {
    let (_, given) = phases::chosen(matches);
    if matches.subcommand_name() == Some("list") {
        return list(given.text("file").unwrap_or(DIR), Format::of(given)?).await;
    }
    let file = given.text("file").ok_or_else(|| Failure::new("the file's name is empty"))?;
    if matches.subcommand_name() == Some("save") {
        return Box::pin(save(file, given)).await;
    } else if matches.subcommand_name() == Some("verify") {
        let Fetched { name, snapshot, .. } = fetch(file, given.text("identity")).await?;
        return print(&format!("{name} is whole. It was taken at {:.0}\n", snapshot.created()));
    }
    let text = |flag| given.text(flag).map(str::to_owned);
    let tool = text("etcd-binary").map_or_else(|| Tool::Image(text("etcd-image")), Tool::Binary);
    let [yes, dry_run, validate, allow_other_keys] =
        ["yes", "dry-run", "validate", "allow-other-keys"].map(|flag| given.switch(flag));
    let options = restore::Options { tool, identity: text("identity"), yes, dry_run, validate, allow_other_keys };
    let run = documents::start(Program::Kubewright, documents::load(given, NEW_HOST)?, None, given)?;
    restore::run(run, file, options).await
}

async fn save(file: &str, given: Given<'_>) -> Result {
    let remote = file.rsplit_once('/').filter(|_| Place::is_remote(file));
    let remote =
        remote.map(|(place, name)| Ok::<_, Failure>((Place::open(place)?, name, Spool::new()?))).transpose()?;
    let (mut recipients, agent) = (given.list("recipient"), features::agent::Settings::load());
    if remote.as_ref().is_some_and(|(_, name, _)| name.is_empty()) {
        return Err(Failure::new("the URL has to end in a file name, such as cluster.tar.age"));
    } else if remote.is_none() {
        Output::check_name(file)?;
    } else if recipients.is_empty() {
        recipients.extend(agent.iter().flat_map(|settings| settings.extras.snapshots.recipients.clone()));
        if recipients.is_empty() && !given.switch("allow-unencrypted") {
            return Err(Failure::new("a snapshot holds the cluster's keys, and would leave this host unencrypted")
                .line("give --recipient, or --allow-unencrypted"));
        }
    }
    node::etcd::EtcdConnection::from_this_host()?;
    // Opening a pipe waits for its reader, so it comes before the lock.
    let output = remote.as_ref().map_or_else(|| Output::named(file), |(.., spool)| spool.output(file))?;
    let output = output.encrypted_to(&recipients)?;
    let (name, report) =
        (output.name(), if output.path().is_some() { Terminal::default() } else { Terminal::for_data() });
    let (lock, mut complete) = (workflow::lock_host(&report)?, Ok(()));
    let busy = report.busy("Saving a snapshot");
    if given.switch("etcd-only") {
        let local_member =
            LocalEtcdMember::on_this_host()?.ok_or_else(|| Failure::new("this host runs no etcd member"))?;
        snapshot::write_etcd(&local_member, output).await?;
    } else {
        // Where the agent knows the configuration, an API that is down is not worth waiting for.
        let patience =
            if agent.is_some() { Duration::from_secs(3) } else { Timeouts::default().kubernetes_api_call.as_std() };
        // Not the user's own kubeconfig, which may be for another cluster than this host's.
        let api = node::admin::connect(render::paths::ADMIN_CONF, patience).await.ok();
        let stored = snapshot::configuration(api.as_ref()).await;
        let stored = stored.map_err(|failure| failure.line("--etcd-only saves the database without it"))?;
        complete = Prepared::new(stored, &report).await?.save(output).await?;
    }
    drop(lock);
    if let Some((place, name, spool)) = remote {
        place.put(name, &spool.path()).await?;
    }
    drop(busy);
    complete?;
    report.say(&format!("[snapshot] Saved and verified {name}. It holds the cluster's secrets"));
    Ok(())
}

async fn list(place: &str, format: Format) -> Result {
    let entries = Place::open(place)?.list().await?;
    let size = |entry: &Entry| features::maintenance::mebibytes(entry.bytes.try_into().unwrap_or(i64::MAX));
    let rows = entries.iter().map(|entry| [entry.name.clone(), size(entry), format!("{:.0}", entry.modified)]);
    format.print(&[serde_json::json!({"snapshots": entries})], || output::table(["NAME", "SIZE", "WRITTEN"], rows))
}
