//! Taking one step of a plan, on as many hosts at once as is safe.

use std::collections::BTreeSet;

use config::Version;
use node::{Failure, Result};
use serde_json::Value;
use workflow::{
    Setup,
    rotate::{Key, Options, Progress},
};

use super::{HostFailure, supply};
use crate::{
    hosts::{AT_ONCE, Host, Session, each},
    plan::{Action, Facts, Plan, Step},
    protocol::{Credentials, Request},
};

pub struct Runner<'a, S> {
    facts: &'a Facts<'a, S>,
    plan: &'a Plan,
    /// The control plane that talks to the API.
    leader: &'a Host<'a, S>,
    has_cluster: bool,
    has_stopped: bool,
    /// The new workers that have failed. They hold up nobody else.
    left_out: BTreeSet<usize>,
}

type Failures = Vec<(usize, Failure)>;

impl<'a, S: Session> Runner<'a, S> {
    pub fn new(facts: &'a Facts<'a, S>, plan: &'a Plan, leader: usize) -> Self {
        let (leader, has_cluster) = (&facts.hosts.reached[leader], facts.cluster.is_some());
        Self { facts, plan, leader, has_cluster, has_stopped: false, left_out: BTreeSet::new() }
    }

    pub fn has_stopped(&self) -> bool {
        self.has_stopped
    }

    /// Whether the run has stopped before there was an API to ask.
    pub fn has_no_cluster(&self) -> bool {
        self.has_stopped && !self.has_cluster
    }

    /// Returns what has failed, with each host's diagnosis.
    pub async fn take(&mut self, step: &Step) -> Vec<HostFailure> {
        let hosts = Vec::from_iter(step.hosts.iter().copied().filter(|index| !self.left_out.contains(index)));
        let failures = match self.dispatch(&step.action, &hosts).await {
            Ok(failures) => failures,
            Err(failure) => {
                self.has_stopped = true;
                return vec![HostFailure { host: self.leader.label(), error: failure.to_string() }];
            }
        };
        self.has_cluster |= step.action == Action::Init && failures.is_empty();
        for (index, _) in &failures {
            let host = self.host(*index);
            self.has_stopped |= host.spec.is_control_plane() || host.member().is_some();
            self.left_out.insert(*index);
        }
        each(failures, AT_ONCE, async |(index, failure)| diagnose(self.host(index), failure).await).await
    }

    /// The outer error is the leader's.
    async fn dispatch(&self, action: &Action, hosts: &[usize]) -> Result<Failures> {
        let (facts, leader, spec, version) = (self.facts, self.leader, self.facts.spec, &self.plan.version);
        let (settings, timeout) = (|| spec.settings.clone(), spec.fleet.rollout.ready_timeout.as_std());
        let names = || hosts.iter().map(|index| self.host(*index).name().to_owned());
        let for_cluster = match action {
            Action::Prepare => {
                return Ok(self.together(hosts, async |host| supply::prepare(facts, host, version).await).await);
            }
            Action::Images(versions) => {
                let get = async |host: &Host<S>| {
                    for version in versions {
                        supply::get_images(facts, host, version).await?;
                    }
                    Ok(())
                };
                return Ok(self.together(hosts, get).await);
            }
            Action::FetchKubelet(version) => {
                return Ok(self.together(hosts, async |host| supply::fetch_kubelet(facts, host, version).await).await);
            }
            Action::Uncordon => return Ok(self.together(hosts, async |host| self.uncordon(host).await).await),
            Action::Init => {
                let init =
                    |host| Request::SetUp { command: Setup::Init, documents: spec.init_documents(host, version) };
                return Ok(self.together(hosts, async |host| host.ask(init(host.spec)).await).await);
            }
            Action::Join => return self.join(hosts).await,
            Action::Reconfigure(stores) => {
                let failures = self.reconfigure(hosts, *stores).await;
                if !failures.is_empty() {
                    return Ok(failures);
                }
                // Turning encryption on or off has begun a rotation, which takes more rounds.
                let progress: Progress =
                    leader.get(Request::Rotate(Options { dry_run: true, ..Options::default() })).await?;
                if progress.keys == [Key::Encryption] {
                    crate::rotate::rounds(spec, facts.hosts, leader, Options::default(), leader.console).await?;
                }
                return Ok(failures);
            }
            Action::SwitchKubelet(version) => {
                return Ok(self.switch_kubelets(hosts, version).await);
            }
            Action::Upgrade(version, part) => {
                let request = Request::Upgrade { settings: settings(), version: version.clone(), part: *part };
                if !hosts.is_empty() {
                    return Ok(self.rolling(hosts, async |host| host.ask(request.clone()).await).await);
                }
                request
            }
            Action::Declare(entries) => Request::Declare(entries.clone()),
            Action::DeleteCredentials => Request::DeleteCredentials,
            Action::Mark => {
                Request::Mark(names().zip(hosts.iter().map(|it| spec.marks(self.host(*it).spec))).collect())
            }
            Action::ApplyManifests => Request::ApplyManifests { objects: spec.manifests.clone(), timeout },
            Action::AwaitReady => {
                let request = Request::AwaitReady {
                    nodes: names().collect(),
                    timeout,
                    has_network: has_network(&spec.manifests),
                };
                let mut late: std::collections::BTreeMap<String, String> = leader.get(request).await?;
                let failure = |index: &usize| Some((*index, Failure::new(late.remove(self.host(*index).name())?)));
                return Ok(hosts.iter().filter_map(failure).collect());
            }
        };
        leader.ask(for_cluster).await.map(|()| Vec::new())
    }

