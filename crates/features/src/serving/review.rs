//! The rule by which a kubelet's serving CSR is approved, held (left pending) or denied.

use std::collections::BTreeSet;

use cluster::serving::{ServingRequest, Verdict};

use super::{
    Lookups, Name, Nodes, Reserved,
    facts::Reason,
    ledger::{Entry, NodeAddressRegistry, Origin},
    lookups::Answer,
    name::is_node_name,
};

const NODES_GROUP: &str = "system:nodes";
/// Several times what a host with many interfaces has, and little enough that no node can fill the ledger.
const MOST_NAMES: usize = 100;
const MOST_BYTES: usize = 2048;
/// At most this many of a CSR's new SANs are looked up. A cloud gives a host two or three.
const MOST_QUESTIONS: usize = 16;

/// What is known of the cluster.
pub struct Facts<'a> {
    /// Every Node.
    pub nodes: &'a Nodes,
    /// Who owns what.
    pub ledger: &'a NodeAddressRegistry,
    /// What no node owns.
    pub reserved: &'a Reserved,
    /// The answers to [`questions`], and the addresses of [`Reserved::etcd_hosts`].
    pub lookups: &'a Lookups,
    /// Whether a node's own CSRs may create and change its ledger entry.
    pub pin_first_request: bool,
}

/// The name of the node that made a request, if a node did.
pub fn requesting_node(request: &ServingRequest) -> Option<&str> {
    let name = request.requester.strip_prefix("system:node:").filter(|name| is_node_name(name));
    name.filter(|_| request.groups.iter().any(|group| group == NODES_GROUP))
}

/// Parses a pending CSR from a node. Other programs use this signer too, and approve their own CSRs.
pub fn of_a_node(object: &serde_json::Value) -> Option<ServingRequest> {
    ServingRequest::undecided(object).filter(|request| requesting_node(request).is_some())
}

/// The names and addresses that have to be looked up before a request is judged.
pub fn questions(request: &ServingRequest, ledger: &NodeAddressRegistry, reserved: &Reserved) -> Vec<Name> {
    let Ok((node, names)) = shape(request) else { return Vec::new() };
    let is_open = |name: &Name| match name {
        Name::Dns(text) => text != node,
        Name::Ip(_) => reserved.reason(name) == Some(Reason::ServiceRange),
    };
    names.into_iter().filter(|name| ledger.owner(name) != Some(node) && is_open(name)).take(MOST_QUESTIONS).collect()
}

/// Judges a CSR. If an entry is returned, store it in the ledger before approving.
pub fn review(request: &ServingRequest, facts: &Facts) -> (Verdict, Option<Entry>) {
    let refuse = if requesting_node(request).is_some() { Verdict::Deny } else { Verdict::Hold };
    match shape(request).map_err(refuse).and_then(|(node, names)| facts.judge(node, names)) {
        Ok(pin) => (Verdict::Approve, pin),
        Err(refusal) => (refusal, None),
    }
}

/// The requesting node and the SANs that it asks for, if a kubelet would make this CSR.
fn shape(request: &ServingRequest) -> Result<(&str, BTreeSet<Name>), String> {
    let requester = &request.requester;
    let node = requesting_node(request).ok_or_else(|| format!("the requester, {requester}, is not a node"))?;
    let content = request.content.as_ref().map_err(ToString::to_string)?;
    let spec = &content.spec;
    let usages: BTreeSet<_> = request.usages.iter().filter(|usage| *usage != "key encipherment").collect();
    let count = spec.dns_names.len().saturating_add(spec.ip_addresses.len());
    let too_many = count > MOST_NAMES || spec.dns_names.iter().map(String::len).sum::<usize>() > MOST_BYTES;
    let faults = [
        (spec.common_name != *requester, "its common name is not the requester's name"),
        (spec.organizations != [NODES_GROUP], "its organization is not system:nodes alone"),
        (!usages.into_iter().eq(["digital signature", "server auth"]), "its usages are not those of a server"),
        (content.wants_ca, "it asks to be a certificate authority"),
        (content.has_other_names, "it has alternative names that are neither DNS names nor addresses"),
        (count == 0, "it asks for no name and no address"),
        (too_many, "it asks for more names than a host has"),
        (spec.dns_names.iter().any(|name| name.contains('*')), "it asks for a wildcard"),
    ];
    if let Some((_, fault)) = faults.into_iter().find(|(found, _)| *found) {
        return Err(fault.to_owned());
    }
    let dns = spec.dns_names.iter().map(|name| name.parse::<Name>().map_err(|error| error.to_string()));
    Ok((node, dns.chain(spec.ip_addresses.iter().map(|ip| Ok((*ip).into()))).collect::<Result<_, _>>()?))
}

