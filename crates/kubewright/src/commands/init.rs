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

pub fn command() -> Command {
    let mut names = vec!["config", "output", "skip-certificate-key-print", "skip-token-print", "upload-certs"];
    names.extend(FIELDS.iter().map(|field| field.0));
    let command = flags::command("init", "Make this host the first control plane of a new cluster", &names);
    phases::attach(command, &init::phases(), |phase| phase)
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
    let outcome = init::run(documents::start(program, documents::load(given, FIELDS)?, phase, given)?, options).await?;
    Format::of(given)?.print(&[outcome], String::new)
}
