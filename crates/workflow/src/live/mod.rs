//! A node of a running cluster, whichever tool made it: what `upgrade` and `reconfigure` share.

pub mod addons;
pub mod apply;
pub mod diff;
pub mod dns;
pub mod etcd;
pub mod kubelet;
pub mod plan;
mod review;
pub mod rollout;
pub mod servers;

use std::{cell::RefCell, time::Duration};

use cluster::{Api, ObjectRef, stored::Stored};
use config::{ClusterConfiguration, NodeRegistration, Patches, PullPolicy, Timeouts};
use host::{files, lock::Lock};
use node::{
    Failure, Result,
    engine::{self, Configuration},
    inputs,
};
use render::{objects::CONTROL_PLANE_LABELS, patches::Target, paths, pods::Component};

use crate::{
    Run,
    context::RunContext,
    run::{confirm_unlocked, outdated_plan},
};

/// What a command is going to do with the node.
#[derive(Clone, Copy, PartialEq)]
pub enum Intent {
    Look,
    /// A dry run of the workflow of this name.
    Rehearse(&'static str),
    Change,
}

/// This node, and its cluster as it is stored.
pub struct Live {
    pub context: RunContext,
    pub api: Api,
    pub stored: Stored,
    intent: Intent,
    kubeconfig: String,
    /// The node's inputs as they are recorded, before this command's patches and timeouts.
    recorded: render::Node,
    /// Whether the patches are new, and so have yet to be recorded.
    patches_given: bool,
    lock: RefCell<Option<Lock>>,
}

impl Live {
    /// Reads the node and the cluster. To change them it takes the host's lock, and first recovers from an interrupted run.
    pub async fn open(
        run: &Run,
        intent: Intent,
        kubeconfig: Option<&str>,
        patches: Option<&Patches>,
        timeouts: Timeouts,
    ) -> Result<Self> {
        let lock = if intent == Intent::Change { run.lock()? } else { None };
        node::this_node::require()?;
        let recorded = inputs::read()?;
        let mut node = recorded.clone();
        if let Some(patches) = patches {
            node.patches = node::facts::read_patches(&patches.directory, &*run.report)?;
        }
        let start_timeout = node.start_timeout;
        let rehearsal = if let Intent::Rehearse(workflow) = intent { Some(workflow) } else { None };
        let mut context = RunContext::new(run, node, timeouts, rehearsal)?;
        if run.documents.get(config::Kind::Upgrade, "timeouts.controlPlaneComponentHealthCheck").is_none() {
            context.node.start_timeout = start_timeout;
        }
        // Not the user's own kubeconfig, which may be for another cluster than this host's.
        let administers = context.node.local_api_endpoint.is_some() || files::exists(paths::ADMIN_CONF)?;
        let kubeconfig = kubeconfig.unwrap_or(if administers { paths::ADMIN_CONF } else { paths::KUBELET_CONF });
        if intent == Intent::Change {
            let was_interrupted = engine::recover(&context.local_node(None, kubeconfig)).await?;
            context.resuming = was_interrupted;
        }
        let api = node::admin::connect(kubeconfig, context.patience()).await?;
        if context.node.local_api_endpoint.is_none() {
            refuse_lost_control_plane(&api, &context.node.registered_name()).await?;
        }
        let stored = Stored::fetch(&api).await?;
        stored.cluster.version_warning().iter().for_each(|why| context.report.warn(&format!("warning: {why}")));
        Ok(Self {
            context,
            api,
            stored,
            intent,
            kubeconfig: kubeconfig.to_owned(),
            recorded,
            patches_given: patches.is_some(),
            lock: lock.into(),
        })
    }

    /// Asks whether to go on. Fails if the node or the stored configuration changes before the answer.
    pub async fn confirm(&self, question: &str) -> Result<bool> {
        if !confirm_unlocked(&mut self.lock.borrow_mut(), &*self.context.report, question)? {
            return Ok(false);
        } else if Stored::fetch(&self.api).await? != self.stored {
            return Err(outdated_plan("the cluster's configuration"));
        }
        Ok(true)
    }

    /// What the node's documents are rendered from with this configuration.
    pub fn configuration(&self, cluster: &ClusterConfiguration, kubelet: &serde_json::Value) -> Configuration {
        let (node, external_ca) = (self.context.node.clone(), node::facts::has_external_ca(cluster));
        Configuration { cluster: cluster.clone(), kubelet: Some(kubelet.clone()), node, external_ca }
    }

    /// The configuration that the node should have had before this command.
    pub fn as_stored(&self) -> Configuration {
        Configuration { node: self.recorded.clone(), ..self.configuration(&self.stored.cluster, &self.stored.kubelet) }
    }

    pub fn is_control_plane(&self) -> bool {
        self.context.node.local_api_endpoint.is_some()
    }

    /// Fails on a worker.
    pub fn require_control_plane(&self, command: &str, instead: &str) -> Result {
        if self.is_control_plane() {
            return Ok(());
        }
        let missing = Component::ApiServer.manifest_path();
        Err(Failure::new(format!("'{command}' runs on a control plane, and this host has no {missing}"))
            .line(format!("on a worker, run '{} {instead}'", self.context.program)))
    }

    /// What preflight needs to know of this node.
    pub fn registration(&self, ignored: &[String], image_pull_policy: PullPolicy) -> NodeRegistration {
        NodeRegistration {
            name: self.context.node.name.clone(),
            cri_socket: self.context.node.cri_socket.clone(),
            taints: Vec::new(),
            kubelet_extra_args: Vec::new(),
            ignore_preflight_errors: ignored.to_vec(),
            image_pull_policy,
            image_pull_serial: false,
        }
    }

    /// Records new patches for the runs to come. `is_applied` accepts the targets on which they have been seen to work.
    pub fn record_patches(&self, is_applied: impl Fn(Target) -> bool) -> Result {
        if self.patches_given && !self.context.is_dry_run() {
            inputs::record_patches(&self.context.node.patches, is_applied)
        } else {
            Ok(())
        }
    }

    /// Whether this command's patches replace others that the node had for `target`.
    pub fn replaces_patches_of(&self, target: Target) -> bool {
        let before = || self.recorded.patches.of(target);
        before().next().is_some() && !before().eq(self.context.node.patches.of(target))
    }

    /// Makes the cluster hold `objects`.
    pub async fn store(&self, objects: &[serde_json::Value]) -> Result {
        if !self.context.only_would_store(objects) {
            self.api.converge_all(objects).await?;
        }
        Ok(())
    }

    fn timeout(&self) -> Duration {
        self.context.timeouts.upgrade_manifests.as_std()
    }
}

/// Without the API server's manifest this node looks like a worker, and the command would report success.
async fn refuse_lost_control_plane(api: &Api, name: &str) -> Result {
    let ([label, _], node) = (CONTROL_PLANE_LABELS, api.get(&ObjectRef::node(name)).await?.unwrap_or_default());
    if node["metadata"]["labels"][label].is_null() {
        return Ok(());
    }
    let manifest = Component::ApiServer.manifest_path();
    Err(Failure::new(format!("the Node {name} is a control plane, but {manifest} is missing or names no address")))
}
