//! Getting programs and images to the hosts that need them.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use config::Version;
use node::Result;
use render::{images, pods::Component};

use crate::{
    Console,
    bundle::images::names,
    hosts::{Host, Session},
    plan::{Action, Facts, Plan, kubelet_for},
    programs::RUNTIME,
    protocol::{Need, Request},
};

/// Downloads, or finds in the bundle, all that the plan is going to send.
pub async fn check<S: Session>(facts: &Facts<'_, S>, plan: &Plan, console: &dyn Console) -> Result {
    let mut archives = BTreeSet::new();
    console.progress("this machine", Some("getting programs"));
    for (step, index) in plan.steps.iter().flat_map(|step| step.hosts.iter().map(move |index| (step, *index))) {
        let host = &facts.hosts.reached[index];
        match &step.action {
            Action::Prepare => drop(for_preparation(facts, host, &plan.version).await?),
            Action::FetchKubelet(version) => drop(kubelet(facts, host, version).await?),
            Action::Images(versions) => {
                for version in versions {
                    archives.extend(facts.programs.archives(version, host.session.arch())?);
                }
            }
            _ => {}
        }
    }
    console.progress("this machine", None);
    archives.iter().try_for_each(|archive| names(archive).map(drop))
}

pub async fn prepare<S: Session>(facts: &Facts<'_, S>, host: &Host<'_, S>, version: &Version) -> Result {
    for (name, path) in for_preparation(facts, host, version).await? {
        host.upload(&name, &path).await?;
    }
    host.ask(Request::Prepare {
        settings: facts.spec.settings.clone(),
        // A node's files change in `reconfigure`, which can put them back.
        files: if host.member().is_none() { facts.spec.files(host.spec.role) } else { Vec::new() },
        kubelet: kubelet_for(host, version).cloned(),
        pause: images::pause(&facts.spec.cluster(facts.cluster.map(|it| &it.configuration), version)?),
    })
    .await
}

pub async fn fetch_kubelet<S: Session>(facts: &Facts<'_, S>, host: &Host<'_, S>, version: &Version) -> Result {
    match kubelet(facts, host, version).await? {
        Some(path) => host.upload("kubelet", &path).await,
        None => host.ask(Request::FetchKubelet { version: version.clone() }).await,
    }
}

/// Imports the bundle's archives that have an image which the host lacks, and pulls what is still missing.
pub async fn get_images<S: Session>(facts: &Facts<'_, S>, host: &Host<'_, S>, version: &Version) -> Result {
    let settings = || facts.spec.settings.clone();
    let is_useful = |image: &String| {
        host.spec.is_control_plane() || !Component::ALL.iter().any(|it| image.contains(&format!("/{}:", it.name())))
    };
    for archive in facts.programs.archives(version, host.session.arch())? {
        let images = names(&archive)?.into_iter().filter(is_useful).collect();
        if !host.get::<Vec<String>>(Request::MissingImages { settings: settings(), images }).await?.is_empty() {
            host.upload(&file_name(&archive), &archive).await?;
            host.ask(Request::ImportImages { settings: settings(), name: file_name(&archive) }).await?;
        }
    }
    // A new worker's kubelet pulls for itself, with credentials that only it may have.
    if facts.spec.pulls() && (host.spec.is_control_plane() || host.member().is_some()) {
        let cluster = facts.spec.cluster(facts.cluster.map(|it| &it.configuration), version)?;
        // The runtime has a pause image of its own choice.
        let images = images::list(&cluster).into_iter().filter(|it| is_useful(it) && *it != images::pause(&cluster));
        host.ask(Request::PullImages { settings: settings(), images: images.collect() }).await?;
    }
    Ok(())
}

/// The kubelet to send, unless the host's package manager has to get it.
async fn kubelet<S: Session>(facts: &Facts<'_, S>, host: &Host<'_, S>, version: &Version) -> Result<Option<PathBuf>> {
    if host.state.kubelet_is_packaged {
        return Ok(None);
    }
    facts.programs.program("kubelet", version, host.session.arch()).await.map(Some)
}

/// Each file to upload, with the name under which the host expects it.
async fn for_preparation<S: Session>(
    facts: &Facts<'_, S>,
    host: &Host<'_, S>,
    version: &Version,
) -> Result<Vec<(String, PathBuf)>> {
    let (programs, arch, mut files) = (facts.programs, host.session.arch(), Vec::new());
    if let Some(version) = kubelet_for(host, version) {
        files.extend(kubelet(facts, host, version).await?.map(|path| ("kubelet".to_owned(), path)));
    }
    for name in RUNTIME.into_iter().filter(|_| host.state.needs.contains(&Need::Containerd)) {
        files.push((name.to_owned(), programs.program(name, version, arch).await?));
    }
    if host.state.needs.contains(&Need::CniPlugins) {
        let plugins = programs.cni_plugins(version, arch).await?.into_iter();
        files.extend(plugins.map(|path| (format!("cni/{}", file_name(&path)), path)));
    }
    Ok(files)
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
