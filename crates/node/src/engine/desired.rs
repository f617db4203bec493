//! What a node should have, and the renders that tell hand edits from what is merely out of date. No I/O.

use std::collections::BTreeMap;

use config::{ClusterConfiguration, Etcd, Release};
use render::{
    Node,
    edits::{self, Baseline, Setting},
    paths,
    pods::{Component, ManifestInputs},
};
use serde_json::Value;

use super::{Observed, Service};
use crate::{Result, inputs::proxy_variables, manifest::Manifest, pods};

/// All that a node's documents are rendered from.
#[derive(Clone)]
pub struct Configuration {
    /// The cluster's configuration.
    pub cluster: ClusterConfiguration,
    /// The cluster's KubeletConfiguration. With none, the kubelet is left out.
    pub kubelet: Option<Value>,
    /// The node's own inputs.
    pub node: Node,
    /// Whether `ca.crt` is there without its key.
    pub external_ca: bool,
}

/// The documents that a node should have.
#[derive(Default)]
pub struct Desired {
    pub(super) targets: BTreeMap<Service, Target>,
    /// The cluster's endpoint and this node's API server, for kubeconfigs that have to move from one to the other.
    pub(super) urls: Option<(String, String)>,
}

pub(super) struct Target {
    pub render: Value,
    pub baseline: Baseline,
}

impl Desired {
    /// Renders `wanted` for a node that should have `stored` now. With `moves_version`, image tags are no hand edits.
    /// `retired` is for a node with no record: see [`Configuration::retired_by`].
    pub fn new(
        wanted: &Configuration,
        stored: &Configuration,
        retired: &[String],
        observed: &Observed,
        moves_version: bool,
    ) -> Result<Self> {
        let (stored, mut targets) = (stored.as_found(observed), BTreeMap::new());
        for service in wanted.services() {
            let mut baseline = baseline(service, &stored, retired, observed, moves_version || service == Service::ETCD);
            let (found, render) = (observed.document(service), wanted.render(service, observed)?);
            let leftovers = edits::differences(found, &[&render]).into_iter().filter(|it| is_leftover(it, found));
            baseline.retired.extend(leftovers.map(|setting| setting.digest(found)));
            targets.insert(service, Target { render, baseline });
        }
        let urls = wanted.node.cluster_url(&wanted.cluster).ok().zip(wanted.node.local_url().ok());
        Ok(Self { targets, urls })
    }

    /// Leaves out the services that `keep` does not accept.
    pub fn only(mut self, keep: impl Fn(Service) -> bool) -> Self {
        self.targets.retain(|service, _| keep(*service));
        self
    }

    /// Adds the last render of each service that is not here yet, for when the cluster cannot be asked.
    pub fn or_last_rendered(mut self, observed: &Observed) -> Self {
        for (service, applied) in &observed.record.services {
            let Some(render) = applied.pending.last().or(applied.rendered.as_ref()).cloned() else { continue };
            let reference = applied.rendered.iter().chain(&applied.pending).cloned().collect();
            self.targets
                .entry(*service)
                .or_insert(Target { render, baseline: Baseline { reference, ..Baseline::default() } });
        }
        self
    }

    /// Whether it says what `service` should have.
    pub fn has(&self, service: Service) -> bool {
        self.targets.contains_key(&service)
    }
}

impl Configuration {
    /// The services that a node with this configuration runs.
    pub fn services(&self) -> impl Iterator<Item = Service> {
        Service::ALL.into_iter().filter(|service| match service {
            Service::Kubelet => self.kubelet.is_some(),
            Service::Pod(Component::Etcd) if self.cluster.etcd.local().is_none() => false,
            Service::Pod(_) => self.node.local_api_endpoint.is_some(),
        })
    }

    /// One service's document, without hand edits. An etcd member keeps the peers that it was told of when it joined.
    pub fn render(&self, service: Service, observed: &Observed) -> Result<Value> {
        let Service::Pod(component) = service else {
            return Ok(render::kubelet::node_config(
                &self.cluster,
                &self.node,
                self.kubelet.as_ref().unwrap_or_default(),
            )?);
        };
        let etcd_initial_cluster = Manifest::of(component, observed.document(service)).joined_members();
        let inputs = ManifestInputs { external_ca: self.external_ca, etcd_initial_cluster };
        Ok(render::pods::manifest(component, &self.cluster, &self.node, &inputs)?)
    }

    /// The digests of the settings that `wanted` changes or removes.
    ///
    /// A node with no record cannot tell an old setting from a hand edit, so the cluster keeps these for it.
    pub fn retired_by(&self, wanted: &Self, observed: &Observed) -> Result<Vec<String>> {
        let mut digests = Vec::new();
        for service in self.services() {
            let (old, new) = (self.render(service, observed)?, wanted.render(service, observed)?);
            digests.extend(edits::differences(&old, &[&new]).iter().map(|setting| setting.digest(&old)));
        }
        Ok(digests)
    }

