//! `fleet`.

use std::path::Path;

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use features::snapshot::fetch::fetch;
use fleet::{
    Console, Spec, Ssh, apply,
    bundle::{self, Arch},
    inspect::{self, HostDiagnosis, HostStatus, Status},
    retire, starter,
};
use node::{Failure, Result};
use serde_json::json;

use crate::{
    documents,
    flags::{self, Given},
    output::{self, Format, table},
    phases,
    terminal::{HostLines, print},
};

pub fn command() -> Command {
    let leaf = |name, about, own: &[&str]| {
        let command = flags::command(name, about, &[&["config"], own].concat());
        command.mut_arg("config", |config| {
            config.required(true).help("A file with a Fleet, and the cluster's other documents")
        })
    };
    let option = |name, value, help| Arg::new(name).long(name).value_name(value).help(help);
    let init = flags::command("init", "Print a first file, for a list of hosts or for a running cluster", &[]).args([
        Arg::new("hosts").value_name("[USER@]HOST").action(ArgAction::Append).help("The hosts, control planes first"),
        option("control-planes", "N", "How many are control planes [default: 3 of three hosts or more, else 1]")
            .value_parser(value_parser!(u8).range(1..)),
        option("kubeconfig", "FILE", "Describe this running cluster").conflicts_with_all(["hosts", "control-planes"]),
    ]);
    let bundle = leaf("bundle", "Download the programs and images for hosts that have no network", &[]).args([
        Arg::new("directory").value_name("DIR").help("Where to put them [default: the file's bundle]"),
        option("arch", "ARCHS", "amd64, arm64 or both [default: this machine's]")
            .value_parser(value_parser!(Arch))
            .value_delimiter(',')
            .action(ArgAction::Append),
        option("from", "VERSION", "Also get the releases that an upgrade from this one passes through"),
    ]);
    let host = Arg::new("host").value_name("HOST").required(true).help("Its address, or its Node's name");
    let snapshot = Arg::new("snapshot").value_name("SNAPSHOT").required(true);
    let snapshot = snapshot.help("A file or an S3 URL; or a directory or S3 prefix, for its newest");
    phases::group("fleet", "Run a whole cluster from one file, over SSH").subcommands([
        init,
        output::attach(leaf("apply", "Make the cluster match the file", &["dry-run", "yes"])),
        output::attach(leaf("status", "Show each host, and whether the cluster matches the file", &[])),
        leaf("kubeconfig", "Print the administrator's kubeconfig", &[]),
        output::attach(leaf("doctor", "Run doctor on every host", &[])).arg(super::doctor::profile()),
        super::rotate::arguments(leaf("rotate", "Replace a CA or a key on every host", &["dry-run", "yes"])),
        leaf("remove", "Take one host out of the cluster, even a dead one", &["yes"]).arg(host),
        leaf("reset", "Delete the cluster from every host", &["yes"]),
        leaf("restore", "Rebuild the cluster from a snapshot, on its old hosts or on new ones", &["identity", "yes"])
            .arg(snapshot),
        bundle,
    ])
}

