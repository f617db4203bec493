//! Settings that have tripped people up, followed into the files that `init` writes.

use serde_json::{Value, json};

use crate::{
    CLUSTER, assert_has, configure, documents,
    harness::{Host, Lab, Outcome},
    linked,
};

#[test]
fn awkward_settings_reach_the_files_or_are_refused() {
    let lab = Lab::bare("inputs", 1, 0);
    let host = linked(&lab);
    text_stays_text_and_in_order(&host);
    values_of_the_wrong_type_are_refused(&host);
    a_typo_or_a_doubled_key_warns(&host);
    endpoints(&host);
    external_etcd(&host);
    ipv6(&host);
    patches(&host);
    deprecated_flags(&host);
}

/// Runs phases of `init` on an empty host. `settings` continue a ClusterConfiguration.
fn phases(host: &Host, settings: &str, phases: &[&str]) -> Outcome {
    configure(host, &format!("{CLUSTER}encryptionAlgorithm: ECDSA-P256\n{settings}"));
    host.try_run(
        &phases.iter().map(|phase| format!("kubeadm init phase {phase} --config /c.yaml\n")).collect::<String>(),
    )
}

fn pod(host: &Host, name: &str) -> Value {
    documents(&host.read(&format!("/etc/kubernetes/manifests/{name}.yaml"))).remove(0)
}

/// Every value of a flag, in order.
fn values(pod: &Value, flag: &str) -> Vec<String> {
    let words = pod["spec"]["containers"][0]["command"].as_array().unwrap().iter().filter_map(Value::as_str);
    words.filter_map(|word| word.strip_prefix(&format!("--{flag}="))).map(str::to_owned).collect()
}

fn server(host: &Host, file: &str) -> Value {
    documents(&host.read(&format!("/etc/kubernetes/{file}")))[0]["clusters"][0]["cluster"]["server"].clone()
}

fn names(host: &Host, certificate: &str) -> String {
    host.run(&format!("openssl x509 -noout -ext subjectAltName -in /etc/kubernetes/pki/{certificate}"))
}

fn text_stays_text_and_in_order(host: &Host) {
    let given =
        ["zeta", "-", "key: value # not a comment", "", "no", "0700", "*star", "two\nlines", "$(id) '\"", "alpha"];
    let arguments: Vec<_> = given.iter().map(|value| json!({"name": "api-audiences", "value": value})).collect();
    phases(host, &format!("apiServer:\r\n  extraArgs: {}\r\n", json!(arguments)), &["control-plane all"]).success();
    assert_eq!(values(&pod(host, "kube-apiserver"), "api-audiences"), given);
}

fn values_of_the_wrong_type_are_refused(host: &Host) {
    let settings = "scheduler:\n  extraArgs:\n  - {name: v, value: 2}\n  - {name: leader-elect, value: off}\n";
    let outcome = phases(host, settings, &["control-plane scheduler"]);
    outcome.failure("/c.yaml:7: scheduler.extraArgs[0].value");
    outcome.failure("/c.yaml:8: scheduler.extraArgs[1].value");
    host.run("test ! -e /etc/kubernetes");
}

fn a_typo_or_a_doubled_key_warns(host: &Host) {
    let settings = "networking: {serviceSubent: 10.9.0.0/16}\nclusterName: first\nclusterName: last\n";
    let outcome = phases(host, settings, &["control-plane all"]);
    outcome.success();
    assert_has(&outcome.stderr, "warning: /c.yaml:5: networking.serviceSubent");
    assert_has(&outcome.stderr, "warning: /c.yaml:6: clusterName");
    assert_eq!(values(&pod(host, "kube-apiserver"), "service-cluster-ip-range"), ["10.96.0.0/12"]);
    assert_eq!(values(&pod(host, "kube-controller-manager"), "cluster-name"), ["last"]);
}

