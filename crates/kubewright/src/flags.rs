//! Every flag that commands share, in one table. Commands and phases pick theirs by name.

use Kind::{List, Port, Switch, Text};
use clap::{Arg, ArgAction, ArgMatches, Command};
use serde_json::{Value, json};

#[derive(Clone, Copy)]
enum Kind {
    /// True when given; `--flag=false` is allowed.
    Switch,
    /// One value, with its name in help.
    Text(&'static str),
    /// Values with commas between; may be repeated.
    List(&'static str),
    Port,
}

#[rustfmt::skip]
const FLAGS: &[(&str, Kind, &str)] = &[
    ("allow-deprecated-api", Switch, "Give no warning for a deprecated API version"),
    ("allow-experimental-api", Switch, "Accept experimental API versions, of which there are none"),
    ("allow-experimental-upgrades", Switch, "Allow a version that is an alpha, a beta or a release candidate"),
    ("allow-missing-template-keys", Switch, "Let a template name a field that is not there [default: true]"),
    ("allow-quorum-loss", Switch, "Go on even if etcd's other members lose their quorum, or have lost it"),
    ("allow-release-candidate-upgrades", Switch, "Allow a version that is a release candidate"),
    ("apiserver-advertise-address", Text("IP"), "The address at which this node's API server is reached [default: that of the default route]"),
    ("apiserver-bind-port", Port, "The port of this node's API server [default: 6443]"),
    ("apiserver-cert-extra-sans", List("NAMES"), "Extra SANs (DNS names or IPs) for the API server's certificate"),
    ("apiserver-extra-args", List("NAME=VALUE"), "Deprecated: write apiServer.extraArgs"),
    ("cert-dir", Text("DIR"), "The directory of certificates and keys [default: /etc/kubernetes/pki]"),
    ("certificate-key", Text("HEX"), "The 32-byte key that encrypts the uploaded control-plane certificates"),
    ("certificate-renewal", Switch, "Renew the certificates of each component that is replaced [default: true]"),
    ("cleanup-tmp-dir", Switch, "Also empty /etc/kubernetes/tmp"),
    ("client-name", Text("NAME"), "The user's name, and the common name of its certificate"),
    ("component-configs", List("KINDS"), "Also print these: KubeletConfiguration, KubeProxyConfiguration"),
    ("config", Text("FILE"), "A kubeadm configuration file"),
    ("control-plane", Switch, "Make this node a control plane"),
    ("control-plane-endpoint", Text("HOST[:PORT]"), "A name or address that leads to any control plane"),
    ("controller-manager-extra-args", List("NAME=VALUE"), "Deprecated: write controllerManager.extraArgs"),
    ("cri-socket", Text("URL"), "The container runtime's socket [default: the one that is found]"),
    ("description", Text("TEXT"), "What the token is for"),
    ("discovery-file", Text("FILE|URL"), "A kubeconfig that gives the cluster's address and CA"),
    ("discovery-token", Text("TOKEN"), "The token whose signature on cluster-info is checked"),
    ("discovery-token-ca-cert-hash", List("sha256:HEX"), "Public key hashes; the cluster's CA must match one"),
    ("discovery-token-unsafe-skip-ca-verification", Switch, "Join with no pin, trusting anyone who knows the token"),
    ("dry-run", Switch, "Show what would be done, and change nothing"),
    ("etcd-upgrade", Switch, "Upgrade stacked etcd too [default: true]"),
    ("feature-gates", List("NAME=BOOL"), "kubeadm's feature gates"),
    ("force", Switch, "Do not ask for confirmation; in an upgrade, also ignore kubelet version skew"),
    ("groups", List("GROUPS"), "The groups that the token's bearer is in [default: system:bootstrappers:kubeadm:default-node-token]"),
    ("identity", Text("FILE"), "The age private key of an encrypted snapshot"),
    ("ignore-preflight-errors", List("CHECKS"), "Checks whose errors count as warnings, or 'all'"),
    ("image-repository", Text("REPOSITORY"), "Where the control-plane images come from [default: registry.k8s.io]"),
    ("kubeconfig", Text("FILE"), "The kubeconfig for talking to the cluster [default: /etc/kubernetes/admin.conf]"),
    ("kubeconfig-dir", Text("DIR"), "The directory of kubeconfig files [default: /etc/kubernetes]"),
    ("kubernetes-version", Text("VERSION"), "The version of the control plane [default: that of the installed kubelet]"),
    ("new-config", Text("FILE"), "Where to write the result, with mode 0600 [default: standard output]"),
    ("node-name", Text("NAME"), "This node's name [default: the host name]"),
    ("old-config", Text("FILE"), "The configuration file to convert"),
    ("org", List("GROUPS"), "The user's groups, which are the organizations of its certificate"),
    ("output", Text("FORMAT"), "The format of the output"),
    ("patches", Text("DIR"), "A directory of patches, each named target[suffix][+strategic|merge|json].yaml or .json"),
    ("pod-network-cidr", Text("CIDR"), "The range of pod addresses, from which each node is given a part"),
    ("print-config", Switch, "Print the cluster's configuration first"),
    ("print-join-command", Switch, "Print the whole join command, not only the token"),
    ("print-manifest", Switch, "Print the add-on's objects, and do not install them"),
    ("scheduler-extra-args", List("NAME=VALUE"), "Deprecated: write scheduler.extraArgs"),
    ("service-cidr", Text("CIDR"), "The range of Service addresses [default: 10.96.0.0/12]"),
    ("service-dns-domain", Text("DOMAIN"), "The DNS domain of Services [default: cluster.local]"),
    ("show-managed-fields", Switch, "Keep managedFields in the output; this command's objects have none"),
    ("skip-certificate-key-print", Switch, "Keep the certificate key out of the output"),
    ("skip-phases", List("PHASES"), "Phases to leave out"),
    ("skip-token-print", Switch, "Keep the bootstrap token out of the output"),
    ("tls-bootstrap-token", Text("TOKEN"), "The token with which the kubelet asks for its certificate"),
    ("token", Text("TOKEN"), "A bootstrap token, such as abcdef.0123456789abcdef"),
    ("token-ttl", Text("DURATION"), "How long the token lasts; 0 is for ever [default: 24h]"),
    ("ttl", Text("DURATION"), "How long the token lasts; 0 is for ever [default: 24h]"),
    ("upload-certs", Switch, "Store the shared certificates, encrypted, for other control planes to fetch"),
    ("usages", List("USAGES"), "What the token may be used for [default: signing,authentication]"),
    ("validity-period", Text("DURATION"), "How long the certificate lasts [default: 8760h]"),
    ("yes", Switch, "Do not ask for confirmation"),
];

const SHORT: &[(&str, char)] = &[("force", 'f'), ("output", 'o'), ("yes", 'y')];

/// A subcommand with the named flags.
pub fn command(name: &'static str, about: impl Into<String>, flags: &[&str]) -> Command {
    Command::new(name).about(about.into()).args(arguments(flags))
}

/// The named flags.
pub fn arguments(names: &[&str]) -> impl Iterator<Item = Arg> {
    debug_assert!(names.iter().all(|name| FLAGS.iter().any(|flag| flag.0 == *name)), "one of {names:?} is unknown");
    FLAGS.iter().filter(|flag| names.contains(&flag.0)).map(|&(name, kind, help)| argument(name, kind, help))
}

/// `--kubeconfig` for a command that reads it with [`Given::kubeconfig`].
pub fn users_kubeconfig() -> Arg {
    let help = "The kubeconfig for talking to the cluster [default: $KUBECONFIG, ~/.kube/config or /etc/kubernetes/admin.conf]";
    argument("kubeconfig", Text("FILE"), help)
}

/// A flag that is true when given, and may be written `--flag=false`.
pub fn switch(name: &'static str, help: &'static str) -> Arg {
    argument(name, Switch, help)
}

/// A flag of kubeadm's that we cannot honour. Any value but the empty one is an error that gives `reason`.
pub fn refused(name: &'static str, reason: &'static str) -> Arg {
    let parser = move |value: &str| if value.is_empty() { Ok(String::new()) } else { Err(reason) };
    Arg::new(name).long(name).value_name("VALUE").help(format!("Refused: {reason}")).value_parser(parser)
}

fn argument(name: &'static str, kind: Kind, help: &'static str) -> Arg {
    let short = SHORT.iter().find(|(long, _)| *long == name).map(|(_, short)| *short);
    let arg = Arg::new(name).long(name).short(short).help(help);
    match kind {
        Switch => {
            let arg = arg.num_args(0..=1).require_equals(true).default_missing_value("true");
            arg.value_name("BOOL").value_parser(parse_bool)
        }
        Text(value) => arg.value_name(value).allow_hyphen_values(true),
        List(value) => arg.value_name(value).action(ArgAction::Append).value_delimiter(','),
        Port => arg.value_name("PORT").value_parser(clap::value_parser!(u16)),
    }
}

/// The spellings that Go accepts.
pub fn parse_bool(text: &str) -> Result<bool, String> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
        _ => Err("it must be true or false".to_owned()),
    }
}

