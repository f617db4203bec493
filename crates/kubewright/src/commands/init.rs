//! `init`.

use clap::{ArgMatches, Command};
use config::Kind::{Cluster, Init};
use ops::Result;
use workflow::{Program, init};

use crate::{
    documents::{self, Fields},
    flags,
    output::Format,
    phases,
};

pub const FIELDS: Fields = &[
    ("apiserver-advertise-address", Init, "localAPIEndpoint.advertiseAddress"),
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
    let documents = documents::load(given, &[FIELDS, EXTRA_ARGS].concat())?;
    let outcome = init::run(documents::start(program, documents, phase, given)?, options).await?;
    Format::of(given)?.print(&[outcome], String::new)
}
