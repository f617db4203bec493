//! `config`, and configuration files as people save them.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use tempfile::TempDir;

use crate::{
    CLUSTER, assert_has, documents,
    harness::{Outcome, Running},
    kubeadm,
};

const OLD: &str = "\
apiVersion: kubeadm.k8s.io/v1beta3
kind: InitConfiguration
bootstrapTokens: [{token: m1grat.0000000011111111}]
localAPIEndpoint: {advertiseAddress: 203.0.113.4}
nodeRegistration: {name: anvil}
---
apiVersion: kubeadm.k8s.io/v1beta3
kind: ClusterConfiguration
kubernetesVersion: v1.33.2
clusterName: smiðja
scheduler:
  extraArgs:
    v: \"3\"
";
const KUBELET: &str = "---\napiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nmaxPods: 40\n";

fn save(directory: &TempDir, content: impl AsRef<[u8]>) -> String {
    let path = directory.path().join("cluster.yaml");
    host::files::write(&path, content, 0o644).unwrap();
    path.to_str().unwrap().to_owned()
}

fn with_file(arguments: &str, content: impl AsRef<[u8]>) -> Outcome {
    let directory = TempDir::new().unwrap();
    let path = save(&directory, content);
    kubeadm(&arguments.split(' ').chain([&*path]).collect::<Vec<_>>())
}

#[test]
fn however_a_file_was_saved_it_means_the_same() {
    let migrate = |content: &[u8]| with_file("config migrate --old-config", content).success();
    let clean = migrate(OLD.as_bytes());
    assert_has(&clean, "extraArgs:\n  - name: v\n    value: \"3\"");
    let marked = format!("\u{feff}{}", OLD.replace('\n', "\r\n"));
    let json: Vec<_> = documents(OLD).iter().map(|document| format!("{document:#}\n")).collect();
    let forms: [Vec<u8>; 7] = [
        OLD.replace('\n', "\r\n").into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        marked.into(),
        format!("# Made by a template\n---\n---\n# nothing here\n---\n{OLD}---\n\n").into(),
        OLD.replace("    v: \"3\"", "    <<: [&quiet {v: &three \"3\"}, *quiet]").into(),
        json.join("---\n").into(),
    ];
    for form in forms {
        assert_eq!(migrate(&form), clean);
    }
}

#[test]
fn migrate_keeps_tokens_private_and_loses_no_document() {
    let directory = TempDir::new().unwrap();
    let old = save(&directory, format!("{OLD}{KUBELET}"));
    let migrate = |new: &str| kubeadm(&["config", "migrate", "--old-config", &old, "--new-config", new]);
    let new = format!("{old}.new");
    let outcome = migrate(&new);
    assert_eq!(outcome.success(), "");
    assert_has(&outcome.stderr, "left out, as there is nothing to convert: KubeletConfiguration");
    assert_eq!(fs::metadata(&new).unwrap().permissions().mode() & 0o777, 0o600);
    assert_has(&fs::read_to_string(&new).unwrap(), "m1grat.0000000011111111");
    assert_eq!(kubeadm(&["config", "validate", "--allow-experimental-api", "--config", &new]).success(), "ok");

    assert_has(&migrate("/dev/null").stderr, "left out");
    host::files::set_mode(&new, 0o644).unwrap();
    migrate(&new).success();
    assert_eq!(fs::metadata(&new).unwrap().permissions().mode() & 0o777, 0o600);

    migrate(&old).failure("would lose its KubeletConfiguration");
    migrate(directory.path().to_str().unwrap()).failure("not a regular file");
    assert_eq!(fs::read_to_string(&old).unwrap(), format!("{OLD}{KUBELET}"));
    kubeadm(&["config", "migrate"]).failure("the --old-config flag is mandatory");
}

