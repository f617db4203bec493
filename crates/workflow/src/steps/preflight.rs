//! Checking the host, and pulling its images.

use std::path::Path;

use config::{ClusterConfiguration, Etcd, ExternalEtcd, Kind, NodeRegistration, Version};
use host::{
    cri::Runtime,
    preflight::{self, Check, Finding, Ignored, Severity},
};
use ops::{Failure, Report, Result, images::Pull};
use render::paths;

use crate::site::Site;

/// What kubeadm 1.34 asks of an external etcd. The API server itself needs 3.5 for consistent reads from its cache.
const OLDEST_EXTERNAL_ETCD: Version = Version::new(3, 5, 0);

/// The checks of one run.
pub struct Preflight<'a> {
    site: &'a Site,
    registration: &'a NodeRegistration,
    ignored: Ignored,
}

impl<'a> Preflight<'a> {
    pub fn new(site: &'a Site, registration: &'a NodeRegistration) -> Self {
        Self { site, registration, ignored: Ignored::new(&registration.ignore_preflight_errors) }
    }

    /// Runs `checks`, and reports their findings together with `more`.
    pub async fn run(&self, mut checks: Vec<Check>, more: Vec<Finding>) -> Result {
        checks.retain(|check| !(self.site.resuming && check.expects_fresh_host()));
        let mut findings = preflight::run(&checks, &self.ignored).await;
        findings.extend(more.into_iter().map(|finding| self.ignored.apply(finding)));
        judge(findings, &*self.site.report)
    }

    /// What every node is checked for. The kubelet's version is judged only where the cluster's is known.
    pub fn node_checks(&self, cluster: Option<&ClusterConfiguration>) -> Vec<Check> {
        let newest = cluster.map_or(0, |cluster| cluster.kubernetes_version.minor());
        let (name, cri_endpoint) = (&self.site.node.name, &self.site.node.cri_socket);
        let mut checks =
            preflight::Node { name, cri_endpoint, kubelet_minors: newest.saturating_sub(3)..=newest }.checks();
        checks.retain(|check| cluster.is_some() || !matches!(check, Check::KubeletVersion(_)));
        checks
    }

    /// What a control plane is checked for besides. `etcd_files_present` is false while they are still to be downloaded.
    pub async fn control_plane_checks(
        &self,
        cluster: &ClusterConfiguration,
        etcd_files_present: bool,
    ) -> Result<(Vec<Check>, Vec<Finding>)> {
        let endpoint = self.site.node.api_endpoint()?;
        let mut findings = Vec::new();
        let etcd = match &cluster.etcd {
            Etcd::Local(local) => preflight::Etcd::Local { data_dir: Path::new(&local.data_dir) },
            Etcd::External(_) if !etcd_files_present => preflight::Etcd::External { client_files: Vec::new() },
            Etcd::External(external) => {
                findings = external_etcd(external).await;
                let files = [&external.ca_file, &external.cert_file, &external.key_file].into_iter();
                preflight::Etcd::External {
                    client_files: files.filter(|file| !file.is_empty()).map(Path::new).collect(),
                }
            }
        };
        let subnets = [Some(&cluster.networking.service_subnet), cluster.networking.pod_subnet.as_ref()];
        let subnets = subnets.into_iter().flatten().flat_map(|subnets| subnets.iter());
        let set = preflight::ControlPlane {
            advertise_address: endpoint.advertise_address,
            bind_port: endpoint.bind_port,
            subnets: subnets.map(|subnet| (subnet.network(), subnet.prefix_len())).collect(),
            manifests_dir: Path::new(paths::MANIFESTS_DIR),
            etcd,
        };
        Ok((set.checks(), findings))
    }

    /// Pulls a control plane's images. `kind` is the document that holds the node's registration.
    pub async fn pull_images(&self, cluster: &ClusterConfiguration, kind: Kind) -> Result {
        // kubeadm's default is one at a time; here that takes asking for it.
        let serial =
            self.site.documents.get(kind, "nodeRegistration.imagePullSerial").is_some_and(|serial| *serial == true);
        self.pull(&render::images::list(cluster), serial).await
    }

    /// Pulls just these images.
    pub async fn pull(&self, images: &[String], serial: bool) -> Result {
        let site = self.site;
        if site.is_dry_run() {
            site.say(format!(
                "[preflight] Would pull the required images (like '{} config images pull')",
                site.program
            ));
            return Ok(());
        }
        site.say("[preflight] Pulling images required for setting up a Kubernetes cluster");
        site.say("[preflight] This might take a minute or two, depending on the speed of your internet connection");
        site.say(format!(
            "[preflight] You can also perform this action beforehand using '{} config images pull'",
            site.program
        ));
        let errors = match Runtime::connect(&site.node.cri_socket).await {
            Ok(runtime) => {
                let policy = self.registration.image_pull_policy;
                let pull = Pull { runtime: &runtime, policy, serial, tag: "[preflight]", report: &*site.report };
                pull.all(images).await
            }
            Err(error) => vec![error],
        };
        let fix = "check imageRepository, the version and the runtime's way to the registry, or load the image by hand";
        self.run(Vec::new(), errors.iter().map(|cause| error("ImagePull", cause, fix)).collect()).await
    }
}

/// Prints the warnings, and fails with all the errors.
pub fn judge(findings: Vec<Finding>, report: &dyn Report) -> Result {
    let (errors, warnings): (Vec<_>, Vec<_>) =
        findings.into_iter().partition(|found| found.severity == Severity::Error);
    warnings.iter().for_each(|warning| report.warn(&format!("\t{warning}")));
    if errors.is_empty() {
        return Ok(());
    }
    let mut names: Vec<_> = errors.iter().map(|error| error.name.as_str()).collect();
    names.dedup();
    Err(Failure::new("[preflight] Some fatal errors occurred:")
        .lines(errors.iter().map(|error| format!("{error}\n  fix: {}", error.fix)))
        .line(format!("to go on regardless, add --ignore-preflight-errors={}", names.join(","))))
}

async fn external_etcd(settings: &ExternalEtcd) -> Vec<Finding> {
    // A file that cannot be read has a check of its own.
    let Ok(etcd) = ops::etcd::external_client(settings) else { return Vec::new() };
    let check = async |endpoint: &String| {
        let (problem, fix) = match etcd.status(endpoint).await {
            Err(cause) => (cause.to_string(), "check that etcd runs, and etcd.external's endpoints and files"),
            Ok(status) if status.version.parse().is_ok_and(|version: Version| version < OLDEST_EXTERNAL_ETCD) => {
                (format!("etcd at {endpoint} is {}, older than {OLDEST_EXTERNAL_ETCD}", status.version), "upgrade it")
            }
            Ok(_) => return None,
        };
        Some(error("ExternalEtcdVersion", &problem, fix))
    };
    futures::future::join_all(settings.endpoints.iter().map(check)).await.into_iter().flatten().collect()
}

fn error(name: &str, message: &impl ToString, fix: &str) -> Finding {
    Finding { name: name.to_owned(), severity: Severity::Error, message: message.to_string(), fix: fix.to_owned() }
}
