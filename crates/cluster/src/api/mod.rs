//! A client for the Kubernetes API that keeps objects as JSON, so that no field it does not know is lost.

mod connect;
mod kubeconfig;
mod object_ref;
#[cfg(test)]
pub(crate) mod scripted;
mod throttle;
mod transport;
mod watch;

use std::{
    pin::pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

pub use connect::Access;
use http::{
    Method, Request,
    header::{ACCEPT, CONTENT_TYPE},
};
pub use object_ref::ObjectRef;
pub(crate) use object_ref::escape;
use serde_json::Value;
pub use watch::Store;

use crate::{Error, Result, error::root_cause, wait::Deadline};

const JSON: &str = "application/json";
const APPLY_QUERY: &str = "fieldManager=kubewright&force=true&fieldValidation=Strict";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
/// How many members of a collection are asked for at once, as kubectl does.
const PAGE: usize = 500;
/// A wait that lasts longer is announced.
const SILENCE: Duration = Duration::from_secs(5);

/// A connection to one API server, and to any others that [`Api::or_else`] adds.
///
/// A request that fails in a way that may pass is repeated for as long as [`Api::with_retry`] allows; by default, never.
#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    server: String,
    patience: Duration,
    request_timeout: Duration,
    accept: &'static str,
    throttle: throttle::Throttle,
    spares: Arc<[Api]>,
    /// Counts the servers that have failed, and so says which one requests go to: this one first, then each spare.
    turn: Arc<AtomicUsize>,
}

impl Api {
    fn new(client: kube::Client, server: String) -> Self {
        let (request_timeout, (throttle, spares, turn)) = (Duration::from_secs(10), Default::default());
        Self { client, server, patience: Duration::ZERO, request_timeout, accept: JSON, throttle, spares, turn }
    }

    /// The same connection, riding out outages of up to `patience`.
    pub fn with_retry(&self, patience: Duration) -> Self {
        Self { patience, ..self.clone() }
    }

    /// The same connection, on which a request that is repeated after an outage goes to the next of these servers.
    pub fn or_else(&self, spares: impl IntoIterator<Item = Self>) -> Self {
        Self { spares: spares.into_iter().collect(), turn: Arc::default(), ..self.clone() }
    }

