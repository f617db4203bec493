//! The differences that are meant, each under the id of its row in `docs/kubeadm.md`.

use std::collections::BTreeSet;

use serde_json::Value;

use super::compare::{Difference, differences};
use super::describe::Described;

const PAGE: &str = include_str!("../../../../../docs/kubeadm.md");

/// Shows in every run, so no test has to name it.
const EVERYWHERE: &str = "state-directory";

type Rule = (&'static str, fn(&Difference) -> bool);

/// Each says exactly what may differ, so that it hides nothing else in the same place.
const RULES: &[Rule] = &[
    ("state-directory", |found| {
        ["/var/lib/kubewright", "/var/lib/kubelet/kubewright"].iter().any(|dir| found.path.contains(dir))
            && found.kubeadm.is_none()
    }),
    ("flag-order", |found| {
        let sorted = |value| {
            let mut words = words(value);
            words.sort();
            words
        };
        is_command_line(found) && sorted(found.kubeadm) == sorted(found.ours)
    }),
    ("quoted-flags", |found| is_command_line(found) && text(found.ours).replace("\\\"", "") == text(found.kubeadm)),
    ("unknown-fields", |found| found.path.ends_with(" bogus") && found.kubeadm.is_none()),
    ("etcd-directories", |found| {
        let mut ours = found.ours.and_then(Value::as_array).cloned().unwrap_or_default();
        ours.retain(|volume| !volume.to_string().contains("\"/etc/kubernetes/pki-x\""));
        found.path.contains("kube-apiserver.yaml") && found.kubeadm == Some(&ours.into())
    }),
    ("manifests-directory", |found| found.path == "worker-1:/etc/kubernetes/manifests" && found.kubeadm.is_none()),
    ("learner-record", |found| {
        found.path == "ConfigMap/kube-system/kubewright-etcd-learners" && found.kubeadm.is_none()
    }),
    ("kubelet-client-binding", |found| {
        found.path == "ClusterRoleBinding//kubeadm:apiserver-kubelet-client" && found.kubeadm.is_none()
    }),
    ("disabled-add-on", |found| {
        ["coredns", "/kube-dns"].iter().any(|name| found.path.ends_with(name)) && found.ours.is_none()
    }),
    ("printed-manifest", |found| {
        let Some((_, field)) = found.path.split_once("/kube-system/kube-proxy ") else { return false };
        let ours = found.ours.cloned().unwrap_or_default();
        match field.trim_start_matches("spec template spec containers 0 ") {
            "metadata annotations" => found.kubeadm.is_none() && ours.as_object().is_some_and(|all| all.len() == 1),
            "env" => {
                let is_proxy = |variable: &&Value| text(variable.get("name")).to_lowercase().ends_with("_proxy");
                let rest = ours.as_array().into_iter().flatten().filter(|variable| !is_proxy(variable));
                found.kubeadm == Some(&rest.cloned().collect())
            }
            field => field.ends_with(" readOnly") && found.kubeadm.is_some_and(|set| set == false) && ours.is_null(),
        }
    }),
    ("old-timeout", |found| {
        found.path.ends_with(" startupProbe failureThreshold") && found.kubeadm.is_some_and(|default| default == 24)
    }),
    ("corefile", |found| {
        let options = " {\n       disable success cluster.local\n       disable denial cluster.local\n    }";
        found.path.ends_with(" Corefile") && text(found.kubeadm).replace(options, "") == text(found.ours)
    }),
];

/// What is wrong, given that the rows `expected`, and no others, should show.
pub fn judge(kubeadm: Described, ours: Described, expected: &[&str]) -> Vec<String> {
    let (kubeadm, ours) = (kubeadm.into(), ours.into());
    let (mut complaints, mut unseen) = (Vec::new(), BTreeSet::from_iter(expected));
    for found in differences(&kubeadm, &ours) {
        let applies = |id: &&str| (expected.contains(id) || *id == EVERYWHERE) && is_listed(id);
        match RULES.iter().find(|(id, explains)| applies(id) && explains(&found)) {
            Some((id, _)) => drop(unseen.remove(id)),
            None => complaints.push(found.to_string()),
        }
    }
    complaints.extend(unseen.iter().map(|id| format!("the difference {id} does not show, or has no row")));
    complaints
}

/// Whether the page has a row with this id and a reason.
pub fn is_listed(id: &str) -> bool {
    PAGE.lines().any(|line| {
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        matches!(cells[..], ["", first, .., why, ""] if first == format!("`{id}`") && !why.is_empty())
    })
}

fn is_command_line(found: &Difference) -> bool {
    found.path.ends_with(" command") || found.path.ends_with("kubeadm-flags.env content")
}

fn text(value: Option<&Value>) -> &str {
    value.and_then(Value::as_str).unwrap_or_default()
}

fn words(value: Option<&Value>) -> Vec<&str> {
    match value {
        Some(Value::Array(words)) => words.iter().map(|word| text(Some(word))).collect(),
        _ => text(value).split([' ', '"']).collect(),
    }
}

#[test]
fn the_page_has_a_row_for_every_rule() {
    assert_eq!(RULES.iter().map(|rule| rule.0).find(|id| !is_listed(id)), None);
    assert!(!is_listed("no-such-row"));
}
