//! Kubernetes' strategic merge patch, for Pods, Deployments and the KubeletConfiguration.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};

type Object = Map<String, Value>;
type Result<T> = std::result::Result<T, String>;

const PATCH: &str = "$patch";
const RETAIN_KEYS: &str = "$retainKeys";
const DELETE_FROM: &str = "$deleteFromPrimitiveList/";
const SET_ORDER: &str = "$setElementOrder/";

/// Merges `patch` into `target`. The error says what is wrong with the patch.
pub fn merge(target: &mut Value, patch: &Value) -> Result<()> {
    let (Some(object), Some(patch)) = (target.as_object_mut(), patch.as_object()) else {
        return Err("a strategic merge patch is a mapping; a list of operations needs +json in the file name".into());
    };
    merge_object(object, patch)?;
    remove_directives(target);
    Ok(())
}

/// The field by which the items of the list `name` are merged, if there is one.
pub fn merge_key(name: &str) -> Option<&'static str> {
    if let Identity::Field(key) = Identity::of_list(name)? { Some(key) } else { None }
}

/// What makes two items of a list the same item.
#[derive(Clone, Copy)]
enum Identity {
    Field(&'static str),
    Whole,
}

impl Identity {
    /// `None` for a list that a patch replaces. In our targets a field's name alone decides.
    fn of_list(name: &str) -> Option<Self> {
        Some(Self::Field(match name {
            "containers"
            | "initContainers"
            | "ephemeralContainers"
            | "env"
            | "volumes"
            | "imagePullSecrets"
            | "schedulingGates"
            | "resourceClaims" => "name",
            "ports" => "containerPort",
            "volumeMounts" => "mountPath",
            "volumeDevices" => "devicePath",
            "hostAliases" | "podIPs" | "hostIPs" => "ip",
            "topologySpreadConstraints" => "topologyKey",
            "ownerReferences" => "uid",
            "conditions" => "type",
            "finalizers" => return Some(Self::Whole),
            _ => return None,
        }))
    }

    fn of(self, item: &Value, list: &str) -> Result<String> {
        match self {
            Self::Whole => Ok(item.to_string()),
            Self::Field(key) => item
                .get(key)
                .map(Value::to_string)
                .ok_or_else(|| format!("an item of {list} has no {key}, by which its items are merged")),
        }
    }

