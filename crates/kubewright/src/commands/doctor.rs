//! `doctor`.

use std::path::Path;

use clap::{Arg, ArgMatches, Command};
use node::{Failure, Report, Result};
use workflow::doctor::{self, Diagnosis, Severity};

use crate::{
    flags::{self, Given},
    output::{self, Format},
    terminal::Terminal,
};

pub fn command() -> Command {
    let bundle = Arg::new("bundle").long("bundle").value_name("FILE");
    output::attach(flags::command(
        "doctor",
        "Say what is wrong with this node and its cluster, and how to repair it",
        &[],
    ))
    .arg(bundle.help("Also write a tar archive of logs and settings, with no key or token in it"))
    .arg(profile().conflicts_with("bundle"))
}

pub fn profile() -> Arg {
    let help = "Audit against the CIS Kubernetes Benchmark, in place of the usual checks";
    Arg::new("profile").long("profile").value_name("PROFILE").value_parser(["cis"]).help(help)
}

pub async fn run(matches: &ArgMatches) -> Result {
    let (given, terminal) = (Given(matches), Terminal::default());
    let (format, bundle) = (Format::of(given)?, given.text("bundle"));
    let diagnosis = if given.text("profile").is_some() {
        doctor::audit_cis()?
    } else {
        let _busy = terminal.busy("Checking");
        doctor::run(bundle.map(Path::new), &terminal).await?
    };
    format.print(&[&diagnosis], || text(&diagnosis))?;
    if let Some(file) = bundle {
        terminal.warn(&format!("Wrote {file}. It names your hosts and addresses: read it before you pass it on"));
    }
    diagnosis.healthy.then_some(()).ok_or_else(|| Failure::new("some checks have failed"))
}

fn text(diagnosis: &Diagnosis) -> String {
    let mut text = String::new();
    for finding in &diagnosis.findings {
        let severity = if finding.severity == Severity::Failure { "FAILURE" } else { "WARNING" };
        text += &format!("[{severity} {}] {}\n  fix: {}\n", finding.check, finding.cause, finding.fix);
    }
    text.extend(diagnosis.virtual_ip_holder.as_ref().map(|holder| format!("The virtual IP is on {holder}\n")));
    for (label, checks) in [("Skipped", &diagnosis.skipped), ("Passed", &diagnosis.passed)] {
        if !checks.is_empty() {
            text += &format!("{label}: {}\n", checks.join(", "));
        }
    }
    text
}
