//! `join`: a worker or a further control plane.

mod agent;
mod control_plane;
mod discovery;
mod kubelet;
mod preflight;

use std::rc::Rc;

use config::{DiscoveryMethod, JoinConfiguration, Kind};
use discovery::DiscoveredCluster;
use node::{Failure, Result};
use serde::Serialize;
use serde_json::json;

use crate::{
    Phase, Program, Run, Timing,
    context::RunContext,
    journal::{self, Command, Journal, State},
    phase::Schedule,
    steps::certificates::Issuing,
};

/// The state of one `join`.
pub struct Join {
    context: RunContext,
    config: JoinConfiguration,
    found: Option<Rc<DiscoveredCluster>>,
    issuing: Option<Issuing>,
    journal: Option<Journal>,
    /// The paths of the phases of a whole run. Empty when one phase runs by itself.
    scheduled: Vec<String>,
}

/// The result of `join`, as `-o json` gives it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    /// `done`, or `unchanged` if an earlier run had finished.
    result: &'static str,
    node_name: String,
    control_plane: bool,
    ca_cert_hash: Option<String>,
    phases: Vec<Timing>,
}

const DISCOVERY: &[&str] = &[
    "discovery-file",
    "discovery-token",
    "discovery-token-ca-cert-hash",
    "discovery-token-unsafe-skip-ca-verification",
    "tls-bootstrap-token",
    "token",
];
const ENDPOINT: &[&str] = &["apiserver-advertise-address", "apiserver-bind-port"];
const ETCD: &[&str] = &["apiserver-advertise-address", "control-plane", "node-name", "patches"];

/// The phases of `join`, in kubeadm's order.
pub fn phases() -> Vec<Phase<Join>> {
    vec![
        Phase::new("preflight", "Check this host, and find the cluster")
            .flags(DISCOVERY)
            .flags(ENDPOINT)
            .flags(&["certificate-key", "control-plane", "cri-socket", "ignore-preflight-errors", "node-name"])
            .run(preflight::check),
        Phase::new("control-plane-prepare", "Write a control plane's files")
            .flags(&["control-plane"])
            .when(Join::is_control_plane)
            .with([
                Phase::new("download-certs", "Fetch the shared certificates from the kubeadm-certs Secret")
                    .flags(DISCOVERY)
                    .flags(&["certificate-key"])
                    .run(control_plane::download_certificates),
                Phase::new("certs", "Generate this node's certificates")
                    .flags(DISCOVERY)
                    .flags(&["apiserver-advertise-address", "node-name"])
                    .run(control_plane::certificates),
                Phase::new("kubeconfig", "Generate this node's kubeconfigs")
                    .flags(DISCOVERY)
                    .flags(&["certificate-key"])
                    .run(control_plane::kubeconfigs),
                Phase::new("control-plane", "Write the control plane's static pods")
                    .flags(ENDPOINT)
                    .flags(&["patches"])
                    .run(control_plane::pods),
            ]),
        Phase::new("check-etcd", "Check that every etcd member answers")
            .hidden()
            .flags(ETCD)
            .when(Join::is_control_plane)
            .run(control_plane::check_etcd),
        Phase::new("kubelet-start", "Write the kubelet's settings and start it")
            .flags(DISCOVERY)
            .flags(&["cri-socket", "node-name", "patches"])
            .run(kubelet::start),
        Phase::new("etcd-join", "Add this node to the etcd cluster")
            .alias("control-plane-join-etcd")
            .flags(ETCD)
            .when(Join::is_control_plane)
            .run(control_plane::etcd_before_bootstrap),
        Phase::new("kubelet-wait-bootstrap", "Wait until the kubelet has its certificate")
            .hidden()
            .flags(&["cri-socket", "node-name"])
            .run(kubelet::wait_in_local_mode),
        Phase::new("control-plane-join", "Make this node a control plane")
            .flags(&["control-plane", "node-name"])
            .when(Join::is_control_plane)
            .with([
                Phase::new("etcd", "Add this node to the etcd cluster, where etcd-join has not")
                    .flags(ETCD)
                    .run(control_plane::etcd_after_bootstrap),
                Phase::new("mark-control-plane", "Label and taint the Node as a control plane")
                    .run(control_plane::mark),
            ]),
        Phase::new("balancer", "Start the node-local balancer and point the kubelet at it").run(kubelet::balancer),
        Phase::new("wait-control-plane", "Wait until the control plane is ready")
            .flags(&["control-plane"])
            .when(Join::is_control_plane)
            .run(control_plane::wait),
        Phase::new("agent", "Start the agent, which approves serving certificates and renews certificates")
            .flags(&["control-plane", "cri-socket", "node-name"])
            .when(Join::is_control_plane)
            .run(agent::start),
        Phase::new("serving-certificate", "Wait until the kubelet has its serving certificate")
            .flags(&["node-name"])
            .run(agent::wait_for_certificate),
        Phase::new("selfhosting", "Move the control plane into the cluster's DaemonSets, if it is self-hosted")
            .flags(&["control-plane", "cri-socket", "node-name"])
            .when(Join::is_control_plane)
            .run(control_plane::self_host),
    ]
}

