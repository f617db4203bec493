//! Stories in a temporary directory.

use std::collections::BTreeMap;
use std::os::unix::fs::{MetadataExt, symlink};
use std::time::Duration;

use host::files::{self, PRIVATE};
use jiff::Timestamp;
use pki::{Authority, CertSpec, Certificate, KeyAlgorithm, PrivateKey, Validity};
use render::Node;
use render::certificates::{self, API_SERVER, CA, ETCD_PEER, ETCD_SERVER};
use render::kubeconfig::{Credentials, Kubeconfig, Source};
use serde_json::json;

use super::*;

const DAY: Duration = Duration::from_hours(24);

#[test]
fn a_first_run_makes_everything_and_a_second_changes_nothing() {
    let host = Host::new("");
    host.pki.prepare_keys(16);
    assert_eq!(host.ensure_all().unwrap(), Outcome::new(vec![Ensured::Generated; 16], None));
    let before = host.snapshot();
    assert_eq!(before.len(), 27);
    for name in before.keys() {
        let mode = host.path(name).metadata().unwrap().mode() & 0o777;
        assert_eq!(mode, if name.ends_with(".crt") { 0o644 } else { 0o600 }, "{name}");
    }
    assert_eq!(host.certificate("pki/apiserver.crt").spec(), &API_SERVER.spec(&host.pki.cluster, &host.node).unwrap());
    assert_eq!(host.ensure_all().unwrap(), Outcome::new(vec![Ensured::Existing; 16], None));
    assert_eq!(host.snapshot(), before);
}

#[test]
fn a_run_killed_after_any_write_is_finished_with_the_keys_that_it_left() {
    let finished = Host::ready();
    let pairs =
        certificates::ALL.iter().flat_map(|entry| ["key", "crt"].map(|end| format!("pki/{}.{end}", entry.base_name)));
    let rest = ["pki/sa.key", "pki/sa.pub"].into_iter().chain(Identity::ALL.map(Identity::file_name));
    let order: Vec<String> = pairs.chain(rest.map(String::from)).collect();
    for written in (1..order.len()).map(|count| &order[..count]) {
        let host = Host::new("");
        written.iter().for_each(|name| host.put(name, finished.get(name)));
        assert_eq!(host.ensure_all().unwrap().warnings, []);
        assert!(written.iter().all(|name| host.get(name) == finished.get(name)), "{written:?}");
        assert_eq!(host.ensure_all().unwrap(), Outcome::new(vec![Ensured::Existing; 16], None));
    }
}

#[test]
fn a_file_that_is_wrong_is_named_and_nothing_is_touched() {
    type Damage = fn(&Host, &Host);
    let cases: [(&str, Damage); 15] = [
        ("ca.key: its PEM text is cut short", |host, _| host.put("pki/ca.key", &host.get("pki/ca.key")[..90])),
        ("ca.key: it holds no PEM private key", |host, _| host.put("pki/ca.key", "")),
        ("ca.key: it is a symlink", |host, _| {
            host.remove(&["pki/ca.key"]);
            symlink("unmounted/ca.key", host.path("pki/ca.key")).unwrap();
        }),
        ("ca.key is not the key of", |host, other| host.copy(other, &["pki/ca.key"])),
        ("is not a certificate authority", |host, _| host.put("pki/ca.crt", host.get("pki/apiserver.crt"))),
        ("apiserver.crt is not signed by", |host, other| host.copy(other, &["pki/ca.crt", "pki/ca.key"])),
        ("peer.key is not the key of", |host, other| host.copy(other, &["pki/etcd/peer.key"])),
        ("peer.key does not", |host, _| host.remove(&["pki/etcd/peer.key"])),
        ("apiserver.crt: the CA is external", |host, _| {
            host.remove(&["pki/ca.key", "pki/apiserver.crt", "pki/apiserver.key"])
        }),
        ("scheduler.conf: the CA is external", |host, _| host.remove(&["pki/ca.key", "scheduler.conf"])),
        ("sa.key is not the key of", |host, other| host.copy(other, &["pki/sa.pub"])),
        ("sa.key does not", |host, _| host.remove(&["pki/sa.key"])),
        ("admin.conf has the wrong CA", |host, other| host.copy(other, &["admin.conf"])),
        ("admin.conf: not a usable kubeconfig", |host, _| host.put("admin.conf", "")),
        ("admin.conf: its user has no client certificate", |host, _| {
            host.edit("admin.conf", |file| file.set_credentials(Credentials::Token("")).unwrap());
        }),
    ];
    let (sound, other) = (Host::ready(), Host::ready());
    for (expected, damage) in cases {
        let host = Host::new("");
        sound.snapshot().iter().for_each(|(name, content)| host.put(name, content));
        damage(&host, &other);
        let before = host.snapshot();
        let error = host.ensure_all().unwrap_err().to_string();
        assert!(error.contains(expected), "{expected}: {error}");
        assert_eq!(host.snapshot(), before, "{expected}");
    }
}