    /// The same connection, with one try of at most `timeout` for each request.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { patience: Duration::ZERO, request_timeout: timeout, ..self.clone() }
    }

    /// The same connection, with about one short try at each of its servers.
    pub fn briefly(&self) -> Self {
        let timeout = Duration::from_secs(5);
        self.with_timeout(timeout).with_retry(timeout.saturating_mul(self.spares.len().try_into().unwrap_or(u32::MAX)))
    }

    /// The same connection, on which objects come back as their metadata alone. It cannot [`Api::list`].
    pub fn metadata_only(&self) -> Self {
        Self { accept: METADATA, ..self.clone() }
    }

    /// The URL that is dialled first.
    pub fn server(&self) -> &str {
        &self.server
    }

    /// The body of a successful GET of any path.
    pub async fn text(&self, path: &str) -> Result<String> {
        let body = self.send(Method::GET, path, None).await?;
        Ok(String::from_utf8_lossy(&body).into_owned())
    }

    /// The JSON at any path.
    pub async fn json(&self, path: &str) -> Result<Value> {
        self.exchange(Method::GET, path, None).await
    }

    /// The object, if it exists.
    pub async fn get(&self, address: &ObjectRef) -> Result<Option<Value>> {
        unless(404, self.json(&address.path()).await)
    }

    /// The members of a collection, narrowed by selectors such as `("labelSelector", "tier=control-plane")`.
    pub async fn list(&self, address: &ObjectRef, selectors: &[(&str, &str)]) -> Result<Vec<Value>> {
        let query: Vec<_> =
            selectors.iter().map(|(key, value)| format!("{key}={}", object_ref::escape(value))).collect();
        Ok(self.list_pages(&format!("{}?{}", address.collection(), query.join("&")), PAGE, Some).await?.0)
    }

    /// Creates the object and returns it as stored, or returns nothing if its name is taken.
    pub async fn create(&self, object: &Value) -> Result<Option<Value>> {
        unless(409, self.exchange(Method::POST, &ObjectRef::of(object).collection(), Some(object)).await)
    }

    /// Stores an object that was read before, or returns nothing if someone else has changed it since.
    pub async fn replace(&self, object: &Value) -> Result<Option<Value>> {
        unless(409, self.put(&ObjectRef::of(object).path(), object).await)
    }

    pub(crate) async fn put(&self, path: &str, object: &Value) -> Result<Value> {
        self.exchange(Method::PUT, path, Some(object)).await
    }

    /// Applies a JSON merge patch, or returns nothing if that names a `resourceVersion` which is no longer the object's.
    pub async fn merge(&self, address: &ObjectRef, patch: &Value) -> Result<Option<Value>> {
        unless(409, self.exchange(Method::PATCH, &address.path(), Some(patch)).await)
    }

    /// Makes the cluster hold `wanted`, and returns what is stored. An object that already agrees is not written.
    pub async fn converge(&self, wanted: &Value) -> Result<Value> {
        let address = ObjectRef::of(wanted);
        loop {
            let invalid = match self.create(wanted).await {
                Ok(Some(created)) => return Ok(created),
                Ok(None) => None,
                // An existing Service fails with 422, not 409: its cluster IP is checked before its name.
                Err(error) if error.status() == Some(422) => Some(error),
                Err(error) => return Err(error),
            };
            let overwrite = |stored: &mut Value| {
                if !covers(stored, wanted) {
                    overlay(stored, wanted);
                }
            };
            if let Some(stored) = self.edit(&address, overwrite).await? {
                return Ok(stored);
            }
            invalid.map_or(Ok(()), Err)?;
        }
    }

    /// Converges independent objects, all at once.
    pub async fn converge_all(&self, objects: &[Value]) -> Result<()> {
        futures::future::try_join_all(objects.iter().map(|object| self.converge(object))).await.map(drop)
    }

    /// Changes an object, starting over if someone else writes it meanwhile. Returns nothing if it does not exist.
    pub async fn edit(&self, address: &ObjectRef, change: impl FnMut(&mut Value)) -> Result<Option<Value>> {
        self.edit_through(address, "", change).await
    }

    /// As [`Api::edit`], for the object's status.
    pub async fn edit_status(&self, address: &ObjectRef, change: impl FnMut(&mut Value)) -> Result<Option<Value>> {
        self.edit_through(address, "/status", change).await
    }

    /// Deletes the object, and says whether it existed.
    pub async fn delete(&self, address: &ObjectRef) -> Result<bool> {
        Ok(unless(404, self.send(Method::DELETE, &address.path(), None).await)?.is_some())
    }

    /// Sets the verbosity of the server's log until it restarts. A server that has profiling off refuses.
    pub async fn set_log_verbosity(&self, level: u8) -> Result<()> {
        self.send(Method::PUT, "/debug/flags/v", Some(&level.into())).await.map(drop)
    }

    /// Server-side apply at `path`, which takes over the fields that others manage. Returns the resulting object.
    pub(crate) async fn apply(&self, path: &str, object: &Value, dry_run: bool) -> Result<Value> {
        let path = format!("{path}?{APPLY_QUERY}{}", if dry_run { "&dryRun=All" } else { "" });
        self.exchange(Method::PATCH, &path, Some(object)).await
    }

    /// Asks for a pod's eviction. A PodDisruptionBudget refuses with 429.
    pub(crate) async fn evict(&self, pod: &Value) -> Result<()> {
        let metadata = &pod["metadata"];
        let eviction = serde_json::json!({
            "apiVersion": "policy/v1", "kind": "Eviction",
            "metadata": {"namespace": metadata["namespace"], "name": metadata["name"]},
            "deleteOptions": {"preconditions": {"uid": metadata["uid"]}},
        });
        self.send(Method::POST, &(ObjectRef::pod(pod).path() + "/eviction"), Some(&eviction)).await.map(drop)
    }

    pub(crate) async fn edit_through(
        &self,
        address: &ObjectRef,
        subresource: &str,
        mut change: impl FnMut(&mut Value),
    ) -> Result<Option<Value>> {
        let path = address.path() + subresource;
        loop {
            let Some(stored) = self.get(address).await? else { return Ok(None) };
            let mut changed = stored.clone();
            change(&mut changed);
            if changed == stored {
                return Ok(Some(stored));
            }
            match unless(409, self.put(&path, &changed).await) {
                Ok(None) => {}
                // Admission runs before the conflict check, and rejects a kubelet's stale Node as a change of taints.
                Err(error) if error.status() == Some(403) && self.get(address).await?.as_ref() != Some(&stored) => {}
                outcome => return outcome,
            }
        }
    }

    /// What `keep` makes of each member, and the `resourceVersion` of the list. `path` has a query already.
    async fn list_pages<T>(
        &self,
        path: &str,
        size: usize,
        keep: impl Fn(Value) -> Option<T>,
    ) -> Result<(Vec<T>, String)> {
        let (mut members, mut rest) = (Vec::new(), String::new());
        loop {
            let mut page = match self.json(&format!("{path}&limit={size}&continue={}", object_ref::escape(&rest))).await
            {
                // etcd has compacted away the state that the first page showed.
                Err(error) if error.status() == Some(410) && !rest.is_empty() => {
                    (members, rest) = Default::default();
                    continue;
                }
                page => page?,
            };
            let items = page.get_mut("items").and_then(Value::as_array_mut).map(std::mem::take);
            members.extend(items.into_iter().flatten().filter_map(&keep));
            rest = metadata(&page, "continue");
            if rest.is_empty() {
                return Ok((members, metadata(&page, "resourceVersion")));
            }
        }
    }

    async fn exchange(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value> {
        let answer = self.send(method, path, body).await?;
        let object = serde_json::from_slice(&answer).ok().filter(Value::is_object);
        object.ok_or_else(|| Error::malformed(format!("{}{path}", self.server), "it is not a JSON object"))
    }

    async fn send(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Vec<u8>> {
        let attempt = async || {
            let turn = self.turn.load(Ordering::Relaxed);
            let spare = (turn % (self.spares.len() + 1)).checked_sub(1).and_then(|index| self.spares.get(index));
            let target = spare.unwrap_or(self);
            let late = |_| Err(target.unreachable(format!("no answer in {} s", self.request_timeout.as_secs_f32())));
            let answer = tokio::time::timeout(self.request_timeout, target.send_once(&method, path, self.accept, body));
            let answer = answer.await.unwrap_or_else(late);
            if !self.patience.is_zero() && answer.as_ref().is_err_and(|it| it.may_pass() && it.status() != Some(429)) {
                // Requests that fail together move on by one server, not by one each.
                self.turn.fetch_max(turn + 1, Ordering::Relaxed);
            }
            answer
        };
        self.outlast(self.patience, attempt).await
    }

    /// Repeats `attempt` through an outage of up to `patience`, and logs a warning if it has to wait for long.
    pub async fn outlast<T>(&self, patience: Duration, attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        let (deadline, first_error) = (Deadline::after(patience), OnceLock::new());
        let may_pass = |error: &Error| {
            first_error.get_or_init(|| error.to_string());
            error.may_pass()
        };
        let mut outcome = pin!(deadline.retry(attempt, may_pass));
        if patience > SILENCE {
            if let Ok(outcome) = tokio::time::timeout(SILENCE, &mut outcome).await {
                return outcome;
            }
            let why = first_error.get().map_or("it has not answered yet", String::as_str);
            tracing::warn!("waiting up to {} s for the API server at {}: {why}", patience.as_secs(), self.server);
        }
        outcome.await
    }

    async fn send_once(&self, method: &Method, path: &str, accept: &str, body: Option<&Value>) -> Result<Vec<u8>> {
        let name = format!("{method} {}{path}", self.server);
        if let Some(message) = self.throttle.refusal(&name) {
            return Err(Error::Refused { request: name, code: 429, message });
        }
        let bytes = body.map(|body| body.to_string().into_bytes()).unwrap_or_default();
        let content = match *method {
            Method::PATCH if path.contains(APPLY_QUERY) => "application/apply-patch+yaml",
            Method::PATCH => "application/merge-patch+json",
            _ => JSON,
        };
        let request = Request::builder().method(method).uri(path).header(CONTENT_TYPE, content).header(ACCEPT, accept);
        let request = request.body(bytes.into()).map_err(|_| Error::BadUrl(path.to_owned()))?;
        let lost = |error: kube::Error| self.unreachable(root_cause(&error));
        let (head, body) = self.client.send(request).await.map_err(lost)?.into_parts();
        tracing::debug!("{name}: {}", head.status);
        let answer = body.collect_bytes().await.map_err(lost)?;
        if head.status.is_success() {
            return Ok(answer.into());
        }
        let (code, message) = (head.status.as_u16(), reason(&answer));
        if code == 429 {
            self.throttle.note(&name, &head.headers, &message);
        }
        Err(Error::Refused { request: name, code, message })
    }

    fn unreachable(&self, cause: String) -> Error {
        Error::Unreachable { server: self.server.clone(), cause }
    }
}

fn metadata(object: &Value, field: &str) -> String {
    object["metadata"][field].as_str().unwrap_or_default().to_owned()
}

/// Turns one HTTP status into an absent value.
fn unless<T>(code: u16, result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.status() == Some(code) => Ok(None),
        other => other.map(Some),
    }
}

