//! The kubeconfig file format.

use std::fmt;

use base64::{Engine, prelude::BASE64_STANDARD};
use config::{Release, yaml};
use serde_json::{Map, Value, json};

use crate::{Error, Result};

/// A kubeconfig that names a server. It keeps every field that it was read with.
///
/// Getters and setters act on the cluster and the user of the current context.
#[derive(Clone, PartialEq, Eq)]
pub struct Kubeconfig(Value);

/// How a user proves who it is.
#[derive(Clone, Copy)]
pub enum Credentials<'a> {
    /// A client certificate, held in the file.
    Certificate {
        /// The certificate.
        cert_pem: &'a [u8],
        /// Its key.
        key_pem: &'a [u8],
    },
    /// A client certificate in other files.
    CertificateFiles {
        /// The certificate's path.
        cert: &'a str,
        /// The key's path.
        key: &'a str,
    },
    /// A bearer token.
    Token(&'a str),
}

/// Where a kubeconfig has a certificate or a key.
#[derive(Clone, PartialEq, Eq)]
pub enum Source {
    /// In the file; these are the PEM bytes.
    Data(Vec<u8>),
    /// In another file. A relative path starts at the kubeconfig's directory.
    Path(String),
}

/// One of a kubeconfig's users that has a client certificate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CertificateUser {
    /// Its name in the file.
    pub name: String,
    /// Its certificate.
    pub certificate: Source,
    /// The key of that.
    pub key: Option<Source>,
}

const CA: &str = "certificate-authority";
const CA_DATA: &str = "certificate-authority-data";
const CERT: &str = "client-certificate";
const KEY: &str = "client-key";

impl Kubeconfig {
    /// One cluster, one user and their context, laid out as the kubeadm of `release` does.
    pub fn new(
        release: &Release,
        cluster_name: &str,
        server: &str,
        ca_pem: &[u8],
        user: &str,
        credentials: Credentials<'_>,
    ) -> Self {
        let context = format!("{user}@{cluster_name}");
        let mut config = Self::with_cluster(release, cluster_name, server, ca_pem);
        config.0["contexts"] = json!([{"name": context, "context": {"cluster": cluster_name, "user": user}}]);
        config.0["current-context"] = context.into();
        config.0["users"] = json!([{"name": user, "user": credentials.fields()}]);
        config
    }

