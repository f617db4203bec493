//! The files that a component's flags name, and which of them can come from a Secret.

use std::{collections::BTreeSet, path::Path};

use serde_json::Value;

use super::{Origin, command_line, items, key, main_container};
use crate::{
    kubeconfig::{Kubeconfig, Source},
    paths,
    pods::Component,
};

/// Gives the content of a host's file, unless it is missing or empty.
pub type Reader<'a> = &'a dyn Fn(&str) -> Option<Vec<u8>>;

/// A file that a component reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Input {
    /// The flag that names it, without dashes.
    pub flag: String,
    /// Its path in the container.
    pub path: String,
    /// The volume that holds it and its path on the host, if that is where it comes from.
    pub source: Option<(String, String)>,
}

/// The files that the flags in a static pod's spec name.
pub fn inputs(component: Component, spec: &Value) -> Vec<Input> {
    let flags = crate::pods::flags(main_container(component, spec));
    let mut found = Vec::new();
    for (flag, value) in flags.filter(|(flag, _)| names_input(flag)) {
        for path in value.split([',', ':']).filter(|piece| piece.starts_with('/')) {
            found.push(Input { flag: flag.clone(), path: path.to_owned(), source: source(component, spec, path) });
        }
    }
    found
}

/// A line for each file that the component would not find, those that its kubeconfigs point to included.
pub fn missing(component: Component, spec: &Value, read: Reader) -> Vec<String> {
    let (mut lines, mut seen, mut pending) = (Vec::new(), BTreeSet::new(), inputs(component, spec));
    while let Some(Input { flag, path, source: found }) = pending.pop() {
        if !seen.insert(path.clone()) {
            continue;
        }
        let Some((_, host)) = found else {
            lines.push(format!("{component}: --{flag} needs {path}, which is in none of its host volumes"));
            continue;
        };
        let Some(content) = read(&host) else {
            lines.push(format!("{component}: --{flag} needs {host}, which is missing or empty"));
            continue;
        };
        for linked in linked_files(&content).unwrap_or_default() {
            let path = paths::join(if linked.starts_with('/') { "/" } else { &path }, &format!("../{linked}"));
            pending.push(Input { flag: flag.clone(), source: source(component, spec, &path), path });
        }
    }
    lines.sort();
    lines
}

impl Origin {
    /// Has certificates, keys and kubeconfigs come from the Secret. Other files stay on the host: they may name more
    /// files, and an encryption configuration must not lie in what it encrypts.
    pub fn move_to_secret(&mut self, read: Reader) {
        let (component, spec) = (self.component, &self.manifest["spec"]);
        let (mut emptied, mut staying) = (BTreeSet::new(), String::new());
        for Input { path, source, .. } in inputs(component, spec) {
            let Some((volume, host)) = source else { continue };
            let content = read(&host).unwrap_or_default();
            let taken = self.secret_files.keys().any(|other| *other != path && key("", other) == key("", &path));
            let fits = key(&self.node, &path).len() <= LONGEST_KEY && !taken;
            if fits && (is_pem(&content) || linked_files(&content).is_some_and(|linked| linked.is_empty())) {
                emptied.insert(volume);
                self.secret_files.insert(path, host);
            } else {
                staying += &format!("{path}\n{}\n", String::from_utf8_lossy(&content));
            }
        }
        let without_moved =
            |word: &str| self.secret_files.keys().fold(word.to_owned(), |word, path| super::swap_path(&word, path, ""));
        let container = main_container(component, spec);
        staying.extend(command_line(component, spec).map(without_moved).chain([container["env"].to_string()]));
        let is_needed = |mount: &Value| {
            let at = mount["mountPath"].as_str().unwrap_or_default().trim_end_matches('/');
            let trusted = at == paths::SYSTEM_CA_DIR || paths::EXTRA_CA_DIRS.contains(&at);
            trusted || mount["readOnly"] != true || staying.contains(at)
        };
        let others = items(&spec["containers"]).chain(items(&spec["initContainers"])).filter(|one| *one != container);
        let needed = items(&container["volumeMounts"]).filter(|mount| is_needed(mount));
        for mount in needed.chain(others.flat_map(|other| items(&other["volumeMounts"]))) {
            emptied.remove(mount["name"].as_str().unwrap_or_default());
        }
        self.replaced_volumes = emptied.into_iter().collect();
    }
}

const LONGEST_KEY: usize = 253;

/// Other flags with a path are for what is written, for directories, or no path at all, such as `--etcd-prefix`.
fn names_input(flag: &str) -> bool {
    let endings = ["file", "config", "-certificate", "-key"];
    flag != "log-file" && (endings.iter().any(|ending| flag.ends_with(ending)) || flag.contains("-filepath-"))
}

fn source(component: Component, spec: &Value, path: &str) -> Option<(String, String)> {
    let inside = |mount: &Value| Path::new(path).strip_prefix(mount["mountPath"].as_str()?).ok()?.to_str();
    let mounts = items(&main_container(component, spec)["volumeMounts"]);
    let (mount, rest) = mounts.filter_map(|mount| Some((mount, inside(mount)?))).min_by_key(|(_, rest)| rest.len())?;
    let volume = items(&spec["volumes"]).find(|volume| volume["name"] == mount["name"])?;
    let root = paths::join(volume["hostPath"]["path"].as_str()?, mount["subPath"].as_str().unwrap_or_default());
    Some((mount["name"].as_str()?.to_owned(), paths::join(&root, rest)))
}

/// A YAML file may hold a PEM block too, but not at the start of a line.
fn is_pem(content: &[u8]) -> bool {
    String::from_utf8_lossy(content).lines().any(|line| line.starts_with("-----BEGIN "))
}

/// The files that a kubeconfig points to, if this is one.
fn linked_files(content: &[u8]) -> Option<Vec<String>> {
    let kubeconfig = Kubeconfig::parse(content).ok()?;
    let sources = [kubeconfig.ca(), kubeconfig.client_certificate(), kubeconfig.client_key()].into_iter().flatten();
    Some(sources.filter_map(|source| if let Source::Path(path) = source { Some(path) } else { None }).collect())
}
