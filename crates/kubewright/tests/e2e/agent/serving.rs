//! One cluster with no pod network, and all that can happen to its kubelets' certificates.

use super::*;
use crate::harness::Lab;

#[test]
fn kubelets_get_certificates_for_what_is_theirs() {
    let lab = Lab::up("agent-serving", "--bare --no-cni --control-planes 3 --workers 2");
    let [first, second, third, ours, theirs] =
        ["cp-1", "cp-2", "cp-3", "worker-1", "worker-2"].map(|name| lab.host(name));

    init(&first, "kubewright", "");
    first.kubectl("-n kube-system logs --tail 1 kube-apiserver-cp-1");
    first.run("grep -q kubelet-certificate-authority /etc/kubernetes/manifests/kube-apiserver.yaml");
    phases_agree_with_the_whole(&first);
    ours.run(&format!("kubewright {}", join_arguments(&first)));
    assert!(reaches(&first, "worker-1"), "as soon as join has returned");
    theirs.run(&format!("kubeadm {}", join_arguments(&first)));
    check_logs_and_exec(&first, "worker-1");
    check_logs_and_exec(&first, "worker-2");
    assert!(!first.kubectl("get nodes --no-headers").contains(" Ready"), "there is no pod network");
    join_control_planes(&first, &[second.clone(), third.clone()]);
    assert!(reaches(&second, "cp-3") && reaches(&third, "cp-2"));

    the_agent_has_few_rights(&first);
    a_lying_node_is_refused(&first, &theirs, &ours);
    an_expired_worker_joins_again(&first, &ours);
    deleting_a_node_frees_its_addresses(&first, &theirs);

    another_approver_takes_over(&first, [&second, &third], &ours);
}

fn phases_agree_with_the_whole(host: &Host) {
    let state = "sha256sum /etc/kubernetes/manifests/* /var/lib/kubelet/config.yaml /var/lib/kubewright/agent.conf
        systemctl show --property MainPID kubewright-agent kubelet";
    let before = host.run(state);
    for command in ["phase control-plane all", "phase kubelet-start", IGNORE] {
        host.run(&format!("kubewright init {command} --config /root/init.yaml"));
    }
    assert_eq!(host.run(state), before);
}

fn the_agent_has_few_rights(host: &Host) {
    let can_i = "kubectl --kubeconfig /var/lib/kubewright/agent.conf auth can-i";
    let signers = host.run(&format!("{can_i} --list | grep signers | tr -s ' '"));
    assert_eq!(signers, "signers.certificates.k8s.io [] [kubernetes.io/kubelet-serving] [approve]");
    for what in ["get secrets -n kube-system", "update configmaps/kubeadm-config -n kube-system", "update nodes"] {
        assert_eq!(host.try_run(&format!("{can_i} {what}")).stdout.trim(), "no", "{what}");
    }
}

