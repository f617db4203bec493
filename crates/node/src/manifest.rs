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

    /// The last value of `--name`. etcd also takes each flag from a variable, such as `ETCD_DATA_DIR`.
    pub fn flag(&self, name: &str) -> Option<&str> {
        self.on_command_line(name).or_else(|| self.etcd_variable(name))
    }

    /// Every value of `--name`, for a flag that may be repeated.
    pub fn values(&self, name: &str) -> Vec<&str> {
        let flags = render::pods::flags(&self.pod["spec"]["containers"][0]);
        flags.filter(|(flag, _)| flag == name).map(|(_, value)| value).collect()
    }

    /// The names and peer URLs that an etcd member was told of when it joined. The first member was told of none.
    pub fn joined_members(&self) -> Vec<(String, String)> {
        // These are rendered as flags again, and etcd exits if it gets a setting both as a flag and as a variable.
        let has_joined = self.on_command_line("initial-cluster-state") == Some("existing");
        let members = self.on_command_line("initial-cluster").filter(|_| has_joined);
        let members = members.unwrap_or_default().split(',').filter_map(|member| member.split_once('='));
        members.map(|(name, url)| (name.to_owned(), url.to_owned())).collect()
    }

    /// The prefix of an API server's keys in etcd, with a slash at each end.
    pub fn etcd_prefix(&self) -> String {
        let prefix = render::paths::join("/", self.flag("etcd-prefix").unwrap_or("/registry"));
        format!("{}/", prefix.trim_end_matches('/'))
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

    fn on_command_line(&self, name: &str) -> Option<&str> {
        render::pods::last_flag(render::pods::words(&self.pod["spec"]["containers"][0]), name)
    }

    fn etcd_variable(&self, flag: &str) -> Option<&str> {
        let variables =
            self.pod["spec"]["containers"][0]["env"].as_array().filter(|_| self.component == Component::Etcd)?;
        let name = format!("ETCD_{}", flag.replace('-', "_").to_uppercase());
        variables.iter().rfind(|found| found["name"] == name)?["value"].as_str().filter(|value| !value.is_empty())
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
