//! `node status`: what this node is, and how it differs from its desired state. `doctor` reports the same differences.

use std::time::Duration;

use cluster::{Api, stored::Stored};
use config::{ClusterConfiguration, Timeouts, Version};
use features::agent::Settings;
use node::{
    Failure, Report, Result,
    engine::{self, Configuration, CredentialChange, Desired, LocalNode, Observed, Plan, Policy, Service},
    identity::ClusterIdentity,
    pods,
};
use render::{
    Node,
    edits::{self, Setting},
    paths,
    pods::Component,
};
use serde::Serialize;

use crate::live::{rollout::Rollouts, servers::same_release};

/// The command is needed most when the API is down, so it does not wait for long.
const API_TIMEOUT: Duration = Duration::from_secs(5);

/// The result of `node status`, as `-o json` gives it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// The Node's name.
    pub node_name: String,
    /// Whether it is a control plane.
    pub control_plane: bool,
    /// The UID of the Namespace `kube-system`, if this node has recorded it.
    pub cluster_id: Option<String>,
    /// The version of its API server's image.
    pub control_plane_version: Option<Version>,
    /// Where the desired state comes from: `cluster`, `agent`, `lastApplied` or `none`.
    pub desired_from: &'static str,
    /// Whether an `upgrade` or `reconfigure` was interrupted.
    pub interrupted: bool,
    /// Whether the desired state is known, and the node has it.
    pub up_to_date: bool,
    /// The kubelet and the control plane's components.
    pub services: Vec<ServiceStatus>,
}

/// One service. Settings are named without their values, which may be secret.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceStatus {
    /// Such as `kubelet` or `kube-apiserver`.
    pub name: &'static str,
    /// Whether it runs.
    pub running: bool,
    /// Why its manifest or configuration cannot be read.
    pub error: Option<String>,
    /// The settings that it has yet to take from the configuration.
    pub outdated: Vec<String>,
    /// The hand edits that commands keep.
    pub hand_edits: Vec<String>,
    /// The hand edits of settings that the configuration changes too.
    pub conflicts: Vec<String>,
    /// The SANs that its certificates lack.
    #[serde(rename = "missingSANs")]
    pub missing_sans: Vec<String>,
    /// The files that it reads only at start, and that have changed since.
    pub changed_files: Vec<String>,
    /// The files that its flags name, and that do not exist.
    pub missing_files: Vec<String>,
}

/// A node's state, compared with the best available configuration.
pub(crate) struct Survey {
    pub status: Status,
    pub observed: Observed,
    /// Whether the cluster has another version than this control plane.
    pub awaits_upgrade: bool,
    /// Whether a run was interrupted between updating an add-on and checking it.
    pub has_unchecked_add_ons: bool,
    /// The hand edits that `reconfigure --import-edits` would take.
    pub importable: Vec<(Service, Setting)>,
}

/// Reads this node's status. It changes nothing, and takes no lock.
pub async fn run(report: &dyn Report) -> Result<Status> {
    node::this_node::require()?;
    let clients = node::admin::first_success([paths::KUBELET_CONF, paths::ADMIN_CONF].into_iter().map(async |file| {
        let api = node::admin::connect(file, Duration::ZERO).await?;
        Stored::fetch(&api).await.map_err(Failure::from)
    }));
    let stored = tokio::time::timeout(API_TIMEOUT, clients).await.ok().and_then(Result::ok);
    Ok(Survey::take(stored, report).await?.status)
}

impl Survey {
    /// [`Self::take`] with what `api` has stored, if it answers.
    pub async fn through(api: Option<&Api>, report: &dyn Report) -> Result<Self> {
        let stored = match api {
            Some(api) => Stored::fetch(api).await.ok(),
            None => None,
        };
        Self::take(stored, report).await
    }

