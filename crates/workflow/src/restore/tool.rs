//! Finding and running the program of etcd's that restores a snapshot.

use std::path::Path;

use config::{PullPolicy, Version};
use host::cri::{Job, Runtime};
use node::{Failure, Report, Result, images::Pull, logs, pods};

/// From this release on, `etcdctl` no longer restores.
const ONLY_ETCDUTL: Version = Version::new(3, 6, 0);
/// From this release on, Kubernetes publishes etcd's own image. The ones that it built before have no `etcdutl`.
const FIRST_WITH_ETCDUTL: Version = Version::new(3, 6, 5);

/// Where `etcdutl` comes from.
pub enum Tool {
    /// This image, or else that of etcd's manifest.
    Image(Option<String>),
    /// A program on the host.
    Binary(String),
}

impl Tool {
    /// Runs it with `arguments`. It sees `directory` of the host.
    pub(super) async fn run(
        &self,
        etcd_image: &str,
        arguments: &[String],
        directory: &Path,
        runtime: &Runtime,
        report: &dyn Report,
    ) -> Result {
        let (first, candidates) = match self {
            Self::Binary(program) => {
                let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
                return Ok(host::command::output(program, &arguments).map(drop)?);
            }
            Self::Image(Some(image)) => (image.as_str(), programs_in(image)),
            Self::Image(None) => (etcd_image, candidates(etcd_image)),
        };
        let systemd_cgroups = match runtime.status().await?.cgroup_driver {
            Some(driver) => driver == "systemd",
            None => node::kubelet::config().map_or(true, |config| config["cgroupDriver"] == "systemd"),
        };
        let pull = Pull { runtime, policy: PullPolicy::IfNotPresent, serial: true, tag: "[restore]", report };
        let mut failure = Failure::new(format!("neither etcdutl nor etcdctl can restore a snapshot in {first}"));
        for (image, program) in &candidates {
            if let Some(cause) = pull.all(std::slice::from_ref(image)).await.pop() {
                failure = if image == first { cause.into() } else { failure.line(cause) };
                break;
            }
            let command = &[&[program.to_string()], arguments].concat();
            match runtime.run_job(&Job { name: "restore", image, command, directory, systemd_cgroups }).await {
                Ok(ended) if ended.exit_code == Some(0) => return Ok(()),
                Ok(ended) => {
                    let said = logs::cause(&ended.log_tail(200)?).unwrap_or(ended.reason);
                    return Err(Failure::new(format!("{program} could not restore the snapshot"))
                        .line(format!("its log ends: {said}")));
                }
                Err(error) => failure = failure.line(logs::shorten(&error.to_string())),
            }
        }
        Err(failure.line("--etcd-image names another image, and --etcd-binary a program on this host"))
    }
}

/// The images and programs to try for a member that runs `image`, in order.
fn candidates(image: &str) -> Vec<(String, &'static str)> {
    let mut found = programs_in(image);
    if pods::tagged_version(image).is_some_and(|version| (ONLY_ETCDUTL..FIRST_WITH_ETCDUTL).contains(&version)) {
        let name = image.split('@').next().and_then(|name| name.strip_suffix(pods::tag(image))).unwrap_or_default();
        found.push((format!("{name}{}-0", FIRST_WITH_ETCDUTL.to_string().trim_start_matches('v')), "etcdutl"));
    }
    found
}

fn programs_in(image: &str) -> Vec<(String, &'static str)> {
    let etcdctl = pods::tagged_version(image).is_none_or(|version| version < ONLY_ETCDUTL).then_some("etcdctl");
    ["etcdutl"].into_iter().chain(etcdctl).map(|program| (image.to_owned(), program)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_image_of_etcd_leads_to_a_program_that_restores() {
        for (tag, expected) in [
            ("3.5.21-0", &["3.5.21-0 etcdutl", "3.5.21-0 etcdctl"][..]),
            ("3.6.4-0", &["3.6.4-0 etcdutl", "3.6.5-0 etcdutl"]),
            ("3.6.0-0@sha256:0a", &["3.6.0-0@sha256:0a etcdutl", "3.6.5-0 etcdutl"]),
            ("3.6.5-0", &["3.6.5-0 etcdutl"]),
            ("v3.7.0", &["v3.7.0 etcdutl"]),
            ("stable", &["stable etcdutl", "stable etcdctl"]),
        ] {
            let found = candidates(&format!("mirror:5000/etcd:{tag}")).into_iter();
            let found: Vec<_> = found.map(|(image, program)| format!("{image} {program}")).collect();
            assert_eq!(found, expected.iter().map(|rest| format!("mirror:5000/etcd:{rest}")).collect::<Vec<_>>());
        }
    }
}
