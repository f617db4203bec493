//! The CertificateSigningRequests by which kubelets ask for their certificates.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use pki::{RequestError, SigningRequest};
use render::serving::SIGNER;
use serde_json::{Value, json};

use crate::{Api, Deadline, Error, ObjectRef, Result};

const API_VERSION: &str = "certificates.k8s.io/v1";
const KIND: &str = "CertificateSigningRequest";
/// The annotation that says why a CSR is pending. A condition would stop the controller manager from cleaning it up.
const PENDING: &str = "kubewright.dev/pending";

/// A kubelet's CSR for a serving certificate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServingRequest {
    /// The object's name.
    pub name: String,
    /// The object's UID.
    pub uid: String,
    /// The user who made it, as the API server recorded.
    pub requester: String,
    /// That user's groups.
    pub groups: Vec<String>,
    /// The key usages that it asks for.
    pub usages: Vec<String>,
    /// What it asks to have signed.
    pub content: Result<SigningRequest, RequestError>,
    /// Why it was last left pending.
    pub held_because: Option<String>,
}

/// What is done with a request, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It may be signed.
    Approve,
    /// It is doubtful, and waits for the facts to change or for an administrator.
    Hold(String),
    /// It is forbidden.
    Deny(String),
}

/// The collection, and the field selector that picks this signer's requests from it.
pub fn collection() -> (ObjectRef, String) {
    (address(""), format!("spec.signerName={SIGNER}"))
}

/// Why the newest CSR of the user `requester` is denied or pending, if it is.
pub async fn obstacle(api: &Api, requester: &str) -> Result<Option<String>> {
    let (all, fields) = collection();
    let all = api.list(&all, &[("fieldSelector", &fields)]).await?;
    let own = all.iter().filter(|object| object["spec"]["username"] == requester);
    Ok(own.max_by_key(|object| object["metadata"]["creationTimestamp"].as_str()).and_then(|newest| {
        let (state, why) = match decision(newest) {
            Some(condition) if condition["type"] == "Approved" => return None,
            Some(condition) => ("denied", &condition["message"]),
            None => ("pending", &newest["metadata"]["annotations"][PENDING]),
        };
        Some(format!("its request {} is {state}: {}", newest["metadata"]["name"].as_str()?, why.as_str()?))
    }))
}

/// Asks `signer` to sign the PEM `request`, and waits up to `timeout` for the PEM certificate.
pub async fn obtain(api: &Api, signer: &str, usage: &str, request: &str, timeout: Duration) -> Result<Vec<u8>> {
    let name = format!("csr-{}", pki::sha256_hex(request).chars().take(16).collect::<String>());
    let spec = json!({"signerName": signer, "usages": ["digital signature", usage], "request": BASE64_STANDARD.encode(request)});
    api.create(&json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": name}, "spec": spec})).await?;
    let (address, deadline) = (address(&name), Deadline::after(timeout));
    loop {
        let object = api.get(&address).await?.unwrap_or_default();
        if let Some(Ok(pem)) = object["status"]["certificate"].as_str().map(|text| BASE64_STANDARD.decode(text)) {
            return Ok(pem);
        }
        let why = match decision(&object) {
            Some(condition) if condition["type"] != "Approved" => {
                condition["message"].as_str().unwrap_or("it was denied")
            }
            _ if !deadline.passed() => {
                tokio::time::sleep(Duration::from_millis(250)).await;
                continue;
            }
            Some(_) => "it is approved, but the controller manager has not signed it",
            None => object["metadata"]["annotations"][PENDING].as_str().unwrap_or("nobody has approved it"),
        };
        return Err(Error::malformed(address, why));
    }
}

/// What any CertificateSigningRequest asks to have signed.
pub(crate) fn content(object: &Value) -> Result<SigningRequest, RequestError> {
    let text = object["spec"]["request"].as_str().unwrap_or_default();
    SigningRequest::from_pem(BASE64_STANDARD.decode(text).unwrap_or_default())
}

impl ServingRequest {
    /// Reads an object that is for our signer, and on which nobody has decided.
    pub fn undecided(object: &Value) -> Option<Self> {
        let (metadata, spec) = (&object["metadata"], &object["spec"]);
        if spec["signerName"] != SIGNER || decision(object).is_some() {
            return None;
        }
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let texts = |value: &Value| value.as_array().into_iter().flatten().map(text).collect();
        Some(Self {
            name: text(&metadata["name"]),
            uid: text(&metadata["uid"]),
            requester: text(&spec["username"]),
            groups: texts(&spec["groups"]),
            usages: texts(&spec["usages"]),
            content: content(object),
            held_because: metadata["annotations"][PENDING].as_str().map(str::to_owned),
        })
    }

    /// A reference to it, for an Event.
    pub fn reference(&self) -> Value {
        json!({"apiVersion": API_VERSION, "kind": KIND, "name": self.name, "uid": self.uid})
    }

    /// Writes `verdict` to the CSR, and returns whether that changed it. A decided or replaced CSR is left alone.
    pub async fn answer(&self, api: &Api, verdict: &Verdict) -> Result<bool> {
        let mut news = false;
        let change = |object: &mut Value| {
            let before = object.clone();
            if object["metadata"]["uid"] == self.uid && decision(object).is_none() {
                write(object, verdict);
            }
            news = *object != before;
        };
        // The annotation also goes through /approval, so that the approver needs no RBAC to update CSRs.
        Ok(api.edit_through(&address(&self.name), "/approval", change).await?.is_some() && news)
    }
}

fn write(object: &mut Value, verdict: &Verdict) {
    let (kind, message) = match verdict {
        Verdict::Hold(why) => return object["metadata"]["annotations"][PENDING] = json!(why),
        Verdict::Approve => ("Approved", "the node owns every name and address that it asks for"),
        Verdict::Deny(why) => ("Denied", why.as_str()),
    };
    if let Some(annotations) = object.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut) {
        annotations.remove(PENDING);
    }
    let mut conditions = object["status"]["conditions"].as_array().cloned().unwrap_or_default();
    conditions.push(json!({"type": kind, "status": "True", "reason": format!("Kubewright{kind}"), "message": message}));
    object["status"]["conditions"] = conditions.into();
}

fn decision(object: &Value) -> Option<&Value> {
    let is_final = |condition: &&Value| matches!(condition["type"].as_str(), Some("Approved" | "Denied" | "Failed"));
    object["status"]["conditions"].as_array()?.iter().find(is_final)
}

fn address(name: &str) -> ObjectRef {
    ObjectRef::new(API_VERSION, KIND, None, name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::scripted::Script;

    #[tokio::test]
    async fn a_verdict_is_written_only_on_the_request_that_was_judged() {
        let object = |uid: &str, conditions: Value| json!({"metadata": {"name": "a", "uid": uid}, "spec": {"signerName": SIGNER}, "status": {"conditions": conditions}});
        let judged = ServingRequest::undecided(&object("1", json!([]))).unwrap();
        for (stored, written) in [
            (object("1", json!([])), true),
            (object("2", json!([])), false),
            (object("1", json!([{"type": "Denied"}])), false),
        ] {
            let script = Script::new([(200, stored), (200, json!({}))]);
            assert_eq!(judged.answer(&script.api(), &Verdict::Approve).await.unwrap(), written);
            assert_eq!(script.last_body()["status"]["conditions"][0]["type"] == "Approved", written);
        }
    }
}
