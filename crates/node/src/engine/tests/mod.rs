//! The engine on a fake node.

mod contract;
mod fake;
mod formats;
mod plans;
mod simulation;

use futures::FutureExt;

/// Nothing on a fake node waits.
fn run<T>(work: impl Future<Output = T>) -> T {
    work.now_or_never().unwrap()
}
