//! `sandbox`, which is another program, so that nodes do not get its code.

use std::{ffi::OsString, io::ErrorKind, os::unix::process::CommandExt};

use clap::{Arg, ArgMatches, Command};
use node::{Failure, Result};

const PROGRAM: &str = "kubewright-sandbox";
const ARGUMENTS: &str = "arguments";

pub fn command() -> Command {
    let arguments = Arg::new(ARGUMENTS).num_args(..).trailing_var_arg(true).allow_hyphen_values(true);
    Command::new("sandbox")
        .about("Run a cluster of unprivileged hosts on this machine")
        .disable_help_flag(true)
        .arg(arguments.value_parser(clap::value_parser!(OsString)).help("What 'kubewright sandbox --help' lists"))
}

/// Replaces this process with the program, from this binary's directory or else from `PATH`.
pub fn run(matches: &ArgMatches) -> Result {
    let own = std::env::current_exe()?;
    let program = Some(own.with_file_name(PROGRAM)).filter(|path| path.exists()).unwrap_or(PROGRAM.into());
    let mut command = std::process::Command::new(&program);
    command.args(matches.get_many::<OsString>(ARGUMENTS).into_iter().flatten()).env("KUBEWRIGHT_SANDBOX_CALLER", own);
    Err(match command.exec() {
        error if error.kind() == ErrorKind::NotFound => Failure::new(format!("{PROGRAM} is not installed"))
            .line(format!("install the package {PROGRAM}, or put that program beside this one or on PATH")),
        error => Failure::new(format!("could not run {}: {error}", program.display())),
    })
}
