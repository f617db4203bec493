//! Watching static pods through CRI until they are ready, or are seen never to get there.

mod exits;

use std::time::Duration;

use cluster::{Api, Deadline};
use exits::{Exit, Exits};
use host::{
    cri::{Container, ContainerState, Runtime},
    files,
};
use jiff::Timestamp;
use render::{Node, objects::KUBE_SYSTEM, pods::Component};
use tokio::time::Instant;

use crate::{Delays, Failure, Report, Result, kubelet, logs, manifest::Manifest, probe::Probe};

const KUBELET_LOG_EVERY: Duration = Duration::from_secs(5);
/// A starting kubelet lists its manifests before it watches them, and takes 20 s to see one written in between.
const REMIND_EVERY: Duration = Duration::from_millis(500);

/// Says where the flag that a component's log line complains of was written.
pub type Blame<'a> = &'a dyn Fn(Component, &str) -> Option<String>;

/// The containers of some static pods, from the moment that the watch began.
pub struct Watch<'a> {
    runtime: Runtime,
    pods: Vec<Watched>,
    since: Timestamp,
    blame: Blame<'a>,
    monitor: kubelet::KubeletMonitor,
    last_log_read: Instant,
    last_reminder: Instant,
}

struct Watched {
    manifest: Manifest,
    pod_name: String,
    /// After this time, a container that is older than the manifest counts as current: the kubelet does not replace a
    /// pod if the change to its manifest has no effect.
    settled: Option<Timestamp>,
    exits: Exits,
    newest: Option<Container>,
}

impl<'a> Watch<'a> {
    /// Watches those of `components` that have a manifest.
    pub fn begin(node: &Node, components: &[Component], blame: Blame<'a>) -> Result<Self> {
        let mut pods = Vec::new();
        for manifest in components.iter().filter_map(|component| Manifest::read(*component).transpose()) {
            let manifest = manifest?;
            let pod_name = manifest.component.pod_name(&node.registered_name());
            let settled = manifest.written.checked_add(node.start_timeout.as_std()).ok();
            pods.push(Watched { manifest, pod_name, settled, exits: Exits::default(), newest: None });
        }
        let runtime = Runtime::connect_lazily(&node.cri_socket)?;
        let (since, now, monitor) = (Timestamp::now(), Instant::now(), kubelet::KubeletMonitor::default());
        Ok(Self { runtime, pods, since, blame, monitor, last_log_read: now, last_reminder: now })
    }

    /// Accepts only pods that the kubelet has made since their manifests were written, however long that takes.
    pub fn only_new_pods(mut self) -> Self {
        self.pods.iter_mut().for_each(|pod| pod.settled = None);
        self
    }

    /// Accepts a pod that is older than its manifest once that has been on disk for `time`. The kubelet keeps a pod
    /// whose manifest was written again with no change.
    pub fn old_pods_after(mut self, time: Duration) -> Self {
        self.pods.iter_mut().for_each(|pod| pod.settled = pod.manifest.written.checked_add(time).ok());
        self
    }

    /// One line for each component that has exited, with what its log said then.
    pub fn exits(&self) -> impl Iterator<Item = String> {
        self.pods.iter().filter_map(|pod| Some(format!("{} {}", pod.manifest.component, pod.exits.summary()?)))
    }

