//! DaemonSets from static pods, and static pods from theirs.

use kubewright_render::{
    pods::{self, Component, ManifestInputs},
    selfhosting::{self, Origin, as_checkpoint, command_line, copied_volumes, missing},
};
use serde_json::{Value, json};

use crate::{setup, value};

const EXTERNAL: &str = "etcd: {external: {endpoints: ['https://192.0.2.10:2379'], caFile: /etc/etcd/ca.crt, \
    certFile: /etc/etcd/client.crt, keyFile: /etc/ssl/certs/client.key}}";
const KUBECONFIG: &str = "{current-context: a, contexts: [{name: a, context: {cluster: a, user: a}}], \
    clusters: [{name: a, cluster: {server: 'https://a'}}], users: [{name: a, user: {USER}}]}";

fn read(path: &str) -> Option<Vec<u8>> {
    let content = match path.rsplit('.').next() {
        Some("conf") => KUBECONFIG.replace("USER", "token: t"),
        Some("linked") => KUBECONFIG.replace("USER", "client-key: ../pki/gone"),
        Some("yaml") => "keyFile: /etc/kubernetes/pki/other.key".to_owned(),
        Some("crt" | "key" | "pub") => "-----BEGIN THING-----\n".to_owned(),
        _ => return None,
    };
    Some(content.into_bytes())
}

fn origin(component: Component, cluster: &str, in_secret: bool) -> Origin {
    let (cluster, node) = setup(cluster, "");
    let mut origin = Origin {
        component,
        manifest: pods::manifest(component, &cluster, &node, &ManifestInputs::default()).unwrap(),
        node: "cp-1".into(),
        address: "192.0.2.10".parse().unwrap(),
        stacked_etcd: cluster.etcd.local().is_some(),
        secret_files: Default::default(),
        replaced_volumes: Vec::new(),
    };
    if in_secret {
        origin.move_to_secret(&read);
    }
    origin
}

fn template(origin: &Origin) -> Value {
    origin.daemon_set("pause")["spec"]["template"]["spec"].take()
}

fn add(spec: &mut Value, list: &str, item: Value) {
    spec.pointer_mut(list).unwrap().as_array_mut().unwrap().push(item);
}

#[test]
fn an_unedited_template_gives_the_original_back() {
    for cluster in ["", "kubernetesVersion: v1.33.4", EXTERNAL] {
        for (component, in_secret) in Component::KUBERNETES.into_iter().flat_map(|one| [(one, false), (one, true)]) {
            let origin = origin(component, cluster, in_secret);
            assert_eq!(origin.static_pod(&template(&origin), "/copies", &|_| true), origin.manifest);
        }
    }
}

#[test]
fn every_file_that_a_flag_names_is_in_the_secret_under_a_key_of_the_node() {
    for (cluster, etcd_ca) in [("", "cp-1_etc_kubernetes_pki_etcd_ca.crt"), (EXTERNAL, "cp-1_etc_etcd_ca.crt")] {
        let origin = origin(Component::ApiServer, cluster, true);
        let (spec, keys) = (template(&origin), Vec::from_iter(origin.secret_keys().map(|(key, _)| key)));
        assert!(keys.iter().any(|key| key == etcd_ca), "{keys:?}");
        for (_, path) in command_line(origin.component, &spec).filter_map(|word| word.split_once("=/")) {
            let key = path.strip_prefix("etc/kubernetes/self-hosted/").unwrap().replace("$(NODE_NAME)", "cp-1");
            assert!(keys.contains(&key), "{key}");
        }
        let volumes: Vec<_> = spec["volumes"].as_array().unwrap().iter().map(|volume| &volume["name"]).collect();
        assert_eq!(volumes, ["ca-certs", selfhosting::SECRET_VOLUME]);
        assert!(!spec.to_string().contains("subPath") && !spec.to_string().contains("containerPort"));
    }
}

#[test]
fn only_an_external_etcd_keeps_the_nodes_address() {
    let own_etcd = "etcd: {local: {extraArgs: [{name: advertise-client-urls, value: 'https://192.0.2.10:2379'}]}}";
    for (cluster, times) in [("", 0), (own_etcd, 0), (EXTERNAL, 1)] {
        let daemon_set = origin(Component::ApiServer, cluster, false).daemon_set("pause");
        assert_eq!(daemon_set.to_string().matches("192.0.2.10").count(), times, "{cluster}");
    }
}

#[test]
fn a_configuration_file_stays_on_the_host_with_what_it_names() {
    let cluster = "apiServer: {extraArgs: [{name: encryption-provider-config, value: /etc/own/a.yaml}], \
        extraVolumes: [{name: own, hostPath: /srv/own, mountPath: /etc/own, readOnly: true}]}";
    let origin = origin(Component::ApiServer, cluster, true);
    assert!(origin.secret_files.keys().all(|path| path.starts_with("/etc/kubernetes/pki/")));
    assert!(origin.replaced_volumes.is_empty());
}

