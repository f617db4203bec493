//! Rollouts, adoption and downloads.

use serde_json::json;

use super::{AUDITED, POLICY, assert_no_credentials, strip, write_policy};
use crate::harness::{BUSYBOX, CURRENT, Host, Lab, PREVIOUS, Workstation, eventually, secs, workstation::HOME};
use crate::steps::{
    assert_clean, assert_etcd, configure, footprint, init_with_upload, mend_corefile, ready_nodes, with_cluster_fields,
    worker_join_in,
};

/// Starts two replicas of a web server behind a Service and a PodDisruptionBudget, and returns the Service's address.
fn start_shop(cp: &Host, min_available: u8) -> String {
    let (labels, metadata) = (json!({"app": "web"}), json!({"name": "web"}));
    let container = json!({
        "name": "web", "image": BUSYBOX, "lifecycle": {"preStop": {"sleep": {"seconds": 5}}},
        "command": ["sh", "-c", "echo ok >/tmp/index.html; trap exit TERM; httpd -fp 8080 -h /tmp & wait"],
        "readinessProbe": {"httpGet": {"port": 8080}, "periodSeconds": 1},
    });
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    let objects = json!({"apiVersion": "v1", "kind": "List", "items": [
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata,
         "spec": {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}},
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"selector": labels, "ports": [{"port": 8080}]}},
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "keep-web"},
         "spec": {"minAvailable": min_available, "selector": {"matchLabels": labels}}},
    ]});
    cp.write("/root/shop.json", &objects.to_string());
    cp.run("kubectl apply -f /root/shop.json; kubectl rollout status deployment web --timeout 2m");
    let address = cp.kubectl("get service web -o jsonpath={.spec.clusterIP}");
    eventually("the Service", secs(60), || cp.try_run(&format!("curl -sfm 1 {address}:8080")).ok());
    address
}

/// As a restart of the leader does, but for long enough that the next drain is due meanwhile.
fn leave_the_controllers_without_a_leader(control_planes: &[Host]) {
    let (cp, gone) = (&control_planes[0], json!({"spec": {"holderIdentity": "gone", "leaseDurationSeconds": 45}}));
    let ready = "get endpointslices -l kubernetes.io/service-name=web -o jsonpath={..conditions.ready}";
    eventually("the evicted pod's replacement", secs(120), || cp.kubectl(ready) == "true true");
    cp.kubectl(&format!("-n kube-system patch lease kube-controller-manager --type merge -p '{gone}'"));
    for host in control_planes {
        host.run("pkill -f ^kube-controller-manager");
    }
}

fn kubelets(cp: &Host) -> String {
    cp.kubectl("get nodes -o jsonpath='{range .items[*]}{.status.nodeInfo.kubeletVersion}{.spec.unschedulable} {end}'")
}

