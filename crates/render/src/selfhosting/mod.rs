//! A control-plane component as a DaemonSet, and the way back from one of its pods to a static pod.

mod inputs;
mod static_form;
mod template;

use std::{collections::BTreeMap, net::IpAddr};

use base64::prelude::*;
pub use inputs::{Input, Reader, inputs, missing};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
pub use static_form::{CopiedVolume, as_checkpoint, copied_volumes, keep_edits};

use crate::{
    objects::{AGENTS_GROUP, FORMAT_VERSION, KUBE_SYSTEM, rbac},
    pods::Component,
};

/// The init container in which a pod waits until the agent has freed its port.
pub const GATE: &str = "wait-for-port";
/// The volume of a component's own Secret.
pub const SECRET_VOLUME: &str = "self-hosted";
/// The annotation of a DaemonSet or Secret that holds its format version.
pub const FORMAT_ANNOTATION: &str = "kubewright.dev/formatVersion";
/// The annotation of a static pod that stands in for a DaemonSet's.
pub const CHECKPOINT_ANNOTATION: &str = "kubewright.dev/checkpoint-started";

const SECRET_DIR: &str = "/etc/kubernetes/self-hosted";

/// A static pod that is to become self-hosted, with all that ties it to its node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Origin {
    /// Whose it is.
    pub component: Component,
    /// The static Pod.
    pub manifest: Value,
    /// The Node's name.
    pub node: String,
    /// The address that the node's API server advertises.
    pub address: IpAddr,
    /// Whether the node has an etcd member of its own.
    pub stacked_etcd: bool,
    /// The files that come from the Secret: each one's path on the host, by its path in the static pod.
    pub secret_files: BTreeMap<String, String>,
    /// The volumes that those files make needless.
    pub replaced_volumes: Vec<String>,
}

/// The name of a component's DaemonSet and Secret.
pub fn name(component: Component) -> String {
    format!("self-hosted-{component}")
}

/// The label of the Nodes that a component's DaemonSet runs on. No kubelet may set one with this prefix, so no worker
/// can ask for the pod and its Secret.
pub fn node_label(component: Component) -> String {
    format!("node-restriction.kubernetes.io/{}", name(component))
}

/// What all of a node's keys in a Secret start with. No node's name holds an underscore.
pub fn key_prefix(node: &str) -> String {
    format!("{node}_")
}

/// A component's Secret, with no files yet.
pub fn secret(component: Component) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata(component)})
}

/// What the agent may do besides on a self-hosted cluster. A DaemonSet's pods have no names that a rule could list.
pub fn checkpointer_rbac() -> [Value; 2] {
    let secrets = Component::KUBERNETES.map(name);
    let rules = json!([
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]},
        {"apiGroups": [""], "resources": ["secrets"], "resourceNames": secrets, "verbs": ["get", "update"]},
    ]);
    rbac::bound_role("kubewright:checkpointers", KUBE_SYSTEM, rules, &[rbac::group(AGENTS_GROUP)])
}

/// What a Secret holds under `key`.
pub fn secret_file(secret: &Value, key: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(secret["data"][key].as_str()?).ok()
}

/// Has a Secret hold `content` under `key`.
pub fn set_secret_file(secret: &mut Value, key: &str, content: &[u8]) {
    secret["data"][key] = BASE64_STANDARD.encode(content).into();
}

/// Whether a DaemonSet's pods take their certificates from its Secret.
pub fn uses_secret(daemon_set: &Value) -> bool {
    items(&daemon_set["spec"]["template"]["spec"]["volumes"]).any(|volume| volume["name"] == SECRET_VOLUME)
}

impl Origin {
    /// Each of this node's keys in the Secret, with the host's file that it follows.
    pub fn secret_keys(&self) -> impl Iterator<Item = (String, &str)> {
        self.secret_files.iter().map(|(path, host)| (key(&self.node, path), host.as_str()))
    }
}

fn key(node: &str, path: &str) -> String {
    let allowed = |c: char| if c.is_ascii_alphanumeric() || "-.".contains(c) { c } else { '_' };
    key_prefix(node) + &path.trim_start_matches('/').chars().map(allowed).collect::<String>()
}

fn metadata(component: Component) -> Value {
    json!({
        "name": name(component),
        "namespace": KUBE_SYSTEM,
        "labels": {"k8s-app": name(component)},
        "annotations": {FORMAT_ANNOTATION: FORMAT_VERSION.to_string()},
    })
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn items_mut<'a>(object: &'a mut Value, field: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    object.get_mut(field).and_then(Value::as_array_mut).into_iter().flatten()
}

/// Keeps some of the list in `field`, and leaves no empty list behind.
fn retain(object: &mut Value, field: &str, keep: impl FnMut(&Value) -> bool) {
    let Some(list) = object.get_mut(field).and_then(Value::as_array_mut) else { return };
    list.retain(keep);
    if list.is_empty() {
        remove(object, field);
    }
}

fn push(object: &mut Value, field: &str, item: Value) {
    match object.get_mut(field).and_then(Value::as_array_mut) {
        Some(list) => list.push(item),
        None => set(object, field, json!([item])),
    }
}

fn set(object: &mut Value, field: &str, value: Value) {
    if let Some(fields) = object.as_object_mut() {
        fields.insert(field.to_owned(), value);
    }
}

fn remove(object: &mut Value, field: &str) -> Option<Value> {
    object.as_object_mut()?.remove(field)
}

fn main_container(component: Component, spec: &Value) -> &Value {
    items(&spec["containers"]).find(|container| container["name"] == component.name()).unwrap_or(&Value::Null)
}

fn main_container_mut(component: Component, spec: &mut Value) -> Option<&mut Value> {
    items_mut(spec, "containers").find(|container| container["name"] == component.name())
}

/// The words of a component's command line in a pod's spec.
pub fn command_line(component: Component, spec: &Value) -> impl Iterator<Item = &str> {
    crate::pods::words(main_container(component, spec))
}

fn edit_words(container: &mut Value, edit: impl Fn(&str) -> String) {
    for field in ["command", "args"] {
        for word in items_mut(container, field) {
            if let Value::String(text) = word {
                *text = edit(text);
            }
        }
    }
}

/// Replaces a path wherever it is the whole of a flag's value, or of a part of one such as `a.crt,a.key:names`.
fn swap_path(word: &str, from: &str, to: &str) -> String {
    let swap = |piece: &str| match piece.strip_prefix(from) {
        Some(end @ ("" | "," | ":")) => format!("{to}{end}"),
        _ => piece.to_owned(),
    };
    match word.split_once('=') {
        Some((flag, value)) => format!("{flag}={}", value.split_inclusive([',', ':']).map(swap).collect::<String>()),
        None => word.to_owned(),
    }
}

const PROBES: [&str; 3] = ["livenessProbe", "readinessProbe", "startupProbe"];

/// On the host's network a declared port is a host port, and the scheduler and the kubelet would keep a pod off a node
/// where the one that it is to replace has it.
fn undeclare_ports(container: &mut Value) {
    let ports = remove(container, "ports").unwrap_or_default();
    for probe in PROBES {
        let Some(port) = container.pointer_mut(&format!("/{probe}/httpGet/port")) else { continue };
        if let Some(declared) = items(&ports).find(|declared| declared["name"] == *port) {
            *port = declared["containerPort"].clone();
        }
    }
}
