//! From a DaemonSet's pod to a static pod that does the same and refers to nothing in the API.

use serde_json::{Value, json};

use super::{
    CHECKPOINT_ANNOTATION, GATE, Origin, PROBES, SECRET_DIR, SECRET_VOLUME, command_line, edit_words, items, items_mut,
    key, main_container, main_container_mut, push, remove, retain, set, swap_path,
    template::{GRACE_SECONDS, VARIABLES},
    undeclare_ports,
};
use crate::pods::Component;

const CONTAINER_LISTS: [&str; 2] = ["initContainers", "containers"];
/// Volumes that the kubelet fills from the API, and its name for each kind.
const FROM_API: [(&str, &str); 4] =
    [("secret", "secret"), ("configMap", "configmap"), ("projected", "projected"), ("downwardAPI", "downward-api")];
/// What places a pod on a node, or ties it to other objects.
const API_ONLY: [&str; 14] = [
    "affinity",
    "automountServiceAccountToken",
    "enableServiceLinks",
    "ephemeralContainers",
    "imagePullSecrets",
    "nodeName",
    "nodeSelector",
    "preemptionPolicy",
    "priority",
    "restartPolicy",
    "schedulerName",
    "serviceAccount",
    "serviceAccountName",
    "tolerations",
];

/// A volume of which a checkpoint needs a copy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CopiedVolume {
    /// Its name.
    pub name: String,
    /// Where the kubelet keeps its files, below the pod's directory.
    pub directory: String,
}

/// The volumes of a pod that come from the API, or else what keeps the pod from ever running without an API.
pub fn copied_volumes(component: Component, spec: &Value) -> Result<Vec<CopiedVolume>, String> {
    if main_container(component, spec).is_null() {
        return Err(format!("it has no container called {component}"));
    }
    if let Some(field) = ["resourceClaims", "runtimeClassName"].into_iter().find(|field| !spec[field].is_null()) {
        return Err(format!("it has {field}"));
    }
    for container in containers(spec) {
        let from = |variable: &&Value| {
            ["secretKeyRef", "configMapKeyRef"].iter().any(|kind| !variable["valueFrom"][kind].is_null())
        };
        if items(&container["env"]).any(|variable| from(&variable)) || items(&container["envFrom"]).next().is_some() {
            return Err(format!("its container {} takes variables from a Secret or ConfigMap", container["name"]));
        }
    }
    let mut copied = Vec::new();
    for volume in items(&spec["volumes"]).filter(|volume| !is_needless(volume, spec)) {
        let name = volume["name"].as_str().unwrap_or_default().to_owned();
        match FROM_API.iter().find(|(field, _)| !volume[field].is_null()) {
            Some((_, kind)) => {
                copied.push(CopiedVolume { directory: format!("volumes/kubernetes.io~{kind}/{name}"), name })
            }
            None if !volume["hostPath"].is_null() || !volume["emptyDir"].is_null() => {}
            None => return Err(format!("its volume {name:?} is of a kind that needs the API")),
        }
    }
    let users = containers(spec).chain([spec]).filter_map(|holder| holder["securityContext"]["runAsUser"].as_u64());
    if !copied.is_empty() && users.max().is_some_and(|user| user != 0) {
        return Err("it does not run as root, and could not read the copies of its volumes".to_owned());
    }
    Ok(copied)
}

/// Makes a static pod fit to stand in for a DaemonSet's. `stamp` gives it a name that the kubelet has not seen before:
/// one that it has seen would have to wait until the kubelet is done with its last bearer.
pub fn as_checkpoint(mut manifest: Value, stamp: &str) -> Value {
    if let Some(spec) = manifest.get_mut("spec") {
        items_mut(spec, "containers").for_each(undeclare_ports);
        set(spec, "terminationGracePeriodSeconds", json!(GRACE_SECONDS));
    }
    let name = manifest["metadata"]["name"].as_str().unwrap_or_default();
    let name = format!("{name}-checkpoint-{:.5}", pki::sha256_hex(stamp));
    json_patch::merge(
        &mut manifest,
        &json!({"metadata": {"name": name, "annotations": {CHECKPOINT_ANNOTATION: stamp}}}),
    );
    manifest
}

