//! Bringing CoreDNS and kube-proxy to a configuration. Neither is installed where it is not.

use cluster::ObjectRef;
use config::{ClusterConfiguration, yaml};
use node::Result;
use render::{objects, patches::Target};
use serde_json::Value;

use super::{
    Live,
    rollout::{ProxyConfig, Rollouts},
};
use crate::steps::control_plane::{announce_patches, announce_proxy_patches};

impl Rollouts {
    /// Updates CoreDNS, except its Corefile, Service and replica count.
    pub async fn update_coredns(&mut self, live: &Live, cluster: &ClusterConfiguration) -> Result {
        let mut wanted = objects::coredns(cluster, &live.context.node)?;
        let Some(before) = installed(live, "CoreDNS", cluster.dns.disabled, &mut wanted).await? else { return Ok(()) };
        announce_patches(&live.context, Target::CoreDnsDeployment);
        for replicas in wanted.iter_mut().filter_map(|object| object.pointer_mut("/spec/replicas")) {
            *replicas = before["spec"]["replicas"].clone();
        }
        self.expect(live, &ObjectRef::of(&before)).await?;
        store(live, &wanted, Target::CoreDnsDeployment).await?;
        live.context.say("[addons] Applied essential addon: CoreDNS");
        Ok(())
    }

    /// Updates kube-proxy, except its ConfigMap.
    pub async fn update_kube_proxy(&mut self, live: &Live, cluster: &ClusterConfiguration) -> Result {
        let node = &live.context.node;
        let mut wanted = objects::kube_proxy(cluster, node, &render::kube_proxy::cluster_config(cluster, node, None)?)?;
        let Some(before) = installed(live, "kube-proxy", cluster.proxy.disabled, &mut wanted).await? else {
            return Ok(());
        };
        announce_proxy_patches(&live.context, cluster);
        self.expect(live, &ObjectRef::of(&before)).await?;
        let mode = cluster.release().default_proxy_mode;
        if !mode.is_empty() && !live.context.is_dry_run() {
            live.api.edit(&ProxyConfig::config_map(), |stored| pin_proxy_mode(stored, mode)).await?;
        }
        store(live, &wanted, Target::KubeProxyDaemonSet).await?;
        live.context.say("[addons] Applied essential addon: kube-proxy");
        Ok(())
    }
}

/// Stores an add-on's objects. A workload that has all that is wanted is left alone, unless it may also have fields
/// from a patch that is gone.
async fn store(live: &Live, wanted: &[Value], target: Target) -> Result {
    if live.replaces_patches_of(target) && !live.context.is_dry_run() {
        for workload in wanted.iter().filter(|object| object["apiVersion"] == "apps/v1") {
            live.api.edit(&ObjectRef::of(workload), |stored| stored["spec"] = workload["spec"].clone()).await?;
        }
    }
    live.store(wanted).await
}

/// Writes out the mode that an empty one has meant so far, since kube-proxy's own default is going to change.
fn pin_proxy_mode(config_map: &mut Value, mode: &str) {
    let Some(text) = config_map.pointer_mut("/data/config.conf") else { return };
    let Ok(Value::Object(mut config)) = yaml::from_slice(text.as_str().unwrap_or_default().as_bytes()) else { return };
    if config.get("mode").is_none_or(|written| written.is_null() || written == "") {
        config.insert("mode".into(), mode.into());
        *text = yaml::to_string(&config.into()).into();
    }
}

/// An add-on's workload, if the cluster has that and its ConfigMap. Leaves in `wanted` what is ours to update.
async fn installed(live: &Live, addon: &str, disabled: bool, wanted: &mut Vec<Value>) -> Result<Option<Value>> {
    if disabled {
        live.context.say(format!("[addons] Skipping the addon {addon}, which is disabled"));
        return Ok(None);
    }
    let mut workload = None;
    for object in wanted.iter().filter(|object| object["kind"] == "ConfigMap" || object["apiVersion"] == "apps/v1") {
        let address = ObjectRef::of(object);
        let Some(found) = live.api.get(&address).await? else {
            live.context.say(format!("[addons] Skipping the addon {addon}, as there is no {address}"));
            return Ok(None);
        };
        workload = Some(found);
    }
    wanted.retain(|object| object["kind"] != "ConfigMap" && object["kind"] != "Service");
    Ok(workload)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn only_an_empty_proxy_mode_is_pinned() {
        for (before, after) in [
            ("future: 1\nmode: ''\n", "future: 1\nmode: iptables\n"),
            ("future: 1\n", "future: 1\nmode: iptables\n"),
            ("mode: nftables # chosen", "mode: nftables # chosen"),
        ] {
            let mut config_map = json!({"data": {"config.conf": before}});
            super::pin_proxy_mode(&mut config_map, "iptables");
            assert_eq!(config_map["data"]["config.conf"], after);
        }
    }
}
