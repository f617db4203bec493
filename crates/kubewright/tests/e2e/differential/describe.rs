//! Files and API objects as data, less what is random or tells the time.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use serde_json::{Map, Value, json};
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::ext::pkix::SubjectAltName;

/// Descriptions by name.
pub type Described = Map<String, Value>;

/// A script that copies whatever either tool may have written to the directory `$OUT`, for [`files`].
///
/// The kubelet and etcd write into their directories too, so those are not taken whole.
pub const COLLECT: &str = r#"
    mkdir -p "$OUT/files"
    find /etc /opt /srv /usr/local /var/lib \
        \( -path '/var/lib/kubelet/*' ! -name '*.yaml' ! -name '*.env' -o -path '*/etcd/member' -o -path /var/lib/containerd \
           -o -path /var/lib/cni -o -path /var/lib/systemd -o -path /var/lib/dpkg \) -prune \
        -o -cnewer /run/before -print0 | tar --create --null --no-recursion --files-from=- 2>/dev/null |
        tar --extract --same-permissions --directory "$OUT/files"
"#;
/// A script that marks the moment from which [`COLLECT`] takes changes. File times are coarse, so it awaits their next tick.
pub const BEGIN: &str = "touch /run/before; until [[ /run/after -nt /run/before ]]; do touch /run/after; done";

/// The mode, owner and content of everything in a copy made by [`COLLECT`], by its path on the host.
pub fn files(out: &Path) -> Described {
    let root = out.join("files");
    let (mut found, mut directories) = (Described::new(), vec![root.clone()]);
    while let Some(directory) = directories.pop() {
        for entry in fs::read_dir(directory).unwrap() {
            let path = entry.unwrap().path();
            let name = format!("/{}", path.strip_prefix(&root).unwrap().display());
            let about = fs::symlink_metadata(&path).unwrap();
            let content = if about.is_dir() {
                directories.push(path);
                Value::Null
            } else if about.is_symlink() {
                json!(fs::read_link(path).unwrap())
            } else {
                content(&name, &String::from_utf8_lossy(&fs::read(path).unwrap()), about.mtime())
            };
            let (mode, owner) = (format!("{:o}", about.mode()), [about.uid(), about.gid()]);
            found.insert(name, json!({"mode": mode, "owner": owner, "content": content}));
        }
    }
    found
}

/// API objects by kind, namespace and name, without what the API server and controllers add.
pub fn objects(objects: impl IntoIterator<Item = Value>) -> Described {
    let describe = |mut object: Value| {
        let metadata = object["metadata"].as_object_mut().unwrap();
        let created = metadata.remove("creationTimestamp").as_ref().and_then(Value::as_str).map_or(0, second);
        metadata.retain(|key, _| !["generation", "managedFields", "resourceVersion", "uid"].contains(&key.as_str()));
        object.as_object_mut().unwrap().remove("status");
        let kind = object["kind"].as_str().unwrap().to_owned();
        for (key, value) in object.get_mut("data").and_then(Value::as_object_mut).into_iter().flatten() {
            let text = value.as_str().unwrap();
            *value = if kind == "Secret" { secret(key, &decode(text), created) } else { content(key, text, created) };
        }
        let [namespace, name] = ["namespace", "name"].map(|key| object["metadata"][key].as_str().unwrap_or_default());
        (format!("{kind}/{namespace}/{name}"), object)
    };
    objects.into_iter().map(describe).collect()
}

fn secret(key: &str, value: &[u8], created: i64) -> Value {
    let text = String::from_utf8_lossy(value);
    match key {
        "expiration" => roughly(second(&text) - created),
        // Encrypted, and of a length that varies.
        _ if [".crt", ".key", ".pub"].iter().any(|end| key.ends_with(end)) => json!({"empty": value.is_empty()}),
        _ => json!(text),
    }
}

