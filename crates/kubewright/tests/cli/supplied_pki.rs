//! CAs that people bring, as `init` and `certs` treat them.

use crate::{
    CLUSTER, assert_has, configure,
    harness::{Host, Lab},
    linked, snapshot,
};

const MAKE: &str = "kubeadm init phase certs all --config /c.yaml; kubeadm init phase kubeconfig all --config /c.yaml";
const CHECK: &str = "kubeadm certs check-expiration --config /c.yaml";
const RENEW: &str = "kubeadm certs renew all --config /c.yaml";
const CA_FILES: &str = "/etc/kubernetes/pki/ca.crt /etc/kubernetes/pki/ca.key";

#[test]
fn a_supplied_ca_is_used_and_never_overwritten() {
    let lab = Lab::bare("supplied-pki", 1, 0);
    let host = linked(&lab);
    host.run(
        "mkdir /cas; cd /cas
         ca() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=$1 -days 800 \
                    -keyout $1.key -out $1.crt \"${@:2}\"; }
         ca root; ca stranger; ca branch -CA root.crt -CAkey root.key; cat root.crt >>branch.crt
         openssl req -x509 -key root.key -subj /CN=root -not_before 20150101000000Z -not_after 20190704083000Z -out old.crt",
    );
    an_intermediate_with_its_chain(&host);
    one_that_has_expired(&host);
    one_whose_key_is_elsewhere(&host);
    one_that_does_not_match(&host);
}

fn install(host: &Host, certificate: &str, key: &str) {
    host.run(&format!(
        "mkdir -p /etc/kubernetes/pki; cd $_; cp /cas/{certificate}.crt ca.crt; cp /cas/{key}.key ca.key"
    ));
}

fn start_under(host: &Host, ca: &str) {
    configure(host, &format!("{CLUSTER}encryptionAlgorithm: ECDSA-P256\n"));
    install(host, ca, ca);
    host.run(MAKE);
}

fn an_intermediate_with_its_chain(host: &Host) {
    start_under(host, "branch");
    let leaf = "/etc/kubernetes/pki/apiserver.crt";
    let before = host.read(leaf);
    host.run(&format!("{CHECK}; {RENEW}; {MAKE}; cmp /cas/branch.crt /etc/kubernetes/pki/ca.crt"));
    assert_ne!(host.read(leaf), before);
    host.run(&format!("openssl verify -CAfile /cas/root.crt -untrusted /cas/branch.crt {leaf}"));
    assert_eq!(host.run(&format!("openssl x509 -noout -issuer -in {leaf}")), "issuer=CN=branch");
}

fn one_that_has_expired(host: &Host) {
    start_under(host, "root");
    install(host, "old", "root");
    let before = snapshot(host, CA_FILES);
    assert_has(&host.run(&format!("{CHECK} | tr -s ' '")), "\nca Jul 04, 2019 08:30 UTC <invalid> no");
    let renewed = host.try_run(RENEW);
    renewed.success();
    assert_eq!(renewed.stderr.matches("ca.crt expired on").count(), 1, "{renewed}");
    assert_eq!(snapshot(host, CA_FILES), before);
}

fn one_whose_key_is_elsewhere(host: &Host) {
    start_under(host, "root");
    host.run("cd /etc/kubernetes/pki; rm ca.key etcd/ca.key front-proxy-ca.key");
    let before = snapshot(host, "/etc/kubernetes");
    assert_eq!(host.run(&format!("{CHECK} | grep -c ' yes$'")), "14");
    assert_has(&host.run(RENEW), "Detected external etcd/ca, certificate for serving etcd can't be renewed");
    host.run(MAKE);
    host.try_run("kubeadm kubeconfig user --config /c.yaml --client-name pat").failure("the CA is external");
    assert_eq!(snapshot(host, "/etc/kubernetes"), before);
}

fn one_that_does_not_match(host: &Host) {
    start_under(host, "root");
    for (certificate, key, command, reason) in [
        ("stranger", "stranger", MAKE, "apiserver.crt is not signed by"),
        ("root", "stranger", MAKE, "ca.key is not the key of"),
        ("root", "stranger", &RENEW.replace("all", "apiserver"), "ca.key is not the key of"),
    ] {
        install(host, certificate, key);
        let before = snapshot(host, "/etc/kubernetes");
        host.try_run(command).failure(reason);
        assert_eq!(snapshot(host, "/etc/kubernetes"), before);
    }
}
