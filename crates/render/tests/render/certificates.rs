use kubewright_render::{
    Error,
    certificates::{self, ALL, API_SERVER, ETCD_PEER, ETCD_SERVER},
};

use crate::setup;

#[test]
fn the_table() {
    let (cluster, node) = setup("certificatesDir: /srv/pki/", "");
    let rows = ALL.map(|entry| {
        let (spec, issuer) = (entry.spec(&cluster, &node).unwrap(), entry.issuer.map_or("itself", |ca| ca.name));
        let hours = entry.lifetime(&cluster).as_secs() / 3600;
        format!("{} at {} by {issuer} for {hours}h\n  {spec:?}", entry.name, entry.cert_path(&cluster))
    });
    insta::assert_snapshot!(rows.join("\n"));
}

#[test]
fn names_are_sorted_and_addresses_keep_their_order_and_neither_repeats() {
    let (cluster, node) = setup(
        "controlPlaneEndpoint: '[2001:db8::100]:443'
networking: {serviceSubnet: 'fd00:80::/112,10.96.0.0/16', dnsDomain: corp.test}
apiServer: {certSANs: [z.test, '*.a.test', 1.2.3.4, 192.0.2.10, kubernetes]}
etcd: {local: {serverCertSANs: [s.test, 127.0.0.1], peerCertSANs: [9.9.9.9]}}",
        "",
    );
    for (entry, want) in [
        (
            &API_SERVER,
            "*.a.test cp-1 kubernetes kubernetes.default kubernetes.default.svc kubernetes.default.svc.corp.test z.test \
             fd00:80::1 192.0.2.10 2001:db8::100 1.2.3.4",
        ),
        (&ETCD_SERVER, "cp-1 localhost s.test 192.0.2.10 127.0.0.1 ::1"),
        (&ETCD_PEER, "cp-1 localhost 192.0.2.10 127.0.0.1 ::1 9.9.9.9"),
    ] {
        let mut spec = entry.spec(&cluster, &node).unwrap();
        spec.dns_names.extend(spec.ip_addresses.iter().map(ToString::to_string));
        assert_eq!(spec.dns_names.join(" "), want);
    }
}

#[test]
fn an_external_etcd_drops_its_rows() {
    let (cluster, node) = setup("etcd: {external: {endpoints: ['https://192.0.2.21:2379']}}", "");
    let names: Vec<_> = certificates::for_cluster(&cluster).map(|entry| entry.name).collect();
    assert_eq!(names, ["ca", "apiserver", "apiserver-kubelet-client", "front-proxy-ca", "front-proxy-client"]);
    assert_eq!(ETCD_PEER.spec(&cluster, &node), Err(Error::ExternalEtcd));
}

#[test]
fn every_algorithm_maps_to_its_namesake() {
    for algorithm in pki::KeyAlgorithm::ALL {
        let (mut cluster, _) = setup("", "");
        cluster.encryption_algorithm = algorithm.name().parse().unwrap();
        assert_eq!(certificates::key_algorithm(&cluster), algorithm);
    }
}
