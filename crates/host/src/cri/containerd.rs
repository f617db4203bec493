//! What containerd does with the kubelet's unfinished requests. Only `ctr` shows what those leave behind, not CRI.

use std::time::{Duration, Instant};

use super::Runtime;
use crate::Result;

/// How long containerd gets to finish or undo the creation of a sandbox.
const SETTLING: Duration = Duration::from_secs(20);
/// containerd's answer to every call until it has loaded its containers.
pub(super) const STARTING: &str = "server is not initialized yet";
/// Picks the containers that were made through CRI, from among any that other tools keep in its namespace.
const MADE_BY_CRI: &str = r#"labels."io.cri-containerd.kind""#;

/// Whether a removal failed because the kubelet's own call is still starting or removing one of the pod's containers.
pub(super) fn is_busy(error: &str) -> bool {
    ["container is in starting state", "container is already in removing state"].iter().any(|it| error.contains(it))
}

impl Runtime {
    /// Waits for sandboxes that are still being created, and deletes those that get stuck. False if one has appeared.
    pub(super) async fn settle_unlisted(&self) -> Result<bool> {
        let start = Instant::now();
        loop {
            let unlisted = self.ctr(&["containers", "list", "--quiet", MADE_BY_CRI]);
            if !self.pod_sandboxes().await?.is_empty() {
                return Ok(false);
            } else if unlisted.trim().is_empty() {
                return Ok(true);
            } else if start.elapsed() > SETTLING {
                for id in unlisted.split_whitespace() {
                    self.ctr(&["tasks", "delete", "--force", id]);
                    self.ctr(&["containers", "delete", id]);
                }
                return Ok(true);
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Deletes the task that `error` names, if it is one whose start was cut short.
    pub(super) fn delete_leaked_task(&self, error: &str) {
        if let Some((id, _)) =
            error.split_once("cannot delete running task ").and_then(|(_, rest)| rest.split_once(':'))
        {
            self.ctr(&["tasks", "delete", "--force", id]);
        }
    }

    /// Its output, which is empty under another runtime.
    fn ctr(&self, arguments: &[&str]) -> String {
        let own = ["--address", self.endpoint.trim_start_matches("unix://"), "--namespace", "k8s.io"];
        let output = crate::command::output("ctr", &[&own, arguments].concat());
        output.inspect_err(|error| tracing::debug!("{error}")).unwrap_or_default()
    }
}
