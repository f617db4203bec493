//! Defaults, host facts and flags.

use kubewright_config::*;
use serde_json::json;

use crate::{document, host, lines, parse};

#[test]
fn with_no_file_the_host_gives_the_defaults() {
    let host = HostFacts { cri_socket: Some("unix:///run/crio/crio.sock".to_owned()), ..host() };
    let Init { init, cluster, extras, .. } = Documents::default().init(&host).unwrap();
    assert_eq!(init.bootstrap_tokens, [BootstrapToken::default()]);
    assert_eq!(init.local_api_endpoint.socket_addr().to_string(), "192.0.2.10:6443");
    assert_eq!(init.node_registration.name, "cp-1");
    assert_eq!(init.node_registration.taints, [Taint::control_plane()]);
    assert_eq!(init.node_registration.cri_socket, "unix:///run/crio/crio.sock");
    assert_eq!(Documents::default().reset(&host).unwrap().cri_socket, "unix:///run/crio/crio.sock");
    assert_eq!([cluster.api_service_ip(), cluster.dns_ip()].map(|ip| ip.to_string()), ["10.96.0.1", "10.96.0.10"]);
    assert_eq!(extras, ExtrasDocument::default());
}

#[test]
fn empty_values_mean_the_default() {
    let init = "bootstrapTokens: []\nlocalAPIEndpoint: {bindPort: 0}\npatches: {}\ntimeouts:\nnodeRegistration: {taints: }\n---";
    let text = document("Init", init) + &document("Cluster", "etcd: {}\nnetworking: {podSubnet: ''}\nclusterName: ''");
    assert_eq!(parse(&text).init(&host()).unwrap(), Documents::default().init(&host()).unwrap());
}

#[test]
fn the_version_is_written_or_the_kubelets() {
    for (written, kubelet, expected) in [
        ("", "", Ok("v1.37.2")),
        ("", "1.33.2", Ok("v1.33.2")),
        ("", "1.33.2-eks-1a+b", Ok("v1.33.2")),
        ("", "1.32.0", Err("v1.32.0, the installed kubelet's version, is not supported")),
        ("1.33.1", "1.34.1", Ok("v1.33.1")),
        ("v1.99.0", "1.34.1", Ok("v1.99.0")),
        ("v2.0.0", "1.34.1", Err("the supported versions are 1.33 to 1.37")),
        ("stable", "1.33.2", Ok("v1.33.2")),
        ("stable-1", "1.34.1", Ok("v1.34.1")),
        ("release/stable-1.34", "1.34.1", Ok("v1.34.1")),
        ("latest", "1.34.0-rc.1.5+b", Ok("v1.34.0-rc.1")),
        ("stable", "1.34.0-rc.1", Err("but that is v1.34.0-rc.1")),
        ("stable-1.3", "1.34.1", Err("but that is v1.34.1")),
        ("stable-1", "", Err("but none was found")),
        ("ci/latest", "1.34.1", Err("is a CI build")),
    ] {
        let host = HostFacts { kubelet_version: kubelet.parse().ok(), ..HostFacts::default() };
        match (parse(&document("Cluster", &format!("kubernetesVersion: '{written}'"))).cluster(&host), expected) {
            (Ok(cluster), Ok(version)) => assert_eq!(cluster.kubernetes_version.to_string(), version),
            (Err(error), Err(message)) => assert!(error.to_string().contains(message), "{error}"),
            (result, _) => panic!("{written:?} with kubelet {kubelet:?}: {result:?}"),
        }
    }
}

#[test]
fn an_unspecified_address_is_the_hosts() {
    let address = |written: &str, host: &HostFacts| {
        let documents = parse(&document("Init", &format!("localAPIEndpoint: {{advertiseAddress: '{written}'}}")));
        documents.init(host).map(|init| init.init.local_api_endpoint.advertise_address.to_string())
    };
    assert_eq!(address("0.0.0.0", &host()).unwrap(), "192.0.2.10");
    assert_eq!(address("::", &host()).unwrap(), "2001:db8::10");
    assert_eq!(address("", &HostFacts { ipv4: None, ..host() }).unwrap(), "2001:db8::10");
    let unrouted = HostFacts { ipv4: None, ipv6: None, ..host() };
    assert_eq!(address("10.0.0.1", &unrouted).unwrap(), "10.0.0.1");
    assert!(address("", &unrouted).unwrap_err().to_string().contains("no default route"));
    assert_eq!(parse(&document("Init", "")).validate(&unrouted), Ok(()));
}

