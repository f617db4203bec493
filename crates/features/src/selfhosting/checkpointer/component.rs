//! Decides whether the DaemonSet's pod or a static pod should have one component's port, and takes the next step.

use std::{collections::BTreeSet, time::Duration};

use cluster::{Lease, LeaseState};
use host::{
    cri::{Container, PodSandbox, Runtime},
    systemd,
};
use jiff::{SignedDuration, Timestamp};
use node::{
    Failure, Result,
    self_hosted::{Record, Rejection},
};
use render::{objects::DISRUPTION_LEASE, pods::Component, selfhosting::CHECKPOINT_ANNOTATION};
use tokio::{task::JoinHandle, time::Instant};

use super::readiness::{ReadinessCheck, Seen, Verdict};
use crate::{
    agent::{context::Agent, metrics::CHECKPOINT_ACTIVE},
    selfhosting::{Capture, ComponentContainers, ask_ready, exit_summary, secret_is_stale},
};

/// Within this the kubelet restarts a container that it is not backing off from, or stops the sandbox of a deleted pod.
const KUBELET_REACTS: Duration = Duration::from_millis(2500);
/// The pause program ignores SIGTERM until it has installed its handler.
const GATE_SETTLES: SignedDuration = SignedDuration::from_millis(500);
/// How long a static pod may stay unready before the DaemonSet's pod gets the port anyway.
const OVERDUE: Duration = Duration::from_secs(250);
/// The longest that the controller manager and the scheduler are kept down while the API server seems unready.
const API_RETURNS: Duration = Duration::from_secs(60);
const FIRST_RETRY: Duration = Duration::from_secs(15);
const LONGEST_RETRY: Duration = Duration::from_mins(10);
const REFRESH_EVERY: SignedDuration = SignedDuration::from_secs(3);

/// How soon the next look is needed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pace {
    Calm,
    Busy,
}

/// What is remembered between looks. Losing it costs a repeated trial at most.
pub struct Checkpointer {
    pub component: Component,
    candidate: Option<Candidate>,
    /// Since when the port has been nobody's.
    vacant_since: Option<Instant>,
    /// Since when a static pod has had the port without being seen ready.
    unready_since: Option<Instant>,
    /// How many trials have failed in a row for no fault of the pod's, and when the next may begin.
    retry: Option<(u32, Instant)>,
    pull: Option<JoinHandle<host::Result<()>>>,
    turn: Option<Lease>,
    /// The containers whose exits have been counted or excused.
    exits_seen: BTreeSet<String>,
    /// The static pod's container that was last seen ready, unless the agent has stopped it since.
    ready_stand_in: Option<String>,
}

/// A pod on trial.
struct Candidate {
    pod: PodSandbox,
    trial: ReadinessCheck,
    since: Timestamp,
    capture: Option<Capture>,
    /// Whether the API was down during the trial, which would make a good pod fail too.
    excused: bool,
    last_obstacle: String,
}

/// The inputs of one check of the component.
struct Round<'a> {
    agent: &'a Agent,
    runtime: &'a Runtime,
    containers: &'a ComponentContainers,
    record: Record,
}

impl Checkpointer {
    pub fn new(component: Component) -> Self {
        Self {
            component,
            candidate: None,
            vacant_since: None,
            unready_since: None,
            retry: None,
            pull: None,
            turn: None,
            exits_seen: BTreeSet::new(),
            ready_stand_in: None,
        }
    }

