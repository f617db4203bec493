//! A control plane's static pods, and its Node's labels.

use std::path::Path;

use cluster::{Access, Address, Api};
use config::{ClusterConfiguration, gates, yaml};
use host::files;
use ops::{Failure, Result, selfhosting::Record, watch::Watch};
use render::{
    objects::{self, CONTROL_PLANE_LABELS},
    patches::Target,
    paths,
    pods::{Component, Situation},
};
use serde_json::Value;

use crate::site::Site;

/// Renders what this node will run and drops it, so that a patch that does not apply is found before anything is written.
pub fn rehearse(site: &Site, cluster: &ClusterConfiguration, kubelet: &Value) -> Result {
    rehearse_node(&site.node, cluster, kubelet)
}

/// [`rehearse`] for a node that need not be this host.
pub fn rehearse_node(node: &render::Node, cluster: &ClusterConfiguration, kubelet: &Value) -> Result {
    for component in components(node, cluster) {
        render::pods::manifest(component, cluster, node, &Situation::default())?;
    }
    render::kubelet::flags_env(cluster, node)?;
    render::kubelet::node_config(cluster, node, kubelet)?;
    Ok(())
}

/// The static pods that `node` runs.
pub fn components(node: &render::Node, cluster: &ClusterConfiguration) -> impl Iterator<Item = Component> {
    Component::ALL.into_iter().filter(|component| {
        node.local_api_endpoint.is_some() && (*component != Component::Etcd || cluster.etcd.local().is_some())
    })
}

pub fn announce_folder(site: &Site) {
    site.say(format!("[control-plane] Using manifest folder {:?}", site.folder(paths::MANIFESTS_DIR)));
}

/// Writes the manifest of a Kubernetes component.
pub fn create_pod(site: &Site, cluster: &ClusterConfiguration, component: Component) -> Result {
    if Record::exists(component) {
        site.say(format!("[control-plane] Writing no manifest for {:?}, which is self-hosted", component.name()));
        return Ok(());
    }
    announce_pod(site, component);
    write_manifest(site, cluster, component, Vec::new())
}

/// The manifests that a whole run writes once the API server answers. A controller manager or scheduler that starts
/// with its server is refused at first, and waits for seconds to try again.
#[derive(Default)]
pub struct HeldBack(Vec<Component>);

impl HeldBack {
    /// [`create_pod`], now or in [`Self::release`].
    pub fn create_pod(&mut self, site: &Site, cluster: &ClusterConfiguration, component: Component) -> Result {
        let held = component != Component::ApiServer
            && site.will_run("wait-control-plane")
            && !files::exists(component.manifest_path())?
            && !Record::exists(component);
        if !held {
            return create_pod(site, cluster, component);
        }
        announce_pod(site, component);
        self.0.push(component);
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn release(&self, site: &Site, cluster: &ClusterConfiguration) -> Result {
        self.0.iter().try_for_each(|component| write_manifest(site, cluster, *component, Vec::new()))
    }
}

fn announce_pod(site: &Site, component: Component) {
    site.say(format!("[control-plane] Creating static Pod manifest for {:?}", component.name()));
}

/// Writes any component's manifest. `etcd_initial_cluster` is empty except for an etcd member that joins.
pub fn write_manifest(
    site: &Site,
    cluster: &ClusterConfiguration,
    component: Component,
    etcd_initial_cluster: Vec<(String, String)>,
) -> Result {
    let external_ca = ops::facts::has_external_ca(cluster);
    let pod = render::pods::manifest(component, cluster, &site.node, &Situation { external_ca, etcd_initial_cluster })?;
    announce_patches(site, Target::Pod(component));
    if let (Component::Etcd, Some(etcd), false) = (component, cluster.etcd.local(), site.is_dry_run()) {
        files::make_dir(&etcd.data_dir, 0o700)?;
    }
    files::make_dir(site.folder(paths::MANIFESTS_DIR), 0o700)?;
    let path = component.manifest_path();
    if !site.write(&path, &yaml::to_string(&pod), files::PRIVATE)?.is_yes() {
        site.say(format!("[control-plane] {path:?} is already up to date"));
    }
    Ok(())
}

pub fn announce_patches(site: &Site, target: Target) {
    for patch in site.node.patches.of(target) {
        site.say(format!(
            "[patches] Applied patch of type {:?} to target {:?}",
            patch.kind.media_type(),
            target.name()
        ));
    }
}

/// [`announce_patches`] for kube-proxy, which not every release patches.
pub fn announce_proxy_patches(site: &Site, cluster: &ClusterConfiguration) {
    if cluster.release().patches_kube_proxy {
        return announce_patches(site, Target::KubeProxyDaemonSet);
    }
    for patch in site.node.patches.of(Target::KubeProxyDaemonSet) {
        let (file, minor) = (&patch.file, cluster.release().minor);
        site.report.warn(&format!("[patches] Ignoring {file}: kube-proxy is no patch target in Kubernetes 1.{minor}"));
    }
}

/// Waits for the components, all of them unless the cluster asks for the API server alone.
pub async fn wait(site: &Site, cluster: &ClusterConfiguration) -> Result {
    wait_for(site, awaited(cluster)).await
}

pub fn awaited(cluster: &ClusterConfiguration) -> &'static [Component] {
    let all = cluster.feature_gate(gates::WAIT_FOR_ALL_CONTROL_PLANE_COMPONENTS);
    if all { &Component::KUBERNETES } else { &[Component::ApiServer] }
}

