//! A document as a set of settings. A flag, a volume or a variable is one setting, wherever it stands in its list.

use std::fmt;

use serde_json::{Value, json};

use crate::pods::flag_names;

use crate::patches::strategic::merge_key;

/// The place of one value in a manifest or in the kubelet's configuration. It prints without that value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting(Vec<Segment>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Segment {
    Field(String),
    /// The item of a list whose field `key` is `id`.
    Item {
        key: &'static str,
        id: Value,
    },
    /// Every use of a flag in a command line. The words before the first flag have the empty name.
    Flag(String),
}

/// The settings whose value in `found` is in none of `others`.
pub fn differences(found: &Value, others: &[&Value]) -> Vec<Setting> {
    let mut settings = Vec::new();
    Setting(Vec::new()).compare(found, others, &mut settings);
    settings
}

impl Setting {
    /// Its value in `document`, which is null if it is not set.
    pub fn get(&self, document: &Value) -> Value {
        self.0.iter().fold(document.clone(), |value, segment| segment.get(&value))
    }

    /// Gives it the same value in `to` as in `from`.
    pub fn copy(&self, from: &Value, to: &mut Value) {
        copy(&self.0, from, to);
    }

    /// Identifies this setting with its value in `document`, without showing the value.
    pub fn digest(&self, document: &Value) -> String {
        format!("{:.16}", pki::sha256_hex(format!("{} {self} {}", document["metadata"]["name"], self.get(document))))
    }

    pub(super) fn is_same_in(&self, one: &Value, other: &Value) -> bool {
        same(&self.get(one), &self.get(other))
    }

    /// The name of the flag, if this is one in the `command` of `container`.
    pub(super) fn flag_of(&self, container: &str) -> Option<&str> {
        match self.0.as_slice() {
            [_, _, Segment::Item { id, .. }, Segment::Field(list), Segment::Flag(name)] => {
                (id == container && list == "command").then_some(name)
            }
            _ => None,
        }
    }

    /// The merge key's value, if this is an item of the list `name`.
    pub(super) fn item_of(&self, name: &str) -> Option<&Value> {
        match self.0.as_slice() {
            [.., Segment::Field(list), Segment::Item { id, .. }] if list == name => Some(id),
            _ => None,
        }
    }

    fn compare(self, found: &Value, others: &[&Value], settings: &mut Vec<Self>) {
        if others.iter().any(|other| same(found, other)) {
            return;
        }
        let Some(parts) = self.parts(found, others) else { return settings.push(self) };
        for part in parts {
            let (inner, theirs) = (part.get(found), Vec::from_iter(others.iter().map(|other| part.get(other))));
            Self([self.0.as_slice(), &[part]].concat()).compare(&inner, &Vec::from_iter(&theirs), settings);
        }
    }

    /// The settings inside this one, unless it has to be taken whole.
    fn parts(&self, found: &Value, others: &[&Value]) -> Option<Vec<Segment>> {
        let all = || [found].into_iter().chain(others.iter().copied());
        let parts: Vec<_> = match (self.0.last(), found) {
            (Some(Segment::Item { .. }), _) if self.item_of("containers").is_none() => return None,
            (Some(Segment::Item { .. }), _) if others.iter().all(|other| other.is_null()) => return None,
            (_, Value::Object(_)) => {
                all().filter_map(Value::as_object).flat_map(|it| it.keys().cloned().map(Segment::Field)).collect()
            }
            (Some(Segment::Field(list)), Value::Array(_)) if list == "command" || list == "args" => {
                // A wrapper, such as a shell, may not pass on the flags that would be added to its own.
                let program = |words| Segment::Flag(String::new()).get(words);
                others.iter().find(|other| program(other) == program(found))?;
                all().map(items).flat_map(flag_names).map(|name| Segment::Flag(name.to_owned())).collect()
            }
            (Some(Segment::Field(list)), Value::Array(own)) => {
                let key = merge_key(list)?;
                let is_unique = |item: &Value| own.iter().filter(|other| other[key] == item[key]).count() == 1;
                own.iter().all(is_unique).then_some(())?;
                all().flat_map(items).map(|item| Segment::Item { key, id: item[key].clone() }).collect()
            }
            _ => return None,
        };
        let is_first = |(index, part): &(usize, &Segment)| parts.iter().position(|it| it == *part) == Some(*index);
        Some(parts.iter().enumerate().filter(is_first).map(|(_, part)| part.clone()).collect())
    }
}

