//! The cluster's own objects that may name a control plane's address.

use std::collections::{BTreeMap, BTreeSet};

use cluster::{ObjectRef, stored::Stored};
use features::serving::{
    Name,
    ledger::{self, Origin, Record},
};
use node::Result;
use render::{objects::KUBEADM_CONFIG, paths};
use serde_json::{Value, json};

use super::Moves;
use crate::{context::RunContext, live::rollout::ProxyConfig};

/// Marks kube-proxy's pods with the kubeconfig that they were started for.
const SERVER_ANNOTATION: &str = "kubewright.dev/server";

pub async fn follow(moves: &Moves, context: &RunContext) -> Result {
    let api = node::pods::local_client(paths::ADMIN_CONF).await?.with_retry(context.patience());
    let rewrite = |key: &'static str| {
        move |object: &mut Value| {
            if let Some(Value::String(text)) = object.pointer_mut(&format!("/data/{key}")) {
                *text = moves.text(text);
            }
        }
    };
    api.edit(&ObjectRef::system("ConfigMap", KUBEADM_CONFIG), rewrite("ClusterConfiguration")).await?;
    api.edit(&cluster::discovery::address(), rewrite("kubeconfig")).await?;
    let proxy = api.edit(&ProxyConfig::config_map(), rewrite("kubeconfig.conf")).await?.unwrap_or_default();
    let server =
        render::kubeconfig::Kubeconfig::parse(proxy["data"]["kubeconfig.conf"].as_str().unwrap_or_default().as_bytes());
    let names_new = |server: &&str| moves.iter().any(|(old, new)| super::readdress(server, new, old) != **server);
    if let Some(server) = server.as_ref().ok().map(|it| it.server()).filter(names_new) {
        context.say("[address] Restarting kube-proxy on every node");
        let mark = json!({"spec": {"template": {"metadata": {"annotations": {SERVER_ANNOTATION: server}}}}});
        // No kubelet's cache of ConfigMaps lags here: `change-address` restarts each kubelet that has lost the API.
        api.edit(&ProxyConfig::daemon_set(), |object| json_patch::merge(object, &mark)).await?;
    }

    if Stored::fetch(&api).await?.extras.serving_certificates.enabled {
        let record = Record::fetch(&api).await?;
        let moved =
            |name: &Name| if let Name::Ip(address) = name { moves.address(*address).into() } else { name.clone() };
        let declared = record.ledger.entries().iter().filter(|(_, entry)| entry.origin == Origin::Declared);
        let next = declared.map(|(node, entry)| (node.clone(), BTreeSet::from_iter(entry.addresses.iter().map(moved))));
        let has_changed =
            |(node, names): &(String, _)| record.ledger.entries().get(node).is_some_and(|it| it.addresses != *names);
        ledger::declare_all(&api, &BTreeMap::from_iter(next.filter(has_changed))).await?;
    }
    Ok(())
}
