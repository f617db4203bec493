//! What we make, openssl reads, and the reverse.
#![cfg(test)]

use std::fs::File;
use std::io::Write;
use std::process::Command;
use std::time::Duration;

use jiff::Timestamp;
use kubewright_pki::{
    Authority, CertSpec, Certificate, Error, KeyAlgorithm, PrivateKey, Usage, Validity, jws, signing_request,
};
use x509_cert::der::{Any, AnyRef, Decode, Encode, Tag};

#[test]
fn every_algorithm_gives_keys_and_chains_that_openssl_accepts() {
    for algorithm in KeyAlgorithm::ALL {
        let dir = Dir::new();
        let key = PrivateKey::generate(algorithm).unwrap();
        assert_eq!(key.algorithm(), Some(algorithm));
        let ca = Authority::self_signed("kubernetes", key.clone(), a_day()).unwrap();
        let leaf = ca.issue(&server(), &ec_key(), a_day()).unwrap();
        dir.put("ca.key", &key.to_pem()).put("ca.crt", &ca.certificate().to_pem()).put("leaf.crt", &leaf.to_pem());

        assert_eq!(dir.sh("openssl pkey -in ca.key -traditional"), key.to_pem(), "{algorithm}");
        assert_eq!(dir.sh("openssl pkey -in ca.key -pubout"), key.public_key_pem());
        dir.sh(
            "openssl verify -x509_strict -check_ss_sig -purpose sslserver -verify_ip fd00::1 -CAfile ca.crt leaf.crt",
        );
        let digest = dir.sh("openssl pkey -in ca.key -pubout -outform der | sha256sum | cut -d' ' -f1");
        assert_eq!(ca.certificate().pin().to_string(), format!("sha256:{}", digest.trim()));
    }
}

#[test]
fn a_client_that_knows_only_an_earlier_ca_accepts_a_cross_signed_chain() {
    let [first, second, third] = [(); 3].map(|()| Authority::self_signed("kubernetes", ec_key(), a_day()).unwrap());
    let chain = [(&second, &third), (&first, &second)].map(|(old, new)| old.cross_sign(new, a_day()).unwrap().to_pem());
    let (dir, leaf) = (Dir::new(), third.issue(&server(), &ec_key(), a_day()).unwrap());
    dir.put("leaf.crt", &leaf.to_pem()).put("chain.crt", &chain.concat());
    for ca in [&first, &second, &third] {
        dir.put("ca.crt", &ca.certificate().to_pem())
            .sh("openssl verify -x509_strict -CAfile ca.crt -untrusted chain.crt leaf.crt");
    }
    // The chain gives an earlier CA no standing with a client that knows only the last.
    dir.put("leaf.crt", &first.issue(&server(), &ec_key(), a_day()).unwrap().to_pem());
    dir.sh("! openssl verify -CAfile ca.crt -untrusted chain.crt leaf.crt");

    let last = dir.sh("openssl req -x509 -newkey rsa:2048 -nodes -keyout k -subj /CN=a -addext basicConstraints=CA:true,pathlen:0 -config /dev/null");
    assert!(first.certificate().may_sign_cas() && !Certificate::from_pem(last).unwrap().may_sign_cas());
}

