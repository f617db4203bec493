//! The rules of a `Fleet` that span several fields, and what it asks of the documents beside it.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Draft, HostFacts};
use crate::{Documents, Fleet, Kind, Problems, Role, Version, checks, path};

impl Documents {
    /// Resolves the `Fleet`, and checks every document that `fleet` sends to hosts.
    pub fn fleet(&self) -> Result<Fleet, Problems> {
        self.require(&[Kind::Fleet])?;
        let mut problems = Problems::default();
        let fleet = problems.keep(resolve(Draft::new(self, Kind::Fleet)));
        let host = HostFacts { hostname: "host".to_owned(), ..HostFacts::default() }.with_any_address();

        let version = self.get(Kind::Cluster, "kubernetesVersion").and_then(Value::as_str);
        if version.is_some_and(|version| version.parse::<Version>().is_err()) {
            let message = "a fleet needs a full version such as v1.34.3, or none to keep the cluster's";
            problems.add(self.problem(Kind::Cluster, "kubernetesVersion", message.to_owned()));
        } else if self.has(Kind::Init) || self.has(Kind::Cluster) {
            problems.keep(self.init(&host));
        }
        if self.has(Kind::Join) {
            let mut completed = self.clone();
            completed.set(Kind::Join, "discovery", json!({"file": {"kubeConfigPath": "/"}}), "");
            problems.keep(completed.join(&host));
        }
        if self.has(Kind::Upgrade) {
            problems.keep(self.upgrade());
        }
        problems.keep(self.extras());
        for (kind, field, instead) in [
            (Kind::Init, "nodeRegistration.name", "name"),
            (Kind::Join, "nodeRegistration.name", "name"),
            (Kind::Init, "localAPIEndpoint.advertiseAddress", "nodeIP"),
            (Kind::Join, "controlPlane.localAPIEndpoint.advertiseAddress", "nodeIP"),
        ] {
            if self.get(kind, field).is_some_and(|value| value != "0.0.0.0" && value != "::") {
                problems.add(self.problem(kind, field, format!("would apply to every host; give each its {instead}")));
            }
        }
        // A misspelt field would silently take a setting away from a running cluster.
        self.warnings().into_iter().filter(|warning| warning.strict).for_each(|it| problems.add(it.problem));
        match fleet {
            Some(fleet) => problems.check().map(|()| fleet),
            None => Err(problems),
        }
    }
}

fn resolve(mut draft: Draft<'_>) -> Result<Fleet, Problems> {
    if let Some(count) = draft.get("rollout.maxUnavailable").filter(|value| value.is_number()) {
        draft.set("rollout.maxUnavailable", count.to_string());
    }
    draft.settle();
    let hosts = draft.list("hosts").to_vec();
    let mut first_use = BTreeMap::new();
    for (index, host) in hosts.iter().enumerate() {
        // Hosts behind one address differ in their ports.
        for (field, detail) in [("address", &host["ssh"]["port"]), ("name", &Value::Null), ("nodeIP", &Value::Null)] {
            let Some(text) = host[field].as_str() else { continue };
            let first = *first_use.entry((field, text.to_lowercase(), detail.as_u64())).or_insert(index);
            if first != index {
                draft.refuse(&format!("hosts[{index}].{field}"), format!("hosts[{first}] has it too"));
            }
        }
        let taints = host["taints"].as_array().into_iter().flatten().filter_map(|taint| taint["key"].as_str());
        let labels = host["labels"].as_object().into_iter().flatten().map(|(key, _)| ("labels", key.as_str()));
        for (field, key) in labels.chain(taints.map(|key| ("taints", key))) {
            if let Err(message) = checks::label_key(key) {
                draft.refuse(&path::child(&format!("hosts[{index}]"), field), message);
            }
        }
    }
    if hosts.iter().all(|host| host["role"] == Role::Worker.as_str()) {
        draft.refuse("hosts", "needs a host with the role control-plane");
    }
    draft.finish("")
}
