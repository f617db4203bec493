//! YAML in the style of kubeadm's files.

use serde_json::{Map, Value};

use super::scalar;

/// YAML's limit for a key that is written without `?`.
const MAX_SIMPLE_KEY: usize = 1024;

/// Writes one document: sorted keys, lists level with their key, and text of several lines as a literal block.
/// Every string reads back as itself, here and in Kubernetes. Long lines are not folded.
pub fn to_string(value: &Value) -> String {
    let mut out = String::new();
    node(&mut out, value, 0);
    out
}

/// Writes `value` where `out` ends, with any further lines at `indent`.
fn node(out: &mut String, value: &Value, indent: usize) {
    match value {
        Value::Object(entries) if !entries.is_empty() => mapping(out, entries, indent),
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                pad(out, if index == 0 { 0 } else { indent });
                out.push_str("- ");
                node(out, item, indent + 2);
            }
        }
        Value::String(text) if indent > 0 && fits_block(text) => block(out, text, indent),
        Value::String(text) => out.extend([&inline(text), "\n"]),
        other => out.extend([&other.to_string(), "\n"]),
    }
}

fn mapping(out: &mut String, entries: &Map<String, Value>, indent: usize) {
    let mut sorted: Vec<_> = entries.iter().collect();
    sorted.sort_by_key(|&(key, _)| key);
    for (index, (key, value)) in sorted.into_iter().enumerate() {
        pad(out, if index == 0 { 0 } else { indent });
        let key = inline(key);
        if key.len() < MAX_SIMPLE_KEY {
            out.push_str(&key);
        } else {
            out.extend(["? ", &key, "\n"]);
            pad(out, indent);
        }
        let (below, indent) = match value {
            Value::Array(items) => (!items.is_empty(), indent),
            Value::Object(entries) => (!entries.is_empty(), indent + 2),
            _ => (false, indent + 2),
        };
        out.push_str(if below { ":\n" } else { ": " });
        pad(out, if below { indent } else { 0 });
        node(out, value, indent);
    }
}

fn pad(out: &mut String, width: usize) {
    out.extend(std::iter::repeat_n(' ', width));
}

fn fits_block(text: &str) -> bool {
    text.contains('\n')
        && !text.trim().is_empty()
        && text.split('\n').all(|line| !line.ends_with(' ') && line.chars().all(is_printable))
}

fn block(out: &mut String, text: &str, indent: usize) {
    let indentation = if text.starts_with([' ', '\n']) { "2" } else { "" };
    let chomping = match text.strip_suffix('\n') {
        None => "-",
        Some(rest) if rest.ends_with('\n') => "+",
        Some(_) => "",
    };
    out.extend(["|", indentation, chomping, "\n"]);
    for line in text.lines() {
        pad(out, if line.is_empty() { 0 } else { indent });
        out.extend([line, "\n"]);
    }
}

fn inline(text: &str) -> String {
    if !text.chars().all(is_printable) || could_be_another_type(text) {
        double_quoted(text)
    } else if is_plain(text) {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', "''"))
    }
}

/// Leaves out what YAML forbids, and what YAML 1.1 takes for a line break.
fn is_printable(c: char) -> bool {
    !c.is_control() && !matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// Besides our own reader's types, those of other YAML 1.1 readers: dates, base 60, infinities and merge keys.
fn could_be_another_type(text: &str) -> bool {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let whole = unsigned.split_once('.').map_or(unsigned, |(whole, _)| whole);
    let is_base_60 = whole.split_once(':').is_some_and(|(_, rest)| rest.split(':').all(|part| part.len() <= 2))
        && unsigned.matches('.').count() <= 1
        && unsigned.starts_with(|c: char| c.is_ascii_digit())
        && unsigned.chars().all(|c| c.is_ascii_digit() || ":._".contains(c));
    let is_date = text.split_once('-').is_some_and(|(year, rest)| {
        year.len() == 4 && crate::text::is_digits(year) && rest.starts_with(|c: char| c.is_ascii_digit())
    });
    let is_special = [".inf", ".nan", "<<", "="].iter().any(|word| unsigned.eq_ignore_ascii_case(word));
    scalar::resolve(text).is_some() || is_base_60 || is_date || is_special
}

fn is_plain(text: &str) -> bool {
    let opens_something = text.starts_with(|c| " #,[]{}&*!|>'\"%@`".contains(c))
        || text.strip_prefix(['-', '?', ':']).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
        || text.starts_with("---")
        || text.starts_with("...");
    !opens_something && !text.ends_with([' ', ':']) && !text.contains(": ") && !text.contains(" #")
}

fn double_quoted(text: &str) -> String {
    let mut out = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => out.extend(['\\', c]),
            '\n' => out.push_str("\\n"),
            '\r' => out.push_str("\\r"),
            '\t' => out.push_str("\\t"),
            _ if is_printable(c) => out.push(c),
            _ => out.push_str(&format!("\\u{:04X}", u32::from(c))),
        }
    }
    out + "\""
}