#[test]
fn a_leaf_must_have_every_name_of_the_configuration() {
    let (old, host) = (Host::ready(), Host::new("apiServer: {certSANs: [api.example.com, 192.0.2.9]}"));
    host.copy(&old, &["pki/ca.crt", "pki/apiserver.crt", "pki/apiserver.key"]);
    let error = host.pki.ensure_certificate(&API_SERVER, &host.node, now()).unwrap_err().to_string();
    assert!(error.contains("apiserver.crt is not valid for api.example.com, 192.0.2.9"), "{error}");
}

#[test]
fn a_supplied_leaf_needs_only_the_names_that_are_dialled() {
    let by_name = "etcd: {local: {extraArgs: [{name: initial-advertise-peer-urls, value: 'https://e:2380'}]}}";
    for (settings, entry, addresses, lacks) in [
        ("", &ETCD_SERVER, &["192.0.2.1", "127.0.0.1"][..], None),
        ("", &ETCD_SERVER, &["192.0.2.1", "::1"], Some("127.0.0.1")),
        ("", &ETCD_PEER, &["192.0.2.1"], None),
        ("", &ETCD_PEER, &["127.0.0.1"], Some("192.0.2.1")),
        (by_name, &ETCD_PEER, &[], None),
        ("etcd: {local: {peerCertSANs: [n1]}}", &ETCD_PEER, &["192.0.2.1"], Some("n1")),
    ] {
        let host = Host::new(settings);
        assert_eq!(host.ensure_all().unwrap().warnings, []);
        let ca = host.pki.load_ca(entry.issuer.unwrap()).unwrap().authority.unwrap();
        let ip_addresses = addresses.iter().map(|address| address.parse().unwrap()).collect();
        let spec = CertSpec { common_name: "etcd".into(), ip_addresses, ..Default::default() };
        let key = host.pki.key_at(&host.pki.key_path(entry)).unwrap();
        let supplied = ca.issue(&spec, &key, Validity::starting(now(), DAY).unwrap()).unwrap();
        files::write(host.pki.cert_path(entry), supplied.to_pem(), PRIVATE).unwrap();
        let found = match host.ensure_all() {
            Err(Error::MissingNames { names, .. }) => Some(names.join(" ")),
            other => other.map(|_| None).unwrap(),
        };
        assert_eq!(found.as_deref(), lacks, "{} with {addresses:?}", entry.name);
    }
}

#[test]
fn renewal_keeps_modes_and_all_else_in_a_file() {
    let host = Host::ready();
    let text = |name| String::from_utf8(host.get(name)).unwrap();
    let (chain, both) =
        (format!("# ours\n{}", text("pki/ca.crt")), text("pki/etcd/peer.crt") + &text("pki/etcd/peer.key"));
    host.put("pki/apiserver.crt", text("pki/apiserver.crt") + &chain);
    host.put("pki/etcd/peer.crt", both);
    host.remove(&["pki/etcd/peer.key"]);
    symlink("peer.crt", host.path("pki/etcd/peer.key")).unwrap();
    host.edit_document("admin.conf", |file| file["users"][0]["user"]["token"] = json!("also"));
    let modes = [("pki/apiserver.crt", 0o600), ("pki/apiserver.key", 0o400), ("admin.conf", 0o640)];
    for (name, mode) in modes {
        files::set_mode(host.path(name), mode).unwrap();
    }

    let before = host.snapshot();
    host.renew_all(now());
    assert_eq!(host.ensure_all().unwrap().warnings, []);
    assert!(["pki/apiserver.crt", "pki/etcd/peer.crt"].iter().all(|name| host.get(name) != before[*name]));
    assert_eq!(text("pki/apiserver.crt"), host.certificate("pki/apiserver.crt").to_pem() + &chain);
    assert_eq!(host.kubeconfig("admin.conf").token(), Some("also"));
    assert_eq!(modes.map(|(name, _)| (name, host.path(name).metadata().unwrap().mode() & 0o777)), modes);
}

