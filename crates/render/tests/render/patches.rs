use kubewright_render::{
    Node, Result,
    patches::{Kind, Patches, Target},
    pods::Component,
};
use serde_json::Value;

use crate::{files, patches, setup, value};

const ETCD: Target = Target::Pod(Component::Etcd);

fn patched(named: &[(&str, &str)]) -> Result<Value> {
    let pod = value("{metadata: {labels: {a: b}}, spec: {containers: [{name: etcd, command: [etcd, --a, --b]}]}}");
    Patches::parse(files(named))?.0.apply(ETCD, pod)
}

#[test]
fn a_files_name_gives_its_target_type_and_place() {
    let (patches, ignored) = Patches::parse(files(&[
        ("etcd2+merge.json", "{}"),
        ("etcd10+json.yaml", "[]"),
        ("etcd.yaml", "a: 1\n---\n# nothing\n---\nb: 2"),
        ("etcd/etcd-x+strategic.yaml", "{}"),
        ("etcd.v2+json.yaml", "{}"),
        ("kube-scheduler.yaml", "{}"),
        ("etcd.yml", "{}"),
        ("proxy.yaml", "{}"),
        ("etcd9.yaml", ""),
    ]))
    .unwrap();
    let order: Vec<_> = patches.of(ETCD).map(|patch| (patch.file.as_str(), patch.kind)).collect();
    let want = [
        ("etcd/etcd-x+strategic.yaml", Kind::Strategic),
        ("etcd.v2+json.yaml", Kind::Strategic),
        ("etcd.yaml", Kind::Strategic),
        ("etcd.yaml", Kind::Strategic),
        ("etcd10+json.yaml", Kind::Json),
        ("etcd2+merge.json", Kind::Merge),
    ];
    assert_eq!(order, want);
    assert_eq!(Vec::from_iter(ignored.iter().map(|file| &file.file)), ["etcd.yml", "etcd9.yaml", "proxy.yaml"]);
}

#[test]
fn each_type_applies() {
    let (command, json) = ("/spec/containers/0/command", "etcd+json.yaml");
    for (name, patch, pointer, want) in [
        ("etcd.yaml", "spec: {containers: [{name: etcd, args: [x]}]}", command, "[etcd, --a, --b]"),
        ("etcd+merge.yaml", "spec: {containers: [{name: b}]}", "/spec/containers", "[{name: b, resources: {}}]"),
        (json, "[{op: add, path: /spec/containers/0/command/-, value: x}]", command, "[etcd, --a, --b, x]"),
        (json, "[{op: add, path: /spec/containers/-1/command/-1, value: x}]", command, "[etcd, --a, --b, x]"),
        (json, "[{op: replace, path: /spec/containers/0/command/-2, value: x}]", command, "[etcd, x, --b]"),
        (json, "[{op: replace, path: /metadata/labels/c~1d, value: e}]", "/metadata/labels", "{a: b, c/d: e}"),
        (json, "[{op: test, path: /spec/hostname, value: null}]", "/metadata/labels", "{a: b}"),
        ("etcd.yaml", "spec: {someFutureField: false}", "/spec/someFutureField", "false"),
        ("etcd.yaml", "metadata: {labels: {value: ''}, annotations: {}}", "/metadata", "labels: {a: b, value: ''}"),
    ] {
        assert_eq!(patched(&[(name, patch)]).unwrap().pointer(pointer), Some(&value(want)), "{patch}");
    }
}

#[test]
fn quantities_get_their_one_spelling() {
    for (written, want) in [
        ("2", "2"),
        ("0.5", "500m"),
        ("1000m", "1"),
        ("2000", "2k"),
        ("1024Mi", "1Gi"),
        ("1.5Gi", "1536Mi"),
        ("0.5Ki", "512"),
        ("0Gi", "0"),
        ("'1e3'", "1e3"),
    ] {
        let patch = format!("spec: {{containers: [{{name: etcd, resources: {{limits: {{cpu: {written}}}}}}}]}}");
        let pod = patched(&[("etcd.yaml", &patch)]).unwrap();
        assert_eq!(pod["spec"]["containers"][0]["resources"]["limits"]["cpu"], want);
    }
}

