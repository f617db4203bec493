//! `render`: every node's files, made ahead for a provisioner.
//!
//! It runs anywhere and as anyone, so it asks nothing of this machine but the files that it is given and the time.

mod directory;
mod plan;
mod secrets;

use std::path::PathBuf;

use config::Documents;
use directory::{Directory, Output};
use node::{Report, Result};
use plan::Plan;
use render::assets::{BootstrapCredentials, Set};

/// The flags of `render`.
pub struct Options {
    /// `--out`.
    pub out: PathBuf,
    /// `--format`.
    pub format: Format,
    /// `--workers`. With none, one set serves every worker.
    pub workers: Vec<String>,
    /// `--ca-dir`.
    pub ca_dir: Option<PathBuf>,
    /// `--embed-keys`.
    pub embed_keys: bool,
}

/// The form that a node's set takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// A directory to lay over the host's root.
    Tree,
    /// User data for cloud-init.
    CloudConfig,
    /// A config for Ignition.
    Ignition,
}

/// Writes the sets. Killed at any point, it finishes when run again, with the same keys and token.
pub fn run(documents: &Documents, options: &Options, report: &dyn Report) -> Result {
    let plan = Plan::new(documents, &options.workers, report)?;
    let supplied =
        options.ca_dir.as_deref().map(|directory| secrets::supplied(&plan.cluster, directory)).transpose()?;
    let mut directory = Directory::open(&options.out)?;
    let keys = secrets::keys(&mut directory, &plan, supplied.unwrap_or_default(), report)?;
    let token = secrets::token(&directory, &plan.token, report)?;

    let mut output = Output::new(options.format);
    let files = [keys.files, plan.patches.clone()].concat();
    let mut control_plane = Set::control_plane(plan.init_config(&token), files);
    // Most clouds serve user data to every process on the host, pods included.
    let withholds_keys = options.format != Format::Tree && !options.embed_keys;
    if withholds_keys {
        output.add_tree(plan::KEYS, &control_plane.take_keys());
    }
    output.add(plan::CONTROL_PLANE, &control_plane);
    let credentials = BootstrapCredentials { server: &plan.server, ca: &keys.ca, token: &token };
    for (name, node) in &plan.workers {
        output.add(name, &Set::worker(&plan.cluster, node, &plan.kubelet, credentials)?);
    }
    directory.replace_sets(&output)?;

    for set in output.sets() {
        report.say(&format!("[render] Node files: {}", options.out.join(set).display()));
    }
    if withholds_keys {
        report.say(&format!(
            "[render] The user data has no private key: init waits until you copy {} to its host",
            plan::KEYS
        ));
    }
    report.say(&format!("[render] The administrator's kubeconfig: {}", keys.admin_kubeconfig.display()));
    let end = match (plan.token.expires, plan.token.ttl) {
        (Some(moment), _) => format!("until {moment}"),
        (None, ttl) => format!("for {} after init", ttl.unwrap_or(config::Duration::ZERO)),
    };
    report.say(&format!("[render] Workers can join {end}, with the token {}", token.id()));
    Ok(())
}
