//! Putting programs in their places, kubewright itself among them.

use std::path::{Path, PathBuf};

use host::{
    command,
    files::{self, Pending},
    systemd,
};
use node::{Failure, Result};

use super::{connection::upload, packages::Package};

const OWN_BINARY: &str = "/proc/self/exe";

/// Where kubewright is, or is to be.
pub fn kubewright_path() -> PathBuf {
    command::find("kubewright").unwrap_or("/usr/local/bin/kubewright".into())
}

/// Whether the host has to get this build. Fails if it has one that must stay and is of another release.
pub fn needs_kubewright() -> Result<bool> {
    let (path, own) = (kubewright_path(), env!("CARGO_PKG_VERSION").parse::<config::Version>()?);
    let Ok(installed) = path.metadata() else { return Ok(true) };
    if installed.len() == Path::new(OWN_BINARY).metadata()?.len() && same_content(&path)? {
        return Ok(false);
    }
    let printed = command::output(&path.to_string_lossy(), &["version", "-o", "json"]).unwrap_or_default();
    let printed: serde_json::Value = serde_json::from_str(&printed).unwrap_or_default();
    match printed["kubewrightVersion"].as_str().and_then(|text| text.parse::<config::Version>().ok()) {
        Some(theirs) if theirs > own => {
            Err(Failure::new(format!("it has kubewright {theirs}, and this is {own}"))
                .line("use that release here too"))
        }
        theirs if Package::owning(&path).is_some() => (theirs == Some(own.clone())).then_some(false).ok_or_else(|| {
            Failure::new(format!("a package owns {}, which is not {own}", path.display())).line("upgrade that package")
        }),
        _ => Ok(true),
    }
}

/// Installs this build, and has the agent and the balancer run it.
pub fn kubewright() -> Result {
    replace(Path::new(OWN_BINARY), &kubewright_path())?;
    for unit in [features::agent::UNIT, features::balancer::UNIT] {
        if systemd::state(unit.name)?.is_active() {
            systemd::restart(unit.name)?;
        }
    }
    Ok(())
}

/// Installs the upload of this name.
pub fn uploaded(name: &str, to: &Path) -> Result {
    replace(&upload(name), to)
}

/// Puts a copy of a program at `to`, all at once. A symlink there is replaced: its target may be one version's own.
fn replace(from: &Path, to: &Path) -> Result {
    let next = to.with_file_name(".kubewright-next");
    let mut copy = Pending::create(&next, 0o755)?;
    copy.append(&files::read(from)?)?;
    copy.commit()?;
    files::rename(next, to)?;
    // SELinux lets systemd start a kubelet or a runtime only if it has its own label.
    if command::find("restorecon").is_some() {
        command::output("restorecon", &[&to.to_string_lossy()])?;
    }
    Ok(())
}

fn same_content(path: &Path) -> Result<bool> {
    use std::io::BufRead;
    let open = |path| std::fs::File::open(path).map(|file| std::io::BufReader::with_capacity(1 << 18, file));
    let (mut one, mut other) = (open(path)?, open(Path::new(OWN_BINARY))?);
    loop {
        let (left, right) = (one.fill_buf()?, other.fill_buf()?);
        let length = left.len().min(right.len());
        if length == 0 || left[..length] != right[..length] {
            return Ok(left.is_empty() && right.is_empty());
        }
        one.consume(length);
        other.consume(length);
    }
}
