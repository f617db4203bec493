//! What the four static pods have in common.

use std::collections::BTreeMap;

use config::{Arg, Duration, EnvVar, Release};
use serde_json::{Value, json};

use super::{Component, volumes::Volumes};
use crate::{flags, patches::tidy::respell_quantity};

const PROBE_PORT: &str = "probe-port";
const SLOW_PERIOD_SECONDS: u32 = 10;

/// What sets one static pod apart.
pub struct Pod {
    pub image: String,
    pub args: Vec<Arg>,
    pub env: Vec<Value>,
    pub annotation: Option<(&'static str, String)>,
    pub requests: Value,
    pub probes: Probes,
    pub volumes: Volumes,
}

pub struct Probes {
    /// Empty for the pod's own address.
    pub host: String,
    pub port: u16,
    pub scheme: &'static str,
    pub liveness: &'static str,
    pub readiness: Option<&'static str>,
    pub startup: &'static str,
}

impl Pod {
    pub fn into_value(self, component: Component, release: &Release, start_timeout: Duration) -> Value {
        let name = component.name();
        let command: Vec<String> = [name.to_owned()].into_iter().chain(self.args.iter().map(flags::word)).collect();
        let start_attempts = start_timeout.as_std().as_secs_f64() / f64::from(SLOW_PERIOD_SECONDS);
        let slow_probe = |path, failures: i32| {
            json!({
                "httpGet": self.probes.http_get(path, release),
                "initialDelaySeconds": 10,
                "periodSeconds": SLOW_PERIOD_SECONDS,
                "timeoutSeconds": 15,
                "failureThreshold": failures,
            })
        };
        let mut container = json!({
            "name": name,
            "image": self.image,
            "imagePullPolicy": "IfNotPresent",
            "command": command,
            "resources": {"requests": self.requests},
            "livenessProbe": slow_probe(self.probes.liveness, 8),
            "startupProbe": slow_probe(self.probes.startup, start_attempts.ceil().max(1.0) as i32),
            "volumeMounts": self.volumes.mounts(component),
        });
        if let Some(path) = self.probes.readiness {
            container["readinessProbe"] = json!({
                "httpGet": self.probes.http_get(path, release),
                "periodSeconds": 1,
                "timeoutSeconds": 15,
                "failureThreshold": 3,
            });
        }
        if release.names_probe_ports {
            container["ports"] = json!([{"name": PROBE_PORT, "containerPort": self.probes.port, "protocol": "TCP"}]);
        }
        if !self.env.is_empty() {
            container["env"] = self.env.into();
        }

        let mut metadata =
            json!({"name": name, "namespace": "kube-system", "labels": {"component": name, "tier": "control-plane"}});
        if let Some((key, value)) = self.annotation {
            metadata["annotations"] = json!({key: value});
        }
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": metadata,
            "spec": {
                "containers": [container],
                "hostNetwork": true,
                "priority": 2_000_001_000,
                "priorityClassName": "system-node-critical",
                "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
                "volumes": self.volumes.host_paths(),
            },
            "status": {},
        })
    }
}

impl Probes {
    fn http_get(&self, path: &str, release: &Release) -> Value {
        let port = if release.names_probe_ports { json!(PROBE_PORT) } else { json!(self.port) };
        let mut action = json!({"path": path, "port": port, "scheme": self.scheme});
        if !self.host.is_empty() {
            action["host"] = json!(self.host);
        }
        action
    }
}

/// The inherited variables under the extra ones, sorted by name. Of two with one name the last wins.
pub fn environment(inherited: &BTreeMap<String, String>, extra: &[EnvVar]) -> Vec<Value> {
    let inherited = inherited.iter().map(|(name, value)| (name, json!({"name": name, "value": value})));
    let extra = extra.iter().map(|variable| {
        let mut value = json!(variable);
        value.pointer_mut("/valueFrom/resourceFieldRef/divisor").into_iter().for_each(respell_quantity);
        (&variable.name, value)
    });
    inherited.chain(extra).collect::<BTreeMap<_, _>>().into_values().collect()
}
