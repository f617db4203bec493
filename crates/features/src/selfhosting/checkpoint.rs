//! Keeping a pod, with the files that the kubelet gave it, so that it can run without an API.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use cluster::{Api, ObjectRef};
use host::{
    cri::{Container, PodSandbox},
    files,
};
use jiff::Timestamp;
use node::{
    Failure, Result,
    manifest::Manifest,
    self_hosted::{Checkpoint, Probation, Record, content},
};
use render::{
    paths::KUBELET_DIR,
    selfhosting::{SECRET_VOLUME, command_line, copied_volumes},
};
use serde_json::Value;

/// Deep enough for any key's path, and stops symlink loops.
const MAX_DEPTH: usize = 16;

/// A pod and its volumes at one moment. They are read from the kubelet's directories, so they are what the pod really has.
pub struct Capture {
    spec: Value,
    volumes: Vec<String>,
    /// By their paths in the directory of copies.
    files: BTreeMap<PathBuf, Vec<u8>>,
}

impl Capture {
    /// Reads the pod and its volumes. The inner error says why this pod can never be a checkpoint.
    pub async fn take(api: &Api, record: &Record, pod: &PodSandbox) -> Result<Result<Self, String>> {
        let address = ObjectRef::system("Pod", &pod.name);
        let found = api.with_timeout(Duration::from_secs(2)).get(&address).await?;
        let lasting =
            |found: &Value| found["metadata"]["uid"] == pod.uid && found["metadata"]["deletionTimestamp"].is_null();
        let spec = found.filter(lasting).ok_or(cluster::Error::Missing(address))?["spec"].take();
        let copied = match copied_volumes(record.component(), &spec) {
            Ok(copied) => copied,
            Err(why) => return Ok(Err(format!("it could not run without an API: {why}"))),
        };
        let mut files = BTreeMap::new();
        for volume in &copied {
            let directory = format!("{KUBELET_DIR}/pods/{}/{}", pod.uid, volume.directory);
            if !files::exists(&directory)? {
                return Err(Failure::new(format!("the volume {:?} is not at {directory}", volume.name)));
            }
            read_tree(Path::new(&directory), Path::new(&volume.name), &mut files)?;
        }
        // The Secret holds the other nodes' keys too.
        let own = record.origin.static_pod(&spec, "", &|_| false);
        let words: String = command_line(record.component(), &own["spec"]).collect();
        files.retain(|path, _| {
            path.strip_prefix(SECRET_VOLUME).ok().is_none_or(|key| words.contains(&*key.to_string_lossy()))
        });
        Ok(Ok(Self { spec, volumes: copied.into_iter().map(|volume| volume.name).collect(), files }))
    }

    /// The pod as a static one, good for asking where it listens.
    pub fn manifest(&self, record: &Record) -> Manifest {
        record.manifest_of(&self.spec, "")
    }

    /// The images that the kubelet would pull only after the gate, when the component is down.
    pub fn images(&self) -> impl Iterator<Item = &str> {
        self.spec["containers"].as_array().into_iter().flatten().filter_map(|container| container["image"].as_str())
    }

    /// Saves this as the checkpoint; `container` is the one that passed the trial. The volume copies are complete
    /// before the record names them, and older copies are deleted only afterwards.
    pub fn keep(&self, record: &mut Record, container: &Container) -> Result {
        if self.is_an_edit(record) {
            let (current, its_own) = (record.checkpoint.clone(), record.probation.take());
            record.probation = Some(Probation::begin(current, its_own, Timestamp::now()));
        }
        let copies = format!("{}/{}", record.copies_dir(), container.id.chars().take(16).collect::<String>());
        for volume in &self.volumes {
            files::make_dir(format!("{copies}/{volume}"), 0o700)?;
        }
        for (path, content) in &self.files {
            files::write(Path::new(&copies).join(path), content, files::PRIVATE)?;
        }
        record.checkpoint = Some(Checkpoint {
            pod: container.pod.name.clone(),
            uid: container.pod.uid.clone(),
            container: container.id.clone(),
            taken: Timestamp::now(),
            spec: self.spec.clone(),
            copies: copies.clone(),
        });
        record.store()?;
        let previous = record.probation.as_ref().and_then(|probation| Some(&*probation.previous.as_ref()?.copies));
        // After an earlier revert, the original may itself mount copies.
        record.remove_copies(|directory| {
            directory == copies || Some(directory) == previous || record.original_text.contains(directory)
        })
    }

    /// Whether this capture differs from the current fallback static pod in more than renewed certificates.
    fn is_an_edit(&self, record: &Record) -> bool {
        let copies = record.checkpoint.as_ref().map_or("", |checkpoint| &checkpoint.copies);
        let mut edited = self.files.iter().filter(|(path, _)| !path.starts_with(SECRET_VOLUME));
        record.manifest_of(&self.spec, copies).pod != record.manifest().pod
            || edited.any(|(path, content)| files::read(Path::new(copies).join(path)).ok().as_ref() != Some(content))
    }
}

/// Whether a pod's volume still holds a file that has since been replaced on the host.
pub fn secret_is_stale(record: &Record, pod: &PodSandbox) -> bool {
    let directory = format!("{KUBELET_DIR}/pods/{}/volumes/kubernetes.io~secret/{SECRET_VOLUME}", pod.uid);
    record.origin.secret_keys().any(|(key, host)| {
        let mounted = content(&format!("{directory}/{key}"));
        Path::new(&directory).exists() && content(host).is_some_and(|content| Some(content) != mounted)
    })
}

fn read_tree(directory: &Path, to: &Path, found: &mut BTreeMap<PathBuf, Vec<u8>>) -> Result {
    for path in files::list(directory)? {
        // Names with two dots are the kubelet's own, and the rest are links into them.
        let Some(name) = path.file_name().filter(|name| !name.as_encoded_bytes().starts_with(b"..")) else { continue };
        if !path.is_dir() {
            found.insert(to.join(name), files::read(&path)?);
        } else if to.components().count() < MAX_DEPTH {
            read_tree(&path, &to.join(name), found)?;
        }
    }
    Ok(())
}
