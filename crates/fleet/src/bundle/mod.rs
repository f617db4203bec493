//! `fleet bundle`: the programs and images for hosts that have no network.

pub(crate) mod images;

use std::{collections::BTreeSet, path::Path};

use config::Version;
use host::files;
use node::{Failure, Result};
use serde_json::Value;

pub use crate::programs::Arch;
use crate::{
    Console, Spec,
    programs::{self, Programs, RUNTIME},
};

/// What to download besides what the file says.
pub struct Options<'a> {
    /// The directory to fill, in place of the file's `bundle`.
    pub directory: Option<&'a Path>,
    /// The hosts' architectures. With none, this machine's.
    pub architectures: Vec<Arch>,
    /// The version that the cluster has now, for the releases that an upgrade passes through.
    pub from: Option<Version>,
}

/// Fills a bundle. What it has already is kept, so an interrupted run goes on where it stopped.
pub async fn run(spec: &Spec, mut options: Options<'_>, console: &dyn Console) -> Result {
    let bundle = options.directory.map(Path::to_owned).or(Programs::of(spec).bundle);
    let bundle = bundle.ok_or_else(|| Failure::new("name a directory, or write bundle in the Fleet"))?;
    let target = spec.version().ok_or_else(|| Failure::new("a bundle needs the file's kubernetesVersion"))?;
    let (upstream, own) = (Programs { bundle: None }, Programs { bundle: Some(bundle.clone()) });
    let mut versions = BTreeSet::from_iter(options.from.iter().flat_map(|from| own.route(from, &target)));
    versions.insert(target);
    if options.architectures.is_empty() {
        options.architectures.push(Arch::of_machine(std::env::consts::ARCH)?);
    }
    for (version, &arch) in versions.iter().flat_map(|it| options.architectures.iter().map(move |arch| (it, arch))) {
        let directory = programs::directory(&bundle, version, arch);
        console.say(&format!("Filling {}", directory.display()));
        let copy = |from: &Path, to: &str| {
            console.progress("bundle", Some(to));
            Ok::<_, Failure>(files::write(directory.join(to), files::read(from)?, 0o755)?)
        };
        match upstream.kubewright(arch) {
            Ok(binary) => drop(copy(&binary, "bin/kubewright")?),
            Err(_) => console.warn(&format!("warning: add kubewright's {arch} build to {}/bin", directory.display())),
        }
        for name in RUNTIME.into_iter().chain(["kubelet"]) {
            if own.program(name, version, arch).await.is_err() {
                copy(&upstream.program(name, version, arch).await?, &format!("bin/{name}"))?;
            }
        }
        for plugin in upstream.cni_plugins(version, arch).await? {
            copy(&plugin, &format!("cni/{}", plugin.file_name().unwrap_or_default().display()))?;
        }
        let mut wanted = BTreeSet::from_iter(render::images::list(&spec.cluster(None, version)?));
        spec.manifests.iter().for_each(|object| find_images(object, &mut wanted));
        for image in wanted {
            let archive = directory.join("images").join(image.replace(['/', ':', '@'], "_") + ".tar");
            console.progress("bundle", Some(&image));
            if !files::exists(&archive)? {
                let saved = images::save(&image, arch, &archive).await;
                saved.map_err(|why| Failure::new(format!("could not download {image} for {arch}: {why}")))?;
            }
        }
    }
    console.progress("bundle", None);
    Ok(())
}

/// Adds the image of every container in `value`.
fn find_images(value: &Value, found: &mut BTreeSet<String>) {
    for list in ["containers", "initContainers"].iter().filter_map(|key| value[key].as_array()) {
        found.extend(list.iter().filter_map(|container| container["image"].as_str()).map(str::to_owned));
    }
    let fields = value.as_object().into_iter().flat_map(|fields| fields.values());
    fields.chain(value.as_array().into_iter().flatten()).for_each(|inner| find_images(inner, found));
}