    /// This configuration with etcd's tag and the facts of the host as the node's documents show them.
    pub fn as_found(&self, observed: &Observed) -> Self {
        let manifest = |component| Manifest::of(component, observed.document(Service::Pod(component)));
        let (mut found, server) = (self.clone(), manifest(Component::ApiServer));
        let host = &mut found.node.host;
        let is_mounted = |dir: &&str| server.host_path(&dir.trim_start_matches('/').replace('/', "-")).is_some();
        host.extra_ca_dirs = paths::EXTRA_CA_DIRS.into_iter().filter(is_mounted).map(str::to_owned).collect();
        host.proxy_env = proxy_variables(
            &Component::KUBERNETES.map(manifest).into_iter().filter(|it| !it.pod.is_null()).collect::<Vec<_>>(),
        );
        host.systemd_resolved = observed.document(Service::Kubelet)["resolvConf"] == paths::RESOLVED_CONF;
        found.external_ca = manifest(Component::ControllerManager).flag("cluster-signing-key-file") == Some("");
        found.with_etcd_tag_of(observed)
    }

    /// Keeps the tag that this node's etcd runs, unless the configuration names one.
    pub fn with_etcd_tag_of(mut self, observed: &Observed) -> Self {
        let tag = pods::split_image(pods::image(observed.document(Service::ETCD))).1.strip_prefix(':');
        if let (Etcd::Local(local), Some(tag)) = (&mut self.cluster.etcd, tag) {
            local.image_tag.get_or_insert_with(|| tag.to_owned());
        }
        self
    }

    /// What a node gets when its operator has added nothing.
    fn without_additions(&self) -> Self {
        let (mut bare, none) = (self.clone(), config::ControlPlaneComponent::default);
        let cluster = &mut bare.cluster;
        (cluster.api_server.component, cluster.controller_manager, cluster.scheduler) = (none(), none(), none());
        if let Etcd::Local(local) = &mut cluster.etcd {
            (local.extra_args, local.extra_envs) = Default::default();
        }
        bare.kubelet = Some(render::kubelet::cluster_config(cluster, None).document);
        bare.node.patches = Default::default();
        bare
    }
}

/// The baseline for finding hand edits: the last render if the node has a record, or else the defaults. Without a
/// record, a setting that differs from the defaults both in the configuration and on disk may be a hand edit or out of
/// date, and so is a conflict.
fn baseline(
    service: Service,
    stored: &Configuration,
    retired: &[String],
    observed: &Observed,
    retag: bool,
) -> Baseline {
    let found = observed.document(service);
    let versioned = if service == Service::Kubelet || service == Service::ETCD { Service::API_SERVER } else { service };
    let version = pods::tagged_version(pods::image(observed.document(versioned))).filter(|_| retag);
    let own_version = version.unwrap_or_else(|| stored.cluster.kubernetes_version.clone());
    let render_at = |configuration: &Configuration, version| {
        let mut configuration = configuration.clone();
        configuration.cluster.kubernetes_version = version;
        let mut render = configuration.render(service, observed).ok()?;
        if let Some(image) = render.pointer_mut("/spec/containers/0/image").filter(|_| retag) {
            let repository = pods::split_image(image.as_str().unwrap_or_default()).0;
            *image = format!("{repository}{}", pods::split_image(pods::image(found)).1).into();
        }
        Some(render)
    };
    // kubeadm may have upgraded the node, and an etcd that was held back has the manifest of an older release.
    let at_every_version = |configuration| {
        let versions = Release::all().iter().map(Release::kubeadm).chain([own_version.clone()]);
        versions.filter_map(move |version| render_at(configuration, version))
    };
    let applied = observed.record.services.get(&service).cloned().unwrap_or_default();
    let (mut earlier, bare): (Vec<_>, _) =
        (at_every_version(stored).chain(applied.pending).collect(), stored.without_additions());
    if let Some(rendered) = applied.rendered {
        return Baseline { reference: vec![rendered], earlier, retired: Vec::new() };
    }
    earlier.extend(at_every_version(&bare));
    Baseline { reference: Vec::from_iter(render_at(&bare, own_version.clone())), earlier, retired: retired.to_vec() }
}

/// Whether a setting on disk would do harm if it were kept as a hand edit.
pub(super) fn is_leftover(setting: &Setting, found: &Value) -> bool {
    match setting.to_string().as_str() {
        // A member that starts with this flag again drops its peers.
        "--force-new-cluster" => true,
        // The socket was in the kubelet's flags when this file was written, and an upgrade takes it out of those.
        "containerRuntimeEndpoint" => setting.get(found).as_str().is_none_or(str::is_empty),
        _ => false,
    }
}
