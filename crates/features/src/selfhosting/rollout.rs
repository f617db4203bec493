//! Changing a DaemonSet one node at a time, as the command is run on each node.
//!
//! A control plane's etcd and certificates change together with its pods. So from the first node to the last, the
//! DaemonSet replaces only pods that are deleted, and an annotation lists the nodes that have yet to follow.

use cluster::{Api, ObjectRef};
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

/// The DaemonSet's pods on a node.
pub async fn pods_on(api: &Api, component: Component, node: &str) -> Result<Vec<ObjectRef>> {
    let (label, field) = (format!("k8s-app={}", name(component)), format!("spec.nodeName={node}"));
    let pods = api.list(&ObjectRef::system("Pod", ""), &[("labelSelector", &label), ("fieldSelector", &field)]).await?;
    Ok(pods
        .iter()
        .filter_map(|pod| pod["metadata"]["name"].as_str())
        .map(|pod| ObjectRef::system("Pod", pod))
        .collect())
}

/// Deletes `pods` once their successors would come from the present template. Fails for as long as any is left.
pub async fn retire(api: &Api, component: Component, pods: &[ObjectRef]) -> Result {
    let stored = daemon_set(api, component).await?.unwrap_or_default();
    if stored["status"]["observedGeneration"] != stored["metadata"]["generation"] {
        return Err(Failure::new(format!("no controller manager has observed {KUBE_SYSTEM}/{}", name(component))));
    }
    for pod in pods {
        if api.delete(pod).await? {
            return Err(Failure::new(format!("the {pod} is still terminating")));
        }
    }
    Ok(())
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