#[test]
fn an_upgrade_that_is_killed_drops_no_request_and_no_write() {
    let lab =
        Lab::up("fleet-upgrade", &format!("--bare --control-planes 3 --workers 3 --kubernetes-version {PREVIOUS}"));
    let names = ["cp-1", "cp-2", "cp-3", "worker-1", "worker-2"];
    let hosts = names.map(|name| lab.host(name));
    let ([cp, second, third, ..], desk) = (&hosts, Workstation::new(lab.host("worker-3"), &hosts));
    desk.make_bundle();
    desk.write_file(&names, "bundle: bundle", |text| text);
    desk.apply();
    let shop = start_shop(cp, 1);

    let until_told =
        |work: &str| format!("n=0; until [[ -e /shared/enough ]]; do n=$((n + 1)); {work}; sleep 0.2; done");
    let requests = third.spawn(&until_told(&format!("curl -sSfm 3 {shop}:8080 2>&1 || date +%T")));
    let writes = second.spawn(&format!(
        "cd /etc/kubernetes/pki; token=$(kubectl create token default --duration 1h)
        kubectl create clusterrolebinding writer --clusterrole edit --serviceaccount default:default >&2
        {}",
        until_told(
            r#"! curl -sfm 3 -o /dev/null --cacert ca.crt -H "Authorization: Bearer $token" --json "{\"metadata\": {\"name\": \"w$n\"}}" \
                https://cp-$((n % 3 + 1)):6443/api/v1/namespaces/default/configmaps || echo configmap/w$n"#
        )
    ));
    desk.write_file(&names, "bundle: bundle", |text| text.replace(PREVIOUS, CURRENT));
    for line in ["[cp-2] [upgrade/staticpods] Moving new manifest", "[worker-1] draining"] {
        let mut run = desk.spawn("kubewright fleet apply --config fleet.yaml --yes --v=1");
        run.wait_for_line(line, secs(600));
        eprintln!("{}", run.kill());
    }
    assert!(kubelets(cp).contains("true"));
    leave_the_controllers_without_a_leader(&hosts[..3]);
    assert_eq!(desk.apply()[0], "uncordon");
    cp.run("touch /shared/enough");
    assert_eq!(cp.kubectl("-n kube-system get services -o name"), "service/kube-dns");

    let answers = requests.wait().success();
    assert_eq!(Vec::from_iter(answers.lines().filter(|line| *line != "ok")), [""; 0]);
    let (acknowledged, stored) = (writes.wait().success(), cp.kubectl("get configmaps -o name"));
    assert_eq!(acknowledged.lines().find(|name| stored.lines().all(|line| line != *name)), None);
    println!("{} requests, {} writes", answers.lines().count(), acknowledged.lines().count());
    assert!(answers.lines().count() > 100 && acknowledged.lines().count() > 100);
    assert_eq!(kubelets(cp), format!("v{CURRENT} ").repeat(5));
    assert!(cp.kubectl("-n kube-system get daemonset kube-proxy -o yaml").contains(&format!("kube-proxy:v{CURRENT}")));
    assert_eq!(desk.apply(), [""; 0]);

    third.off();
    desk.write_file(&names, "bundle: bundle", |text| with_cluster_fields(&text.replace(PREVIOUS, CURRENT), AUDITED));
    desk.fleet("apply --yes").failure("could cost etcd its quorum");
    desk.fleet("remove cp-3 --yes").success();
    assert_etcd(cp, &names[..2]);
    desk.fleet("reset --yes").failure("cp-3: could not connect");
    // Ending a cluster keeps its backups.
    cp.run("ls /etc/kubernetes/tmp/kubeadm-backup-etcd-*/snapshot.db");
    for host in [0, 1, 3, 4].map(|index| &hosts[index]) {
        host.run("rm -r /etc/kubernetes/tmp");
        assert_clean(host);
    }
}

