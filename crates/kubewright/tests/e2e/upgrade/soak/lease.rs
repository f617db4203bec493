//! Two control planes that want to restart etcd at once.

use super::*;

/// Runs `reconfigure`, and pauses it once it holds the Lease and has checked etcd's members.
const PAUSED: &str = r#"mkfifo /run/lines; kubewright reconfigure --yes &>/run/lines & echo $! >/run/paused.pid
    while IFS= read -r line; do
        [[ $line != *"Saving a snapshot"* ]] || kill -STOP $(</run/paused.pid)
        echo "$line"
    done </run/lines
    wait $(</run/paused.pid)"#;

#[test]
fn a_node_that_has_lost_the_lease_waits_for_it_again() {
    let lab = Lab::up("lease", "--bare --no-cni --control-planes 3");
    let [one, two, three] = ["cp-1", "cp-2", "cp-3"].map(|name| lab.host(name));
    configure(&one, |config| config);
    one.run(&init_with_upload("kubewright"));
    two.run(&control_plane_join(&one));
    three.run(&control_plane_join(&one));
    let flag = "    extraArgs: [{name: log-level, value: warn}]\n    imageTag: 3.5";
    let config = with_cluster_fields(&one.read(CONFIG), "apiServer: {certSANs: [a.test]}");
    reconfigure(&one, &config.replace("    imageTag: 3.5", flag)).success();
    let diagnosis = two.try_run("kubewright doctor >&2");
    diagnosis.failure("etcd has not taken the stored configuration: --log-level");
    diagnosis.failure("lacks the configured SANs a.test");

    let mut paused = two.spawn(PAUSED);
    paused.wait_for_line("Saving a snapshot", secs(60));
    let before = processes(&two);
    let mut other = three.spawn("kubewright reconfigure --yes");
    other.wait_for_line("Backing up", secs(120));
    two.run("kill -CONT $(</run/paused.pid)");
    paused.wait_for_line("Waiting for cp-3 (reconfigure)", secs(60));
    assert_eq!(restarted(&two, &before), [""; 0]);
    other.wait().success();
    paused.wait().success();
    assert_etcd(&one, &ALL[..3]);
    assert_eq!(two.json("kubewright node status -o json")["upToDate"], true);

    // Adding or removing an etcd member waits for the same Lease.
    let hold = r#"kubectl -n kube-system patch lease kubewright-disruption --type merge \
        -p '{"spec": {"holderIdentity": "a peer", "leaseDurationSeconds": 15}}'"#;
    let join = control_plane_join(&one);
    for (host, command) in [(&three, "kubewright reset -f"), (&three, &join), (&one, "kubewright node remove -y cp-3")]
    {
        one.run(hold);
        let outcome = host.try_run(command);
        assert!(outcome.ok() && outcome.stderr.contains("Waiting for a peer to finish"), "{outcome}");
    }
}
