//! A Node's labels and taints, and which of them came from the fleet's file.

use std::collections::{BTreeMap, BTreeSet};

use config::Taint;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Lists the keys that came from the file, so that one which leaves the file leaves the Node too.
const ANNOTATION: &str = "kubewright.dev/fleet-keys";

/// What a Node has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Marks {
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    owned: Owned,
}

/// What the file asks for. With no `taints`, the control-plane taint is left as it is.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Wanted {
    pub labels: BTreeMap<String, String>,
    pub taints: Option<Vec<Taint>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Owned {
    labels: BTreeSet<String>,
    taints: BTreeSet<String>,
}

impl Marks {
    pub fn of(node: &Value) -> Self {
        let owned = node["metadata"]["annotations"][ANNOTATION].as_str().unwrap_or_default();
        Self {
            labels: Deserialize::deserialize(&node["metadata"]["labels"]).unwrap_or_default(),
            taints: Deserialize::deserialize(&node["spec"]["taints"]).unwrap_or_default(),
            owned: serde_json::from_str(owned).unwrap_or_default(),
        }
    }

    /// These marks once they agree with the file. Those that others have set stay.
    pub fn with(&self, wanted: &Wanted) -> Self {
        let (mut next, taints) = (self.clone(), wanted.taints.as_deref().unwrap_or_default());
        next.labels.retain(|key, _| !self.owned.labels.contains(key));
        next.labels.extend(wanted.labels.clone());
        let is_ours = |taint: &Taint| {
            self.owned.taints.contains(&taint.key)
                || wanted.taints.is_some() && taint.key == Taint::control_plane().key
                || taints.iter().any(|it| (&it.key, it.effect) == (&taint.key, taint.effect))
        };
        let same = |a: &Taint, b: &Taint| (&a.key, &a.value, a.effect) == (&b.key, &b.value, b.effect);
        next.taints.retain(|taint| !is_ours(taint) || taints.iter().any(|it| same(it, taint)));
        next.taints.extend(taints.iter().filter(|it| !self.taints.iter().any(|taint| same(it, taint))).cloned());
        next.owned.labels = wanted.labels.keys().cloned().collect();
        // The control-plane taint outlasts the file's list, as a control plane has it by default.
        next.owned.taints =
            taints.iter().map(|it| it.key.clone()).filter(|it| *it != Taint::control_plane().key).collect();
        next
    }

    /// Makes a Node agree with the file.
    pub fn write(node: &mut Value, wanted: &Wanted) {
        let before = Self::of(node);
        let next = before.with(wanted);
        if next != before {
            node["metadata"]["labels"] = json!(next.labels);
            node["spec"]["taints"] = json!(next.taints);
            node["metadata"]["annotations"][ANNOTATION] = json!(next.owned).to_string().into();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_came_from_the_file_leaves_with_it() {
        let taint = |key: &str| json!({"key": key, "effect": "NoSchedule"});
        let usual = json!(Taint::control_plane());
        let mut node = json!({"metadata": {"labels": {"theirs": "1"}}, "spec": {"taints": [usual, taint("theirs")]}});
        let wanted = |value| serde_json::from_value::<Wanted>(value).unwrap();

        Marks::write(&mut node, &wanted(json!({"labels": {"zone": "a"}})));
        assert_eq!(node["spec"]["taints"], json!([usual, taint("theirs")]));
        let own = wanted(json!({"labels": {"rack": "b"}, "taints": [taint("gpu")]}));
        Marks::write(&mut node, &own);
        assert_eq!(node["metadata"]["labels"], json!({"theirs": "1", "rack": "b"}));
        assert_eq!(node["spec"]["taints"], json!([taint("theirs"), taint("gpu")]));
        assert_eq!(Marks::of(&node).with(&own), Marks::of(&node));

        Marks::write(&mut node, &Wanted::default());
        assert_eq!(
            (&node["metadata"]["labels"], &node["spec"]["taints"]),
            (&json!({"theirs": "1"}), &json!([taint("theirs")]))
        );
    }
}
