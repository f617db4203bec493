//! Every kind of change with every fault at every step, and seeded schedules of several faults.

use std::collections::{BTreeMap, BTreeSet};

use proptest::{
    collection::btree_map,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed, TestRunner},
};
use render::{edits::Baseline, pods::Component};
use serde_json::{Value, json};

use super::{
    fake::{BROKEN, Fake, Fault, files_of},
    run,
};
use crate::{
    Result,
    engine::{
        Desired, Files, NewFile, Plan, Policy, Service, apply, desired::Target, is_unfinished, observe, record_render,
        record_starts, recover,
    },
};

const SEED: u64 = 1;
const SCHEDULER: Service = Service::Pod(Component::Scheduler);
const FAULTS: [Fault; 6] =
    [Fault::Kill, Fault::PowerCut, Fault::Error, Fault::DiskFull, Fault::LeaseLost, Fault::PeerDown];
const POLICY_FILE: &str = "/etc/audit/policy.yaml";
const HAND_EDIT: &str = "--by-hand=yes";

/// A command, as the image tag and the flag that it gives to each service that changes.
#[derive(Clone, Copy, Debug)]
struct Command {
    changes: &'static [(Service, &'static str, &'static str)],
    upgrades: bool,
    san: &'static str,
    audit_policy: &'static str,
}

const RECONFIGURE: Command = Command { changes: &[], upgrades: false, san: "old", audit_policy: "old" };
const UPGRADE: Command = Command { upgrades: true, ..RECONFIGURE };
const ETCD_PATCH: (Service, &str, &str) = (Service::ETCD, "3.5.2", "old");
const ETCD_MINOR: (Service, &str, &str) = (Service::ETCD, "3.6.0", "old");
const NEW_SERVER: (Service, &str, &str) = (Service::API_SERVER, "3.6.0", "new");

const WORKING: [Command; 6] = [
    Command { changes: &[ETCD_PATCH, NEW_SERVER, (SCHEDULER, "3.6.0", "old")], ..UPGRADE },
    Command { changes: &[ETCD_MINOR, NEW_SERVER], ..UPGRADE },
    Command { changes: &[(Service::Kubelet, "3.5.1", "new"), NEW_SERVER], san: "new", ..RECONFIGURE },
    Command { changes: &[(Service::ETCD, "3.5.1", "new")], ..RECONFIGURE },
    Command { san: "new", ..RECONFIGURE },
    Command { audit_policy: "new", ..RECONFIGURE },
];
const FAILING: [Command; 4] = [
    Command { changes: &[ETCD_PATCH, NEW_SERVER, (SCHEDULER, "3.6.0", BROKEN)], ..UPGRADE },
    Command { changes: &[ETCD_MINOR, (Service::API_SERVER, "3.6.0", BROKEN)], ..UPGRADE },
    Command { changes: &[(Service::ETCD, "3.5.1", BROKEN)], ..RECONFIGURE },
    Command { changes: &[(Service::Kubelet, "3.5.1", BROKEN)], ..RECONFIGURE },
];

