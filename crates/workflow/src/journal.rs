//! What `init` or `join` set out to do on this host, so that the same command can finish it and another is refused.

use std::path::Path;

use config::{CertificateKey, Extras, Token};
use node::{Failure, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Program,
    difference::{self, Difference},
};

pub const FILE: &str = "journal.json";

/// Fields that may change when a failed run is resumed. They affect only what the run writes again, and one of them
/// often caused the failure.
const AMENDABLE: [&str; 13] = [
    "extraArgs",
    "extraEnvs",
    "extraVolumes",
    "kubeletExtraArgs",
    "imageRepository",
    "imageTag",
    "taints",
    "patches",
    "kubelet",
    "kubeProxy",
    "extras",
    "bootstrapTokens",
    "certificateKey",
];

/// The record of this host's `init` or `join`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Journal {
    pub command: Command,
    pub state: State,
    /// The resolved configuration, less what only steers a run, such as timeouts.
    pub config: Value,
    /// The node's own inputs to what is rendered for it.
    pub node: render::Node,
    /// The extras that were in force.
    pub extras: Extras,
    /// Where the cluster's CA lies on this host.
    pub ca_file: String,
    /// That CA's pin, as soon as it is known. It tells this run from a later cluster's on the same host.
    pub ca_pin: Option<String>,
    /// The phases of the runs that finished.
    pub done: Vec<String>,
    /// The bootstrap tokens of an unfinished `init`, generated ones included.
    pub tokens: Vec<Token>,
    /// Their public ids, which are all that a finished `init` keeps of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub token_ids: Vec<String>,
    /// The key of the uploaded certificates, until `init` has finished.
    pub certificate_key: Option<CertificateKey>,
    /// Set before this host asks to become an etcd member, so that `reset` can undo that with no manifest to go by.
    pub etcd: Option<node::etcd::LocalEtcdMember>,
}

/// The command that sets a node up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Command {
    /// `init`.
    Init,
    /// `join`.
    Join,
}

/// The `init` or `join` that was begun on this host and has not finished.
pub fn unfinished_setup() -> Result<Option<Command>> {
    Ok(Journal::current()?.filter(|journal| journal.state != State::Finished).map(|journal| journal.command))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// Under way, or killed.
    Running,
    /// Ended with an error.
    Failed,
    Finished,
}

impl Journal {
    /// The journal of the run that this one takes up, if any. A run that is not the recorded one is refused.
    pub fn resume(command: Command, config: &Value, program: Program) -> Result<Option<Self>> {
        crate::unfinished::refuse_unfinished_reset(program)?;
        // kubeadm fails a second run in its preflight checks, and carries it out if those are ignored.
        let earlier =
            Self::current()?.filter(|journal| program == Program::Kubewright || journal.state != State::Finished);
        earlier.map(|journal| journal.admit(command, config, program).map(|()| journal)).transpose()
    }

    /// The journal of a new run, with what is to be kept of the `earlier` one.
    pub fn next(earlier: Option<Self>, command: Command, config: Value, node: &render::Node, ca_file: String) -> Self {
        match earlier {
            Some(earlier) if earlier.state == State::Finished => earlier,
            earlier => Self {
                command,
                state: State::Running,
                config,
                node: node.clone(),
                extras: Extras::NONE,
                ca_file,
                ca_pin: earlier.as_ref().and_then(|earlier| earlier.ca_pin.clone()),
                done: Vec::new(),
                tokens: Vec::new(),
                token_ids: Vec::new(),
                certificate_key: None,
                etcd: earlier.and_then(|earlier| earlier.etcd),
            },
        }
    }

