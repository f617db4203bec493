use kubewright_render::kubeconfig::{Credentials, Identity, Kubeconfig, Source};
use proptest::prelude::*;

use crate::{seeded, setup, value};

const TWO_CONTEXTS: &str = "
current-context: second
contexts:
- {name: first, context: {cluster: a, user: a}}
- {name: second, context: {cluster: b, user: b, namespace: web}}
clusters:
- {name: a, cluster: {server: 'https://a'}}
- {name: b, cluster: {server: 'https://b', certificate-authority: ca.crt, proxy-url: 'http://proxy'}}
users:
- {name: a, user: {token: other}}
- {name: b, user: {client-certificate-data: Y2VydA==, client-key-data: c2VjcmV0, token: secret, as: ops}}
extensions: [{name: mine}]
";

#[test]
fn components_use_their_own_api_server_and_administrators_the_shared_one() {
    let (shared, local) = ("https://lb.test:7443", "https://192.0.2.10:7443");
    for (cluster, want) in [
        ("", [local; 5]),
        ("controlPlaneEndpoint: lb.test", [shared, shared, local, local, local]),
        (
            "controlPlaneEndpoint: lb.test\nfeatureGates: {ControlPlaneKubeletLocalMode: false}",
            [shared, shared, shared, local, local],
        ),
    ] {
        let (cluster, node) = setup(cluster, "localAPIEndpoint: {bindPort: 7443}");
        assert_eq!(Identity::ALL.map(|identity| identity.server(&cluster, &node).unwrap()), want);
    }
}

#[test]
fn identities() {
    let (_, node) = setup("", "");
    let rows = Identity::ALL.map(|identity| {
        let spec = identity.spec(&node);
        format!("{} {} {} {}", identity.name(), identity.file_name(), spec.common_name, spec.organizations.concat())
    });
    let want = [
        "admin admin.conf kubernetes-admin kubeadm:cluster-admins",
        "super-admin super-admin.conf kubernetes-super-admin system:masters",
        "kubelet kubelet.conf system:node:cp-1 system:nodes",
        "controller-manager controller-manager.conf system:kube-controller-manager ",
        "scheduler scheduler.conf system:kube-scheduler ",
    ];
    assert_eq!(rows, want);
}

#[test]
fn reads_the_current_context_and_hides_its_secrets() {
    let config = Kubeconfig::parse(TWO_CONTEXTS.as_bytes()).unwrap();
    assert_eq!((config.server(), config.user_name(), config.token()), ("https://b", Some("b"), Some("secret")));
    assert_eq!(config.ca(), Some(Source::Path("ca.crt".into())));
    assert_eq!(config.client_certificate(), Some(Source::Data(b"cert".into())));
    assert!(config.has_credentials());
    assert_eq!(
        format!("{config:?} {:?}", config.client_key()),
        r#"Kubeconfig { server: "https://b", user: Some("b"), .. } Some(Data(6 bytes))"#
    );
}

#[test]
fn setters_change_nothing_else() {
    let mut config = Kubeconfig::parse(TWO_CONTEXTS.as_bytes()).unwrap();
    config.set_server("https://c");
    config.set_tls_server_name(Some("kubernetes"));
    config.set_ca(b"ca");
    config.set_credentials(Credentials::CertificateFiles { cert: "/c.pem", key: "/k.pem" }).unwrap();

    let mut want = value(TWO_CONTEXTS);
    want["clusters"][1]["cluster"] = value(
        "{server: 'https://c', tls-server-name: kubernetes, certificate-authority-data: Y2E=, proxy-url: 'http://proxy'}",
    );
    want["users"][1]["user"] = value("{client-certificate: /c.pem, client-key: /k.pem, as: ops}");
    assert_eq!(value(&config.to_yaml()), want);

    config.set_tls_server_name(None);
    assert_eq!(config.tls_server_name(), None);
}

#[test]
fn a_file_like_cluster_info_has_a_server_and_no_user() {
    let mut config = Kubeconfig::parse(b"clusters: [{name: '', cluster: {server: 'https://a'}}]\nusers: null").unwrap();
    assert_eq!((config.server(), config.has_credentials()), ("https://a", false));
    assert!(config.set_credentials(Credentials::Token("t")).is_err());
}

#[test]
fn an_unusable_file_is_refused_with_the_reason() {
    for (from, to, want) in [
        ("current-context: second", "", "it has no current-context"),
        ("current-context: second", "current-context: third", "it has no context \"third\""),
        ("cluster: b,", "cluster: c,", "it has no cluster \"c\""),
        ("server: 'https://b',", "", "its cluster \"b\" has no server"),
        ("c2VjcmV0", "'!'", "its client-key-data is not base64"),
        (TWO_CONTEXTS, "[1]", "it has no current-context"),
        (TWO_CONTEXTS, "", "it has no current-context"),
    ] {
        let error = Kubeconfig::parse(TWO_CONTEXTS.replace(from, to).as_bytes()).unwrap_err();
        assert_eq!(error.to_string(), format!("not a usable kubeconfig: {want}"));
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_names_and_token_read_back(cluster in ".*", user in ".+", token in ".+", ca in prop::collection::vec(any::<u8>(), 1..40)) {
        let release = config::Release::newest();
        let written = Kubeconfig::new(release, &cluster, "https://a", &ca, &user, Credentials::Token(&token));
        let read = Kubeconfig::parse(written.to_yaml().as_bytes()).unwrap();
        prop_assert_eq!((read.cluster_name(), read.user_name(), read.token()), (&*cluster, Some(&*user), Some(&*token)));
        prop_assert_eq!(read.ca(), Some(Source::Data(ca)));
    }
}
