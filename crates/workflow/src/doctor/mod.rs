//! `doctor`: what is wrong with this node and its cluster, and what would repair it.
//!
//! It changes nothing and takes no lock. A check that needs the runtime or the API is skipped where that is down.

mod addresses;
mod bundle;
mod certificates;
mod cis;
mod control_plane;
mod drift;
mod etcd;
mod nodes;
mod pods;
mod redact;
mod services;
mod state;

use std::{path::Path, time::Duration};

use cluster::{Api, stored::Stored};
use host::{cri::Runtime, files};
use node::{Failure, Report, Result, manifest::Manifest};
use render::{Node, paths, pods::Component};
use serde::Serialize;

pub use self::cis::audit as audit_cis;
use crate::status::Survey;

/// How long a component that is starting may fail its health check. Each try has the kubelet's own limit.
const PATIENCE: Duration = Duration::from_secs(5);

/// The result of `doctor`, as `-o json` gives it.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Diagnosis {
    /// This node's name.
    pub node_name: String,
    /// Whether no finding is a failure.
    pub healthy: bool,
    /// What is wrong, causes ahead of their effects.
    pub findings: Vec<Finding>,
    /// The checks that found nothing.
    pub passed: Vec<&'static str>,
    /// The checks that could not be made, for a reason that is among the findings.
    pub skipped: Vec<&'static str>,
    /// On a control plane, who holds the virtual IP: a Node's name, or else a hardware address.
    #[serde(rename = "virtualIPHolder", skip_serializing_if = "Option::is_none")]
    pub virtual_ip_holder: Option<String>,
}

/// One thing that is wrong.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// The check that found it.
    pub check: &'static str,
    /// How bad it is.
    pub severity: Severity,
    /// What is wrong, and why.
    pub cause: String,
    /// What to run.
    pub fix: String,
}

/// How bad a finding is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// It works, but not as it should, or not for long.
    Warning,
    /// Something does not work.
    Failure,
}

/// What the checks share.
struct DoctorContext {
    node: Node,
    is_control_plane: bool,
    /// The administrator's client on a control plane, and the kubelet's elsewhere.
    api: Result<Api>,
    /// Whether `api` is the super-admin's, because `admin.conf` has no RBAC.
    is_super_admin: bool,
    stored: Option<Stored>,
}

/// Runs every check. With `bundle`, also writes a support archive there.
pub async fn run(bundle: Option<&Path>, report: &dyn Report) -> Result<Diagnosis> {
    let context = &DoctorContext::admit().await?;
    let runtime = Runtime::connect(&context.node.cri_socket).await;
    let status = match &runtime {
        Ok(runtime) => runtime.status().await.map_err(|error| error.to_string()),
        Err(error) => Err(error.to_string()),
    };
    let (runtime, api) = (runtime.as_ref().ok().filter(|_| status.is_ok()), context.api.as_ref().ok());

    let mut diagnosis = Diagnosis { node_name: context.node.registered_name(), ..Diagnosis::default() };
    let mut note = |check, findings| diagnosis.note(check, findings);
    note("address", Some(addresses::own()));
    note("runtime", Some(Ok(services::runtime(context, &status))));
    note("kubelet", Some(services::kubelet(context).await));
    note("cgroup-driver", status.as_ref().ok().map(services::cgroup_driver));
    note("pod-network", status.as_ref().ok().map(|status| Ok(services::pod_network(status))));
    note("services", Some(services::services()));
    note("records", Some(state::records()));
    note("certificates", Some(certificates::on_disk(context)));
    if context.is_control_plane {
        note("certificates-in-use", given(runtime, async |_| certificates::in_use(context).await).await);
        note("components", given(runtime, async |runtime| control_plane::components(context, runtime).await).await);
        note("etcd", Some(etcd::check().await));
        note("agent", Some(state::agent_jobs().await));
        note("snapshots", Some(state::newest_snapshot()));
    }
    let survey = Survey::through(api, report).await;
    note("files", survey.as_ref().ok().map(|survey| Ok(drift::files(survey))));
    note("drift", Some(survey.map(|survey| drift::drift(&survey))));
    note("api", Some(Ok(services::api(context).await)));
    note("rotation", given(api, state::rotation).await);
    note("requests", given(api, nodes::requests).await);
    note("nodes", given(api, async |api| nodes::readiness(context, api).await).await);
    if context.is_control_plane {
        note("control-planes", given(api, async |api| pods::other_control_planes(context, api).await).await);
        note("dns", given(api, async |api| pods::dns_service(context, api).await).await);
    }
    note("versions", given(api, async |api| nodes::versions(context, api).await).await);
    note("clocks", given(api, async |api| nodes::clocks(context, api).await).await);

    if let Some(holder) = addresses::virtual_ip_holder(context).await {
        diagnosis.virtual_ip_holder = holder.as_ref().ok().cloned();
        diagnosis.note("virtual-ip", Some(Ok(Vec::from_iter(holder.err()))));
    }
    diagnosis.healthy = diagnosis.findings.iter().all(|finding| finding.severity == Severity::Warning);
    if let Some(path) = bundle {
        bundle::write(path, context, runtime, &diagnosis).await?;
    }
    Ok(diagnosis)
}

