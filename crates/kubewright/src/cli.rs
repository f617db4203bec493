//! The tree of commands, and the way from the arguments to one of them.

use std::{ffi::OsString, path::Path, process::ExitCode};

use clap::{ArgMatches, Command};
use node::Result;
use workflow::Program;

use crate::{commands, globals, phases::group, terminal::print, words};

const ALPHA: &str = "Where kubeadm kept its experimental commands";

/// The whole tree.
pub fn command(name: &'static str) -> Command {
    group(name, "Turn Linux hosts into a Kubernetes cluster, and keep it alive")
        .bin_name(name)
        .args_override_self(true)
        .subcommand_required(false)
        .arg_required_else_help(false)
        .args(globals::arguments())
        .subcommands([
            commands::fleet::command(),
            commands::init::command(),
            commands::join::command(),
            commands::reset::command(),
            commands::upgrade::command(),
            commands::reconfigure::command(),
            commands::rotate::command(),
            commands::token::command(),
            commands::certs::command(),
            commands::kubeconfig::command(),
            commands::config::command(),
            commands::node::command(),
            commands::etcd::command(),
            commands::doctor::command(),
            commands::agent::command(),
            commands::selfhosting::command(),
            commands::render::command(),
            commands::version::command(),
            commands::completion::command(),
            commands::sandbox::command(),
            Command::new("alpha").about(ALPHA).subcommand(commands::selfhosting::command()).hide(true),
            Command::new("balancer").about("Run the node-local balancer, as its unit does").hide(true),
        ])
}

/// Runs the command that `arguments` name. The first is the binary's own name.
pub fn run(mut arguments: impl Iterator<Item = OsString>) -> Result<ExitCode> {
    let started_as = arguments.next().unwrap_or_default();
    let is_kubeadm = Path::new(&started_as).file_name().is_some_and(|name| name == "kubeadm");
    let program = if is_kubeadm { Program::Kubeadm } else { Program::Kubewright };
    // Not in the tree, since completions offer even its hidden commands.
    let mut root = command(program.name()).subcommand(commands::package_files::command());
    let arguments = [vec![started_as], words::subcommands_first(&root, arguments)].concat();
    let matches = match root.try_get_matches_from_mut(arguments) {
        Ok(matches) => matches,
        Err(error) => {
            error.print().ok();
            return Ok(ExitCode::from(u8::from(error.use_stderr())));
        }
    };
    let Some((name, inner)) = matches.subcommand() else {
        return print(&root.render_help().to_string()).map(|()| ExitCode::SUCCESS);
    };
    if name == "sandbox" {
        globals::refuse(name, &matches)?;
        return commands::sandbox::run(inner).map(|()| ExitCode::SUCCESS);
    }
    let is_service = name == "balancer" || name == "agent" && inner.subcommand().is_none();
    globals::apply(&matches, u32::from(is_service))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(dispatch(program, name, inner));
    // A name lookup that was given up on may still be running.
    runtime.shutdown_background();
    result.map(|()| ExitCode::SUCCESS)
}

async fn dispatch(program: Program, name: &str, matches: &ArgMatches) -> Result {
    match name {
        "fleet" => Box::pin(commands::fleet::run(matches)).await,
        "init" => commands::init::run(program, matches).await,
        "join" => commands::join::run(program, matches).await,
        "reset" => commands::reset::run(program, matches).await,
        "token" => commands::token::run(program, matches).await,
        "certs" => commands::certs::run(matches).await,
        "kubeconfig" => commands::kubeconfig::run(matches).await,
        "config" => commands::config::run(matches).await,
        "completion" => commands::completion::run(command(program.name()), matches),
        "selfhosting" => commands::selfhosting::run(matches).await,
        "alpha" => match matches.subcommand() {
            Some((_, inner)) => commands::selfhosting::run(inner).await,
            None => print(&format!("{ALPHA}, of which only 'selfhosting' is here\n")),
        },
        "upgrade" => commands::upgrade::run(program, matches).await,
        "reconfigure" => commands::reconfigure::run(program, matches).await,
        "rotate" => Box::pin(commands::rotate::run(program, matches)).await,
        "node" => commands::node::run(matches).await,
        "etcd" => commands::etcd::run(matches).await,
        "doctor" => commands::doctor::run(matches).await,
        "agent" => commands::agent::run(matches).await,
        "render" => commands::render::run(matches).await,
        "package-files" => commands::package_files::run(command(Program::Kubewright.name()), matches),
        "balancer" => features::balancer::service::run().await,
        _ => commands::version::run(program, matches),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_tree_is_sound() {
        super::command("kubewright").debug_assert();
    }
}