fn a_lying_node_is_refused(admin: &Host, liar: &Host, victim: &Host) {
    let (kubectl, own, stolen) =
        ("kubectl --kubeconfig /etc/kubernetes/kubelet.conf", liar.address(), victim.address());
    let claims =
        [own.as_str(), &stolen, "kubernetes.default", "outside.invalid", "cloud.invalid", "192.0.2.9", "10.244.9.9"];
    let claims = claims.map(|address| serde_json::json!({"type": "InternalIP", "address": address}));
    let claims = serde_json::json!(claims);
    // A running kubelet would soon put the truth back.
    liar.run(&format!(
        "systemctl stop kubelet; {kubectl} get node worker-2 -o json | jq '.status.addresses = {claims}' |
            {kubectl} replace --validate=false --raw /api/v1/nodes/worker-2/status -f -"
    ));
    liar.try_run(&format!("{kubectl} -n kube-system patch configmap kubewright-addresses -p '{{}}'"))
        .failure("forbidden");

    let object = |name: &str| admin.kubectl(&format!("get csr {name} -o json"));
    let ask = |host: &Host, kubectl: &str, name: &str, names: &str| {
        host.run(&format!(
            r#"request=$(openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout /dev/null \
                -subj /O=system:nodes/CN=system:node:worker-2 -addext subjectAltName={names} | base64 -w0)
            echo "{{kind: CertificateSigningRequest, apiVersion: certificates.k8s.io/v1, metadata: {{name: {name}}}, spec: {{
                request: $request, signerName: kubernetes.io/kubelet-serving, usages: [digital signature, server auth]}}}}" |
                (echo ---; cat) | {kubectl} create --validate=false -f -"#
        ))
    };
    ask(admin, "kubectl", "operator", "DNS:minio.tenant.svc");
    let untouched = object("operator");
    for (name, names, reason, denied) in [
        ("stolen", format!("IP:{own},IP:{stolen}"), format!("{stolen} belongs to the node worker-1"), true),
        ("api", "DNS:kubernetes.default".into(), "kubernetes.default is a name of the API server".into(), true),
        ("service", "IP:10.96.0.10".into(), "10.96.0.10 is the address of a Service".into(), true),
        ("outside", format!("DNS:outside.invalid,IP:{own}"), "outside.invalid does not resolve".into(), false),
    ] {
        ask(liar, kubectl, name, &names);
        eventually(&reason, secs(30), || object(name).contains(&reason));
        let object = object(name);
        assert_eq!((object.contains("\"Denied\""), object.contains("\"Approved\"")), (denied, false), "{object}");
    }
    eventually("an Event", secs(30), || admin.kubectl("describe csr outside").contains("ServingCertificateHeld"));
    assert_eq!(object("operator"), untouched);

    // New addresses, one of them in the range of pods, and a name that resolves to one.
    admin.run("echo 192.0.2.9 cloud.invalid >>/etc/hosts");
    ask(liar, kubectl, "moved", "DNS:cloud.invalid,IP:192.0.2.9,IP:10.244.9.9");
    eventually("the new addresses to be signed", secs(30), || object("moved").contains("\"certificate\""));

    admin
        .try_run(&format!("kubewright node addresses worker-2 --set {stolen}"))
        .failure("belongs to the node worker-1");
    admin.run(&format!("kubewright node addresses worker-2 --set outside.invalid,{own}"));
    eventually("the held request to be signed", secs(30), || object("outside").contains("\"certificate\""));
}

fn an_expired_worker_joins_again(admin: &Host, worker: &Host) {
    let pod = || worker.run("pgrep -f 'sleep 999[9]'");
    let before = pod();
    worker.run("systemctl stop kubelet");
    expire_kubelet_certificate(worker, admin);
    worker.run("systemctl start kubelet");
    let as_kubelet = "kubectl --kubeconfig /etc/kubernetes/kubelet.conf get node worker-1";
    assert!(!worker.try_run(as_kubelet).ok());

    let join = format!("kubewright {}", join_arguments(admin));
    assert!(worker.run(&join).contains("has expired"));
    worker.run(as_kubelet);
    eventually("the pod's log", secs(30), || admin.try_run("kubectl logs worker-1").stdout == "up\n");
    assert_eq!(pod(), before);
    assert!(worker.run(&join).contains("nothing was changed"));
}

fn deleting_a_node_frees_its_addresses(admin: &Host, worker: &Host) {
    let ledger = || admin.run("kubewright node addresses");
    admin.kubectl("delete node worker-2");
    eventually("the entry to go", secs(30), || !ledger().contains("worker-2"));
    admin.run("kubewright node addresses future --set 192.0.2.9");
    assert!(ledger().contains("future"));
    admin.run("kubewright node remove future");
    assert!(!ledger().contains("future") && ledger().contains("worker-1"));
    worker.off();
}

fn another_approver_takes_over(leader: &Host, others: [&Host; 2], worker: &Host) {
    let leads = |host: &Host| metric(host, "approver_leader") == Some(1);
    assert!(leads(leader) && !others.into_iter().any(leads));
    leader.off();
    worker.run("rm /var/lib/kubelet/pki/kubelet-server-*; systemctl restart kubelet");
    eventually("a new certificate", secs(120), || reaches(others[0], "worker-1"));
    let approved = others.map(|host| metric(host, r#"approver_verdicts_total{verdict="approved"}"#));
    assert!(approved.iter().any(Option::is_some) && others.into_iter().any(leads));
}
