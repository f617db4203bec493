//! Draining a node, once the EndpointSlice controller is running.
//!
//! After the leading controller manager restarts, no controller runs until another has taken its Lease and filled its
//! caches. A pod that is evicted in that time stays in its Services after it has ended.

use std::time::Duration;

use cluster::{Api, Deadline, ObjectRef, drain::Drain};
use node::{Failure, Report, Result};
use render::objects::KUBE_SYSTEM;
use serde_json::{Value, json};

const CONTROLLER_TIMEOUT: Duration = Duration::from_secs(90);

pub async fn run(api: &Api, node: &str, timeout: Duration, force: bool, report: &dyn Report) -> Result {
    let drain = Drain { node, timeout, force, waiting: &|why| report.say(&format!("draining: {why}")) };
    // An admission policy may refuse the probe, and a cluster may have turned that controller off.
    if !drain.pods(api).await?.is_empty()
        && let Err(why) = await_controller(api, node, report).await
    {
        report.warn(&format!("warning: Services may send requests to the pods that leave {node}: {why}"));
    }
    let fix = "make room for it elsewhere, or delete it; rollout.force deletes such pods";
    drain.run(api).await.map_err(|error| match error {
        cluster::Error::Drain { .. } => Failure::from(error).line(fix),
        other => other.into(),
    })
}

/// Makes a headless Service that selects no pod, waits for its EndpointSlice, and deletes it.
async fn await_controller(api: &Api, node: &str, report: &dyn Report) -> Result {
    // A Node's name may be too long for a Service, and several nodes drain at once.
    let name = format!("kubewright-drain-{:.10}", pki::sha256_hex(node));
    let address = ObjectRef::system("Service", &name);
    // An interrupted run may have left one, whose EndpointSlice proves nothing now.
    api.delete(&address).await?;
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": KUBE_SYSTEM, "name": name},
        "spec": {"clusterIP": "None", "selector": {"kubewright.dev/probe": name}}});
    let uid = api.converge(&service).await?["metadata"]["uid"].take();

    report.say("waiting for the EndpointSlice controller");
    let slices = ObjectRef::new("discovery.k8s.io/v1", "EndpointSlice", Some(KUBE_SYSTEM), "");
    let selector = format!("kubernetes.io/service-name={name}");
    let has_slice = async || {
        let found = api.list(&slices, &[("labelSelector", &selector)]).await?;
        let is_new = found.iter().any(|slice: &Value| slice["metadata"]["ownerReferences"][0]["uid"] == uid);
        is_new.then_some(()).ok_or_else(|| Failure::new("the EndpointSlice controller is not running"))
    };
    let seen = Deadline::after(CONTROLLER_TIMEOUT).retry(has_slice, |_| true).await;
    api.delete(&address).await?;
    seen
}
