//! The API server's EncryptionConfiguration: the one that the extra `encryption` keeps, and comparing any two.

use std::collections::BTreeSet;

use base64::prelude::*;
use config::{Arg, ClusterConfiguration, yaml};
use serde_json::{Value, json};

/// The API server's flag that names the file.
pub const FLAG: &str = "encryption-provider-config";
/// The extra's file in `certificatesDir`.
pub const FILE: &str = "kubewright-encryption.yaml";
/// The file beside it with the keys that rotations have dropped. A snapshot of etcd's database alone needs them.
pub const RETIRED_FILE: &str = "kubewright-encryption-retired.yaml";

/// Where the extra keeps its file. The API server mounts that directory anyway, and a snapshot holds it.
pub fn path(cluster: &ClusterConfiguration) -> String {
    crate::paths::join(&cluster.certificates_dir, FILE)
}

/// The flag that names the extra's file.
pub fn flag(cluster: &ClusterConfiguration) -> Arg {
    Arg::new(FLAG, path(cluster))
}

/// A configuration with one entry for each resource, as the extra writes it. The default encrypts nothing.
///
/// It has no `Debug`, since it holds keys.
#[derive(Clone, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Providers(std::collections::BTreeMap<String, Vec<Value>>);

impl Providers {
    /// Encrypts `resources` with `key`, and reads nothing else.
    pub fn new(resources: BTreeSet<String>, key: &[u8; 32]) -> Self {
        let name = format!("key-{}", pki::sha256_hex(key).chars().take(12).collect::<String>());
        let provider = json!({"secretbox": {"keys": [{"name": name, "secret": BASE64_STANDARD.encode(key)}]}});
        Self(resources.into_iter().map(|resource| (resource, vec![provider.clone()])).collect())
    }

    /// Reads a file, unless it is no EncryptionConfiguration.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let (config, mut parsed) = (yaml::from_slice(text).ok()?, Self::default());
        for entry in config["resources"].as_array()? {
            for resource in entry["resources"].as_array()? {
                parsed.0.entry(resource.as_str()?.to_owned()).or_insert(entry["providers"].as_array()?.clone());
            }
        }
        Some(parsed)
    }

    /// Writes as this one does, and also reads all that `other` reads.
    pub fn also_reading(&self, other: &Self) -> Self {
        let both = |resource: &String| {
            let mut providers = self.of(resource);
            providers.extend(other.of(resource).into_iter().filter(|it| !self.of(resource).contains(it)));
            (resource.clone(), providers)
        };
        Self(self.0.keys().chain(other.0.keys()).map(both).collect())
    }

    /// The resources that it has an entry for.
    pub fn resources(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    /// The resources that it writes encrypted.
    pub fn encrypted(&self) -> BTreeSet<String> {
        self.resources().filter(|it| self.of(it).first() != Some(&identity())).cloned().collect()
    }

    /// The file's text. With no entries there is none: an API server refuses such a file.
    pub fn to_yaml(&self) -> Option<String> {
        (!self.0.is_empty()).then(|| yaml::to_string(&self.document()))
    }

    /// The EncryptionConfiguration.
    pub fn document(&self) -> Value {
        let entries = Vec::from_iter(self.0.iter().map(|(name, all)| json!({"resources": [name], "providers": all})));
        json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": entries})
    }

    fn of(&self, resource: &str) -> Vec<Value> {
        self.0.get(resource).cloned().unwrap_or_else(|| vec![identity()])
    }
}

fn identity() -> Value {
    json!({"identity": {}})
}

/// Whether the `own` EncryptionConfiguration reads all that the `saved` one could. `None` is no encryption.
pub fn can_decrypt(own: Option<&[u8]>, saved: Option<&[u8]>) -> bool {
    has_providers(own, saved, usize::MAX)
}

/// Whether the `own` EncryptionConfiguration reads what the `other` one writes, which it does with its first key.
pub fn reads_new_writes(own: &[u8], other: &[u8]) -> bool {
    has_providers(Some(own), Some(other), 1)
}

/// Whether the EncryptionConfiguration `dropped` reads a `value` in etcd and `kept` does not, by the names of their keys.
pub fn would_lose(kept: &Value, dropped: &Value, resource: &str, value: &[u8]) -> bool {
    // An encrypted value begins with `k8s:enc:<provider>:<version>:<name>:`.
    let header = value.strip_prefix(b"k8s:enc:").map(|rest| Vec::from_iter(rest.splitn(4, |byte| *byte == b':')));
    let is = |text: &Value, bytes: &[u8]| text.as_str().map(str::as_bytes) == Some(bytes);
    let reads = |config: &Value, resource: &str| {
        providers(config, resource).iter().any(|way| match header.as_deref() {
            Some([kind, _, name, _]) => is(&way[0], kind) && is(&way[1], name),
            _ => way == "identity",
        })
    };
    // etcd's keys do not give every resource its name in the API, so a key that `kept` lacks altogether counts too.
    let has_key = |config| resources(config).any(|resource| reads(config, resource));
    reads(dropped, resource) && !reads(kept, resource) || header.is_some() && has_key(dropped) && !has_key(kept)
}

