//! What the tools that drive kubeadm rely on, with our binary linked as `kubeadm`.
//!
//! Each caller has a function that makes its calls. They share two clusters.

use config::yaml;
use serde_json::{Value, json};

use crate::{
    harness::{CONFIG, Host, IGNORE, Lab},
    steps::{sandbox_documents, worker_join_in},
};

#[test]
fn every_caller_gets_statuses_and_preflight_names() {
    let lab = Lab::up("callers-all", "--bare --no-cni");
    let host = lab.host("cp-1");
    host.stand_in_for_kubeadm();
    let preflight = |names: &str| {
        let pinned = "taskset --cpu-list $(sed -n 's/^Cpus_allowed_list:\\s*\\([0-9]*\\).*/\\1/p' /proc/self/status)";
        host.try_run(&format!(
            "{pinned} kubeadm init phase preflight --config {CONFIG} --ignore-preflight-errors={names}"
        ))
    };
    host.run("mkdir -p /etc/kubernetes/manifests; touch /etc/kubernetes/manifests/etcd.yaml");
    host.run("mkdir /srv/empty; busybox httpd -p 10250 -h /srv/empty >/dev/null 2>&1");

    let failing = ["Port-10250", "NumCPU", "FileAvailable--etc-kubernetes-manifests-etcd.yaml", "SystemVerification"];
    let refused = preflight("");
    failing.iter().for_each(|name| refused.failure(&format!("[ERROR {name}]")));
    assert!(refused.status == 1 && !refused.stdout.contains("ERROR"), "{refused}");

    let names = format!("{},Swap,Mem,DirAvailable--etc-kubernetes-manifests,NoSuchCheck", failing.join(","));
    for names in [&names, &names.to_lowercase(), &names.to_uppercase(), "all", "All"] {
        let outcome = preflight(names);
        outcome.success();
        assert!(outcome.stderr.contains("[WARNING Port-10250]") && !outcome.stdout.contains("WARNING"), "{outcome}");
    }
    for mistake in ["init --no-such-flag", "no-such-command", "init --config /absent", "init phase certs"] {
        let outcome = host.try_run(&format!("kubeadm {mistake}"));
        assert!(outcome.status == 1 && outcome.stdout.is_empty() && !outcome.stderr.is_empty(), "{outcome}");
    }
}

#[test]
fn kubespray_and_minikube_drive_a_cluster() {
    let lab = Lab::up("callers-kubespray", "--bare --workers 1 --no-cni");
    let (cp, worker) = (lab.host("cp-1"), lab.host("worker-1"));
    cp.stand_in_for_kubeadm();
    worker.stand_in_for_kubeadm();
    // As kubespray does: a worker's CA goes to the usual directory, and its kubelet looks in the cluster's.
    worker.run("mkdir -p /etc/kubernetes/ssl; ln -s ssl /etc/kubernetes/pki");
    let printed = kubespray(&cp);
    minikube(&cp, &worker, &printed);
    a_program_reads_the_result_of_init(&cp, &printed);
}

#[test]
fn kind_and_cluster_api_drive_a_cluster() {
    let lab = Lab::up("callers-kind", "--bare --control-planes 2 --workers 2 --no-cni");
    let [cp, second, worker, machine] = ["cp-1", "cp-2", "worker-1", "worker-2"].map(|name| lab.host(name));
    [&cp, &second, &worker, &machine].into_iter().for_each(Host::stand_in_for_kubeadm);
    let pin = cluster_api_makes_the_cas(&cp);
    kind(&cp, &second, &worker, &pin);
    cluster_api(&cp, &machine, &pin);
}

fn save(host: &Host, path: &str, documents: &[Value]) {
    host.write(
        path,
        &documents.iter().map(|document| format!("---\n{}", yaml::to_string(document))).collect::<String>(),
    );
}

