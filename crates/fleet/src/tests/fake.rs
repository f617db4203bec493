//! Hosts and a cluster in memory. They fail the test on any request that would harm a real cluster.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    path::Path,
};

use base64::prelude::*;
use config::{Documents, FleetHost, HostFacts, Kind, Version};
use futures::future::LocalBoxFuture;
use node::{Failure, Result};
use serde_json::{Value, json};
use workflow::Setup;

use crate::{
    Console,
    hosts::{Session, Transport},
    programs::Arch,
    protocol::*,
};

#[derive(Default)]
pub struct World(pub RefCell<State>);

#[derive(Default)]
pub struct State {
    pub hosts: BTreeMap<String, Machine>,
    pub cluster: Option<ClusterState>,
    /// Other names of hosts.
    pub aliases: BTreeMap<String, String>,
    /// The start of the change that fails, such as `kubelet w-2`.
    pub fails: Option<&'static str>,
    /// How many more calls get through before every connection is lost. The last takes effect, and is not answered.
    pub calls_left: Option<usize>,
    pub calls: usize,
    /// The size of all requests and replies.
    pub bytes: usize,
    pub said: Vec<String>,
    pub most_cordoned: usize,
    changes: Vec<String>,
    stored: String,
}

#[derive(Default)]
pub struct Machine {
    pub state: HostState,
    pub is_off: bool,
    files: BTreeMap<String, String>,
    configured_with: String,
    has_next_kubelet: bool,
}

pub struct Link<'a>(&'a World, String);

impl World {
    /// What has been changed since the last call, in order.
    pub fn changes(&self) -> Vec<String> {
        std::mem::take(&mut self.0.borrow_mut().changes)
    }

    pub fn reconnect(&self) {
        self.0.borrow_mut().calls_left.take_if(|left| *left == 0);
    }

    pub fn edit<T>(&self, host: &str, change: impl FnOnce(&mut Machine, &mut ClusterState) -> T) -> T {
        let state = &mut *self.0.borrow_mut();
        change(state.hosts.get_mut(host).unwrap(), state.cluster.as_mut().unwrap())
    }
}

impl<'a> Transport for &'a World {
    type Session = Link<'a>;

    async fn connect(&self, host: &FleetHost) -> Result<Link<'a>> {
        let state = &mut *self.0.borrow_mut();
        let name = state.aliases.get(&host.address).unwrap_or(&host.address).clone();
        let addresses = vec![Ipv4Addr::from_bits(0x0a00_0001 + state.hosts.len() as u32).into()];
        let bare =
            HostState { name: name.clone(), default_addresses: addresses.clone(), addresses, ..HostState::default() };
        let bare = Machine { state: HostState { needs: vec![Need::Kubewright], ..bare }, ..Machine::default() };
        match state.hosts.entry(name.clone()).or_insert(bare).is_off {
            true => Err(Failure::new("no route to host")),
            false => Ok(Link(self, name)),
        }
    }
}

impl Session for Link<'_> {
    fn identity(&self) -> &str {
        &self.1
    }

    fn arch(&self) -> Arch {
        if self.1.ends_with('2') { Arch::Arm64 } else { Arch::Amd64 }
    }

    async fn call(&self, request: Request, payload: Option<&Path>, _: &dyn Fn(Reply)) -> Result<Value> {
        tokio::task::yield_now().await;
        assert!(payload.is_none_or(|path| path.ends_with(format!("{}/bin/kubelet", self.arch()))));
        let (state, lost) = (&mut *self.0.0.borrow_mut(), || Err(Failure::new("the connection was lost")));
        if state.calls_left == Some(0) {
            return lost();
        }
        state.calls_left = state.calls_left.map(|left| left - 1);
        state.bytes += serde_json::to_string(&request).unwrap().len();
        let answer = state.answer(&self.1, request)?;
        (state.calls, state.bytes) = (state.calls + 1, state.bytes + answer.to_string().len());
        if state.calls_left == Some(0) { lost() } else { Ok(answer) }
    }
}