    /// Takes one look. Fails if the kubelet or a container cannot start, for a cause that waiting does not cure.
    pub async fn look(&mut self) -> Result {
        self.monitor.check()?;
        for pod in &mut self.pods {
            let mut containers = self.runtime.pod_containers(KUBE_SYSTEM, &pod.pod_name).await?;
            pod.stop_replaced(&self.runtime, &containers).await?;
            let is_old = |it: &Container| it.name == pod.manifest.component.name() && !pod.is_current(it);
            let port_is_held = containers.iter().any(|it| it.state == ContainerState::Running && is_old(it));
            containers.retain(|container| pod.is_current(container));
            for exited in containers.iter().rev().filter(|it| it.finished_at.is_some_and(|end| end >= self.since)) {
                pod.exits.note(exited, port_is_held, || exit_reason(exited));
            }
            if let Some(last) = pod.exits.crash_loop() {
                return Err(pod.crash_loop(last, self.since, self.blame));
            }
            pod.newest = containers.into_iter().next();
        }
        if self.last_reminder.elapsed() >= REMIND_EVERY {
            self.last_reminder = Instant::now();
            for pod in self.pods.iter().filter(|pod| pod.newest.is_none()) {
                // Failure is harmless: a self-hosted component has no file, and the kubelet rescans the others.
                files::announce(pod.manifest.component.manifest_path()).ok();
            }
        }
        if self.last_log_read.elapsed() >= KUBELET_LOG_EVERY && self.pods.iter().any(|pod| pod.newest.is_none()) {
            self.last_log_read = Instant::now();
            let log = kubelet::log(self.since);
            self.pods.iter().filter(|pod| pod.newest.is_none()).try_for_each(|pod| pod.check_creation(&log))?;
        }
        Ok(())
    }

    /// Whether a container was last seen waiting out the kubelet's back-off.
    pub fn any_backing_off(&self) -> bool {
        let waiting = |container: &Container| container.state == ContainerState::Exited && container.attempt > 0;
        self.pods.iter().any(|pod| pod.newest.as_ref().is_some_and(waiting))
    }

    /// Waits until each of `wanted` answers its readiness endpoint, and that same container is then still running.
    ///
    /// The API server is asked through `api`, since it may be closed to anonymous requests.
    pub async fn until_ready(
        &mut self,
        wanted: &[Component],
        api: &Api,
        timeout: Duration,
        report: &dyn Report,
    ) -> Result {
        let (deadline, delays) = (Deadline::after(timeout), Delays::new(report));
        let mut waits = Vec::new();
        for (index, pod) in self.pods.iter().enumerate().filter(|(_, pod)| wanted.contains(&pod.manifest.component)) {
            let (component, probe) = (pod.manifest.component, Probe::of(&pod.manifest, api).await?);
            if let Some(probe) = &probe {
                report.say(&format!("[control-plane-check] Checking {component} at {}", probe.url()));
            }
            waits.push(Wait { index, component, probe, answered: None, obstacle: String::new() });
        }
        loop {
            self.look().await?;
            self.exits().for_each(|line| delays.note(format!("[control-plane-check] Still waiting, though {line}")));
            let running = |wait: &Wait| self.pods.get(wait.index).and_then(Watched::running_id);
            let mut pending: Vec<_> =
                waits.iter_mut().filter(|wait| wait.answered.is_none() || wait.answered != running(wait)).collect();
            if pending.is_empty() {
                return Ok(());
            }
            let ask = async |wait: &mut Wait| {
                if wait.ask(running(wait)).await {
                    report.say(&format!(
                        "[control-plane-check] {} is healthy after {:.3?}",
                        wait.component,
                        deadline.elapsed()
                    ));
                }
            };
            futures::future::join_all(pending.iter_mut().map(|wait| ask(wait))).await;
            if pending.iter().any(|wait| wait.answered.is_none()) && !deadline.pause().await {
                let late = pending.iter().filter(|wait| wait.answered.is_none());
                let lines = late.flat_map(|wait| {
                    let newest = self.pods.get(wait.index).and_then(|pod| pod.newest.as_ref());
                    let log = newest.filter(|it| it.state != ContainerState::Exited).and_then(exit_reason);
                    [
                        Some(format!("{}: {}", wait.component, wait.obstacle)),
                        log.map(|line| format!("  its log ends: {line}")),
                    ]
                });
                let failure = Failure::new(format!("the control plane was not ready after {timeout:?}"));
                return Err(failure.lines(lines.flatten()).lines(self.exits()));
            }
        }
    }
}

struct Wait {
    index: usize,
    component: Component,
    probe: Option<Probe>,
    /// The container that was running when the probe succeeded.
    answered: Option<String>,
    obstacle: String,
}

