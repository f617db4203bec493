//! The defaults and rules of one node's documents that depend on the host or span several fields.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::{Draft, HostFacts};
use crate::{
    BootstrapToken, InitConfiguration, JoinConfiguration, Problems, ResetConfiguration, Taint, TokenUsage,
    UpgradeConfiguration,
};

pub(super) fn init(mut draft: Draft<'_>, host: &HostFacts) -> Result<InitConfiguration, Problems> {
    bootstrap_tokens(&mut draft);
    control_plane(&mut draft, "localAPIEndpoint.advertiseAddress", host);
    node(&mut draft, host);
    draft.settle();
    draft.finish("")
}

pub(super) fn join(mut draft: Draft<'_>, host: &HostFacts) -> Result<JoinConfiguration, Problems> {
    if draft.has("controlPlane") {
        control_plane(&mut draft, "controlPlane.localAPIEndpoint.advertiseAddress", host);
    }
    node(&mut draft, host);
    draft.settle();
    discovery(&mut draft);
    draft.finish("")
}

pub(super) fn reset(mut draft: Draft<'_>, host: &HostFacts) -> Result<ResetConfiguration, Problems> {
    draft.set_default("criSocket", host.cri_socket.as_deref());
    ignored_checks(&mut draft, "ignorePreflightErrors");
    draft.settle();
    draft.finish("")
}

pub(super) fn upgrade(mut draft: Draft<'_>) -> Result<UpgradeConfiguration, Problems> {
    for command in ["apply", "node", "plan"] {
        ignored_checks(&mut draft, &format!("{command}.ignorePreflightErrors"));
        drop_empty_patches(&mut draft, &format!("{command}.patches"));
    }
    draft.settle();
    draft.finish("")
}

pub(super) fn bootstrap_tokens(draft: &mut Draft<'_>) {
    let defaults = BootstrapToken::default();
    for index in 0..draft.list("bootstrapTokens").len().max(1) {
        let [ttl, expires, usages, groups] =
            ["ttl", "expires", "usages", "groups"].map(|name| format!("bootstrapTokens[{index}].{name}"));
        if !draft.has(&expires) {
            draft.set_default(&ttl, json!(defaults.ttl));
        } else if draft.has(&ttl) {
            draft.refuse(&expires, "ttl and expires exclude each other");
        }
        if is_empty(draft.get(&usages)) {
            draft.set(&usages, json!(defaults.usages));
        }
        let authenticates = draft.list(&usages).iter().any(|usage| usage == TokenUsage::Authentication.as_str());
        match (authenticates, is_empty(draft.get(&groups))) {
            (true, true) => draft.set(&groups, json!(defaults.groups)),
            (false, false) => draft.refuse(&groups, "groups need authentication among the usages"),
            _ => {}
        }
    }
}

fn is_empty(list: Option<&Value>) -> bool {
    list.is_none_or(|list| list.as_array().is_some_and(Vec::is_empty))
}

fn control_plane(draft: &mut Draft<'_>, address: &str, host: &HostFacts) {
    draft.set_default("nodeRegistration.taints", json!([Taint::control_plane()]));

    let written = draft.parsed::<IpAddr>(address);
    if !draft.has(address) || written.is_some_and(|written| written.is_unspecified()) {
        let (v4, v6) = (host.ipv4.map(IpAddr::from), host.ipv6.map(IpAddr::from));
        match if written.is_some_and(|written| written.is_ipv6()) { v6.or(v4) } else { v4.or(v6) } {
            Some(found) => draft.set(address, found.to_string()),
            None => draft.refuse(
                address,
                "this host has no default route to take an address from; set it, or --apiserver-advertise-address",
            ),
        }
    }
}

fn node(draft: &mut Draft<'_>, host: &HostFacts) {
    if !draft.has("nodeRegistration.name") {
        match crate::checks::node_name(&host.hostname) {
            Ok(name) => draft.set("nodeRegistration.name", name),
            Err(why) => {
                draft.refuse("nodeRegistration.name", format!("the host name {why}; set a name, or --node-name"))
            }
        }
    }
    draft.set_default("nodeRegistration.criSocket", host.cri_socket.as_deref());
    ignored_checks(draft, "nodeRegistration.ignorePreflightErrors");
    drop_empty_patches(draft, "patches");
}

fn drop_empty_patches(draft: &mut Draft<'_>, path: &str) {
    let names_nothing = |patches: &Value| patches.is_object() && !draft.has(&format!("{path}.directory"));
    if draft.get(path).is_some_and(names_nothing) {
        draft.set(path, Value::Null);
    }
}

fn ignored_checks(draft: &mut Draft<'_>, path: &str) {
    let is_all = |name: &Value| name.as_str().is_some_and(|name| name.eq_ignore_ascii_case("all"));
    if draft.list(path).iter().any(is_all) && !draft.list(path).iter().all(is_all) {
        draft.refuse(path, "don't specify individual checks if 'all' is used");
    }
}

fn discovery(draft: &mut Draft<'_>) {
    match (draft.has("discovery.bootstrapToken"), draft.has("discovery.file")) {
        (true, true) => draft.refuse("discovery", "bootstrapToken and file exclude each other"),
        (false, false) => draft.refuse("discovery", "needs bootstrapToken or file (--token or --discovery-file)"),
        (false, true) => {}
        (true, false) => {
            let token = draft.get("discovery.bootstrapToken.token").cloned();
            draft.set_default("discovery.tlsBootstrapToken", token);
            let pins = "discovery.bootstrapToken.caCertHashes";
            if is_empty(draft.get(pins)) && !draft.is("discovery.bootstrapToken.unsafeSkipCAVerification", true) {
                draft.refuse(
                    pins,
                    "with no CA pin, anyone who knows the token can pose as the cluster; give one \
                     (--discovery-token-ca-cert-hash), or set unsafeSkipCAVerification \
                     (--discovery-token-unsafe-skip-ca-verification)",
                );
            }
        }
    }
}
