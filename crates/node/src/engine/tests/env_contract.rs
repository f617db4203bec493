//! What the simulation assumes of a node. The fake node is held to it here, and a real one by the tests in `e2e`.

use std::collections::BTreeSet;

use render::pods::Component;
use serde_json::Value;

use super::{CredentialChange, Env, Instance, Renewable, Service, observe, pods};

const SCHEDULER: Service = Service::Pod(Component::Scheduler);

/// `env` is a cluster's only control plane, with a stacked etcd. It is healthy before and afterwards.
pub async fn holds(env: &impl Env) {
    for service in [Service::Kubelet, Service::ETCD, Service::API_SERVER, SCHEDULER] {
        let instance = running(env, service).await;
        assert!(instance.started <= env.now(), "{service} starts in the future");
        assert_eq!(running(env, service).await.id, instance.id);
    }
    a_stop_leaves_a_stand_in_and_a_start_gives_a_new_instance(env).await;
    a_broken_document_fails_to_start_and_can_be_put_back(env).await;
    reviving_restarts_the_kubelet_and_only_pods_that_are_down(env).await;
    a_lone_etcd_member_may_stop_and_then_has_no_version(env).await;
    credentials_change_as_they_are_told(env);
}

/// `env` is the first of three healthy control planes, and holds the disruption Lease.
pub async fn holds_with_peers(env: &impl Env, peer_takes_lease: impl AsyncFn(), has_lease: impl AsyncFn() -> bool) {
    peer_takes_lease().await;
    assert!(!has_lease().await);
    env.confirm_lease().await.unwrap();
    assert!(has_lease().await, "confirming a lost Lease takes it again");

    peer_takes_lease().await;
    env.check_etcd_may_stop().await.unwrap();
    assert!(has_lease().await, "etcd may stop only under the Lease");

    let members = BTreeSet::from_iter(env.etcd_members().await);
    let version = env.etcd_cluster_version(&BTreeSet::new()).await.unwrap();
    let check = async || {
        assert_eq!(env.etcd_cluster_version(&BTreeSet::new()).await, None, "the manifest names no other member");
        assert_eq!(env.etcd_cluster_version(&members).await, Some(version));
    };
    while_etcd_is_stopped(env, check).await;
}

/// `env` is one of three control planes, and another's etcd member is down.
pub async fn holds_with_a_peer_down(env: &impl Env) {
    assert!(env.check_etcd_may_stop().await.is_err(), "the quorum needs this member");
    // A member that is down has cost the quorum already, and a rollback must be able to replace it.
    while_etcd_is_stopped(env, async || env.check_etcd_may_stop().await.unwrap()).await;
    assert!(env.check_etcd_may_stop().await.is_err(), "the quorum needs this member again");
}

async fn while_etcd_is_stopped(env: &impl Env, check: impl AsyncFnOnce()) {
    let (etcd, server) = (document(env, Service::ETCD).await, document(env, Service::API_SERVER).await);
    env.stop(Component::ApiServer).await.unwrap();
    env.stop(Component::Etcd).await.unwrap();
    check().await;
    start(env, Service::ETCD, &etcd).await.unwrap();
    start(env, Service::API_SERVER, &server).await.unwrap();
}

async fn a_stop_leaves_a_stand_in_and_a_start_gives_a_new_instance(env: &impl Env) {
    let (old, pod) = (running(env, SCHEDULER).await, document(env, SCHEDULER).await);
    env.stop(Component::Scheduler).await.unwrap();
    assert_eq!(env.instance(SCHEDULER).await, None);
    let observed = observe(env).await.unwrap();
    assert!(observed.services[&SCHEDULER].is_stand_in && *observed.document(SCHEDULER) == pod);

    // The engine compares times only for the files that a pod reads. A manifest's ctime can follow its container's
    // start, because the wait for that container does a `chmod` of the manifest.
    let kubeconfig = leaf("scheduler.conf");
    env.change(&CredentialChange::Renew(kubeconfig)).unwrap();
    start(env, SCHEDULER, &pod).await.unwrap();
    let (new, file) = (running(env, SCHEDULER).await, env.files().read(&env.files_of(kubeconfig)[0]).unwrap().unwrap());
    assert_ne!(new.id, old.id);
    assert!(old.started < file.changed && file.changed < new.started, "{old:?}, {}, {new:?}", file.changed);
    assert!(!observe(env).await.unwrap().services[&SCHEDULER].is_stand_in);
}

