//! Checking the host, and pulling its images.

use std::{
    net::{IpAddr, SocketAddr},
    path::Path,
};

use config::{
    Arg, ClusterConfiguration, Etcd, ExternalEtcd, Extras, Kind, LocalEtcd, NodeRegistration, Release, Version,
};
use host::{
    cri::Runtime,
    preflight::{self, Check, Finding, Ignored, Listeners, Severity},
};
use node::{Failure, Report, Result, images::Pull};
use render::{
    paths,
    pods::{Component, ETCD_CLIENT_PORT, ETCD_METRICS_PORT},
};
use serde_json::Value;

use crate::context::RunContext;

/// What kubeadm 1.34 asks of an external etcd. The API server itself needs 3.5 for consistent reads from its cache.
const OLDEST_EXTERNAL_ETCD: Version = Version::new(3, 5, 0);

/// The checks of one run.
pub struct Preflight<'a> {
    context: &'a RunContext,
    registration: &'a NodeRegistration,
    ignored: Ignored,
}

impl<'a> Preflight<'a> {
    pub fn new(context: &'a RunContext, registration: &'a NodeRegistration) -> Self {
        Self { context, registration, ignored: Ignored::new(&registration.ignore_preflight_errors) }
    }

    /// Runs `checks`, and reports their findings together with `more`.
    pub async fn run(&self, mut checks: Vec<Check>, more: Vec<Finding>) -> Result {
        checks.retain(|check| !(self.context.resuming && check.expects_fresh_host()));
        let mut findings = preflight::run(&checks, &self.ignored).await;
        findings.extend(more.into_iter().map(|finding| self.ignored.apply(finding)));
        judge(findings, &*self.context.report)
    }

    /// What every node is checked for, whatever its cluster.
    pub fn host_checks(&self) -> Vec<Check> {
        let cgroup_v1_fails_from =
            Release::all().iter().find(|it| it.fails_on_cgroup_v1).map_or(u64::MAX, |it| it.minor);
        preflight::Node {
            name: &self.context.node.name,
            cri_endpoint: &self.context.node.cri_socket,
            cgroup_v1_fails_from,
        }
        .checks()
    }

    /// What a new node is checked for once its cluster's version is known.
    pub fn version_checks(&self, cluster: &ClusterConfiguration) -> Result<(Vec<Check>, Vec<Finding>)> {
        let (node, newest) = (&self.context.node, cluster.kubernetes_version.minor());
        let mut checks = vec![Check::KubeletVersion(newest.saturating_sub(3)..=newest)];
        checks.extend(self.runtime_check(cluster));
        let unknown = cluster.version_warning().map(|why| warning("KubernetesVersion", &why, "upgrade kubewright"));
        // A kubelet may be older than its cluster. It is slow to ask, and only its own flags depend on the answer.
        let kubelet = (!node.kubelet_extra_args.is_empty()).then(node::facts::kubelet_version).flatten();
        Ok((checks, unknown.into_iter().chain(removed_node_flags(node, cluster, kubelet.as_ref())?).collect()))
    }

    /// The checks of the loopback ports that kubeadm does not check: those of our services, and of etcd's metrics.
    pub fn loopback_port_checks(&self, cluster: &ClusterConfiguration, extras: &Extras) -> Result<Vec<Check>> {
        let (endpoint, mut checks) = (self.context.node.local_api_endpoint, Vec::new());
        for (is_wanted, unit, address) in [
            (extras.balancer.enabled, features::balancer::UNIT, features::balancer::ADDRESS),
            (endpoint.is_some() && features::agent::is_needed(extras), features::agent::UNIT, features::agent::ADDRESS),
        ] {
            // `kubeadm reset` leaves our own services running.
            if is_wanted && !unit.exists()? {
                let address: SocketAddr = address.parse()?;
                checks.push(Check::Port(address.port(), Some(address.ip())));
            }
        }
        let is_default = |etcd: &LocalEtcd| Arg::last(&etcd.extra_args, "listen-metrics-urls").is_none();
        // A caller that expects this node's etcd to be running already names only the ports that kubeadm checks.
        let may_run = self.ignored.contains(&Check::Port(ETCD_CLIENT_PORT, None).name());
        if let Some(endpoint) = endpoint.filter(|_| cluster.etcd.local().is_some_and(is_default) && !may_run) {
            checks.push(Check::Port(ETCD_METRICS_PORT, Some(render::pods::loopback(endpoint))));
        }
        Ok(checks)
    }

    /// The check of the container runtime's age, in the releases that have it.
    pub fn runtime_check(&self, cluster: &ClusterConfiguration) -> Option<Check> {
        cluster
            .release()
            .checks_runtime_config
            .then(|| Check::ContainerRuntimeVersion(self.context.node.cri_socket.clone()))
    }

