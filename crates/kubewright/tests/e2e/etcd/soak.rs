use std::{path::Path, time::Instant};

use crate::harness::{Lab, Workstation, bucket, eventually, secs, soak_tool, virtual_ip, workstation::HOME};
use crate::steps::{ETCDCTL, assert_etcd, configure, extras, init_with_upload, ready_nodes};

#[test]
fn three_members_that_churn_has_filled_take_writes_again() {
    let lab = Lab::bare("no-space", 3, 1);
    let names = ["cp-1", "cp-2", "cp-3"];
    let hosts = names.map(|name| lab.host(name));
    let (cp, desk) = (&hosts[0], Workstation::new(lab.host("worker-1"), &hosts));
    let quota = "  local:\n    extraEnvs: [{name: ETCD_QUOTA_BACKEND_BYTES, value: '67108864'}]\n";
    desk.write_file(&names, "", |text| text.replace("  local:\n", quota));
    desk.apply();
    cp.run("head -c 700000 /dev/urandom >/root/blob");
    let fill = |name: &str| {
        hosts.iter().for_each(|host| drop(host.run("systemctl stop kubewright-agent")));
        let create = format!("kubectl create secret generic {name} --from-file /root/blob");
        cp.try_run(&format!(
            "for n in {{1..300}}; do {create}; [[ {name} != churn ]] || kubectl delete secret churn; done"
        ))
        .failure("database space exceeded");
    };

    fill("churn");
    assert!(cp.run(&format!("{ETCDCTL} alarm list")).contains("NOSPACE"));
    hosts.iter().for_each(|host| drop(host.run("systemctl start kubewright-agent")));
    let start = Instant::now();
    eventually("a write", secs(120), || cp.try_run("kubectl create namespace later").ok());
    println!("writes came back after {:?}", start.elapsed());
    assert_etcd(cp, &names);
    assert!(cp.run("curl -s 127.0.0.1:6446/metrics").contains("kubewright_etcd_quota_bytes 67108864"));

    // No defragmentation helps against live data. Each one drops history, so the next may end just under the limit.
    eventually("live data to fill the quota", secs(300), || {
        fill("live-$RANDOM-$n");
        let defrag = cp.try_run("kubewright etcd defrag");
        !defrag.ok() && defrag.stderr.contains("live data")
    });
    let found = cp.try_run("kubewright doctor").stdout;
    assert!(found.contains("secrets") && found.contains("quota-backend-bytes"), "{found}");
    hosts[2].off();
    cp.try_run("kubewright etcd defrag").failure("cp-3");
}