#[test]
fn gates_follow_the_release_and_service_addresses_the_first_subnet() {
    let cluster = |body: &str| parse(&document("Cluster", body)).cluster(&host()).unwrap();
    let local_socket = |body| cluster(body).feature_gate(gates::NODE_LOCAL_CRI_SOCKET);
    assert!(local_socket("kubernetesVersion: v1.34.0") && !local_socket("kubernetesVersion: v1.33.0"));
    assert!(!local_socket("featureGates: {NodeLocalCRISocket: false}"));
    assert_eq!(cluster("encryptionAlgorithm: RSA-4096").key_algorithm(), EncryptionAlgorithm::Rsa4096);
    assert_eq!(cluster("featureGates: {PublicKeysECDSA: true}").key_algorithm(), EncryptionAlgorithm::EcdsaP256);
    assert_eq!(cluster("networking: {serviceSubnet: 'fd00::5/112,10.0.0.0/28'}").dns_ip().to_string(), "fd00::a");
}

#[test]
fn flags_cover_the_file_and_are_named_in_problems() {
    let mut documents = parse(&document("Cluster", "networking:\n  podSubnet: wrong\n  dnsDomain: lab"));
    documents.set(Kind::Cluster, "networking.podSubnet", "10.1.0.0/16", "--pod-network-cidr");
    documents.set(Kind::Init, "bootstrapTokens[0].ttl", "1h", "--token-ttl");
    let init = documents.init(&host()).unwrap();
    assert_eq!(init.cluster.networking.pod_subnet, "10.1.0.0/16".parse().ok());
    assert_eq!(init.cluster.networking.dns_domain, "lab");
    assert_eq!(
        init.init.bootstrap_tokens,
        [BootstrapToken { ttl: Some(Duration::from_hours(1)), ..Default::default() }]
    );
    assert_eq!(documents.bootstrap_tokens().unwrap(), init.init.bootstrap_tokens);
    assert_eq!(documents.origin(Kind::Cluster, "networking.dnsDomain").unwrap().to_string(), "c.yaml:5");

    documents.set(Kind::Cluster, "apiServer.certSANs", json!(["a", 1]), "--apiserver-cert-extra-sans");
    documents.set(Kind::Cluster, "netwroking", "a", "--typo");
    assert_eq!(
        lines(&documents.cluster(&host()).unwrap_err()),
        [
            "--typo: netwroking: there is no such field",
            "--apiserver-cert-extra-sans: apiServer.certSANs[1]: must be a string, not a number; put it in quotes"
        ]
    );
}

#[test]
fn a_worker_joins_with_no_address_and_no_taint() {
    let text = document("Join", "discovery: {file: {kubeConfigPath: 'file:///etc/cluster.conf'}}");
    let join = parse(&text).join(&HostFacts { hostname: "w1".to_owned(), ..HostFacts::default() }).unwrap();
    assert_eq!(json!(join.discovery), json!({"file": {"kubeConfigPath": "/etc/cluster.conf"}}));
    assert_eq!((join.control_plane, join.node_registration.taints), (None, vec![]));

    let join = parse(&(text + "controlPlane: {}")).join(&host()).unwrap();
    assert_eq!(join.control_plane.unwrap().local_api_endpoint.socket_addr().to_string(), "192.0.2.10:6443");
    assert_eq!(join.node_registration.taints, [Taint::control_plane()]);
}

#[test]
fn a_token_may_have_an_end_instead_of_a_ttl_and_only_sign() {
    let text = document("Init", "bootstrapTokens: [{expires: '2030-01-01T00:00:00Z', usages: [signing]}]");
    let tokens = parse(&text).bootstrap_tokens().unwrap();
    assert_eq!(json!(tokens), json!([{"expires": "2030-01-01T00:00:00Z", "usages": ["signing"]}]));
}

#[test]
fn the_extras_document_has_the_last_word() {
    let text = "{apiVersion: kubewright.dev/v1alpha1, kind: Extras, renewal: {enabled: false}, snapshots: {keep: 2}}";
    let written = parse(text).extras().unwrap();
    let mut expected = Extras::ALL;
    (expected.renewal.enabled, expected.snapshots.keep) = (false, 2);
    assert_eq!(written.over(Extras::ALL), expected);
    assert!(!written.over(Extras::NONE).snapshots.enabled);
    assert_eq!(parse(&json!(expected).to_string()).extras().unwrap().over(Extras::NONE), expected);
}