#[test]
fn a_bad_patch_is_refused_by_file_and_cause() {
    let container = |fields: &str| format!("spec: {{containers: [{{name: etcd, {fields}}}]}}");
    let doubling = (0..60).map(|n| format!("- {{op: copy, from: /spec, path: /spec/{n}}}\n")).collect::<String>();
    for (name, patch, want) in [
        ("etcd+yaml.yaml", "{}", "unknown or missing patch type"),
        ("etcd.yaml", "a: b\n  c: d", "line 2"),
        ("etcd.yaml", "[{op: add}]", "needs +json"),
        ("etcd+json.yaml", "a: b", "a list of operations"),
        ("etcd+json.yaml", "[{op: add, path: /a}]", "operation 1: missing field `value`"),
        ("etcd+json.yaml", "[{op: remove, path: /spec/hostname}]", "operation 1 fails at /spec/hostname"),
        ("etcd+json.yaml", "[{op: remove, path: /spec/containers/-2}]", "operation 1 fails at /spec/containers/-2"),
        ("etcd+json.yaml", "[{op: replace, path: '', value: 1}]", "it leaves nothing of etcd"),
        ("etcd+json.yaml", &doubling, "too large or too deep"),
        ("etcd+json.yaml", &"- {op: test, path: /a, value: null}\n".repeat(1001), "more than 1000 operations"),
        ("etcd.yaml", "spec: {containers: [{image: x}]}", "an item of containers has no name"),
        ("etcd.yaml", "spec: {containers: null}", "it leaves no container"),
        ("etcd.yaml", "metadata: {labels: {backup: true}}", "metadata.labels.backup must be a string"),
        (
            "etcd.yaml",
            &container("env: [{name: PIN, value: 1234}]"),
            "spec.containers[0].env[0].value must be a string",
        ),
        ("etcd.yaml", &container("resources: {limits: {memory: 512MB}}"), "memory of container \"etcd\" is not"),
    ] {
        let error = patched(&[(name, patch), ("etcdz.yaml", "{}")]).unwrap_err().to_string();
        assert!(error.starts_with(&format!("patch file {name:?}: ")) && error.contains(want), "{error}");
        assert!(!error.contains("1234"), "{error}");
    }
}

#[test]
fn a_later_patch_may_mend_an_earlier_one() {
    let pod = patched(&[("etcd0.yaml", "metadata: {labels: {a: 1}}"), ("etcd1.yaml", "metadata: {labels: {a: c}}")]);
    assert_eq!(pod.unwrap()["metadata"]["labels"]["a"], "c");
}

/// Nodes keep this on disk across upgrades of the program, so a change of form needs a new format version.
#[test]
fn a_nodes_record_reads_back() {
    let (_, mut node) = setup("", "nodeRegistration: {kubeletExtraArgs: [{name: v, value: '2'}]}");
    node.patches = patches(&[("etcd.yaml", "spec: {a: null}"), ("kubeletconfiguration+json.yaml", "[]")]);
    let record = serde_json::to_string_pretty(&node).unwrap();
    assert_eq!(serde_json::from_str::<Node>(&record).unwrap(), node);
    insta::assert_snapshot!(record);
}

#[test]
fn replacing_some_targets_keeps_the_others_and_the_order_of_files() {
    let (old, new) = ("metadata: {labels: {a: old}}", "metadata: {labels: {a: new}}");
    let before = patches(&[("corednsdeployment.yaml", old), ("etcd.yaml", old), ("kube-scheduler.yaml", old)]);
    let after = patches(&[("corednsdeployment1.yaml", new), ("etcd.yaml", &format!("{new}\n---\n{old}"))]);
    let halfway = before.replaced_by(&after, |target| matches!(target, Target::Pod(_)));
    assert_eq!(halfway, patches(&[("corednsdeployment.yaml", old), ("etcd.yaml", &format!("{new}\n---\n{old}"))]));
    assert_eq!(halfway.replaced_by(&after, |target| target == Target::CoreDnsDeployment), after);
}
