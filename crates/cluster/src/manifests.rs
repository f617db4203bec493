//! Users' own objects of any kind, by server-side apply.

use std::{collections::BTreeMap, time::Duration};

use futures::{StreamExt, stream};
use serde_json::Value;

use crate::{Api, Deadline, Error, ObjectRef, Result, api::escape};

const AT_ONCE: usize = 16;

/// The objects that [`apply`] would create or change.
pub async fn differing<'a>(api: &Api, objects: &'a [Value]) -> Vec<&'a Value> {
    let mut kinds = Kinds::default();
    let mut located = Vec::new();
    for object in objects {
        located.push((object, kinds.path(api, object).await.ok()));
    }
    let check = async |(object, path): (&'a Value, Option<String>)| {
        let same = async {
            let path = path?;
            let (live, next) = futures::try_join!(api.json(&path), api.apply(&path, object, true)).ok()?;
            Some(content(live) == content(next))
        };
        (same.await != Some(true)).then_some(object)
    };
    stream::iter(located).map(check).buffered(AT_ONCE).collect::<Vec<_>>().await.into_iter().flatten().collect()
}

/// Applies the objects in order, Namespaces and CustomResourceDefinitions first. A new kind, or a webhook that an earlier
/// object has installed, gets `timeout` to be served.
pub async fn apply(api: &Api, objects: &[Value], timeout: Duration) -> Result<()> {
    let (mut ordered, mut kinds) = (Vec::from_iter(objects), Kinds::default());
    ordered.sort_by_key(|object| object["kind"] != "Namespace" && object["kind"] != "CustomResourceDefinition");
    for object in ordered {
        let is_defined = objects.iter().any(|it| it["spec"]["names"]["kind"] == object["kind"]);
        let attempt = async || api.apply(&kinds.path(api, object).await?, object, false).await;
        let may_pass = |error: &Error| match error {
            Error::Missing(_) | Error::Refused { code: 404, .. } => is_defined,
            // The API server also answers a field that it does not know with 500.
            Error::Refused { code: 500, message, .. } => message.contains("webhook"),
            other => other.may_pass(),
        };
        let applied = Deadline::after(timeout).retry(attempt, may_pass).await;
        applied.map_err(|error| Error::malformed(format!("the {}", ObjectRef::of(object)), error))?;
    }
    Ok(())
}

/// Each API group's discovery document, by its path.
#[derive(Default)]
struct Kinds(BTreeMap<String, Value>);

impl Kinds {
    async fn path(&mut self, api: &Api, object: &Value) -> Result<String> {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
        let (version, kind) = (text("/apiVersion").unwrap_or_default(), text("/kind").unwrap_or_default());
        let parts = Vec::from_iter(version.split('/').map(escape));
        let group = format!("/{}/{}", if parts.len() > 1 { "apis" } else { "api" }, parts.join("/"));
        if self.find(&group, kind).is_none() {
            self.0.insert(group.clone(), api.json(&group).await?);
        }
        let unknown = || Error::Missing(ObjectRef::new(version, "the kind", None, &format!("{kind} of {version}")));
        let (resource, namespaced) = self.find(&group, kind).ok_or_else(unknown)?;
        let namespace = escape(text("/metadata/namespace").unwrap_or("default"));
        let scope = if namespaced { format!("/namespaces/{namespace}") } else { String::new() };
        Ok(format!("{group}{scope}/{resource}/{}", escape(text("/metadata/name").unwrap_or_default())))
    }

    fn find(&self, group: &str, kind: &str) -> Option<(&str, bool)> {
        let of_kind = self.0.get(group)?["resources"].as_array()?.iter().filter(|it| it["kind"] == kind);
        let mut named = of_kind.filter_map(|it| Some((it["name"].as_str()?, it["namespaced"] == true)));
        named.find(|(name, _)| !name.contains('/'))
    }
}

/// An object without what the server writes by itself.
fn content(mut object: Value) -> Value {
    object["status"] = Value::Null;
    for field in ["managedFields", "resourceVersion", "generation"] {
        object["metadata"][field] = Value::Null;
    }
    // The server keeps this in step with every server-side apply by kubectl.
    if let Some(annotations) = object["metadata"]["annotations"].as_object_mut() {
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    }
    object
}
