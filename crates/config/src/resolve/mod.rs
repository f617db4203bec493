//! From documents as written to configuration that is complete and valid.

mod cluster;
mod draft;
mod fleet;
mod node;
mod stored;
mod version;

use std::net::{Ipv4Addr, Ipv6Addr};

use draft::Draft;
use serde_json::Value;

use crate::{
    ApiEndpoint, BootstrapToken, ClusterConfiguration, Documents, ExtrasDocument, InitConfiguration, JoinConfiguration,
    Kind, Problems, ResetConfiguration, UpgradeConfiguration, Version, schema,
};

/// What the defaults need to know of the host. A fact is looked at only where the configuration is silent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostFacts {
    /// The kernel's host name.
    pub hostname: String,
    /// The address of the interface with the default IPv4 route.
    pub ipv4: Option<Ipv4Addr>,
    /// The address of the interface with the default IPv6 route.
    pub ipv6: Option<Ipv6Addr>,
    /// The container runtime's socket. With none, containerd's is assumed.
    pub cri_socket: Option<String>,
    /// The version of the installed kubelet.
    pub kubelet_version: Option<Version>,
}

/// All that `init` takes from its file and flags.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Init {
    /// This node's settings.
    pub init: InitConfiguration,
    /// The cluster's settings.
    pub cluster: ClusterConfiguration,
    /// The `KubeletConfiguration` document, whole and unchecked.
    pub kubelet: Option<Value>,
    /// The `KubeProxyConfiguration` document, whole and unchecked.
    pub kube_proxy: Option<Value>,
    /// The `Extras` document, which says nothing if there was none.
    pub extras: ExtrasDocument,
}

impl HostFacts {
    /// The supported version that a text such as `v1.34.3` or `stable` means on this host.
    pub fn version(&self, written: &str) -> Result<Version, String> {
        version::choose(Some(written), self.kubelet_version.as_ref())
    }
}

impl Documents {
    /// Resolves what `init` and its phases need.
    pub fn init(&self, host: &HostFacts) -> Result<Init, Problems> {
        self.require(&[Kind::Init, Kind::Cluster])?;
        let mut problems = Problems::default();
        let init = problems.keep(node::init(Draft::new(self, Kind::Init), host));
        let cluster = problems.keep(self.cluster(host));
        let extras = problems.keep(self.extras());
        let (Some(init), Some(cluster), Some(extras)) = (init, cluster, extras) else { return Err(problems) };
        let whole = |kind| self.get(kind, "").cloned();
        Ok(Init { init, cluster, kubelet: whole(Kind::Kubelet), kube_proxy: whole(Kind::KubeProxy), extras })
    }

    /// Resolves only the `ClusterConfiguration`, as a user wrote it. Of the host it needs just the kubelet's
    /// version, and only if `kubernetesVersion` is a label or is left out.
    pub fn cluster(&self, host: &HostFacts) -> Result<ClusterConfiguration, Problems> {
        self.require(&[Kind::Init, Kind::Cluster])?;
        let mut cluster = cluster::resolve(Draft::new(self, Kind::Cluster), host)?;
        let written = self.get(Kind::Init, "localAPIEndpoint.bindPort").and_then(Value::as_u64);
        let port = written.and_then(|port| u16::try_from(port).ok()).filter(|&port| port != 0);
        let port = port.unwrap_or(ApiEndpoint::DEFAULT_PORT);
        let virtual_ip = self.extras().ok().and_then(|extras| extras.over(crate::Extras::NONE).virtual_ip);
        let by_default = virtual_ip.map(|it| std::net::SocketAddr::new(it.address, port).into());
        cluster.control_plane_endpoint = cluster.control_plane_endpoint.or(by_default);
        cluster.control_plane_endpoint =
            cluster.control_plane_endpoint.map(|endpoint| endpoint.with_default_port(port));
        Ok(cluster)
    }

    /// Resolves what `join` needs.
    pub fn join(&self, host: &HostFacts) -> Result<JoinConfiguration, Problems> {
        self.require(&[Kind::Join])?;
        node::join(Draft::new(self, Kind::Join), host)
    }

    /// Resolves what `reset` needs.
    pub fn reset(&self, host: &HostFacts) -> Result<ResetConfiguration, Problems> {
        self.require(&[Kind::Reset])?;
        node::reset(Draft::new(self, Kind::Reset), host)
    }

    /// Resolves what the `upgrade` commands need.
    pub fn upgrade(&self) -> Result<UpgradeConfiguration, Problems> {
        self.require(&[Kind::Upgrade])?;
        node::upgrade(Draft::new(self, Kind::Upgrade))
    }

    /// Resolves only the `bootstrapTokens` of the `InitConfiguration`, which is what `token create` needs.
    pub fn bootstrap_tokens(&self) -> Result<Vec<BootstrapToken>, Problems> {
        self.require(&[Kind::Init, Kind::Cluster])?;
        let mut draft = Draft::new(self, Kind::Init);
        node::bootstrap_tokens(&mut draft);
        draft.settle_at("bootstrapTokens", schema::BOOTSTRAP_TOKENS);
        draft.finish("bootstrapTokens")
    }

    /// Validates the `Extras` document, of a file or of the `kubewright-config` ConfigMap.
    pub fn extras(&self) -> Result<ExtrasDocument, Problems> {
        let mut draft = Draft::new(self, Kind::Extras);
        draft.settle();
        if draft.is("balancer.kubeProxy", true) && draft.is("balancer.enabled", false) {
            draft.refuse("balancer.kubeProxy", "kube-proxy cannot use a balancer that is not enabled");
        }
        let copies = draft.get("snapshots.copyTo").is_some_and(|place| place != crate::Snapshots::NOWHERE);
        if copies
            && draft.list("snapshots.recipients").is_empty()
            && !draft.is("snapshots.allowUnencryptedCopies", true)
        {
            let message = "a snapshot holds the cluster's keys: list recipients, or set allowUnencryptedCopies";
            draft.refuse("snapshots.copyTo", message);
        }
        if (draft.has("virtualIP.interface") || draft.is("virtualIP.enabled", true)) && !draft.has("virtualIP.address")
        {
            draft.refuse("virtualIP.address", "is required");
        }
        draft.finish("")
    }

    /// `config validate`: resolves every document of the file, and takes strict warnings for mistakes.
    pub fn validate(&self, host: &HostFacts) -> Result<(), Problems> {
        if self.has(Kind::Fleet) {
            return self.fleet().map(drop);
        }
        // A file is often checked far from the host that it is for, so having no route here is not its fault.
        let host = &HostFacts { ipv4: host.ipv4.or(Some(Ipv4Addr::new(192, 0, 2, 1))), ..host.clone() };
        let mut problems = Problems::default();
        if self.has(Kind::Init) || self.has(Kind::Cluster) {
            problems.keep(self.init(host));
        }
        if self.has(Kind::Join) {
            problems.keep(self.join(host));
        }
        if self.has(Kind::Reset) {
            problems.keep(self.reset(host));
        }
        if self.has(Kind::Upgrade) {
            problems.keep(self.upgrade());
        }
        problems.keep(self.extras());
        for warning in self.warnings().into_iter().filter(|warning| warning.strict) {
            problems.add(warning.problem);
        }
        problems.check()
    }
}
