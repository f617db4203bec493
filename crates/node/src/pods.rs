//! The static pods that this host has.

use std::{net::SocketAddr, path::Path, time::Duration};

use cluster::{Access, Api, Deadline};
use host::{
    cri::{ContainerState, Runtime},
    files,
};
use render::pods::{API_ENDPOINT_ANNOTATION, Component};
use serde_json::Value;

use crate::{Failure, Result, kubelet, manifest::Manifest, self_hosted::Record};

impl Manifest {
    /// Reads the manifest, if it exists. For a self-hosted component without one, returns its fallback static pod.
    pub fn read(component: Component) -> Result<Option<Self>> {
        let path = component.manifest_path();
        let Some(bytes) = files::read_optional(&path)? else {
            return Ok(Record::load(component)?.map(|record| record.manifest()));
        };
        let pod = config::yaml::from_slice(&bytes).map_err(|error| Failure::new(format!("{path}: {error}")))?;
        Ok(Some(Self { component, pod, written: files::modified(&path).unwrap_or_default() }))
    }
}

/// The prefix of the cluster's objects in etcd, as this host's API server has it.
pub fn etcd_prefix() -> Result<String> {
    let defaults = || Manifest::of(Component::ApiServer, &Value::Null);
    Ok(Manifest::read(Component::ApiServer)?.unwrap_or_else(defaults).etcd_prefix())
}

/// The image of a pod's first container.
pub fn image(pod: &Value) -> &str {
    pod["spec"]["containers"][0]["image"].as_str().unwrap_or_default()
}

/// An image's tag, which is empty if it has none.
pub fn tag(image: &str) -> &str {
    let name = image.split('@').next().and_then(|name| name.rsplit('/').next()).unwrap_or_default();
    name.split_once(':').map_or("", |(_, tag)| tag)
}

/// An image's repository, and the rest: any `:tag`, and then any `@digest`.
pub fn split_image(image: &str) -> (&str, &str) {
    let (name, tag) = (image.split('@').next().unwrap_or(image), tag(image));
    image.split_at(name.strip_suffix(tag).and_then(|rest| rest.strip_suffix(':')).unwrap_or(name).len())
}

/// The release that an image's tag names, without any suffix: 3.5.21 for `etcd:3.5.21-0`.
pub fn tagged_version(image: &str) -> Option<config::Version> {
    config::Version::of_tag(tag(image))
}

/// The address of this host's API server, if it has one.
pub fn local_api_server() -> Option<SocketAddr> {
    let manifest = Manifest::read(Component::ApiServer).ok()??;
    manifest.pod["metadata"]["annotations"][API_ENDPOINT_ANNOTATION].as_str()?.parse().ok()
}

/// A client with a kubeconfig's identity, for this host's own API server if it has one.
pub async fn local_client(kubeconfig: &str) -> Result<Api> {
    let access = Access::from_file(Path::new(kubeconfig)).await?;
    Ok(match local_api_server() {
        Some(address) => access.at(&format!("https://{address}"))?.client()?,
        None => access.client()?,
    })
}

/// Whether a static pod's container of this component is running.
pub async fn is_running(runtime: &Runtime, component: Component) -> Result<bool> {
    Ok(!running(runtime, component).await?.is_empty())
}

/// Removes a component's manifest, and returns when its container has stopped.
pub async fn retire(runtime: &Runtime, component: Component) -> Result {
    let was_there = files::remove(component.manifest_path())?.is_yes();
    // Until it has reached an API server once, a kubelet keeps a pod whose manifest is gone.
    if was_there && kubelet::is_managed()? && host::systemd::state(kubelet::UNIT)?.is_active() {
        kubelet::restart()?;
    }
    let deadline = Deadline::after(Duration::from_secs(60));
    loop {
        let ids = running(runtime, component).await?;
        if ids.is_empty() {
            return Ok(());
        }
        for id in ids {
            runtime.stop_container(&id, Duration::from_secs(2)).await?;
        }
        if !deadline.pause().await {
            return Err(Failure::new(format!("{component} keeps starting although its manifest is gone")));
        }
    }
}

async fn running(runtime: &Runtime, component: Component) -> Result<Vec<String>> {
    let containers = runtime.containers().await?.into_iter();
    let own = containers.filter(|found| found.pod.is_static() && found.name == component.name());
    Ok(own.filter(|found| found.state == ContainerState::Running).map(|found| found.id).collect())
}
