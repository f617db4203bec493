//! What can go wrong.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

/// Why a sandbox command failed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error("the sandbox needs root to set up its unprivileged hosts; run this with sudo")]
    NotRoot,
    #[error("{0}")]
    Invalid(String),
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{0} is not installed; scripts/setup installs what the sandbox needs")]
    MissingTool(&'static str),
    #[error("{what} failed ({status}){}", indented(output))]
    Tool { what: String, status: ExitStatus, output: String },
    #[error("{url} does not match its checksum\n  published: {published}\n  computed:  {computed}")]
    Checksum { url: String, published: String, computed: String },
    #[error("the sandbox {0} exists already; `kubewright sandbox down --name {0}` removes it")]
    Exists(String),
    #[error("there is no sandbox named {0}; `kubewright sandbox up --name {0}` starts one")]
    NoSandbox(String),
    #[error("the sandbox has no host named {name}; it has {}", known.join(", "))]
    NoHost { name: String, known: Vec<String> },
    #[error("{0} is off; `kubewright sandbox on` boots it")]
    Off(String),
    #[error("{what} did not start{}", indented(log))]
    Start { what: String, log: String },
    #[error("gave up waiting for {what} after {} s{}", after.as_secs(), indented(last))]
    Timeout { what: String, after: Duration, last: String },
    #[error("{cause}\n  the sandbox is left as it is; `kubewright sandbox down --name {name}` removes it")]
    Unfinished { name: String, cause: Box<Error> },
}

/// Names the path behind an I/O error.
pub(crate) trait At<T> {
    fn at(self, action: &'static str, path: impl AsRef<Path>) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, action: &'static str, path: impl AsRef<Path>) -> Result<T, Error> {
        self.map_err(|cause| Error::Io { action, path: path.as_ref().to_owned(), cause: cause.into() })
    }
}

/// The end of a program's output, set off below an error's first line.
fn indented(output: &str) -> String {
    let lines: Vec<&str> = output.trim().lines().collect();
    lines.iter().skip(lines.len().saturating_sub(30)).flat_map(|line| ["\n  ", line]).collect()
}
