//! The command reference, made from the tree of commands, and the test that keeps the committed page current.

use clap::{Arg, Command, CommandFactory};

use crate::cli;

const INTRODUCTION: &str = "\
# Command reference

Generated from the code by `UPDATE_EXPECT=1 scripts/test reference::`. `--help` and the man pages say the same.
[Commands](../commands.md) has what they share. kubeadm's flags that show no value may be written `--flag=false` too.
";

/// Commands with many like subcommands, which get a row each instead of a section.
const TABULATED: [&str; 2] = ["phase", "renew"];

#[test]
fn the_page_is_current() {
    let root = cli::command("kubewright").mut_subcommand("sandbox", |_| sandbox::cli::Args::command());
    let row = |command: &Command| format!("| [`{0}`](#{0}) | {1} |\n", command.get_name(), about(command));
    let contents: String = subcommands(&root).map(row).collect();
    let mut page = format!("{INTRODUCTION}\n| Command | What it does |\n| --- | --- |\n{contents}\n## Global flags\n");
    page += &flag_table(arguments(&root));
    subcommands(&root).for_each(|command| section(&mut page, &root, command, command.get_name()));
    expect_test::expect_file!["../../../docs/reference/commands.md"].assert_eq(&page);
}

fn section(page: &mut String, parent: &Command, command: &Command, path: &str) {
    let level = if path.contains(' ') { "###" } else { "##" };
    *page += &format!("\n{level} {path}\n\n{}.", about(command));
    *page += &command.get_all_aliases().map(|alias| format!(" Also `{alias}`.")).collect::<String>();
    *page += "\n";
    *page += &flag_table(arguments(command));
    if !TABULATED.contains(&command.get_name()) {
        let inner = |inner: &Command| section(page, command, inner, &format!("{path} {}", inner.get_name()));
        return subcommands(command).for_each(inner);
    }

    let leaves = leaves(command, "");
    let has = |command: &Command, flag: &Arg| arguments(command).any(|own| own.get_id() == flag.get_id());
    let is_shared = |flag: &&Arg| leaves.iter().all(|(_, leaf)| has(leaf, flag));
    let mut flags: Vec<_> = leaves.iter().flat_map(|(_, leaf)| arguments(leaf)).collect();
    flags.sort_by_key(|flag| flag.get_id());
    flags.dedup_by_key(|flag| flag.get_id());
    *page += &format!("\nEach takes {}.\n", names(flags.iter().copied().filter(is_shared)));
    *page += "\n| Subcommand | What it does | Further flags |\n| --- | --- | --- |\n";
    for (name, leaf) in &leaves {
        let further = names(arguments(leaf).filter(|flag| !is_shared(flag)));
        *page += &format!("| `{name}` | {} | {further} |\n", about(leaf));
    }
    *page += &flag_table(flags.into_iter().filter(|flag| !has(parent, flag) && !has(command, flag)));
}

/// The runnable commands below `command`, each with its words.
fn leaves<'a>(command: &'a Command, prefix: &str) -> Vec<(String, &'a Command)> {
    let of = |inner: &'a Command| match inner.has_subcommands() {
        true => leaves(inner, &format!("{prefix}{} ", inner.get_name())),
        false => vec![(format!("{prefix}{}", inner.get_name()), inner)],
    };
    subcommands(command).flat_map(of).collect()
}

fn flag_table<'a>(flags: impl Iterator<Item = &'a Arg>) -> String {
    let rows: String = flags.map(|flag| format!("| `{}` | {} |\n", cell(&usage(flag)), meaning(flag))).collect();
    if rows.is_empty() { rows } else { format!("\n| Argument | Meaning |\n| --- | --- |\n{rows}") }
}

fn usage(flag: &Arg) -> String {
    let value = value_name(flag);
    let Some(long) = flag.get_long() else {
        let more = if matches!(flag.get_action(), clap::ArgAction::Append) { "..." } else { "" };
        return if flag.is_required_set() { format!("{value}{more}") } else { format!("[{value}{more}]") };
    };
    let short = flag.get_short().map(|short| format!("-{short}, ")).unwrap_or_default();
    if takes_value(flag) { format!("{short}--{long} {value}") } else { format!("{short}--{long}") }
}

fn meaning(flag: &Arg) -> String {
    let mut text = flag.get_help().unwrap_or_else(|| panic!("{} has no help", flag.get_id())).to_string();
    let choices: Vec<_> = flag.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
    if takes_value(flag) && !choices.is_empty() {
        text += &format!(" [one of: {}]", choices.join(", "));
    }
    text.extend(flag.get_default_values().iter().map(|value| format!(" [default: {}]", value.display())));
    text.extend(flag.get_env().map(|variable| format!(" [variable: {}]", variable.display())));
    cell(&text)
}

fn names<'a>(flags: impl Iterator<Item = &'a Arg>) -> String {
    let name = |flag: &Arg| flag.get_long().map_or_else(|| usage(flag), |long| format!("--{long}"));
    flags.map(|flag| format!("`{}`", name(flag))).collect::<Vec<_>>().join(", ")
}

fn value_name(flag: &Arg) -> String {
    let named = flag.get_value_names().and_then(<[_]>::first);
    named.map_or_else(|| flag.get_id().as_str().to_uppercase(), ToString::to_string)
}

fn takes_value(flag: &Arg) -> bool {
    flag.get_action().takes_values() && !flag.is_require_equals_set()
}

fn about(command: &Command) -> String {
    cell(&command.get_about().expect("every command has help").to_string())
}

fn cell(text: &str) -> String {
    text.replace('|', "\\|")
}

fn subcommands(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().filter(|inner| !inner.is_hide_set())
}

fn arguments(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|flag| !flag.is_hide_set())
}