#[test]
fn a_cluster_of_kubeadms_is_adopted_and_what_fails_is_rolled_back() {
    let lab = Lab::up("fleet-adopt", &format!("--bare --control-planes 2 --workers 2 --kubernetes-version {PREVIOUS}"));
    let hosts = ["cp-1", "worker-1", "cp-2"].map(|name| lab.host(name));
    let ([cp, worker, stranger], desk) = (&hosts, Workstation::new(lab.host("worker-2"), &hosts));
    configure(cp, |config| config);
    worker.run(&worker_join_in(&cp.run(&init_with_upload("kubeadm"))));
    mend_corefile(cp);
    desk.make_bundle();
    eventually("Ready nodes", secs(120), || ready_nodes(cp).len() == 2);

    let before = [cp, worker].map(footprint);
    cp.run("install /etc/kubernetes/admin.conf /shared/");
    desk.spawn("kubewright fleet init --kubeconfig /shared/admin.conf >fleet.yaml").wait().success();
    assert_eq!(desk.apply(), [""; 0]);
    let names = ["cp-1", "worker-1"];
    desk.write_file(&names, "", |text| text);
    assert_eq!(desk.apply(), [""; 0]);
    assert_eq!([cp, worker].map(footprint), before);

    stranger.run("kubewright init phase certs ca; kubewright init phase kubeconfig kubelet");
    desk.write_file(&["cp-1", "worker-1", "cp-2"], "", |text| text);
    desk.fleet("apply --yes").failure("cp-2 belongs to another cluster than cp-1");

    // A file and a patch reach the node. A policy that the API server exits on is taken back.
    let fields = format!("bundle: bundle\nrollout: {{drainTimeout: 5s}}\nfiles:{POLICY}");
    let changed = |text: String| {
        with_cluster_fields(&text, AUDITED)
            .replace("nodeRegistration:", "patches: {directory: patches}\nnodeRegistration:")
    };
    desk.0.write(&format!("{HOME}/patches/kubeletconfiguration.yaml"), "maxPods: 77");
    write_policy(&desk, "None");
    desk.write_file(&names, &fields, changed);
    assert_eq!(desk.apply(), ["images", "reconfigure"]);
    cp.run("pgrep -f '^kube-apiserver.*--audit-policy-file'");
    assert!(worker.read("/var/lib/kubelet/config.yaml").contains("maxPods: 77"));
    assert_eq!(desk.apply(), [""; 0]);
    write_policy(&desk, "Nonsense");
    desk.fleet("apply --yes").failure("the old files were put back, and the node runs with them");
    write_policy(&desk, "None");
    assert_eq!(desk.apply(), [""; 0]);

    // The worker's kubelet comes from a package that is held, and the first build of the next one is broken.
    let publish = |version: &str, build: u8, program: &str| {
        let minor = &version[..4];
        worker.run(&format!(
            "cd $(mktemp -d); chmod 755 .; mkdir -p DEBIAN usr/bin; {program}
            printf '%s\\n' 'Package: kubelet' 'Version: {version}-{build}' 'Architecture: all' 'Maintainer: -' 'Description: -' >DEBIAN/control
            repository=/srv/core:/stable:/v{minor}; mkdir -p $repository; dpkg-deb --build . $repository/kubelet.deb; cd $repository
            (dpkg-deb --field kubelet.deb; echo Filename: ./kubelet.deb; stat -c 'Size: %s' kubelet.deb
             echo SHA256: $(sha256sum <kubelet.deb | cut -c-64)) >Packages"
        ));
    };
    let real = |version| format!("ln -s /opt/kubernetes/{version}/kubelet usr/bin/");
    let broken = format!(
        "printf '#!/bin/sh\\n[ $1 = --version ] && echo Kubernetes v{CURRENT}\\n' >usr/bin/kubelet; chmod +x usr/bin/*"
    );
    worker.run(
        "mkdir -p /var/lib/dpkg/{info,updates} /var/{lib/apt/lists,cache/apt/archives}/partial /var/log/apt; touch /var/lib/dpkg/status
        echo 'deb [trusted=yes] file:/srv/core:/stable:/v1.33/ ./' >/etc/apt/sources.list",
    );
    publish(PREVIOUS, 1, &real(PREVIOUS));
    publish(CURRENT, 1, &broken);
    worker.run("apt-get update; apt-get install --yes kubelet; apt-mark hold kubelet");

    start_shop(cp, 2);
    desk.write_file(&names, &fields, |text| changed(text).replace(PREVIOUS, CURRENT));
    let refused = desk.fleet("apply --yes");
    refused.failure("the Pod default/web-");
    refused.failure("budget keep-web");
    assert_eq!(kubelets(cp), format!("v{CURRENT} v{PREVIOUS} "));
    // Pods that are still ending could use up the short drainTimeout.
    cp.kubectl("delete --cascade=foreground -f /root/shop.json");
    desk.fleet("apply --yes").failure("the old kubelet was put back, and its Node is Ready");
    assert_eq!(kubelets(cp), format!("v{CURRENT} v{PREVIOUS} "));
    publish(CURRENT, 2, &real(CURRENT));
    desk.apply();
    assert_eq!(worker.run("apt-mark showhold; dpkg-query -Wf '${Version}' kubelet"), format!("kubelet\n{CURRENT}-2"));
    assert_eq!(kubelets(cp), format!("v{CURRENT} ").repeat(2));
    assert!(desk.fleet("doctor").success().contains("worker-1: healthy"));

    worker.off();
    desk.fleet("apply --yes").failure("worker-1: could not connect");
}

