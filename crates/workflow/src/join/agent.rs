//! The phases of `join` that follow from the cluster's having an agent.

use ops::Result;
use render::paths::ADMIN_CONF;

use super::{Join, discovery::Found};
use crate::{site::Site, steps::agent};

pub async fn start(join: &mut Join) -> Result {
    let found = join.found().await?;
    if join.agent_runs { Ok(()) } else { install(&join.site, &found).await }
}

pub async fn install(site: &Site, found: &Found) -> Result {
    if !ops::agent::is_needed(&found.stored.extras) || site.only_would("install the agent") {
        return Ok(());
    }
    let admin = ops::admin::connect(ADMIN_CONF, site.patience()).await?;
    agent::install(site, &admin, &found.stored.cluster, found.stored.extras).await
}

pub async fn wait_for_certificate(join: &mut Join) -> Result {
    let found = join.found().await?;
    if !found.stored.extras.serving_certificates.enabled {
        return Ok(());
    }
    agent::wait_for_certificate(&join.site, &found.stored.cluster, &join.config.ca_cert_path).await
}
