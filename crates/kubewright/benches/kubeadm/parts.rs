//! What is measured. Each measurement but that of the keys alone gets hosts of its own, and is timed on the host.

use std::{fmt, path::PathBuf, thread::sleep, time::Instant};

use node::pki::KeyPool;
use pki::{KeyAlgorithm, PrivateKey};

use crate::{
    harness::bucket,
    harness::virtual_ip::{self, Fault},
    harness::{CURRENT, Host, IGNORE, Lab, Meter, PREVIOUS, Workstation, eventually, secs, workstation::HOME},
    results::Results,
    steps::{
        CERTIFICATE_KEY, ETCDCTL, OWN_CONFIG, assert_etcd, await_ready, configure, init_with_upload, mend_corefile,
        worker_join_in,
    },
};

/// Seconds for the work that one step has set off to die down before the next.
const SETTLE: u64 = 5;
/// How many keys `init phase certs all` makes.
const KEYS: usize = 11;
const IDLE_WINDOW: u64 = 60;
const FAILOVERS: usize = 20;
/// An age public key whose private key was thrown away.
const RECIPIENT: &str = "age1hw7gsfmygg2pqx3chd2dh3az3hlwnysu0mhs573p7sl4kxfrkftsvm969j";
const START_KUBELET: &str = "systemctl start kubelet";
const CONTROLLERS_ANSWER: &str =
    "curl -skf --fail-early https://127.0.0.1:10257/healthz https://127.0.0.1:10259/readyz >/dev/null";

#[derive(Clone, Copy, PartialEq)]
pub enum Tool {
    Kubeadm,
    Kubewright,
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Kubeadm { "kubeadm" } else { "kubewright" })
    }
}

pub struct Bench {
    binary: PathBuf,
    results: Results,
}

/// What a command cost.
struct Cost {
    stdout: String,
    seconds: f64,
    own_megabytes: f64,
    /// The peak of the largest of it and the programs that it ran, as `time` reports it.
    largest_megabytes: f64,
}

impl Bench {
    pub fn new(binary: PathBuf) -> Self {
        Self { binary, results: Results::default() }
    }

    pub fn cluster(&mut self, tool: Tool) {
        let lab = self.lab(&["cp-1", "cp-2", "worker-1"], "--control-planes 2 --workers 1");
        let [first, second, worker] = ["cp-1", "cp-2", "worker-1"].map(|name| lab.host(name));
        let init = timed(&first, &init_with_upload(&tool.to_string()));
        let join = worker_join_in(&init.stdout);
        let joined = timed(&worker, &join);
        self.results.add("`init`, s", tool, init.seconds);
        self.results.add("Worker `join` straight after `init`, s", tool, joined.seconds);

        await_ready(&first, &["cp-1", "worker-1"]);
        sleep(secs(SETTLE));
        let joined = timed(&second, &format!("{join} --control-plane --certificate-key {CERTIFICATE_KEY}"));
        self.results.add("Control-plane `join`, s", tool, joined.seconds);
        self.results.add("Peak memory of `init`, MB", tool, init.own_megabytes);
        self.results.add("The same, or of a program that it runs, MB", tool, init.largest_megabytes);
        await_ready(&first, &["cp-1", "cp-2", "worker-1"]);
        assert_etcd(&first, &["cp-1", "cp-2"]);
    }

    pub fn certificates(&mut self, tool: Tool) {
        let lab = self.lab(&["cp-1"], "");
        let host = lab.host("cp-1");
        let made = timed(&host, &format!("{tool} init phase certs all --config {OWN_CONFIG}"));
        self.results.add("`init phase certs all`, s", tool, made.seconds);
        assert_eq!(host.run("find /etc/kubernetes/pki -name '*.key' | wc -l"), KEYS.to_string());
    }

    /// The keys of [`Self::certificates`] in this process: no program starts, and nothing is signed or written.
    pub fn key_floor(&mut self) {
        // The first key of a process also seeds the random generator.
        PrivateKey::generate(KeyAlgorithm::EcdsaP256).unwrap();
        let (pool, start) = (KeyPool::new(KeyAlgorithm::Rsa2048), Instant::now());
        pool.prepare(KEYS);
        for _ in 0..KEYS {
            pool.take().unwrap();
        }
        self.results.add("Floor: its keys alone, on all cores, s", Tool::Kubewright, start.elapsed().as_secs_f64());
    }

    pub fn floor(&mut self, tool: Tool) {
        let lab = self.lab(&["cp-1"], "");
        let host = lab.host("cp-1");
        let phase = |name: &str| format!("{tool} init phase {name} --config {OWN_CONFIG}");
        host.run(&phase("certs all"));
        host.run(&format!("{}; {}; systemctl stop kubelet", phase("kubeconfig all"), phase("kubelet-start")));
        host.run(&format!("{}; {}", phase("etcd local"), phase("control-plane all")));
        let ready = until(&host, START_KUBELET, "curl -skfo /dev/null https://cp-1:6443/readyz");
        let healthy = ready + until(&host, "true", CONTROLLERS_ANSWER);
        self.results.add("Floor: from ready-made files to a ready API server, s", tool, ready);
        self.results.add("The same, to a healthy controller manager and scheduler too, s", tool, healthy);
    }

