//! The ways in which a control plane joins and leaves.

use crate::{
    harness::{CURRENT, Host, IGNORE, Lab, PREVIOUS, eventually, secs},
    steps::{
        CERTIFICATE_KEY, ETCDCTL, assert_clean, assert_etcd, await_ready, configure, control_plane_join, etcd_members,
        init_with_upload, kill_at_line, local_kubectl, start_external_etcd, with_cluster_fields, with_external_etcd,
        worker_join,
    },
};

fn server_in(host: &Host, kubeconfig: &str) -> String {
    host.run(&format!("awk '$1 == \"server:\" {{ print $2 }}' /etc/kubernetes/{kubeconfig}"))
}

/// Sends each control plane's connections only to the others, as a cloud's balancer that cannot hairpin does.
fn start_balancer_that_cannot_hairpin(host: &Host, control_planes: &[&Host]) {
    let mut config = "defaults\n mode tcp\n timeout connect 1s\n timeout client 1h\n timeout server 1h\n".to_owned();
    let backend = |name: &str| {
        let servers = control_planes.iter().filter(|server| server.name() != name);
        let lines = servers.map(|server| {
            format!(" server {0} {0}:6443 check inter 500 fall 1 rise 1 check-ssl verify none\n", server.name())
        });
        format!("backend not-{name}\n option httpchk GET /readyz\n{}", lines.collect::<String>())
    };
    config += "frontend api\n bind :6443\n default_backend not-any\n";
    config.extend(
        control_planes
            .iter()
            .map(|source| format!(" use_backend not-{} if {{ src {} }}\n", source.name(), source.address())),
    );
    config.extend(control_planes.iter().map(|source| source.name()).chain(["any"]).map(backend));
    host.write("/root/haproxy.cfg", &config);
    host.run("haproxy -D -f /root/haproxy.cfg");
}

#[test]
fn four_nodes_join_at_once_behind_a_balancer_that_cannot_hairpin() {
    let lab = Lab::bare("at-once", 3, 2);
    let names = ["cp-1", "cp-2", "cp-3", "worker-1", "worker-2"];
    let [one, two, three, first, second] = names.map(|name| lab.host(name));
    start_balancer_that_cannot_hairpin(&second, &[&one, &two, &three]);
    let extras = "---\napiVersion: kubewright.dev/v1alpha1\nkind: Extras\nbalancer: {kubeProxy: true}\n";
    configure(&one, |config| config.replace("cp-1:6443", "worker-2:6443") + extras);

    one.run(&init_with_upload("kubewright"));
    assert!(!one.try_run("kubectl --request-timeout 3s get --raw /readyz").ok(), "the balancer hairpins");

    let (as_worker, as_control_plane) = (worker_join(&one), control_plane_join(&one));
    let joins = [
        two.spawn(&as_control_plane),
        three.spawn(&as_control_plane),
        first.spawn(&as_worker),
        second.spawn(&as_worker),
    ];
    joins.into_iter().for_each(|join| drop(join.wait().success()));
    assert_etcd(&three, &names[..3]);
    await_ready(&two, &names);
    for host in [&one, &two, &three] {
        assert_eq!(server_in(host, "admin.conf"), "https://worker-2:6443");
        for kubeconfig in ["controller-manager.conf", "scheduler.conf"] {
            assert_eq!(server_in(host, kubeconfig), format!("https://{}:6443", host.address()));
        }
    }

    // With kubeProxy, not even Services need the endpoint.
    second.run("pkill -x haproxy");
    one.run(&format!("{} create service clusterip late --tcp 80", local_kubectl(&one)));
    eventually("kube-proxy to hear of a new Service", secs(90), || {
        first.run("nft list ruleset").contains("default/late")
    });

    // Nor do all the control planes leaving at once get in each other's way.
    [&one, &two, &three]
        .map(|host| host.spawn("kubewright reset -f"))
        .into_iter()
        .for_each(|reset| drop(reset.wait().success()));
    [&one, &two, &three].into_iter().for_each(assert_clean);
}

