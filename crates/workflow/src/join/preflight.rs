//! Whether this host can join, and this cluster can take it.

use std::path::Path;

use cluster::{ObjectRef, nodes, shared_certs};
use config::{DiscoveryMethod, Kind};
use host::preflight::{self, Check};
use node::{
    Failure, Result,
    pki::{Pki, PkiDirectories},
};
use render::paths;

use super::{Join, discovery::DiscoveredCluster};
use crate::{
    context::RunContext,
    steps::{
        flag_files,
        preflight::{Preflight, virtual_ip_finding},
    },
};

pub async fn check(join: &mut Join) -> Result {
    join.context.say("[preflight] Running pre-flight checks");
    check_host(join).await?;
    let found = join.found().await?;
    refuse_taken_name(&join.context, &found).await?;
    let cluster = &found.stored.cluster;
    if join.is_control_plane() {
        super::control_plane::start_keys(join, cluster)?;
    }

    let preflight = Preflight::new(&join.context, &join.config.node_registration);
    let (mut checks, findings) = preflight.version_checks(cluster)?;
    checks.extend(preflight.loopback_port_checks(cluster, &found.stored.extras)?);
    let Some(control_plane) = &join.config.control_plane else { return preflight.run(checks, findings).await };

    join.context.say("[preflight] Running pre-flight checks before initializing the new control plane instance");
    if cluster.control_plane_endpoint.is_none() {
        return Err(Failure::new("this cluster cannot take a second control plane: it has no controlPlaneEndpoint")
            .line("that is one name or address that leads to any control plane, and is given to 'init'"));
    }
    if features::rotation::Rotation::fetch(&found.api).await?.is_active() {
        return Err(Failure::new("this cluster cannot take a control plane while its keys are being replaced")
            .line("'kubewright rotate' on a control plane says what that waits for"));
    }
    let copied_by_hand = control_plane.certificate_key.is_none();
    if copied_by_hand {
        Pki::new(cluster, PkiDirectories::of(cluster)).check_shared()?;
    }
    let (more_checks, mut more_findings) = preflight.control_plane_checks(cluster, copied_by_hand).await?;
    let virtual_ip = found.stored.extras.virtual_ip.as_ref();
    more_findings.extend(virtual_ip.and_then(|it| features::virtual_ip::link_of(it).err()).map(virtual_ip_finding));
    // Between phases that are run one by one, the files may still be written.
    let will_run = |phase: &str| join.scheduled.iter().any(|path| path == phase);
    if will_run("kubelet-start") {
        let key = control_plane.certificate_key.as_ref();
        let uploaded = match key.filter(|_| will_run("control-plane-prepare/download-certs")) {
            // The phase that downloads reports a failure, with its remedy.
            Some(key) => shared_certs::download(&found.api, cluster, key).await.ok().map(|(_, files)| files),
            None => Some(Default::default()),
        };
        if let Some(uploaded) = uploaded {
            more_findings.extend(flag_files::review(&join.context, cluster, &uploaded)?);
        }
    }
    preflight.run([checks, more_checks].concat(), [findings, more_findings].concat()).await?;
    preflight.pull_images(cluster, Kind::Join).await
}

async fn check_host(join: &Join) -> Result {
    let preflight = Preflight::new(&join.context, &join.config.node_registration);
    preflight.run(vec![Check::IsPrivilegedUser], Vec::new()).await?;
    let set = preflight::Join {
        kubernetes_dir: Path::new(paths::KUBERNETES_DIR),
        ca_cert_path: (!join.is_control_plane()).then(|| Path::new(&join.config.ca_cert_path)),
        discovery_host: match &join.config.discovery.method {
            DiscoveryMethod::BootstrapToken(token) => Some(token.api_server_endpoint.host()),
            DiscoveryMethod::File(_) => None,
        },
    };
    preflight.run([set.checks(), preflight.host_checks()].concat(), Vec::new()).await
}

/// Refuses the name of a Ready Node on another host: two kubelets with one name would fight over its pods.
async fn refuse_taken_name(context: &RunContext, found: &DiscoveredCluster) -> Result {
    let name = context.node.registered_name();
    let node = match found.api.get(&ObjectRef::node(&name)).await {
        Err(error) if error.status() == Some(403) => None,
        other => other?,
    };
    let machine_id = host::files::read_optional("/etc/machine-id")?.unwrap_or_default();
    let (machine_id, addresses) = (String::from_utf8_lossy(&machine_id), host::net::local_addresses()?);
    if node.is_some_and(|node| nodes::is_ready(&node) && !nodes::describes(&node, machine_id.trim(), &addresses)) {
        return Err(Failure::new(format!(
            "a Node with name {name:?} and status \"Ready\" already exists in the cluster"
        ))
        .line(format!(
            "choose another name with --node-name or, if that node is gone, run 'kubewright node remove {name}'"
        )));
    }
    Ok(())
}
