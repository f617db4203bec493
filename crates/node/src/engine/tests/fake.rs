//! A node in memory: its disk, clock, kubelet, etcd member and Lease. Each effect is a step at which a fault can strike.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use config::{Version, yaml};
use jiff::Timestamp;
use render::pods::Component;
use serde_json::{Value, json};

use crate::{
    Failure, Report, Result,
    engine::{Credential, CredentialChange, Env, File, Files, Instance, Service},
    manifest::{STAND_IN, without_stand_in_mark},
    pki::{Renewable, SanChange},
    pods,
};

/// No service starts with a document that has this word.
pub const BROKEN: &str = "broken";
/// The client URL of the other etcd members. As on a first control plane, the manifest does not have it.
const PEER: &str = "peer";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The command ends, and the services go on.
    Kill,
    /// Everything ends, and the disk loses what was not synced.
    PowerCut,
    /// One call fails.
    Error,
    /// Writes fail until space is freed in their directory.
    DiskFull,
    /// Another node takes the Lease.
    LeaseLost,
    /// Another etcd member goes down.
    PeerDown,
}

#[derive(Clone, Default)]
pub struct Fake(pub RefCell<World>);

#[derive(Clone, Default)]
pub struct World {
    pub disk: BTreeMap<String, File>,
    pub running: BTreeMap<Service, Run>,
    /// By the number of the step at which each strikes.
    pub faults: BTreeMap<usize, Fault>,
    pub steps: usize,
    /// Whether etcd has other members.
    pub has_peers: bool,
    /// The SAN that the API server's certificate should have.
    pub san: String,
    /// The safety rules that the engine has broken.
    pub violations: Vec<String>,
    pub is_killed: bool,
    pub is_lease_lost: bool,
    pub is_peer_down: bool,
    seconds: i64,
    /// What each path had before a change that is visible, but not yet synced.
    unsynced: BTreeMap<String, Option<File>>,
    /// While the disk is full, the directories in which space was freed.
    freed: Option<BTreeSet<String>>,
    etcd_data: Option<Version>,
}

/// A service that is ready.
#[derive(Clone)]
pub struct Run {
    pub instance: Instance,
    pub document: Value,
}

impl Fake {
    /// Writes a file as an operator would.
    pub fn put(&self, path: &str, content: impl AsRef<[u8]>) {
        self.write(path, content.as_ref(), 0o600).unwrap();
    }

    pub fn text(&self, path: &str) -> Option<String> {
        self.0.borrow().text(path)
    }

    pub fn document(&self, service: Service) -> Value {
        self.0.borrow().document(service)
    }

    /// Lets time pass between two commands: faults end, and the kubelet runs what is on disk.
    pub fn settle(&self) {
        let mut world = self.0.borrow_mut();
        (world.is_killed, world.freed, world.is_lease_lost, world.is_peer_down) = Default::default();
        for service in Service::ALL {
            let is_current = |run: &Run| service == Service::Kubelet || run.document == world.document(service);
            if !world.running.get(&service).is_some_and(is_current) {
                world.launch(service).ok();
            }
        }
    }

    fn step(&self) -> Result {
        self.0.borrow_mut().step()
    }

    fn replace(&self, path: &str, file: Option<File>) -> Result {
        let mut world = self.0.borrow_mut();
        let old = world.set(path, file);
        world.unsynced.entry(path.to_owned()).or_insert(old);
        world.step()?;
        world.unsynced.clear();
        Ok(())
    }
}

impl World {
    fn step(&mut self) -> Result {
        if self.is_killed {
            return Err(Failure::new("killed"));
        }
        self.steps += 1;
        match self.faults.remove(&self.steps) {
            Some(Fault::Error) => return Err(Failure::new("injected error")),
            Some(Fault::Kill) => self.is_killed = true,
            Some(Fault::PowerCut) => {
                std::mem::take(&mut self.unsynced).into_iter().for_each(|(path, old)| drop(self.set(&path, old)));
                self.running.clear();
                self.is_killed = true;
            }
            Some(Fault::DiskFull) => self.freed = Some(BTreeSet::new()),
            Some(Fault::LeaseLost) => self.is_lease_lost = true,
            Some(Fault::PeerDown) => self.is_peer_down = self.has_peers,
            None => {}
        }
        if self.is_killed { Err(Failure::new("killed")) } else { Ok(()) }
    }

