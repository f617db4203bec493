//! Whether Kubernetes can read a patched object. The kubelet passes over a manifest that it cannot, with only a log line.

use k8s_openapi::api::{apps::v1::Deployment, core::v1::Pod};
use serde::Deserialize;
use serde_json::Value;

use super::Target;

/// Checks the types of the known fields. The error names the field and never its value.
pub fn readable(target: Target, document: &Value) -> Result<(), String> {
    let pod_spec = match target {
        Target::Pod(_) => decode::<Pod>(document)?.spec,
        Target::CoreDnsDeployment => decode::<Deployment>(document)?.spec.and_then(|spec| spec.template.spec),
        // The kubelet exits on a bad one and says why.
        Target::KubeletConfiguration => return Ok(()),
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

fn is_quantity(text: &str) -> bool {
    const SUFFIXES: [&str; 16] = ["", "n", "u", "m", "k", "M", "G", "T", "P", "E", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    let is_number = |number: &str| number.parse().is_ok_and(f64::is_finite);
    SUFFIXES.iter().any(|suffix| text.strip_suffix(suffix).is_some_and(is_number))
}