#[test]
fn renewal_trusts_exactly_the_cas_that_are_on_disk() {
    let (host, other) = (Host::ready(), Host::ready());
    let own = host.get("pki/ca.crt");
    for bundle in [[own.clone(), other.get("pki/ca.crt")].concat(), own] {
        host.put("pki/ca.crt", &bundle);
        host.renew_all(now());
        assert!(host.kubeconfig("scheduler.conf").ca() == Some(Source::Data(bundle)));
    }
}

#[test]
fn renewal_finds_the_administrator_whichever_context_is_current() {
    let (host, other) = (Host::ready(), Host::ready());
    let [foreign, colleague] = [other.kubeconfig("admin.conf"), host.kubeconfig("scheduler.conf")];
    let [foreign, colleague] = [foreign.as_value(), colleague.as_value()];
    let original = host.kubeconfig("admin.conf").as_value().clone();
    for user in [&json!({"token": "sso"}), &foreign["users"][0]["user"], &colleague["users"][0]["user"]] {
        let mut edited = original.clone();
        for (list, added) in [
            ("users", json!({"name": "added", "user": user})),
            ("clusters", json!({"name": "added", "cluster": foreign["clusters"][0]["cluster"]})),
            ("contexts", json!({"name": "added", "context": {"cluster": "added", "user": "added"}})),
        ] {
            edited[list].as_array_mut().unwrap().insert(0, added);
        }
        edited["current-context"] = json!("added");
        host.put("admin.conf", edited.to_string());
        host.renew_all(now());
        let mut renewed = host.kubeconfig("admin.conf").as_value().clone();
        assert_ne!(renewed["users"][1].take(), edited["users"][1].take());
        assert_eq!(renewed, edited);
    }

    host.edit_document("admin.conf", |file| file["users"] = json!([{"name": "added", "user": {"token": "sso"}}]));
    let error = host.pki.renew(Renewable::all()[0], now()).unwrap_err().to_string();
    assert!(error.contains("admin.conf: none of its users has a client certificate"), "{error}");
}

#[test]
fn a_directory_that_a_pods_mount_left_counts_as_a_missing_kubeconfig() {
    let host = Host::ready();
    host.remove(&["super-admin.conf"]);
    files::make_dir(host.path("super-admin.conf"), 0o755).unwrap();
    assert_eq!(host.pki.expiration().unwrap().certificates.last().unwrap().validity, None);
    assert_eq!(host.renew_all(now()).last().unwrap().result, Renewal::Missing);
    assert_eq!(host.ensure_all().unwrap().warnings, []);
    assert!(host.kubeconfig("super-admin.conf").has_credentials());
}

#[test]
fn a_bundle_signs_with_its_first_certificate_and_trusts_them_all() {
    let (old, host) = (Host::ready(), Host::new(""));
    let new = host.supply_ca(now(), 900 * DAY);
    let bundle = [new.to_pem().into_bytes(), old.get("pki/ca.crt")].concat();
    host.put("pki/ca.crt", &bundle);
    host.copy(&old, &["pki/apiserver.crt", "pki/apiserver.key", "admin.conf"]);
    assert_eq!(host.ensure_all().unwrap().warnings, []);
    host.certificate("pki/apiserver-kubelet-client.crt").verify_signed_by(&new).unwrap();

    host.renew_all(now());
    host.certificate("pki/apiserver.crt").verify_signed_by(&new).unwrap();
    assert_eq!(host.kubeconfig("admin.conf").ca(), Some(Source::Data(bundle.clone())));
    assert_eq!(host.get("pki/ca.crt"), bundle);
}

