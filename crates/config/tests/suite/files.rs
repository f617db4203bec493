//! Files as people save them.

use kubewright_config::{Documents, HostFacts, Kind, Origin, Problems, yaml};
use serde_json::json;

use crate::{document, host, kubeadm::EVERY_FIELD, parse, problems};

#[test]
fn every_way_of_saving_gives_the_result_of_the_clean_file() {
    let crlf = EVERY_FIELD.replace('\n', "\r\n");
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
    let values = yaml::from_slice_all(EVERY_FIELD.as_bytes()).unwrap();
    let json: Vec<_> = values.iter().map(|value| format!("{value:#}\n").replace("  ", "\t")).collect();
    let clean = parse(EVERY_FIELD).init(&host()).unwrap();
    for (name, bytes) in [
        ("CRLF", crlf.clone().into_bytes()),
        ("a BOM", format!("\u{feff}{crlf}").into_bytes()),
        ("joined files, each with a BOM", EVERY_FIELD.replace("---\n", "---\n\u{feff}").into_bytes()),
        ("UTF-16LE", utf16(&format!("\u{feff}{crlf}"), u16::to_le_bytes)),
        ("UTF-16BE", utf16(&format!("\u{feff}{crlf}"), u16::to_be_bytes)),
        ("a header", format!("# Generated.\n---\n{EVERY_FIELD}").into_bytes()),
        ("empty documents", format!("{}---\n\n", EVERY_FIELD.replace("---\n", "--- # a\n# b\n---\n")).into_bytes()),
        ("no final newline", EVERY_FIELD.trim_end().into()),
        ("JSON with tabs", json.join("---\n").into_bytes()),
    ] {
        let documents = Documents::parse("c.yaml", &bytes).unwrap_or_else(|error| panic!("{name}: {error}"));
        assert_eq!(documents.init(&host()).as_ref(), Ok(&clean), "{name}");
        assert_eq!(documents.validate(&host()), Ok(()), "{name}");
    }
    for (bytes, line) in [(utf16(&crlf, u16::to_le_bytes), 1), (b"a: 1\n# Z\xfcrich\n".to_vec(), 2)] {
        let error = Documents::parse("c.yaml", &bytes).unwrap_err().to_string();
        assert!(error.starts_with(&format!("c.yaml:{line}: ")) && error.ends_with("save the file as UTF-8"), "{error}");
    }
}

#[test]
fn what_is_ignored_gets_a_warning_and_fails_validation() {
    let old = |body| document("Cluster", body).replace("v1beta4", "v1beta3");
    for (text, warning) in [
        (
            document("Cluster", "networking:\n  podSubset: 10.50.0.0/16"),
            "c.yaml:4: networking.podSubset: unknown field; did you mean podSubnet?",
        ),
        (document("Cluster", "APIServer: {}"), "c.yaml:3: APIServer: unknown field; did you mean apiServer?"),
        (document("Cluster", "metadata: {name: a}"), "c.yaml:3: metadata: unknown field"),
        (
            document("Cluster", "clusterName: a\r\nclusterName: b"),
            "c.yaml:3: clusterName: duplicate key; line 4 has it too",
        ),
        (
            document("Cluster", "apiServer: {timeoutForControlPlane: 1m}"),
            "c.yaml:3: apiServer.timeoutForControlPlane: v1beta4 has \
             timeouts.controlPlaneComponentHealthCheck in InitConfiguration and JoinConfiguration instead",
        ),
        (old("proxy: {disabled: true}"), "c.yaml:3: proxy: only v1beta4 has this field"),
        (
            document("Cluster", "---") + &document("Inti", ""),
            "c.yaml:5: kind: unknown kind of document \"IntiConfiguration\"; did you mean InitConfiguration?",
        ),
    ] {
        let documents = parse(&text);
        let cluster = documents.cluster(&host()).unwrap();
        assert!(cluster.networking.pod_subnet.is_none() && !cluster.proxy.disabled);
        let shown = format!("{warning} (ignored)");
        assert!(documents.warnings().iter().any(|found| found.strict && found.to_string() == shown), "{text}");
        assert_eq!(problems(&text), [warning]);
    }
}

#[test]
fn advice_does_not_fail_validation() {
    for (text, field) in [
        (document("Cluster", "").replace("v1beta4", "v1beta3"), "apiVersion"),
        (document("Cluster", "certificateValidityPeriod: 8761h"), "certificateValidityPeriod"),
        (document("Cluster", "networking: {podSubnet: 'fec0::/56'}"), "networking.podSubnet"),
        (document("Cluster", "featureGates: {PublicKeysECDSA: true}"), "featureGates.PublicKeysECDSA"),
        (document("Reset", "criSocket: /run/crio/crio.sock"), "criSocket"),
    ] {
        let fields: Vec<_> = parse(&text).warnings().into_iter().map(|warning| warning.problem.field).collect();
        assert_eq!(fields, [field]);
        assert_eq!(problems(&text), [""; 0]);
    }
}

