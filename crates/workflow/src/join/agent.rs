//! The phases of `join` that follow from the cluster's having an agent.

use node::Result;
use render::paths::ADMIN_CONF;

use super::Join;
use crate::steps::agent;

pub async fn start(join: &mut Join) -> Result {
    let found = join.found().await?;
    let context = &join.context;
    if !features::agent::is_needed(&found.stored.extras) || context.only_would("install the agent") {
        return Ok(());
    }
    let admin = node::admin::connect(ADMIN_CONF, context.patience()).await?;
    agent::install(context, &admin, &found.stored.cluster, &found.stored.extras).await
}

pub async fn wait_for_certificate(join: &mut Join) -> Result {
    let found = join.found().await?;
    if !found.stored.extras.serving_certificates.enabled {
        return Ok(());
    }
    agent::wait_for_certificate(&join.context, &found.stored.cluster, &join.config.ca_cert_path).await
}
