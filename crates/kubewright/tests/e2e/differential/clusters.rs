//! A real `init` and `join` by each tool, on hosts of the same names and addresses.

use serde_json::{Value, json};

use super::describe::{self, BEGIN, COLLECT, Described};
use super::{Tool, allowed, shared};
use crate::harness::{CONFIG, CURRENT, Host, IGNORE, Lab};

const TOKEN: &str = "abcdef.0123456789abcdef";
const CERTIFICATE_KEY: &str = "00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff";

/// The field managers that are neither tool.
const KUBERNETES: [&str; 6] = [
    "api-priority-and-fairness-config-consumer-v1",
    "api-priority-and-fairness-config-producer-v1",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kubelet",
];

#[test]
fn with_a_worker_are_kubeadms() {
    compare("twins", CURRENT, 1);
}

/// Compares the API objects, and every host's files, of two clusters with one worker each.
pub fn compare(lab: &str, version: &str, control_planes: u8) {
    let [kubeadm, ours] = Tool::BOTH.map(|tool| {
        let flags = format!("--bare --control-planes {control_planes} --workers 1 --kubernetes-version {version}");
        build(&Lab::up(lab, &flags), tool, control_planes)
    });
    for made in ["cp-1:/etc/kubernetes/admin.conf", "worker-1:/etc/kubernetes/kubelet.conf", "Node//worker-1"] {
        assert!(kubeadm.contains_key(made), "{made} is not among {:?}", kubeadm.keys().collect::<Vec<_>>());
    }
    let files = kubeadm.keys().filter(|name| name.contains(":/")).count();
    println!("{version}: {files} files and directories, {} objects", kubeadm.len() - files);
    let mut expected = vec!["corefile", "kubelet-client-binding", "manifests-directory"];
    expected.extend((control_planes > 1).then_some("learner-record"));
    let complaints = allowed::judge(kubeadm, ours, &expected);
    assert!(complaints.is_empty(), "{}", complaints.join("\n"));
}

fn build(lab: &Lab, tool: Tool, control_planes: u8) -> Described {
    let names = (1..=control_planes).map(|number| format!("cp-{number}")).chain(["worker-1".into()]);
    let hosts: Vec<_> = names.map(|name| lab.host(&name)).collect();
    for host in &hosts {
        tool.install(host);
        host.run(BEGIN);
    }
    let first = &hosts[0];
    let init = json!({
        "apiVersion": "kubeadm.k8s.io/v1beta4",
        "kind": "InitConfiguration",
        "bootstrapTokens": [{"token": TOKEN}],
        "certificateKey": CERTIFICATE_KEY,
    });
    first.write("/run/init.yaml", &format!("{}---\n{init}\n", first.read(CONFIG)));
    let printed = first.run(&format!("kubeadm init --config /run/init.yaml --upload-certs {IGNORE}"));
    for host in &hosts[1..] {
        let printed = printed.replace("\\\n", "");
        let fits = |line: &&str| line.contains("--control-plane") == host.name().starts_with("cp-");
        let join = printed.lines().filter(|line| line.trim().starts_with("kubeadm join ")).find(fits).unwrap();
        host.run(&format!("{join} {IGNORE}"));
    }
    // kubeadm's join can return before the Node exists.
    first.kubectl("wait node/worker-1 --for=create --timeout=2m");
    // The controller annotates a Deployment when it first sees it.
    first.kubectl("-n kube-system wait deployment/coredns --for=jsonpath={.status.observedGeneration} --timeout=2m");

    let mut found = objects(first);
    for host in &hosts {
        host.run(&format!("OUT=/shared/{}\n{COLLECT}", host.name()));
        let files = describe::files(&shared(lab).join(host.name()));
        found.extend(files.into_iter().map(|(path, file)| (format!("{}:{path}", host.name()), file)));
    }
    found
}

/// The Nodes, and every object of any kind that something other than Kubernetes has written to.
fn objects(host: &Host) -> Described {
    let listed = host.run(
        "kinds=$(kubectl api-resources --verbs=list,create --output=name | grep -v ^events | paste -sd,)
        kubectl get $kinds --all-namespaces --show-managed-fields --output=json",
    );
    // The token that owns the uploaded certificates is random, whatever the configuration.
    let all: Value = serde_json::from_str(&listed).unwrap();
    let mut all = all["items"].as_array().unwrap().clone();
    let certificates = all
        .iter_mut()
        .find(|object| object["kind"] == "Secret" && object["metadata"]["name"] == "kubeadm-certs")
        .unwrap();
    let owner = &mut certificates["metadata"]["ownerReferences"][0];
    let (name, uid) = (owner["name"].take(), owner["uid"].take());
    let token = all.iter_mut().find(|object| object["metadata"]["uid"] == uid).unwrap();
    assert_eq!(token["metadata"]["name"], name);
    token["metadata"]["name"] = json!("owner of kubeadm-certs");
    for key in ["token-id", "token-secret"] {
        *token["data"].get_mut(key).unwrap() = json!("");
    }

    all.retain(|object| {
        let mut writers = object["metadata"]["managedFields"].as_array().into_iter().flatten();
        object["kind"] == "Node" || writers.any(|entry| !KUBERNETES.iter().any(|name| entry["manager"] == *name))
    });
    for node in all.iter_mut().filter(|object| object["kind"] == "Node") {
        keep_what_a_tool_sets(node);
    }
    describe::objects(all)
}

/// Controllers add a pod range, taints and an annotation in their own time.
fn keep_what_a_tool_sets(node: &mut Value) {
    let by_controller = |key: &str| key.starts_with("node.kubernetes.io/") || key == "node.alpha.kubernetes.io/ttl";
    let mut taints = node["spec"]["taints"].as_array().cloned().unwrap_or_default();
    taints.retain(|taint| !by_controller(taint["key"].as_str().unwrap()));
    node["spec"] = json!({"taints": taints});
    node["metadata"]["annotations"].as_object_mut().unwrap().retain(|key, _| !by_controller(key));
}
