//! `sandbox`.

use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> Result<ExitCode, std::io::Error> {
    Err(std::io::ErrorKind::Unsupported.into())
}
