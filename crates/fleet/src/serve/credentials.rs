//! The token and the certificate key with which hosts join. Both last only as long as the joins.

use cluster::{Api, ObjectRef, tokens};
use config::BootstrapToken;
use node::{Failure, Result};
use render::{objects::KUBEADM_CERTS, paths::ADMIN_CONF};
use workflow::{Program, join_command::JoinCommand};

use super::child::Child;
use crate::{
    protocol::Credentials,
    spec::{TOKEN_DESCRIPTION, TOKEN_TTL},
};

/// Ends the description of a token that was made together with an upload of the certificates.
const WITH_CERTIFICATES: &str = ", for control planes";

pub async fn create(api: &Api, control_plane: bool) -> Result<Credentials> {
    let token = node::secrets::token()?;
    let description = format!("{TOKEN_DESCRIPTION}{}", if control_plane { WITH_CERTIFICATES } else { "" });
    let (value, ttl) = (Some(token.clone()), Some(TOKEN_TTL.parse()?));
    tokens::create(api, &BootstrapToken { token: value, description, ttl, ..BootstrapToken::default() }).await?;
    let mut certificate_key = None;
    if control_plane {
        delete_certificates(api).await?;
        let upload = Child::own(&["init", "phase", "upload-certs", "--upload-certs"]).run(&node::Silent).await?;
        certificate_key = Some(upload.last().cloned().ok_or_else(|| Failure::new("upload-certs printed no key"))?);
    }
    let admin = node::kubeconfig::read(ADMIN_CONF)?;
    let endpoint: config::Endpoint = node::probe::authority(admin.server()).parse()?;
    let ca_pins = JoinCommand::new(Program::Kubewright, ADMIN_CONF, None)?.pins;
    Ok(Credentials {
        endpoint: endpoint.with_default_port(443).to_string(),
        token: token.expose(),
        ca_pins,
        certificate_key,
    })
}

/// The tokens that this run or an earlier one has made.
pub async fn own_tokens(api: &Api) -> Result<Vec<BootstrapToken>> {
    let is_ours = |token: &BootstrapToken| token.description.trim_end_matches(WITH_CERTIFICATES) == TOKEN_DESCRIPTION;
    Ok(tokens::list(api).await?.into_iter().flatten().filter(is_ours).collect())
}

/// The tokens go last, as they are what a later run looks for.
pub async fn delete(api: &Api) -> Result {
    let own = own_tokens(api).await?;
    if own.iter().any(|token| token.description.ends_with(WITH_CERTIFICATES)) {
        delete_certificates(api).await?;
    }
    for token in own.iter().filter_map(|token| token.token.as_ref()) {
        tokens::delete(api, token.id()).await?;
    }
    Ok(())
}

/// Deletes the uploaded certificates, and the token that only serves to make them expire.
async fn delete_certificates(api: &Api) -> Result {
    let address = ObjectRef::system("Secret", KUBEADM_CERTS);
    let Some(secret) = api.get(&address).await? else { return Ok(()) };
    if let Some(owner) =
        secret["metadata"]["ownerReferences"][0]["name"].as_str().filter(|it| it.starts_with("bootstrap-token-"))
    {
        api.delete(&ObjectRef::system("Secret", owner)).await?;
    }
    Ok(api.delete(&address).await.map(drop)?)
}
