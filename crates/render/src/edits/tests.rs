use serde_json::json;

use super::*;

fn pod(words: &str) -> Value {
    json!({"spec": {"containers": [{"name": "x", "command": words.split(' ').collect::<Vec<_>>()}]}})
}

fn names(settings: &[Setting]) -> String {
    settings.iter().map(Setting::to_string).collect::<Vec<_>>().join(" ")
}

fn since(render: Value) -> Baseline {
    Baseline { reference: vec![render], ..Baseline::default() }
}

#[test]
fn flags() {
    for (case, old, found, wanted, merged, kept, conflicts) in [
        ("no edit", "x --a=1", "x --a=1", "x --b=1", "x --b=1", "", ""),
        ("reordered", "x --a=1 --b=1", "x --b=1 --a=1", "x --a=2 --b=1", "x --a=2 --b=1", "", ""),
        ("added", "x --a=1", "x --n=1 --a=1", "x --a=2", "x --n=1 --a=2", "--n", ""),
        ("added as two words", "x --a=1", "x --a=1 --n 1", "x --a=2", "x --a=2 --n 1", "--n", ""),
        ("added twice", "x", "x --n=1 --n=2", "x --a=1", "x --n=1 --n=2 --a=1", "--n", ""),
        ("changed", "x --a=1 --b=1", "x --a=9 --b=1", "x --a=1 --b=2", "x --a=9 --b=2", "--a", ""),
        ("removed", "x --a=1 --b=1", "x --b=1", "x --a=1 --b=2", "x --b=2", "--a", ""),
        ("now configured", "x", "x --n=1", "x --n=1", "x --n=1", "", ""),
        ("changed by both", "x --a=1", "x --a=9", "x --a=2", "x --a=2", "", "--a"),
        ("changed, and no longer configured", "x --a=1", "x --a=9", "x", "x", "", "--a"),
        ("wrapped", "x --a=1", "sh -c x", "x --a=1", "sh -c x", "spec.containers[x].command", ""),
        ("wrapped and changed", "x --a=1", "sh -c x", "x --a=2", "x --a=2", "", "spec.containers[x].command"),
    ] {
        let result = merge(&pod(found), &pod(wanted), &since(pod(old)));
        assert_eq!(
            (result.document, &*names(&result.kept), &*names(&result.conflicts)),
            (pod(merged), kept, conflicts),
            "{case}"
        );
    }
}

#[test]
fn volumes_variables_sidecars_and_fields_survive_a_new_image() {
    let old = json!({"spec": {
        "containers": [{"name": "x", "image": "x:1", "livenessProbe": {"port": 1}, "volumeMounts": [{"mountPath": "/a"}]}],
        "volumes": [{"name": "a"}],
    }});
    let found = json!({"metadata": {"creationTimestamp": null}, "spec": {
        "containers": [
            {"name": "x", "image": "x:1", "env": [{"name": "E", "value": "secret"}], "resources": {"limits": {"cpu": "2"}},
                "volumeMounts": [{"mountPath": "/b"}, {"mountPath": "/a", "readOnly": false}]},
            {"name": "kms", "image": "kms:1"},
        ],
        "volumes": [{"name": "a"}, {"name": "b"}],
    }});
    let [mut wanted, mut expected] = [old.clone(), found.clone()];
    [&mut wanted, &mut expected].into_iter().for_each(|pod| pod["spec"]["containers"][0]["image"] = "x:2".into());
    let merged = merge(&found, &wanted, &since(old));
    assert_eq!((names(&differences(&merged.document, &[&expected])), merged.conflicts.len()), (String::new(), 0));
    assert_eq!(merged.kept.len(), 6, "{}", names(&merged.kept));
    assert!(names(&merged.kept).contains("the variable E") && !names(&merged.kept).contains("secret"));
}

#[test]
fn a_value_that_the_configuration_once_had_is_no_edit() {
    let (old, new) = (json!({"maxPods": 50, "a": {"b": 1}}), json!({"maxPods": 60}));
    let retired = differences(&old, &[&new]).iter().map(|setting| setting.digest(&old)).collect();
    let baseline = Baseline { retired, ..since(json!({})) };
    assert_eq!(merge(&old, &new, &baseline).document, new);
    assert_eq!(names(&merge(&json!({"maxPods": 51}), &new, &baseline).conflicts), "maxPods");
}

#[test]
fn a_document_of_any_shape_is_merged() {
    let shapes =
        [json!(null), json!(1), json!("a"), json!([1, 1]), json!([{"name": 1}]), json!({"name": [null]}), json!([])];
    let documents =
        ["command", "env", "containers", "a"].map(|key| shapes.clone().map(|shape| json!({key: shape}))).concat();
    for (found, old) in documents.iter().flat_map(|found| documents.iter().map(move |old| (found, old))) {
        let merged = merge(found, old, &since(old.clone()));
        assert!(merged.conflicts.is_empty() && merge(found, found, &since(old.clone())).document == *found);
    }
}
