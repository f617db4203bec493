//! Field paths such as `apiServer.extraArgs[2].name`. The empty path is the document itself.

use serde_json::Value;

use crate::{
    text::quote,
    yaml::{Content, Node},
};

/// The path of a mapping's entry, fit for a message whatever the key holds.
pub(crate) fn child(parent: &str, key: &str) -> String {
    let is_tame = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
    // A missing space or colon glues the value, which may be a secret, to its key.
    let key = match key.split_once([':', '=', ' ']) {
        Some((start, _)) => quote(&format!("{start}...")),
        None if (1..100).contains(&key.len()) && key.chars().all(is_tame) => key.to_owned(),
        None => quote(key),
    };
    if parent.is_empty() { key } else { format!("{parent}.{key}") }
}

/// What is left of `path` below `ancestor`, if it is that field or lies within it.
pub(crate) fn below<'a>(path: &'a str, ancestor: &str) -> Option<&'a str> {
    path.strip_prefix(ancestor).filter(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

fn steps(path: &str) -> impl Iterator<Item = &str> {
    path.split(['.', '[']).filter(|step| !step.is_empty())
}

fn index(step: &str) -> Option<usize> {
    step.strip_suffix(']')?.parse().ok()
}

/// The value at `path`, unless it is null or the empty string, which kubeadm takes for not written.
pub(crate) fn get<'a>(root: &'a Value, path: &str) -> Option<&'a Value> {
    let step = |value: &'a Value, step| index(step).map_or_else(|| value.get(step), |index| value.get(index));
    steps(path).try_fold(root, step).filter(|value| !is_blank(value))
}

pub(crate) fn is_blank(value: &Value) -> bool {
    value.is_null() || value == ""
}

/// Sets the value at `path`, making the mappings on the way, and a list's next item.
/// A value of the wrong type on the way stays, for validation to report.
pub(crate) fn set(root: &mut Value, path: &str, value: Value) {
    if let Some(slot) = steps(path).try_fold(root, slot) {
        *slot = value;
    }
}

fn slot<'a>(parent: &'a mut Value, step: &str) -> Option<&'a mut Value> {
    if parent.is_null() {
        *parent = if index(step).is_some() { Value::Array(Vec::new()) } else { Value::Object(Default::default()) };
    }
    match (parent, index(step)) {
        (Value::Array(items), Some(index)) => {
            if index == items.len() {
                items.push(Value::Null);
            }
            items.get_mut(index)
        }
        (Value::Object(entries), None) => Some(entries.entry(step).or_insert(Value::Null)),
        _ => None,
    }
}

/// The line of the field at `path`, or else that of its nearest ancestor that was written.
pub(crate) fn line(mut node: &Node, mut path: &str) -> usize {
    while !path.is_empty() {
        let next = match &*node.content {
            Content::Scalar(_) => None,
            Content::List(items) => path
                .strip_prefix('[')
                .and_then(|path| path.split_once(']'))
                .and_then(|(index, rest)| Some((items.get(index.parse::<usize>().ok()?)?, rest))),
            // Keys may hold dots, so they are matched against the path and not the other way round.
            Content::Mapping(entries) => entries
                .iter()
                .filter_map(|entry| Some((entry, below(path.trim_start_matches('.'), &entry.key)?)))
                .filter(|(entry, _)| !entry.key.is_empty())
                .max_by_key(|(entry, _)| entry.key.len())
                .map(|(entry, rest)| (&entry.value, rest)),
        };
        let Some(next) = next else { break };
        (node, path) = next;
    }
    node.line
}