impl Segment {
    fn get(&self, parent: &Value) -> Value {
        let mut own = items(parent).iter().zip(self.matches(parent)).filter(|(_, own)| *own).map(|(item, _)| item);
        match self {
            Self::Field(name) => parent[name].clone(),
            Self::Item { .. } => own.next().cloned().unwrap_or_default(),
            Self::Flag(_) => own.cloned().collect(),
        }
    }

    /// Puts `value` into `parent`. In a list it gets the position that it has in `source`.
    fn put(&self, parent: &mut Value, value: Value, source: &Value) {
        if let Self::Field(name) = self {
            let mut fields = parent.as_object().cloned().unwrap_or_default();
            drop(if value.is_null() { fields.remove(name) } else { fields.insert(name.clone(), value) });
            return *parent = fields.into();
        }
        let position = |list| self.matches(list).iter().position(|own| *own);
        let others = items(parent).iter().zip(self.matches(parent)).filter(|(_, own)| !own);
        let mut list: Vec<_> = others.map(|(item, _)| item.clone()).collect();
        let at = position(parent).or(position(source)).unwrap_or_default().min(list.len());
        let new = if let Self::Flag(_) = self { items(&value).to_vec() } else { vec![value] };
        list.splice(at..at, new.into_iter().filter(|item| !item.is_null()));
        *parent = list.into();
    }

    /// Whether each item of `list` belongs to this segment.
    fn matches(&self, list: &Value) -> Vec<bool> {
        match self {
            Self::Field(_) => Vec::new(),
            Self::Item { key, id } => items(list).iter().map(|item| item[key] == *id).collect(),
            Self::Flag(name) => flag_names(items(list)).map(|own| own == name).collect(),
        }
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |id: &Value| id.as_str().map_or_else(|| id.to_string(), str::to_owned);
        for (list, noun) in [("volumes", "volume"), ("volumeMounts", "mount"), ("env", "variable")] {
            if let Some(id) = self.item_of(list) {
                return write!(f, "the {noun} {}", text(id));
            }
        }
        if let Some(Segment::Flag(name)) = self.0.last() {
            return write!(f, "--{name}");
        }
        self.0.iter().enumerate().try_for_each(|(index, segment)| match segment {
            Segment::Field(name) | Segment::Flag(name) => write!(f, "{}{name}", if index == 0 { "" } else { "." }),
            Segment::Item { id, .. } => write!(f, "[{}]", text(id)),
        })
    }
}

fn copy(path: &[Segment], from: &Value, to: &mut Value) {
    let Some((segment, rest)) = path.split_first() else { return from.clone_into(to) };
    let mut child = segment.get(to);
    copy(rest, &segment.get(from), &mut child);
    segment.put(to, child, from);
}

pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Releases of kubeadm differ in which empty fields they write, so an empty field equals a missing one.
fn same(one: &Value, other: &Value) -> bool {
    match (one, other) {
        _ if one == other => true,
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(one, other)| same(one, other))
        }
        (Value::Object(_) | Value::Null, Value::Object(_) | Value::Null) => {
            let mut keys = [one, other].into_iter().filter_map(Value::as_object).flat_map(|fields| fields.keys());
            keys.all(|key| same(field(one, key), field(other, key)))
        }
        _ => [one, other].iter().all(|value| value.is_null() || **value == "0s" || **value == json!([])),
    }
}

fn field<'a>(object: &'a Value, key: &str) -> &'a Value {
    let is_default = key == "type" && object[key] == "" || key == "readOnly" && object[key] == false;
    if is_default { &Value::Null } else { &object[key] }
}
