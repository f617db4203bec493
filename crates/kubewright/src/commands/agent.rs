//! `agent`.

use clap::{ArgMatches, Command};
use ops::{Failure, Result};

pub fn command() -> Command {
    Command::new("agent").hide(true)
}

pub async fn run(_: &ArgMatches) -> Result {
    Err(Failure::new("this release does not have that command"))
}
