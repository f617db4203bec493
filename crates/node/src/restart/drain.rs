//! Stopping an API server as soon as it has finished its requests and written its audit events.
//!
//! After SIGTERM it stops listening, does that work, and then waits for its watches until it is killed. Only its log
//! shows when the work is done.

use std::time::Duration;

use cluster::{Api, Deadline};
use host::cri::{Container, Runtime};

use super::GRACE;
use crate::{Result, manifest::Manifest};

/// The verbosity at which an API server logs the stages of its shutdown.
const VERBOSITY: u8 = 1;
const REQUESTS_FINISHED: &str = "InFlightRequestsDrained";
const AUDIT_FLUSHED: &str = "audit backend shutdown completed";
/// How long to look for a moment with no request in flight.
const IDLE_WAIT: Duration = Duration::from_secs(3);

/// How one API server is stopped.
#[derive(Debug, PartialEq)]
pub struct Drain {
    /// The time after which it is killed, whatever its log says.
    grace: Duration,
    /// Whether it has an audit backend, which it flushes after its last request.
    pub audits: bool,
    is_verbose: bool,
}

impl Drain {
    pub fn of(manifest: &Manifest) -> Self {
        let has = |flag| manifest.flag(flag).is_some_and(|value| !value.is_empty());
        let seconds = manifest.pod["spec"]["terminationGracePeriodSeconds"].as_u64();
        // An operator sets these so that a load balancer has time to stop sending traffic, and watches end gradually.
        let delays = ["shutdown-delay-duration", "shutdown-watch-termination-grace-period"].into_iter();
        let delays = delays.filter_map(|flag| manifest.flag(flag)?.parse().ok()).map(config::Duration::as_std);
        Self {
            grace: seconds.map_or_else(|| delays.fold(GRACE, Duration::saturating_add), Duration::from_secs),
            audits: has("audit-policy-file") && (has("audit-log-path") || has("audit-webhook-config-file")),
            is_verbose: manifest.flag("v").and_then(|level| level.parse().ok()) >= Some(VERBOSITY),
        }
    }

    /// Whether a kill would lose nothing: the server has no audit events to flush, and no request but ours in flight.
    pub async fn is_needless(&self, api: &Api) -> bool {
        let api = api.with_timeout(Duration::from_secs(2));
        let is_idle = async || {
            let dump = api.text("/debug/api_priority_and_fairness/dump_priority_levels").await.ok();
            dump.as_deref().and_then(requests_in_flight).filter(|count| *count <= 1).ok_or(())
        };
        !self.audits && Deadline::after(IDLE_WAIT).retry(is_idle, |()| true).await.is_ok()
    }

    /// Has the server log its shutdown. If it refuses, [`Self::stop`] takes the whole grace period.
    pub async fn prepare(&self, api: &Api) {
        if !self.is_verbose {
            api.with_timeout(Duration::from_secs(5)).set_log_verbosity(VERBOSITY).await.ok();
        }
    }

    pub async fn stop(&self, runtime: &Runtime, container: &Container) -> Result {
        let sign = if self.audits { AUDIT_FLUSHED } else { REQUESTS_FINISHED };
        let drained = async {
            while !container.log_tail(usize::MAX).unwrap_or_default().iter().any(|line| line.contains(sign)) {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        tokio::select! {
            stopped = runtime.stop_container(&container.id, self.grace) => Ok(stopped?),
            () = drained => Ok(runtime.stop_container(&container.id, Duration::ZERO).await?),
        }
    }
}

/// Adds up the table in which API Priority and Fairness lists its levels. A watch counts only while it starts.
fn requests_in_flight(dump: &str) -> Option<u64> {
    let mut rows = dump.lines().map(|line| line.split(',').map(str::trim));
    let is_counted: Vec<_> =
        rows.next()?.map(|name| ["WaitingRequests", "ExecutingRequests"].contains(&name)).collect();
    let cells = rows.flat_map(|row| row.zip(&is_counted).filter(|(_, is_counted)| **is_counted));
    cells.filter_map(|(cell, _)| cell.parse().ok()).reduce(u64::saturating_add)
}

#[cfg(test)]
mod tests {
    use render::pods::Component;
    use serde_json::json;

    use super::*;

    #[test]
    fn waiting_and_executing_requests_are_in_flight() {
        let header = "PriorityLevelName, ActiveQueues, WaitingRequests, ExecutingRequests, DispatchedRequests\n";
        assert_eq!(requests_in_flight(&format!("{header}exempt, 0, <none>, 1, 90\nsystem, 4, 2, 3, 70\n")), Some(6));
        for unreadable in ["", header, "Name, Other\nexempt, 1\n"] {
            assert_eq!(requests_in_flight(unreadable), None);
        }
    }

    #[test]
    fn a_server_gets_at_least_the_time_that_the_kubelet_would_give_it() {
        for (flags, pod_grace, grace, audits, is_verbose) in [
            ("", None, 30, false, false),
            ("--shutdown-delay-duration=1m --v=2", None, 90, false, true),
            ("--shutdown-delay-duration=1m --v=0", Some(100), 100, false, false),
            ("--audit-policy-file=/p", None, 30, false, false),
            ("--audit-policy-file=/p --audit-webhook-config-file=/w", None, 30, true, false),
        ] {
            let containers = json!([{"command": flags.split(' ').collect::<Vec<_>>()}]);
            let pod = json!({"spec": {"containers": containers, "terminationGracePeriodSeconds": pod_grace}});
            let found = Drain::of(&Manifest::of(Component::ApiServer, &pod));
            assert_eq!(found, Drain { grace: Duration::from_secs(grace), audits, is_verbose }, "{flags}");
        }
    }
}
