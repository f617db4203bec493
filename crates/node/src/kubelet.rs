//! Starting the kubelet, and knowing that it works.

mod flags;

use std::{path::Path, time::Duration};

use cluster::{Access, Api, Deadline, ObjectRef};
pub use flags::{USER_FLAGS, flag, node_ips, with_flag, without_flag, words};
use host::{files, systemd};
use jiff::Timestamp;
use render::{
    Node,
    paths::{KUBELET_CONF, KUBELET_CONFIG, KUBELET_FLAGS_ENV},
    pods::Component,
};
use serde_json::Value;
use tokio::time::Instant;

use crate::{Failure, Report, Result, logs};

/// The kubelet's systemd unit.
pub const UNIT: &str = "kubelet";
/// Asking systemd starts a process, so the unit is checked less often than other things are polled.
const UNIT_CHECK_EVERY: Duration = Duration::from_millis(500);

/// Whether the kubelet is a systemd unit here. If not, starting it is up to the operator.
pub fn is_managed() -> Result<bool> {
    Ok(systemd::is_running() && systemd::state(UNIT)?.exists())
}

/// Restarts the kubelet, which also ends the back-off of crashed containers and of its own requests.
pub fn restart() -> Result {
    // A unit that has hit its start limit would refuse.
    systemd::reset_failed(UNIT).ok();
    Ok(systemd::restart(UNIT)?)
}

/// Whether the kubelet runs, and was started after its files and `kubeconfig` were last written.
///
/// The manifests of etcd and the API server count too: until a kubelet has reached an API server, it neither removes
/// nor replaces a pod.
pub fn is_current(kubeconfig: &str) -> Result<bool> {
    let Some(started) = systemd::state(UNIT)?.running_since else { return Ok(false) };
    let own = [KUBELET_CONFIG, KUBELET_FLAGS_ENV, kubeconfig].into_iter().chain(USER_FLAGS);
    let own: Vec<_> = own.map(files::changed).collect::<Result<_, _>>()?;
    // A manifest's ctime says nothing, because the wait for its container does a `chmod` of it.
    let manifests = [Component::Etcd, Component::ApiServer].map(|it| files::modified(it.manifest_path()));
    Ok(own.into_iter().chain(manifests).flatten().all(|written| written <= started))
}

/// The kubelet's configuration on this node.
pub fn config() -> Result<Value> {
    let parsed = config::yaml::from_slice(&files::read(KUBELET_CONFIG)?);
    parsed.map_err(|error| Failure::new(format!("{KUBELET_CONFIG}: {error}")))
}

/// A client with the kubelet's identity, once a request has succeeded with it.
///
/// The kubelet writes `kubelet.conf` before the certificate that it names, so only a request proves it usable.
pub async fn working_client(node: &Node) -> cluster::Result<Api> {
    let access = Access::from_file(Path::new(KUBELET_CONF)).await?;
    let api = access.client()?;
    api.get(&ObjectRef::node(&node.registered_name())).await?;
    Ok(api)
}

/// Waits for something that depends on the kubelet, and stops waiting when the kubelet exits.
pub struct KubeletMonitor {
    last_check: Instant,
}

impl Default for KubeletMonitor {
    fn default() -> Self {
        Self { last_check: Instant::now() }
    }
}

impl KubeletMonitor {
    /// Fails, quoting its log, if the kubelet has exited for a cause that its next start will meet too. Most calls do
    /// nothing.
    pub fn check(&mut self) -> Result {
        if self.last_check.elapsed() < UNIT_CHECK_EVERY || !systemd::is_running() {
            return Ok(());
        }
        self.last_check = Instant::now();
        let state = systemd::state(UNIT)?;
        let how = match (state.active.as_str(), state.exit_status) {
            _ if !state.exists() => return Ok(()),
            ("inactive", _) => {
                return Err(Failure::new("the kubelet is not running").line("run 'systemctl start kubelet'"));
            }
            (active, Some(status)) if active == "failed" || state.sub.starts_with("auto-restart") => status,
            _ => return Ok(()),
        };
        let words = exit_reason();
        if state.active != "failed" && words.as_deref().is_some_and(logs::is_transient) {
            return Ok(());
        }
        Err(Failure::new(format!("the kubelet exited with status {how}"))
            .lines(words)
            .line("see 'journalctl -u kubelet'; fix it and run the same command again"))
    }

    /// Repeats `attempt` until it succeeds. `what` finishes the sentence "waited in vain for".
    pub async fn until<T, E: std::fmt::Display>(
        &mut self,
        what: &str,
        timeout: Duration,
        mut attempt: impl AsyncFnMut() -> Result<T, E>,
    ) -> Result<T> {
        let deadline = Deadline::after(timeout);
        loop {
            let obstacle = match attempt().await {
                Ok(value) => return Ok(value),
                Err(obstacle) => obstacle,
            };
            self.check()?;
            if !deadline.pause().await {
                let failure = Failure::new(format!("waited {timeout:?} in vain for {what}")).line(obstacle);
                return Err(failure.lines(exit_reason()));
            }
        }
    }
}

/// Waits until the kubelet's health endpoint answers.
pub async fn wait_healthy(node: &Node, timeout: config::Duration, report: &dyn Report) -> Result {
    let Some(url) = render::kubelet::healthz_url(node, &config()?) else {
        report.say("[kubelet-check] Skipping the kubelet health check because the healthz port is set to 0");
        return Ok(());
    };
    let (probe, start) = (crate::probe::Probe::new(&url).await?, Instant::now());
    report.say(&format!("[kubelet-check] Waiting for a healthy kubelet at {url}. This can take up to {timeout}"));
    KubeletMonitor::default().until("a healthy kubelet", timeout.as_std(), async || probe.ask().await).await?;
    report.say(&format!("[kubelet-check] The kubelet is healthy after {:.3?}", start.elapsed()));
    Ok(())
}

/// Restarts the kubelet and waits until it is healthy, or asks the operator to if systemd does not run it.
pub async fn restart_and_wait(node: &Node, timeout: config::Duration, report: &dyn Report) -> Result {
    if !is_managed()? {
        report.warn("[kubelet-start] There is no kubelet.service under systemd here: restart the kubelet yourself");
        return Ok(());
    }
    report.say("[kubelet-start] Restarting the kubelet");
    restart()?;
    wait_healthy(node, timeout, report).await
}

/// Waits until this host's kubelet has registered its Node, and returns that.
pub async fn wait_registered(api: &Api, node: &Node, timeout: Duration) -> Result<Value> {
    let address = ObjectRef::node(&node.registered_name());
    let registered = async || match api.get(&address).await? {
        Some(found) if !cluster::nodes::is_marked_reset(&found) => Ok(found),
        _ => Err(cluster::Error::Missing(address.clone())),
    };
    KubeletMonitor::default().until("the kubelet to register its Node", timeout, registered).await
}

/// The kubelet's log since a moment.
pub(crate) fn log(since: Timestamp) -> Vec<String> {
    systemd::journal(UNIT, since, 400).unwrap_or_default()
}

/// The line of the last minute's log that most likely says why the kubelet fails.
pub fn exit_reason() -> Option<String> {
    let since = Timestamp::now().checked_sub(Duration::from_secs(60)).ok()?;
    logs::cause(&log(since)).map(|line| format!("the kubelet's log says: {line}"))
}
