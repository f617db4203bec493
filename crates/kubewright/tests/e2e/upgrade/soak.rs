//! The upgrades and changes that take several hosts, or minutes.

mod edits;
mod encryption;
mod lease;
mod patches;
mod restarts;

use std::{collections::BTreeSet, time::Instant};

use super::*;
use crate::steps::{
    ETCDCTL, assert_etcd, await_ready, configure, control_plane_join, init_with_upload, mend_corefile,
    sandbox_documents, worker_join,
};

const ALL: [&str; 4] = ["cp-1", "cp-2", "cp-3", "worker-1"];

/// Creates ConfigMaps through whichever API server answers, and notes each that was acknowledged, with the time.
const WRITER: &str = r#"
    for ((n = 0; ; n++)); do
        [[ ! -e /root/stop ]] || exit 0
        for server in cp-$((n % 3 + 1)) cp-$(((n + 1) % 3 + 1)); do
            curl -sf -m 2 -o /dev/null --cacert /etc/kubernetes/pki/ca.crt -H @/shared/authorization \
                -H 'Content-Type: application/json' -d "{\"metadata\": {\"name\": \"write-$n\"}}" \
                https://$server:6443/api/v1/namespaces/default/configmaps && echo "write-$n $EPOCHREALTIME" && break
        done
        sleep 0.2
    done"#;

#[test]
fn kubeadms_cluster_is_upgraded_under_a_writer() {
    let lab = Lab::up("upgrade-ha", &format!("--bare --control-planes 3 --workers 1 --kubernetes-version {PREVIOUS}"));
    let [one, two, three, worker] = ALL.map(|name| lab.host(name));
    configure(&one, |config| config);
    one.run(&init_with_upload("kubeadm"));
    mend_corefile(&one);
    two.run(&by_kubeadm(&control_plane_join(&one)));
    three.run(&by_kubeadm(&control_plane_join(&one)));
    worker.run(&by_kubeadm(&worker_join(&one)));
    await_ready(&one, &ALL);
    await_dns(&three);
    // As kubeadm wrote them before it had control planes use their own API servers.
    let old = "/etc/kubernetes/{kubelet,controller-manager,scheduler}.conf";
    two.run(&format!("sed -i 's|server: .*|server: https://cp-1:6443|' {old}; systemctl restart kubelet"));

    one.kubectl("create serviceaccount writer");
    one.kubectl("create rolebinding writer --clusterrole=edit --serviceaccount=default:writer");
    one.run("echo \"Authorization: Bearer $(kubectl create token writer)\" >/shared/authorization");
    let mut writer = worker.spawn(WRITER);
    writer.wait_for_line("write-", secs(60));

    worker.try_run(&apply()).failure("runs on a control plane");
    let node = format!("kubewright upgrade node {IGNORE}");
    for (cp, command, waiting) in [(&one, &apply(), "[cp-2 cp-3]"), (&two, &node, "[cp-3]")] {
        let outcome = cp.try_run(command);
        assert!(outcome.success().contains(&format!("instances {waiting} have not been upgraded")), "{outcome}");
        assert!(proxy_image(&one).ends_with(PREVIOUS));
        eprintln!("{} took {:.1?}", cp.name(), outcome.elapsed);
    }
    three.try_run("kubewright reconfigure -y").failure("finish the upgrade on this node first");
    assert!(three.run(&node).contains("DNS answers"));
    worker.run(&node);
    let upgraded: f64 = worker.run("echo $EPOCHREALTIME").parse().unwrap();
    // All at once, which takes every etcd member down.
    std::thread::scope(|scope| {
        for host in [&one, &two, &three, &worker] {
            scope.spawn(move || upgrade_kubelet(host));
        }
    });
    await_ready(&one, &ALL);

    worker.run("touch /root/stop");
    let written = writer.wait().success();
    let acknowledged: Vec<_> = written.lines().filter_map(|line| line.split_once(' ')).collect();
    for cp in [&one, &two, &three] {
        assert_upgraded(cp);
        let listed = cp.run(&format!("{} get configmaps -o jsonpath={{..name}}", local_kubectl(cp)));
        let listed: BTreeSet<_> = listed.split(' ').collect();
        let lost: Vec<_> = acknowledged.iter().filter(|(name, _)| !listed.contains(name)).collect();
        assert!(acknowledged.len() > 100 && lost.is_empty(), "of {}, lost {lost:?}", acknowledged.len());
    }
    let times: Vec<f64> = acknowledged.iter().map(|(_, time)| time.parse().unwrap()).collect();
    let pause =
        times.windows(2).filter(|pair| pair[0] < upgraded - 1.0).map(|pair| pair[1] - pair[0]).fold(0.0, f64::max);
    eprintln!("{} writes were acknowledged, at most {pause:.1} s apart until the kubelets' turn", times.len());
    assert_etcd(&two, &ALL[..3]);
    assert_addons_upgraded(&one);
    assert_eq!(two.run(&format!("grep -l 'server: https://{}:6443' {old} | wc -l", two.address())), "3");
    assert!(!one.kubectl("get nodes -o yaml").contains("cri-socket"));
    assert!(one.run(&format!("kubewright upgrade plan v{CURRENT}")).contains("up to date"));
    one.try_run(&format!("kubewright upgrade apply -f v{PREVIOUS} {IGNORE}")).failure("may be unreadable to");

    // One control plane changes the configuration, and another follows.
    let config = with_cluster_fields(&one.read(CONFIG).replace(PREVIOUS, CURRENT), "apiServer: {certSANs: [a.test]}");
    reconfigure(&one, &config).success();
    let before = processes(&two);
    two.run("kubewright reconfigure --yes");
    assert_eq!(two.run(&format!("{} --tls-server-name a.test get --raw /readyz", local_kubectl(&two))), "ok");
    assert_eq!(restarted(&two, &before), [""; 0]);

    // No member restarts beside a dead one.
    three.off();
    let before = contents(&one);
    let config =
        config.replace("    imageTag: 3.5", "    extraArgs: [{name: log-level, value: warn}]\n    imageTag: 3.5");
    reconfigure(&one, &config).failure("[ERROR EtcdHealth]: the etcd member cp-3");
    assert_eq!(contents(&one), before);
}

