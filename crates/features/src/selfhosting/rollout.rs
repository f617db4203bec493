//! Changing a DaemonSet one node at a time, as the command is run on each node.
//!
//! A control plane's etcd and certificates change together with its pods. So from the first node to the last, the
//! DaemonSet replaces only pods that are deleted, and an annotation lists the nodes that have yet to follow.

use cluster::{Api, Deadline, ObjectRef};
use futures::future::try_join_all;
use node::{Failure, Result};
use render::{objects::KUBE_SYSTEM, pods::Component, selfhosting::name};
use serde_json::{Value, json};

use super::objects::{daemon_set, daemon_set_address, nodes};

const AWAITED: &str = "kubewright.dev/awaited-nodes";

/// Notes that `node` has followed and, if given, takes the template of `wanted`. Returns the nodes that are still to come.
pub async fn advance(api: &Api, component: Component, node: &str, wanted: Option<&Value>) -> Result<Vec<String>> {
    let hosting = nodes(api).await?.into_iter().filter(|(other, hosted)| other != node && hosted.contains(&component));
    let others: Vec<_> = hosting.map(|(other, _)| other).collect();
    let mut awaited = Vec::new();
    api.edit(&daemon_set_address(component), |stored| awaited = step(stored, &others, wanted)).await?;
    Ok(awaited)
}

/// Whether a DaemonSet has a change that `node` has yet to follow.
pub fn awaits(daemon_set: &Value, node: &str) -> bool {
    daemon_set["metadata"]["annotations"][AWAITED].as_str().is_some_and(|list| list.split(',').any(|name| name == node))
}

/// Deletes a node's pods, so that its next one comes from the DaemonSet's present template.
///
/// After an API server's restart, the controller manager may have an older template for a minute.
pub async fn replace_pods(api: &Api, component: Component, node: &str, deadline: Deadline) -> Result {
    deadline.retry(async || require_observed(api, component).await, |_| true).await?;
    let pods = pods_on(api, &[component], node).await?;
    deadline.retry(async || delete(api, &pods).await, |_| true).await
}

/// Deletes the pods of a node that has left these components' DaemonSets, until it has none.
pub async fn remove_pods(api: &Api, components: &[Component], node: &str, deadline: Deadline) -> Result {
    deadline.retry(async || delete(api, &pods_on(api, components, node).await?).await, |_| true).await
}

async fn require_observed(api: &Api, component: Component) -> Result {
    let stored = daemon_set(api, component).await?.unwrap_or_default();
    if stored["status"]["observedGeneration"] != stored["metadata"]["generation"] {
        return Err(Failure::new(format!("no controller manager has observed {KUBE_SYSTEM}/{}", name(component))));
    }
    Ok(())
}

async fn pods_on(api: &Api, components: &[Component], node: &str) -> Result<Vec<ObjectRef>> {
    let (mut found, field) = (Vec::new(), format!("spec.nodeName={node}"));
    for component in components {
        let label = format!("k8s-app={}", name(*component));
        let selectors = [("labelSelector", label.as_str()), ("fieldSelector", &field)];
        let pods = api.list(&ObjectRef::system("Pod", ""), &selectors).await?;
        let names = pods.iter().filter_map(|pod| pod["metadata"]["name"].as_str());
        found.extend(names.map(|pod| ObjectRef::system("Pod", pod)));
    }
    Ok(found)
}

/// Fails for as long as any of `pods` is left.
async fn delete(api: &Api, pods: &[ObjectRef]) -> Result {
    let existed = try_join_all(pods.iter().map(|pod| api.delete(pod))).await?;
    let left = pods.iter().zip(existed).find(|(_, existed)| *existed);
    left.map_or(Ok(()), |(pod, _)| Err(Failure::new(format!("the {pod} is still terminating"))))
}

/// `others` are the DaemonSet's nodes but for the one that takes this step.
fn step(stored: &mut Value, others: &[String], wanted: Option<&Value>) -> Vec<String> {
    let noted = stored["metadata"]["annotations"][AWAITED].as_str().map(str::to_owned);
    if noted.is_none() && wanted.is_none() {
        return Vec::new();
    }
    let is_awaited = |other: &&String| noted.as_ref().is_none_or(|list| list.split(',').any(|name| name == *other));
    let awaited: Vec<_> = others.iter().filter(is_awaited).cloned().collect();
    if let Some(wanted) = wanted {
        stored["spec"]["template"] = wanted["spec"]["template"].clone();
    }
    stored["metadata"]["annotations"][AWAITED] = awaited.join(",").into();
    stored["spec"]["updateStrategy"]["type"] = json!(if awaited.is_empty() { "RollingUpdate" } else { "OnDelete" });
    if let (true, Some(annotations)) = (awaited.is_empty(), stored["metadata"]["annotations"].as_object_mut()) {
        annotations.remove(AWAITED);
    }
    awaited
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_rolls_out_until_every_node_that_is_left_has_followed() {
        let at_rest = |template| json!({"metadata": {"annotations": {}}, "spec": {"template": template, "updateStrategy": {"type": "RollingUpdate"}}});
        let (mut stored, wanted) = (at_rest("old"), at_rest("new"));
        let mut take = |others: &str, wanted| {
            let awaited = step(&mut stored, &others.split(',').map(String::from).collect::<Vec<_>>(), wanted);
            (awaited.join(","), stored["spec"]["updateStrategy"]["type"] == "OnDelete")
        };
        assert_eq!(take("b,c,d", None), (String::new(), false), "a has nothing to change");
        assert_eq!(take("b,c,d", Some(&wanted)), ("b,c,d".into(), true), "a changes");
        assert_eq!(take("a,c,d", Some(&wanted)), ("c,d".into(), true), "b changes");
        assert_eq!(take("a,b", None), (String::new(), false), "c has nothing to change, and d was removed");
        assert_eq!(stored, wanted);
    }
}