async fn given<N, T>(need: Option<N>, check: impl AsyncFnOnce(N) -> T) -> Option<T> {
    Some(check(need?).await)
}

impl DoctorContext {
    async fn admit() -> Result<Self> {
        let is_control_plane = Component::ALL.into_iter().any(|one| !matches!(Manifest::read(one), Ok(None)));
        if let Err(error) = files::read_optional(paths::KUBELET_CONF) {
            return Err(Failure::from(error).line("run the command as root"));
        }
        if !is_control_plane && !files::exists(paths::KUBELET_CONFIG)? {
            let left = crate::reset::leftovers().unwrap_or_default();
            let fix = "'kubewright reset --delete-backups' deletes these, even if they are that cluster's last copy";
            return Err(Failure::new(format!("this host is no node: there is no {}", paths::KUBELET_CONFIG))
                .lines(state::records()?.into_iter().map(|finding| format!("{}: {}", finding.cause, finding.fix)))
                .lines(left.iter().map(|path| format!("{} is left from an earlier cluster", path.display())))
                .lines((!left.is_empty()).then_some(fix)));
        }
        let node = node::this_node::read().unwrap_or_else(|_| {
            let socket = host::cri::detect_endpoint().unwrap_or_else(|_| host::cri::DEFAULT_ENDPOINT.to_owned());
            node::this_node::named(&host::net::hostname(), &socket)
        });
        let connect = async |kubeconfig| {
            let api = node::admin::connect(kubeconfig, Duration::ZERO).await?;
            // Read the Node, not /version, which an API server answers even when etcd is down.
            Ok::<_, Failure>(api.get(&cluster::ObjectRef::node(&node.registered_name())).await.map(|_| api))
        };
        let mut answer = connect(if is_control_plane { paths::ADMIN_CONF } else { paths::KUBELET_CONF }).await;
        let is_forbidden = matches!(&answer, Ok(Err(error)) if error.status() == Some(403));
        let is_super_admin = is_control_plane && is_forbidden && files::exists(paths::SUPER_ADMIN_CONF)?;
        if is_super_admin {
            answer = connect(paths::SUPER_ADMIN_CONF).await;
        }
        let api = answer.and_then(|answer| Ok(answer?));
        let stored = features::snapshot::configuration(api.as_ref().ok()).await.ok();
        Ok(Self { node, is_control_plane, api, is_super_admin, stored })
    }
}

impl Diagnosis {
    fn note(&mut self, check: &'static str, findings: Option<Result<Vec<Finding>>>) {
        let unchecked =
            |failure| vec![Finding::warning(format!("could not check: {failure}"), "kubewright doctor --v=5")];
        match findings.map(|findings| findings.unwrap_or_else(unchecked)) {
            None => self.skipped.push(check),
            Some(findings) if findings.is_empty() => self.passed.push(check),
            Some(findings) => self.findings.extend(findings.into_iter().map(|finding| Finding { check, ..finding })),
        }
    }
}

impl Finding {
    fn failure(cause: impl AsRef<str>, fix: impl Into<String>) -> Self {
        // A cause may quote a log.
        Self { check: "", severity: Severity::Failure, cause: redact::text(cause.as_ref()), fix: fix.into() }
    }

    fn warning(cause: impl AsRef<str>, fix: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::failure(cause, fix) }
    }
}
