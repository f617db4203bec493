//! `certs` and `kubeconfig user` on a host whose cluster is not running.

use crate::{
    CLUSTER, assert_has, configure,
    harness::{Host, Lab, secs},
    linked, snapshot,
};

#[test]
fn certificates_are_managed_without_a_cluster() {
    let lab = Lab::bare("certs", 1, 0);
    let host = linked(&lab);
    configure(&host, &format!("{CLUSTER}encryptionAlgorithm: ECDSA-P256\ncertificatesDir: /srv/pki\n"));
    host.run("for phase in certs kubeconfig control-plane; do kubeadm init phase $phase all --config /c.yaml; done");
    the_api_servers_pod_shows_where_they_are(&host);
    a_server_that_never_answers_is_given_up(&host);
    renewal_waits_for_the_lock_and_touches_one_pair(&host);
    a_damaged_file_stops_no_other_renewal(&host);
    what_the_files_show_stands_in_for_the_cluster(&host);
    a_user_gets_a_kubeconfig(&host);
    requests_are_made_for_keys_that_stay(&host);

    let key = host.run("kubeadm certificates certificate-key");
    assert!(key.len() == 64 && key.parse::<config::CertificateKey>().is_ok());
    assert_ne!(host.run("kubeadm certs certificate-key"), key);
}

fn the_api_servers_pod_shows_where_they_are(host: &Host) {
    let outcome = host.try_run("kubeadm certs check-expiration");
    assert_has(&outcome.success(), "Falling back to default configuration");
    assert!(!outcome.stdout.contains("MISSING"), "{outcome}");
    let elsewhere = host.json("kubeadm certs check-expiration --cert-dir /srv/other -o json");
    assert_eq!(elsewhere["certificateAuthorities"][0]["missing"], true);
}

fn a_server_that_never_answers_is_given_up(host: &Host) {
    let pair = "-cert /srv/pki/apiserver.crt -key /srv/pki/apiserver.key";
    let mut silent = host.spawn(&format!("sleep 600 | openssl s_server -accept 7443 {pair}"));
    silent.wait_for_line("ACCEPT", secs(60));
    host.run("sed s/:6443/:7443/ /etc/kubernetes/admin.conf >/silent.conf");
    let outcome = host.try_run("kubeadm certs check-expiration --kubeconfig /silent.conf");
    assert_has(&outcome.success(), "\napiserver ");
    assert_has(&outcome.stderr, "did not answer in 5s");
    silent.kill();
}

fn renewal_waits_for_the_lock_and_touches_one_pair(host: &Host) {
    let before = snapshot(host, "/srv/pki /etc/kubernetes");
    let mut holder = host.spawn("exec 3>>/run/kubewright.lock; flock 3; echo locked; exec sleep 600");
    holder.wait_for_line("locked", secs(60));
    let mut renewal = host.spawn("kubeadm certs renew etcd-peer --config /c.yaml");
    renewal.wait_for_line("Waiting for another run on this host", secs(60));
    assert_eq!(snapshot(host, "/srv/pki /etc/kubernetes"), before);
    holder.kill();
    assert_eq!(renewal.wait().success(), "certificate for etcd nodes to communicate with each other renewed");
    let after = snapshot(host, "/srv/pki /etc/kubernetes");
    let mut changed: Vec<_> = after.lines().filter(|line| !before.contains(line)).map(|line| &line[66..]).collect();
    changed.sort_unstable();
    assert_eq!(changed, ["/srv/pki/etcd/peer.crt", "/srv/pki/etcd/peer.key"]);
}

fn a_damaged_file_stops_no_other_renewal(host: &Host) {
    let before = snapshot(host, "/etc/kubernetes/scheduler.conf");
    host.run("cp /etc/kubernetes/admin.conf /admin.conf; echo '[' >/etc/kubernetes/admin.conf");
    host.try_run("kubeadm certs renew all --config /c.yaml").failure("could not renew admin.conf");
    assert_ne!(snapshot(host, "/etc/kubernetes/scheduler.conf"), before);
    host.run("cp /admin.conf /etc/kubernetes/admin.conf");
}

fn what_the_files_show_stands_in_for_the_cluster(host: &Host) {
    host.run(
        "cd /etc/kubernetes; cp super-admin.conf /; sed -i 's,server: .*,server: https://cp-1:8443,' super-admin.conf",
    );
    host.run("rm /etc/kubernetes/admin.conf");
    assert_has(&host.run("kubeadm init phase kubeconfig admin 2>&1"), "pass --config");
    assert_has(&host.read("/etc/kubernetes/admin.conf"), "server: https://cp-1:8443");
    host.run("kubeadm certs renew apiserver; grep 'EC PRIVATE KEY' /srv/pki/apiserver.key");
    host.run("cp /admin.conf /super-admin.conf /etc/kubernetes");
}

fn a_user_gets_a_kubeconfig(host: &Host) {
    let user = "kubeadm kubeconfig user --config /c.yaml --client-name 'sam: #1'";
    host.run(&format!("{user} --org dev --org ops --validity-period 2h >/sam.conf"));
    host.run("sed -n 's/.*client-certificate-data: //p' /sam.conf | base64 -d >/sam.crt");
    host.run("openssl verify -purpose sslclient -CAfile /srv/pki/ca.crt /sam.crt");
    let subject = host.run("openssl x509 -in /sam.crt -noout -subject");
    ["O=dev", "O=ops", "sam: #1"].iter().for_each(|part| assert_has(&subject, part));
    let lasts = |seconds: u32| host.try_run(&format!("openssl x509 -in /sam.crt -checkend {seconds}")).ok();
    assert!(lasts(3600) && !lasts(7300));

    host.try_run("kubeadm kubeconfig user").failure("the --client-name flag is mandatory");
    host.try_run(&format!("{user} --validity-period 0s")).failure("--validity-period");
    host.try_run(&format!("{user} --validity-period 1y")).failure("--validity-period");
    host.try_run(&format!("{user} --token sesame --org ops")).failure("--org describes a certificate");
}

fn requests_are_made_for_keys_that_stay(host: &Host) {
    let generate = "kubeadm certs generate-csr --config /c.yaml --cert-dir /out/pki --kubeconfig-dir /out";
    host.run(generate);
    assert_eq!(
        host.run("find /out -name '*.csr' -exec openssl req -verify -noout -in {} ';' -print | grep -c ^/out"),
        "12"
    );
    assert_eq!(host.run("find /out -type f -not -perm 600"), "");
    assert_has(&host.run("openssl req -noout -text -in /out/pki/apiserver.csr"), "IP Address:10.77.0.11");
    let keys = || snapshot(host, "/out/pki/*.key /out/pki/etcd/*.key /out/*.conf");
    let before = keys();
    host.run(generate);
    assert_eq!(keys(), before);
}
