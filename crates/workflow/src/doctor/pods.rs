//! What the pods of `kube-system` show of the whole cluster: the other control planes, and Services.

use std::net::IpAddr;

use cluster::{Api, Deadline, ObjectRef};
use node::Result;
use serde_json::Value;

use super::{DoctorContext, Finding, PATIENCE};
use crate::live::{dns, servers::name};

pub async fn other_control_planes(context: &DoctorContext, api: &Api) -> Result<Vec<Finding>> {
    let own = context.node.registered_name();
    let pods = labelled(api, "tier=control-plane").await?;
    Ok(pods.iter().filter(|pod| pod["spec"]["nodeName"] != *own).filter_map(cannot_start).collect())
}

/// A DNS pod that answers this host shows that the pod network works. The DNS Service then has to answer too.
pub async fn dns_service(context: &DoctorContext, api: &Api) -> Result<Vec<Finding>> {
    let (own, mut proxies) = (context.node.registered_name(), labelled(api, "k8s-app=kube-proxy").await?);
    // Other implementations of Services need not serve the host itself.
    proxies.retain(|pod| pod["spec"]["nodeName"] == *own);
    let service = api.get(&ObjectRef::system("Service", "kube-dns")).await?.unwrap_or_default();
    let (Some(proxy), Some(service), Some(stored)) =
        (proxies.first(), ip(&service["spec"]["clusterIP"]), &context.stored)
    else {
        return Ok(Vec::new());
    };
    let question = dns::api_service_name(&stored.cluster);
    let ask = async || dns::answers(service, &question).await.then_some(()).ok_or(());
    let service_answers = async || Deadline::after(PATIENCE).retry(ask, |()| true).await.is_ok();
    if service_answers().await {
        return Ok(Vec::new());
    } else if !dns::any_pod_answers(api, &question).await? {
        return Ok(labelled(api, "k8s-app=kube-dns").await?.iter().filter_map(cannot_start).collect());
    }
    // The pod may have become ready only while the Service was being asked.
    if service_answers().await {
        return Ok(Vec::new());
    }
    Ok(vec![Finding::failure(
        format!("Services do not work on this node: a DNS pod answers, but its Service at {service} does not"),
        format!("kubectl -n kube-system logs {0}; kubectl -n kube-system delete pod {0}", name(proxy)),
    )])
}

async fn labelled(api: &Api, selector: &str) -> Result<Vec<Value>> {
    Ok(api.list(&ObjectRef::system("Pod", ""), &[("labelSelector", selector)]).await?)
}

fn ip(text: &Value) -> Option<IpAddr> {
    text.as_str()?.parse().ok()
}

fn cannot_start(pod: &Value) -> Option<Finding> {
    let statuses = pod["status"]["containerStatuses"].as_array()?.iter();
    let mut reasons = statuses.filter_map(|status| status["state"]["waiting"]["reason"].as_str());
    let reason = reasons.find(|reason| reason.ends_with("BackOff") || reason.contains("Err"))?;
    let fix = format!("kubectl -n kube-system describe pod {0}; kubectl -n kube-system logs {0}", name(pod));
    Some(Finding::failure(format!("the pod {} does not start: {reason}", name(pod)), fix))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_pod_that_is_only_starting_is_no_finding() {
        let found = |reason| {
            let pod = json!({"status": {"containerStatuses": [{"state": {"waiting": {"reason": reason}}}]}});
            super::cannot_start(&pod).is_some()
        };
        let reasons = ["CrashLoopBackOff", "ErrImagePull", "CreateContainerError", "ContainerCreating"];
        assert_eq!(reasons.map(found), [true, true, true, false]);
    }
}