#[test]
fn certificates_have_the_fields_of_kubeadms() {
    let now = "2049-06-01T12:00:00.7Z".parse().unwrap();
    let validity = Validity::starting(now, Duration::from_hours(365 * 24)).unwrap();
    let ca = Authority::self_signed("kubernetes", ec_key(), validity).unwrap();
    let dir = Dir::new();
    dir.put("ca.key", &ca.key().to_pem()).put("ca.crt", &ca.certificate().to_pem());
    dir.put("leaf.crt", &ca.issue(&server(), &ec_key(), validity).unwrap().to_pem());
    let key_id = dir.sh("openssl req -x509 -key ca.key -subj /CN=x | openssl x509 -noout -ext subjectKeyIdentifier");
    let key_id = key_id.split_whitespace().last().unwrap();
    let show = |file| {
        let hidden = "no_header,no_version,no_serial,no_signame,no_pubkey,no_sigdump";
        let text = dir.sh(&format!("openssl x509 -in {file} -noout -text -nameopt show_type -certopt {hidden}"));
        text.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    let head = "Issuer: CN=PRINTABLESTRING:kubernetes \
                Validity Not Before: Jun 1 11:55:00 2049 GMT Not After : Jun 1 12:00:00 2050 GMT";
    assert_eq!(
        show("ca.crt"),
        format!(
            "{head} Subject: CN=PRINTABLESTRING:kubernetes X509v3 extensions: \
             X509v3 Key Usage: critical Digital Signature, Key Encipherment, Certificate Sign \
             X509v3 Basic Constraints: critical CA:TRUE X509v3 Subject Key Identifier: {key_id} \
             X509v3 Subject Alternative Name: DNS:kubernetes"
        )
    );
    assert_eq!(
        show("leaf.crt"),
        format!(
            "{head} Subject: O=UTF8STRING:a_b + O=PRINTABLESTRING:system:masters, CN=PRINTABLESTRING:api \
             X509v3 extensions: X509v3 Key Usage: critical Digital Signature, Key Encipherment \
             X509v3 Extended Key Usage: TLS Web Server Authentication, TLS Web Client Authentication \
             X509v3 Basic Constraints: critical CA:FALSE X509v3 Authority Key Identifier: {key_id} \
             X509v3 Subject Alternative Name: DNS:*.example.com, DNS:n1, IP Address:10.0.0.1, \
             IP Address:FD00:0:0:0:0:0:0:1"
        )
    );
}

#[test]
fn supplied_authorities_sign_whatever_their_key_and_subject() {
    let makers = [
        "openssl genrsa -traditional 2048",
        "openssl genpkey -algorithm RSA -pkeyopt rsa_keygen_bits:2560",
        "openssl ecparam -genkey -name prime256v1",
        "openssl ecparam -genkey -name prime256v1 | openssl ec -no_public",
        "openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-384",
        "openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-521",
    ];
    for maker in makers {
        let dir = Dir::new();
        let key = PrivateKey::from_pem(dir.sh(&format!("{maker} | tee ca.key")).replace('\n', "\r\n")).unwrap();
        let text =
            dir.sh("openssl req -x509 -key ca.key -utf8 -subj '/DC=com/DC=example/OU=b+OU=a/CN=Zürich' | tee ca.crt");
        let ca = Authority::new(Certificate::from_pem(text).unwrap(), key.clone()).unwrap();
        assert_eq!(ca.certificate().spec().common_name, "Zürich");
        let leaf = ca.issue(&server(), &ec_key(), a_day()).unwrap();
        assert_eq!(leaf.verify_signed_by(ca.certificate()), Ok(()), "{maker}");
        dir.put("leaf.crt", &leaf.to_pem()).sh("openssl verify -CAfile ca.crt leaf.crt");
        assert_eq!(dir.put("again.key", &key.to_pem()).sh("openssl pkey -in again.key -pubout"), key.public_key_pem());
    }
}

#[test]
fn chains_made_by_openssl_verify_only_against_their_own_root() {
    let dir = Dir::new();
    let make = |name: &str, options: &str| {
        let text = dir.sh(&format!("openssl req -x509 -nodes -keyout {name}.key {options} | tee {name}.crt"));
        Certificate::from_pem(text).unwrap()
    };
    let ec = "-newkey ec -pkeyopt ec_paramgen_curve:P-256";
    let root = make("root", "-newkey rsa:2048 -subj /CN=root");
    let twin = make("twin", &format!("{ec} -subj /CN=root"));
    let pss = "-sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:digest";
    let middle = make("middle", &format!("{ec} -subj /CN=middle -CA root.crt -CAkey root.key -sha384 {pss}"));
    let no_ca = "-addext basicConstraints=CA:FALSE";
    let leaf = make("leaf", &format!("{ec} -subj /CN=leaf -CA middle.crt -CAkey middle.key -sha512 {no_ca}"));
    let weak = make("weak", &format!("{ec} -subj /CN=weak -CA root.crt -CAkey root.key -sha1"));

    let chain = Certificate::chain_from_pem(dir.sh("echo comment; cat middle.crt leaf.key root.crt")).unwrap();
    assert_eq!(chain, [middle, root.clone()]);
    let (root, twin) = ([root], [twin]);
    assert_eq!(leaf.verify_chain(&chain, &root), Ok(()));
    assert_eq!(leaf.verify_chain(&[], &root), Err(Error::NotSignedBy("CN=root".into())));
    assert_eq!(leaf.verify_chain(&chain, &twin), Err(Error::NotSignedBy("CN=root".into())));
    assert!(matches!(weak.verify_chain(&[], &root), Err(Error::SignatureAlgorithm(_))));
    assert_eq!(Authority::new(leaf, ec_key()).unwrap_err(), Error::NotAuthority("CN=leaf".into()));
    assert_eq!(Authority::new(root[0].clone(), ec_key()).unwrap_err(), Error::KeyMismatch);
}

#[test]
fn renewal_keeps_the_whole_subject_and_the_names() {
    let dir = Dir::new();
    let old = dir.sh("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout k \
                      -subj /C=NL/O=x/OU=y/CN=api -addext subjectAltName=DNS:a,IP:10.0.0.9,URI:spiffe://x/api \
                      -addext extendedKeyUsage=serverAuth,ipsecIKE | tee old.crt");
    let old = Certificate::from_pem(old).unwrap();
    let new = Authority::self_signed("ca", ec_key(), a_day()).unwrap().renew(&old, &ec_key(), a_day()).unwrap();
    assert_eq!((new.subject(), new.spec()), ("CN=api,OU=y,O=x,C=NL", old.spec()));
    assert!(new.covers("a") && new.covers("10.0.0.9") && !new.is_ca());
    dir.put("new.crt", &new.to_pem());
    let shown = |file| {
        dir.sh(&format!("for e in subjectAltName extendedKeyUsage; do openssl x509 -in {file} -noout -ext $e; done"))
    };
    assert_eq!(shown("new.crt"), shown("old.crt"));
}

#[test]
fn pem_is_read_as_go_reads_it() {
    let ca = Authority::self_signed("ca", ec_key(), a_day()).unwrap();
    type Edit = fn(&str) -> String;
    let cases: [(&str, Edit, Option<Error>); 10] = [
        ("a comment that quotes a marker", |pem| format!("# from -----BEGIN CERTIFICATE----- on\n{pem}"), None),
        ("a block cut short after it", |pem| format!("{pem}{}", &pem[..90]), None),
        ("a block cut short before it", |pem| format!("{}\n{pem}", &pem[..90]), None),
        ("a block that is not base64", |pem| format!("-----BEGIN X-----\n?\n-----END X-----\n{pem}"), None),
        ("spaces and CRLF", |pem| pem.replace('\n', " \t\r\n"), None),
        ("empty lines", |pem| pem.replace('\n', "\n\n"), None),
        ("no last newline", |pem| pem.trim_end().into(), None),
        ("indented", |pem| format!("  {}", pem.replace('\n', "\n  ")), Some(Error::DamagedPem)),
        ("glued to the next", |pem| format!("{}{pem}", pem.trim_end()), Some(Error::DamagedPem)),
        ("a byte order mark", |pem| format!("\u{feff}{pem}"), Some(Error::ByteOrderMark)),
    ];
    for (name, edit, error) in cases {
        let chain = Certificate::chain_from_pem(edit(&ca.certificate().to_pem()));
        assert_eq!(chain, error.clone().map_or(Ok(vec![ca.certificate().clone()]), Err), "{name}");
        assert_eq!(PrivateKey::from_pem(edit(&ca.key().to_pem())), error.map_or(Ok(ca.key().clone()), Err), "{name}");
    }
    let encrypted = Dir::new().sh("openssl ecparam -genkey -name prime256v1 | openssl ec -aes128 -passout pass:secret");
    assert_eq!(PrivateKey::from_pem(encrypted + &ca.key().to_pem()).as_ref(), Ok(ca.key()));
}

#[test]
fn certificates_that_only_a_lenient_parser_takes_are_read() {
    let dir = Dir::new();
    dir.put("k", &ec_key().to_pem());
    dir.sh("openssl genpkey -algorithm ed25519 -out ed");
    for options in [
        &format!("-key k -set_serial 0x{}", "7f".repeat(24)),
        "-key k -addext basicConstraints=critical,CA:TRUE,pathlen:300",
        "-key k -addext subjectAltName=DER:3005a300820161",
        "-key ed",
    ] {
        let ca = Certificate::from_pem(dir.sh(&format!("openssl req -x509 -subj /CN=ca {options}"))).unwrap();
        assert_eq!((ca.verify_signed_by(&ca), ca.check_readable_by_go()), (Ok(()), Ok(())), "{options}");
    }
    dir.sh("openssl ecparam -genkey -name prime256v1 -param_enc explicit -out explicit");
    for (options, flaw) in
        [("-key k -set_serial -5", "serial number is negative"), ("-key explicit", "naming the curve")]
    {
        let ca = Certificate::from_pem(dir.sh(&format!("openssl req -x509 -subj /CN=ca {options}"))).unwrap();
        assert!(ca.check_readable_by_go().unwrap_err().to_string().ends_with(flaw), "{options}");
    }

    let start = "2030-01-01T00:00:00Z".parse().unwrap();
    let ca = Authority::self_signed("ca", ec_key(), Validity { not_before: start, not_after: start }).unwrap();
    let mut der = ca.certificate().der().to_vec();
    let year = der.windows(13).position(|date| date == b"300101000000Z").unwrap();
    der[year] = b'5';
    assert_eq!(Certificate::from_der(&der).unwrap().validity().not_before.to_string(), "1950-01-01T00:00:00Z");

    // Version 1 is what `openssl x509 -req -signkey` used to make. It differs by having no first and no last field.
    let sequence = |content: &[u8]| AnyRef::new(Tag::Sequence, content).unwrap().to_der().unwrap();
    let parts =
        |der: &[u8]| Vec::<Any>::from_der(der).unwrap().iter().map(|it| it.to_der().unwrap()).collect::<Vec<_>>();
    let mut whole = parts(ca.certificate().der());
    whole[0] = sequence(&parts(&whole[0])[1..7].concat());
    assert!(Certificate::from_der(&sequence(&whole.concat())).unwrap().is_ca());
}

#[test]
fn signing_requests_verify_and_carry_the_names() {
    for key in [ec_key(), PrivateKey::generate(KeyAlgorithm::Rsa2048).unwrap()] {
        let dir = Dir::new();
        let bare = CertSpec { common_name: "user".into(), ..CertSpec::default() };
        dir.put("bare.csr", &signing_request(&bare, &key).unwrap());
        dir.put("named.csr", &signing_request(&server(), &key).unwrap());
        assert!(dir.sh("openssl req -in bare.csr -verify -noout 2>&1").contains("verify OK"));
        let text = dir.sh("openssl req -in named.csr -verify -noout -text 2>&1");
        assert!(text.contains("verify OK") && text.contains("DNS:n1, IP Address:10.0.0.1"), "{text}");
    }
}

#[test]
fn keys_that_cannot_be_used_say_why() {
    let dir = Dir::new();
    let ec = "openssl ecparam -genkey -noout -name prime256v1";
    for (maker, error) in [
        ("true", Error::Missing("private key")),
        (&format!("{ec} | head -3"), Error::DamagedPem),
        (&format!("{ec} | sed 3d"), Error::UnusableKey),
        (&format!("{ec} | openssl pkey -aes128 -passout pass:secret"), Error::EncryptedKey),
        (&format!("{ec} | openssl ec -aes128 -passout pass:secret"), Error::EncryptedKey),
        ("openssl genrsa 1024", Error::UnusableKey),
        ("openssl genpkey -algorithm ed25519", Error::UnusableKey),
    ] {
        assert_eq!(PrivateKey::from_pem(dir.sh(maker)), Err(error), "{maker}");
    }
    assert_eq!(format!("{:?}", ec_key()), "PrivateKey(<redacted>)");
}

#[test]
fn a_public_key_is_found_in_every_form_that_the_api_server_reads() {
    let dir = Dir::new();
    let key = PrivateKey::from_pem(dir.sh("openssl genrsa 2048 | tee k")).unwrap();
    let other = ec_key();
    for form in ["pkey -in k -pubout", "rsa -in k -RSAPublicKey_out", "req -x509 -key k -subj /CN=x", "pkey -in k"] {
        let text = dir.sh(&format!("openssl {form}"));
        assert_eq!(key.is_published_in(other.public_key_pem() + &text), Ok(true), "{form}");
        assert_eq!(other.is_published_in(&text), Ok(false), "{form}");
    }
}

#[test]
fn names_are_matched_as_a_tls_client_does() {
    let leaf = Authority::self_signed("ca", ec_key(), a_day()).unwrap().issue(&server(), &ec_key(), a_day()).unwrap();
    for name in ["n1", "N1.", "a.Example.com", "*.example.com", "10.0.0.1", "::ffff:10.0.0.1", "[fd00::1]"] {
        assert!(leaf.covers(name), "{name}");
    }
    for name in ["", "api", "example.com", ".example.com", "a.b.example.com", "10.0.0.2"] {
        assert!(!leaf.covers(name), "{name}");
    }
}

#[test]
fn token_signatures_are_hs256_with_the_payload_left_out() {
    let expected = Dir::new().sh(r#"b64() { basenc --base64url -w0 | tr -d =; }
        header=$(printf '{"alg":"HS256","kid":"abcdef"}' | b64)
        printf %s..%s $header $(printf %s.%s $header $(printf 'kind: Config' | b64) |
            openssl dgst -sha256 -hmac 0123456789abcdef -binary | b64)"#);
    assert_eq!(jws::sign("kind: Config", "abcdef", "0123456789abcdef"), expected);
    assert!(jws::verify(&expected, "kind: Config", "abcdef", "0123456789abcdef"));
    assert!(!jws::verify(&expected, "kind: Config ", "abcdef", "0123456789abcdef"));
    assert!(!jws::verify(&expected, "kind: Config", "abcdef", "0123456789abcdee"));
    assert!(!jws::verify("", "kind: Config", "abcdef", "0123456789abcdef"));
}

fn server() -> CertSpec {
    CertSpec {
        common_name: "api".into(),
        organizations: vec!["system:masters".into(), "a_b".into()],
        dns_names: vec!["n1".into(), "*.example.com".into(), "n1".into()],
        ip_addresses: ["10.0.0.1", "fd00::1", "::ffff:10.0.0.1"].map(|text| text.parse().unwrap()).into(),
        usages: vec![Usage::ServerAuth, Usage::ClientAuth],
    }
}

fn ec_key() -> PrivateKey {
    PrivateKey::generate(KeyAlgorithm::EcdsaP256).unwrap()
}

fn a_day() -> Validity {
    Validity::starting(Timestamp::now(), Duration::from_hours(24)).unwrap()
}

struct Dir(tempfile::TempDir);

impl Dir {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn put(&self, name: &str, text: &str) -> &Self {
        File::create(self.0.path().join(name)).unwrap().write_all(text.as_bytes()).unwrap();
        self
    }

    fn sh(&self, script: &str) -> String {
        let output = Command::new("sh").args(["-ec", script]).current_dir(&self.0).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}
