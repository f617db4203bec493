//! From a kubeconfig to the library's settings.
//!
//! The library's own loader reads a file of any size, parses PEM more strictly than Go, and applies the proxy variables
//! by rules of its own.

use std::path::Path;

use base64::{Engine, prelude::BASE64_STANDARD};
use config::yaml;
use host::{files, proxy::Proxies};
use http::Uri;
use kube::config::{AuthInfo, Cluster};
use pki::{Certificate, PrivateKey};
use serde_json::Value;

/// Why a kubeconfig cannot be used. It quotes no secret.
pub type Reason = Box<dyn std::error::Error>;

pub fn read(path: &Path) -> host::Result<Vec<u8>> {
    files::read_limited(path, yaml::MAX_BYTES as u64)
}

/// The settings of the current context. Relative paths start at `directory`.
pub fn load(bytes: &[u8], directory: &Path, proxies: &Proxies) -> Result<kube::Config, Reason> {
    let document = yaml::from_slice_all(bytes)?.into_iter().next().unwrap_or_default();
    let named = |kind: &str, name: &Value| {
        let mut items = document[format!("{kind}s")].as_array().into_iter().flatten();
        let found = items.find(|item| item["name"] == *name).map(|item| item[kind].clone());
        found.filter(Value::is_object).ok_or_else(|| format!("it has no {kind} {name}"))
    };
    let current = &document["current-context"];
    if current.as_str().is_none_or(str::is_empty) {
        return Err("it has no current-context".into());
    }
    let context = named("context", current)?;
    let mut cluster = named("cluster", &context["cluster"])?;
    let mut user = named("user", &context["user"]).unwrap_or_else(|_| serde_json::json!({}));
    let ca = embed(&mut cluster, "certificate-authority", directory, certificates)?;
    embed(&mut user, "client-certificate", directory, certificates)?;
    embed(&mut user, "client-key", directory, |pem| PrivateKey::from_pem(pem).map(|key| key.to_pem()))?;
    anchor_paths(&mut user, directory);

    let cluster: Cluster = serde_json::from_value(cluster).map_err(|_| "a field of its cluster has the wrong type")?;
    let mut user: AuthInfo = serde_json::from_value(user).map_err(|_| "a field of its user has the wrong type")?;
    if let Some(exec) = user.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
        exec.cluster = Some((&cluster).try_into()?);
    }
    let server = cluster.server.as_deref().filter(|server| !server.is_empty()).ok_or("its cluster has no server")?;
    // As in client-go, a server with no scheme is reached over TLS.
    let server = if server.contains("://") { server.to_owned() } else { format!("https://{server}") };
    let server = server.parse().map_err(|_| "its server is not a URL")?;
    let mut config = for_server(server, cluster.proxy_url.filter(|url| !url.is_empty()), proxies)?;
    let roots =
        ca.map(Certificate::chain_from_pem).transpose().map_err(|why| format!("certificate-authority: {why}"))?;
    config.root_cert = roots.map(|roots| roots.iter().map(|root| root.der().to_vec()).collect());
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or_default();
    config.tls_server_name = cluster.tls_server_name.filter(|name| !name.is_empty());
    config.auth_info = user;
    Ok(config)
}

/// Settings with no credentials. A `proxy` that is given wins over the variables, `NO_PROXY` included.
pub fn for_server(server: Uri, proxy: Option<String>, proxies: &Proxies) -> Result<kube::Config, Reason> {
    let scheme = server.scheme_str().unwrap_or("https");
    let port = server.port_u16().unwrap_or(if scheme == "http" { 80 } else { 443 });
    let proxy = proxy.or_else(|| proxies.choose(scheme, server.host().unwrap_or_default(), Some(port)));
    let mut config = kube::Config::new(server);
    config.proxy_url = proxy.map(|url| url.parse()).transpose().map_err(|_| "the address of its proxy is not a URL")?;
    Ok(config)
}