/// The kind of provider with which any EncryptionConfiguration writes `resource`, such as `identity`.
pub fn writer(config: &Value, resource: &str) -> String {
    let first = providers(config, resource).into_iter().next().unwrap_or_default();
    first[0].as_str().unwrap_or("identity").to_owned()
}

/// Whether `own` has the first `count` providers that `saved` has for each resource.
fn has_providers(own: Option<&[u8]>, saved: Option<&[u8]>, count: usize) -> bool {
    let parse = |file: Option<&[u8]>| file.map_or(Some(Value::Null), |file| yaml::from_slice(file).ok());
    let (Some(own), Some(saved)) = (parse(own), parse(saved)) else {
        return own == saved;
    };
    resources(&own).chain(resources(&saved)).all(|resource| {
        let available = providers(&own, resource);
        providers(&saved, resource).iter().take(count).all(|needed| available.contains(needed))
    })
}

/// The resources and wildcards that `config` names.
fn resources(config: &Value) -> impl Iterator<Item = &str> {
    list(&config["resources"]).iter().flat_map(|entry| list(&entry["resources"])).filter_map(Value::as_str)
}

/// Each way in which `config` reads a resource: one for each key. The first entry that matches counts.
fn providers(config: &Value, resource: &str) -> Vec<Value> {
    let group = format!("*.{}", resource.split_once('.').map_or("", |(_, group)| group));
    let matches =
        |entry: &&Value| list(&entry["resources"]).iter().any(|it| it == resource || *it == *group || it == "*.*");
    let Some(entry) = list(&config["resources"]).iter().find(matches) else { return vec![json!("identity")] };
    let kinds = list(&entry["providers"]).iter().filter_map(Value::as_object).flatten();
    let ways = |(kind, settings): (&String, &Value)| match kind.as_str() {
        "identity" => vec![json!("identity")],
        "kms" => vec![json!([kind, settings["name"]])],
        _ => list(&settings["keys"]).iter().map(|key| json!([kind, key["name"], key["secret"]])).collect(),
    };
    kinds.flat_map(ways).collect()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(text: &str) -> Option<&[u8]> {
        (!text.is_empty()).then_some(text.as_bytes())
    }

    fn document(resource: &str, providers: &[&str]) -> Value {
        let provider = |name: &&str| match name.split_once('=') {
            Some((name, secret)) => json!({"aescbc": {"keys": [{"name": name, "secret": secret}]}}),
            None => json!({"identity": {}}),
        };
        json!({"resources": [{"resources": [resource], "providers": Vec::from_iter(providers.iter().map(provider))}]})
    }

    #[test]
    fn a_value_is_lost_if_only_the_dropped_configuration_reads_it() {
        let (plain, by_a, by_b) = ("k8s\0", "k8s:enc:aescbc:v1:a:x:y", "k8s:enc:aescbc:v1:b:x");
        let (one, two) = (document("secrets", &["a=1"]), document("secrets", &["b=2", "a=1"]));
        let (wide, open) = (document("*.*", &["a=1", "identity"]), document("secrets", &["identity", "a=1"]));
        let apps = document("deployments.apps", &["b=2"]);
        let kms = json!({"resources": [{"resources": ["secrets"], "providers": [{"kms": {"name": "b"}}]}]});
        for (what, kept, dropped, resource, value, is_lost) in [
            ("a dropped key", &one, &two, "secrets", by_b, true),
            ("a key of both", &one, &two, "secrets", by_a, false),
            ("a key of neither", &one, &open, "secrets", by_b, false),
            ("a resource that neither encrypts", &one, &two, "configmaps", plain, false),
            ("a kept key on another resource", &one, &wide, "configmaps", by_a, true),
            ("plain text", &one, &open, "secrets", plain, true),
            ("plain text from before encryption", &one, &Value::Null, "secrets", plain, true),
            ("no encryption any more", &Value::Null, &one, "secrets", by_a, true),
            ("a resource that etcd names otherwise", &one, &apps, "deployments", by_b, true),
            ("a KMS plugin", &two, &kms, "secrets", "k8s:enc:kms:v2:b:x", true),
            ("a value cut short", &one, &two, "secrets", "k8s:enc:aescbc", false),
        ] {
            assert_eq!(would_lose(kept, dropped, resource, value.as_bytes()), is_lost, "{what}");
        }
    }

    #[test]
    fn an_encryption_configuration_must_read_what_the_saved_one_did() {
        let config = |resource, providers: &[&str]| document(resource, providers).to_string();
        let (first, none) = (config("secrets", &["a=1"]), String::new());
        for (what, own, saved, fits) in [
            ("a comment", format!("# new\n{first}"), &first, true),
            ("a key added", config("secrets", &["b=2", "a=1"]), &first, true),
            ("a wildcard", config("*.", &["a=1", "identity"]), &first, true),
            ("encryption turned on", config("secrets", &["a=1", "identity"]), &none, true),
            ("another secret", config("secrets", &["a=2"]), &first, false),
            ("a key retired", config("secrets", &["b=2"]), &first, false),
            ("another resource", config("configmaps", &["a=1", "identity"]), &first, false),
            ("plain text no longer read", first.clone(), &none, false),
            ("encryption turned off", none.clone(), &first, false),
            ("a damaged file", "{".to_owned(), &first, false),
        ] {
            assert_eq!(can_decrypt(file(&own), file(saved)), fits, "{what}");
        }
    }
}
