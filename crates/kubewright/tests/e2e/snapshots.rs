//! `etcd snapshot`, and the agent's scheduled ones.

mod soak;

use crate::harness::{BUSYBOX, Host, IGNORE, Lab, eventually, secs};
use crate::steps::{
    ETCDCTL, assert_etcd, await_ready, configure, footprint, init_with_upload, kill_at_line, local_kubectl,
    with_cluster_fields, worker_join,
};

const RESTORE: &str = "kubewright etcd snapshot restore";
const SCHEDULED: &str = "/var/lib/kubewright/snapshots";
const ENCRYPTION: &str = "
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- {resources: [secrets], providers: [{secretbox: {keys: [{name: a, secret: MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=}]}}]}
";
const ENCRYPTING: &str = "apiServer:
  extraArgs: [{name: encryption-provider-config, value: /etc/encryption/config.yaml}]
  extraVolumes: [{name: encryption, hostPath: /srv/encryption, mountPath: /etc/encryption, readOnly: true}]";
const OFTEN: &str = "---\n{apiVersion: kubewright.dev/v1alpha1, kind: Extras, snapshots: {every: 5s, keep: 2}}\n";

/// Makes the name `api`, which is the endpoint of these clusters, lead to `server`.
fn point_endpoint(hosts: &[&Host], server: &Host) {
    for host in hosts {
        host.run(&format!(
            "hosts=$(grep -vw api /etc/hosts); printf '%s\\n' \"$hosts\" '{} api' >/etc/hosts",
            server.address()
        ));
    }
}

fn configure_endpoint(host: &Host, more: impl FnOnce(String) -> String) {
    configure(host, |config| {
        assert!(config.contains("cp-1:6443"));
        more(config.replace("cp-1:6443", "api:6443"))
    });
}

fn config_maps(host: &Host) -> String {
    host.run(&format!("{} get configmaps -o name | grep -v kube-root-ca | xargs", local_kubectl(host)))
}

fn revision(host: &Host) -> u64 {
    host.json(&format!("{ETCDCTL} endpoint status -w json"))[0]["Status"]["header"]["revision"].as_u64().unwrap()
}

/// Runs a restore that must fail with `text`, and change nothing.
#[track_caller]
fn assert_refused(host: &Host, arguments: &str, text: &str) {
    let state = || host.try_run("pgrep -x etcd || true; find /etc/kubernetes /var/lib/etcd* -maxdepth 2 | sort").stdout;
    let (before, refused) = (state(), host.try_run(&format!("{RESTORE} {arguments}")));
    refused.failure(text);
    refused.failure("nothing was changed");
    assert_eq!(state(), before);
}

