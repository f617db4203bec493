//! The record of the learners that kubewright has added, which tells them apart from learners added by other tools.

use cluster::{Api, ObjectRef, etcd::Member};
use render::objects::{FORMAT_VERSION, FORMAT_VERSION_KEY as VERSION_KEY};
use serde_json::{Value, json};

use crate::Result;

const NAME: &str = "kubewright-etcd-learners";

/// The peer URLs of the recorded learners.
pub struct Learners(Vec<String>);

impl Learners {
    /// Reads the record.
    pub async fn fetch(api: &Api) -> Result<Self> {
        Ok(Self::of(&api.get(&ObjectRef::system("ConfigMap", NAME)).await?.unwrap_or_default()))
    }

    fn of(record: &Value) -> Self {
        let entries = record["data"].as_object().into_iter().flatten().filter(|(key, _)| *key != VERSION_KEY);
        Self(entries.filter_map(|(_, url)| url.as_str().map(str::to_owned)).collect())
    }

    /// Whether `member` is a learner of ours.
    pub fn contains(&self, member: &Member) -> bool {
        member.learner && self.0.iter().any(|url| member.has_peer_url(url))
    }
}

/// Records `node` as the only joiner. The caller holds the Lease, and has cleared every other learner.
pub async fn record(api: &Api, node: &str, peer_url: &str) -> Result {
    let address = ObjectRef::system("ConfigMap", NAME);
    let data = json!({VERSION_KEY: FORMAT_VERSION.to_string(), node: peer_url});
    let metadata = json!({"namespace": "kube-system", "name": NAME});
    if api
        .create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}))
        .await?
        .is_none()
    {
        api.edit(&address, |record| record["data"] = data.clone()).await?;
    }
    Ok(())
}

/// Drops the entry of `node`.
pub async fn forget(api: &Api, node: &str) -> Result {
    let drop_entry = |record: &mut Value| drop(record["data"].as_object_mut().map(|data| data.remove(node)));
    api.edit(&ObjectRef::system("ConfigMap", NAME), drop_entry).await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn frozen_learners() {
        let text = include_str!("../../../../fixtures/format-1/kubewright-etcd-learners.json");
        assert_eq!(super::Learners::of(&serde_json::from_str(text).unwrap()).0, ["https://10.77.0.12:2380"]);
    }
}
