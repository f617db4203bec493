//! `selfhosting status`.

use std::{collections::BTreeMap, time::Duration};

use features::selfhosting::{ComponentContainers, objects};
use host::cri::Runtime;
use jiff::Timestamp;
use node::{Failure, Result, self_hosted::Record};
use render::pods::Component;
use serde::Serialize;

use super::require_control_plane;

const API_TIMEOUT: Duration = Duration::from_secs(3);

/// How this host's control plane runs.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// Its components.
    pub components: Vec<ComponentStatus>,
    /// Whether the agent's unit is active.
    pub agent_running: bool,
    /// Each control plane with its self-hosted components, if the API answers.
    pub nodes: Option<BTreeMap<String, Vec<&'static str>>>,
}

/// How one component runs.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ComponentStatus {
    /// Such as `kube-apiserver`.
    pub name: &'static str,
    /// Who has its port.
    pub state: State,
    /// The pod in which it is running.
    pub pod: Option<String>,
    /// The pod that the checkpoint was taken from.
    pub checkpoint_of: Option<String>,
    /// When that was.
    pub checkpoint_time: Option<Timestamp>,
    /// Why the DaemonSet's pod does not have the port.
    pub problem: Option<String>,
}

/// Who has a component's port.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub enum State {
    /// A static pod, and the component is not self-hosted.
    Static,
    /// The DaemonSet's pod, which has been ready.
    SelfHosted,
    /// The DaemonSet's pod, which has not been ready yet, or nobody.
    Starting,
    /// A static pod that stands in.
    Checkpoint,
}

impl From<State> for &str {
    fn from(state: State) -> Self {
        match state {
            State::Static => "static",
            State::SelfHosted => "self-hosted",
            State::Starting => "starting",
            State::Checkpoint => "checkpoint",
        }
    }
}

/// Reports how this host's control plane runs. Works without the API.
pub async fn status(kubeconfig: &str) -> Result<Status> {
    require_control_plane()?;
    let runtime = Runtime::connect(&node::this_node::read()?.cri_socket).await?;
    let mut components = Vec::new();
    for component in Component::KUBERNETES {
        components.push(describe(
            component,
            Record::load(component)?,
            &ComponentContainers::take(&runtime, component).await?,
        ));
    }
    let ask = async {
        let nodes = objects::nodes(&node::admin::connect(kubeconfig, Duration::ZERO).await?).await?.into_iter();
        Ok::<_, Failure>(
            nodes.map(|(node, hosted)| (node, hosted.into_iter().map(Component::name).collect())).collect(),
        )
    };
    let nodes = tokio::time::timeout(API_TIMEOUT, ask).await.ok().and_then(Result::ok);
    let agent_running = host::systemd::is_running() && host::systemd::state(features::agent::UNIT.name)?.is_active();
    Ok(Status { components, agent_running, nodes })
}

fn describe(component: Component, record: Option<Record>, containers: &ComponentContainers) -> ComponentStatus {
    let state = match (&record, containers.parent()) {
        (None, _) => State::Static,
        (Some(record), Some(parent)) if record.serving.as_ref() == Some(&parent.id) => State::SelfHosted,
        _ if containers.has_manifest => State::Checkpoint,
        _ => State::Starting,
    };
    let problem = record.as_ref().filter(|_| state == State::Checkpoint).and_then(|record| {
        match (&record.rejected, containers.gate()) {
            _ if record.leaving => Some("a revert has begun".to_owned()),
            (Some(rejected), gate) if gate.is_none_or(|gate| gate.pod.uid == rejected.uid) => {
                Some(format!("{} has failed: {}", rejected.pod, rejected.reason))
            }
            (_, Some(gate)) => Some(format!("{} waits: {}", gate.pod.name, record.obstacle.as_ref()?)),
            (_, None) => Some("no pod of its DaemonSet waits on this node".to_owned()),
        }
    });
    let checkpoint = record.and_then(|record| record.checkpoint);
    ComponentStatus {
        name: component.name(),
        state,
        pod: containers.running().map(|running| running.pod.name.clone()),
        checkpoint_time: checkpoint.as_ref().map(|checkpoint| checkpoint.taken),
        checkpoint_of: checkpoint.map(|checkpoint| checkpoint.pod),
        problem,
    }
}
