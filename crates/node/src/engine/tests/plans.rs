//! Plans for real renders, on nodes that kubewright made and on nodes that kubeadm made, which have no record.

use config::{Documents, Release, yaml};
use render::{Node, edits, pods::Component};
use serde_json::Value;

use super::{
    fake::{BROKEN, Fake},
    run,
};
use crate::engine::{Configuration, Desired, Files, Plan, Policy, Service, apply, observe, record_render};

const SERVER: Service = Service::API_SERVER;
const SCHEDULER: Service = Service::Pod(Component::Scheduler);
const UPGRADE: Policy = Policy { upgrades: true, renews: false, discards_edits: false };
const AUDITED: &str = "apiServer:
  extraArgs: [{name: audit-policy-file, value: /etc/audit/policy.yaml}]
  extraVolumes: [{name: audit, hostPath: /etc/audit, mountPath: /etc/audit}]";

fn configuration(version: &str, body: &str) -> Configuration {
    let file =
        format!("apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: {version}\n{body}");
    let host = config::HostFacts { hostname: "cp-1".into(), ipv4: "192.0.2.10".parse().ok(), ..Default::default() };
    let config::Init { init, cluster, .. } = Documents::parse("test", file.as_bytes()).unwrap().init(&host).unwrap();
    let node =
        Node::new(&init.node_registration, Some(init.local_api_endpoint), Default::default(), Default::default());
    let kubelet = Some(render::kubelet::cluster_config(&cluster, None).document);
    Configuration { cluster, kubelet, node, external_ca: false }
}

fn current(body: &str) -> Configuration {
    configuration("v1.34.3", body)
}

fn with_flag(name: &str, value: &str) -> Configuration {
    current(&format!("apiServer: {{extraArgs: [{{name: {name}, value: '{value}'}}]}}"))
}

/// Writes every document, as kubeadm does.
fn overwrite(fake: &Fake, configuration: &Configuration, records: bool) {
    let observed = run(observe(fake)).unwrap();
    for service in configuration.services() {
        let render = configuration.render(service, &observed).unwrap();
        let write = || fake.write(&service.path(), yaml::to_string(&render).as_bytes(), 0o600);
        if records { record_render(fake, service, &render, write) } else { write() }.unwrap();
    }
    fake.settle();
}

fn node(configuration: &Configuration, records: bool) -> Fake {
    let fake = Fake::default();
    fake.put("/etc/audit/policy.yaml", "old");
    overwrite(&fake, configuration, records);
    fake
}

fn both(configuration: &Configuration) -> [Fake; 2] {
    [true, false].map(|records| node(configuration, records))
}

fn edit(fake: &Fake, service: Service, from: &str, to: &str) {
    let text = fake.text(&service.path()).unwrap();
    assert!(text.contains(from), "{text}");
    fake.put(&service.path(), text.replacen(from, to, 1));
    fake.settle();
}

fn add_flag(fake: &Fake, flag: &str) {
    edit(fake, SERVER, "    - kube-apiserver\n", &format!("    - kube-apiserver\n    - {flag}\n"));
}

fn plan_with(fake: &Fake, stored: &Configuration, wanted: &Configuration, retired: &[String], policy: Policy) -> Plan {
    let observed = run(observe(fake)).unwrap();
    Plan::new(&Desired::new(wanted, stored, retired, &observed, policy.upgrades).unwrap(), &observed, policy)
}

fn plan(fake: &Fake, stored: &Configuration, wanted: &Configuration) -> Plan {
    plan_with(fake, stored, wanted, &[], Policy::default())
}

fn names(settings: &[(Service, edits::Setting)]) -> Vec<String> {
    settings.iter().map(|(_, setting)| setting.to_string()).collect()
}

fn restarted(plan: &Plan) -> Vec<Service> {
    plan.steps.iter().filter(|step| step.restarts).map(|step| step.service).collect()
}

fn has(fake: &Fake, service: Service, text: &str) -> bool {
    fake.text(&service.path()).unwrap().contains(text)
}

#[test]
fn an_upgrade_of_an_unedited_node_ends_with_the_new_render() {
    for pair in Release::all().windows(2) {
        let [old, new] = [0, 1].map(|index| configuration(&pair[index].kubeadm().to_string(), AUDITED));
        for fake in both(&old) {
            let upgrade = plan_with(&fake, &old, &new, &[], UPGRADE);
            assert_eq!((names(&upgrade.kept), names(&upgrade.conflicts)), (vec![], vec![]));
            run(apply(&fake, &upgrade)).unwrap();
            let fresh = node(&new, false);
            Service::ALL.into_iter().for_each(|service| assert_eq!(fake.document(service), fresh.document(service)));
            assert!(plan_with(&fake, &new, &new, &[], UPGRADE).steps.is_empty());
        }
    }
}

