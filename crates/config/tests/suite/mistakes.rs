//! Each rule, and how its breach is reported.

use kubewright_config::{Documents, HostFacts, yaml};
use proptest::{prelude::*, sample::Index};
use serde_json::Value;

use crate::{document, host, kubeadm::EVERY_FIELD, parse, problems};

/// Each body has just one problem, on its first line, whose text starts as given.
fn assert_refused(kind: &str, cases: &[(&str, &str)]) {
    for (body, start) in cases {
        let found = problems(&document(kind, body));
        assert!(matches!(&*found, [only] if only.starts_with(&format!("c.yaml:3: {start}"))), "{body}: {found:#?}");
    }
}

#[test]
#[rustfmt::skip]
fn cluster_rules() {
    assert_refused("Cluster", &[
        ("kubernetesVersion: 1.30", "kubernetesVersion: must be a string, not a number"),
        ("kubernetesVersion: v1.34", "kubernetesVersion: the version \"v1.34\""),
        ("controlPlaneEndpoint: https://lb:6443", "controlPlaneEndpoint: \"https://lb:6443\" is not HOST"),
        ("certificatesDir: pki", "certificatesDir: \"pki\" is not an absolute path"),
        ("imageRepository: https://mirror/k8s", "imageRepository: "),
        ("imageRepository: mirror/K8s", "imageRepository: "),
        ("imageRepository: mirror/k8s/", "imageRepository: "),
        ("imageRepository: mirror/a..b", "imageRepository: "),
        ("dns: {imageRepository: \"mirror\\n\"}", "dns.imageRepository: \"mirror\\n\""),
        ("dns: {imageTag: 'a b'}", "dns.imageTag: "),
        ("dns: {disabled: 'true'}", "dns.disabled: must be true or false, not a string"),
        ("encryptionAlgorithm: RSA-1024", "encryptionAlgorithm: \"RSA-1024\" is not one of RSA-2048"),
        ("certificateValidityPeriod: 365d", "certificateValidityPeriod: \"365d\" is not a duration"),
        ("caCertificateValidityPeriod: 0s", "caCertificateValidityPeriod: \"0s\" is not a second or more"),
        ("featureGates: {EtcdLearnerMode: true}", "featureGates.EtcdLearnerMode: kubeadm 1.34 has no such gate"),
        ("featureGates: {RootlessControlPlane: true}", "featureGates.RootlessControlPlane: is not supported"),
        ("networking: []", "networking: must be a mapping, not a list"),
        ("networking: {dnsDomain: Cluster.local}", "networking.dnsDomain: "),
        ("networking: {serviceSubnet: 10.0.0.0/29}", "networking.serviceSubnet: 10.0.0.0/29 is too small"),
        ("networking: {serviceSubnet: 10.0.0.0/11}", "networking.serviceSubnet: 10.0.0.0/11 is too large"),
        ("networking: {serviceSubnet: '10.0.0.0/16,fd00::/107'}", "networking.serviceSubnet: fd00::/107 is too large"),
        ("networking: {podSubnet: 10.0.0.0/25}", "networking.podSubnet: 10.0.0.0/25 is smaller than the /24"),
        ("networking: {podSubnet: 'fd00::/47'}", "networking.podSubnet: fd00::/47 is more than 16 bits larger"),
        ("apiServer: {certSANs: [a, a_b]}", "apiServer.certSANs[1]: \"a_b\""),
        ("apiServer: {extraArgs: {v: '2'}}", "apiServer.extraArgs: must be a list of name and value"),
        ("apiServer: {extraArgs: [{value: a}]}", "apiServer.extraArgs[0].name: is required"),
        ("apiServer: {extraArgs: [{name: 'v ', value: a}]}", "apiServer.extraArgs[0].name: \"v \" is not a flag's name"),
        ("scheduler: {extraArgs: [{name: a, value: no}]}", "scheduler.extraArgs[0].value: must be a string, not a boolean"),
        ("scheduler: {extraVolumes: [{name: a, hostPath: /a}]}", "scheduler.extraVolumes[0].mountPath: is required"),
        ("etcd: {local: {}, external: {endpoints: ['http://a']}}", "etcd: local and external exclude"),
        ("etcd: {local: {dataDir: etcd}}", "etcd.local.dataDir: "),
        ("etcd: {external: {endpoints: []}}", "etcd.external.endpoints: is required"),
        ("etcd: {external: {endpoints: ['a:2379']}}", "etcd.external.endpoints[0]: must be a URL"),
        ("etcd: {external: {endpoints: ['http://a'], caFile: /a}}", "etcd.external.endpoints[0]: must be an https://"),
        ("etcd: {external: {endpoints: ['https://a'], keyFile: /a}}", "etcd.external.certFile: is required"),
        ("etcd: {external: {endpoints: ['https://a'], certFile: /a, keyFile: /a}}", "etcd.external.caFile: is required"),
    ]);
}