#[test]
fn kubeadm_upgrades_our_cluster() {
    let lab = Lab::up("upgrade-theirs", &format!("--workers 1 --kubernetes-version {PREVIOUS}"));
    let (cp, worker) = (lab.host("cp-1"), lab.host("worker-1"));
    let kubeadm = format!("/opt/kubernetes/{CURRENT}/kubeadm upgrade");
    let outcome = cp.try_run(&format!("{kubeadm} apply v{CURRENT} --yes {IGNORE}"));
    outcome.success();
    eprintln!("kubeadm took {:.1?}", outcome.elapsed);
    mend_corefile(&cp);
    worker.run(&format!("{kubeadm} node {IGNORE}"));
    [&cp, &worker].into_iter().for_each(upgrade_kubelet);
    await_ready(&cp, &["cp-1", "worker-1"]);
    assert_upgraded(&cp);
    assert_addons_upgraded(&cp);
    assert!(cp.read(&format!("{MANIFESTS}/kube-apiserver.yaml")).contains("--kubelet-certificate-authority"));
    assert_eq!(cp.kubectl("get --raw /api/v1/nodes/worker-1/proxy/healthz"), "ok");

    // We would have written the same.
    for host in [&cp, &worker] {
        let before = contents(host);
        host.run(&format!("kubewright upgrade node {IGNORE}"));
        assert_eq!(contents(host), before);
    }
}

