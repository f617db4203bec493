//! Nodes with no hosts behind them, each of which asks a real API server for a serving certificate.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr},
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use cluster::{Access, Api, ObjectRef};
use config::yaml;
use features::serving::{Name, ledger::Record};
use pki::{CertSpec, KeyAlgorithm, PrivateKey};
use serde_json::{Value, json};

use crate::{
    harness::{Host, Lab, eventually, secs},
    scale::{cpu_time, memory},
};

const UNIT: &str = "kubewright-agent";
const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";

/// Counts the agent's requests by a flow schema of their own, and its bytes by a group id of its own.
const METERS: &str = r#"
    echo '{"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "kind": "FlowSchema", "metadata": {"name": "agent"}, "spec": {
        "matchingPrecedence": 2, "priorityLevelConfiguration": {"name": "global-default"}, "rules": [{
        "subjects": [{"kind": "Group", "group": {"name": "kubewright:agents"}}], "resourceRules": [
        {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": true}]}]}}' |
        kubectl create -f -
    mkdir /etc/systemd/system/kubewright-agent.service.d
    printf '[Service]\nGroup=4242\n' >/etc/systemd/system/kubewright-agent.service.d/group.conf
    groupadd --gid 4242 metered
    systemctl daemon-reload
    nft 'add table ip tally; add counter ip tally agent; add chain ip tally out { type filter hook output priority 0; }
        add rule ip tally out meta skgid 4242 tcp dport 6443 ct mark set 77
        add rule ip tally out ct mark 77 counter name agent'"#;

#[tokio::test]
async fn requests_that_wait_for_the_agent_cost_in_line_with_their_number() {
    compare(&Lab::up("scale-backlog", "--no-cni"), Arrival::Waiting).await;
}

#[tokio::test]
async fn requests_that_come_one_by_one_cost_in_line_with_their_number() {
    compare(&Lab::up("scale-trickle", "--no-cni"), Arrival::OneByOne).await;
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Arrival {
    /// All are there when the agent starts.
    Waiting,
    /// Each comes when the last has been decided, so that none can share any work with another.
    OneByOne,
}

struct Crowd<'a> {
    cp: Host<'a>,
    admin: Api,
    kubeconfig: Value,
}

async fn compare(lab: &Lab, arrival: Arrival) {
    let text = std::fs::read_to_string(lab.status()["kubeconfig"].as_str().unwrap()).unwrap();
    let kubeconfig = yaml::from_slice(text.as_bytes()).unwrap();
    let crowd = Crowd { cp: lab.host("cp-1"), admin: client(&kubeconfig).await, kubeconfig };
    // They would give each Node a pod, and then mourn it.
    crowd.cp.run("rm /etc/kubernetes/manifests/kube-{controller-manager,scheduler}.yaml");
    crowd.cp.run(METERS);

    let few = crowd.cost(100, arrival).await;
    crowd.cp.kubectl("delete --raw '/api/v1/nodes?labelSelector=crowd'");
    crowd.cp.kubectl(&format!("delete --raw {REQUESTS}"));
    eventually("the ledger to empty", secs(60), || !crowd.cp.run("kubewright node addresses").contains("node-"));
    let many = crowd.cost(1000, arrival).await;
    for (what, few, many) in [("requests", few[0], many[0]), ("bytes", few[1], many[1])] {
        assert!(few > 100 && many < few * 14, "{what} grew from {few} to {many}");
    }
    crowd.a_control_plane_is_approved_once_it_has_its_label().await;
}

impl Crowd<'_> {
    /// The requests and the bytes that it takes the agent to decide on `count` nodes.
    async fn cost(&self, count: u32, arrival: Arrival) -> [u64; 2] {
        self.cp.run(&format!("systemctl stop {UNIT}"));
        if arrival == Arrival::Waiting {
            for number in 1..=count {
                self.arrive(number).await;
            }
        }
        let (before, start) = (self.meters().await, Instant::now());
        self.cp.run(&format!("systemctl start {UNIT}"));
        for number in 1..=count {
            if arrival == Arrival::OneByOne {
                self.arrive(number).await;
            }
            let expected = if is_thief(number) { "Denied" } else { "Approved" };
            let decided = self.once(&name(number), |request| !request["status"]["conditions"].is_null()).await;
            assert_eq!(decided["status"]["conditions"][0]["type"], expected, "{decided}");
        }
        let (wall, cpu, after) = (start.elapsed(), cpu_time(&self.cp, UNIT), self.meters().await);
        let [requests, bytes] = [after[0] - before[0], after[1] - before[1]];
        let peak = memory(&self.cp, UNIT, "VmHWM");
        eprintln!(
            "{arrival:?}, {count}: {requests} requests, {bytes} B, CPU {cpu:.2?}, wall {wall:.2?}, peak RSS {peak} kB"
        );

        let ledger = Record::fetch(&self.admin).await.unwrap().ledger;
        let pinned = ledger.entries().iter().filter(|(node, _)| *node != "cp-1");
        let pinned: BTreeMap<_, _> = pinned.map(|(node, entry)| (node.clone(), Name::join(&entry.addresses))).collect();
        let honest = (1..=count).filter(|number| !is_thief(*number));
        assert_eq!(
            pinned,
            honest.map(|number| (name(number), format!("{},{}", name(number), address(number)))).collect()
        );
        [requests, bytes]
    }

    async fn a_control_plane_is_approved_once_it_has_its_label(&self) {
        // As a joining control plane's address is, once its API server runs.
        let address = "192.0.2.50";
        self.cp.run(&format!(
            "kubectl -n kube-system get configmap kubeadm-config -o json |
                jq '.data.ClusterConfiguration |= sub(\"controlPlaneEndpoint: .*\"; \"controlPlaneEndpoint: {address}\")' |
                kubectl replace -f -"
        ));
        self.join("joining", address.parse().unwrap(), address.parse().unwrap()).await;
        self.once("joining", |request| request.to_string().contains("is not labelled a control plane")).await;
        self.cp.kubectl("label node joining node-role.kubernetes.io/control-plane=");
        self.once("joining", |request| request["status"]["conditions"][0]["type"] == "Approved").await;
    }

    async fn arrive(&self, number: u32) {
        let wanted = address(if is_thief(number) { number - 1 } else { number });
        self.join(&name(number), address(number), wanted).await;
    }

    /// Registers a Node that has the address `own` and asks for `wanted`, both as that node.
    async fn join(&self, node: &str, own: IpAddr, wanted: IpAddr) {
        let (user, mut kubeconfig) = (format!("system:node:{node}"), self.kubeconfig.clone());
        kubeconfig["users"][0]["user"]["as"] = json!(user);
        kubeconfig["users"][0]["user"]["as-groups"] = json!(["system:nodes"]);
        let api = client(&kubeconfig).await;
        let addresses = json!([{"type": "Hostname", "address": node}, {"type": "InternalIP", "address": own}]);
        let object = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node, "labels": {"crowd": ""}},
            "status": {"addresses": addresses}});
        api.create(&object).await.unwrap().unwrap();

        let spec = CertSpec {
            common_name: user,
            organizations: vec!["system:nodes".into()],
            dns_names: vec![node.into()],
            ip_addresses: vec![wanted],
            usages: Vec::new(),
        };
        let pem = pki::signing_request(&spec, &PrivateKey::generate(KeyAlgorithm::EcdsaP256).unwrap()).unwrap();
        let object = json!({"apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest",
            "metadata": {"name": node}, "spec": {"request": BASE64_STANDARD.encode(pem),
            "signerName": "kubernetes.io/kubelet-serving", "usages": ["digital signature", "server auth"]}});
        api.create(&object).await.unwrap().unwrap();
    }

    /// A node's request, once `holds` is true of it.
    async fn once(&self, node: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let (address, start) =
            (ObjectRef::new("certificates.k8s.io/v1", "CertificateSigningRequest", None, node), Instant::now());
        loop {
            let request = self.admin.get(&address).await.unwrap().unwrap();
            if holds(&request) {
                return request;
            }
            assert!(start.elapsed() < secs(120), "waited in vain on {request}");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    async fn meters(&self) -> [u64; 2] {
        let metrics = self.admin.text("/metrics").await.unwrap();
        let ours = r#"apiserver_flowcontrol_dispatched_requests_total{flow_schema="agent""#;
        let requests = metrics.lines().find(|line| line.starts_with(ours)).and_then(|line| line.rsplit(' ').next());
        let bytes = &self.cp.json("nft --json list counter ip tally agent")["nftables"][1]["counter"]["bytes"];
        [requests.unwrap_or("0").parse().unwrap(), bytes.as_u64().unwrap()]
    }
}

async fn client(kubeconfig: &Value) -> Api {
    Access::from_text(&kubeconfig.to_string(), "the sandbox").await.unwrap().direct().client().unwrap()
}

/// Every twentieth node asks for the address of the one before it.
fn is_thief(number: u32) -> bool {
    number.is_multiple_of(20)
}

fn name(number: u32) -> String {
    format!("node-{number:04}")
}

fn address(number: u32) -> IpAddr {
    Ipv4Addr::from_bits(Ipv4Addr::new(198, 18, 0, 0).to_bits() + number).into()
}
