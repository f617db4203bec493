//! Standard output and standard error.

use std::{
    any::Any,
    cell::RefCell,
    collections::BTreeMap,
    io::{self, Write},
    pin::Pin,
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

    /// A line that is drawn until it is dropped.
    fn spinner(&self, template: &str) -> ProgressBar {
        let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner());
        let bar = self.progress.add(ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear));
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(120));
        }
        bar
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
        Box::new(self.spinner("{spinner} {msg} ({elapsed})").with_message(what.to_owned()))
    }

    fn confirm(&self, question: &str) -> bool {
        let prompt = format!("{question} [y/N]: ");
        if self.steps_to_stderr {
            drop(io::stderr().write_all(prompt.as_bytes()))
        } else {
            drop(print(&prompt))
        }
        let mut answer = String::new();
        io::stdin().read_line(&mut answer).is_ok() && matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
    }
}

/// A terminal with a live line for each host that is at work. Where there is no terminal, `--v=1` logs those lines.
pub struct HostLines {
    terminal: Terminal,
    lines: RefCell<BTreeMap<String, ProgressBar>>,
}

impl HostLines {
    /// With `for_data`, standard output is left to the result.
    pub fn new(for_data: bool) -> Self {
        Self { terminal: Terminal { steps_to_stderr: for_data, ..Terminal::default() }, lines: RefCell::default() }
    }
}

impl fleet::Console for HostLines {
    fn say(&self, line: &str) {
        self.terminal.say(line);
    }

    fn warn(&self, line: &str) {
        self.terminal.warn(line);
    }

    fn progress(&self, host: &str, line: Option<&str>) {
        let mut lines = self.lines.borrow_mut();
        let Some(line) = line else { return drop(lines.remove(host)) };
        let bar = lines.entry(host.to_owned()).or_insert_with(|| {
            self.terminal.spinner("{spinner} {prefix} ({elapsed}) {wide_msg}").with_prefix(host.to_owned())
        });
        if bar.message() != line {
            tracing::info!("[{host}] {line}");
            bar.set_message(line.to_owned());
        }
    }

    fn confirm(&self, question: &str) -> Pin<Box<dyn Future<Output = bool> + '_>> {
        let (question, steps_to_stderr) = (question.to_owned(), self.terminal.steps_to_stderr);
        let ask = move || Terminal { steps_to_stderr, ..Terminal::default() }.confirm(&question);
        Box::pin(async { tokio::task::spawn_blocking(ask).await.unwrap_or(false) })
    }
}
