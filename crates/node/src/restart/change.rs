//! Replacing several components, all or none. A record on disk holds the way back, so that it outlives a kill.

use std::{collections::BTreeMap, os::unix::fs::PermissionsExt, path::PathBuf};

use config::yaml;
use host::{cri::Runtime, files, systemd};
use render::pods::Component;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Restarter, present, running, swap::without_mark};
use crate::{
    Failure, Result,
    etcd::{LocalEtcdMember, versions},
    kubelet,
    manifest::Manifest,
    pods, state,
    watch::{Blame, Watch},
};

const RECORD: &str = "change.json";

/// What is to happen to one component.
pub struct Step<'a> {
    /// Which.
    pub component: Component,
    /// Its next manifest. With none it keeps running, and only its files change.
    pub manifest: Option<String>,
    /// The certificates, keys and kubeconfigs that `prepare` may change.
    pub files: Vec<PathBuf>,
    /// Changes them, while the component is stopped.
    pub prepare: &'a dyn Fn() -> Result,
}

/// What a node had before a change that is not finished.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    /// By this, and by the manifests, the record is known to be about the node as it is now.
    ca_pins: Vec<String>,
    manifests: BTreeMap<Component, Versions>,
    files: BTreeMap<PathBuf, Saved>,
    /// Whether etcd has been ready with a new manifest.
    etcd_came_up: bool,
}