#[test]
fn a_kubeconfig_with_another_server_or_a_ca_by_path_is_kept() {
    let host = Host::ready();
    let mut document = host.kubeconfig("admin.conf").as_value().clone();
    document["clusters"][0]["cluster"] =
        serde_json::json!({"server": "https://lb", "certificate-authority": "pki/ca.crt"});
    host.put("admin.conf", document.to_string());
    let (expected, found) = ("https://192.0.2.1:6443".into(), "https://lb".into());
    assert_eq!(
        host.ensure_all().unwrap().warnings,
        [Warning::ServerUrl { path: host.path("admin.conf"), expected, found }]
    );
}

#[test]
fn without_the_cas_keys_everything_is_external_and_stays() {
    let host = Host::ready();
    host.remove(&["pki/ca.key", "pki/front-proxy-ca.key", "pki/etcd/ca.key"]);
    let before = host.snapshot();
    assert_eq!(host.ensure_all().unwrap().result.iter().filter(|one| **one == Ensured::External).count(), 15);
    assert_eq!(host.renew_all(now()), vec![Outcome::new(Renewal::External, None); 11]);
    let tables = host.pki.expiration().unwrap();
    assert!(tables.certificates.iter().chain(&tables.authorities).all(|row| row.externally_managed));
    assert_eq!(host.snapshot(), before);
}

#[test]
fn renewal_keeps_names_and_settings_and_replaces_keys() {
    let (old, host) = (Host::new("apiServer: {certSANs: [only.on.disk]}"), Host::new("certificateValidityPeriod: 48h"));
    assert_eq!(old.ensure_all().unwrap().warnings, []);
    old.snapshot().iter().for_each(|(name, content)| host.put(name, content));
    host.edit("admin.conf", |file| file.set_tls_server_name(Some("kubernetes")));
    // The state after a renewal was killed between its two renames.
    host.put("pki/apiserver.key", PrivateKey::generate(KeyAlgorithm::EcdsaP256).unwrap().to_pem());

    let later = now() + 400 * DAY;
    assert!(matches!(host.ensure_all(), Err(Error::KeyMismatch { .. })));
    let renewed = Outcome::new(Renewal::Renewed(Validity::starting(later, 2 * DAY).unwrap()), None);
    assert_eq!(host.renew_all(later), vec![renewed; 11]);
    assert_eq!(host.certificate("pki/apiserver.crt").spec(), old.certificate("pki/apiserver.crt").spec());
    assert_eq!(host.kubeconfig("admin.conf").tls_server_name(), Some("kubernetes"));
    for (name, content) in old.snapshot() {
        let stays = name.contains("ca.") || name.contains("sa.") || name == "kubelet.conf";
        assert_eq!(host.get(&name) == content, stays, "{name}");
    }
    let warnings = host.ensure_all().unwrap().warnings;
    assert!(warnings.len() == 11 && warnings.iter().all(|warning| matches!(warning, Warning::NotYetValid { .. })));
}

#[test]
fn renewal_says_when_the_ca_has_ended_or_will_end_first() {
    let host = Host::new("");
    host.supply_ca(now(), 10 * DAY);
    assert_eq!(host.ensure_all().unwrap().warnings, []);
    let (path, at) = (host.path("pki/ca.crt"), now() + 10 * DAY);
    assert_eq!(host.renew_all(now())[0].warnings, [Warning::CaEndsFirst { path: path.clone(), at }]);
    assert_eq!(host.renew_all(now() + 11 * DAY)[0].warnings, [Warning::CaExpired { path, at }]);
}

