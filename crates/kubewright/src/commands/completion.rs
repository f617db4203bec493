//! `completion`.

use clap::{Arg, ArgMatches, Command};
use clap_complete::Shell;
use node::{Failure, Result};

use crate::terminal::print;

pub fn command() -> Command {
    let shell = Arg::new("shell").value_name("SHELL").required(true).value_parser(clap::value_parser!(Shell));
    Command::new("completion")
        .about("Print a script that completes commands and flags in a shell")
        .arg(shell.help("The shell"))
}

pub fn run(mut root: Command, matches: &ArgMatches) -> Result {
    let shell: Shell = *matches.get_one("shell").ok_or_else(|| Failure::new("name a shell"))?;
    // Not straight to standard output: the library panics when a write fails.
    let mut script = Vec::new();
    let name = root.get_name().to_owned();
    clap_complete::generate(shell, &mut root, name, &mut script);
    print(&String::from_utf8(script)?)
}
