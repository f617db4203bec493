//! What `profile: cis` adds to a cluster's configuration, where kubeadm keeps such settings too.

use config::{Arg, ClusterConfiguration, ControlPlaneComponent, HostPathMount, Profile};

const DIR: &str = "/etc/kubernetes/cis";
const LOG_DIR: &str = "/var/log/kubernetes/audit";
const POLICY_FILE: &str = "/etc/kubernetes/cis/audit-policy.yaml";
const ADMISSION_FILE: &str = "/etc/kubernetes/cis/admission.yaml";

const NO_PROFILING: (&str, &str) = ("profiling", "false");
const API_SERVER: [(&str, &str); 9] = [
    ("admission-control-config-file", ADMISSION_FILE),
    ("audit-log-maxage", "30"),
    ("audit-log-maxbackup", "10"),
    ("audit-log-maxsize", "100"),
    ("audit-log-path", "/var/log/kubernetes/audit/audit.log"),
    ("audit-policy-file", POLICY_FILE),
    NO_PROFILING,
    ("service-account-extend-token-expiration", "false"),
    // Without profiling, nothing shows that a stopping server has only watches left. This makes it end them itself.
    ("shutdown-watch-termination-grace-period", "2s"),
];

const POLICY: &str = "\
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
# Probes, heartbeats and Events would crowd out everything else.
- level: None
  nonResourceURLs: [/healthz*, /livez*, /readyz*, /version]
- level: None
  verbs: [get, update]
  resources: [{group: coordination.k8s.io, resources: [leases]}]
- level: None
  resources: [{group: '', resources: [events]}, {group: events.k8s.io}]
- level: Request
  verbs: [create, update, patch, delete, deletecollection]
  resources: [{group: rbac.authorization.k8s.io}]
# No other body is logged, since it may hold a Secret or a token.
- level: Metadata
";

const ADMISSION: &str = "\
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
- name: PodSecurity
  configuration:
    apiVersion: pod-security.admission.config.k8s.io/v1
    kind: PodSecurityConfiguration
    defaults: {enforce: baseline, audit: restricted, warn: restricted}
    exemptions: {namespaces: [kube-system]}
";

/// Adds the profile's flags and volumes, except where the user has given that flag or mounted that directory.
pub fn add(cluster: &mut ClusterConfiguration, profile: Profile) {
    for (component, flags) in components(cluster, profile) {
        let new = flags.iter().filter(|(name, _)| Arg::last(&component.extra_args, name).is_none());
        let new = Vec::from_iter(new.map(|(name, value)| Arg::new(*name, *value)));
        component.extra_args.extend(new);
    }
    let ControlPlaneComponent { extra_args, extra_volumes, .. } = &mut cluster.api_server.component;
    for volume in volumes().into_iter().filter(|_| profile == Profile::Cis) {
        let is_ours = |arg: &&Arg| API_SERVER.contains(&(&arg.name, &arg.value));
        let is_used = extra_args.iter().filter(is_ours).any(|arg| arg.value.starts_with(&volume.mount_path));
        if is_used && !extra_volumes.iter().any(|own| own.mount_path.trim_end_matches('/') == volume.mount_path) {
            extra_volumes.push(volume);
        }
    }
}

/// Takes out what [`add`] has added.
pub fn remove(cluster: &mut ClusterConfiguration, profile: Profile) {
    for (component, flags) in components(cluster, profile) {
        component.extra_args.retain(|arg| !flags.contains(&(&arg.name, &arg.value)));
        component.extra_volumes.retain(|volume| !volumes().contains(volume));
    }
}

/// The profile's files that the API server's flags name, each with its first content.
pub fn files(cluster: &ClusterConfiguration) -> impl Iterator<Item = (&'static str, &'static str)> {
    let is_named = |path| cluster.api_server.component.extra_args.iter().any(|arg| arg.value == path);
    [(POLICY_FILE, POLICY), (ADMISSION_FILE, ADMISSION)].into_iter().filter(move |(path, _)| is_named(*path))
}

type Flags = &'static [(&'static str, &'static str)];

fn components(
    cluster: &mut ClusterConfiguration,
    profile: Profile,
) -> impl Iterator<Item = (&mut ControlPlaneComponent, Flags)> {
    let all: [(_, Flags); 3] = [
        (&mut cluster.api_server.component, &API_SERVER),
        (&mut cluster.controller_manager, &[NO_PROFILING]),
        (&mut cluster.scheduler, &[NO_PROFILING]),
    ];
    all.into_iter().filter(move |_| profile == Profile::Cis)
}

fn volumes() -> [HostPathMount; 2] {
    [("cis", DIR, true), ("cis-audit-log", LOG_DIR, false)].map(|(name, path, read_only)| HostPathMount {
        name: name.into(),
        host_path: path.into(),
        mount_path: path.into(),
        read_only,
        path_type: "DirectoryOrCreate".into(),
    })
}
