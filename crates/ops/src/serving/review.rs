//! The rule by which a kubelet's request for a serving certificate is approved, held or denied.

use std::collections::BTreeSet;

use cluster::serving::{ServingRequest, Verdict};

use super::{
    Name, Nodes, Reserved,
    facts::Reason,
    ledger::{Entry, Ledger, Origin},
    name::is_node_name,
};

const NODES_GROUP: &str = "system:nodes";
/// Several times what a host with many interfaces has, and little enough that no node can fill the ledger.
const MOST_NAMES: usize = 100;
const MOST_BYTES: usize = 2048;

/// What is known of the cluster.
pub struct Facts<'a> {
    /// Every Node.
    pub nodes: &'a Nodes,
    /// Who owns what.
    pub ledger: &'a Ledger,
    /// What no node owns.
    pub reserved: &'a Reserved,
    /// Whether a node's first request may make its entry.
    pub pin_first_request: bool,
}

/// The name of the node that made a request, if a node did.
pub fn requesting_node(request: &ServingRequest) -> Option<&str> {
    let name = request.requester.strip_prefix("system:node:").filter(|name| is_node_name(name));
    name.filter(|_| request.groups.iter().any(|group| group == NODES_GROUP))
}

/// Judges a request. An approval that comes with an entry holds only once that entry is in the ledger.
pub fn review(request: &ServingRequest, facts: &Facts) -> (Verdict, Option<Entry>) {
    match shape(request).map_err(Verdict::Deny).and_then(|(node, names)| facts.judge(node, names)) {
        Ok(pin) => (Verdict::Approve, pin),
        Err(refusal) => (refusal, None),
    }
}

/// The requesting node and the names that it asks for, if this is a request that a kubelet would make.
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
        if let Some(entry) = entry {
            let unowned = names.difference(&entry.addresses).next();
            return unowned.map_or(Ok(None), |name| ask(format!("{name} is not in the ledger's entry for {node}")));
        }
        if !self.pin_first_request {
            return ask(format!("the ledger has no entry for {node}, and pinFirstRequest is off"));
        }
        // A node that has an entry has had its say: what it adds to its status later must not block others.
        let is_rival = |other: &&str| *other != node && !self.ledger.entries().contains_key(*other);
        if let Some((other, name)) =
            names.iter().find_map(|name| Some((self.nodes.reporting(name).find(is_rival)?, name)))
        {
            return ask(format!("the Node {other} reports {name} too"));
        }
        let entry = Entry { addresses: names, origin: Origin::Pinned, node_uid: Some(known.uid.clone()) };
        if !self.ledger.has_room(node, &entry) {
            return Err(Verdict::Hold(format!("the ledger is too full for an entry for {node}")));
        }
        Ok(Some(entry))
    }

    fn objection(&self, node: &str, control_plane: bool, name: &Name) -> Option<Verdict> {
        let deny = |why| Some(Verdict::Deny(why));
        if let Some(owner) = self.ledger.owner(name).filter(|owner| *owner != node) {
            return deny(format!("{name} belongs to the node {owner}"));
        }
        let own_name = matches!(name, Name::Dns(text) if text == node);
        // Owning it still counts, or a node could unseat another by joining under one of its names.
        let owned = self.ledger.owner(name).is_some();
        if matches!(name, Name::Dns(text) if self.nodes.get(text).is_some()) && !own_name && !owned {
            return deny(format!("{name} is the name of another node"));
        }
        match self.reserved.reason(name)? {
            _ if control_plane && own_name => None,
            Reason::NoHost(what) => deny(format!("{name} is {what}")),
            // That it is this control plane's own is for its Node and the ledger to show.
            _ if control_plane => None,
            Reason::InRange(whose) => deny(format!("{name} is in the address range of {whose}")),
            // A control plane that is joining runs its kubelet and its API server before its Node is labelled.
            Reason::ApiServer if self.may_be_its_own(node, name) => Some(Verdict::Hold(format!(
                "{name} leads to the API server, and {node} is not labelled a control plane"
            ))),
            Reason::ApiServer => deny(format!("{name} leads to the API server")),
            Reason::ApiWildcard => None,
        }
    }

    /// Whether `name` is a node's own name or an address, and neither its Node nor the ledger says that it is not its own.
    fn may_be_its_own(&self, node: &str, name: &Name) -> bool {
        !matches!(name, Name::Dns(text) if text != node)
            && self.nodes.get(node).is_some_and(|known| known.addresses.contains(name))
            && self.ledger.entries().get(node).is_none_or(|entry| entry.addresses.contains(name))
    }

    /// Whether only an administrator can tell that a DNS name is this node's, and not one for the API.
    fn may_be_the_apis(&self, node: &str, name: &Name) -> bool {
        let control_plane = self.nodes.get(node).is_some_and(|known| known.control_plane);
        matches!(name, Name::Dns(text) if !(control_plane && text == node)) && self.reserved.reason(name).is_some()
    }
}