#[test]
fn addresses_and_sockets_are_read_in_each_spelling() {
    let node =
        "nodeRegistration: {criSocket: 'unix:/run/crio.sock'}\nlocalAPIEndpoint: {advertiseAddress: 010.0.0.09}\n---";
    let cluster = "apiServer: {certSANs: [010.0.0.1]}\netcd: {external: {endpoints: ['HTTPS://a:1', 'unix:/e']}}";
    let documents = parse(&(document("Init", node) + &document("Cluster", cluster)));
    let resolved = documents.init(&host()).unwrap();
    assert_eq!(resolved.init.node_registration.cri_socket, "unix:///run/crio.sock");
    assert_eq!(resolved.init.local_api_endpoint.advertise_address.to_string(), "10.0.0.9");
    assert_eq!(resolved.cluster.api_server.cert_sans, ["10.0.0.1"]);
    assert_eq!(documents.warnings(), []);
}

#[test]
fn migrating_without_a_default_route_leaves_the_address_open() {
    let offline = HostFacts { ipv4: None, ipv6: None, ..host() };
    let join = "controlPlane: {}\ndiscovery: {file: {kubeConfigPath: /k}}\n---";
    let documents = parse(&(document("Join", join) + &document("Init", "localAPIEndpoint: {advertiseAddress: '::'}")));
    let migrated = documents.migrate::<Problems>(&offline, || Ok("abcdef.0123456789abcdef".parse().unwrap())).unwrap();
    let values = yaml::from_slice_all(migrated.yaml.as_bytes()).unwrap();
    assert_eq!(values[0]["localAPIEndpoint"]["advertiseAddress"], "::");
    assert_eq!(values[2]["controlPlane"]["localAPIEndpoint"]["advertiseAddress"], "0.0.0.0");
}

#[test]
fn v1beta3_flags_are_sorted_and_keep_their_lines() {
    let text = document("Cluster", "apiServer:\n  extraArgs:\n    z: a\n    event-ttl: 2h\n    event-ttl: 30m");
    let documents = parse(&text.replace("v1beta4", "v1beta3"));
    let args = documents.cluster(&host()).unwrap().api_server.component.extra_args;
    assert_eq!(json!(args), json!([{"name": "event-ttl", "value": "30m"}, {"name": "z", "value": "a"}]));
    let origin = |path| documents.origin(Kind::Cluster, path).as_ref().map(Origin::to_string);
    assert_eq!(origin("apiServer.extraArgs[0]").unwrap(), "c.yaml:7");
    assert_eq!(origin("apiServer.extraArgs[1].value").unwrap(), "c.yaml:5");
    assert_eq!(origin("apiServer.extraArgs[2]"), None);
}

#[test]
fn one_file_serves_every_command_and_components_pass_through_whole() {
    let kubelet =
        json!({"apiVersion": Kind::Kubelet.api_version(), "kind": Kind::Kubelet, "new": {"a": null, "b": ""}});
    let proxy = json!({"apiVersion": Kind::KubeProxy.api_version(), "kind": Kind::KubeProxy, "mode": "nftables"});
    let others = [document("Join", "discovery: wrong"), document("Upgrade", "apply: {forceUpgrade: true}")];
    let documents =
        parse(&format!("{}---\n{kubelet}\n---\n{proxy}\n---\n{}", document("Init", ""), others.join("---\n")));
    let init = documents.init(&host()).unwrap();
    assert_eq!((init.kubelet, init.kube_proxy), (Some(kubelet), Some(proxy)));
    assert_eq!(documents.get(Kind::Upgrade, "apply.forceUpgrade"), Some(&json!(true)));
    assert_eq!(Vec::from_iter(documents.warnings().into_iter().map(|warning| warning.problem.field)), ["new"]);
    assert_eq!(documents.reset(&host()).unwrap_err().to_string(), "c.yaml: it holds no ResetConfiguration document");
}

#[test]
fn documents_that_cannot_be_told_apart_are_refused() {
    for (text, message) in [
        ("# nothing".to_owned(), "c.yaml: it holds no document"),
        ("- a".to_owned(), "c.yaml:1: a document must be a mapping"),
        ("\nkind: InitConfiguration".to_owned(), "c.yaml:2: apiVersion: is missing"),
        (document("Init", "").replace("v1beta4", "v1beta2"), "c.yaml:1: apiVersion: InitConfiguration is read as"),
        (document("Reset", "").replace("v1beta4", "v1beta3"), "c.yaml:1: apiVersion: ResetConfiguration is read as"),
        (document("Init", "---") + &document("Init", ""), "c.yaml:5: kind: a second InitConfiguration"),
        (document("Init", "a:\n\tb: c"), "c.yaml:4: not valid YAML"),
    ] {
        let error = Documents::parse("c.yaml", text.as_bytes()).unwrap_err().to_string();
        assert!(error.starts_with(message), "{error}");
    }
}

#[test]
fn a_list_may_have_a_thousand_items() {
    let sans = |count| document("Cluster", &format!("apiServer:\n  certSANs:\n{}", "  - a.example\n".repeat(count)));
    assert_eq!(problems(&sans(1_000)), [""; 0]);
    assert_eq!(
        problems(&sans(1_001)),
        ["c.yaml:4: apiServer.certSANs: has 1001 items, which is over the limit of 1000"]
    );
    assert_eq!(problems(&sans(1_000).replace("a.example", "a_b")).len(), 100, "the list of problems is bounded too");
}
