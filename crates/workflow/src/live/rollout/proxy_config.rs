//! A change to kube-proxy's ConfigMap, and the restart that makes its pods read it.

use std::path::{Path, PathBuf};

use cluster::{Api, ObjectRef};
use jiff::Timestamp;
use node::Result;
use render::{objects::KUBE_SYSTEM, paths::KUBELET_DIR};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

const NAME: &str = "kube-proxy";
const RESTARTED_AT: &str = "/spec/template/metadata/annotations/kubectl.kubernetes.io~1restartedAt";

/// The entries of the ConfigMap that change.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProxyConfig {
    entries: Map<String, Value>,
    /// What those entries held before.
    replaced: Map<String, Value>,
    restarted_at: Timestamp,
}

impl ProxyConfig {
    /// The change that gives `keys` their values in the data `new`, unless there are no keys.
    pub fn new(keys: &[&str], old: &Value, new: &Value) -> Option<Self> {
        let [replaced, entries] =
            [old, new].map(|data| keys.iter().map(|key| ((*key).to_owned(), data[key].clone())).collect());
        (!keys.is_empty()).then(|| Self { entries, replaced, restarted_at: Timestamp::now() })
    }

    /// kube-proxy's ConfigMap.
    pub fn config_map() -> ObjectRef {
        ObjectRef::system("ConfigMap", NAME)
    }

    /// kube-proxy's DaemonSet.
    pub fn daemon_set() -> ObjectRef {
        ObjectRef::new("apps/v1", "DaemonSet", Some(KUBE_SYSTEM), NAME)
    }

    /// Where the kubelet mounts the ConfigMap, below a kube-proxy pod's directory.
    pub fn volume(pod_directory: &Path) -> PathBuf {
        pod_directory.join("volumes/kubernetes.io~configmap").join(NAME)
    }

    /// Writes the entries.
    pub(super) async fn store(&self, api: &Api) -> Result {
        let mut is_expected = true;
        let store = |object: &mut Value| {
            is_expected = self.was_planned_from(&object["data"]);
            if is_expected {
                json_patch::merge(object, &json!({"data": self.entries}));
            }
        };
        api.edit(&Self::config_map(), store).await?;
        if !is_expected {
            return Err(cluster::Error::ChangedMeanwhile(Self::config_map()).into());
        }
        Ok(())
    }

    /// Has the pods replaced. A second call changes nothing.
    pub(super) async fn restart_pods(&self, api: &Api) -> Result {
        let mark = json!({"annotations": {"kubectl.kubernetes.io/restartedAt": self.restarted_at}});
        let restart = json!({"spec": {"template": {"metadata": mark}}});
        Ok(api.edit(&Self::daemon_set(), |object| json_patch::merge(object, &restart)).await.map(drop)?)
    }

    pub(super) async fn is_stored(&self, api: &Api) -> Result<bool> {
        let found = api.get(&Self::config_map()).await?.unwrap_or_default();
        Ok(self.entries.iter().all(|(key, value)| found["data"][key] == *value))
    }

    /// Whether this host's kubelet has mounted other entries in `pod`, from a cache of ConfigMaps that lags behind.
    pub(super) fn is_outdated_in(&self, pod: &Value) -> bool {
        let uid = pod["metadata"]["uid"].as_str().unwrap_or_default();
        let volume = Self::volume(&Path::new(KUBELET_DIR).join("pods").join(uid));
        let mounted = |key| host::files::read(volume.join(key));
        self.entries
            .iter()
            .any(|(key, text)| mounted(key).is_ok_and(|found| text.as_str().map(str::as_bytes) != Some(&found)))
    }

    pub(super) async fn restore_entries(&self, api: &Api) -> Result {
        Ok(api
            .edit(&Self::config_map(), |object| json_patch::merge(object, &json!({"data": self.replaced})))
            .await
            .map(drop)?)
    }

    /// Restarts the pods that have read the new entries. A DaemonSet that was put back does that by itself.
    pub(super) async fn restart_again(&self, api: &Api) -> Result {
        let restart_again = |object: &mut Value| match object.pointer_mut(RESTARTED_AT) {
            Some(at) if *at == json!(self.restarted_at) => *at = json!(Timestamp::now()),
            _ => {}
        };
        Ok(api.edit(&Self::daemon_set(), restart_again).await.map(drop)?)
    }

    /// Whether nobody else has changed the entries since they were read.
    fn was_planned_from(&self, data: &Value) -> bool {
        self.replaced.iter().all(|(key, old)| data[key] == *old || self.entries.get(key) == Some(&data[key]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_that_another_run_has_changed_is_not_overwritten() {
        let data = |text: &str| json!({"config.conf": text});
        let change = ProxyConfig::new(&["config.conf"], &data("old"), &data("new")).unwrap();
        assert_eq!(["old", "new", "theirs"].map(|text| change.was_planned_from(&data(text))), [true, true, false]);
    }
}