#[test]
fn etcd_changes_its_tag_and_what_breaks_is_put_back() {
    let lab = Lab::up("upgrade-etcd", &format!("--kubernetes-version {PREVIOUS}"));
    let cp = lab.host("cp-1");
    cp.kubectl("create configmap kept");
    // The hosts have one etcd, under several names.
    cp.run("for tag in 3.5.17-0 3.6.5-0; do ctr -n k8s.io images tag registry.k8s.io/etcd:{3.5.16-0,$tag}; done");
    let set_tag = |tag: &str| {
        let edit = format!("sed -E 's/imageTag: 3[0-9.-]+/imageTag: {tag}/'");
        cp.kubectl(&format!("-n kube-system get configmap kubeadm-config -o yaml | {edit} | kubectl replace -f -"));
    };
    let before = contents(&cp);

    // It is given 3.6's flags, which it does not know.
    set_tag("3.6.5-0");
    cp.try_run(&apply()).failure("etcd has to run registry.k8s.io/etcd:3.5.32-0 before v3.6.5");
    let broken = cp.try_run(&format!("{},EtcdVersion", apply()));
    broken.failure("flag provided but not defined: -feature-gates");
    broken.failure("etcd is ready again");
    assert_eq!(contents(&cp), before);

    // The last component fails, and takes the three before it back.
    set_tag("3.5.17-0");
    break_flags(&cp, "kube-scheduler");
    cp.try_run(&format!("{} --patches /root/broken", apply())).failure("unknown flag: --no-such-flag");
    assert_eq!((contents(&cp), served_version(&cp)), (before.clone(), PREVIOUS.into()));

    // The host loses power with a broken API server in place, and so comes back with no API.
    break_flags(&cp, "kube-apiserver");
    kill_at_line(&cp, &format!("{} --patches /root/broken", apply()), ":6443/readyz");
    cp.off();
    cp.on();
    let mended = cp.try_run(&apply());
    assert!(mended.ok() && mended.stderr.contains("kube-apiserver is ready again"), "{mended}");
    assert_upgraded(&cp);
    assert!(cp.read(&format!("{MANIFESTS}/etcd.yaml")).contains("etcd:3.5.17-0"));
    assert_eq!(cp.run(&format!("{ETCDCTL} get --keys-only /registry/configmaps/default/kept")).lines().count(), 1);

    set_tag("3.5.16-0");
    let kept = cp.try_run(&apply());
    assert!(kept.ok() && kept.stderr.contains("etcd is left as it is"), "{kept}");

    // With no tag in the configuration, the release's is for an upgrade alone.
    cp.kubectl("-n kube-system get configmap kubeadm-config -o yaml | sed -E 's/imageTag: 3[0-9.-]+/imageTag: \"\"/' | kubectl replace -f -");
    let before = contents(&cp);
    cp.run(&format!("{} --etcd-upgrade=false; kubewright reconfigure --yes", apply()));
    assert_eq!(contents(&cp), before);
    cp.kubectl("-n kube-system get configmap kubeadm-config -o yaml | sed -E 's/^( *)dataDir: .*/&\\n\\1imageTag: 3.5.16-0/; /imageTag: \"\"/d' | kubectl replace -f -");

    // An etcd that has come up as another minor version stays when a later component fails.
    cp.run("ctr -n k8s.io images tag registry.k8s.io/etcd:{3.5.16-0,unknown}");
    set_tag("unknown");
    let failed = cp.try_run(&format!("{} --patches /root/broken", apply()));
    failed.failure("etcd keeps its new image");
    assert!(cp.read(&format!("{MANIFESTS}/etcd.yaml")).contains("etcd:unknown"));
    cp.kubectl("get configmap kept");
}

