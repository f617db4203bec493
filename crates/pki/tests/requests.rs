//! Signing requests as openssl makes them.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking too")]

use std::process::Command;

use kubewright_pki::{RequestError, SigningRequest};

const P256: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256";

fn request(arguments: &str) -> Vec<u8> {
    let common = "req -new -nodes -keyout /dev/null -config /dev/null -subj /O=nodes/CN=a";
    let output = Command::new("openssl").args(common.split(' ').chain(arguments.split(' '))).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

#[test]
fn only_a_strong_and_unambiguous_request_is_read() {
    for (arguments, expected) in [
        (P256.to_owned(), Ok((false, false))),
        ("-newkey rsa:2048".into(), Ok((false, false))),
        ("-newkey ed25519".into(), Ok((false, false))),
        (format!("{P256} -addext subjectAltName=DNS:a,URI:spiffe://a"), Ok((true, false))),
        (format!("{P256} -addext basicConstraints=CA:TRUE"), Ok((false, true))),
        (format!("{P256} -addext keyUsage=keyCertSign"), Ok((false, true))),
        ("-newkey rsa:1024".into(), Err(RequestError::WeakKey(1024))),
        ("-newkey ec -pkeyopt ec_paramgen_curve:P-224".into(), Err(RequestError::Signature)),
        (format!("{P256} -sha1"), Err(RequestError::Signature)),
        (format!("{P256} -subj /CN=a/CN=b"), Err(RequestError::Repeated("common name"))),
    ] {
        let read = SigningRequest::from_pem(request(&arguments));
        assert_eq!(read.map(|request| (request.has_other_names, request.wants_ca)), expected, "{arguments}");
    }
}

#[test]
fn names_are_read_and_no_changed_byte_alters_them() {
    let text = request(&format!("{P256} -addext subjectAltName=DNS:a.example,IP:192.0.2.1,IP:2001:db8::1"));
    let read = SigningRequest::from_pem(&text).unwrap();
    assert_eq!((&*read.spec.common_name, &*read.spec.organizations), ("a", &["nodes".to_owned()][..]));
    assert_eq!(
        format!("{:?} {:?}", read.spec.dns_names, read.spec.ip_addresses),
        r#"["a.example"] [192.0.2.1, 2001:db8::1]"#
    );
    assert_eq!(SigningRequest::from_pem([text.clone(), text.clone()].concat()), Err(RequestError::Malformed));

    let der = pem::parse(&text).unwrap().into_contents();
    for at in 0..der.len() {
        let mut changed = der.clone();
        changed[at] ^= 1;
        let reread = SigningRequest::from_pem(pem::encode(&pem::Pem::new("CERTIFICATE REQUEST", changed)));
        assert!(reread.is_err() || reread.as_ref() == Ok(&read), "byte {at}");
    }
}
