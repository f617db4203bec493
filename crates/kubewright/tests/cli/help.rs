//! Every command, alias and flag of kubeadm's, and the commands that tell about commands.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    assert_has,
    harness::{CURRENT, Lab, PREVIOUS},
    kubeadm, linked,
};

/// For each command of the real kubeadm, under each of its names: its help, and then ours.
const WALK: &str = r#"
    walk() {
        local help name
        help=$("$real" "$@" --help)
        for name in $(sed -n '/^Aliases:/{n;s/^[^,]*,//;s/,//g;p}' <<<"$help") "${@: -1}"; do
            local words=("${@:1:$# ? $# - 1 : 0}")
            (($#)) && words+=("$name")
            printf '\f%s\v%s\v' "${words[*]}" "$help"
            kubewright "${words[@]}" --help 2>&1 || true
        done
        for name in $(sed -n '/^Available Commands:/,/^$/s/^  \([^ ]*\).*/\1/p' <<<"$help"); do
            [[ $name == help ]] || walk "$@" "$name"
        done
    }
    walk
"#;

#[test]
fn we_have_all_that_the_help_of_kubeadm_reaches() {
    let lab = Lab::bare("help", 1, 0);
    let mut lacking = Vec::new();
    for version in [PREVIOUS, CURRENT] {
        let walked = lab.host("cp-1").run(&format!("real=/opt/kubernetes/{version}/kubeadm; {WALK}"));
        let pages = walked.split('\x0c').skip(1).map(|page| page.split('\x0b').collect::<Vec<_>>());
        let pages: BTreeMap<_, _> = pages.map(|page| (page[0], (page[1], page[2]))).collect();
        for known in [
            "",
            "certificates",
            "certs renew admin.conf",
            "init phase certs sa",
            "reset phase pre-flight",
            "upgrade node phase addon all",
        ] {
            assert!(pages.contains_key(known), "the walk of {version} missed {known:?}");
        }
        assert!(
            flags(pages["reset"].0).is_superset(&["-f".into(), "--force".into(), "--cert-dir VALUE".into()].into())
        );
        for (path, (theirs, ours)) in pages {
            // A word that is no subcommand may be taken for an argument, and gets the help of the command above.
            let usage = ours.lines().find_map(|line| line.strip_prefix("Usage: kubewright")).unwrap_or("");
            let depth = usage.split_whitespace().take_while(|word| !word.starts_with(['[', '<'])).count();
            if ours.starts_with("error") || depth != path.split_whitespace().count() {
                lacking.push(format!("{version}: {path}"));
            }
            lacking.extend(flags(theirs).difference(&flags(ours)).map(|flag| format!("{version}: {path} {flag}")));
        }
    }
    assert!(lacking.is_empty(), "we lack:\n{}", lacking.join("\n"));
}

/// The flags that a help text lists, each with whether it takes the next word. It reads both tools' layouts.
fn flags(help: &str) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for line in help.lines().filter(|line| line.starts_with("  -") || line.starts_with("      --")) {
        let head = line.trim_start().split("  ").next().unwrap();
        let (short, long) = head.split_once(", ").map_or((None, head), |(short, long)| (Some(short), long));
        let long = long.split("[=").next().unwrap();
        found.extend(short.map(str::to_owned));
        found.insert(long.split_once(' ').map_or(long.to_owned(), |(name, _)| format!("{name} VALUE")));
    }
    found
}

#[test]
fn help_goes_to_standard_output() {
    assert_has(&kubeadm(&[]).success(), "Usage: kubeadm");
    assert_has(&kubeadm(&["help", "certs", "renew"]).success(), "Usage: kubeadm certs renew");
    assert_has(&kubeadm(&["alpha"]).success(), "only 'selfhosting'");
}

#[test]
fn what_we_cannot_do_is_refused_by_name() {
    for (line, reason) in [
        ("upgrade", "Usage: kubeadm upgrade"),
        ("alpha certs renew all", "unrecognized subcommand 'certs'"),
        ("version --vmodule=init=4", "--vmodule <VALUE>': its patterns name kubeadm's Go source files"),
        ("config --kubeconfig /a images list", "no config command talks to a cluster"),
        ("config images list --kubeconfig /a", "no config command talks to a cluster"),
        ("--rootfs /a sandbox status", "--rootfs does not apply to sandbox"),
        ("certs", "Usage: kubeadm certs"),
    ] {
        let outcome = kubeadm(&line.split(' ').collect::<Vec<_>>());
        outcome.failure(reason);
        assert_eq!((outcome.status, &*outcome.stdout), (1, ""), "{outcome}");
    }
}

#[test]
fn bash_completes_phases_and_flags() {
    let lab = Lab::bare("completion", 1, 0);
    let host = linked(&lab);
    let complete = |line: &str| {
        host.run(&format!(
            r#"source <(kubeadm completion bash); COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
               _kubeadm kubeadm "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        ))
    };
    assert_eq!(complete("kubeadm init phase certs etcd-h"), "etcd-healthcheck-client");
    assert_eq!(complete("kubeadm certs renew admin.conf --cert"), "--cert-dir");
    assert!(host.run("kubewright completion zsh").starts_with("#compdef kubewright"));
    host.try_run("kubeadm completion csh").failure("bash");
}