#[test]
fn a_newer_control_plane_talks_only_to_its_own_api_server() {
    let lab = Lab::up("skew", &format!("--bare --control-planes 2 --kubernetes-version {PREVIOUS}"));
    let (old, new) = (lab.host("cp-1"), lab.host("cp-2"));
    configure(&old, |config| config);
    old.run(&init_with_upload("kubewright"));
    old.kubectl(&format!(
        "-n kube-system get configmap kubeadm-config -o yaml | sed s/{PREVIOUS}/{CURRENT}/ | kubectl replace -f -"
    ));

    new.use_version(CURRENT);
    new.run(&control_plane_join(&old));
    await_ready(&new, &["cp-1", "cp-2"]);
    assert!(new.run(&format!("{} get --raw /version", local_kubectl(&new))).contains(CURRENT));
    for program in ["kubelet", "kube-controller", "kube-scheduler"] {
        let peers =
            format!("ss -Hntp state established | awk '/\"{program}/ && $4 ~ /:644[35]$/ {{ print $4 }}' | sort -u");
        let wanted = if program == "kubelet" { "127.0.0.1:6445".to_owned() } else { format!("{}:6443", new.address()) };
        eventually(&format!("{program} to use just {wanted}"), secs(30), || new.run(&peers) == wanted);
    }

    // With its own server gone, the kubelet uses the older one rather than none.
    let ask = "kubectl --kubeconfig /etc/kubernetes/kubelet.conf --request-timeout 8s get --raw /version";
    assert!(new.run(ask).contains(CURRENT));
    new.run("mv /etc/kubernetes/manifests/kube-apiserver.yaml /root/; pkill -KILL -x kube-apiserver");
    eventually("the kubelet to reach the older server", secs(30), || new.try_run(ask).stdout.contains(PREVIOUS));
    eventually("the warning", secs(30), || {
        new.run("journalctl -u kubewright-balancer").contains("older minor version")
    });
}

#[test]
fn control_planes_share_an_external_etcd() {
    let lab = Lab::bare("external", 2, 1);
    let (one, two, store) = (lab.host("cp-1"), lab.host("cp-2"), lab.host("worker-1"));
    start_external_etcd(&store, &one);

    configure(&one, |config| with_external_etcd(config).replace("worker-1:2379", "worker-1:2390"));
    one.try_run(&init_with_upload("kubewright"))
        .failure("[ERROR ExternalEtcdVersion]: etcd: https://worker-1:2390 is unreachable");

    // This cluster also has its kubelets use the endpoint.
    configure(&one, |config| {
        with_cluster_fields(&with_external_etcd(config), "featureGates: {ControlPlaneKubeletLocalMode: false}")
    });
    one.run(&init_with_upload("kubewright"));
    two.run(&control_plane_join(&one));
    await_ready(&two, &["cp-1", "cp-2"]);
    assert_eq!(server_in(&two, "kubelet.conf"), "https://cp-1:6443");
    two.run(
        "test ! -e /etc/kubernetes/manifests/etcd.yaml; test $(stat -c %a /etc/etcd/apiserver-etcd-client.key) = 600",
    );
    assert_etcd(&two, &["default"]);

    // No reset touches it, not even one on its own host.
    two.run("kubewright reset -f");
    store.run("kubewright reset phase remove-etcd-member; test -s /var/lib/etcd/member/snap/db");
    assert_etcd(&one, &["default"]);
}

