//! Upgrading and reconfiguring running clusters.

mod soak;

use crate::{
    harness::{CONFIG, CURRENT, Host, IGNORE, Lab, Outcome, PREVIOUS, eventually, secs},
    steps::{footprint, kill_at_line, local_kubectl, with_cluster_fields},
};

const MANIFESTS: &str = "/etc/kubernetes/manifests";

#[test]
fn one_control_plane_is_upgraded_and_reconfigured() {
    let lab = Lab::up("upgrade", &format!("--kubernetes-version {PREVIOUS}"));
    let cp = lab.host("cp-1");
    looking_changes_nothing(&cp);

    let before = contents(&cp);
    break_flags(&cp, "kube-apiserver");
    let broken = cp.try_run(&format!("{} --patches /root/broken", apply()));
    broken.failure("its log ends: Error: unknown flag: --no-such-flag");
    broken.failure("kube-apiserver is ready again");
    assert_eq!(contents(&cp), before);
    assert_eq!((served_version(&cp), stored_version(&cp)), (PREVIOUS.into(), PREVIOUS.into()));

    cp.kubectl("-n kube-system get configmap coredns -o yaml | sed 's/cache 30/cache 31/' | kubectl replace -f -");
    cp.run("echo 'containerLogMaxFiles: 7' >>/var/lib/kubelet/config.yaml");
    let serial = "openssl x509 -noout -serial -in /etc/kubernetes/pki/apiserver.crt";
    let old_serial = cp.run(serial);
    kill_at_line(&cp, &apply(), "Renewing front-proxy-client certificate");
    let settings = format!("kubernetesVersion: v{CURRENT}, forceUpgrade: true, ignorePreflightErrors: [all]");
    cp.write(
        "/root/upgrade.yaml",
        &format!("{{apiVersion: kubeadm.k8s.io/v1beta4, kind: UpgradeConfiguration, apply: {{{settings}}}}}"),
    );
    let finished = cp.run("kubewright upgrade apply --config /root/upgrade.yaml");
    for line in ["An earlier run was interrupted", "kube-proxy answers", "DNS answers"] {
        assert!(finished.contains(line), "{finished}");
    }
    assert_eq!(
        cp.kubectl("-n kube-system get daemonset kube-proxy -o jsonpath={..updatedNumberScheduled}/{..numberReady}"),
        "1/1"
    );
    assert_upgraded(&cp);
    assert_addons_upgraded(&cp);
    assert_ne!(cp.run(serial), old_serial);
    assert!(cp.read("/var/lib/kubelet/config.yaml").contains("containerLogMaxFiles: 7"));
    cp.run("systemctl restart kubelet");
    assert!(cp.kubectl("-n kube-system get configmap coredns -o yaml").contains("cache 31"));
    cp.run("for file in /etc/kubernetes/tmp/kubeadm-backup-etcd-*/snapshot.db; do etcdutl snapshot status $file; done");

    let running = processes(&cp);
    assert!(cp.run(&apply()).contains("manifests are equal"));
    assert_eq!(processes(&cp), running);

    a_name_and_a_flag_are_added(&cp);
}

