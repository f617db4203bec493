//! Reaching the API as an administrator.

use std::{collections::BTreeMap, path::Path, time::Duration};

use cluster::{Access, Api, Deadline, ObjectRef};
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use render::{
    kubeconfig::Kubeconfig,
    objects::KUBEADM_CONFIG,
    paths::{ADMIN_CONF, SUPER_ADMIN_CONF},
};

use crate::{Failure, Report, Result, api_servers::Members, pods};

/// How long an API server has to answer before the next one is tried beside it.
const HEAD_START: Duration = Duration::from_millis(500);
/// Each server's timeout in the first round. Later rounds allow as long as all earlier rounds took.
const FIRST_TRY: Duration = Duration::from_secs(4);

/// A client from a kubeconfig, which rides out outages of up to `patience`.
///
/// On a control plane, a client for the host's own cluster uses the first API server that is ready: this host's, the
/// kubeconfig's, or another that the balancer knows. The endpoint may be down, or unable to route back to this host.
pub async fn connect(kubeconfig: &str, patience: Duration) -> Result<Api> {
    let access = Access::from_file(Path::new(kubeconfig)).await?;
    let named = access.clone().client()?;
    let admin = host::files::read(ADMIN_CONF).ok().and_then(|bytes| Kubeconfig::parse(&bytes).ok());
    let own = admin.is_some_and(|admin| admin.server().trim_end_matches('/') == named.server());
    let Some(local) = pods::local_api_server().filter(|_| own) else { return Ok(named.with_retry(patience)) };
    let at = |address| access.clone().at(&format!("https://{address}"))?.client();
    let mut servers = vec![at(local)?, named.clone()];
    // The list is only a cache, so the first two must do if it is damaged.
    for address in Members::load().unwrap_or_default().addresses().filter(|address| *address != local) {
        servers.push(at(address)?);
    }
    let deadline = Deadline::after(patience);
    let round = async || {
        let timeout = deadline.elapsed().max(FIRST_TRY);
        let ask = async |api: &Api, path| api.with_timeout(timeout).text(path).await.map(|_| api.with_retry(patience));
        match first_success(servers.iter().map(|api| ask(api, "/readyz")))
            .await
            .map_err(|errors| errors.into_iter().nth(1))
        {
            Ok(api) => Ok(api),
            Err(Some(silent @ cluster::Error::Unreachable { .. })) => Err(silent),
            // A server that is not ready still serves most requests.
            Err(_) => ask(&named, "/version").await,
        }
    };
    let chosen = named.outlast(patience, round).await?;
    // A server whose etcd has just stopped still reports ready. The endpoint may lead to it, so try the others first.
    Ok(chosen.or_else(servers.iter().rev().filter(|api| api.server() != chosen.server()).cloned()))
}

/// Starts each try when the one before has failed or has had a head start. If all fail, the errors are in order.
pub async fn first_success<T, E>(tries: impl Iterator<Item = impl Future<Output = Result<T, E>>>) -> Result<T, Vec<E>> {
    let (mut waiting, mut running, mut errors) = (tries.enumerate(), FuturesUnordered::new(), BTreeMap::new());
    loop {
        running.extend(waiting.next().map(|(index, attempt)| attempt.map(move |outcome| (index, outcome))));
        match tokio::time::timeout(HEAD_START, running.next()).await {
            Ok(Some((_, Ok(value)))) => return Ok(value),
            Ok(Some((index, Err(error)))) => drop(errors.insert(index, error)),
            Ok(None) => return Err(errors.into_values().collect()),
            Err(_) => {}
        }
    }
}

/// An administrator's client for `init`. In a new cluster this first gives `admin.conf` its RBAC.
///
/// `init` makes that binding before it stores `kubeadm-config`. So a cluster that has only the ConfigMap has had the
/// binding deleted, which is how a leaked `admin.conf` is cut off, and the binding is not made again.
pub async fn connect_with_rbac(patience: Duration, report: &dyn Report) -> Result<Api> {
    let (api, binding) = (connect(ADMIN_CONF, patience).await?, render::objects::cluster_admins());
    let address = ObjectRef::of(&binding);
    let (privileged, its_file) = match api.get(&address).await {
        Ok(Some(_)) => return Ok(api),
        Ok(None) => (api.clone(), ADMIN_CONF),
        Err(error) if error.status() != Some(403) => return Err(error.into()),
        Err(error) if !Path::new(SUPER_ADMIN_CONF).exists() => {
            return Err(Failure::from(error).line(format!("this host has no {SUPER_ADMIN_CONF}")));
        }
        Err(_) => (connect(SUPER_ADMIN_CONF, patience).await?, SUPER_ADMIN_CONF),
    };
    let is_initialized = privileged.get(&ObjectRef::system("ConfigMap", KUBEADM_CONFIG)).await?.is_some();
    // An API server may refuse for a moment after the binding has been made.
    if is_initialized && privileged.get(&address).await?.is_none() {
        report.warn(&format!("warning: the {address} has been deleted, and stays so; using {its_file}"));
        return Ok(privileged);
    }
    privileged.create(&binding).await?;
    Deadline::after(patience).retry(async || api.get(&address).await, cluster::Error::may_settle).await?;
    Ok(api)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each try ends as given after its milliseconds.
    async fn race(tries: &[(u64, Result<u8, u8>)]) -> Result<u8, Vec<u8>> {
        first_success(tries.iter().map(async |(millis, outcome)| {
            tokio::time::sleep(Duration::from_millis(*millis)).await;
            *outcome
        }))
        .await
    }

    #[tokio::test(start_paused = true)]
    async fn the_first_server_is_preferred_and_a_silent_one_is_passed_over() {
        assert_eq!(race(&[(400, Ok(0)), (1, Ok(1))]).await, Ok(0));
        assert_eq!(race(&[(60_000, Ok(0)), (60_000, Ok(1)), (1, Ok(2))]).await, Ok(2));
        assert_eq!(race(&[(3_000, Ok(0)), (1, Err(1))]).await, Ok(0));
        assert_eq!(race(&[(3_000, Err(0)), (1, Err(1))]).await, Err(vec![0, 1]));
    }
}