#[test]
fn values_at_the_edge_of_a_rule_pass() {
    for body in [
        "imageRepository: Mirror.Example:5000/a__b/c--d.e",
        "imageRepository: '[fd00::1]:5000'",
        "networking: {serviceSubnet: '10.0.0.0/28,fd00::/108', podSubnet: '10.0.0.0/24,fd01::/48'}",
        "networking: {podSubnet: 10.0.0.0/26}\ncontrollerManager: {extraArgs: [{name: node-cidr-mask-size-ipv4, value: '28'}]}",
        "networking: {podSubnet: 10.0.0.0/26}\ncontrollerManager: {extraArgs: [{name: allocate-node-cidrs, value: 'false'}]}",
        "etcd: {external: {endpoints: ['http://a:2379']}}",
    ] {
        assert_eq!(problems(&document("Cluster", body)), [""; 0], "{body}");
    }
}

#[test]
#[rustfmt::skip]
fn node_rules() {
    assert_refused("Init", &[
        ("localAPIEndpoint: {bindPort: 65536}", "localAPIEndpoint.bindPort: must be a whole number from 1 to 65535"),
        ("localAPIEndpoint: {advertiseAddress: cp-1}", "localAPIEndpoint.advertiseAddress: \"cp-1\" is not an IP"),
        ("localAPIEndpoint: {advertiseAddress: 127.0.0.1}", "localAPIEndpoint.advertiseAddress: "),
        ("localAPIEndpoint: {advertiseAddress: 'fe80::1'}", "localAPIEndpoint.advertiseAddress: "),
        ("nodeRegistration: cp-1", "nodeRegistration: must be a mapping"),
        ("nodeRegistration: {name: cp_1}", "nodeRegistration.name: "),
        ("nodeRegistration: {criSocket: 'tcp://a:1'}", "nodeRegistration.criSocket: "),
        ("nodeRegistration: {imagePullPolicy: never}", "nodeRegistration.imagePullPolicy: "),
        ("nodeRegistration: {taints: [{key: a}]}", "nodeRegistration.taints[0].effect: is required"),
        ("nodeRegistration: {ignorePreflightErrors: [All, Swap]}", "nodeRegistration.ignorePreflightErrors: "),
        ("bootstrapTokens: [{ttl: 1h, expires: '2030-01-01T00:00:00Z'}]", "bootstrapTokens[0].expires: ttl and"),
        ("bootstrapTokens: [{ttl: -1h}]", "bootstrapTokens[0].ttl: "),
        ("bootstrapTokens: [{usages: [joining]}]", "bootstrapTokens[0].usages[0]: "),
        ("bootstrapTokens: [{groups: ['system:masters']}]", "bootstrapTokens[0].groups[0]: "),
        ("bootstrapTokens: [{usages: [signing], groups: ['system:bootstrappers:a']}]", "bootstrapTokens[0].groups: "),
        ("timeouts: {discovery: 300}", "timeouts.discovery: must be a string"),
    ]);
    let token = |rest| format!("discovery: {{bootstrapToken: {{token: abcdef.0123456789abcdef, {rest}}}}}");
    assert_refused("Join", &[
        ("discovery: {}", "discovery: needs bootstrapToken or file"),
        ("discovery: {file: {kubeConfigPath: 'http://a'}}", "discovery.file.kubeConfigPath: must be a path or an https"),
        ("caCertPath: /ca.pem\ndiscovery: {file: {kubeConfigPath: a}}", "caCertPath: "),
        (&token("apiServerEndpoint: 'a:1'"), "discovery.bootstrapToken.caCertHashes: with no CA pin"),
        (&token("apiServerEndpoint: 'a:1', caCertHashes: ['sha256:ab']"), "discovery.bootstrapToken.caCertHashes[0]: "),
        (&token("apiServerEndpoint: a, unsafeSkipCAVerification: true"), "discovery.bootstrapToken.apiServerEndpoint: needs a port"),
    ]);
    assert_refused("Reset", &[("unmountFlags: [MNT_LAZY]", "unmountFlags[0]: ")]);

    let error = Documents::default().init(&HostFacts { hostname: "my_host".to_owned(), ..host() }).unwrap_err();
    assert!(error.to_string().starts_with("nodeRegistration.name: the host name \"my_host\" is not"), "{error}");
}

