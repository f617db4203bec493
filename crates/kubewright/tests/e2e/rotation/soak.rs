use std::time::Duration;

use serde_json::json;

use crate::harness::{BUSYBOX, Host, Lab, Workstation, eventually, secs, virtual_ip, workstation::HOME};
use crate::steps::{
    ETCDCTL, assert_etcd, await_ready, configure, extras, init_with_upload, kill_at_line, mend_corefile,
    start_external_etcd, with_external_etcd, worker_join, worker_join_in,
};

const PKI: &str = "/etc/kubernetes/pki";
/// Reads the CA once and its token for each request, as client libraries do. The host lends its curl.
const CALLER: &str = r#"cd /var/run/secrets/kubernetes.io/serviceaccount; busybox cp ca.crt /host/run/callers-ca.crt; trap exit TERM
    while :; do
        code=$(busybox chroot /host curl -sm 1 -o /dev/null -w '%{http_code}' --cacert /run/callers-ca.crt \
            -H "Authorization: Bearer $(busybox cat token)" https://10.96.0.1/api)
        echo "$code $(busybox cut -d ' ' -f 1 /proc/uptime)" >>/host/run/calls; busybox sleep 0.2
    done"#;

fn start_caller(cp: &Host, node: &Host) {
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "caller", "namespace": "kube-system"}, "spec": {
        "nodeName": node.name(),
        "containers": [{"name": "caller", "image": BUSYBOX, "command": ["sh", "-c", CALLER],
            "volumeMounts": [{"name": "host", "mountPath": "/host"}]}],
        "volumes": [{"name": "host", "hostPath": {"path": "/"}}],
    }});
    cp.write("/root/caller.json", &pod.to_string());
    eventually("the pod", secs(60), || cp.try_run("kubectl create -f /root/caller.json").ok());
    assert_caller_works(node);
}

#[track_caller]
fn assert_caller_works(node: &Host) {
    let count = || node.try_run("grep -c ^200 /run/calls").stdout.trim().parse().unwrap_or(0);
    let before = count();
    eventually("the pod's calls", secs(120), || count() > before + 10);
}

/// The longest time between two lines that begin with `good`, and end in seconds.
fn longest_gap(log: &str, good: &str) -> Duration {
    let lines = log.lines().filter(|line| line.starts_with(good));
    let times: Vec<f64> = lines.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect();
    times.windows(2).map(|pair| Duration::from_secs_f64(pair[1] - pair[0])).max().unwrap()
}

/// A digest of each key that a rotation replaces.
fn keys(cp: &Host) -> Vec<String> {
    let listed =
        cp.run(&format!("cd {PKI}; sha256sum ca.key etcd/ca.key front-proxy-ca.key sa.key kubewright-encryption.yaml"));
    listed.lines().map(str::to_owned).collect()
}

/// Keeps what a thief would have taken.
fn steal(cp: &Host) {
    cp.run(&format!("cp -r {PKI} /root/stolen; kubectl create token default >/root/stolen/token; cp /etc/kubernetes/*admin.conf /root/stolen"));
}

/// Whether each stolen credential works: two client certificates, a token, the front proxy's, a kubelet's client and etcd's.
fn stolen_work(cp: &Host) -> [bool; 6] {
    let curl = |arguments: &str| format!("cd /root/stolen; curl -skf -o /dev/null {arguments}");
    let kubectl = |file: &str| format!("kubectl --kubeconfig /root/stolen/{file} get nodes");
    [
        kubectl("admin.conf"),
        kubectl("super-admin.conf"),
        curl("-H \"Authorization: Bearer $(<token)\" https://localhost:6443/api"),
        curl("--cert front-proxy-client.crt --key front-proxy-client.key -H 'X-Remote-User: a' https://localhost:6443/api"),
        curl("--cert apiserver-kubelet-client.crt --key apiserver-kubelet-client.key https://worker-1:10250/pods"),
        curl("--cert apiserver-etcd-client.crt --key apiserver-etcd-client.key https://127.0.0.1:2379/version"),
    ]
    .map(|script| cp.try_run(&script).ok())
}

/// Runs `rotate` by hand on both nodes in turn, until it has ended.
fn finish(cp: &Host, worker: &Host) {
    for _ in 0..5 {
        if cp.json("kubewright rotate -o json")["stage"] == "done" {
            return;
        }
        worker.run("kubewright rotate");
    }
    panic!("{}", cp.run("kubewright rotate"));
}

#[track_caller]
fn assert_healthy(cp: &Host, worker: &Host) {
    assert_caller_works(worker);
    cp.kubectl("-n kube-system logs caller");
    assert_eq!(cp.kubectl("get secret till -o jsonpath={.data.code} | base64 -d"), "swordfish");
    for host in [cp, worker] {
        let diagnosis = || host.json("kubewright doctor -o json || true");
        eventually(&format!("doctor, which says {}", diagnosis()), secs(90), || diagnosis()["findings"] == json!([]));
    }
}

