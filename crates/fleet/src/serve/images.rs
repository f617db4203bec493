//! Images in this host's container runtime.

use config::PullPolicy;
use host::{command, cri::Runtime, files};
use node::{Failure, Report, Result, images::Pull};

use super::{connection::upload, runtime::socket};
use crate::protocol::Settings;

pub async fn missing(settings: &Settings, images: Vec<String>) -> Result<Vec<String>> {
    let (runtime, mut missing) = (Runtime::connect(&socket(settings)?).await?, Vec::new());
    for image in images {
        missing.extend((!runtime.has_image(&image).await?).then_some(image));
    }
    Ok(missing)
}

/// CRI cannot import, so this needs containerd's `ctr`.
pub fn import(settings: &Settings, name: &str, report: &dyn Report) -> Result {
    report.say(&format!("importing {name}"));
    let (socket, archive) = (socket(settings)?, upload(name));
    let address = socket.trim_start_matches("unix://");
    command::output(
        "ctr",
        &["--address", address, "--namespace", "k8s.io", "images", "import", &archive.to_string_lossy()],
    )?;
    Ok(files::remove(archive).map(drop)?)
}

pub async fn pull(settings: &Settings, images: &[String], report: &dyn Report) -> Result {
    let runtime = &Runtime::connect(&socket(settings)?).await?;
    report.say("pulling images");
    let pull = Pull { runtime, policy: PullPolicy::IfNotPresent, serial: false, tag: "", report: &node::Silent };
    match &pull.all(images).await[..] {
        [] => Ok(()),
        errors => {
            Err(Failure::new("could not pull every image").lines(errors).line("check imageRepository, or use a bundle"))
        }
    }
}
