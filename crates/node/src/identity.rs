//! Which cluster this node belongs to. A CA cannot tell: it may be replaced, and clusters may share one.

use std::path::Path;

use cluster::{Api, ObjectRef};
use host::files;
use render::objects::KUBE_SYSTEM;
use serde::{Deserialize, Serialize};

use crate::{Result, state};

const PATH: &str = "/var/lib/kubelet/kubewright/cluster.json";

/// What this node knows of its cluster. Every `reset` deletes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterIdentity {
    /// The UID of the Namespace `kube-system`, once an administrator's client has read it.
    pub id: Option<String>,
    /// The pin of every CA that the cluster has had on this node.
    pub ca_pins: Vec<String>,
    /// What tells this cluster's scheduled snapshots from others in the same directory. It never changes.
    pub snapshot_series: String,
}

impl ClusterIdentity {
    /// Reads it. A damaged file counts as missing, which at worst starts a new series of snapshots.
    pub fn load() -> Result<Option<Self>> {
        files::read_optional(PATH)?.map_or(Ok(None), |bytes| state::decode_cache(Path::new(PATH), &bytes))
    }

    /// Writes it.
    pub fn store(&self) -> Result {
        state::make_node_dir()?;
        state::store_at(Path::new(PATH), self)
    }

    /// Asks a cluster for its id.
    pub async fn fetch_id(admin: &Api) -> Result<Option<String>> {
        let namespace = admin.get(&ObjectRef::new("v1", "Namespace", None, KUBE_SYSTEM)).await?;
        Ok(namespace.and_then(|found| Some(found["metadata"]["uid"].as_str()?.to_owned())))
    }

    /// Adds `id` and `pins` to `known`. A different `id` means another cluster, as after restoring its snapshot.
    ///
    /// A new identity continues `earlier_series`, if this cluster has snapshots from before identities were kept.
    pub fn updated(
        known: Option<Self>,
        id: Option<String>,
        pins: &[String],
        earlier_series: Option<&str>,
    ) -> Result<Self> {
        let first_series = earlier_series.filter(|_| known.is_none()).map(str::to_owned).or(id.clone());
        let mut identity = match known.filter(|known| known.id.is_none() || id.is_none() || known.id == id) {
            Some(known) => Self { id: id.or(known.id), ..known },
            None => {
                let snapshot_series = first_series.unwrap_or(pki::sha256_hex(pki::random::<16>()?));
                Self { id, ca_pins: Vec::new(), snapshot_series }
            }
        };
        let new: Vec<_> = pins.iter().filter(|pin| !identity.ca_pins.contains(pin)).cloned().collect();
        identity.ca_pins.extend(new);
        Ok(identity)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seen(known: Option<&ClusterIdentity>, id: Option<&str>, pin: &str, earlier: Option<&str>) -> ClusterIdentity {
        ClusterIdentity::updated(known.cloned(), id.map(Into::into), &[pin.into()], earlier).unwrap()
    }

    #[test]
    fn a_cluster_outlives_its_ca() {
        let first = seen(None, Some("one"), "old", None);
        let expected = ClusterIdentity { ca_pins: vec!["old".into(), "new".into()], ..first.clone() };
        assert_eq!(seen(Some(&first), None, "new", None), expected);
    }

    #[test]
    fn clusters_that_share_a_ca_have_snapshots_of_their_own() {
        let first = seen(None, Some("one"), "pin", None);
        for other in [
            seen(None, Some("two"), "pin", None),
            seen(None, None, "pin", None),
            seen(Some(&first), Some("two"), "pin", Some("pin")),
        ] {
            assert!(other.snapshot_series != first.snapshot_series && other.snapshot_series != "pin");
        }
    }

    #[test]
    fn snapshots_of_format_1_stay_in_the_series() {
        let migrated = seen(None, None, "pin", Some("pin"));
        assert_eq!(
            seen(Some(&migrated), Some("one"), "pin", None),
            ClusterIdentity { id: Some("one".into()), ..migrated }
        );
        assert_eq!(seen(None, Some("one"), "pin", Some("pin")).snapshot_series, "pin");
    }
}
