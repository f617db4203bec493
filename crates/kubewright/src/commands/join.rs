//! `join`.

use clap::{Arg, ArgMatches, Command};
use config::{Documents, Kind::Join};
use node::{Failure, Report, Result};
use serde_json::json;
use workflow::{Program, join};

use crate::{
    documents::{self, Fields},
    flags::{self, Given},
    output::Format,
    phases,
    terminal::Terminal,
};

const ENDPOINT: &str = "api-server-endpoint";

/// Where two flags give one field, the later wins.
const FIELDS: Fields = &[
    ("control-plane", Join, "controlPlane"),
    ("apiserver-advertise-address", Join, "controlPlane.localAPIEndpoint.advertiseAddress"),
    ("apiserver-bind-port", Join, "controlPlane.localAPIEndpoint.bindPort"),
    ("certificate-key", Join, "controlPlane.certificateKey"),
    ("cri-socket", Join, "nodeRegistration.criSocket"),
    ("discovery-file", Join, "discovery.file.kubeConfigPath"),
    ("token", Join, "discovery.tlsBootstrapToken"),
    ("tls-bootstrap-token", Join, "discovery.tlsBootstrapToken"),
    ("discovery-token", Join, "discovery.bootstrapToken.token"),
    ("discovery-token-ca-cert-hash", Join, "discovery.bootstrapToken.caCertHashes"),
    ("discovery-token-unsafe-skip-ca-verification", Join, "discovery.bootstrapToken.unsafeSkipCAVerification"),
    ("dry-run", Join, "dryRun"),
    ("ignore-preflight-errors", Join, "nodeRegistration.ignorePreflightErrors"),
    ("node-name", Join, "nodeRegistration.name"),
    ("patches", Join, "patches.directory"),
    ("skip-phases", Join, "skipPhases"),
];

pub fn command() -> Command {
    let mut names = vec!["config", "output"];
    names.extend(FIELDS.iter().map(|field| field.0));
    let with_endpoint = |command: Command| {
        command.arg(Arg::new(ENDPOINT).value_name("HOST:PORT").help("The API server to ask, for discovery by token"))
    };
    let command = with_endpoint(flags::command("join", "Add this host to a cluster", &names));
    phases::attach(command, &join::phases(), with_endpoint)
}

pub async fn run(program: Program, matches: &ArgMatches) -> Result {
    let (phase, given) = phases::chosen(matches);
    let mut documents = documents::load(given, FIELDS)?;
    if given.text("config").is_none() {
        settle_role(&mut documents, given)?;
        settle_discovery(&mut documents, given);
    } else if let Some(endpoint) = given.text(ENDPOINT) {
        documents.set(Join, "discovery.bootstrapToken.apiServerEndpoint", endpoint, ENDPOINT);
    }
    let outcome = join::run(documents::start(program, documents, phase, given)?).await?;
    Format::of(given)?.print(&[outcome], String::new)
}

/// A node is a control plane if its configuration has a `controlPlane`, however empty.
fn settle_role(documents: &mut Documents, given: Given) -> Result {
    let role = match documents.get(Join, "controlPlane").filter(|settings| settings.is_object()).cloned() {
        Some(_) if given.switch("control-plane") => return Ok(()),
        None if given.switch("control-plane") => json!({}),
        Some(_) if given.text("certificate-key").is_some() => {
            return Err(
                Failure::new("--certificate-key is for a control plane").line("add --control-plane, or leave it out")
            );
        }
        // Scripts that work with kubeadm give these to workers too.
        Some(_) => {
            Terminal::default().warn(
                "warning: --apiserver-advertise-address and --apiserver-bind-port mean nothing without --control-plane",
            );
            json!(null)
        }
        None => json!(null),
    };
    documents.set(Join, "controlPlane", role, "--control-plane");
    Ok(())
}

/// `--token` is also the discovery token, unless there is another way to discover.
fn settle_discovery(documents: &mut Documents, given: Given) {
    if let Some(endpoint) = given.text(ENDPOINT) {
        documents.set(Join, "discovery.bootstrapToken.apiServerEndpoint", endpoint, ENDPOINT);
    }
    if let (Some(token), None, None) =
        (given.text("token"), given.text("discovery-token"), given.text("discovery-file"))
    {
        documents.set(Join, "discovery.bootstrapToken.token", token, "--token");
    }
}
