//! The steps that make a cluster match its file. No I/O.

mod refusals;
mod upgrade;

use std::collections::{BTreeMap, BTreeSet};

use config::Version;
use features::serving::Name;
use node::{Failure, Result};
use workflow::Setup;

pub(crate) use refusals::{judge, other_clusters, removal_risk};
pub(crate) use upgrade::release;

use crate::{
    Spec,
    console::list,
    hosts::{Host, Hosts, Session},
    programs::Programs,
    protocol::{ClusterState, UpgradePart},
};

/// What a run has to do, in order.
pub(crate) struct Plan {
    pub steps: Vec<Step>,
    /// What the operator should know, and no step changes.
    pub notes: Vec<String>,
    /// The version that the cluster ends with.
    pub version: Version,
}

pub(crate) struct Step {
    pub action: Action,
    /// Indices among the hosts that were reached.
    pub hosts: Vec<usize>,
    pub details: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Action {
    Uncordon,
    Prepare,
    /// Loads or pulls the images of these versions.
    Images(Vec<Version>),
    Init,
    Declare(BTreeMap<String, BTreeSet<Name>>),
    Join,
    DeleteCredentials,
    /// With `true`, its first host changes the cluster's configuration.
    Reconfigure(bool),
    FetchKubelet(Version),
    Upgrade(Version, UpgradePart),
    SwitchKubelet(Version),
    Mark,
    ApplyManifests,
    AwaitReady,
}

/// What a plan is made from.
pub(crate) struct Facts<'a, S> {
    pub spec: &'a Spec,
    pub hosts: &'a Hosts<'a, S>,
    /// None if there is no cluster yet.
    pub cluster: Option<&'a ClusterState>,
    pub programs: &'a Programs,
}

impl Plan {
    /// Fails with every reason why the file must not be applied.
    pub fn new<S: Session>(facts: &Facts<S>) -> Result<Self> {
        refusals::judge(refusals::of_hosts(facts))?;
        let mut plan = Self { steps: Vec::new(), notes: facts.notes(), version: facts.version()? };
        let new = facts.select(|host| host.member().is_none());
        let is_cordoned = |host: &Host<S>| facts.node(host).is_some_and(|node| node.cordoned_by_us);
        plan.add(Action::Uncordon, facts.select(is_cordoned), Vec::new());
        let preparation = facts.describe(|host| preparation(host, &plan.version));
        plan.add(Action::Prepare, preparation.0, preparation.1);
        let images_at = plan.steps.len();

        match facts.cluster {
            Some(cluster) => {
                // A control plane that is half joined would stop any other change.
                let (resumed, fresh) = new.iter().partition(|index| facts.host(**index).state.node.is_some());
                plan.add(Action::Join, resumed, Vec::new());
                upgrade::add_steps(&mut plan, facts, cluster, |plan| plan.add_reconfiguration(facts, cluster));
                plan.add_declarations(facts);
                plan.add(Action::Join, fresh, Vec::new());
            }
            None => {
                let began =
                    facts.select(|host| host.state.node.as_ref().is_some_and(|it| it.unfinished == Some(Setup::Init)));
                let first =
                    began.first().copied().or(facts.select(|host| host.spec.is_control_plane()).first().copied());
                plan.add(Action::Init, Vec::from_iter(first), Vec::new());
                plan.add_declarations(facts);
                plan.add(Action::Join, new.iter().copied().filter(|index| Some(*index) != first).collect(), Vec::new());
            }
        }
        if !new.is_empty() || facts.cluster.is_some_and(|cluster| cluster.has_credentials) {
            plan.add_for_cluster(Action::DeleteCredentials, Vec::new());
        }
        let lacks_marks = |host: &Host<S>| {
            let marks = facts.node(host).map(|node| node.marks.clone()).unwrap_or_default();
            (host.member().is_none() || facts.node(host).is_some()) && marks.with(&facts.spec.marks(host.spec)) != marks
        };
        plan.add(Action::Mark, facts.select(lacks_marks), Vec::new());
        let all = || facts.spec.manifests.iter().map(|object| cluster::ObjectRef::of(object).to_string()).collect();
        let objects: Vec<String> = facts.cluster.map_or_else(all, |cluster| cluster.manifests.clone());
        if !objects.is_empty() {
            plan.add_for_cluster(Action::ApplyManifests, vec![list(&objects)]);
        }
        // A run that was interrupted, or that brings the pod network, has yet to see its nodes Ready.
        let unfinished = facts.cluster.is_some_and(|cluster| cluster.has_credentials) || !objects.is_empty();
        let is_late = |host: &Host<S>| unfinished && facts.node(host).is_some_and(|node| !node.ready);
        plan.add(Action::AwaitReady, facts.select(|host| host.member().is_none() || is_late(host)), Vec::new());
        plan.insert_images(images_at, facts, &new);
        refusals::judge(refusals::of_plan(facts, &plan)).map(|()| plan)
    }

