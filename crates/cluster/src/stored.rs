//! The configuration that a cluster keeps about itself, whichever tool wrote it.

use config::{ClusterConfiguration, Documents, Extras, yaml};
use render::{
    ComponentConfig,
    objects::{
        self, EXTRAS_CONFIG, EXTRAS_CONFIG_KEY, FORMAT_VERSION, FORMAT_VERSION_KEY, KUBEADM_CONFIG, KUBEADM_CONFIG_KEY,
        KUBELET_CONFIG, KUBELET_CONFIG_KEY,
    },
};
use serde_json::{Value, json};

use crate::{Api, Error, ObjectRef, Result};

const RETIRED_ANNOTATION: &str = "kubewright.dev/retired-settings";
/// How many retired settings are kept. Only a node that missed every change since its adoption needs the oldest.
const MOST_RETIRED: usize = 500;

/// All that a node needs to know of its cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct Stored {
    /// From `kubeadm-config`.
    pub cluster: ClusterConfiguration,
    /// From `kubelet-config`.
    pub kubelet: Value,
    /// From `kubewright-config`. A cluster without that has none.
    pub extras: Extras,
    /// From the same ConfigMap: digests of the settings that `reconfigure` has changed or removed, oldest first.
    pub retired: Vec<String>,
}

impl Stored {
    /// Reads the three ConfigMaps, which a bootstrap token or a kubelet may do.
    pub async fn fetch(api: &Api) -> Result<Self> {
        let kubelet = async { read_kubelet(&required(api, KUBELET_CONFIG).await?) };
        let (cluster, kubelet, (extras, retired)) = futures::try_join!(cluster(api), kubelet, extras(api))?;
        Ok(Self { cluster, kubelet, extras, retired })
    }

    /// Stores the parts of `wanted` that differ from `self`. Fails at the first that someone else has changed.
    pub async fn replace(&self, api: &Api, wanted: &Self) -> Result<()> {
        // Store the retired settings first, so that no node sees the new configuration without them.
        if wanted.retired != self.retired {
            futures::future::try_join_all(objects::extras_config(&self.extras).iter().map(|it| api.create(it))).await?;
            let newest = wanted.retired.iter().skip(wanted.retired.len().saturating_sub(MOST_RETIRED));
            let text = Vec::from_iter(newest.map(String::as_str)).join(",");
            let annotate = |stored: &mut Value| stored["metadata"]["annotations"][RETIRED_ANNOTATION] = json!(text);
            api.edit(&ObjectRef::system("ConfigMap", EXTRAS_CONFIG), annotate).await?;
        }
        if wanted.cluster != self.cluster {
            store_cluster(api, Some(&self.cluster), &wanted.cluster).await?;
        }
        if wanted.kubelet != self.kubelet {
            let config =
                ComponentConfig { document: wanted.kubelet.clone(), user_supplied: true, warnings: Vec::new() };
            let is_expected = |found| found == self.kubelet || found == wanted.kubelet;
            store(api, objects::kubelet_config(&config), |stored| read_kubelet(stored).is_ok_and(is_expected), None)
                .await?;
        }
        if wanted.extras != self.extras {
            let is_expected = |found| found == self.extras || found == wanted.extras;
            store(
                api,
                objects::extras_config(&wanted.extras),
                |stored| read_extras(stored).is_ok_and(is_expected),
                None,
            )
            .await?;
        }
        Ok(())
    }
}

/// Reads `kubeadm-config`.
pub async fn cluster(api: &Api) -> Result<ClusterConfiguration> {
    read_cluster(&required(api, KUBEADM_CONFIG).await?)
}

/// Writes `kubeadm-config` and its RBAC, and keeps the fields that only a newer kubeadm knows.
///
/// With `planned_from`, this fails if someone else has stored another configuration since that was read.
pub async fn store_cluster(
    api: &Api,
    planned_from: Option<&ClusterConfiguration>,
    wanted: &ClusterConfiguration,
) -> Result<()> {
    let is_expected = |stored: &Value| {
        planned_from.is_none_or(|known| read_cluster(stored).is_ok_and(|found| found == *known || found == *wanted))
    };
    let data = |stored: &Value| json!({KUBEADM_CONFIG_KEY: wanted.to_stored(entry(stored, KUBEADM_CONFIG_KEY))});
    store(api, objects::kubeadm_config(wanted), is_expected, Some(&data)).await
}

/// Stores a ConfigMap and its RBAC. An existing ConfigMap has to pass `is_expected`, and may decide the new `data`.
async fn store(
    api: &Api,
    objects: Vec<Value>,
    is_expected: impl Fn(&Value) -> bool,
    data: Option<&dyn Fn(&Value) -> Value>,
) -> Result<()> {
    let (config_maps, rbac): (Vec<_>, Vec<_>) = objects.into_iter().partition(|object| object["kind"] == "ConfigMap");
    for wanted in &config_maps {
        if api.create(wanted).await?.is_some() {
            continue;
        }
        let (address, mut expected) = (ObjectRef::of(wanted), true);
        let change = |stored: &mut Value| {
            expected = is_expected(stored);
            let entries = data.map_or_else(|| wanted["data"].clone(), |data| data(stored));
            for (key, text) in entries.as_object().into_iter().flatten().filter(|_| expected) {
                stored["data"][key] = text.clone();
            }
        };
        api.edit(&address, change).await?.ok_or_else(|| Error::Missing(address.clone()))?;
        if !expected {
            return Err(Error::ChangedMeanwhile(address));
        }
    }
    api.converge_all(&rbac).await
}

