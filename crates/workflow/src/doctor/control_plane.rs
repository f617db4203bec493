//! This host's components: whether they run, and whether they are what the cluster's configuration says.

use cluster::{Deadline, stored::Stored};
use host::cri::{ContainerState, Runtime};
use node::{Result, manifest::Manifest, pods, probe::Probe, self_hosted::Record, watch::exit_reason};
use render::{
    objects::KUBE_SYSTEM,
    paths,
    pods::{Component, ManifestInputs},
};
use serde_json::Value;

use super::{DoctorContext, Finding, PATIENCE};

pub async fn components(context: &DoctorContext, runtime: &Runtime) -> Result<Vec<Finding>> {
    let checks = Component::ALL.map(|one| component(context, runtime, one));
    futures::future::join_all(checks).await.into_iter().filter_map(Result::transpose).collect()
}

async fn component(context: &DoctorContext, runtime: &Runtime, component: Component) -> Result<Option<Finding>> {
    let path = component.manifest_path();
    let rewrite = match Record::exists(component) {
        true => "kubewright selfhosting status".to_owned(),
        // 'reconfigure' needs an API, and what only these manifests say of the node.
        false if matches!(component, Component::Etcd | Component::ApiServer) => {
            format!("correct {path}, or take it from a snapshot: tar -xOf SNAPSHOT files{path}")
        }
        false => format!("correct {path}, or run 'kubewright reconfigure' to write it again"),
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

pub fn drift(Stored { cluster, .. }: &Stored) -> Result<Vec<Finding>> {
    let (node, mut findings) = (node::inputs::control_plane()?, Vec::new());
    let cluster = &crate::live::etcd::with_present_tag(cluster)?;
    let external_ca = node::facts::has_external_ca(cluster) && node::facts::lost_ca_key(cluster).is_none();
    // A DaemonSet is there to be edited.
    let rendered = Component::ALL.into_iter().filter(|component| !Record::exists(*component));
    for manifest in rendered.filter_map(|component| Manifest::read(component).ok().flatten()) {
        let inputs = ManifestInputs { external_ca, etcd_initial_cluster: manifest.joined_members() };
        let component = manifest.component;
        let differing = differences(&manifest.pod, &render::pods::manifest(component, cluster, &node, &inputs)?);
        if !differing.is_empty() {
            findings.push(Finding::warning(
                format!(
                    "{component} differs from the stored configuration in {}; an upgrade would undo that",
                    differing.join(", ")
                ),
                "kubewright reconfigure, with --config if the configuration is to change instead",
            ));
        }
    }
    Ok(findings)
}

/// What decides how a component behaves. Probes and the like differ between releases of kubeadm.
fn differences(found: &Value, wanted: &Value) -> Vec<String> {
    let traits = |pod: &Value| {
        let container = &pod["spec"]["containers"][0];
        let flag = |word: &str| Some((word.split('=').next()?.to_owned(), Value::from(word)));
        let mount = |mount: &Value| (format!("the mount {}", mount["name"]), mount["mountPath"].clone());
        let mounts = container["volumeMounts"].as_array().into_iter().flatten().map(mount);
        let image = ("its image".to_owned(), container["image"].clone());
        render::pods::words(container).filter_map(flag).chain(mounts).chain([image]).collect::<Vec<_>>()
    };
    let (found, wanted) = (traits(found), traits(wanted));
    let one_sided = found.iter().chain(&wanted).filter(|it| !found.contains(it) || !wanted.contains(it));
    one_sided.map(|(name, _)| name.clone()).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_difference_is_named_without_its_value() {
        let pod = |image, command: &[&str]| json!({"spec": {"containers": [{"image": image, "command": command}]}});
        let (found, wanted) =
            (pod("a:1", &["x", "--b=1", "--a=1", "--c=1"]), pod("a:2", &["x", "--a=1", "--b=2", "--d"]));
        assert_eq!(super::differences(&found, &wanted), ["--b", "--c", "--d", "its image"]);
    }
}
