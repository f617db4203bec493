//! Whether this host can join, and this cluster can take it.

use std::path::Path;

use cluster::{Address, nodes};
use config::{DiscoveryMethod, Kind};
use host::preflight::{self, Check, Finding};
use ops::{
    Failure, Result,
    pki::{Folders, Pki},
    pods::Manifest,
};
use render::{paths, pods::Component};
use serde_json::Value;

use super::{Join, discovery::Found};
use crate::{
    site::Site,
    steps::preflight::{Preflight, error},
};

/// The API server's flags that name a file which the operator supplies.
const FILE_FLAGS: [&str; 11] = [
    "admission-control-config-file",
    "audit-policy-file",
    "audit-webhook-config-file",
    "authentication-config",
    "authentication-token-webhook-config-file",
    "authorization-config",
    "authorization-webhook-config-file",
    "egress-selector-config-file",
    "encryption-provider-config",
    "token-auth-file",
    "tracing-config-file",
];

pub async fn check(join: &mut Join) -> Result {
    join.site.say("[preflight] Running pre-flight checks");
    check_host(join).await?;
    let found = join.found().await?;
    refuse_taken_name(&join.site, &found).await?;
    let cluster = &found.stored.cluster;
    if join.is_control_plane() {
        super::control_plane::start_keys(join, cluster)?;
    }

    let preflight = Preflight::new(&join.site, &join.config.node_registration);
    let (checks, findings) = preflight.version_checks(cluster)?;
    let Some(control_plane) = &join.config.control_plane else { return preflight.run(checks, findings).await };

    join.site.say("[preflight] Running pre-flight checks before initializing the new control plane instance");
    if cluster.control_plane_endpoint.is_none() {
        return Err(Failure::new("this cluster cannot take a second control plane: it has no controlPlaneEndpoint")
            .line("that is one name or address that leads to any control plane, and is given to 'init'"));
    }
    let copied_by_hand = control_plane.certificate_key.is_none();
    if copied_by_hand {
        Pki::new(cluster, Folders::of(cluster)).check_shared()?;
    }
    let (more_checks, mut more_findings) = preflight.control_plane_checks(cluster, copied_by_hand).await?;
    // Between phases that are run one by one, the files may still be written.
    if join.site.will_run("kubelet-start") {
        let api_server = render::pods::manifest(Component::ApiServer, cluster, &join.site.node, &Default::default())?;
        more_findings.extend(missing_files(api_server));
    }
    preflight.run([checks, more_checks].concat(), [findings, more_findings].concat()).await?;
    preflight.pull_images(cluster, Kind::Join).await
}

/// Without one of these the API server exits, by when this node's etcd is a voting member.
fn missing_files(api_server: Value) -> Vec<Finding> {
    // An init container may make them.
    if !api_server["spec"]["initContainers"].is_null() {
        return Vec::new();
    }
    let manifest = Manifest { component: Component::ApiServer, pod: api_server, written: Default::default() };
    let missing = |flag: &str| {
        let file = ops::etcd::on_host(&manifest.pod, manifest.flag(flag).filter(|value| !value.is_empty())?)?;
        let why = format!("{file} does not exist, and the API server's --{flag} names it");
        (!Path::new(&file).exists()).then(|| error("APIServerFiles", &why, "copy it from another control plane"))
    };
    FILE_FLAGS.into_iter().filter_map(missing).collect()
}

async fn check_host(join: &Join) -> Result {
    let preflight = Preflight::new(&join.site, &join.config.node_registration);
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

/// Two kubelets under one name would fight over its pods. A Node that is this very host is no second one.
async fn refuse_taken_name(site: &Site, found: &Found) -> Result {
    let name = site.node.registered_name();
    let node = match found.api.get(&Address::node(&name)).await {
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
            "give this host another with --node-name or, if that one is gone, run 'kubewright node remove {name}'"
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_file_that_the_api_server_reads_has_to_be_on_the_host() {
        let dir = tempfile::tempdir().unwrap();
        host::files::write(dir.path().join("audit.yaml"), "", 0o600).unwrap();
        let flags =
            ["--audit-policy-file=/in/audit.yaml", "--audit-log-path=/in/log", "--encryption-provider-config=/in/keys"];
        let found = super::missing_files(json!({"spec": {
            "containers": [{"command": ["kube-apiserver"], "args": flags, "volumeMounts": [{"name": "a", "mountPath": "/in"}]}],
            "volumes": [{"name": "a", "hostPath": {"path": dir.path()}}],
        }}));
        let expected = format!("{}/keys does not exist", dir.path().display());
        assert!(matches!(&found[..], [one] if one.message.starts_with(&expected)), "{found:?}");
    }
}