    pub fn job(&self) -> &'static str {
        match self.component {
            Component::ControllerManager => "checkpoint-controller-manager",
            Component::Scheduler => "checkpoint-scheduler",
            _ => "checkpoint-apiserver",
        }
    }

    pub fn is_moving(&self) -> bool {
        self.candidate.as_ref().is_some_and(|candidate| !candidate.trial.is_serving())
    }

    /// For a component that is not self-hosted.
    pub fn forget(&mut self, agent: &Agent) {
        *self = Self::new(self.component);
        agent.metrics.set(&CHECKPOINT_ACTIVE, self.component.name(), 0);
    }

    pub async fn step(&mut self, agent: &Agent, runtime: &Runtime, record: Record, others_busy: bool) -> Result<Pace> {
        let containers = &ComponentContainers::take(runtime, self.component).await?;
        agent.metrics.set(&CHECKPOINT_ACTIVE, self.component.name(), containers.has_manifest.into());
        let round = &mut Round { agent, runtime, containers, record };
        if containers.has_manifest || containers.parent().is_some() {
            self.vacant_since = None;
        }
        if !containers.has_manifest {
            self.unready_since = None;
        }
        if round.record.leaving || containers.has_manifest {
            self.candidate = None;
        }
        if let Some(last) = self.count_exits(round).await? {
            (self.candidate, self.turn) = (None, None);
            return round.go_back(last).await;
        }
        if let Some(crashed) = self.crashed(containers) {
            let what = format!("it exited with status {}; {}", crashed.exit_code.unwrap_or(-1), exit_summary(crashed));
            return self.fail(round, what).await;
        }
        match containers.parent() {
            Some(parent) => self.examine(round, parent).await,
            None if self.candidate.is_some() => self.await_start(round).await,
            None => self.fill(round, others_busy).await,
        }
    }

    /// Counts new exits of a checkpoint that is on probation. Returns the exit that proves it faulty, if any.
    async fn count_exits<'a>(&mut self, round: &mut Round<'a>) -> Result<Option<&'a Container>> {
        let (containers, record) = (round.containers, &round.record);
        let hosted = containers.runs().filter(|run| record.trusts(&run.pod.uid));
        let was_ready = |run: &Container| self.ready_stand_in.as_ref() == Some(&run.id);
        // These are the statuses of a static pod that was stopped to give the port back.
        let crashed = |run: &&Container| was_ready(run) || !matches!(run.exit_code, Some(0 | 137 | 143));
        let standing_in =
            containers.static_runs().filter(|run| run.pod.annotations.contains_key(CHECKPOINT_ANNOTATION));
        let exits: Vec<_> =
            hosted.chain(standing_in.filter(crashed)).filter_map(|run| Some((run, run.finished_at?))).collect();
        let seen = std::mem::replace(&mut self.exits_seen, exits.iter().map(|(run, _)| run.id.clone()).collect());
        for (run, at) in exits.into_iter().filter(|(run, _)| !seen.contains(&run.id)) {
            if round.record.leaving || !round.record.probation.as_ref().is_some_and(|probation| probation.covers(at)) {
                continue;
            }
            // A good API server fails to start without etcd, and the other two exit without an API server.
            let is_own_fault = match self.component {
                Component::ApiServer => round.record.serving.as_ref() == Some(&run.id) || was_ready(run),
                _ => round.api_is_ready().await,
            };
            if is_own_fault && round.record.probation.as_mut().is_some_and(|probation| probation.count_exit(at)) {
                return Ok(Some(run));
            }
            round.record.store()?;
        }
        Ok(None)
    }

    /// The candidate's container, if it has exited and its pod is not just being deleted.
    fn crashed<'a>(&self, containers: &'a ComponentContainers) -> Option<&'a Container> {
        let candidate = self.candidate.as_ref()?;
        let is_final = |end: Timestamp| {
            containers.parent().is_some() || Timestamp::now().duration_since(end).unsigned_abs() >= KUBELET_REACTS
        };
        let mut runs = containers.runs().filter(|run| run.pod.id == candidate.pod.id);
        runs.find(|run| run.finished_at.is_some_and(|end| end >= candidate.since && is_final(end)))
    }

    /// The DaemonSet's pod is running the component.
    async fn examine(&mut self, round: &mut Round<'_>, parent: &Container) -> Result<Pace> {
        let Round { agent, runtime, containers, .. } = *round;
        if round.record.leaving
            || round.record.rejects(&parent.pod.uid)
            || (containers.has_manifest && self.must_wait())
        {
            return round.fall_back().await;
        }
        // The pod has no gate, or someone has written a static pod manifest while it runs.
        if containers.has_manifest || containers.stand_in().is_some() {
            tracing::warn!("{} runs, so the static pod of {} goes", parent.pod.name, self.component);
            self.ready_stand_in = None;
            containers.withdraw(runtime).await?;
        }
        if round.record.checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.container == parent.id) {
            self.candidate = None;
            return Ok(Pace::Calm);
        }
        if self.candidate.as_ref().is_none_or(|candidate| candidate.pod.id != parent.pod.id) {
            self.candidate = None;
            // The kubelet restarted the container after a renewal, but before refreshing its Secret volume.
            if round.record.serving.as_ref() != Some(&parent.id) && secret_is_stale(&round.record, &parent.pod) {
                return round.fall_back().await;
            }
        }
        let urgent = self.component == Component::ApiServer;
        let candidate = self.candidate.get_or_insert_with(|| Candidate::new(&round.record, &parent.pod, None, urgent));

        let api = agent.api().await?;
        let manifest = candidate
            .capture
            .as_ref()
            .map_or_else(|| round.record.manifest(), |capture| capture.manifest(&round.record));
        let answer = ask_ready(&manifest, &api).await;
        let has_api = round.api_is_ready().await;
        candidate.excused |= self.component != Component::ApiServer && !has_api;
        if candidate.capture.is_none() && has_api {
            match Capture::take(&api, &round.record, &parent.pod).await {
                Ok(Ok(capture)) => candidate.capture = Some(capture),
                Ok(Err(why)) => return round.reject(&parent.pod, why).await,
                Err(failure) => round.note(Some(format!("it cannot be read: {failure}")))?,
            }
        }
        let seen = if answer.is_ok() { Seen::Ready } else { Seen::Unready };
        candidate.last_obstacle = answer.err().map(|failure| failure.to_string()).unwrap_or_default();
        match (candidate.trial.judge(seen, Instant::now()), &candidate.capture) {
            (Verdict::Late(limit), _) => {
                let what =
                    format!("it was not ready for {limit:?}: {}; {}", candidate.last_obstacle, exit_summary(parent));
                return self.fail(round, what).await;
            }
            // This comes first: a trial that passed while the API was down is proved as soon as it has a capture.
            (Verdict::Serving | Verdict::Proved, Some(_)) if round.record.serving.as_ref() != Some(&parent.id) => {
                let record = &mut round.record;
                (record.serving, record.rejected, record.obstacle) = (Some(parent.id.clone()), None, None);
                record.store()?;
                agent.tell_of_node(false, "SelfHostedPodServing", format!("{} serves", parent.pod.name));
                if let Some(turn) = self.turn.take() {
                    turn.release().await;
                }
            }
            (Verdict::Proved, Some(capture)) if has_api => {
                capture.keep(&mut round.record, parent)?;
                tracing::info!("{} is the checkpoint of {} now", parent.pod.name, self.component);
                (self.candidate, self.retry) = (None, None);
            }
            _ => {}
        }
        Ok(if self.is_moving() { Pace::Busy } else { Pace::Calm })
    }

    /// The candidate's container has yet to start, or has just ended.
    async fn await_start(&mut self, round: &mut Round<'_>) -> Result<Pace> {
        let Some(candidate) = &mut self.candidate else { return Ok(Pace::Busy) };
        if !round.runtime.pod_sandboxes().await?.iter().any(|pod| pod.id == candidate.pod.id && pod.ready) {
            self.candidate = None;
        } else if let Verdict::Late(limit) = candidate.trial.judge(Seen::Nothing, Instant::now()) {
            let what = format!("the kubelet did not start it in {limit:?}: see 'kubectl describe pod'");
            return self.fail(round, what).await;
        } else if round.containers.gate().is_some_and(has_settled) {
            round.containers.open_gate(round.runtime).await?;
        }
        Ok(Pace::Busy)
    }

    /// No pod of the DaemonSet has the port.
    async fn fill(&mut self, round: &mut Round<'_>, others_busy: bool) -> Result<Pace> {
        let Round { runtime, containers, .. } = *round;
        if let Some(gate) = containers.gate().filter(|gate| has_settled(gate) && !round.record.rejects(&gate.pod.uid)) {
            match self.clear(round, gate, others_busy).await {
                Ok(Some(capture)) => {
                    tracing::info!("handing the port of {} to {}", self.component, gate.pod.name);
                    (round.record.leaving, round.record.obstacle) = (false, None);
                    round.record.store()?;
                    let urgent = round.is_only_api_server().await;
                    self.ready_stand_in = None;
                    containers.withdraw(runtime).await?;
                    self.candidate = Some(Candidate::new(&round.record, &gate.pod, capture, urgent));
                    containers.open_gate(runtime).await?;
                    return Ok(Pace::Busy);
                }
                Ok(None) => {}
                // Ignore a failed write, as on a full disk: the port may still need a static pod.
                Err(obstacle) => drop(round.note(Some(obstacle.to_string()))),
            }
        }
        if containers.has_manifest {
            // Retry sending a crashed pod back to its gate, in case the first attempt failed.
            if containers.runs().next().is_some() && containers.gate().is_none() {
                containers.send_back(runtime).await?;
            }
            return Ok(Pace::Calm);
        }
        // Give the kubelet a moment to restart the pod. A missing API server pod cannot wait: new pods need the API.
        let vacant = self.vacant_since.get_or_insert_with(Instant::now).elapsed();
        let may_return =
            self.component != Component::ApiServer || containers.runs().next().is_some() || containers.gate().is_some();
        if vacant < KUBELET_REACTS && may_return && !round.record.leaving {
            return Ok(Pace::Busy);
        }
        // Without an API a checkpoint would do nothing either, and giving the port back costs another leader election.
        if self.component != Component::ApiServer
            && vacant < API_RETURNS
            && !round.record.leaving
            && !round.api_is_ready().await
        {
            containers.send_back(runtime).await?;
            return Ok(Pace::Calm);
        }
        let message = format!("no pod of its DaemonSet runs {}, so a static pod stands in", self.component);
        round.agent.tell_of_node(false, "CheckpointStarted", message);
        round.fall_back().await
    }

    /// Decides whether the pod at `gate` gets the port now, and returns its capture if the API could be asked. An error
    /// is a reason to wait that the operator should see.
    async fn clear(
        &mut self,
        round: &mut Round<'_>,
        gate: &Container,
        others_busy: bool,
    ) -> Result<Option<Option<Capture>>> {
        let Round { agent, runtime, containers, .. } = *round;
        let api = agent.api().await?;
        let working = containers.stand_in().is_some() && ask_ready(&round.record.manifest(), &api).await.is_ok();
        if working {
            self.ready_stand_in = containers.stand_in().map(|container| container.id.clone());
            self.unready_since = None;
        }
        let overdue = containers.has_manifest
            && !working
            && self.unready_since.get_or_insert_with(Instant::now).elapsed() >= OVERDUE;
        let starting = containers.has_manifest && !working && !overdue;
        if self.must_wait() || starting || (working && others_busy) || (round.record.leaving && !overdue) {
            return Ok(None);
        }
        if self.component != Component::ApiServer && !round.api_is_ready().await {
            return Ok(None);
        }

        // The gate must be newer than the kubelet: only then has the kubelet reached the API, and will stop static
        // pods.
        let kubelet = systemd::state(node::kubelet::UNIT)?
            .running_since
            .ok_or_else(|| Failure::new("the kubelet is not running"))?;
        let stale = secret_is_stale(&round.record, &gate.pod);
        if kubelet > gate.created_at || stale {
            // Starting a pod over is also what makes the kubelet refresh its volumes at once.
            if Timestamp::now().duration_since(gate.created_at) >= REFRESH_EVERY {
                runtime.empty_pod_sandbox(&gate.pod).await?;
            }
            return if stale {
                Err(Failure::new("its Secret does not hold this host's current files yet"))
            } else {
                Ok(None)
            };
        }

        let capture = match Capture::take(&api, &round.record, &gate.pod).await {
            Ok(Ok(capture)) => capture,
            Ok(Err(why)) => return round.reject(&gate.pod, why).await.map(|_| None),
            Err(failure) if working => return Err(Failure::new(format!("it cannot be read: {failure}"))),
            // No static pod works either, so trying the pod without a capture loses nothing.
            Err(_) => return Ok(Some(None)),
        };
        for image in capture.images() {
            self.require(runtime, image).await?;
        }
        // Take the Lease, since after a cold start every node gets here at once. A pivot already holds it.
        if working && self.component == Component::ApiServer && round.record.checkpoint.is_some() {
            let holder = format!("{} (checkpointer)", agent.settings().node_name);
            let turn = self.turn.get_or_insert_with(|| {
                Lease::new(&api.with_timeout(Duration::from_secs(2)), DISRUPTION_LEASE, &holder)
            });
            match turn.try_take().await {
                Ok(LeaseState::Ours) => {}
                Ok(LeaseState::Theirs(other)) => return Err(Failure::new(format!("{other} holds the Lease"))),
                Err(error) => {
                    self.turn = None;
                    return Err(error.into());
                }
            }
        }
        Ok(Some(Some(capture)))
    }

    /// Fails until the runtime has `image`, which is pulled meanwhile.
    async fn require(&mut self, runtime: &Runtime, image: &str) -> Result {
        if runtime.has_image(image).await? {
            return Ok(());
        }
        match self.pull.take_if(|pull| pull.is_finished()) {
            Some(ended) => ended.await?.inspect_err(|_| self.postpone())?,
            None if self.pull.is_none() => {
                let (runtime, image) = (runtime.clone(), image.to_owned());
                self.pull = Some(tokio::spawn(async move { runtime.pull_image(&image).await }));
            }
            None => {}
        }
        Err(Failure::new(format!("{image} is being pulled")))
    }

    async fn fail(&mut self, round: &mut Round<'_>, what: String) -> Result<Pace> {
        let Some(Candidate { pod, since, excused, .. }) = self.candidate.take() else { return Ok(Pace::Busy) };
        self.turn = None;
        if self.component != Component::ApiServer && !round.api_is_ready().await {
            return round.containers.send_back(round.runtime).await.map(|()| Pace::Busy);
        }
        let kubelet = systemd::state(node::kubelet::UNIT).ok().and_then(|state| state.running_since);
        if !excused && kubelet.is_some_and(|started| started < since) && !round.record.trusts(&pod.uid) {
            return round.reject(&pod, what).await;
        }
        self.postpone();
        round.agent.tell_of_node(true, "SelfHostedPodFailed", format!("{} will be tried again: {what}", pod.name));
        let noted = round.note(Some(format!("it will be tried again: {what}")));
        round.fall_back().await.and_then(|pace| noted.map(|()| pace))
    }

    fn postpone(&mut self) {
        let failures = self.retry.map_or(0, |(failures, _)| failures);
        let pause = FIRST_RETRY.saturating_mul(2u32.saturating_pow(failures)).min(LONGEST_RETRY);
        self.retry = Some((failures.saturating_add(1), Instant::now() + pause));
    }

    fn must_wait(&self) -> bool {
        self.retry.is_some_and(|(_, at)| Instant::now() < at)
    }
}