#[derive(Serialize, Deserialize)]
struct Versions {
    original: String,
    written: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Saved {
    mode: u32,
    content: String,
}

impl Restarter<'_> {
    /// Takes `steps` in order, each once the one before is ready. If one fails, all that was changed is put back,
    /// including what a run that was killed had changed.
    pub async fn change(&self, steps: &[Step<'_>], blame: Blame<'_>) -> Result {
        if !steps.is_empty() && kubelet::is_managed()? && !systemd::state(kubelet::UNIT)?.is_active() {
            return Err(Failure::new("the kubelet is not running, so no component would start again")
                .line("run 'systemctl start kubelet'"));
        }
        let mut record = Record::load()?.map_or_else(Record::new, Ok)?;
        if let Err(failure) = self.take(steps, &mut record, blame).await {
            return Err(match self.undo(&record).await {
                Ok(lines) => failure.lines(lines),
                Err(again) => failure.line(format!("putting the old manifests back has not helped: {again}")),
            });
        }
        state::remove(RECORD)
    }

    /// After a change was killed, makes sure that the components work: as it left them, or else as they were before.
    /// Says whether there was such a change.
    pub async fn settle(&self) -> Result<bool> {
        let Some(mut record) = Record::load()? else { return Ok(false) };
        self.report.say("[restart] An earlier run was interrupted: checking the components that it changed");
        for component in record.manifests.keys().copied().collect::<Vec<_>>() {
            if let Err(failure) = self.revive(component).await {
                let lines = self.undo(&record).await.map_err(|again| failure.clone().line(again))?;
                self.report.warn(&format!("[restart] {}", failure.lines(lines)));
                break;
            }
            record.note_ready(component)?;
        }
        Ok(true)
    }

    async fn take(&self, steps: &[Step<'_>], record: &mut Record, blame: Blame<'_>) -> Result {
        let restarted = |component| steps.iter().find(|step| step.component == component && step.manifest.is_some());
        for step in steps {
            if let (Some(manifest), None) = (&step.manifest, Manifest::read(step.component).ok().flatten()) {
                // Its manifest is missing or damaged, so there is nothing to go back to.
                (step.prepare)()?;
                files::write(step.component.manifest_path(), manifest, files::PRIVATE)?;
                self.until_ready(step.component, blame).await?;
                continue;
            }
            record.keep(step)?;
            let Some(manifest) = &step.manifest else {
                (step.prepare)()?;
                continue;
            };
            if let (Component::Etcd, Some(server)) = (step.component, restarted(Component::ApiServer)) {
                record.keep(server)?;
                self.make_way_for_etcd().await?;
            }
            self.swap(step.component, manifest, step.prepare, blame).await?;
            record.note_ready(step.component)?;
        }
        Ok(())
    }

    /// Without its etcd, an API server keeps every client waiting instead of refusing it. One of them is the kubelet,
    /// which asks for a mirror pod before it starts the new etcd.
    async fn make_way_for_etcd(&self) -> Result {
        self.vacate(Component::ApiServer).await.map(drop)
    }

    /// The kubelet may be minutes from its next try, or may never end the old pod. Then the component gets a new start.
    async fn revive(&self, component: Component) -> Result {
        let mut watch = Watch::begin(self.node, &[component], &|_, _| None).await?;
        watch.look().await?;
        let (runtime, name) =
            (Runtime::connect(&self.node.cri_socket).await?, component.pod_name(&self.node.registered_name()));
        let is_stuck = running(&runtime, self.node, component).await?.is_none()
            && runtime.pod_sandboxes().await?.iter().any(|pod| pod.ready && pod.name == name);
        if !watch.any_backing_off() && !is_stuck {
            return self.until_ready(component, &|_, _| None).await;
        }
        self.swap(component, &yaml::to_string(&present(component)?.pod), &|| Ok(()), &|_, _| None).await
    }

    /// Puts everything back, and says what was. etcd's data is never touched.
    async fn undo(&self, record: &Record) -> Result<Vec<String>> {
        self.report.warn("[restart] Rolling back");
        for (path, Saved { mode, content }) in &record.files {
            files::write(path, content, *mode)?;
        }
        let mut lines = Vec::new();
        let mut back: Vec<_> = record.manifests.iter().map(|(component, it)| (*component, &it.original)).collect();
        if record.etcd_must_stay().await? {
            back.retain(|(component, _)| *component != Component::Etcd);
            lines.push("etcd keeps its new image, as its data may be of the new version by now".to_owned());
        }
        if let [(Component::Etcd, _), (Component::ApiServer, _), ..] = back.as_slice() {
            self.make_way_for_etcd().await?;
        }
        for (index, (component, original)) in back.iter().enumerate() {
            if let Err(failure) = self.swap(*component, original, &|| Ok(()), &|_, _| None).await {
                for (later, original) in back.iter().skip(index) {
                    files::write(later.manifest_path(), original, files::PRIVATE)?;
                }
                return Err(failure);
            }
            lines.push(format!("{} was put back, and {component} is ready again", component.manifest_path()));
        }
        lines.extend((!record.files.is_empty()).then(|| "the certificates and kubeconfigs were put back".to_owned()));
        state::remove(RECORD)?;
        Ok(lines)
    }
}

/// Removes the record of an unfinished change, which holds keys.
pub fn forget_change() -> Result {
    state::remove(RECORD)
}

impl Record {
    fn new() -> Result<Self> {
        let server = Manifest::read(Component::ApiServer)?;
        let file = server.as_ref().and_then(|server| server.flag("client-ca-file"));
        let pins = file.map(crate::facts::ca_pins).transpose()?.unwrap_or_default();
        Ok(Self { ca_pins: pins.iter().map(ToString::to_string).collect(), ..Self::default() })
    }

    /// There is none once someone else has changed a manifest, or has made another cluster here.
    fn load() -> Result<Option<Self>> {
        let Some(record) = state::load::<Self>(RECORD)? else { return Ok(None) };
        let mut current = Self::new()?.ca_pins == record.ca_pins;
        for (component, Versions { original, written }) in &record.manifests {
            let found = Manifest::read(*component).ok().flatten().map(|manifest| without_mark(manifest.pod));
            current &= written.iter().chain([original]).any(|text| Some(parse(text)) == found);
        }
        Ok(current.then_some(record))
    }

    /// Records what a step is about to change, unless an earlier state of it is recorded.
    fn keep(&mut self, step: &Step) -> Result {
        if let Some(next) = &step.manifest {
            let text = String::from_utf8(files::read(step.component.manifest_path())?)?;
            let pod = present(step.component)?.pod;
            let original = if parse(&text) == pod { text } else { yaml::to_string(&without_mark(pod)) };
            let versions = self.manifests.entry(step.component).or_insert(Versions { original, written: Vec::new() });
            versions.written.push(next.clone());
        }
        for path in &step.files {
            if let (false, Some(content)) = (self.files.contains_key(path), files::read_optional(path)?) {
                let mode = path.metadata().map_or(files::PRIVATE, |found| found.permissions().mode() & 0o7777);
                let not_text = |_| Failure::new(format!("{} is not text", path.display()));
                self.files.insert(path.clone(), Saved { mode, content: String::from_utf8(content).map_err(not_text)? });
            }
        }
        state::store(RECORD, self)
    }

    fn note_ready(&mut self, component: Component) -> Result {
        if let (Component::Etcd, Some(etcd)) = (component, self.manifests.get(&component)) {
            self.etcd_came_up = present(component)?.image() != pods::image(&parse(&etcd.original));
            state::store(RECORD, self)?;
        }
        Ok(())
    }

    /// etcd cannot go back to an earlier minor version once all members have run the next.
    async fn etcd_must_stay(&self) -> Result<bool> {
        let Some(etcd) = self.manifests.get(&Component::Etcd) else { return Ok(false) };
        let (before, now) = (parse(&etcd.original), present(Component::Etcd)?);
        let (old, new) = (pods::image(&before), now.image());
        let announced = if old == new { None } else { versions::of_cluster(&LocalEtcdMember::of(&now)).await };
        Ok(versions::must_stay(old, new, self.etcd_came_up, announced.as_ref()))
    }
}

fn parse(manifest: &str) -> Value {
    without_mark(yaml::from_slice(manifest.as_bytes()).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    #[test]
    fn frozen_record() {
        let sample = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/format-1/change.json");
        let mut read = serde_json::json!(crate::state::load_from::<super::Record>(&sample).unwrap());
        read["formatVersion"] = 1.into();
        assert_eq!(read, serde_json::from_slice::<serde_json::Value>(&std::fs::read(sample).unwrap()).unwrap());
    }
}
