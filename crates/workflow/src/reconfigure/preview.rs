//! What `reconfigure` would do, as data. It changes nothing, and takes no lock.

use config::{Extras, Patches, Timeouts};
use node::Result;

use super::{Options, Work, endpoint, proxy, wanted};
use crate::{
    Run,
    live::{Intent, Live},
};

/// How `run`'s documents differ from the stored configuration, and the extras that they lead to. Fails if a running
/// cluster cannot take them.
pub async fn changes(run: &Run) -> Result<(Vec<String>, Extras)> {
    let live = Live::open(run, Intent::Look, None, None, Timeouts::default()).await?;
    let wanted = wanted::merge(&live.stored, &run.documents)?;
    wanted::refuse_unsafe(&live.stored, &wanted)?;
    endpoint::check(&live, &wanted).await?;
    let proxy = proxy::Update::new(&live, &wanted).await?.differences;
    let differences = wanted::differences(&live.stored, &wanted);
    Ok((differences.iter().chain(&proxy).map(ToString::to_string).collect(), wanted.extras))
}

/// What this node has to do to get the stored configuration. A file that has changed under a running component counts
/// only if `is_wanted` accepts its path.
pub async fn pending(run: &Run, patches: Option<Patches>, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<String>> {
    let live = Live::open(run, Intent::Look, None, patches.as_ref(), Timeouts::default()).await?;
    let mut work = Work::new(&live, &Options { patches, ..Options::default() }).await?;
    work.node.plan.steps.retain(|step| {
        step.writes() || !step.credentials.is_empty() || step.stale_files.iter().any(|path| is_wanted(path))
    });
    // This is due for as long as any kubelet lacks a serving certificate, which no run can change.
    work.verifies = false;
    Ok(work.actions())
}
