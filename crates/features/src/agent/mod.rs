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
    identity::ClusterIdentity,
    pki::{Leaf, Pki, PkiDirectories, User, UserCredentials},
    probe::Probe,
    state,
    units::Unit,
};
use pki::Certificate;
use render::{
    Node,
    certificates::CA,
    kubeconfig::{Kubeconfig, Source},
    objects,
};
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
    /// The pin of the CA that the agent was installed with.
    pub ca_pin: String,
    /// The cluster's configuration, as last seen.
    pub cluster: ClusterConfiguration,
    /// The cluster's extras, as last seen.
    pub extras: Extras,
}

impl Settings {
    /// Reads them, unless they are missing, damaged or an earlier cluster's, which `kubeadm reset` leaves.
    pub fn load() -> Option<Self> {
        Self::of_any_cluster().ok()?.filter(|settings| settings.cluster_identity().is_ok())
    }

    /// Reads them, whichever cluster they are of, unless their file is missing or damaged.
    pub fn of_any_cluster() -> Result<Option<Self>> {
        state::load_cache(SETTINGS_FILE)
    }

    /// Settings from the host's own files, with every extra off. They are enough to run the checkpointer, and to ask
    /// the cluster for the rest.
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
        let ca_pin = Pki::new(cluster, PkiDirectories::of(cluster)).load_ca(&CA)?.certificate.pin().to_string();
        let (node_name, cri_socket) = (node.registered_name(), node.cri_socket.clone());
        Ok(Self { node_name, cri_socket, ca_pin, cluster: cluster.clone(), extras })
    }

    /// Writes them.
    pub fn store(&self) -> Result {
        state::store(SETTINGS_FILE, self)
    }

    /// The cluster's configuration as the agent last saw it.
    pub fn last_seen_cluster() -> Option<ClusterConfiguration> {
        Self::load().map(|settings| settings.cluster)
    }

    /// The identity of this host's cluster. It fails if that is not the cluster that these settings were made for.
    pub fn cluster_identity(&self) -> Result<ClusterIdentity> {
        let (file, known) = (CA.cert_path(&self.cluster), ClusterIdentity::load()?);
        // An unreadable file is left to the jobs, which report it.
        let pins = ca_pins(&self.cluster).unwrap_or_else(|_| vec![self.ca_pin.clone()]);
        if pins.is_empty() {
            return Err(Failure::new(format!("{file} is gone, as after a reset")));
        } else if !known.iter().flat_map(|known| &known.ca_pins).chain(&pins).any(|pin| *pin == self.ca_pin) {
            return Err(Failure::new(format!(
                "{file} is another cluster's: run 'kubewright agent install' to switch to that cluster"
            )));
        }
        ClusterIdentity::updated(known, None, &pins, self.format_1_series())
    }

    /// Format 1 named snapshots after the CA. Ignore that name after a reset: the next cluster may share the CA.
    fn format_1_series(&self) -> Option<&str> {
        (node::inputs::is_reset_since(SETTINGS_FILE) == Some(false)).then_some(&self.ca_pin)
    }

    /// This host's PKI.
    pub fn pki(&self) -> Pki {
        Pki::new(&self.cluster, PkiDirectories::of(&self.cluster))
    }
}

/// Records which cluster this control plane belongs to.
pub async fn identify_cluster(admin: &Api, cluster: &ClusterConfiguration) -> Result {
    let (id, pins) = (ClusterIdentity::fetch_id(admin).await?, ca_pins(cluster)?);
    let settings = Settings::of_any_cluster()?.filter(|settings| pins.contains(&settings.ca_pin));
    ClusterIdentity::updated(
        ClusterIdentity::load()?,
        id,
        &pins,
        settings.as_ref().and_then(Settings::format_1_series),
    )?
    .store()
}

fn ca_pins(cluster: &ClusterConfiguration) -> Result<Vec<String>> {
    Ok(node::facts::ca_pins(&CA.cert_path(cluster))?.iter().map(ToString::to_string).collect())
}