impl Facts<'_> {
    fn judge(&self, node: &str, names: BTreeSet<Name>) -> Result<Option<Entry>, Verdict> {
        let (known, entry) = (self.nodes.get(node), self.ledger.entries().get(node));
        let control_plane = known.is_some_and(|known| known.control_plane);
        let objections = names.iter().filter_map(|name| self.objection(node, control_plane, name));
        if let Some(gravest) = objections.min_by_key(|verdict| matches!(verdict, Verdict::Hold(_))) {
            return Err(gravest);
        }
        let known = known.ok_or_else(|| Verdict::Hold(format!("there is no Node {node}")))?;
        if let Some(name) = names.difference(&known.addresses).next() {
            return Err(Verdict::Hold(format!("{name} is not among the addresses of the Node {node}")));
        }
        let ask = |doubt: String| {
            let command = format!("kubewright node addresses {node} --set {}", Name::join(&names));
            Err(Verdict::Hold(format!("{doubt}; if the request is right, run '{command}'")))
        };
        let declared = entry.is_some_and(|entry| entry.origin == Origin::Declared);
        if let Some(name) = names.iter().find(|name| !declared && self.may_be_the_apis(node, name)) {
            return ask(format!("the API server's certificate covers {name} too"));
        }
        let new: Vec<_> = names.iter().filter(|name| self.ledger.owner(name) != Some(node)).collect();
        let Some(first) = new.first() else { return Ok(None) };
        if declared {
            return ask(format!("{first} is not in the entry that was declared for {node}"));
        }
        if !self.pin_first_request {
            return ask(format!("the ledger does not give {first} to {node}, and pinFirstRequest is off"));
        }
        if let Some(doubt) = new.iter().find_map(|name| self.doubt(node, control_plane, name, &names)) {
            return ask(doubt);
        }
        // A kubelet always asks for all of its Node's addresses, so the request replaces the entry.
        let entry = Entry { addresses: names, origin: Origin::Pinned, node_uid: Some(known.uid.clone()) };
        if !self.ledger.has_room(node, &entry) {
            return Err(Verdict::Hold(format!("the ledger is too full for an entry for {node}")));
        }
        Ok(Some(entry))
    }

    /// Why `name` cannot be this node's, whatever an administrator declares for it.
    fn objection(&self, node: &str, control_plane: bool, name: &Name) -> Option<Verdict> {
        let deny = |why| Some(Verdict::Deny(why));
        let owner = self.ledger.owner(name);
        if let Some(owner) = owner.filter(|owner| *owner != node && !self.has_given_up(owner, name)) {
            let why = format!("{name} belongs to the node {owner}");
            return match self.nodes.get(owner).is_some_and(|known| known.silent) {
                true => {
                    Some(Verdict::Hold(format!("{why}; if that host is gone, run 'kubewright node remove {owner}'")))
                }
                false => deny(why),
            };
        }
        let own_name = matches!(name, Name::Dns(text) if text == node);
        // The ledger's owner keeps the name, or a node could take it away by joining under that name.
        if matches!(name, Name::Dns(text) if self.nodes.get(text).is_some()) && !own_name && owner != Some(node) {
            return deny(format!("{name} is the name of another node"));
        }
        match self.reserved.reason(name)? {
            _ if control_plane && own_name => None,
            Reason::NoHost(what) => deny(format!("{name} is {what}")),
            Reason::ServiceRange if self.lookups.get(name) == Some(&Answer::Allocated(true)) => {
                deny(format!("{name} is the address of a Service"))
            }
            // A control plane may have reserved names. Its Node and the ledger are checked later.
            _ if control_plane => None,
            // A control plane that is joining runs its kubelet and its API server before its Node is labelled.
            Reason::ApiServer if self.may_be_its_own(node, name) => Some(Verdict::Hold(format!(
                "{name} leads to the API server, and {node} is not labelled a control plane"
            ))),
            Reason::ApiServer => deny(format!("{name} leads to the API server")),
            Reason::ApiWildcard | Reason::Etcd | Reason::ServiceRange => None,
        }
    }

    /// Why `name`, one of the SANs `names` and not yet owned by the node, needs an administrator's confirmation.
    fn doubt(&self, node: &str, control_plane: bool, name: &Name, names: &BTreeSet<Name>) -> Option<String> {
        let own_name = matches!(name, Name::Dns(text) if text == node);
        if let Some(other) = self.nodes.reporting(name).find(|other| *other != node && !own_name) {
            return Some(format!("the Node {other} reports {name} too"));
        }
        let reason = self.reserved.reason(name);
        let leads_here = |host| self.lookups.addresses(host).any(|address| address == name);
        if !control_plane && (reason == Some(Reason::Etcd) || self.reserved.etcd_hosts().any(leads_here)) {
            return Some(format!("{name} leads to an etcd member"));
        }
        let answer = self.lookups.get(name);
        let cause = if let Some(Answer::Failed(cause)) = answer { format!(" ({cause})") } else { String::new() };
        match name {
            Name::Dns(_) if own_name || self.lookups.addresses(name).any(|address| names.contains(address)) => None,
            Name::Dns(_) => Some(format!("{name} does not resolve to an address of {node}{cause}")),
            Name::Ip(_) if reason != Some(Reason::ServiceRange) || control_plane => None,
            Name::Ip(_) if self.reserved.services_overlap_hosts() && answer == Some(&Answer::Allocated(false)) => None,
            Name::Ip(_) => Some(format!("{name} is in the address range of Services{cause}")),
        }
    }

    /// Whether `owner` no longer reports a name that its own CSR pinned. A Node that reports no IP address does not
    /// count, as it may only be waiting for its cloud provider.
    fn has_given_up(&self, owner: &str, name: &Name) -> bool {
        let moved = |known: &super::NodeFacts| {
            !known.addresses.contains(name) && known.addresses.iter().any(|other| matches!(other, Name::Ip(_)))
        };
        self.ledger.entries().get(owner).is_some_and(|entry| entry.origin == Origin::Pinned)
            && self.nodes.get(owner).is_some_and(moved)
    }

    /// Whether `name` is the node's own name or an IP address, its Node reports it, and its entry, if any, lists it.
    fn may_be_its_own(&self, node: &str, name: &Name) -> bool {
        !matches!(name, Name::Dns(text) if text != node)
            && self.nodes.get(node).is_some_and(|known| known.addresses.contains(name))
            && self.ledger.entries().get(node).is_none_or(|entry| entry.addresses.contains(name))
    }

    /// Whether only an administrator can tell that a DNS name is this node's, and not one for the API.
    fn may_be_the_apis(&self, node: &str, name: &Name) -> bool {
        let control_plane = self.nodes.get(node).is_some_and(|known| known.control_plane);
        matches!(name, Name::Dns(text) if !(control_plane && text == node))
            && matches!(self.reserved.reason(name), Some(Reason::ApiServer | Reason::ApiWildcard))
    }
}

