//! A node's own inputs to what is rendered for it: from its journal if it has one, and else from its files.

use std::collections::BTreeMap;

use config::{ApiEndpoint, Duration, Taint};
use render::{HostFacts, Node, patches::Patches, pods::Component};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Result, pods::Manifest, state};

const JOURNAL_FILE: &str = "journal.json";
const PATCHES_FILE: &str = "patches.json";

/// The part of the journal that is about the node.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Journal {
    node: Node,
    ca_pin: Option<String>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// The patches of a node that has no journal.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Recorded {
    /// Tells this cluster from a later one on the same host.
    ca_pins: Vec<String>,
    patches: Patches,
}

/// This node's inputs, with the patches that it was last given and the facts of the host as it is now.
pub fn read() -> Result<Node> {
    let (seen, pins) = (seen()?, ca_pins()?);
    let manifests: Vec<_> = Component::KUBERNETES.into_iter().filter_map(|it| Manifest::read(it).ok()?).collect();
    let mut host = crate::facts::host()?;
    if host.proxy_env.is_empty() {
        host.proxy_env = proxy_variables(&manifests);
    }
    if let Some(journal) = journal(&seen, &pins) {
        return Ok(Node { cri_socket: seen.cri_socket, host, ..journal.node });
    }
    let recorded = state::load::<Recorded>(PATCHES_FILE)?.filter(|recorded| recorded.ca_pins == pins);
    Ok(Node {
        taints: seen.local_api_endpoint.map(|_| Taint::control_plane()).into_iter().collect(),
        start_timeout: manifests.last().and_then(start_timeout).unwrap_or(seen.start_timeout),
        patches: recorded.map(|recorded| recorded.patches).unwrap_or_default(),
        host,
        ..seen
    })
}

/// Has [`read`] give these patches from now on.
pub fn record_patches(patches: &Patches) -> Result {
    let (patches, ca_pins) = (patches.clone(), ca_pins()?);
    match journal(&seen()?, &ca_pins) {
        Some(mut journal) => {
            journal.node.patches = patches;
            journal.rest.remove("formatVersion");
            state::store(JOURNAL_FILE, &journal)
        }
        None => state::store(PATCHES_FILE, &Recorded { ca_pins, patches }),
    }
}

/// Removes the record of the patches.
pub fn forget() -> Result {
    state::remove(PATCHES_FILE)
}

/// The file by which the kubelet knows the cluster's CA.
pub fn ca_file() -> String {
    let config = crate::kubelet::config().unwrap_or_default();
    config["authentication"]["x509"]["clientCAFile"].as_str().unwrap_or(render::paths::CA_CERT).to_owned()
}

fn seen() -> Result<Node> {
    let address = crate::pods::local_api_server();
    let local_api_endpoint = address.map(|at| ApiEndpoint { advertise_address: at.ip(), bind_port: at.port() });
    Ok(Node { local_api_endpoint, ..crate::this_node::read()? })
}

/// `kubeadm reset` leaves the journal of an earlier life.
fn journal(seen: &Node, pins: &[String]) -> Option<Journal> {
    let journal = state::load::<Journal>(JOURNAL_FILE).ok()??;
    let same_node =
        journal.node.registered_name() == seen.name && journal.node.local_api_endpoint == seen.local_api_endpoint;
    (same_node && journal.ca_pin.as_ref().is_none_or(|pin| pins.is_empty() || pins.contains(pin))).then_some(journal)
}

fn ca_pins() -> Result<Vec<String>> {
    Ok(crate::facts::ca_pins(&ca_file())?.iter().map(ToString::to_string).collect())
}

/// Those that all components have came from the shell that made them, and `sudo` may have kept them from this one.
fn proxy_variables(manifests: &[Manifest]) -> BTreeMap<String, String> {
    let of = |manifest: &Manifest| {
        let variables = manifest.pod["spec"]["containers"][0]["env"].as_array().into_iter().flatten();
        let pair = |it: &Value| Some((it["name"].as_str()?.to_owned(), it["value"].as_str()?.to_owned()));
        HostFacts::proxy_variables(variables.filter_map(pair))
    };
    let shared = |mut all: BTreeMap<_, _>, next: BTreeMap<_, _>| {
        all.retain(|name, value| next.get(name) == Some(value));
        all
    };
    manifests.iter().map(of).reduce(shared).unwrap_or_default()
}

fn start_timeout(manifest: &Manifest) -> Option<Duration> {
    let probe = &manifest.pod["spec"]["containers"][0]["startupProbe"];
    let seconds = probe["failureThreshold"].as_i64()?.checked_mul(probe["periodSeconds"].as_i64()?)?;
    (1..=86_400).contains(&seconds).then(|| Duration::from_secs(seconds))
}