/// Whether any of these extras is the agent's job.
pub fn is_needed(extras: &Extras) -> bool {
    let Extras { serving_certificates, renewal, snapshots, etcd_maintenance, virtual_ip, .. } = extras;
    serving_certificates.enabled
        || renewal.enabled
        || snapshots.enabled
        || etcd_maintenance.enabled
        || virtual_ip.is_some()
}

/// Gives the agent its RBAC, identity and unit, and returns once it runs. `admin` is an administrator's client.
pub async fn install(
    admin: &Api,
    node: &Node,
    cluster: &ClusterConfiguration,
    extras: &Extras,
    timeout: Duration,
    report: &dyn Report,
) -> Result {
    let (rbac, records) = (objects::agent_rbac(), objects::agent_records());
    let create = futures::future::try_join_all(records.iter().map(|record| admin.create(record)));
    futures::try_join!(admin.converge_all(&rbac), create)?;

    identify_cluster(admin, cluster).await?;
    let before = Settings::load();
    let settings = Settings::new(node, cluster, extras.clone())?;
    let changed = before.as_ref() != Some(&settings);
    settings.store()?;
    if settings.pki().load_ca(&CA)?.authority.is_some() {
        ensure_kubeconfig(&settings, admin.server())?;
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
    Ok(UNIT.exists()? || files::exists(KUBECONFIG)? || Settings::of_any_cluster()?.is_some())
}

/// Removes the service and its files.
pub fn remove() -> Result {
    UNIT.remove()?;
    files::remove(KUBECONFIG)?;
    state::remove(SETTINGS_FILE)
}

/// Deletes the agent's kubeconfig after `kubeadm reset`, which deletes every other credential of the node.
pub(crate) fn remove_kubeconfig_after_reset() -> Result {
    for file in [render::paths::KUBELET_CONFIG, render::paths::KUBELET_CONF, render::paths::ADMIN_CONF] {
        if files::exists(file)? {
            return Ok(());
        }
    }
    Ok(files::remove(KUBECONFIG).map(drop)?)
}

/// Gives the agent a new kubeconfig if the cluster's CAs have changed, or if it has none that can be read.
pub(crate) fn follow_ca(settings: &Settings) -> Result {
    match node::pods::local_api_server() {
        Some(server) if settings.pki().key_path(&CA).exists() && !trusts_present_cas(settings)? => {
            ensure_kubeconfig(settings, &format!("https://{server}"))
        }
        _ => Ok(()),
    }
}

fn trusts_present_cas(settings: &Settings) -> Result<bool> {
    let kubeconfig = files::read_optional(KUBECONFIG)?.and_then(|bytes| Kubeconfig::parse(&bytes).ok());
    let Some(Source::Data(pem)) = kubeconfig.and_then(|kubeconfig| kubeconfig.ca()) else { return Ok(false) };
    Ok(Certificate::chain_from_pem(pem).ok() == Some(settings.pki().load_ca(&CA)?.bundle))
}

/// Replaces a kubeconfig that is damaged, has expired, or is from another CA. Nobody else has any use for it.
fn ensure_kubeconfig(settings: &Settings, server: &str) -> Result {
    let (pki, now) = (settings.pki(), Timestamp::now());
    let status = pki.status(&Leaf::Agent(KUBECONFIG.into()), now).ok().flatten();
    if status.is_some_and(|status| !status.external && status.validity.contains(now)) && trusts_present_cas(settings)? {
        return Ok(());
    }
    let organizations = &[objects::AGENTS_GROUP.to_owned()];
    let lifetime = settings.cluster.certificate_validity_period.as_std();
    let name = &format!("kubewright:agent:{}", settings.node_name);
    let user = User { name, credentials: UserCredentials::Certificate { organizations, lifetime } };
    let mut kubeconfig = pki.user_kubeconfig(user, server, now)?.result;
    kubeconfig.set_ca(pki.load_ca(&CA)?.bundle.iter().map(Certificate::to_pem).collect::<String>().as_bytes());
    files::write(KUBECONFIG, kubeconfig.to_yaml(), files::PRIVATE)?;
    Ok(())
}