    fn tick(&mut self) -> Timestamp {
        self.seconds += 1;
        Timestamp::from_second(self.seconds).unwrap()
    }

    fn set(&mut self, path: &str, file: Option<File>) -> Option<File> {
        match file {
            Some(file) => self.disk.insert(path.to_owned(), file),
            None => self.disk.remove(path),
        }
    }

    fn text(&self, path: &str) -> Option<String> {
        self.disk.get(path).map(|file| String::from_utf8(file.content.clone()).unwrap())
    }

    fn document(&self, service: Service) -> Value {
        let parsed = self.disk.get(&service.path()).and_then(|file| yaml::from_slice(&file.content).ok());
        without_stand_in_mark(parsed.unwrap_or_default())
    }

    /// A key and its certificate begin with the same serial number.
    pub fn keys_match(&self, service: Service) -> bool {
        let serial = |path: &String| Some(self.text(path)?.split(' ').next()?.to_owned());
        service.credentials().all(|leaf| BTreeSet::from_iter(files_of(leaf).iter().map(serial)).len() == 1)
    }

    fn launch(&mut self, service: Service) -> Result {
        let document = self.document(service);
        self.running.remove(&service);
        let lacks_etcd = service == Service::API_SERVER && !self.running.contains_key(&Service::ETCD);
        if document.is_null() || document.to_string().contains(BROKEN) || !self.keys_match(service) || lacks_etcd {
            return Err(Failure::new(format!("{service} is not ready")));
        }
        if service == Service::ETCD {
            let version = pods::tagged_version(pods::image(&document));
            if version.as_ref().map(Version::series) < self.etcd_data.as_ref().map(Version::series) {
                self.violations.push("etcd was started on the data of a later minor version".into());
            }
            self.etcd_data = self.etcd_data.take().max(version);
        }
        let started = self.tick();
        self.running.insert(service, Run { instance: Instance { id: started.to_string(), started }, document });
        Ok(())
    }

    fn quorum_needs_this_member(&self) -> bool {
        self.is_peer_down && self.running.contains_key(&Service::ETCD)
    }
}

pub fn files_of(leaf: Renewable) -> Vec<String> {
    let endings: &[_] = if leaf.entry().is_some() { &[".key", ".crt"] } else { &[""] };
    endings.iter().map(|ending| format!("/etc/kubernetes/pki/{}{ending}", leaf.name())).collect()
}

fn directory(path: &str) -> String {
    Path::new(path).parent().unwrap().display().to_string()
}

impl Files for Fake {
    fn read(&self, path: &str) -> Result<Option<File>> {
        Ok(self.0.borrow().disk.get(path).cloned())
    }

    fn write(&self, path: &str, content: &[u8], mode: u32) -> Result {
        let old = self.read(path)?;
        if old.as_ref().is_some_and(|old| old.content == content) {
            return Ok(());
        }
        self.step()?;
        if self.0.borrow().freed.as_ref().is_some_and(|freed| !freed.contains(&directory(path))) {
            return Err(Failure::new("No space left on device"));
        }
        let changed = self.0.borrow_mut().tick();
        self.replace(path, Some(File { content: content.to_vec(), mode: old.map_or(mode, |old| old.mode), changed }))
    }

    fn reserve(&self, path: &str) -> Result {
        self.write(path, b"reserve", 0o600)
    }

    fn remove(&self, path: &str) -> Result {
        if self.read(path)?.is_none() {
            return Ok(());
        }
        self.step()?;
        self.0.borrow_mut().freed.iter_mut().for_each(|freed| _ = freed.insert(directory(path)));
        self.replace(path, None)
    }
}

impl Report for Fake {
    fn say(&self, _: &str) {}

    fn warn(&self, _: &str) {}
}

