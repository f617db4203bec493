//! The ledger: which node owns which names and addresses. Nodes cannot write it, unlike their own status.
//!
//! It is one ConfigMap with a key for each node, so that the API server's check of its version keeps owners unique.

use std::collections::{BTreeMap, BTreeSet};

use cluster::{Api, ObjectRef};
use node::{Failure, Result};
use render::objects::{FORMAT_VERSION, FORMAT_VERSION_KEY, LEDGER};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Name;

/// What the API server lets a ConfigMap hold, less a little for the format's version.
const MOST_BYTES: usize = (1 << 20) - 64;

/// Every node's entry. No name is in two of them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeAddressRegistry {
    entries: BTreeMap<String, Entry>,
    owners: BTreeMap<Name, String>,
    bytes: usize,
    /// The nodes whose entries differ from those in the cluster.
    unsaved: BTreeSet<String>,
}

/// What one node owns.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// Its names and addresses.
    pub addresses: BTreeSet<Name>,
    /// Who said so.
    pub origin: Origin,
    /// The UID of the Node whose deletion ends the entry. An entry may be declared before the Node exists.
    #[serde(rename = "nodeUID", default, skip_serializing_if = "Option::is_none")]
    pub node_uid: Option<String>,
}

/// Who made an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    /// The approver, from the node's own CSRs.
    Pinned,
    /// An administrator.
    Declared,
}

/// The ledger as it was read from the cluster.
pub struct Record {
    /// Its content.
    pub ledger: NodeAddressRegistry,
    version: String,
}

impl Entry {
    /// At least what it takes up in the ConfigMap, even after it has been given a UID.
    fn bytes(&self, node: &str) -> usize {
        const FRAME: &str = r#"{"addresses":[],"origin":"declared","nodeUID":"01234567-0123-0123-0123-0123456789ab"}"#;
        node.len() + FRAME.len() + self.addresses.iter().map(|name| name.to_string().len() + 3).sum::<usize>()
    }
}

impl NodeAddressRegistry {
    /// Each node's name and entry.
    pub fn entries(&self) -> &BTreeMap<String, Entry> {
        &self.entries
    }

    /// The node that owns `name`.
    pub fn owner(&self, name: &Name) -> Option<&str> {
        self.owners.get(name).map(String::as_str)
    }

    /// Whether the ConfigMap could hold `entry` as that of `node`.
    pub fn has_room(&self, node: &str, entry: &Entry) -> bool {
        let (old, new) = (self.entries.get(node).map_or(0, |old| old.bytes(node)), entry.bytes(node));
        new <= old || self.bytes - old + new <= MOST_BYTES
    }

    /// Replaces a node's entry, unless another node owns any of it or there is no room.
    pub fn set(&mut self, node: &str, entry: Entry) -> Result {
        let taken = |name| Some((name, self.owner(name).filter(|owner| *owner != node)?));
        if let Some((name, owner)) = entry.addresses.iter().find_map(taken) {
            return Err(Failure::new(format!("{name} belongs to the node {owner}"))
                .line(format!("change that node's entry first, or run 'kubewright node addresses {owner} --forget'")));
        }
        if !self.has_room(node, &entry) {
            return Err(Failure::new(format!("the ledger is full: {} may hold 1 MiB", address()))
                .line("delete Nodes that are gone, or run 'kubewright node addresses NODE --forget' for them"));
        }
        self.remove(node);
        self.insert(node, entry);
        self.unsaved.insert(node.to_owned());
        Ok(())
    }

    /// As [`Self::set`], but takes from other nodes what they own of `entry`.
    pub fn transfer(&mut self, node: &str, entry: Entry) -> Result {
        let owners = entry.addresses.iter().filter_map(|name| self.owner(name)).filter(|owner| *owner != node);
        for owner in owners.map(str::to_owned).collect::<BTreeSet<_>>() {
            let Some(mut theirs) = self.entries.get(&owner).cloned() else { continue };
            theirs.addresses.retain(|name| !entry.addresses.contains(name));
            self.set(&owner, theirs)?;
        }
        self.set(node, entry)
    }

    /// Brings a node's entry in line with the UID that its Node has now, if it has a Node.
    pub fn track(&mut self, node: &str, uid: Option<&str>) {
        let Some(entry) = self.entries.get_mut(node).filter(|entry| entry.node_uid.as_deref() != uid) else { return };
        match entry.node_uid {
            None => entry.node_uid = uid.map(str::to_owned),
            Some(_) => self.remove(node),
        }
        self.unsaved.insert(node.to_owned());
    }

    fn insert(&mut self, node: &str, entry: Entry) {
        self.bytes += entry.bytes(node);
        self.owners.extend(entry.addresses.iter().map(|name| (name.clone(), node.to_owned())));
        self.entries.insert(node.to_owned(), entry);
    }

    fn remove(&mut self, node: &str) {
        let Some(entry) = self.entries.remove(node) else { return };
        self.bytes -= entry.bytes(node);
        for name in &entry.addresses {
            self.owners.remove(name);
        }
    }

