//! The files of a `--patches` directory, named `target[suffix][+type].json` or `.yaml`.

mod check;
mod operations;
pub(crate) mod strategic;
pub(crate) mod tidy;

use std::fmt;

use config::yaml;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Error, Result, component::Component};

/// The patches of one node, in the order in which they apply.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Patches(Vec<Patch>);

/// One document of a patch file.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Patch {
    /// The file that it came from.
    pub file: String,
    /// What it changes.
    pub target: Target,
    /// How it is applied.
    #[serde(rename = "type")]
    pub kind: Kind,
    document: Value,
}

/// What a patch can change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Target {
    /// A static pod.
    Pod(Component),
    /// This node's `config.yaml`.
    KubeletConfiguration,
    /// The Deployment of CoreDNS.
    CoreDnsDeployment,
    /// The DaemonSet of kube-proxy, in the releases that patch it.
    KubeProxyDaemonSet,
}

/// How a patch is applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    /// Kubernetes' strategic merge patch, the default.
    Strategic,
    /// RFC 7386.
    Merge,
    /// RFC 6902.
    Json,
}

/// A file that is no patch. The caller tells the user, since it may be a misspelt one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ignored {
    /// The file's name.
    pub file: String,
    /// Why it is none.
    pub reason: String,
}

impl Patches {
    /// Reads a directory's files, given in any order by their paths inside it. kubeadm takes those of subdirectories too.
    pub fn parse(files: impl IntoIterator<Item = (String, Vec<u8>)>) -> Result<(Self, Vec<Ignored>)> {
        let mut files = Vec::from_iter(files);
        files.sort_by(|(a, _), (b, _)| file_order(a, b));
        let (mut patches, mut ignored) = (Vec::new(), Vec::new());
        for (file, bytes) in files {
            let refuse = |reason: String| Error::Patch { file: file.clone(), reason };
            let name = file.rsplit('/').next().unwrap_or_default();
            let (target, kind) = match target_of(name) {
                Ok(target) => (target, kind_of(name).map_err(refuse)?),
                Err(reason) => {
                    ignored.push(Ignored { file, reason });
                    continue;
                }
            };
            let documents = yaml::from_slice_all(&bytes).map_err(|error| refuse(error.to_string()))?;
            if documents.is_empty() {
                ignored.push(Ignored { file: file.clone(), reason: "it is empty".into() });
            }
            for document in documents {
                kind.check(&document).map_err(refuse)?;
                patches.push(Patch { file: file.clone(), target, kind, document });
            }
        }
        Ok((Self(patches), ignored))
    }

    /// Whether [`Self::parse`] looks at the content of a file of this name. Others need not be opened.
    pub fn reads(file: &str) -> bool {
        target_of(file.rsplit('/').next().unwrap_or_default()).is_ok()
    }

    /// The names of the files that hold a patch.
    pub fn files(&self) -> std::collections::BTreeSet<&str> {
        self.0.iter().map(|patch| patch.file.as_str()).collect()
    }

    /// The patches of one target, in order.
    pub fn of(&self, target: Target) -> impl Iterator<Item = &Patch> {
        self.0.iter().filter(move |patch| patch.target == target)
    }

    /// These patches, but with those of `new` for each target that `is_replaced` accepts.
    pub fn replaced_by(&self, new: &Self, is_replaced: impl Fn(Target) -> bool) -> Self {
        let kept = self.0.iter().filter(|patch| !is_replaced(patch.target));
        let mut patches = Vec::from_iter(kept.chain(new.0.iter().filter(|patch| is_replaced(patch.target))).cloned());
        patches.sort_by(|a, b| file_order(&a.file, &b.file));
        Self(patches)
    }