#[test]
fn a_cluster_whose_hosts_are_gone_comes_back_from_a_bucket() {
    let lab = Lab::bare("bucket", 3, 3);
    let hosts = ["cp-1", "worker-1", "cp-2", "cp-3", "worker-2"].map(|name| lab.host(name));
    let ([cp, worker, new, ..], desk) = (&hosts, Workstation::new(lab.host("worker-3"), &hosts));
    let shared = lab.status()["shared"].as_str().unwrap().to_owned();
    for program in ["age", "age-keygen"] {
        std::fs::copy(Path::new("/usr/bin").join(program), Path::new(&shared).join(program)).unwrap();
    }
    desk.0.write(&format!("{HOME}/s3.env"), &bucket::variables(&desk.0));
    let at_desk = |script: &str| desk.spawn(&format!("export $(<s3.env); {script}")).wait();
    let recipient = at_desk("/shared/age-keygen -o identity; /shared/age-keygen -y identity").success();
    let write = |names: &[&str]| {
        desk.write_file(names, "files: [{from: s3.env, to: /etc/kubewright/s3.env}]", |text| {
            virtual_ip::configured(&text)
                + &format!(
                    "snapshots: {{every: 1m, keep: 1, copyTo: 's3://backups/shop', recipients: [{recipient}]}}\n"
                )
        });
    };
    write(&["cp-1", "worker-1"]);
    desk.apply();
    cp.kubectl("create secret generic till --from-literal code=swordfish");
    let written: u64 = cp.run("date +%s").parse().unwrap();

    // The store is down at first.
    let metric = |name: &str| {
        let found =
            cp.try_run(&format!("curl -s 127.0.0.1:6446/metrics | grep '^kubewright_{name}' | cut -d ' ' -f 2"));
        found.stdout.trim().parse().unwrap_or(0_u64)
    };
    eventually("a local snapshot", secs(180), || metric("last_snapshot_timestamp") > 0);
    eventually("the copy to fail", secs(60), || metric("agent_job_failing.*copies") == 1);
    let found = cp.try_run("kubewright doctor").stdout;
    assert!(found.contains("s3://backups/shop") && !found.contains(bucket::SECRET_KEY), "{found}");
    bucket::start(&lab, &desk.0);
    eventually("a copy", secs(180), || metric("last_snapshot_copy_timestamp") > written);

    cp.run(&format!("kubewright etcd snapshot save s3://backups/by-hand/one.tar.age --recipient {recipient}"));
    let opened =
        at_desk("curl -sf worker-3:8888/buckets/backups/by-hand/one.tar.age | /shared/age -d -i identity | tar t");
    assert!(opened.success().contains("ca.key"), "{opened}");
    at_desk("kubewright etcd snapshot verify s3://backups/shop").failure("--identity");
    at_desk("kubewright etcd snapshot verify s3://backups/shop --identity identity").success();
    assert_eq!(
        at_desk("kubewright etcd snapshot list s3://backups/shop -o json | jq '.snapshots | length'").success(),
        "1"
    );

    cp.off();
    worker.off();
    let names = ["cp-2", "cp-3", "worker-2"];
    write(&names);
    let restored =
        at_desk("kubewright fleet restore --config fleet.yaml s3://backups/shop --identity identity --yes --v=1");
    println!("{}\nrestored in {:?}", restored.success(), restored.elapsed);
    assert_eq!(new.kubectl("get secret till -o jsonpath={.data.code} | base64 -d"), "swordfish");
    eventually("the old worker to be missed", secs(120), || ready_nodes(new) == names);
    assert_etcd(new, &names[..2]);
}

#[test]
fn a_directory_gets_copies_once_it_exists_and_keeps_its_other_files() {
    let lab = Lab::bare("copy-to", 1, 0);
    let cp = lab.host("cp-1");
    let shared = lab.status()["shared"].as_str().unwrap().to_owned();
    std::fs::copy("/usr/bin/age-keygen", Path::new(&shared).join("age-keygen")).unwrap();
    let recipient = cp.run("/shared/age-keygen -o /root/identity; /shared/age-keygen -y /root/identity");
    let snapshots = format!("snapshots: {{every: 1m, keep: 1, copyTo: /mnt/backups, recipients: [{recipient}]}}");
    configure(&cp, |config| config + &extras(&snapshots));
    cp.run(&init_with_upload("kubewright"));
    let missing = "the directory /mnt/backups does not exist";
    eventually("doctor to name the directory", secs(180), || cp.try_run("kubewright doctor").stdout.contains(missing));

    let foreign = "/mnt/backups/by-hand.tar.age";
    cp.run(&format!("mkdir -p /mnt/backups; touch --date yesterday {foreign}"));
    let copies = || cp.try_run("ls /mnt/backups/scheduled-*.tar.age").stdout.trim().to_owned();
    eventually("a copy", secs(90), || !copies().is_empty());
    let first = copies();
    eventually("a newer copy in its place", secs(150), || !copies().contains(&first));
    assert_eq!(cp.run("stat --format %a /mnt/backups/scheduled-*"), "600");
    cp.run(&format!("test -e {foreign}; kubewright etcd snapshot verify /mnt/backups --identity /root/identity"));
}

#[test]
fn promtool_accepts_the_alert_rules_and_the_agent_has_their_metrics() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let mut promtool = std::process::Command::new(soak_tool("promtool"));
    promtool.args(["check", "rules"]).arg(root.join("packaging/alerts.yaml"));
    crate::harness::Running::on_the_machine(promtool).wait().success();
    let [rules, source] = ["packaging/alerts.yaml", "crates/features/src/agent/metrics.rs"]
        .map(|path| std::fs::read_to_string(root.join(path)).unwrap());
    for rest in rules.split("kubewright_").skip(1) {
        let name = rest.split([' ', ')']).next().unwrap();
        assert!(source.contains(&format!("\"{name}\"")), "{name}");
    }
}
