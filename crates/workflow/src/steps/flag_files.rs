//! The files that the API server's flags name and the operator supplies, such as its encryption configuration.
//!
//! They are uploaded with the certificates, so that a joining control plane gets them, or is compared with them.

use cluster::shared_certs::FlagFiles;
use config::ClusterConfiguration;
use host::{files, preflight::Finding};
use node::{Result, manifest::Manifest};
use render::{
    encryption::{FLAG as ENCRYPTION_FLAG, can_decrypt},
    pods::Component,
};
use serde_json::Value;

use super::preflight::{error, warning};
use crate::context::RunContext;

const CHECK: &str = "APIServerFiles";
const FLAGS: [&str; 11] = [
    "admission-control-config-file",
    "audit-policy-file",
    "audit-webhook-config-file",
    "authentication-config",
    "authentication-token-webhook-config-file",
    "authorization-config",
    "authorization-webhook-config-file",
    "egress-selector-config-file",
    ENCRYPTION_FLAG,
    "token-auth-file",
    "tracing-config-file",
];
/// The size limit per file, so that all fit into a Secret's 1 MiB together with the certificates.
const LARGEST: usize = 64 << 10;

/// This control plane's files, to be uploaded.
pub fn read(context: &RunContext) -> Result<FlagFiles> {
    let mut found = FlagFiles::new();
    for (flag, path) in Manifest::read(Component::ApiServer)?.iter().flat_map(|manifest| paths(&manifest.pod)) {
        match files::read_optional(&path)? {
            Some(content) if content.len() > LARGEST => {
                context
                    .report
                    .warn(&format!("[upload-certs] {path} is too large to upload: copy it to each control plane"));
            }
            content => found.extend(content.map(|content| (flag.to_owned(), content))),
        }
    }
    Ok(found)
}

/// Checks the API server's files in preflight. By the time it fails to start, this node is already an etcd voter.
pub fn review(context: &RunContext, cluster: &ClusterConfiguration, uploaded: &FlagFiles) -> Result<Vec<Finding>> {
    review_pod(
        &api_server(context, cluster)?,
        uploaded,
        &Vec::from_iter(render::profile::files(cluster).map(|it| it.0)),
    )
}

/// Writes the uploaded files that this host lacks.
pub fn write_missing(context: &RunContext, cluster: &ClusterConfiguration, uploaded: &FlagFiles) -> Result {
    for (flag, path) in paths(&api_server(context, cluster)?) {
        if let (Some(content), false) = (uploaded.get(flag), files::exists(&path)?) {
            context.say(format!("[download-certs] Saving the file of --{flag} to {:?}", context.file(&path)));
            files::write(context.file(&path), content, files::PRIVATE)?;
        }
    }
    Ok(())
}

fn api_server(context: &RunContext, cluster: &ClusterConfiguration) -> Result<Value> {
    Ok(render::pods::manifest(Component::ApiServer, cluster, &context.node, &Default::default())?)
}

/// Each flag that the pod has, with its file's path on the host.
fn paths(pod: &Value) -> Vec<(&'static str, String)> {
    // An init container may make the files.
    if !pod["spec"]["initContainers"].is_null() {
        return Vec::new();
    }
    let manifest = Manifest::of(Component::ApiServer, pod);
    let path = |flag| node::etcd::on_host(pod, manifest.flag(flag).filter(|value| !value.is_empty())?);
    FLAGS.into_iter().filter_map(|flag| Some((flag, path(flag)?))).collect()
}

/// `own_files` are those that the join writes by itself.
fn review_pod(pod: &Value, uploaded: &FlagFiles, own_files: &[&str]) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for (flag, path) in paths(pod) {
        let replace = "move it away, and the join takes the cluster's";
        findings.extend(match (files::read_optional(&path)?.as_deref(), uploaded.get(flag).map(Vec::as_slice)) {
            (None, None) if own_files.contains(&path.as_str()) => None,
            (None, None) => {
                let why = format!("{path} does not exist, and the API server's --{flag} names it");
                Some(error(CHECK, &why, "copy it from another control plane"))
            }
            (None, _) | (_, None) => None,
            (Some(own), Some(theirs)) if own.trim_ascii() == theirs.trim_ascii() => None,
            _ if flag != ENCRYPTION_FLAG => {
                Some(warning(CHECK, &format!("{path} differs from the file that was uploaded"), replace))
            }
            (own, theirs) if can_decrypt(own, theirs) && can_decrypt(theirs, own) => None,
            _ => {
                let why = format!("{path} has other keys than the cluster's, so API servers could not share Secrets");
                Some(error(CHECK, &why, replace))
            }
        });
    }
    Ok(findings)
}

#[cfg(test)]
mod tests {
    use host::preflight::Severity;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_file_has_to_be_here_or_uploaded_and_encryption_keys_have_to_agree() {
        let keys = |secret| {
            let providers = json!([{"aescbc": {"keys": [{"name": "a", "secret": secret}]}}]);
            json!({"resources": [{"resources": ["secrets"], "providers": providers}]}).to_string()
        };
        let (one, other, commented) = (&*keys("1"), &*keys("2"), &*format!("# ours\n{}", keys("1")));
        for (flag, own, uploaded, expected) in [
            ("audit-policy-file", None, None, Some(Severity::Error)),
            ("audit-policy-file", None, Some("a"), None),
            ("audit-policy-file", Some("a"), None, None),
            ("audit-policy-file", Some("a\n"), Some("a"), None),
            ("audit-policy-file", Some("b"), Some("a"), Some(Severity::Warning)),
            ("audit-log-path", None, None, None),
            (ENCRYPTION_FLAG, Some(commented), Some(one), None),
            (ENCRYPTION_FLAG, Some(other), Some(one), Some(Severity::Error)),
        ] {
            let dir = tempfile::tempdir().unwrap();
            own.into_iter().for_each(|text| _ = files::write(dir.path().join("file"), text, files::PRIVATE).unwrap());
            let pod = json!({"spec": {
                "containers": [{"args": [format!("--{flag}=/in/file")], "volumeMounts": [{"name": "a", "mountPath": "/in"}]}],
                "volumes": [{"name": "a", "hostPath": {"path": dir.path()}}],
            }});
            let uploaded = uploaded.map(|text| (flag.to_owned(), text.into())).into_iter().collect();
            let found = review_pod(&pod, &uploaded, &[]).unwrap().pop().map(|finding| finding.severity);
            assert_eq!(found, expected, "{flag} {own:?}");
        }
    }
}
