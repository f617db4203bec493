//! kube-proxy's ConfigMap, which holds its configuration and its kubeconfig.

use cluster::{ObjectRef, stored::Stored};
use config::{Kind, yaml};
use node::Result;
use render::objects::{self, KUBE_SYSTEM};
use serde_json::{Value, json};

use crate::{
    difference::{self, Difference},
    live::{Live, rollout::Rollouts},
};

const NAME: &str = "kube-proxy";
const CONFIG: &str = "config.conf";
const RESTARTED_AT: &str = "/spec/template/metadata/annotations/kubectl.kubernetes.io~1restartedAt";
const KUBECONFIG: &str = "kubeconfig.conf";

/// The entries of the ConfigMap that have to change.
#[derive(Default)]
pub struct Update {
    entries: serde_json::Map<String, Value>,
    /// What those entries hold now.
    replaced: serde_json::Map<String, Value>,
    pub differences: Vec<Difference>,
}

impl Update {
    pub async fn new(live: &Live, wanted: &Stored) -> Result<Self> {
        let (node, document) = (&live.context.node, live.context.documents.get(Kind::KubeProxy, ""));
        let leaves_balancer = live.stored.extras.balancer.kube_proxy && !wanted.extras.balancer.kube_proxy;
        let moves = wanted.cluster.control_plane_endpoint != live.stored.cluster.control_plane_endpoint;
        let new_server = leaves_balancer || moves && !wanted.extras.balancer.kube_proxy;
        let mut update = Self::default();
        if document.is_none() && !new_server || wanted.cluster.proxy.disabled {
            return Ok(update);
        }
        let Some(stored) = live.api.get(&ObjectRef::system("ConfigMap", NAME)).await? else {
            live.context
                .report
                .warn("warning: this cluster has no kube-proxy ConfigMap, so kube-proxy is not configured");
            return Ok(update);
        };
        let config = render::kube_proxy::cluster_config(&wanted.cluster, node, document)?;
        config.warnings.iter().for_each(|warning| live.context.report.warn(&format!("warning: {warning}")));
        let rendered = objects::kube_proxy(&wanted.cluster, node, &config)?;
        let data = rendered.iter().find_map(|object| object.get("data")).unwrap_or(&Value::Null);
        if document.is_some() {
            let old =
                yaml::from_slice(stored["data"][CONFIG].as_str().unwrap_or_default().as_bytes()).unwrap_or_default();
            let named = |document: &Value| json!({Kind::KubeProxy.as_str(): document});
            update.differences = difference::between(&named(&old), &named(&config.document));
        }
        for (key, changes) in [(CONFIG, !update.differences.is_empty()), (KUBECONFIG, new_server)] {
            update.entries.extend(changes.then(|| (key.to_owned(), data[key].clone())));
            update.replaced.extend(changes.then(|| (key.to_owned(), stored["data"][key].clone())));
        }
        Ok(update)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Stores the entries, and has the pods replaced one by one.
    pub async fn carry_out(&self, live: &Live) -> Result {
        if self.is_empty() {
            return Ok(());
        }
        let (daemon_set, mut rollouts) =
            (ObjectRef::new("apps/v1", "DaemonSet", Some(KUBE_SYSTEM), NAME), Rollouts::default());
        if let Some(before) = live.api.get(&daemon_set).await? {
            rollouts.expect(live, before).await?;
        }
        live.context.say("[reconfigure] Storing kube-proxy's configuration, and restarting it on every node");
        let mark = json!({"annotations": {"kubectl.kubernetes.io/restartedAt": jiff::Timestamp::now()}});
        let (config_map, mut is_expected) = (ObjectRef::system("ConfigMap", NAME), true);
        let store = |object: &mut Value| {
            is_expected = self.was_planned_from(&object["data"]);
            if is_expected {
                json_patch::merge(object, &json!({"data": self.entries}));
            }
        };
        live.api.edit(&config_map, store).await?;
        if !is_expected {
            return Err(cluster::Error::ChangedMeanwhile(config_map).into());
        }
        let restart = json!({"spec": {"template": {"metadata": mark}}});
        live.api.edit(&daemon_set, |object| json_patch::merge(object, &restart)).await?;
        let checked = rollouts.check(live).await;
        if checked.is_err() {
            let put_back = |object: &mut Value| json_patch::merge(object, &json!({"data": self.replaced}));
            live.api.edit(&config_map, put_back).await?;
            // Unless the DaemonSet was put back too, the pods that have been replaced still have the new configuration.
            let restart_again = |object: &mut Value| match object.pointer_mut(RESTARTED_AT) {
                Some(at) if Some(&*at) == restart.pointer(RESTARTED_AT) => *at = json!(jiff::Timestamp::now()),
                _ => {}
            };
            live.api.edit(&daemon_set, restart_again).await?;
        }
        checked.map_err(|failure| failure.line("kube-proxy's ConfigMap was put back"))
    }

    /// Whether nobody else has changed the entries since they were read.
    fn was_planned_from(&self, data: &Value) -> bool {
        self.replaced.iter().all(|(key, old)| data[key] == *old || self.entries.get(key) == Some(&data[key]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_that_another_run_has_changed_is_not_overwritten() {
        let entry = |text: &str| serde_json::Map::from_iter([(CONFIG.to_owned(), text.into())]);
        let update = Update { entries: entry("new"), replaced: entry("old"), ..Update::default() };
        assert_eq!(
            ["old", "new", "theirs"].map(|text| update.was_planned_from(&entry(text).into())),
            [true, true, false]
        );
    }
}