    fn parse(data: &Value) -> Result<Self> {
        let format = data[FORMAT_VERSION_KEY].as_str().and_then(|text| text.parse::<u64>().ok());
        if format.is_some_and(|format| format > FORMAT_VERSION) {
            return Err(Failure::new(format!("a newer kubewright wrote {}; use that one here too", address())));
        }
        let mut ledger = Self::default();
        for (node, text) in data.as_object().into_iter().flatten().filter(|(key, _)| *key != FORMAT_VERSION_KEY) {
            let damaged = |why: String| {
                Failure::new(format!("the entry of {node} in {} is damaged: {why}", address()))
                    .line(format!("'kubewright node addresses {node} --forget' removes it"))
            };
            let entry = serde_json::from_str::<Entry>(text.as_str().unwrap_or_default());
            let entry = entry.map_err(|error| damaged(error.to_string()))?;
            if let Some(shared) = entry.addresses.iter().find(|name| ledger.owner(name).is_some()) {
                return Err(damaged(format!("{shared} has another owner too")));
            }
            ledger.insert(node, entry);
        }
        Ok(ledger)
    }

    /// A merge patch of the ConfigMap's data, with what has changed since the last one.
    fn take_changes(&mut self) -> Value {
        let unsaved = std::mem::take(&mut self.unsaved);
        let text = |node: &str| self.entries.get(node).map(|entry| json!(entry).to_string());
        let entries = unsaved.iter().map(|node| (node.as_str(), text(node)));
        entries.chain([(FORMAT_VERSION_KEY, Some(FORMAT_VERSION.to_string()))]).collect()
    }
}

impl Record {
    /// Reads it.
    pub async fn fetch(api: &Api) -> Result<Self> {
        let missing = || {
            Failure::from(cluster::Error::Missing(address()))
                .line("'kubewright agent install' on a control plane makes it")
        };
        let object = api.get(&address()).await?.ok_or_else(missing)?;
        Ok(Self { ledger: NodeAddressRegistry::parse(&object["data"])?, version: version(&object)? })
    }

    /// The version of the ConfigMap that it was read from or stored as.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// Whether nobody else has written the ledger since. Reads only metadata, so a large ledger costs no more.
    pub async fn is_current(&self, api: &Api) -> Result<bool> {
        let found = api.metadata_only().get(&address()).await?;
        Ok(found.is_some_and(|found| version(&found).is_ok_and(|version| version == self.version)))
    }

    /// Stores the entries that have changed. Returns `None`, and stores nothing, on a write conflict.
    pub async fn store(mut self, api: &Api) -> Result<Option<Self>> {
        if self.ledger.unsaved.is_empty() {
            return Ok(Some(self));
        }
        // One empty manager turns field tracking off, which would repeat every node's name in the metadata.
        let metadata = json!({"resourceVersion": self.version, "managedFields": [{}]});
        let patch = json!({"metadata": metadata, "data": self.ledger.take_changes()});
        let stored = api.metadata_only().merge(&address(), &patch).await?;
        stored.map(|stored| Ok(Self { version: version(&stored)?, ..self })).transpose()
    }
}

/// The resourceVersion of the ledger's ConfigMap. A write without one would skip the conflict check.
pub fn version(object: &Value) -> Result<String> {
    let version = object["metadata"]["resourceVersion"].as_str().filter(|version| !version.is_empty());
    version.map(str::to_owned).ok_or_else(|| Failure::new(format!("{} has no resourceVersion", address())))
}

/// Where the ledger is.
pub fn address() -> ObjectRef {
    ObjectRef::system("ConfigMap", LEDGER)
}

/// Records an administrator's word that `node` owns exactly `addresses`. The node need not have joined yet.
pub async fn declare(api: &Api, node: &str, addresses: BTreeSet<Name>) -> Result {
    if !super::name::is_node_name(node) {
        return Err(Failure::new(format!("{node:?} cannot be a node's name")));
    }
    let node_uid = api.get(&ObjectRef::node(node)).await?.map(|found| super::NodeFacts::of(&found).uid);
    let entry = Entry { addresses, origin: Origin::Declared, node_uid };
    loop {
        let mut record = Record::fetch(api).await?;
        record.ledger.set(node, entry.clone())?;
        if record.store(api).await?.is_some() {
            return Ok(());
        }
    }
}

/// [`declare`] for many nodes in one write. Each entry replaces what other nodes of the list had of it.
pub async fn declare_all(api: &Api, nodes: &BTreeMap<String, BTreeSet<Name>>) -> Result {
    loop {
        let mut record = Record::fetch(api).await?;
        let uids = Vec::from_iter(nodes.keys().map(|node| record.ledger.entries.get(node)?.node_uid.clone()));
        nodes.keys().for_each(|node| record.ledger.remove(node));
        for ((node, addresses), node_uid) in nodes.iter().zip(uids) {
            record.ledger.set(node, Entry { addresses: addresses.clone(), origin: Origin::Declared, node_uid })?;
        }
        if record.store(api).await?.is_some() {
            return Ok(());
        }
    }
}

