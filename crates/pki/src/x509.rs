//! Taking a certificate apart, as leniently as Go does.
//!
//! `x509-cert`'s own type refuses what company CAs issue and Kubernetes accepts: serial numbers of over 20 bytes, dates
//! before 1970, path lengths over 255, and names of kinds that it does not know.

use std::net::IpAddr;

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use x509_cert::der::asn1::{AnyRef, BitStringRef, BmpString, ObjectIdentifier};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::{self, Decode, Encode, Tag, Tagged};
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::{BasicConstraints, ExtendedKeyUsage, SubjectAltName, SubjectKeyIdentifier};
use x509_cert::name::Name;

use crate::asn1::{self, content, members};
use crate::{CertSpec, Usage, Validity};

/// The first bytes of the encoded values that are told apart here.
const SEQUENCE: u8 = 0x30;
const INTEGER: u8 = 0x02;
const VERSION: u8 = 0xa0;
const EXTENSIONS: u8 = 0xa3;
const DNS_NAME: u8 = 0x82;
const IP_ADDRESS: u8 = 0x87;

#[derive(Clone, PartialEq, Eq)]
pub struct Parsed {
    pub der: Vec<u8>,
    pub signed: Vec<u8>,
    pub signature: Vec<u8>,
    pub signature_algorithm: ObjectIdentifier,
    pub issuer: Vec<u8>,
    pub subject: Vec<u8>,
    pub subject_text: String,
    pub public_key_info: Vec<u8>,
    pub public_key_bits: Vec<u8>,
    pub key_id: Option<Vec<u8>>,
    pub extensions: Vec<Extension>,
    pub spec: CertSpec,
    pub validity: Validity,
    pub is_ca: bool,
    /// What makes Go refuse it.
    pub flaw: Option<&'static str>,
}

pub fn parse(bytes: &[u8]) -> der::Result<Parsed> {
    let [signed, algorithm, signature] = exactly(members(bytes)?)?;
    let fields = members(signed)?;
    let tagged = |tag| fields.iter().copied().filter(move |field| field.first() == Some(&tag));
    let [_, issuer, validity, subject, public_key_info] = exactly(tagged(SEQUENCE).collect())?;
    let [not_before, not_after] = exactly(members(validity)?)?;
    let [key_algorithm, public_key_bits] = exactly(members(public_key_info)?)?;
    let extensions = tagged(EXTENSIONS).next().map(|list| Vec::<Extension>::from_der(content(list)?));
    let extensions = extensions.transpose()?.unwrap_or_default();
    let value_of = |oid| extensions.iter().find(|it| it.extn_id == oid).map(|it| it.extn_value.as_bytes());
    let members_of = |oid| value_of(oid).map_or(Ok(Vec::new()), members);

    let mut spec = CertSpec {
        common_name: attributes(subject, asn1::COMMON_NAME)?.pop().unwrap_or_default(),
        organizations: attributes(subject, asn1::ORGANIZATION)?,
        ..CertSpec::default()
    };
    for name in members_of(SubjectAltName::OID)? {
        match name.first() {
            Some(&DNS_NAME) => spec.dns_names.push(String::from_utf8_lossy(content(name)?).into_owned()),
            Some(&IP_ADDRESS) => spec.ip_addresses.extend(ip_address(content(name)?)),
            _ => {}
        }
    }
    for usage in members_of(ExtendedKeyUsage::OID)? {
        match ObjectIdentifier::from_der(usage) {
            Ok(asn1::SERVER_AUTH) => spec.usages.push(Usage::ServerAuth),
            Ok(asn1::CLIENT_AUTH) => spec.usages.push(Usage::ClientAuth),
            _ => {}
        }
    }

    let says_ca = members_of(BasicConstraints::OID)?.first().is_some_and(|first| bool::from_der(first) == Ok(true));
    // Version 1 has no extensions with which to say so.
    let is_old_root = tagged(VERSION).next().is_none() && issuer == subject;
    let flaw = if content(tagged(INTEGER).next().ok_or_else(malformed)?)?.first().is_some_and(|byte| *byte > 0x7f) {
        Some("its serial number is negative")
    } else if let [kind, [SEQUENCE, ..]] = *members(key_algorithm)?
        && ObjectIdentifier::from_der(kind) == Ok(asn1::EC_KEY)
    {
        Some("its key spells out its curve's parameters instead of naming the curve")
    } else {
        None
    };

    Ok(Parsed {
        der: bytes.to_vec(),
        signed: signed.to_vec(),
        signature: BitStringRef::from_der(signature)?.raw_bytes().to_vec(),
        signature_algorithm: ObjectIdentifier::from_der(members(algorithm)?.first().ok_or_else(malformed)?)?,
        issuer: issuer.to_vec(),
        subject: subject.to_vec(),
        subject_text: subject_text(subject).unwrap_or_else(|| format!("CN={}", spec.common_name)),
        public_key_info: public_key_info.to_vec(),
        public_key_bits: BitStringRef::from_der(public_key_bits)?.raw_bytes().to_vec(),
        key_id: value_of(SubjectKeyIdentifier::OID).map(content).transpose()?.map(<[u8]>::to_vec),
        is_ca: says_ca || is_old_root,
        flaw,
        validity: Validity { not_before: timestamp(not_before)?, not_after: timestamp(not_after)? },
        spec,
        extensions,
    })
}

/// The values that an encoded name has for one attribute.
pub fn attributes(name: &[u8], oid: ObjectIdentifier) -> der::Result<Vec<String>> {
    let (wanted, mut values) = (oid.to_der()?, Vec::new());
    for set in members(name)? {
        for attribute in members(set)? {
            let [kind, value] = exactly(members(attribute)?)?;
            if kind == wanted {
                values.push(text(AnyRef::from_der(value)?));
            }
        }
    }
    Ok(values)
}

pub fn ip_address(octets: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(octets).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(octets).map(IpAddr::from)).ok()
}

fn subject_text(subject: &[u8]) -> Option<String> {
    let mut text = String::new();
    // Unlike `to_string`, this does not panic on an attribute that cannot be shown.
    std::fmt::write(&mut text, format_args!("{}", Name::from_der(subject).ok()?)).ok().map(|()| text)
}

fn text(value: AnyRef<'_>) -> String {
    match value.tag() {
        Tag::BmpString => value.decode_as::<BmpString>().map(|text| text.to_string()).unwrap_or_default(),
        Tag::TeletexString => value.value().iter().copied().map(char::from).collect(),
        _ => String::from_utf8_lossy(value.value()).into_owned(),
    }
}

fn timestamp(time: &[u8]) -> der::Result<Timestamp> {
    let time = AnyRef::from_der(time)?;
    let digits = String::from_utf8_lossy(time.value());
    let century = match time.tag() {
        Tag::UtcTime if *digits < *"50" => "20",
        Tag::UtcTime => "19",
        _ => "",
    };
    let date =
        DateTime::strptime("%Y%m%d%H%M%SZ", format!("{century}{digits}")).map_err(|_| time.tag().value_error())?;
    // "Never expires" is written as the last second of 9999, which is a day past the last `Timestamp`.
    Ok(TimeZone::UTC.to_timestamp(date).unwrap_or(Timestamp::MAX))
}

fn exactly<const N: usize>(values: Vec<&[u8]>) -> der::Result<[&[u8]; N]> {
    values.try_into().map_err(|_| malformed())
}

fn malformed() -> der::Error {
    Tag::Sequence.value_error().into()
}