    /// Where each item first occurs.
    fn positions(self, items: &[Value], list: &str) -> Result<HashMap<String, usize>> {
        let mut positions = HashMap::new();
        for (position, item) in items.iter().enumerate() {
            positions.entry(self.of(item, list)?).or_insert(position);
        }
        Ok(positions)
    }
}

fn merge_object(target: &mut Object, patch: &Object) -> Result<()> {
    if let Some(directive) = patch.get(PATCH) {
        match directive.as_str() {
            Some("replace") => target.clone_from(patch),
            Some("delete") => target.clear(),
            _ => return Err(unknown_directive(directive)),
        }
        target.remove(PATCH);
        return Ok(());
    }
    retain_keys(target, patch)?;
    for (key, value) in patch {
        if let Some(name) = key.strip_prefix(SET_ORDER) {
            merge_in_order(target, name, patch.get(name), list(value, key)?)?;
        } else if !is_directive(key) && !patch.contains_key(&format!("{SET_ORDER}{key}")) {
            merge_field(target, key, value)?;
        }
    }
    for (key, value) in patch {
        if let Some(Value::Array(items)) = key.strip_prefix(DELETE_FROM).and_then(|name| target.get_mut(name)) {
            let unwanted: HashSet<String> = list(value, key)?.iter().map(Value::to_string).collect();
            items.retain(|item| !unwanted.contains(&item.to_string()));
        }
    }
    Ok(())
}

fn merge_field(target: &mut Object, name: &str, patch: &Value) -> Result<()> {
    match (target.get_mut(name), patch) {
        (Some(Value::Object(object)), Value::Object(patch)) => merge_object(object, patch)?,
        (Some(Value::Array(items)), Value::Array(patch)) => match Identity::of_list(name) {
            Some(identity) => *items = merge_list(items, patch, identity, name)?.ordered,
            None => items.clone_from(patch),
        },
        _ => drop(match as_new(patch) {
            Some(value) => target.insert(name.into(), value),
            None => target.remove(name),
        }),
    }
    Ok(())
}

fn retain_keys(target: &mut Object, patch: &Object) -> Result<()> {
    let Some(keys) = patch.get(RETAIN_KEYS) else { return Ok(()) };
    let keys: HashSet<&str> = list(keys, RETAIN_KEYS)?.iter().filter_map(Value::as_str).collect();
    let unlisted = |(key, value): &(&String, &Value)| !is_directive(key) && !value.is_null() && !keys.contains(&***key);
    if let Some((key, _)) = patch.iter().find(unlisted) {
        return Err(format!("the patch sets {key}, which its {RETAIN_KEYS} does not list"));
    }
    target.retain(|key, _| keys.contains(key.as_str()));
    Ok(())
}

struct Merged {
    /// The items that were kept, then the new ones.
    appended: Vec<Value>,
    ordered: Vec<Value>,
}

fn merge_list(original: &[Value], patch: &[Value], identity: Identity, name: &str) -> Result<Merged> {
    let (mut changes, mut deleted, mut replace) = (Vec::new(), HashSet::new(), false);
    for item in patch {
        match item.get(PATCH) {
            None => changes.push(item.clone()),
            Some(directive) if directive == "delete" => drop(deleted.insert(identity.of(item, name)?)),
            Some(directive) if directive == "replace" => replace = true,
            Some(directive) => return Err(unknown_directive(directive)),
        }
    }
    if replace {
        identity.positions(&changes, name)?;
        return Ok(Merged { appended: changes.clone(), ordered: changes });
    }

    let mut items = Vec::new();
    for item in original {
        if !deleted.contains(&identity.of(item, name)?) {
            items.push(item.clone());
        }
    }
    let kept = identity.positions(&items, name)?;
    let mut positions = kept.clone();
    for change in &changes {
        let position = *positions.entry(identity.of(change, name)?).or_insert(items.len());
        match (items.get_mut(position), change) {
            (Some(Value::Object(item)), Value::Object(change)) => merge_object(item, change)?,
            (Some(_), _) => {}
            (None, _) => items.push(change.clone()),
        }
    }
    let ordered = arrange(&items, &identity.positions(&changes, name)?, &kept, identity, name)?;
    Ok(Merged { appended: items, ordered })
}

/// Merges a list that has a `$setElementOrder`.
fn merge_in_order(target: &mut Object, name: &str, patch: Option<&Value>, order: &[Value]) -> Result<()> {
    let merges_by = Identity::of_list(name);
    let identity = merges_by.unwrap_or(Identity::Whole);
    let original = target.get(name).map(|value| list(value, name)).transpose()?;
    let patch = patch.map(|value| list(value, name)).transpose()?;
    let order = identity.positions(order, name)?;

    let mut previous = None;
    for item in patch.into_iter().flatten().filter(|item| item.get(PATCH).is_none() && !order.is_empty()) {
        let position = order.get(&identity.of(item, name)?);
        if position <= previous {
            return Err(format!("the items of {name} are not in the order of {SET_ORDER}{name}"));
        }
        previous = position;
    }

    let (items, before) = match (original, patch) {
        (None, None) => return Ok(()),
        (Some(original), None) => (original.to_vec(), original.to_vec()),
        (original, Some(patch)) if merges_by.is_some() => {
            let original = original.unwrap_or_default();
            let Merged { mut appended, ordered } = merge_list(original, patch, identity, name)?;
            // Kubernetes merges in place, so new items that fill the room of deleted ones count as old.
            appended.truncate(original.len());
            (ordered, appended)
        }
        (original, Some(patch)) => (patch.to_vec(), original.unwrap_or_default().to_vec()),
    };
    let items = arrange(&items, &order, &identity.positions(&before, name)?, identity, name)?;
    target.insert(name.into(), items.into());
    Ok(())
}

/// Puts the items that `wanted` names in its order. Any other item stays ahead of those that it preceded `before`.
fn arrange(
    items: &[Value],
    wanted: &HashMap<String, usize>,
    before: &HashMap<String, usize>,
    identity: Identity,
    name: &str,
) -> Result<Vec<Value>> {
    let (mut named, mut others) = (Vec::new(), Vec::new());
    for item in items {
        let id = identity.of(item, name)?;
        match wanted.get(&id) {
            Some(rank) => named.push((rank, before.get(&id), item)),
            None => others.push((before.get(&id), item)),
        }
    }
    named.sort_by_key(|(rank, ..)| *rank);
    others.sort_by_key(|(was, _)| *was);

    let mut others = others.into_iter().peekable();
    let mut result = Vec::new();
    for (_, was, item) in named {
        while let Some((_, other)) = others.next_if(|(other_was, _)| other_was.is_some() && *other_was < was) {
            result.push(other.clone());
        }
        result.push(item.clone());
    }
    result.extend(others.map(|(_, item)| item.clone()));
    Ok(result)
}

/// A part of a patch that has nothing to merge with. Nulls and mappings under `$patch` stand for nothing there.
fn as_new(patch: &Value) -> Option<Value> {
    match patch {
        Value::Null => None,
        Value::Object(object) if object.contains_key(PATCH) => None,
        Value::Object(object) => Some(
            object.iter().filter_map(|(key, value)| Some((key.clone(), as_new(value)?))).collect::<Object>().into(),
        ),
        Value::Array(items) => Some(items.iter().filter_map(as_new).collect()),
        scalar => Some(scalar.clone()),
    }
}

fn remove_directives(value: &mut Value) {
    match value {
        Value::Object(object) => {
            object.retain(|key, _| !is_directive(key));
            object.values_mut().for_each(remove_directives);
        }
        Value::Array(items) => {
            // With nothing to act on, a deletion must not become an item, nor a bare marker an empty one.
            let is_marker = |item: &Object| item.get(PATCH).is_some_and(|word| word == "delete" || item.len() == 1);
            items.retain(|item| !item.as_object().is_some_and(is_marker));
            items.iter_mut().for_each(remove_directives);
        }
        _ => {}
    }
}

fn is_directive(key: &str) -> bool {
    key == PATCH || key == RETAIN_KEYS || key.starts_with(DELETE_FROM) || key.starts_with(SET_ORDER)
}

fn list<'a>(value: &'a Value, name: &str) -> Result<&'a [Value]> {
    value.as_array().map(Vec::as_slice).ok_or_else(|| format!("{name} must be a list"))
}

fn unknown_directive(directive: &Value) -> String {
    format!("{PATCH} is {directive}, and must be \"replace\" or \"delete\"")
}
