//! Comparing two of the API server's EncryptionConfigurations.

use config::yaml;
use serde_json::{Value, json};

/// Whether the `own` EncryptionConfiguration reads all that the `saved` one could. `None` is no encryption.
pub fn can_decrypt(own: Option<&[u8]>, saved: Option<&[u8]>) -> bool {
    has_providers(own, saved, usize::MAX)
}

/// Whether the `own` EncryptionConfiguration reads what the `other` one writes, which it does with its first key.
pub fn reads_new_writes(own: &[u8], other: &[u8]) -> bool {
    has_providers(Some(own), Some(other), 1)
}

/// Whether `own` has the first `count` providers that `saved` has for each resource.
fn has_providers(own: Option<&[u8]>, saved: Option<&[u8]>, count: usize) -> bool {
    let parse = |file: Option<&[u8]>| file.map_or(Some(Value::Null), |file| yaml::from_slice(file).ok());
    let (Some(own), Some(saved)) = (parse(own), parse(saved)) else {
        return own == saved;
    };
    let entries = [&own, &saved].into_iter().flat_map(|config| list(&config["resources"]));
    let mut resources = entries.flat_map(|entry| list(&entry["resources"])).filter_map(Value::as_str);
    resources.all(|resource| {
        let available = providers(&own, resource);
        providers(&saved, resource).iter().take(count).all(|needed| available.contains(needed))
    })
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

    #[test]
    fn an_encryption_configuration_must_read_what_the_saved_one_did() {
        let config = |resource: &str, providers: &[&str]| {
            let provider = |name: &&str| match name.split_once('=') {
                Some((name, secret)) => json!({"aescbc": {"keys": [{"name": name, "secret": secret}]}}),
                None => json!({"identity": {}}),
            };
            let providers: Vec<_> = providers.iter().map(provider).collect();
            json!({"resources": [{"resources": [resource], "providers": providers}]}).to_string()
        };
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
