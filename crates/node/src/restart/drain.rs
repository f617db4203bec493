//! Stopping an API server as soon as it has finished its requests and written its audit events.
//!
//! After SIGTERM it stops listening, does that work, and then waits for its watches until it is killed. Only its log
//! shows when the work is done.

use std::time::Duration;

use cluster::Api;
use host::cri::{Container, Runtime};

use super::GRACE;
use crate::{Result, manifest::Manifest};

/// The verbosity at which an API server logs the stages of its shutdown.
const VERBOSITY: u8 = 1;
const REQUESTS_FINISHED: &str = "InFlightRequestsDrained";
const AUDIT_FLUSHED: &str = "audit backend shutdown completed";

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
        // An operator sets these so that a load balancer has the time to turn away, and watches to end one by one.
        let delays = ["shutdown-delay-duration", "shutdown-watch-termination-grace-period"].into_iter();
        let delays = delays.filter_map(|flag| manifest.flag(flag)?.parse().ok()).map(config::Duration::as_std);
        Self {
            grace: seconds.map_or_else(|| delays.fold(GRACE, Duration::saturating_add), Duration::from_secs),
            audits: has("audit-policy-file") && (has("audit-log-path") || has("audit-webhook-config-file")),
            is_verbose: manifest.flag("v").and_then(|level| level.parse().ok()) >= Some(VERBOSITY),
        }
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

#[cfg(test)]
mod tests {
    use render::pods::Component;
    use serde_json::json;

    use super::*;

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
            let found = Drain::of(&Manifest { component: Component::ApiServer, pod, written: Default::default() });
            assert_eq!(found, Drain { grace: Duration::from_secs(grace), audits, is_verbose }, "{flags}");
        }
    }
}
