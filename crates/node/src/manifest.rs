//! A component's static pod manifest.

use jiff::Timestamp;
use render::pods::Component;
use serde_json::{Value, json};

/// The annotation that makes a manifest differ from the running pod's, so that the kubelet ends that pod.
pub(crate) const STAND_IN: &str = "kubewright.dev/restarted-at";

/// A component's manifest as it lies on disk, whoever wrote it.
#[derive(Clone)]
pub struct Manifest {
    /// Whose it is.
    pub component: Component,
    /// The Pod.
    pub pod: Value,
    /// When it last changed.
    pub written: Timestamp,
}

impl Manifest {
    /// A pod that was not read from a file.
    pub fn of(component: Component, pod: &Value) -> Self {
        Self { component, pod: pod.clone(), written: Timestamp::default() }
    }

    /// The last value of `--name` on the component's command line.
    pub fn flag(&self, name: &str) -> Option<&str> {
        render::pods::last_flag(render::pods::words(&self.pod["spec"]["containers"][0]), name)
    }

    /// Every value of `--name`, for a flag that may be repeated.
    pub fn values(&self, name: &str) -> Vec<&str> {
        let flags = render::pods::flags(&self.pod["spec"]["containers"][0]);
        flags.filter(|(flag, _)| flag == name).map(|(_, value)| value).collect()
    }

    /// The names and peer URLs that an etcd member was told of when it joined. The first member was told of none.
    pub fn joined_members(&self) -> Vec<(String, String)> {
        let members = self.flag("initial-cluster").filter(|_| self.flag("initial-cluster-state") == Some("existing"));
        let members = members.unwrap_or_default().split(',').filter_map(|member| member.split_once('='));
        members.map(|(name, url)| (name.to_owned(), url.to_owned())).collect()
    }

    /// The component's image.
    pub fn image(&self) -> &str {
        self.pod["spec"]["containers"][0]["image"].as_str().unwrap_or_default()
    }

    /// The host's path behind the volume called `name`.
    pub fn host_path(&self, name: &str) -> Option<&str> {
        self.pod["spec"]["volumes"].as_array()?.iter().find(|volume| volume["name"] == name)?["hostPath"]["path"]
            .as_str()
    }
}

/// The manifest without the [`STAND_IN`] annotation.
pub(crate) fn without_stand_in_mark(mut pod: Value) -> Value {
    if is_stand_in(&pod) {
        let others = pod["metadata"]["annotations"].as_object().is_some_and(|all| all.len() > 1);
        let annotations = if others { json!({STAND_IN: null}) } else { Value::Null };
        json_patch::merge(&mut pod, &json!({"metadata": {"annotations": annotations}}));
    }
    pod
}

pub(crate) fn is_stand_in(pod: &Value) -> bool {
    !pod["metadata"]["annotations"][STAND_IN].is_null()
}