/// Gives the DaemonSet `wanted`, which was made from a static pod, the edits of `existing` that no static pod can hold.
pub fn keep_edits(existing: &Value, mut wanted: Value) -> Value {
    let (old, new) = (&existing["spec"]["template"], &mut wanted["spec"]["template"]);
    let mut metadata = json!({"labels": old["metadata"]["labels"], "annotations": old["metadata"]["annotations"]});
    json_patch::merge(&mut metadata, &new["metadata"]);
    new["metadata"] = metadata;
    let (old, new) = (&old["spec"], &mut new["spec"]);
    for field in API_ONLY.into_iter().filter(|field| !old[field].is_null()) {
        set(new, field, old[field].clone());
    }
    for volume in items(&old["volumes"]).filter(|it| it["hostPath"].is_null() && it["name"] != SECRET_VOLUME) {
        let copy = items_mut(new, "volumes").find(|copy| copy["name"] == volume["name"]);
        if let Some(copy) = copy {
            copy.clone_from(volume);
        } else if is_needless(volume, old) {
            push(new, "volumes", volume.clone());
            for container in items_mut(new, "containers") {
                let same = items(&old["containers"]).find(|same| same["name"] == container["name"]);
                for mount in items(&same.unwrap_or_default()["volumeMounts"]).filter(|it| it["name"] == volume["name"])
                {
                    push(container, "volumeMounts", mount.clone());
                }
            }
        }
    }
    wanted
}

impl Origin {
    /// The static pod for the `spec` of a pod or template. What nobody has edited is as in the original manifest.
    ///
    /// Each of [`copied_volumes`] is expected in a directory of its name in `copies`. A file of the component's own Secret
    /// is taken from the host if it `exists` there, since that is where it is renewed.
    pub fn static_pod(&self, spec: &Value, copies: &str, exists: &dyn Fn(&str) -> bool) -> Value {
        let (original, unedited) = (&self.manifest["spec"], self.localise(self.spec(""), copies, &|_| true));
        let edited = self.localise(spec.clone(), copies, exists);
        let mut merged = merge(original, &unedited, &edited);
        let [original, unedited, edited] =
            [original, &unedited, &edited].map(|spec| main_container(self.component, spec));
        if let Some(container) = main_container_mut(self.component, &mut merged) {
            // The original's probes may go by the names of its ports.
            let same_ports = unedited["ports"] == edited["ports"];
            *container = if same_ports { merge(original, unedited, edited) } else { edited.clone() };
        }
        let mut manifest = self.manifest.clone();
        set(&mut manifest, "spec", merged);
        manifest
    }

    fn localise(&self, mut spec: Value, copies: &str, exists: &dyn Fn(&str) -> bool) -> Value {
        retain(&mut spec, "initContainers", |container| container["name"] != GATE);
        if let Some(container) = main_container_mut(self.component, &mut spec) {
            self.localise_container(container, exists);
        }
        for volume in items(&self.manifest["spec"]["volumes"]).filter(|volume| self.is_replaced(volume)) {
            if items(&spec["volumes"]).all(|other| other["name"] != volume["name"]) {
                push(&mut spec, "volumes", volume.clone());
            }
        }
        if !command_line(self.component, &spec).any(|word| word.contains(SECRET_DIR))
            && let Some(container) = main_container_mut(self.component, &mut spec)
        {
            retain(container, "volumeMounts", |mount| mount["name"] != SECRET_VOLUME);
        }

        let needless = items(&spec["volumes"]).filter(|volume| is_needless(volume, &spec));
        let needless: Vec<Value> = needless.map(|volume| volume["name"].clone()).collect();
        retain(&mut spec, "volumes", |volume| !needless.contains(&volume["name"]));
        for volume in items_mut(&mut spec, "volumes") {
            if FROM_API.iter().any(|(field, _)| !volume[field].is_null()) {
                let path = format!("{copies}/{}", volume["name"].as_str().unwrap_or_default());
                *volume = json!({"name": volume["name"], "hostPath": {"path": path, "type": "Directory"}});
            }
            if let Some(host_path) = volume.get_mut("hostPath") {
                drop_default(host_path, "type", json!(""));
            }
        }
        for list in CONTAINER_LISTS {
            for container in items_mut(&mut spec, list) {
                retain(container, "volumeMounts", |mount| !needless.contains(&mount["name"]));
                drop_defaults(container);
            }
        }
        drop_default(&mut spec, "dnsPolicy", json!("ClusterFirst"));
        drop_default(&mut spec, "securityContext", json!({}));
        for field in API_ONLY {
            remove(&mut spec, field);
        }
        spec
    }

