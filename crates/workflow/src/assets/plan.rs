//! What the configuration asks for, checked before anything is written: on a host, a mistake shows only in the journal.

use std::net::{IpAddr, Ipv4Addr};

use config::{BootstrapToken, ClusterConfiguration, Documents, Kind, NodeRegistration, Token, TokenUsage};
use jiff::Timestamp;
use node::{Failure, Report, Result};
use render::{
    Node,
    assets::{self, File},
    objects::RENDERED_GROUP,
    patches::Patches,
};
use serde_json::{Value, json};

use crate::{
    Selection,
    phase::Schedule,
    steps::{control_plane::rehearse_node, preflight::removed_node_flags},
};

/// The name of the first control plane's set.
pub const CONTROL_PLANE: &str = "control-plane";
/// The name of the set of its private keys, where user data must not hold them.
pub const KEYS: &str = "control-plane-keys";
/// The name of the set that serves every worker.
const WORKER: &str = "worker";

/// Placeholders for the host's name and address, so that the configuration resolves. Neither is rendered.
const SOME_NAME: &str = "some-host.invalid";
const SOME_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

pub struct Plan {
    pub cluster: ClusterConfiguration,
    /// The first control plane, as far as it is known.
    pub control_plane: Node,
    /// Its patches, where its set has them.
    pub patches: Vec<File>,
    /// Each with the name of its set.
    pub workers: Vec<(String, Node)>,
    /// The cluster's URL.
    pub server: String,
    /// The KubeletConfiguration that `init` will store.
    pub kubelet: Value,
    /// The workers' token. It has a value only if the configuration gives one.
    pub token: BootstrapToken,
    documents: Documents,
}

impl Plan {
    pub fn new(documents: &Documents, workers: &[String], report: &dyn Report) -> Result<Self> {
        let resolved = documents.init(&some_host())?;
        let config::Init { init, cluster, .. } = &resolved;
        refuse_what_cannot_boot(documents, &resolved)?;
        let kubelet = crate::init::Init::future_kubelet_config(&resolved);
        let warnings = cluster.version_warning().into_iter().chain(cluster.release_warnings());
        warnings.chain(kubelet.warnings).for_each(|warning| report.warn(&format!("warning: {warning}")));

        let mut control_plane = node(&init.node_registration, init.patches.as_ref(), report)?;
        control_plane.local_api_endpoint = Some(init.local_api_endpoint);
        let workers = worker_nodes(documents, workers, &control_plane, report)?;
        for node in workers.iter().map(|(_, node)| node).chain([&control_plane]) {
            rehearse_node(node, cluster, &kubelet.document)?;
            if let Some(found) = removed_node_flags(node, cluster, None)?.first() {
                return Err(Failure::new(&found.message).line(&found.fix));
            }
        }
        Ok(Self {
            cluster: cluster.clone(),
            patches: patch_files(init.patches.as_ref(), &control_plane.patches)?,
            server: control_plane.cluster_url(cluster)?,
            control_plane,
            workers,
            kubelet: kubelet.document,
            token: worker_token(documents, &init.bootstrap_tokens, report)?,
            documents: documents.clone(),
        })
    }

    /// The file that the first control plane runs `init` with.
    pub fn init_config(&self, token: &Token) -> String {
        let mut documents = self.documents.clone();
        let token = BootstrapToken { token: Some(token.clone()), ..self.token.clone() };
        documents.set(Kind::Init, "bootstrapTokens[0]", json!(token), "render");
        if documents.get(Kind::Init, "patches").is_some() {
            let carried = (!self.patches.is_empty()).then(|| json!({"directory": assets::PATCHES_DIR}));
            documents.set(Kind::Init, "patches", carried, "render");
        }
        assets::init_config(&documents)
    }
}

fn some_host() -> config::HostFacts {
    config::HostFacts { hostname: SOME_NAME.into(), ipv4: Some(SOME_ADDRESS), ..Default::default() }
}

fn node(registration: &NodeRegistration, patches: Option<&config::Patches>, report: &dyn Report) -> Result<Node> {
    let patches = patches.map(|patches| node::facts::read_patches(&patches.directory, report)).transpose()?;
    // A node with no name of its own has its host's, and so gets no --hostname-override.
    let host = render::HostFacts { host_name: SOME_NAME.into(), ..Default::default() };
    Ok(Node::new(registration, None, patches.unwrap_or_default(), host))
}

