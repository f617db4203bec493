//! This host's components: whether they run and are ready.

use cluster::Deadline;
use host::cri::{ContainerState, Runtime};
use node::{Result, manifest::Manifest, pods, probe::Probe, self_hosted::Record, watch::exit_reason};
use render::{objects::KUBE_SYSTEM, paths, pods::Component};

use super::{DoctorContext, Finding, PATIENCE};

pub async fn components(context: &DoctorContext, runtime: &Runtime) -> Result<Vec<Finding>> {
    let checks = Component::ALL.map(|one| component(context, runtime, one));
    futures::future::join_all(checks).await.into_iter().filter_map(Result::transpose).collect()
}

async fn component(context: &DoctorContext, runtime: &Runtime, component: Component) -> Result<Option<Finding>> {
    let path = component.manifest_path();
    let rewrite = match Record::exists(component) {
        true => "kubewright selfhosting status".to_owned(),
        // Do not suggest 'reconfigure': it needs a working API, and reads node settings from these manifests.
        false if matches!(component, Component::Etcd | Component::ApiServer) => {
            format!("correct {path}, or take it from a snapshot: tar -xOf SNAPSHOT files{path}")
        }
        false => format!("correct {path}, or run 'kubewright reconfigure --discard-edits' to write it again"),
    };
    let manifest = match Manifest::read(component) {
        Ok(Some(manifest)) => manifest,
        Ok(None) if component == Component::Etcd && !expects_etcd(context) => return Ok(None),
        Ok(None) => return Ok(Some(Finding::failure(format!("{component} has no manifest at {path}"), rewrite))),
        Err(failure) => return Ok(Some(Finding::failure(failure.to_string(), rewrite))),
    };
    let mut containers = runtime.containers().await?;
    containers.retain(|found| found.pod.namespace == KUBE_SYSTEM && found.name == component.name());
    let Some(running) = containers.iter().find(|found| found.state == ContainerState::Running) else {
        return Ok(Some(match containers.iter().find_map(exit_reason) {
            Some(words) => Finding::failure(format!("{component} has exited; its log ends: {words}"), rewrite),
            None => Finding::failure(
                format!("{component} has no container"),
                format!("journalctl -u kubelet -g {component}"),
            ),
        }));
    };
    // A broken admin.conf is a finding of its own.
    let Ok(api) = pods::local_client(paths::ADMIN_CONF).await else { return Ok(None) };
    let Some(probe) = Probe::of(&manifest, &api).await? else { return Ok(None) };
    let Err(error) = Deadline::after(PATIENCE).retry(async || probe.ask().await, |_| true).await else {
        let stands_in = Record::exists(component) && running.pod.is_static();
        return Ok(stands_in.then(|| Finding::warning(format!("a checkpoint stands in for {component}"), rewrite)));
    };
    let said = error.to_string();
    let failed: Vec<_> = said.lines().filter(|line| line.contains("[-]")).collect();
    let why = if failed.is_empty() { said.clone() } else { failed.join(", ") };
    let words = exit_reason(running).map(|words| format!("; its log says: {words}")).unwrap_or_default();
    Ok(Some(Finding::failure(
        format!("{component} is not ready: {why}{words}"),
        format!("tail {}", running.log_path.display()),
    )))
}

fn expects_etcd(context: &DoctorContext) -> bool {
    context.stored.as_ref().is_some_and(|stored| stored.cluster.etcd.local().is_some())
}
