use std::{path::Path, time::Instant};

use crate::harness::{Lab, Workstation, eventually, secs, soak_tool, virtual_ip, workstation::HOME};
use crate::steps::{ETCDCTL, assert_etcd, ready_nodes, with_cluster_fields};

#[test]
fn three_members_that_churn_has_filled_take_writes_again() {
    let lab = Lab::bare("no-space", 3, 1);
    let names = ["cp-1", "cp-2", "cp-3"];
    let hosts = names.map(|name| lab.host(name));
    let (cp, desk) = (&hosts[0], Workstation::new(lab.host("worker-1"), &hosts));
    let quota = "etcd: {local: {extraArgs: [{name: quota-backend-bytes, value: '67108864'}]}}";
    desk.write_file(&names, "", |text| with_cluster_fields(&text, quota));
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

    // No defragmentation helps against live data.
    fill("live-$n");
    cp.try_run("kubewright etcd defrag").failure("live data");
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
    for program in [&soak_tool("weed"), Path::new("/usr/bin/age"), Path::new("/usr/bin/age-keygen")] {
        std::fs::copy(program, Path::new(&shared).join(program.file_name().unwrap())).unwrap();
    }
    let variables =
        "AWS_ACCESS_KEY_ID=backup\nAWS_SECRET_ACCESS_KEY=hidden-key\nAWS_ENDPOINT_URL=http://worker-3:8333\n";
    desk.0.write(&format!("{HOME}/s3.env"), variables);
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
    assert!(found.contains("s3://backups/shop") && !found.contains("hidden-key"), "{found}");
    desk.0.run(&format!(
        "systemd-run -p EnvironmentFile={HOME}/s3.env /shared/weed server -s3 -dir=/srv -ip=worker-3 -ip.bind=0.0.0.0 \
            -master.volumeSizeLimitMB=64 -master.telemetry=false
        until curl -s -o /dev/null worker-3:8333; do sleep 0.5; done
        echo s3.bucket.create -name backups | /shared/weed shell -master worker-3:9333"
    ));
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
