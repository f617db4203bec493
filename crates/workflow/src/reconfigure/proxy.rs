//! kube-proxy's ConfigMap, which holds its configuration and its kubeconfig.

use cluster::stored::Stored;
use config::{Kind, yaml};
use node::Result;
use render::objects;
use serde_json::{Value, json};

use crate::{
    difference::{self, Difference},
    live::{
        Live,
        rollout::{ProxyConfig, Rollouts},
    },
};

const CONFIG: &str = "config.conf";
const KUBECONFIG: &str = "kubeconfig.conf";

/// What has to change in the ConfigMap.
#[derive(Default)]
pub struct Update {
    config: Option<ProxyConfig>,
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
        let Some(stored) = live.api.get(&ProxyConfig::config_map()).await? else {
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
        let changes = [(CONFIG, !update.differences.is_empty()), (KUBECONFIG, new_server)];
        let keys = Vec::from_iter(changes.into_iter().filter_map(|(key, changes)| changes.then_some(key)));
        Ok(Self { config: ProxyConfig::new(&keys, &stored["data"], data), ..update })
    }

    pub fn is_empty(&self) -> bool {
        self.config.is_none()
    }

    /// Stores the entries, and waits until every pod has them.
    pub async fn carry_out(&self, live: &Live) -> Result {
        let (Some(config), mut rollouts) = (self.config.clone(), Rollouts::default()) else { return Ok(()) };
        live.context.say("[reconfigure] Storing kube-proxy's configuration, and restarting it on every node");
        rollouts.update_proxy_config(live, config).await?;
        rollouts.check(live).await
    }
}