impl Wait {
    async fn ask(&mut self, running: Option<String>) -> bool {
        let result = match (&running, &self.probe) {
            (None, _) => Err("its container is not running".to_owned()),
            (_, Some(probe)) => probe.ask().await.map_err(|error| error.to_string()),
            (_, None) => Ok(()),
        };
        self.answered = running.filter(|_| result.is_ok());
        self.obstacle = result.err().unwrap_or_default();
        self.answered.is_some()
    }
}

impl Watched {
    /// Whether the container comes from the manifest as it is now, and not from an earlier one.
    fn is_current(&self, container: &Container) -> bool {
        let written = self.manifest.written;
        let seen = container.pod.annotations.get("kubernetes.io/config.seen").and_then(|time| time.parse().ok());
        let settled = self.settled.is_some_and(|settled| settled < Timestamp::now());
        container.name == self.manifest.component.name() && (settled || seen.unwrap_or(container.created_at) >= written)
    }

    /// Stops containers of an earlier manifest. They hold the ports, and a kubelet with no API server leaves them up.
    async fn stop_replaced(&self, runtime: &Runtime, newest_first: &[Container]) -> Result {
        let Some(newest) = newest_first.first().filter(|newest| self.is_current(newest)) else { return Ok(()) };
        for old in
            newest_first.iter().filter(|old| old.pod.uid != newest.pod.uid && old.state == ContainerState::Running)
        {
            runtime.stop_container(&old.id, Duration::from_secs(1)).await?;
        }
        Ok(())
    }

    fn running_id(&self) -> Option<String> {
        self.newest.as_ref().filter(|newest| newest.state == ContainerState::Running).map(|newest| newest.id.clone())
    }

    fn crash_loop(&self, last: &Exit, since: Timestamp, blame: Blame) -> Failure {
        let (component, seconds) = (self.manifest.component, Timestamp::now().duration_since(since).as_secs().max(1));
        Failure::new(format!("{component} keeps exiting ({} times in {seconds} s)", self.exits.count()))
            .line(format!("its log ends: {}", last.words))
            .lines(blame(component, &last.words))
            .line(format!("the whole log is {}", last.log_path.display()))
            .line("fix it and run the same command again; finished phases are kept")
    }

    fn check_creation(&self, kubelet_log: &[String]) -> Result {
        let (component, pod) = (self.manifest.component, format!("pod=\"{KUBE_SYSTEM}/{}\"", self.pod_name));
        let complaints: Vec<_> = kubelet_log
            .iter()
            .filter(|line| {
                let failed_sync = line.contains("Error syncing pod") && !line.contains("CrashLoopBackOff");
                let unreadable = line.contains("Could not process manifest file");
                let may_pass = logs::is_transient(line) || host::cri::blames_absent_runtime(line);
                (failed_sync && line.contains(&pod) && !may_pass)
                    || (unreadable && line.contains(&component.manifest_path()))
            })
            .collect();
        match complaints.as_slice() {
            [_, .., last] => Err(Failure::new(format!("the kubelet cannot start {component}"))
                .line(format!("its log says: {}", logs::shorten(last)))
                .line("fix it and run the same command again; finished phases are kept")),
            _ => Ok(()),
        }
    }
}

/// The line of a container's log that most likely says why it fails.
pub fn exit_reason(container: &Container) -> Option<String> {
    let log = container.log_tail(1000).unwrap_or_default();
    logs::cause(&log).or_else(|| Some(logs::shorten(&container.message)).filter(|message| !message.is_empty()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replacement_never_takes_the_old_container_for_the_new() {
        let written = Timestamp::now() - Duration::from_secs(3600);
        let manifest = Manifest { written, ..Manifest::of(Component::Etcd, &serde_json::Value::Null) };
        let pod = Watched { manifest, pod_name: String::new(), settled: None, exits: Exits::default(), newest: None };
        for (created_at, is_current) in [(written - Duration::from_secs(1), false), (written, true)] {
            assert_eq!(
                pod.is_current(&Container { name: "etcd".into(), created_at, ..exits::tests::exited(0, 0, "") }),
                is_current
            );
        }
    }
}
