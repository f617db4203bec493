//! The flags that every command takes: how it logs, and which directory is its root.

use clap::{Arg, ArgMatches};
use node::{Failure, Result};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, prelude::*};

use crate::flags::{self, Given};

pub fn arguments() -> [Arg; 5] {
    let verbosity = Arg::new("v").short('v').long("v").value_name("LEVEL").value_parser(clap::value_parser!(u32));
    [
        verbosity.help("How much to log: 1 for steps, 4 for requests, 8 for everything"),
        Arg::new("rootfs").long("rootfs").value_name("DIR").help("Change root to this directory before anything else"),
        flags::switch("add-dir-header", "Give each log line's source file"),
        flags::switch("skip-headers", "Log without the time and the level"),
        flags::refused("vmodule", "its patterns name kubeadm's Go source files; use --v"),
    ]
    .map(|argument| argument.global(true).help_heading("Global options"))
}

/// Starts logging, and changes root. `verbosity` is the command's default.
pub fn apply(matches: &ArgMatches, verbosity: u32) -> Result {
    let given = Given(matches);
    start_logging(given, matches.get_one("v").copied().unwrap_or(verbosity));
    let Some(root) = given.text("rootfs") else { return Ok(()) };
    let entered = std::os::unix::fs::chroot(root).and_then(|()| std::env::set_current_dir("/"));
    entered.map_err(|cause| Failure::new(format!("--rootfs: could not change root to {root}: {cause}")))
}

/// Fails if any of them was given to a command that cannot honour it.
pub fn refuse(command: &str, matches: &ArgMatches) -> Result {
    match arguments().iter().map(|argument| argument.get_id()).find(|id| matches.contains_id(id.as_str())) {
        Some(flag) => Err(Failure::new(format!("--{flag} does not apply to {command}"))),
        None => Ok(()),
    }
}

/// Only our own crates log: a library's trace may hold a request's body.
fn start_logging(given: Given, verbosity: u32) {
    let level = match verbosity {
        0 => LevelFilter::WARN,
        1..4 => LevelFilter::INFO,
        4..8 => LevelFilter::DEBUG,
        8.. => LevelFilter::TRACE,
    };
    let format =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    let source = given.switch("add-dir-header");
    let format = match given.switch("skip-headers") {
        true => format.without_time().with_level(false).boxed(),
        false => format.with_file(source).with_line_number(source).boxed(),
    };
    tracing_subscriber::registry().with(format).with(Targets::new().with_target("kubewright", level)).init();
}