    pub fn upgrade(&mut self, tool: Tool) {
        let lab = self.lab(&["cp-1"], &format!("--kubernetes-version {PREVIOUS}"));
        let hosts = [lab.host("cp-1")];
        let host = &hosts[0];
        host.run(&init_with_upload(&tool.to_string()));
        // The sandbox's CoreDNS is too old for some lines of kubeadm's Corefile.
        host.kubectl("-n kube-system get configmap coredns -o yaml | sed '/^ *disable /d' | kubectl replace -f -");
        host.kubectl("taint nodes cp-1 node-role.kubernetes.io/control-plane-");
        host.kubectl("-n kube-system delete pods --selector k8s-app=kube-dns --wait=false");
        host.kubectl("-n kube-system rollout status deployment coredns --timeout 3m");
        sleep(secs(SETTLE));

        let program =
            if tool == Tool::Kubeadm { format!("/opt/kubernetes/{CURRENT}/kubeadm") } else { tool.to_string() };
        let meter = Meter::start(host, &hosts);
        let ignore = format!("{IGNORE},CoreDNSUnsupportedPlugins,CoreDNSMigration");
        let upgraded = timed(host, &format!("{program} upgrade apply v{CURRENT} --yes {ignore}"));
        self.results.add("`upgrade apply`, s", tool, upgraded.seconds);
        self.results.add("The API's outage in it, s", tool, meter.stop()[0].total.as_secs_f64());
        assert_eq!(host.json("kubectl get --raw /version")["gitVersion"], format!("v{CURRENT}"));
    }

    pub fn fleet(&mut self, tool: Tool) {
        let names = ["cp-1", "cp-2", "cp-3", "worker-1", "worker-2", "worker-3", "worker-4"];
        let lab = self.lab(&names, &format!("--control-planes 3 --workers 4 --kubernetes-version {PREVIOUS}"));
        let ([hosts @ .., own], names) = (names.map(|name| lab.host(name)), &names[..6]);
        let (cp, desk) = (&hosts[0], Workstation::new(own, &hosts));
        desk.make_bundle();
        desk.0.write(&format!("{HOME}/fleet.sh"), include_str!("fleet.sh"));
        let mut measure = |name: &str, version: &str, script: &str| {
            desk.write_file(names, "bundle: bundle\nrollout: {maxUnavailable: 100%}", |text| {
                text.replace(PREVIOUS, version)
            });
            let outcome = match tool {
                Tool::Kubeadm => desk.spawn(&format!("bash fleet.sh {script}")).wait(),
                Tool::Kubewright => desk.fleet("apply --yes --v=1"),
            };
            outcome.success();
            self.results.add(name, tool, outcome.elapsed.as_secs_f64());
            await_ready(cp, names);
        };
        measure("Fleet of six hosts: creation, s", PREVIOUS, "create");
        if tool == Tool::Kubeadm {
            mend_corefile(cp);
        }
        cp.kubectl("-n kube-system rollout status deployment coredns --timeout 3m");
        sleep(secs(SETTLE));
        if tool == Tool::Kubewright {
            measure("The same, with nothing to do, s", PREVIOUS, "");
        }
        measure("The same, upgrade, s", CURRENT, &format!("upgrade {CURRENT}"));
    }

    pub fn failover(&mut self) {
        let names = ["cp-1", "cp-2", "cp-3", "worker-1"];
        let lab = self.lab(&names, "--control-planes 3 --workers 1");
        let [hosts @ .., own] = names.map(|name| lab.host(name));
        let desk = Workstation::new(own, &hosts);
        desk.write_file(&names[..3], "", |text| virtual_ip::configured(&text));
        desk.apply();
        for fault in Fault::ALL.into_iter().flat_map(|fault| [fault; FAILOVERS]) {
            let gap = fault.strike(&hosts, &desk.0).as_secs_f64();
            self.results.add(&format!("Failover, {fault:?}, s"), Tool::Kubewright, gap);
        }
    }

    pub fn upload(&mut self) {
        let lab = self.lab(&["cp-1"], "--workers 1");
        let (cp, store) = (&lab.host("cp-1"), &lab.host("worker-1"));
        let quota = "  local:\n    extraArgs: [{name: quota-backend-bytes, value: '4000000000'}]\n";
        configure(cp, |config| config.replace("  local:\n", quota));
        cp.run(&init_with_upload("kubewright"));
        bucket::start(&lab, store);
        cp.write("/etc/kubewright/s3.env", &bucket::variables(store));
        cp.run(&format!(
            "head -c 1400000 /dev/urandom >/root/blob; for n in {{1..1430}}; do {ETCDCTL} --command-timeout 1m put /filler/$n </root/blob; done"
        ));
        let saved =
            timed(cp, &format!("kubewright etcd snapshot save s3://backups/large.tar.age --recipient {RECIPIENT}"));
        let bytes = cp.json("kubewright etcd snapshot list s3://backups -o json")["snapshots"][0]["bytes"].as_f64();
        self.results.add("Snapshot saved to S3, MB", Tool::Kubewright, bytes.unwrap() / 1e6);
        self.results.add("The same, s", Tool::Kubewright, saved.seconds);
        self.results.add("The same, peak memory, MB", Tool::Kubewright, saved.own_megabytes);
    }

