//! Whatever goes in comes back out, and damage is noticed without a panic.
#![cfg(test)]

use std::net::IpAddr;

use jiff::Timestamp;
use kubewright_pki::{Authority, CertSpec, Certificate, Error, KeyAlgorithm, PrivateKey, Usage, Validity, cipher};
use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

fn authority() -> Authority {
    let key = PrivateKey::generate(KeyAlgorithm::EcdsaP256).unwrap();
    Authority::self_signed("ca", key, between(0, 1)).unwrap()
}

fn between(start: i64, end: i64) -> Validity {
    Validity { not_before: Timestamp::from_second(start).unwrap(), not_after: Timestamp::from_second(end).unwrap() }
}

fn named(name: &str) -> CertSpec {
    CertSpec { common_name: "leaf".into(), dns_names: vec![name.into()], ..CertSpec::default() }
}

#[test]
fn what_cannot_be_encoded_is_refused() {
    let ca = authority();
    let issue = |spec, validity| ca.issue(&spec, ca.key(), validity).unwrap_err();
    assert_eq!(issue(CertSpec::default(), between(0, 1)), Error::NoCommonName);
    assert_eq!(issue(named("zürich"), between(0, 1)), Error::DnsName("zürich".into()));
    assert_eq!(issue(named("a"), between(-1, 1)), Error::Validity);
    assert_eq!(issue(named("a"), between(2, 1)), Error::Validity);
    assert_eq!(Validity::starting(Timestamp::UNIX_EPOCH, std::time::Duration::MAX), Err(Error::Validity));
    assert_eq!(cipher::encrypt(&[0; 16], b""), Err(Error::CipherKeyLength(16)));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_certificate_reads_back_as_its_spec(
        common_name in ".{1,80}",
        organizations in vec(".{1,20}", 0..2),
        dns_names in btree_set("[a-z*.-]{1,70}", 0..8),
        addresses in btree_set(any::<IpAddr>().prop_map(|address| address.to_canonical()), 0..4),
        start in 0..4_000_000_000i64,
        length in 0..40_000_000_000i64,
    ) {
        let (dns_names, ip_addresses) = (Vec::from_iter(dns_names), Vec::from_iter(addresses));
        let spec = CertSpec { common_name, organizations, dns_names, ip_addresses, usages: vec![Usage::ClientAuth] };
        let ca = authority();
        let validity = between(start, start + length);
        let leaf = Certificate::from_pem(ca.issue(&spec, ca.key(), validity).unwrap().to_pem()).unwrap();
        prop_assert_eq!((leaf.spec(), leaf.validity()), (&spec, validity));
        prop_assert_eq!(leaf.verify_signed_by(ca.certificate()), Ok(()));
    }

    #[test]
    fn a_changed_certificate_does_not_pass_for_another(at: Index, flip in 1..=255u8) {
        let ca = authority();
        let leaf = ca.issue(&named("a"), ca.key(), between(0, 1)).unwrap();
        let mut der = leaf.der().to_vec();
        *at.get_mut(&mut der) ^= flip;
        if let Ok(changed) = Certificate::from_der(&der) && changed.verify_signed_by(ca.certificate()).is_ok() {
            prop_assert_eq!((changed.spec(), changed.validity(), changed.pin()), (leaf.spec(), leaf.validity(), leaf.pin()));
        }
    }

    #[test]
    fn a_key_cut_short_is_an_error(at: Index) {
        let text = authority().key().to_pem();
        prop_assert!(PrivateKey::from_pem(&text[..at.index(text.trim_end().len())]).is_err());
    }

    #[test]
    fn only_undamaged_data_decrypts(key: [u8; 32], plain: Vec<u8>, at: Index) {
        let mut sealed = cipher::encrypt(&key, &plain).unwrap();
        prop_assert_eq!(sealed.len(), 12 + plain.len() + 16);
        prop_assert_eq!(cipher::decrypt(&key, &sealed), Ok(plain));
        prop_assert_eq!(cipher::decrypt(&key, &sealed[..at.index(sealed.len())]), Err(Error::Decrypt));
        *at.get_mut(&mut sealed) ^= 1;
        prop_assert_eq!(cipher::decrypt(&key, &sealed), Err(Error::Decrypt));
    }
}
