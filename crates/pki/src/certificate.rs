use std::fmt;
use std::net::IpAddr;

use aws_lc_rs::signature::{self, UnparsedPublicKey, VerificationAlgorithm};
use jiff::Timestamp;
use x509_cert::der::asn1::{Any, BmpString, ObjectIdentifier};
use x509_cert::der::{self, Decode, Tag, Tagged};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{BasicConstraints, ExtendedKeyUsage, SubjectAltName, SubjectKeyIdentifier};
use x509_cert::name::Name;
use x509_cert::time::Time;

use crate::{CaPin, CertSpec, Error, PrivateKey, Result, Usage, Validity, asn1};

/// An X.509 certificate. It keeps the bytes that it was read from, and two are equal when those are.
#[derive(Clone, PartialEq, Eq)]
pub struct Certificate(Box<Parsed>);

#[derive(Clone, PartialEq, Eq)]
struct Parsed {
    der: Vec<u8>,
    signed: Vec<u8>,
    signature: Vec<u8>,
    signature_algorithm: ObjectIdentifier,
    issuer: Vec<u8>,
    subject: Vec<u8>,
    subject_text: String,
    public_key_info: Vec<u8>,
    public_key_bits: Vec<u8>,
    key_id: Option<Vec<u8>>,
    spec: CertSpec,
    validity: Validity,
    is_ca: bool,
}

impl Certificate {
    /// Reads the first certificate in PEM text. Of a chain, that is the one which the file is named for.
    pub fn from_pem(text: impl AsRef<[u8]>) -> Result<Self> {
        Self::chain_from_pem(text)?.into_iter().next().ok_or(Error::Missing("certificate"))
    }

    /// Reads every certificate in PEM text, in order, and at least one. Other blocks, such as a key, are ignored.
    pub fn chain_from_pem(text: impl AsRef<[u8]>) -> Result<Vec<Self>> {
        let blocks = asn1::pem_blocks(text.as_ref())?;
        let certificates = blocks.iter().filter(|block| block.tag() == "CERTIFICATE");
        let chain = certificates.map(|block| Self::from_der(block.contents())).collect::<Result<Vec<_>>>()?;
        if chain.is_empty() { Err(Error::Missing("certificate")) } else { Ok(chain) }
    }

    /// Reads one DER certificate.
    pub fn from_der(der: &[u8]) -> Result<Self> {
        parse(der).map(|parsed| Self(Box::new(parsed))).map_err(|error| Error::DamagedCertificate(error.to_string()))
    }

    /// The certificate as one PEM block.
    pub fn to_pem(&self) -> String {
        asn1::to_pem("CERTIFICATE", self.der())
    }

    /// The certificate's bytes.
    pub fn der(&self) -> &[u8] {
        &self.0.der
    }

    /// The whole subject in the form of RFC 4514, for messages.
    pub fn subject(&self) -> &str {
        &self.0.subject_text
    }

    /// The common name, organizations, alternative names and usages.
    pub fn spec(&self) -> &CertSpec {
        &self.0.spec
    }

    /// When the certificate is valid.
    pub fn validity(&self) -> Validity {
        self.0.validity
    }

    /// Whether the certificate may sign others.
    pub fn is_ca(&self) -> bool {
        self.0.is_ca
    }

    /// The hash that `--discovery-token-ca-cert-hash` takes.
    pub fn pin(&self) -> CaPin {
        CaPin::of(&self.0.public_key_info)
    }

    /// Whether `key` is this certificate's private key.
    pub fn matches_key(&self, key: &PrivateKey) -> bool {
        self.0.public_key_bits == key.public_key_bits()
    }

    /// Whether a TLS client that dials `name`, a DNS name or an IP address, accepts this certificate's names.
    pub fn covers(&self, name: &str) -> bool {
        let spec = self.spec();
        match name.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>() {
            Ok(address) => spec.ip_addresses.iter().any(|own| own.to_canonical() == address.to_canonical()),
            Err(_) => spec.dns_names.iter().any(|pattern| dns_name_matches(pattern, name)),
        }
    }

    /// Checks that `ca` signed this certificate. Dates are left to the caller: see [`Self::validity`].
    pub fn verify_signed_by(&self, ca: &Self) -> Result<()> {
        if !ca.is_ca() {
            return Err(Error::NotAuthority(ca.subject().into()));
        }
        let not_signed = || Error::NotSignedBy(ca.subject().into());
        if self.0.issuer != ca.0.subject {
            return Err(not_signed());
        }
        let verified = verifiers(self.0.signature_algorithm)?.into_iter().any(|algorithm| {
            UnparsedPublicKey::new(algorithm, &ca.0.public_key_bits).verify(&self.0.signed, &self.0.signature).is_ok()
        });
        if verified { Ok(()) } else { Err(not_signed()) }
    }

    /// Checks that signatures lead from this certificate to one of `roots`, through any of `intermediates`.
    ///
    /// Dates, path lengths and name constraints are not checked: this finds mixed-up files, and is no TLS verifier.
    pub fn verify_chain(&self, intermediates: &[Self], roots: &[Self]) -> Result<()> {
        let mut unused: Vec<&Self> = intermediates.iter().collect();
        let mut reached = vec![self];
        while let Some(current) = reached.pop() {
            if roots.iter().any(|root| current.verify_signed_by(root).is_ok()) {
                return Ok(());
            }
            reached.extend(unused.extract_if(.., |issuer| current.verify_signed_by(issuer).is_ok()));
        }
        // Checking against the first root once more gives the most telling error.
        self.verify_signed_by(roots.first().ok_or(Error::Missing("certificate"))?)
    }

