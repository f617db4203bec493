//! The support archive. It takes files by name, never a key or a kubeconfig, and redacts all that it takes.

use std::path::Path;

use cluster::ObjectRef;
use config::yaml;
use features::snapshot::tarball::Tarball;
use host::{cri::Runtime, files, systemd};
use jiff::Timestamp;
use node::{Result, manifest::Manifest};
use render::{objects::KUBE_SYSTEM, paths, pods::Component};
use serde_json::{Value, json};

use super::{Diagnosis, DoctorContext, redact, services};

const LINES: usize = 2000;

pub async fn write(path: &Path, context: &DoctorContext, runtime: Option<&Runtime>, diagnosis: &Diagnosis) -> Result {
    let mut archive = Tarball::create(path)?;
    // Record read errors in the archive: an unreadable file is often the problem itself.
    let mut add = |name: &str, content: Result<String>| {
        let text = content.unwrap_or_else(|failure| format!("could not be read: {failure}"));
        archive.add(&format!("doctor/{name}"), files::PRIVATE, redact::text(&text).as_bytes())
    };
    add("diagnosis.json", serde_json::to_string_pretty(diagnosis).map_err(Into::into))?;
    add(
        "kubelet/config.yaml",
        node::kubelet::config().map(|mut config| {
            config.as_object_mut().map(|fields| fields.remove("staticPodURLHeader"));
            yaml::to_string(&config)
        }),
    )?;
    let flags = files::read(paths::KUBELET_FLAGS_ENV).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    add("kubelet/kubeadm-flags.env", flags.map_err(Into::into))?;
    for component in Component::ALL {
        let Some(manifest) = Manifest::read(component).transpose() else { continue };
        add(
            &format!("manifests/{component}.yaml"),
            manifest.map(|Manifest { mut pod, .. }| {
                redact::environment(&mut pod);
                yaml::to_string(&pod)
            }),
        )?;
    }
    for unit in services::SERVICES
        .map(|(name, _)| name)
        .into_iter()
        .chain([node::kubelet::UNIT, services::runtime_unit(context)])
    {
        add(&format!("journal/{unit}.log"), lines(systemd::journal(unit, Timestamp::UNIX_EPOCH, LINES)))?;
    }
    if let Some(runtime) = runtime {
        for container in runtime.containers().await.unwrap_or_default() {
            // Collect only control plane logs: other pods' logs may hold users' data.
            if container.pod.namespace == KUBE_SYSTEM && Component::ALL.iter().any(|it| it.name() == container.name) {
                let name = format!("containers/{}-{}.log", container.name, container.created_at.as_millisecond());
                add(&name, lines(container.log_tail(LINES)))?;
            }
        }
    }
    if let (Ok(api), true) = (&context.api, context.is_control_plane) {
        let summary =
            |node: &Value| json!({"name": node["metadata"]["name"], "spec": node["spec"], "status": node["status"]});
        let nodes = api
            .list(&ObjectRef::node(""), &[])
            .await
            .map(|nodes| yaml::to_string(&nodes.iter().map(summary).collect()));
        add("nodes.yaml", nodes.map_err(Into::into))?;
    }
    archive.commit()
}

fn lines(read: host::Result<Vec<String>>) -> Result<String> {
    Ok(read?.join("\n") + "\n")
}
