//! Certificates and kubeconfigs.

use config::ClusterConfiguration;
use host::files;
use jiff::Timestamp;
use node::{
    Result,
    pki::{Ensured, Outcome, Pki, PkiDirectories, Warning},
};
use render::{
    certificates::{self, Entry},
    kubeconfig::Identity,
};

use crate::context::RunContext;

/// The host's PKI, with the keys that are being generated for it.
pub struct Issuing {
    pub pki: Pki,
    directories: PkiDirectories,
}

impl Issuing {
    pub fn new(context: &RunContext, cluster: &ClusterConfiguration, kubeconfig_dir: &str) -> Result<Self> {
        let directories = PkiDirectories {
            certificates: context.directory(&cluster.certificates_dir).into(),
            kubeconfigs: context.directory(kubeconfig_dir).into(),
        };
        // A dry run should show what the CAs that are there would sign.
        for file in render::objects::shared_files(cluster).iter().filter(|_| context.is_dry_run()) {
            let copy = context.certificate_file(cluster, &file.path);
            if let (Some(content), false) = (files::read_optional(&file.path)?, files::exists(&copy)?) {
                files::write(copy, content, files::PRIVATE)?;
            }
        }
        Ok(Self { pki: Pki::new(cluster, directories.clone()), directories })
    }

    /// Starts generating, on all cores, the missing keys of those `init` phases that `will_run` accepts.
    pub fn start_keys(&self, cluster: &ClusterConfiguration, will_run: impl Fn(&str) -> bool) {
        let keys =
            certificates::for_cluster(cluster).map(|entry| (format!("certs/{}", entry.name), self.pki.key_path(entry)));
        let kubeconfigs =
            Identity::ALL.map(|who| (format!("kubeconfig/{}", who.name()), self.pki.kubeconfig_path(who)));
        let service_account =
            ("certs/sa".to_owned(), self.directories.certificates.join(render::paths::SERVICE_ACCOUNT_KEY));
        let all = keys.chain(kubeconfigs).chain([service_account]);
        self.pki.prepare_keys(all.filter(|(phase, file)| will_run(phase) && !file.exists()).count());
    }

    pub fn announce_certificates(&self, context: &RunContext) {
        context.say(format!("[certs] Using certificateDir folder {:?}", self.directories.certificates));
    }

    pub fn announce_kubeconfigs(&self, context: &RunContext) {
        context.say(format!("[kubeconfig] Using kubeconfig folder {:?}", self.directories.kubeconfigs));
    }

    pub fn certificate(&self, context: &RunContext, cluster: &ClusterConfiguration, entry: &Entry) -> Result {
        let name = entry.base_name;
        let kind = if entry.issuer.is_none() { "certificate authority" } else { "certificate" };
        if !entry.applies_to(cluster) {
            context.say(format!("[certs] External etcd mode: Skipping {name} {kind} generation"));
            return Ok(());
        }
        match told(context, self.pki.ensure_certificate(entry, &context.node, Timestamp::now())?) {
            Ensured::Generated => context.say(format!("[certs] Generating {name:?} certificate and key")),
            Ensured::External if entry.issuer.is_none() => {
                context.say(format!("[certs] Using existing {name} keyless {kind}"));
                return Ok(());
            }
            _ => {
                let rest = if entry.issuer.is_some() { " and key on disk" } else { "" };
                context.say(format!("[certs] Using existing {name} {kind}{rest}"));
                return Ok(());
            }
        }
        let spec = entry.spec(cluster, &context.node)?;
        if entry.issuer.is_some() && !spec.dns_names.is_empty() {
            let addresses: Vec<_> = spec.ip_addresses.iter().map(ToString::to_string).collect();
            let (names, addresses) = (spec.dns_names.join(" "), addresses.join(" "));
            context.say(format!("[certs] {name} serving cert is signed for DNS names [{names}] and IPs [{addresses}]"));
        }
        Ok(())
    }

    pub fn service_account(&self, context: &RunContext) -> Result {
        context.say(match self.pki.ensure_service_account()? {
            Ensured::Generated => r#"[certs] Generating "sa" key and public key"#,
            _ => r#"[certs] Using the existing "sa" key"#,
        });
        Ok(())
    }

    pub fn kubeconfig(&self, context: &RunContext, identity: Identity) -> Result {
        let (name, path) = (identity.file_name(), self.pki.kubeconfig_path(identity));
        let mut outcome = self.pki.ensure_kubeconfig(identity, &context.node, Timestamp::now())?;
        outcome.warnings.retain(
            |warning| !matches!(warning, Warning::ServerUrl { found, .. } if *found == features::balancer::url()),
        );
        context.say(match told(context, outcome) {
            Ensured::Generated => format!("[kubeconfig] Writing {name:?} kubeconfig file"),
            Ensured::Existing => format!("[kubeconfig] Using existing kubeconfig file: {path:?}"),
            Ensured::External => format!("[kubeconfig] External CA mode: Using user provided {name}"),
        });
        Ok(())
    }
}

fn told(context: &RunContext, outcome: Outcome<Ensured>) -> Ensured {
    outcome.warnings.iter().for_each(|warning| context.report.warn(&format!("warning: {warning}")));
    outcome.result
}
