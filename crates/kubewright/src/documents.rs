//! From `--config` and flags to a configuration.

pub mod this_cluster;

use std::rc::Rc;

use config::{Documents, HostFacts, Kind, yaml};
use node::{Failure, Report, Result};
use serde_json::{Value, json};
use this_cluster::Source;
use workflow::{Program, Run};

use crate::{
    flags::{Given, parse_bool},
    terminal::{Terminal, caution},
};

/// Flags that stand for fields: the flag, the document, and the field's path in it.
pub type Fields<'a> = &'a [(&'static str, Kind, &'a str)];

/// The flags that stand for a field and may still be given with `--config`. The others are refused, as in kubeadm.
const WITH_CONFIG: [&str; 5] = ["dry-run", "force", "ignore-preflight-errors", "node-name", "skip-phases"];

/// As [`load_mixed`], for the commands in which kubeadm refuses most flags beside `--config`.
pub fn load(given: Given, fields: Fields) -> Result<Documents> {
    let clashes = |name: &&str| fields.iter().any(|field| field.0 == *name) && !WITH_CONFIG.contains(name);
    let mixed: Vec<_> = given.names().filter(clashes).collect();
    if let Some(file) = given.text("config").filter(|_| !mixed.is_empty()) {
        let failure = Failure::new(format!("can not mix '--config' with arguments [{}]", mixed.join(" ")));
        return Err(failure.line(format!("write those settings in {file}")));
    }
    load_mixed(given, fields)
}

/// Reads `--config`, if it was given, and lays the flags of `fields` over it.
pub fn load_mixed(given: Given, fields: Fields) -> Result<Documents> {
    with_flags(given.text("config").map(read).transpose()?.unwrap_or_default(), given, fields)
}

/// Lays the flags of `fields` over `documents`.
pub fn with_flags(mut documents: Documents, given: Given, fields: Fields) -> Result<Documents> {
    for &(flag, kind, path) in fields {
        let value = match (flag, given.value(flag)) {
            // Skip --control-plane: `join` sets that mapping after the flags for its fields are applied.
            (_, None) | ("control-plane", _) => continue,
            ("feature-gates", _) => feature_gates(&given.list(flag))?,
            _ if flag.ends_with("-extra-args") => extra_args(flag, &given.list(flag))?,
            ("ignore-preflight-errors" | "apiserver-cert-extra-sans", Some(Value::Array(more))) => {
                let written = documents.get(kind, path).and_then(Value::as_array).cloned();
                [written.unwrap_or_default(), more].concat().into()
            }
            (_, Some(value)) => value,
        };
        documents.set(kind, path, value, &format!("--{flag}"));
    }
    Ok(documents)
}

/// On a control plane with no `--config`, returns the cluster's configuration with the flags applied. Otherwise returns
/// `loaded`. With `issues` (certificates and kubeconfigs), this host's files are an acceptable fallback.
pub async fn or_this_cluster(
    loaded: Documents,
    given: Given<'_>,
    fields: Fields<'_>,
    issues: bool,
) -> Result<Documents> {
    if given.text("config").is_some() {
        return Ok(loaded);
    }
    let Some((documents, source)) = this_cluster::find_with_node(given.text("kubeconfig")).await else {
        return Ok(loaded);
    };
    match source {
        Source::Stored(_) => Terminal::default().warn("[config] Using the configuration that is stored in the cluster"),
        Source::Agent(_, why) => caution(why.line("using the agent's copy of the cluster's configuration")),
        Source::Files(_) if !issues => return Ok(loaded),
        Source::Files(why) => caution(why.line(
            "without the cluster's configuration, its certSANs and validity periods are unknown; if it sets any, pass --config",
        )),
    }
    with_flags(documents, given, fields)
}

/// Reads a configuration file.
pub fn read(file: &str) -> Result<Documents> {
    Ok(Documents::parse(file, &host::files::read_limited(file, yaml::MAX_BYTES as u64)?)?)
}

/// The host's facts, for a command that has no use for a container runtime and so must not mind there being two.
pub fn facts(documents: &Documents) -> Result<HostFacts> {
    node::facts::for_config(documents, Kind::Cluster)
}

/// The first control plane that `init` would make of this host, without its patches.
pub fn control_plane(init: &config::InitConfiguration) -> render::Node {
    render::Node::new(&init.node_registration, Some(init.local_api_endpoint), Default::default(), Default::default())
}

/// Prints what is doubtful in a configuration.
pub fn warn(documents: &Documents) {
    documents.warnings().iter().for_each(caution);
}

/// Starts a workflow's run. With `-o json`, standard output is left to the result.
pub fn start(program: Program, documents: Documents, phase: Option<String>, given: Given) -> Result<Run> {
    let terminal = match given.text("output") {
        None | Some("text") => Terminal::default(),
        Some("json") => Terminal::for_data(),
        Some(other) => return Err(Failure::new(format!("--output: {other:?} is neither text nor json"))),
    };
    warn(&documents);
    Ok(Run { program, documents, phase, report: Rc::new(terminal) })
}

fn extra_args(flag: &str, pairs: &[String]) -> Result<Value> {
    let argument = |pair: &String| match pair.split_once('=') {
        Some((name, value)) => Ok(json!({"name": name.trim(), "value": value.trim()})),
        None => Err(Failure::new(format!("--{flag}: {pair:?} is not NAME=VALUE"))),
    };
    pairs.iter().map(argument).collect()
}

fn feature_gates(pairs: &[String]) -> Result<Value> {
    let gate = |pair: &String| {
        let parsed =
            pair.split_once('=').and_then(|(name, on)| Some((name.trim().to_owned(), parse_bool(on.trim()).ok()?)));
        parsed.ok_or_else(|| Failure::new(format!("--feature-gates: {pair:?} is not NAME=true or NAME=false")))
    };
    pairs.iter().map(gate).collect()
}