/// Removes a node's entry, even a damaged one, and says whether it had one.
pub async fn forget(api: &Api, node: &str) -> Result<bool> {
    let mut had_one = false;
    let remove = |object: &mut Value| {
        let data = object.get_mut("data").and_then(Value::as_object_mut).filter(|_| node != FORMAT_VERSION_KEY);
        had_one = data.is_some_and(|data| data.remove(node).is_some());
    };
    api.edit(&address(), remove).await?;
    Ok(had_one)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(addresses: &str, uid: Option<&str>) -> Entry {
        let addresses = addresses.split(',').map(|name| name.parse().unwrap()).collect();
        Entry { addresses, origin: Origin::Declared, node_uid: uid.map(str::to_owned) }
    }

    #[test]
    fn frozen_ledger() {
        let text = include_str!("../../../../fixtures/format-1/kubewright-addresses.json");
        let object: Value = serde_json::from_str(text).unwrap();
        let mut ledger = NodeAddressRegistry::parse(&object["data"]).unwrap();
        ledger.unsaved = ledger.entries.keys().cloned().collect();
        assert_eq!(ledger.take_changes(), object["data"]);
    }

    #[test]
    fn a_name_has_one_owner_in_any_spelling() {
        let mut ledger = NodeAddressRegistry::default();
        for (node, addresses, accepted) in [
            ("a", "a,192.0.2.1", true),
            ("b", "b,::ffff:192.0.2.1", false),
            ("b", "A.", false),
            ("a", "a,192.0.2.2", true),
            ("b", "b,192.0.2.1", true),
        ] {
            let before = ledger.clone();
            assert_eq!(ledger.set(node, entry(addresses, None)).is_ok(), accepted, "{node} {addresses}");
            assert_eq!(ledger != before, accepted);
        }
        assert_eq!(NodeAddressRegistry::parse(&ledger.take_changes()), Ok(ledger));
    }

    #[test]
    fn a_transfer_leaves_the_former_owner_the_rest() {
        let mut ledger = NodeAddressRegistry::default();
        ledger.set("a", entry("a,192.0.2.1", None)).unwrap();
        ledger.take_changes();
        ledger.transfer("b", entry("b,192.0.2.1", None)).unwrap();
        assert_eq!(ledger.entries["a"], entry("a", None));
        assert_eq!(NodeAddressRegistry::parse(&ledger.take_changes()), Ok(ledger));
    }

    #[test]
    fn only_what_has_changed_is_written() {
        let mut ledger = NodeAddressRegistry::default();
        for node in ["a", "b", "c"] {
            ledger.set(node, entry(node, Some("1"))).unwrap();
        }
        ledger.take_changes();
        ledger.track("a", Some("1"));
        ledger.track("b", None);
        ledger.set("d", entry("b", None)).unwrap();
        let moved = r#"{"addresses":["b"],"origin":"declared"}"#;
        assert_eq!(ledger.take_changes(), json!({"b": null, "d": moved, FORMAT_VERSION_KEY: "1"}));
    }

    #[test]
    fn a_full_ledger_fits_its_config_map_and_takes_an_entry_again_once_one_has_gone() {
        let (mut ledger, uid) = (NodeAddressRegistry::default(), "u".repeat(36));
        let mut add = |node: &String| ledger.set(node, entry(&format!("{node},{node}.example"), Some(&uid))).is_ok();
        let refused = (0..).map(|number| format!("node-{number}")).find(|node| !add(node)).unwrap();
        let data = ledger.take_changes();
        let sizes = data.as_object().unwrap().iter().map(|(key, text)| key.len() + text.as_str().unwrap().len());
        assert!((1_000_000..=1 << 20).contains(&sizes.sum::<usize>()));
        ledger.track("node-1000", None);
        ledger.set(&refused, entry(&refused, None)).unwrap();
    }

    #[test]
    fn an_entry_ends_with_its_node_and_a_declaration_waits_for_one() {
        for (bound_to, node_has, afterwards) in [
            (None, None, Some(None)),
            (None, Some("1"), Some(Some("1"))),
            (Some("1"), Some("1"), Some(Some("1"))),
            (Some("1"), Some("2"), None),
            (Some("1"), None, None),
        ] {
            let mut ledger = NodeAddressRegistry::default();
            ledger.insert("a", entry("a", bound_to));
            ledger.track("a", node_has);
            assert_eq!(ledger.entries.get("a").map(|entry| entry.node_uid.as_deref()), afterwards);
        }
    }

    #[test]
    fn a_ledger_that_cannot_be_trusted_is_not_read() {
        let same = json!(entry("192.0.2.1", None)).to_string();
        for (data, complaint) in [
            (json!({"a": "{"}), "node addresses a --forget"),
            (json!({"a": same, "b": same}), "192.0.2.1 has another owner"),
            (json!({FORMAT_VERSION_KEY: "2"}), "newer kubewright"),
        ] {
            assert!(NodeAddressRegistry::parse(&data).unwrap_err().to_string().contains(complaint), "{data}");
        }
    }
}
