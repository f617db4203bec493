//! The record of a rotation, and the rules for its stages.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::{Path, PathBuf},
};

use cluster::{Api, ObjectRef, nodes::name};
use config::ClusterConfiguration;
use jiff::Timestamp;
use node::{Result, state};
use pki::Certificate;
use render::{
    certificates::{CA, ETCD_CA, Entry, FRONT_PROXY_CA},
    objects::{self, ROTATION, ROTATION_KEY},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The annotation in which a node names the last stage that it has taken.
pub const REPORT: &str = "kubewright.dev/rotation";

/// A key that can be replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Key {
    /// The cluster's CA.
    Ca,
    /// A stacked etcd's CA.
    EtcdCa,
    /// The CA that aggregated API servers trust.
    FrontProxyCa,
    /// The key that signs service account tokens.
    #[serde(rename = "service-account-key")]
    ServiceAccount,
    /// The key of the extra `encryption`.
    #[serde(rename = "encryption-key")]
    Encryption,
}

/// How far a rotation has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// Each control plane publishes the public key that the new keys are sent to. Nothing else changes.
    Prepare,
    /// The new keys are trusted.
    Trust,
    /// The control planes sign and encrypt with the new keys.
    Sign,
    /// The kubelets get new certificates, and their pods new tokens.
    Refresh,
    /// The old keys are trusted no longer.
    Distrust,
    /// No rotation is under way.
    #[default]
    Done,
}

/// A cluster's present or last rotation. Every node may read it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rotation {
    /// When it began, which also tells it from every other.
    pub started: Timestamp,
    /// What it replaces.
    pub keys: BTreeSet<Key>,
    /// The stage that the nodes are to take.
    pub stage: Stage,
    /// Whether it is on its way back to the old keys.
    pub aborted: bool,
    /// Whether it waits neither for pods nor for workers that are not Ready.
    pub now: bool,
    /// The control plane that was given the new CA, if that is not generated.
    pub supplier: Option<String>,
    /// The control planes that have taken [`Stage::Prepare`].
    pub members: BTreeMap<String, Member>,
    /// The old and the new CA certificates and `sa.pub`.
    pub public: [BTreeMap<Key, String>; 2],
    /// The ids of the old and the new service account key.
    pub token_key_ids: [String; 2],
    /// Each CA of the cluster as the CA before it has signed it, newest first.
    pub cross_signed: Vec<String>,
    /// The pins of the CAs, and the ids of the service account keys, that earlier rotations have replaced.
    pub retired: BTreeSet<String>,
    #[serde(skip)]
    resource_version: Option<String>,
}

/// One control plane's part in the record.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    /// An age public key that was made for this rotation. No leaked key opens what is encrypted to it.
    pub recipient: String,
    /// A digest of the keys that it had at the start.
    pub fingerprint: String,
    /// The old and the new private keys, encrypted to `recipient`.
    pub envelope: String,
}

/// A control plane's own file. It lies beside the keys, so a snapshot holds it and a reset deletes it.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Local {
    /// The record as this node last acted on it.
    pub rotation: Rotation,
    /// The age identity that opens its envelope, until it has taken the last stage.
    pub identity: Option<String>,
    /// A supplied CA with its key, until then too.
    pub supplied: Option<String>,
}

impl Key {
    /// Every key.
    pub const ALL: [Self; 5] = [Self::Ca, Self::EtcdCa, Self::FrontProxyCa, Self::ServiceAccount, Self::Encryption];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::ServiceAccount => "service-account-key",
            Self::Encryption => "encryption-key",
            _ => self.authority().map_or("", |entry| entry.name),
        }
    }

    /// Its row in the table of certificates, if it is a CA.
    pub fn authority(self) -> Option<&'static Entry> {
        match self {
            Self::Ca => Some(&CA),
            Self::EtcdCa => Some(&ETCD_CA),
            Self::FrontProxyCa => Some(&FRONT_PROXY_CA),
            Self::ServiceAccount | Self::Encryption => None,
        }
    }
}

impl Rotation {
    /// Reads the record. A cluster that has never had a rotation has the default one.
    pub async fn fetch(api: &Api) -> Result<Self> {
        let address = ObjectRef::system("ConfigMap", ROTATION);
        let object = match api.get(&address).await {
            // The RBAC is created before the ConfigMap, so 403 means that it does not exist.
            Err(error) if error.status() == Some(403) => None,
            other => other?,
        };
        let Some(object) = object else { return Ok(Self::default()) };
        let text = object["data"][ROTATION_KEY].as_str().unwrap_or_default();
        let resource_version = object["metadata"]["resourceVersion"].as_str().map(str::to_owned);
        Ok(Self { resource_version, ..state::decode(Path::new(&format!("the {address}")), text.as_bytes())? })
    }

