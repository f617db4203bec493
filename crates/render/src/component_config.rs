//! What the kubelet's and kube-proxy's configurations have in common.

use config::{Duration, yaml};
use serde_json::{Value, json};

use crate::patches::tidy::{is_zero, respell_quantity, tidy};

/// A component's configuration for the whole cluster: the user's document over kubeadm's defaults.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ComponentConfig {
    /// The document, with every field that the user gave, known to us or not.
    pub document: Value,
    /// Whether the user gave a document. kubeadm feels free to replace a configuration that nobody wrote.
    pub user_supplied: bool,
    /// One line for each value that departs from what the rest of the cluster expects.
    pub warnings: Vec<String>,
}

/// The little that must be known of a Go type to write a document as kubeadm does after reading it into that type.
pub(crate) struct Schema {
    /// Durations besides those whose default is `0s`.
    pub durations: &'static [&'static str],
    /// Top-level numbers and switches that are left out when zero.
    pub omitted_when_zero: &'static [&'static str],
    /// Top-level strings, lists and mappings that mean something when empty.
    pub kept_when_empty: &'static [&'static str],
    /// JSON pointers to the defaults that it is unwise to change.
    pub recommended: &'static [&'static str],
}

impl ComponentConfig {
    pub(crate) fn new(defaults: Value, user: Option<&Value>, schema: &Schema) -> Self {
        let mut document = defaults.clone();
        if let Some(Value::Object(user)) = user {
            let mut user = user.clone();
            // kind writes a `metadata` into every document. Neither component has that field.
            user.retain(|key, value| key != "metadata" && !schema.omits(key, value));
            schema.overlay("", &mut document, &user.into());
        }
        let warnings = schema.recommended.iter().filter_map(|pointer| {
            let recommended = defaults.pointer(pointer).filter(|value| *value != "")?;
            let provided = document.pointer(pointer).filter(|provided| *provided != recommended)?;
            let (field, kind) = (pointer.trim_start_matches('/').replace('/', "."), &defaults["kind"]);
            Some(format!(
                "The recommended value for {field:?} in {kind} is: {recommended}; the provided value is: {provided}"
            ))
        });
        Self { warnings: warnings.collect(), document, user_supplied: user.is_some() }
    }

    /// The document's text.
    pub fn to_yaml(&self) -> String {
        yaml::to_string(&self.document)
    }

    /// The `metadata` of the ConfigMap that holds `data`, with the checksum that marks it as generated.
    pub(crate) fn metadata(&self, name: &str, data: &[(&str, &str)]) -> Value {
        let mut metadata = json!({"name": name, "namespace": crate::objects::KUBE_SYSTEM});
        if !self.user_supplied {
            let mut data = data.to_vec();
            data.sort_unstable();
            let hash = pki::sha256_hex(data.into_iter().map(|(_, text)| text).collect::<String>());
            metadata["annotations"] = json!({"kubeadm.kubernetes.io/component-config.hash": format!("sha256:{hash}")});
        }
        metadata
    }
}

impl Schema {
    fn omits(&self, key: &str, value: &Value) -> bool {
        is_zero(value)
            && match value {
                Value::Bool(_) | Value::Number(_) => self.omitted_when_zero.contains(&key),
                _ => !self.kept_when_empty.contains(&key),
            }
    }

    fn overlay(&self, key: &str, target: &mut Value, user: &Value) {
        match (&mut *target, user) {
            (Value::Object(fields), Value::Object(user)) => {
                for (key, value) in user.iter().filter(|(key, value)| !is_unset(key, value)) {
                    self.overlay(key, fields.entry(key).or_insert(Value::Null), value);
                }
            }
            (Value::Null, Value::Object(_)) => {
                *target = json!({});
                self.overlay(key, target, user);
            }
            (Value::String(_), Value::String(text)) if text.is_empty() => {}
            (default, Value::String(text)) if *default == "0s" || self.durations.contains(&key) => {
                *default = text.parse().map_or_else(|_| text.clone(), |span: Duration| span.to_string()).into();
            }
            _ => {
                target.clone_from(user);
                match key {
                    "infoBufferSize" => respell_quantity(target),
                    "registerWithTaints" | "reservedMemory" => tidy(target),
                    _ => {}
                }
            }
        }
    }
}

fn is_unset(key: &str, value: &Value) -> bool {
    value.is_null() || (is_zero(value) && ["format", "splitStream", "swapBehavior", "vmodule"].contains(&key))
}

/// The zero value of the `logging` section.
pub(crate) fn logging() -> Value {
    json!({
        "flushFrequency": 0,
        "options": {"json": {"infoBufferSize": "0"}, "text": {"infoBufferSize": "0"}},
        "verbosity": 0,
    })
}