/// Runs `join`, or takes it up where an earlier run stopped.
pub async fn run(mut run: Run) -> Result<Outcome> {
    if run.phase.is_some() {
        discovery::default_to_own_kubeconfig(&mut run.documents);
    }
    let config = run.documents.join(&node::facts::for_config(&run.documents, Kind::Join)?)?;
    let tree = phases();
    let mut schedule = Schedule::new(&tree, &run.selection(&config.skip_phases))?;
    let mut join = Join::new(&run, config)?;
    let _lock = if join.context.is_dry_run() { None } else { run.lock()? };
    if run.phase.is_some() || join.context.is_dry_run() {
        let timings = schedule.run(&mut join).await?;
        return join.outcome("done", timings);
    }

    let mut config = journal::without_steering(json!(join.config));
    config["patches"] = journal::digest(&join.context.node.patches);
    let mut earlier = Journal::resume(Command::Join, &config, run.program)?;
    let locked_out = run.program == Program::Kubewright && join.is_locked_out();
    if locked_out {
        join.context
            .say("[join] The kubelet's client certificate has expired: getting a new one. Its pods keep running");
        join.context.resuming = true;
    }
    if let Some(earlier) = &mut earlier {
        join.context.resuming = true;
        join.refuse_another_cluster(&earlier.ca_file).await?;
        if (locked_out || !host::files::exists(render::paths::KUBELET_CONF)?) && earlier.state == State::Finished {
            earlier.state = State::Running;
        }
    }
    let mut journal =
        Journal::next(earlier, Command::Join, config, &join.context.node, join.config.ca_cert_path.clone());
    if journal.state == State::Finished {
        schedule.take(|path| journal.done.iter().any(|done| done == path));
        if schedule.paths().is_empty() {
            join.context.say("[join] This node has joined this cluster already; nothing was changed");
            return join.outcome("unchanged", Vec::new());
        }
    }
    let phases = schedule.paths();
    join.scheduled = phases.clone();
    let mut timings = schedule.take(|path| path == "preflight").run(&mut join).await?;
    let found = join.found().await?;
    crate::steps::control_plane::validate(&join.context, &found.stored.cluster, &found.stored.kubelet)?;
    (journal.extras, journal.node) = (found.stored.extras.clone(), join.context.node.clone());
    if join.is_control_plane() {
        // Use the CA in certificatesDir: a control plane gets it first, and the kubelet's copy may be elsewhere.
        journal.ca_file = render::certificates::CA.cert_path(&found.stored.cluster);
    }
    journal.pin_ca()?;
    if journal.ca_pin.is_none() {
        journal.ca_pin = found.pins.first().map(ToString::to_string);
    }
    journal.store()?;
    join.journal = Some(journal.clone());
    let result = schedule.run(&mut join).await;
    timings.extend(join.journal.take().unwrap_or(journal).close(phases, result)?);
    join.context.say(if join.is_control_plane() { CONTROL_PLANE_JOINED } else { WORKER_JOINED });
    join.outcome("done", timings)
}

const WORKER_JOINED: &str = "
This node has joined the cluster:
* Certificate signing request was sent to apiserver and a response was received.
* The Kubelet was informed of the new secure connection details.

