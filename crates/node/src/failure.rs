//! An error as the operator reads it.

use std::fmt;

/// What failed, followed by lines that say why and what to do.
///
/// Any error converts into a `Failure`, so it cannot implement [`std::error::Error`] itself. Do not match on it: react
/// to an error before it becomes a `Failure`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    what: String,
    details: Vec<String>,
}

/// The result of work whose errors go to the operator.
pub type Result<T = (), E = Failure> = std::result::Result<T, E>;

impl Failure {
    /// Says what failed.
    pub fn new(what: impl Into<String>) -> Self {
        Self { what: what.into(), details: Vec::new() }
    }

    /// Adds a line: a cause, or a remedy.
    pub fn line(self, line: impl fmt::Display) -> Self {
        self.lines([line])
    }

    /// Adds that the command has changed nothing.
    pub fn nothing_changed(self) -> Self {
        self.line("nothing was changed")
    }

    /// Adds several lines.
    pub fn lines(mut self, lines: impl IntoIterator<Item = impl fmt::Display>) -> Self {
        self.details.extend(lines.into_iter().map(|line| line.to_string()));
        self
    }
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::new(error.to_string())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.what)?;
        self.details.iter().flat_map(|detail| detail.lines()).try_for_each(|line| write!(f, "\n  {line}"))
    }
}