fn read_cluster(object: &Value) -> Result<ClusterConfiguration> {
    let read = ClusterConfiguration::from_stored(entry(object, KUBEADM_CONFIG_KEY));
    read.map_err(|problems| Error::malformed(ObjectRef::of(object), problems))
}

fn read_kubelet(object: &Value) -> Result<Value> {
    match yaml::from_slice(entry(object, KUBELET_CONFIG_KEY).as_bytes()) {
        Ok(document) if document.is_object() => Ok(document),
        Ok(_) => Err(Error::malformed(ObjectRef::of(object), "it holds no KubeletConfiguration")),
        Err(error) => Err(Error::malformed(ObjectRef::of(object), error)),
    }
}

async fn extras(api: &Api) -> Result<(Extras, Vec<String>)> {
    match api.get(&ObjectRef::system("ConfigMap", EXTRAS_CONFIG)).await {
        Ok(Some(object)) => {
            let retired = object["metadata"]["annotations"][RETIRED_ANNOTATION].as_str().unwrap_or_default();
            Ok((read_extras(&object)?, retired.split_terminator(',').map(str::to_owned).collect()))
        }
        Ok(None) => Ok((Extras::NONE, Vec::new())),
        // The ConfigMap and its RBAC are created together, so 403 means that it does not exist.
        Err(error) if error.status() == Some(403) => Ok((Extras::NONE, Vec::new())),
        Err(error) => Err(error),
    }
}

fn read_extras(object: &Value) -> Result<Extras> {
    let address = ObjectRef::of(object);
    if entry(object, FORMAT_VERSION_KEY).parse::<u64>().is_ok_and(|format| format > FORMAT_VERSION) {
        return Err(Error::malformed(address, "a newer kubewright wrote it; use that one on this node too"));
    }
    let resolve = || Documents::parse(EXTRAS_CONFIG_KEY, entry(object, EXTRAS_CONFIG_KEY).as_bytes())?.extras();
    Ok(resolve().map_err(|problems| Error::malformed(address, problems))?.over(Extras::NONE))
}

async fn required(api: &Api, name: &str) -> Result<Value> {
    let address = ObjectRef::system("ConfigMap", name);
    api.get(&address).await?.ok_or(Error::Missing(address))
}

fn entry<'a>(config_map: &'a Value, key: &str) -> &'a str {
    config_map["data"][key].as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::scripted::Script;

    const NEWER: &str =
        "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: v1.39.1\nfuture: kept\n";

    fn config_map(text: &str) -> Value {
        json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {KUBEADM_CONFIG_KEY: text},
            "metadata": {"namespace": "kube-system", "name": KUBEADM_CONFIG}})
    }

    #[tokio::test]
    async fn a_stale_configuration_is_not_stored_over_a_newer_one() {
        let known = read_cluster(&config_map(&NEWER.replace("39", "38"))).unwrap();
        let wanted = ClusterConfiguration { cluster_name: "other".into(), ..known.clone() };
        let script = Script::new([(409, json!({})), (200, config_map(NEWER))]);
        let error = store_cluster(&script.api(), Some(&known), &wanted).await.unwrap_err();
        assert!(matches!(error, Error::ChangedMeanwhile(_)) && script.methods() == ["POST", "GET"], "{error}");
    }

    #[tokio::test]
    async fn stale_extras_and_kubelet_settings_are_not_stored_over_newer_ones() {
        let (cluster, kubelet) = (read_cluster(&config_map(NEWER)).unwrap(), json!({"maxPods": 1}));
        let known = Stored { cluster, kubelet, extras: Extras::NONE, retired: Vec::new() };
        let mut with_renewal = Extras::NONE;
        with_renewal.renewal.enabled = true;
        for (wanted, theirs) in [
            (Stored { kubelet: json!({"maxPods": 2}), ..known.clone() }, json!({KUBELET_CONFIG_KEY: "maxPods: 3"})),
            (Stored { extras: with_renewal, ..known.clone() }, objects::extras_config(&Extras::ALL)[0]["data"].clone()),
        ] {
            let mut stored = config_map("");
            stored["data"] = theirs;
            let script = Script::new([(409, json!({})), (200, stored)]);
            assert!(matches!(known.replace(&script.api(), &wanted).await, Err(Error::ChangedMeanwhile(_))));
        }
    }

    #[test]
    fn frozen_extras() {
        let object = serde_json::from_str(include_str!("../../../fixtures/format-1/kubewright-config.json")).unwrap();
        let extras = read_extras(&object).unwrap();
        assert_eq!(objects::extras_config(&extras)[0]["data"], object["data"]);
    }
}