#[test]
fn kubeadms_cluster_takes_the_extras_on_and_leaves_them() {
    let lab = Lab::bare("reconfigure", 1, 1);
    let (cp, worker) = (lab.host("cp-1"), lab.host("worker-1"));
    cp.run(&format!("kubeadm init --config {CONFIG} {IGNORE}"));
    worker.run(&by_kubeadm(&worker_join(&cp)));
    await_ready(&cp, &["cp-1", "worker-1"]);
    assert!(cp.run("kubewright reconfigure").contains("has the cluster's configuration already"));
    let plain = [&cp, &worker].map(contents);
    let extras = |on: bool| {
        let fields = ["servingCertificates", "renewal", "balancer", "snapshots"]
            .map(|name| format!("{name}: {{enabled: {on}}}\n"));
        format!("apiVersion: kubewright.dev/v1alpha1\nkind: Extras\n{}", fields.concat())
    };
    let units =
        |host: &Host| host.run("systemctl list-units --plain --no-legend 'kubewright*' | cut -d. -f1 | paste -s");
    let verifies = || cp.run("pgrep -ax kube-apiserver").contains("--kubelet-certificate-authority");
    let reaches_kubelets = || {
        for node in ["cp-1", "worker-1"] {
            let ask = format!("kubectl get --raw /api/v1/nodes/{node}/proxy/healthz");
            eventually("the API server to reach a kubelet", secs(30), || cp.try_run(&ask).ok());
        }
    };

    reconfigure(&worker, &extras(true)).failure("runs on a control plane");
    let first = reconfigure(&cp, &extras(true));
    assert!(first.ok() && first.stderr.contains("worker-1: ") && !verifies(), "{first}");
    worker.run("kubewright reconfigure --yes");
    // As after a run that was killed before it had installed the unit.
    cp.run("systemctl disable --now kubewright-agent; rm /etc/systemd/system/kubewright-agent.service");
    cp.run("kubewright reconfigure --yes");
    assert!(verifies());
    reaches_kubelets();
    assert_eq!([&cp, &worker].map(units), ["kubewright-agent\tkubewright-balancer", "kubewright-balancer"]);
    for host in [&cp, &worker] {
        assert!(host.read("/etc/kubernetes/kubelet.conf").contains("127.0.0.1:6445"));
        assert!(host.run("kubewright reconfigure").contains("has the cluster's configuration already"));
    }

    reconfigure(&cp, &extras(false)).success();
    worker.run("kubewright reconfigure --yes");
    assert!(!verifies());
    reaches_kubelets();
    assert_eq!([&cp, &worker].map(units), ["", ""]);
    assert_eq!([&cp, &worker].map(contents), plain);

    cp.run(&format!("cd {MANIFESTS}; rm kube-scheduler.yaml; echo '{{' >kube-controller-manager.yaml"));
    cp.run("kubewright reconfigure --yes");
    assert_eq!(contents(&cp), plain[0]);

    what_does_not_start_is_not_stored(&cp);
    a_working_kube_proxy_is_kept(&cp);
}

/// The sandbox's KubeProxyConfiguration with one more field. kube-proxy's defaults do not work on an unprivileged host.
fn proxy_config(cp: &Host, field: &str) -> String {
    let [_, own] = sandbox_documents(cp);
    format!("{}{field}\n", config::yaml::to_string(&own))
}

fn a_working_kube_proxy_is_kept(cp: &Host) {
    let stored = || cp.kubectl("-n kube-system get configmap kube-proxy -o jsonpath={.data}");

    // A rollout that has finished since the kill is not awaited again.
    cp.write("/root/next.yaml", &proxy_config(cp, "oomScoreAdj: -998"));
    let command = "kubewright reconfigure --config /root/next.yaml --yes";
    kill_at_line(cp, command, "kube-proxy* to roll out");
    cp.kubectl("-n kube-system rollout status daemonset/kube-proxy --timeout=3m");
    eventually("kube-proxy's health endpoint", secs(60), || cp.try_run("curl -sf 127.0.0.1:10256/livez").ok());
    let resumed = cp.run(command);
    assert!(resumed.contains("An earlier run was interrupted") && !resumed.contains("to roll out"), "{resumed}");
    assert!(stored().contains("oomScoreAdj: -998"));

    // A kubelet whose cache lags mounts the old configuration. The frozen kubelet cannot refresh the edited volume.
    cp.write("/root/next.yaml", &proxy_config(cp, "oomScoreAdj: -997"));
    kill_at_line(cp, command, "kube-proxy* to roll out");
    cp.kubectl("-n kube-system rollout status daemonset/kube-proxy --timeout=3m");
    let mounted = "/var/lib/kubelet/pods/*/volumes/kubernetes.io~configmap/kube-proxy/config.conf";
    cp.run(&format!("pkill -STOP -x kubelet; sed -i --follow-symlinks s/-997/-998/ {mounted}"));
    let mut resumed = cp.spawn(command);
    resumed.wait_for_line("the old configuration", secs(120));
    cp.run("pkill -CONT -x kubelet");
    assert!(resumed.wait().success().contains("kube-proxy answers"));
    assert!(cp.run("curl -sf 127.0.0.1:10249/configz").contains("-997"));

    // Pods whose health cannot be asked only have to stay ready.
    let unreachable = reconfigure(cp, &proxy_config(cp, "healthzBindAddress: 127.0.0.1:10256")).success();
    assert!(unreachable.contains("to roll out") && !unreachable.contains("kube-proxy answers"), "{unreachable}");
    assert!(stored().contains("127.0.0.1:10256"));
}

