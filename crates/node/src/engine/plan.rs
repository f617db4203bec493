//! The difference between what a node has and what it should have, as steps. No I/O.

use std::collections::BTreeMap;

use render::{
    edits::{self, Merged, Setting},
    pods::Component,
};
use serde_json::{Value, json};

use super::{CredentialChange, Desired, Input, Observed, Service, desired::is_leftover, observe::named_files};
use crate::{Failure, pki::Renewable};

/// What a command may change besides documents.
#[derive(Clone, Copy, Default)]
pub struct Policy {
    /// Whether this is an upgrade. As with kubeadm, that leaves SANs alone, points old kubeconfigs at this node's API
    /// server, and leaves the kubelet's restart to the operator.
    pub upgrades: bool,
    /// Whether a component that restarts gets new certificates.
    pub renews: bool,
    /// Whether hand edits are removed.
    pub discards_edits: bool,
}

/// What has to change on a node.
#[derive(Default)]
pub struct Plan {
    /// At most one for each service, in order.
    pub steps: Vec<Step>,
    /// The hand edits that stay.
    pub kept: Vec<(Service, Setting)>,
    /// The hand edits that the steps would overwrite. The caller has to refuse the plan, or be told not to.
    pub conflicts: Vec<(Service, Setting)>,
    /// The files without which a service that restarts cannot start.
    pub missing: Vec<(Service, Input)>,
    /// The certificates that are due for renewal, but that another issuer has signed.
    pub external: Vec<Renewable>,
    /// Why the plan is incomplete, and must not be applied.
    pub refusals: Vec<Failure>,
    /// What the record holds once the plan has been applied.
    pub(super) renders: BTreeMap<Service, Value>,
}

/// A file with its next content.
#[derive(Clone)]
pub struct NewFile {
    /// Its path.
    pub path: String,
    /// Its text, which may hold a key.
    pub content: String,
    /// Its mode, if it does not exist yet.
    pub mode: u32,
}

/// What happens to one service.
pub struct Step {
    /// The service.
    pub service: Service,
    /// Its document now, which is null if that is missing or unreadable.
    pub before: Value,
    /// Its next document.
    pub after: Value,
    /// Whether it is restarted.
    pub restarts: bool,
    /// The files that it reads only at start, and that have changed since.
    pub stale_files: Vec<String>,
    /// What is done to its certificates and kubeconfigs, while it is stopped.
    pub credentials: Vec<CredentialChange>,
    /// The files that are written, while it is stopped.
    pub files: Vec<NewFile>,
    /// The render that `after` takes its new settings from.
    pub(super) render: Option<Value>,
}

impl Plan {
    /// Compares `observed` with `desired`.
    pub fn new(desired: &Desired, observed: &Observed, policy: Policy) -> Self {
        let mut plan = Self::default();
        for (&service, target) in &desired.targets {
            let (Some(found), before) = (observed.services.get(&service), observed.document(service)) else { continue };
            // These two manifests are the only record of the node's address and of its place in etcd.
            if before.is_null() && [Service::ETCD, Service::API_SERVER].contains(&service) {
                let missing = || Failure::new(format!("this control plane has no {}", service.path()));
                plan.refusals.push(found.document.clone().err().unwrap_or_else(missing));
                continue;
            }
            let Merged { mut document, mut kept, mut conflicts } = match before.is_null() || policy.discards_edits {
                true => Merged { document: target.render.clone(), kept: Vec::new(), conflicts: Vec::new() },
                false => edits::merge(before, &target.render, &target.baseline),
            };
            // A newer kubelet exits on a feature gate that it has dropped, and starts only after the upgrade has ended.
            for gate in kept.extract_if(.., |edit| policy.upgrades && edit.to_string().starts_with("featureGates")) {
                gate.copy(&target.render, &mut document);
                conflicts.push(gate);
            }
            plan.kept.extend(kept.into_iter().map(|edit| (service, edit)));
            plan.conflicts.extend(conflicts.into_iter().map(|edit| (service, edit)));
            plan.renders.insert(service, target.render.clone());

            let mut step = Step { render: Some(target.render.clone()), ..Step::new(service, before, document) };
            step.stale_files = found.inputs.iter().filter(|it| it.is_stale).map(|it| it.path.clone()).collect();
            step.credentials = plan.credential_changes(service, desired, observed, policy);
            step.restarts = match service {
                Service::Kubelet if policy.upgrades => false,
                _ if step.writes() || found.is_stand_in || !step.stale_files.is_empty() => true,
                Service::Kubelet => found.instance.is_none(),
                // An API server is stopped for as long as its etcd is.
                Service::Pod(Component::ApiServer) => plan.restarts(Service::ETCD),
                Service::Pod(_) => step.credentials.iter().any(|it| matches!(it, CredentialChange::Server(..))),
            };
            if step.restarts && service != Service::Kubelet {
                let named = named_files(&step.after);
                let is_missing = |it: &&Input| it.digest.is_none() && named.iter().any(|(_, path)| *path == it.path);
                plan.missing.extend(found.inputs.iter().filter(is_missing).map(|it| (service, it.clone())));
            }
            if step.restarts && policy.renews {
                step.credentials.splice(..0, plan.renewals(service, observed));
            }
            if step.restarts || step.writes() || !step.credentials.is_empty() {
                plan.steps.push(step);
            }
        }
        plan
    }

