//! Whole rotations on control planes whose disks are in memory.

use std::{cell::RefCell, collections::BTreeMap, time::Duration};

use config::{ClusterConfiguration, Documents, Encryption, EncryptionAlgorithm, HostFacts};
use jiff::Timestamp;
use node::{
    Result,
    engine::{File, Files},
};
use pki::{CertSpec, Certificate, KeyAlgorithm, PrivateKey, Validity};
use render::{certificates, encryption::reads_new_writes};
use serde_json::{Value, json};

use super::{
    Key, Member, REPORT, Rotation, Stage,
    files::Changes,
    keys::{KeySet, paths_of},
};

#[derive(Clone, Default, PartialEq)]
struct Disk(RefCell<BTreeMap<String, Vec<u8>>>);

impl Files for Disk {
    fn read(&self, path: &str) -> Result<Option<File>> {
        let file = |content: &Vec<u8>| File { content: content.clone(), mode: 0o600, changed: Timestamp::MIN };
        Ok(self.0.borrow().get(path).map(file))
    }

    fn write(&self, path: &str, content: &[u8], _: u32) -> Result {
        self.0.borrow_mut().insert(path.to_owned(), content.to_vec());
        Ok(())
    }

    fn reserve(&self, _: &str) -> Result {
        Ok(())
    }

    fn remove(&self, path: &str) -> Result {
        self.0.borrow_mut().remove(path);
        Ok(())
    }
}

struct World {
    cluster: ClusterConfiguration,
    keys: [KeySet; 2],
    rotation: Rotation,
    disks: [Disk; 2],
}

impl World {
    /// Two control planes at the start of round 1.
    fn new() -> Self {
        let mut cluster = Documents::default().cluster(&HostFacts::default()).unwrap();
        cluster.encryption_algorithm = EncryptionAlgorithm::EcdsaP256;
        let (now, encryption) = (Timestamp::now(), Encryption { enabled: true, resources: Vec::new() });
        let mut rotation = Rotation::default().begin(Key::ALL.into(), now);
        let keys = [(); 2].map(|()| KeySet::generate(&cluster, &rotation.keys, &encryption, None, now).unwrap());
        let (disk, old) = (Disk::default(), &keys[0]);
        let write = |path: String, text: &str| disk.write(&path, text.as_bytes(), 0).unwrap();
        for (key, (public, private)) in Key::ALL.into_iter().filter_map(|key| Some((key, paths_of(&cluster, key)?))) {
            write(public, &old.public[&key]);
            write(private, &old.private[&key]);
            for leaf in certificates::ALL.into_iter().filter(|it| it.issuer.is_some() && it.issuer == key.authority()) {
                let spec = CertSpec { common_name: leaf.name.into(), ..Default::default() };
                let (own, validity) =
                    (PrivateKey::generate(KeyAlgorithm::EcdsaP256).unwrap(), Validity::starting(now, Duration::ZERO));
                write(
                    leaf.cert_path(&cluster),
                    &old.authority(key).unwrap().issue(&spec, &own, validity.unwrap()).unwrap().to_pem(),
                );
                write(leaf.key_path(&cluster), &own.to_pem());
            }
        }
        write(render::encryption::path(&cluster), &old.encryption.to_yaml().unwrap());
        rotation = rotation.advanced();
        rotation.distribute(&keys).unwrap();
        Self { cluster, keys, rotation, disks: [disk.clone(), disk] }
    }

    /// Has one control plane take the stage, and checks that each still accepts what the other signs and encrypts.
    fn take(&self, node: usize) {
        let changes = || {
            Changes::new(&self.disks[node], &self.rotation).of_control_plane(
                &self.cluster,
                &self.keys,
                Timestamp::now(),
            )
        };
        changes()
            .unwrap()
            .files
            .iter()
            .for_each(|file| self.disks[node].write(&file.path, file.content.as_bytes(), 0).unwrap());
        assert!(changes().unwrap().files.is_empty());
        for (own, other) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            for (leaf, ca) in certificates::ALL.into_iter().filter_map(|it| Some((it, it.issuer?))) {
                let certificate = Certificate::from_pem(self.read(own, leaf.cert_path(&self.cluster))).unwrap();
                assert!(
                    certificate
                        .matches_key(&PrivateKey::from_pem(self.read(own, leaf.key_path(&self.cluster))).unwrap())
                );
                let trusted = Certificate::chain_from_pem(self.read(other, ca.cert_path(&self.cluster))).unwrap();
                assert!(certificate.verify_chain(&[], &trusted).is_ok(), "{} in {}", leaf.name, self.rotation);
            }
            let (public, private) = paths_of(&self.cluster, Key::ServiceAccount).unwrap();
            assert!(
                PrivateKey::from_pem(self.read(own, private))
                    .unwrap()
                    .is_published_in(self.read(other, public))
                    .unwrap()
            );
            let [writer, reader] = [own, other].map(|node| self.read(node, render::encryption::path(&self.cluster)));
            assert!(reads_new_writes(&reader, &writer), "{}", self.rotation);
        }
    }

    fn read(&self, node: usize, path: String) -> Vec<u8> {
        self.disks[node].read(&path).unwrap().unwrap().content
    }

    fn assert_has_only(&self, keys: &KeySet) {
        for node in 0..2 {
            for (key, (public, private)) in
                Key::ALL.into_iter().filter_map(|key| Some((key, paths_of(&self.cluster, key)?)))
            {
                assert!(
                    self.read(node, public) == keys.public[&key].as_bytes()
                        && self.read(node, private) == keys.private[&key].as_bytes()
                );
            }
            assert!(
                self.read(node, render::encryption::path(&self.cluster))
                    == keys.encryption.to_yaml().unwrap().as_bytes()
            );
        }
    }
}

