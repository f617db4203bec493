//! Two versions of a YAML file, side by side.

use config::yaml;
use serde_json::Value;

/// A unified diff of the data, so that neither layout nor the order of keys shows. Variables' values never do.
pub fn unified(path: &str, before: &Value, after: &Value, context: usize) -> String {
    let [old, new] = [hide(before, before), hide(after, before)].map(|document| yaml::to_string(&document));
    let diff = similar::TextDiff::from_lines(&old, &new);
    diff.unified_diff().context_radius(context).header(path, "new manifest").to_string()
}

fn hide(pod: &Value, before: &Value) -> Value {
    const VARIABLES: &str = "/spec/containers/0/env";
    let earlier = before.pointer(VARIABLES).and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
    let mut pod = pod.clone();
    for variable in pod.pointer_mut(VARIABLES).and_then(Value::as_array_mut).into_iter().flatten() {
        let shown = if earlier.contains(variable) { "(hidden)" } else { "(hidden, new)" };
        variable.get_mut("value").into_iter().for_each(|value| *value = shown.into());
    }
    pod
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn shows_that_a_variable_has_changed_but_not_its_value() {
        let pod = |secret| json!({"spec": {"containers": [{"env": [{"name": "KEY", "value": secret}]}]}});
        assert_eq!(super::unified("/a", &pod("s3cret"), &pod("s3cret"), 3), "");
        let diff = super::unified("/a", &pod("s3cret"), &pod("s3cret2"), 3);
        assert!(diff.starts_with("--- /a\n") && diff.contains("(hidden, new)") && !diff.contains("s3cret"), "{diff}");
    }
}