    /// What a control plane is checked for besides. `etcd_files_present` is false while they are still to be downloaded.
    pub async fn control_plane_checks(
        &self,
        cluster: &ClusterConfiguration,
        etcd_files_present: bool,
    ) -> Result<(Vec<Check>, Vec<Finding>)> {
        let endpoint = self.context.node.api_endpoint()?;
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
            listeners: listeners(cluster, endpoint.advertise_address),
            subnets: subnets.map(|subnet| (subnet.network(), subnet.prefix_len())).collect(),
            manifests_dir: Path::new(paths::MANIFESTS_DIR),
            etcd,
        };
        Ok((set.checks(), findings))
    }

    /// Pulls a control plane's images. `kind` is the document that holds the node's registration.
    pub async fn pull_images(&self, cluster: &ClusterConfiguration, kind: Kind) -> Result {
        // kubeadm pulls serially by default. We pull in parallel unless imagePullSerial is set to true.
        let serial =
            self.context.documents.get(kind, "nodeRegistration.imagePullSerial").is_some_and(|serial| *serial == true);
        self.run(Vec::new(), Vec::from_iter(self.other_sandbox_image(cluster).await)).await?;
        self.pull(&render::images::list(cluster), serial).await
    }

    /// Warns if the runtime lacks its own pause image and that differs from ours: an air-gapped host cannot pull it.
    async fn other_sandbox_image(&self, cluster: &ClusterConfiguration) -> Option<Finding> {
        let runtime = Runtime::connect(&self.context.node.cri_socket).await.ok()?;
        let (used, listed) = (runtime.status().await.ok()?.sandbox_image?, render::images::pause(cluster));
        if used.is_empty() || used == listed || runtime.has_image(&used).await.unwrap_or(true) {
            return None;
        }
        let message =
            format!("the container runtime's sandbox image is {used}, which it has yet to pull, and not {listed}");
        Some(warning("SandboxImage", &message, "set the runtime's sandbox image"))
    }

    /// Pulls just these images.
    pub async fn pull(&self, images: &[String], serial: bool) -> Result {
        let context = self.context;
        if context.is_dry_run() {
            context.say(format!(
                "[preflight] Would pull the required images (like '{} config images pull')",
                context.program
            ));
            return Ok(());
        }
        context.say("[preflight] Pulling images required for setting up a Kubernetes cluster");
        context.say("[preflight] This might take a minute or two, depending on the speed of your internet connection");
        context.say(format!(
            "[preflight] You can also perform this action beforehand using '{} config images pull'",
            context.program
        ));
        let errors = match Runtime::connect(&context.node.cri_socket).await {
            Ok(runtime) => {
                let policy = self.registration.image_pull_policy;
                let pull = Pull { runtime: &runtime, policy, serial, tag: "[preflight]", report: &*context.report };
                pull.all(images).await
            }
            Err(error) => vec![error],
        };
        let fix = "check imageRepository, the version and network access to the registry, or load the image by hand";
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

/// An error for each of `words` that `version` of `program` exits on.
pub fn removed_flags<'a>(
    program: &str,
    version: &Version,
    words: impl IntoIterator<Item = &'a str>,
    fix: &str,
) -> Vec<Finding> {
    render::removed_flags::find(program, version, words).iter().map(|why| error("RemovedFlag", why, fix)).collect()
}

/// [`removed_flags`] for all that a new node runs. Its kubelet has the cluster's version unless another is given.
pub fn removed_node_flags(
    node: &render::Node,
    cluster: &ClusterConfiguration,
    kubelet: Option<&Version>,
) -> Result<Vec<Finding>> {
    let words: Vec<_> = node.kubelet_extra_args.iter().map(|arg| format!("--{}", arg.name)).collect();
    let (version, fix) =
        (kubelet.unwrap_or(&cluster.kubernetes_version), "take it out of nodeRegistration.kubeletExtraArgs");
    let mut findings = removed_flags("kubelet", version, words.iter().map(String::as_str), fix);
    for component in super::control_plane::components(node, cluster) {
        let pod = render::pods::manifest(component, cluster, node, &Default::default())?;
        findings.extend(removed_pod_flags(component, &pod, "take it out of extraArgs, or out of the patch"));
    }
    Ok(findings)
}

/// [`removed_flags`] for a static pod, by the version in its image's tag.
pub fn removed_pod_flags(component: Component, pod: &Value, fix: &str) -> Vec<Finding> {
    let Some(version) = node::pods::tagged_version(node::pods::image(pod)) else { return Vec::new() };
    removed_flags(component.name(), &version, render::pods::words(&pod["spec"]["containers"][0]), fix)
}

