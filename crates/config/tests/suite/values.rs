//! The types that are written as one string.

use std::{collections::BTreeMap, convert::Infallible, net::SocketAddr};

use kubewright_config::*;
use proptest::prelude::*;

fn version(text: &str) -> Version {
    text.parse().unwrap()
}

/// Each text prints as given after parsing, or with `None` is refused.
fn assert_prints<T: std::str::FromStr + ToString>(cases: &[(&str, Option<&str>)]) {
    for &(text, printed) in cases {
        assert_eq!(text.parse::<T>().ok().map(|value| value.to_string()).as_deref(), printed, "{text:?}");
    }
}

#[test]
fn versions() {
    assert_prints::<Version>(&[
        ("1.34.1", Some("v1.34.1")),
        ("v1.34.0-rc.1+abc", Some("v1.34.0-rc.1+abc")),
        ("v1.34", None),
        ("v1.034.1", None),
        ("vv1.34.1", None),
        ("1.34.99999999999999999999", None),
        ("", None),
    ]);
    assert!(["1.33.10", "1.34.0-alpha.2", "1.34.0-alpha.10", "1.34.0-rc.0", "1.34.0"].map(version).is_sorted());
    assert_eq!(version("1.34.1+abc").image_tag(), "v1.34.1_abc");
}

#[test]
fn releases() {
    for (text, found, nearest) in
        [("1.32.9", None, 33), ("1.33.0", Some(33), 33), ("1.34.0-rc.1", Some(34), 34), ("2.33.0", None, 37)]
    {
        assert_eq!(Release::find(&version(text)).map(|release| release.minor), found, "{text}");
        assert_eq!(Release::of(&version(text)).minor, nearest, "{text}");
    }
}

#[test]
fn a_kubelet_may_lag_by_three_minor_versions_and_never_lead() {
    let skew = |kubelet| check_kubelet_skew(&version(kubelet), &version("1.34.1"));
    assert_eq!([skew("1.31.0"), skew("1.34.9")], [Ok(()), Ok(())]);
    assert!(matches!(skew("1.30.9"), Err(SkewError::KubeletTooOld { .. })));
    assert!(matches!(skew("1.35.0-alpha.1"), Err(SkewError::KubeletNewer { .. })));
}

#[test]
fn durations() {
    assert_prints::<Duration>(&[
        ("0", Some("0s")),
        ("24h", Some("24h0m0s")),
        ("90s", Some("1m30s")),
        ("+1.5h", Some("1h30m0s")),
        ("-.5s", Some("-500ms")),
        ("5.s", Some("5s")),
        ("1s1h", Some("1h0m1s")),
        ("1500us", Some("1.5ms")),
        ("1001ns", Some("1.001\u{b5}s")),
        ("0.3333333333333333333333333333333333333333333h", Some("19m59.999999999s")),
        ("-9223372036854775808ns", Some("-2562047h47m16.854775808s")),
        ("9223372036854775808ns", None),
        ("2562048h", None),
        ("365d", None),
        ("5", None),
        ("1h 5m", None),
        ("1.2.3s", None),
        (".s", None),
        ("", None),
    ]);
    assert_eq!(Duration::from_secs(-1).as_std(), std::time::Duration::ZERO);
}

#[test]
fn endpoints() {
    assert_prints::<Endpoint>(&[
        ("LB-7QX2.Example.com:8443", Some("lb-7qx2.example.com:8443")),
        ("192.0.2.1", Some("192.0.2.1")),
        ("2001:db8::1", Some("[2001:db8::1]")),
        ("[2001:db8::1]", Some("[2001:db8::1]")),
        ("[2001:db8::1]:443", Some("[2001:db8::1]:443")),
        ("https://lb:6443", None),
        ("[lb]:6443", Some("lb:6443")),
        ("[192.0.2.1]:1", Some("192.0.2.1:1")),
        ("010.000.0.1:080", Some("10.0.0.1:80")),
        ("007.example", Some("007.example")),
        ("lb:0", None),
        ("lb:65536", None),
        ("lb:+1", None),
        ("lb:", Some("lb")),
        (":6443", None),
        ("l b", None),
    ]);
    let endpoint: Endpoint = "2001:db8::1".parse().unwrap();
    assert_eq!(endpoint.with_default_port(1).with_default_port(2).url(), "https://[2001:db8::1]:1");
}

#[test]
fn subnets() {
    assert_prints::<Subnets>(&[
        ("10.0.0.0/16", Some("10.0.0.0/16")),
        ("FD00::/56, 10.0.0.0/16", Some("fd00::/56,10.0.0.0/16")),
        ("010.096.0.0/012,fd00:00000::/56", Some("10.96.0.0/12,fd00::/56")),
        ("10.0.0.0/16,10.1.0.0/16", None),
        ("10.0.0.0/16,fd00::/56,fd01::/56", None),
        ("10.0.0.0/16,", None),
        ("10.0.0.0/33", None),
        ("10.0.0.0", None),
    ]);
}