    fn add(&mut self, action: Action, hosts: Vec<usize>, details: Vec<String>) {
        self.steps.extend((!hosts.is_empty()).then_some(Step { action, hosts, details }));
    }

    fn add_for_cluster(&mut self, action: Action, details: Vec<String>) {
        self.steps.push(Step { action, hosts: Vec::new(), details });
    }

    fn add_reconfiguration<S: Session>(&mut self, facts: &Facts<S>, cluster: &ClusterState) {
        let changes = cluster.changes.clone().unwrap_or_default();
        // Until an upgrade has ended, every node that awaits it looks out of date.
        let settled = self.steps.iter().all(|step| !matches!(step.action, Action::Upgrade(..)));
        let (mut hosts, details) = facts.describe(|host| {
            let Some(node) = host.member() else { return Vec::new() };
            let writes = host.state.changed_files.iter().map(|path| format!("write {path}"));
            let recovery = node.interrupted.then(|| "finish an interrupted change".to_owned());
            writes.chain(recovery.into_iter().chain(node.pending.clone()).filter(|_| settled)).collect()
        });
        if !changes.is_empty() {
            hosts = facts.select(|host| host.state.node.is_some());
        }
        self.add(Action::Reconfigure(!changes.is_empty()), hosts, [changes, details].concat());
    }

    /// Gives the approver each node's addresses, unless the node reports others too: those would be refused.
    fn add_declarations<S: Session>(&mut self, facts: &Facts<S>) {
        let known = facts.cluster.map(|cluster| cluster.declared.as_ref());
        if matches!(known, Some(None)) || facts.spec.has_foreign_addresses() {
            return;
        }
        let mut owners = BTreeMap::new();
        facts
            .hosts
            .reached
            .iter()
            .flat_map(|it| &it.state.default_addresses)
            .for_each(|it| *owners.entry(it).or_insert(0) += 1);
        let (mut entries, mut hosts) = (BTreeMap::new(), Vec::new());
        for (index, host) in facts.hosts.reached.iter().enumerate() {
            let mut addresses = host.spec.node_ips();
            if addresses.is_empty() {
                addresses.clone_from(&host.state.default_addresses);
                // Hosts behind a NAT of their own, as with Vagrant, share an address.
                if addresses.is_empty() || addresses.iter().any(|it| owners.get(it) > Some(&1)) {
                    continue;
                }
            }
            let declared = known.flatten().and_then(|all| all.get(host.name())).cloned().unwrap_or_default();
            let own = addresses.into_iter().map(Name::from).chain(host.name().parse());
            let wanted = BTreeSet::from_iter(own.chain(declared.iter().cloned()));
            if wanted != declared && facts.node(host).is_none_or(|node| node.addresses.is_subset(&wanted)) {
                entries.insert(host.name().to_owned(), wanted);
                hosts.push(index);
            }
        }
        self.add(Action::Declare(entries), hosts, Vec::new());
    }

