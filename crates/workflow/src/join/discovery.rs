//! Finding the cluster, trusting it, and reading its configuration.

use std::{path::Path, time::Duration};

use cluster::{Access, Api, Deadline, Error, discovery::ClusterInfo, stored::Stored};
use config::{BootstrapTokenDiscovery, Discovery, DiscoveryMethod, Documents, Kind, Release};
use host::files;
use node::{Delays, Failure, Result, kubeconfig::read_source};
use pki::{CaPin, Certificate};
use render::{
    kubeconfig::{Credentials, Kubeconfig},
    paths,
};

use crate::context::RunContext;

/// A cluster whose identity discovery has verified.
pub struct DiscoveredCluster {
    /// Its address and CA, with the credentials for TLS bootstrap.
    pub bootstrap: Kubeconfig,
    pub ca_pem: Vec<u8>,
    pub pins: Vec<CaPin>,
    /// A client with those credentials.
    pub api: Api,
    pub stored: Stored,
}

/// Lets a phase that is given no way to find the cluster use a kubeconfig that earlier phases have left.
pub fn default_to_own_kubeconfig(documents: &mut Documents) {
    let given = |path| documents.get(Kind::Join, path).is_some();
    if given("discovery.bootstrapToken") || given("discovery.file") {
        return;
    }
    let own = [paths::ADMIN_CONF, paths::BOOTSTRAP_KUBELET_CONF, paths::KUBELET_CONF];
    if let Some(file) = own.into_iter().find(|file| Path::new(file).exists()) {
        documents.set(Kind::Join, "discovery.file.kubeConfigPath", file, "--discovery-file");
    }
}

pub fn pins(settings: &BootstrapTokenDiscovery) -> Result<Vec<CaPin>> {
    Ok(settings.ca_cert_hashes.iter().map(|pin| pin.parse()).collect::<Result<_, _>>()?)
}

pub async fn find(context: &RunContext, settings: &Discovery) -> Result<DiscoveredCluster> {
    let timeout = context.timeouts.discovery;
    let (info, file) = match &settings.method {
        DiscoveryMethod::BootstrapToken(token) => {
            let pins = pins(token)?;
            let worth_waiting = |error: &Error| !matches!(error, Error::WrongPin { .. } | Error::BadUrl(_));
            (
                persist(context, timeout, async || cluster::discovery::by_token(token, &pins).await, worth_waiting)
                    .await?,
                None,
            )
        }
        DiscoveryMethod::File(file) => {
            let (info, kubeconfig) = by_file(context, &file.kube_config_path).await?;
            (info, Some(kubeconfig))
        }
    };
    let bootstrap = match (&settings.tls_bootstrap_token, file) {
        (Some(token), _) => {
            let (user, token) = ("tls-bootstrap-token-user", token.expose());
            Kubeconfig::new(
                Release::newest(),
                "kubernetes",
                &info.server,
                &info.ca_pem,
                user,
                Credentials::Token(&token),
            )
        }
        (None, Some(mut file)) if file.has_credentials() => {
            file.set_server(&info.server);
            file.set_ca(&info.ca_pem);
            file
        }
        _ => return Err(Failure::new("the discovery file holds no credentials").line("give --tls-bootstrap-token too")),
    };
    let pins = Certificate::chain_from_pem(&info.ca_pem)?.iter().map(Certificate::pin).collect();
    let api = Access::from_text(&bootstrap.to_yaml(), "TLS bootstrap").await?.client()?;
    context
        .say(r#"[preflight] Reading configuration from the "kubeadm-config" ConfigMap in namespace "kube-system"..."#);
    let stored =
        persist(context, context.timeouts.kubernetes_api_call, async || Stored::fetch(&api).await, Error::may_settle)
            .await?;
    Ok(DiscoveredCluster { bootstrap, ca_pem: info.ca_pem, pins, api: api.with_retry(context.patience()), stored })
}

/// Reads the file or URL, and then asks the server that it names for newer details.
async fn by_file(context: &RunContext, source: &str) -> Result<(ClusterInfo, Kubeconfig)> {
    let timeout = context.timeouts.discovery;
    let remote = source.starts_with("https://");
    let bytes = if remote {
        let (server, path) = node::probe::split_url(source);
        let web = Access::anonymous(server).await?.client()?;
        persist(context, timeout, async || web.text(path).await, Error::may_pass).await?.into_bytes()
    } else {
        files::read_limited(source, config::yaml::MAX_BYTES as u64)?
    };
    let unusable =
        |why: &dyn std::fmt::Display| Failure::new(format!("the discovery file {source} cannot be used: {why}"));
    let mut file = Kubeconfig::parse(&bytes).map_err(|error| unusable(&error))?;
    // Embed the referenced files: relative paths would break in the kubelet's copy, which is in another directory.
    let ca_pem = read_source(source, file.ca().ok_or_else(|| unusable(&"it names no CA certificate"))?)?;
    file.set_ca(&ca_pem);
    if let Some((cert, key)) = file.client_certificate().zip(file.client_key()) {
        let (cert_pem, key_pem) = (&read_source(source, cert)?, &read_source(source, key)?);
        file.set_credentials(Credentials::Certificate { cert_pem, key_pem })?;
    }
    // A copy of cluster-info has no context, and the client library takes no file without one.
    let access = if file.user_name().is_some() {
        Access::from_text(&file.to_yaml(), source).await?
    } else {
        let roots = Certificate::chain_from_pem(&ca_pem)?.iter().map(|ca| ca.der().to_vec()).collect();
        Access::anonymous(file.server()).await?.trusting(roots)
    };
    let api = access.client()?;
    let read = async || match cluster::discovery::read(&api).await {
        // The server has shown a certificate from the file's CA, which is all that trust needs.
        Err(error) if matches!(error.status(), Some(401 | 403)) => {
            Ok(ClusterInfo { server: file.server().to_owned(), ca_pem: ca_pem.clone() })
        }
        other => other,
    };
    let info = persist(context, timeout, read, |error| error.may_pass() || matches!(error, Error::Missing(_))).await?;
    Ok((info, file))
}

/// Retries `attempt` while `worth_waiting` accepts its error. Reports each error, since most need the operator.
pub async fn persist<T>(
    context: &RunContext,
    timeout: config::Duration,
    mut attempt: impl AsyncFnMut() -> cluster::Result<T>,
    worth_waiting: impl Fn(&Error) -> bool,
) -> Result<T> {
    let (deadline, delays) = (Deadline::after(timeout.as_std()), Delays::new(&*context.report));
    loop {
        let error = match attempt().await {
            Err(error) if worth_waiting(&error) => error,
            result => return result.map_err(|error| advise(context, error)),
        };
        if !deadline.pause().await {
            return Err(advise(context, error).line(format!("gave up after {timeout}")));
        }
        delays.note(format!("[discovery] {error}; trying again for up to {timeout}"));
        // After 30 s the error probably needs an operator. Slow down, so that waiting nodes do not load the API server.
        if deadline.elapsed() > Duration::from_secs(30) {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

fn advise(context: &RunContext, error: Error) -> Failure {
    let new_command =
        format!("'{} token create --print-join-command' on a control plane prints a valid command", context.program);
    match error {
        Error::UnknownToken { .. } | Error::WrongSignature { .. } | Error::WrongPin { .. } => {
            Failure::from(error).line(new_command)
        }
        Error::Refused { code: 401, .. } => {
            Failure::from(error).line("the token for TLS bootstrap is not accepted").line(new_command)
        }
        Error::Unreachable { .. } => {
            Failure::from(error).line("check the address, the API server, and any firewall or proxy")
        }
        _ => error.into(),
    }
}
