//! What every rendering of one cluster shares: its CAs, its service account key, the workers' token and `admin.conf`.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use config::{BootstrapToken, ClusterConfiguration, Documents, Token};
use host::files::{self, PRIVATE};
use jiff::Timestamp;
use node::{
    Failure, Report, Result,
    pki::{Ensured, Pki, PkiDirectories},
};
use pki::{Certificate, PrivateKey};
use render::{
    assets::{self, File},
    certificates::{self, CA, Entry},
    kubeconfig::Identity,
    paths::{self, SERVICE_ACCOUNT_KEY, SERVICE_ACCOUNT_PUBLIC_KEY},
};

use super::{
    directory::{Directory, read_text},
    plan::Plan,
};

/// Texts by their names in a certificates directory, such as `etcd/ca.key`.
pub type Supplied = BTreeMap<String, String>;

pub struct Keys {
    /// The CAs and the service account key, where a control plane has them.
    pub files: Vec<File>,
    /// The cluster's CA.
    pub ca: Certificate,
    pub admin_kubeconfig: PathBuf,
}

/// Reads and checks the CAs and the service account key that `directory` has. Its other files are of no use to a new node.
pub fn supplied(cluster: &ClusterConfiguration, directory: &Path) -> Result<Supplied> {
    let pki = Pki::new(cluster, PkiDirectories { certificates: directory.into(), kubeconfigs: directory.into() });
    let mut found = Supplied::new();
    for name in names(cluster) {
        let path = directory.join(&name);
        if files::exists(&path)? || path.is_symlink() {
            found.insert(name, read_text(&path)?);
        }
    }
    if found.is_empty() {
        let names = names(cluster).join(", ");
        return Err(Failure::new(format!("--ca-dir: {} holds none of {names}", directory.display())));
    }
    for entry in authorities(cluster) {
        if ["crt", "key"].iter().any(|extension| found.contains_key(&format!("{}.{extension}", entry.base_name))) {
            require_key(&pki, entry)?;
        }
    }
    if let Some(public) = found.get(SERVICE_ACCOUNT_PUBLIC_KEY) {
        let key = read_key(&directory.join(SERVICE_ACCOUNT_KEY))?;
        if !key.is_published_in(public).is_ok_and(|published| published) {
            let path = directory.join(SERVICE_ACCOUNT_PUBLIC_KEY);
            return Err(Failure::new(format!("{} does not hold the public half of its key", path.display())));
        }
    }
    for name in found.keys().filter(|name| is_key(name)) {
        read_key(&directory.join(name))?;
    }
    Ok(found)
}

/// Takes in what was supplied, generates what is still missing, and never replaces a key.
pub fn keys(directory: &mut Directory, plan: &Plan, supplied: Supplied, report: &dyn Report) -> Result<Keys> {
    let (cluster, store, now) = (&plan.cluster, directory.secrets().join("pki"), Timestamp::now());
    refuse_another_key(directory, cluster, &store, &supplied)?;
    files::make_dir(&store, 0o700)?;
    files::make_dir(store.join("etcd"), 0o700)?;
    // Name order writes each certificate before its key. If a killed run left only a key, we would issue a new CA
    // certificate for it.
    for (name, text) in &supplied {
        files::write(store.join(name), text, PRIVATE)?;
    }

    let pki = Pki::new(cluster, PkiDirectories { certificates: store.clone(), kubeconfigs: directory.secrets() });
    let warn = |warning: &node::pki::Warning| report.warn(&format!("warning: {warning}"));
    let tell = |ensured, name: &str| {
        let verb = match ensured {
            _ if supplied.contains_key(&format!("{name}.key")) => "Using the supplied",
            Ensured::Generated => "Generated the",
            _ => "Keeping the",
        };
        report.say(&format!("[render] {verb} {name:?} key"));
    };
    let mut carried = Vec::new();
    let on_host = |name| paths::join(&cluster.certificates_dir, name);
    for entry in authorities(cluster) {
        let outcome = pki.ensure_certificate(entry, &plan.control_plane, now)?;
        outcome.warnings.iter().for_each(warn);
        tell(outcome.result, entry.base_name);
        let mut bundle = require_key(&pki, entry)?;
        if *entry == CA && bundle.len() > 1 {
            report
                .warn("warning: nodes get only the first certificate of ca.crt: the controller manager takes no chain");
            bundle.truncate(1);
        }
        // Written afresh, as a supplied file may have its key in it too.
        carried
            .push(File::public(entry.cert_path(cluster), bundle.iter().map(Certificate::to_pem).collect::<String>()));
        carried.push(File::private(entry.key_path(cluster), read_key(&pki.key_path(entry))?.to_pem()));
    }
    tell(pki.ensure_service_account()?, "sa");
    for name in [SERVICE_ACCOUNT_KEY, SERVICE_ACCOUNT_PUBLIC_KEY] {
        carried.push(File::private(on_host(name), read_text(&store.join(name))?));
    }
    let used = names(cluster).into_iter().filter(|name| is_key(name));
    let used = used.map(|name| read_key(&store.join(&name)).map(|key| (name, fingerprint(&key))));
    directory.remember_keys(used.collect::<Result<_>>()?)?;

    let admin_kubeconfig = pki.kubeconfig_path(Identity::Admin);
    let mut outcome = pki.ensure_kubeconfig(Identity::Admin, &plan.control_plane, now)?;
    if outcome.result == Ensured::Existing && !outcome.warnings.is_empty() {
        outcome.warnings.iter().for_each(|warning| report.say(&format!("[render] Reissuing admin.conf, as {warning}")));
        files::remove(&admin_kubeconfig)?;
        outcome = pki.ensure_kubeconfig(Identity::Admin, &plan.control_plane, now)?;
    }
    outcome.warnings.iter().for_each(warn);
    Ok(Keys { files: carried, ca: pki.load_ca(&CA)?.certificate, admin_kubeconfig })
}

