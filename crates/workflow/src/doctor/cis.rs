//! `doctor --profile cis`: a node's checks of the CIS Kubernetes Benchmark 2.0, by their numbers.
//!
//! It has every check that the benchmark calls automated for control planes, etcd and nodes, and three manual ones. It
//! reads files only, so it needs no API.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use host::{accounts, files};
use node::{Failure, Result, etcd::LocalEtcdMember, manifest::Manifest};
use render::{paths, pods::Component};
use serde_json::Value;

use self::{Rule::*, Subject::*};
use super::{Diagnosis, Finding, Severity};
use crate::{
    live::rollout::ProxyConfig,
    steps::profile::{ETCD_USER, kubelet_unit_files},
};

/// What a check looks at.
#[derive(Clone, Copy)]
enum Subject {
    ManifestOf(Component),
    EtcdData,
    Kubeconfigs(&'static [&'static str]),
    Pki,
    KubeletUnit,
    KubeletConfig,
    Flag(Component, &'static str),
    /// A kubelet's flag, the field that it overrides, and its default.
    Kubelet(&'static str, &'static str, &'static str),
    ProxyMetrics,
    EncryptionProviders,
}

/// What has to hold of it.
#[derive(Clone, Copy)]
enum Rule {
    Mode(u32),
    Owner(&'static str),
    Set,
    Unset,
    Is(&'static str),
    UnsetOr(&'static str),
    AtLeast(u64),
    Has(&'static str),
    Lacks(&'static str),
    Loopback,
}

const API: Component = Component::ApiServer;
const MANAGER: Component = Component::ControllerManager;
const SCHEDULER: Component = Component::Scheduler;
const ETCD: Component = Component::Etcd;
const PRIVATE: Rule = Mode(0o600);
const ROOT: Rule = Owner("root");
const ADMINS: Subject = Kubeconfigs(&[paths::ADMIN_CONF, paths::SUPER_ADMIN_CONF]);
/// The benchmark leaves these to a person, so they only warn.
const MANUAL: [&str; 3] = ["1.2.27", "1.2.28", "3.2.1"];

const CHECKS: &[(&str, Subject, Rule)] = &[
    ("1.1.1", ManifestOf(API), PRIVATE),
    ("1.1.2", ManifestOf(API), ROOT),
    ("1.1.3", ManifestOf(MANAGER), PRIVATE),
    ("1.1.4", ManifestOf(MANAGER), ROOT),
    ("1.1.5", ManifestOf(SCHEDULER), PRIVATE),
    ("1.1.6", ManifestOf(SCHEDULER), ROOT),
    ("1.1.7", ManifestOf(ETCD), PRIVATE),
    ("1.1.8", ManifestOf(ETCD), ROOT),
    ("1.1.11", EtcdData, Mode(0o700)),
    ("1.1.12", EtcdData, Owner(ETCD_USER)),
    ("1.1.13", ADMINS, PRIVATE),
    ("1.1.14", ADMINS, ROOT),
    ("1.1.15", Kubeconfigs(&[paths::SCHEDULER_CONF]), PRIVATE),
    ("1.1.16", Kubeconfigs(&[paths::SCHEDULER_CONF]), ROOT),
    ("1.1.17", Kubeconfigs(&[paths::CONTROLLER_MANAGER_CONF]), PRIVATE),
    ("1.1.18", Kubeconfigs(&[paths::CONTROLLER_MANAGER_CONF]), ROOT),
    ("1.1.19", Pki, ROOT),
    ("1.2.2", Flag(API, "token-auth-file"), Unset),
    ("1.2.4", Flag(API, "kubelet-client-certificate"), Set),
    ("1.2.4", Flag(API, "kubelet-client-key"), Set),
    ("1.2.5", Flag(API, "kubelet-certificate-authority"), Set),
    ("1.2.6", Flag(API, "authorization-mode"), Lacks("AlwaysAllow")),
    ("1.2.7", Flag(API, "authorization-mode"), Has("Node")),
    ("1.2.8", Flag(API, "authorization-mode"), Has("RBAC")),
    ("1.2.10", Flag(API, "enable-admission-plugins"), Lacks("AlwaysAdmit")),
    ("1.2.12", Flag(API, "disable-admission-plugins"), Lacks("ServiceAccount")),
    ("1.2.13", Flag(API, "disable-admission-plugins"), Lacks("NamespaceLifecycle")),
    ("1.2.14", Flag(API, "enable-admission-plugins"), Has("NodeRestriction")),
    ("1.2.15", Flag(API, "profiling"), Is("false")),
    ("1.2.16", Flag(API, "audit-log-path"), Set),
    ("1.2.17", Flag(API, "audit-log-maxage"), AtLeast(30)),
    ("1.2.18", Flag(API, "audit-log-maxbackup"), AtLeast(10)),
    ("1.2.19", Flag(API, "audit-log-maxsize"), AtLeast(100)),
    ("1.2.21", Flag(API, "service-account-lookup"), UnsetOr("true")),
    ("1.2.22", Flag(API, "service-account-key-file"), Set),
    ("1.2.23", Flag(API, "etcd-certfile"), Set),
    ("1.2.23", Flag(API, "etcd-keyfile"), Set),
    ("1.2.24", Flag(API, "tls-cert-file"), Set),
    ("1.2.24", Flag(API, "tls-private-key-file"), Set),
    ("1.2.25", Flag(API, "client-ca-file"), Set),
    ("1.2.26", Flag(API, "etcd-cafile"), Set),
    ("1.2.27", Flag(API, render::encryption::FLAG), Set),
    ("1.2.28", EncryptionProviders, Lacks("identity")),
    ("1.2.30", Flag(API, "service-account-extend-token-expiration"), Is("false")),
    ("1.3.2", Flag(MANAGER, "profiling"), Is("false")),
    ("1.3.3", Flag(MANAGER, "use-service-account-credentials"), Is("true")),
    ("1.3.4", Flag(MANAGER, "service-account-private-key-file"), Set),
    ("1.3.5", Flag(MANAGER, "root-ca-file"), Set),
    ("1.3.6", Flag(MANAGER, "feature-gates"), Lacks("RotateKubeletServerCertificate=false")),
    ("1.3.7", Flag(MANAGER, "bind-address"), Loopback),
    ("1.4.1", Flag(SCHEDULER, "profiling"), Is("false")),
    ("1.4.2", Flag(SCHEDULER, "bind-address"), Loopback),
    ("2.1", Flag(ETCD, "cert-file"), Set),
    ("2.1", Flag(ETCD, "key-file"), Set),
    ("2.2", Flag(ETCD, "client-cert-auth"), Is("true")),
    ("2.3", Flag(ETCD, "auto-tls"), UnsetOr("false")),
    ("2.4", Flag(ETCD, "peer-cert-file"), Set),
    ("2.4", Flag(ETCD, "peer-key-file"), Set),
    ("2.5", Flag(ETCD, "peer-client-cert-auth"), Is("true")),
    ("2.6", Flag(ETCD, "peer-auto-tls"), UnsetOr("false")),
    ("3.2.1", Flag(API, "audit-policy-file"), Set),
    ("4.1.1", KubeletUnit, PRIVATE),
    ("4.1.2", KubeletUnit, ROOT),
    ("4.1.5", Kubeconfigs(&[paths::KUBELET_CONF]), PRIVATE),
    ("4.1.6", Kubeconfigs(&[paths::KUBELET_CONF]), ROOT),
    ("4.1.9", KubeletConfig, PRIVATE),
    ("4.1.10", KubeletConfig, ROOT),
    ("4.2.1", Kubelet("anonymous-auth", "/authentication/anonymous/enabled", "false"), Is("false")),
    ("4.2.2", Kubelet("authorization-mode", "/authorization/mode", "Webhook"), Lacks("AlwaysAllow")),
    ("4.2.3", Kubelet("client-ca-file", "/authentication/x509/clientCAFile", ""), Set),
    ("4.2.6", Kubelet("make-iptables-util-chains", "/makeIPTablesUtilChains", "true"), Is("true")),
    ("4.2.10", Kubelet("rotate-certificates", "/rotateCertificates", "false"), Is("true")),
    ("4.3.1", ProxyMetrics, Loopback),
];

/// Audits this node. A check whose subject the node does not have, such as etcd on a worker, counts as skipped.
pub fn audit() -> Result<Diagnosis> {
    let node_name = node::this_node::read().map_err(|why| Failure::new("this host cannot be audited").line(why))?.name;
    let mut diagnosis = Diagnosis { node_name, ..Diagnosis::default() };
    for rows in CHECKS.chunk_by(|one, other| one.0 == other.0) {
        let Some((number, ..)) = rows.first() else { continue };
        let found = rows.iter().map(|(_, subject, rule)| check(*subject, *rule)).collect::<Result<Option<Vec<_>>>>();
        let severity = if MANUAL.contains(number) { Severity::Warning } else { Severity::Failure };
        let unread = |why: Failure| Some(vec![vec![Finding::failure(why.to_string(), "repair that file")]]);
        let found =
            found.unwrap_or_else(unread).map(|all| all.into_iter().flatten().map(|it| Finding { severity, ..it }));
        diagnosis.note(number, found.map(|findings| Ok(findings.collect())));
    }
    diagnosis.healthy = diagnosis.findings.iter().all(|finding| finding.severity == Severity::Warning);
    Ok(diagnosis)
}

fn check(subject: Subject, rule: Rule) -> Result<Option<Vec<Finding>>> {
    if let Mode(_) | Owner(_) = rule {
        let mut found = paths_of(subject)?;
        found.retain(|path| path.exists());
        let findings = found.iter().filter_map(|path| check_file(path, rule).transpose()).collect::<Result<_>>()?;
        return Ok((!found.is_empty()).then_some(findings));
    }
    let Some((name, value)) = setting(subject)? else { return Ok(None) };
    let finding = |wanted| {
        let found = if value.is_empty() { "is not set".to_owned() } else { format!("is {value}") };
        let fix = "set 'profile: cis' in Extras, take out any value of your own, and run 'kubewright reconfigure'";
        Finding::failure(format!("{name} {found}, and should {wanted}"), fix)
    };
    Ok(Some(Vec::from_iter(unmet(rule, &value).map(finding))))
}

/// What a rule asks for, unless `value` meets it. An empty value is one that is not set.
fn unmet(rule: Rule, value: &str) -> Option<String> {
    let has = |word| value.split(',').any(|item| item.trim() == word);
    let (holds, wanted) = match rule {
        Set => (!value.is_empty(), "be set".to_owned()),
        Unset => (value.is_empty(), "not be set".to_owned()),
        Is(word) => (value.eq_ignore_ascii_case(word), format!("be {word}")),
        UnsetOr(word) => (value.is_empty() || value.eq_ignore_ascii_case(word), format!("be {word}")),
        AtLeast(least) => (value.parse().is_ok_and(|number: u64| number >= least), format!("be at least {least}")),
        Has(word) => (has(word), format!("include {word}")),
        Lacks(word) => (!has(word), format!("not include {word}")),
        Loopback => {
            let address = value.parse().or_else(|_| value.parse().map(|it: std::net::SocketAddr| it.ip()));
            (address.is_ok_and(|it: std::net::IpAddr| it.is_loopback()), "be a loopback address".to_owned())
        }
        Mode(_) | Owner(_) => return None,
    };
    (!holds).then_some(wanted)
}

fn check_file(path: &Path, rule: Rule) -> Result<Option<Finding>> {
    let (shown, mode) = (path.display(), path.metadata()?.mode() & 0o7777);
    Ok(match rule {
        Mode(most) => (mode & !most != 0).then(|| {
            Finding::failure(
                format!("{shown} has the mode {mode:04o}, and should have at most {most:04o}"),
                format!("chmod {most:o} {shown}"),
            )
        }),
        Owner(user) => Some(accounts::owner(path)?).filter(|owner| *owner != format!("{user}:{user}")).map(|owner| {
            Finding::failure(
                format!("{shown} belongs to {owner}, and should belong to {user}:{user}"),
                format!("chown {user}:{user} {shown}"),
            )
        }),
        _ => None,
    })
}

fn paths_of(subject: Subject) -> Result<Vec<PathBuf>> {
    Ok(match subject {
        ManifestOf(component) => vec![component.manifest_path().into()],
        EtcdData => Vec::from_iter(LocalEtcdMember::on_this_host()?.map(|member| member.data_dir.into())),
        Kubeconfigs(paths) => paths.iter().map(PathBuf::from).collect(),
        KubeletUnit => kubelet_unit_files()?,
        KubeletConfig => vec![node::kubelet::flag("config")?.unwrap_or(paths::KUBELET_CONFIG.to_owned()).into()],
        Pki => {
            let server = Manifest::read(API)?;
            let mut all =
                Vec::from_iter(server.map(|it| PathBuf::from(it.host_path("k8s-certs").unwrap_or(paths::PKI_DIR))));
            let mut listed = 0;
            while let Some(path) = all.get(listed).cloned() {
                all.extend(if path.is_dir() && (listed == 0 || !path.is_symlink()) {
                    files::list(path)?
                } else {
                    Vec::new()
                });
                listed += 1;
            }
            all
        }
        _ => Vec::new(),
    })
}

/// A setting's name and value, if this node has the program that it belongs to.
fn setting(subject: Subject) -> Result<Option<(String, String)>> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    Ok(match subject {
        Flag(component, name) => match Manifest::read(component)? {
            Some(manifest) if name == "authorization-mode" && manifest.flag("authorization-config").is_some() => {
                let authorizers = named_file(&manifest, "authorization-config")?["authorizers"].as_array().cloned();
                let types = Vec::from_iter(authorizers.iter().flatten().map(|authorizer| text(&authorizer["type"])));
                Some(("the list of authorizers in --authorization-config".to_owned(), types.join(",")))
            }
            manifest => manifest.map(|it| (format!("{component}'s --{name}"), flag(&it, name))),
        },
        Kubelet(name, field, default) => {
            let written = node::kubelet::config()?.pointer(field).map_or(default.to_owned(), text);
            Some(node::kubelet::flag(name)?.map_or_else(
                || (format!("the kubelet's {}", field.trim_start_matches('/').replace('/', ".")), written),
                |value| (format!("the kubelet's --{name}"), value),
            ))
        }
        EncryptionProviders => match Manifest::read(API)?.filter(|it| it.flag(render::encryption::FLAG).is_some()) {
            Some(manifest) => {
                let writer = render::encryption::writer(&named_file(&manifest, render::encryption::FLAG)?, "secrets");
                Some(("the provider that writes Secrets".to_owned(), writer))
            }
            None => None,
        },
        ProxyMetrics => {
            let pods = files::list(Path::new(paths::KUBELET_DIR).join("pods"))?;
            let read = |pod: &PathBuf| files::read(ProxyConfig::volume(pod).join("config.conf")).ok();
            let config = pods.iter().find_map(read).map(|bytes| config::yaml::from_slice(&bytes)).transpose()?;
            let address = |it: Value| {
                it["metricsBindAddress"].as_str().filter(|it| !it.is_empty()).unwrap_or("127.0.0.1").to_owned()
            };
            config.map(|config| ("kube-proxy's metricsBindAddress".to_owned(), address(config)))
        }
        _ => None,
    })
}

/// A flag's value. The values of a list that is given several times add up.
fn flag(manifest: &Manifest, name: &str) -> String {
    let is_list = ["-plugins", "-mode", "-gates"].iter().any(|ending| name.ends_with(ending));
    if is_list { manifest.values(name).join(",") } else { manifest.flag(name).unwrap_or_default().to_owned() }
}

fn named_file(manifest: &Manifest, flag: &str) -> Result<Value> {
    let inside = manifest.flag(flag).unwrap_or_default();
    let path = node::etcd::on_host(&manifest.pod, inside).unwrap_or(inside.to_owned());
    // The parser's own message may quote a key.
    config::yaml::from_slice(&files::read(&path)?).map_err(|_| Failure::new(format!("{path} is not valid YAML")))
}

#[cfg(test)]
mod tests {
    use config::{Documents, HostFacts, Profile};
    use serde_json::json;

    use super::*;

    /// The checks of flags that a control plane with this profile fails.
    fn failures(profile: Profile) -> Vec<&'static str> {
        let mut cluster = Documents::default().cluster(&HostFacts::default()).unwrap();
        render::profile::add(&mut cluster, profile);
        let mut node = node::this_node::named("a", "");
        node.local_api_endpoint =
            Some(config::ApiEndpoint { advertise_address: [192, 0, 2, 1].into(), bind_port: 6443 });
        let fails = |(_, subject, rule): &&(&str, Subject, Rule)| {
            let Flag(component, name) = *subject else { return false };
            let pod = render::pods::manifest(component, &cluster, &node, &Default::default()).unwrap();
            unmet(*rule, &flag(&Manifest::of(component, &pod), name)).is_some()
        };
        CHECKS.iter().filter(fails).map(|row| row.0).collect()
    }

    #[test]
    fn the_profile_leaves_only_the_flags_that_other_extras_add() {
        let kubeadms = "1.2.5 1.2.15 1.2.16 1.2.17 1.2.18 1.2.19 1.2.27 1.2.30 1.3.2 1.4.1 3.2.1";
        assert_eq!(failures(Profile::None).join(" "), kubeadms);
        assert_eq!(failures(Profile::Cis), ["1.2.5", "1.2.27"]);
    }

    #[test]
    fn a_flag_is_read_in_every_spelling() {
        let words = [
            "x",
            "--profiling",
            "--audit_log_maxage",
            "7",
            "--authorization-mode=Node",
            "--authorization-mode=RBAC",
            "--v=1",
            "-v=2",
        ];
        let pod = Manifest::of(API, &json!({"spec": {"containers": [{"command": words}]}}));
        let found =
            ["profiling", "audit-log-maxage", "audit-log", "authorization-mode", "v"].map(|name| flag(&pod, name));
        assert_eq!(found, ["true", "7", "", "Node,RBAC", "2"]);
        let pod = json!({"spec": {"containers": [{"env": [{"name": "ETCD_AUTO_TLS", "value": "true"}]}]}});
        assert_eq!([Component::Etcd, API].map(|it| flag(&Manifest::of(it, &pod), "auto-tls")), ["true", ""]);
    }
}
