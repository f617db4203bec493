//! Certificates that are missing, have expired or soon will, do not fit their key or CA, or are not in use yet.

use config::{Documents, HostFacts};
use features::renewal::reload;
use jiff::Timestamp;
use node::{
    Result,
    manifest::Manifest,
    pki::{CertificateStatus, Leaf, Pki, PkiDirectories},
};
use pki::Validity;
use render::{paths, pods::Component};

use super::{DoctorContext, Finding};

/// Warn in the last twelfth of a certificate's lifetime. By then renewal is overdue: the agent renews with a third
/// left, and the kubelet with at least a tenth.
const LAST_PART: i32 = 12;

const RESTORE_AGENT: &str = "kubewright agent install";

pub fn on_disk(context: &DoctorContext) -> Result<Vec<Finding>> {
    let (pki, now, mut findings) = (pki(context)?, Timestamp::now(), Vec::new());
    if let Some(key) = context.stored.as_ref().and_then(|stored| node::facts::lost_ca_key(&stored.cluster)) {
        let cause = format!("{key} is missing, and the controller manager cannot start again without it");
        findings.push(Finding::failure(cause, "copy it from another control plane or a snapshot"));
    }
    for ca in pki.authorities().filter(|ca| context.is_control_plane && pki.cert_path(ca).exists()) {
        let path = pki.cert_path(ca);
        let fix = |validity: Validity| match validity.contains(now) && pki.key_path(ca).exists() {
            true => format!("kubewright rotate {}", ca.name),
            false => "replace that CA, then run 'kubewright certs renew all --restart'".to_owned(),
        };
        match pki.load_ca(ca).map(|ca| ca.certificate.validity()) {
            // Stop here: every certificate of this CA would report the same error.
            Err(error) => return Ok(vec![Finding::failure(error.to_string(), "restore the file from a snapshot")]),
            Ok(validity) => findings.extend(by_date(&path.display().to_string(), validity, now, &fix(validity))),
        }
    }
    let agent = features::agent::is_installed()?.then(|| Leaf::Agent(features::agent::KUBECONFIG.into()));
    for leaf in pki.leaves().chain(agent).filter(|leaf| context.is_control_plane || *leaf == Leaf::Kubelet) {
        let name = leaf.name();
        let fix = |external| match leaf {
            Leaf::Kubelet if !context.is_control_plane => "run 'kubewright join' again with a new token".to_owned(),
            _ if external => {
                format!("have its issuer sign {name} again: 'kubewright certs generate-csr' writes the CSR")
            }
            Leaf::Agent(_) => RESTORE_AGENT.to_owned(),
            Leaf::Kubelet => "kubewright certs renew all --restart".to_owned(),
            _ => format!("kubewright certs renew {name} --restart"),
        };
        match pki.status(&leaf, now) {
            Ok(None) => findings.extend(missing(&pki, &leaf, context.stored.is_some())),
            Ok(Some(CertificateStatus { validity, external, .. })) => match pki.defect(&leaf)? {
                Some(defect) => findings.push(Finding::failure(format!("{name} {defect}"), fix(!pki.can_sign(&leaf)))),
                None => findings.extend(by_date(name, validity, now, &fix(external))),
            },
            Err(error) if matches!(leaf, Leaf::Agent(_)) => {
                findings.push(Finding::failure(error.to_string(), RESTORE_AGENT))
            }
            Err(error) => findings.push(Finding::failure(error.to_string(), "restore the file from a snapshot")),
        }
    }
    Ok(findings)
}

/// Only the configuration tells whether etcd's certificates belong here, and only the first control plane has a super-admin.
fn missing(pki: &Pki, leaf: &Leaf, knows_configuration: bool) -> Option<Finding> {
    let (path, fix) = match leaf {
        Leaf::Agent(path) if pki.can_sign(leaf) => {
            return Some(Finding::failure(
                format!("{} is missing or has no certificate", path.display()),
                RESTORE_AGENT,
            ));
        }
        Leaf::Listed(listed) if listed.name() == "super-admin.conf" => return None,
        Leaf::Listed(listed) if listed.issuer().name == "etcd-ca" && !knows_configuration => return None,
        Leaf::Listed(listed) => {
            let phase = if listed.entry().is_some() { "certs" } else { "kubeconfig" };
            let fix = format!("kubewright init phase {phase} {}", listed.name().trim_end_matches(".conf"));
            (pki.files_of(*listed).into_iter().next()?, fix)
        }
        _ => return None,
    };
    let fix = if pki.can_sign(leaf) { fix } else { "kubewright certs generate-csr".to_owned() };
    (!path.exists()).then(|| Finding::failure(format!("{} is missing", path.display()), fix))
}

pub async fn in_use(context: &DoctorContext) -> Result<Vec<Finding>> {
    let finding = |behind: reload::StaleComponent| {
        let severity = if behind.expired { Finding::failure } else { Finding::warning };
        let cause = format!("{} still uses a certificate that has been replaced on disk", behind.component);
        severity(cause, "kubewright certs renew all --restart")
    };
    Ok(reload::behind_now(&context.node).await.into_iter().map(finding).collect())
}

/// With no configuration to be had, the API server's manifest says where the files are.
fn pki(context: &DoctorContext) -> Result<Pki> {
    let mut cluster = match &context.stored {
        Some(stored) if context.is_control_plane => stored.cluster.clone(),
        _ => Documents::default().cluster(&HostFacts::default())?,
    };
    let manifest = Manifest::read(Component::ApiServer).ok().flatten().filter(|_| context.stored.is_none());
    if let Some(file) = manifest.as_ref().and_then(|manifest| manifest.flag("tls-cert-file")) {
        cluster.certificates_dir = paths::join(file, "..");
    }
    Ok(Pki::new(&cluster, PkiDirectories::of(&cluster)))
}

fn by_date(name: &str, Validity { not_before, not_after }: Validity, now: Timestamp, fix: &str) -> Option<Finding> {
    if now < not_before {
        Some(Finding::failure(format!("{name} is not valid until {not_before}"), "timedatectl set-ntp true"))
    } else if now > not_after {
        Some(Finding::failure(format!("{name} expired at {not_after}"), fix))
    } else {
        let soon = not_after.duration_since(now) < not_after.duration_since(not_before) / LAST_PART;
        soon.then(|| Finding::warning(format!("{name} expires at {not_after}"), fix))
    }
}

#[cfg(test)]
mod tests {
    use super::{super::Severity, *};

    #[test]
    fn the_last_month_of_a_year_is_a_warning() {
        let day = |days: i64| Timestamp::from_second(days * 86_400).unwrap();
        let validity = Validity { not_before: day(0), not_after: day(365) };
        let found = [-1, 0, 334, 335, 366].map(|now| by_date("a", validity, day(now), "").map(|it| it.severity));
        assert_eq!(found, [Some(Severity::Failure), None, None, Some(Severity::Warning), Some(Severity::Failure)]);
    }
}
