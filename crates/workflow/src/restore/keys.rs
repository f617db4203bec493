//! Whether this host's keys can make use of a snapshot's data: its Secrets, its tokens, and its nodes' certificates.

use config::yaml;
use features::snapshot::Snapshot;
use host::files;
use node::{Failure, Result, etcd::on_host, manifest::Manifest};
use pki::Certificate;
use render::pods::Component;
use serde_json::Value;

use super::Rotated;

/// The flag that lets a restore go on regardless.
pub const FLAG: &str = "--allow-other-keys";
/// Part of the managed fields of `extension-apiserver-authentication`, the ConfigMap in which every API server
/// publishes the cluster's CA.
const BESIDE_THE_CA: &str = r#""f:client-ca-file""#;

/// What an API server reads and signs with.
#[derive(Default)]
struct Keys {
    encryption: Option<File>,
    signing: Option<File>,
    /// The public keys that verify service account tokens.
    verifying: String,
}

struct File {
    path: String,
    content: Vec<u8>,
}

/// Compares the snapshot with `api_server`, the pod that will serve its data. The inner error may be overruled.
///
/// `is_ours` is whether the snapshot is of this host's cluster, where both have an id.
pub fn check(
    snapshot: &Snapshot,
    is_ours: Option<bool>,
    api_server: Option<&Value>,
    rotated: Option<&Rotated>,
) -> Result<Result> {
    if snapshot.contents.is_none()
        && is_ours != Some(true)
        && let Err(failure) = check_database(snapshot)?
    {
        return Ok(Err(failure));
    } else if is_ours == Some(false) {
        return Ok(Err(Failure::new("this snapshot is of another cluster, which shares this one's CA")
            .line("a cluster that 'init' has made again from the same keys counts as another")));
    }
    let in_snapshot = |path: &str| snapshot.files.get(path).map(|file| file.content.clone());
    let Some(saved) = in_snapshot(&Component::ApiServer.manifest_path()) else { return Ok(Ok(())) };
    let saved = yaml::from_slice(&saved)?;
    let mut own =
        Keys::of(api_server.unwrap_or(&saved), |path| Ok(files::read_optional(path)?.or_else(|| in_snapshot(path))))?;
    let mut saved = Keys::of(&saved, |path| Ok(in_snapshot(path)))?;
    if let Some(Rotated { local, encryption, .. }) = rotated {
        let id = |file: &File| pki::PrivateKey::from_pem(&file.content).map(|key| pki::jws::key_id(&key));
        saved.signing.take_if(|file| id(file).is_ok_and(|id| local.rotation.knows_token_key(&id)));
        let widened =
            encryption.clone().map(|text| File { path: "its encryption configuration".into(), content: text.into() });
        own.encryption = widened.or(own.encryption);
    }
    let problems = own.problems_with(&saved);
    if problems.is_empty() {
        return Ok(Ok(()));
    }
    Ok(Err(Failure::new("this host's keys do not fit the snapshot's data")
        .lines(problems)
        .line("move a file that differs to another directory, and the restore takes the snapshot's")))
}

/// etcd's database alone does not describe itself, but it holds its cluster's CA.
fn check_database(snapshot: &Snapshot) -> Result<Result> {
    let ca_file = node::inputs::ca_file();
    let own = files::read_optional(&ca_file)?.and_then(|pem| Certificate::chain_from_pem(pem).ok()).unwrap_or_default();
    let pems: Vec<_> = own.iter().map(Certificate::to_pem).collect();
    // The last full line of a certificate is part of its signature.
    let signatures = pems.iter().filter_map(|pem| pem.lines().rfind(|line| line.len() == 64));
    let found = snapshot.search(&[BESIDE_THE_CA].into_iter().chain(signatures).collect::<Vec<_>>())?;
    Ok(judge_search(&found, &ca_file))
}

