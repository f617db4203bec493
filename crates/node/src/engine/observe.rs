//! What a node has now. Reading it needs no API.

use std::collections::BTreeMap;

use config::yaml;
use render::pods::flags;
use serde_json::Value;

use super::{Credential, Env, Instance, Service, Starts, record::NodeRecord};
use crate::{Failure, Result, manifest};

/// The endings of the flags that name a file which a component reads.
const FILE_FLAGS: [&str; 5] = ["file", "config", "-key", "-certificate", "-authority"];
/// Parts of the flags whose files a component reads again by itself, or for which renewal restarts it.
const RELOADED_FLAGS: [&str; 9] = [
    "kubeconfig",
    "client-ca-file",
    "cert-file",
    "certfile",
    "keyfile",
    "tls-private-key-file",
    "kubelet-client-",
    "proxy-client-",
    "cluster-signing-",
];

/// Flags with such an ending that name an output, or a list.
const NOT_ONE_INPUT: [&str; 2] = ["log-file", "tls-sni-cert-key"];

/// A node at one moment.
pub struct Observed {
    /// Every service, whether or not the node has it.
    pub services: BTreeMap<Service, Found>,
    /// The certificates and kubeconfigs that the node has, by their names.
    pub credentials: BTreeMap<&'static str, Result<Credential>>,
    pub(super) record: NodeRecord,
}

/// One service on a node.
pub struct Found {
    /// Its manifest or configuration, which is null if the file is missing. An unreadable one is an error.
    pub document: Result<Value>,
    /// Whether an interrupted restart has left its annotation in the manifest.
    pub is_stand_in: bool,
    /// Its present run.
    pub instance: Option<Instance>,
    /// The files that it reads.
    pub inputs: Vec<Input>,
}

/// A file that a service reads.
#[derive(Clone)]
pub struct Input {
    /// The flag that names the file.
    pub flag: String,
    /// Its path on the host.
    pub path: String,
    /// Its SHA-256, unless it is missing.
    pub digest: Option<String>,
    /// Whether the file has changed since the service read it, and only a restart makes the service read it again.
    pub is_stale: bool,
}

/// Reads the node. Only a damaged record is an error: the rest is for the plan to judge.
pub async fn observe(env: &impl Env) -> Result<Observed> {
    let (record, mut starts, mut services) =
        (NodeRecord::load(env.files())?, Starts::load(env.files())?, BTreeMap::new());
    for service in Service::ALL {
        services.insert(service, observe_service(env, service, &mut starts).await);
    }
    let read = |leaf: crate::pki::Renewable| Some((leaf.name(), env.credential(leaf).transpose()?));
    Ok(Observed {
        services,
        credentials: Service::ALL.into_iter().flat_map(Service::credentials).filter_map(read).collect(),
        record,
    })
}

impl Observed {
    /// A service's document, which is null if it is missing or unreadable.
    pub fn document(&self, service: Service) -> &Value {
        self.services.get(&service).and_then(|found| found.document.as_ref().ok()).unwrap_or(&Value::Null)
    }
}

/// Records the files that each running service was started with. The caller holds the host lock.
pub async fn record_starts(env: &impl Env) -> Result {
    let mut starts = Starts::load(env.files())?;
    for service in Service::ALL {
        observe_service(env, service, &mut starts).await;
    }
    starts.store(env.files());
    Ok(())
}

async fn observe_service(env: &impl Env, service: Service, starts: &mut Starts) -> Found {
    let (document, instance) = (read_document(env, service), env.instance(service).await);
    let input = |(flag, path): (String, String)| {
        // A directory or a socket has no content to compare.
        let file = env.files().read(&path).ok()?;
        let digest = file.as_ref().map(|file| pki::sha256_hex(&file.content));
        let has_changed = |(file, instance)| starts.has_changed(service.name(), instance, &path, &file, env.now());
        let is_stale = file.zip(instance.as_ref()).is_some_and(has_changed) && is_read_once(&flag);
        Some(Input { flag, path, digest, is_stale })
    };
    let named = match (service, &document) {
        (Service::Kubelet, _) => vec![("config".to_owned(), service.path())],
        (_, pod) => pod.as_ref().map(named_files).unwrap_or_default(),
    };
    Found {
        inputs: named.into_iter().filter_map(input).collect(),
        is_stand_in: document.as_ref().is_ok_and(manifest::is_stand_in),
        document: document.map(manifest::without_stand_in_mark),
        instance,
    }
}

/// The document as it is on disk, with any stand-in's annotation.
pub(super) fn read_document(env: &impl Env, service: Service) -> Result<Value> {
    let path = service.path();
    match (env.files().read(&path)?, service) {
        (Some(file), _) => yaml::from_slice(&file.content).map_err(|error| Failure::new(format!("{path}: {error}"))),
        (None, Service::Pod(component)) => Ok(env.self_hosted(component)?.unwrap_or_default()),
        (None, Service::Kubelet) => Ok(Value::Null),
    }
}

/// Each flag of a pod that names a file on the host, with that file's path.
pub(super) fn named_files(pod: &Value) -> Vec<(String, String)> {
    // An init container may make the files.
    if !pod["spec"]["initContainers"].is_null() {
        return Vec::new();
    }
    let named = |(flag, value): (String, &str)| {
        let is_input = FILE_FLAGS.iter().any(|ending| flag.ends_with(ending)) && !NOT_ONE_INPUT.contains(&&*flag);
        Some((flag, crate::etcd::on_host(pod, value).filter(|_| is_input && value.starts_with('/'))?))
    };
    let mut files: Vec<_> = flags(&pod["spec"]["containers"][0]).filter_map(named).collect();
    files.sort_by(|one, other| (&one.1, is_read_once(&other.0)).cmp(&(&other.1, is_read_once(&one.0))));
    files.dedup_by(|later, first| later.1 == first.1);
    files
}

fn is_read_once(flag: &str) -> bool {
    !RELOADED_FLAGS.iter().any(|part| flag.contains(part)) && flag != "key-file" && flag != "peer-key-file"
}