/// The message of a Status object, or else the failing lines of a health endpoint.
fn reason(body: &[u8]) -> String {
    let status: Value = serde_json::from_slice(body).unwrap_or_default();
    if let Some(message) = status["message"].as_str() {
        // Only a cause names the budget that refuses an eviction.
        let causes = status["details"]["causes"].as_array().into_iter().flatten();
        let budgets = causes.filter(|cause| cause["reason"] == "DisruptionBudget");
        return Vec::from_iter([message].into_iter().chain(budgets.filter_map(|it| it["message"].as_str()))).join(" ");
    }
    let text = String::from_utf8_lossy(body);
    let failing: Vec<_> = text.lines().filter(|line| !line.starts_with("[+]")).take(3).collect();
    failing.join("; ").chars().filter(|c| !c.is_control()).take(300).collect()
}

/// Whether `stored` says all that `wanted` does. The server adds defaults to what it stores, and drops empty values.
fn covers(stored: &Value, wanted: &Value) -> bool {
    match (stored, wanted) {
        (_, Value::Null) => true,
        (_, Value::Object(fields)) => fields.iter().all(|(key, value)| covers(&stored[key], value)),
        (Value::Array(have), Value::Array(want)) => {
            have.len() == want.len() && have.iter().zip(want).all(|(have, want)| covers(have, want))
        }
        (Value::Null, Value::Array(items)) => items.is_empty(),
        _ => stored == wanted,
    }
}

