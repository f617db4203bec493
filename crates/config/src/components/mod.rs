//! Whether the kubelet and kube-proxy can decode their documents. What the values mean is left to them.

mod fields;

use serde_json::Value;

use crate::{Duration, Kind, names::did_you_mean, path, problem::MAX_LISTED};

/// A field that its component would refuse or ignore.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// Its path, such as `logging.verbosity`.
    pub field: String,
    /// What is wrong. It quotes no value, since `staticPodURLHeader` may hold a secret.
    pub message: String,
    /// Whether the component has no such field. Otherwise its type is wrong, and the component would not start.
    pub is_unknown: bool,
}

/// A Go type, as far as decoding JSON goes.
#[derive(Clone, Copy)]
enum Type {
    Bool,
    Text,
    /// From the first to the second.
    Integer(i64, i64),
    Float,
    Duration,
    DurationOrNanoseconds,
    Quantity,
    Time,
    List(&'static Type),
    Map(&'static Type),
    /// Names with spaces between, and the type that they share.
    Object(&'static [(&'static str, Type)]),
}

/// The unknown and mistyped fields of a `KubeletConfiguration` or `KubeProxyConfiguration`. Other kinds have none.
pub fn check(kind: Kind, document: &Value) -> Vec<Finding> {
    let mut findings = Vec::new();
    match kind {
        Kind::Kubelet => walk(fields::KUBELET, document, "", &mut findings),
        Kind::KubeProxy => walk(fields::KUBE_PROXY, document, "", &mut findings),
        _ => {}
    }
    findings
}

/// Whether a text is an amount such as `500m` or `2Gi`.
pub fn is_quantity(text: &str) -> bool {
    const SUFFIXES: [&str; 16] = ["", "n", "u", "m", "k", "M", "G", "T", "P", "E", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    let is_number = |number: &str| number.parse().is_ok_and(f64::is_finite);
    SUFFIXES.iter().any(|suffix| text.strip_suffix(suffix).is_some_and(is_number))
}

fn walk(wanted: Type, value: &Value, at: &str, findings: &mut Vec<Finding>) {
    match (wanted, value) {
        (Type::List(item), Value::Array(items)) => {
            items.iter().enumerate().for_each(|(index, value)| walk(*item, value, &format!("{at}[{index}]"), findings));
        }
        (Type::Map(item), Value::Object(entries)) => {
            entries.iter().for_each(|(key, value)| walk(*item, value, &path::child(at, key), findings));
        }
        (Type::Object(groups), Value::Object(entries)) => {
            let fields = || groups.iter().flat_map(|(names, shared)| names.split(' ').map(|name| (name, *shared)));
            for (key, value) in entries {
                match fields().find(|(name, _)| name == key) {
                    Some((_, wanted)) => walk(wanted, value, &path::child(at, key), findings),
                    None if findings.len() >= MAX_LISTED => {}
                    None => {
                        let message = format!("unknown field{}", did_you_mean(key, fields().map(|(name, _)| name)));
                        findings.push(Finding { field: path::child(at, key), message, is_unknown: true });
                    }
                }
            }
        }
        _ if wanted.takes(value) => {}
        _ => findings.push(Finding { field: at.to_owned(), message: wanted.demand(value), is_unknown: false }),
    }
}

impl Type {
    fn takes(self, value: &Value) -> bool {
        match (self, value) {
            (_, Value::Null)
            | (Self::Bool, Value::Bool(_))
            | (Self::Text, Value::String(_))
            | (Self::Float | Self::Quantity | Self::DurationOrNanoseconds, Value::Number(_)) => true,
            (Self::Integer(least, most), Value::Number(number)) => {
                number.as_f64().is_some_and(|it| it.fract() == 0.0 && (least as f64..=most as f64).contains(&it))
            }
            (Self::Duration | Self::DurationOrNanoseconds, Value::String(text)) => text.parse::<Duration>().is_ok(),
            (Self::Quantity, Value::String(text)) => is_quantity(text.trim()),
            (Self::Time, Value::String(text)) => crate::checks::time(text).is_ok(),
            _ => false,
        }
    }

    fn demand(self, found: &Value) -> String {
        let wanted = match self {
            Self::Integer(least, most) if found.is_number() => &format!("a whole number from {least} to {most}"),
            Self::Integer(..) => "a whole number",
            Self::Bool => "true or false",
            Self::Text => "a string",
            Self::Float => "a number",
            Self::Duration | Self::DurationOrNanoseconds => "a duration such as 30s or 1h30m",
            Self::Quantity => "a quantity such as 500m, 2 or 512Mi",
            Self::Time => "a time such as 2030-01-31T12:00:00Z",
            Self::List(_) => "a list",
            Self::Map(_) | Self::Object(_) => "a mapping",
        };
        let hint = match (self, found) {
            (Self::Text, Value::Bool(_) | Value::Number(_)) => "; put it in quotes",
            (Self::Bool | Self::Integer(..) | Self::Float, Value::String(_)) => ", without quotes",
            _ => "",
        };
        format!("must be {wanted}{hint}")
    }
}