fn refuse_what_cannot_boot(documents: &Documents, resolved: &config::Init) -> Result {
    let address = documents.get(Kind::Init, "localAPIEndpoint.advertiseAddress").and_then(Value::as_str);
    let has_address = address.and_then(|text| text.parse::<IpAddr>().ok()).is_some_and(|ip| !ip.is_unspecified());
    if resolved.cluster.control_plane_endpoint.is_none() && !has_address {
        return Err(Failure::new("the configuration does not say where workers will find the API server")
            .line("set controlPlaneEndpoint, or localAPIEndpoint.advertiseAddress"));
    }
    if documents.get(Kind::Cluster, "kubernetesVersion").is_none() {
        return Err(Failure::new(
            "kubernetesVersion is not set, so workers could get files for another version than init's",
        )
        .line("set it to the version of the hosts' kubelet"));
    }
    if resolved.init.dry_run {
        return Err(Failure::new("dryRun: the control plane would only dry-run init").line("remove that field"));
    }
    let tree = crate::init::phases();
    let phases = Schedule::new(&tree, &Selection::AllBut(resolved.init.skip_phases.clone()))?.paths();
    if !phases.iter().any(|phase| phase == "bootstrap-token") {
        return Err(Failure::new("skipPhases: without the phase bootstrap-token, no rendered worker could join"));
    }
    if resolved.extras.balancer.kube_proxy == Some(true) {
        return Err(Failure::new("Extras: balancer.kubeProxy needs the balancer on every node")
            .line("a rendered worker has none: turn that off, or add workers with 'join'"));
    }
    Ok(())
}

/// The configuration's first token, limited to requesting a node's client certificate.
fn worker_token(documents: &Documents, tokens: &[BootstrapToken], report: &dyn Report) -> Result<BootstrapToken> {
    let (asked, now) = (tokens.first().cloned().unwrap_or_default(), Timestamp::now());
    match asked.expiration(now) {
        None => {
            return Err(Failure::new("bootstrapTokens[0].ttl: the workers' token has to expire")
                .line("it is stored in every worker's files; give it a lifetime, such as 24h"));
        }
        Some(end) if end <= now => {
            return Err(Failure::new(format!("bootstrapTokens[0].expires: the workers' token expired at {end}"))
                .line("write a later time, or a ttl, which counts from init"));
        }
        Some(_) => {}
    }
    let (usages, groups) = (vec![TokenUsage::Authentication], vec![RENDERED_GROUP.to_owned()]);
    for (field, ours) in [("usages", json!(usages)), ("groups", json!(groups))] {
        let field = format!("bootstrapTokens[0].{field}");
        if documents.get(Kind::Init, &field).is_some_and(|written| *written != ours) {
            report
                .warn(&format!("warning: {field} becomes {ours}, as this is the workers' token; 'join' needs another"));
        }
    }
    Ok(BootstrapToken { usages, groups, ..asked })
}

fn worker_nodes(
    documents: &Documents,
    names: &[String],
    control_plane: &Node,
    report: &dyn Report,
) -> Result<Vec<(String, Node)>> {
    let for_control_plane = documents.get(Kind::Join, "controlPlane").is_some();
    if for_control_plane {
        report.warn("warning: the JoinConfiguration is a control plane's, and is not used for workers");
    }
    let for_workers = documents.has(Kind::Join) && !for_control_plane;
    let mut documents = if for_workers { documents.clone() } else { Documents::default() };
    // A set has the CA and the token in it, and discovers nothing.
    documents.set(Kind::Join, "discovery", json!({"file": {"kubeConfigPath": "/unused"}}), "render");
    let join = documents.join(&some_host())?;
    let common = node(&join.node_registration, join.patches.as_ref(), report)?;

    let mut workers = Vec::new();
    for name in names {
        documents.set(Kind::Join, "nodeRegistration.name", name.as_str(), "--workers");
        workers.push(Node { name: documents.join(&some_host())?.node_registration.name, ..common.clone() });
    }
    if workers.is_empty() {
        if common.name == SOME_NAME {
            return Ok(vec![(WORKER.to_owned(), common)]);
        }
        workers.push(common);
    }
    let mut taken =
        std::collections::BTreeSet::from([CONTROL_PLANE.to_owned(), KEYS.to_owned(), control_plane.registered_name()]);
    if let Some(name) = workers.iter().map(Node::registered_name).find(|name| !taken.insert(name.clone())) {
        return Err(Failure::new(format!("a worker cannot be named {name:?}: another node or its set has that name")));
    }
    Ok(workers.into_iter().map(|node| (node.registered_name(), node)).collect())
}

fn patch_files(directory: Option<&config::Patches>, patches: &Patches) -> Result<Vec<File>> {
    let Some(directory) = directory else { return Ok(Vec::new()) };
    let carry = |name: &str| {
        let text = super::directory::read_text(&std::path::Path::new(&directory.directory).join(name))?;
        Ok(File::private(format!("{}/{name}", assets::PATCHES_DIR), text))
    };
    patches.files().into_iter().map(carry).collect()
}
