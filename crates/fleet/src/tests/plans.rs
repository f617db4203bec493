//! What each kind of file does, and that a run which is cut off anywhere is finished by the next.

use super::*;
use crate::retire;

const AUDITED: &str = "apiServer: {extraArgs: [{name: audit-policy-file, value: /etc/policy.yaml}]}\n";

fn with_policy(text: &str) -> String {
    text.replace("hosts:", "files: [{from: policy.yaml, to: /etc/policy.yaml}]\nhosts:") + AUDITED
}

fn only(changes: Vec<String>, verbs: &[&str]) -> String {
    Vec::from_iter(changes.into_iter().filter(|change| verbs.iter().any(|verb| change.starts_with(verb)))).join("; ")
}

#[tokio::test]
async fn bare_hosts_become_a_cluster_and_one_more_joins_it() {
    let world = World::default();
    apply(&world, &file(2, 1, "v1.34.3")).await.unwrap().check().unwrap();
    let changes = only(world.changes(), &["init", "join"]);
    assert!(changes.starts_with("init cp-1; ") && changes.contains("join cp-2") && changes.contains("join w-1"));
    assert_eq!(apply(&world, &file(2, 1, "v1.34.3")).await.unwrap().result, "unchanged");
    assert_eq!(world.changes(), [""; 0]);

    apply(&world, &file(2, 2, "v1.34.3").replace("w-2,", "w-2, labels: {zone: a},")).await.unwrap().check().unwrap();
    assert_eq!(world.changes(), ["prepare w-2", "join w-2", "mark"]);
    world.edit("w-2", |host, cluster| {
        assert!(!cluster.has_credentials);
        assert!(cluster.declared.as_ref().unwrap()["w-2"].contains(&host.state.addresses[0].into()));
    });
}

#[tokio::test]
async fn nothing_changes_without_a_yes() {
    let (world, spec) = (World::default(), spec(&file(1, 1, "v1.34.3")).unwrap());
    let planned = apply::run(&spec, &&world, &world, Options { dry_run: true, yes: true }).await.unwrap();
    assert!(planned.result == "planned" && planned.steps.iter().any(|step| step.action == "init"));
    assert!(apply::run(&spec, &&world, &world, Options::default()).await.is_err());
    assert_eq!(world.changes(), [""; 0]);
}

#[tokio::test]
async fn an_upgrade_goes_one_minor_version_and_one_control_plane_at_a_time() {
    let world = made(&file(2, 3, "v1.33.4")).await;
    world.edit("w-3", |_, cluster| cluster.nodes.get_mut("w-3").unwrap().cordoned = true);
    apply(&world, &with_policy(&file(2, 3, "v1.35.1"))).await.unwrap().check().unwrap();
    let changes = world.changes();
    assert!(changes[..10].iter().all(|change| change.starts_with("pull")), "{changes:?}");
    let release = |v| {
        let kubelets = ["cp-1", "cp-2", "w-1", "w-2", "w-3"].map(|host| format!("kubelet {host} {v}")).join("; ");
        format!("upgrade cp-1 {v} First; upgrade cp-2 {v} Further; {kubelets}; upgrade cp-1 {v} Last")
    };
    assert_eq!(changes[10], "configure cp-1");
    assert_eq!(only(changes, &["upgrade", "kubelet"]), format!("{}; {}", release("v1.34.3"), release("v1.35.1")));
    assert_eq!(world.0.borrow().most_cordoned, 2);
    assert!(world.edit("w-3", |_, cluster| cluster.nodes["w-3"].cordoned), "another's cordon stays");
}

#[tokio::test]
async fn the_first_failed_node_ends_a_rollout_and_is_diagnosed() {
    for (fails, last) in [("upgrade cp-2", "upgrade cp-1 v1.34.3 First"), ("kubelet w-1", "kubelet w-2 v1.34.3")] {
        let world = made(&file(3, 4, "v1.33.4")).await;
        world.0.borrow_mut().fails = Some(fails);
        let error = apply(&world, &file(3, 4, "v1.34.3")).await.unwrap().check().unwrap_err().to_string();
        assert!(error.contains("made to fail") && error.contains("doctor: its disk is full"), "{error}");
        assert_eq!(world.changes().pop().unwrap(), last);
        world.edit("cp-1", |_, cluster| assert!(cluster.nodes.values().all(|node| !node.cordoned)));
    }
}

#[tokio::test]
async fn a_worker_that_is_off_or_cannot_join_holds_up_nobody() {
    let world = made(&file(1, 2, "v1.33.4")).await;
    world.edit("w-1", |host, _| host.is_off = true);
    world.0.borrow_mut().fails = Some("join w-3");
    let outcome = apply(&world, &file(1, 4, "v1.34.3")).await.unwrap();
    assert_eq!(Vec::from_iter(outcome.failures.iter().map(|it| &it.host)), ["w-1", "w-3"]);
    assert_eq!((outcome.result, outcome.notes.len()), ("failed", 0));
    assert_eq!(only(world.changes(), &["kubelet", "join"]), "kubelet cp-1 v1.34.3; kubelet w-2 v1.34.3; join w-4");
    assert!(!world.edit("cp-1", |_, cluster| cluster.has_credentials));
}

#[tokio::test]
async fn a_run_that_is_cut_off_at_any_call_is_finished_by_the_next() {
    let (old, new) =
        (file(3, 3, "v1.33.4"), with_policy(&file(3, 4, "v1.35.1")).replace("w-1,", "w-1, labels: {a: b},"));
    for (start, goal) in [(None, &old), (Some(&old), &new)] {
        for cut in 1.. {
            let world = if let Some(text) = start { made(text).await } else { World::default() };
            world.0.borrow_mut().calls_left = Some(cut);
            apply(&world, goal).await.ok();
            if world.0.borrow().calls_left > Some(0) {
                assert!(cut > 30);
                break;
            }
            apply(&world, goal).await.and_then(|it| it.check()).unwrap_or_else(|why| panic!("cut at {cut}: {why}"));
            assert_eq!(apply(&world, goal).await.unwrap().result, "unchanged", "cut at {cut}");
            world.edit("cp-1", |_, cluster| {
                let version = spec(goal).unwrap().version();
                assert!(!cluster.has_credentials && !cluster.upgrading, "cut at {cut}");
                assert!(cluster.nodes.values().all(|node| !node.cordoned && node.kubelet == version), "cut at {cut}");
            });
        }
    }
}

#[tokio::test]
async fn a_host_leaves_only_when_it_is_removed_by_name() {
    let (world, shorter) = (made(&file(3, 2, "v1.34.3")).await, file(3, 1, "v1.34.3"));
    let outcome = apply(&world, &shorter).await.unwrap();
    assert!(outcome.result == "unchanged" && outcome.notes[0].contains("w-2 is not in the file"));

    let remove = async |host| retire::remove(&spec(&shorter).unwrap(), host, &&world, &world, true).await;
    remove("w-2").await.unwrap();
    assert_eq!(world.changes(), ["drain w-2", "reset w-2", "remove w-2"]);
    world.edit("cp-3", |host, _| host.is_off = true);
    assert!(remove("cp-2").await.unwrap_err().to_string().contains("lose its quorum"));
    remove("cp-3").await.unwrap();
    remove("cp-1").await.unwrap();
    assert!(remove("cp-2").await.unwrap_err().to_string().contains("the only control plane"));
    assert!(remove("nobody").await.unwrap_err().to_string().contains("is no node"));
    assert_eq!(world.changes(), ["remove cp-3", "drain cp-1", "reset cp-1", "remove cp-1"]);
}