    /// `document` after the patches of `target`. Fields that we do not know are kept.
    pub fn apply(&self, target: Target, mut document: Value) -> Result<Value> {
        let (mut result, mut fault) = (None, None);
        for patch in self.of(target) {
            patch.apply(&mut document).map_err(|reason| Error::Patch { file: patch.file.clone(), reason })?;
            let mut tidied = document.clone();
            // kubeadm writes the kubelet's document as the patches leave it.
            if target != Target::KubeletConfiguration {
                tidy::tidy(&mut tidied);
            }
            // A later patch may repair what an earlier one broke. If none does, the earlier one is to blame.
            fault = match (check::readable(target, &tidied), fault) {
                (Ok(()), _) => None,
                (Err(reason), Some((file, earlier))) if earlier == reason => Some((file, reason)),
                (Err(reason), _) => Some((patch.file.clone(), reason)),
            };
            result = Some(tidied);
        }
        fault.map_or(Ok(result.unwrap_or(document)), |(file, reason)| Err(Error::Patch { file, reason }))
    }
}

impl Patch {
    fn apply(&self, document: &mut Value) -> std::result::Result<(), String> {
        match self.kind {
            Kind::Strategic => strategic::merge(document, &self.document)?,
            Kind::Merge => json_patch::merge(document, &self.document),
            Kind::Json => operations::apply(document, &self.document)?,
        }
        if document.is_object() { Ok(()) } else { Err(format!("it leaves nothing of {}", self.target.name())) }
    }
}

impl fmt::Debug for Patch {
    /// Leaves out the document, which may set a password in a pod's environment.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Patch").field("file", &self.file).finish_non_exhaustive()
    }
}

impl Target {
    /// Every target.
    pub const ALL: [Self; 7] = [
        Self::Pod(Component::Etcd),
        Self::Pod(Component::ApiServer),
        Self::Pod(Component::ControllerManager),
        Self::Pod(Component::Scheduler),
        Self::KubeletConfiguration,
        Self::CoreDnsDeployment,
        Self::KubeProxyDaemonSet,
    ];

    /// How its patch files' names begin.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pod(component) => component.name(),
            Self::KubeletConfiguration => "kubeletconfiguration",
            Self::CoreDnsDeployment => "corednsdeployment",
            Self::KubeProxyDaemonSet => "kubeproxydaemonset",
        }
    }
}

impl Kind {
    /// The name that kubeadm's output has for it.
    pub fn media_type(self) -> &'static str {
        match self {
            Self::Strategic => "application/strategic-merge-patch+json",
            Self::Merge => "application/merge-patch+json",
            Self::Json => "application/json-patch+json",
        }
    }

    fn check(self, document: &Value) -> std::result::Result<(), String> {
        match self {
            Self::Json => operations::parse(document).map(drop),
            _ if document.is_object() => Ok(()),
            _ => Err("this type of patch is a mapping; a list of operations needs +json in the file's name".into()),
        }
    }
}

/// The order in which kubeadm walks a directory.
fn file_order(a: &str, b: &str) -> std::cmp::Ordering {
    a.split('/').cmp(b.split('/'))
}

fn target_of(name: &str) -> std::result::Result<Target, String> {
    if !name.ends_with(".json") && !name.ends_with(".yaml") {
        return Err("the file extension must be one of [json yaml]".into());
    }
    let target = Target::ALL.into_iter().find(|target| name.starts_with(target.name()));
    target.ok_or_else(|| format!("unknown target, must be one of [{}]", Target::ALL.map(Target::name).join(" ")))
}

fn kind_of(name: &str) -> std::result::Result<Kind, String> {
    let stem = name.split('.').next().unwrap_or_default();
    let Some((_, written)) = stem.split_once('+') else { return Ok(Kind::Strategic) };
    let kinds = [("json", Kind::Json), ("merge", Kind::Merge), ("strategic", Kind::Strategic)];
    let kind = kinds.into_iter().find_map(|(word, kind)| written.starts_with(word).then_some(kind));
    kind.ok_or_else(|| "unknown or missing patch type after '+', must be one of [json merge strategic]".into())
}
