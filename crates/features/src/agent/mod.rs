//! The agent's files, identity and unit: putting them on a control plane, and taking them off.

pub(crate) mod context;
pub(crate) mod metrics;

use std::time::Duration;

use cluster::{Api, Deadline};
use config::{ClusterConfiguration, Extras};
use host::files;
use jiff::Timestamp;
use node::{
    Failure, Report, Result,
    pki::{Folders, Leaf, Pki, User, UserCredentials},
    probe::Probe,
    state,
    units::Unit,
};
use render::{Node, certificates::CA, objects};
use serde::{Deserialize, Serialize};

/// Where the agent serves `/livez`, `/healthz` and `/metrics`.
pub const ADDRESS: &str = "127.0.0.1:6446";
/// The agent's identity.
pub const KUBECONFIG: &str = "/var/lib/kubewright/agent.conf";

const SETTINGS_FILE: &str = "agent.json";
/// Its service.
pub const UNIT: Unit = Unit {
    name: "kubewright-agent",
    description: "Approver of kubelet serving certificates, and renewal of the control plane's",
    arguments: "agent",
    environment: None,
};

/// All that the agent must know when there is no API to ask.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    /// The name of this host's Node.
    pub node_name: String,
    /// The container runtime's endpoint.
    pub cri_socket: String,
    /// The pin of the cluster's CA, by which a later cluster on this host is told from it.
    pub ca_pin: String,
    /// The cluster's configuration, as last seen.
    pub cluster: ClusterConfiguration,
    /// The cluster's extras, as last seen.
    pub extras: Extras,
}

impl Settings {
    /// Reads them.
    pub fn load() -> Result<Self> {
        let unset = || {
            Failure::new(format!("{}/{SETTINGS_FILE} does not exist", state::DIR))
                .line("'kubewright agent install' sets the agent up on a control plane")
        };
        state::load(SETTINGS_FILE)?.ok_or_else(unset)
    }

    /// Reads them, unless their file is missing or damaged.
    pub fn cached() -> Result<Option<Self>> {
        state::load_cache(SETTINGS_FILE)
    }

    /// What the host's own files tell, with every extra off. That is enough to run the checkpointer, and to ask the
    /// cluster for the rest.
    pub fn provisional() -> Result<Self> {
        let node = node::this_node::read()?;
        let mut cluster = config::Documents::default().cluster(&config::HostFacts::default())?;
        let manifest = node::manifest::Manifest::read(render::pods::Component::ApiServer)?;
        if let Some(directory) = manifest.as_ref().and_then(|manifest| manifest.host_path("k8s-certs")) {
            directory.clone_into(&mut cluster.certificates_dir);
        }
        Self::new(&node, &cluster, Extras::NONE)
    }

    fn new(node: &Node, cluster: &ClusterConfiguration, extras: Extras) -> Result<Self> {
        let ca_pin = Pki::new(cluster, Folders::of(cluster)).load_ca(&CA)?.certificate.pin().to_string();
        let (node_name, cri_socket) = (node.registered_name(), node.cri_socket.clone());
        Ok(Self { node_name, cri_socket, ca_pin, cluster: cluster.clone(), extras })
    }

    /// Writes them.
    pub fn store(&self) -> Result {
        state::store(SETTINGS_FILE, self)
    }

    /// This host's PKI.
    pub fn pki(&self) -> Pki {
        Pki::new(&self.cluster, Folders::of(&self.cluster))
    }
}

/// Whether any of these extras is the agent's job.
pub fn is_needed(extras: &Extras) -> bool {
    extras.serving_certificates.enabled || extras.renewal.enabled || extras.snapshots.enabled
}

/// Gives the agent its rights, identity and unit, and returns once it runs. `admin` is an administrator's client.
pub async fn install(
    admin: &Api,
    node: &Node,
    cluster: &ClusterConfiguration,
    extras: Extras,
    timeout: Duration,
    report: &dyn Report,
) -> Result {
    let (rights, records) = (objects::agent_rbac(), objects::agent_records());
    let create = futures::future::try_join_all(records.iter().map(|record| admin.create(record)));
    futures::try_join!(admin.converge_all(&rights), create)?;

    let before = Settings::load().ok();
    let settings = Settings::new(node, cluster, extras)?;
    let changed = before.as_ref() != Some(&settings);
    settings.store()?;
    if settings.pki().load_ca(&CA)?.authority.is_some() {
        ensure_identity(&settings, admin.server())?;
        let api = node::pods::local_client(KUBECONFIG).await?;
        let ledger = cluster::ObjectRef::system("ConfigMap", objects::LEDGER);
        Deadline::after(timeout).retry(async || api.get(&ledger).await, cluster::Error::may_settle).await?;
    } else if !files::exists(KUBECONFIG)? {
        report.warn(&format!(
            "[agent] With no CA key the agent has no identity, so it approves and restarts nothing: \
             for that, put a kubeconfig for the group {} at {KUBECONFIG}",
            objects::AGENTS_GROUP
        ));
    }

    if !host::systemd::is_running() {
        report.warn("[agent] There is no systemd here: keep 'kubewright agent' running yourself");
        return Ok(());
    }
    UNIT.install(changed)?;
    let probe = Probe::new(&format!("http://{ADDRESS}/livez")).await?;
    Deadline::after(timeout).retry(async || probe.ask().await, |_| true).await.map_err(|error| {
        let log = host::systemd::journal(UNIT.name, Timestamp::UNIX_EPOCH, 5).unwrap_or_default();
        Failure::new(format!("the agent has not started: {error}"))
            .lines(log.iter().map(|line| format!("its log says: {line}")))
    })?;
    report.say(&format!("[agent] {}.service is running, with its metrics at http://{ADDRESS}/metrics", UNIT.name));
    Ok(())
}

/// Whether the agent was ever set up on this host, whatever has become of its settings.
pub fn is_installed() -> Result<bool> {
    Ok(UNIT.exists()? || files::exists(KUBECONFIG)? || Settings::cached()?.is_some())
}

/// Removes the service and its files.
pub fn remove() -> Result {
    UNIT.remove()?;
    files::remove(KUBECONFIG)?;
    state::remove(SETTINGS_FILE)
}

/// One that is left from an earlier cluster, or is damaged, is replaced: nobody else has any use for it.
fn ensure_identity(settings: &Settings, server: &str) -> Result {
    let (pki, now) = (settings.pki(), Timestamp::now());
    let status = pki.status(&Leaf::Agent(KUBECONFIG.into()), now).ok().flatten();
    if status.is_some_and(|status| !status.external && status.validity.contains(now)) {
        return Ok(());
    }
    let organizations = &[objects::AGENTS_GROUP.to_owned()];
    let lifetime = settings.cluster.certificate_validity_period.as_std();
    let name = &format!("kubewright:agent:{}", settings.node_name);
    let user = User { name, credentials: UserCredentials::Certificate { organizations, lifetime } };
    files::write(KUBECONFIG, pki.user_kubeconfig(user, server, now)?.result.to_yaml(), files::PRIVATE)?;
    Ok(())
}