fn two_nodes(lab: &Lab) -> (Host<'_>, Host<'_>) {
    let (cp, worker) = (lab.host("cp-1"), lab.host("worker-1"));
    configure(&cp, |config| config + &extras("encryption: {enabled: true}"));
    cp.run(&init_with_upload("kubewright"));
    mend_corefile(&cp);
    worker.run(&worker_join(&cp));
    cp.kubectl("create secret generic till --from-literal code=swordfish");
    start_caller(&cp, &worker);
    steal(&cp);
    (cp, worker)
}

#[test]
fn a_fleet_replaces_every_key_under_a_writer_and_a_pod() {
    let lab = Lab::bare("rotate-fleet", 4, 2);
    let names = ["cp-1", "cp-2", "cp-3", "worker-1", "cp-4"];
    let hosts = names.map(|name| lab.host(name));
    let ([cp, _, third, worker, late], desk) = (&hosts, Workstation::new(lab.host("worker-2"), &hosts));
    let write = |names| desk.write_file(names, "", |text| virtual_ip::configured(&text) + "profile: cis\n");
    write(&names[..4]);
    desk.apply();
    mend_corefile(cp);
    cp.kubectl("create secret generic till --from-literal code=swordfish");
    start_caller(cp, worker);
    steal(cp);
    assert_eq!(stolen_work(cp), [true; 6]);
    let before = keys(cp);

    // A bootstrap token is the one credential that no rotation ends.
    let token = cp.run("kubewright token create --groups system:bootstrappers:writers");
    cp.kubectl("create rolebinding writers --clusterrole edit --group system:bootstrappers:writers");
    desk.0.write("/root/ca.crt", &cp.read(&format!("{PKI}/ca.crt")));
    let mut writer = desk.0.spawn(&format!(
        r#"until [[ -e /run/enough ]]; do
             n=$((n + 1))
             ! curl -sfm 2 -o /dev/null --cacert /root/ca.crt -H 'Authorization: Bearer {token}' --json "{{\"metadata\": {{\"name\": \"w$n\"}}}}" \
               https://{}:6443/api/v1/namespaces/default/secrets || echo "w$n $EPOCHREALTIME"
             sleep 0.2
           done"#,
        virtual_ip::ADDRESS
    ));
    writer.wait_for_line("w", secs(30));
    worker.run(": >/run/calls");

    assert!(desk.fleet("rotate all --dry-run").success().contains("copy of admin.conf"));
    desk.fleet("rotate all").failure("the answer was not yes");
    assert_eq!(keys(cp), before);
    let rotated = desk.fleet("rotate all --yes --v=1");
    println!("{}\nrotated in {:?}", rotated.success(), rotated.elapsed);
    assert!(rotated.stderr.contains("kube-system/caller"), "{rotated}");
    assert_caller_works(worker);
    desk.0.run("touch /run/enough");
    let (written, calls) = (writer.wait().success(), worker.read("/run/calls"));
    let stored = third.kubectl("get secrets -o name") + "\n";
    assert!(written.lines().all(|line| stored.contains(&format!("/{}\n", line.split(' ').next().unwrap()))));
    let gaps = [longest_gap(&written, "w"), longest_gap(&calls, "200")];
    println!("{} writes and {} calls; the longest gaps were {gaps:?}", written.lines().count(), calls.lines().count());

    assert!(!calls.contains("401 "));
    assert_eq!(stolen_work(cp), [false; 6]);
    assert!(keys(cp).iter().all(|key| !before.contains(key)));
    assert_eq!(keys(cp), keys(third));
    let old = cp.run("sed -s -n 12p /root/stolen/{ca,front-proxy-ca}.crt");
    let published = cp.kubectl("get configmaps --all-namespaces -o json");
    let published = published.lines().filter(|line| !line.contains("rotation.json"));
    assert!(!published.into_iter().any(|line| old.lines().any(|part| line.contains(part))));
    assert_etcd(cp, &names[..3]);
    assert_healthy(cp, worker);
    desk.fleet("doctor --profile cis").success();

    // Clients that know only the old CA also accept a control plane that joins later.
    write(&names);
    assert!(!desk.apply().contains(&"reconfigure".to_owned()));
    desk.0.run("curl -sf --cacert /root/ca.crt https://cp-4:6443/version");
    assert_eq!(keys(late), keys(cp));
    let failed_calls = Vec::from_iter(calls.lines().filter(|line| !line.starts_with("200")));
    assert!(gaps.iter().all(|gap| *gap <= secs(5)), "{gaps:?}; these calls failed: {failed_calls:?}");
}

