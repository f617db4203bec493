use crate::harness::virtual_ip::{self, ADDRESS, Client, Fault, holder, without_endpoint};
use crate::harness::{CURRENT, Host, Lab, PREVIOUS, Workstation, eventually, secs};
use crate::steps::{
    assert_etcd, await_ready, configure, control_plane_join, init_with_upload, mend_corefile, start_external_etcd,
    with_external_etcd, worker_join, worker_join_in,
};

/// Gives a host the address that ends in `number`, and tells every host's resolver. Returns that address.
fn renumber(host: &Host, number: u8, all: &[&Host]) -> String {
    let (address, name) = (format!("10.77.0.{number}"), host.name());
    host.run(&format!(
        "ip -4 address flush dev eth0; ip address add {address}/24 dev eth0; ip route replace default via 10.77.0.1"
    ));
    for other in all {
        other.run(&format!("text=$(sed 's/.* {name}$/{address} {name}/' /etc/hosts); echo \"$text\" >/etc/hosts"));
    }
    address
}

/// Checks that the Node is Ready at `address`, and that its kube-proxy can be read and reaches the API.
#[track_caller]
fn assert_serves(cp: &Host, node: &Host, address: &str) {
    let name = node.name();
    let shown = cp.kubectl(&format!("get node {name} -o wide --no-headers"));
    assert!(shown.contains(" Ready ") && shown.contains(&format!(" {address} ")), "{shown}");
    let pod = format!(
        "$(kubectl -n kube-system get pods -l k8s-app=kube-proxy --field-selector spec.nodeName={name} -o name)"
    );
    eventually("kubectl logs", secs(90), || cp.try_run(&format!("kubectl -n kube-system logs {pod}")).ok());
    eventually("the Service", secs(90), || node.try_run("curl -skfm 2 https://10.96.0.1/version").ok());
    cp.kubectl("get configmap kept");
}

#[test]
fn a_virtual_ip_outlives_its_holder_and_an_upgrade() {
    let lab = Lab::up("virtual-ip", &format!("--bare --control-planes 3 --workers 1 --kubernetes-version {PREVIOUS}"));
    let names = ["cp-1", "cp-2", "cp-3"];
    let hosts = names.map(|name| lab.host(name));
    let desk = Workstation::new(lab.host("worker-1"), &hosts);
    desk.make_bundle();
    let write = |from: &str, to: &str| {
        desk.write_file(&names, "bundle: bundle", |text| virtual_ip::configured(&text).replace(from, to));
    };
    for wrong in ["10.77.0.101", "10.78.0.1"] {
        write(ADDRESS, wrong);
        desk.fleet("apply --yes").failure("[ERROR VirtualIP]");
    }
    write(ADDRESS, ADDRESS);
    desk.apply();
    assert_etcd(&hosts[0], &names);
    assert!(!hosts[0].kubectl("get nodes -o json").contains(ADDRESS));
    let first = holder(&hosts);
    assert!(first.run("curl -s 127.0.0.1:6446/metrics").contains("kubewright_virtual_ip_holder 1"));
    assert_eq!(hosts[2].json("kubewright doctor -o json || true")["virtualIPHolder"], first.name());
    virtual_ip::assert_resets_api_connections(first, &desk.0, ADDRESS);

    let client = Client::start(&desk.0, "2");
    write(PREVIOUS, CURRENT);
    desk.apply();
    let (gap, failures) = client.stop();
    println!("upgrade: the longest gap was {gap:?}, and {} requests failed", failures.len());

    for fault in Fault::ALL {
        println!("{fault:?}: {:?}", fault.strike(&hosts, &desk.0));
    }
    desk.fleet("reset --yes").success();
    assert!(!hosts.iter().any(virtual_ip::holds));
    assert!(failures.is_empty() && gap <= secs(2), "{gap:?}, {failures:?}");
}

#[test]
fn a_cluster_of_kubeadms_with_no_endpoint_grows_to_three_control_planes() {
    let lab = Lab::bare("first-endpoint", 3, 2);
    let names = ["cp-1", "cp-2", "cp-3", "worker-1"];
    let hosts = names.map(|name| lab.host(name));
    let ([cp, second, _, worker], desk) = (&hosts, Workstation::new(lab.host("worker-2"), &hosts));
    configure(cp, |config| without_endpoint(&config));
    worker.run(&worker_join_in(&cp.run(&init_with_upload("kubeadm"))));
    mend_corefile(cp);
    cp.kubectl("create configmap kept");
    await_ready(cp, &["cp-1", "worker-1"]);

    desk.write_file(&["cp-1", "worker-1"], "", |text| text.replace("cp-1:6443", "worker-2:6443"));
    desk.fleet("apply --yes").failure("worker-2:6443");
    assert!(!cp.kubectl("-n kube-public get configmap cluster-info -o yaml").contains("worker-2"));

    desk.write_file(&names, "", |text| virtual_ip::configured(&text));
    desk.apply();
    assert_etcd(second, &names[..3]);
    assert_eq!(desk.apply(), [""; 0]);
    for object in ["-n kube-public get configmap cluster-info", "-n kube-system get configmap kube-proxy"] {
        assert!(cp.kubectl(&format!("{object} -o yaml")).contains(&format!("https://{ADDRESS}:6443")));
    }
    cp.off();
    eventually("a write", secs(60), || second.try_run("kubectl --request-timeout 3s create namespace later").ok());
    second.kubectl("delete node worker-1");
    worker.run("systemctl restart kubelet");
    eventually("the worker", secs(90), || second.try_run("kubectl get node worker-1 | grep -w Ready").ok());
}

