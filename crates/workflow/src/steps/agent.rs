//! Starting the agent, and waiting for what it gives the kubelet.

use std::time::Duration;

use cluster::{Api, Deadline, ObjectRef};
use config::{ClusterConfiguration, Extras};
use host::files;
use node::{Delays, Failure, Result};
use pki::Certificate;
use render::serving::{BOOTSTRAP_FIELD, has_own_signer};
use tokio::time::Instant;

use crate::context::RunContext;

/// A refusal that lasts this long is about the kubelet's present request, and will not pass by itself.
const REFUSAL_LASTS: Duration = Duration::from_secs(4);
/// A wait that lasts longer is announced.
const SILENCE: Duration = Duration::from_secs(15);

pub async fn install(context: &RunContext, admin: &Api, cluster: &ClusterConfiguration, extras: &Extras) -> Result {
    features::agent::install(admin, &context.node, cluster, extras, context.patience(), &*context.report).await
}

/// Waits until this host's kubelet serves with a signed certificate. A node works without, so this only warns.
pub async fn wait_for_certificate(context: &RunContext, cluster: &ClusterConfiguration, ca_file: &str) -> Result {
    if context.only_would("wait for the kubelet's serving certificate")
        || has_own_signer(cluster)
        || !node::kubelet::config().is_ok_and(|config| config[BOOTSTRAP_FIELD] == true)
    {
        return Ok(());
    }
    let _busy = context.report.busy("Waiting for the kubelet's serving certificate");
    match until_served(context, &Certificate::chain_from_pem(files::read(ca_file)?)?).await {
        Ok(()) => context.say("[serving-certificate] The kubelet serves with a certificate from the cluster's CA"),
        Err(why) => context.report.warn(&format!(
            "[serving-certificate] WARNING: 'kubectl logs' and 'exec' fail on this node until its kubelet has a \
             serving certificate: {why}"
        )),
    }
    Ok(())
}

async fn until_served(context: &RunContext, roots: &[Certificate]) -> Result {
    if node::kubelet::is_managed()? && host::systemd::state(node::kubelet::UNIT)?.active == "inactive" {
        return Err(Failure::new("the kubelet is stopped"));
    }
    let (name, deadline) = (context.node.registered_name(), Deadline::after(context.timeouts.tls_bootstrap.as_std()));
    let api =
        deadline.retry(async || node::kubelet::working_client(&context.node).await, cluster::Error::may_settle).await?;
    let (mut asked, mut refused, delays) = (Instant::now(), false, Delays::new(&*context.report));
    loop {
        let node = api.get(&ObjectRef::node(&name)).await.ok().flatten().unwrap_or_default();
        let Err(failure) = features::serving::check_kubelet(&node, roots).await else { return Ok(()) };
        if deadline.elapsed() >= SILENCE {
            let limit = deadline.limit();
            delays.note(format!("[serving-certificate] Waiting up to {limit:?} for the kubelet's serving certificate"));
        }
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