#[test]
fn control_planes_accept_each_other_at_every_step_wherever_a_rotation_is_aborted() {
    // Two nodes take each of four stages. The last choice is no abort at all.
    for abort_after in 0..=8 {
        let (mut world, mut steps) = (World::new(), 0);
        'stages: while world.rotation.is_active() {
            for node in 0..2 {
                steps += 1;
                if let Some(back) = world.rotation.turned_back().filter(|_| steps == abort_after + 1) {
                    world.rotation = back;
                    continue 'stages;
                }
                world.take(node);
            }
            world.rotation = world.rotation.advanced();
        }
        assert_eq!(world.rotation.aborted, abort_after < 6, "{abort_after}");
        world.assert_has_only(&world.keys[usize::from(!world.rotation.aborted)]);

        let served =
            Certificate::chain_from_pem(world.read(0, certificates::API_SERVER.cert_path(&world.cluster))).unwrap();
        let first_ca = Certificate::chain_from_pem(&world.keys[0].public[&Key::Ca]).unwrap();
        served[0].verify_chain(&served[1..], &first_ca).unwrap();
    }
}

#[test]
fn only_its_member_opens_an_envelope_and_the_record_shows_no_private_key() {
    let World { keys, mut rotation, .. } = World::new();
    let [(one, identity), (other, _)] = [(); 2].map(|()| Member::new(&keys[0]).unwrap());
    rotation.members = [("one".to_owned(), one), ("other".to_owned(), other)].into();
    rotation.distribute(&keys).unwrap();
    assert!(rotation.members["one"].open(&identity).unwrap()[1].private == keys[1].private);
    assert!(rotation.members["other"].open(&identity).is_err());
    let text = node::state::encode(&rotation).unwrap();
    assert!(!text.contains("PRIVATE KEY") && !text.contains("secretbox"));

    rotation.members.insert("odd".to_owned(), Member::new(&keys[1]).unwrap().0);
    assert!(rotation.distribute(&keys).unwrap_err().to_string().starts_with("odd has other keys"));
}

#[test]
fn a_stage_waits_for_the_nodes_that_have_work_in_it() {
    use Stage::*;
    let node = |name: &str, ready: &str| {
        let labels = if name == "cp" { json!({"node-role.kubernetes.io/control-plane": ""}) } else { json!({}) };
        json!({"metadata": {"name": name, "labels": labels}, "status": {"conditions": [{"type": "Ready", "status": ready}]}})
    };
    let mut nodes: [Value; 3] = [node("off", "Unknown"), node("on", "True"), node("cp", "Unknown")];
    let cases = [
        (Key::Ca, false, ["cp", "cp off on", "cp", "cp off on", "cp off on"]),
        (Key::Ca, true, ["cp", "cp on", "cp", "cp on", "cp on"]),
        (Key::ServiceAccount, false, ["cp", "cp", "cp", "cp off on", "cp"]),
        (Key::Encryption, false, ["cp", "cp", "cp", "", "cp"]),
    ];
    let mut rotation = Rotation::default();
    for (key, now, expected) in cases {
        (rotation.keys, rotation.now) = ([key].into(), now);
        let mut waiting = |stage| {
            rotation.stage = stage;
            rotation.waiting(&nodes).join(" ")
        };
        assert_eq!([Prepare, Trust, Sign, Refresh, Distrust].map(&mut waiting), expected, "{key:?}");
    }

    // A report from the way forward does not count on the way back.
    rotation.stage = Sign;
    nodes[2]["metadata"]["annotations"][REPORT] = rotation.report().into();
    assert!(rotation.waiting(&nodes).is_empty());
    assert_eq!(rotation.turned_back().unwrap().waiting(&nodes), ["cp"]);
}