/// Waits for `components`, and fails as soon as any static pod is seen to crash.
pub async fn wait_for(site: &Site, components: &[Component]) -> Result {
    let timeout = site.timeouts.control_plane_component_health_check;
    site.say(format!(
        "[control-plane-check] Waiting for healthy control plane components. This can take up to {timeout}"
    ));
    keep_waiting_for(site, components).await
}

/// [`wait_for`] in a run that has said already that it waits.
pub async fn keep_waiting_for(site: &Site, components: &[Component]) -> Result {
    let Some(address) = ops::pods::local_api_server() else {
        return Err(Failure::new(format!("{} is missing or names no address", Component::ApiServer.manifest_path()))
            .line(format!("'{} init phase control-plane all' writes it", site.program)));
    };
    let timeout = site.timeouts.control_plane_component_health_check;
    let api = Access::from_file(Path::new(paths::ADMIN_CONF)).await?.at(&format!("https://{address}"))?.client()?;
    let blame = |component, line: &str| site.blame(component, line);
    let static_pods: Vec<_> = Component::ALL.into_iter().filter(|component| !Record::exists(*component)).collect();
    let mut watch = Watch::begin(&site.node, &static_pods, &blame).await?;
    watch.look().await?;
    // As when the API server started long before this node's turn to join etcd came.
    if watch.any_backing_off() && ops::kubelet::is_managed()? {
        ops::kubelet::restart()?;
    }
    watch.until_ready(components, &api, timeout.as_std(), &*site.report).await
}

/// Says which labels and taints the Node gets.
pub fn announce_marks(site: &Site) {
    let marking = format!("[mark-control-plane] Marking the node {} as control-plane by adding the", site.node.name);
    site.say(format!("{marking} labels: [{}]", CONTROL_PLANE_LABELS.join(" ")));
    let taints: Vec<_> = site.node.taints.iter().map(render::kubelet::taint).collect();
    if !taints.is_empty() {
        site.say(format!("{marking} taints [{}]", taints.join(" ")));
    }
}

/// Gives the Node its labels and taints.
pub async fn mark(site: &Site, api: &Api) -> Result {
    patch_node(site, api, |current| objects::control_plane_patch(&site.node, current)).await
}

/// Waits for this host's Node, and applies a JSON merge patch that is made from it.
pub async fn patch_node(site: &Site, api: &Api, patch: impl Fn(&Value) -> Value) -> Result {
    ops::kubelet::wait_registered(api, &site.node, site.timeouts.tls_bootstrap.as_std()).await?;
    let change = |node: &mut Value| {
        let patch = patch(node);
        json_patch::merge(node, &patch);
    };
    let address = Address::node(&site.node.registered_name());
    api.edit(&address, change).await?.ok_or(cluster::Error::Missing(address))?;
    Ok(())
}
