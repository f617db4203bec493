//! Resolved configuration: defaulted and validated. Each type serialises to kubeadm's v1beta4 form.

mod cluster;
mod extras;
mod fleet;
mod init;
mod join;
mod node;
mod reset;
mod upgrade;

pub use cluster::*;
pub use extras::*;
pub use fleet::*;
pub use init::*;
pub use join::*;
pub use node::*;
pub use reset::*;
use serde::{Deserialize, Serialize};
pub use upgrade::*;

crate::text::words! {
    /// The `apiVersion` in which kubeadm's kinds are written.
    #[derive(Default)]
    ApiVersion {
        #[default]
        V1Beta4 = "kubeadm.k8s.io/v1beta4",
    }
}

/// One extra command-line flag. A name may repeat, and the order is kept.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Arg {
    /// The flag without its dashes.
    pub name: String,
    /// What follows the `=`.
    #[serde(default)]
    pub value: String,
}

impl Arg {
    /// `--name=value`.
    pub fn new(name: impl Into<String>, value: impl Into<String>) -> Self {
        Self { name: name.into(), value: value.into() }
    }

    /// The value of the last flag of this name, which is the one that a component obeys.
    pub fn last<'a>(args: &'a [Arg], name: &str) -> Option<&'a str> {
        args.iter().rfind(|arg| arg.name == name).map(|arg| arg.value.as_str())
    }
}

/// Go's `omitempty`.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
