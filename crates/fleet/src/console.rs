//! How `fleet` talks to its operator. The binary decides where that goes.

use futures::future::LocalBoxFuture;

/// The operator's terminal.
pub trait Console {
    /// A line of the plan or of the result.
    fn say(&self, line: &str);
    /// A line of diagnostics.
    fn warn(&self, line: &str);
    /// Replaces a host's line of progress, or with `None` removes it.
    fn progress(&self, host: &str, line: Option<&str>);
    /// Asks a question. It must not block the thread, or hosts would take the silence for a lost connection.
    fn confirm(&self, question: &str) -> LocalBoxFuture<'_, bool>;
}

/// Names a few of `names`, and counts the rest.
pub fn list<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 8;
    let mut names = names.into_iter();
    let shown = Vec::from_iter(names.by_ref().take(SHOWN).map(|name| name.as_ref().to_owned())).join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