#[test]
fn hand_edits_survive_until_they_are_discarded() {
    let (old, upgraded, changed) = (configuration("v1.33.7", ""), current(""), with_flag("event-ttl", "2h"));
    for fake in both(&old) {
        add_flag(&fake, "--audit-log-maxage=7");
        edit(&fake, SCHEDULER, "--bind-address=127.0.0.1", "--bind-address=0.0.0.0");
        edit(&fake, Service::Kubelet, "kind: KubeletConfiguration\n", "kind: KubeletConfiguration\nmaxPods: 42\n");
        for (stored, wanted, policy) in [(&old, &upgraded, UPGRADE), (&upgraded, &changed, Policy::default())] {
            let plan = plan_with(&fake, stored, wanted, &[], policy);
            assert_eq!(names(&plan.kept), ["maxPods", "--audit-log-maxage", "--bind-address"]);
            assert!(plan.conflicts.is_empty());
            run(apply(&fake, &plan)).unwrap();
        }
        assert!(["v1.34.3", "--event-ttl=2h", "--audit-log-maxage=7"].iter().all(|text| has(&fake, SERVER, text)));
        assert!(has(&fake, SCHEDULER, "--bind-address=0.0.0.0") && has(&fake, Service::Kubelet, "maxPods: 42"));
        assert!(plan(&fake, &changed, &changed).steps.is_empty());

        let discard = plan_with(&fake, &changed, &changed, &[], Policy { discards_edits: true, ..Policy::default() });
        assert_eq!(restarted(&discard), [Service::Kubelet, SERVER, SCHEDULER]);
        run(apply(&fake, &discard)).unwrap();
        assert_eq!(fake.document(SERVER), node(&changed, false).document(SERVER));
    }
}

#[test]
fn an_edit_conflicts_only_with_another_value_for_its_setting() {
    for fake in both(&current("")) {
        add_flag(&fake, "--event-ttl=3h");
        assert_eq!(names(&plan(&fake, &current(""), &with_flag("event-ttl", "2h")).conflicts), ["--event-ttl"]);
        let agreeing = plan(&fake, &current(""), &with_flag("event-ttl", "3h"));
        assert!(agreeing.conflicts.is_empty() && agreeing.kept.is_empty() && agreeing.steps.is_empty());
    }
}

#[test]
fn an_image_from_another_registry_conflicts_with_an_upgrade() {
    let old = configuration("v1.33.7", "");
    for fake in both(&old) {
        edit(&fake, SCHEDULER, "image: registry.k8s.io/", "image: mirror.test/");
        let upgrade = plan_with(&fake, &old, &current(""), &[], UPGRADE);
        assert_eq!(names(&upgrade.conflicts), ["spec.containers[kube-scheduler].image"]);
    }
}

#[test]
fn a_setting_that_another_node_removed_from_the_configuration_is_no_hand_edit() {
    let (old, new) = (with_flag("event-ttl", "2h"), current(""));
    for (fake, records) in both(&old).into_iter().zip([true, false]) {
        let retired = if records { vec![] } else { old.retired_by(&new, &run(observe(&fake)).unwrap()).unwrap() };
        run(apply(&fake, &plan_with(&fake, &new, &new, &retired, Policy::default()))).unwrap();
        assert!(!has(&fake, SERVER, "event-ttl"));
    }
}

#[test]
fn an_upgrade_by_kubeadm_leaves_no_hand_edits() {
    let fake = node(&configuration("v1.33.7", ""), true);
    overwrite(&fake, &current(""), false);
    let next = plan_with(&fake, &current(""), &configuration("v1.35.0", ""), &[], UPGRADE);
    assert_eq!((names(&next.kept), names(&next.conflicts)), (vec![], vec![]));
}

#[test]
fn imported_edits_are_part_of_the_configuration_and_restart_nothing() {
    let (stored, fake) = (current(""), node(&current(AUDITED), false));
    let (mut wanted, kept) = (stored.clone(), plan(&fake, &stored, &stored).kept);
    let settings = Vec::from_iter(kept.into_iter().map(|(_, setting)| setting));
    edits::import(&mut wanted.cluster, &stored.node, Component::ApiServer, &fake.document(SERVER), &settings);
    let after = plan(&fake, &stored, &wanted);
    assert!(settings.len() == 3 && after.kept.is_empty() && after.conflicts.is_empty() && after.steps.is_empty());
}

