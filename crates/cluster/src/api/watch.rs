//! Keeping a copy of a collection current, by listing it once and then watching.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    pin::pin,
    time::Duration,
};

use futures::{AsyncBufReadExt, TryStreamExt};
use http::{Request, header::ACCEPT};
use serde_json::Value;
use tokio::sync::watch::Sender;

use super::{Api, JSON, ObjectRef, metadata, object_ref::escape};
use crate::{Error, Result, error::root_cause};

/// Objects are cut down page by page, so that a large cluster is never in memory whole.
const PAGE: usize = 50;
/// The server is asked to end a watch after this long, so one that lasts much longer has lost its connection.
const WATCH: Duration = Duration::from_secs(240);
const SLACK: Duration = Duration::from_secs(15);

/// A copy of a collection.
pub struct Store<T> {
    /// Whether the first listing is complete.
    pub listed: bool,
    /// What is kept of each member, by name.
    pub members: BTreeMap<String, T>,
    /// The members that have come, gone or changed. It is for the reader to empty.
    pub changed: BTreeSet<String>,
}

impl<T> Default for Store<T> {
    fn default() -> Self {
        Self { listed: false, members: BTreeMap::new(), changed: BTreeSet::new() }
    }
}

impl Api {
    /// Keeps `mirror` equal to what `keep` makes of the members that the field selector `fields` picks.
    ///
    /// Receivers are woken only when that changes. It returns only with an error, after which the mirror goes stale.
    pub async fn watch<T: PartialEq>(
        &self,
        collection: &ObjectRef,
        fields: &str,
        keep: impl Fn(&Value) -> Option<T>,
        mirror: &Sender<Store<T>>,
    ) -> Result<Infallible> {
        let path = format!("{}?fieldSelector={}", collection.collection(), escape(fields));
        let whole = Self { accept: JSON, ..self.clone() };
        loop {
            let named = |item: Value| Some((metadata(&item, "name"), keep(&item)?));
            let (members, listed_at) = whole.list_pages(&path, PAGE, named).await?;
            let members = BTreeMap::from_iter(members);
            mirror.send_modify(|mirror| {
                mirror.changed.extend(mirror.members.keys().chain(members.keys()).cloned());
                (mirror.listed, mirror.members) = (true, members);
            });
            let mut next = Some(listed_at);
            while let Some(version) = next {
                let watch = tokio::time::timeout(WATCH + SLACK, self.watch_from(&path, version, &keep, mirror));
                next = watch.await.map_err(|_| self.unreachable("a watch has gone silent".to_owned()))??;
                // A server that is shutting down ends each watch at once.
                tokio::time::sleep(crate::POLL).await;
            }
        }
    }

    /// Returns the version to go on from, or nothing if the server can no longer say what has happened since.
    async fn watch_from<T: PartialEq>(
        &self,
        path: &str,
        mut version: String,
        keep: impl Fn(&Value) -> Option<T>,
        mirror: &Sender<Store<T>>,
    ) -> Result<Option<String>> {
        let (from, seconds) = (escape(&version), WATCH.as_secs());
        let path =
            format!("{path}&watch=true&allowWatchBookmarks=true&resourceVersion={from}&timeoutSeconds={seconds}");
        let request = Request::get(&path).header(ACCEPT, self.accept).body(Vec::new());
        let request = request.map_err(|_| Error::BadUrl(path.clone()))?;
        let stream = self.client.request_stream(request).await.map_err(|error| self.unreachable(root_cause(&error)))?;
        let mut lines = pin!(stream.lines());
        while let Some(line) = lines.try_next().await.map_err(|error| self.unreachable(root_cause(&error)))? {
            let event: Value = serde_json::from_str(&line).map_err(|error| Error::malformed(&path, error))?;
            let object = &event["object"];
            version = metadata(object, "resourceVersion");
            let kept = match event["type"].as_str() {
                Some("ADDED" | "MODIFIED") => keep(object),
                Some("DELETED") => None,
                Some("BOOKMARK") => continue,
                _ => return Ok(None),
            };
            mirror.send_if_modified(|Store { members, changed, .. }| {
                let name = metadata(object, "name");
                if members.get(&name) == kept.as_ref() {
                    return false;
                }
                changed.insert(name.clone());
                match kept {
                    Some(kept) => members.insert(name, kept),
                    None => members.remove(&name),
                };
                true
            });
        }
        Ok(Some(version))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::scripted::Script;

    #[tokio::test(start_paused = true)]
    async fn pages_and_events_add_up_and_an_expired_watch_starts_over() {
        let item = |name: &str, value: u64| json!({"metadata": {"name": name}, "value": value});
        let event = |kind: &str, object: Value| (200, json!({"type": kind, "object": object}));
        let first_life = [
            (200, json!({"metadata": {"continue": "more"}, "items": [item("a", 1), item("b", 1)]})),
            (200, json!({"items": [item("c", 1), item("d", 1)]})),
            event("MODIFIED", item("a", 2)),
            event("DELETED", item("b", 1)),
            event("BOOKMARK", item("d", 0)),
            event("MODIFIED", item("c", 0)),
        ];
        let expiry = [event("ERROR", json!({"code": 410})), (200, json!({"items": [item("e", 5)]}))];
        for (answers, expected) in
            [(first_life.to_vec(), json!({"a": 2, "d": 1})), ([&first_life[..], &expiry].concat(), json!({"e": 5}))]
        {
            let (api, mirror) = (Script::new(answers.into_iter().chain([(503, json!({}))])).api(), Sender::default());
            let keep = |object: &Value| object["value"].as_u64().filter(|value| *value > 0);
            assert!(api.watch(&ObjectRef::node(""), "", keep, &mirror).await.unwrap_err().may_pass());
            let Store { members, changed, .. } = &*mirror.borrow();
            assert_eq!(json!(members), expected);
            assert!(
                changed.iter().take(4).eq(["a", "b", "c", "d"]) && members.keys().all(|name| changed.contains(name))
            );
        }
    }
}