impl Command {
    fn render(self, service: Service) -> Value {
        let (_, tag, flag) = self.changes.iter().find(|it| it.0 == service).unwrap_or(&(SCHEDULER, "3.5.1", "old"));
        let mut pod = json!({"metadata": {"name": service.name()}, "spec": {"containers": [
            {"name": "c", "image": format!("c:{tag}"), "command": ["c", format!("--flag={flag}")]},
        ]}});
        if service == Service::API_SERVER {
            add_flag(&mut pod, &format!("--audit-policy-file={POLICY_FILE}"));
            pod["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "v", "mountPath": "/etc/audit"}]);
            pod["spec"]["volumes"] = json!([{"name": "v", "hostPath": {"path": "/etc/audit"}}]);
        }
        pod
    }

    /// The render with the operator's one hand edit.
    fn document(self, service: Service) -> Value {
        let mut pod = self.render(service);
        if service == Service::API_SERVER {
            add_flag(&mut pod, HAND_EDIT);
        }
        pod
    }

    fn works(self) -> bool {
        self.changes.iter().all(|change| change.2 != BROKEN)
    }

    async fn plan(self, fake: &Fake) -> Result<Plan> {
        let observed = observe(fake).await?;
        let target = |(service, applied): (&Service, &crate::engine::record::Applied)| {
            let (reference, earlier) = (Vec::from_iter(applied.rendered.clone()), applied.pending.clone());
            (
                *service,
                Target { render: self.render(*service), baseline: Baseline { reference, earlier, retired: vec![] } },
            )
        };
        let desired = Desired { targets: observed.record.services.iter().map(target).collect(), urls: None };
        let policy = Policy { upgrades: self.upgrades, renews: self.upgrades, discards_edits: false };
        let plan = Plan::new(&desired, &observed, policy);
        let edits = plan.kept.iter().chain(&plan.conflicts).map(|(_, setting)| setting.to_string());
        assert_eq!(Vec::from_iter(edits), ["--by-hand"], "the hand edits");
        Ok(plan)
    }

    async fn execute(self, fake: &Fake) -> Result {
        recover(fake).await?;
        apply(fake, &self.plan(fake).await?).await
    }

    /// A healthy node on which the operator is about to run this command.
    fn node(self, has_peers: bool) -> Fake {
        let fake = Fake::default();
        fake.put(POLICY_FILE, "old");
        for service in [Service::Kubelet, Service::ETCD, Service::API_SERVER, SCHEDULER] {
            let write = || fake.write(&service.path(), RECONFIGURE.document(service).to_string().as_bytes(), 0o600);
            record_render(&fake, service, &RECONFIGURE.render(service), write).unwrap();
            let leaves = service.credentials().take(1);
            leaves.flat_map(files_of).for_each(|path| fake.put(&path, "0 old"));
        }
        fake.settle();
        run(record_starts(&fake)).unwrap();
        fake.put(POLICY_FILE, self.audit_policy);
        let mut world = fake.0.borrow_mut();
        (world.has_peers, world.san, world.steps) = (has_peers, self.san.into(), 0);
        drop(world);
        fake
    }

    /// Runs the command until the faults are used up, and checks the node after each run. Returns the number of steps.
    fn simulate(self, node: &Fake, faults: BTreeMap<usize, Fault>) -> usize {
        let fake = node.clone();
        fake.0.borrow_mut().faults = faults;
        loop {
            let pending = fake.0.borrow().faults.len();
            let outcome = run(self.execute(&fake));
            let was_killed = fake.0.borrow().is_killed;
            fake.settle();
            assert_eq!(fake.0.borrow().violations, [""; 0]);
            for service in Service::ALL.into_iter().filter(|service| node.text(&service.path()).is_some()) {
                let found = fake.document(service);
                assert!(found == self.document(service) || found == node.document(service), "{service} has {found}");
            }
            if outcome.is_ok() && !was_killed {
                self.check_done(&fake);
            } else if fake.0.borrow().faults.len() == pending {
                assert!(!self.works(), "a run with no fault failed: {}", outcome.unwrap_err());
                self.check_rolled_back(&fake, node);
            } else {
                // Unless it says that there is more to do, a command that failed leaves a working node.
                if !is_unfinished(&fake).unwrap() {
                    check_ready(&fake);
                }
                continue;
            }
            check_ready(&fake);
            let world = fake.0.borrow();
            assert!(world.disk.keys().eq(node.0.borrow().disk.keys()), "files are left: {:?}", world.disk.keys());
            return world.steps;
        }
    }

    fn check_done(self, fake: &Fake) {
        assert!(self.works(), "a broken change succeeded");
        self.changes.iter().for_each(|(service, ..)| assert_eq!(fake.document(*service), self.document(*service)));
        assert!(run(self.plan(fake)).unwrap().steps.is_empty(), "the second plan is not empty");
        let world = fake.0.borrow();
        assert!(world.running[&Service::API_SERVER].instance.started > world.disk[POLICY_FILE].changed);
    }

    fn check_rolled_back(self, fake: &Fake, node: &Fake) {
        for (service, ..) in self.changes.iter().filter(|change| **change != ETCD_MINOR) {
            // A member that the quorum needed keeps a manifest with which it works.
            let may_stay = *service == Service::ETCD && !fake.document(*service).to_string().contains(BROKEN);
            assert!(fake.document(*service) == node.document(*service) || may_stay, "{service} was not rolled back");
        }
    }
}

pub fn healthy_node() -> Fake {
    RECONFIGURE.node(false)
}

fn add_flag(pod: &mut Value, flag: &str) {
    pod["spec"]["containers"][0]["command"].as_array_mut().unwrap().push(flag.into());
}

fn check_ready(fake: &Fake) {
    for service in [Service::Kubelet, Service::ETCD, Service::API_SERVER, SCHEDULER] {
        let world = fake.0.borrow();
        assert!(world.keys_match(service), "a key of {service} does not match its certificate");
        assert!(world.running.contains_key(&service), "{service} is down");
    }
}

/// Returns the number of schedules.
fn every_fault_at_every_step(commands: &[Command]) -> usize {
    let mut schedules = 0;
    for (index, command) in commands.iter().enumerate() {
        let (alone, with_peers) = (command.node(false), command.node(true));
        for step in 1..=command.simulate(&alone, BTreeMap::new()) {
            for fault in FAULTS {
                println!("command {index}, {fault:?} at step {step}");
                command.simulate(if fault == Fault::PeerDown { &with_peers } else { &alone }, [(step, fault)].into());
                schedules += 1;
            }
        }
    }
    schedules
}

#[test]
fn a_change_finishes_after_any_fault() {
    assert!(every_fault_at_every_step(&WORKING) >= 1400);
}

#[test]
fn a_broken_change_is_rolled_back_after_any_fault() {
    assert!(every_fault_at_every_step(&FAILING) >= 1500);
}

#[test]
fn several_faults_in_a_row() {
    let commands = [WORKING.as_slice(), &FAILING].concat();
    let nodes = Vec::from_iter(commands.iter().map(|command| [command.node(false), command.node(true)]));
    let schedules = (0..commands.len(), 0..2_usize, btree_map(1..120_usize, select(FAULTS.as_slice()), 2..6));
    let config = Config { cases: 2100, rng_seed: RngSeed::Fixed(SEED), failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&schedules.boxed(), |(command, peers, faults)| {
        commands[command].simulate(&nodes[command][peers], faults);
        Ok(())
    });
    assert_eq!(outcome.map_err(|failure| format!("seed {SEED}: {failure}")), Ok(()));
}

#[test]
fn a_rollback_restores_every_file_even_on_a_full_disk() {
    let (command, contents) = (FAILING[0], |fake: &Fake| {
        let disk = fake.0.borrow().disk.clone().into_iter().filter(|(path, _)| !path.ends_with("node.json"));
        Vec::from_iter(disk.map(|(path, file)| (path, file.content, file.mode)))
    });
    let node = command.node(false);
    let clean = node.clone();
    run(command.execute(&clean)).unwrap_err();
    for step in 1..=clean.0.borrow().steps {
        let fake = node.clone();
        fake.0.borrow_mut().faults.insert(step, Fault::DiskFull);
        run(command.execute(&fake)).unwrap_err();
        assert!(contents(&fake) == contents(&node), "full from step {step}");
    }
}

#[test]
fn a_member_that_is_down_keeps_the_minor_version_that_its_peers_have_moved_to() {
    let command = Command { changes: &[ETCD_MINOR], ..UPGRADE };
    let node = command.node(true);
    for step in 1..=command.simulate(&node, BTreeMap::new()) {
        let fake = node.clone();
        fake.0.borrow_mut().faults.insert(step, Fault::Kill);
        run(command.execute(&fake)).ok();
        fake.settle();
        {
            // The member exits, and the next run's wait for it fails.
            let mut world = fake.0.borrow_mut();
            world.running.remove(&Service::ETCD);
            world.faults = [(world.steps + 1, Fault::Error)].into();
        }
        run(recover(&fake)).ok();
        fake.settle();
        assert_eq!(fake.0.borrow().violations, [""; 0], "killed at step {step}");
    }
}

#[test]
fn files_that_belong_together_are_never_left_half_written() {
    let (node, services) = (RECONFIGURE.node(false), [SCHEDULER, Service::ETCD, Service::API_SERVER]);
    let paths = Vec::from_iter(services.iter().flat_map(|service| service.credentials().take(1)).flat_map(files_of));
    let replace = async |fake: &Fake| {
        recover(fake).await?;
        let observed = observe(fake).await?;
        let files = paths.iter().map(|path| NewFile { path: path.clone(), content: "1 new".into(), mode: 0o600 });
        let restarts = services.map(|service| (service, observed.document(service).clone()));
        apply(fake, &Plan::for_files(&observed, files.collect(), restarts.into())).await
    };
    let clean = node.clone();
    run(replace(&clean)).unwrap();
    let steps = clean.0.borrow().steps;
    for (step, fault) in (1..=steps).flat_map(|step| FAULTS.map(|fault| (step, fault))) {
        println!("{fault:?} at step {step}");
        let fake = node.clone();
        fake.0.borrow_mut().faults.insert(step, fault);
        run(replace(&fake)).ok();
        fake.settle();
        run(recover(&fake)).unwrap();
        assert_eq!(BTreeSet::from_iter(paths.iter().map(|path| fake.text(path))).len(), 1);
        fake.settle();
        check_ready(&fake);
        run(replace(&fake)).unwrap();
        assert!(paths.iter().all(|path| fake.text(path).unwrap() == "1 new") && fake.0.borrow().violations.is_empty());
    }
}

#[test]
fn a_kubelet_never_runs_on_with_a_file_that_was_replaced() {
    const KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";
    let node = healthy_node();
    node.put(KUBECONFIG, "old");
    node.0.borrow_mut().steps = 0;
    let replace = async |fake: &Fake, services: &[Service]| {
        let (observed, file) =
            (observe(fake).await?, NewFile { path: KUBECONFIG.into(), content: "new".into(), mode: 0 });
        let restarts = services.iter().map(|service| (*service, observed.document(*service).clone()));
        apply(fake, &Plan::for_files(&observed, vec![file], restarts.collect())).await
    };
    let (unread, clean) = (node.clone(), node.clone());
    run(replace(&unread, &[])).unwrap();
    assert_eq!(unread.text(KUBECONFIG).unwrap(), "new", "a file that needs no restart is written too");
    run(replace(&clean, &[Service::Kubelet])).unwrap();
    let steps = clean.0.borrow().steps;
    for (step, fault) in (1..=steps).flat_map(|step| FAULTS.map(|fault| (step, fault))) {
        let fake = node.clone();
        fake.0.borrow_mut().faults.insert(step, fault);
        run(replace(&fake, &[Service::Kubelet])).ok();
        fake.settle();
        run(recover(&fake)).unwrap();
        let (is_new, world) = (fake.text(KUBECONFIG).unwrap() == "new", fake.0.borrow());
        let is_read = world.running[&Service::Kubelet].instance.started > world.disk[KUBECONFIG].changed;
        assert!(is_read || !is_new, "{fault:?} at step {step}");
    }
}
