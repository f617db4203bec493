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
    /// How often each tool runs [default: 7, and 3 for an upgrade]
    #[arg(long)]
    runs: Option<usize>,
    /// What to measure [default: all]
    parts: Vec<Part>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// init, a worker's join and a control plane's join
    Cluster,
    /// Generating the certificates, and starting the same static pods from ready-made files
    Floor,
    /// What a worker that joins straight after init has to wait for
    WorkerFloor,
    /// Starting a second control plane's static pods from ready-made files
    ControlPlaneFloor,
    /// upgrade apply on one control plane
    Upgrade,
    /// The agent and the balancer, with nothing to do
    Idle,
}

fn main() {
    let Arguments { binary, runs, parts } = Arguments::parse();
    let mut bench = Bench::new(binary);
    for part in Part::value_variants().iter().filter(|part| parts.is_empty() || parts.contains(part)) {
        let (step, usual): (fn(&mut Bench, Tool), _) = match part {
            Part::Cluster => (Bench::cluster, 7),
            Part::Floor => (Bench::floor, 7),
            Part::Upgrade => (Bench::upgrade, 3),
            Part::WorkerFloor => {
                (0..runs.unwrap_or(7)).for_each(|_| bench.worker_floor());
                continue;
            }
            Part::ControlPlaneFloor => {
                (0..runs.unwrap_or(7)).for_each(|_| bench.control_plane_floor());
                continue;
            }
            Part::Idle => {
                bench.idle();
                continue;
            }
        };
        for _ in 0..runs.unwrap_or(usual) {
            [Tool::Kubeadm, Tool::Kubewright].into_iter().for_each(|tool| step(&mut bench, tool));
        }
    }
    print!("{}", bench.finish());
}
