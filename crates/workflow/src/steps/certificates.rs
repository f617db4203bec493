//! Certificates and kubeconfigs.

use config::ClusterConfiguration;
use host::files;
use jiff::Timestamp;
use ops::{
    Result,
    pki::{Ensured, Folders, Outcome, Pki, Warning},
};
use render::{
    certificates::{self, Entry},
    kubeconfig::Identity,
};

use crate::site::Site;

/// The host's PKI, with the keys that are being generated for it.
pub struct Issuing {
    pub pki: Pki,
    folders: Folders,
}

impl Issuing {
    pub fn new(site: &Site, cluster: &ClusterConfiguration, kubeconfig_dir: &str) -> Result<Self> {
        let folders = Folders {
            certificates: site.folder(&cluster.certificates_dir).into(),
            kubeconfigs: site.folder(kubeconfig_dir).into(),
        };
        // A dry run should show what the CAs that are there would sign.
        for file in render::objects::shared_files(cluster).iter().filter(|_| site.is_dry_run()) {
            let copy = site.certificate_file(cluster, &file.path);
            if let (Some(content), false) = (files::read_optional(&file.path)?, files::exists(&copy)?) {
                files::write(copy, content, files::PRIVATE)?;
            }
        }
        Ok(Self { pki: Pki::new(cluster, folders.clone()), folders })
    }

    /// Starts generating, on all cores, the missing keys of those `init` phases that `will_run` accepts.
    pub fn start_keys(&self, cluster: &ClusterConfiguration, will_run: impl Fn(&str) -> bool) {
        let keys =
            certificates::for_cluster(cluster).map(|entry| (format!("certs/{}", entry.name), self.pki.key_path(entry)));
        let kubeconfigs =
            Identity::ALL.map(|who| (format!("kubeconfig/{}", who.name()), self.pki.kubeconfig_path(who)));
        let service_account =
            ("certs/sa".to_owned(), self.folders.certificates.join(render::paths::SERVICE_ACCOUNT_KEY));
        let all = keys.chain(kubeconfigs).chain([service_account]);
        self.pki.prepare_keys(all.filter(|(phase, file)| will_run(phase) && !file.exists()).count());
    }

    pub fn announce_certificates(&self, site: &Site) {
        site.say(format!("[certs] Using certificateDir folder {:?}", self.folders.certificates));
    }

    pub fn announce_kubeconfigs(&self, site: &Site) {
        site.say(format!("[kubeconfig] Using kubeconfig folder {:?}", self.folders.kubeconfigs));
    }

    pub fn certificate(&self, site: &Site, cluster: &ClusterConfiguration, entry: &Entry) -> Result {
        let name = entry.base_name;
        let kind = if entry.issuer.is_none() { "certificate authority" } else { "certificate" };
        if !entry.applies_to(cluster) {
            site.say(format!("[certs] External etcd mode: Skipping {name} {kind} generation"));
            return Ok(());
        }
        match told(site, self.pki.ensure_certificate(entry, &site.node, Timestamp::now())?) {
            Ensured::Generated => site.say(format!("[certs] Generating {name:?} certificate and key")),
            Ensured::External if entry.issuer.is_none() => {
                site.say(format!("[certs] Using existing {name} keyless {kind}"));
                return Ok(());
            }
            _ => {
                let rest = if entry.issuer.is_some() { " and key on disk" } else { "" };
                site.say(format!("[certs] Using existing {name} {kind}{rest}"));
                return Ok(());
            }
        }
        let spec = entry.spec(cluster, &site.node)?;
        if entry.issuer.is_some() && !spec.dns_names.is_empty() {
            let addresses: Vec<_> = spec.ip_addresses.iter().map(ToString::to_string).collect();
            let (names, addresses) = (spec.dns_names.join(" "), addresses.join(" "));
            site.say(format!("[certs] {name} serving cert is signed for DNS names [{names}] and IPs [{addresses}]"));
        }
        Ok(())
    }

    pub fn service_account(&self, site: &Site) -> Result {
        site.say(match self.pki.ensure_service_account()? {
            Ensured::Generated => r#"[certs] Generating "sa" key and public key"#,
            _ => r#"[certs] Using the existing "sa" key"#,
        });
        Ok(())
    }

    pub fn kubeconfig(&self, site: &Site, identity: Identity) -> Result {
        let (name, path) = (identity.file_name(), self.pki.kubeconfig_path(identity));
        let mut outcome = self.pki.ensure_kubeconfig(identity, &site.node, Timestamp::now())?;
        outcome
            .warnings
            .retain(|warning| !matches!(warning, Warning::ServerUrl { found, .. } if *found == ops::balancer::url()));
        site.say(match told(site, outcome) {
            Ensured::Generated => format!("[kubeconfig] Writing {name:?} kubeconfig file"),
            Ensured::Existing => format!("[kubeconfig] Using existing kubeconfig file: {path:?}"),
            Ensured::External => format!("[kubeconfig] External CA mode: Using user provided {name}"),
        });
        Ok(())
    }
}

fn told(site: &Site, outcome: Outcome<Ensured>) -> Ensured {
    outcome.warnings.iter().for_each(|warning| site.report.warn(&format!("warning: {warning}")));
    outcome.result
}