    /// With nothing `stored`, the agent's copy stands in, and then what was last rendered.
    async fn take(stored: Option<Stored>, report: &dyn Report) -> Result<Self> {
        let node = node::inputs::read()?;
        let (mut desired_from, cluster, kubelet, retired) = match stored {
            Some(stored) => ("cluster", Some(stored.cluster), Some(stored.kubelet), stored.retired),
            None => ("agent", Settings::last_seen_cluster(), None, Vec::new()),
        };
        let local = LocalNode::new(&node, cluster.as_ref(), paths::ADMIN_CONF, Timeouts::default(), report);
        let observed = engine::observe(&local).await?;
        let version = pods::tagged_version(pods::image(observed.document(Service::API_SERVER)));
        let is_behind =
            |(own, cluster): (&Version, &ClusterConfiguration)| !same_release(own, &cluster.kubernetes_version);
        let awaits_upgrade = version.as_ref().zip(cluster.as_ref()).is_some_and(is_behind);
        let mut desired = Desired::default();
        if let Some(cluster) = cluster.clone() {
            // This shell's proxy variables and the like are no part of the desired state.
            let stored = Configuration { cluster, kubelet, node: node.clone(), external_ca: false }.as_found(&observed);
            desired = Desired::new(&stored, &stored, &retired, &observed, awaits_upgrade)?;
        }
        if desired_from != "cluster" {
            desired = desired.or_last_rendered(&observed);
            let last_applied = if desired.has(Service::Kubelet) { "lastApplied" } else { "none" };
            desired_from = if cluster.is_some() { desired_from } else { last_applied };
        }
        let plan = Plan::new(&desired, &observed, Policy::default());
        let is_here = |service: &Service| desired.has(*service) || !observed.document(*service).is_null();
        let services: Vec<_> =
            Service::ALL.into_iter().filter(is_here).map(|it| describe(it, &observed, &plan)).collect();
        let has_unchecked_add_ons = Rollouts::is_unfinished()?;
        let interrupted = has_unchecked_add_ons || engine::is_unfinished(&local)?;
        let status = Status {
            node_name: node.registered_name(),
            control_plane: node.local_api_endpoint.is_some(),
            cluster_id: ClusterIdentity::load()?.and_then(|identity| identity.id),
            control_plane_version: version,
            up_to_date: desired_from != "none" && !interrupted && services.iter().all(ServiceStatus::is_up_to_date),
            desired_from,
            interrupted,
            services,
        };
        let importable = cluster.clone().map(|mut cluster| import_edits(&mut cluster, &node, &observed, &plan));
        Ok(Self { status, observed, awaits_upgrade, has_unchecked_add_ons, importable: importable.unwrap_or_default() })
    }
}

/// Writes the hand edits that `plan` has found into `cluster`, and returns those that it has a field for.
pub(crate) fn import_edits(
    cluster: &mut ClusterConfiguration,
    node: &Node,
    observed: &Observed,
    plan: &Plan,
) -> Vec<(Service, Setting)> {
    let mut imported = Vec::new();
    for (component, service) in Component::ALL.map(|component| (component, Service::Pod(component))) {
        let own = plan.kept.iter().filter(|(owner, _)| *owner == service);
        let own: Vec<_> = own.map(|(_, edit)| edit.clone()).collect();
        let taken = edits::import(cluster, node, component, observed.document(service), &own);
        imported.extend(taken.into_iter().map(|edit| (service, edit)));
    }
    imported
}

fn describe(service: Service, observed: &Observed, plan: &Plan) -> ServiceStatus {
    let (found, step) = (observed.services.get(&service), plan.step(service));
    let names = |edits: &[(Service, Setting)]| -> Vec<_> {
        edits.iter().filter(|(owner, _)| *owner == service).map(|(_, edit)| edit.to_string()).collect()
    };
    let (conflicts, inputs) = (names(&plan.conflicts), found.iter().flat_map(|found| &found.inputs));
    let differences =
        step.iter().filter(|it| !it.before.is_null()).flat_map(|it| edits::differences(&it.after, &[&it.before]));
    let added_sans = |change: &CredentialChange| match change {
        CredentialChange::Sans(_, sans) => sans.added.clone(),
        _ => Vec::new(),
    };
    ServiceStatus {
        name: service.name(),
        running: found.is_some_and(|found| found.instance.is_some()),
        error: match found.map(|found| &found.document) {
            Some(Err(failure)) => Some(failure.to_string()),
            _ => observed.document(service).is_null().then(|| format!("there is no {}", service.path())),
        },
        outdated: differences.map(|setting| setting.to_string()).filter(|name| !conflicts.contains(name)).collect(),
        hand_edits: names(&plan.kept),
        missing_sans: step.iter().flat_map(|step| &step.credentials).flat_map(added_sans).collect(),
        changed_files: inputs.clone().filter(|input| input.is_stale).map(|input| input.path.clone()).collect(),
        missing_files: inputs.filter(|input| input.digest.is_none()).map(|input| input.path.clone()).collect(),
        conflicts,
    }
}

impl ServiceStatus {
    /// Each kind of difference, with its label. Hand edits are none.
    pub fn differences(&self) -> [(&'static str, &[String]); 6] {
        [
            ("error", self.error.as_slice()),
            ("outdated", &self.outdated),
            ("conflicting hand edits", &self.conflicts),
            ("missing SANs", &self.missing_sans),
            ("files changed since its start", &self.changed_files),
            ("missing files", &self.missing_files),
        ]
    }

    fn is_up_to_date(&self) -> bool {
        self.running && self.differences().iter().all(|(_, found)| found.is_empty())
    }
}
