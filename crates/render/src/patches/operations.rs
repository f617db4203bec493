//! JSON patches, with the liberties that Kubernetes takes with RFC 6902.

use config::yaml::{MAX_BYTES, MAX_DEPTH};
use json_patch::{
    AddOperation, PatchOperation,
    jsonptr::{Pointer, PointerBuf},
};
use serde::Deserialize;
use serde_json::Value;

/// The whole document is measured after each operation, so their number is bounded.
const MAX_OPERATIONS: usize = 1000;

pub fn parse(patch: &Value) -> Result<Vec<PatchOperation>, String> {
    let operations = patch.as_array().ok_or("a +json patch is a list of operations, each with an op and a path")?;
    if operations.len() > MAX_OPERATIONS {
        return Err(format!("it has more than {MAX_OPERATIONS} operations"));
    }
    let one = |(operation, number)| {
        PatchOperation::deserialize(operation).map_err(|error| format!("operation {number}: {error}"))
    };
    operations.iter().zip(1..).map(one).collect()
}

pub fn apply(document: &mut Value, patch: &Value) -> Result<(), String> {
    for (operation, number) in parse(patch)?.into_iter().zip(1..) {
        let Some(operation) = to_strict(operation, document) else { continue };
        json_patch::patch_unsafe(document, &[operation])
            .map_err(|error| format!("operation {number} fails at {}: {}", error.path, error.kind))?;
        // A few dozen copies of the document into itself would fill any memory.
        if size(document, MAX_DEPTH).is_none_or(|size| size > MAX_BYTES) {
            return Err(format!("operation {number} makes the document too large or too deep"));
        }
    }
    Ok(())
}

/// The RFC's way to say what Kubernetes takes `operation` to mean: a missing key counts as one that holds null.
fn to_strict(mut operation: PatchOperation, document: &Value) -> Option<PatchOperation> {
    let (from, path, inserts) = match &mut operation {
        PatchOperation::Add(add) => (None, &mut add.path, true),
        PatchOperation::Copy(copy) => (Some(&mut copy.from), &mut copy.path, true),
        PatchOperation::Move(shift) => (Some(&mut shift.from), &mut shift.path, true),
        PatchOperation::Remove(remove) => (None, &mut remove.path, false),
        PatchOperation::Replace(replace) => (None, &mut replace.path, false),
        PatchOperation::Test(test) => (None, &mut test.path, false),
    };
    if let Some(from) = from {
        *from = count_from_start(from, document, false);
    }
    *path = count_from_start(path, document, inserts);

    let in_object = path.parent().and_then(|parent| document.pointer(parent.as_str())).is_some_and(Value::is_object);
    let missing = in_object && document.pointer(path.as_str()).is_none();
    match operation {
        PatchOperation::Replace(replace) if missing => {
            Some(PatchOperation::Add(AddOperation { path: replace.path, value: replace.value }))
        }
        PatchOperation::Test(test) if missing && test.value.is_null() => None,
        operation => Some(operation),
    }
}

/// Resolves negative indices, which count from a list's end. Where an item is inserted, -1 is behind the last.
fn count_from_start(path: &Pointer, document: &Value, inserts: bool) -> PointerBuf {
    let (mut resolved, mut here) = (PointerBuf::new(), Some(document));
    let mut tokens = path.tokens().peekable();
    while let Some(token) = tokens.next() {
        let mut step = token.decoded().into_owned();
        here = match here {
            Some(Value::Array(items)) => {
                let end = items.len() + usize::from(inserts && tokens.peek().is_none());
                if let Some(index) = step.strip_prefix('-').and_then(|back| end.checked_sub(back.parse().ok()?)) {
                    step = index.to_string();
                }
                step.parse().ok().and_then(|index: usize| items.get(index))
            }
            other => other.and_then(|value| value.get(&step)),
        };
        resolved.push_back(step);
    }
    resolved
}

/// Roughly the bytes that `value` takes, or `None` if it is deeper than `depth`.
fn size(value: &Value, depth: usize) -> Option<usize> {
    let below = depth.checked_sub(1)?;
    let content = match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(|item| size(item, below)).sum::<Option<_>>()?,
        Value::Object(fields) => {
            fields.iter().map(|(key, field)| Some(key.len() + size(field, below)?)).sum::<Option<_>>()?
        }
        _ => 0,
    };
    Some(content + size_of::<Value>())
}
