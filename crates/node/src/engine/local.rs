//! The real node: this host's disk, systemd and container runtime.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    os::unix::fs::MetadataExt,
    path::Path,
};

use cluster::{Api, Deadline};
use config::{ClusterConfiguration, Timeouts, Version};
use host::{
    cri::{ContainerState, Runtime},
    files, systemd,
};
use jiff::Timestamp;
use render::{Node, kubeconfig::Kubeconfig, objects::KUBE_SYSTEM, patches::Target, pods::Component};
use serde_json::Value;

use super::{Credential, CredentialChange, Env, File, Files, Instance, NewFile, Service};
use crate::{
    Failure, Report, Result,
    etcd::{EtcdConnection, LocalEtcdMember, versions},
    kubelet,
    lease::DisruptionLease,
    pki::{Leaf, Pki, PkiDirectories, Renewable},
    pods,
    restart::{Restarter, Stopped},
    self_hosted::Record,
    state,
    watch::Blame,
};

/// Twice the size of an undo log that holds every manifest, certificate and kubeconfig.
const RESERVE_BYTES: usize = 256 << 10;

/// This host's disk.
pub struct HostFiles;

/// This host as the engine's [`Env`].
pub struct LocalNode<'a> {
    /// The Lease, which a plan that stops a component needs.
    pub lease: Option<&'a DisruptionLease<'a>>,
    /// Says where a flag that a component refuses was written.
    pub blame: Blame<'a>,
    /// What lines of output begin with.
    pub tag: &'a str,
    node: &'a Node,
    /// For asking this host's API server whether it is ready.
    kubeconfig: &'a str,
    timeouts: Timeouts,
    report: &'a dyn Report,
    pki: Option<(Pki, &'a ClusterConfiguration)>,
    stopped: RefCell<BTreeMap<Component, Stopped>>,
}

impl<'a> LocalNode<'a> {
    /// `cluster` is the configuration to bring the node to. Without it, the engine sees no certificates.
    pub fn new(
        node: &'a Node,
        cluster: Option<&'a ClusterConfiguration>,
        kubeconfig: &'a str,
        timeouts: Timeouts,
        report: &'a dyn Report,
    ) -> Self {
        let cluster = cluster.filter(|_| node.local_api_endpoint.is_some());
        let pki = cluster.map(|cluster| (Pki::new(cluster, PkiDirectories::of(cluster)), cluster));
        let (lease, blame, stopped) = (None, &|_, _: &str| None, RefCell::default());
        Self { lease, blame, tag: "[restart]", node, kubeconfig, timeouts, report, pki, stopped }
    }

    /// Starts generating `count` keys, so that a stopped component does not wait for them.
    pub fn prepare_keys(&self, count: usize) {
        self.pki.iter().for_each(|(pki, _)| pki.prepare_keys(count));
    }

    /// A restarter that asks `api`, a client for this host's API server.
    pub fn restarter<'b>(&'b self, api: &'b Api) -> Restarter<'b> {
        Restarter { node: self.node, api, timeout: self.timeouts.upgrade_manifests.as_std(), report: self.report }
    }

    async fn restart_kubelet(&self) -> Result {
        kubelet::restart_and_wait(self.node, self.timeouts.kubelet_health_check, self.report).await
    }

    fn read_kubeconfig(&self, leaf: Renewable) -> Result<(String, Kubeconfig)> {
        let path = self.files_of(leaf).pop().unwrap_or_default();
        let parsed = crate::kubeconfig::read(&path)?;
        Ok((path, parsed))
    }
}

impl NewFile {
    /// This host's kubeconfig at `path` as `change` leaves it.
    pub fn kubeconfig(path: &str, change: impl FnOnce(&mut Kubeconfig)) -> Result<Self> {
        let mut kubeconfig = crate::kubeconfig::read(path)?;
        change(&mut kubeconfig);
        Ok(Self { path: path.to_owned(), content: kubeconfig.to_yaml(), mode: files::PRIVATE })
    }
}

