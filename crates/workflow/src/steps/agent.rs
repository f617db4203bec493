//! Starting the agent, and waiting for what it gives the kubelet.

use std::time::Duration;

use cluster::{Address, Api, Deadline};
use config::{ClusterConfiguration, Extras};
use host::files;
use ops::{Failure, Result};
use pki::Certificate;
use render::serving::{BOOTSTRAP_FIELD, has_own_signer};
use tokio::time::Instant;

use crate::site::Site;

/// A refusal that lasts this long is about the kubelet's present request, and will not pass by itself.
const REFUSAL_LASTS: Duration = Duration::from_secs(4);

pub async fn install(site: &Site, admin: &Api, cluster: &ClusterConfiguration, extras: Extras) -> Result {
    ops::agent::install(admin, &site.node, cluster, extras, site.patience(), &*site.report).await
}

/// Waits until this host's kubelet serves with a signed certificate. A node works without, so this only warns.
pub async fn wait_for_certificate(site: &Site, cluster: &ClusterConfiguration, ca_file: &str) -> Result {
    if site.only_would("wait for the kubelet's serving certificate")
        || has_own_signer(cluster)
        || !ops::kubelet::config().is_ok_and(|config| config[BOOTSTRAP_FIELD] == true)
    {
        return Ok(());
    }
    let _busy = site.report.busy("Waiting for the kubelet's serving certificate");
    match until_served(site, &Certificate::chain_from_pem(files::read(ca_file)?)?).await {
        Ok(()) => site.say("[serving-certificate] The kubelet serves with a certificate from the cluster's CA"),
        Err(why) => site.report.warn(&format!(
            "[serving-certificate] WARNING: 'kubectl logs' and 'exec' fail on this node until its kubelet has a \
             serving certificate: {why}"
        )),
    }
    Ok(())
}

async fn until_served(site: &Site, roots: &[Certificate]) -> Result {
    let (name, deadline) = (site.node.registered_name(), Deadline::after(site.timeouts.tls_bootstrap.as_std()));
    let api =
        deadline.retry(async || ops::kubelet::working_client(&site.node).await, cluster::Error::may_settle).await?;
    let (mut asked, mut refused) = (Instant::now(), false);
    loop {
        let node = api.get(&Address::node(&name)).await.ok().flatten().unwrap_or_default();
        let Err(failure) = ops::serving::check_kubelet(&node, roots).await else { return Ok(()) };
        if asked.elapsed() >= REFUSAL_LASTS {
            let obstacle = cluster::serving::obstacle(&api, &format!("system:node:{name}")).await.ok().flatten();
            match obstacle {
                Some(why) if refused => return Err(Failure::new(why)),
                _ => (asked, refused) = (Instant::now(), obstacle.is_some()),
            }
        }
        if !deadline.pause().await {
            return Err(
                failure.line("see 'kubectl get csr', and 'journalctl -u kubewright-agent' on the control planes")
            );
        }
    }
}