#[test]
fn a_rotation_that_is_killed_in_each_round_finishes_and_an_older_snapshot_restores() {
    let lab = Lab::bare("rotate-kills", 1, 1);
    let (cp, worker) = &two_nodes(&lab);
    cp.run("kubewright etcd snapshot save /root/before.tar");
    cp.run(&format!("{ETCDCTL} snapshot save /root/before.db"));
    let before = keys(cp);
    worker.try_run("kubewright rotate all --yes").failure("runs on a control plane");

    kill_at_line(cp, "kubewright rotate all --yes", "Moving new manifest to *etcd.yaml*");
    assert_eq!(cp.json("kubewright rotate all -o json")["next"], json!(["worker-1"]));
    assert!(cp.try_run("kubewright doctor").stdout.contains("Round 1 of 3"));
    cp.try_run("kubewright reconfigure --discard-edits --yes").failure("a rotation of the CA is under way");
    // No private key is in etcd in the clear, although ConfigMaps are not encrypted.
    assert_eq!(
        cp.run(&format!("{ETCDCTL} get --prefix /registry | tr -d '\\0' | grep -ac 'PRIVATE KEY' || true")),
        "0"
    );
    kill_at_line(worker, "kubewright rotate", "Restarting the kubelet");
    worker.run("kubewright rotate");

    kill_at_line(cp, "kubewright rotate", "Moving new manifest to *apiserver.yaml*");
    cp.off();
    cp.on();
    cp.run("kubewright rotate");
    worker.off();
    assert_eq!(cp.json("kubewright rotate -o json")["next"], json!(["worker-1"]));
    worker.on();
    worker.run("kubewright rotate");
    kill_at_line(cp, "kubewright rotate", "Rewriting secrets");
    assert_eq!(stolen_work(cp), [true; 6]);

    kill_at_line(cp, "kubewright rotate", "Moving new manifest to *controller-manager.yaml*");
    cp.try_run("kubewright rotate --abort").failure("the last round has begun");
    finish(cp, worker);
    assert_eq!(stolen_work(cp), [false; 6]);
    assert!(keys(cp).iter().all(|key| !before.contains(key)));
    assert_healthy(cp, worker);
    assert!(cp.run("kubewright reconfigure --dry-run").lines().all(|line| !line.contains("To do")));

    for snapshot in ["before.tar", "before.db"] {
        cp.kubectl("delete secret till");
        cp.run(&format!("kubewright etcd snapshot restore /root/{snapshot} --yes"));
        assert_eq!(cp.kubectl("get secret till -o jsonpath={.data.code} | base64 -d"), "swordfish");
        assert_caller_works(worker);
        assert_eq!(stolen_work(cp), [false; 6]);
    }
    worker.run("kubewright reset --force");
    worker.run(&worker_join(cp));
    await_ready(cp, &["cp-1", "worker-1"]);
}

#[test]
fn a_rotation_is_aborted_in_two_rounds_and_a_leak_waits_for_no_worker() {
    let lab = Lab::bare("rotate-abort", 1, 1);
    let (cp, worker) = &two_nodes(&lab);
    let manifests = || cp.run(&format!("cat /etc/kubernetes/manifests/* {PKI}/{{ca.crt,sa.pub,etcd/ca.crt}}"));
    let before = (keys(cp), manifests());

    kill_at_line(cp, "kubewright rotate all --yes", "Moving new manifest to *controller-manager.yaml*");
    cp.run("kubewright rotate --abort");
    finish(cp, worker);
    assert_eq!((keys(cp), manifests()), before);

    cp.run("kubewright rotate all --yes");
    worker.run("kubewright rotate");
    cp.run("kubewright rotate");
    worker.run("kubewright rotate");
    cp.kubectl("create secret generic meanwhile --from-literal code=marlin");
    kill_at_line(cp, "kubewright rotate --abort", "Moving new manifest to *apiserver.yaml*");
    finish(cp, worker);
    assert_eq!((keys(cp), manifests()), before);
    assert_eq!(stolen_work(cp), [true; 6]);
    assert_eq!(cp.kubectl("get secret meanwhile -o jsonpath={.data.code} | base64 -d"), "marlin");
    assert_healthy(cp, worker);

    cp.run("cd /root; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=company -keyout own.key -out own.crt");
    let supply =
        |key: &str| cp.try_run(&format!("kubewright rotate ca --now --yes --ca-cert /root/own.crt --ca-key {key}"));
    supply("/root/stolen/ca.key").failure("the supplied CA cannot be used");
    worker.off();
    await_ready(cp, &["cp-1"]);
    let leak = supply("/root/own.key");
    assert!(leak.ok() && leak.stderr.contains("left out; run 'kubewright rotate' on each: worker-1"), "{leak}");
    assert_eq!(cp.read(&format!("{PKI}/ca.crt")), cp.read("/root/own.crt"));
    worker.on();
    worker.try_run("kubewright rotate").failure("join again");
    worker.run("kubewright reset --force");
    worker.run(&worker_join(cp));
    await_ready(cp, &["cp-1", "worker-1"]);
}

