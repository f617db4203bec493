//! Reading and changing a kubeconfig on this host.

use std::path::Path;

use host::files;
use render::kubeconfig::{Kubeconfig, Source};

use crate::{Failure, Result};

/// The kubeconfig at `path`.
pub fn read(path: &str) -> Result<Kubeconfig> {
    Kubeconfig::parse(&files::read(path)?).map_err(|error| Failure::new(format!("{path}: {error}")))
}

/// The kubeconfig at `path`, and the CA that it names.
pub fn read_with_ca(path: &str) -> Result<(Kubeconfig, Vec<u8>)> {
    let kubeconfig = read(path)?;
    let ca = kubeconfig.ca().ok_or_else(|| Failure::new(format!("{path} names no CA certificate")))?;
    Ok((kubeconfig, read_source(path, ca)?))
}

/// The bytes that the kubeconfig at `path` holds or points to. A relative path starts at its directory.
pub fn read_source(path: impl AsRef<Path>, source: Source) -> host::Result<Vec<u8>> {
    match source {
        Source::Data(bytes) => Ok(bytes),
        Source::Path(file) => files::read_limited(path.as_ref().with_file_name("").join(file), 4 << 20),
    }
}

/// The URL in the kubeconfig at `path`.
pub fn server(path: &str) -> Result<String> {
    Ok(read(path)?.server().to_owned())
}

/// Writes the kubeconfig at `path` if `change` alters it. A running component reads it only when it next starts.
pub fn edit(path: &str, change: impl FnOnce(&mut Kubeconfig) -> render::Result<()>) -> Result<files::Changed> {
    let before = read(path)?;
    let mut after = before.clone();
    change(&mut after).map_err(|error| Failure::new(format!("{path}: {error}")))?;
    if after.as_value() == before.as_value() {
        return Ok(files::Changed::No);
    }
    Ok(files::write(path, after.to_yaml(), files::PRIVATE)?)
}
