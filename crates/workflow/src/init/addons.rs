//! CoreDNS and kube-proxy.

use cluster::ObjectRef;
use config::yaml;
use node::Result;
use render::{kubeconfig::Kubeconfig, objects, patches::Target};
use serde_json::Value;

use super::Init;
use crate::steps::control_plane::{announce_patches, announce_proxy_patches};

pub async fn coredns(init: &mut Init) -> Result {
    let mut wanted = objects::coredns(&init.cluster, &init.context.node)?;
    if !init.options.print_manifest {
        announce_patches(&init.context, Target::CoreDnsDeployment);
        if !init.context.is_dry_run() {
            keep_operators_choices(&init.api().await?, &mut wanted).await?;
        }
    }
    install(init, "CoreDNS", &wanted).await
}

pub async fn kube_proxy(init: &mut Init) -> Result {
    let mut wanted = objects::kube_proxy(&init.cluster, &init.context.node, &init.kube_proxy)?;
    if !init.options.print_manifest {
        announce_proxy_patches(&init.context, &init.cluster);
    }
    let kubeconfigs = wanted.iter_mut().filter_map(|object| object.pointer_mut("/data/kubeconfig.conf"));
    for text in kubeconfigs.filter(|_| init.extras.balancer.kube_proxy) {
        let mut kubeconfig = Kubeconfig::parse(text.as_str().unwrap_or_default().as_bytes())?;
        features::balancer::route(&mut kubeconfig);
        *text = kubeconfig.to_yaml().into();
    }
    install(init, "kube-proxy", &wanted).await
}

/// A Corefile and a number of replicas that are already there were most likely chosen on purpose.
async fn keep_operators_choices(api: &cluster::Api, wanted: &mut [Value]) -> Result {
    for object in wanted {
        let pointer = match object["kind"].as_str() {
            Some("ConfigMap") => "/data",
            Some("Deployment") => "/spec/replicas",
            _ => continue,
        };
        let stored = api.get(&ObjectRef::of(object)).await?.unwrap_or_default();
        if let (Some(slot), Some(chosen)) = (object.pointer_mut(pointer), stored.pointer(pointer)) {
            *slot = chosen.clone();
        }
    }
    Ok(())
}

async fn install(init: &mut Init, name: &str, objects: &[Value]) -> Result {
    if init.options.print_manifest {
        objects.iter().for_each(|object| init.context.say(format!("---\n{}", yaml::to_string(object).trim_end())));
        return Ok(());
    }
    // A controller that finds no service account for its pods backs off.
    let (workloads, rest): (Vec<_>, Vec<_>) =
        objects.iter().cloned().partition(|object| object["apiVersion"] == "apps/v1");
    init.store(&rest).await?;
    init.store(&workloads).await?;
    init.context.say(format!("[addons] Applied essential addon: {name}"));
    Ok(())
}