/// Puts the PEM text that a field holds or names into its `-data` form, and returns it. What `clean` cannot read, such as
/// an Ed25519 key, is left for the library to use or refuse.
fn embed(
    section: &mut Value,
    field: &str,
    directory: &Path,
    clean: fn(&[u8]) -> pki::Result<String>,
) -> Result<Option<Vec<u8>>, Reason> {
    let data_field = format!("{field}-data");
    let mut take = |name: &str| {
        let value = section.as_object_mut()?.remove(name)?;
        value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
    };
    let pem = match (take(&data_field), take(field)) {
        (Some(data), _) => {
            let data: String = data.split_whitespace().collect();
            BASE64_STANDARD.decode(data).map_err(|_| format!("its {data_field} is not base64"))?
        }
        (None, Some(path)) => read(&directory.join(path))?,
        (None, None) => return Ok(None),
    };
    let pem = clean(&pem).map_or(pem, String::into_bytes);
    section[data_field] = BASE64_STANDARD.encode(&pem).into();
    Ok(Some(pem))
}

fn certificates(pem: &[u8]) -> pki::Result<String> {
    Ok(Certificate::chain_from_pem(pem)?.iter().map(Certificate::to_pem).collect())
}

fn anchor_paths(user: &mut Value, directory: &Path) {
    for pointer in ["/tokenFile", "/exec/command"] {
        // A command without a slash is looked for in PATH.
        if let Some(Value::String(path)) = user.pointer_mut(pointer)
            && (pointer == "/tokenFile" && !path.is_empty() || path.contains('/'))
        {
            *path = directory.join(&path).to_string_lossy().into_owned();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;

    fn text(cluster: Value, user: Value) -> Vec<u8> {
        let document = json!({
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": cluster}],
            "users": [{"name": "it", "user": user}],
        });
        document.to_string().into_bytes()
    }

    #[test]
    fn the_proxy_is_the_kubeconfigs_or_else_the_one_that_go_would_choose() {
        let proxies = Proxies::from_variables(|name| match name {
            "HTTPS_PROXY" => Some("proxy:3128".to_owned()),
            "NO_PROXY" => Some("example.com,,fd00::1,lb:443,".to_owned()),
            _ => None,
        });
        for (cluster, expected) in [
            (json!({"server": "https://10.0.0.1:6443"}), Some("http://proxy:3128/")),
            (json!({"server": "https://127.0.0.1:6445"}), None),
            (json!({"server": "https://api.example.com:6443"}), None),
            (json!({"server": "https://[fd00::1]:6443"}), None),
            (json!({"server": "lb"}), None),
            (json!({"server": "http://10.0.0.1"}), None),
            (json!({"server": "https://example.com", "proxy-url": "socks5://own:1"}), Some("socks5://own:1/")),
        ] {
            let config = load(&text(cluster.clone(), json!({})), Path::new(""), &proxies).unwrap();
            assert_eq!(config.proxy_url.map(|url| url.to_string()).as_deref(), expected, "{cluster}");
        }
    }

    #[tokio::test]
    async fn files_are_found_beside_the_kubeconfig_and_read_as_go_reads_them() {
        let (directory, key) =
            (tempfile::tempdir().unwrap(), PrivateKey::generate(pki::KeyAlgorithm::EcdsaP256).unwrap());
        let validity = pki::Validity::starting(jiff::Timestamp::now(), Duration::from_hours(1)).unwrap();
        let ca = pki::Authority::self_signed("ca", key.clone(), validity).unwrap();
        let pem = format!("-----BEGIN CERTIFICATE-----\n?\n{}{}", ca.certificate().to_pem(), key.to_pem());
        files::write(directory.path().join("all.pem"), pem, files::PRIVATE).unwrap();
        let cluster = json!({"server": "https://a", "certificate-authority": "all.pem"});
        let user = json!({"client-certificate": "all.pem", "client-key": "all.pem"});
        let config = load(&text(cluster, user), directory.path(), &Proxies::default()).unwrap();
        assert_eq!(config.root_cert, Some(vec![ca.certificate().der().to_vec()]));
        assert_eq!(crate::api::transport::client(config).err().map(|error| error.to_string()), None);
    }

    #[tokio::test]
    async fn an_endless_file_or_a_wrong_type_is_named_and_no_secret_is() {
        let endless = crate::Access::from_file(Path::new("/dev/zero")).await.err().unwrap().to_string();
        assert!(endless.contains("/dev/zero is larger than the limit"), "{endless}");
        for (user, expected) in [
            (json!({"client-key": "/dev/zero"}), "/dev/zero is larger than the limit of 4194304 bytes"),
            (json!({"exec": "s3cret"}), "a field of its user has the wrong type"),
        ] {
            let error = load(&text(json!({"server": "https://a"}), user), Path::new(""), &Proxies::default());
            assert_eq!(error.err().unwrap().to_string(), expected);
        }
    }
}