#[test]
fn a_rollback_keeps_an_encryption_key_that_is_in_use() {
    let lab = Lab::bare("fleet-key", 1, 1);
    let (cp, desk) = (lab.host("cp-1"), Workstation::new(lab.host("worker-1"), &[lab.host("cp-1")]));
    let encrypted = "apiServer: {extraArgs: [{name: encryption-provider-config, value: /etc/kubernetes/pki/own.yaml}]}";
    let write = |keys: &[(&str, &str)], scheduler: &str| {
        let keys: Vec<_> = keys.iter().map(|(name, secret)| json!({"name": name, "secret": secret})).collect();
        let resources = json!([{"resources": ["secrets"], "providers": [{"aescbc": {"keys": keys}}]}]);
        let config = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": resources});
        desk.0.write(&format!("{HOME}/own.yaml"), &config.to_string());
        let fields = "bundle: bundle\nfiles: [{from: own.yaml, to: /etc/kubernetes/pki/own.yaml}]";
        desk.write_file(&["cp-1"], fields, |text| with_cluster_fields(&text, &format!("{encrypted}\n{scheduler}")));
    };
    let (old, new) = (("old", "MDEyMzQ1Njc4OWFiY2RlZg=="), ("new", "ZmVkY2JhOTg3NjU0MzIxMA=="));
    desk.make_bundle();
    write(&[old], "");
    desk.apply();

    write(&[("short", "MDEy"), old], "");
    desk.fleet("apply --yes").failure("the old files were put back, and the node runs with them");

    // The scheduler fails after the API server has taken the new key.
    let bad_scheduler = "scheduler: {extraArgs: [{name: nonsense, value: 'true'}]}";
    write(&[new, old], bad_scheduler);
    desk.fleet("apply --yes").failure("the new /etc/kubernetes/pki/own.yaml stays");
    assert!(cp.read("/etc/kubernetes/pki/own.yaml").contains(new.1));
    cp.kubectl("create secret generic written-since");
    cp.run("grep -rqa k8s:enc:aescbc:v1:new: /var/lib/etcd");

    // The API server writes with another key, and then cannot be asked.
    write(&[("newer", "MDAwMDExMTEyMjIyMzMzMw=="), new, old], bad_scheduler);
    let writer = cp.spawn(
        "until grep -q nonsense /etc/kubernetes/manifests/kube-scheduler.yaml; do sleep 0.1; done
        kubectl create secret generic written-meanwhile; mv /etc/kubernetes/admin.conf /root/",
    );
    desk.fleet("apply --yes").failure("the new /etc/kubernetes/pki/own.yaml stays");
    writer.wait().success();
    cp.run("mv /root/admin.conf /etc/kubernetes/; grep -rqa k8s:enc:aescbc:v1:newer: /var/lib/etcd");
    assert!(cp.read("/etc/kubernetes/pki/own.yaml").contains("newer"));
}

#[test]
fn a_restore_that_the_first_host_refuses_stops_no_member() {
    let lab = Lab::bare("fleet-refusal", 2, 1);
    let names = ["cp-1", "cp-2"];
    let hosts = names.map(|name| lab.host(name));
    let ([cp, second], desk) = (&hosts, Workstation::new(lab.host("worker-1"), &hosts));
    desk.write_file(&names, "", |text| text);
    desk.apply();
    cp.run("kubewright etcd snapshot save /shared/before.tar; kubectl create configmap after");
    desk.0.run(&format!("install -o operator /shared/before.tar {HOME}"));

    for (fault, repair, cause) in [
        ("cp pki/sa.key /root; openssl genrsa -out pki/sa.key", "cp /root/sa.key pki", "sa.key"),
        ("touch /var/lib/etcd/.restoring", "rm -f /var/lib/etcd/.restoring", ".restoring"),
    ] {
        cp.run(&format!("cd /etc/kubernetes; {fault}"));
        desk.fleet("restore before.tar --yes").failure(cause);
        assert_etcd(second, &names);
        cp.run(&format!("systemctl is-active kubelet; kubectl get configmap after; cd /etc/kubernetes; {repair}"));
    }
    desk.fleet("restore before.tar --yes").success();
    assert_etcd(second, &names);
    second.try_run("kubectl get configmap after").failure("NotFound");
}