#[test]
fn a_resource_that_an_api_server_would_never_match_is_refused() {
    let encrypting = |resource| {
        let fields = format!("kind: Extras, encryption: {{enabled: true, resources: ['{resource}']}}");
        parse(&format!("{{apiVersion: kubewright.dev/v1alpha1, {fields}}}")).extras()
    };
    for good in ["secrets", "deployments.apps", "widgets.example.com"] {
        assert_eq!(encrypting(good).unwrap().encryption.resources.unwrap(), [good]);
    }
    for bad in ["secret", "Secrets", "deployments", "*.*", "secrets.v1", "events.events.k8s.io", "a/b.c"] {
        assert!(encrypting(bad).unwrap_err().to_string().contains("encryption.resources[0]: "), "{bad}");
    }
}

#[test]
fn all_problems_come_at_once_in_the_order_of_the_file() {
    let cluster = "certificatesDir: pki\napiServer:\n  timeoutForControlPlane: 4\n  extraArgs: [{name: a}]\n---";
    let extras = "apiVersion: kubewright.dev/v1alpha1\nkind: Extras\nbalancer: {enabled: false, kubeProxy: true}\nsnapshots: {keep: 0}";
    let text = document("Cluster", cluster).replace("v1beta4", "v1beta3") + extras;
    let expected = "the configuration has 5 problems:
  c.yaml:3: certificatesDir: \"pki\" is not an absolute path
  c.yaml:5: apiServer.timeoutForControlPlane: must be a string, not a number; put it in quotes
  c.yaml:6: apiServer.extraArgs: must be a mapping from flag to value in v1beta3; the list of name and value is v1beta4's
  c.yaml:10: balancer.kubeProxy: kube-proxy cannot use a balancer that is not enabled
  c.yaml:11: snapshots.keep: must be a whole number from 1 to 4294967295, without quotes";
    assert_eq!(parse(&text).init(&host()).unwrap_err().to_string(), expected);
}

#[test]
fn no_message_quotes_a_misplaced_secret() {
    for (kind, body) in [
        ("Init", "bootstrapTokens: [{token: abcdef.SECRET}]"),
        ("Init", "bootstrapTokens: [abcdef.SECRET]"),
        ("Init", "bootstrapTokens: [{token:abcdef.SECRET}]"),
        ("Init", "certificateKey: SECRET"),
        ("Join", "discovery: {tlsBootstrapToken: SECRET, bootstrapToken: {token: SECRET, caCertHashes: [SECRET]}}"),
        ("Cluster", "etcd: {external: {endpoints: ['root:SECRET@etcd']}}"),
    ] {
        let text = document(kind, body);
        let found = problems(&text);
        assert!(!found.is_empty() && !format!("{found:?} {:?}", parse(&text)).contains("SECRET"), "{found:?}");
    }
}

fn pointers(value: &Value, at: &str, all: &mut Vec<String>) {
    let keys: Vec<String> = match value {
        Value::Object(entries) => entries.keys().cloned().collect(),
        Value::Array(items) => (0..items.len()).map(|index| index.to_string()).collect(),
        _ => Vec::new(),
    };
    for key in keys {
        all.push(format!("{at}/{key}"));
        pointers(value.pointer(&format!("/{key}")).unwrap(), &format!("{at}/{key}"), all);
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    // A problem with no field would be one that got past the schema and was only caught by the resolved types.
    #[test]
    fn any_value_in_any_field_resolves_or_is_refused_with_a_place(place: Index, value in crate::yaml::value()) {
        let mut file = Value::from(yaml::from_slice_all(EVERY_FIELD.as_bytes()).unwrap());
        let mut all = Vec::new();
        pointers(&file, "", &mut all);
        all.retain(|pointer| pointer.matches('/').count() > 1);
        *file.pointer_mut(place.get(&all).as_str()).unwrap() = value;
        let text: Vec<_> = file.as_array().unwrap().iter().map(yaml::to_string).collect();
        let result = Documents::parse("c.yaml", text.join("---\n").as_bytes()).and_then(|file| file.validate(&host()));
        for problem in result.err().unwrap_or_default().iter() {
            prop_assert!(problem.origin.is_some() && !problem.field.is_empty(), "{problem}");
            prop_assert!(!problem.to_string().contains(char::is_control), "{problem:?}");
        }
    }
}
