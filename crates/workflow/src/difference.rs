//! The fields in which two configurations differ.

use std::fmt;

use serde_json::Value;

/// One field with two values.
#[derive(Debug, PartialEq)]
pub struct Difference {
    /// The field, as `cluster.networking.podSubnet`.
    pub field: String,
    before: Value,
    after: Value,
}

/// Compares field by field. A list counts as one field.
pub fn between(before: &Value, after: &Value) -> Vec<Difference> {
    let mut found = Vec::new();
    walk("", before, after, &mut found);
    found
}

fn walk(field: &str, before: &Value, after: &Value, found: &mut Vec<Difference>) {
    let mapping = |value: &Value| value.is_object() || value.is_null();
    if before == after {
    } else if mapping(before) && mapping(after) {
        let keys = [before, after].into_iter().filter_map(Value::as_object).flat_map(|object| object.keys());
        for key in keys.collect::<std::collections::BTreeSet<_>>() {
            let inner = if field.is_empty() { key.clone() } else { format!("{field}.{key}") };
            walk(&inner, &before[key], &after[key], found);
        }
    } else {
        found.push(Difference { field: field.to_owned(), before: before.clone(), after: after.clone() });
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { field, before, after } = self;
        // Tokens are secret, and an environment variable's value often is.
        if ["Tokens", "certificateKey", "extraEnvs"].iter().any(|secret| field.ends_with(secret)) {
            return write!(f, "{field} has changed");
        }
        if let Some(changes) = flag_changes(before, after).filter(|_| field.ends_with("xtraArgs")) {
            return write!(f, "{field} {changes}");
        }
        let show = |value: &Value| if value.is_null() { "not set".to_owned() } else { value.to_string() };
        write!(f, "{field} was {} and is now {}", show(before), show(after))
    }
}

/// The flags that only one of two lists has, if there are any.
fn flag_changes(before: &Value, after: &Value) -> Option<String> {
    let only_in = |verb: &str, list: &Value, other: &Value| {
        let own = list.as_array()?.iter().filter(|flag| !other.as_array().is_some_and(|other| other.contains(flag)));
        let word =
            |flag: &Value| Some(format!("--{}={}", flag["name"].as_str()?, flag["value"].as_str().unwrap_or("")));
        let words: Vec<_> = own.filter_map(word).collect();
        (!words.is_empty()).then(|| format!("{verb} {}", words.join(" ")))
    };
    let changes: Vec<_> =
        [only_in("loses", before, after), only_in("gains", after, before)].into_iter().flatten().collect();
    (!changes.is_empty()).then(|| changes.join(", and "))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_list_of_flags_is_shown_by_those_that_change() {
        let flags = |level: &str| json!({"extraArgs": [{"name": "a", "value": "b"}, {"name": "v", "value": level}]});
        assert_eq!(between(&flags("1"), &flags("2"))[0].to_string(), "extraArgs loses --v=1, and gains --v=2");
        assert_eq!(between(&json!({}), &flags("2"))[0].to_string(), "extraArgs gains --a=b --v=2");
    }

    #[test]
    fn names_each_field_and_no_secret() {
        let before = json!({"a": {"same": 1, "list": [1]}, "bootstrapTokens": [{"token": "abcdef.secret"}]});
        let after = json!({"a": {"same": 1, "list": [1, 2]}, "b": {"new": "x"}, "bootstrapTokens": [{}]});
        let lines: Vec<_> = between(&before, &after).iter().map(ToString::to_string).collect();
        assert_eq!(
            lines,
            ["a.list was [1] and is now [1,2]", r#"b.new was not set and is now "x""#, "bootstrapTokens has changed"]
        );
        assert_eq!(between(&before, &before), []);
    }
}
