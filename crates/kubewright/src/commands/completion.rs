//! `completion`.

use clap::{Arg, ArgMatches, Command};
use clap_complete::Shell;
use ops::{Failure, Result};
use workflow::Program;

use crate::{cli, terminal::print};

pub fn command() -> Command {
    let shell = Arg::new("shell").value_name("SHELL").required(true).value_parser(clap::value_parser!(Shell));
    Command::new("completion")
        .about("Print a script that completes commands and flags in a shell")
        .arg(shell.help("The shell"))
}

pub fn run(program: Program, matches: &ArgMatches) -> Result {
    let shell: Shell = *matches.get_one("shell").ok_or_else(|| Failure::new("name a shell"))?;
    // Not straight to standard output: the library panics when a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cli::command(program.name()), program.name(), &mut script);
    print(&String::from_utf8(script)?)
}