    /// All hosts join at once. The control planes take turns at etcd by themselves.
    async fn join(&self, hosts: &[usize]) -> Result<Failures> {
        let control_plane = hosts.iter().any(|index| self.host(*index).spec.is_control_plane());
        let credentials: Credentials = self.leader.get(Request::CreateCredentials { control_plane }).await?;
        let join = async |host: &Host<S>| {
            let documents = self.facts.spec.join_documents(host.spec, &credentials);
            host.ask(Request::SetUp { command: Setup::Join, documents }).await
        };
        Ok(self.together(hosts, join).await)
    }

    async fn reconfigure(&self, hosts: &[usize], stores: bool) -> Failures {
        let spec = self.facts.spec;
        let configure = async |host: &Host<'_, S>, documents| {
            let (settings, files) = (spec.settings.clone(), spec.files(host.spec.role));
            host.ask(Request::Configure { settings, files, documents }).await
        };
        let (first, rest) = hosts.split_at(usize::from(stores).min(hosts.len()));
        // Some changes have a second round, which needs the first on every node: a new endpoint, and the verification
        // of kubelets. Where there is none, the second finds nothing to do.
        for _ in 0..=usize::from(stores) {
            let mut failures = self.rolling(first, async |host| configure(host, spec.cluster_documents()).await).await;
            if failures.is_empty() {
                failures = self.rolling(rest, async |host| configure(host, None).await).await;
            }
            if !failures.is_empty() {
                return failures;
            }
        }
        Vec::new()
    }

    /// Each control plane's turn may restart its API server, which costs every kube-proxy behind it its watches.
    async fn switch_kubelets(&self, hosts: &[usize], version: &Version) -> Failures {
        let (first, workers) = hosts.split_at(hosts.partition_point(|it| self.host(*it).spec.is_control_plane()));
        let switch = async |host: &Host<S>| {
            let has_workloads = self.facts.node(host).is_some_and(|node| node.marks.taints.is_empty());
            if host.spec.is_control_plane() && has_workloads {
                self.await_proxies().await;
            }
            self.switch_kubelet(host, version).await
        };
        let failures = self.rolling(first, &switch).await;
        if !failures.is_empty() || workers.is_empty() {
            return failures;
        }
        self.await_proxies().await;
        self.rolling(workers, &switch).await
    }

    /// A host that fails here fails its own step too.
    async fn await_proxies(&self) {
        let nodes = self.facts.hosts.reached.iter().filter(|host| host.member().is_some());
        let touch = async {
            while self.leader.ask(Request::TouchEndpoints).await.is_ok() {
                tokio::time::sleep(std::time::Duration::from_millis(500)).await;
            }
        };
        tokio::select! {
            _ = each(nodes, AT_ONCE, async |host| host.ask(Request::AwaitProxy).await) => {}
            () = touch => {}
        }
    }

    async fn switch_kubelet(&self, host: &Host<'_, S>, version: &Version) -> Result {
        let (rollout, settings) = (&self.facts.spec.fleet.rollout, self.facts.spec.settings.clone());
        self.leader.ask_for(host, Request::drain(host.name(), rollout)).await?;
        let timeout = rollout.ready_timeout.as_std();
        let switched = host.ask(Request::SwitchKubelet { settings, version: version.clone(), timeout }).await;
        let uncordoned = self.uncordon(host).await;
        switched.and(uncordoned)
    }

    async fn uncordon(&self, host: &Host<'_, S>) -> Result {
        self.leader.ask_for(host, Request::Uncordon { node: host.name().to_owned() }).await
    }

    /// Control planes one at a time, and then workers in batches. The first failure ends it.
    async fn rolling(&self, hosts: &[usize], work: impl AsyncFn(&Host<'a, S>) -> Result) -> Failures {
        let fleet = &self.facts.spec.fleet;
        let batch = fleet.rollout.batch(fleet.hosts.iter().filter(|host| !host.is_control_plane()).count());
        let (first, workers) = hosts.split_at(hosts.partition_point(|it| self.host(*it).spec.is_control_plane()));
        for batch in first.chunks(1).chain(workers.chunks(batch)) {
            let failures = self.at_once(batch, batch.len(), &work).await;
            if !failures.is_empty() {
                return failures;
            }
        }
        Vec::new()
    }

    async fn together(&self, hosts: &[usize], work: impl AsyncFn(&Host<'a, S>) -> Result) -> Failures {
        self.at_once(hosts, AT_ONCE, &work).await
    }

    async fn at_once(&self, hosts: &[usize], limit: usize, work: &impl AsyncFn(&Host<'a, S>) -> Result) -> Failures {
        let failure = async |index: &usize| Some((*index, work(self.host(*index)).await.err()?));
        each(hosts, limit, failure).await.into_iter().flatten().collect()
    }

    fn host(&self, index: usize) -> &'a Host<'a, S> {
        &self.facts.hosts.reached[index]
    }
}

/// Whether the manifests may bring a pod network: they run something on every node, or an operator that does.
fn has_network(manifests: &[Value]) -> bool {
    manifests.iter().any(|object| object["spec"]["template"]["spec"]["hostNetwork"] == true)
}

async fn diagnose<S: Session>(host: &Host<'_, S>, failure: Failure) -> HostFailure {
    let diagnosis = host.get::<Value>(Request::Doctor).await.unwrap_or_default();
    let findings = diagnosis["findings"].as_array().into_iter().flatten().filter(|it| it["severity"] == "failure");
    let line = |it: &Value| Some(format!("doctor: {}\n  fix: {}", it["cause"].as_str()?, it["fix"].as_str()?));
    HostFailure { host: host.label(), error: failure.lines(findings.filter_map(line).take(3)).to_string() }
}