    /// The journal, unless there is none or the work that it describes has been wiped, as by `kubeadm reset`.
    pub fn current() -> Result<Option<Self>> {
        let Some(journal) = node::state::load::<Self>(FILE)? else { return Ok(None) };
        // A damaged or replaced CA file does not mean that the host was reset. Code that needs the CA reports damage.
        let same_ca = node::facts::ca_pins(&journal.ca_file).map_or(true, |found| {
            found.iter().any(|found| journal.ca_pin.as_ref().is_none_or(|pin| *pin == found.to_string()))
                || !found.is_empty() && node::inputs::is_reset_since(FILE) == Some(false)
        });
        // Check the kubelet's files too: the CA survives a reset if certificatesDir is not the default.
        let kubelet = [render::paths::KUBELET_CONF, render::paths::KUBELET_CONFIG].map(|file| Path::new(file).exists());
        let wiped = journal.state == State::Finished && !kubelet.contains(&true);
        Ok((same_ca && !wiped).then_some(journal))
    }

    /// The `dataDir` of the stacked etcd that this host's `init` made, even if the PKI has been lost since.
    pub fn etcd_data_dir() -> Option<String> {
        let since_reset =
            || node::state::load::<Self>(FILE).ok()?.filter(|_| node::inputs::is_reset_since(FILE) == Some(false));
        let journal = Self::current().ok()?.or_else(since_reset)?;
        journal.config["cluster"]["etcd"]["local"]["dataDir"].as_str().map(str::to_owned)
    }

    pub fn store(&self) -> Result {
        node::state::store(FILE, self)
    }

    /// Takes the pin of the CA that is on the host now.
    pub fn pin_ca(&mut self) -> Result {
        self.ca_pin = node::facts::ca_pins(&self.ca_file)?.first().map(ToString::to_string);
        Ok(())
    }

    pub fn remove() -> Result {
        node::state::remove(FILE)
    }

    /// Records how a run of `phases` ended. A node that was finished stays so.
    pub fn close<T>(&mut self, phases: Vec<String>, result: Result<T>) -> Result<T> {
        if result.is_ok() {
            self.state = State::Finished;
            self.done.extend(phases);
            self.done.sort();
            self.done.dedup();
            self.pin_ca()?;
        } else if self.state != State::Finished {
            self.state = State::Failed;
        }
        if self.state == State::Finished {
            self.erase_secrets();
        }
        let stored = self.store();
        result.and_then(|value| stored.map(|()| value))
    }

    /// Erases tokens and the certificate key: the journal survives `kubeadm reset`, and they may still be valid.
    fn erase_secrets(&mut self) {
        if !self.tokens.is_empty() {
            self.token_ids = self.tokens.drain(..).map(|token| token.id().to_owned()).collect();
        }
        self.certificate_key = None;
        self.config = without_secrets(&self.config);
    }

    /// Refuses a run that is not the one recorded here.
    fn admit(&self, command: Command, config: &Value, program: Program) -> Result {
        let start_over = format!("to start over, run '{program} reset' first, which deletes this node's keys and data");
        if command != self.command {
            let origin = if self.command == Command::Init { "was set up by 'init'" } else { "has joined a cluster" };
            return Err(Failure::new(format!("this host {origin} already; nothing was changed")).line(start_over));
        }
        let differences = blocking(self.state, &self.config, config);
        if differences.is_empty() {
            return Ok(());
        }
        let (what, instead) = match self.state {
            State::Finished => ("was set up", format!("to change one part of it, use '{program} init phase'")),
            _ => ("is partly set up", "to finish, run the command again with the earlier configuration".to_owned()),
        };
        let failure = Failure::new(format!("this host {what} with another configuration; nothing was changed"));
        Err(failure.lines(differences).line(instead).line(start_over))
    }
}

/// Removes the fields of a serialised Init- or JoinConfiguration that steer one run and leave no mark on the node.
pub fn without_steering(mut config: Value) -> Value {
    let steering = [
        ("", &["dryRun", "skipPhases", "timeouts", "discovery"][..]),
        ("/nodeRegistration", &["ignorePreflightErrors", "imagePullPolicy", "imagePullSerial"]),
        ("/controlPlane", &["certificateKey"]),
    ];
    for (parent, fields) in steering {
        if let Some(object) = config.pointer_mut(parent).and_then(Value::as_object_mut) {
            object.retain(|key, _| !fields.contains(&key.as_str()));
        }
    }
    config
}

