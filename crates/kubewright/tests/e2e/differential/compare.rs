//! Where two JSON values part.

use std::collections::BTreeSet;
use std::fmt;

use serde_json::{Value, json};

/// One place with two values. `None` is an absent key, which is not the same as null.
#[derive(Debug, PartialEq)]
pub struct Difference<'a> {
    /// The keys and positions that lead there, with spaces between them.
    pub path: String,
    pub kubeadm: Option<&'a Value>,
    pub ours: Option<&'a Value>,
}

/// All such places. A list of plain values, such as a command line, counts as one value.
pub fn differences<'a>(kubeadm: &'a Value, ours: &'a Value) -> Vec<Difference<'a>> {
    below("", Some(kubeadm), Some(ours))
}

fn below<'a>(path: &str, kubeadm: Option<&'a Value>, ours: Option<&'a Value>) -> Vec<Difference<'a>> {
    match (kubeadm, ours) {
        _ if kubeadm == ours => Vec::new(),
        (Some(Value::Object(left)), Some(Value::Object(right))) => {
            let keys: BTreeSet<_> = left.keys().chain(right.keys()).collect();
            keys.into_iter().flat_map(|key| below(&format!("{path} {key}"), left.get(key), right.get(key))).collect()
        }
        (Some(Value::Array(left)), Some(Value::Array(right)))
            if left.len() == right.len() && left.iter().any(Value::is_object) =>
        {
            (0..left.len()).flat_map(|at| below(&format!("{path} {at}"), left.get(at), right.get(at))).collect()
        }
        _ => vec![Difference { path: path.trim_start().into(), kubeadm, ours }],
    }
}

impl fmt::Display for Difference<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |value: Option<&Value>| value.map_or("nothing".into(), Value::to_string);
        write!(
            f,
            "{}\n    kubeadm:    {:.2000}\n    kubewright: {:.2000}",
            self.path,
            show(self.kubeadm),
            show(self.ours)
        )
    }
}

#[test]
fn every_kind_of_difference_is_found() {
    let kubeadm = json!({"same": 1, "null": null, "type": "1", "order": [1, 2], "deep": [{"a": 1}], "longer": [{}]});
    let ours = json!({"same": 1, "new": 0, "type": 1, "order": [2, 1], "deep": [{"a": 2}], "longer": [{}, {}]});
    let paths: Vec<_> = differences(&kubeadm, &ours).into_iter().map(|found| found.path).collect();
    assert_eq!(paths, ["deep 0 a", "longer", "new", "null", "order", "type"]);
}
