//! The DaemonSets, their Secrets, and the labels that put them on a node.

use std::collections::BTreeMap;

use cluster::{Api, ObjectRef};
use node::{Failure, Result};
use render::{
    objects::{FORMAT_VERSION, KUBE_SYSTEM},
    pods::Component,
    selfhosting::{self, FORMAT_ANNOTATION, Origin, checkpointer_rbac, key_prefix, name, node_label},
};
use serde_json::Value;

const JOINED: &str = "kubewright.dev/last-node-added";

/// A component's DaemonSet, if there is one.
pub async fn daemon_set(api: &Api, component: Component) -> Result<Option<Value>> {
    let address = daemon_set_address(component);
    let found = api.get(&address).await?;
    let format = found.as_ref().and_then(|found| found["metadata"]["annotations"][FORMAT_ANNOTATION].as_str());
    if format.and_then(|text| text.parse::<u64>().ok()).is_some_and(|format| format > FORMAT_VERSION) {
        return Err(
            Failure::new(format!("a newer kubewright wrote the {address}")).line("use that one on this node too")
        );
    }
    Ok(found)
}

/// Each control plane, with the components whose DaemonSets are to run on it.
pub async fn nodes(api: &Api) -> Result<BTreeMap<String, Vec<Component>>> {
    let mut nodes = BTreeMap::<_, Vec<_>>::new();
    for node in labelled(api, "node-role.kubernetes.io/control-plane").await? {
        nodes.entry(node).or_default();
    }
    for component in Component::KUBERNETES {
        for node in labelled(api, &node_label(component)).await? {
            nodes.entry(node).or_default().push(component);
        }
    }
    Ok(nodes)
}

/// Adds the origin's node to a DaemonSet, creating the DaemonSet, its RBAC and its Secret if needed.
pub async fn enrol(api: &Api, origin: &Origin, daemon_set: &Value) -> Result {
    api.converge_all(&checkpointer_rbac()).await?;
    if !origin.secret_files.is_empty() {
        api.create(&selfhosting::secret(origin.component)).await?;
        publish(api, origin).await?;
    }
    let (address, label) = (ObjectRef::node(&origin.node), node_label(origin.component));
    api.edit(&address, |node| node["metadata"]["labels"][&label] = "".into())
        .await?
        .ok_or(cluster::Error::Missing(address))?;
    // The controller overlooks the new label while a pod of an earlier DaemonSet of this name is still on the node.
    let touch =
        |found: &mut Value| found["metadata"]["annotations"][JOINED] = jiff::Timestamp::now().to_string().into();
    if api.edit(&ObjectRef::of(daemon_set), touch).await?.is_none() {
        api.create(daemon_set).await?;
    }
    Ok(())
}

/// Brings the node's files in the Secret up to date with the host's.
pub async fn publish(api: &Api, origin: &Origin) -> Result {
    let files: Vec<_> =
        origin.secret_keys().filter_map(|(key, host)| Some((key, node::self_hosted::content(host)?))).collect();
    if !files.is_empty() {
        let fill = |secret: &mut Value| {
            files.iter().for_each(|(key, content)| selfhosting::set_secret_file(secret, key, content))
        };
        let address = ObjectRef::system("Secret", &name(origin.component));
        api.edit(&address, fill).await?.ok_or(cluster::Error::Missing(address))?;
    }
    Ok(())
}

/// Takes a node out of these components' DaemonSets and Secrets, and deletes those that no node is left in.
pub async fn release(api: &Api, node: &str, components: &[Component]) -> Result {
    for component in components {
        let (label, secret) = (node_label(*component), ObjectRef::system("Secret", &name(*component)));
        let unlabel = |node: &mut Value| {
            node.pointer_mut("/metadata/labels").and_then(Value::as_object_mut).map(|labels| labels.remove(&label));
        };
        api.edit(&ObjectRef::node(node), unlabel).await?;
        if labelled(api, &label).await?.is_empty() {
            api.delete(&daemon_set_address(*component)).await?;
            api.delete(&secret).await?;
        } else {
            let drop_keys = |secret: &mut Value| {
                if let Some(data) = secret.get_mut("data").and_then(Value::as_object_mut) {
                    data.retain(|key, _| !key.starts_with(&key_prefix(node)));
                }
            };
            api.edit(&secret, drop_keys).await?;
        }
    }
    if nodes(api).await?.values().all(Vec::is_empty) {
        for object in checkpointer_rbac() {
            api.delete(&ObjectRef::of(&object)).await?;
        }
    }
    Ok(())
}

async fn labelled(api: &Api, label: &str) -> Result<Vec<String>> {
    let nodes = api.list(&ObjectRef::node(""), &[("labelSelector", label)]).await?;
    Ok(nodes.iter().filter_map(|node| node["metadata"]["name"].as_str()).map(str::to_owned).collect())
}

pub(super) fn daemon_set_address(component: Component) -> ObjectRef {
    ObjectRef::new("apps/v1", "DaemonSet", Some(KUBE_SYSTEM), &name(component))
}