#[test]
fn programs_and_images_are_downloaded_checked_and_bundled() {
    let lab = Lab::bare("fleet-downloads", 1, 1);
    let (cp, desk) = (lab.host("cp-1"), Workstation::new(lab.host("worker-1"), &[lab.host("cp-1")]));
    desk.0.run(&format!(
        r#"arch=$(dpkg --print-architecture); at() {{ mkdir -p /srv/$1; cd /srv/$1; }}
        at dl.k8s.io/release/v{CURRENT}/bin/linux/$arch; ln -s /opt/kubernetes/{CURRENT}/kubelet .; echo {} >kubelet.sha256
        at github.com/opencontainers/runc/releases/download/v1.3.3; cp $(command -v runc) runc.$arch; sha256sum runc.$arch >runc.sha256sum
        at github.com/containerd/containerd/releases/download/v2.1.5; file=containerd-static-2.1.5-linux-$arch.tar.gz
        tar -C /usr -cI 'gzip -1' -f $file bin/{{containerd,containerd-shim-runc-v2,ctr}}; sha256sum $file >$file.sha256sum
        at github.com/containernetworking/plugins/releases/download/v1.8.0; file=cni-plugins-linux-$arch-v1.8.0.tgz
        tar -C /usr/lib/cni -czf $file ./loopback; sha256sum $file >$file.sha256
        systemd-run busybox httpd -fp 127.0.0.1:8000 -h /srv
        echo '{{version: 0.1, storage: {{filesystem: {{rootdirectory: /var/lib/registry}}}}, http: {{addr: "127.0.0.1:5000"}}}}' >/registry.yaml
        systemd-run docker-registry serve /registry.yaml; until curl -s 127.0.0.1:5000; do sleep 0.1; done
        for image in kube-{{apiserver,controller-manager,scheduler,proxy}} etcd pause coredns; do
            ctr -n k8s.io images push --plain-http localhost:5000/$image:v{CURRENT} {BUSYBOX}
        done
        for image in etcd:3.5.16-0 pause:3.10.1 coredns:v1.8.4; do ctr -n k8s.io images push --plain-http localhost:5000/$image {BUSYBOX}; done"#,
        "0".repeat(64)
    ));
    let fleet = |arguments| {
        desk.spawn(&format!("KUBEWRIGHT_MIRROR=http://127.0.0.1:8000 kubewright fleet {arguments} --config fleet.yaml"))
            .wait()
    };
    strip(&cp);
    desk.write_file(&["cp-1"], &format!("files:{}", super::UNPRIVILEGED), |text| text);
    fleet("apply --yes").failure("kubelet does not match its published SHA-256");
    cp.run("test ! -e /usr/local/bin/kubewright");
    desk.0.run("cd /srv/dl.k8s.io/release/*/bin/linux/*; sha256sum <kubelet | cut -c-64 >kubelet.sha256");
    fleet("apply --yes").success();
    assert_eq!(ready_nodes(&cp), ["cp-1"]);
    assert_no_credentials(&cp);

    // The cache has the kubelet by now.
    desk.0.run("rm -r /srv/dl.k8s.io");
    desk.write_file(&["cp-1"], "bundle: made", |text| with_cluster_fields(&text, "imageRepository: localhost:5000"));
    fleet("bundle").success();
    assert_eq!(desk.0.run(&format!("cd {HOME}/made/v{CURRENT}/*; ls bin cni | xargs; ls images | wc -l")), BUNDLED);
    let image = "localhost:5000/pause:3.10.1";
    desk.0.run(&format!(
        "ctr -n fresh images import {HOME}/made/*/*/images/*pause*; ctr -n fresh images list -q | grep {image}"
    ));

    // A host that has neither containerd's configuration nor a supplied one gets ours.
    fleet("reset --yes").success();
    cp.run("systemctl stop containerd; echo 'disabled_plugins = [\"cri\"]' >/etc/containerd/config.toml; rm /etc/default/kubelet");
    desk.write_file(&["cp-1"], "", |text| text.replace("[SystemVerification]", "[]"));
    fleet("apply --yes").failure("SystemVerification");
    cp.run(
        "containerd config dump | grep 'SystemdCgroup = true'; test -e /etc/containerd/config.toml.before-kubewright",
    );
}

const BUNDLED: &str = "bin: containerd containerd-shim-runc-v2 ctr kubelet kubewright runc cni: loopback\n7";