#[test]
fn real_kubeadm_and_kubewright_join_control_planes_to_each_others_clusters() {
    let lab = Lab::bare("mixed-ha", 3, 0);
    let names = ["cp-1", "cp-2", "cp-3"];
    let [one, two, three] = names.map(|name| lab.host(name));
    configure(&one, |config| config);
    for (founder, joiner) in [("kubewright", "kubeadm"), ("kubeadm", "kubewright")] {
        one.run(&init_with_upload(founder));
        two.run(&control_plane_join(&one).replace("kubewright", joiner));
        assert_etcd(&two, &names[..2]);
        await_ready(&two, &names[..2]);
        if founder == "kubewright" {
            [&two, &one].into_iter().for_each(|host| drop(host.run("kubewright reset -f")));
        }
    }

    let by_hand = format!("{} --control-plane {IGNORE}", one.run("kubewright token create --print-join-command"));
    three.try_run(&by_hand).failure("/etc/kubernetes/pki/ca.crt");
    one.run("cd /etc/kubernetes; tar -cf /shared/pki.tar pki/{ca,front-proxy-ca,etcd/ca}.{crt,key} pki/sa.{key,pub}");
    three.run("mkdir -p /etc/kubernetes; tar -C /etc/kubernetes -xf /shared/pki.tar");
    three.run(&by_hand);
    assert_etcd(&three, &names);
    await_ready(&three, &names);
}

mod soak {
    use super::*;

    #[test]
    fn joins_that_stop_halfway_block_nobody() {
        let lab = Lab::bare("halfway", 3, 0);
        let [one, two, three] = ["cp-1", "cp-2", "cp-3"].map(|name| lab.host(name));
        configure(&one, |config| config);
        one.run(&init_with_upload("kubewright"));
        let join = control_plane_join(&one);

        two.try_run(&join.replace(CERTIFICATE_KEY, &"0".repeat(64))).failure("the certificate key does not decrypt");

        // Killed just after promotion, with no Node yet: the first member cannot act without this one's vote.
        kill_at_line(&two, &join, "was promoted to a voting member");
        two.run("systemctl stop kubelet; pkill -KILL -x etcd");
        two.run("kubewright reset -f");
        assert_clean(&two);
        eventually("the API to be back", secs(90), || one.try_run("kubectl get --raw /readyz").ok());
        assert_etcd(&one, &["cp-1"]);

        // A learner that is not ours is named, and left alone.
        one.run(&format!("{ETCDCTL} member add stranger --learner --peer-urls https://10.77.0.250:2380"));
        let id = one.run("kubewright etcd members -o json | jq -r '.members[] | select(.learner) | .id'");
        let mut waiting = two.spawn(&join);
        waiting.wait_for_line(
            &format!("the learner {id} (https://10.77.0.250:2380), which kubewright did not add"),
            secs(90),
        );
        waiting.kill();
        one.run(&format!("kubewright node remove {id}"));

        // One of ours whose joiner has gone is cleared by the next, and the joiner can still come back.
        kill_at_line(&two, &join, "joining to the existing etcd cluster");
        two.off();
        assert_eq!(etcd_members(&one).iter().filter(|member| member.contains("learner=true")).count(), 1);
        assert!(three.run(&join).contains("whose join did not finish"));
        two.on();
        two.run(&join);
        assert_etcd(&two, &["cp-1", "cp-2", "cp-3"]);
        assert_eq!(two.json(&format!("{join} -o json"))["result"], "unchanged");

        // A leader hands over before it leaves.
        let id = two.run("kubewright etcd members -o json | jq -r '.members[] | select(.name == \"cp-2\") | .id'");
        let leader = one.run("kubewright etcd members -o json | jq -r '.members[] | select(.leader) | .name'");
        lab.host(&leader).run(&format!("{ETCDCTL} move-leader {id}"));
        assert!(two.run("kubewright reset -f").contains("Handed leadership to"));
        assert_etcd(&one, &["cp-1", "cp-3"]);

        // The last but one is gone for good, so the last needs telling.
        three.off();
        one.try_run("kubewright reset -f").failure("--allow-quorum-loss");
        one.run("test -s /var/lib/etcd/member/snap/db");
        one.run("kubewright reset -f --allow-quorum-loss");
        assert_clean(&one);
    }
}