    /// Stores the record, unless another node has done so since it was fetched. Says whether it did.
    pub async fn store(&self, api: &Api) -> Result<bool> {
        let mut object = objects::rotation(&state::encode(self)?);
        api.converge_all(&objects::rotation_rbac()).await?;
        let Some(version) = &self.resource_version else { return Ok(api.create(&object).await?.is_some()) };
        object["metadata"]["resourceVersion"] = version.as_str().into();
        Ok(api.replace(&object).await?.is_some())
    }

    /// The record that follows this finished one.
    pub fn begin(&self, keys: BTreeSet<Key>, started: Timestamp) -> Self {
        let Self { cross_signed, retired, resource_version, .. } = self.clone();
        Self { started, keys, stage: Stage::Prepare, cross_signed, retired, resource_version, ..Self::default() }
    }

    /// The record that goes back to the old keys. There is none in the last round, where some node may have dropped them.
    pub fn turned_back(&self) -> Option<Self> {
        let stage = match self.stage {
            stage if self.aborted => stage,
            Stage::Prepare => Stage::Done,
            // Nothing is signed with the new keys yet.
            Stage::Trust => Stage::Distrust,
            Stage::Sign | Stage::Refresh => Stage::Sign,
            Stage::Distrust | Stage::Done => return None,
        };
        Some(Self { stage, aborted: true, ..self.clone() })
    }

    /// The record after this stage.
    pub fn advanced(&self) -> Self {
        let stage = match self.stage {
            Stage::Prepare => Stage::Trust,
            Stage::Trust => Stage::Sign,
            Stage::Sign => Stage::Refresh,
            Stage::Refresh => Stage::Distrust,
            Stage::Distrust | Stage::Done => Stage::Done,
        };
        let mut next = Self { stage, ..self.clone() };
        if stage == Stage::Done {
            next.members.clear();
            let ca = self.other(&self.public).get(&Key::Ca).and_then(|pem| Certificate::from_pem(pem).ok());
            next.retired.extend(ca.map(|ca| ca.pin().to_string()));
            next.retired.extend(self.has(Key::ServiceAccount).then(|| self.other(&self.token_key_ids).clone()));
        }
        next
    }

    /// Whether it is under way.
    pub fn is_active(&self) -> bool {
        self.stage != Stage::Done
    }

    /// Whether it replaces `key`.
    pub fn has(&self, key: Key) -> bool {
        self.keys.contains(&key)
    }