#[test]
fn expiration_lists_what_the_cluster_has_and_what_is_missing() {
    let host = Host::new("etcd: {external: {endpoints: ['http://192.0.2.7:2379']}}");
    assert_eq!(host.ensure_all().unwrap().result.len(), 11);
    host.remove(&["super-admin.conf"]);
    let tables = host.pki.expiration().unwrap();
    let row = |row: &Expiry| {
        let days = row.validity.map_or(0, |validity| now().duration_until(validity.not_after).as_hours() / 24);
        format!("{}:{days}", row.name)
    };
    assert_eq!(
        tables.certificates.iter().chain(&tables.authorities).map(row).collect::<Vec<_>>().join(" "),
        "admin.conf:365 apiserver:365 apiserver-kubelet-client:365 controller-manager.conf:365 front-proxy-client:365 \
         scheduler.conf:365 super-admin.conf:0 ca:3650 front-proxy-ca:3650"
    );
    assert_eq!(host.renew_all(now()).last().unwrap().result, Renewal::Missing);
}

#[test]
fn a_joining_control_plane_learns_all_that_it_lacks() {
    let (first, host) = (Host::ready(), Host::new(""));
    host.copy(&first, &["pki/ca.crt", "pki/front-proxy-ca.crt"]);
    let lacking = [host.path("pki/etcd/ca.crt"), host.path("pki/sa.key")];
    assert!(matches!(host.pki.check_shared(), Err(Error::NotShared { paths }) if paths == lacking));
    host.copy(&first, &["pki/etcd/ca.crt", "pki/sa.key"]);
    host.pki.check_shared().unwrap();
}

#[test]
fn asking_for_requests_again_keeps_their_keys() {
    let host = Host::new("encryptionAlgorithm: RSA-2048");
    let request = || {
        assert_eq!(host.pki.request_certificate(&API_SERVER, &host.node).unwrap(), host.path("pki/apiserver.csr"));
        assert_eq!(host.pki.request_kubeconfig(Identity::Admin, &host.node).unwrap(), host.path("admin.conf.csr"));
        host.snapshot()
    };
    let first = request();
    assert_eq!(
        Vec::from_iter(first.keys()),
        ["admin.conf", "admin.conf.csr", "pki/apiserver.csr", "pki/apiserver.key"]
    );
    assert_eq!(request(), first);
    let Some(Source::Data(key)) = host.kubeconfig("admin.conf").client_key() else { panic!("no key") };
    let expected =
        pki::signing_request(&Identity::Admin.spec(&host.node), &PrivateKey::from_pem(key).unwrap()).unwrap();
    assert_eq!(first["admin.conf.csr"], expected.as_bytes());
    assert!(!String::from_utf8_lossy(&first["admin.conf"]).contains("certificate"));
}

#[test]
fn a_user_gets_a_certificate_or_keeps_a_token() {
    let host = Host::new("");
    let ca = host.supply_ca(now() - 30 * DAY, 900 * DAY);
    let make = |credentials| host.pki.user_kubeconfig(User { name: "ci", credentials }, "https://lb", now());
    let organizations = ["dev".to_owned(), "ops".to_owned()];
    let with_certificate = UserCredentials::Certificate { organizations: &organizations, lifetime: DAY };

    let Some(Source::Data(pem)) = make(with_certificate).unwrap().result.client_certificate() else { panic!("none") };
    let certificate = Certificate::from_pem(pem).unwrap();
    certificate.verify_signed_by(&ca).unwrap();
    let (common_name, usages) = ("ci".into(), vec![pki::Usage::ClientAuth]);
    assert_eq!(
        certificate.spec(),
        &CertSpec { common_name, organizations: organizations.to_vec(), usages, ..Default::default() }
    );
    assert_eq!(certificate.validity(), Validity { not_before: ca.validity().not_before, not_after: now() + DAY });

    host.remove(&["pki/ca.key"]);
    assert!(matches!(make(with_certificate), Err(Error::ExternalCa { .. })));
    assert_eq!(make(UserCredentials::Token("secret")).unwrap().result.token(), Some("secret"));
}

fn now() -> Timestamp {
    "2030-01-01T00:00:00Z".parse().unwrap()
}

struct Host {
    dir: tempfile::TempDir,
    pki: Pki,
    node: Node,
}