#[test]
fn validate_reports_every_mistake_with_its_place() {
    let mistakes = "networking:\n  dnsDomian: a.test\n  podSubnet: 10.1.0.0/33\nclusterName: a\nclusterName: b\n";
    let outcome = with_file("config validate --config", format!("{CLUSTER}{mistakes}"));
    for part in ["cluster.yaml:5: networking.dnsDomian", "dnsDomain", ":6: networking.podSubnet", ":7: clusterName"] {
        outcome.failure(part);
    }
    assert_eq!(outcome.stdout, "");
}

#[test]
fn the_printed_defaults_are_valid() {
    for subject in ["init-defaults", "join-defaults", "reset-defaults", "upgrade-defaults"] {
        let printed = kubeadm(&["config", "print", subject]).success();
        assert_eq!(with_file("config validate --config", printed).success(), "ok");
    }
    kubeadm(&["config", "print", "init-defaults", "--component-configs=Kubelet"]).failure("KubeletConfiguration");
}

#[test]
fn images_follow_the_mirror_and_the_version() {
    let list = |text: &str| with_file("config images list --config", text);
    let mirrored = format!("{CLUSTER}imageRepository: depot.test:8443/kube\n");
    assert_has(&list(&mirrored).success(), "\ndepot.test:8443/kube/coredns:v");
    let nested = format!("{mirrored}dns: {{imageRepository: depot.test:8443/dns}}\n");
    assert_has(&list(&nested).success(), "\ndepot.test:8443/dns/coredns:v");
    list(&format!("{CLUSTER}imageRepository: https://depot.test\n")).failure("cluster.yaml:4: imageRepository");
    list(&format!("{CLUSTER}dns:\n  imageRepository: |\n    depot.test\n")).failure("dns.imageRepository");

    let spelled = |version| list(&CLUSTER.replace("v1.34.3", version));
    assert_has(&spelled("1.33.7").success(), "kube-scheduler:v1.33.7\n");
    spelled("v1.33").failure("kubernetesVersion");
    spelled("1.33").failure("kubernetesVersion");
    let flagged = with_file("config images list --kubernetes-version 1.33.1 --config", CLUSTER);
    assert_has(&flagged.success(), "kube-proxy:v1.33.1\n");
}

#[test]
fn input_over_the_limits_is_refused_within_a_second_and_100_mb() {
    let names = |count| format!("{CLUSTER}apiServer:\n  certSANs:\n{}", "  - many.example.test\n".repeat(count));
    let doubling: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{m}, *a{m}]\n", m = n - 1)).collect();
    for (content, reason) in [
        (names(2_500_000), "larger than"),
        (names(180_000), "50000"),
        (names(1001), "1000"),
        (format!("{CLUSTER}deep: {}", "[".repeat(1_000_000)), "100"),
        (format!("{CLUSTER}a0: &a0 x\n{doubling}"), "50000"),
        (format!("{CLUSTER}a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(10_000)), "alias"),
    ] {
        let directory = TempDir::new().unwrap();
        // The kernel ends it at either limit. Its own processor time does not depend on how busy the machine is.
        let mut limited = Command::new("prlimit");
        limited.args(["--cpu=1", "--data=100000000", env!("CARGO_BIN_EXE_kubewright"), "config", "validate"]);
        limited.args(["--config", &save(&directory, content)]);
        let outcome = Running::on_the_machine(limited).wait();
        outcome.failure(reason);
        assert_eq!(outcome.status, 1, "{outcome}");
    }
}

#[test]
fn validate_warns_of_a_deprecated_api_unless_that_is_allowed() {
    assert_has(&with_file("config validate --config", OLD).stderr, "kubeadm 1.37 does not read it");
    let allowed = with_file("config validate --allow-deprecated-api --config", OLD);
    assert_eq!((allowed.success().as_str(), allowed.stderr.as_str()), ("ok", ""));
}

#[test]
fn migrate_keeps_an_upgrade_configuration() {
    let upgrade = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: UpgradeConfiguration\napply: {etcdUpgrade: false}\n";
    let migrated = documents(&with_file("config migrate --old-config", format!("{OLD}---\n{upgrade}")).success());
    assert_eq!(migrated.last(), documents(upgrade).last());
}