    /// Gives one service the settings in which the render `with` differs from `without`, and changes nothing else.
    /// The kubelet is not restarted.
    pub fn for_settings(observed: &Observed, service: Service, without: &Value, with: &Value) -> Self {
        let before = observed.document(service);
        let mut after = before.clone();
        edits::differences(with, &[without]).iter().for_each(|setting| setting.copy(with, &mut after));
        let step = Step {
            restarts: service != Service::Kubelet,
            render: Some(with.clone()),
            ..Step::new(service, before, after)
        };
        Self { steps: Vec::from_iter(Some(step).filter(|step| step.writes() && !before.is_null())), ..Self::default() }
    }

    /// Restarts etcd with another image, and the API server with it.
    pub fn for_etcd_image(observed: &Observed, image: &str) -> Self {
        let restart = |service| {
            let before = observed.document(service);
            let mut after = before.clone();
            if let Some(slot) = after.pointer_mut("/spec/containers/0/image").filter(|_| service == Service::ETCD) {
                *slot = image.into();
            }
            let bare = json!({"spec": {"containers": [{"name": service.name(), "command": [service.name()]}]}});
            let leftovers = edits::differences(before, &[&bare]).into_iter().filter(|it| is_leftover(it, before));
            leftovers.for_each(|setting| setting.copy(&bare, &mut after));
            Step { restarts: true, ..Step::new(service, before, after) }
        };
        Self { steps: [Service::ETCD, Service::API_SERVER].map(restart).into(), ..Self::default() }
    }

    /// Restarts services in the given order, each with the given document. `files` are written once the first has
    /// stopped, and count as one change with the restarts.
    pub fn for_files(observed: &Observed, files: Vec<NewFile>, restarts: Vec<(Service, Value)>) -> Self {
        let restart =
            |(service, after)| Step { restarts: true, ..Step::new(service, observed.document(service), after) };
        let mut steps = Vec::from_iter(restarts.into_iter().map(restart));
        if steps.is_empty() {
            let kubelet = observed.document(Service::Kubelet);
            steps.push(Step::new(Service::Kubelet, kubelet, kubelet.clone()));
        }
        if let Some(first) = steps.first_mut() {
            first.files = files;
        }
        Self { steps, ..Self::default() }
    }

    /// The step of `service`, if it has one.
    pub fn step(&self, service: Service) -> Option<&Step> {
        self.steps.iter().find(|step| step.service == service)
    }

    /// Whether `service` is restarted.
    pub fn restarts(&self, service: Service) -> bool {
        self.step(service).is_some_and(|step| step.restarts)
    }

    fn credential_changes(
        &mut self,
        service: Service,
        desired: &Desired,
        observed: &Observed,
        policy: Policy,
    ) -> Vec<CredentialChange> {
        let mut changes = Vec::new();
        for leaf in service.credentials() {
            let Some(found) = observed.credentials.get(leaf.name()).cloned() else { continue };
            let change = if leaf.serves() && !policy.upgrades {
                found.and_then(|found| found.sans).map(|sans| sans.map(|sans| CredentialChange::Sans(leaf, sans)))
            } else if policy.upgrades && ![Service::ETCD, Service::API_SERVER].contains(&service) {
                let urls = desired.urls.as_ref().filter(|(endpoint, local)| endpoint != local);
                let moved = |server: Option<String>| urls.filter(|(endpoint, _)| server.as_ref() == Some(endpoint));
                found.map(|found| moved(found.server).map(|(_, local)| CredentialChange::Server(leaf, local.clone())))
            } else {
                continue;
            };
            changes.extend(change.unwrap_or_else(|failure| self.refuse(failure)));
        }
        changes
    }

    fn renewals(&mut self, service: Service, observed: &Observed) -> Vec<CredentialChange> {
        let renew = |leaf: Renewable| match observed.credentials.get(leaf.name())? {
            Ok(found) if found.external => {
                self.external.push(leaf);
                None
            }
            Ok(_) => Some(CredentialChange::Renew(leaf)),
            Err(failure) => self.refuse(failure.clone()),
        };
        service.credentials().filter_map(renew).collect()
    }

    fn refuse(&mut self, failure: Failure) -> Option<CredentialChange> {
        self.refusals.push(failure);
        None
    }
}

impl Step {
    /// A document that differs only in order or in empty fields stays as it is.
    fn new(service: Service, before: &Value, after: Value) -> Self {
        let after = if edits::differences(&after, &[before]).is_empty() { before.clone() } else { after };
        let (stale_files, credentials, files) = Default::default();
        Self { service, before: before.clone(), after, restarts: false, stale_files, credentials, files, render: None }
    }

    /// Whether the document changes.
    pub fn writes(&self) -> bool {
        self.before != self.after
    }
}