impl Host {
    /// An empty host. `settings` is a line of its ClusterConfiguration.
    fn new(settings: &str) -> Self {
        let quick_keys =
            if settings.starts_with("encryptionAlgorithm") { "" } else { "encryptionAlgorithm: ECDSA-P256" };
        let text =
            format!("apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n{quick_keys}\n{settings}\n");
        let facts = config::HostFacts {
            hostname: "n1".into(),
            ipv4: Some([192, 0, 2, 1].into()),
            ipv6: None,
            cri_socket: Some(host::cri::DEFAULT_ENDPOINT.into()),
            kubelet_version: Some("v1.34.3".parse().unwrap()),
        };
        let resolved = config::Documents::parse("test.yaml", text.as_bytes()).unwrap().init(&facts).unwrap();
        let endpoint = Some(resolved.init.local_api_endpoint);
        let node = Node::new(&resolved.init.node_registration, endpoint, Default::default(), Default::default());
        let dir = tempfile::tempdir().unwrap();
        let directories = PkiDirectories { certificates: dir.path().join("pki"), kubeconfigs: dir.path().into() };
        Self { pki: Pki::new(&resolved.cluster, directories), dir, node }
    }

    fn ready() -> Self {
        let host = Self::new("");
        assert_eq!(host.ensure_all().unwrap().warnings, []);
        host
    }

    fn ensure_all(&self) -> Result<Outcome<Vec<Ensured>>> {
        let mut outcomes = Vec::new();
        for entry in certificates::for_cluster(&self.pki.cluster) {
            outcomes.push(self.pki.ensure_certificate(entry, &self.node, now())?);
        }
        outcomes.push(Outcome::new(self.pki.ensure_service_account()?, None));
        for identity in Identity::ALL {
            outcomes.push(self.pki.ensure_kubeconfig(identity, &self.node, now())?);
        }
        let results = outcomes.iter().map(|outcome| outcome.result).collect();
        Ok(Outcome::new(results, outcomes.into_iter().flat_map(|outcome| outcome.warnings)))
    }

    fn renew_all(&self, at: Timestamp) -> Vec<Outcome<Renewal>> {
        Renewable::all().into_iter().map(|one| self.pki.renew(one, at).unwrap()).collect()
    }

    fn supply_ca(&self, start: Timestamp, lifetime: Duration) -> Certificate {
        let key = PrivateKey::generate(KeyAlgorithm::EcdsaP384).unwrap();
        self.put("pki/ca.key", key.to_pem());
        let ca = Authority::self_signed("supplied", key, Validity::starting(start, lifetime).unwrap()).unwrap();
        self.put("pki/ca.crt", ca.certificate().to_pem());
        self.pki.load_ca(&CA).unwrap().certificate
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn get(&self, name: &str) -> Vec<u8> {
        files::read(self.path(name)).unwrap()
    }

    fn put(&self, name: &str, content: impl AsRef<[u8]>) {
        files::write(self.path(name), content, PRIVATE).unwrap();
    }

    fn copy(&self, from: &Self, names: &[&str]) {
        names.iter().for_each(|name| self.put(name, from.get(name)));
    }

    fn remove(&self, names: &[&str]) {
        assert!(names.iter().all(|name| files::remove(self.path(name)).unwrap().is_yes()));
    }

    fn certificate(&self, name: &str) -> Certificate {
        Certificate::from_pem(self.get(name)).unwrap()
    }

    fn kubeconfig(&self, name: &str) -> Kubeconfig {
        Kubeconfig::parse(&self.get(name)).unwrap()
    }

    fn edit(&self, name: &str, change: impl FnOnce(&mut Kubeconfig)) {
        let mut kubeconfig = self.kubeconfig(name);
        change(&mut kubeconfig);
        self.put(name, kubeconfig.to_yaml());
    }

    fn edit_document(&self, name: &str, change: impl FnOnce(&mut serde_json::Value)) {
        let mut document = self.kubeconfig(name).as_value().clone();
        change(&mut document);
        self.put(name, document.to_string());
    }

    fn snapshot(&self) -> BTreeMap<String, Vec<u8>> {
        let paths =
            ["", "pki", "pki/etcd"].into_iter().flat_map(|directory| files::list(self.path(directory)).unwrap());
        let name = |path: &Path| path.strip_prefix(&self.dir).unwrap().to_str().unwrap().to_owned();
        paths.filter(|path| path.is_file()).map(|path| (name(&path), files::read(path).unwrap())).collect()
    }
}
