//! Other programs of the host.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::error::At;
use crate::{Error, Result};

/// Runs a program from `PATH` to its end and returns its standard output.
pub fn output(program: &str, args: &[&str]) -> Result<String> {
    tracing::trace!(program, ?args, "running");
    let output = Command::new(program).args(args).stdin(Stdio::null()).output().at("run", Path::new(program))?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let detail = match String::from_utf8_lossy(&output.stderr).trim() {
        "" => output.status.to_string(),
        said => said.to_owned(),
    };
    Err(Error::Command { command: format!("{program} {}", args.join(" ")), detail })
}

/// Where on `PATH` a program is.
pub fn find(program: &str) -> Option<PathBuf> {
    let runs =
        |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
    std::env::split_paths(&std::env::var_os("PATH")?).map(|directory| directory.join(program)).find(runs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_quotes_the_command_and_what_it_said() {
        assert_eq!(output("echo", &["a"]).unwrap(), "a\n");
        let error = output("sh", &["-c", "echo no >&2; exit 3"]).unwrap_err();
        assert_eq!(error.to_string(), "`sh -c echo no >&2; exit 3` failed: no");
        assert!(output("/nonexistent/program", &[]).unwrap_err().is_not_found());
    }
}