pub async fn run(matches: &ArgMatches) -> Result {
    let (name, given) = (matches.subcommand_name().unwrap_or_default(), phases::chosen(matches).1);
    if name == "init" {
        return print(&first_file(given).await?);
    }
    let (file, format) = (given.required("config")?, Format::of(given)?);
    let documents = documents::read(file)?;
    let spec = &Spec::new(documents.clone(), Path::new(file).parent().unwrap_or(Path::new(".")))?;
    documents::warn(&documents);
    let (ssh, console, yes) = (&Ssh::new(spec), &HostLines::new(!matches!(format, Format::Text)), given.switch("yes"));
    match name {
        "apply" => {
            let options = apply::Options { dry_run: given.switch("dry-run"), yes };
            let outcome = Box::pin(apply::run(spec, ssh, console, options)).await?;
            format.print(&[&outcome], String::new).and(outcome.check())
        }
        "status" => {
            let status = inspect::status(spec, ssh, console).await?;
            format.print(&[&status], || describe(&status))?;
            let errors =
                status.hosts.iter().filter_map(|it| Some(format!("{}: {}", it.address.as_ref()?, it.error.as_ref()?)));
            match Vec::from_iter(errors.chain(status.problem.clone())) {
                none if none.is_empty() => Ok(()),
                lines => Err(Failure::new("not everything is as it should be").lines(lines)),
            }
        }
        "doctor" => {
            let hosts = inspect::doctor(spec, given.text("profile").is_some(), ssh, console).await?;
            let healthy = hosts.iter().all(|host| host.diagnosis["healthy"] == true);
            format.print(&[json!({"healthy": healthy, "hosts": hosts})], || hosts.iter().map(findings).collect())?;
            healthy.then_some(()).ok_or_else(|| Failure::new("some checks have failed"))
        }
        "kubeconfig" => print(&inspect::kubeconfig(spec, ssh, console).await?),
        "remove" => Box::pin(retire::remove(spec, given.text("host").unwrap_or_default(), ssh, console, yes)).await,
        "restore" => {
            let from = Box::pin(fetch(given.text("snapshot").unwrap_or_default(), given.text("identity"))).await?;
            Box::pin(fleet::restore::run(spec, &from, ssh, console, yes)).await?.check()
        }
        "rotate" => Box::pin(fleet::rotate::run(spec, super::rotate::options(given)?, ssh, console)).await.map(drop),
        "reset" => retire::reset(spec, ssh, console, yes).await,
        _ => {
            let options = bundle::Options {
                directory: given.text("directory").map(Path::new),
                architectures: given.0.get_many("arch").into_iter().flatten().copied().collect(),
                from: given.text("from").map(str::parse).transpose()?,
            };
            Box::pin(bundle::run(spec, options, console)).await.map(|()| console.say("The bundle is complete"))
        }
    }
}

async fn first_file(given: Given<'_>) -> Result<String> {
    let hosts = given.list("hosts");
    if let Some(kubeconfig) = given.text("kubeconfig") {
        return starter::from_cluster(&cluster::Access::from_file(Path::new(kubeconfig)).await?.client()?).await;
    }
    let usual = if hosts.len() < 3 { 1 } else { 3 };
    match given.0.get_one::<u8>("control-planes").map_or(usual, |count| usize::from(*count)) {
        _ if hosts.is_empty() => Err(Failure::new("name the hosts, or a running cluster with --kubeconfig")),
        count if count > hosts.len() => Err(Failure::new("--control-planes is more than there are hosts")),
        count => starter::from_hosts(&hosts, count),
    }
}

fn describe(status: &Status) -> String {
    let row = |host: &HostStatus| {
        let version = |version: &Option<config::Version>| version.as_ref().map_or("-".to_owned(), ToString::to_string);
        let flags = [(host.cordoned, ",SchedulingDisabled"), (host.error.is_some(), ",Unreachable")];
        [
            host.address.clone().unwrap_or("<not in the file>".to_owned()),
            host.name.clone().unwrap_or("<unknown>".to_owned()),
            host.role.to_string(),
            flags.iter().filter(|(is_set, _)| *is_set).fold(host.state.to_owned(), |text, (_, flag)| text + flag),
            version(&host.kubelet_version),
            version(&host.control_plane_version),
        ]
    };
    let verdict =
        if status.up_to_date { "The cluster matches the file." } else { "'fleet apply --dry-run' shows what differs." };
    format!(
        "{}\n{verdict}\n",
        table(["HOST", "NODE", "ROLE", "STATUS", "KUBELET", "API SERVER"], status.hosts.iter().map(row))
    )
}

fn findings(HostDiagnosis { host, diagnosis, error }: &HostDiagnosis) -> String {
    let healthy = if diagnosis["healthy"] == true { "healthy" } else { "not healthy" };
    let mut text = format!("{host}: {}\n", error.as_deref().unwrap_or(healthy));
    for finding in diagnosis["findings"].as_array().into_iter().flatten() {
        let [severity, check, cause, fix] =
            ["severity", "check", "cause", "fix"].map(|key| finding[key].as_str().unwrap_or_default());
        text += &format!("  [{} {check}] {cause}\n    fix: {fix}\n", severity.to_uppercase());
    }
    text
}