#[cfg(test)]
mod tests {
    use config::{Documents, HostFacts};
    use pki::{CertSpec, RequestError, SigningRequest};

    use super::*;
    use crate::serving::NodeFacts;

    const CLUSTER: &str = "{apiVersion: kubeadm.k8s.io/v1beta4, kind: ClusterConfiguration, controlPlaneEndpoint: cp,
        networking: {podSubnet: 10.244.0.0/16}, apiServer: {certSANs: [api.example, 192.0.2.100, '*.wild.example']},
        etcd: {external: {endpoints: ['https://192.0.2.50:2379', 'https://store.example:2379']}}}";

    fn names(list: &str) -> BTreeSet<Name> {
        list.split(',').filter_map(|name| name.parse().ok()).collect()
    }

    fn request(node: &str, list: &str) -> ServingRequest {
        let (requester, all) = (format!("system:node:{node}"), list.split_terminator(','));
        let spec = CertSpec {
            common_name: requester.clone(),
            organizations: vec![NODES_GROUP.into()],
            dns_names: all.clone().filter(|name| name.parse::<std::net::IpAddr>().is_err()).map(Into::into).collect(),
            ip_addresses: all.filter_map(|name| name.parse().ok()).collect(),
            usages: Vec::new(),
        };
        ServingRequest {
            name: "csr".into(),
            uid: "1".into(),
            requester,
            groups: vec![NODES_GROUP.into()],
            usages: vec!["server auth".into(), "digital signature".into()],
            content: Ok(SigningRequest { spec, public_key: Vec::new(), has_other_names: false, wants_ca: false }),
            held_because: None,
        }
    }

    /// The verdict, where the requester has written `claimed` into its own status.
    fn outcome(request: &ServingRequest, claimed: &str, pin_first_request: bool) -> String {
        outcome_with_api_at("192.0.2.1", request, claimed, pin_first_request)
    }

    fn outcome_with_api_at(api: &str, request: &ServingRequest, claimed: &str, pin_first_request: bool) -> String {
        let reported = [
            ("cp", "cp,192.0.2.1"),
            ("old", "old,192.0.2.2,192.0.2.77"),
            ("new", ""),
            ("quiet", "quiet,192.0.2.4"),
            ("told", ""),
            ("alias", ""),
            ("moved", "moved,192.0.2.21"),
            ("dead", "dead,192.0.2.30"),
            ("waiting", "waiting"),
        ];
        let mut nodes = Nodes::default();
        for (name, list) in reported {
            // What a Node has stopped reporting counts for nothing.
            let (control_plane, silent) = (name == "cp", name == "dead");
            let facts = |list| Some(NodeFacts { uid: name.into(), addresses: names(list), control_plane, silent });
            nodes.set(name, facts("192.0.2.3"));
            nodes.set(name, facts(if requesting_node(request) == Some(name) { claimed } else { list }));
        }
        let mut ledger = NodeAddressRegistry::default();
        let entries = [
            ("old", "old,alias,192.0.2.2", Origin::Pinned),
            ("told", "t.wild.example,192.0.2.100,10.96.7.7", Origin::Declared),
            ("moved", "moved,192.0.2.20", Origin::Pinned),
            ("dead", "dead,192.0.2.30", Origin::Pinned),
            ("waiting", "waiting,192.0.2.40", Origin::Pinned),
        ];
        for (name, list, origin) in entries {
            ledger.set(name, Entry { addresses: names(list), origin, node_uid: None }).unwrap();
        }
        let cluster = Documents::parse("test", CLUSTER.as_bytes()).unwrap().cluster(&HostFacts::default()).unwrap();
        let reserved = Reserved::new(&cluster, vec![api.parse().unwrap()], []);
        let mut lookups = Lookups::default();
        for name in questions(request, &ledger, &reserved).into_iter().chain(reserved.etcd_hosts().cloned()) {
            let answer = match name.to_string().as_str() {
                "cloud.example" | "kubernetes-worker" | "a.cluster.local" => Answer::Addresses(names("192.0.2.3")),
                "outside.example" => Answer::Addresses(names("203.0.113.1")),
                "store.example" => Answer::Addresses(names("192.0.2.51")),
                "10.96.0.10" => Answer::Allocated(true),
                "10.96.5.5" => Answer::Allocated(false),
                _ => Answer::Failed("no such host".into()),
            };
            lookups.set(name, answer);
        }
        let facts = Facts { nodes: &nodes, ledger: &ledger, reserved: &reserved, lookups: &lookups, pin_first_request };
        match review(request, &facts) {
            (Verdict::Approve, Some(entry)) => format!("pin: {}", Name::join(&entry.addresses)),
            (Verdict::Approve, None) => "approve".into(),
            (Verdict::Hold(why), _) => format!("hold: {why}"),
            (Verdict::Deny(why), _) => format!("deny: {why}"),
        }
    }

    #[test]
    fn a_node_that_reports_whatever_it_asks_for_gets_only_what_is_its_own() {
        for (node, list, expected) in [
            ("new", "New.,192.0.2.3,2001:db8::3", "pin: new,192.0.2.3,2001:db8::3"),
            ("new", "kubernetes-worker,a.cluster.local,192.0.2.3", "pin"),
            ("new", "192.0.2.77", "hold: the Node old reports 192.0.2.77 too"),
            ("old", "old,alias,192.0.2.2", "approve"),
            ("old", "192.0.2.2", "approve"),
            ("new", "192.0.2.4", "hold: the Node quiet reports 192.0.2.4 too"),
            ("..", "a", "hold: the requester"),
            ("ghost", "ghost", "hold: there is no Node ghost"),
            ("new", "new,192.0.2.2", "deny: 192.0.2.2 belongs to the node old"),
            ("new", "::ffff:192.0.2.2", "deny: 192.0.2.2 belongs to the node old"),
            ("new", "QUIET", "deny: quiet is the name of another node"),
            ("new", "kubernetes", "deny: kubernetes is a name of the API server"),
            ("new", "Kubernetes.Default.", "deny: kubernetes.default is a name of the API server"),
            ("new", "kubernetes.default.svc.cluster.local", "deny"),
            ("new", "webhook.system.svc", "deny: webhook.system.svc is a name in the cluster's DNS"),
            ("new", "api.example", "deny: api.example leads to the API server"),
            ("new", "192.0.2.1", "hold: 192.0.2.1 leads to the API server, and new is not labelled"),
            ("new", "192.0.2.1,192.0.2.2", "deny: 192.0.2.2 belongs to the node old"),
            ("old", "192.0.2.1", "deny: 192.0.2.1 leads to the API server"),
            ("ghost", "192.0.2.1", "deny: 192.0.2.1 leads to the API server"),
            ("told", "192.0.2.100", "hold: 192.0.2.100 leads to the API server, and told is not labelled"),
            ("new", "10.96.0.1", "deny"),
            ("new", "10.96.0.10", "deny: 10.96.0.10 is the address of a Service"),
            ("new", "127.0.0.2", "deny"),
            ("new", "::1", "deny"),
            ("new", "localhost", "deny"),
            ("new", "n.wild.example", "hold: the API server's certificate covers n.wild.example"),
            ("told", "t.wild.example", "approve"),
            ("new", "*.example", "deny: it asks for a wildcard"),
            ("new", "a b", "deny"),
            ("new", "", "deny: it asks for no name"),
            ("new", &"a,".repeat(MOST_NAMES + 1), "deny: it asks for more names"),
            ("cp", "cp,192.0.2.1", "pin: cp,192.0.2.1"),
            ("cp", "cp,10.244.0.5", "pin"),
            ("cp", "api.example", "hold"),
            ("cp", "kubernetes.default", "deny"),
            ("cp", "10.96.0.1", "deny"),
            ("cp", "127.0.0.1", "deny"),
            ("cp", "192.0.2.2", "deny"),
        ] {
            let found = outcome(&request(node, list), list, true);
            assert!(found.starts_with(expected), "{node} asking for {list}: {found}");
        }
    }

    fn check(api: &str, cases: &[(&str, &str, &str)]) {
        for (node, list, expected) in cases {
            let found = outcome_with_api_at(api, &request(node, list), list, true);
            assert!(found.starts_with(expected), "{node} asking for {list}: {found}");
        }
    }

    #[test]
    fn a_pinned_entry_follows_the_addresses_of_its_node() {
        let declared = "hold: 192.0.2.9 is not in the entry that was declared for told; if the request is right, run \
                        'kubewright node addresses told --set 192.0.2.9'";
        let cases = [
            ("old", "old,192.0.2.9", "pin: old,192.0.2.9"),
            ("old", "old,alias,192.0.2.2,203.0.113.9", "pin: alias,old,192.0.2.2,203.0.113.9"),
            ("old", "old,192.0.2.4", "hold: the Node quiet reports 192.0.2.4 too"),
            ("told", "192.0.2.9", declared),
            ("new", "new,192.0.2.20", "pin: new,192.0.2.20"),
            ("new", "new,192.0.2.30", "hold: 192.0.2.30 belongs to the node dead; if that host is gone"),
            ("new", "new,192.0.2.40", "deny: 192.0.2.40 belongs to the node waiting"),
            ("new", "alias,192.0.2.3", "deny: alias is the name of another node"),
            ("new", "10.96.7.7", "deny: 10.96.7.7 belongs to the node told"),
        ];
        check("192.0.2.1", &cases);
        assert!(outcome(&request("old", "192.0.2.9"), "192.0.2.9", false).contains("pinFirstRequest is off"));
    }

    #[test]
    fn a_node_gets_no_name_of_another_host() {
        let cases = [
            ("new", "new,cloud.example,192.0.2.3", "pin"),
            ("old", "old,cloud.example,192.0.2.2,192.0.2.3", "pin"),
            ("new", "new,outside.example,192.0.2.3", "hold: outside.example does not resolve to an address of new"),
            ("old", "old,outside.example,192.0.2.2", "hold: outside.example does not resolve"),
            ("new", "new,unknown,192.0.2.3", "hold: unknown does not resolve to an address of new (no such host)"),
            ("new", "new,192.0.2.50", "hold: 192.0.2.50 leads to an etcd member"),
            ("new", "new,192.0.2.51", "hold: 192.0.2.51 leads to an etcd member"),
            ("new", "store.example,192.0.2.51", "hold: store.example leads to an etcd member"),
            ("cp", "cp,192.0.2.50", "pin"),
        ];
        check("192.0.2.1", &cases);
    }

    #[test]
    fn a_host_may_lie_in_the_range_of_pods_or_services() {
        let apart = [
            ("new", "new,10.244.1.1", "pin"),
            ("new", "new,10.96.5.5", "hold: 10.96.5.5 is in the address range of Services;"),
            ("told", "10.96.7.7", "approve"),
        ];
        check("192.0.2.1", &apart);
        let overlapping = [
            ("new", "new,10.96.5.5", "pin"),
            ("new", "new,10.96.0.10", "deny: 10.96.0.10 is the address of a Service"),
            ("new", "new,10.96.6.6", "hold: 10.96.6.6 is in the address range of Services ("),
            ("new", "new,10.96.5.1", "hold: 10.96.5.1 leads to the API server"),
        ];
        check("10.96.5.1", &overlapping);
    }

    #[test]
    fn only_the_requests_of_nodes_are_looked_at() {
        for (username, group, is_ours) in [
            ("system:node:a", NODES_GROUP, true),
            ("system:node:a", "system:authenticated", false),
            ("system:serviceaccount:minio:operator", "system:serviceaccounts", false),
            ("kubernetes-admin", NODES_GROUP, false),
        ] {
            let spec =
                serde_json::json!({"signerName": render::serving::SIGNER, "username": username, "groups": [group]});
            assert_eq!(of_a_node(&serde_json::json!({"spec": spec})).is_some(), is_ours, "{username} {group}");
        }
    }

    #[test]
    fn both_the_node_and_the_ledger_must_have_a_name() {
        let unreported = outcome(&request("old", "old,192.0.2.2"), "old", true);
        assert_eq!(unreported, "hold: 192.0.2.2 is not among the addresses of the Node old");
        assert!(outcome(&request("new", "new"), "new", false).starts_with("hold: the ledger does not give new to new"));
        assert_eq!(outcome(&request("told", "t.wild.example"), "t.wild.example", false), "approve");
    }

    #[test]
    fn a_request_that_no_kubelet_would_make_is_denied() {
        fn content(request: &mut ServingRequest) -> &mut SigningRequest {
            request.content.as_mut().unwrap()
        }
        type Change = fn(&mut ServingRequest);
        let cases: [(Change, &str); 8] = [
            (|it| it.usages.push("key encipherment".into()), "approve"),
            (|it| it.usages.push("client auth".into()), "deny: its usages"),
            (|it| it.usages.truncate(1), "deny: its usages"),
            (|it| it.content = Err(RequestError::WeakKey(1024)), "deny: its RSA key has 1024 bits"),
            (|it| content(it).spec.common_name = "system:node:cp".into(), "deny: its common name"),
            (|it| content(it).spec.organizations.push("system:masters".into()), "deny: its organization"),
            (|it| content(it).wants_ca = true, "deny: it asks to be a certificate authority"),
            (|it| content(it).has_other_names = true, "deny: it has alternative names"),
        ];
        for (change, expected) in cases {
            let mut request = request("old", "old");
            change(&mut request);
            let found = outcome(&request, "old", true);
            assert!(found.starts_with(expected), "{found}");
        }
    }
}
