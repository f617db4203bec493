//! The API server that a node's kubeconfig names.

use host::files;
use node::{Failure, Result, engine::NewFile};
use render::kubeconfig::Kubeconfig;

/// The URL in the kubeconfig at `path`.
pub fn server(path: &str) -> Result<String> {
    Ok(read(path)?.server().to_owned())
}

/// The kubeconfig at `path` as `change` leaves it. Nothing is written.
pub fn edited(path: &str, change: impl FnOnce(&mut Kubeconfig)) -> Result<NewFile> {
    let mut kubeconfig = read(path)?;
    change(&mut kubeconfig);
    Ok(NewFile { path: path.to_owned(), content: kubeconfig.to_yaml(), mode: files::PRIVATE })
}

fn read(path: &str) -> Result<Kubeconfig> {
    Kubeconfig::parse(&files::read(path)?).map_err(|error| Failure::new(format!("{path}: {error}")))
}