Run 'kubectl get nodes' on the control-plane to see this node join the cluster.
";

const CONTROL_PLANE_JOINED: &str = "
This node has joined the cluster and a new control plane instance was created:

* Certificate signing request was sent to apiserver and approval was received.
* The Kubelet was informed of the new secure connection details.
* Control plane label and taint were applied to the new node.
* The Kubernetes control plane instances scaled up.

To start administering your cluster from this node, you need to run the following as a regular user:

\tmkdir -p $HOME/.kube
\tsudo cp -i /etc/kubernetes/admin.conf $HOME/.kube/config
\tsudo chown $(id -u):$(id -g) $HOME/.kube/config

Run 'kubectl get nodes' to see this node join the cluster.
";

impl Join {
    fn new(run: &Run, config: JoinConfiguration) -> Result<Self> {
        let endpoint = config.control_plane.as_ref().map(|control_plane| control_plane.local_api_endpoint);
        let node = node::facts::node(&config.node_registration, endpoint, config.patches.as_ref(), &*run.report)?;
        let context = RunContext::new(run, node, config.timeouts, config.dry_run.then_some("join"))?;
        Ok(Self { context, config, found: None, issuing: None, journal: None, scheduled: Vec::new() })
    }

    fn is_control_plane(&self) -> bool {
        self.config.control_plane.is_some()
    }

    /// Whether this host is already a worker with this name, and its kubelet's client certificate has expired.
    fn is_locked_out(&self) -> bool {
        let user = format!("system:node:{}", self.context.node.registered_name());
        let expired =
            |own: pki::Certificate| own.spec().common_name == user && own.validity().not_after < jiff::Timestamp::now();
        !self.is_control_plane()
            && node::pods::local_api_server().is_none()
            && node::this_node::kubelet_certificate().is_ok_and(expired)
    }

    /// The cluster, which is discovered on first use.
    async fn found(&mut self) -> Result<Rc<DiscoveredCluster>> {
        if let Some(found) = &self.found {
            return Ok(found.clone());
        }
        let found = discovery::find(&self.context, &self.config.discovery).await?;
        if !self.context.is_dry_run() {
            refuse_another_ca(&self.context, &self.config.ca_cert_path, &found.pins)?;
        }
        if found.stored.extras.virtual_ip.is_some() {
            features::virtual_ip::pin_node_ip(&mut self.context.node);
        }
        Ok(self.found.insert(Rc::new(found)).clone())
    }

    /// With a pin this needs no network, so a finished join can be repeated after its token has expired.
    async fn refuse_another_cluster(&mut self, ca_file: &str) -> Result {
        match &self.config.discovery.method {
            DiscoveryMethod::BootstrapToken(token) if !token.ca_cert_hashes.is_empty() => {
                refuse_another_ca(&self.context, ca_file, &discovery::pins(token)?)
            }
            _ => self.found().await.map(drop),
        }
    }

    fn outcome(&self, result: &'static str, phases: Vec<Timing>) -> Result<Outcome> {
        let ca_cert_hash =
            node::facts::ca_pins(&self.context.file(&self.config.ca_cert_path))?.first().map(ToString::to_string);
        let (node_name, control_plane) = (self.context.node.registered_name(), self.is_control_plane());
        Ok(Outcome { result, node_name, control_plane, ca_cert_hash, phases })
    }
}

/// Fails if the host has a CA that is none of `pins`: it is then a node of another cluster.
fn refuse_another_ca(context: &RunContext, ca_file: &str, pins: &[pki::CaPin]) -> Result {
    let own = node::facts::ca_pins(ca_file)?;
    match (own.first(), pins.first()) {
        (Some(first), Some(theirs)) if !own.iter().any(|pin| pins.contains(pin)) => {
            Err(Failure::new("this host belongs to another cluster; nothing was changed")
                .line(format!("its CA, {ca_file}, has the hash {first}"))
                .line(format!("the CA of the cluster to join has the hash {theirs}"))
                .line(format!(
                    "to move it, run '{} reset' first, which deletes this node's keys and data",
                    context.program
                )))
        }
        _ => Ok(()),
    }
}
