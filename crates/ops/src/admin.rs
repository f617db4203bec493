//! Reaching the API as an administrator.

use std::{path::Path, time::Duration};

use cluster::{Access, Address, Api, Deadline};
use render::{
    kubeconfig::Kubeconfig,
    paths::{ADMIN_CONF, SUPER_ADMIN_CONF},
};

use crate::{Failure, Result, pods};

/// How long this host's own API server has to answer before the kubeconfig's is tried beside it.
const HEAD_START: Duration = Duration::from_millis(500);

/// A client from a kubeconfig, which rides out outages of up to `patience`.
///
/// On a control plane, one for its cluster goes to its own API server while that is ready: the endpoint may be
/// a balancer that cannot send a host's traffic back to it, or one that is down.
pub async fn connect(kubeconfig: &str, patience: Duration) -> Result<Api> {
    let access = Access::from_file(Path::new(kubeconfig)).await?;
    let named = access.clone().client()?;
    let admin = host::files::read(ADMIN_CONF).ok().and_then(|bytes| Kubeconfig::parse(&bytes).ok());
    let own = admin.is_some_and(|admin| admin.server().trim_end_matches('/') == named.server());
    let Some(address) = pods::local_api_server().filter(|_| own) else { return Ok(named.patient(patience)) };
    let local = access.at(&format!("https://{address}"))?.client()?;
    let answers =
        async |api: &Api, path| api.hasty(Duration::from_secs(4)).text(path).await.map(|_| api.patient(patience));
    let either = async || {
        let mut own = Box::pin(answers(&local, "/readyz"));
        match tokio::time::timeout(HEAD_START, &mut own).await {
            Ok(Ok(api)) => Ok(api),
            Ok(Err(_)) => answers(&named, "/version").await,
            Err(_) => {
                futures::future::select_ok([own, Box::pin(answers(&named, "/version"))]).await.map(|(api, _)| api)
            }
        }
    };
    Ok(Deadline::after(patience).retry(either, cluster::Error::may_pass).await?)
}

/// Gives `admin.conf`, which `api` uses, its rights if it has none yet. Only `super-admin.conf` can.
pub async fn grant_rights(api: &Api, patience: Duration) -> Result {
    let binding = render::objects::cluster_admins();
    let address = Address::of(&binding);
    match api.get(&address).await {
        Ok(Some(_)) => return Ok(()),
        Ok(None) => return Ok(api.create(&binding).await.map(drop)?),
        Err(error) if error.status() != Some(403) => return Err(error.into()),
        Err(error) if !Path::new(SUPER_ADMIN_CONF).exists() => {
            return Err(
                Failure::from(error).line(format!("{SUPER_ADMIN_CONF}, which could grant the right, does not exist"))
            );
        }
        Err(_) => {}
    }
    connect(SUPER_ADMIN_CONF, patience).await?.create(&binding).await?;
    Deadline::after(patience).retry(async || api.get(&address).await, cluster::Error::may_settle).await?;
    Ok(())
}
