//! A node's own inputs to what is rendered for it: from its journal if it has one, and else from its files.

use std::{collections::BTreeMap, path::Path};

use config::{ApiEndpoint, Duration, Taint};
use render::{
    HostFacts, Node,
    patches::{Patches, Target},
    pods::Component,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Failure, Result, manifest::Manifest, state};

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

/// The patches of a node that has no journal, or whose CA, name or address is no longer the journal's.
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
    let mut host = crate::facts::host();
    if host.proxy_env.is_empty() {
        host.proxy_env = proxy_variables(&manifests);
    }
    let records = Records::load(&seen, &pins)?;
    let node = match records.journal {
        Some(journal) if journal.describes(&seen) => Node { cri_socket: seen.cri_socket, ..journal.node },
        _ => Node {
            taints: seen.local_api_endpoint.map(|_| Taint::control_plane()).into_iter().collect(),
            start_timeout: manifests.last().and_then(start_timeout).unwrap_or(seen.start_timeout),
            ..seen
        },
    };
    Ok(Node { patches: records.patches, host, ..node })
}

/// This control plane's inputs: as `init` or `join` recorded them, or else as far as its files tell.
pub fn control_plane() -> Result<Node> {
    let node = read()?;
    if node.local_api_endpoint.is_some() { Ok(node) } else { Err(Failure::new("this host is not a control plane")) }
}

/// Records `new` as the patches that [`read`] returns from now on, for each target that `is_replaced` accepts.
pub fn record_patches(new: &Patches, is_replaced: impl Fn(Target) -> bool) -> Result {
    let (seen, ca_pins) = (seen()?, ca_pins()?);
    let Records { journal, patches } = Records::load(&seen, &ca_pins)?;
    let patches = patches.replaced_by(new, is_replaced);
    match journal.filter(|journal| journal.fits(&seen, &ca_pins)) {
        Some(mut journal) => {
            journal.node.patches = patches;
            journal.rest.remove("formatVersion");
            state::store(JOURNAL_FILE, &journal)
        }
        None => state::store(PATCHES_FILE, &Recorded { ca_pins, patches }),
    }
}

/// Whether the node has been reset since the state file `name` was written. `None` if this host cannot tell.
///
/// `kubeadm reset` leaves our files. It does empty the kubelet's directory, which replacing a CA does not.
pub fn is_reset_since(name: &str) -> Option<bool> {
    let made = Path::new(render::paths::KUBELET_DIR).join("pods").metadata().ok()?.created().ok()?;
    Some(made > Path::new(state::DIR).join(name).metadata().ok()?.modified().ok()?)
}

/// What the state files say about this node. Files from an earlier cluster on this host are ignored.
struct Records {
    journal: Option<Journal>,
    patches: Patches,
}

impl Records {
    fn load(seen: &Node, pins: &[String]) -> Result<Self> {
        Self::choose(state::load(JOURNAL_FILE), state::load(PATCHES_FILE), seen, pins, is_reset_since)
    }

    fn choose(
        journal: Result<Option<Journal>>,
        recorded: Result<Option<Recorded>>,
        seen: &Node,
        pins: &[String],
        is_reset_since: impl Fn(&str) -> Option<bool>,
    ) -> Result<Self> {
        let journal = match journal? {
            Some(journal) if journal.fits(seen, pins) => {
                return Ok(Self { patches: journal.node.patches.clone(), journal: Some(journal) });
            }
            other => other,
        };
        let is_current = |name: &str, at_stake: &Patches| match is_reset_since(name) {
            None if *at_stake != Patches::default() => Err(Failure::new(format!(
                "{}/{name} holds patches, and was written for another CA, node name or address",
                state::DIR
            ))
            .line("move it away and, if those patches still apply, give them again with --patches")),
            reset => Ok(reset == Some(false)),
        };
        let patches = match recorded? {
            Some(recorded)
                if recorded.ca_pins == pins
                    || recorded.ca_pins.iter().any(|pin| pins.contains(pin))
                    || is_current(PATCHES_FILE, &recorded.patches)? =>
            {
                Some(recorded.patches)
            }
            _ => None,
        };
        let none = Patches::default();
        let journal = match journal {
            Some(it) if is_current(JOURNAL_FILE, if patches.is_some() { &none } else { &it.node.patches })? => Some(it),
            _ => None,
        };
        let patches = patches.or_else(|| journal.as_ref().map(|journal| journal.node.patches.clone()));
        Ok(Self { journal, patches: patches.unwrap_or_default() })
    }
}

