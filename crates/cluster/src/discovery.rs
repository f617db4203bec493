//! How a joining node comes to trust a cluster. Each function is one try.

use config::{BootstrapTokenDiscovery, Token};
use pki::{CaPin, Certificate};
use render::{
    kubeconfig::{Kubeconfig, Source},
    objects::{CLUSTER_INFO, KUBE_PUBLIC, signature_key},
};
use serde_json::Value;

use crate::{Access, Api, Error, ObjectRef, Result};

/// What `cluster-info` says.
#[derive(Debug, PartialEq, Eq)]
pub struct ClusterInfo {
    /// The URL of the cluster's API.
    pub server: String,
    /// Its CA certificates.
    pub ca_pem: Vec<u8>,
}

/// Where `cluster-info` is.
pub fn address() -> ObjectRef {
    ObjectRef::new("v1", "ConfigMap", Some(KUBE_PUBLIC), CLUSTER_INFO)
}

/// Fetches `cluster-info` unverified, checks the token's signature and the pins, and fetches it again with the pinned
/// CA.
pub async fn by_token(settings: &BootstrapTokenDiscovery, pins: &[CaPin]) -> Result<ClusterInfo> {
    let server = settings.api_server_endpoint.url();
    let stranger = Access::unverified(&server).await?;
    let info = verify(&fetch_anonymously(&stranger.clone().client()?).await?, &settings.token, &server)?;
    if pins.is_empty() {
        return Ok(info);
    }
    let offered = Certificate::chain_from_pem(&info.ca_pem)?;
    // Whoever knows the token could add a CA of their own to the real one, so only the pinned ones vouch for the server.
    let pinned: Vec<_> = offered.iter().filter(|ca| pins.contains(&ca.pin())).map(|ca| ca.der().to_vec()).collect();
    if pinned.is_empty() {
        let found = offered.iter().map(|ca| ca.pin().to_string()).collect::<Vec<_>>().join(", ");
        return Err(Error::WrongPin { server, found });
    }
    if read(&stranger.trusting(pinned).client()?).await? != info {
        return Err(Error::malformed(address(), "it changed between the unverified and the verified request"));
    }
    Ok(info)
}

/// Reads `cluster-info` from a server that is trusted already.
pub async fn read(api: &Api) -> Result<ClusterInfo> {
    parse(&fetch(api).await?)
}

/// Changes the kubeconfig in `cluster-info`. The controller manager signs it again.
pub async fn edit(api: &Api, change: impl Fn(&mut Kubeconfig)) -> Result<()> {
    let edit = |info: &mut Value| {
        let Ok(before) = Kubeconfig::parse(info["data"]["kubeconfig"].as_str().unwrap_or_default().as_bytes()) else {
            return;
        };
        let mut after = before.clone();
        change(&mut after);
        if after != before {
            info["data"]["kubeconfig"] = after.to_yaml().into();
        }
    };
    api.edit(&address(), edit).await.map(drop)
}

async fn fetch(api: &Api) -> Result<Value> {
    api.get(&address()).await?.ok_or_else(|| Error::Missing(address()))
}

async fn fetch_anonymously(api: &Api) -> Result<Value> {
    fetch(api).await.map_err(|error| match error.status() {
        Some(401) => Error::NoAnonymousAccess { server: api.server().to_owned() },
        _ => error,
    })
}

fn verify(object: &Value, token: &Token, server: &str) -> Result<ClusterInfo> {
    let (server, id) = (server.to_owned(), token.id().to_owned());
    let content = object["data"]["kubeconfig"].as_str().unwrap_or_default();
    match object["data"][signature_key(&id)].as_str() {
        None => Err(Error::UnknownToken { server, id }),
        Some(signature) if pki::jws::verify(signature, content, &id, token.secret()) => parse(object),
        Some(_) => Err(Error::WrongSignature { server, id }),
    }
}

fn parse(object: &Value) -> Result<ClusterInfo> {
    let text = object["data"]["kubeconfig"].as_str().unwrap_or_default();
    let kubeconfig = Kubeconfig::parse(text.as_bytes()).map_err(|error| Error::malformed(address(), error))?;
    match kubeconfig.ca() {
        Some(Source::Data(ca_pem)) => Ok(ClusterInfo { server: kubeconfig.server().to_owned(), ca_pem }),
        _ => Err(Error::malformed(address(), "it holds no CA certificate")),
    }
}

#[cfg(test)]
mod tests {
    use config::BootstrapToken;

    use super::*;

    #[tokio::test]
    async fn a_cluster_without_anonymous_access_is_named_as_such() {
        let script = crate::api::scripted::Script::new([(401, serde_json::json!({}))]);
        assert!(matches!(fetch_anonymously(&script.api()).await, Err(Error::NoAnonymousAccess { .. })));
    }

    #[test]
    fn only_the_signing_token_verifies_and_only_the_signed_text() {
        let token = |text: &str| text.parse::<Token>().unwrap();
        let signer = BootstrapToken { token: Some(token("abcdef.0123456789abcdef")), ..BootstrapToken::default() };
        let text = "clusters: [{name: '', cluster: {server: 'https://a:1', certificate-authority-data: Y2E=}}]";
        let mut object = render::objects::cluster_info(text, &[signer]);
        let check = |object: &Value, text| verify(object, &token(text), "https://b:1");

        let info = check(&object, "abcdef.0123456789abcdef").unwrap();
        assert_eq!(info, ClusterInfo { server: "https://a:1".to_owned(), ca_pem: b"ca".to_vec() });
        assert!(matches!(check(&object, "zzzzzz.0123456789abcdef"), Err(Error::UnknownToken { .. })));
        assert!(matches!(check(&object, "abcdef.zzzzzzzzzzzzzzzz"), Err(Error::WrongSignature { .. })));
        object["data"]["kubeconfig"] = text.replace("a:1", "elsewhere:1").into();
        assert!(matches!(check(&object, "abcdef.0123456789abcdef"), Err(Error::WrongSignature { .. })));
    }
}
