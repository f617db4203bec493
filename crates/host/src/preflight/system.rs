//! `SystemVerification`: the kernel's version, build options and cgroup controllers.

use std::path::Path;

use super::{Problem, probes};
use crate::{Result, files, kubelet, mounts};

/// Each is a build option, or several names of which one will do.
const REQUIRED_OPTIONS: [&[&str]; 14] = [
    &["NAMESPACES"],
    &["NET_NS"],
    &["PID_NS"],
    &["IPC_NS"],
    &["UTS_NS"],
    &["CGROUPS"],
    &["CPUSETS"],
    &["MEMCG"],
    &["INET"],
    &["EXT4_FS"],
    &["PROC_FS"],
    &["NETFILTER_XT_TARGET_REDIRECT", "IP_NF_TARGET_REDIRECT"],
    &["NETFILTER_XT_MATCH_COMMENT"],
    &["FAIR_GROUP_SCHED"],
];

/// Required controllers, then optional ones. Version 2 has devices and the freezer built in.
type Controllers = (&'static [&'static str], &'static [&'static str]);
const CGROUP_V1: Controllers =
    (&["cpu", "cpuacct", "cpuset", "devices", "freezer", "memory", "pids"], &["hugetlb", "blkio"]);
const CGROUP_V2: Controllers = (&["cpu", "cpuset", "memory", "pids"], &["hugetlb", "io"]);

pub fn verify(cgroup_v1_fails_from: u64) -> Result<Vec<Problem>> {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let mut problems = Vec::from_iter(kernel_version(&release));
    problems.extend(match kernel_config(&release) {
        Some(config) => kernel_options(&config),
        None => Some(Problem::warning(
            "the kernel's build options were not checked, as its configuration is not installed",
            "run `modprobe configs` to have them checked",
        )),
    });
    problems.extend(cgroups(cgroup_v1_fails_from)?);
    Ok(problems)
}

fn kernel_version(release: &str) -> Option<Problem> {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse::<u32>);
    let version = (numbers.next()?.ok()?, numbers.next()?.ok()?);
    let fix = "upgrade to Linux 5.4 or later, and to 5.8 or later for cgroup v2";
    // Distributions such as RHEL 8 keep an old version number on a kernel that has what Kubernetes needs.
    (version < (5, 4)).then(|| Problem::warning(format!("kernel release {release} is unsupported"), fix))
}

fn kernel_config(release: &str) -> Option<String> {
    let built_in = files::read("/proc/config.gz").ok();
    let built_in =
        built_in.and_then(|bytes| std::io::read_to_string(flate2::read::GzDecoder::new(bytes.as_slice())).ok());
    let installed = [
        format!("/boot/config-{release}"),
        format!("/usr/src/linux-{release}/.config"),
        format!("/usr/lib/modules/{release}/config"),
        format!("/usr/lib/ostree-boot/config-{release}"),
        format!("/usr/lib/kernel/config-{release}"),
        format!("/usr/src/linux-headers-{release}/.config"),
        format!("/lib/modules/{release}/build/.config"),
    ];
    built_in.or_else(|| installed.iter().find_map(|path| files::read_text(path).ok()))
}

fn kernel_options(config: &str) -> Option<Problem> {
    let settings = config.lines().filter_map(|line| line.strip_prefix("CONFIG_")?.split_once('='));
    let enabled: Vec<_> = settings.filter(|(_, value)| matches!(*value, "y" | "m")).map(|(name, _)| name).collect();
    let missing = REQUIRED_OPTIONS.iter().filter(|names| !names.iter().any(|name| enabled.contains(name)));
    let missing: Vec<_> = missing.filter_map(|names| names.first()).map(|name| format!("CONFIG_{name}")).collect();
    let message = format!("unexpected kernel config: {}", missing.join(" "));
    (!missing.is_empty()).then(|| Problem::error(message, "boot a kernel that was built with these options"))
}

fn cgroups(v1_fails_from: u64) -> Result<Vec<Problem>> {
    let root = Path::new("/sys/fs/cgroup");
    if mounts::list()?.iter().rfind(|mount| mount.path == root).is_some_and(|mount| mount.file_system == "cgroup2") {
        let available = files::read_text(root.join("cgroup.controllers"))?;
        return Ok(controllers(CGROUP_V2, &available.split_whitespace().collect::<Vec<_>>()));
    }
    let table = files::read_text("/proc/cgroups")?;
    let enabled = table.lines().filter(|line| line.ends_with("\t1")).filter_map(|line| line.split('\t').next());
    let mut problems = controllers(CGROUP_V1, &enabled.collect::<Vec<_>>());
    let kubelet = kubelet::version().ok().and_then(|version| probes::minor_of(&version));
    problems.push(cgroup_v1(kubelet.unwrap_or(0) >= v1_fails_from));
    Ok(problems)
}

fn cgroup_v1(kubelet_fails: bool) -> Problem {
    let fix = "boot with systemd.unified_cgroup_hierarchy=1 to use cgroups v2";
    if !kubelet_fails {
        return Problem::warning("cgroups v1 support is in maintenance mode", fix);
    }
    Problem::error(
        "cgroups v1 support is deprecated, and the kubelet no longer starts on it by default",
        format!("{fix}; or set failCgroupV1: false in the KubeletConfiguration, and ignore this check"),
    )
}

fn controllers((required, optional): Controllers, available: &[&str]) -> Vec<Problem> {
    let missing = |wanted: &[&str]| {
        let names: Vec<_> = wanted.iter().copied().filter(|name| !available.contains(name)).collect();
        (!names.is_empty()).then(|| names.join(" "))
    };
    let fix =
        "enable them on the kernel's command line (as in cgroup_enable=memory), or delegate them to this container";
    let warning = missing(optional).map(|names| Problem::warning(format!("missing optional cgroups: {names}"), fix));
    let error = missing(required).map(|names| Problem::error(format!("missing required cgroups: {names}"), fix));
    warning.into_iter().chain(error).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::preflight::Severity;

    #[test]
    fn an_old_kernel_is_only_a_warning() {
        let warning = Some(Severity::Warning);
        for (release, severity) in [("4.18.0-553.el8", warning), ("5.4.0-42-generic", None), ("10.0-rc1", None)] {
            assert_eq!(kernel_version(release).map(|problem| problem.severity), severity, "{release}");
        }
    }

    #[test]
    fn cgroup_v1_is_an_error_with_a_way_out_for_a_kubelet_that_fails_on_it() {
        assert_eq!([false, true].map(|fails| cgroup_v1(fails).severity), [Severity::Warning, Severity::Error]);
        assert!(cgroup_v1(true).fix.contains("failCgroupV1: false"));
    }

    #[test]
    fn an_option_may_be_a_module_or_go_by_another_name() {
        let config: String =
            REQUIRED_OPTIONS.iter().map(|names| format!("CONFIG_{}=m\n", names.last().unwrap())).collect();
        assert!(kernel_options(&config).is_none());
        let problem = kernel_options(&config.replace("CONFIG_MEMCG=m", "# CONFIG_MEMCG is not set")).unwrap();
        assert_eq!(problem.message, "unexpected kernel config: CONFIG_MEMCG");
    }

    #[test]
    fn only_required_controllers_are_errors() {
        let problems = controllers(CGROUP_V2, &["cpu", "cpuset", "io", "pids"]);
        let found: Vec<_> = problems.iter().map(|problem| (problem.severity, problem.message.as_str())).collect();
        let optional = (Severity::Warning, "missing optional cgroups: hugetlb");
        assert_eq!(found, [optional, (Severity::Error, "missing required cgroups: memory")]);
    }
}