fn endpoints(host: &Host) {
    let with =
        |endpoint| phases(host, &format!("controlPlaneEndpoint: {endpoint}\n"), &["certs all", "kubeconfig admin"]);
    with("Front-Door.Example.TEST").success();
    assert_eq!(server(host, "admin.conf").as_str().unwrap().to_lowercase(), "https://front-door.example.test:6443");
    assert_has(&names(host, "apiserver.crt").to_lowercase(), "dns:front-door.example.test");
    with("https://door.example.test:443").failure("/c.yaml:5: controlPlaneEndpoint");
    host.run("test ! -e /etc/kubernetes");
}

fn external_etcd(host: &Host) {
    let with = |endpoint| {
        let files = "caFile: /srv/tls/ca.pem, certFile: /etc/kubernetes/pki/e.pem, keyFile: /etc/kubernetes/pki/e.key";
        let settings = format!("etcd:\n  external: {{endpoints: ['{endpoint}'], {files}}}\n");
        phases(host, &settings, &["certs all", "etcd local", "control-plane apiserver"])
    };
    with("store.test:2379").failure("etcd.external.endpoints[0]");
    with("https://store.test:2379").success();
    host.run("cd /etc/kubernetes; test ! -e manifests/etcd.yaml; test ! -e pki/etcd");
    let pod = pod(host, "kube-apiserver");
    assert_eq!(values(&pod, "etcd-servers"), ["https://store.test:2379"]);
    for directory in ["/srv/tls", "/etc/kubernetes/pki"] {
        let mounts = pod["spec"]["containers"][0]["volumeMounts"].as_array().unwrap().iter();
        assert_eq!(mounts.filter(|mount| mount["mountPath"] == directory).count(), 1, "{directory}");
    }
    assert!(!host.run("kubeadm certs renew all --config /c.yaml").contains("serving etcd"));
}

fn ipv6(host: &Host) {
    let settings = "networking: {serviceSubnet: 'fd55::/112'}\n---\napiVersion: kubeadm.k8s.io/v1beta4\n\
                    kind: InitConfiguration\nlocalAPIEndpoint: {advertiseAddress: 'fd44::7', bindPort: 7000}\n";
    phases(host, settings, &["certs all", "kubeconfig all", "etcd local", "control-plane all"]).success();
    assert_eq!(values(&pod(host, "etcd"), "listen-client-urls"), ["https://[::1]:2379,https://[fd44::7]:2379"]);
    assert_eq!(values(&pod(host, "kube-apiserver"), "etcd-servers"), ["https://[::1]:2379"]);
    assert_eq!(server(host, "admin.conf"), "https://[fd44::7]:7000");
    assert_has(&names(host, "apiserver.crt"), "IP Address:FD55:0:0:0:0:0:0:1, IP Address:FD44:0:0:0:0:0:0:7");
}

fn patches(host: &Host) {
    let append = r#"[{"op": "add", "path": "/spec/containers/0/command/-", "value": "--v=5"}]"#;
    host.write("/patches/kube-scheduler1+json.json", append);
    host.write("/patches/kube-scheduler2.yaml", "spec: {containers: [{name: kube-scheduler, workingDir: /tmp}]}");
    host.write("/patches/kube-scheduler3+merge.yaml", "metadata: {labels: {team: forge}}");
    let settings = "---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\npatches: {directory: /patches}\n";
    phases(host, settings, &["control-plane all"]).success();
    let scheduler = pod(host, "kube-scheduler");
    assert_eq!([values(&scheduler, "v"), values(&scheduler, "leader-elect")], [["5"], ["true"]]);
    assert_eq!(scheduler["spec"]["containers"][0]["workingDir"], "/tmp");
    let labels = json!({"component": "kube-scheduler", "team": "forge", "tier": "control-plane"});
    assert_eq!(scheduler["metadata"]["labels"], labels);
    assert_eq!(pod(host, "kube-apiserver")["metadata"]["labels"].get("team"), None);
}

fn deprecated_flags(host: &Host) {
    host.run(
        "kubeadm init phase control-plane all --scheduler-extra-args v=7,profiling=false --apiserver-extra-args=v=1",
    );
    assert_eq!(values(&pod(host, "kube-scheduler"), "profiling"), ["false"]);
    assert_eq!(values(&pod(host, "kube-apiserver"), "v"), ["1"]);
}
