//! Starting and stopping this node's part in the extras.

use std::net::IpAddr;

use cluster::stored::Stored;
use config::gates;
use features::{agent, balancer};
use host::files;
use node::{
    Failure, Result,
    engine::{NewFile, Service},
    inputs, kubeconfig,
};
use pki::Certificate;
use render::{certificates::CA, paths};

use super::SCOPE;
use crate::{agent_install, journal::Journal, live::Live, steps};

/// Whether to start (`true`) or remove (`false`) the agent and the balancer. `None` means no change.
pub struct Switches {
    agent: Option<bool>,
    balancer: Option<bool>,
    /// The address to tell the kubelet, so that it does not take the virtual IP for its own.
    node_ip: Option<IpAddr>,
}

impl Switches {
    pub fn new(live: &Live, wanted: &Stored) -> Result<Self> {
        let needed = live.is_control_plane()
            && (agent::is_needed(&wanted.extras) || crate::selfhosting::with_static_pods::applies());
        let settings = agent::Settings::of_any_cluster().ok().flatten();
        // The settings may be an earlier cluster's, or an interrupted run may have stored them and installed no unit.
        let is_foreign = settings.as_ref().is_some_and(|settings| settings.cluster_identity().is_err());
        let is_idle = needed && (is_foreign || agent::UNIT.needs_enabling()?);
        let running = settings.map(|settings| settings.extras);
        let (on, routed) = (wanted.extras.balancer.enabled, kubelet_server()? == balancer::url());
        let differs = if on { !routed } else { routed || balancer::Settings::load().is_ok() };
        let own = live.context.node.local_api_endpoint.zip(wanted.extras.virtual_ip.as_ref());
        own.map(|(_, virtual_ip)| features::virtual_ip::link_of(virtual_ip)).transpose()?;
        let pinned = node::kubelet::node_ips()?;
        Ok(Self {
            node_ip: own.filter(|_| pinned.is_empty()).map(|(own, _)| own.advertise_address),
            agent: (is_idle || running != needed.then(|| wanted.extras.clone())).then_some(needed),
            balancer: differs.then_some(on),
        })
    }

    pub fn actions(&self) -> impl Iterator<Item = String> {
        let agent = self.agent.map(|on| if on { "run the agent with these extras" } else { "remove the agent" });
        let balancer = self.balancer.map(|on| match on {
            true => "start the node-local balancer, and restart the kubelet to use it",
            false => "restart the kubelet without the node-local balancer, and remove the balancer",
        });
        let node_ip = self.node_ip.map(|_| "restart the kubelet with --node-ip");
        node_ip.into_iter().chain(agent).chain(balancer).map(str::to_owned)
    }

    pub async fn carry_out(&self, live: &Live, wanted: &Stored) -> Result {
        let context = &live.context;
        if let Some(address) = self.node_ip {
            let flags = String::from_utf8(files::read(paths::KUBELET_FLAGS_ENV)?)?;
            let content = node::kubelet::with_flag(&flags, &format!("--node-ip={address}"));
            let file = NewFile { path: paths::KUBELET_FLAGS_ENV.to_owned(), content, mode: files::PUBLIC };
            live.restart_with(vec![file], &[Service::Kubelet], SCOPE).await?;
        }
        match self.agent {
            Some(true) => steps::agent::install(context, &live.api, &wanted.cluster, &wanted.extras).await?,
            Some(false) => {
                agent::remove()?;
                context.say("[agent] The agent was removed");
            }
            None => {}
        }
        match self.balancer {
            Some(true) => {
                let url = if live.is_control_plane() {
                    context.node.cluster_url(&wanted.cluster)?
                } else {
                    kubelet_server()?
                };
                steps::kubelet::use_balancer(context, &url, &inputs::ca_file()).await?;
            }
            Some(false) => leave_balancer(live, wanted).await?,
            None => {}
        }
        // Update the journal: a later `init phase` reads the extras from it.
        match Journal::current()?.filter(|journal| journal.extras != wanted.extras) {
            Some(journal) => Journal { extras: wanted.extras.clone(), ..journal }.store(),
            None => Ok(()),
        }
    }
}

/// Waits for this kubelet's certificate and then, if every other has one too, has this API server verify them.
pub async fn finish_serving_certificates(live: &Live, wanted: &Stored) -> Result {
    steps::agent::wait_for_certificate(&live.context, &wanted.cluster, &inputs::ca_file()).await?;
    if !live.is_control_plane() {
        return Ok(());
    }
    let roots = Certificate::chain_from_pem(files::read(CA.cert_path(&wanted.cluster))?)?;
    agent_install::verify_kubelets(live, wanted.cluster.clone(), &roots).await
}

async fn leave_balancer(live: &Live, wanted: &Stored) -> Result {
    let mut files = Vec::new();
    if kubelet_server()? == balancer::url() {
        let local = live.is_control_plane() && wanted.cluster.feature_gate(gates::CONTROL_PLANE_KUBELET_LOCAL_MODE);
        let url = if local {
            live.context.node.local_url()?
        } else {
            format!("https://{}", balancer::Settings::load()?.endpoint)
        };
        let direct = cluster::Access::from_file(paths::KUBELET_CONF.as_ref()).await?.at(&url)?.client()?;
        cluster::server_version(&direct.with_retry(live.context.patience())).await.map_err(|error| {
            Failure::new(format!("the kubelet keeps its balancer, as it cannot reach the API directly: {error}"))
        })?;
        files.push(NewFile::kubeconfig(paths::KUBELET_CONF, |kubeconfig| {
            kubeconfig.set_server(&url);
            kubeconfig.set_tls_server_name(None);
        })?);
    }
    live.restart_with(files, &[Service::Kubelet], SCOPE).await?;
    balancer::remove()?;
    live.context.say("[balancer] The node-local balancer was removed");
    Ok(())
}

fn kubelet_server() -> Result<String> {
    kubeconfig::server(paths::KUBELET_CONF)
}
