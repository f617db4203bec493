//! What `render` writes. These tests need no sandbox.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use config::{Documents, Kind, yaml};
use host::files;
use render::kubeconfig::{Kubeconfig, Source};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Outcome, Running};

const CLUSTER: &str = "\
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
encryptionAlgorithm: ECDSA-P256
controlPlaneEndpoint: api.example.com
";
const FORMATS: [&str; 3] = ["tree", "cloud-config", "ignition"];
const BOOTSTRAP: &str = "/etc/kubernetes/bootstrap-kubelet.conf";
const FLAGS: &str = "/var/lib/kubelet/kubeadm-flags.env";
const INIT_CONFIG: &str = "/etc/kubewright/init.yaml";

/// Modes and texts by path.
type Files = BTreeMap<String, (u32, String)>;

struct Desk(TempDir);

impl Desk {
    fn new(config: &str) -> Self {
        let desk = Self(TempDir::new().unwrap());
        desk.write("cluster.yaml", config);
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        files::write(self.path(name), text, files::PRIVATE).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn render(&self, flags: &str) -> Outcome {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kubewright"));
        command.current_dir(&self.0).args(["render", "--config", "cluster.yaml", "--out", "out"]);
        command.args(flags.split_whitespace());
        Running::on_the_machine(command).wait()
    }

    fn names(&self, directory: &str) -> Vec<String> {
        let paths = files::list(self.path(directory)).unwrap();
        paths.iter().map(|path| path.file_name().unwrap().to_str().unwrap().into()).collect()
    }

    /// The files that a host ends up with.
    fn set(&self, name: &str, format: &str) -> Files {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        match format {
            "tree" => tree(&self.path(&format!("out/nodes/{name}"))),
            "cloud-config" => {
                let whole = self.read(&format!("out/nodes/{name}.yaml"));
                assert!(whole.starts_with("#cloud-config\n"));
                let config = yaml::from_slice(whole.as_bytes()).unwrap();
                let mode = |file: &Value| u32::from_str_radix(&text(&file["permissions"]), 8).unwrap();
                let files = config["write_files"].as_array().unwrap().iter();
                files.map(|file| (text(&file["path"]), (mode(file), text(&file["content"])))).collect()
            }
            _ => {
                let config: Value = serde_json::from_str(&self.read(&format!("out/nodes/{name}.ign"))).unwrap();
                let files = config["storage"]["files"].as_array().unwrap().iter().map(|file| {
                    let mode = file["mode"].as_u64().unwrap() as u32;
                    (text(&file["path"]), (mode, from_data_url(&text(&file["contents"]["source"]))))
                });
                let units = config["systemd"]["units"].as_array().unwrap().iter();
                let units = units.filter(|unit| unit["contents"].is_string()).map(|unit| {
                    (format!("/etc/systemd/system/{}", text(&unit["name"])), (0o644, text(&unit["contents"])))
                });
                files.chain(units).collect()
            }
        }
    }
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o7777
}

fn tree(root: &Path) -> Files {
    let (mut found, mut ahead) = (Files::new(), vec![root.to_owned()]);
    while let Some(path) = ahead.pop() {
        if path.is_dir() {
            ahead.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
        } else {
            let name = format!("/{}", path.strip_prefix(root).unwrap().display());
            found.insert(name, (mode(&path), fs::read_to_string(&path).unwrap()));
        }
    }
    found
}

fn from_data_url(url: &str) -> String {
    let mut parts = url.strip_prefix("data:,").unwrap().split('%');
    let mut bytes = parts.next().unwrap().as_bytes().to_vec();
    for part in parts {
        bytes.push(u8::from_str_radix(&part[..2], 16).unwrap());
        bytes.extend(part[2..].bytes());
    }
    String::from_utf8(bytes).unwrap()
}

fn document(kind: Kind, body: &str) -> String {
    format!("---\napiVersion: {}\nkind: {kind}\n{body}\n", kind.api_version())
}

fn bootstrap(set: &Files) -> Kubeconfig {
    Kubeconfig::parse(set[BOOTSTRAP].1.as_bytes()).unwrap()
}

fn token(set: &Files) -> String {
    bootstrap(set).as_value()["users"][0]["user"]["token"].as_str().unwrap().into()
}

fn init_documents(set: &Files) -> Documents {
    Documents::parse("init.yaml", set[INIT_CONFIG].1.as_bytes()).unwrap()
}

#[test]
fn no_format_gives_a_worker_a_key_or_an_administrators_credential() {
    let (certificate_key, second) = ("5a".repeat(32), "second.0123456789abcdef");
    let init = format!("certificateKey: {certificate_key}\nbootstrapTokens: [{{}}, {{token: {second}}}]");
    let desk = Desk::new(&(CLUSTER.to_owned() + &document(Kind::Init, &init)));
    // A supplied CA whose certificate file has the key in it too.
    let source = Desk::new(CLUSTER);
    source.render("").success();
    let [cert, key] = ["crt", "key"].map(|extension| source.read(&format!("out/secrets/pki/ca.{extension}")));
    desk.write("cas/ca.crt", &format!("{cert}{key}"));
    desk.write("cas/ca.key", &key);

    for format in FORMATS {
        let outcome = desk.render(&format!("--format {format} --ca-dir cas --embed-keys"));
        let said = outcome.success() + &outcome.stderr;
        let (worker, control_plane) = (desk.set("worker", format), desk.set("control-plane", format));
        let admin = yaml::from_slice(desk.read("out/secrets/admin.conf").as_bytes()).unwrap();
        let admin = admin["users"][0]["user"].as_object().unwrap().values().map(|data| data.as_str().unwrap());
        let keys = control_plane.iter().filter(|(path, _)| path.ends_with(".key"));
        let keys: Vec<_> = keys.map(|(_, (_, pem))| pem.lines().nth(2).unwrap()).collect();
        assert_eq!(keys.len(), 4);

        let Some(Source::Data(embedded)) = bootstrap(&worker).ca() else { panic!("no CA in {BOOTSTRAP}") };
        assert_eq!(String::from_utf8(embedded).unwrap(), cert);
        assert_eq!(worker["/etc/kubernetes/pki/ca.crt"].1, cert);
        let texts: String = worker.values().map(|(_, text)| text.as_str()).chain([said.as_str()]).collect();
        for secret in keys.into_iter().chain(admin).chain(["PRIVATE KEY", "client-key", &certificate_key, second]) {
            assert!(!texts.contains(secret), "{format} gives away {secret}");
        }
        assert!(!said.contains(&token(&worker)[7..]));
    }
}

#[test]
fn user_data_holds_no_private_key_unless_it_is_asked_to() {
    let desk = Desk::new(CLUSTER);
    for format in ["cloud-config", "ignition"] {
        desk.render(&format!("--format {format} --embed-keys")).success();
        let whole = desk.set("control-plane", format);
        desk.render(&format!("--format {format}")).success();
        let (mut user_data, keys) = (desk.set("control-plane", format), desk.set("control-plane-keys", "tree"));
        assert!(user_data.values().all(|(_, text)| !text.contains("PRIVATE KEY")));
        assert_eq!(user_data.remove("/etc/kubewright/keys.sha256").unwrap().1.lines().count(), keys.len());
        user_data.extend(keys);
        assert!(user_data == whole);
    }
}

#[test]
fn a_trees_modes_do_not_depend_on_the_umask() {
    let desk = Desk::new(CLUSTER);
    let mut command = Command::new("sh");
    let script = "umask 077; exec \"$0\" render --config cluster.yaml --out out";
    command.current_dir(&desk.0).args(["-c", script, env!("CARGO_BIN_EXE_kubewright")]);
    Running::on_the_machine(command).wait().success();
    assert_eq!((mode(&desk.path("out/nodes/worker/etc")), desk.set("worker", "tree")[FLAGS].0), (0o755, 0o644));
}

#[test]
fn nodes_get_one_certificate_of_a_supplied_chain() {
    let (desk, source) = (Desk::new(CLUSTER), Desk::new(CLUSTER));
    source.render("").success();
    let [cert, key, more] =
        ["ca.crt", "ca.key", "etcd/ca.crt"].map(|name| source.read(&format!("out/secrets/pki/{name}")));
    desk.write("cas/ca.crt", &format!("{cert}{more}"));
    desk.write("cas/ca.key", &key);
    let outcome = desk.render("--ca-dir cas");
    assert!(outcome.ok() && outcome.stderr.contains("only the first certificate"), "{outcome}");
    for name in ["control-plane", "worker"] {
        assert_eq!(desk.set(name, "tree")["/etc/kubernetes/pki/ca.crt"].1, cert);
    }
}

#[test]
fn the_formats_hold_the_same_files_and_text_stays_text() {
    let text = r#"a "b" 'c' $(d) ${e} %n \n #f: {{ g }} é"#;
    let cluster = format!("{CLUSTER}certificatesDir: {}\n", json!(format!("/etc/kubernetes/{text}")));
    let lines = format!("{text}\n---\nruncmd: [reboot]\n[Service]\n");
    let cluster = cluster + &format!("apiServer: {}\n", json!({"extraEnvs": [{"name": "A", "value": lines}]}));
    let join = format!("nodeRegistration: {}", json!({"kubeletExtraArgs": [{"name": "node-labels", "value": text}]}));
    let desk = Desk::new(&(cluster + &document(Kind::Join, &join)));
    let [mut tree, cloud_config, ignition] = FORMATS.map(|format| {
        desk.render(&format!("--format {format} --embed-keys")).success();
        ["control-plane", "worker"].map(|name| desk.set(name, format))
    });
    for set in &mut tree {
        set.remove("/etc/systemd/system/multi-user.target.d/kubewright.conf").unwrap();
    }
    assert_eq!(tree, cloud_config);
    assert_eq!(tree, ignition);

    let [control_plane, worker] = &tree;
    assert_eq!(init_documents(control_plane).get(Kind::Cluster, "apiServer.extraEnvs[0].value"), Some(&json!(lines)));
    assert!(control_plane.contains_key(&format!("/etc/kubernetes/{text}/etcd/ca.key")));
    assert!(worker[FLAGS].1.contains("--node-labels=a "));
    let plain = Desk::new(CLUSTER);
    plain.render("").success();
    let plain = plain.set("control-plane", "tree");
    for (path, unit) in control_plane.iter().filter(|(path, _)| path.starts_with("/etc/systemd")) {
        assert_eq!(*unit, plain[path]);
    }
}

#[test]
fn secrets_are_private_even_in_a_directory_that_is_not() {
    let desk = Desk::new(CLUSTER);
    files::make_dir(desk.path("out/nodes"), 0o755).unwrap();
    for format in FORMATS {
        desk.render(&format!("--format {format}")).success();
        assert_eq!(["out", "out/nodes", "out/secrets"].map(|name| mode(&desk.path(name))), [0o755, 0o700, 0o700]);
        let token = token(&desk.set("worker", format));
        let is_secret = |text: &str| ["PRIVATE", "client-key", &token].iter().any(|mark| text.contains(mark));
        let mut secrets = tree(&desk.path("out"));
        secrets.retain(|_, (_, text)| is_secret(text));
        assert!(secrets.len() >= 8);
        for (name, (file_mode, _)) in secrets {
            let directory_mode = mode(desk.path(&format!("out{name}")).parent().unwrap());
            assert_eq!((file_mode, directory_mode), (0o600, 0o700), "{name}");
        }
    }
}

#[test]
fn rendering_again_keeps_keys_and_token_and_leaves_nothing_stale() {
    let desk = Desk::new(CLUSTER);
    desk.render("").success();
    let (first, worker) = (tree(&desk.path("out")), desk.set("worker", "tree"));
    desk.render("--workers a,b").success();
    assert_eq!(desk.names("out/nodes"), ["a", "b", "control-plane"]);
    desk.write("out/nodes/b/etc/mine", "not render's");
    desk.render("--workers a --format ignition").success();
    assert_eq!(desk.names("out/nodes"), ["a.ign", "b", "control-plane-keys", "control-plane.ign"]);
    assert_eq!(desk.set("b", "tree").into_keys().collect::<Vec<_>>(), ["/etc/mine"]);
    fs::remove_dir_all(desk.path("out/nodes/b")).unwrap();
    desk.render("").success();
    assert!(tree(&desk.path("out")) == first);

    desk.write("cluster.yaml", &CLUSTER.replace("api.", "moved."));
    desk.render("").success();
    let moved = desk.set("worker", "tree");
    let admin = Kubeconfig::parse(desk.read("out/secrets/admin.conf").as_bytes()).unwrap();
    assert_eq!([admin.server(), bootstrap(&moved).server()], ["https://moved.example.com:6443"; 2]);
    assert_eq!(token(&moved), token(&worker));

    fs::remove_file(desk.path("out/secrets/token.yaml")).unwrap();
    desk.render("").success();
    assert_ne!(token(&desk.set("worker", "tree")), token(&worker));
}

#[test]
fn a_key_is_never_replaced_and_nobody_elses_file_is() {
    let (desk, other) = (Desk::new(CLUSTER), Desk::new(CLUSTER));
    desk.render("").success();
    other.render("").success();
    let before = tree(&desk.path("out"));
    desk.render(&format!("--ca-dir {}", other.path("out/secrets/pki").display())).failure("ca.key is not the key");
    assert!(tree(&desk.path("out")) == before);

    fs::remove_dir_all(desk.path("out/secrets/pki")).unwrap();
    desk.render("").failure("ca.crt is gone");
    desk.render("--ca-dir out/nodes/control-plane/etc/kubernetes/pki").success();
    assert_eq!(desk.read("out/secrets/pki/ca.key"), before["/secrets/pki/ca.key"].1);

    desk.write("out/nodes/worker.ign", "mine");
    desk.render("--format ignition").failure("worker.ign is in the way");
    assert_eq!(desk.read("out/nodes/worker.ign"), "mine");
    fs::remove_dir_all(desk.path("out/secrets")).unwrap();
    desk.render("").failure("nodes is in the way");
}

#[test]
fn the_control_plane_decides_what_was_left_out_and_creates_a_limited_token() {
    let desk = Desk::new(&CLUSTER.replace("v1beta4", "v1beta3").replace("encryptionAlgorithm: ECDSA-P256\n", ""));
    desk.render("--format ignition --embed-keys").success();
    let (control_plane, worker) = (desk.set("control-plane", "ignition"), desk.set("worker", "ignition"));
    let host = config::HostFacts { hostname: "there".into(), ipv4: "10.1.2.3".parse().ok(), ..Default::default() };
    let init = init_documents(&control_plane).init(&host).unwrap().init;
    assert_eq!(init.node_registration.name, "there");
    assert_eq!(init.local_api_endpoint.socket_addr().to_string(), "10.1.2.3:6443");
    let limited = json!([{
        "token": token(&worker),
        "ttl": "24h0m0s",
        "usages": ["authentication"],
        "groups": ["system:bootstrappers:kubewright:rendered"],
    }]);
    assert_eq!(json!(init.bootstrap_tokens), limited);
    assert!(!worker[FLAGS].1.contains("hostname-override"));
    // The smallest limit on user data among the large clouds, with RSA keys.
    assert!(desk.read("out/nodes/control-plane.ign").len() < 16 << 10);
}

#[test]
fn workers_take_their_settings_from_the_join_document() {
    let join = "nodeRegistration: {criSocket: 'unix:///run/crio.sock', taints: [{key: a, effect: NoSchedule}]}";
    let patches = "patches: {directory: patches}";
    let init = format!("{patches}\nbootstrapTokens: [{{token: chosen.0123456789abcdef}}]");
    let documents = document(Kind::Join, &format!("{join}\n{patches}")) + &document(Kind::Init, &init);
    let desk = Desk::new(&(CLUSTER.to_owned() + &documents));
    desk.write("patches/kubeletconfiguration.yaml", "maxPods: 7\n");
    desk.render("--workers one").success();
    let (control_plane, worker) = (desk.set("control-plane", "tree"), desk.set("one", "tree"));
    assert!(worker[FLAGS].1.contains("--hostname-override=one ") && worker[FLAGS].1.contains("taints=a:NoSchedule"));
    let kubelet = yaml::from_slice(worker["/var/lib/kubelet/config.yaml"].1.as_bytes()).unwrap();
    assert_eq!(json!([kubelet["maxPods"], kubelet["containerRuntimeEndpoint"]]), json!([7, "unix:///run/crio.sock"]));
    assert_eq!(token(&worker), "chosen.0123456789abcdef");
    let directory = init_documents(&control_plane).get(Kind::Init, "patches.directory").cloned().unwrap();
    assert_eq!(control_plane[&format!("{}/kubeletconfiguration.yaml", directory.as_str().unwrap())].1, "maxPods: 7\n");
}

#[test]
fn workers_ask_for_serving_certificates_unless_that_extra_is_off() {
    for (extras, asks) in [("", true), ("servingCertificates: {enabled: false}", false)] {
        let desk = Desk::new(&(CLUSTER.to_owned() + &document(Kind::Extras, extras)));
        desk.render("").success();
        let worker = desk.set("worker", "tree");
        assert_eq!(worker["/var/lib/kubelet/config.yaml"].1.contains("serverTLSBootstrap: true"), asks);
    }
}

#[test]
fn what_could_not_boot_is_refused_before_anything_is_written() {
    let source = Desk::new(CLUSTER);
    source.render("").success();
    let init = |body| CLUSTER.to_owned() + &document(Kind::Init, body);
    for (config, flags, message) in [
        (CLUSTER.replace("controlPlaneEndpoint", "#"), "", "where workers will find the API server"),
        (CLUSTER.replace("kubernetesVersion", "#"), "", "kubernetesVersion is not set"),
        (CLUSTER.replace("v1.34.3", "stable"), "", "write a version such as"),
        (init("bootstrapTokens: [{ttl: 0s}]"), "", "has to expire"),
        (init("bootstrapTokens: [{expires: '2020-01-01T00:00:00Z'}]"), "", "expired at 2020-01-01"),
        (init("nodeRegistration: {kubeletExtraArgs: [{name: cloud-config, value: a}]}"), "", "1.34 removed"),
        (init("dryRun: true"), "", "dryRun"),
        (init("skipPhases: [bootstrap-token]"), "", "no rendered worker could join"),
        (init("skipPhases: [nonsense]"), "", "nonsense"),
        (init("patches: {directory: nowhere}"), "", "nowhere does not exist"),
        (init("nodeRegistration: {name: a}"), "--workers a", "cannot be named \"a\""),
        (CLUSTER.to_owned() + &document(Kind::Extras, "balancer: {kubeProxy: true}"), "", "on every node"),
        (CLUSTER.into(), "--workers ../up", "--workers"),
        (CLUSTER.into(), "--workers a,a", "cannot be named \"a\""),
        (CLUSTER.into(), "--workers control-plane", "cannot be named"),
        (CLUSTER.into(), "--ca-dir nowhere", "holds none of ca.crt"),
        (CLUSTER.into(), "--ca-dir keyless", "there is no keyless/ca.key"),
        (CLUSTER.into(), "--ca-dir mixed", "mixed/ca.key"),
    ] {
        let desk = Desk::new(&config);
        desk.write("keyless/ca.crt", &source.read("out/secrets/pki/ca.crt"));
        desk.write("mixed/ca.crt", &source.read("out/secrets/pki/ca.crt"));
        desk.write("mixed/ca.key", &source.read("out/secrets/pki/sa.key"));
        desk.render(flags).failure(message);
        assert!(!desk.path("out").exists(), "{message}");
    }
}
