//! Lets flags stand anywhere among the subcommands, as kubeadm does: `init phase --config F certs all`.

use std::ffi::OsString;

use clap::Command;

/// Moves the words that name subcommands to the front of `arguments`, which do not include the program's name.
pub fn subcommands_first(root: &Command, arguments: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let (mut words, mut rest) = (Vec::new(), Vec::new());
    let mut command = root;
    let mut arguments = arguments.into_iter();
    while command.has_subcommands()
        && let Some(argument) = arguments.next()
    {
        let text = argument.to_string_lossy().into_owned();
        if let Some(subcommand) = command.find_subcommand(&text) {
            command = subcommand;
            words.push(argument);
            continue;
        }
        rest.push(argument);
        if !text.starts_with('-') || text == "--" {
            break;
        }
        if takes_next_word(root, &text) {
            rest.extend(arguments.next());
        }
    }
    words.into_iter().chain(rest).chain(arguments).collect()
}

/// Whether `flag` has a value in the next word. A name means the same throughout the tree.
fn takes_next_word(command: &Command, flag: &str) -> bool {
    let matches = |arg: &&clap::Arg| {
        arg.get_long().is_some_and(|long| flag.strip_prefix("--") == Some(long))
            || arg.get_short().is_some_and(|short| flag == format!("-{short}"))
    };
    match command.get_arguments().find(matches) {
        Some(arg) => arg.get_action().takes_values() && !arg.is_require_equals_set(),
        None => command.get_subcommands().any(|subcommand| takes_next_word(subcommand, flag)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reorders() {
        let root = crate::cli::command("kubeadm");
        for (given, wanted) in [
            ("init phase --config F upload-certs --upload-certs", "init phase upload-certs --config F --upload-certs"),
            ("--kubeconfig F token create", "token create --kubeconfig F"),
            ("-v 5 init --dry-run phase certs all", "init phase certs all -v 5 --dry-run"),
            ("init --node-name phase --v=2", "init --node-name phase --v=2"),
            ("join a:1 --token phase", "join a:1 --token phase"),
            ("token delete list", "token delete list"),
            ("init --config", "init --config"),
        ] {
            let ordered = subcommands_first(&root, given.split(' ').map(OsString::from));
            assert_eq!(ordered.join(" ".as_ref()), wanted);
        }
    }
}
