//! `init`.

use clap::{ArgMatches, Command};
use config::{
    Documents,
    Kind::{Cluster, Init},
};
use node::Result;
use workflow::{Program, init};

use crate::{
    documents::{self, Fields},
    flags,
    output::Format,
    phases,
};

const ADDRESS: &str = "localAPIEndpoint.advertiseAddress";

pub const FIELDS: Fields = &[
    ("apiserver-advertise-address", Init, ADDRESS),
    ("apiserver-bind-port", Init, "localAPIEndpoint.bindPort"),
    ("apiserver-cert-extra-sans", Cluster, "apiServer.certSANs"),
    ("cert-dir", Cluster, "certificatesDir"),
    ("certificate-key", Init, "certificateKey"),
    ("control-plane-endpoint", Cluster, "controlPlaneEndpoint"),
    ("cri-socket", Init, "nodeRegistration.criSocket"),
    ("dry-run", Init, "dryRun"),
    ("feature-gates", Cluster, "featureGates"),
    ("ignore-preflight-errors", Init, "nodeRegistration.ignorePreflightErrors"),
    ("image-repository", Cluster, "imageRepository"),
    ("kubernetes-version", Cluster, "kubernetesVersion"),
    ("node-name", Init, "nodeRegistration.name"),
    ("patches", Init, "patches.directory"),
    ("pod-network-cidr", Cluster, "networking.podSubnet"),
    ("service-cidr", Cluster, "networking.serviceSubnet"),
    ("service-dns-domain", Cluster, "networking.dnsDomain"),
    ("skip-phases", Init, "skipPhases"),
    ("token", Init, "bootstrapTokens[0].token"),
    ("token-ttl", Init, "bootstrapTokens[0].ttl"),
];

/// Flags that only the phases of `control-plane` have, and that kubeadm's help no longer shows.
const EXTRA_ARGS: Fields = &[
    ("apiserver-extra-args", Cluster, "apiServer.extraArgs"),
    ("controller-manager-extra-args", Cluster, "controllerManager.extraArgs"),
    ("scheduler-extra-args", Cluster, "scheduler.extraArgs"),
];

pub fn command() -> Command {
    let mut names = vec!["config", "output", "skip-certificate-key-print", "skip-token-print", "upload-certs"];
    names.extend(FIELDS.iter().map(|field| field.0));
    let command = flags::command("init", "Make this host the first control plane of a new cluster", &names);
    let mut tree = init::phases();
    for phase in tree.iter_mut().filter(|phase| phase.name == "control-plane").flat_map(|group| &mut group.children) {
        let own = EXTRA_ARGS.iter().map(|field| field.0).filter(|flag| flag.starts_with(phase.name));
        phase.flags.extend(own);
    }
    phases::attach(command, &tree, |phase| phase)
}

pub async fn run(program: Program, matches: &ArgMatches) -> Result {
    let (phase, given) = phases::chosen(matches);
    let options = init::Options {
        upload_certs: given.switch("upload-certs"),
        skip_token_print: given.switch("skip-token-print"),
        skip_certificate_key_print: given.switch("skip-certificate-key-print"),
        print_manifest: given.switch("print-manifest"),
        kubeconfig: given.text("kubeconfig").map(str::to_owned),
        kubeconfig_dir: given.text("kubeconfig-dir").map(str::to_owned),
    };
    let fields = &[FIELDS, EXTRA_ARGS].concat();
    let mut documents = documents::load(given, fields)?;
    if let Some(phase) = &phase {
        let issues = ["certs", "kubeconfig"].iter().any(|group| phase.starts_with(group));
        documents = documents::or_this_cluster(documents, given, fields, issues).await?;
        if !shows_address(phase, &documents)
            && documents.get(Init, ADDRESS).is_none_or(|it| it == "0.0.0.0" || it == "::")
        {
            let host = documents::facts(&documents)?;
            if let (None, None, Some(any)) = (host.ipv4, host.ipv6, host.with_any_address().ipv4) {
                documents.set(Init, ADDRESS, any.to_string(), "this host");
            }
        }
    }
    let outcome = init::run(documents::start(program, documents, phase, given)?, options).await?;
    Format::of(given)?.print(&[outcome], String::new)
}

/// Whether this node's address is in what a phase makes. Where it is not, the host needs no default route.
fn shows_address(phase: &str, documents: &Documents) -> bool {
    match phase.split_once('/').unwrap_or((phase, "all")) {
        ("certs", name) => ["all", "apiserver", "etcd-server", "etcd-peer"].contains(&name),
        ("kubeconfig", "admin" | "super-admin") | ("show-join-command", _) => {
            documents.get(Cluster, "controlPlaneEndpoint").is_none()
        }
        ("upload-certs" | "upload-config" | "mark-control-plane" | "bootstrap-token", _) | ("addon", "coredns") => {
            false
        }
        _ => true,
    }
}
