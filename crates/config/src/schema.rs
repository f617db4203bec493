//! Every field of every kind, with its type, its rule and its fixed default.
//!
//! Defaults that depend on the host or on other fields, and rules over several fields, are in `resolve`.

#[cfg(test)]
mod meanings;
#[cfg(test)]
mod reference;

use crate::{
    ApiEndpoint, CertificateKey, ClusterConfiguration, EncryptionAlgorithm, Endpoint, PullPolicy, Role, Subnets,
    TaintEffect, Token, TokenUsage, UnmountFlag,
    checks::{self, Verdict, parses},
};

/// The most items in one list, such as the SANs of a certificate.
pub(crate) const MAX_ITEMS: usize = 1_000;

pub(crate) fn too_many(items: usize) -> String {
    format!("has {items} items, which is over the limit of {MAX_ITEMS}")
}

#[derive(Clone, Copy)]
pub(crate) enum Shape {
    /// Passed through unchecked.
    Any,
    Bool,
    /// A whole number from 1 to this.
    Count(u64),
    Text(fn(&str) -> Verdict),
    List(&'static Shape),
    /// A list of [`ARG`], which in v1beta3 is a mapping from name to value.
    Args,
    /// A mapping with any keys.
    Map(&'static Shape),
    Object(&'static [Field]),
}

#[derive(Clone, Copy)]
pub(crate) struct Field {
    pub name: &'static str,
    pub shape: Shape,
    pub absent: Absent,
    pub versions: Versions,
}

/// What it means to leave a field out.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Absent {
    Nothing,
    Mistake,
    Text(&'static str),
    Number(u16),
    True,
    /// A mapping with its own defaults.
    Empty,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Versions {
    Both,
    OnlyV1Beta4,
    /// In v1beta4 this field of `timeouts` has taken its place.
    MovedToTimeouts(&'static str),
}

const fn field(name: &'static str, shape: Shape) -> Field {
    Field { name, shape, absent: Absent::Nothing, versions: Versions::Both }
}

const fn text(name: &'static str, check: fn(&str) -> Verdict) -> Field {
    field(name, Shape::Text(check))
}

const fn switch(name: &'static str) -> Field {
    field(name, Shape::Bool)
}

const fn object(name: &'static str, fields: &'static [Field]) -> Field {
    field(name, Shape::Object(fields))
}

impl Field {
    const fn absent(self, absent: Absent) -> Self {
        Self { absent, ..self }
    }

    const fn or(self, default: &'static str) -> Self {
        self.absent(Absent::Text(default))
    }

    const fn required(self) -> Self {
        self.absent(Absent::Mistake)
    }

    const fn filled(self) -> Self {
        self.absent(Absent::Empty)
    }

    const fn v1beta4(self) -> Self {
        Self { versions: Versions::OnlyV1Beta4, ..self }
    }

    const fn moved_to_timeouts(self, name: &'static str) -> Self {
        Self { versions: Versions::MovedToTimeouts(name), ..self }
    }
}

pub(crate) const CLUSTER: Shape = Shape::Object(&[
    API_VERSION,
    KIND,
    object("etcd", &[object("local", LOCAL_ETCD), object("external", EXTERNAL_ETCD)]),
    object("networking", NETWORKING).filled(),
    text("kubernetesVersion", checks::any),
    text("controlPlaneEndpoint", parses::<Endpoint>),
    object("apiServer", API_SERVER),
    object("controllerManager", &[EXTRA_ARGS, EXTRA_VOLUMES, EXTRA_ENVS]),
    object("scheduler", &[EXTRA_ARGS, EXTRA_VOLUMES, EXTRA_ENVS]),
    object("dns", &[IMAGE_REPOSITORY, IMAGE_TAG, switch("disabled").v1beta4()]),
    object("proxy", &[switch("disabled")]).v1beta4(),
    CERTIFICATES_DIR,
    IMAGE_REPOSITORY.or(ClusterConfiguration::DEFAULT_IMAGE_REPOSITORY),
    field("featureGates", Shape::Map(&Shape::Bool)),
    text("clusterName", checks::any).or("kubernetes"),
    text("encryptionAlgorithm", parses::<EncryptionAlgorithm>).or(EncryptionAlgorithm::Rsa2048.as_str()).v1beta4(),
    LEAF_VALIDITY,
    CA_VALIDITY,
]);

pub(crate) const INIT: Shape = Shape::Object(&[
    API_VERSION,
    KIND,
    DRY_RUN,
    field("bootstrapTokens", BOOTSTRAP_TOKENS),
    NODE_REGISTRATION,
    LOCAL_API_ENDPOINT,
    CERTIFICATE_KEY,
    SKIP_PHASES,
    PATCHES,
    TIMEOUTS,
]);

pub(crate) const JOIN: Shape = Shape::Object(&[
    API_VERSION,
    KIND,
    DRY_RUN,
    NODE_REGISTRATION,
    text("caCertPath", checks::ca_cert_path).or("/etc/kubernetes/pki/ca.crt"),
    object("discovery", DISCOVERY),
    object("controlPlane", &[LOCAL_API_ENDPOINT, CERTIFICATE_KEY]),
    SKIP_PHASES,
    PATCHES,
    TIMEOUTS,
]);

pub(crate) const RESET: Shape = Shape::Object(&[
    API_VERSION,
    KIND,
    DRY_RUN,
    switch("cleanupTmpDir"),
    CERTIFICATES_DIR,
    CRI_SOCKET,
    switch("force"),
    IGNORE_PREFLIGHT_ERRORS,
    SKIP_PHASES,
    field("unmountFlags", Shape::List(&Shape::Text(parses::<UnmountFlag>))),
    TIMEOUTS,
]);

pub(crate) const UPGRADE: Shape = Shape::Object(&[
    API_VERSION,
    KIND,
    object("apply", UPGRADE_APPLY).filled(),
    object("diff", &[TARGET_VERSION, field("contextLines", Shape::Count(u32::MAX as u64)).absent(Absent::Number(3))])
        .filled(),
    object("node", UPGRADE_NODE).filled(),
    object("plan", UPGRADE_PLAN).filled(),
    TIMEOUTS,
]);

pub(crate) const EXTRAS: Shape = Shape::Object(&[
    API_VERSION,
    KIND,
    object("servingCertificates", &[ENABLED, switch("pinFirstRequest")]),
    object("renewal", &[ENABLED]),
    object("balancer", &[ENABLED, switch("kubeProxy")]),
    object("snapshots", SNAPSHOTS),
    object("etcdMaintenance", &[ENABLED]),
    object("virtualIP", &[ENABLED, text("address", checks::advertise_address), text("interface", checks::any)]),
    object("encryption", &[ENABLED, field("resources", Shape::List(&Shape::Text(checks::resource)))]),
    text("profile", parses::<crate::Profile>),
]);

pub(crate) const FLEET: Shape = Shape::Object(&[
    API_VERSION,
    KIND,
    SSH,
    field("hosts", Shape::List(&Shape::Object(FLEET_HOST))).required(),
    field("files", Shape::List(&Shape::Object(FLEET_FILE))),
    field("manifests", WORDS),
    object("rollout", ROLLOUT).filled(),
    text("bundle", checks::any),
]);

pub(crate) const ARG: Shape = Shape::Object(&[text("name", checks::flag_name).required(), VALUE]);
pub(crate) const LEAF_VALIDITY: Field = text("certificateValidityPeriod", checks::period).or("8760h").v1beta4();
pub(crate) const CA_VALIDITY: Field = text("caCertificateValidityPeriod", checks::period).or("87600h").v1beta4();

pub(crate) const BOOTSTRAP_TOKENS: Shape = Shape::List(&Shape::Object(&[
    text("token", parses::<Token>),
    text("description", checks::any),
    text("ttl", checks::duration),
    text("expires", checks::time),
    field("usages", Shape::List(&Shape::Text(parses::<TokenUsage>))),
    field("groups", Shape::List(&Shape::Text(checks::bootstrap_group))),
]));

const SANS: Shape = Shape::List(&Shape::Text(checks::san));
const WORDS: Shape = Shape::List(&Shape::Text(checks::any));

const API_VERSION: Field = text("apiVersion", checks::any);
const KIND: Field = text("kind", checks::any);
const NAME: Field = text("name", checks::any).required();
const KEY: Field = text("key", checks::any).required();
const VALUE: Field = text("value", checks::any);
const ENABLED: Field = switch("enabled");
const DRY_RUN: Field = switch("dryRun").v1beta4();
const SKIP_PHASES: Field = field("skipPhases", WORDS);
const IGNORE_PREFLIGHT_ERRORS: Field = field("ignorePreflightErrors", WORDS);
const PATCHES: Field = object("patches", &[text("directory", checks::any)]);
const CERTIFICATE_KEY: Field = text("certificateKey", parses::<CertificateKey>);
const CERTIFICATES_DIR: Field = text("certificatesDir", checks::absolute_path).or("/etc/kubernetes/pki");
const CRI_SOCKET: Field = text("criSocket", checks::cri_socket).or("unix:///var/run/containerd/containerd.sock");
const IMAGE_REPOSITORY: Field = text("imageRepository", checks::image_repository);
const IMAGE_TAG: Field = text("imageTag", checks::image_tag);
const EXTRA_ARGS: Field = field("extraArgs", Shape::Args);
const EXTRA_ENVS: Field =
    field("extraEnvs", Shape::List(&Shape::Object(&[NAME, VALUE, object("valueFrom", ENV_SOURCE)]))).v1beta4();
const EXTRA_VOLUMES: Field = field("extraVolumes", Shape::List(&Shape::Object(VOLUME)));

const TARGET_VERSION: Field = text("kubernetesVersion", checks::any);
const CERTIFICATE_RENEWAL: Field = switch("certificateRenewal").absent(Absent::True);
const ETCD_UPGRADE: Field = switch("etcdUpgrade").absent(Absent::True);
const PULL_POLICY: Field = text("imagePullPolicy", parses::<PullPolicy>).or(PullPolicy::IfNotPresent.as_str());

const UPGRADE_APPLY: &[Field] = &[
    TARGET_VERSION,
    switch("allowExperimentalUpgrades"),
    switch("allowRCUpgrades"),
    CERTIFICATE_RENEWAL,
    DRY_RUN,
    ETCD_UPGRADE,
    switch("forceUpgrade"),
    IGNORE_PREFLIGHT_ERRORS,
    PULL_POLICY,
    switch("imagePullSerial"),
    PATCHES,
    switch("printConfig"),
    SKIP_PHASES,
];

const UPGRADE_NODE: &[Field] = &[
    CERTIFICATE_RENEWAL,
    DRY_RUN,
    ETCD_UPGRADE,
    IGNORE_PREFLIGHT_ERRORS,
    PULL_POLICY,
    switch("imagePullSerial"),
    PATCHES,
    SKIP_PHASES,
];

const UPGRADE_PLAN: &[Field] = &[
    TARGET_VERSION,
    switch("allowExperimentalUpgrades"),
    switch("allowRCUpgrades"),
    DRY_RUN,
    ETCD_UPGRADE,
    IGNORE_PREFLIGHT_ERRORS,
    switch("printConfig"),
];

const SNAPSHOTS: &[Field] = &[
    ENABLED,
    text("every", checks::period),
    field("keep", Shape::Count(u32::MAX as u64)),
    text("copyTo", checks::backup_place),
    field("recipients", Shape::List(&Shape::Text(checks::age_recipient))),
    switch("allowUnencryptedCopies"),
];

const SSH: Field = object(
    "ssh",
    &[text("user", checks::ssh_user), field("port", Shape::Count(u16::MAX as u64)), text("identityFile", checks::any)],
);

const FLEET_HOST: &[Field] = &[
    text("address", checks::ssh_address).required(),
    text("role", parses::<Role>).required(),
    text("name", checks::node_name),
    text("nodeIP", checks::node_ips),
    field("labels", Shape::Map(&Shape::Text(checks::label_value))),
    field("taints", Shape::List(&Shape::Object(TAINT))),
    SSH,
];

const FLEET_FILE: &[Field] = &[
    text("from", checks::any).required(),
    text("to", checks::file_path).required(),
    field("roles", Shape::List(&Shape::Text(parses::<Role>))),
    text("mode", checks::file_mode).or("0600"),
];

const ROLLOUT: &[Field] = &[
    text("maxUnavailable", checks::count_or_percentage).or("10%"),
    text("drainTimeout", checks::period).or("10m"),
    text("readyTimeout", checks::period).or("10m"),
    switch("force"),
];

const ENV_SOURCE: &[Field] = &[
    object("fieldRef", &[API_VERSION.or("v1"), text("fieldPath", checks::any).required()]),
    object(
        "resourceFieldRef",
        &[
            text("containerName", checks::any),
            text("resource", checks::any).required(),
            field("divisor", Shape::Any).or("0"),
        ],
    ),
    object("configMapKeyRef", &[NAME, KEY, switch("optional")]),
    object("secretKeyRef", &[NAME, KEY, switch("optional")]),
    field("fileKeyRef", Shape::Map(&Shape::Any)),
];

const VOLUME: &[Field] = &[
    NAME,
    text("hostPath", checks::any).required(),
    text("mountPath", checks::any).required(),
    switch("readOnly"),
    text("pathType", checks::path_type),
];

const API_SERVER: &[Field] = &[
    EXTRA_ARGS,
    EXTRA_VOLUMES,
    EXTRA_ENVS,
    field("certSANs", SANS),
    text("timeoutForControlPlane", checks::duration).moved_to_timeouts("controlPlaneComponentHealthCheck"),
];

const NETWORKING: &[Field] = &[
    text("serviceSubnet", parses::<Subnets>).or("10.96.0.0/12"),
    text("podSubnet", parses::<Subnets>),
    text("dnsDomain", checks::dns_name).or("cluster.local"),
];

const LOCAL_ETCD: &[Field] = &[
    IMAGE_REPOSITORY,
    IMAGE_TAG,
    text("dataDir", checks::absolute_path).or("/var/lib/etcd"),
    EXTRA_ARGS,
    EXTRA_ENVS,
    field("serverCertSANs", SANS),
    field("peerCertSANs", SANS),
];

const EXTERNAL_ETCD: &[Field] = &[
    field("endpoints", Shape::List(&Shape::Text(checks::etcd_url))).required(),
    field("httpEndpoints", Shape::List(&Shape::Text(checks::etcd_url))).v1beta4(),
    text("caFile", checks::absolute_path),
    text("certFile", checks::absolute_path),
    text("keyFile", checks::absolute_path),
];

const NODE_REGISTRATION: Field = object(
    "nodeRegistration",
    &[
        text("name", checks::node_name).required(),
        CRI_SOCKET,
        field("taints", Shape::List(&Shape::Object(TAINT))),
        field("kubeletExtraArgs", Shape::Args),
        IGNORE_PREFLIGHT_ERRORS,
        PULL_POLICY,
        switch("imagePullSerial").absent(Absent::True).v1beta4(),
    ],
)
.filled();

const TAINT: &[Field] =
    &[KEY, VALUE, text("effect", parses::<TaintEffect>).required(), text("timeAdded", checks::time)];

const LOCAL_API_ENDPOINT: Field = object(
    "localAPIEndpoint",
    &[
        text("advertiseAddress", checks::advertise_address),
        field("bindPort", Shape::Count(u16::MAX as u64)).absent(Absent::Number(ApiEndpoint::DEFAULT_PORT)),
    ],
)
.filled();

const DISCOVERY: &[Field] = &[
    object("bootstrapToken", TOKEN_DISCOVERY),
    object("file", &[text("kubeConfigPath", checks::discovery_file).required()]),
    text("tlsBootstrapToken", parses::<Token>),
    text("timeout", checks::duration).moved_to_timeouts("discovery"),
];

const TOKEN_DISCOVERY: &[Field] = &[
    text("token", parses::<Token>).required(),
    text("apiServerEndpoint", checks::endpoint_with_port).required(),
    field("caCertHashes", Shape::List(&Shape::Text(checks::ca_pin))),
    switch("unsafeSkipCAVerification"),
];

const TIMEOUTS: Field = object(
    "timeouts",
    &[
        text("controlPlaneComponentHealthCheck", checks::duration),
        text("kubeletHealthCheck", checks::duration),
        text("kubernetesAPICall", checks::duration),
        text("etcdAPICall", checks::duration),
        text("tlsBootstrap", checks::duration),
        text("discovery", checks::duration),
        text("upgradeManifests", checks::duration),
    ],
)
.v1beta4();