fn looking_changes_nothing(cp: &Host) {
    let before = footprint(cp);
    let plan = cp.json(&format!("kubewright upgrade plan v{CURRENT} -o json"));
    let rows = plan["availableUpgrades"][0]["components"].as_array().unwrap();
    let server = rows.iter().find(|row| row["name"] == "kube-apiserver").unwrap();
    assert!(server["currentVersion"] == format!("v{PREVIOUS}") && server["newVersion"] == format!("v{CURRENT}"));
    assert!(cp.run("kubewright upgrade plan").contains("kubewright upgrade apply v1.34."));
    let diff = cp.run(&format!("kubewright upgrade diff v{CURRENT}"));
    assert!(diff.contains(&format!("\n+    image: registry.k8s.io/kube-scheduler:v{CURRENT}\n")), "{diff}");
    assert_eq!(cp.run("kubewright upgrade diff"), "");

    cp.try_run("kubewright upgrade apply -y").failure("Required arguments: [version]");
    cp.try_run("kubewright upgrade apply -y v1.99.0").failure("v1.99.0 is not supported");
    cp.try_run(&format!("kubewright upgrade apply -y v1.35.0 {IGNORE}")).failure("would skip a minor version");
    cp.run("echo 'KUBELET_EXTRA_ARGS=--register-schedulable=true' | install -D /dev/stdin /etc/sysconfig/kubelet");
    cp.try_run(&apply()).failure("[ERROR RemovedFlag]: kubelet exits on --register-schedulable");
    cp.run("rm /etc/sysconfig/kubelet");
    cp.try_run(&format!("kubewright upgrade apply -y v1.34.0-rc.1 {IGNORE}")).failure("--allow-release-candidate");
    cp.try_run(&format!("echo n | kubewright upgrade apply v{CURRENT} {IGNORE}")).failure("won't proceed");
    let config = cp.read(CONFIG).replace("10.96.0.0/12", "10.9.0.0/16");
    reconfigure(cp, &config).failure("ClusterConfiguration.networking.serviceSubnet was");
    assert_eq!(footprint(cp), before);

    cp.run("mv /etc/kubernetes/pki/ca.key /root/");
    cp.try_run("kubewright reconfigure --yes").failure("[ERROR CAKey]: /etc/kubernetes/pki/ca.key is missing");
    let diagnosis = cp.try_run("kubewright doctor");
    assert!(!diagnosis.ok() && diagnosis.stdout.contains("ca.key is missing"), "{diagnosis}");
    assert!(!diagnosis.stdout.contains("cluster-signing"), "{diagnosis}");
    cp.run("mv /root/ca.key /etc/kubernetes/pki/");

    assert!(rehearse(cp, &apply()).contains("[dryrun] Would restart kube-apiserver"));
    assert_eq!(stored_version(cp), PREVIOUS);
}

fn a_name_and_a_flag_are_added(cp: &Host) {
    let fields = "apiServer: {certSANs: [api.example.test]}\nscheduler: {extraArgs: [{name: v, value: '2'}]}";
    let config = with_cluster_fields(&cp.read(CONFIG).replace(PREVIOUS, CURRENT), fields);
    cp.write("/root/next.yaml", &config);
    let shown = rehearse(cp, "kubewright reconfigure --config /root/next.yaml");
    assert!(shown.contains("+    - --v=2") && shown.contains("again, with api.example.test"), "{shown}");

    // Another command takes the lock while the question is open.
    cp.run("mkfifo /run/answer");
    let mut asking = cp.spawn("kubewright reconfigure --config /root/next.yaml 0<>/run/answer");
    asking.wait_for_line("To do: restart kube-scheduler", secs(60));
    let before = processes(cp);
    reconfigure(cp, &config).success();
    cp.run("echo y >/run/answer");
    asking.wait().failure("this node has changed since the plan was made");
    assert_eq!(restarted(cp, &before), ["kube-scheduler"]);
    assert!(cp.run("pgrep -ax kube-scheduler").contains(" --v=2"));
    assert_eq!(cp.kubectl("--tls-server-name api.example.test get --raw /readyz"), "ok");
    assert!(cp.kubectl("-n kube-system get configmap kubeadm-config -o yaml").contains("api.example.test"));
    assert!(cp.run("kubewright reconfigure").contains("has the cluster's configuration already"));

    // The kubelet's and kube-proxy's settings change too, in a run that is killed with the API server down.
    let kubelet = "---\napiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nmaxPods: 77\n";
    let config = config.replace("mode: nftables", "mode: nftables\nconfigSyncPeriod: 7m") + kubelet;
    let config = config.replace("{certSANs:", "{extraArgs: [{name: event-ttl, value: 2h}], certSANs:");
    cp.write("/root/next.yaml", &config);
    kill_at_line(cp, "kubewright reconfigure --config /root/next.yaml --yes", "kube-apiserver.yaml\"");
    reconfigure(cp, &config).success();
    assert!(cp.run("pgrep -ax kube-apiserver").contains("--event-ttl=2h"));
    let proxy = "grep 'configSyncPeriod: 7m0s' /proc/$(pgrep -x kube-proxy)/root/var/lib/kube-proxy/config.conf";
    eventually("the kubelet and kube-proxy to have their settings", secs(180), || {
        cp.kubectl("get nodes -o jsonpath={..capacity.pods}") == "77" && cp.try_run(proxy).ok()
    });
}

/// Runs a command as a dry run, which must leave the node alone.
#[track_caller]
fn rehearse(cp: &Host, command: &str) -> String {
    let before = (contents(cp), processes(cp));
    let shown = cp.run(&format!("{command} --dry-run"));
    assert_eq!((contents(cp), processes(cp)), before);
    shown
}

