//! Moving a cluster to another `controlPlaneEndpoint`, in three rounds: every API server gets the new SAN, the cluster's
//! own objects move, and then each node's kubeconfigs do. The stored configuration says which round is due.

use std::{path::Path, time::Duration};

use cluster::{Access, Api, Deadline, ObjectRef, stored::Stored};
use config::Endpoint;
use features::{balancer, serving::Name};
use host::files;
use node::{
    Failure, Result,
    engine::{NewFile, Service},
    self_hosted::Record,
};
use render::{kubeconfig::Kubeconfig, objects::KUBEADM_CONFIG, paths, pods::Component};

use crate::live::{Live, servers::is_control_plane};

/// Long enough for a virtual IP to find its holder.
const PATIENCE: Duration = Duration::from_secs(15);
/// Each kubeconfig, with the service that reads it at start.
const KUBECONFIGS: [(&str, Option<Service>); 5] = [
    (paths::ADMIN_CONF, None),
    (paths::SUPER_ADMIN_CONF, None),
    (paths::CONTROLLER_MANAGER_CONF, Some(Service::Pod(Component::ControllerManager))),
    (paths::SCHEDULER_CONF, Some(Service::Pod(Component::Scheduler))),
    (paths::KUBELET_CONF, Some(Service::Kubelet)),
];

/// Fails if `wanted` has another endpoint, and that would cut off the nodes that still use the old one, or does not
/// lead to this cluster.
pub async fn check(live: &Live, wanted: &Stored) -> Result {
    let (old, new) = (&live.stored.cluster.control_plane_endpoint, &wanted.cluster.control_plane_endpoint);
    let virtual_ip =
        wanted.extras.virtual_ip.as_ref().filter(|_| wanted.extras.virtual_ip != live.stored.extras.virtual_ip);
    let is_new =
        |it: &&config::VirtualIp| live.stored.extras.virtual_ip.as_ref().is_none_or(|old| old.address != it.address);
    if let Some(virtual_ip) = virtual_ip.filter(is_new) {
        features::virtual_ip::check_unused(virtual_ip).await.map_err(Failure::nothing_changed)?;
    }
    let Some(new) = new.as_ref().filter(|_| old != new) else { return Ok(()) };
    if let Some(old) = old.as_ref().map(Endpoint::host).filter(|old| *old != new.host()) {
        let nodes = live.nodes().await?;
        let addresses =
            nodes.iter().filter(|it| is_control_plane(it)).filter_map(|it| it["status"]["addresses"].as_array());
        let mut own_names = addresses.flatten().filter_map(|it| it["address"].as_str()?.parse::<Name>().ok());
        if !wanted.cluster.api_server.cert_sans.iter().any(|san| san == old)
            && !own_names.any(|it| it.to_string() == old)
        {
            return Err(Failure::new(format!("nodes and users still reach the cluster as {old}"))
                .line(format!("add {old} to apiServer.certSANs, and take it out once they have all moved"))
                .nothing_changed());
        }
    }
    // Nobody holds a new virtual IP yet.
    if virtual_ip.is_some() { Ok(()) } else { leads_here(live, new).await }
}

/// If not every API server has the new endpoint's SAN yet, makes `wanted` the first round. Returns that SAN then.
pub async fn first_round(live: &Live, wanted: &mut Stored) -> Result<Option<String>> {
    let old = &live.stored.cluster.control_plane_endpoint;
    let Some(new) = wanted.cluster.control_plane_endpoint.clone().filter(|new| Some(new) != old.as_ref()) else {
        return Ok(None);
    };
    if wanted.extras.virtual_ip == live.stored.extras.virtual_ip && all_have_san(&live.api, new.host()).await? {
        wanted.retired.push(retired(&live.context.node.cluster_url(&live.stored.cluster)?));
        return Ok(None);
    }
    wanted.cluster.control_plane_endpoint.clone_from(old);
    let sans = &mut wanted.cluster.api_server.cert_sans;
    sans.extend((!sans.iter().any(|san| san == new.host())).then(|| new.host().to_owned()));
    Ok(Some(new.host().to_owned()))
}