fn listeners(cluster: &ClusterConfiguration, advertise_address: IpAddr) -> Listeners {
    if !cluster.release().checks_ports_by_address {
        return Listeners::default();
    }
    let address = |args: &[Arg], name| Arg::last(args, name)?.parse().ok();
    let server = &cluster.api_server.component.extra_args;
    Listeners {
        api_server: address(server, "bind-address"),
        controller_manager: address(&cluster.controller_manager.extra_args, "bind-address"),
        scheduler: address(&cluster.scheduler.extra_args, "bind-address"),
        etcd: address(server, "advertise-address").or(Some(advertise_address)),
    }
}

async fn external_etcd(settings: &ExternalEtcd) -> Vec<Finding> {
    let ExternalEtcd { endpoints, http_endpoints, ca_file, cert_file, key_file } = settings;
    // A file that is missing has a check of its own.
    if [ca_file, cert_file, key_file].iter().any(|file| !file.is_empty() && !Path::new(file).exists()) {
        return Vec::new();
    }
    let check = async |url: &String| {
        let answer = node::etcd::versions::ask(url, ca_file, cert_file, key_file).await;
        let (problem, fix) = match answer.map(|answer| answer["etcdserver"].as_str()?.parse::<Version>().ok()) {
            Err(cause) => (format!("etcd: {cause}"), "check that etcd runs, and etcd.external's endpoints and files"),
            Ok(None) => (format!("{url}/version names no version of etcd"), "check etcd.external's endpoints"),
            Ok(Some(version)) if version < OLDEST_EXTERNAL_ETCD => {
                (format!("etcd at {url} is {version}, older than {OLDEST_EXTERNAL_ETCD}"), "upgrade it")
            }
            Ok(_) => return None,
        };
        Some(error("ExternalEtcdVersion", &problem, fix))
    };
    let urls = if http_endpoints.is_empty() { endpoints } else { http_endpoints };
    futures::future::join_all(urls.iter().map(check)).await.into_iter().flatten().collect()
}

/// The finding for a virtual IP that this host cannot hold.
pub fn virtual_ip_finding(why: Failure) -> Finding {
    error("VirtualIP", &why, "give virtualIP an unused address on the link that all control planes share")
}

/// A finding that stops the command.
pub fn error(name: &str, message: &impl ToString, fix: &str) -> Finding {
    Finding { name: name.to_owned(), severity: Severity::Error, message: message.to_string(), fix: fix.to_owned() }
}

/// A finding that is only reported.
pub fn warning(name: &str, message: &impl ToString, fix: &str) -> Finding {
    Finding { severity: Severity::Warning, ..error(name, message, fix) }
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
    };

    use super::*;

    fn cluster(fields: &str) -> ClusterConfiguration {
        let text = format!("{{apiVersion: kubeadm.k8s.io/v1beta4, kind: ClusterConfiguration, {fields}}}");
        config::Documents::parse("test", text.as_bytes()).unwrap().cluster(&Default::default()).unwrap()
    }

    #[test]
    fn from_1_37_a_port_is_checked_where_its_component_listens() {
        let (own, bound) = (IpAddr::from([192, 0, 2, 1]), IpAddr::from([192, 0, 2, 9]));
        let args = "apiServer: {extraArgs: [{name: bind-address, value: 192.0.2.9}]}";
        let of = |version| listeners(&cluster(&format!("kubernetesVersion: {version}, {args}")), own);
        assert_eq!(of("v1.36.4"), Listeners::default());
        assert_eq!(of("v1.37.0"), Listeners { api_server: Some(bound), etcd: Some(own), ..Listeners::default() });
    }

    #[tokio::test]
    async fn an_external_etcd_is_asked_for_its_version_at_its_http_endpoints() {
        for (version, errors) in [("3.6.5", 0), ("3.4.16", 1)] {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = format!("http://{}", listener.local_addr().unwrap());
            let etcd = format!("etcd: {{external: {{endpoints: ['unix:///absent'], httpEndpoints: ['{url}']}}}}");
            let serve = async {
                let (mut client, mut request) = (listener.accept().await.unwrap().0, [0; 1024]);
                assert!(client.read(&mut request).await.unwrap() > 0 && request.starts_with(b"GET /version "));
                let answer = format!("HTTP/1.0 200 OK\r\n\r\n{{\"etcdserver\": \"{version}\"}}");
                client.write_all(answer.as_bytes()).await.unwrap();
            };
            let cluster = cluster(&etcd);
            let (findings, ()) = tokio::join!(external_etcd(cluster.etcd.external().unwrap()), serve);
            assert_eq!(findings.len(), errors, "{findings:?}");
        }
    }
}
