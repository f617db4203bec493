//! A fleet's file with all that it names, and the documents that each host gets from it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use base64::prelude::*;
use config::{ClusterConfiguration, Documents, Fleet, FleetHost, HostFacts, Kind, Role, Taint, Version, yaml};
use host::files;
use node::{Failure, Result};
use serde_json::{Value, json};

use crate::{
    marks::Wanted,
    protocol::{Credentials, File, PATCHES_DIR, Settings},
};

/// The description of our bootstrap tokens, by which a later run finds those that were left behind.
pub const TOKEN_DESCRIPTION: &str = "kubewright fleet";
/// Long enough for the last of many hosts to join.
pub const TOKEN_TTL: &str = "30m";
const CLUSTER_KINDS: [Kind; 4] = [Kind::Cluster, Kind::Kubelet, Kind::KubeProxy, Kind::Extras];

/// What the user has asked for. Everything in it has been read and checked.
pub struct Spec {
    pub(crate) fleet: Fleet,
    pub(crate) manifests: Vec<Value>,
    pub(crate) settings: Settings,
    documents: Documents,
    directory: PathBuf,
    files: Vec<(Vec<Role>, File, String)>,
    /// The `nodeRegistration` of every host.
    registration: Value,
}

impl Spec {
    /// Checks `documents`, and reads the files that they name. Relative paths start at `directory`.
    pub fn new(documents: Documents, directory: &Path) -> Result<Self> {
        let (fleet, registration) = (documents.fleet()?, registration(&documents));
        let settings = settings(&documents, &registration);
        let (manifests, files) = Default::default();
        let mut spec = Self { fleet, manifests, settings, documents, directory: directory.into(), files, registration };
        for file in spec.fleet.files.clone() {
            let roles = file.roles.unwrap_or(vec![Role::ControlPlane]);
            spec.add_file(&spec.path(&file.from), file.to, u32::from_str_radix(&file.mode, 8)?, roles)?;
        }
        spec.add_patches()?;
        for name in &spec.fleet.manifests {
            spec.manifests.extend(read_objects(&spec.path(name))?);
        }
        Ok(spec)
    }

    /// Where a path of the file leads on this machine.
    pub(crate) fn path(&self, written: &str) -> PathBuf {
        let in_home = written.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
        in_home.unwrap_or_else(|| self.directory.join(written))
    }

    /// The version that the file asks for.
    pub(crate) fn version(&self) -> Option<Version> {
        self.documents.get(Kind::Cluster, "kubernetesVersion")?.as_str()?.parse().ok()
    }

    pub(crate) fn has_endpoint(&self) -> bool {
        self.documents
            .get(Kind::Cluster, "controlPlaneEndpoint")
            .or(self.documents.get(Kind::Extras, "virtualIP.address"))
            .is_some()
    }

    /// The file's ClusterConfiguration, or else `stored`, or else the default. It is for finding out the images.
    pub(crate) fn cluster(&self, stored: Option<&ClusterConfiguration>, at: &Version) -> Result<ClusterConfiguration> {
        let facts = HostFacts { kubelet_version: Some(at.clone()), ..HostFacts::default() };
        let cluster = match stored {
            _ if self.documents.has(Kind::Cluster) => self.documents.cluster(&facts)?,
            Some(stored) => stored.clone(),
            None => Documents::default().cluster(&facts)?,
        };
        Ok(ClusterConfiguration { kubernetes_version: at.clone(), ..cluster })
    }

    pub(crate) fn files(&self, role: Role) -> Vec<File> {
        self.files.iter().filter(|(roles, ..)| roles.contains(&role)).map(|(_, file, _)| file.clone()).collect()
    }

    pub(crate) fn digests(&self, role: Role) -> BTreeMap<String, String> {
        let own = self.files.iter().filter(|(roles, ..)| roles.contains(&role));
        own.map(|(_, file, digest)| (file.path.clone(), digest.clone())).collect()
    }

    pub(crate) fn marks(&self, host: &FleetHost) -> Wanted {
        let common = || serde_json::from_value::<Vec<Taint>>(self.registration["taints"].clone()).ok();
        Wanted { labels: host.labels.clone(), taints: host.taints.clone().or_else(common) }
    }