#[test]
fn what_would_not_be_found_is_named() {
    let cluster = "apiServer: {extraArgs: [{name: audit-policy-file, value: /etc/policy.yaml}, \
        {name: audit-log-path, value: /var/log/audit}, {name: etcd-prefix, value: /registry}, \
        {name: tls-sni-cert-key, value: '/etc/own/a.crt,/etc/own/a.lost:a.example'}, \
        {name: audit-webhook-config-file, value: /etc/kubernetes/pki/hook.linked}], \
        extraVolumes: [{name: own, hostPath: /srv/own, mountPath: /etc/own}]}";
    let manifest = origin(Component::ApiServer, cluster, false).manifest;
    assert_eq!(
        missing(Component::ApiServer, &manifest["spec"], &read),
        [
            "kube-apiserver: --audit-policy-file needs /etc/policy.yaml, which is in none of its host volumes",
            "kube-apiserver: --audit-webhook-config-file needs /etc/kubernetes/pki/gone, which is missing or empty",
            "kube-apiserver: --tls-sni-cert-key needs /srv/own/a.lost, which is missing or empty",
        ]
    );
}

#[test]
fn a_checkpoint_keeps_edits_and_refers_to_no_object() {
    let origin = origin(Component::ApiServer, "", true);
    let mut spec = template(&origin);
    spec["serviceAccountName"] = json!("default");
    add(&mut spec, "/containers/0/command", json!("--audit-policy-file=/audit/$(NODE_NAME)"));
    for volume in
        ["{name: audit, configMap: {name: a}}", "{name: token, projected: {sources: [{serviceAccountToken: {}}]}}"]
    {
        let name = value(volume)["name"].as_str().unwrap().to_owned();
        add(&mut spec, "/volumes", value(volume));
        add(&mut spec, "/containers/0/volumeMounts", json!({"name": name, "mountPath": format!("/{name}")}));
    }
    let copied: Vec<_> =
        copied_volumes(origin.component, &spec).unwrap().into_iter().map(|one| one.directory).collect();
    assert_eq!(copied, ["volumes/kubernetes.io~secret/self-hosted", "volumes/kubernetes.io~configmap/audit"]);

    let pod = as_checkpoint(origin.static_pod(&spec, "/copies", &|file| !file.ends_with("sa.key")), "now");
    let text = pod.to_string();
    for wanted in [
        "--audit-policy-file=/audit/cp-1",
        "--tls-cert-file=/etc/kubernetes/pki/apiserver.crt",
        "--service-account-signing-key-file=/etc/kubernetes/self-hosted/cp-1_etc_kubernetes_pki_sa.key",
        "/copies/audit",
        "/copies/self-hosted",
    ] {
        assert!(text.contains(wanted), "{wanted} in {text}");
    }
    for unwanted in ["serviceAccount", "configMap", "secretName", "\"token\"", "$(", "probe-port", selfhosting::GATE] {
        assert!(!text.contains(unwanted), "{unwanted} in {text}");
    }
}

#[test]
fn a_pod_that_needs_the_api_is_no_checkpoint() {
    let origin = origin(Component::Scheduler, "", true);
    for (path, edit, why) in [
        ("/containers/0/env", "[{name: A, valueFrom: {secretKeyRef: {name: a, key: a}}}]", "takes variables from"),
        ("/containers/0/name", "other", "no container called kube-scheduler"),
        ("/volumes/0", "{name: self-hosted, persistentVolumeClaim: {claimName: a}}", "needs the API"),
        ("/securityContext", "{runAsUser: 1000}", "does not run as root"),
    ] {
        let mut spec = template(&origin);
        *spec.pointer_mut(path).unwrap() = value(edit);
        assert!(copied_volumes(origin.component, &spec).unwrap_err().contains(why), "{why}");
    }
}

#[test]
fn a_daemon_set_keeps_the_edits_that_no_static_pod_can_hold() {
    let fresh = origin(Component::Scheduler, "", false).daemon_set("pause");
    let mut edited = fresh.clone();
    let template = &mut edited["spec"]["template"];
    template["metadata"]["labels"]["team"] = "a".into();
    template["metadata"]["annotations"]["note"] = "b".into();
    template["spec"]["imagePullSecrets"] = json!([{"name": "registry"}]);
    let kept = selfhosting::keep_edits(&edited, fresh.clone());
    assert_eq!(kept, edited);
    assert_eq!(selfhosting::keep_edits(&kept, fresh), edited);
}