fn what_does_not_start_is_not_stored(cp: &Host) {
    const UNFINISHED: &str = "an update of CoreDNS or kube-proxy is unfinished";
    let stored = || cp.kubectl("-n kube-system get configmap kubeadm-config kubelet-config -o yaml");
    let before = (contents(cp), stored());
    let kubelet = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nmaxPods: -1\n";
    reconfigure(cp, kubelet).failure("was put back, and the kubelet is ready again");
    let fields = "apiServer: {certSANs: [a.test], extraArgs: [{name: audit-log-pth, value: /a}]}";
    let typo = reconfigure(cp, &with_cluster_fields(&cp.read(CONFIG), fields));
    typo.failure("that flag comes from apiServer.extraArgs in /root/next.yaml:");
    assert_eq!((contents(cp), stored()), before);

    let proxy = || cp.kubectl("-n kube-system get configmap kube-proxy -o jsonpath={.data}");
    let before = proxy();
    let rolled_out = "-n kube-system rollout status daemonset/kube-proxy --timeout=3m";
    cp.kubectl(rolled_out);
    reconfigure(cp, &proxy_config(cp, "oomScoreAdj: 5000")).failure("kube-proxy's ConfigMap was put back");
    assert_eq!(proxy(), before);

    // The next run finds nothing to store, and has to finish the interrupted run's check.
    let command = "kubewright reconfigure --config /root/next.yaml --yes";
    cp.kubectl(rolled_out);
    kill_at_line(cp, command, "kube-proxy* to roll out");
    assert_ne!(proxy(), before);
    assert!(cp.run(&format!("{command} --dry-run")).contains("To do: check the add-ons"));
    assert!(cp.try_run("kubewright doctor").stdout.contains(UNFINISHED));
    cp.try_run(command).failure("kube-proxy's ConfigMap was put back");
    assert!(!cp.try_run("kubewright doctor").stdout.contains(UNFINISHED));
    assert_eq!(proxy(), before);
    cp.kubectl(rolled_out);
}

/// A new kubelet may restart the static pods, so this returns only once they have been left alone for a while.
fn upgrade_kubelet(host: &Host) {
    host.use_version(CURRENT);
    host.run("systemctl restart kubelet");
    let kubectl = "kubectl --kubeconfig /etc/kubernetes/kubelet.conf --request-timeout 5s";
    let version = format!("{kubectl} get node {} -o jsonpath={{..kubeletVersion}}", host.name());
    let (mut seen, mut since) = (processes(host), Instant::now());
    eventually("the new kubelet to settle", secs(400), || {
        let (now, reported) = (processes(host), host.try_run(&version).stdout == format!("v{CURRENT}"));
        if now != seen || !reported || (host.name().starts_with("cp-") && now.iter().any(String::is_empty)) {
            (seen, since) = (now, Instant::now());
        }
        std::thread::sleep(secs(1));
        since.elapsed() > secs(10)
    });
}

fn by_kubeadm(join: &str) -> String {
    join.replacen("kubewright", "kubeadm", 1)
}