    /// An upgrade needs its images everywhere. So do new manifests, if the images are in a bundle.
    fn insert_images<S: Session>(&mut self, at: usize, facts: &Facts<S>, new: &[usize]) {
        let upgrades = self.steps.iter().filter_map(|step| match &step.action {
            Action::Upgrade(version, _) => Some(version.clone()),
            _ => None,
        });
        let mut versions = BTreeSet::from_iter(upgrades);
        let may_use_new = |step: &Step| matches!(step.action, Action::ApplyManifests | Action::Reconfigure(_));
        let everywhere = !versions.is_empty() || facts.programs.bundle.is_some() && self.steps.iter().any(may_use_new);
        let hosts = if everywhere { facts.select(|_| true) } else { new.to_vec() };
        versions.insert(self.version.clone());
        if !hosts.is_empty() {
            self.steps.insert(
                at,
                Step { action: Action::Images(versions.into_iter().collect()), hosts, details: Vec::new() },
            );
        }
    }
}

/// The kubelet that a host which is no node yet has to get.
pub(crate) fn kubelet_for<'v, S: Session>(host: &Host<S>, version: &'v Version) -> Option<&'v Version> {
    let fits = host.state.kubelet.as_ref().is_some_and(|own| upgrade::release(own) == upgrade::release(version));
    (host.state.node.is_none() && !fits).then_some(version)
}

fn preparation<S: Session>(host: &Host<S>, version: &Version) -> Vec<String> {
    let writes =
        host.state.changed_files.iter().filter(|_| host.member().is_none()).map(|path| format!("write {path}"));
    let kubelet = kubelet_for(host, version).map(|version| format!("install the kubelet {version}"));
    writes.chain(host.state.needs.iter().map(|need| need.describe().to_owned())).chain(kubelet).collect()
}

impl<'a, S: Session> Facts<'a, S> {
    fn host(&self, index: usize) -> &'a Host<'a, S> {
        &self.hosts.reached[index]
    }

    /// The Node of a host that has joined, or begun to.
    pub fn node(&self, host: &Host<S>) -> Option<&'a crate::protocol::NodeState> {
        self.cluster?.nodes.get(host.name()).filter(|_| host.state.node.is_some())
    }

    /// The hosts that pass `test`, control planes first.
    fn select(&self, test: impl Fn(&Host<S>) -> bool) -> Vec<usize> {
        let mut chosen = Vec::from_iter((0..self.hosts.reached.len()).filter(|index| test(self.host(*index))));
        chosen.sort_by_key(|index| !self.host(*index).spec.is_control_plane());
        chosen
    }

    /// The hosts that have any `tasks`, and for each task a line that names its hosts.
    fn describe(&self, tasks: impl Fn(&Host<S>) -> Vec<String>) -> (Vec<usize>, Vec<String>) {
        let (hosts, mut by_task) = (self.select(|host| !tasks(host).is_empty()), BTreeMap::<_, Vec<_>>::new());
        for host in hosts.iter().map(|index| self.host(*index)) {
            tasks(host).into_iter().for_each(|task| by_task.entry(task).or_default().push(host.label()));
        }
        let line = |(task, labels): (String, Vec<String>)| match labels.len() == hosts.len() {
            true => task,
            false => format!("{task}: {}", list(labels)),
        };
        (hosts.clone(), by_task.into_iter().map(line).collect())
    }

    /// The file's version, or else the cluster's, or else that of the first control plane's kubelet.
    fn version(&self) -> Result<Version> {
        let running = self.cluster.map(|cluster| upgrade::newest(self, cluster));
        let installed = || self.hosts.reached.iter().find(|host| host.spec.is_control_plane())?.state.kubelet.clone();
        let unknown = || Failure::new("the file has no kubernetesVersion, and the first control plane no kubelet");
        self.spec.version().or(running).or_else(installed).ok_or_else(unknown)
    }

    /// The Nodes that are no host of the file. That of a host which was not reached is known by its address or name.
    pub fn unlisted(&self) -> impl Iterator<Item = (&'a String, &'a crate::protocol::NodeState)> {
        let mut known = BTreeSet::from_iter(self.hosts.reached.iter().map(|host| host.name().to_owned()));
        known.extend(self.hosts.missing.iter().filter_map(|(host, _)| node_of(host, self.cluster?).cloned()));
        self.cluster.into_iter().flat_map(|cluster| &cluster.nodes).filter(move |(name, _)| !known.contains(*name))
    }

    fn notes(&self) -> Vec<String> {
        let unlisted =
            |(name, _)| format!("the Node {name} is not in the file, and stays; 'fleet remove {name}' removes it");
        let mut notes = Vec::from_iter(self.unlisted().map(unlisted));
        for (host, node) in self.hosts.reached.iter().filter_map(|host| Some((host, host.member()?))) {
            match (self.node(host), &node.problem) {
                (None, _) => notes.push(format!("{} has no Node; restart its kubelet, or reset it", host.label())),
                (_, Some(why)) if self.cluster.is_some_and(|cluster| !cluster.upgrading) => {
                    notes.push(format!("{} cannot tell whether it has the configuration: {why}", host.label()));
                }
                (Some(node), _) if !node.ready => notes.push(format!("the Node {} is not Ready", host.name())),
                _ => {}
            }
        }
        notes
    }
}