    /// A cluster with no user or context. With the empty name it is the content of `cluster-info`.
    pub(crate) fn with_cluster(release: &Release, name: &str, server: &str, ca_pem: &[u8]) -> Self {
        let cluster = json!({"server": server, CA_DATA: BASE64_STANDARD.encode(ca_pem)});
        let mut document = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": cluster}],
            "contexts": null,
            "current-context": "",
            "users": null,
        });
        if release.writes_empty_fields {
            document["preferences"] = json!({});
        }
        Self(document)
    }

    /// Reads a file. Without a current context, a cluster with the empty name is the current one, as in `cluster-info`.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let config = Self(yaml::from_slice(bytes).map_err(unusable)?);
        if config.cluster().is_null() {
            return Err(match config.0["current-context"].as_str().filter(|name| !name.is_empty()) {
                None => unusable("it has no current-context"),
                Some(name) if config.context().is_null() => unusable(format!("it has no context {name:?}")),
                Some(_) => unusable(format!("it has no cluster {:?}", config.cluster_name())),
            });
        }
        if config.server().is_empty() {
            return Err(unusable(format!("its cluster {:?} has no server", config.cluster_name())));
        }
        for (section, field) in [(config.cluster(), CA), (config.user(), CERT), (config.user(), KEY)] {
            source(section, field)?;
        }
        Ok(config)
    }

    /// The file's text.
    pub fn to_yaml(&self) -> String {
        yaml::to_string(&self.0)
    }

    /// The whole document, credentials included.
    pub fn as_value(&self) -> &Value {
        &self.0
    }

    /// The cluster's name in this file.
    pub fn cluster_name(&self) -> &str {
        self.context()["cluster"].as_str().unwrap_or_default()
    }

    /// The user's name in this file, if it has a user.
    pub fn user_name(&self) -> Option<&str> {
        text(self.context(), "user")
    }

    /// The API server's URL.
    pub fn server(&self) -> &str {
        text(self.cluster(), "server").unwrap_or_default()
    }

    /// The name that the server's certificate must have, if not the URL's.
    pub fn tls_server_name(&self) -> Option<&str> {
        text(self.cluster(), "tls-server-name")
    }

    /// The CA that the server is checked against.
    pub fn ca(&self) -> Option<Source> {
        source(self.cluster(), CA).ok().flatten()
    }

    /// The user's certificate.
    pub fn client_certificate(&self) -> Option<Source> {
        source(self.user(), CERT).ok().flatten()
    }

    /// The user's key.
    pub fn client_key(&self) -> Option<Source> {
        source(self.user(), KEY).ok().flatten()
    }

    /// The user's bearer token.
    pub fn token(&self) -> Option<&str> {
        text(self.user(), "token")
    }

    /// Whether the user can prove who it is in any way, a credential plugin included.
    pub fn has_credentials(&self) -> bool {
        let user = self.user();
        ["token", "tokenFile", "username"].iter().any(|field| text(user, field).is_some())
            || ["exec", "auth-provider"].iter().any(|field| user[field].is_object())
            || (self.client_certificate().is_some() && self.client_key().is_some())
    }

    /// Points it at another URL.
    pub fn set_server(&mut self, server: &str) {
        self.edit_cluster(&[], json!({"server": server}));
    }

    /// Sets or removes the name that the server's certificate must have.
    pub fn set_tls_server_name(&mut self, name: Option<&str>) {
        self.edit_cluster(&["tls-server-name"], name.map_or(Value::Null, |name| json!({"tls-server-name": name})));
    }

    /// Embeds the CA, in place of any path to it.
    pub fn set_ca(&mut self, ca_pem: &[u8]) {
        self.edit_cluster(&[CA], json!({CA_DATA: BASE64_STANDARD.encode(ca_pem)}));
    }

    /// Replaces the user's client certificate and token. It fails if the file has no user.
    pub fn set_credentials(&mut self, credentials: Credentials<'_>) -> Result<()> {
        let name = self.user_name().unwrap_or_default().to_owned();
        let old = [CERT, "client-certificate-data", KEY, "client-key-data", "token"];
        edit(&mut self.0, "user", &name, &old, credentials.fields())
            .ok_or_else(|| unusable(format!("it has no user {name:?}")))
    }

    /// Every user that has a client certificate, with that certificate and its key. The current user comes first.
    pub fn certificate_users(&self) -> Vec<CertificateUser> {
        let user = |item: &Value| {
            let [certificate, key] = [CERT, KEY].map(|field| source(&item["user"], field).ok().flatten());
            Some(CertificateUser { name: item["name"].as_str()?.to_owned(), certificate: certificate?, key })
        };
        let mut users: Vec<_> = items(&self.0, "user").filter_map(user).collect();
        users.sort_by_key(|user| Some(&*user.name) != self.user_name());
        users
    }

    /// Embeds a new certificate and key for `user`, and makes `ca_pem` the embedded CA of that user's clusters.
    /// All else stays: the user's other credentials, other users' clusters, and a CA that is named by its path.
    pub fn renew_user(&mut self, user: &str, cert_pem: &[u8], key_pem: &[u8], ca_pem: &[u8]) {
        self.set_user_certificate(user, cert_pem, key_pem);
        let is_only = items(&self.0, "cluster").count() == 1;
        let is_used = |cluster: &Value| {
            let mut contexts = items(&self.0, "context").map(|item| &item["context"]);
            is_only || contexts.any(|context| context["user"] == user && context["cluster"] == cluster["name"])
        };
        let clusters = items(&self.0, "cluster").filter(|it| is_used(it) && text(&it["cluster"], CA_DATA).is_some());
        for name in clusters.map(|it| it["name"].as_str().unwrap_or_default().to_owned()).collect::<Vec<_>>() {
            edit(&mut self.0, "cluster", &name, &[], json!({CA_DATA: BASE64_STANDARD.encode(ca_pem)}));
        }
    }

    /// Embeds a new certificate and key for `user`.
    pub fn set_user_certificate(&mut self, user: &str, cert_pem: &[u8], key_pem: &[u8]) {
        edit(&mut self.0, "user", user, &[CERT, KEY], Credentials::Certificate { cert_pem, key_pem }.fields());
    }

    fn edit_cluster(&mut self, remove: &[&str], add: Value) {
        let name = self.cluster_name().to_owned();
        edit(&mut self.0, "cluster", &name, remove, add);
    }

    fn context(&self) -> &Value {
        named(&self.0, "context", self.0["current-context"].as_str().unwrap_or_default())
    }

    fn cluster(&self) -> &Value {
        named(&self.0, "cluster", self.cluster_name())
    }

    fn user(&self) -> &Value {
        self.user_name().map_or(&Value::Null, |name| named(&self.0, "user", name))
    }
}

