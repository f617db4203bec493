//! Runs other programs.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use crate::error::At;
use crate::{Error, Result};

/// A program that dies with this process, so that a killed build leaves nothing writing to the cache.
pub fn command(program: &str) -> Command {
    let mut command = Command::new("setpriv");
    // The signal is of no use if this process died before it was asked for.
    command.args(["--pdeathsig", "KILL", "sh", "-c", r#"test "$PPID" = "$0" && exec "$@""#]);
    command.args([&std::process::id().to_string(), program]).stdin(Stdio::null());
    command
}

/// Runs a command to its end and returns its standard output.
///
/// An error says `what` and not the arguments, which may hold a token.
pub fn run(what: &str, command: &mut Command) -> Result<String> {
    let output = command.output().at("run", command.get_program())?;
    checked(what, &output)
}

/// Like [`run`], with `input` on the command's standard input.
pub fn feed(what: &str, command: &mut Command, input: &str) -> Result<String> {
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.at("run", command.get_program())?;
    let stdin = child.stdin.take();
    let output = std::thread::scope(|scope| {
        // A command that stops reading explains itself in its own output.
        scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(input.as_bytes())));
        child.wait_with_output()
    });
    checked(what, &output.at("run", command.get_program())?)
}

fn checked(what: &str, output: &Output) -> Result<String> {
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let text = if output.stderr.is_empty() { &output.stdout } else { &output.stderr };
    Err(Error::Tool { what: what.into(), status: output.status, output: String::from_utf8_lossy(text).into_owned() })
}

pub fn is_installed(program: &str) -> bool {
    std::env::var_os("PATH").is_some_and(|path| std::env::split_paths(&path).any(|dir| dir.join(program).is_file()))
}

pub fn require(programs: &[&'static str]) -> Result<()> {
    programs.iter().find(|program| !is_installed(program)).map_or(Ok(()), |program| Err(Error::MissingTool(program)))
}

pub fn sha256_of_file(path: &Path) -> Result<String> {
    let file = File::open(path).at("read", path)?;
    Ok(first_word(&run("sha256sum", command("sha256sum").stdin(file))?))
}

/// A short name for a text, the same in every build of this program.
pub fn fingerprint(text: &str) -> Result<String> {
    Ok(feed("sha256sum", &mut command("sha256sum"), text)?.chars().take(12).collect())
}

pub fn first_word(text: &str) -> String {
    text.split_whitespace().next().unwrap_or_default().to_owned()
}
