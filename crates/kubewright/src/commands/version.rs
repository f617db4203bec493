//! `version`.

use clap::{ArgMatches, Command};
use config::Release;
use node::Result;
use serde_json::json;
use workflow::Program;

use crate::{
    flags::{self, Given},
    output::Format,
    terminal::print,
};

const VERSION: &str = concat!("v", env!("CARGO_PKG_VERSION"));

pub fn command() -> Command {
    flags::command("version", "Print the version; -o takes short, json or yaml", &["output"])
}

/// Run as `kubeadm`, prints the kubeadm version that we emulate: scripts choose a configuration format by it.
pub fn run(program: Program, matches: &ArgMatches) -> Result {
    let given = Given(matches);
    let release = release_of_this_host();
    let version = if program == Program::Kubeadm { release.kubeadm().to_string() } else { VERSION.to_owned() };
    if given.text("output") == Some("short") {
        return print(&format!("{version}\n"));
    }
    let mut numbers = version.trim_start_matches('v').split('.');
    let (major, minor) = (numbers.next().unwrap_or_default(), numbers.next().unwrap_or_default());
    let platform = format!("linux/{}", std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64"));
    let supported: Vec<_> = Release::all().iter().map(|release| format!("1.{}", release.minor)).collect();
    let object = json!({
        "clientVersion": {"major": major, "minor": minor, "gitVersion": version, "platform": platform},
        "kubewrightVersion": VERSION,
        "kubernetesVersions": supported,
    });
    Format::of(given)?.print(&[object], || match program {
        Program::Kubewright => format!("kubewright version: {VERSION}, for Kubernetes {}\n", Release::supported()),
        Program::Kubeadm => format!(
            "kubeadm version: &version.Info{{Major:{major:?}, Minor:{minor:?}, GitVersion:{version:?}, \
             Platform:{platform:?}, Kubewright:{VERSION:?}}}\n"
        ),
    })
}

/// The release whose kubeadm this host would have: that of its kubelet, or else the newest.
pub fn release_of_this_host() -> &'static Release {
    node::facts::kubelet_version().as_ref().and_then(Release::find).unwrap_or(Release::newest())
}