    /// Whether images may be pulled ahead of their use.
    pub(crate) fn pulls(&self) -> bool {
        let is_ignored = |check: &String| ["imagepull", "all"].contains(&check.to_lowercase().as_str());
        self.registration["imagePullPolicy"] != "Never" && !self.settings.ignored_checks.iter().any(is_ignored)
    }

    /// Whether Nodes get their addresses from a cloud, or from a flag that this file does not see through.
    pub(crate) fn has_foreign_addresses(&self) -> bool {
        ["cloud-provider", "node-ip"].iter().any(|name| kubelet_flag(&self.registration, name).is_some())
    }

    /// The documents for `reconfigure`, if the file has any. The version is left to `upgrade`.
    pub(crate) fn cluster_documents(&self) -> Option<String> {
        let mut documents = self.documents.clone();
        documents.set(Kind::Cluster, "kubernetesVersion", Value::Null, "");
        let written = Vec::from_iter(CLUSTER_KINDS.into_iter().filter(|kind| self.documents.has(*kind)));
        (!written.is_empty()).then(|| text(&documents, &written))
    }

    pub(crate) fn init_documents(&self, host: &FleetHost, version: &Version) -> String {
        let mut documents = self.for_host(Kind::Init, host);
        documents.set(Kind::Cluster, "kubernetesVersion", version.to_string(), "");
        if documents.get(Kind::Init, "bootstrapTokens").is_none() {
            documents.set(
                Kind::Init,
                "bootstrapTokens",
                json!([{"description": TOKEN_DESCRIPTION, "ttl": TOKEN_TTL}]),
                "",
            );
        }
        text(&documents, &[&[Kind::Init], &CLUSTER_KINDS[..]].concat())
    }

    pub(crate) fn join_documents(&self, host: &FleetHost, credentials: &Credentials) -> String {
        let Credentials { endpoint, token, ca_pins, certificate_key } = credentials;
        let mut documents = self.for_host(Kind::Join, host);
        let discovery = json!({"apiServerEndpoint": endpoint, "token": token, "caCertHashes": ca_pins});
        documents.set(Kind::Join, "discovery", json!({"bootstrapToken": discovery}), "");
        match host.role {
            Role::ControlPlane => documents.set(Kind::Join, "controlPlane.certificateKey", json!(certificate_key), ""),
            Role::Worker => documents.set(Kind::Join, "controlPlane", Value::Null, ""),
        }
        text(&documents, &[Kind::Join])
    }

    fn for_host(&self, kind: Kind, host: &FleetHost) -> Documents {
        let (mut documents, mut registration) = (self.documents.clone(), self.registration.clone());
        let mut set = |path: &str, value: Value| documents.set(kind, path, value, "");
        let written = |kind, path| self.documents.get(kind, path).cloned();
        registration["name"] = json!(host.name);
        registration["taints"] = json!(self.marks(host).taints);
        if let Some(addresses) = &host.node_ip {
            let mut flags = registration["kubeletExtraArgs"].as_array().cloned().unwrap_or_default();
            flags.push(json!({"name": "node-ip", "value": addresses}));
            registration["kubeletExtraArgs"] = flags.into();
        }
        set("nodeRegistration", registration);
        let endpoint = written(Kind::Init, "localAPIEndpoint").or(written(Kind::Join, "controlPlane.localAPIEndpoint"));
        let mut endpoint = endpoint.unwrap_or(json!({}));
        host.node_ips().first().into_iter().for_each(|address| endpoint["advertiseAddress"] = json!(address));
        set(if kind == Kind::Init { "localAPIEndpoint" } else { "controlPlane.localAPIEndpoint" }, endpoint);
        set("patches", json!(self.settings.patches.as_ref().map(|directory| json!({"directory": directory}))));
        set("timeouts", json!(written(kind, "timeouts").or(written(Kind::Init, "timeouts"))));
        // The wait for Ready covers every node's serving certificate at once.
        let mut skipped = written(kind, "skipPhases").and_then(|it| it.as_array().cloned()).unwrap_or_default();
        skipped.push("serving-certificate".into());
        set("skipPhases", skipped.into());
        documents
    }

    fn add_file(&mut self, from: &Path, path: String, mode: u32, roles: Vec<Role>) -> Result {
        if self.files.iter().any(|(others, file, _)| file.path == path && others.iter().any(|it| roles.contains(it))) {
            return Err(Failure::new(format!("two entries of files are for {path} on the same hosts")));
        }
        let content = files::read_limited(from, yaml::MAX_BYTES as u64)?;
        self.files.push((
            roles,
            File { path, mode, base64: BASE64_STANDARD.encode(&content) },
            pki::sha256_hex(content),
        ));
        Ok(())
    }

