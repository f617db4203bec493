//! The command line and its output. What the commands do is in the other crates.

mod cli;
mod commands;
mod documents;
mod flags;
mod globals;
mod output;
mod phases;
#[cfg(test)]
mod reference;
mod resolver;
mod terminal;
mod words;

use std::process::ExitCode;

use node::Report;

fn main() -> ExitCode {
    resolver::load_no_modules();
    cli::run(std::env::args_os()).unwrap_or_else(|failure| {
        terminal::Terminal::default().warn(&format!("error: {failure}"));
        ExitCode::FAILURE
    })
}