/// Replaces the body of an object. In its metadata, what others have added stays.
fn overlay(stored: &mut Value, wanted: &Value) {
    for (key, value) in wanted.as_object().into_iter().flatten().filter(|(key, _)| *key != "metadata") {
        stored[key] = value.clone();
    }
    for (key, value) in wanted["metadata"].as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        let Some(metadata) = stored["metadata"].as_object_mut() else { return };
        match (metadata.entry(key).or_insert(Value::Null), value) {
            (Value::Object(have), Value::Object(want)) => have.extend(want.clone()),
            (slot, _) => *slot = value.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{scripted::Script, *};

    fn config_map(value: &str) -> Value {
        json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"key": value},
            "metadata": {"namespace": "kube-system", "name": "x", "labels": {"ours": "1"}}})
    }

    #[tokio::test]
    async fn an_object_that_agrees_is_not_written() {
        let mut stored = config_map("a");
        stored["metadata"]["resourceVersion"] = json!("7");
        let script = Script::new([(409, json!({})), (200, stored.clone())]);
        assert_eq!(script.api().converge(&config_map("a")).await.unwrap(), stored);
        assert_eq!(script.methods(), ["POST", "GET"]);
    }

    #[tokio::test]
    async fn an_object_is_invalid_only_if_it_is_not_there_already() {
        let taken = (422, json!({"message": "provided IP is already allocated"}));
        let script = Script::new([taken.clone(), (200, config_map("a")), taken, (404, json!({}))]);
        assert_eq!(script.api().converge(&config_map("a")).await.unwrap(), config_map("a"));
        assert_eq!(script.api().converge(&config_map("a")).await.unwrap_err().status(), Some(422));
    }

    #[tokio::test]
    async fn converging_starts_over_after_a_conflict_and_keeps_the_labels_of_others() {
        let mut stored = config_map("old");
        stored["metadata"]["labels"] = json!({"theirs": "1"});
        let conflict = (409, json!({}));
        let script =
            Script::new([conflict.clone(), (200, stored.clone()), conflict, (200, stored), (200, config_map("new"))]);
        script.api().converge(&config_map("new")).await.unwrap();
        assert_eq!(script.methods(), ["POST", "GET", "PUT", "GET", "PUT"]);
        assert_eq!(script.last_body()["metadata"]["labels"], json!({"ours": "1", "theirs": "1"}));
        assert_eq!(script.last_body()["data"]["key"], "new");
    }

    #[tokio::test]
    async fn a_forbidden_edit_starts_over_only_if_the_object_has_changed() {
        let (old, new, forbidden) = ((200, config_map("old")), (200, config_map("new")), (403, json!({})));
        let script = Script::new([old, forbidden.clone(), new.clone(), new.clone(), forbidden, new]);
        let error = script.api().edit(&ObjectRef::node("a"), |object| object["x"] = json!(1)).await.unwrap_err();
        assert_eq!(error.status(), Some(403));
        assert_eq!(script.methods(), ["GET", "PUT", "GET", "GET", "PUT", "GET"]);
    }

    #[tokio::test]
    async fn patience_outlasts_an_outage_but_not_a_refusal() {
        let script = Script::new([(503, json!({})), (429, json!({})), (403, json!({"message": "not for you"}))]);
        let error = script.api().with_retry(Duration::from_secs(60)).get(&ObjectRef::node("a")).await.unwrap_err();
        assert_eq!(error.status(), Some(403));
        assert!(error.to_string().contains("not for you"), "{error}");
    }

    #[tokio::test]
    async fn a_refusal_that_waiting_does_not_cure_says_what_does() {
        for (code, message, advice) in [
            (500, "etcdserver: mvcc: database space exceeded", "raise quota-backend-bytes"),
            (403, r#"nodes is forbidden: User "kubernetes-admin" cannot get resource"#, "super-admin.conf"),
        ] {
            let script = Script::new([(code, json!({"message": message}))]);
            let error = script.api().with_retry(Duration::from_secs(60)).get(&ObjectRef::node("a")).await.unwrap_err();
            assert!(error.to_string().contains(advice), "{error}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_throttled_request_is_not_sent_again_before_its_time() {
        let script =
            Script::new([(429, json!({"details": {"retryAfterSeconds": 7}})), (200, json!({})), (200, json!({}))]);
        let (api, start) = (script.api(), tokio::time::Instant::now());
        for _ in 0..2 {
            assert_eq!(
                api.with_timeout(Duration::from_secs(1)).json("/version").await.unwrap_err().status(),
                Some(429)
            );
        }
        api.text("/readyz").await.unwrap();
        assert_eq!(script.methods().len(), 2);
        api.with_retry(Duration::from_secs(60)).json("/version").await.unwrap();
        assert_eq!(start.elapsed().as_secs(), 7);
    }

    #[tokio::test(start_paused = true)]
    async fn a_patient_client_moves_on_from_a_server_that_fails_and_stays_there() {
        let failing = Script::new([(504, json!({})), (504, json!({}))]);
        let spare = Script::new([(200, json!({})), (200, json!({}))]);
        let api = failing.api().or_else([spare.api()]);
        assert_eq!(api.json("/version").await.unwrap_err().status(), Some(504));
        api.with_retry(Duration::from_secs(60)).json("/version").await.unwrap();
        api.json("/version").await.unwrap();
        assert_eq!([failing.methods().len(), spare.methods().len()], [2, 2]);
    }

    #[tokio::test]
    async fn a_list_comes_in_pages_and_starts_over_if_they_expire() {
        let page = |item: u8, rest: &str| (200, json!({"metadata": {"continue": rest}, "items": [item]}));
        let script = Script::new([page(1, "more"), (410, json!({})), page(2, "more"), page(3, "")]);
        assert_eq!(script.api().list(&ObjectRef::node(""), &[]).await.unwrap(), [2, 3]);
    }

    #[test]
    fn a_health_endpoint_is_quoted_by_its_failing_lines() {
        assert_eq!(reason(b"[+]ping ok\n[-]etcd failed\nreadyz check failed\n"), "[-]etcd failed; readyz check failed");
    }
}
