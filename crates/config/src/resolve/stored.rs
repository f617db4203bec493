//! The `ClusterConfiguration` that a cluster stores, which a newer kubeadm may have written.
//!
//! The cluster already runs with it, so the rules for a user's file do not apply, and a write changes only the fields
//! that it means to.

use serde_json::{Value, json};

use super::Draft;
use crate::{
    ApiEndpoint, ClusterConfiguration, Documents, EncryptionAlgorithm, Kind, Problems, documents::V1BETA3, path, yaml,
};

impl ClusterConfiguration {
    /// Reads the text in the `kubeadm-config` ConfigMap. This fails only where a field has no usable value.
    pub fn from_stored(text: &str) -> Result<Self, Problems> {
        let name = Kind::Cluster.as_str();
        let documents = match editable(text) {
            // The fields that a later version of kubeadm's API shares with v1beta4 are all that can be used.
            Some(mut document) if document["apiVersion"] != Kind::Cluster.api_version() => {
                path::set(&mut document, "apiVersion", Kind::Cluster.api_version().into());
                Documents::parse(name, yaml::to_string(&document).as_bytes())?
            }
            _ => Documents::parse(name, text.as_bytes())?,
        };
        documents.require(&[Kind::Cluster])?;
        let mut draft = Draft::new(&documents, Kind::Cluster);
        if !draft.has("etcd.external") {
            draft.set_default("etcd.local", json!({}));
        }
        // Only new keys depend on it, and any CA can sign a key of the default type.
        if draft.parsed::<EncryptionAlgorithm>("encryptionAlgorithm").is_none() {
            draft.set("encryptionAlgorithm", Value::Null);
        }
        draft.settle();
        let mut cluster: Self = draft.finish_leniently()?;
        cluster.control_plane_endpoint =
            cluster.control_plane_endpoint.map(|endpoint| endpoint.with_default_port(ApiEndpoint::DEFAULT_PORT));
        Ok(cluster)
    }

    /// The text to store in place of `stored`. Fields of that which this program does not know are kept.
    pub fn to_stored(&self, stored: &str) -> String {
        let wanted = json!(self);
        yaml::to_string(&match editable(stored).zip(Self::from_stored(stored).ok()) {
            Some((document, understood)) => with_changes(&document, &json!(understood), &wanted),
            None => wanted,
        })
    }
}

/// The document, if it is of v1beta4 or a later version. One of v1beta3 holds nothing that is unknown.
fn editable(text: &str) -> Option<Value> {
    let document = yaml::from_slice(text.as_bytes()).ok()?;
    let version = document["apiVersion"].as_str()?;
    let is_older = ("kubeadm.k8s.io/v1alpha"..=V1BETA3).contains(&version);
    (version.starts_with("kubeadm.k8s.io/") && !is_older).then_some(document)
}

/// `stored`, with the changes that lead from `understood` to `wanted`.
fn with_changes(stored: &Value, understood: &Value, wanted: &Value) -> Value {
    match (stored, understood, wanted) {
        _ if understood == wanted && !stored.is_null() => stored.clone(),
        (Value::Object(fields), Value::Object(known), Value::Object(next)) => {
            let mut fields = fields.clone();
            fields.retain(|key, _| next.contains_key(key) || !known.contains_key(key));
            fields.extend(
                next.iter().map(|(key, next)| (key.clone(), with_changes(&stored[key], &understood[key], next))),
            );
            fields.into()
        }
        (Value::Array(_), Value::Array(known), Value::Array(next)) => {
            let item = |next: &Value| {
                let same_name =
                    || known.iter().position(|known| next["name"].is_string() && known["name"] == next["name"]);
                let index = known.iter().position(|known| known == next).or_else(same_name);
                index.map_or_else(|| next.clone(), |index| with_changes(&stored[index], &understood[index], next))
            };
            next.iter().map(item).collect()
        }
        _ => wanted.clone(),
    }
}
