//! The `bootstrap-token` phase: what lets a new node find the cluster and get a certificate.

use base64::{Engine, prelude::BASE64_STANDARD};
use config::{BootstrapToken, ClusterConfiguration, Token, TokenUsage};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{KUBE_PUBLIC, KUBE_SYSTEM, NODES_GROUP, config_map, joiners, rbac};
use crate::{Error, Result, certificates::KUBELET_CLIENT_USER, kubeconfig::Kubeconfig};

/// The public ConfigMap from which a new node learns the cluster's CA.
pub const CLUSTER_INFO: &str = "cluster-info";
/// The `type` of a bootstrap token's Secret.
pub const TOKEN_SECRET_TYPE: &str = "bootstrap.kubernetes.io/token";
/// The group of the token in a rendered worker's files.
pub const RENDERED_GROUP: &str = "system:bootstrappers:kubewright:rendered";

const APPROVAL: &str = "system:certificates.k8s.io:certificatesigningrequests";

/// The name of the Secret of the token with this id.
pub fn token_secret_name(token_id: &str) -> String {
    format!("bootstrap-token-{token_id}")
}

/// The Secret of a token that is created at `now`.
pub fn token_secret(token: &BootstrapToken, now: Timestamp) -> Result<Value> {
    let value = token.token.as_ref().ok_or(Error::TokenWithoutValue)?;
    let expiration = token.expiration(now).map(|end| end.strftime("%Y-%m-%dT%H:%M:%SZ").to_string());
    let fields = [
        ("token-id", value.id().to_owned()),
        ("token-secret", value.secret().to_owned()),
        ("description", token.description.clone()),
        ("expiration", expiration.unwrap_or_default()),
        ("auth-extra-groups", token.groups.join(",")),
    ];
    let fields = fields.into_iter().filter(|(_, text)| !text.is_empty()).map(|(key, text)| (key.to_owned(), text));
    let usages = token.usages.iter().map(|usage| (usage_key(*usage), "true".to_owned()));
    let data: Value = fields.chain(usages).map(|(key, text)| (key, BASE64_STANDARD.encode(text))).collect();
    Ok(json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "type": TOKEN_SECRET_TYPE,
        "metadata": {"name": token_secret_name(value.id()), "namespace": KUBE_SYSTEM},
        "data": data,
    }))
}

/// The token in a Secret, whoever made it. It has `expires` and no `ttl`; with neither it lasts for ever.
pub fn read_token_secret(secret: &Value) -> Result<BootstrapToken> {
    let name = secret["metadata"]["name"].as_str().unwrap_or_default();
    let refuse = |reason: &str| Error::Object { kind: "Secret", name: name.to_owned(), reason: reason.to_owned() };
    let field = |key: &str| {
        let bytes = BASE64_STANDARD.decode(secret["data"][key].as_str().unwrap_or_default()).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    };
    let token: Token = format!("{}.{}", field("token-id"), field("token-secret"))
        .parse()
        .map_err(|_| refuse("its token-id and token-secret are not a bootstrap token"))?;
    if name != token_secret_name(token.id()) {
        return Err(refuse(&format!("its token-id is {}, which its name must end in", token.id())));
    }
    let expires = Some(field("expiration")).filter(|text| !text.is_empty()).map(|text| text.parse()).transpose();
    let usages = [TokenUsage::Authentication, TokenUsage::Signing];
    Ok(BootstrapToken {
        token: Some(token),
        description: field("description"),
        ttl: None,
        expires: expires.map_err(|_| refuse("its expiration is not an RFC 3339 time"))?,
        usages: usages.into_iter().filter(|usage| field(&usage_key(*usage)) == "true").collect(),
        groups: field("auth-extra-groups").split(',').filter(|group| !group.is_empty()).map(Into::into).collect(),
    })
}

/// The binding by which API servers reach kubelets. Every version gets it, as a newer kubeadm may join a control plane.
pub fn kubelet_client_binding() -> Value {
    let user = json!({"kind": "User", "name": KUBELET_CLIENT_USER});
    rbac::cluster_binding("kubeadm:apiserver-kubelet-client", "system:kubelet-api-admin", user)
}

/// The RBAC by which token holders become nodes, nodes renew their certificates, and API servers reach kubelets.
pub fn bootstrap_rbac() -> Vec<Value> {
    vec![
        kubelet_client_binding(),
        rbac::cluster_role("kubeadm:get-nodes", json!([{"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]}])),
        rbac::cluster_binding("kubeadm:get-nodes", "kubeadm:get-nodes", joiners()),
        rbac::cluster_binding("kubeadm:kubelet-bootstrap", "system:node-bootstrapper", joiners()),
        rbac::cluster_binding("kubeadm:node-autoapprove-bootstrap", &format!("{APPROVAL}:nodeclient"), joiners()),
        rbac::cluster_binding(
            "kubeadm:node-autoapprove-certificate-rotation",
            &format!("{APPROVAL}:selfnodeclient"),
            rbac::group(NODES_GROUP),
        ),
    ]
}

/// The RBAC of [`RENDERED_GROUP`], if one of `tokens` is in it: to get a node's certificate, and to read nothing else.
pub fn rendered_rbac(tokens: &[BootstrapToken]) -> Vec<Value> {
    if !tokens.iter().flat_map(|token| &token.groups).any(|group| group == RENDERED_GROUP) {
        return Vec::new();
    }
    let bind = |name, role: &str| rbac::cluster_binding(name, role, rbac::group(RENDERED_GROUP));
    vec![
        bind("kubewright:rendered-bootstrap", "system:node-bootstrapper"),
        bind("kubewright:rendered-autoapprove", &format!("{APPROVAL}:nodeclient")),
    ]
}

/// The text that `cluster-info` publishes and that tokens sign.
pub fn cluster_info_kubeconfig(cluster: &ClusterConfiguration, server: &str, ca_pem: &[u8]) -> String {
    Kubeconfig::with_cluster(cluster.release(), "", server, ca_pem).to_yaml()
}

/// The `cluster-info` ConfigMap, signed by those of `tokens` that may sign.
///
/// The controller manager would add the same signatures, but only once it leads.
pub fn cluster_info(kubeconfig: &str, tokens: &[BootstrapToken]) -> Value {
    let mut object = config_map(json!({"name": CLUSTER_INFO, "namespace": KUBE_PUBLIC}), &[("kubeconfig", kubeconfig)]);
    let signers = tokens.iter().filter(|token| token.usages.contains(&TokenUsage::Signing));
    for token in signers.filter_map(|token| token.token.as_ref()) {
        object["data"][signature_key(token.id())] = pki::jws::sign(kubeconfig, token.id(), token.secret()).into();
    }
    object
}

/// The key in `cluster-info` of a token's signature.
pub fn signature_key(token_id: &str) -> String {
    format!("jws-kubeconfig-{token_id}")
}

/// The right of anyone to read `cluster-info`.
pub fn cluster_info_rbac() -> Vec<Value> {
    let anyone = [json!({"kind": "User", "name": "system:anonymous"})];
    rbac::readers("kubeadm:bootstrap-signer-clusterinfo", KUBE_PUBLIC, "configmaps", CLUSTER_INFO, &anyone).into()
}

fn usage_key(usage: TokenUsage) -> String {
    format!("usage-bootstrap-{usage}")
}