/// The configuration's token, or else the one that was rendered before, or else a new one.
pub fn token(directory: &Directory, terms: &BootstrapToken, report: &dyn Report) -> Result<Token> {
    let path = directory.secrets().join("token.yaml");
    let kept = || -> Result<_> {
        let Some(bytes) = files::read_optional(&path)? else { return Ok(None) };
        let tokens = Documents::parse(&path.to_string_lossy(), &bytes)?.bootstrap_tokens()?;
        let lacking = || Failure::new(format!("{} holds no token", path.display())).line("remove it to get a new one");
        tokens.into_iter().next().and_then(|first| first.token).ok_or_else(lacking).map(Some)
    };
    let (verb, token) = match &terms.token {
        Some(token) => ("Using the configuration's", token.clone()),
        None => match kept()? {
            Some(token) => ("Keeping the", token),
            None => ("Generated the", node::secrets::token()?),
        },
    };
    let config = assets::token_config(&BootstrapToken { token: Some(token.clone()), ..terms.clone() });
    files::write(&path, config, PRIVATE)?;
    report.say(&format!("[render] {verb} token"));
    Ok(token)
}

/// Refuses a missing or changed key: hosts booted from earlier sets could not talk to hosts booted from new ones.
fn refuse_another_key(
    directory: &Directory,
    cluster: &ClusterConfiguration,
    store: &Path,
    supplied: &Supplied,
) -> Result {
    let elsewhere = "nothing was changed; for a new cluster, render into another directory";
    for name in names(cluster) {
        let (path, rendered) = (store.join(&name), directory.remembered_key(&name));
        let (exists, offered) = (files::exists(&path)?, supplied.get(&name));
        let of_rendered_ca =
            name.strip_suffix(".crt").and_then(|base| directory.remembered_key(&format!("{base}.key")));
        if rendered.or(of_rendered_ca).is_some() && !exists && offered.is_none() {
            return Err(Failure::new(format!("{} is gone, and nodes were rendered with it", path.display()))
                .line("restore it, or supply it with --ca-dir: the control plane's set has a copy")
                .line(elsewhere));
        }
        if !is_key(&name) {
            continue;
        }
        let stored = exists.then(|| read_key(&path)).transpose()?.as_ref().map(fingerprint);
        let offered = offered.map(PrivateKey::from_pem).transpose()?.as_ref().map(fingerprint);
        let known: Vec<_> = [rendered, stored.as_deref(), offered.as_deref()].into_iter().flatten().collect();
        if known.iter().any(|key| Some(key) != known.first()) {
            return Err(Failure::new(format!(
                "{name} is not the key that {} was rendered with",
                directory.root().display()
            ))
            .line(elsewhere));
        }
    }
    Ok(())
}

/// The certificates of a CA that can sign.
fn require_key(pki: &Pki, entry: &Entry) -> Result<Vec<Certificate>> {
    let ca = pki.load_ca(entry)?;
    if ca.authority.is_none() {
        return Err(Failure::new(format!("there is no {}", pki.key_path(entry).display()))
            .line("a rendered control plane signs its own certificates and its workers', so each CA needs its key")
            .line("to keep a root's key away from it, supply an intermediate CA"));
    }
    Ok(ca.bundle)
}

fn authorities(cluster: &ClusterConfiguration) -> impl Iterator<Item = &'static Entry> {
    certificates::for_cluster(cluster).filter(|entry| entry.issuer.is_none())
}

fn names(cluster: &ClusterConfiguration) -> Vec<String> {
    let pair = |entry: &Entry| ["crt", "key"].map(|extension| format!("{}.{extension}", entry.base_name));
    authorities(cluster)
        .flat_map(pair)
        .chain([SERVICE_ACCOUNT_KEY, SERVICE_ACCOUNT_PUBLIC_KEY].map(Into::into))
        .collect()
}

fn is_key(name: &str) -> bool {
    name.ends_with(".key")
}

fn read_key(path: &Path) -> Result<PrivateKey> {
    PrivateKey::from_pem(read_text(path)?).map_err(|error| Failure::new(format!("{}: {error}", path.display())))
}

fn fingerprint(key: &PrivateKey) -> String {
    pki::sha256_hex(key.public_key_pem())
}
