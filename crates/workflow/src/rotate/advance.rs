//! What a control plane does between two stages, once every node has reported.

use std::time::Duration;

use cluster::{Deadline, ObjectRef};
use features::rotation::{Key, Rotation, Stage, keys::KeySet};
use jiff::Timestamp;
use node::{Failure, Result};
use serde_json::Value;
use tokio::time::Instant;

use super::{finish, own_part, stored_data};
use crate::live::Live;

/// Client libraries read a pod's token file again once a minute, and nothing shows that they have.
const TOKEN_RELOAD: Duration = Duration::from_secs(60);

/// Stores the next stage, unless another control plane has been faster.
pub async fn run(live: &Live, rotation: &Rotation, nodes: &[Value]) -> Result {
    let (cluster, mut next) = (&live.stored.cluster, rotation.advanced());
    let control_planes = nodes.iter().filter(|node| rotation.is_control_plane(node)).count();
    let servers = cluster::api_servers(&live.api).await?;
    if servers.len() > control_planes {
        return Err(Failure::new(format!(
            "{} API servers run, but only {control_planes} Nodes are control planes",
            servers.len()
        ))
        .line("one would be left with the old keys; see 'kubectl get endpoints kubernetes', and 'kubectl get nodes'"));
    }
    match rotation.stage {
        Stage::Prepare => {
            let (encryption, supplied) = (&live.stored.extras.encryption, own_part::local(live, rotation)?.supplied);
            if rotation.supplier.is_some() && supplied.is_none() {
                return Err(
                    Failure::new("this host has lost the supplied CA").line("run 'rotate --abort', and begin again")
                );
            }
            let new = KeySet::generate(cluster, &rotation.keys, encryption, supplied.as_deref(), Timestamp::now())?;
            next.distribute(&[own_part::check(live, rotation)?, new])?;
        }
        Stage::Trust if rotation.has(Key::Ca) => {
            finish::publish_ca(&live.api, rotation).await?;
            if !rotation.now {
                await_root_ca(live, rotation, None).await?;
            }
        }
        Stage::Trust | Stage::Sign | Stage::Done => {}
        Stage::Refresh => {
            let refreshed = Instant::now();
            if rotation.has(Key::Encryption) {
                stored_data::encrypt_again(live, rotation, &own_part::open_envelope(live, rotation)?).await?;
            }
            if rotation.has(Key::ServiceAccount) {
                stored_data::replace_legacy_tokens(live, rotation).await?;
            }
            if rotation.has(Key::ServiceAccount) && !rotation.now {
                live.context.say("[rotate] Giving pods a minute to read their new tokens");
                tokio::time::sleep_until(refreshed + TOKEN_RELOAD).await;
            }
        }
        Stage::Distrust => {
            finish::update_objects(&live.api, rotation).await?;
            if rotation.has(Key::Encryption) {
                finish::store_encryption(&live.api, cluster, rotation.aborted).await?;
            }
            if rotation.has(Key::Ca) && !rotation.aborted {
                await_root_ca(live, rotation, Some(render::objects::KUBE_SYSTEM)).await?;
                finish::restart_add_ons(live, rotation).await?;
            }
        }
    }
    if next.store(&live.api).await? && !next.is_active() {
        finish::summarize(live, rotation, nodes).await?;
    }
    Ok(())
}

/// Waits until `kube-root-ca.crt` has just the CAs of this stage, in one namespace or in all.
async fn await_root_ca(live: &Live, rotation: &Rotation, namespace: Option<&str>) -> Result {
    let all = ObjectRef::new("v1", "ConfigMap", namespace, "");
    let deadline = Deadline::after(live.context.timeouts.upgrade_manifests.as_std());
    loop {
        let found = live.api.list(&all, &[("fieldSelector", "metadata.name=kube-root-ca.crt")]).await?;
        let Some(stale) = found.iter().find(|it| it["data"]["ca.crt"] != rotation.trust_bundle(Key::Ca)) else {
            return Ok(());
        };
        if deadline.passed() {
            let namespace = stale["metadata"]["namespace"].as_str().unwrap_or_default();
            return Err(Failure::new(format!("the controller manager has not updated {namespace}/kube-root-ca.crt"))
                .line("see its log, and run the command again"));
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
