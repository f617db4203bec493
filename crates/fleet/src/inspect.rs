//! `fleet status`, `fleet doctor` and `fleet kubeconfig`, which change nothing.

use config::{Role, Version};
use node::{Failure, Result};
use serde::Serialize;
use serde_json::Value;

use crate::{
    Console, Spec,
    hosts::{AT_ONCE, Access, Hosts, Transport, each, label},
    plan::{Facts, Plan, node_of, other_clusters},
    programs::Programs,
    protocol::{NodeState, Request},
};

/// The result of `fleet status`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// The file's hosts, and then the Nodes that it does not list.
    pub hosts: Vec<HostStatus>,
    /// Whether every host answers, and `fleet apply` would do nothing.
    pub up_to_date: bool,
    /// Why the cluster cannot be asked, or the file cannot be applied.
    pub problem: Option<String>,
}

/// One host, or one Node.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HostStatus {
    /// Its address in the file.
    pub address: Option<String>,
    /// Its Node's name.
    pub name: Option<String>,
    /// What it is, or is to be.
    pub role: Role,
    /// `Ready`, `NotReady`, `NotJoined` or `Unknown`.
    pub state: &'static str,
    /// Whether its Node takes no new pods.
    pub cordoned: bool,
    /// The version that its Node reports.
    pub kubelet_version: Option<Version>,
    /// The version of its API server.
    pub control_plane_version: Option<Version>,
    /// Why it cannot be reached.
    pub error: Option<String>,
}

/// One host's part in the result of `fleet doctor`.
#[derive(Serialize)]
pub struct HostDiagnosis {
    /// Its address in the file.
    pub host: String,
    /// What `doctor -o json` gives there, or null.
    pub diagnosis: Value,
    /// Why there is none.
    pub error: Option<String>,
}

/// Looks at every host. It works with the API down too.
pub async fn status(spec: &Spec, transport: &impl Transport, console: &dyn Console) -> Result<Status> {
    let hosts = &Hosts::open(spec, &spec.fleet.hosts, transport, console, Access::Look).await?;
    let survey =
        hosts.survey(Request::Survey { documents: spec.cluster_documents(), manifests: spec.manifests.clone() }).await;
    let cluster = survey.as_ref().ok().and_then(Option::as_ref).map(|(_, cluster)| cluster);
    let facts = Facts { spec, hosts, cluster, programs: &Programs::of(spec) };
    let plan = survey.as_ref().map_err(Clone::clone).and_then(|_| Plan::new(&facts));

    let row = |address, name: Option<&str>, role| {
        let node: Option<&NodeState> = name.and_then(|name| cluster?.nodes.get(name));
        HostStatus {
            address,
            name: name.map(str::to_owned),
            role,
            state: node.map_or("Unknown", |node| if node.ready { "Ready" } else { "NotReady" }),
            cordoned: node.is_some_and(|node| node.cordoned),
            kubelet_version: node.and_then(|node| node.kubelet.clone()),
            control_plane_version: None,
            error: None,
        }
    };
    let reached = hosts.reached.iter().map(|host| {
        match (host.member(), row(Some(host.label()), Some(host.name()), host.spec.role)) {
            (Some(node), row) => HostStatus { control_plane_version: node.version.clone(), ..row },
            (None, row) => HostStatus { state: "NotJoined", ..row },
        }
    });
    let missing = hosts.missing.iter().map(|(host, why)| {
        let name = cluster.and_then(|cluster| node_of(host, cluster)).map(String::as_str);
        HostStatus { error: Some(why.to_string()), ..row(Some(label(host)), name, host.role) }
    });
    let role = |node: &NodeState| if node.control_plane { Role::ControlPlane } else { Role::Worker };
    let unlisted = facts.unlisted().map(|(name, node)| row(None, Some(name), role(node)));
    Ok(Status {
        hosts: reached.chain(missing).chain(unlisted).collect(),
        up_to_date: hosts.missing.is_empty() && plan.as_ref().is_ok_and(|plan| plan.steps.is_empty()),
        problem: plan.err().map(|failure| failure.to_string()),
    })
}

/// Runs `doctor` on every host, or with `audits` its audit.
pub async fn doctor(
    spec: &Spec,
    audits: bool,
    transport: &impl Transport,
    console: &dyn Console,
) -> Result<Vec<HostDiagnosis>> {
    let hosts = Hosts::open(spec, &spec.fleet.hosts, transport, console, Access::Look).await?;
    let request = || if audits { Request::Audit } else { Request::Doctor };
    let answers = each(&hosts.reached, AT_ONCE, async |host| (host.label(), host.get(request()).await)).await;
    let missing = hosts.missing.iter().map(|(host, why)| (label(host), Err(why.clone())));
    let entry = |(host, answer): (String, Result<Value>)| HostDiagnosis {
        host,
        error: answer.as_ref().err().map(ToString::to_string),
        diagnosis: answer.unwrap_or_default(),
    };
    Ok(answers.into_iter().chain(missing).map(entry).collect())
}

/// The text of `admin.conf` on the first control plane that answers.
pub async fn kubeconfig(spec: &Spec, transport: &impl Transport, console: &dyn Console) -> Result<String> {
    let listed = spec.fleet.hosts.iter().filter(|host| host.is_control_plane());
    let hosts = Hosts::open(spec, listed, transport, console, Access::Look).await?;
    let strangers = other_clusters(&hosts);
    match hosts.control_planes().next() {
        Some((_, host)) if strangers.is_empty() => host.get(Request::Kubeconfig).await.map_err(|it| host.blame(it)),
        Some(_) => Err(Failure::new("the control planes disagree about their cluster").lines(strangers)),
        None => Err(Failure::new("no host that answers is a control plane").lines(hosts.failures())),
    }
}
