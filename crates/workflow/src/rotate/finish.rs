//! The cluster's objects and add-ons that hold a copy of a key's public half, and what the operator is told at the end.

use cluster::{Api, ObjectRef, stored::Stored};
use config::{ClusterConfiguration, Encryption};
use features::rotation::{Key, Rotation, encryption};
use node::Result;
use pki::Certificate;
use render::{
    kubeconfig::Source,
    objects::{KUBE_SYSTEM, KUBEADM_CERTS},
};
use serde_json::{Value, json};

use crate::live::{
    Live,
    rollout::{ProxyConfig, Rollouts},
    servers::name,
};

/// Marks an add-on's pods with the CA that they were started for.
const CA_ANNOTATION: &str = "kubewright.dev/ca";
const MOST_NAMED: usize = 20;

/// Gives `cluster-info` the CAs of this stage.
pub async fn publish_ca(api: &Api, rotation: &Rotation) -> Result {
    let change = |info: &mut render::kubeconfig::Kubeconfig| {
        if let Some(Source::Data(pem)) = info.ca() {
            info.set_ca(rotation.retrust(Key::Ca, &pem).unwrap_or(rotation.trust_bundle(Key::Ca)).as_bytes());
        }
    };
    if rotation.has(Key::Ca) { Ok(cluster::discovery::edit(api, change).await?) } else { Ok(()) }
}

/// Takes the dropped keys out of the cluster's objects.
pub async fn update_objects(api: &Api, rotation: &Rotation) -> Result {
    publish_ca(api, rotation).await?;
    // API servers only ever add to this ConfigMap, and aggregated API servers trust all that it holds.
    let drop_old = |object: &mut Value| {
        for (key, entry) in [(Key::Ca, "client-ca-file"), (Key::FrontProxyCa, "requestheader-client-ca-file")] {
            if let Some(next) = object["data"][entry].as_str().and_then(|pem| rotation.retrust(key, pem.as_bytes())) {
                object["data"][entry] = next.into();
            }
        }
    };
    api.edit(&ObjectRef::system("ConfigMap", "extension-apiserver-authentication"), drop_old).await?;
    Ok(api.delete(&ObjectRef::system("Secret", KUBEADM_CERTS)).await.map(drop)?)
}

/// Makes the stored configuration name the encryption file just if this API server does, so that joins and upgrades
/// keep it. `with_extras` also makes the extra say what it encrypts.
pub async fn store_encryption(api: &Api, cluster: &ClusterConfiguration, with_extras: bool) -> Result {
    let (Some(own), stored) = (encryption::in_use(cluster)?, Stored::fetch(api).await?) else { return Ok(()) };
    let (mut wanted, flag, is_on) = (stored.clone(), render::encryption::flag(cluster), own != Default::default());
    let flags = &mut wanted.cluster.api_server.component.extra_args;
    flags.retain(|it| is_on || *it != flag);
    flags.extend((is_on && !flags.contains(&flag)).then_some(flag));
    if with_extras && own.encrypted() != stored.extras.encryption.wanted() {
        let resources = Vec::from_iter(own.encrypted());
        wanted.extras.encryption = Encryption { enabled: !resources.is_empty(), resources };
    }
    Ok(stored.replace(api, &wanted).await?)
}

/// Restarts kube-proxy and CoreDNS, which read their CA only at start. They work without, so a failure only warns.
pub async fn restart_add_ons(live: &Live, rotation: &Rotation) -> Result {
    let pin = Certificate::from_pem(rotation.trust_bundle(Key::Ca))?.pin().to_string();
    let mark = json!({"spec": {"template": {"metadata": {"annotations": {CA_ANNOTATION: pin}}}}});
    let warn = |subject: &str, checked: Result| {
        if let Err(failure) = checked {
            live.context.report.warn(&format!("[rotate] WARNING: {subject} may still trust the old CA: {failure}"));
        }
    };
    warn("an add-on", Rollouts::recover(live).await);
    // kube-proxy goes first: an old one may not have its watches back, and would miss the new CoreDNS pods.
    for address in [ProxyConfig::daemon_set(), ObjectRef::new("apps/v1", "Deployment", Some(KUBE_SYSTEM), "coredns")] {
        let before = live.api.get(&address).await?;
        if before.is_none_or(|it| it["spec"]["template"]["metadata"]["annotations"][CA_ANNOTATION] == pin) {
            continue;
        }
        let mut rollouts = Rollouts::default();
        rollouts.expect(live, &address).await?;
        live.api.merge(&address, &mark).await?;
        warn(&format!("the {address}"), rollouts.check(live).await);
    }
    Ok(())
}

/// Says that the rotation has ended, and what is left to the operator.
pub async fn summarize(live: &Live, rotation: &Rotation, nodes: &[Value]) -> Result {
    let warn = |line: &str| live.context.report.warn(&format!("[rotate] WARNING: {line}"));
    if rotation.aborted {
        live.context.say(format!("[rotate] The cluster has its old keys again: {}", rotation.names()));
        return Ok(());
    }
    live.context.say(format!("[rotate] Replaced: {}", rotation.names()));
    let left_out = Vec::from_iter(nodes.iter().filter(|node| rotation.awaits(node, false)).map(name));
    if !left_out.is_empty() {
        warn(&format!("these nodes were left out; run 'kubewright rotate' on each: {}", some(&left_out)));
    }
    if rotation.has(Key::Ca) {
        let pin = Certificate::from_pem(rotation.trust_bundle(Key::Ca))?.pin();
        warn(&format!("copies of admin.conf have to be made again, and nodes now join with the CA hash {pin}"));
        let pods = ObjectRef::new("v1", "Pod", None, "");
        let running = live.api.list(&pods, &[("fieldSelector", "status.phase=Running")]).await?;
        let old = Vec::from_iter(running.iter().filter_map(|pod| with_old_ca(pod, &pin.to_string())));
        if !old.is_empty() {
            warn(&format!("these pods work, but may trust the old CA until they restart: {}", some(&old)));
        }
    }
    if rotation.has(Key::Encryption) {
        warn("etcd's write-ahead log may hold objects as they were stored before, until etcd has replaced its files");
    }
    warn("earlier snapshots hold the old keys and data: save a new one with 'kubewright etcd snapshot save'");
    Ok(())
}

/// The name of a pod that mounts `kube-root-ca.crt`, unless it was started for the CA with this pin.
fn with_old_ca(pod: &Value, pin: &str) -> Option<String> {
    let metadata = &pod["metadata"];
    let is_old = metadata["annotations"][CA_ANNOTATION] != pin && metadata["deletionTimestamp"].is_null();
    let namespace = metadata["namespace"].as_str()?;
    (is_old && pod["spec"]["volumes"].to_string().contains("kube-root-ca.crt"))
        .then(|| format!("{namespace}/{}", name(pod)))
}

fn some(names: &[impl AsRef<str>]) -> String {
    let rest = names.len().checked_sub(MOST_NAMED).filter(|rest| *rest > 0).map(|rest| format!(" and {rest} more"));
    Vec::from_iter(names.iter().take(MOST_NAMED).map(AsRef::as_ref)).join(", ") + &rest.unwrap_or_default()
}