/// Returns what `init` printed.
fn kubespray(cp: &Host) -> String {
    let [mut cluster, proxy] = sandbox_documents(cp);
    cluster["certificatesDir"] = json!("/etc/kubernetes/ssl");
    let document = |kind| json!({"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": kind});
    let kubelet = json!({"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "maxPods": 77});
    save(cp, "/c.yaml", &[document("InitConfiguration"), cluster, document("UpgradeConfiguration"), kubelet, proxy]);
    assert_eq!(cp.run("kubeadm config validate --config /c.yaml"), "ok");
    let printed = cp.run("kubeadm init --config=/c.yaml --ignore-preflight-errors=all --skip-phases= --upload-certs");
    cp.run("test ! -e /etc/kubernetes/pki; grep -x 'maxPods: 77' /var/lib/kubelet/config.yaml");

    let uploaded = cp.run("kubeadm init phase --config /c.yaml upload-certs --upload-certs");
    assert!(uploaded.lines().last().unwrap().parse::<config::CertificateKey>().is_ok(), "{uploaded}");
    let token = cp.run("kubeadm --kubeconfig /etc/kubernetes/admin.conf token create");
    assert!(token.parse::<config::Token>().is_ok(), "{token}");
    assert!(cp.run("kubeadm token list -o jsonpath='{.token} '").split(' ').any(|listed| listed == token));

    let user = "--client-name operator --org kubeadm:cluster-admins";
    cp.run(&format!("kubeadm kubeconfig user --config /c.yaml {user} >/operator.conf"));
    assert_eq!(cp.kubectl("--kubeconfig /operator.conf get nodes -o name"), "node/cp-1");

    // With no --config, only the cluster knows the directory.
    let ending_within = |days: u32| {
        let filter = format!("{{.certificates[?(@.residualTime<{}.0)].name}}", days * 86400);
        let outcome = cp.try_run(&format!("kubeadm certs check-expiration -o jsonpath='{filter}'"));
        assert!(!outcome.stderr.contains("Falling back"), "{outcome}");
        outcome.success().split_whitespace().count()
    };
    assert_eq!((ending_within(30), ending_within(366)), (0, 11));
    assert_eq!(cp.run("kubeadm certs renew all").matches(" renewed\n").count(), 11);
    cp.kubectl("get --raw /readyz");
    printed
}

fn minikube(cp: &Host, worker: &Host, printed: &str) {
    let first = |tag| printed.lines().position(|line| line.starts_with(tag)).expect(tag);
    assert!(["[certs]", "[control-plane]", "[bootstrap-token]"].map(first).is_sorted(), "{printed}");

    let files = || cp.run("cd /etc/kubernetes; sha256sum admin.conf ssl/*.* ssl/etcd/* manifests/*");
    let before = files();
    for phase in ["certs all", "kubeconfig all", "kubelet-start", "control-plane all", "etcd local", "addon all"] {
        cp.run(&format!("kubeadm init phase {phase} --config /c.yaml"));
    }
    assert_eq!(files(), before);

    let command = cp.run("kubeadm token create --print-join-command --ttl=0");
    assert_eq!(command.matches("kubeadm").count(), 1, "{command}");
    let command = format!("{} --ignore-preflight-errors=all", command.replace("kubeadm", "env /usr/bin/kubeadm"));
    worker.rehearse(&format!("{command} --dry-run"));
    assert_eq!(cp.kubectl("get nodes,csr -o name --field-selector metadata.name=worker-1"), "");
    let joined = worker.json(&format!("{command} --node-name=m02 -o json"));
    assert_eq!(
        [&joined["result"], &joined["nodeName"], &joined["controlPlane"]],
        [&json!("done"), &json!("m02"), &json!(false)]
    );
    assert!(command.contains(joined["caCertHash"].as_str().unwrap()));
    assert!(seconds_of("kubelet-start", &joined) > 0.0);
    cp.kubectl("get node m02");
}

fn a_program_reads_the_result_of_init(cp: &Host, printed: &str) {
    cp.try_run(&format!("kubeadm init --config=/c.yaml {IGNORE}")).failure("[ERROR Port-6443]");
    let again = cp.json(&format!("kubewright init --config=/c.yaml {IGNORE} -o json"));
    let command = worker_join_in(printed).replace(&format!(" {IGNORE}"), "").replacen("kubeadm", "kubewright", 1);
    assert_eq!([&again["result"], &again["joinCommand"]], ["unchanged", &command]);
    assert_eq!(again["controlPlaneJoinCommand"], format!("{command} --control-plane"));
}

fn seconds_of(phase: &str, result: &Value) -> f64 {
    let phases = result["phases"].as_array().unwrap();
    phases.iter().find(|timing| timing["name"] == phase).expect(phase)["seconds"].as_f64().unwrap()
}

/// Returns the pin of the cluster's CA.
fn cluster_api_makes_the_cas(cp: &Host) -> String {
    cp.run(
        "mkdir -p /etc/kubernetes/pki/etcd; cd /etc/kubernetes/pki
         for ca in ca front-proxy-ca etcd/ca; do
             openssl genrsa -traditional -out $ca.key 2048
             openssl req -x509 -key $ca.key -subj /CN=kubernetes -days 3650 -out $ca.crt
         done
         openssl genrsa -traditional -out sa.key 2048; openssl rsa -in sa.key -pubout -out sa.pub
         tar -cf /shared/cas.tar *
         openssl pkey -in ca.key -pubout -outform DER | sha256sum | sed 's/^/sha256:/; s/ .*//'",
    )
}

fn kind(cp: &Host, second: &Host, worker: &Host, pin: &str) {
    let token = "k1ndly.0123401234012340";
    let configure = |host: &Host, control_plane: Option<Value>| {
        let [mut cluster, proxy] = sandbox_documents(host);
        cluster["featureGates"] = json!({"ControlPlaneKubeletLocalMode": true});
        let init = json!({"kind": "InitConfiguration", "bootstrapTokens": [{"token": token}]});
        let discovery = json!({"apiServerEndpoint": "cp-1:6443", "token": token, "unsafeSkipCAVerification": true});
        let join = json!({"kind": "JoinConfiguration", "controlPlane": control_plane, "discovery": {"bootstrapToken": discovery}});
        let mut documents = [cluster, init, join, proxy];
        documents[..3].iter_mut().for_each(|document| document["apiVersion"] = json!("kubeadm.k8s.io/v1beta3"));
        documents.iter_mut().for_each(|document| document["metadata"] = json!({"name": "config"}));
        save(host, "/kind/kubeadm.conf", &documents);
    };
    let flags = "--config=/kind/kubeadm.conf --v=6";

    configure(cp, None);
    let outcome = cp.try_run(&format!("kubeadm init --skip-phases=preflight --skip-token-print {flags} -o json"));
    let result: Value = serde_json::from_str(&outcome.success()).unwrap();
    assert!(outcome.stderr.contains("DEBUG") && !outcome.to_string().contains(&token[7..]), "{outcome}");
    assert_eq!([&result["result"], &result["nodeName"], &result["caCertHash"]], ["done", "cp-1", pin]);
    assert!(seconds_of("wait-control-plane", &result) > 0.0);

    configure(worker, None);
    worker.run(&format!("kubeadm join --skip-phases=preflight {flags}"));
    cp.kubectl("get node worker-1");

    configure(second, Some(json!({"localAPIEndpoint": {"advertiseAddress": second.address()}})));
    second.run("mkdir -p /etc/kubernetes/pki; tar -xf /shared/cas.tar -C /etc/kubernetes/pki");
    second.rehearse(&format!("kubeadm join {IGNORE} {flags} --dry-run"));
    second.run(&format!("kubeadm join phase control-plane-prepare all {flags}"));
    second.run("cd /etc/kubernetes/pki; openssl verify -CAfile ca.crt -verify_hostname cp-2 apiserver.crt");
    assert_eq!(second.kubectl("get node cp-1 -o name"), "node/cp-1");
}

fn cluster_api(cp: &Host, machine: &Host, pin: &str) {
    cp.run("cd /etc/kubernetes/pki; for file in $(tar -tf /shared/cas.tar | grep -v /$); do tar -xOf /shared/cas.tar $file | cmp - $file; done");
    let members = cp.json("kubeadm etcd members -o json");
    assert_eq!(
        members["members"].as_array().unwrap().iter().map(|member| &member["name"]).collect::<Vec<_>>(),
        ["cp-1"]
    );

    // It stores the configuration again from types of its own, and in the version that it knows.
    let [mut cluster, _] = sandbox_documents(cp);
    cluster["apiVersion"] = json!("kubeadm.k8s.io/v1beta3");
    cluster["featureGates"] = json!({"ControlPlaneKubeletLocalMode": true});
    cluster["apiServer"] = json!({"timeoutForControlPlane": "4m0s", "extraArgs": {"event-ttl": "2h"}});
    cp.write("/patch.json", &json!({"data": {"ClusterConfiguration": yaml::to_string(&cluster)}}).to_string());
    cp.kubectl("-n kube-system patch configmap kubeadm-config --patch-file /patch.json");

    let entries = "token-id=c4p1id token-secret=fedcbafedcba0123 usage-bootstrap-signing=true \
                   usage-bootstrap-authentication=true auth-extra-groups=system:bootstrappers:kubeadm:default-node-token";
    let entries: String = entries.split(' ').map(|entry| format!(" --from-literal={entry}")).collect();
    cp.kubectl(&format!(
        "-n kube-system create secret generic bootstrap-token-c4p1id --type=bootstrap.kubernetes.io/token{entries}"
    ));
    let discovery =
        json!({"apiServerEndpoint": "cp-1:6443", "token": "c4p1id.fedcbafedcba0123", "caCertHashes": [pin]});
    let taint = json!({"key": "node.cluster.x-k8s.io/uninitialized", "effect": "NoSchedule"});
    let join = json!({
        "apiVersion": "kubeadm.k8s.io/v1beta4",
        "kind": "JoinConfiguration",
        "discovery": {"bootstrapToken": discovery},
        "nodeRegistration": {"taints": [taint], "ignorePreflightErrors": ["SystemVerification"]},
    });
    save(machine, "/run/kubeadm/kubeadm-join-config.yaml", &[join]);
    machine.run("kubeadm join --config /run/kubeadm/kubeadm-join-config.yaml");
    assert!(cp.json("kubectl get node worker-2 -o json")["spec"]["taints"].as_array().unwrap().contains(&taint));

    for component in ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
        cp.kubectl(&format!("-n kube-system wait --for=create --timeout=90s pod/{component}-cp-1"));
    }
}