async fn a_broken_document_fails_to_start_and_can_be_put_back(env: &impl Env) {
    let pod = document(env, SCHEDULER).await;
    let mut broken = pod.clone();
    broken["spec"]["containers"][0]["command"].as_array_mut().unwrap().push("--broken".into());
    for (next, works) in [(&broken, false), (&pod, true)] {
        env.stop(Component::Scheduler).await.unwrap();
        assert_eq!(start(env, SCHEDULER, next).await.is_ok(), works);
        assert_eq!((env.instance(SCHEDULER).await.is_some(), &document(env, SCHEDULER).await), (works, next));
    }
}

async fn reviving_restarts_the_kubelet_and_only_pods_that_are_down(env: &impl Env) {
    let (kubelet, scheduler) = (running(env, Service::Kubelet).await, running(env, SCHEDULER).await);
    env.revive(SCHEDULER).await.unwrap();
    env.revive(Service::Kubelet).await.unwrap();
    assert_ne!(running(env, Service::Kubelet).await.id, kubelet.id);
    assert_eq!(running(env, SCHEDULER).await, scheduler, "pods outlive their kubelet");

    env.stop(Component::Scheduler).await.unwrap();
    env.revive(SCHEDULER).await.unwrap();
    assert_ne!(running(env, SCHEDULER).await, scheduler);
}

async fn a_lone_etcd_member_may_stop_and_then_has_no_version(env: &impl Env) {
    let etcd = document(env, Service::ETCD).await;
    let members = BTreeSet::from_iter(env.etcd_members().await);
    assert_eq!(members.len(), 1);
    let series = async || env.etcd_cluster_version(&members).await.map(|version| version.series());
    let expected = pods::tagged_version(pods::image(&etcd)).unwrap().series();
    assert_eq!(series().await, Some(expected));

    env.check_etcd_may_stop().await.unwrap();
    let check = async || {
        assert_eq!(series().await, None);
        // A rollback asks again while the member is down.
        env.check_etcd_may_stop().await.unwrap();
    };
    while_etcd_is_stopped(env, check).await;
    assert_eq!(series().await, Some(expected));
}

fn credentials_change_as_they_are_told(env: &impl Env) {
    let (pair, kubeconfig) = (leaf("etcd-healthcheck-client"), leaf("scheduler.conf"));
    let contents = |leaf| env.files_of(leaf).into_iter().map(|path| env.files().read(&path).unwrap().unwrap().content);
    let server = |leaf| env.credential(leaf).unwrap().unwrap().server;
    let url = server(kubeconfig).unwrap();
    for (leaf, files) in [(pair, 2), (kubeconfig, 1)] {
        let before = Vec::from_iter(contents(leaf));
        env.change(&CredentialChange::Renew(leaf)).unwrap();
        assert_eq!(contents(leaf).zip(before).filter(|(new, old)| new != old).count(), files);
        let renewed = env.credential(leaf).unwrap().unwrap();
        assert!(!renewed.external && renewed.sans == Ok(None));
    }
    assert_eq!((server(pair), server(kubeconfig)), (None, Some(url.clone())));
    for next in ["https://192.0.2.1:6443".to_owned(), url] {
        env.change(&CredentialChange::Server(kubeconfig, next.clone())).unwrap();
        assert_eq!(server(kubeconfig), Some(next));
    }
}

fn leaf(name: &str) -> Renewable {
    Renewable::all().into_iter().find(|leaf| leaf.name() == name).unwrap()
}

async fn running(env: &impl Env, service: Service) -> Instance {
    env.instance(service).await.unwrap_or_else(|| panic!("{service} is down"))
}

async fn document(env: &impl Env, service: Service) -> Value {
    observe(env).await.unwrap().document(service).clone()
}

async fn start(env: &impl Env, service: Service, document: &Value) -> Result<(), String> {
    let write = || env.files().write(&service.path(), document.to_string().as_bytes(), 0o600);
    env.start(service, &write).await.map_err(|failure| failure.to_string())
}
