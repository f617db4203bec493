//! The CertificateSigningRequests by which kubelets ask for serving certificates.

use base64::{Engine, prelude::BASE64_STANDARD};
use pki::{RequestError, SigningRequest};
use render::serving::SIGNER;
use serde_json::{Value, json};

use crate::{Api, ObjectRef, Result};

const API_VERSION: &str = "certificates.k8s.io/v1";
const KIND: &str = "CertificateSigningRequest";
/// Says why a request is left pending. A condition would keep the controller manager from ever clearing it away.
const PENDING: &str = "kubewright.dev/pending";

/// One request.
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

/// Why the newest request of the user `requester` has been denied or left pending, if it has.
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

/// Gives the approved requests of the user `requester` the certificate that `sign` makes, as a controller manager would.
pub async fn sign_approved(
    api: &Api,
    requester: &str,
    sign: impl Fn(&SigningRequest) -> pki::Result<String>,
) -> Result<()> {
    let (all, fields) = collection();
    for object in api.list(&all, &[("fieldSelector", &fields)]).await? {
        let is_due = object["spec"]["username"] == requester
            && decision(&object).is_some_and(|condition| condition["type"] == "Approved")
            && object["status"]["certificate"].is_null();
        let Some(request) = content(&object).ok().filter(|_| is_due) else { continue };
        let certificate = BASE64_STANDARD.encode(sign(&request)?);
        let fill = |current: &mut Value| {
            if current["metadata"]["uid"] == object["metadata"]["uid"] && current["status"]["certificate"].is_null() {
                current["status"]["certificate"] = json!(certificate);
            }
        };
        api.edit_status(&address(object["metadata"]["name"].as_str().unwrap_or_default()), fill).await?;
    }
    Ok(())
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

    /// Writes `verdict` on it, and says whether that was news. One that has been decided or replaced is left alone.
    pub async fn answer(&self, api: &Api, verdict: &Verdict) -> Result<bool> {
        let mut news = false;
        let change = |object: &mut Value| {
            let before = object.clone();
            if object["metadata"]["uid"] == self.uid && decision(object).is_none() {
                write(object, verdict);
            }
            news = *object != before;
        };
        // Even the annotation goes this way, so that the approver needs no right to update requests at large.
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

    #[tokio::test]
    async fn only_what_is_approved_for_the_requester_and_still_unsigned_is_signed() {
        let key = || pki::PrivateKey::generate(pki::KeyAlgorithm::EcdsaP256).unwrap();
        let validity = pki::Validity::starting(jiff::Timestamp::now(), std::time::Duration::from_hours(1)).unwrap();
        let (ca, key) = (pki::Authority::self_signed("ca", key(), validity).unwrap(), key());
        let spec = pki::CertSpec { common_name: "me".into(), dns_names: vec!["a".into()], ..Default::default() };
        let request = BASE64_STANDARD.encode(pki::signing_request(&spec, &key).unwrap());
        let object = |user: &str, status: Value| json!({"metadata": {"name": "a", "uid": "1"}, "spec": {"username": user, "request": request}, "status": status});
        let decided = |verdict: &str| json!({"conditions": [{"type": verdict, "status": "True"}]});
        let mut signed = decided("Approved");
        signed["certificate"] = json!("theirs");
        let due = object("me", decided("Approved"));
        let others = [("you", decided("Approved")), ("me", decided("Denied")), ("me", json!({})), ("me", signed)];
        let items = [others.map(|(user, status)| object(user, status)).as_slice(), std::slice::from_ref(&due)].concat();

        let script = Script::new([(200, json!({"items": items})), (200, due), (200, json!({}))]);
        sign_approved(&script.api(), "me", |request| Ok(ca.sign_for_server(request, validity)?.to_pem()))
            .await
            .unwrap();
        assert_eq!(script.methods(), ["GET", "GET", "PUT"]);
        let pem = BASE64_STANDARD.decode(script.last_body()["status"]["certificate"].as_str().unwrap()).unwrap();
        let certificate = pki::Certificate::from_pem(pem).unwrap();
        certificate.verify_signed_by(ca.certificate()).unwrap();
        assert!(certificate.matches_key(&key) && !certificate.is_ca());
        assert_eq!(*certificate.spec(), pki::CertSpec { usages: vec![pki::Usage::ServerAuth], ..spec });
    }
}
