//! Where a static pod says that it is ready.

use serde_json::Value;

use super::Component;

/// The URL that the component's own probe asks: its readiness probe's, or else its startup or liveness probe's.
///
/// `None` where a patch has left it no HTTP probe. An absent or unspecified host means loopback, as the pod is on the
/// host's network.
pub fn readiness_url(component: Component, manifest: &Value) -> Option<String> {
    let containers = manifest.pointer("/spec/containers")?.as_array()?;
    let container = containers.iter().find(|container| container["name"] == component.name()).or(containers.first())?;
    let probe = ["readinessProbe", "startupProbe", "livenessProbe"]
        .iter()
        .find_map(|probe| container.get(probe)?.get("httpGet"))?;

    let port = match &probe["port"] {
        Value::String(name) => {
            container["ports"].as_array()?.iter().find(|port| port["name"] == *name)?["containerPort"].as_u64()?
        }
        number => number.as_u64()?,
    };
    let host = dialable(probe["host"].as_str().unwrap_or_default());
    let scheme = if probe["scheme"] == "HTTPS" { "https" } else { "http" };
    let path = probe["path"].as_str().unwrap_or_default().trim_start_matches('/');
    Some(format!("{scheme}://{host}:{port}/{path}"))
}

/// The host part of a URL that reaches a listener on `host` from the same machine.
pub(crate) fn dialable(host: &str) -> String {
    match host {
        "" | "0.0.0.0" => "127.0.0.1".into(),
        "::" => "[::1]".into(),
        _ if host.contains(':') => format!("[{host}]"),
        _ => host.to_owned(),
    }
}
