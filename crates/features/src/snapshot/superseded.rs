//! Keeping etcd members that come back after a restore from serving the old data beside the restored cluster.
//!
//! A restore leaves a mark in etcd. The old side finds it and stops itself: a restored host never acts on others, as
//! it may be only a rehearsal.

use std::path::Path;

use cluster::{Access, etcd::Etcd};
use config::ClusterConfiguration;
use futures::future::join_all;
use host::{cri::Runtime, files};
use jiff::{SignedDuration, Timestamp};
use node::{Result, etcd::LocalEtcdMember, manifest::Manifest, pods, state};
use render::{
    paths::KUBELET_CONF,
    pods::{Component, etcd_client_url},
};
use serde::{Deserialize, Serialize};

/// The state file that is present while a restore is unfinished.
pub const RESTORE_RECORD: &str = "restore.json";
/// The kubelet ignores a name that starts with a dot, and any reset empties this directory.
pub const STOPPED_MANIFEST: &str = "/etc/kubernetes/manifests/.superseded-etcd.yaml";
const MARK: &str = "/kubewright/restored";
/// This key holds a UID, so only copies of one cluster agree on it, even among clusters that share their CAs.
const IDENTITY: &str = "namespaces/kube-system";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Mark {
    restored_at: Timestamp,
}

/// Where a member's data comes from.
struct Origin {
    cluster_id: u64,
    identity: Option<Vec<u8>>,
    restored_at: Option<Timestamp>,
}

/// Marks this host's etcd as restored just now, and ends the alarms that came with the snapshot.
pub async fn mark_restored(local_member: &LocalEtcdMember) -> Result {
    let (etcd, url) = (local_member.client()?, local_member.client_url());
    etcd.disarm(url).await?;
    // A new host's clock may be behind.
    let earlier = restored_at(&etcd, url).await?.and_then(|at| at.checked_add(SignedDuration::from_secs(1)).ok());
    let mark = Mark { restored_at: Timestamp::now().max(earlier.unwrap_or_default()) };
    Ok(etcd.write(url, MARK, &state::encode(&mark)?).await?)
}

/// The URL of a restored etcd cluster that has replaced this host's, if there is one.
///
/// It is looked for at the addresses of this cluster's members, and behind the `controlPlaneEndpoint`.
pub async fn find_successor(cluster: &ClusterConfiguration) -> Result<Option<String>> {
    let Some(local_member) = LocalEtcdMember::on_this_host()? else { return Ok(None) };
    // Until its mark is written, the newest copy looks like an old one.
    let is_restoring = files::exists(Path::new(state::DIR).join(RESTORE_RECORD))?;
    let (etcd, Some(own_url), false) = (local_member.client()?, local_member.endpoints.first(), is_restoring) else {
        return Ok(None);
    };
    // Without the prefix, a copy of this cluster cannot be told from another cluster.
    let Ok(key) = pods::etcd_prefix().map(|prefix| prefix + IDENTITY) else { return Ok(None) };
    // A member that serves no keys does no harm.
    let Ok(own) = Origin::of(&etcd, own_url, &key).await else { return Ok(None) };
    let members = etcd.members(std::slice::from_ref(own_url)).await.unwrap_or_default();
    let mut urls: Vec<_> = members.into_iter().flat_map(|member| member.client_urls).collect();
    urls.extend(behind_endpoint(cluster).await.unwrap_or_default());
    urls.retain(|url| url != own_url);
    urls.sort();
    urls.dedup();
    let answers = join_all(urls.iter().map(|url| Origin::of(&etcd, url, &key))).await;
    let newer = urls.into_iter().zip(answers).find(|(_, other)| other.as_ref().is_ok_and(|it| it.replaces(&own)));
    Ok(newer.map(|(url, _)| url))
}

/// Stops this host's member for good. Its data stays, and its manifest goes to [`STOPPED_MANIFEST`].
pub async fn stop_member(cri_socket: &str) -> Result {
    let runtime = Runtime::connect(cri_socket).await?;
    files::write(STOPPED_MANIFEST, files::read(Component::Etcd.manifest_path())?, files::PRIVATE)?;
    pods::retire(&runtime, Component::Etcd).await
}

/// The manifest of a member that [`stop_member`] has stopped.
pub fn stopped_manifest() -> Result<Option<Manifest>> {
    let pod = files::read_optional(STOPPED_MANIFEST)?.map(|bytes| config::yaml::from_slice(&bytes)).transpose()?;
    Ok(pod.map(|pod| Manifest::of(Component::Etcd, &pod)))
}

async fn behind_endpoint(cluster: &ClusterConfiguration) -> Result<Vec<String>> {
    let Some(endpoint) = &cluster.control_plane_endpoint else { return Ok(Vec::new()) };
    let api = Access::from_file(Path::new(KUBELET_CONF)).await?.at(&endpoint.url())?.client()?;
    Ok(cluster::api_servers(&api).await?.iter().map(|server| etcd_client_url(server.ip())).collect())
}

async fn restored_at(etcd: &Etcd, url: &str) -> Result<Option<Timestamp>> {
    let Some(bytes) = etcd.read(url, MARK).await?.value else { return Ok(None) };
    Ok(Some(state::decode::<Mark>(Path::new(MARK), &bytes)?.restored_at))
}

impl Origin {
    async fn of(etcd: &Etcd, url: &str, identity_key: &str) -> Result<Self> {
        let (identity, restored_at) = (etcd.read(url, identity_key).await?, restored_at(etcd, url).await?);
        Ok(Self { cluster_id: identity.cluster_id, identity: identity.value, restored_at })
    }

    /// Whether this is a copy of the same Kubernetes cluster as `own`, and was restored since `own` began.
    fn replaces(&self, own: &Self) -> bool {
        self.cluster_id != own.cluster_id
            && own.identity.is_some()
            && self.identity == own.identity
            && self.restored_at > own.restored_at
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_later_restore_of_the_same_cluster_replaces_it() {
        let origin = |cluster_id, uid: Option<&str>, second: Option<i64>| Origin {
            cluster_id,
            identity: uid.map(Into::into),
            restored_at: second.map(|second| Timestamp::from_second(second).unwrap()),
        };
        let in_order = [origin(1, Some("a"), None), origin(2, Some("a"), Some(10)), origin(3, Some("a"), Some(20))];
        for (first, one) in in_order.iter().enumerate() {
            for (second, other) in in_order.iter().enumerate() {
                assert_eq!(one.replaces(other), first > second);
            }
        }
        for (what, other) in [
            ("a peer that is ahead", origin(1, Some("a"), Some(10))),
            ("another cluster with the same CAs", origin(2, Some("b"), Some(10))),
            ("a copy that another tool restored", origin(2, Some("a"), None)),
        ] {
            assert!(!other.replaces(&in_order[0]), "{what}");
        }
        assert!(!origin(2, None, Some(10)).replaces(&origin(1, None, None)));
    }
}
