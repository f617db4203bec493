//! Which configuration, proxy and API server a command on a live cluster uses.

use crate::{
    harness::{Host, Lab, eventually, secs},
    steps::{await_ready, configure, control_plane_join, init_with_upload, with_cluster_fields, worker_join},
};

#[test]
fn commands_use_the_clusters_configuration_and_a_server_that_answers() {
    let lab = Lab::bare("finding", 3, 1);
    let [first, second, third, worker] = ["cp-1", "cp-2", "cp-3", "worker-1"].map(|name| lab.host(name));
    let fields =
        "apiServer: {certSANs: [front.example]}\ncertificateValidityPeriod: 50h\nencryptionAlgorithm: ECDSA-P384\n";
    configure(&first, |config| with_cluster_fields(&config, fields));
    first.run(&init_with_upload("kubewright"));
    for host in [&second, &third] {
        host.run(&control_plane_join(&first));
    }
    // Nothing listens at the proxy's address, and loopback is not among the exceptions.
    let proxy = "HTTPS_PROXY=127.0.0.1:9 NO_PROXY=,cp-1,,10.77.0.0/16";
    worker.run(&format!("{proxy} {}", worker_join(&first)));
    await_ready(&first, &["cp-1", "cp-2", "cp-3", "worker-1"]);

    let assert_as_configured = |host: &Host| {
        let certificate = "openssl x509 -noout -in /etc/kubernetes/pki/apiserver.crt";
        let text = host.run(&format!("{certificate} -text"));
        assert!(
            ["front.example", "DNS:cp-1", "P-384", &host.address()].iter().all(|part| text.contains(part)),
            "{text}"
        );
        assert!(!host.try_run(&format!("{certificate} -checkend {}", 51 * 3600)).ok());
    };
    second.run("cd /etc/kubernetes; rm admin.conf pki/apiserver.*");
    second.run("kubewright init phase certs apiserver; kubewright init phase kubeconfig admin");
    assert_as_configured(&second);
    assert!(second.read("/etc/kubernetes/admin.conf").contains("server: https://cp-1:6443"));

    // The first control plane is the endpoint too.
    eventually("the balancer to know another server", secs(120), || {
        first.read("/var/lib/kubewright/balancer-members.json").contains(&third.address())
    });
    let signal = |host: &Host, signal, program| host.run(&format!("kill -{signal} $(pidof {program})"));
    for program in ["kube-apiserver", "etcd"] {
        signal(&first, "STOP", program);
        first.run("kubewright token list");
        signal(&first, "CONT", program);
    }

    let control_planes = [&first, &second, &third];
    control_planes.iter().for_each(|host| drop(signal(host, "STOP", "kube-apiserver")));
    let mut listing = first.spawn("kubewright token list");
    listing.wait_for_line("waiting up to 60 s for the API server at https://cp-1:6443", secs(50));
    assert!(first.run("kubewright certs renew apiserver").contains("the agent's copy"));
    assert_as_configured(&first);
    control_planes.iter().for_each(|host| drop(signal(host, "CONT", "kube-apiserver")));
    listing.wait().success();
}
