//! Running one of kubewright's own commands, as an operator would.

use std::{fmt::Display, path::PathBuf, process::Stdio};

use node::{Failure, Report, Result};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWriteExt, BufReader},
    process::Command,
};

use crate::protocol::Settings;

/// How many lines of standard error explain a failure that has no message of its own.
const LAST_LINES: usize = 10;

pub struct Child {
    command: Command,
    input: String,
}

impl Child {
    /// A command that may write units, which have to name a binary that stays.
    pub fn installed(words: &[&str]) -> Self {
        Self::new(super::install::kubewright_path(), words)
    }

    pub fn own(words: &[&str]) -> Self {
        Self::new("/proc/self/exe".into(), words)
    }

    fn new(program: PathBuf, words: &[&str]) -> Self {
        let mut command = Command::new(program);
        command.args(words).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Self { command, input: String::new() }
    }

    pub fn flag(mut self, name: &str, value: Option<impl Display>) -> Self {
        self.command.args(value.map(|value| format!("--{name}={value}")));
        self
    }

    pub fn word(mut self, word: impl Display) -> Self {
        self.command.arg(word.to_string());
        self
    }

    pub fn ignoring(self, settings: &Settings) -> Self {
        self.flag("ignore-preflight-errors", Some(settings.ignored_checks.join(",")))
    }

    /// Gives it `documents` on standard input, since they may hold secrets.
    pub fn config(self, documents: Option<String>) -> Self {
        self.input(&["config"], documents)
    }

    /// Has each of `flags` name standard input, which gives `text`.
    pub fn input(self, flags: &[&str], text: Option<String>) -> Self {
        let child = flags.iter().fold(self, |child, name| child.flag(name, text.as_ref().map(|_| "/dev/stdin")));
        Self { input: text.unwrap_or_default(), ..child }
    }

    /// Reports each line as progress, and afterwards the warnings. Returns the lines of standard output.
    pub async fn run(mut self, report: &dyn Report) -> Result<Vec<String>> {
        let mut child =
            self.command.spawn().map_err(|error| Failure::new(format!("could not run kubewright: {error}")))?;
        let (input, output, errors) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let feed = async { input?.write_all(self.input.as_bytes()).await.ok() };
        let (_, output, errors) = tokio::join!(feed, lines(output, report), lines(errors, report));
        let status = child.wait().await?;
        if status.success() {
            let warnings = errors.iter().filter(|line| line.to_lowercase().contains("warning"));
            warnings.for_each(|line| report.warn(line.trim()));
            return Ok(output);
        }
        Err(match errors.iter().position(|line| line.starts_with("error: ")) {
            Some(start) => Failure::new(errors[start..].join("\n").trim_start_matches("error: ")),
            None => Failure::new(format!("kubewright ended with {status}"))
                .lines(&errors[errors.len().saturating_sub(LAST_LINES)..]),
        })
    }
}

async fn lines(stream: Option<impl AsyncRead + Unpin>, report: &dyn Report) -> Vec<String> {
    let (Some(stream), mut all) = (stream, Vec::new()) else { return Vec::new() };
    let mut lines = BufReader::new(stream).split(b'\n');
    while let Ok(Some(line)) = lines.next_segment().await {
        let line = String::from_utf8_lossy(&line).into_owned();
        // Other lines are the body of a diff or of an error.
        if line.starts_with('[') {
            report.say(&line);
        }
        all.push(line);
    }
    all
}