impl State {
    fn answer(&mut self, name: &str, request: Request) -> Result<Value> {
        let change = match &request {
            Request::Prepare { .. } => format!("prepare {name}"),
            Request::SetUp { command, .. } => format!("{} {name}", json!(command).as_str().unwrap()),
            Request::Configure { .. } => format!("configure {name}"),
            Request::Upgrade { version, part, .. } => format!("upgrade {name} {version} {part:?}"),
            Request::SwitchKubelet { version, .. } => format!("kubelet {name} {version}"),
            Request::Drain { node, .. } => format!("drain {node}"),
            Request::Reset { .. } => format!("reset {name}"),
            Request::RemoveNode { node, .. } => format!("remove {node}"),
            Request::PullImages { .. } => format!("pull {name}"),
            Request::Mark(_) => "mark".to_owned(),
            _ => String::new(),
        };
        if self.fails.is_some_and(|start| change.starts_with(start)) {
            return Err(Failure::new("it was made to fail"));
        }
        self.changes.extend(Some(change).filter(|change| !change.is_empty()));
        if let Request::SetUp { command: Setup::Init, documents } = &request {
            assert!(self.cluster.is_none(), "a second cluster");
            let documents = Documents::parse("sent", documents.as_bytes())?;
            let configuration = documents.init(&facts(name))?.cluster;
            let (upgrading, nodes, etcd, manifests) = Default::default();
            let (declared, changes) = (Some(BTreeMap::new()), Ok(Vec::new()));
            self.cluster = Some(ClusterState {
                configuration,
                upgrading,
                nodes,
                etcd,
                declared,
                changes,
                manifests,
                has_credentials: true,
            });
            self.stored = json!(documents.get(Kind::Cluster, "apiServer")).to_string();
        }
        let is_off = |name: &str| self.hosts.get(name).is_none_or(|host| host.is_off);
        self.cluster.iter_mut().flat_map(|it| &mut it.etcd).for_each(|member| member.answers = !is_off(&member.name));
        let host = self.hosts.get_mut(name).unwrap();
        match request {
            Request::Inspect { files, .. } => {
                host.state.changed_files =
                    files.iter().filter(|it| host.files.get(it.0) != Some(it.1)).map(|it| it.0.clone()).collect();
                let is_behind =
                    host.state.node.as_ref().is_some_and(|it| it.control_plane) && host.configured_with != self.stored;
                host.state
                    .node
                    .iter_mut()
                    .for_each(|node| node.pending = Vec::from_iter(is_behind.then(|| "restart".into())));
                Ok(json!(host.state))
            }
            Request::Prepare { files, kubelet, .. } => {
                host.write(&files);
                (host.state.needs, host.state.kubelet) = (Vec::new(), kubelet.or(host.state.kubelet.take()));
                Ok(Value::Null)
            }
            Request::Upload { .. } => Ok(json!(std::mem::replace(&mut host.has_next_kubelet, true))),
            Request::Lock { .. } | Request::PullImages { .. } | Request::AwaitProxy | Request::TouchEndpoints => {
                Ok(Value::Null)
            }
            Request::Rotate(_) => Ok(json!(workflow::rotate::Progress::default())),
            Request::Doctor => {
                Ok(json!({"findings": [{"severity": "failure", "cause": "its disk is full", "fix": "df"}]}))
            }
            other => self.on_cluster(name, other),
        }
    }

