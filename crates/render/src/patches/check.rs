//! Whether Kubernetes can read a patched object. The kubelet passes over a manifest that it cannot, with only a log line.

use config::components::{self, is_quantity};
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment},
    core::v1::Pod,
};
use serde::Deserialize;
use serde_json::Value;

use super::Target;

/// Checks the types of the known fields. The error names the field and never its value.
pub fn readable(target: Target, document: &Value) -> Result<(), String> {
    let pod_spec = match target {
        Target::Pod(_) => decode::<Pod>(document)?.spec,
        Target::CoreDnsDeployment => decode::<Deployment>(document)?.spec.and_then(|spec| spec.template.spec),
        Target::KubeProxyDaemonSet => decode::<DaemonSet>(document)?.spec.and_then(|spec| spec.template.spec),
        Target::KubeletConfiguration => {
            let wrong = components::check(config::Kind::Kubelet, document).into_iter().find(|found| !found.is_unknown);
            return wrong.map_or(Ok(()), |found| Err(format!("{} {}", found.field, found.message)));
        }
    };
    let pod_spec = pod_spec.filter(|spec| !spec.containers.is_empty()).ok_or("it leaves no container")?;
    for container in pod_spec.containers.iter().chain(pod_spec.init_containers.iter().flatten()) {
        let amounts = container.resources.iter().flat_map(|resources| [&resources.limits, &resources.requests]);
        if let Some((resource, _)) = amounts.flatten().flatten().find(|(_, amount)| !is_quantity(&amount.0)) {
            let name = &container.name;
            return Err(format!("the {resource} of container {name:?} is not a quantity such as 500m, 2 or 512Mi"));
        }
    }
    Ok(())
}

fn decode<'a, T: Deserialize<'a>>(document: &'a Value) -> Result<T, String> {
    serde_path_to_error::deserialize(document).map_err(|error| {
        let message = error.inner().to_string();
        match message.rsplit_once(", expected ") {
            Some((_, expected)) => format!("{} must be {expected}", error.path()),
            None => format!("{} is not valid", error.path()),
        }
    })
}