/// `found` says whether the database shows its CA, and then whether it holds each of this host's CAs.
fn judge_search(found: &[bool], ca_file: &str) -> Result {
    match found.split_first() {
        Some((_, ours)) if ours.contains(&true) => Ok(()),
        Some((true, [_, ..])) => {
            Err(Failure::new(format!("this snapshot is of another cluster: its CA is not {ca_file}"))
                .line("its tokens and its encrypted Secrets would be of no use with this host's keys"))
        }
        _ => Err(Failure::new("this snapshot does not show which cluster it is of")
            .line(format!("its ConfigMaps are encrypted, or {ca_file} is missing"))),
    }
}

impl Keys {
    fn of(pod: &Value, read: impl Fn(&str) -> Result<Option<Vec<u8>>>) -> Result<Self> {
        let file = |inside: &str| {
            let Some(path) = on_host(pod, inside) else { return Ok(None) };
            Ok::<_, Failure>(read(&path)?.map(|content| File { path, content }))
        };
        let manifest = Manifest::of(Component::ApiServer, pod);
        let named = |flag| manifest.flag(flag).map_or(Ok(None), file);
        let mut verifying = String::new();
        for path in manifest.values("service-account-key-file") {
            if let Some(key) = file(path)? {
                verifying += &String::from_utf8_lossy(&key.content);
            }
        }
        let (encryption, signing) = (named(render::encryption::FLAG)?, named("service-account-signing-key-file")?);
        Ok(Self { encryption, signing, verifying })
    }

    /// A rotation that has added a key and kept the old one is no problem.
    fn problems_with(&self, saved: &Self) -> Vec<String> {
        let mut problems = Vec::new();
        let [own, theirs] = [self, saved].map(|keys| keys.encryption.as_ref().map(|file| file.content.as_slice()));
        if !render::encryption::can_decrypt(own, theirs) {
            problems.push(match (&self.encryption, &saved.encryption) {
                (Some(own), Some(_)) => {
                    format!("{} lacks a key or provider that the snapshot's Secrets need", own.path)
                }
                (Some(own), None) => {
                    format!("the snapshot is not encrypted, and {} has no identity provider", own.path)
                }
                _ => "the snapshot is encrypted, and this API server has no --encryption-provider-config".to_owned(),
            });
        }
        if let Some((own, theirs)) = self.signing.as_ref().zip(saved.signing.as_ref()) {
            let (accepted, needed) = (self.verifying.trim(), saved.verifying.trim());
            if !accepted.contains(needed) {
                problems.push("this host's sa.pub would reject the snapshot's service account tokens".to_owned());
            }
            if own.content != theirs.content && (accepted == needed || !accepted.contains(needed)) {
                problems.push(format!("{} is not the key that signed the snapshot's service account tokens", own.path));
            }
        }
        problems
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(text: &str) -> Option<File> {
        (!text.is_empty()).then(|| File { path: "/a".into(), content: text.into() })
    }

    #[test]
    fn a_bare_snapshot_has_to_show_this_hosts_ca() {
        assert_eq!(judge_search(&[true, false, true], "ca.crt"), Ok(()));
        for (found, why) in
            [(&[true, false][..], "another cluster"), (&[false, false], "not show"), (&[true], "not show")]
        {
            assert!(judge_search(found, "ca.crt").unwrap_err().to_string().contains(why), "{found:?}");
        }
    }

    #[test]
    fn the_saved_tokens_must_stay_valid() {
        let keys =
            |signing, verifying: &str| Keys { signing: file(signing), verifying: verifying.into(), ..Keys::default() };
        for (signing, verifying, problems) in
            [("a", "A", 0), ("b", "B\nA", 0), ("b", "B", 2), ("b", "A", 1), ("a", "B", 1)]
        {
            assert_eq!(
                keys(signing, verifying).problems_with(&keys("a", "A\n")).len(),
                problems,
                "{signing} {verifying}"
            );
        }
    }
}
