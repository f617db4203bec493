//! How this node differs from its desired state, as findings.

use std::collections::BTreeSet;

use node::{engine::Service, pki::Renewable, self_hosted::Record};
use render::paths;

use super::Finding;
use crate::status::{ServiceStatus, Survey};

const RECONFIGURE: &str = "kubewright reconfigure";

/// The files that a component's flags name, and that are missing. The check of certificates names a missing leaf.
pub fn files(survey: &Survey) -> Vec<Finding> {
    let is_leaf = |path: &str| {
        let file_name =
            |leaf: Renewable| leaf.entry().map_or(leaf.name().to_owned(), |it| format!("{}.crt", it.base_name));
        Renewable::all().into_iter().any(|leaf| path.ends_with(&format!("/{}", file_name(leaf))))
    };
    let mut seen = BTreeSet::new();
    let mut findings = Vec::new();
    for ServiceStatus { name, missing_files, .. } in &survey.status.services {
        for path in
            missing_files.iter().filter(|path| !is_leaf(path) && *path != paths::KUBELET_CONFIG && seen.insert(*path))
        {
            findings.push(Finding::failure(
                format!("{path} is missing, and {name} cannot start again without it"),
                format!(
                    "copy it from another control plane, or take it from a snapshot: tar -xf SNAPSHOT -C / --strip-components 1 files{path}"
                ),
            ));
        }
    }
    findings
}

pub fn drift(survey: &Survey) -> Vec<Finding> {
    let mut findings = Vec::new();
    if survey.has_unchecked_add_ons {
        findings.push(Finding::failure("an update of CoreDNS or kube-proxy is unfinished", RECONFIGURE));
    } else if survey.status.interrupted {
        findings.push(Finding::failure("an upgrade or a reconfiguration is unfinished", "run the same command again"));
    }
    if survey.awaits_upgrade {
        findings.push(Finding::warning(
            "this control plane has another version than its cluster",
            "kubewright upgrade node",
        ));
    }
    for status in &survey.status.services {
        let (name, list) = (status.name, |names: &[String]| Some(names.join(", ")).filter(|list| !list.is_empty()));
        let outdated: Vec<_> =
            status.outdated.iter().filter(|it| !survey.awaits_upgrade && is_configured(it)).cloned().collect();
        findings.extend(list(&outdated).map(|settings| {
            Finding::failure(format!("{name} has not taken the stored configuration: {settings}"), RECONFIGURE)
        }));
        findings.extend(list(&status.conflicts).map(|settings| {
            let cause = format!("{name} has hand edits where the stored configuration has other values: {settings}");
            Finding::failure(
                cause,
                format!("{RECONFIGURE} --ignore-preflight-errors HandEdit takes the configuration's"),
            )
        }));
        findings.extend(list(&status.missing_sans).map(|sans| {
            Finding::failure(format!("the certificate of {name} lacks the configured SANs {sans}"), RECONFIGURE)
        }));
        findings.extend(list(&status.changed_files).map(|paths| {
            let fix = if name == Service::Kubelet.name() { "systemctl restart kubelet" } else { RECONFIGURE };
            Finding::warning(format!("{name} was started before the last change of {paths}"), fix)
        }));
        // Editing a self-hosted component's DaemonSet is normal, so warn only about static pods.
        let is_own = |service| matches!(service, Service::Pod(it) if it.name() == name && !Record::exists(it));
        let importable =
            survey.importable.iter().filter(|(service, _)| is_own(*service)).map(|(_, edit)| edit.to_string());
        findings.extend(list(&Vec::from_iter(importable)).map(|settings| {
            let cause =
                format!("{name} has hand edits, which kubeadm and new control planes do not know of: {settings}");
            Finding::warning(cause, format!("{RECONFIGURE} --import-edits"))
        }));
    }
    let external_sans = survey.observed.credentials.values().flatten().filter_map(|found| found.sans.as_ref().err());
    findings.extend(external_sans.map(|why| Finding::failure(why.to_string(), "kubewright certs generate-csr")));
    findings
}

/// Whether an operator's configuration decides a setting. The others differ between releases of kubeadm.
fn is_configured(setting: &str) -> bool {
    !["Probe", ".ports", "containerRuntimeEndpoint"].iter().any(|part| setting.contains(part))
}
