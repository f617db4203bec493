//! `certs`.

use std::collections::BTreeSet;

use clap::{Arg, ArgAction, ArgMatches, Command};
use config::{ClusterConfiguration, HostFacts, Kind};
use jiff::Timestamp;
use node::{
    Failure, Report, Result,
    pki::{Expiry, Leaf, Pki, PkiDirectories, Renewable, Renewal},
};
use render::{certificates, kubeconfig::Identity, paths};
use serde_json::{Value, json};

use crate::{
    documents::{
        self, Fields,
        this_cluster::{self, Source},
    },
    flags::{self, Given},
    output::{self, Format, table},
    phases::{self, group},
    terminal::{Terminal, caution, print},
};

const FIELDS: Fields = &[("cert-dir", Kind::Cluster, "certificatesDir")];

pub fn command() -> Command {
    let leaf = |name, about: &str| flags::command(name, about, &["cert-dir", "config", "kubeconfig"]);
    let help = "Then restart the components that do not reload their certificates, one node at a time";
    let restart = Arg::new("restart").long("restart").action(ArgAction::SetTrue).help(help);
    let renewal = |name, about: &str| leaf(name, about).arg(&restart);
    let each = Renewable::all().into_iter().map(|one| renewal(one.name(), &format!("Renew the {}", one.description())));
    let requests = ["cert-dir", "config", "kubeconfig-dir"];
    group("certs", "Check, renew and request this control plane's certificates").alias("certificates").subcommands([
        output::attach(leaf("check-expiration", "Show when each certificate expires")),
        group("renew", "Issue certificates again, with new keys and the same SANs")
            .subcommand(renewal("all", "Renew all of these"))
            .subcommands(each),
        flags::command("generate-csr", "Write private keys and CSRs for an external CA to sign", &requests),
        flags::command("certificate-key", "Print a random key for --certificate-key", &[]),
    ])
}

pub async fn run(matches: &ArgMatches) -> Result {
    let (certificate, given) = phases::chosen(matches);
    match matches.subcommand_name() {
        Some("check-expiration") => check_expiration(given).await,
        Some("renew") => renew(certificate.as_deref().unwrap_or_default(), given).await,
        Some("generate-csr") => generate_requests(given).await,
        _ => print(&(node::secrets::certificate_key()?.expose() + "\n")),
    }
}

async fn check_expiration(given: Given<'_>) -> Result {
    let format = Format::of(given)?;
    let terminal = if matches!(format, Format::Text) { Terminal::default() } else { Terminal::for_data() };
    let cluster = configuration("check-expiration", given, &terminal).await?;
    let (found, now) = (Pki::new(&cluster, PkiDirectories::of(&cluster)).expiration()?, Timestamp::now());
    let objects = |list: &[Expiry]| list.iter().map(|expiry| object(expiry, now)).collect::<Vec<_>>();
    let object = json!({
        "apiVersion": output::API_VERSION,
        "kind": "CertificateExpirationInfo",
        "certificates": objects(&found.certificates),
        "certificateAuthorities": objects(&found.authorities),
    });
    format.print(&[object], || {
        let (ca, ends, left, external) = ("CERTIFICATE AUTHORITY", "EXPIRES", "RESIDUAL TIME", "EXTERNALLY MANAGED");
        let leaves = found.certificates.iter().map(|expiry| row(expiry, now));
        let authorities = found.authorities.iter().map(|expiry| row(expiry, now));
        let authorities = authorities.map(|[name, ends, left, _, external]| [name, ends, left, external]);
        table(["CERTIFICATE", ends, left, ca, external], leaves)
            + "\n"
            + &table([ca, ends, left, external], authorities)
    })
}

async fn renew(name: &str, given: Given<'_>) -> Result {
    let terminal = Terminal::default();
    let cluster = configuration("renew", given, &terminal).await?;
    let mut wanted = Renewable::all();
    wanted.retain(|one| one.name() == name || name == "all" && one.applies_to(&cluster));
    let _lock = workflow::lock_host(&terminal)?;
    let pki = Pki::new(&cluster, PkiDirectories::of(&cluster));
    pki.prepare_keys(wanted.iter().filter(|one| pki.can_sign(&Leaf::Listed(**one))).count());
    let (mut warned, mut errors) = (Vec::new(), Vec::new());
    for one in wanted {
        // One damaged file must not let the other certificates expire.
        let Ok(outcome) = pki.renew(one, Timestamp::now()).map_err(|error| errors.push((one.name(), error))) else {
            continue;
        };
        let what = one.description();
        outcome.warnings.iter().filter(|warning| !warned.contains(*warning)).for_each(caution);
        warned.extend(outcome.warnings);
        terminal.say(&match outcome.result {
            Renewal::Renewed(_) => format!("{what} renewed"),
            Renewal::External => format!("Detected external {}, {what} can't be renewed", one.issuer().base_name),
            Renewal::Missing => format!("MISSING! {what}"),
        });
    }
    if !errors.is_empty() {
        let names: Vec<_> = errors.iter().map(|(name, _)| *name).collect();
        let reasons: BTreeSet<_> = errors.iter().map(|(_, error)| error.to_string()).collect();
        return Err(Failure::new(format!("could not renew {}", names.join(", "))).lines(reasons));
    }
    if given.switch("restart") {
        let kubeconfig = given.text("kubeconfig").unwrap_or(paths::ADMIN_CONF);
        return workflow::after_renewal::restart(&pki, kubeconfig, &terminal).await;
    }
    workflow::after_renewal::warn_of_stale_mounts(&pki, &terminal).await;
    if name == "all" {
        terminal.say(
            "\nDone renewing certificates. You must restart the kube-apiserver, kube-controller-manager, \
             kube-scheduler and etcd, so that they can use the new certificates.",
        );
    }
    Ok(())
}

