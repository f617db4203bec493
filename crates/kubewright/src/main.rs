//! The command line and its output.

mod commands;

use std::process::ExitCode;

use clap::Parser;

/// Turn Linux hosts into a Kubernetes cluster, and keep it alive.
#[derive(Parser)]
enum Cli {
    /// Run a cluster of unprivileged hosts on this machine
    Sandbox(commands::sandbox::Args),
}

fn main() -> ExitCode {
    let Cli::Sandbox(args) = Cli::parse();
    commands::sandbox::run(args).unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}