impl Journal {
    fn describes(&self, seen: &Node) -> bool {
        self.node.registered_name() == seen.name && self.node.local_api_endpoint == seen.local_api_endpoint
    }

    fn fits(&self, seen: &Node, pins: &[String]) -> bool {
        self.describes(seen) && self.ca_pin.as_ref().is_none_or(|pin| pins.is_empty() || pins.contains(pin))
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

fn ca_pins() -> Result<Vec<String>> {
    Ok(crate::facts::ca_pins(&ca_file())?.iter().map(ToString::to_string).collect())
}

/// The proxy variables that all manifests share. They came from the shell that created the manifests, and `sudo` may
/// have removed them from this process's environment.
pub(crate) fn proxy_variables(manifests: &[Manifest]) -> BTreeMap<String, String> {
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

#[cfg(test)]
mod tests {
    use super::*;

    fn patches(target: &str) -> Patches {
        Patches::parse(vec![(format!("{target}.yaml"), b"metadata: {labels: {a: b}}".to_vec())]).unwrap().0
    }

    fn node(name: &str) -> Node {
        crate::this_node::named(name, "unix:///s")
    }

    fn journal() -> Result<Option<Journal>> {
        let node = Node { patches: patches("etcd"), ..node("a") };
        Ok(Some(Journal { node, ca_pin: Some("old".into()), rest: Map::new() }))
    }

    #[test]
    fn patches_outlive_a_new_ca_or_name_but_not_a_reset() {
        let (kept, none) = (Some(patches("etcd")), Some(Patches::default()));
        for (name, pin, reset, expected) in [
            ("a", "old", None, &kept),
            ("a", "new", Some(false), &kept),
            ("b", "old", Some(false), &kept),
            ("a", "new", Some(true), &none),
            ("a", "new", None, &None),
        ] {
            let found = Records::choose(journal(), Ok(None), &node(name), &[pin.into()], |_| reset);
            assert!(found.ok().map(|found| found.patches) == *expected, "{name} {pin} {reset:?}");
        }
    }

    #[test]
    fn patches_given_after_a_new_ca_replace_the_journals() {
        for (pins, reset) in [(&["new", "newer"][..], None), (&["newer"], Some(false))] {
            let recorded = Recorded { ca_pins: vec!["new".into()], patches: patches("kube-apiserver") };
            let pins: Vec<_> = pins.iter().map(ToString::to_string).collect();
            let found = Records::choose(journal(), Ok(Some(recorded)), &node("a"), &pins, |_| reset).unwrap();
            assert!(found.patches == patches("kube-apiserver"), "{pins:?}");
        }
    }

    #[test]
    fn a_journal_that_cannot_be_read_is_not_a_missing_one() {
        for (text, said) in [("{", "is damaged"), (r#"{"formatVersion": 99}"#, "newer kubewright")] {
            let journal = state::decode(Path::new(JOURNAL_FILE), text.as_bytes()).map(Some);
            let failure = Records::choose(journal, Ok(None), &node("a"), &[], |_| None).err().unwrap();
            assert!(failure.to_string().contains(said), "{failure}");
        }
    }

    #[test]
    fn frozen_patches() {
        let text = include_str!("../../../fixtures/format-1/patches.json");
        let mut read = serde_json::json!(serde_json::from_str::<Recorded>(text).unwrap());
        read["formatVersion"] = 1.into();
        assert_eq!(read, serde_json::from_str::<Value>(text).unwrap());
    }
}