impl Candidate {
    /// `urgent` says that the cluster may have no API for as long as this pod is not ready.
    fn new(record: &Record, pod: &PodSandbox, capture: Option<Capture>, urgent: bool) -> Self {
        let unchanged = capture.as_ref().is_some_and(|capture| capture.manifest(record).pod == record.manifest().pod);
        let trial = ReadinessCheck::begin(!urgent || unchanged || record.trusts(&pod.uid), Instant::now());
        Self { pod: pod.clone(), trial, since: Timestamp::now(), capture, excused: false, last_obstacle: String::new() }
    }
}

impl Round<'_> {
    async fn fall_back(&self) -> Result<Pace> {
        self.containers.fall_back(self.runtime, &self.record).await.map(|()| Pace::Busy)
    }

    /// Rejects the pod that the checkpoint was taken from, and returns to the checkpoint before it.
    async fn go_back(&mut self, last_exit: &Container) -> Result<Pace> {
        let previous = self.record.probation.take().and_then(|probation| probation.previous);
        let Some(faulty) = std::mem::replace(&mut self.record.checkpoint, previous) else { return Ok(Pace::Busy) };
        if self.containers.has_manifest {
            self.record.write_manifest()?;
            self.containers.stop_checkpoints(self.runtime).await?;
        }
        let reason =
            format!("it keeps exiting, so the checkpoint before it is used again; {}", exit_summary(last_exit));
        self.keep_off(Rejection { pod: faulty.pod, uid: faulty.uid, reason }).await
    }

    async fn reject(&mut self, pod: &PodSandbox, reason: String) -> Result<Pace> {
        self.keep_off(Rejection { pod: pod.name.clone(), uid: pod.uid.clone(), reason }).await
    }

    /// Keeps a pod off the port for good.
    async fn keep_off(&mut self, rejection: Rejection) -> Result<Pace> {
        let Rejection { pod, reason, .. } = &rejection;
        let message = format!("{pod} has failed, and a static pod stands in until it is replaced: {reason}");
        self.agent.tell_of_node(true, "SelfHostedPodRejected", message);
        self.record.rejected = Some(rejection);
        self.record.obstacle = None;
        let stored = self.record.store();
        self.fall_back().await.and_then(|pace| stored.map(|()| pace))
    }

    fn note(&mut self, obstacle: Option<String>) -> Result {
        self.record.obstacle = obstacle;
        self.record.store()
    }

    async fn is_only_api_server(&self) -> bool {
        if self.record.component() != Component::ApiServer {
            return false;
        }
        let Ok(api) = self.agent.api().await else { return true };
        let serving = cluster::api_servers(&api.with_timeout(Duration::from_secs(2))).await.unwrap_or_default();
        serving.iter().all(|server| server.ip() == self.record.origin.address)
    }

    async fn api_is_ready(&self) -> bool {
        let Ok(api) = self.agent.api().await else { return false };
        api.with_timeout(Duration::from_secs(3)).text("/readyz").await.is_ok()
    }
}

/// A clock that has been set back must not keep a gate shut.
fn has_settled(gate: &Container) -> bool {
    gate.started_at.is_some_and(|start| Timestamp::now().duration_since(start).abs() >= GATE_SETTLES)
}
