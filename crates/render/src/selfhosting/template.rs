//! From one node's static pod to a DaemonSet that serves every node.

use serde_json::{Value, json};

use super::{
    GATE, Origin, PROBES, SECRET_DIR, SECRET_VOLUME, edit_words, items, items_mut, key, main_container_mut, metadata,
    name, node_label, push, remove, retain, set, swap_path, undeclare_ports,
};
use crate::pods::etcd_client_url;

/// The variables that tell nodes apart, and the pod's fields that they come from.
pub(super) const VARIABLES: [(&str, &str); 2] = [("NODE_NAME", "spec.nodeName"), ("HOST_IP", "status.hostIP")];
/// An API server waits for its watches to end, which they do not, and its successor waits for it.
pub(super) const GRACE_SECONDS: u32 = 3;
/// Longer than the agent takes to trust a pod, so that a rollout stops at the first node where it fails.
const MIN_READY_SECONDS: u32 = 30;

impl Origin {
    /// The component's DaemonSet. `pause_image` is for its gate.
    pub fn daemon_set(&self, pause_image: &str) -> Value {
        let mut labels = self.manifest["metadata"]["labels"].as_object().cloned().unwrap_or_default();
        labels.insert("k8s-app".into(), name(self.component).into());
        let mut annotations = self.manifest["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
        annotations.remove(crate::pods::API_ENDPOINT_ANNOTATION);
        annotations.insert("kubectl.kubernetes.io/default-container".into(), self.component.name().into());
        json!({
            "apiVersion": "apps/v1",
            "kind": "DaemonSet",
            "metadata": metadata(self.component),
            "spec": {
                "selector": {"matchLabels": {"k8s-app": name(self.component)}},
                "minReadySeconds": MIN_READY_SECONDS,
                "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 1}},
                "template": {"metadata": {"labels": labels, "annotations": annotations}, "spec": self.spec(pause_image)},
            },
        })
    }

    pub(super) fn spec(&self, pause_image: &str) -> Value {
        let mut spec = self.manifest["spec"].clone();
        let mut gate = json!({"name": GATE, "image": pause_image, "imagePullPolicy": "IfNotPresent"});
        if let Some(container) = main_container_mut(self.component, &mut spec) {
            self.generalise(container);
            // An init container with less would change the pod's class of service.
            set(&mut gate, "resources", container.get("resources").cloned().unwrap_or(json!({})));
        }
        items_mut(&mut spec, "containers").for_each(undeclare_ports);
        push(&mut spec, "initContainers", gate);
        retain(&mut spec, "volumes", |volume| !self.is_replaced(volume));
        if !self.secret_files.is_empty() {
            // The whole Secret and no subPath, since only that is kept up to date.
            let secret = json!({"secretName": name(self.component), "defaultMode": 0o600});
            push(&mut spec, "volumes", json!({"name": SECRET_VOLUME, "secret": secret}));
        }
        remove(&mut spec, "priority");
        for (field, value) in [
            ("automountServiceAccountToken", json!(false)),
            ("enableServiceLinks", json!(false)),
            ("nodeSelector", json!({node_label(self.component): ""})),
            ("terminationGracePeriodSeconds", json!(GRACE_SECONDS)),
            ("tolerations", json!([{"operator": "Exists"}])),
        ] {
            set(&mut spec, field, value);
        }
        spec
    }

    pub(super) fn is_replaced(&self, volume_or_mount: &Value) -> bool {
        self.replaced_volumes.iter().any(|name| volume_or_mount["name"] == *name)
    }

    fn generalise(&self, container: &mut Value) {
        let (address, own_etcd) = (self.address.to_string(), etcd_client_url(self.address));
        edit_words(container, |word| match word.split_once('=') {
            Some((flag @ ("--advertise-address" | "--bind-address"), value)) if value == address => {
                format!("{flag}=$(HOST_IP)")
            }
            // An external etcd at this address is the same one for every node.
            Some(("--etcd-servers", value)) if self.stacked_etcd && value == own_etcd => {
                word.replace(&address, "$(HOST_IP)")
            }
            _ => self.secret_files.keys().fold(word.to_owned(), |word, path| {
                swap_path(&word, path, &format!("{SECRET_DIR}/{}", key("$(NODE_NAME)", path)))
            }),
        });
        for probe in PROBES {
            let action = container.pointer_mut(&format!("/{probe}/httpGet"));
            if let Some(action) = action.filter(|action| action["host"] == address) {
                remove(action, "host");
            }
        }
        for (name, field) in VARIABLES {
            if items(&container["env"]).all(|variable| variable["name"] != name) {
                push(container, "env", json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": field}}}));
            }
        }
        retain(container, "volumeMounts", |mount| !self.is_replaced(mount));
        if !self.secret_files.is_empty() {
            push(container, "volumeMounts", json!({"name": SECRET_VOLUME, "mountPath": SECRET_DIR, "readOnly": true}));
        }
    }
}