#[test]
fn a_cluster_comes_back_in_place_and_on_a_new_host() {
    let lab = Lab::bare("snapshots", 2, 1);
    let [old, new, worker] = ["cp-1", "cp-2", "worker-1"].map(|name| lab.host(name));
    point_endpoint(&[&old, &new, &worker], &old);
    old.write("/srv/encryption/config.yaml", ENCRYPTION);
    configure_endpoint(&old, |config| with_cluster_fields(&config, ENCRYPTING) + OFTEN);
    old.run(&init_with_upload("kubewright"));
    worker.run(&worker_join(&old));
    old.run("kubectl create secret generic precious --from-literal word=sesame; kubectl create configmap before");
    old.run(
        "sed -i 's/^    - kube-scheduler$/&\\n    - --kube-api-qps=77/' /etc/kubernetes/manifests/kube-scheduler.yaml",
    );
    old.run("echo 'containerLogMaxFiles: 7' >>/var/lib/kubelet/config.yaml");

    // The file can be checked and taken apart with the usual tools.
    old.run(&format!(
        "kubewright etcd snapshot save /shared/backup; {ETCDCTL} snapshot save /shared/plain
         mkdir /tmp/x; cd /tmp/x; tar -xf /shared/backup; sha256sum --check SHA256SUMS; etcdutl snapshot status etcd.db"
    ));
    assert_eq!(old.run("stat -c %a /shared/backup"), "600");
    old.run(&format!(
        "cd /tmp; kubewright etcd snapshot save - | cat >piped; tar -tf piped etcd.db
         kubewright etcd snapshot save --etcd-only /dev/stdout >redirected; etcdutl snapshot status redirected
         {RESTORE} --dry-run piped; [[ $(stat -c %a redirected) == 600 && ! -e - ]]"
    ));
    old.try_run("kubewright etcd snapshot save gs://bucket/x.tar").failure("remote location");
    old.run("truncate --size 200M /srv/encryption/large");
    old.try_run("kubewright etcd snapshot save /tmp/partial").failure("it lacks /srv/encryption");
    old.run("cd /srv/encryption; rm large; mv config.yaml /root/");
    old.try_run("kubewright doctor >&2").failure("/srv/encryption/config.yaml is missing");
    old.run("mv /root/config.yaml /srv/encryption/");
    old.kubectl("create configmap after");

    let untouched = footprint(&old);
    old.run("head -c -9000 /shared/backup >/tmp/short; head -c -9000 /shared/plain >/tmp/short-plain");
    old.run("(cat /tmp/short; printf garbage; tail -c 8993 /shared/backup) >/tmp/flipped");
    for file in ["short", "short-plain", "flipped"] {
        assert_refused(&old, &format!("--yes /tmp/{file}"), "is damaged");
    }
    assert_refused(&old, "/shared/backup </dev/null", "not confirmed");
    assert_refused(&new, "--yes /shared/backup", &format!("still answer at https://{}:2380", old.address()));
    assert_refused(&new, "--yes /shared/plain", "runs no etcd member");
    assert_refused(&old, "--yes --apiserver-advertise-address 10.77.0.99 /shared/backup", "is not its address");
    old.run("sed -i s/MDEy/MTEx/ /srv/encryption/config.yaml");
    assert_refused(&old, "--yes /shared/backup", "/srv/encryption/config.yaml lacks a key");
    old.write("/srv/encryption/config.yaml", ENCRYPTION);
    old.try_run("kubewright node remove worker-1 </dev/null").failure("its kubelet answers");
    assert!(old.run(&format!("{RESTORE} --dry-run /shared/backup")).contains("is moved aside"));
    assert_eq!(footprint(&old), untouched);
    assert_refused(&old, &format!("--yes --etcd-image {BUSYBOX} /shared/backup"), "neither etcdutl nor etcdctl");
    old.run("systemctl is-active kubelet");

    let seen = revision(&old);
    assert!(!old.run(&format!("{RESTORE} --yes /shared/plain 2>&1")).contains("WARNING"));
    assert_eq!(config_maps(&old), "configmap/before");
    old.try_run(&format!("{ETCDCTL} get / --rev {seen}")).failure("compacted");
    assert!(old.run("grep -l configmaps/default/after /var/lib/etcd.before-restore-*/member/wal/*").ends_with(".wal"));

    old.run(&format!("touch {SCHEDULED}/by-hand.tar"));
    let scheduled =
        || old.run(&format!("ls {SCHEDULED} | grep scheduled")).lines().map(String::from).collect::<Vec<_>>();
    let first = scheduled().remove(0);
    eventually("old snapshots to be pruned", secs(60), || matches!(&scheduled()[..], [a, _] if *a != first));
    old.run(&format!("test -e {SCHEDULED}/by-hand.tar"));

    old.off();
    point_endpoint(&[&new, &worker], &new);
    let restore = format!("{RESTORE} --yes {IGNORE} /shared/backup");
    kill_at_line(&new, &restore, "control plane");
    assert!(new.try_run("kubewright doctor 2>&1").stdout.contains("a restore is unfinished"));
    new.run(&restore);
    assert!(new.read("/var/lib/kubelet/config.yaml").contains("containerLogMaxFiles: 7"));
    assert_etcd(&new, &["cp-2"]);
    assert_eq!(config_maps(&new), "configmap/before");
    assert_eq!(new.run("kubectl get secret precious -o jsonpath={.data.word} | base64 -d"), "sesame");
    new.run("pgrep -f '^kube-scheduler.*--kube-api-qps=77'; KUBECONFIG=/etc/kubernetes/kubelet.conf kubewright node remove cp-1");
    // The Node was Ready in the snapshot too, so it takes a new pod to show that its kubelet is back.
    new.kubectl(&format!("run proof --image {BUSYBOX} --command -- sh -c 'echo back; sleep 9999'"));
    eventually("the worker to run a pod", secs(120), || new.try_run("kubectl logs proof").stdout == "back\n");
    await_ready(&new, &["cp-2", "worker-1"]);

    eventually("a scheduled snapshot", secs(30), || new.try_run(&format!("ls {SCHEDULED}/scheduled-*")).ok());
    assert!(new.try_run("kubewright reset -f").stderr.contains(&format!("\n  {SCHEDULED}/scheduled-")));
    new.run(&format!("{RESTORE} --dry-run $(ls {SCHEDULED}/scheduled-* | tail -n 1)"));

    // Data that nothing shows to be the node's outlasts a reset, even one that deletes the backups.
    new.run("mkdir -p /var/lib/etcd/member; kubewright reset -f --delete-backups; test -d /var/lib/etcd/member");
    assert_eq!(new.run(&format!("ls -A {SCHEDULED}")), "");
}