fn apply() -> String {
    format!("kubewright upgrade apply v{CURRENT} --yes {IGNORE}")
}

fn reconfigure(cp: &Host, config: &str) -> Outcome {
    cp.write("/root/next.yaml", config);
    cp.try_run("kubewright reconfigure --config /root/next.yaml --yes")
}

/// Puts a patch in `/root/broken` with which a component cannot start.
fn break_flags(cp: &Host, component: &str) {
    cp.run("rm -rf /root/broken");
    let patch = r#"[{"op": "add", "path": "/spec/containers/0/command/-", "value": "--no-such-flag"}]"#;
    cp.write(&format!("/root/broken/{component}+json.json"), patch);
}

/// The checksum and mode of every manifest, certificate, key and kubeconfig, and of the kubelet's settings.
fn contents(host: &Host) -> String {
    host.run(
        "find /etc/kubernetes /var/lib/kubelet/*.{yaml,env} -name tmp -prune \
            -o -type f -printf '%m ' -exec sha256sum {} ';' | sort -k3",
    )
}

const PROGRAMS: [&str; 4] = ["etcd", "kube-apiserver", "kube-controller", "kube-scheduler"];

fn processes(cp: &Host) -> [String; 4] {
    PROGRAMS.map(|name| cp.try_run(&format!("pgrep -x {name}")).stdout)
}

fn restarted(cp: &Host, before: &[String; 4]) -> Vec<&'static str> {
    let pairs = PROGRAMS.into_iter().zip(processes(cp)).zip(before);
    pairs.filter(|((_, now), before)| now != *before).map(|((name, _), _)| name).collect()
}

fn served_version(cp: &Host) -> String {
    cp.run(&format!("{} get --raw /version | jq -r '.gitVersion[1:]'", local_kubectl(cp)))
}

fn stored_version(cp: &Host) -> String {
    cp.kubectl("-n kube-system get configmap kubeadm-config -o yaml | sed -n 's/^ *kubernetesVersion: v//p'")
}

/// The processes themselves are of the new version, and their manifests are those that kubeadm would write.
#[track_caller]
fn assert_upgraded(cp: &Host) {
    assert_eq!((served_version(cp), stored_version(cp)), (CURRENT.into(), CURRENT.into()));
    for program in ["kube-controller", "kube-scheduler"] {
        assert_eq!(cp.run(&format!("/proc/$(pgrep -x {program})/exe --version")), format!("Kubernetes v{CURRENT}"));
    }
    // kubeadm needs the API server's mirror pod. A new kubelet deletes that, and may create it only at its next sync.
    let is_mirrored = format!(
        "uid=$({} -n kube-system get pod kube-apiserver-{} -o jsonpath='{{.metadata.annotations.kubernetes\\.io/config\\.mirror}}')
        grep -q \"/pods/$uid/\" /proc/$(pgrep -x kube-apiserver)/mountinfo",
        local_kubectl(cp),
        cp.name()
    );
    eventually("the running API server's mirror pod", secs(180), || cp.try_run(&is_mirrored).ok());
    assert_eq!(cp.run(&format!("/opt/kubernetes/{CURRENT}/kubeadm upgrade diff v{CURRENT} | sed '/^.upgrade/d'")), "");
    cp.run(&format!("! grep -r restarted-at {MANIFESTS} && test ! -e /var/lib/kubelet/kubewright/operation.json"));
}

fn proxy_image(cp: &Host) -> String {
    cp.kubectl("-n kube-system get daemonset kube-proxy -o jsonpath={..image}")
}

#[track_caller]
fn assert_addons_upgraded(cp: &Host) {
    assert!(proxy_image(cp).ends_with(CURRENT));
    cp.kubectl("-n kube-system rollout status daemonset/kube-proxy --timeout=3m");
    // Each address of the Service is tried, with all but certainty.
    let through_the_service = "for _ in {1..20}; do curl -fsk -m 2 https://10.96.0.1/livez; done";
    eventually("pods' way to the API", secs(60), || cp.try_run(through_the_service).ok());
    await_dns(cp);
}

#[track_caller]
fn await_dns(host: &Host) {
    let ask = "timeout 2 busybox nslookup kubernetes.default.svc.cluster.local. 10.96.0.10";
    eventually("DNS to answer", secs(120), || host.try_run(ask).ok());
}
