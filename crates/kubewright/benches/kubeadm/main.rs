//! Times kubewright and kubeadm in turn, on fresh sandbox hosts. `scripts/bench` runs it, and `docs/performance.md`
//! describes the method.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a failed step ends the benchmark")]

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/e2e/harness/mod.rs"]
mod harness;
mod parts;
mod results;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/e2e/steps.rs"]
mod steps;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use parts::{Bench, Tool};

#[derive(Parser)]
#[command(bin_name = "scripts/bench")]
struct Arguments {
    /// The build of kubewright to measure
    #[arg(long)]
    binary: PathBuf,
    /// How often each tool runs [default: 7, and 3 for an upgrade or a fleet]
    #[arg(long)]
    runs: Option<usize>,
    /// What to measure [default: all]
    parts: Vec<Part>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// init, a worker's join and a control plane's join
    Cluster,
    /// Generating the certificates, and their keys alone
    Certificates,
    /// Starting the same static pods from ready-made files
    Floor,
    /// upgrade apply on one control plane
    Upgrade,
    /// fleet apply on three control planes and three workers, beside a script
    Fleet,
    /// The virtual IP's move, 20 times for each kind of fault
    Failover,
    /// An encrypted snapshot of a 2 GB database, saved to S3
    Upload,
    /// The agent and the balancer, with nothing to do
    Idle,
}

impl Part {
    fn runs(self, asked: Option<usize>) -> usize {
        match self {
            Self::Idle | Self::Failover | Self::Upload => 1,
            Self::Upgrade | Self::Fleet => asked.unwrap_or(3),
            _ => asked.unwrap_or(7),
        }
    }

    fn run_once(self, bench: &mut Bench) {
        const TOOLS: [Tool; 2] = [Tool::Kubeadm, Tool::Kubewright];
        match self {
            Self::Cluster => TOOLS.into_iter().for_each(|tool| bench.cluster(tool)),
            Self::Certificates => {
                TOOLS.into_iter().for_each(|tool| bench.certificates(tool));
                bench.key_floor();
            }
            Self::Floor => TOOLS.into_iter().for_each(|tool| bench.floor(tool)),
            Self::Upgrade => TOOLS.into_iter().for_each(|tool| bench.upgrade(tool)),
            Self::Fleet => TOOLS.into_iter().for_each(|tool| bench.fleet(tool)),
            Self::Failover => bench.failover(),
            Self::Upload => bench.upload(),
            Self::Idle => bench.idle(),
        }
    }
}

fn main() {
    let Arguments { binary, runs, parts } = Arguments::parse();
    let mut bench = Bench::new(binary);
    let chosen = || Part::value_variants().iter().filter(|part| parts.is_empty() || parts.contains(part));
    // A machine's speed drifts, so the parts take turns too: a step and its floor then see the same conditions.
    for round in 0..chosen().map(|part| part.runs(runs)).max().unwrap_or(0) {
        chosen().filter(|part| round < part.runs(runs)).for_each(|part| part.run_once(&mut bench));
    }
    print!("{}", bench.finish());
}
