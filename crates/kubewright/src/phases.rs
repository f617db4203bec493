//! A workflow's phase tree as `phase` subcommands and help.

use clap::{ArgMatches, Command};
use workflow::Phase;

use crate::flags;

/// The flags that every phase takes.
const COMMON: [&str; 2] = ["config", "dry-run"];

/// Other spellings that kubeadm has for a phase's subcommand. They are no names for `--skip-phases`.
const SPELLINGS: [(&str, &str); 5] = [
    ("apply/upload-config", "uploadconfig"),
    ("init/bootstrap-token", "bootstraptoken"),
    ("init/upload-config", "uploadconfig"),
    ("reset/cleanup-node", "cleanupnode"),
    ("reset/preflight", "pre-flight"),
];

/// Adds `phase` and the list of phases to a workflow's command. `leaf` adds what each runnable phase takes besides flags.
pub fn attach<C>(workflow: Command, tree: &[Phase<C>], leaf: impl Fn(Command) -> Command) -> Command {
    let runnable = |name, about: &str, own: Vec<&str>| leaf(flags::command(name, about, &[&COMMON, &*own].concat()));
    let subcommand = |phase: &Phase<C>| {
        if phase.children.is_empty() {
            return runnable(phase.name, &phase.about, phase.flags.clone()).hide(phase.hidden).aliases(phase.alias);
        }
        // A group's flags are those of each phase in it, and `all` takes those of any.
        let flags_of = |child: &Phase<C>| [phase.flags.clone(), child.flags.clone()].concat();
        let all = runnable("all", "Run all of these phases", phase.children.iter().flat_map(flags_of).collect());
        let children = phase.children.iter().map(|child| runnable(child.name, &child.about, flags_of(child)));
        group(phase.name, phase.about.clone()).subcommand(all).subcommands(children)
    };
    let name = workflow.get_name().to_owned();
    let spelled = |phase: &Phase<C>| {
        let others = SPELLINGS.iter().filter(|(path, _)| path.split_once('/') == Some((&name, phase.name)));
        subcommand(phase).aliases(others.map(|(_, other)| *other))
    };
    let phase = group("phase", format!("Run one phase of {name}"));
    workflow.subcommand(phase.subcommands(tree.iter().map(spelled))).after_help(listing(tree))
}

/// A command that only holds others.
pub fn group(name: &'static str, about: impl Into<String>) -> Command {
    Command::new(name).about(about.into()).subcommand_required(true).arg_required_else_help(true)
}

/// The phase that the command line names, if any, and the flags that go with it.
pub fn chosen(matches: &ArgMatches) -> (Option<String>, flags::Given<'_>) {
    let (mut path, mut matches) = (Vec::new(), matches);
    while let Some((name, inner)) = matches.subcommand() {
        path.push(name);
        matches = inner;
    }
    (path.get(1..).map(|below_phase| below_phase.join("/")), flags::Given(matches))
}

fn listing<C>(tree: &[Phase<C>]) -> String {
    let mut text = "Phases:".to_owned();
    for phase in tree.iter().filter(|phase| !phase.hidden) {
        text += &format!("\n  {:<32}{}", phase.name, phase.about);
        text.extend(phase.children.iter().map(|child| format!("\n    /{:<29}{}", child.name, child.about)));
    }
    text
}