#[cfg(test)]
mod tests {
    use config::{Documents, HostFacts};
    use pki::{CertSpec, RequestError, SigningRequest};

    use super::*;
    use crate::serving::NodeFacts;

    const CLUSTER: &str = "{apiVersion: kubeadm.k8s.io/v1beta4, kind: ClusterConfiguration, controlPlaneEndpoint: cp,
        networking: {podSubnet: 10.244.0.0/16}, apiServer: {certSANs: [api.example, 192.0.2.100, '*.wild.example']}}";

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
        let reported = [
            ("cp", "cp,192.0.2.1"),
            ("old", "old,192.0.2.2,192.0.2.77"),
            ("new", ""),
            ("quiet", "quiet,192.0.2.4"),
            ("told", ""),
            ("alias", ""),
        ];
        let mut nodes = Nodes::default();
        for (name, list) in reported {
            // What a Node has stopped reporting counts for nothing.
            nodes.set(name, Some(NodeFacts { uid: name.into(), addresses: names("192.0.2.3"), control_plane: false }));
            let addresses = names(if requesting_node(request) == Some(name) { claimed } else { list });
            nodes.set(name, Some(NodeFacts { uid: name.into(), addresses, control_plane: name == "cp" }));
        }
        let mut ledger = Ledger::default();
        let entries =
            [("old", "old,alias,192.0.2.2", Origin::Pinned), ("told", "t.wild.example,192.0.2.100", Origin::Declared)];
        for (name, list, origin) in entries {
            ledger.set(name, Entry { addresses: names(list), origin, node_uid: None }).unwrap();
        }
        let cluster = Documents::parse("test", CLUSTER.as_bytes()).unwrap().cluster(&HostFacts::default()).unwrap();
        let reserved = Reserved::new(&cluster, ["192.0.2.1".to_owned()]);
        let facts = Facts { nodes: &nodes, ledger: &ledger, reserved: &reserved, pin_first_request };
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
            ("new", "kubernetes-worker,a.cluster.local", "pin"),
            ("new", "192.0.2.77", "pin"),
            ("old", "old,alias,192.0.2.2", "approve"),
            ("old", "192.0.2.2", "approve"),
            (
                "old",
                "old,192.0.2.9",
                "hold: 192.0.2.9 is not in the ledger's entry for old; if the request is right, run 'kubewright node addresses old --set old,192.0.2.9'",
            ),
            ("new", "192.0.2.4", "hold: the Node quiet reports 192.0.2.4 too"),
            ("..", "a", "deny: the requester"),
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
            ("new", "10.96.0.10", "deny: 10.96.0.10 is in the address range of Services"),
            ("new", "10.244.1.1", "deny: 10.244.1.1 is in the address range of pods"),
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

    #[test]
    fn both_the_node_and_the_ledger_must_have_a_name() {
        let unreported = outcome(&request("old", "old,192.0.2.2"), "old", true);
        assert_eq!(unreported, "hold: 192.0.2.2 is not among the addresses of the Node old");
        assert!(outcome(&request("new", "new"), "new", false).starts_with("hold: the ledger has no entry for new"));
        assert_eq!(outcome(&request("told", "t.wild.example"), "t.wild.example", false), "approve");
    }

    #[test]
    fn a_request_that_no_kubelet_would_make_is_denied() {
        fn content(request: &mut ServingRequest) -> &mut SigningRequest {
            request.content.as_mut().unwrap()
        }
        type Change = fn(&mut ServingRequest);
        let cases: [(Change, &str); 10] = [
            (|it| it.usages.push("key encipherment".into()), "approve"),
            (|it| it.usages.push("client auth".into()), "deny: its usages"),
            (|it| it.usages.truncate(1), "deny: its usages"),
            (|it| it.groups.clear(), "deny: the requester"),
            (|it| it.requester = "system:bootstrap:abcdef".into(), "deny: the requester"),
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