    pub(crate) fn subject_der(&self) -> &[u8] {
        &self.0.subject
    }

    pub(crate) fn key_id(&self) -> Option<&[u8]> {
        self.0.key_id.as_deref()
    }
}

impl fmt::Debug for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Certificate").field("spec", self.spec()).field("validity", &self.validity()).finish()
    }
}

fn parse(bytes: &[u8]) -> der::Result<Parsed> {
    let certificate = x509_cert::Certificate::from_der(bytes)?;
    let tbs = certificate.tbs_certificate();
    let malformed = || der::Error::from(Tag::Sequence.value_error());

    let signed = *asn1::members(bytes)?.first().ok_or_else(malformed)?;
    let fields = asn1::members(signed)?;
    // The version and serial number come first, and are no sequences. Version 1 leaves the version out.
    let mut sequences = fields.into_iter().filter(|field| field.first() == Some(&0x30)).skip(1);
    let mut next = || sequences.next().map(<[u8]>::to_vec).ok_or_else(malformed);
    let (issuer, _validity, subject, public_key_info) = (next()?, next()?, next()?, next()?);

    let mut spec = CertSpec {
        common_name: attributes(tbs.subject(), asn1::COMMON_NAME).pop().unwrap_or_default(),
        organizations: attributes(tbs.subject(), asn1::ORGANIZATION),
        ..CertSpec::default()
    };
    for name in tbs.get_extension::<SubjectAltName>()?.into_iter().flat_map(|(_, names)| names.0) {
        match name {
            GeneralName::DnsName(name) => spec.dns_names.push(name.to_string()),
            GeneralName::IpAddress(octets) => spec.ip_addresses.extend(ip_address(octets.as_bytes())),
            _ => {}
        }
    }
    for usage in tbs.get_extension::<ExtendedKeyUsage>()?.into_iter().flat_map(|(_, usages)| usages.0) {
        match usage {
            asn1::SERVER_AUTH => spec.usages.push(Usage::ServerAuth),
            asn1::CLIENT_AUTH => spec.usages.push(Usage::ClientAuth),
            _ => {}
        }
    }

    Ok(Parsed {
        der: bytes.to_vec(),
        signed: signed.to_vec(),
        signature: certificate.signature().raw_bytes().to_vec(),
        signature_algorithm: certificate.signature_algorithm().oid,
        issuer,
        subject,
        subject_text: tbs.subject().to_string(),
        public_key_info,
        public_key_bits: tbs.subject_public_key_info().subject_public_key.raw_bytes().to_vec(),
        key_id: tbs.get_extension::<SubjectKeyIdentifier>()?.map(|(_, id)| id.0.as_bytes().to_vec()),
        spec,
        validity: Validity {
            not_before: timestamp(tbs.validity().not_before),
            not_after: timestamp(tbs.validity().not_after),
        },
        is_ca: tbs.get_extension::<BasicConstraints>()?.is_some_and(|(_, constraints)| constraints.ca),
    })
}

pub(crate) fn attributes(name: &Name, oid: ObjectIdentifier) -> Vec<String> {
    name.iter().filter(|attribute| attribute.oid == oid).map(|attribute| text(&attribute.value)).collect()
}

fn text(value: &Any) -> String {
    match value.tag() {
        Tag::BmpString => value.decode_as::<BmpString>().map(|text| text.to_string()).unwrap_or_default(),
        _ => String::from_utf8_lossy(value.value()).into_owned(),
    }
}

pub(crate) fn ip_address(octets: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(octets).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(octets).map(IpAddr::from)).ok()
}

/// "Never expires" is written as the last second of 9999, which is a day past the last `Timestamp`.
fn timestamp(time: Time) -> Timestamp {
    Timestamp::UNIX_EPOCH.checked_add(time.to_unix_duration()).unwrap_or(Timestamp::MAX)
}

fn dns_name_matches(pattern: &str, name: &str) -> bool {
    let name = name.strip_suffix('.').unwrap_or(name);
    match (pattern.strip_prefix("*."), name.split_once('.')) {
        (Some(domain), Some((label, rest))) => !label.is_empty() && domain.eq_ignore_ascii_case(rest),
        _ => pattern.eq_ignore_ascii_case(name),
    }
}

/// The ways in which a signature of this algorithm may verify: the OID names neither the curve nor PSS's digest.
pub(crate) fn verifiers(algorithm: ObjectIdentifier) -> Result<Vec<&'static dyn VerificationAlgorithm>> {
    use signature::*;
    Ok(match algorithm {
        asn1::RSA_SHA256 => vec![&RSA_PKCS1_2048_8192_SHA256],
        asn1::RSA_SHA384 => vec![&RSA_PKCS1_2048_8192_SHA384],
        asn1::RSA_SHA512 => vec![&RSA_PKCS1_2048_8192_SHA512],
        asn1::RSA_PSS => vec![&RSA_PSS_2048_8192_SHA256, &RSA_PSS_2048_8192_SHA384, &RSA_PSS_2048_8192_SHA512],
        asn1::ECDSA_SHA256 => vec![&ECDSA_P256_SHA256_ASN1, &ECDSA_P384_SHA256_ASN1, &ECDSA_P521_SHA256_ASN1],
        asn1::ECDSA_SHA384 => vec![&ECDSA_P256_SHA384_ASN1, &ECDSA_P384_SHA384_ASN1, &ECDSA_P521_SHA384_ASN1],
        asn1::ECDSA_SHA512 => vec![&ECDSA_P256_SHA512_ASN1, &ECDSA_P384_SHA512_ASN1, &ECDSA_P521_SHA512_ASN1],
        other => return Err(crate::Error::SignatureAlgorithm(other.to_string())),
    })
}