/// The name of the Node that is most likely `host`'s, where the host cannot be asked.
pub(crate) fn node_of<'c>(host: &config::FleetHost, cluster: &'c ClusterState) -> Option<&'c String> {
    let named = |name: &str| Some(cluster.nodes.get_key_value(name)?.0);
    if let Some(name) = &host.name {
        return named(name);
    }
    let own = Vec::from_iter(host.node_ips().into_iter().map(Name::from).chain(host.address.parse()));
    let mut reporting = cluster.nodes.iter().filter(|(_, node)| own.iter().any(|it| node.addresses.contains(it)));
    let only = reporting.next().filter(|_| reporting.next().is_none()).map(|(name, _)| name);
    let address = host.address.to_lowercase();
    only.or_else(|| named(&address)).or_else(|| named(address.split('.').next()?))
}

impl Action {
    /// Its name in `-o json`, and what it does.
    pub fn describe(&self) -> (&'static str, String) {
        let (name, text) = match self {
            Self::Uncordon => ("uncordon", "uncordon what an interrupted run has cordoned"),
            Self::Prepare => ("prepare", "prepare"),
            Self::Images(versions) => {
                return ("images", format!("get the images of {}", list(versions.iter().map(Version::to_string))));
            }
            Self::Init => ("init", "start the cluster"),
            Self::Declare(_) => ("declare", "declare addresses to the approver"),
            Self::Join => ("join", "join"),
            Self::DeleteCredentials => ("deleteCredentials", "delete the token and the uploaded certificates"),
            Self::Reconfigure(_) => ("reconfigure", "reconfigure"),
            Self::FetchKubelet(version) => return ("fetchKubelet", format!("get the kubelet {version}")),
            Self::Upgrade(version, UpgradePart::Last) => {
                return ("upgradeAddons", format!("upgrade the add-ons to {version}"));
            }
            Self::Upgrade(version, _) => {
                return ("upgradeControlPlane", format!("upgrade the control plane to {version}"));
            }
            Self::SwitchKubelet(version) => {
                return ("upgradeKubelet", format!("drain, and upgrade the kubelet to {version}"));
            }
            Self::Mark => ("label", "set labels and taints"),
            Self::ApplyManifests => ("applyManifests", "apply the manifests"),
            Self::AwaitReady => ("awaitReady", "wait for Ready"),
        };
        (name, text.to_owned())
    }
}
