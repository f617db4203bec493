//! A cluster is not its CA: that may be replaced, and another cluster may share it.

use super::*;

#[test]
fn snapshots_go_by_the_cluster_and_not_by_its_ca() {
    let lab = Lab::up("snapshots-identity", "--bare --no-cni --control-planes 2");
    let (one, twin) = (lab.host("cp-1"), lab.host("cp-2"));
    configure(&one, |config| config + OFTEN);
    one.run(&format!("{}; kubewright etcd snapshot save /shared/backup", init_with_upload("kubewright")));
    one.run("kubewright etcd snapshot save --etcd-only /shared/plain");
    one.run("tar -C /etc/kubernetes/pki -cf /shared/keys.tar {ca,front-proxy-ca,etcd/ca}.{crt,key} sa.{key,pub}");
    configure(&twin, |config| config.replace("cp-1:6443", "cp-2:6443"));
    twin.run("mkdir -p /etc/kubernetes/pki; tar -C /etc/kubernetes/pki -xf /shared/keys.tar");
    twin.run(&init_with_upload("kubewright"));
    for file in ["backup", "plain"] {
        assert_refused(&twin, &format!("--yes /shared/{file}"), "another cluster, which shares this one's CA");
    }
    twin.off();

    let scheduled = || one.run(&format!("ls {SCHEDULED}")).lines().map(String::from).collect::<Vec<_>>();
    one.run(
        "kubewright init phase certs ca --cert-dir /root/new; cd /etc/kubernetes/pki
         cat /root/new/ca.crt ca.crt >/root/both.crt; cp /root/both.crt ca.crt; cp /root/new/ca.key ca.key
         kubewright certs renew all --restart; cp /root/new/ca.crt ca.crt; systemctl restart kubewright-agent",
    );
    let agent = "kubectl --kubeconfig /var/lib/kubewright/agent.conf -n kube-system get configmap kubeadm-config";
    eventually("the agent to have a certificate of the new CA", secs(60), || one.try_run(agent).ok());
    let old = scheduled();
    eventually(
        "the series to go on, and be pruned",
        secs(60),
        || matches!(&scheduled()[..], [a, b] if !old.contains(a) && !old.contains(b)),
    );
    assert!(one.run(&format!("{RESTORE} --dry-run /shared/backup")).contains("is moved aside"));
}
