//! The configuration that a cluster keeps about itself, whichever tool wrote it.

use config::{ClusterConfiguration, Documents, Extras, HostFacts, yaml};
use render::objects::{
    EXTRAS_CONFIG, EXTRAS_CONFIG_KEY, FORMAT_VERSION, FORMAT_VERSION_KEY, KUBEADM_CONFIG, KUBEADM_CONFIG_KEY,
    KUBELET_CONFIG, KUBELET_CONFIG_KEY,
};
use serde_json::Value;

use crate::{Address, Api, Error, Result};

/// All that a node needs to know of its cluster.
#[derive(Clone, Debug)]
pub struct Stored {
    /// From `kubeadm-config`.
    pub cluster: ClusterConfiguration,
    /// From `kubelet-config`.
    pub kubelet: Value,
    /// From `kubewright-config`. A cluster without that has none.
    pub extras: Extras,
}

impl Stored {
    /// Reads the three ConfigMaps, which a bootstrap token or a kubelet may do.
    pub async fn fetch(api: &Api) -> Result<Self> {
        let (cluster, kubelet, extras) = futures::try_join!(cluster(api), kubelet(api), extras(api))?;
        Ok(Self { cluster, kubelet, extras })
    }
}

/// Reads `kubeadm-config`.
pub async fn cluster(api: &Api) -> Result<ClusterConfiguration> {
    let (address, object) = required(api, KUBEADM_CONFIG).await?;
    let resolve =
        || Documents::parse(KUBEADM_CONFIG_KEY, entry(&object, KUBEADM_CONFIG_KEY))?.cluster(&HostFacts::default());
    resolve().map_err(|problems| Error::malformed(address, problems))
}

async fn kubelet(api: &Api) -> Result<Value> {
    let (address, object) = required(api, KUBELET_CONFIG).await?;
    match yaml::from_slice(entry(&object, KUBELET_CONFIG_KEY)) {
        Ok(document) if document.is_object() => Ok(document),
        Ok(_) => Err(Error::malformed(address, "it holds no KubeletConfiguration")),
        Err(error) => Err(Error::malformed(address, error)),
    }
}

async fn extras(api: &Api) -> Result<Extras> {
    let address = Address::system("ConfigMap", EXTRAS_CONFIG);
    let object = match api.get(&address).await {
        Ok(Some(object)) => object,
        Ok(None) => return Ok(Extras::NONE),
        // The right to read it is made together with it.
        Err(error) if error.status() == Some(403) => return Ok(Extras::NONE),
        Err(error) => return Err(error),
    };
    let format = object["data"][FORMAT_VERSION_KEY].as_str().and_then(|text| text.parse::<u64>().ok());
    if format.is_some_and(|format| format > FORMAT_VERSION) {
        return Err(Error::malformed(address, "a newer kubewright wrote it; use that one on this node too"));
    }
    let resolve = || Documents::parse(EXTRAS_CONFIG_KEY, entry(&object, EXTRAS_CONFIG_KEY))?.extras();
    Ok(resolve().map_err(|problems| Error::malformed(address, problems))?.over(Extras::NONE))
}

async fn required(api: &Api, name: &str) -> Result<(Address, Value)> {
    let address = Address::system("ConfigMap", name);
    match api.get(&address).await? {
        Some(object) => Ok((address, object)),
        None => Err(Error::Missing(address)),
    }
}

fn entry<'a>(config_map: &'a Value, key: &str) -> &'a [u8] {
    config_map["data"][key].as_str().unwrap_or_default().as_bytes()
}
