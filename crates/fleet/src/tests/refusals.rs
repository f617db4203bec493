//! What is refused before anything changes.

use super::*;

#[tokio::test]
async fn a_file_that_would_do_harm_is_refused() {
    type Case = (&'static str, fn(&World), fn(String) -> String);
    let upgraded = |text: String| text.replace("v1.34.3", "v1.35.1");
    let cases: [Case; 13] = [
        (
            "w-1 belongs to another cluster",
            |world| world.edit("w-1", |it, _| it.state.node.as_mut().unwrap().cluster_uid = Some("x".into())),
            |text| text,
        ),
        (
            "w-1 belongs to another cluster",
            |world| {
                let node = crate::protocol::Membership { ca_pins: vec!["sha256:other".into()], ..Default::default() };
                world.edit("w-1", |it, _| it.state.node = Some(node));
            },
            |text| text,
        ),
        (
            "w-1 and twin are one host",
            |world| drop(world.0.borrow_mut().aliases.insert("twin".into(), "w-1".into())),
            |text| text.replace("---", "- {address: twin, role: worker}\n---"),
        ),
        (
            "would both be the Node w-1",
            |_| {},
            |text| text.replace("---", "- {address: new, name: w-1, role: worker}\n---"),
        ),
        ("the control plane cp-3 does not answer", |world| world.edit("cp-3", |it, _| it.is_off = true), upgraded),
        (
            "the etcd member cp-3 does not answer",
            |world| world.edit("cp-3", |it, _| it.is_off = true),
            |text| text.replace("cp-3", "cp-4"),
        ),
        (
            "cp-3 is not in the file, so it would miss the upgrade",
            |_| {},
            |text| text.replace("cp-3", "cp-4").replace("v1.34.3", "v1.35.1"),
        ),
        ("etcd still has the member cp-3", |world| world.edit("cp-3", |it, _| it.state.node = None), |text| text),
        ("cannot go back to v1.33.4", |_| {}, |text| text.replace("v1.34.3", "v1.33.4")),
        ("w-1 cannot become a control-plane", |_| {}, |text| text.replace("role: worker", "role: control-plane")),
        ("does not have its nodeIP 192.0.2.9", |_| {}, |text| text.replace("w-1,", "w-1, nodeIP: 192.0.2.9,")),
        ("no control plane of its cluster", |_| {}, |text| text.replace("cp-", "new-")),
        ("v1.34.9/amd64/bin/kubelet", |_| {}, |text| text.replace("v1.34.3", "v1.34.9")),
    ];
    for (reason, prepare, edit) in cases {
        let world = made(&file(3, 1, "v1.34.3")).await;
        prepare(&world);
        let error = apply(&world, &edit(file(3, 1, "v1.34.3"))).await.unwrap_err().to_string();
        assert!(error.contains(reason) && error.contains("nothing was changed"), "{reason}: {error}");
        assert_eq!(world.changes(), [""; 0], "{reason}");
    }
}

#[tokio::test]
async fn no_cluster_is_begun_beside_a_control_plane_that_is_off() {
    let world = made(&file(1, 0, "v1.34.3")).await;
    world.edit("cp-1", |host, _| host.is_off = true);
    assert!(
        apply(&world, &file(3, 0, "v1.34.3")).await.unwrap_err().to_string().contains("may have a cluster already")
    );
}

#[test]
fn a_mistake_in_the_file_is_named_with_its_line() {
    for (from, to, message) in [
        ("cp-1", "-oProxyCommand=x", "fleet.yaml:6: hosts[0].address"),
        ("w-1", "'a;b'", "fleet.yaml:7: hosts[1].address"),
        ("w-1", "CP-1", "hosts[0] has it too"),
        ("control-plane}", "worker}", "needs a host with the role control-plane"),
        ("control-plane}", "master}", "not one of control-plane, worker"),
        ("w-1,", "w-1, lables: {},", "did you mean labels?"),
        ("w-1,", "w-1, labels: {'a b': c},", "a key such as zone"),
        ("w-1,", "w-1, ssh: {user: '$(id)'},", "a user's name"),
        (": 2}", ": 0%}", "a percentage from 1%"),
        ("v1.34.3", "stable", "a fleet needs a full version"),
        ("hosts:", "files: [{from: policy.yaml, to: /etc/../x}]\nhosts:", "a file's full path"),
        ("hosts:", "files: [{from: absent.yaml, to: /x}]\nhosts:", "absent.yaml"),
        ("hosts:", "manifests: [policy.yaml]\nhosts:", "policy.yaml: object 1 has no apiVersion"),
    ] {
        let error = spec(&file(1, 1, "v1.34.3").replace(from, to)).err().unwrap().to_string();
        assert!(error.contains(message), "{message}: {error}");
    }
}

#[test]
fn a_first_file_is_valid() {
    let text = crate::starter::from_hosts(&["admin@a.example.com:2222".into(), "2001:db8::1".into()], 1).unwrap();
    let hosts = spec(&text).unwrap().fleet.hosts;
    assert_eq!((hosts[0].ssh.user.as_deref(), hosts[0].ssh.port), (Some("admin"), Some(2222)));
    assert_eq!(Vec::from_iter(hosts.iter().map(|host| host.is_control_plane())), [true, false]);
}