impl Env for LocalNode<'_> {
    fn files(&self) -> &dyn Files {
        &HostFiles
    }

    fn report(&self) -> &dyn Report {
        self.report
    }

    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn self_hosted(&self, component: Component) -> Result<Option<Value>> {
        Ok(Record::load(component)?.map(|record| record.manifest().pod))
    }

    fn credential(&self, leaf: Renewable) -> Result<Option<Credential>> {
        let Some((pki, _)) = self.pki.as_ref().filter(|(_, cluster)| leaf.applies_to(cluster)) else { return Ok(None) };
        let Some(status) = pki.status(&Leaf::Listed(leaf), self.now())? else { return Ok(None) };
        let served = leaf.entry().filter(|_| leaf.serves());
        let sans = served.map_or(Ok(None), |entry| Ok(pki.san_change(entry, self.node, self.now())?));
        let kubeconfig = leaf.entry().is_none().then(|| self.read_kubeconfig(leaf)).transpose()?;
        Ok(Some(Credential {
            external: status.external,
            sans,
            server: kubeconfig.map(|(_, it)| it.server().to_owned()),
        }))
    }

    fn files_of(&self, leaf: Renewable) -> Vec<String> {
        self.pki.iter().flat_map(|(pki, _)| pki.files_of(leaf)).map(|path| path.display().to_string()).collect()
    }

    fn change(&self, change: &CredentialChange) -> Result {
        let (pki, _) = self.pki.as_ref().ok_or_else(|| Failure::new("this host is not a control plane"))?;
        let (tag, name) = (self.tag, change.leaf().name());
        match change {
            CredentialChange::Renew(leaf) => {
                self.report.say(&format!("{tag} Renewing {name} certificate"));
                let outcome = pki.renew(*leaf, self.now())?;
                outcome.warnings.iter().for_each(|warning| self.report.warn(&format!("warning: {warning}")));
            }
            CredentialChange::Sans(leaf, _) => {
                self.report.say(&format!("{tag} Issuing the {name} certificate with its new SANs"));
                leaf.entry().map_or(Ok(()), |entry| pki.rename(entry, self.node, self.now()))?;
            }
            CredentialChange::Server(leaf, url) => {
                self.report.say(&format!("{tag} Pointing {name} at this node's API server"));
                let (path, mut kubeconfig) = self.read_kubeconfig(*leaf)?;
                kubeconfig.set_server(url);
                files::write(path, kubeconfig.to_yaml(), files::PRIVATE)?;
            }
        }
        Ok(())
    }

    fn announce(&self, service: Service) {
        if let Service::Pod(component) = service {
            crate::facts::announce_patches(self.node, Target::Pod(component), self.report);
            self.report.say(&format!("{} Moving new manifest to {:?}", self.tag, service.path()));
        }
    }

    async fn instance(&self, service: Service) -> Option<Instance> {
        if service != Service::Kubelet {
            let containers = Runtime::connect(&self.node.cri_socket).await.ok()?.containers().await.ok()?.into_iter();
            let mut own = containers.filter(|it| it.pod.namespace == KUBE_SYSTEM && it.name == service.name());
            return own.find(|it| it.state == ContainerState::Running).as_ref().map(Instance::from);
        } else if !kubelet::is_managed().ok()? {
            // Starting such a kubelet is up to the operator.
            return Some(Instance { id: self.now().to_string(), started: self.now() });
        }
        let unit = systemd::state(kubelet::UNIT).ok()?;
        Some(Instance { id: unit.invocation, started: unit.running_since? })
    }

    async fn stop(&self, component: Component) -> Result {
        let stopped = self.restarter(&pods::local_client(self.kubeconfig).await?).stop(component).await?;
        self.stopped.borrow_mut().insert(component, stopped);
        Ok(())
    }

    async fn start(&self, service: Service, write: &dyn Fn() -> Result) -> Result {
        let Service::Pod(component) = service else {
            write()?;
            return self.restart_kubelet().await;
        };
        let stopped = self.stopped.borrow_mut().remove(&component).unwrap_or_default();
        self.restarter(&pods::local_client(self.kubeconfig).await?).start(component, stopped, write, self.blame).await
    }

    async fn revive(&self, service: Service) -> Result {
        let Service::Pod(component) = service else { return self.restart_kubelet().await };
        self.restarter(&pods::local_client(self.kubeconfig).await?).revive(component).await
    }

    async fn confirm_lease(&self) -> Result {
        let Some(lease) = self.lease else { return Ok(()) };
        lease.confirm().await
    }

    async fn check_etcd_may_stop(&self) -> Result {
        let Some(member) = LocalEtcdMember::on_this_host()? else { return Ok(()) };
        let check = async || {
            self.confirm_lease().await?;
            member.check_may_stop().await
        };
        Deadline::after(self.timeouts.etcd_api_call.as_std()).retry(check, |_| true).await
    }

    async fn etcd_members(&self) -> Vec<String> {
        let Ok(EtcdConnection { etcd, endpoints, .. }) = EtcdConnection::from_this_host() else { return Vec::new() };
        etcd.members(&endpoints).await.into_iter().flatten().flat_map(|member| member.client_urls).collect()
    }

    async fn etcd_cluster_version(&self, members: &BTreeSet<String>) -> Option<Version> {
        versions::of_cluster(&LocalEtcdMember::on_this_host().ok()??, members).await
    }
}

impl Files for HostFiles {
    fn read(&self, path: &str) -> Result<Option<File>> {
        // Reading a pipe would block.
        if Path::new(path).metadata().is_ok_and(|found| !found.is_file()) {
            return Err(Failure::new(format!("{path} is not a regular file")));
        }
        let Some(content) = files::read_optional(path)? else { return Ok(None) };
        let mode = Path::new(path).metadata()?.mode() & 0o7777;
        Ok(files::changed(path)?.map(|changed| File { content, mode, changed }))
    }

    fn write(&self, path: &str, content: &[u8], mode: u32) -> Result {
        if path.starts_with(state::NODE_DIR) {
            state::make_node_dir()?;
        }
        Ok(files::write(path, content, mode).map(drop)?)
    }

    fn reserve(&self, path: &str) -> Result {
        // A file system that compresses would keep no space for zeros.
        if files::exists(path)? { Ok(()) } else { self.write(path, &pki::random::<RESERVE_BYTES>()?, files::PRIVATE) }
    }

    fn remove(&self, path: &str) -> Result {
        Ok(files::remove(path).map(drop)?)
    }
}
