//! Whether this host's kube-proxy is watching Services again.
//!
//! After an API server's restart it may back off for up to a minute. A drain in that time would leave it sending
//! requests to pods that are gone.

use std::time::Duration;

use cluster::{Access, Api, Deadline, ObjectRef};
use node::{Report, Result};
use serde_json::{Value, json};

const METRICS: &str = "http://127.0.0.1:10249";
/// Counts every update of an EndpointSlice that kube-proxy has heard of.
const COUNTER: &str = "kubeproxy_sync_proxy_rules_endpoint_changes_total ";
const TIMEOUT: Duration = Duration::from_secs(90);

/// Returns once kube-proxy has heard of a change, which [`touch_endpoints`] has to supply. A host without kube-proxy's
/// metrics has nothing to wait for.
pub async fn await_change(report: &dyn Report) -> Result {
    let api = Access::unverified(METRICS).await?.direct().client()?;
    let count =
        async || Some(api.text("/metrics").await.ok()?.lines().find_map(|line| line.strip_prefix(COUNTER))?.to_owned());
    let (first, deadline) = (count().await, Deadline::after(TIMEOUT));
    report.say("waiting for kube-proxy to catch up");
    while first.is_some() && count().await == first {
        if deadline.passed() {
            report.warn("warning: kube-proxy hears of no change, so Services may fail on this host during the drains");
            break;
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    Ok(())
}

/// Changes an EndpointSlice in a way that means nothing, and changes it back.
pub async fn touch_endpoints(api: &Api) -> Result {
    let slice = ObjectRef::new("discovery.k8s.io/v1", "EndpointSlice", Some("default"), "kubernetes");
    for value in [json!("true"), Value::Null] {
        api.merge(&slice, &json!({"metadata": {"annotations": {"kubewright.dev/touched": value}}})).await?;
    }
    Ok(())
}
