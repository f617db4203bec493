//! Image archives: making one from a registry, and reading the names in one.

use std::{fs::File, path::Path, time::Duration};

use features::snapshot::tarball::Tarball;
use futures::TryStreamExt;
use host::files::PUBLIC;
use node::{Failure, Result};
use oci_client::{
    Client, Reference,
    client::{ClientConfig, ClientProtocol},
    errors::OciDistributionError,
    manifest::{IMAGE_MANIFEST_MEDIA_TYPE, ImageIndexEntry, OCI_IMAGE_MEDIA_TYPE},
    secrets::RegistryAuth,
};
use serde_json::{Value, json};

use crate::programs::Arch;

const NAME_ANNOTATION: &str = "io.containerd.image.name";

/// Writes one platform of a public image as an OCI archive.
pub async fn save(image: &str, arch: Arch, path: &Path) -> Result {
    let (reference, auth) = (image.parse::<Reference>()?, RegistryAuth::Anonymous);
    let for_arch = move |entries: &[ImageIndexEntry]| {
        let fits = |entry: &&ImageIndexEntry| {
            let platform = json!(entry.platform);
            platform["os"] == "linux" && platform["architecture"] == arch.to_string()
        };
        entries.iter().find(fits).map(|entry| entry.digest.clone())
    };
    // As for containerd, only a registry on loopback goes without TLS.
    let is_local = matches!(reference.registry().split(':').next(), Some("localhost" | "127.0.0.1"));
    let client = Client::try_from(ClientConfig {
        protocol: if is_local { ClientProtocol::Http } else { ClientProtocol::Https },
        platform_resolver: Some(Box::new(for_arch)),
        read_timeout: Some(Duration::from_secs(60)),
        ..ClientConfig::default()
    })?;
    let cause = |error: OciDistributionError| Failure::new(cluster::root_cause(&error));
    let (manifest, digest) = client.pull_image_manifest(&reference, &auth).await.map_err(cause)?;
    let (exact, types) = (reference.clone_with_digest(digest), [OCI_IMAGE_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE]);
    let (text, digest) = client.pull_manifest_raw(&exact, &auth, &types).await.map_err(cause)?;

    // The kubelet asks for an image with a digest by that alone.
    let repository = format!("{}/{}", reference.registry(), reference.repository());
    let name = reference.digest().map_or(reference.whole(), |digest| format!("{repository}@{digest}"));
    let media_type = manifest.media_type.as_deref().unwrap_or(OCI_IMAGE_MEDIA_TYPE);
    let entry =
        json!({"mediaType": media_type, "digest": digest, "size": text.len(), "annotations": {NAME_ANNOTATION: name}});
    let (mut archive, blob) = (Tarball::create(path)?, |digest: &str| format!("blobs/{}", digest.replace(':', "/")));
    archive.add("oci-layout", PUBLIC, br#"{"imageLayoutVersion":"1.0.0"}"#)?;
    archive.add("index.json", PUBLIC, json!({"schemaVersion": 2, "manifests": [entry]}).to_string().as_bytes())?;
    archive.add(&blob(&digest), PUBLIC, &text)?;
    for part in [&manifest.config].into_iter().chain(&manifest.layers) {
        // The stream fails at its end unless it matches the digest.
        let mut pieces = client.pull_blob_stream(&reference, part).await.map_err(cause)?;
        let output = archive.begin(&blob(&part.digest), PUBLIC, part.size.try_into()?)?;
        while let Some(piece) = pieces.try_next().await? {
            output.append(&piece)?;
        }
    }
    archive.commit()
}

/// The names of the images in an OCI archive, or in one from `docker save`.
pub fn names(path: &Path) -> Result<Vec<String>> {
    let read = || {
        let (mut archive, mut names) = (tar::Archive::new(File::open(path)?), Vec::new());
        for entry in archive.entries_with_seek()? {
            let entry = entry?;
            let file = entry.path()?.into_owned();
            if file.ends_with("index.json") || file.ends_with("manifest.json") {
                let listing: Value = serde_json::from_reader(std::io::BufReader::new(entry))?;
                for image in listing.get("manifests").unwrap_or(&listing).as_array().into_iter().flatten() {
                    let tags = image["RepoTags"].as_array().into_iter().flatten();
                    let all = tags.chain([&image["annotations"][NAME_ANNOTATION]]);
                    names.extend(all.filter_map(Value::as_str).map(str::to_owned));
                }
            }
        }
        Ok::<_, std::io::Error>(names)
    };
    match read() {
        Ok(names) if !names.is_empty() => Ok(names),
        Ok(_) => Err(Failure::new(format!("{} names no image", path.display())).line("save the image by its tag")),
        Err(_) => Err(Failure::new(format!("{} cannot be read as an uncompressed image archive", path.display()))),
    }
}