#[test]
fn secrets_stay_out_of_debug_output_and_errors() {
    let token: Token = "abcdef.0123456789abcdef".parse().unwrap();
    assert_eq!((token.id(), token.secret()), ("abcdef", "0123456789abcdef"));
    assert_eq!(format!("{token:?}"), "Token(abcdef.<redacted>)");
    for text in ["abcde.0123456789abcdef", "abcdef.0123456789ABCDEF", "abcdef.0123456789abcdef\n", "abcdef0123456789"] {
        assert!(!text.parse::<Token>().unwrap_err().to_string().contains("0123"), "{text}");
    }
    let key: CertificateKey = "Ab".repeat(32).parse().unwrap();
    assert_eq!((key.as_bytes(), key.expose()), (&[0xab; 32], "ab".repeat(32)));
    assert_eq!(format!("{key:?}"), "CertificateKey(<redacted>)");
    for text in ["ab".repeat(31), "ab".repeat(33), "ab".repeat(31) + "zz"] {
        assert!(!text.parse::<CertificateKey>().unwrap_err().to_string().contains("abab"), "{text}");
    }
}

#[test]
fn every_character_of_a_token_is_equally_likely() {
    let mut counts = BTreeMap::new();
    for byte in 0..=u8::MAX {
        // The first fill is all `byte`. If that is thrown away, the second one fails.
        let mut fills = [byte].into_iter();
        if let Ok(token) = Token::generate(|buffer| fills.next().map(|byte| buffer.fill(byte)).ok_or(())) {
            *counts.entry(token.expose()).or_insert(0) += 1;
        }
    }
    assert_eq!(counts.into_values().collect::<Vec<_>>(), [4; 36]);
}

#[test]
fn a_token_ends_after_its_ttl_or_never() {
    let now = "2030-01-01T00:00:00Z".parse().unwrap();
    let token = BootstrapToken::default();
    assert_eq!(token.expiration(now).unwrap().to_string(), "2030-01-02T00:00:00Z");
    assert_eq!(BootstrapToken { ttl: Some(Duration::ZERO), ..token.clone() }.expiration(now), None);
    assert_eq!(BootstrapToken { ttl: None, expires: Some(now), ..token }.expiration(now), Some(now));
}

/// Whatever is accepted prints as something that reads back the same.
fn assert_stable<T: std::str::FromStr + ToString + PartialEq + std::fmt::Debug>(text: &str) {
    if let Ok(value) = text.parse::<T>() {
        assert_eq!(value.to_string().parse::<T>().ok(), Some(value), "{text:?}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_duration_reads_back(nanoseconds: i64, shift in 0..64) {
        let duration: Duration = format!("{}ns", nanoseconds >> shift).parse().unwrap();
        prop_assert_eq!(duration.to_string().parse(), Ok(duration));
    }

    #[test]
    fn any_address_is_an_endpoint(address: std::net::IpAddr, port in 1..=u16::MAX) {
        let text = SocketAddr::new(address, port).to_string();
        let endpoint: Endpoint = text.parse().unwrap();
        prop_assert_eq!((endpoint.ip(), endpoint.port(), endpoint.to_string()), (Some(address), Some(port), text));
    }

    #[test]
    fn generated_secrets_read_back(bytes: [u8; 32]) {
        let mut source = bytes.into_iter().chain([0]).cycle();
        let mut fill = |buffer: &mut [u8]| {
            buffer.fill_with(|| source.next().unwrap());
            Ok::<_, Infallible>(())
        };
        let (Ok(key), Ok(token)) = (CertificateKey::generate(&mut fill), Token::generate(&mut fill));
        prop_assert_eq!(key.expose().parse(), Ok(key));
        prop_assert_eq!(token.expose().parse(), Ok(token));
    }

    #[test]
    fn near_misses_never_panic_or_drift(
        version in r"v?[0-9]{1,2}(\.[0-9]{1,2}){1,3}(-[a-z0-9.]{0,4})?(\+[a-z]{0,2})?",
        duration in r"[-+]?([0-9]{0,21}\.?[0-9]{0,30}(ns|µs|ms|s|m|h|é)?){1,3}",
        endpoint in r"\[?[a-cA0-2:.é-]{0,8}\]?(:[0-9]{0,6})?",
        subnets in r"((10\.[0-9]{1,3}\.0\.1|fd[0-9a-f]{0,3}::)/[0-9]{1,2},?){1,3}",
    ) {
        for text in [&version, &duration, &endpoint, &subnets] {
            assert_stable::<Version>(text);
            assert_stable::<Duration>(text);
            assert_stable::<Endpoint>(text);
            assert_stable::<Subnets>(text);
        }
    }
}
