//! `config`.

use std::{net::Ipv4Addr, os::unix::fs::MetadataExt};

use clap::{ArgMatches, Command};
use config::{Defaults, Documents, HostFacts, Kind, PullPolicy, Warning};
use host::{cri::Runtime, files};
use node::{Failure, Result, images::Pull};
use serde_json::json;

use crate::{
    documents::{self, Fields},
    flags::{self, Given},
    output::{self, Format},
    phases::{self, group},
    terminal::{Terminal, caution, print},
};

const DEFAULTS: [(&str, Defaults); 4] = [
    ("init-defaults", Defaults::Init),
    ("join-defaults", Defaults::Join),
    ("reset-defaults", Defaults::Reset),
    ("upgrade-defaults", Defaults::Upgrade),
];

const IMAGE_FIELDS: Fields = &[
    ("cri-socket", Kind::Init, "nodeRegistration.criSocket"),
    ("feature-gates", Kind::Cluster, "featureGates"),
    ("image-repository", Kind::Cluster, "imageRepository"),
    ("kubernetes-version", Kind::Cluster, "kubernetesVersion"),
];

pub fn command() -> Command {
    let defaults = DEFAULTS.map(|(name, subject)| {
        let about = format!("Print the default configuration of {}", name.trim_end_matches("-defaults"));
        flags::command(name, about, if subject == Defaults::Init { &["component-configs"] } else { &[] })
    });
    let images = ["config", "feature-gates", "image-repository", "kubernetes-version"];
    let migrate = ["allow-experimental-api", "new-config", "old-config"];
    group("config", "Print, check and convert configuration, and list its images")
        .arg(flags::refused("kubeconfig", "no config command talks to a cluster").global(true))
        .subcommands([
            group("print", "Print a configuration to start from").subcommands(defaults),
            flags::command(
                "validate",
                "Report every mistake in a file",
                &["allow-deprecated-api", "allow-experimental-api", "config"],
            ),
            flags::command("migrate", "Convert a file to v1beta4, with the defaults filled in", &migrate),
            group("images", "List or fetch the images that a control plane needs").subcommands([
                output::attach(flags::command("list", "List the images", &images)),
                flags::command("pull", "Fetch the images", &[&images[..], &["cri-socket"]].concat()),
            ]),
        ])
}

pub async fn run(matches: &ArgMatches) -> Result {
    let (inner, given) = phases::chosen(matches);
    let subject = DEFAULTS.iter().find(|(name, _)| inner.as_deref() == Some(name));
    match (matches.subcommand_name(), inner.as_deref(), subject) {
        (_, _, Some((_, subject))) => print_defaults(*subject, given),
        (Some("validate"), ..) => {
            checked(given.required("config")?, given.switch("allow-deprecated-api")).and_then(|_| print("ok\n"))
        }
        (Some("migrate"), ..) => migrate(given),
        (_, Some("pull"), _) => pull_images(given).await,
        _ => list_images(given),
    }
}

fn print_defaults(subject: Defaults, given: Given) -> Result {
    let release = super::version::release_of_this_host();
    let mut texts = vec![subject.print(&host::net::hostname(), release)?];
    for kind in given.list("component-configs") {
        let (ipv4, kubelet_version) = (Some(Ipv4Addr::new(1, 2, 3, 4)), Some(release.kubeadm()));
        let host = HostFacts { hostname: "node".to_owned(), ipv4, kubelet_version, ..Default::default() };
        let config::Init { init, cluster, .. } = Documents::default().init(&host)?;
        let component = match kind.parse() {
            Ok(Kind::Kubelet) => render::kubelet::cluster_config(&cluster, None),
            Ok(Kind::KubeProxy) => {
                render::kube_proxy::cluster_config(&cluster, &documents::control_plane(&init), None)?
            }
            _ => {
                let known = format!("{} nor {}", Kind::Kubelet.as_str(), Kind::KubeProxy.as_str());
                return Err(Failure::new(format!("--component-configs: {kind:?} is neither {known}")));
            }
        };
        texts.extend(Some(component.to_yaml()).filter(|text| !texts.contains(text)));
    }
    print(&texts.join("---\n"))
}

/// Reads a file, and fails on anything in it that is wrong or would be passed over.
fn checked(file: &str, allows_deprecated: bool) -> Result<(Documents, HostFacts)> {
    let documents = documents::read(file)?;
    let is_allowed = |warning: &Warning| allows_deprecated && warning.problem.field == "apiVersion";
    documents.warnings().iter().filter(|warning| !warning.strict && !is_allowed(warning)).for_each(caution);
    let host = documents::facts(&documents)?;
    documents.validate(&host)?;
    Ok((documents, host))
}

fn migrate(given: Given) -> Result {
    let old = given.required("old-config")?;
    let (documents, host) = checked(old, false)?;
    let migrated = documents.migrate(&host, node::secrets::token)?;
    let left_out = migrated.left_out.iter().map(|kind| kind.as_str()).collect::<Vec<_>>().join(", ");
    let identity = |file| std::fs::metadata(file).ok().map(|found| (found.dev(), found.ino()));
    match given.text("new-config") {
        None => print(&migrated.yaml)?,
        Some(new) if !left_out.is_empty() && identity(new) == identity(old) => {
            let failure = Failure::new(format!("--new-config: writing over {old} would lose its {left_out}"));
            return Err(failure.line("name another file"));
        }
        Some(new) => files::export(new, &migrated.yaml)?,
    }
    if !left_out.is_empty() {
        caution(format!("left out, as there is nothing to convert: {left_out}; copy those documents from {old}"));
    }
    Ok(())
}

fn list_images(given: Given) -> Result {
    let format = Format::of(given)?;
    let documents = documents::load_mixed(given, IMAGE_FIELDS)?;
    documents::warn(&documents);
    let images = render::images::list(&documents.cluster(&documents::facts(&documents)?)?);
    let object = json!({"apiVersion": output::API_VERSION, "kind": "Images", "images": images});
    format.print(&[object], || images.join("\n") + "\n")
}

async fn pull_images(given: Given<'_>) -> Result {
    let documents = documents::load_mixed(given, IMAGE_FIELDS)?;
    documents::warn(&documents);
    let config::Init { init, cluster, .. } = documents.init(&node::facts::for_config(&documents, Kind::Init)?)?;
    let pull = Pull {
        runtime: &Runtime::connect(&init.node_registration.cri_socket).await?,
        // imagePullPolicy is for preflight. This command is how a tag that has moved is fetched again.
        policy: PullPolicy::Always,
        serial: documents.get(Kind::Init, "nodeRegistration.imagePullSerial").is_some_and(|serial| *serial == true),
        tag: "[config/images]",
        report: &Terminal::default(),
    };
    let errors = pull.all(&render::images::list(&cluster)).await;
    if errors.is_empty() {
        return Ok(());
    }
    Err(Failure::new("some images could not be pulled")
        .lines(errors)
        .line("check imageRepository, the version and network access to the registry"))
}