#[test]
fn a_flag_that_names_one_host_is_not_imported() {
    let stored = current("");
    for (flag, is_imported) in [
        ("--bind-address=0.0.0.0", true),
        ("--bind-address=198.51.100.7", false),
        ("--some-urls=http://[::]:2381,http://127.0.0.1:2381", true),
        ("--some-urls=http://127.0.0.1:2381,http://198.51.100.7:2381", false),
        ("--external-hostname=cp-1.example", false),
    ] {
        let fake = node(&stored, true);
        add_flag(&fake, flag);
        let kept = Vec::from_iter(plan(&fake, &stored, &stored).kept.into_iter().map(|(_, setting)| setting));
        let (mut cluster, pod) = (stored.cluster.clone(), fake.document(SERVER));
        let imported = edits::import(&mut cluster, &stored.node, Component::ApiServer, &pod, &kept);
        assert_eq!((kept.len(), !imported.is_empty()), (1, is_imported), "{flag}");
    }
}

#[test]
fn etcd_never_restarts_with_force_new_cluster() {
    for fake in both(&current("")) {
        edit(&fake, Service::ETCD, "    - etcd\n", "    - etcd\n    - --force-new-cluster\n    - --log-level=warn\n");
        let step = Plan::for_etcd_image(&run(observe(&fake)).unwrap(), "etcd:3.6.9-0");
        for plan in [plan(&fake, &current(""), &current("")), step] {
            let after = plan.step(Service::ETCD).unwrap().after.to_string();
            assert!(!after.contains("force-new-cluster") && after.contains("--log-level=warn"), "{after}");
        }
    }
}

#[test]
fn the_kubelet_gets_its_socket_when_the_gate_was_turned_on_elsewhere() {
    let (fake, gated) = (
        node(&configuration("v1.33.7", ""), false),
        configuration("v1.33.7", "featureGates: {NodeLocalCRISocket: true}"),
    );
    run(apply(&fake, &plan_with(&fake, &gated, &gated, &[], UPGRADE))).unwrap();
    assert_eq!(fake.document(Service::Kubelet)["containerRuntimeEndpoint"], gated.node.cri_socket);
}

#[test]
fn a_kubelet_feature_gate_that_the_configuration_lacks_stops_an_upgrade() {
    let old = configuration("v1.33.7", "");
    for fake in both(&old) {
        edit(
            &fake,
            Service::Kubelet,
            "kind: KubeletConfiguration\n",
            "kind: KubeletConfiguration\nfeatureGates: {Old: true}\n",
        );
        assert_eq!(names(&plan(&fake, &old, &old).kept), ["featureGates.Old"]);
        let upgrade = plan_with(&fake, &old, &current(""), &[], UPGRADE);
        assert_eq!(names(&upgrade.conflicts), ["featureGates.Old"]);
        assert!(!upgrade.step(Service::Kubelet).unwrap().after.to_string().contains("Old"));
    }
}

#[test]
fn a_component_restarts_for_the_content_of_a_file_that_it_reads_once() {
    let audited = current(AUDITED);
    for fake in both(&audited) {
        fake.put("/etc/kubernetes/pki/front-proxy-ca.crt", "reloaded by the component itself");
        assert_eq!(restarted(&plan(&fake, &audited, &audited)), []);
        fake.put("/etc/audit/policy.yaml", "new");
        let restart = plan(&fake, &audited, &audited);
        assert_eq!(restarted(&restart), [SERVER]);
        run(apply(&fake, &restart)).unwrap();
        ["other", "new"].iter().for_each(|content| fake.put("/etc/audit/policy.yaml", content));
        assert_eq!(restarted(&plan(&fake, &audited, &audited)), []);
    }
}

#[test]
fn a_file_that_a_restarting_component_needs_is_named_if_it_is_missing() {
    let fake = node(&current(""), true);
    let is_named = |plan: Plan| plan.missing.iter().any(|(_, input)| input.path == "/etc/kubernetes/pki/sa.key");
    assert!(!is_named(plan(&fake, &current(""), &current(""))));
    assert!(is_named(plan(&fake, &current(""), &with_flag("event-ttl", "2h"))));
    add_flag(&fake, "--tls-sni-cert-key=/etc/kubernetes/pki/a.crt,/etc/kubernetes/pki/a.key:a.test");
    let missing = plan(&fake, &current(""), &with_flag("event-ttl", "2h")).missing;
    assert!(missing.iter().all(|(_, input)| input.flag != "tls-sni-cert-key"));
}

