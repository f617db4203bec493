//! The one place where YAML is read and written.
//!
//! Like Kubernetes, it reads YAML 1.1 scalars (`yes` is true, `0644` is octal) and hands on JSON values.
//! No error quotes a value, since the file may be a kubeconfig.

mod encoding;
mod read;
mod scalar;
mod write;

pub(crate) use read::{Content, Entry, Node, documents};
use serde_json::Value;
pub use write::to_string;

/// The largest input, and the most text that its aliases may expand to.
pub const MAX_BYTES: usize = 4 << 20;
/// The deepest nesting of lists and mappings.
pub const MAX_DEPTH: usize = 100;
/// The most keys and values in one input, with aliases expanded.
pub const MAX_NODES: usize = 50_000;

/// Why an input could not be read. The caller adds the file's name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{message}", line.map(|line| format!("line {line}: ")).unwrap_or_default())]
pub struct Error {
    /// Where, counted from 1, unless the fault is in the whole.
    pub line: Option<usize>,
    /// What is wrong.
    pub message: String,
}

impl Error {
    fn at(line: usize, message: impl Into<String>) -> Self {
        Self { line: Some(line), message: message.into() }
    }
}

/// Reads every document of a YAML or JSON input, leaving out the empty ones. Of two equal keys the last wins.
pub fn from_slice_all(bytes: &[u8]) -> Result<Vec<Value>, Error> {
    Ok(read::documents(bytes)?.iter().map(read::Node::to_value).collect())
}

/// Reads an input of one document. An empty input is null.
pub fn from_slice(bytes: &[u8]) -> Result<Value, Error> {
    match read::documents(bytes)?.as_slice() {
        [] => Ok(Value::Null),
        [only] => Ok(only.to_value()),
        [_, second, ..] => Err(Error::at(second.line, "a second document starts here, but only one is expected")),
    }
}
