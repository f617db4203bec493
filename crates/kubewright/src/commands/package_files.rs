//! `package-files`: a hidden command for `scripts/package`, with no stability guarantee.

use std::path::Path;

use clap::{Arg, ArgMatches, Command};
use host::files;
use node::Result;

use crate::flags::Given;

pub fn command() -> Command {
    let prefix = Arg::new("prefix").value_name("DIR").required(true).help("What will be /usr");
    Command::new("package-files").about("Write a package's man pages and kubelet drop-in").arg(prefix).hide(true)
}

pub fn run(root: Command, matches: &ArgMatches) -> Result {
    let prefix = Path::new(Given(matches).required("prefix")?);
    let drop_in = render::assets::kubelet_drop_in();
    files::write(prefix.join(drop_in.path.replacen("/etc", "lib", 1)), drop_in.text, files::PUBLIC)?;

    let mut root = root.disable_help_subcommand(true);
    root.build();
    write_pages(&root, &prefix.join("share/man/man1"))
}

fn write_pages(command: &Command, directory: &Path) -> Result {
    let page = clap_mangen::Man::new(command.clone()).source(concat!("kubewright ", env!("CARGO_PKG_VERSION")));
    let mut text = Vec::new();
    page.render(&mut text)?;
    files::write(directory.join(page.get_filename()), text, files::PUBLIC)?;
    command.get_subcommands().filter(|inner| !inner.is_hide_set()).try_for_each(|inner| write_pages(inner, directory))
}