/// Whether the API server of every control plane answers, with a certificate for `host`.
pub async fn all_have_san(api: &Api, host: &str) -> Result<bool> {
    let servers = cluster::api_servers(api).await?;
    let control_planes = api.list(&ObjectRef::node(""), &[]).await?.iter().filter(|it| is_control_plane(it)).count();
    let has_it = async |server: &std::net::SocketAddr| {
        cluster::tls::presented(&(*server).into()).await.is_ok_and(|it| it.covers(host))
    };
    Ok(servers.len() >= control_planes && !futures::future::join_all(servers.iter().map(has_it)).await.contains(&false))
}

/// What on this node still names an endpoint that the cluster has left. Any other server is the operator's choice.
#[derive(Default)]
pub struct Clients {
    url: String,
    kubeconfigs: Vec<(&'static str, Option<Service>)>,
    balancer: Option<balancer::Settings>,
}

impl Clients {
    pub fn find(live: &Live, wanted: &Stored) -> Result<Self> {
        let Some(endpoint) = &wanted.cluster.control_plane_endpoint else { return Ok(Self::default()) };
        let (url, local) = (endpoint.url(), live.context.node.local_url().ok());
        let is_left = |server: &str| server != url && wanted.retired.contains(&retired(server));
        let mut kubeconfigs = Vec::new();
        for (path, service) in KUBECONFIGS {
            let Some(file) = files::read_optional(path)?.and_then(|bytes| Kubeconfig::parse(&bytes).ok()) else {
                continue;
            };
            // In a cluster that had no endpoint, that was this address, where a control plane's components belong.
            let stays = local.as_deref() == Some(file.server()) && !path.ends_with("admin.conf");
            kubeconfigs.extend((is_left(file.server()) && !stays).then_some((path, service)));
        }
        let balancer = balancer::Settings::load().ok().filter(|it| is_left(&format!("https://{}", it.endpoint)));
        let balancer = balancer.map(|old| balancer::Settings { endpoint: endpoint.to_string(), ..old });
        Ok(Self { url, kubeconfigs, balancer })
    }

    pub fn actions(&self) -> impl Iterator<Item = String> {
        let names =
            self.kubeconfigs.iter().map(|(path, _)| *path).chain(self.balancer.as_ref().map(|_| "the balancer"));
        names.map(|name| format!("point {name} at {}", self.url))
    }

    pub async fn carry_out(&self, live: &Live) -> Result {
        if self.actions().next().is_none() {
            return Ok(());
        }
        // A node may have another view of the network than the control plane that made the change.
        leads_here(live, &self.url.trim_start_matches("https://").parse()?).await?;
        let moved = self.kubeconfigs.iter().map(|(path, _)| NewFile::kubeconfig(path, |it| it.set_server(&self.url)));
        let mut readers = Vec::from_iter(self.kubeconfigs.iter().filter_map(|(_, service)| *service));
        // The agent restarts a self-hosted component whose kubeconfig has changed.
        readers.retain(|service| !matches!(service, Service::Pod(component) if Record::exists(*component)));
        live.restart_with(moved.collect::<Result<_>>()?, &readers, super::SCOPE).await?;
        self.balancer.as_ref().map_or(Ok(()), balancer::launch)
    }
}

/// Asks through `endpoint` as this node's kubelet, under a name that every API server's certificate has.
async fn leads_here(live: &Live, endpoint: &Endpoint) -> Result {
    let access = Access::from_file(Path::new(paths::KUBELET_CONF)).await?.at(&endpoint.url())?;
    let address = ObjectRef::system("ConfigMap", KUBEADM_CONFIG);
    let uid = async |api: &Api| api.get(&address).await.map(|found| found.map(|it| it["metadata"]["uid"].clone()));
    let ways = [access.clone().named("kubernetes").client()?, access.client()?]
        .map(|api| api.with_timeout(Duration::from_secs(3)));
    let through =
        async || futures::future::select_ok(ways.iter().map(|api| Box::pin(uid(api)))).await.map(|(found, _)| found);
    let why = match Deadline::after(PATIENCE).retry(through, cluster::Error::may_pass).await {
        Ok(found) if found == uid(&live.api).await? => return Ok(()),
        Ok(_) => "another cluster answers there".to_owned(),
        Err(error) => error.to_string(),
    };
    Err(Failure::new(format!("{endpoint} does not lead to this cluster: {why}")).line("no client was moved to it"))
}

/// How the cluster remembers an endpoint that it has left, among its retired settings.
fn retired(url: &str) -> String {
    pki::sha256_hex(format!("server {url}"))
}