    fn localise_container(&self, container: &mut Value, exists: &dyn Fn(&str) -> bool) {
        let mut known = Vec::new();
        for ((name, field), value) in VARIABLES.into_iter().zip([self.node.clone(), self.address.to_string()]) {
            let is_ours =
                |variable: &Value| variable["name"] == name && variable["valueFrom"]["fieldRef"]["fieldPath"] == field;
            if items(&container["env"]).any(is_ours) {
                retain(container, "env", |variable| !is_ours(variable));
                known.push((format!("$({name})"), value));
            }
        }
        let expand = |text: &str| known.iter().fold(text.to_owned(), |text, (name, value)| text.replace(name, value));
        for variable in items_mut(container, "env") {
            if let Some(Value::String(text)) = variable.get_mut("value") {
                *text = expand(text);
            }
        }
        let on_host: Vec<_> = self.secret_files.iter().filter(|(_, host)| exists(host)).map(|(path, _)| path).collect();
        edit_words(container, |word| {
            let from_secret = |path| format!("{SECRET_DIR}/{}", key(&self.node, path));
            on_host.iter().fold(expand(word), |word, path| swap_path(&word, &from_secret(path), path))
        });
        let original = main_container(self.component, &self.manifest["spec"]);
        for mount in items(&original["volumeMounts"]).filter(|mount| self.is_replaced(mount)) {
            if items(&container["volumeMounts"]).all(|other| other["mountPath"] != mount["mountPath"]) {
                push(container, "volumeMounts", mount.clone());
            }
        }
    }
}

/// `edited`, with each field that is still as in `unedited` taken from `original`.
fn merge(original: &Value, unedited: &Value, edited: &Value) -> Value {
    let fields = [original, edited].into_iter().filter_map(Value::as_object).flat_map(|fields| fields.keys());
    let pick = |field: &String| {
        let from = if edited[field] == unedited[field] { original } else { edited };
        Some((field.clone(), from.get(field)?.clone()))
    };
    Value::Object(fields.filter_map(pick).collect())
}

fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    CONTAINER_LISTS.into_iter().flat_map(|list| items(&spec[list]))
}

/// The kubelet sets up no volume that nothing mounts, and a copy of a token would soon expire.
fn is_needless(volume: &Value, spec: &Value) -> bool {
    let mut mounts = containers(spec).flat_map(|container| items(&container["volumeMounts"]));
    mounts.all(|mount| mount["name"] != volume["name"])
        || items(&volume["projected"]["sources"]).any(|source| !source["serviceAccountToken"].is_null())
}

/// Takes out what the API server fills in, so that it does not count as an edit.
fn drop_defaults(container: &mut Value) {
    drop_default(container, "terminationMessagePath", json!("/dev/termination-log"));
    drop_default(container, "terminationMessagePolicy", json!("File"));
    drop_default(container, "resources", json!({}));
    for probe in PROBES {
        if let Some(probe) = container.get_mut(probe) {
            drop_default(probe, "successThreshold", json!(1));
        }
    }
}

fn drop_default(object: &mut Value, field: &str, default: Value) {
    if object[field] == default {
        remove(object, field);
    }
}