#[test]
fn a_worker_and_a_lone_control_plane_change_their_addresses() {
    let lab = Lab::bare("addresses", 1, 1);
    let (cp, worker) = (&lab.host("cp-1"), &lab.host("worker-1"));
    configure(cp, |config| without_endpoint(&config));
    cp.run(&init_with_upload("kubewright"));
    worker.run(&worker_join(cp));
    cp.kubectl("create configmap kept");
    await_ready(cp, &["cp-1", "worker-1"]);

    let workers = renumber(worker, 151, &[cp, worker]);
    worker.run("kubewright node change-address --yes");
    assert_serves(cp, worker, &workers);

    let new = renumber(cp, 51, &[cp, worker]);
    assert!(cp.try_run("kubewright doctor").stdout.contains("kubewright node change-address"));
    cp.try_run("kubewright node change-address").failure("yes");
    let mut first = cp.spawn("kubewright node change-address --yes");
    eventually("the first rewrite", secs(60), || cp.read("/etc/kubernetes/admin.conf").contains(&new));
    assert!(first.is_running());
    first.kill();
    eprintln!("{}", cp.run("kubewright node change-address --yes"));
    worker.run(&format!("kubewright node change-address --yes --moved 10.77.0.11={new}"));
    assert_serves(cp, cp, &new);
    assert_serves(cp, worker, &workers);
    assert_etcd(cp, &["cp-1"]);
    assert!(worker_join(cp).contains(&format!("{new}:6443")));
    eventually("doctor", secs(60), || cp.try_run("kubewright doctor").ok());
}

#[test]
fn one_member_of_three_moves_and_then_every_host() {
    let lab = Lab::bare("all-move", 3, 2);
    let names = ["cp-1", "cp-2", "cp-3", "worker-1"];
    let hosts = names.map(|name| lab.host(name));
    let ([cp, second, third, worker], desk) = (&hosts, Workstation::new(lab.host("worker-2"), &hosts));
    let all = [cp, second, third, worker, &desk.0];
    desk.write_file(&names, "", |text| text);
    desk.apply();
    cp.kubectl("create configmap kept");

    let new = renumber(third, 33, &all);
    eprintln!("{}", third.run("kubewright node change-address --yes"));
    assert_serves(cp, third, &new);
    assert_etcd(cp, &names[..3]);

    let moved = Vec::from_iter(hosts.iter().zip(61..).map(|(host, number)| (host, renumber(host, number, &all))));
    assert!(desk.fleet("apply --dry-run").success().contains("cp-1 has moved from 10.77.0.11 to 10.77.0.61"));
    desk.apply();
    moved.iter().for_each(|(host, address)| assert_serves(second, host, address));
    assert_etcd(cp, &names[..3]);
    assert_eq!(desk.apply(), [""; 0]);
}

#[test]
fn an_ipv6_virtual_ip_works_with_an_external_etcd() {
    let lab = Lab::up("virtual-ipv6", "--bare --control-planes 2 --workers 1 --ip-family ipv6");
    let [cp, second, store] = ["cp-1", "cp-2", "worker-1"].map(|name| lab.host(name));
    let address = "fd00:77::200";
    start_external_etcd(&store, &cp);
    configure(&cp, |config| virtual_ip::configured(&with_external_etcd(config)).replace(ADDRESS, address));
    cp.run(&init_with_upload("kubewright"));
    second.run(&control_plane_join(&cp));
    assert!(!cp.kubectl("get nodes -o json").contains(address));
    // A holder that knows of no other API server keeps the address.
    eventually("both API servers", secs(60), || cp.kubectl("get endpointslice kubernetes --no-headers").contains(','));
    virtual_ip::assert_resets_api_connections(&cp, &store, address);
    eventually("cp-2 to take the address", secs(30), || second.run("ip -br address").contains(address));
    second.off();
    let ask = format!("curl -skfm 1 https://[{address}]:6443/readyz");
    eventually("cp-1 to serve the address", secs(30), || store.try_run(&ask).ok());
}