async fn generate_requests(given: Given<'_>) -> Result {
    let documents = documents::or_this_cluster(documents::load_mixed(given, FIELDS)?, given, FIELDS, true).await?;
    documents::warn(&documents);
    let config::Init { init, cluster, .. } = documents.init(&documents::facts(&documents)?)?;
    let (node, terminal) = (documents::control_plane(&init), Terminal::default());
    let kubeconfigs = given.text("kubeconfig-dir").unwrap_or(paths::KUBERNETES_DIR);
    let leaves: Vec<_> = certificates::for_cluster(&cluster).filter(|entry| entry.issuer.is_some()).collect();
    let _lock = workflow::lock_host(&terminal)?;
    let pki = Pki::new(&cluster, PkiDirectories { kubeconfigs: kubeconfigs.into(), ..PkiDirectories::of(&cluster) });
    pki.prepare_keys(leaves.len() + Identity::ALL.len());
    terminal.say(&format!("generating keys and CSRs in {}", cluster.certificates_dir));
    for entry in leaves {
        pki.request_certificate(entry, &node)?;
        terminal.say(&format!("  {}", entry.base_name));
    }
    terminal.say(&format!("generating keys and CSRs in {kubeconfigs}"));
    for identity in Identity::ALL {
        pki.request_kubeconfig(identity, &node)?;
        terminal.say(&format!("  {}", identity.file_name()));
    }
    Ok(())
}

/// That of `--config`, or else this host's cluster's. `--cert-dir` has the last word.
async fn configuration(tag: &str, given: Given<'_>, terminal: &Terminal) -> Result<ClusterConfiguration> {
    if given.text("config").is_some() {
        let documents = documents::load_mixed(given, FIELDS)?;
        documents::warn(&documents);
        return Ok(documents.cluster(&documents::facts(&documents)?)?);
    }
    let asks = this_cluster::can_be_asked(given.text("kubeconfig"));
    let say = |line: &str| asks.then(|| terminal.say(line));
    say(&format!(
        "[{tag}] Reading configuration from the \"kubeadm-config\" ConfigMap in namespace \"kube-system\"..."
    ));
    let fall_back = |failure, to| {
        asks.then(|| caution(failure));
        say(&format!("[{tag}] Error reading configuration from the Cluster. Falling back to {to}\n"));
    };
    let mut cluster = match this_cluster::find(given.text("kubeconfig")).await {
        Source::Stored(cluster) => {
            say("");
            cluster
        }
        Source::Agent(cluster, failure) => {
            fall_back(failure, "the agent's copy of it");
            cluster
        }
        Source::Files(failure) => {
            fall_back(failure, "default configuration");
            documents::with_flags(this_cluster::shown_by_files(), given, FIELDS)?.cluster(&HostFacts::default())?
        }
    };
    cluster.certificates_dir = given.text("cert-dir").map_or(cluster.certificates_dir, str::to_owned);
    Ok(cluster)
}

fn object(expiry: &Expiry, now: Timestamp) -> Value {
    let end = expiry.validity.map(|validity| validity.not_after);
    let mut object = json!({
        "name": expiry.name,
        "expirationDate": end.map(|end| format!("{end:.0}")),
        "residualTime": end.map_or(0, |end| end.duration_since(now).as_secs()),
        "externallyManaged": end.is_some() && expiry.externally_managed,
        "missing": end.is_none(),
    });
    if let Some(ca) = end.and(expiry.ca_name) {
        object["caName"] = json!(ca);
    }
    object
}

fn row(expiry: &Expiry, now: Timestamp) -> [String; 5] {
    let Some(end) = expiry.validity.map(|validity| validity.not_after) else {
        return [&format!("!MISSING! {}", expiry.name), "", "", "", ""].map(str::to_owned);
    };
    [
        expiry.name.to_owned(),
        end.strftime("%b %d, %Y %H:%M UTC").to_string(),
        output::duration(end.duration_since(now).as_secs()),
        expiry.ca_name.unwrap_or_default().to_owned(),
        if expiry.externally_managed { "yes" } else { "no" }.to_owned(),
    ]
}
