//! A control plane's static pods, and its Node's labels.

use std::path::Path;

use cluster::{Access, Api, ObjectRef};
use config::{ClusterConfiguration, gates, yaml};
use host::files;
use node::{Failure, Result, engine::Service, self_hosted::Record, watch::Watch};
use render::{
    objects::{self, CONTROL_PLANE_LABELS},
    patches::Target,
    paths,
    pods::{Component, ManifestInputs},
};
use serde_json::Value;

use crate::context::RunContext;

/// Renders what this node will run and drops it, so that a patch that does not apply is found before anything is written.
pub fn validate(context: &RunContext, cluster: &ClusterConfiguration, kubelet: &Value) -> Result {
    rehearse_node(&context.node, cluster, kubelet)
}

/// [`validate`] for a node that need not be this host.
pub fn rehearse_node(node: &render::Node, cluster: &ClusterConfiguration, kubelet: &Value) -> Result {
    for component in components(node, cluster) {
        render::pods::manifest(component, cluster, node, &ManifestInputs::default())?;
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

pub fn announce_directory(context: &RunContext) {
    context.say(format!("[control-plane] Using manifest folder {:?}", context.directory(paths::MANIFESTS_DIR)));
}

/// Writes the manifest of a Kubernetes component.
pub fn create_pod(context: &RunContext, cluster: &ClusterConfiguration, component: Component) -> Result {
    if Record::exists(component) {
        context.say(format!("[control-plane] Writing no manifest for {:?}, which is self-hosted", component.name()));
        return Ok(());
    }
    context.say(format!("[control-plane] Creating static Pod manifest for {:?}", component.name()));
    write_manifest(context, cluster, component, Vec::new())
}

/// Writes any component's manifest. `etcd_initial_cluster` is empty except for an etcd member that joins.
pub fn write_manifest(
    context: &RunContext,
    cluster: &ClusterConfiguration,
    component: Component,
    etcd_initial_cluster: Vec<(String, String)>,
) -> Result {
    let external_ca = node::facts::has_external_ca(cluster);
    let pod = render::pods::manifest(
        component,
        cluster,
        &context.node,
        &ManifestInputs { external_ca, etcd_initial_cluster },
    )?;
    announce_patches(context, Target::Pod(component));
    if let (Component::Etcd, Some(etcd), false) = (component, cluster.etcd.local(), context.is_dry_run()) {
        files::make_dir(&etcd.data_dir, 0o700)?;
    }
    if component == Component::ApiServer {
        super::profile::write_files(context, cluster)?;
    }
    files::make_dir(context.directory(paths::MANIFESTS_DIR), 0o700)?;
    let path = component.manifest_path();
    let write = || context.write(&path, &yaml::to_string(&pod), files::PRIVATE);
    if !context.record(Service::Pod(component), &pod, write)?.is_yes() {
        context.say(format!("[control-plane] {path:?} is already up to date"));
    }
    Ok(())
}

pub fn announce_patches(context: &RunContext, target: Target) {
    node::facts::announce_patches(&context.node, target, &*context.report);
}

/// [`announce_patches`] for kube-proxy, which not every release patches.
pub fn announce_proxy_patches(context: &RunContext, cluster: &ClusterConfiguration) {
    if cluster.release().patches_kube_proxy {
        return announce_patches(context, Target::KubeProxyDaemonSet);
    }
    for patch in context.node.patches.of(Target::KubeProxyDaemonSet) {
        let (file, minor) = (&patch.file, cluster.release().minor);
        context
            .report
            .warn(&format!("[patches] Ignoring {file}: kube-proxy is no patch target in Kubernetes 1.{minor}"));
    }
}

/// Waits for the components, all of them unless the cluster asks for the API server alone.
pub async fn wait(context: &RunContext, cluster: &ClusterConfiguration) -> Result {
    let all = cluster.feature_gate(gates::WAIT_FOR_ALL_CONTROL_PLANE_COMPONENTS);
    wait_for(context, if all { &Component::KUBERNETES } else { &[Component::ApiServer] }).await
}

/// Waits for `components`, and fails as soon as any static pod is seen to crash.
pub async fn wait_for(context: &RunContext, components: &[Component]) -> Result {
    let timeout = context.timeouts.control_plane_component_health_check;
    context.say(format!(
        "[control-plane-check] Waiting for healthy control plane components. This can take up to {timeout}"
    ));
    let Some(address) = node::pods::local_api_server() else {
        return Err(Failure::new(format!("{} is missing or names no address", Component::ApiServer.manifest_path()))
            .line(format!("'{} init phase control-plane all' writes it", context.program)));
    };
    let api = Access::from_file(Path::new(paths::ADMIN_CONF)).await?.at(&format!("https://{address}"))?.client()?;
    let blame = |component, line: &str| context.blame(component, line);
    let static_pods: Vec<_> = Component::ALL.into_iter().filter(|component| !Record::exists(*component)).collect();
    // kubeadm accepts whichever pod answers, so an older one may delay this wait but must not use up its timeout.
    let mut watch = Watch::begin(&context.node, &static_pods, &blame)?.old_pods_after(timeout.as_std() / 4);
    watch.look().await?;
    // Restart the kubelet to clear CrashLoopBackOff, as when the API server started long before etcd was joined.
    if watch.any_backing_off() && node::kubelet::is_managed()? {
        node::kubelet::restart()?;
    }
    watch.until_ready(components, &api, timeout.as_std(), &*context.report).await?;
    node::engine::record_starts(&context.local_node(None, paths::ADMIN_CONF)).await
}

/// Says which labels and taints the Node gets.
pub fn announce_marks(context: &RunContext) {
    let marking = format!("[mark-control-plane] Marking the node {} as control-plane by adding the", context.node.name);
    context.say(format!("{marking} labels: [{}]", CONTROL_PLANE_LABELS.join(" ")));
    let taints: Vec<_> = context.node.taints.iter().map(render::kubelet::taint).collect();
    if !taints.is_empty() {
        context.say(format!("{marking} taints [{}]", taints.join(" ")));
    }
}

/// Gives the Node its labels and taints.
pub async fn mark(context: &RunContext, api: &Api) -> Result {
    patch_node(context, api, |current| objects::control_plane_patch(&context.node, current)).await
}

/// Waits for this host's Node, and applies a JSON merge patch that is made from it.
pub async fn patch_node(context: &RunContext, api: &Api, patch: impl Fn(&Value) -> Value) -> Result {
    node::kubelet::wait_registered(api, &context.node, context.timeouts.tls_bootstrap.as_std()).await?;
    let change = |node: &mut Value| {
        let patch = patch(node);
        json_patch::merge(node, &patch);
    };
    let address = ObjectRef::node(&context.node.registered_name());
    api.edit(&address, change).await?.ok_or(cluster::Error::Missing(address))?;
    Ok(())
}
