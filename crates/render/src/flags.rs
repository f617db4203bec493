//! A component's command line: its defaults under the user's extra arguments.

use std::collections::BTreeMap;

use config::{Arg, ClusterConfiguration, Release};

/// Default flags.
#[derive(Default)]
pub struct Flags(BTreeMap<&'static str, String>);

impl Flags {
    pub fn set(&mut self, name: &'static str, value: impl ToString) -> &mut Self {
        self.0.insert(name, value.to_string());
        self
    }

    /// The flags in the order of the cluster's kubeadm, which JSON patches rely on. An extra one replaces the default
    /// of its name, and repeats keep their written order.
    pub fn with(mut self, extra: &[Arg], cluster: &ClusterConfiguration) -> Vec<Arg> {
        self.0.retain(|name, _| Arg::last(extra, name).is_none());
        let mut args: Vec<Arg> = self.0.into_iter().map(|(name, value)| Arg::new(name, value)).collect();
        args.extend_from_slice(extra);
        if !Release::appends_extra_args(&cluster.kubernetes_version) {
            args.sort_by(|a, b| a.name.cmp(&b.name));
        }
        args
    }
}

pub fn word(arg: &Arg) -> String {
    format!("--{}={}", arg.name, arg.value)
}
