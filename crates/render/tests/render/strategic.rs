//! Strategic merge, on the target that is neither tidied nor checked afterwards.

use kubewright_render::patches::{Patches, Target};
use proptest::{prelude::*, sample::subsequence};
use serde_json::{Value, json};

use crate::{files, seeded, value};

fn merge(original: &Value, patch: &Value) -> Result<Value, String> {
    let (patches, _) = Patches::parse(files(&[("kubeletconfiguration.json", &patch.to_string())])).unwrap();
    patches.apply(Target::KubeletConfiguration, original.clone()).map_err(|error| error.to_string())
}

fn env(names: &[&str], text: &str) -> Vec<Value> {
    names.iter().map(|name| json!({"name": name, "value": text})).collect()
}

fn names(document: &Value) -> Vec<&str> {
    document["env"].as_array().unwrap().iter().map(|item| item["name"].as_str().unwrap()).collect()
}

#[test]
fn directives() {
    let abc = "env: [{name: a}, {name: b}, {name: c}]";
    for (original, patch, want) in [
        ("{a: {b: 1, c: 2}}", "{a: {b: null, d: {e: null, f: 3}}}", "{a: {c: 2, d: {f: 3}}}"),
        ("{a: {b: 1}}", "{a: {$patch: replace, c: 2}}", "{a: {c: 2}}"),
        ("{a: {b: 1}}", "{a: {$patch: delete}, c: {$patch: delete}}", "{a: {}}"),
        ("args: [a, b]", "args: [c]", "args: [c]"),
        ("tolerations: [{key: a}]", "tolerations: [{key: b}]", "tolerations: [{key: b}]"),
        (abc, "env: [{name: d}]", "env: [{name: d}, {name: a}, {name: b}, {name: c}]"),
        (abc, "env: [{name: b}, {name: d}]", "env: [{name: a}, {name: b}, {name: d}, {name: c}]"),
        (abc, "env: [{name: c}, {name: a}]", "env: [{name: b}, {name: c}, {name: a}]"),
        (abc, "env: [{name: b, $patch: delete}]", "env: [{name: a}, {name: c}]"),
        (abc, "env: [{name: d}, {$patch: replace}]", "env: [{name: d}]"),
        (abc, "$setElementOrder/env: [{name: c}, {name: b}]", "env: [{name: a}, {name: c}, {name: b}]"),
        (
            abc,
            "{$setElementOrder/env: [{name: c}, {name: d}], env: [{name: d}]}",
            "env: [{name: a}, {name: b}, {name: c}, {name: d}]",
        ),
        ("ports: [{containerPort: 1}]", "ports: [{containerPort: 1, name: a}]", "ports: [{containerPort: 1, name: a}]"),
        ("finalizers: [a, b]", "finalizers: [b, c]", "finalizers: [a, b, c]"),
        ("finalizers: [a, b]", "$deleteFromPrimitiveList/finalizers: [a, z]", "finalizers: [b]"),
        (
            "volumes: [{name: v, hostPath: {path: /}}]",
            "volumes: [{name: v, emptyDir: {}, $retainKeys: [name, emptyDir]}]",
            "volumes: [{name: v, emptyDir: {}}]",
        ),
        (
            "containers: []",
            "containers: [{name: a, env: [{name: x, $patch: delete}, {$patch: replace}]}]",
            "containers: [{name: a, env: []}]",
        ),
    ] {
        assert_eq!(merge(&value(original), &value(patch)), Ok(value(want)), "{patch}");
    }
}

#[test]
fn contradictions_are_refused() {
    for (patch, want) in [
        ("$patch: merge", "$patch is \"merge\""),
        ("env: [{$patch: delete}]", "an item of env has no name"),
        ("{$retainKeys: [env], other: 1}", "sets other, which its $retainKeys does not list"),
        ("$setElementOrder/env: a", "$setElementOrder/env must be a list"),
        ("{$setElementOrder/env: [{name: b}, {name: a}], env: [{name: a}, {name: b}]}", "not in the order"),
        ("{$setElementOrder/env: [{name: a}], env: [{name: b}]}", "not in the order"),
    ] {
        let error = merge(&value("env: [{name: a}]"), &value(patch)).unwrap_err();
        assert!(error.contains(want), "{error}");
    }
}

fn some_names() -> impl Strategy<Value = Vec<&'static str>> {
    subsequence(vec!["a", "b", "c", "d", "e", "f"], 0..=6).prop_shuffle()
}

/// Objects over a few keys, so that two of them often meet.
fn object(keys: &'static [&'static str]) -> impl Strategy<Value = Value> {
    let key = prop::sample::select(keys);
    let leaf = prop::sample::select(vec![json!(null), json!(1), json!("a"), json!("delete"), json!("replace")]);
    let inner_key = key.clone();
    let any = leaf.prop_recursive(4, 32, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((inner_key.clone(), inner), 0..4).prop_map(Value::from_iter),
        ]
    });
    prop::collection::vec((key, any), 0..4).prop_map(Value::from_iter)
}

const FIELDS: &[&str] = &["env", "name", "finalizers", "args"];
const ALL_KEYS: &[&str] =
    &["env", "name", "finalizers", "$patch", "$retainKeys", "$setElementOrder/env", "$deleteFromPrimitiveList/env"];

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_list_becomes_the_union_and_keeps_both_orders(old in some_names(), new in some_names()) {
        let patch = json!({"env": env(&new, "new")});
        let merged = merge(&json!({"env": env(&old, "old")}), &patch).unwrap();
        let (patched, untouched): (Vec<_>, Vec<_>) = names(&merged).into_iter().partition(|name| new.contains(name));
        prop_assert_eq!(&patched, &new);
        prop_assert_eq!(untouched, Vec::from_iter(old.into_iter().filter(|name| !new.contains(name))));
        for item in merged["env"].as_array().unwrap() {
            prop_assert_eq!(item["value"] == "new", new.iter().any(|name| item["name"] == *name));
        }
        prop_assert_eq!(merge(&merged, &patch), Ok(merged.clone()));
    }

    #[test]
    fn deletions_and_an_order_reach_any_list(old in some_names(), new in some_names()) {
        let mut items = env(&new, "new");
        let gone = old.iter().filter(|name| !new.contains(name));
        items.extend(gone.map(|name| json!({"name": name, "$patch": "delete"})));
        let patch = json!({"env": items, "$setElementOrder/env": env(&new, "")});
        prop_assert_eq!(merge(&json!({"env": env(&old, "old")}), &patch), Ok(json!({"env": env(&new, "new")})));
    }

    #[test]
    fn without_lists_it_is_a_merge_patch(original in object(&["a", "b"]), patch in object(&["a", "b"])) {
        prop_assume!(!patch.to_string().contains('['));
        let mut want = original.clone();
        json_patch::merge(&mut want, &patch);
        prop_assert_eq!(merge(&original, &patch), Ok(want));
    }

    #[test]
    fn any_patch_is_refused_or_leaves_no_directive(original in object(FIELDS), patch in object(ALL_KEYS)) {
        match merge(&original, &patch) {
            Ok(merged) => prop_assert!(!merged.to_string().contains('$'), "{merged}"),
            Err(error) => prop_assert!(error.starts_with("patch file"), "{error}"),
        }
    }
}