#[test]
fn a_fleet_is_killed_while_it_takes_a_supplied_ca_and_then_restores_an_older_snapshot_on_its_hosts() {
    let lab = Lab::bare("rotate-restore", 2, 2);
    let names = ["cp-1", "cp-2", "worker-1"];
    let hosts = names.map(|name| lab.host(name));
    let ([cp, second, _], desk) = (&hosts, Workstation::new(lab.host("worker-2"), &hosts));
    let log = "  local:\n    extraArgs: [{name: wal-dir, value: /var/lib/etcd/log}]\n";
    desk.write_file(&names, "", |text| text.replace("  local:\n", log) + &extras("encryption: {enabled: true}"));
    desk.apply();
    cp.kubectl("create secret generic till --from-literal code=swordfish");
    cp.run("kubewright etcd snapshot save /shared/before.tar; kubectl delete secret till");
    desk.0.run(&format!("install -o operator /shared/before.tar {HOME}"));
    desk.spawn("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=company -keyout own.key -out own.crt")
        .wait()
        .success();

    let rotate = "kubewright fleet rotate ca --config fleet.yaml --ca-cert own.crt --ca-key own.key --yes --v=1";
    let mut first = desk.spawn(rotate);
    first.wait_for_line("[cp-1] [rotate] Round 2 of 3", secs(400));
    first.kill();
    desk.spawn(rotate).wait().success();
    let own = desk.0.read(&format!("{HOME}/own.crt"));
    assert!(hosts.iter().all(|host| host.read(&format!("{PKI}/ca.crt")) == own));

    desk.fleet("restore before.tar --yes").success();
    assert_eq!(second.kubectl("get secret till -o jsonpath={.data.code} | base64 -d"), "swordfish");
    assert!(hosts.iter().all(|host| host.read(&format!("{PKI}/ca.crt")) == own));
    assert_etcd(cp, &names[..2]);
    await_ready(cp, &names);
    second.run(
        "ls /var/lib/etcd*before-restore-*/member/snap/db; find /var/lib/etcd* -path '*before-restore*.wal' | grep .",
    );
}

#[test]
fn a_cluster_of_kubeadms_with_an_external_etcd_gets_new_keys_and_stays_kubeadms() {
    let lab = Lab::bare("rotate-kubeadm", 1, 2);
    let [cp, store, worker] = &["cp-1", "worker-1", "worker-2"].map(|name| lab.host(name));
    start_external_etcd(store, cp);
    configure(cp, with_external_etcd);
    worker.run(&worker_join_in(&cp.run(&(init_with_upload("kubeadm") + ",ExternalEtcdVersion"))));
    mend_corefile(cp);
    start_caller(cp, worker);
    cp.kubectl("create secret generic till --from-literal code=swordfish");
    let legacy = json!({"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token",
        "metadata": {"name": "legacy", "annotations": {"kubernetes.io/service-account.name": "default"}}});
    cp.run(&format!("echo '{legacy}' | kubectl create -f -; cp /etc/kubernetes/admin.conf /root/old.conf"));

    cp.try_run("kubewright rotate etcd-ca --yes").failure("etcd is external");
    cp.write("/root/extras.yaml", &extras("encryption: {enabled: true}"));
    cp.run("kubewright reconfigure --config /root/extras.yaml --yes");
    assert!(!store.try_run(&format!("{ETCDCTL} get --prefix /registry/secrets | grep -a swordfish")).ok());
    cp.run("kubewright rotate all --yes");
    finish(cp, worker);

    assert!(!cp.try_run("kubectl --kubeconfig /root/old.conf get nodes").ok());
    let token = "$(kubectl get secret legacy -o jsonpath={.data.token} | base64 -d)";
    cp.run(&format!("curl -skf -H \"Authorization: Bearer {token}\" https://localhost:6443/api"));
    assert_healthy(cp, worker);
    cp.run("kubeadm certs renew all; kubewright certs renew all --restart");
    worker.run("kubeadm reset --force");
    cp.kubectl("delete node worker-2");
    worker.run(&worker_join_in(&cp.run("kubeadm token create --print-join-command")));
    await_ready(cp, &["cp-1", "worker-2"]);

    // etcd's data outlives this host, so its key has to.
    cp.run("kubewright reset --force; ls /etc/kubernetes/tmp/kubeadm-backup-etcd-keys-*/kubewright-encryption.yaml");
}
