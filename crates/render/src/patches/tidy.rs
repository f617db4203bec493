//! Spells a patched object as Kubernetes' Go types write it, without changing what it means.

use serde_json::{Value, json};

/// Fields whose zero value is the same as their absence.
const OMITTED_WHEN_ZERO: &[&str] = &[
    "annotations",
    "dnsPolicy",
    "effect",
    "failureThreshold",
    "host",
    "hostIP",
    "hostIPC",
    "hostNetwork",
    "hostPID",
    "hostPort",
    "hostname",
    "imagePullPolicy",
    "initialDelaySeconds",
    "key",
    "labels",
    "limits",
    "matchLabels",
    "medium",
    "minReadySeconds",
    "nodeSelector",
    "operator",
    "paused",
    "periodSeconds",
    "priorityClassName",
    "protocol",
    "readOnly",
    "requests",
    "scheme",
    "serviceAccountName",
    "stdin",
    "stdinOnce",
    "subPath",
    "successThreshold",
    "timeoutSeconds",
    "tty",
    "value",
    "workingDir",
];

/// Drops nulls and zero values, and gives each quantity its one spelling. Unknown fields stay.
pub fn tidy(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(tidy),
        Value::Object(object) => object.retain(|key, value| {
            tidy_field(key, value);
            let omitted = value.is_null() || value.is_array() || OMITTED_WHEN_ZERO.contains(&key.as_str());
            !(omitted && is_zero(value))
        }),
        _ => {}
    }
}

fn tidy_field(key: &str, value: &mut Value) {
    match (key, value) {
        // The keys of these are the user's words, not fields.
        ("labels" | "annotations" | "matchLabels" | "nodeSelector" | "volumeAttributes" | "options", value) => {
            if let Value::Object(entries) = value {
                entries.retain(|_, entry| !entry.is_null());
            }
        }
        ("limits" | "requests" | "overhead", Value::Object(resources)) => {
            resources.retain(|_, amount| !amount.is_null());
            resources.values_mut().for_each(respell_quantity);
        }
        ("sizeLimit" | "divisor", value) => respell_quantity(value),
        ("containers" | "initContainers", Value::Array(containers)) => {
            for container in containers {
                tidy(container);
                if let Value::Object(container) = container {
                    container.entry("resources").or_insert(json!({}));
                }
            }
        }
        (_, value) => tidy(value),
    }
}

/// Whether Go's `omitempty` would leave the value out.
pub fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(set) => !set,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(object) => object.is_empty(),
    }
}

/// Gives a quantity its canonical spelling, and leaves anything else alone.
pub fn respell_quantity(value: &mut Value) {
    let text = match &*value {
        Value::Number(number) => number.to_string(),
        Value::String(text) => text.clone(),
        _ => return,
    };
    *value = canonical_quantity(&text).unwrap_or(text).into();
}

fn canonical_quantity(text: &str) -> Option<String> {
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    const NANO: u128 = 1_000_000_000;

    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let power = |units: &[&str]| units.iter().zip(0..).find_map(|(unit, power)| (*unit == suffix).then_some(power));
    let binary = power(&BINARY).filter(|power| *power > 0);
    let unit = match binary {
        Some(power) => 1024u128.checked_pow(power)? * NANO,
        None => 1000u128.checked_pow(power(&DECIMAL)?)?,
    };
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let nanos = digits.checked_mul(unit)?.div_ceil(10u128.checked_pow(fraction.len().try_into().ok()?)?);
    if nanos == 0 {
        return Some("0".into());
    }

    let (mut amount, step, units) = if binary.is_some() && nanos.is_multiple_of(NANO) && nanos >= 1024 * NANO {
        (nanos / NANO, 1024, &BINARY[..])
    } else {
        (nanos, 1000, &DECIMAL[..])
    };
    let (mut unit, larger) = units.split_first()?;
    for next in larger {
        if !amount.is_multiple_of(step) {
            break;
        }
        (amount, unit) = (amount / step, next);
    }
    Some(format!("{amount}{unit}"))
}