    /// A relative directory of patches is on this machine, and an absolute one on the hosts.
    fn add_patches(&mut self) -> Result {
        let Some(written) = self.settings.patches.take_if(|directory| !directory.starts_with('/')) else {
            return Ok(());
        };
        let directory = self.path(&written);
        let patches = node::facts::read_patches(&directory.to_string_lossy(), &node::Silent)?;
        for name in patches.files() {
            let everywhere = vec![Role::ControlPlane, Role::Worker];
            self.add_file(&directory.join(name), format!("{PATCHES_DIR}/{name}"), files::PRIVATE, everywhere)?;
            self.settings.patches = Some(PATCHES_DIR.to_owned());
        }
        Ok(())
    }
}

/// The InitConfiguration's, with the JoinConfiguration's laid over it. The ignored checks add up.
fn registration(documents: &Documents) -> Value {
    let (mut all, mut ignored) = (json!({}), Vec::new());
    for written in [Kind::Init, Kind::Join].into_iter().filter_map(|kind| documents.get(kind, "nodeRegistration")) {
        ignored.extend(written["ignorePreflightErrors"].as_array().into_iter().flatten().filter_map(Value::as_str));
        let fields = written.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        fields.for_each(|(key, value)| all[key] = value.clone());
    }
    let ignores_all = ignored.iter().any(|check| check.eq_ignore_ascii_case("all"));
    all["ignorePreflightErrors"] = if ignores_all { json!(["all"]) } else { json!(ignored) };
    all
}

fn settings(documents: &Documents, registration: &Value) -> Settings {
    let written = |kind, path| documents.get(kind, path).and_then(Value::as_str);
    let subnets = ["networking.podSubnet", "networking.serviceSubnet"].map(|path| written(Kind::Cluster, path));
    let driver = kubelet_flag(registration, "cgroup-driver").or(written(Kind::Kubelet, "cgroupDriver"));
    Settings {
        cri_socket: registration["criSocket"].as_str().filter(|it| !it.is_empty()).map(str::to_owned),
        ignored_checks: serde_json::from_value(registration["ignorePreflightErrors"].clone()).unwrap_or_default(),
        patches: written(Kind::Init, "patches.directory").or(written(Kind::Join, "patches.directory")).map(Into::into),
        upgrade: documents.has(Kind::Upgrade).then(|| text(documents, &[Kind::Upgrade])),
        forwards_ipv6: subnets.iter().flatten().any(|subnets| subnets.contains(':')),
        keeps_swap: documents.get(Kind::Kubelet, "failSwapOn").is_some_and(|fails| fails == false)
            || kubelet_flag(registration, "fail-swap-on") == Some("false"),
        uses_cgroupfs: driver == Some("cgroupfs"),
    }
}

fn kubelet_flag<'a>(registration: &'a Value, name: &str) -> Option<&'a str> {
    registration["kubeletExtraArgs"].as_array()?.iter().rfind(|flag| flag["name"] == name)?["value"].as_str()
}

fn text(documents: &Documents, kinds: &[Kind]) -> String {
    Vec::from_iter(kinds.iter().filter_map(|kind| documents.get(*kind, "")).map(yaml::to_string)).join("---\n")
}

fn read_objects(path: &Path) -> Result<Vec<Value>> {
    let unusable = |why: &dyn std::fmt::Display| Failure::new(format!("{}: {why}", path.display()));
    let documents = yaml::from_slice_all(&files::read_limited(path, yaml::MAX_BYTES as u64)?);
    let members = |document: Value| match document["items"].as_array() {
        Some(items) if document["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) => items.clone(),
        _ => vec![document],
    };
    let objects = Vec::from_iter(documents.map_err(|error| unusable(&error))?.into_iter().flat_map(members));
    for (index, object) in objects.iter().enumerate() {
        for field in ["apiVersion", "kind", "metadata/name"] {
            if object.pointer(&format!("/{field}")).and_then(Value::as_str).is_none_or(str::is_empty) {
                return Err(unusable(&format!("object {} has no {}", index + 1, field.replace('/', "."))));
            }
        }
    }
    Ok(objects)
}
