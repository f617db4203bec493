//! Replacing what etcd holds of the old keys' work, before the last round drops them.

use std::collections::BTreeSet;

use base64::prelude::*;
use cluster::{Deadline, ObjectRef};
use features::rotation::{Rotation, keys::KeySet};
use node::{Failure, Result, etcd::EtcdConnection};
use serde_json::json;

use crate::live::Live;

/// Rewrites every object with the key that is to stay, checks that in etcd itself, and drops etcd's history.
pub async fn encrypt_again(live: &Live, rotation: &Rotation, keys: &[KeySet; 2]) -> Result {
    let (kept, dropped) = (&rotation.signer(keys).encryption, &rotation.other(keys).encryption);
    for resource in BTreeSet::from_iter(kept.resources().chain(dropped.resources())) {
        live.context.say(format!("[rotate] Rewriting {resource}"));
        let count = cluster::rewrite::resource(&live.api, resource).await.map_err(|error| {
            Failure::new(format!("could not rewrite all {resource}: {error}"))
                .line("every object is still readable; remove the obstacle, and run the command again")
        })?;
        if count.is_none() {
            live.context.report.warn(&format!("[rotate] WARNING: the API serves no resource {resource}"));
        }
    }
    // This host's etcd member may be a moment behind.
    let deadline = Deadline::after(live.context.patience());
    let (etcd, kept, dropped) = (EtcdConnection::from_this_host()?, kept.document(), dropped.document());
    while let Some(key) = etcd.unreadable_key(&kept, &dropped).await? {
        if deadline.passed() {
            return Err(Failure::new(format!(
                "etcd's {key} still needs the key that is to be dropped, so that key stays"
            ))
            .line("have the API serve that object again, or delete it, and run the command again"));
        }
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    }
    Box::pin(crate::defrag::run(&*live.context.report)).await
}

/// Takes the old token out of each service account token Secret, so that the controller manager writes a new one.
pub async fn replace_legacy_tokens(live: &Live, rotation: &Rotation) -> Result {
    let all = ObjectRef::new("v1", "Secret", None, "");
    for secret in live.api.list(&all, &[("fieldSelector", "type=kubernetes.io/service-account-token")]).await? {
        let token = BASE64_STANDARD.decode(secret["data"]["token"].as_str().unwrap_or_default()).unwrap_or_default();
        if !token.is_empty() && !pki::jws::names_key(&token, rotation.signer(&rotation.token_key_ids).as_str()) {
            let field = |name| secret["metadata"][name].as_str();
            let address = ObjectRef::new("v1", "Secret", field("namespace"), field("name").unwrap_or_default());
            live.api.merge(&address, &json!({"data": {"token": null}})).await?;
            live.context.report.warn(&format!("[rotate] WARNING: the {address} gets a new token: replace its copies"));
        }
    }
    Ok(())
}
