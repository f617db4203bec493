//! The tree of commands, and the way from the arguments to one of them.

use std::{ffi::OsString, path::Path, process::ExitCode};

use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};
use ops::Result;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, prelude::*};
use workflow::Program;

use crate::{commands, phases::group, words};

/// The whole tree.
pub fn command(name: &'static str) -> Command {
    let verbosity = Arg::new("v").short('v').long("v").value_name("LEVEL").value_parser(clap::value_parser!(u32));
    let sandbox = commands::sandbox::Args::augment_args(Command::new("sandbox"));
    group(name, "Turn Linux hosts into a Kubernetes cluster, and keep it alive")
        .bin_name(name)
        .args_override_self(true)
        .arg(verbosity.global(true).help("How much to log: 1 for steps, 4 for requests, 8 for everything"))
        .subcommands([
            commands::init::command(),
            commands::join::command(),
            commands::reset::command(),
            commands::token::command(),
            commands::node::command(),
            commands::etcd::command(),
            commands::agent::command(),
            commands::render::command(),
            commands::version::command(),
            sandbox.about("Run a cluster of unprivileged hosts on this machine"),
            Command::new("balancer").about("Run the node-local balancer, as its unit does").hide(true),
        ])
}

/// Runs the command that `arguments` name. The first is the binary's own name.
pub fn run(mut arguments: impl Iterator<Item = OsString>) -> Result<ExitCode> {
    let started_as = arguments.next().unwrap_or_default();
    let is_kubeadm = Path::new(&started_as).file_name().is_some_and(|name| name == "kubeadm");
    let program = if is_kubeadm { Program::Kubeadm } else { Program::Kubewright };
    let root = command(program.name());
    let arguments = [vec![started_as], words::subcommands_first(&root, arguments)].concat();
    let matches = match root.try_get_matches_from(arguments) {
        Ok(matches) => matches,
        Err(error) => {
            error.print().ok();
            return Ok(ExitCode::from(u8::from(error.use_stderr())));
        }
    };
    let Some((name, inner)) = matches.subcommand() else { return Ok(ExitCode::FAILURE) };
    if name == "sandbox" {
        // It enters namespaces, which a process with threads cannot.
        return Ok(commands::sandbox::run(commands::sandbox::Args::from_arg_matches(inner)?)?);
    }
    let is_service = name == "balancer" || name == "agent" && inner.subcommand().is_none();
    start_logging(matches.get_one("v").copied().unwrap_or(u32::from(is_service)));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(dispatch(program, name, inner));
    // A name lookup that was given up on may still be running.
    runtime.shutdown_background();
    result.map(|()| ExitCode::SUCCESS)
}

async fn dispatch(program: Program, name: &str, matches: &ArgMatches) -> Result {
    match name {
        "init" => commands::init::run(program, matches).await,
        "join" => commands::join::run(program, matches).await,
        "reset" => commands::reset::run(program, matches).await,
        "token" => commands::token::run(program, matches).await,
        "node" => commands::node::run(matches).await,
        "etcd" => commands::etcd::run(matches).await,
        "agent" => commands::agent::run(matches).await,
        "render" => commands::render::run(matches).await,
        "balancer" => agent::balancer::run().await,
        _ => commands::version::run(program, matches),
    }
}

/// Only our own crates log: a library's trace may hold a request's body.
fn start_logging(verbosity: u32) {
    let level = match verbosity {
        0 => LevelFilter::WARN,
        1..4 => LevelFilter::INFO,
        4..8 => LevelFilter::DEBUG,
        8.. => LevelFilter::TRACE,
    };
    let format =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    tracing_subscriber::registry().with(format).with(Targets::new().with_target("kubewright", level)).init();
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_tree_is_sound() {
        super::command("kubewright").debug_assert();
    }
}
