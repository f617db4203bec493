//! Standard output and standard error.

use std::{
    any::Any,
    io::{self, Write},
    time::Duration,
};

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use node::Report;

/// Writes lines, and draws progress where standard error is a terminal.
///
/// A failure to write is ignored: a closed pipe or a lost SSH connection is no reason to leave a node half made.
#[derive(Default)]
pub struct Terminal {
    progress: MultiProgress,
    steps_to_stderr: bool,
}

impl Terminal {
    /// A terminal that keeps standard output free for machine-readable results.
    pub fn for_data() -> Self {
        Self { steps_to_stderr: true, ..Self::default() }
    }
}

/// Writes a command's result to standard output, as it is.
pub fn print(text: &str) -> node::Result {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(node::Failure::new(format!("could not write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Writes a warning to standard error.
pub fn caution(warning: impl std::fmt::Display) {
    Terminal::default().warn(&format!("warning: {warning}"));
}

impl Report for Terminal {
    fn say(&self, line: &str) {
        if self.steps_to_stderr {
            return self.warn(line);
        }
        self.progress.suspend(|| drop(writeln!(io::stdout(), "{line}")));
    }

    fn warn(&self, line: &str) {
        self.progress.suspend(|| drop(writeln!(io::stderr(), "{line}")));
    }

    fn busy(&self, what: &str) -> Box<dyn Any> {
        let style = ProgressStyle::with_template("{spinner} {msg} ({elapsed})");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_spinner());
        let bar = ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear);
        let bar = self.progress.add(bar).with_message(what.to_owned());
        bar.enable_steady_tick(Duration::from_millis(120));
        Box::new(bar)
    }

    fn confirm(&self, question: &str) -> bool {
        drop(print(&format!("{question} [y/N]: ")));
        let mut answer = String::new();
        io::stdin().read_line(&mut answer).is_ok() && matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
    }
}