    fn on_cluster(&mut self, name: &str, request: Request) -> Result<Value> {
        let (cluster, stored) = (self.cluster.as_mut().unwrap(), &mut self.stored);
        let all_at = |hosts: &BTreeMap<String, Machine>, version: &Version| {
            hosts.values().filter_map(|host| host.state.node.as_ref()?.version.as_ref()).all(|own| own == version)
        };
        let server = |documents: &str| {
            json!(Documents::parse("", documents.as_bytes()).unwrap().get(Kind::Cluster, "apiServer")).to_string()
        };
        match &request {
            Request::Upgrade { version, part: UpgradePart::Last, .. } | Request::SwitchKubelet { version, .. } => {
                assert!(all_at(&self.hosts, version), "an API server is older than {version}");
            }
            Request::Configure { .. } => assert!(all_at(&self.hosts, &cluster.configuration.kubernetes_version)),
            _ => {}
        }
        let host = self.hosts.get_mut(name).unwrap();
        match request {
            Request::Survey { documents, .. } => {
                let changes =
                    documents.filter(|text| server(text) != *stored).map(|_| "apiServer has changed".to_owned());
                return Ok(json!(ClusterState { changes: Ok(Vec::from_iter(changes)), ..cluster.clone() }));
            }
            Request::CreateCredentials { control_plane } => {
                cluster.has_credentials = true;
                let (token, certificate_key) =
                    ("abcdef.0123456789abcdef".into(), control_plane.then(|| "ab".repeat(32)));
                let ca_pins = vec![format!("sha256:{}", "0".repeat(64))];
                return Ok(json!(Credentials { endpoint: "api:6443".into(), token, ca_pins, certificate_key }));
            }
            Request::AwaitReady { .. } => return Ok(json!({})),
            Request::SetUp { command, documents } => {
                let (documents, version) =
                    (Documents::parse("sent", documents.as_bytes())?, &cluster.configuration.kubernetes_version);
                let control_plane = command == Setup::Init || documents.join(&facts(name))?.control_plane.is_some();
                assert!(
                    cluster.has_credentials
                        && host.state.needs.is_empty()
                        && host.state.kubelet.as_ref() == Some(version)
                );
                let (version, cluster_uid) = (control_plane.then(|| version.clone()), Some("ours".into()));
                host.state.node = Some(Membership { control_plane, version, cluster_uid, ..Membership::default() });
                host.configured_with.clone_from(stored);
                let (kubelet, addresses) =
                    (host.state.kubelet.clone(), BTreeSet::from([host.state.addresses[0].into()]));
                cluster.nodes.insert(
                    name.into(),
                    NodeState { control_plane, ready: true, kubelet, addresses, ..NodeState::default() },
                );
                cluster.etcd.extend(control_plane.then(|| EtcdMember {
                    name: name.into(),
                    learner: false,
                    answers: true,
                }));
            }
            Request::Configure { files, documents, .. } => {
                host.write(&files);
                documents.into_iter().for_each(|text| *stored = server(&text));
                host.configured_with.clone_from(stored);
            }
            Request::Upgrade { version, part, .. } => {
                let own = host.state.node.as_mut().unwrap().version.replace(version.clone()).unwrap();
                assert!(own <= version && version.minor() <= own.minor() + 1, "from {own} to {version}");
                assert!(part == UpgradePart::First || cluster.configuration.kubernetes_version == version);
                (cluster.configuration.kubernetes_version, cluster.upgrading) = (version, part != UpgradePart::Last);
            }
            Request::SwitchKubelet { version, .. } => {
                let node = cluster.nodes.get_mut(name).unwrap();
                assert!(node.cordoned && std::mem::take(&mut host.has_next_kubelet));
                (host.state.kubelet, node.kubelet) = (Some(version.clone()), Some(version));
            }
            Request::Drain { node, .. } => {
                let node = cluster.nodes.get_mut(&node).unwrap();
                (node.cordoned_by_us, node.cordoned) = (node.cordoned_by_us || !node.cordoned, true);
                let cordoned = Vec::from_iter(cluster.nodes.values().filter(|node| node.cordoned_by_us));
                assert!(cordoned.len() <= 1 || cordoned.iter().all(|node| !node.control_plane));
                self.most_cordoned = self.most_cordoned.max(cordoned.len());
            }
            Request::Uncordon { node } => {
                let node = cluster.nodes.get_mut(&node).unwrap();
                node.cordoned &= !std::mem::take(&mut node.cordoned_by_us);
            }
            Request::Mark(all) => all.iter().for_each(|(name, wanted)| {
                let marks = &mut cluster.nodes.get_mut(name).unwrap().marks;
                *marks = marks.with(wanted);
            }),
            Request::Declare(entries) => cluster.declared.as_mut().unwrap().extend(entries),
            Request::DeleteCredentials => cluster.has_credentials = false,
            Request::Reset { .. } => host.state.node = None,
            Request::RemoveNode { node, .. } => {
                cluster.nodes.remove(&node);
                cluster.etcd.retain(|member| member.name != node);
            }
            _ => panic!("the fake has no such request"),
        }
        Ok(Value::Null)
    }
}

impl Machine {
    fn write(&mut self, files: &[File]) {
        let digest = |file: &File| pki::sha256_hex(BASE64_STANDARD.decode(&file.base64).unwrap());
        self.files.extend(files.iter().map(|file| (file.path.clone(), digest(file))));
    }
}

fn facts(name: &str) -> HostFacts {
    HostFacts { hostname: name.to_owned(), ..HostFacts::default() }.with_any_address()
}

impl Console for World {
    fn say(&self, line: &str) {
        self.0.borrow_mut().said.push(line.to_owned());
    }

    fn warn(&self, line: &str) {
        self.say(line);
    }

    fn progress(&self, _: &str, _: Option<&str>) {}

    fn confirm(&self, _: &str) -> LocalBoxFuture<'_, bool> {
        Box::pin(async { false })
    }
}
