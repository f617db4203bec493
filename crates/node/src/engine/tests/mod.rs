//! The engine on a fake node.

mod contract;
mod env_contract;
mod fake;
mod formats;
mod plans;
mod simulation;
mod starts;

use futures::FutureExt;

// `env_contract` takes these from its parent, since the tests in `e2e` include it too.
use crate::{
    engine::{CredentialChange, Env, Instance, Service, observe},
    pki::Renewable,
    pods,
};

/// Nothing on a fake node waits.
fn run<T>(work: impl Future<Output = T>) -> T {
    work.now_or_never().unwrap()
}