fn content(name: &str, text: &str, written: i64) -> Value {
    if text.starts_with("-----BEGIN") {
        return pem::parse_many(text).unwrap().iter().map(block).collect();
    }
    if name.starts_with("jws-kubeconfig-") {
        return json!({"header": text.split('.').next(), "length": text.len()});
    }
    if !text.lines().any(|line| line.starts_with("kind: ")) {
        return json!(text);
    }
    let mut document = config::yaml::from_slice(text.as_bytes()).unwrap();
    // etcd lists its members by id, and an id depends on the second in which its member was added.
    for word in document.pointer_mut("/spec/containers/0/command").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some(members) = word.as_str().and_then(|word| word.strip_prefix("--initial-cluster=")) {
            let members = members.split(',').collect::<std::collections::BTreeSet<_>>();
            *word = json!(format!("--initial-cluster={}", Vec::from_iter(members).join(",")));
        }
    }
    let embedded = |document: &mut Value, pointer: &str| {
        let slot = document.pointer_mut(pointer)?;
        let pem = decode(slot.as_str().unwrap());
        *slot = content("", str::from_utf8(&pem).unwrap(), written);
        Some(pem::parse(pem).unwrap())
    };
    embedded(&mut document, "/users/0/user/client-key-data");
    let ca = embedded(&mut document, "/clusters/0/cluster/certificate-authority-data");
    if let Some(client) = embedded(&mut document, "/users/0/user/client-certificate-data") {
        // It starts with its CA, so its lifetime depends on the CA's age.
        let ((start, end), (ca_start, _)) = (validity(&client), validity(&ca.unwrap()));
        let start = if start == ca_start { json!("with its CA") } else { roughly(start - written) };
        document["users"][0]["user"]["client-certificate-data"][0]["lifetime"] = json!([start, roughly(end - written)]);
    }
    document
}

fn block(block: &pem::Pem) -> Value {
    match block.tag() {
        "CERTIFICATE" => certificate(block),
        "PUBLIC KEY" => json!({"format": block.tag(), "length": block.contents().len()}),
        format => {
            let algorithm = pki::PrivateKey::from_pem(pem::encode(block)).unwrap().algorithm().unwrap();
            json!({"format": format, "algorithm": algorithm.name()})
        }
    }
}

/// Everything but the serial number, the key's bits and what is computed from those.
fn certificate(block: &pem::Pem) -> Value {
    let certificate = Certificate::from_der(block.contents()).unwrap();
    let body = certificate.tbs_certificate();
    let extensions = body.extensions().into_iter().flatten().map(|extension| {
        let (id, bytes) = (extension.extn_id.to_string(), extension.extn_value.as_bytes());
        let value = match id.as_str() {
            // The identifiers of the subject's and the issuer's keys.
            "2.5.29.14" | "2.5.29.35" => format!("{} bytes", bytes.len()),
            "2.5.29.17" => format!("{:?}", SubjectAltName::from_der(bytes).unwrap().0),
            _ => format!("{bytes:02x?}"),
        };
        (id, json!({"critical": extension.critical, "value": value}))
    });
    let (key, (start, end)) = (body.subject_public_key_info(), validity(block));
    json!({
        "subject": body.subject().to_string(),
        "issuer": body.issuer().to_string(),
        "key": format!("{}, {} bits", key.algorithm.oid, key.subject_public_key.bit_len()),
        "signature": certificate.signature_algorithm().oid.to_string(),
        "extensions": extensions.collect::<Described>(),
        "lifetime": end - start,
    })
}

fn validity(block: &pem::Pem) -> (i64, i64) {
    let validity = *Certificate::from_der(block.contents()).unwrap().tbs_certificate().validity();
    let [start, end] = [validity.not_before, validity.not_after].map(|time| time.to_unix_duration().as_secs() as i64);
    (start, end)
}

/// A span that is measured from some moment of a run, to the nearest five minutes.
fn roughly(seconds: i64) -> Value {
    json!(format!("{} min", (seconds + 150).div_euclid(300) * 5))
}

fn second(time: &str) -> i64 {
    time.parse::<Timestamp>().unwrap().as_second()
}

fn decode(text: &str) -> Vec<u8> {
    BASE64_STANDARD.decode(text).unwrap()
}
