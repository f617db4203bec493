//! The configuration of the cluster that this host belongs to, for commands that were given no `--config`.

use std::{path::Path, time::Duration};

use config::{ClusterConfiguration, Documents, Kind};
use features::agent::Settings;
use host::files;
use node::{Failure, Result, manifest::Manifest};
use render::{paths, pods::Component};
use serde_json::json;

/// These commands are needed most when the cluster is down, so it is not waited for any longer.
const PATIENCE: Duration = Duration::from_secs(5);
/// Any of them may read the stored configuration. Not `$KUBECONFIG` or the user's own, which may be another cluster's.
const KUBECONFIGS: [&str; 3] = [paths::ADMIN_CONF, paths::SUPER_ADMIN_CONF, paths::KUBELET_CONF];

/// Where the configuration was found.
pub enum Source {
    /// In the cluster.
    Stored(ClusterConfiguration),
    /// In the agent's settings. Holds the error from asking the cluster.
    Agent(ClusterConfiguration, Failure),
    /// Nowhere, so [`shown_by_files`] has to do.
    Files(Failure),
}

/// Whether there is a kubeconfig with which to ask the cluster.
pub fn can_be_asked(kubeconfig: Option<&str>) -> bool {
    kubeconfig.is_some() || own_kubeconfigs().next().is_some()
}

/// The cluster's `ClusterConfiguration`, from the best source that answers.
pub async fn find(kubeconfig: Option<&str>) -> Source {
    match (stored(kubeconfig).await, Settings::last_seen_cluster()) {
        (Ok(cluster), _) => Source::Stored(cluster),
        (Err(failure), Some(cluster)) => Source::Agent(cluster, failure),
        (Err(failure), None) => Source::Files(failure),
    }
}

/// [`find`], as documents that have this node's name and API endpoint, if this host is a control plane.
///
/// One that is still being set up phase by phase has an API server's manifest, but nothing stored yet.
pub async fn find_with_node(kubeconfig: Option<&str>) -> Option<(Documents, Source)> {
    let endpoint = node::pods::local_api_server()?;
    let source = find(kubeconfig).await;
    let mut documents = match &source {
        Source::Stored(cluster) | Source::Agent(cluster, _) => as_documents(cluster),
        Source::Files(_) => shown_by_files(),
    };
    let mut set = |path, value| documents.set(Kind::Init, path, value, "this node");
    set("localAPIEndpoint.bindPort", json!(endpoint.port()));
    // A host that has moved needs certificates for its new address.
    if host::net::local_addresses().is_ok_and(|own| own.contains(&endpoint.ip())) {
        set("localAPIEndpoint.advertiseAddress", json!(endpoint.ip()));
    }
    let known_to_agent = || Settings::load().map(|settings| (settings.node_name, settings.cri_socket));
    if let Some((name, socket)) =
        node::this_node::read().ok().map(|it| (it.name, it.cri_socket)).or_else(known_to_agent)
    {
        set("nodeRegistration.name", json!(name));
        set("nodeRegistration.criSocket", json!(socket));
    }
    Some((documents, source))
}

/// What this host's files show of the `ClusterConfiguration`.
pub fn shown_by_files() -> Documents {
    let mut documents = Documents::default();
    let Ok(Some(manifest)) = Manifest::read(Component::ApiServer) else { return documents };
    let algorithm = || {
        let key = pki::PrivateKey::from_pem(files::read(manifest.flag("kubelet-client-key")?).ok()?).ok()?;
        Some(key.algorithm()?.name().to_owned())
    };
    let endpoint = || {
        let admins = [paths::ADMIN_CONF, paths::SUPER_ADMIN_CONF].into_iter();
        let file = admins.filter_map(|file| node::kubeconfig::read(file).ok()).next()?;
        let endpoint: config::Endpoint = file.server().strip_prefix("https://")?.trim_end_matches('/').parse().ok()?;
        let is_own = endpoint
            .ip()
            .is_some_and(|ip| ip.is_loopback() || manifest.flag("advertise-address") == Some(&ip.to_string()));
        (!is_own).then(|| endpoint.to_string())
    };
    let domain = || Some(node::kubelet::config().ok()?["clusterDomain"].as_str()?.to_owned());
    for (field, value) in [
        ("certificatesDir", manifest.host_path("k8s-certs").map(str::to_owned)),
        ("networking.serviceSubnet", manifest.flag("service-cluster-ip-range").map(str::to_owned)),
        ("networking.dnsDomain", domain()),
        ("encryptionAlgorithm", algorithm()),
        ("controlPlaneEndpoint", endpoint()),
    ] {
        if let Some(value) = value {
            documents.set(Kind::Cluster, field, value, "this host's files");
        }
    }
    documents
}

fn as_documents(cluster: &ClusterConfiguration) -> Documents {
    let mut documents = Documents::default();
    for (field, value) in json!(cluster).as_object().into_iter().flatten() {
        documents.set(Kind::Cluster, field, value.clone(), "the cluster's configuration");
    }
    documents
}

fn own_kubeconfigs() -> impl Iterator<Item = &'static str> {
    KUBECONFIGS.into_iter().filter(|file| Path::new(file).is_file())
}

async fn stored(kubeconfig: Option<&str>) -> Result<ClusterConfiguration> {
    let ask = async |kubeconfig: &str| {
        let fetch =
            async { Ok(cluster::stored::cluster(&node::admin::connect(kubeconfig, Duration::ZERO).await?).await?) };
        let late = |_| Err(Failure::new(format!("the cluster of {kubeconfig} did not answer in {PATIENCE:?}")));
        tokio::time::timeout(PATIENCE, fetch).await.unwrap_or_else(late)
    };
    let files: Vec<_> =
        kubeconfig.map_or_else(|| own_kubeconfigs().map(|file| file as &str).collect(), |file| vec![file]);
    let none = || Failure::new(format!("{} does not exist", paths::ADMIN_CONF));
    node::admin::first_success(files.into_iter().map(ask))
        .await
        .map_err(|all| all.into_iter().next().unwrap_or_else(none))
}