#[test]
fn a_lost_manifest_is_written_again_unless_it_was_the_only_record_of_the_node() {
    let (stored, fake) = (current(""), node(&current(""), true));
    let scheduler = fake.document(SCHEDULER);
    fake.remove(&SCHEDULER.path()).unwrap();
    run(apply(&fake, &plan(&fake, &stored, &stored))).unwrap();
    assert_eq!(fake.document(SCHEDULER), scheduler);

    fake.remove(&Service::ETCD.path()).unwrap();
    let refusal = run(apply(&fake, &plan(&fake, &stored, &stored))).unwrap_err();
    assert_eq!((refusal.to_string().contains("etcd.yaml"), fake.document(Service::ETCD)), (true, Value::Null));
}

#[test]
fn only_a_written_tag_replaces_the_one_that_etcd_runs() {
    for (written, running, wanted) in [
        ("", "registry.k8s.io/etcd:3.5.24-0", "registry.k8s.io/etcd:3.5.24-0"),
        ("", "registry.k8s.io/etcd:3.6.11-0@sha256:00", "registry.k8s.io/etcd:3.6.11-0@sha256:00"),
        ("imageRepository: m:5000", "registry.k8s.io/etcd:3.5.24-0", "m:5000/etcd:3.5.24-0"),
        ("imageTag: 3.6.8-0", "registry.k8s.io/etcd:3.5.24-0", "registry.k8s.io/etcd:3.6.8-0"),
        ("", "m:5000/etcd@sha256:00", "registry.k8s.io/etcd:3.6.5-0"),
    ] {
        let fake = Fake::default();
        fake.put(&Service::ETCD.path(), format!("spec: {{containers: [{{image: '{running}'}}]}}"));
        let observed = run(observe(&fake)).unwrap();
        let cluster = current(&format!("etcd: {{local: {{{written}}}}}")).with_etcd_tag_of(&observed).cluster;
        assert_eq!(render::images::etcd(&cluster, cluster.etcd.local().unwrap()), wanted);
    }
}

#[test]
fn a_rollback_leaves_the_api_server_able_to_read_what_it_has_written() {
    let with = |file: &str, server: &str, scheduler: &str| {
        let flag = format!("{{name: encryption-provider-config, value: '{file}'}}, ");
        let flag = if file.is_empty() { "" } else { &flag };
        current(&format!(
            "apiServer: {{extraArgs: [{flag}{{name: v, value: {server}}}]}}\n\
             scheduler: {{extraArgs: [{{name: v, value: {scheduler}}}]}}"
        ))
    };
    let files = [("one", "a identity"), ("two", "b a"), ("staged", "identity a"), ("only", "b")];
    let files = files.map(|(name, keys)| (format!("/etc/kubernetes/pki/{name}"), keys));
    let [one, two, staged, only] = files.each_ref().map(|(path, _)| path.as_str());
    let provider = |key| match key {
        "identity" => "{identity: {}},".to_owned(),
        _ => format!("{{aescbc: {{keys: [{{name: {key}, secret: x}}]}}}},"),
    };
    for (what, old, new, server, stays) in [
        ("encryption turned on", "", one, "new", true),
        ("another key", one, two, "new", true),
        ("a file that is on no volume", "", "/elsewhere", "new", true),
        ("a key that only reads", "", staged, "new", false),
        ("a key that the old file has", staged, one, "new", false),
        ("a file without the old key", one, only, "new", false),
        ("encryption turned off", two, "", "new", false),
        ("the same file", one, one, "new", false),
        ("a server that never ran", "", one, BROKEN, false),
    ] {
        let (stored, wanted) = (with(old, "old", "old"), with(new, server, BROKEN));
        let fake = node(&stored, true);
        for (path, keys) in &files {
            let providers: String = keys.split(' ').map(provider).collect();
            fake.put(path, format!("resources: [{{resources: [secrets], providers: [{providers}]}}]"));
        }
        let (before, observed) = ([SERVER, SCHEDULER].map(|it| fake.document(it)), run(observe(&fake)).unwrap());
        let plan =
            Plan::new(&Desired::new(&wanted, &stored, &[], &observed, false).unwrap(), &observed, Policy::default());
        let failure = run(apply(&fake, &plan)).unwrap_err().to_string();
        let expected = if stays { &plan.step(SERVER).unwrap().after } else { &before[0] };
        assert_eq!(fake.0.borrow().running[&SERVER].document, *expected, "{what}");
        assert_eq!(fake.document(SCHEDULER), before[1], "{what}");
        assert_eq!(failure.contains("keeps its new manifest"), stays, "{what}: {failure}");
    }
}
