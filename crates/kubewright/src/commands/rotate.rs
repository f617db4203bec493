//! `rotate`, and the arguments that `fleet rotate` shares with it.

use clap::{Arg, ArgMatches, Command, builder::PossibleValuesParser};
use host::files;
use node::Result;
use workflow::{
    Program,
    rotate::{self, Options, What},
};

use crate::{
    documents,
    flags::{self, Given},
    output::Format,
};

/// Far above any real certificate chain.
const MAX_PEM_BYTES: u64 = 1 << 20;

pub fn command() -> Command {
    let about = "Replace a CA or a key while the cluster runs, as far as this node can";
    let output = Arg::new("output").long("output").short('o').value_name("FORMAT").help("text or json");
    arguments(flags::command("rotate", about, &["dry-run", "kubeconfig", "yes"])).arg(output)
}

pub fn arguments(command: Command) -> Command {
    let what = Arg::new("what")
        .value_name("WHAT")
        .value_parser(PossibleValuesParser::new(What::choices().map(|it| it.to_string())));
    let file =
        |name, other, help| Arg::new(name).long(name).value_name("FILE").help(help).requires("what").requires(other);
    command.args([
        what.help("What to replace. With none, a rotation that is under way goes on"),
        flags::switch("abort", "Go back to the old keys, unless the last round has begun"),
        flags::switch("now", "Wait neither for pods nor for workers that are not Ready, as after a leak"),
        file("ca-cert", "ca-key", "The certificate of a CA of your own, to take as the new one"),
        file("ca-key", "ca-cert", "The key of that CA"),
    ])
}

pub fn options(given: Given) -> Result<Options> {
    let mut paths = Vec::from_iter(["ca-cert", "ca-key"].into_iter().filter_map(|flag| given.text(flag)));
    // One file may hold both, and a pipe can be read only once.
    paths.dedup();
    let texts =
        paths.iter().map(|path| Ok(String::from_utf8_lossy(&files::read_limited(path, MAX_PEM_BYTES)?).into_owned()));
    Ok(Options {
        what: What::choices().find(|what| Some(&*what.to_string()) == given.text("what")),
        supplied: texts.collect::<Result<Vec<_>>>()?.into_iter().reduce(|one, other| format!("{one}\n{other}")),
        abort: given.switch("abort"),
        now: given.switch("now"),
        dry_run: given.switch("dry-run"),
        yes: given.switch("yes"),
        kubeconfig: given.text("kubeconfig").map(str::to_owned),
    })
}

pub async fn run(program: Program, matches: &ArgMatches) -> Result {
    let given = Given(matches);
    let run = documents::start(program, Default::default(), None, given)?;
    let progress = rotate::run(&run, &options(given)?).await?;
    Format::of(given)?.print(&[progress], String::new)
}
