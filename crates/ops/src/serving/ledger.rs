//! The ledger: which node owns which names and addresses. Nodes cannot write it, unlike their own status.
//!
//! It is one ConfigMap with a key for each node, so that the API server's check of its version keeps owners unique.

use std::collections::{BTreeMap, BTreeSet};

use cluster::{Address, Api};
use render::objects::{FORMAT_VERSION, FORMAT_VERSION_KEY, LEDGER};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Name;
use crate::{Failure, Result};

/// Every node's entry. No name is in two of them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ledger(BTreeMap<String, Entry>);

/// What one node owns.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// Its names and addresses.
    pub addresses: BTreeSet<Name>,
    /// Who said so.
    pub origin: Origin,
    /// The Node with whose deletion the entry ends. A declaration may come before there is one.
    #[serde(rename = "nodeUID", default, skip_serializing_if = "Option::is_none")]
    pub node_uid: Option<String>,
}

/// Who made an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    /// The node's first request.
    Pinned,
    /// An administrator.
    Declared,
}

/// The ledger as it was read from the cluster.
pub struct Record {
    /// Its content.
    pub ledger: Ledger,
    object: Value,
}

impl Ledger {
    /// Each node's name and entry.
    pub fn entries(&self) -> &BTreeMap<String, Entry> {
        &self.0
    }

    /// The node that owns `name`.
    pub fn owner(&self, name: &Name) -> Option<&str> {
        self.0.iter().find(|(_, entry)| entry.addresses.contains(name)).map(|(node, _)| node.as_str())
    }

    /// Replaces a node's entry, unless another node owns any of it.
    pub fn set(&mut self, node: &str, entry: Entry) -> Result {
        let taken = |name| Some((name, self.owner(name).filter(|owner| *owner != node)?));
        if let Some((name, owner)) = entry.addresses.iter().find_map(taken) {
            return Err(Failure::new(format!("{name} belongs to the node {owner}"))
                .line(format!("change that node's entry first, or run 'kubewright node addresses {owner} --forget'")));
        }
        self.0.insert(node.to_owned(), entry);
        Ok(())
    }

    /// Brings a node's entry in line with the UID that its Node has now, if it has a Node.
    pub fn track(&mut self, node: &str, uid: Option<&str>) {
        let Some(entry) = self.0.get_mut(node) else { return };
        if entry.node_uid.is_none() {
            entry.node_uid = uid.map(str::to_owned);
        } else if entry.node_uid.as_deref() != uid {
            self.0.remove(node);
        }
    }

    fn parse(data: &Value) -> Result<Self> {
        let format = data[FORMAT_VERSION_KEY].as_str().and_then(|text| text.parse::<u64>().ok());
        if format.is_some_and(|format| format > FORMAT_VERSION) {
            return Err(Failure::new(format!("a newer kubewright wrote {}; use that one here too", address())));
        }
        let (mut entries, mut owned) = (BTreeMap::new(), BTreeSet::new());
        for (node, text) in data.as_object().into_iter().flatten().filter(|(key, _)| *key != FORMAT_VERSION_KEY) {
            let damaged = |why: String| {
                Failure::new(format!("the entry of {node} in {} is damaged: {why}", address()))
                    .line(format!("'kubewright node addresses {node} --forget' removes it"))
            };
            let entry = serde_json::from_str::<Entry>(text.as_str().unwrap_or_default());
            let entry = entry.map_err(|error| damaged(error.to_string()))?;
            if let Some(shared) = entry.addresses.iter().find(|name| !owned.insert((*name).clone())) {
                return Err(damaged(format!("{shared} has another owner too")));
            }
            entries.insert(node.clone(), entry);
        }
        Ok(Self(entries))
    }

    fn data(&self) -> Value {
        let entries = self.0.iter().map(|(node, entry)| (node.as_str(), json!(entry).to_string()));
        entries.chain([(FORMAT_VERSION_KEY, FORMAT_VERSION.to_string())]).collect()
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
        Ok(Self { ledger: Ledger::parse(&object["data"])?, object })
    }

    /// Stores `next` in its place. Returns false, and stores nothing, if someone else has written it since.
    pub async fn replace(&mut self, api: &Api, next: Ledger) -> Result<bool> {
        if next != self.ledger {
            let mut object = self.object.clone();
            object["data"] = next.data();
            let Some(object) = api.replace(&object).await? else { return Ok(false) };
            *self = Self { ledger: next, object };
        }
        Ok(true)
    }
}

/// Where the ledger is.
pub fn address() -> Address {
    Address::system("ConfigMap", LEDGER)
}

/// Records an administrator's word that `node` owns exactly `addresses`. The node need not have joined yet.
pub async fn declare(api: &Api, node: &str, addresses: BTreeSet<Name>) -> Result {
    if !super::name::is_node_name(node) {
        return Err(Failure::new(format!("{node:?} cannot be a node's name")));
    }
    let node_uid = api.get(&Address::node(node)).await?.map(|found| super::NodeFacts::of(&found).uid);
    let entry = Entry { addresses, origin: Origin::Declared, node_uid };
    loop {
        let mut record = Record::fetch(api).await?;
        let mut next = record.ledger.clone();
        next.set(node, entry.clone())?;
        if record.replace(api, next).await? {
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
    fn a_name_has_one_owner_in_any_spelling() {
        let mut ledger = Ledger::default();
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
        assert_eq!(Ledger::parse(&ledger.data()), Ok(ledger));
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
            let mut ledger = Ledger([("a".to_owned(), entry("a", bound_to))].into());
            ledger.track("a", node_has);
            assert_eq!(ledger.0.get("a").map(|entry| entry.node_uid.as_deref()), afterwards);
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
            assert!(Ledger::parse(&data).unwrap_err().to_string().contains(complaint), "{data}");
        }
    }
}