/// What the command line gave to one subcommand. A flag that the subcommand does not have reads as not given.
#[derive(Clone, Copy)]
pub struct Given<'a>(pub &'a ArgMatches);

impl<'a> Given<'a> {
    pub fn switch(self, name: &str) -> bool {
        self.one::<bool>(name).is_some_and(|on| *on)
    }

    /// An empty value counts as none, since templates write `--flag=` for what is not set.
    pub fn text(self, name: &str) -> Option<&'a str> {
        self.one::<String>(name).map(String::as_str).filter(|text| !text.is_empty())
    }

    /// A value that the command cannot do without.
    pub fn required(self, name: &str) -> node::Result<&'a str> {
        self.text(name).ok_or_else(|| node::Failure::new(format!("the --{name} flag is mandatory")))
    }

    pub fn list(self, name: &str) -> Vec<String> {
        let values = self.0.try_get_many::<String>(name).ok().flatten().into_iter().flatten();
        values.map(|value| value.trim().to_owned()).filter(|value| !value.is_empty()).collect()
    }

    /// `--kubeconfig`, or else the first that exists of `$KUBECONFIG`, the user's own and `admin.conf`.
    pub fn kubeconfig(self) -> String {
        let listed = std::env::var("KUBECONFIG").unwrap_or_default();
        let own = std::env::var("HOME").map(|home| format!("{home}/.kube/config")).unwrap_or_default();
        let found = listed.split(':').chain([own.as_str()]).find(|file| std::path::Path::new(file).is_file());
        self.text("kubeconfig").or(found).unwrap_or(render::paths::ADMIN_CONF).to_owned()
    }

    /// A flag's value as it would stand in a configuration file.
    pub fn value(self, name: &str) -> Option<Value> {
        match FLAGS.iter().find(|flag| flag.0 == name)?.1 {
            Switch => self.one::<bool>(name).map(|on| json!(on)),
            Text(_) => self.text(name).map(Value::from),
            List(_) => Some(self.list(name)).filter(|list| !list.is_empty()).map(Value::from),
            Port => self.one::<u16>(name).map(|port| json!(port)),
        }
    }

    /// The names of the table's flags that have a value.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        FLAGS.iter().map(|flag| flag.0).filter(move |name| self.value(name).is_some())
    }

    fn one<T: Clone + Send + Sync + 'static>(self, name: &str) -> Option<&'a T> {
        self.0.try_get_one(name).ok().flatten()
    }
}
