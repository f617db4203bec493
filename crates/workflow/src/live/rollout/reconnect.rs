//! Waiting until kubelets and kube-proxies have resumed their watches after an API server's restart.
//!
//! No API shows whether a client has reconnected, so the wait is for the longest back-off of client-go's reflector.

use std::time::Duration;

use jiff::Timestamp;
use node::Result;
use render::pods::Component;
use serde_json::Value;

use super::ProxyConfig;
use crate::live::Live;

const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

/// In nftables mode a new kube-proxy keeps the old one's chains without reading them, so a chain emptied while the API
/// server was down would stay empty.
pub async fn until_proxies_caught_up(live: &Live) -> Result {
    let stored = live.api.get(&ProxyConfig::config_map()).await?.unwrap_or_default();
    let config = config::yaml::from_slice(stored["data"]["config.conf"].as_str().unwrap_or_default().as_bytes());
    // The only API server is restarted without leaving its Service.
    if config.is_ok_and(|config| config["mode"] != "nftables") || live.other_servers().await?.is_empty() {
        return Ok(());
    }
    until_reconnected(live, "kube-proxy").await
}

/// Waits until every `client` has had time to resume its watches.
pub async fn until_reconnected(live: &Live, client: &str) -> Result {
    // A mirror pod lags behind a restart that this command has just made.
    let own = host::files::modified(Component::ApiServer.manifest_path());
    let returned = latest_return(&live.mirror_pods().await?).max(own).unwrap_or_default();
    if let Some(left) = LONGEST_BACKOFF.checked_sub(Timestamp::now().duration_since(returned).unsigned_abs()) {
        live.context
            .say(format!("[addons] Giving every {client} {} s to hear that the API server is back", left.as_secs()));
        tokio::time::sleep(left).await;
    }
    Ok(())
}

/// When an API server last started or became ready. On a slow host the two can be more than a back-off apart.
fn latest_return(mirror_pods: &[Value]) -> Option<Timestamp> {
    let servers =
        mirror_pods.iter().filter(|pod| pod["metadata"]["labels"]["component"] == Component::ApiServer.name());
    let times = servers.flat_map(|pod| {
        let conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
        let ready = conditions.filter(|it| it["type"] == "Ready" && it["status"] == "True");
        let started = &pod["status"]["containerStatuses"][0]["state"]["running"]["startedAt"];
        ready.map(|it| &it["lastTransitionTime"]).chain([started])
    });
    times.filter_map(|time| time.as_str()?.parse().ok()).max()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_wait_counts_from_the_api_server_that_came_back_last() {
        let at = |second: i64| Timestamp::from_second(second).unwrap();
        let pod = |component: &str, started: i64, ready: &str, since: i64| {
            json!({"metadata": {"labels": {"component": component}}, "status": {
                "conditions": [{"type": "Ready", "status": ready, "lastTransitionTime": at(since)}],
                "containerStatuses": [{"state": {"running": {"startedAt": at(started)}}}]}})
        };
        let server = |started, ready, since| pod("kube-apiserver", started, ready, since);
        for (case, pods, expected) in [
            ("a slow start", vec![server(10, "True", 200)], Some(200)),
            ("a restart that no probe saw", vec![server(300, "True", 200)], Some(300)),
            ("a server that has failed since", vec![server(10, "False", 200)], Some(10)),
            ("two servers", vec![server(10, "True", 20), server(30, "True", 40)], Some(40)),
            ("another component", vec![pod("etcd", 10, "True", 20)], None),
        ] {
            assert_eq!(latest_return(&pods), expected.map(at), "{case}");
        }
    }
}