    /// Of an old and a new thing, the one that signs at this stage.
    pub fn signer<'a, T>(&self, [old, new]: &'a [T; 2]) -> &'a T {
        if self.aborted || self.stage <= Stage::Trust { old } else { new }
    }

    /// The one that [`Self::signer`] does not give.
    pub fn other<'a, T>(&self, [old, new]: &'a [T; 2]) -> &'a T {
        if self.aborted || self.stage <= Stage::Trust { new } else { old }
    }

    /// Those that are trusted at this stage, the signer first.
    pub fn trusted<'a, T>(&self, pair: &'a [T; 2]) -> impl Iterator<Item = &'a T> {
        [self.signer(pair)].into_iter().chain((self.stage < Stage::Distrust).then(|| self.other(pair)))
    }

    /// The certificates or public keys of `key` that are trusted at this stage, as PEM.
    pub fn trust_bundle(&self, key: Key) -> String {
        self.trusted(&self.public).filter_map(|public| public.get(&key).map(String::as_str)).collect()
    }

    /// `pem` with the CAs that are trusted now, if it has the old or the new one. Any other CA in it stays.
    pub fn retrust(&self, key: Key, pem: &[u8]) -> Option<String> {
        let ours = self.public.iter().filter_map(|public| Certificate::from_pem(public.get(&key)?).ok());
        let pins = Vec::from_iter(ours.map(|ca| ca.pin()));
        let (ours, others): (Vec<_>, Vec<_>) =
            Certificate::chain_from_pem(pem).ok()?.into_iter().partition(|ca| pins.contains(&ca.pin()));
        (!ours.is_empty()).then(|| others.iter().fold(self.trust_bundle(key), |text, ca| text + &ca.to_pem()))
    }

    /// What a server sends after a certificate from `ca`, so that clients which know only an earlier CA accept it.
    pub fn chain_of(&self, ca: &Certificate) -> String {
        let is_other = |pem: &&String| !Certificate::from_pem(pem).is_ok_and(|found| found.pin() == ca.pin());
        self.cross_signed.iter().skip_while(is_other).map(String::as_str).collect()
    }

    /// Whether a service account key with this id is part of this rotation, or was replaced by an earlier one.
    pub fn knows_token_key(&self, id: &str) -> bool {
        self.retired.iter().chain(&self.token_key_ids).any(|known| known == id)
    }

    /// Whether the kubelets have work at this stage.
    pub fn involves_kubelets(&self) -> bool {
        match self.stage {
            Stage::Prepare | Stage::Sign => false,
            Stage::Refresh => self.has(Key::Ca) || self.has(Key::ServiceAccount),
            Stage::Trust | Stage::Distrust | Stage::Done => self.has(Key::Ca),
        }
    }

    /// What a node writes to [`REPORT`] once it has taken this stage.
    pub fn report(&self) -> String {
        format!("{} {:?}{}", self.started, self.stage, if self.aborted { " back" } else { "" })
    }

    /// Whether `node` has yet to take this stage.
    pub fn awaits(&self, node: &Value, is_control_plane: bool) -> bool {
        match self.stage {
            Stage::Done => false,
            Stage::Prepare => is_control_plane && !self.members.contains_key(name(node)),
            _ if !self.involves_kubelets() && (!is_control_plane || self.stage == Stage::Refresh) => false,
            _ => node["metadata"]["annotations"][REPORT] != self.report(),
        }
    }

    /// Whether `node` is a control plane, by its label or by its own word.
    pub fn is_control_plane(&self, node: &Value) -> bool {
        cluster::nodes::is_control_plane(node) || self.members.contains_key(name(node))
    }

    /// The names of the nodes that the next stage waits for, control planes first.
    pub fn waiting(&self, nodes: &[Value]) -> Vec<String> {
        let (first, mut workers): (Vec<_>, Vec<_>) = nodes.iter().partition(|node| self.is_control_plane(node));
        workers.retain(|node| self.awaits(node, false) && (!self.now || cluster::nodes::is_ready(node)));
        first.into_iter().filter(|node| self.awaits(node, true)).chain(workers).map(|it| name(it).to_owned()).collect()
    }

    /// The names of its keys.
    pub fn names(&self) -> String {
        Vec::from_iter(self.keys.iter().map(|key| key.name())).join(", ")
    }
}

/// The stage, as a line of output.
impl fmt::Display for Rotation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kept, dropped) = if self.aborted { ("old", "new") } else { ("new", "old") };
        match self.stage {
            Stage::Prepare => write!(f, "Preparation: each control plane publishes a key to receive the new keys with"),
            Stage::Trust => write!(f, "Round 1 of 3: trust the new keys"),
            Stage::Sign => write!(f, "Round 2 of 3: sign with the {kept} keys"),
            Stage::Refresh => write!(f, "Round 2 of 3: give kubelets and pods credentials from the {kept} keys"),
            Stage::Distrust => write!(f, "Round 3 of 3: distrust the {dropped} keys"),
            Stage::Done => write!(f, "No rotation is under way"),
        }
    }
}

impl Local {
    /// Where it is.
    pub fn path(cluster: &ClusterConfiguration) -> PathBuf {
        Path::new(&cluster.certificates_dir).join("kubewright-rotation.json")
    }

    /// Reads it, if this cluster has had a rotation.
    pub fn load(cluster: &ClusterConfiguration) -> Result<Option<Self>> {
        state::load_from(&Self::path(cluster))
    }

    /// Writes it.
    pub fn store(&self, cluster: &ClusterConfiguration) -> Result {
        state::store_at(&Self::path(cluster), self)
    }

    /// Makes the cluster hold this node's record. After a restore, the cluster's own may be of another time than its keys.
    pub async fn publish(&self, api: &Api) -> Result {
        let store = async || {
            let Rotation { resource_version, .. } = Rotation::fetch(api).await?;
            Rotation { resource_version, ..self.rotation.clone() }.store(api).await
        };
        while !store().await? {}
        Ok(())
    }
}
