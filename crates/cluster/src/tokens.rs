//! Bootstrap tokens in a cluster.

use config::{BootstrapToken, TokenUsage};
use jiff::Timestamp;
use render::objects::{TOKEN_SECRET_TYPE, read_token_secret, signature_key, token_secret, token_secret_name};
use serde_json::Value;

use crate::{Api, Error, ObjectRef, Result, discovery};

/// Stores a new token, and returns its Secret. A node can join with it at once.
pub async fn create(api: &Api, token: &BootstrapToken) -> Result<Value> {
    let value = token.token.as_ref().ok_or(render::Error::TokenWithoutValue)?;
    let secret = api.create(&token_secret(token, Timestamp::now())?).await?;
    let secret = secret.ok_or_else(|| Error::TokenExists(value.id().to_owned()))?;
    if token.usages.contains(&TokenUsage::Signing) {
        let sign = |info: &mut Value| {
            if let Some(text) = info["data"]["kubeconfig"].as_str() {
                info["data"][signature_key(value.id())] = pki::jws::sign(text, value.id(), value.secret()).into();
            }
        };
        // The controller manager signs too, a little later, so a caller that may only create Secrets loses nothing.
        if let Err(error) = api.edit(&discovery::address(), sign).await {
            tracing::debug!("could not sign cluster-info: {error}");
        }
    }
    Ok(secret)
}

/// Every token, or for each Secret that is not a valid one, the reason.
pub async fn list(api: &Api) -> Result<Vec<render::Result<BootstrapToken>>> {
    let selector = format!("type={TOKEN_SECRET_TYPE}");
    let secrets = api.list(&ObjectRef::system("Secret", ""), &[("fieldSelector", &selector)]).await?;
    Ok(secrets.iter().map(read_token_secret).collect())
}

/// Deletes the token with this id, and says whether there was one.
pub async fn delete(api: &Api, id: &str) -> Result<bool> {
    api.delete(&ObjectRef::system("Secret", &token_secret_name(id))).await
}
