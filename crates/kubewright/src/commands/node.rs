//! `node`.

use clap::{Arg, ArgMatches, Command};
use ops::Result;

use crate::{flags, phases, terminal::Terminal};

pub fn command() -> Command {
    let about = "Retire a host that is gone for good: its etcd member, its Node and our records of it";
    let name = Arg::new("name").value_name("NAME").required(true).help("The node's name, or an etcd member's id");
    let remove = flags::command("remove", about, &["allow-quorum-loss", "kubeconfig"]).arg(name);
    phases::group("node", "Manage other nodes, from a control plane").subcommand(remove)
}

pub async fn run(matches: &ArgMatches) -> Result {
    let (_, given) = phases::chosen(matches);
    let name = given.text("name").ok_or_else(|| ops::Failure::new("the node's name is empty"))?;
    workflow::node_remove::run(name, &given.kubeconfig(), given.switch("allow-quorum-loss"), &Terminal::default()).await
}
