//! The file of the extra `encryption` on this control plane.

use config::{ClusterConfiguration, Encryption};
use host::files;
use node::{Failure, Result, manifest::Manifest};
use render::{
    encryption::{FLAG, Providers, flag, path},
    pods::{Component, words},
};
use serde_json::Value;

/// What this API server encrypts with. `None` if it has a configuration of the user's own.
pub fn in_use(cluster: &ClusterConfiguration) -> Result<Option<Providers>> {
    let pod = Manifest::read(Component::ApiServer)?.map(|manifest| manifest.pod).unwrap_or_default();
    // `with_flag` could not take the flag out in another spelling.
    let is_our_spelling = words(&pod["spec"]["containers"][0]).any(|it| it == word(cluster));
    match Manifest::of(Component::ApiServer, &pod).flag(FLAG) {
        None => Ok(Some(Providers::default())),
        Some(file) if file == path(cluster) && is_our_spelling => parse(file, &files::read(file)?).map(Some),
        Some(_) => Ok(None),
    }
}

/// Whether this API server encrypts other resources than `wanted` asks for.
pub fn differs(cluster: &ClusterConfiguration, wanted: &Encryption) -> Result<bool> {
    let differs = |own: Providers| own.encrypted() != wanted.wanted() || own.resources().ne(&wanted.wanted());
    Ok(in_use(cluster)?.is_some_and(differs))
}

/// The error for a configuration of the user's own.
pub fn users_own() -> Failure {
    Failure::new(format!("the API server has a --{FLAG} of your own, which kubewright leaves alone"))
}

/// Where the keys are kept that rotations have dropped.
pub fn retired_path(cluster: &ClusterConfiguration) -> String {
    render::paths::join(&cluster.certificates_dir, render::encryption::RETIRED_FILE)
}

/// Reads the text of the file at `path`.
pub fn parse(path: &str, text: &[u8]) -> Result<Providers> {
    let damaged =
        || Failure::new(format!("{path} is damaged")).line("copy it from another control plane or a snapshot");
    Providers::parse(text).ok_or_else(damaged)
}

/// An API server's manifest with or without the flag that names the extra's file.
pub fn with_flag(pod: &Value, cluster: &ClusterConfiguration, is_wanted: bool) -> Value {
    let (mut pod, word) = (pod.clone(), Value::from(word(cluster)));
    if let Some(Value::Array(command)) = pod.pointer_mut("/spec/containers/0/command") {
        command.retain(|it| is_wanted || *it != word);
        command.extend((is_wanted && !command.contains(&word)).then_some(word));
    }
    pod
}

fn word(cluster: &ClusterConfiguration) -> String {
    format!("--{FLAG}={}", flag(cluster).value)
}