impl Env for Fake {
    fn files(&self) -> &dyn Files {
        self
    }

    fn report(&self) -> &dyn Report {
        self
    }

    fn now(&self) -> Timestamp {
        self.0.borrow_mut().tick()
    }

    fn self_hosted(&self, _: Component) -> Result<Option<Value>> {
        Ok(None)
    }

    fn credential(&self, leaf: Renewable) -> Result<Option<Credential>> {
        let Some(text) = self.text(files_of(leaf).last().unwrap()) else { return Ok(None) };
        let (rest, san) = (text.split_once(' ').unwrap().1, self.0.borrow().san.clone());
        let change = SanChange { added: vec![san.clone()], removed: vec![rest.to_owned()] };
        let sans = Ok((leaf.name() == "apiserver" && rest != san).then_some(change));
        Ok(Some(Credential { external: false, sans, server: leaf.entry().is_none().then(|| rest.to_owned()) }))
    }

    fn files_of(&self, leaf: Renewable) -> Vec<String> {
        files_of(leaf)
    }

    fn change(&self, change: &CredentialChange) -> Result {
        let (paths, new_serial) = (files_of(change.leaf()), self.now());
        for path in &paths {
            let old = self.text(path).unwrap();
            let (serial, rest) = old.split_once(' ').unwrap();
            let new = match change {
                CredentialChange::Renew(_) => format!("{new_serial} {rest}"),
                _ if paths.last() != Some(path) => continue,
                CredentialChange::Sans(_, sans) => format!("{serial} {}", sans.added[0]),
                CredentialChange::Server(_, url) => format!("{serial} {url}"),
            };
            self.write(path, new.as_bytes(), 0o600)?;
        }
        Ok(())
    }

    fn announce(&self, _: Service) {}

    async fn instance(&self, service: Service) -> Option<Instance> {
        self.0.borrow().running.get(&service).map(|run| run.instance.clone())
    }

    async fn stop(&self, component: Component) -> Result {
        let service = Service::Pod(component);
        {
            let mut world = self.0.borrow_mut();
            if world.is_lease_lost && !world.is_killed {
                world.violations.push(format!("{service} was stopped without the Lease"));
            } else if service == Service::ETCD && world.quorum_needs_this_member() && !world.is_killed {
                world.violations.push("etcd lost its quorum".into());
            }
        }
        let mut stand_in = self.document(service);
        json_patch::merge(&mut stand_in, &json!({"metadata": {"annotations": {STAND_IN: self.now()}}}));
        self.write(&service.path(), stand_in.to_string().as_bytes(), 0o600)?;
        self.0.borrow_mut().running.remove(&service);
        self.step()
    }

    async fn start(&self, service: Service, write: &dyn Fn() -> Result) -> Result {
        write()?;
        self.step()?;
        self.0.borrow_mut().launch(service)?;
        self.step()
    }

    async fn revive(&self, service: Service) -> Result {
        self.step()?;
        let mut world = self.0.borrow_mut();
        let is_ready = world.running.get(&service).is_some_and(|run| run.document == world.document(service));
        if is_ready && service != Service::Kubelet { Ok(()) } else { world.launch(service) }
    }

    async fn confirm_lease(&self) -> Result {
        let asked = self.step();
        self.0.borrow_mut().is_lease_lost = false;
        asked
    }

    async fn check_etcd_may_stop(&self) -> Result {
        self.confirm_lease().await?;
        if self.0.borrow().quorum_needs_this_member() { Err(Failure::new("a member is down")) } else { Ok(()) }
    }

    async fn etcd_members(&self) -> Vec<String> {
        let world = self.0.borrow();
        let members = ["own"].into_iter().chain(world.has_peers.then_some(PEER));
        members.filter(|_| world.running.contains_key(&Service::ETCD)).map(str::to_owned).collect()
    }

    async fn etcd_cluster_version(&self, members: &BTreeSet<String>) -> Option<Version> {
        let world = self.0.borrow();
        world.etcd_data.clone().filter(|_| members.contains(PEER) || world.running.contains_key(&Service::ETCD))
    }
}
