//! What every node needs: a runtime, a kubelet, a pod network, our services, and a way to the API.

use host::{cri::RuntimeStatus, files, systemd};
use node::{Result, kubelet, probe::Probe};
use render::paths;

use super::{DoctorContext, Finding, PATIENCE};

/// The units that `init` and `join` may have installed, and what is lost without each.
pub const SERVICES: [(&str, &str); 2] = [
    ("kubewright-balancer", "the kubelet cannot reach the API"),
    ("kubewright-agent", "this host approves, renews and backs up nothing"),
];

pub fn runtime(context: &DoctorContext, status: &Result<RuntimeStatus, String>) -> Vec<Finding> {
    let cause =
        status.clone().map_or_else(Some, |status| Some(format!("the runtime is not ready: {}", status.not_ready?)));
    let unit = runtime_unit(context);
    Vec::from_iter(
        cause.map(|cause| Finding::failure(cause, format!("systemctl restart {unit}; journalctl -eu {unit}"))),
    )
}

pub fn runtime_unit(context: &DoctorContext) -> &'static str {
    ["crio", "cri-docker"].into_iter().find(|name| context.node.cri_socket.contains(name)).unwrap_or("containerd")
}

pub async fn kubelet(context: &DoctorContext) -> Result<Vec<Finding>> {
    let failure = |cause: String| {
        let cause = [Some(cause), kubelet::exit_reason()].into_iter().flatten().collect::<Vec<_>>().join("; ");
        Ok(vec![Finding::failure(cause, "systemctl restart kubelet; journalctl -eu kubelet")])
    };
    let unit = kubelet::is_managed()?.then(|| systemd::state(kubelet::UNIT)).transpose()?;
    match &unit {
        Some(unit) if unit.active == "inactive" => {
            return Ok(vec![Finding::failure("the kubelet is stopped", "systemctl start kubelet")]);
        }
        Some(unit) if !unit.is_active() => return failure(format!("the kubelet is {} ({})", unit.active, unit.sub)),
        _ => {}
    }
    let config = match kubelet::config() {
        Ok(config) => config,
        Err(why) => return Ok(vec![Finding::failure(why.to_string(), "kubewright upgrade node phase kubelet-config")]),
    };
    let Some(url) = render::kubelet::healthz_url(&context.node, &config) else { return Ok(Vec::new()) };
    let probe = Probe::new(&url).await?;
    match cluster::Deadline::after(PATIENCE).retry(async || probe.ask().await, |_| true).await {
        Ok(()) => Ok(Vec::new()),
        Err(error) => failure(format!("the kubelet is not healthy: {error}")),
    }
}

pub fn cgroup_driver(runtime: &RuntimeStatus) -> Result<Vec<Finding>> {
    // If the runtime reports its cgroup driver over CRI, the kubelet uses that driver.
    let Some(theirs) = runtime.cgroup_driver.filter(|_| !runtime.dictates_cgroup_driver) else { return Ok(Vec::new()) };
    let pid = if kubelet::is_managed()? { systemd::state(kubelet::UNIT)?.main_pid } else { None };
    let Some(arguments) = pid.and_then(|pid| files::read(format!("/proc/{pid}/cmdline")).ok()) else {
        return Ok(Vec::new());
    };
    let (arguments, config) = (String::from_utf8_lossy(&arguments), kubelet::config()?);
    let flag = render::pods::last_flag(arguments.split('\0'), "cgroup-driver");
    let ours = flag.or(config["cgroupDriver"].as_str()).unwrap_or("cgroupfs");
    let place = if flag.is_some() {
        "--cgroup-driver".to_owned()
    } else {
        format!("cgroupDriver in {}", paths::KUBELET_CONFIG)
    };
    Ok(Vec::from_iter((ours != theirs).then(|| {
        Finding::failure(
            format!("the kubelet's cgroup driver is {ours} and the runtime's is {theirs}, so pods keep restarting"),
            format!("make the runtime's driver {ours}, or set {place} to {theirs}; then systemctl restart both"),
        )
    })))
}

pub fn pod_network(runtime: &RuntimeStatus) -> Vec<Finding> {
    Vec::from_iter((!runtime.network_ready).then(|| {
        Finding::failure(
            "the runtime has no CNI configuration, so this Node is not Ready and only host-network pods start",
            "kubectl apply -f with a pod network's manifest; if there is one, kubectl logs of its pod on this node",
        )
    }))
}

pub fn services() -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for (name, loss) in SERVICES.into_iter().filter(|_| systemd::is_running()) {
        let unit = systemd::state(name)?;
        if unit.exists() && !unit.is_active() {
            let fix = format!("systemctl restart {name}; journalctl -eu {name}");
            findings.push(Finding::failure(format!("{name} is {}, so {loss}", unit.active), fix));
        }
    }
    Ok(findings)
}

pub async fn api(context: &DoctorContext) -> Vec<Finding> {
    let fix = match context.is_control_plane {
        true => "repair what is found above; if nothing is, check the route to the server that is named",
        false => "repair what is found above, or run 'kubewright doctor' on a control plane",
    };
    let cause = match (&context.api, node::kubelet::working_client(&context.node).await) {
        (_, Err(error)) if error.status() == Some(401) && !context.is_control_plane => {
            let fix = format!("{fix}; {}", crate::rotate::JOIN_AGAIN);
            return vec![Finding::failure(format!("the kubelet cannot use the API: {error}"), fix)];
        }
        (_, Err(error)) => format!("the kubelet cannot use the API: {error}"),
        (Err(failure), _) => format!("the API cannot be used: {failure}"),
        _ if context.is_super_admin => {
            let fix = "add --kubeconfig /etc/kubernetes/super-admin.conf to commands; unless admin.conf has leaked, use \
                       it for: kubectl create clusterrolebinding kubeadm:cluster-admins --clusterrole cluster-admin \
                       --group kubeadm:cluster-admins";
            return vec![Finding::warning("admin.conf has no RBAC, so these checks used super-admin.conf", fix)];
        }
        _ => return Vec::new(),
    };
    vec![Finding::failure(cause, fix)]
}
