//! No modules import each other in a circle.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

/// A module's path from the workspace, such as `["node", "pki", "store"]`.
type Module = Vec<String>;

#[test]
fn no_modules_import_each_other_in_a_circle() {
    let mut sources = BTreeMap::new();
    for entry in Path::new(env!("CARGO_MANIFEST_DIR")).join("..").read_dir().unwrap().map(Result::unwrap) {
        read(&entry.path().join("src"), &[entry.file_name().into_string().unwrap()], &mut sources);
    }
    assert!(sources.contains_key(&module("node::pki::store")));
    assert_eq!(circles(&sources), [""; 0]);
}

#[test]
fn a_circle_is_found_through_groups_and_submodules() {
    let sources = [
        ("x::a", "use crate::{Error, b::{B, C}};"),
        ("x::b", ""),
        ("x::b::c", "crate::a::f()"),
        ("x::d", "super::a::A"),
    ];
    assert_eq!(
        circles(&sources.map(|(path, text)| (module(path), text.into())).into()),
        ["x::a -> x::b", "x::b -> x::a"]
    );
}

fn module(path: &str) -> Module {
    path.split("::").map(str::to_owned).collect()
}

/// Reads the source below `directory`, without tests and comments.
fn read(directory: &Path, parent: &[String], sources: &mut BTreeMap<Module, String>) {
    for path in directory.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let is_parent = ["lib", "main", "mod"].contains(&name.as_str());
        let own: Module = parent.iter().cloned().chain((!is_parent).then(|| name.clone())).collect();
        if name == "tests" {
        } else if path.is_dir() {
            read(&path, &own, sources);
        } else if path.extension().is_some_and(|it| it == "rs") {
            let text = std::fs::read_to_string(&path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
            sources.insert(own, code.filter(|line| !line.trim_start().starts_with("//")).collect());
        }
    }
}

/// The imports between sibling modules that are part of a circle. A module's imports include those of its submodules.
fn circles(sources: &BTreeMap<Module, String>) -> Vec<String> {
    let mut edges = BTreeSet::new();
    for (from, text) in sources {
        for (keyword, root) in [("crate::", &from[..1]), ("super::", &from[..from.len() - 1])] {
            for to in text.split(keyword).skip(1).flat_map(|rest| paths(root, rest)) {
                let shared = from.iter().zip(&to).take_while(|(one, other)| one == other).count();
                if shared < from.len() && to.get(..=shared).is_some_and(|it| sources.contains_key(it)) {
                    edges.insert((from[..=shared].join("::"), to[..=shared].join("::")));
                }
            }
        }
    }
    let reaches = |start: &String, goal: &String| {
        let (mut seen, mut pending) = (BTreeSet::new(), vec![start]);
        while let Some(next) = pending.pop() {
            pending.extend(edges.iter().filter(|(from, to)| from == next && seen.insert(to)).map(|(_, to)| to));
        }
        seen.contains(goal)
    };
    edges.iter().filter(|(from, to)| reaches(to, from)).map(|(from, to)| format!("{from} -> {to}")).collect()
}

/// The paths that the start of `text` names below `root`, such as `a::{b, c::D}`.
fn paths(root: &[String], text: &str) -> Vec<Module> {
    let (mut found, mut prefixes, mut path) = (Vec::new(), Vec::new(), root.join("::") + "::");
    for c in text.chars() {
        match c {
            '{' if path.ends_with(':') => prefixes.push(path.clone()),
            _ if c.is_alphanumeric() || c == '_' || c == ':' => path.push(c),
            _ if prefixes.is_empty() => break,
            ',' | '}' => {
                found.push(module(&std::mem::replace(&mut path, prefixes.last().unwrap().clone())));
                prefixes.truncate(prefixes.len() - usize::from(c == '}'));
            }
            _ => {}
        }
    }
    found.into_iter().chain([module(&path)]).collect()
}