/// Stands for a node's patches in a configuration, as their text may hold secrets.
pub fn digest(patches: &render::patches::Patches) -> Value {
    format!("sha256:{}", pki::sha256_hex(serde_json::json!(patches).to_string())).into()
}

/// Replaces a configuration's tokens and certificate key with digests, so that runs can still be compared.
fn without_secrets(config: &Value) -> Value {
    let mut config = config.clone();
    let count = config["init"]["bootstrapTokens"].as_array().map_or(0, Vec::len);
    let tokens = (0..count).map(|index| format!("/init/bootstrapTokens/{index}/token"));
    for pointer in tokens.chain(["/init/certificateKey".to_owned()]) {
        if let Some(Value::String(secret)) = config.pointer_mut(&pointer)
            && !secret.starts_with("sha256:")
        {
            *secret = format!("sha256:{}", pki::sha256_hex(&*secret));
        }
    }
    config
}

fn blocking(state: State, recorded: &Value, wanted: &Value) -> Vec<Difference> {
    let amendable = |field: &str| state == State::Failed && field.split('.').any(|part| AMENDABLE.contains(&part));
    difference::between(&without_secrets(recorded), &without_secrets(wanted))
        .into_iter()
        .filter(|found| !amendable(&found.field))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_failed_run_may_be_amended_and_never_in_its_identity() {
        let recorded = json!({"cluster": {"apiServer": {"extraArgs": ["typo"]}, "kubernetesVersion": "v1.34.3"}});
        let mut wanted = recorded.clone();
        wanted["cluster"]["apiServer"]["extraArgs"] = json!(["fixed"]);
        let count = |state, wanted: &Value| blocking(state, &recorded, wanted).len();
        assert_eq!([State::Failed, State::Running, State::Finished].map(|state| count(state, &wanted)), [0, 1, 1]);
        wanted["cluster"]["kubernetesVersion"] = json!("v1.33.4");
        assert_eq!(count(State::Failed, &wanted), 1);
    }

    #[test]
    fn steering_fields_do_not_count() {
        let config = json!({"timeouts": {}, "nodeRegistration": {"name": "a", "ignorePreflightErrors": ["Swap"]}});
        assert_eq!(without_steering(config), json!({"nodeRegistration": {"name": "a"}}));
    }

    const FROZEN_INIT: &str = include_str!("../../../fixtures/format-1/journal-init.json");

    #[test]
    fn frozen_journals() {
        for text in [FROZEN_INIT, include_str!("../../../fixtures/format-1/journal-join.json")] {
            let mut read = json!(serde_json::from_str::<Journal>(text).unwrap());
            read["formatVersion"] = 1.into();
            assert_eq!(read, serde_json::from_str::<Value>(text).unwrap());
        }
    }

    #[test]
    fn secrets_are_compared_by_their_digests() {
        let plain = serde_json::from_str::<Journal>(FROZEN_INIT).unwrap().config;
        let erased = without_secrets(&plain);
        assert!(!erased.to_string().contains("0123456789abcdef") && !erased.to_string().contains("000102030405"));
        assert_eq!(blocking(State::Finished, &erased, &plain), []);
        let mut other = plain;
        other["init"]["bootstrapTokens"][0]["token"] = json!("abcdef.0000000000000000");
        assert_eq!(blocking(State::Finished, &erased, &other).len(), 1);
    }

    #[test]
    fn a_finished_journal_holds_no_secret() {
        let mut journal = serde_json::from_str::<Journal>(FROZEN_INIT).unwrap();
        journal.erase_secrets();
        let text = json!(journal).to_string();
        assert!(!text.contains("0123456789abcdef") && !text.contains("000102030405"));
        assert_eq!(journal.token_ids, ["abcdef"]);
    }
}