    pub fn idle(&mut self) {
        let lab = self.lab(&["cp-1", "cp-2", "cp-3"], "--control-planes 3");
        let [first, others @ ..] = &["cp-1", "cp-2", "cp-3"].map(|name| lab.host(name));
        let join = worker_join_in(&first.run(&init_with_upload("kubewright")));
        for host in others {
            host.run(&format!("{join} --control-plane --certificate-key {CERTIFICATE_KEY}"));
        }
        await_ready(first, &["cp-1", "cp-2", "cp-3"]);
        // In its first three minutes the agent asks etcd's members every 2 s whether the cluster has been restored.
        let first_minutes = secs(180 - SETTLE);
        sleep(first_minutes);
        self.at_rest(first, "");
        first.run("kubewright selfhosting pivot --store-certs-in-secrets --yes");
        let proved = "kubewright selfhosting status -o json | jq -e 'all(.components[]; .checkpointOf == .pod)'";
        eventually("the checkpoints", secs(120), || first.try_run(proved).ok());
        // A pivot may restart the agent.
        sleep(first_minutes);
        self.at_rest(first, ", self-hosted");
    }

    pub fn finish(mut self) -> Results {
        let lab = self.lab(&["cp-1"], "");
        for tool in [Tool::Kubeadm, Tool::Kubewright] {
            let bytes: f64 = lab.host("cp-1").run(&format!("stat -Lc %s $(command -v {tool})")).parse().unwrap();
            self.results.add("Binary, MB", tool, bytes / 1e6);
        }
        self.results
    }

    fn at_rest(&mut self, host: &Host, circumstances: &str) {
        sleep(secs(SETTLE));
        let read = |unit| {
            // The process's time with that of its children, in hundredths of a second, and its resident set.
            numbers(&host.run(&format!(
                "cd /proc/$(systemctl show --value --property MainPID kubewright-{unit})
                 awk '{{print $14 + $15 + $16 + $17}}' stat; awk '/^VmRSS/ {{print $2}}' status"
            )))
        };
        let units = ["agent", "balancer"];
        let before = units.map(read);
        sleep(secs(IDLE_WINDOW));
        for (unit, [start, _]) in units.into_iter().zip(before) {
            let [end, kibibytes] = read(unit);
            let name = format!("Idle {unit}{circumstances}");
            self.results.add(&format!("{name}, % of a core"), Tool::Kubewright, (end - start) / IDLE_WINDOW as f64);
            self.results.add(&format!("{name}, MB"), Tool::Kubewright, megabytes(kibibytes));
        }
    }

    /// Bare hosts that have the binary to measure, and whose programs have been read from the disk before.
    fn lab(&self, names: &[&str], flags: &str) -> Lab {
        let lab = Lab::up(&format!("bench-{}", names.len()), &format!("--bare {flags}"));
        std::fs::copy(&self.binary, PathBuf::from(lab.status()["shared"].as_str().unwrap()).join("measured")).unwrap();
        for host in names.iter().map(|name| lab.host(name)) {
            host.run(
                "install /shared/measured /usr/local/bin/kubewright; kubewright version; kubeadm version; sync -f /",
            );
            configure(&host, |config| config);
        }
        sleep(secs(1));
        lab
    }
}

/// Seconds from running `start` until `check` succeeds. Neither has single quotes.
fn until(host: &Host, start: &str, check: &str) -> f64 {
    timed(host, &format!("timeout 120 sh -c '{start}; until {check}; do sleep 0.1; done'")).seconds
}

/// Runs one program. Its own peak is read from /proc ten times a second, by a shell that starts no process for that.
fn timed(host: &Host, command: &str) -> Cost {
    let stdout = host.run(&format!(
        r#"busybox time -f '%e %M' -o /run/cost {command} & timer=$!
           exec 3<> <(:); peak=0
           while ! read -rt 0.1 -u 3 && [[ ! -s /run/cost && -e /proc/$timer ]]; do
             read -r pid _ 2>/dev/null </proc/$timer/task/$timer/children || true
             while read -r field value _; do [[ $field != VmHWM: ]] || peak=$value; done 2>/dev/null </proc/$pid/status || true
           done
           wait $timer; echo "$(</run/cost) $peak"; rm /run/cost"#
    ));
    let [seconds, largest, own] = numbers(stdout.lines().last().unwrap());
    Cost { stdout, seconds, own_megabytes: megabytes(own), largest_megabytes: megabytes(largest) }
}

fn numbers<const N: usize>(text: &str) -> [f64; N] {
    text.split_whitespace().map(|word| word.parse().unwrap()).collect::<Vec<_>>().try_into().unwrap()
}

fn megabytes(kibibytes: f64) -> f64 {
    kibibytes * 1024.0 / 1e6
}