impl Credentials<'_> {
    fn fields(self) -> Value {
        match self {
            Self::Certificate { cert_pem, key_pem } => json!({
                "client-certificate-data": BASE64_STANDARD.encode(cert_pem),
                "client-key-data": BASE64_STANDARD.encode(key_pem),
            }),
            Self::CertificateFiles { cert, key } => json!({CERT: cert, KEY: key}),
            Self::Token(token) => json!({"token": token}),
        }
    }
}

impl fmt::Debug for Kubeconfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (server, user) = (self.server(), self.user_name());
        f.debug_struct("Kubeconfig").field("server", &server).field("user", &user).finish_non_exhaustive()
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Data(bytes) => write!(f, "Data({} bytes)", bytes.len()),
            Self::Path(path) => write!(f, "Path({path:?})"),
        }
    }
}

/// The `kind` mapping of the item called `name` in the list of such kinds, or null.
fn named<'a>(document: &'a Value, kind: &str, name: &str) -> &'a Value {
    items(document, kind).find(|item| is_called(item, name)).map_or(&Value::Null, |item| &item[kind])
}

fn items<'a>(document: &'a Value, kind: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    document[format!("{kind}s")].as_array().into_iter().flatten()
}

fn edit(document: &mut Value, kind: &str, name: &str, remove: &[&str], add: Value) -> Option<()> {
    let items = document.get_mut(format!("{kind}s"))?.as_array_mut()?;
    let fields: &mut Map<_, _> = items.iter_mut().find(|item| is_called(item, name))?.get_mut(kind)?.as_object_mut()?;
    fields.retain(|field, _| !remove.contains(&field.as_str()));
    if let Value::Object(add) = add {
        fields.extend(add);
    }
    Some(())
}

fn is_called(item: &Value, name: &str) -> bool {
    item["name"].as_str().unwrap_or_default() == name
}

fn text<'a>(section: &'a Value, field: &str) -> Option<&'a str> {
    section[field].as_str().filter(|text| !text.is_empty())
}

fn source(section: &Value, field: &str) -> Result<Option<Source>> {
    let Some(data) = text(section, &format!("{field}-data")) else {
        return Ok(text(section, field).map(|path| Source::Path(path.to_owned())));
    };
    let data: String = data.split_whitespace().collect();
    let bytes = BASE64_STANDARD.decode(data).map_err(|_| unusable(format!("its {field}-data is not base64")))?;
    Ok(Some(Source::Data(bytes)))
}

fn unusable(reason: impl ToString) -> Error {
    Error::Kubeconfig { reason: reason.to_string() }
}
