//! Making certificates and signing requests, field for field as kubeadm does.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use aws_lc_rs::digest;
use jiff::Timestamp;
use x509_cert::der::asn1::{BitStringRef, Ia5String, ObjectIdentifier, OctetString, PrintableStringRef};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::{DateTime, Encode, Tag};
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{
    AuthorityKeyIdentifier, BasicConstraints, ExtendedKeyUsage, KeyUsage, KeyUsages, SubjectAltName,
    SubjectKeyIdentifier,
};
use x509_cert::time::Time;

use crate::asn1::{self, context, wrap};
use crate::{CertSpec, Certificate, Error, PrivateKey, Result, Usage, Validity, pem_text};

/// A CA certificate with its own private key.
#[derive(Debug, Clone)]
pub struct Authority {
    certificate: Certificate,
    key: PrivateKey,
}

impl Authority {
    /// Pairs an existing CA certificate, a root or an intermediate, with its key.
    pub fn new(certificate: Certificate, key: PrivateKey) -> Result<Self> {
        if !certificate.is_ca() {
            return Err(Error::NotAuthority(certificate.subject().into()));
        }
        if !certificate.matches_key(&key) {
            return Err(Error::KeyMismatch);
        }
        Ok(Self { certificate, key })
    }

    /// Makes a root CA for `key`.
    pub fn self_signed(common_name: &str, key: PrivateKey, validity: Validity) -> Result<Self> {
        let spec =
            CertSpec { common_name: common_name.into(), dns_names: vec![common_name.into()], ..Default::default() };
        let subject = subject(&spec)?;
        let key_id = digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, key.public_key_bits());
        let usage = KeyUsages::DigitalSignature | KeyUsages::KeyEncipherment | KeyUsages::KeyCertSign;
        let mut extensions = vec![
            critical(&KeyUsage(usage))?,
            critical(&BasicConstraints { ca: true, path_len_constraint: None })?,
            extension(&SubjectKeyIdentifier(OctetString::new(key_id.as_ref())?))?,
        ];
        extensions.extend(alternative_names(&spec)?);
        let certificate =
            Draft { subject: &subject, key: key.public_key_der(), validity, extensions }.sign(&subject, &key)?;
        Ok(Self { certificate, key })
    }

    /// Issues a leaf certificate for `key`.
    pub fn issue(&self, spec: &CertSpec, key: &PrivateKey, validity: Validity) -> Result<Certificate> {
        self.issue_to(&subject(spec)?, purpose(spec)?, key.public_key_der(), validity)
    }

    /// Issues `old` again for `key`, with the same subject, alternative names and usages, of whatever kinds they are.
    pub fn renew(&self, old: &Certificate, key: &PrivateKey, validity: Validity) -> Result<Certificate> {
        let purpose = [ExtendedKeyUsage::OID, SubjectAltName::OID].map(|oid| old.extension(oid).cloned());
        self.issue_to(old.subject_der(), purpose, key.public_key_der(), validity)
    }

    /// Certifies another CA's key and name, so that a client which trusts only this CA accepts that one's leaves.
    pub fn cross_sign(&self, other: &Self, validity: Validity) -> Result<Certificate> {
        let kept = [KeyUsage::OID, BasicConstraints::OID, SubjectKeyIdentifier::OID];
        let mut extensions =
            Vec::from_iter(kept.into_iter().filter_map(|oid| other.certificate.extension(oid).cloned()));
        extensions.extend(self.key_identifier()?);
        let draft =
            Draft { subject: other.certificate.subject_der(), key: other.key.public_key_der(), validity, extensions };
        draft.sign(self.certificate.subject_der(), &self.key)
    }

    /// The CA's certificate.
    pub fn certificate(&self) -> &Certificate {
        &self.certificate
    }

    /// The CA's private key.
    pub fn key(&self) -> &PrivateKey {
        &self.key
    }

    fn issue_to(
        &self,
        subject: &[u8],
        [usages, names]: Purpose,
        key: &[u8],
        validity: Validity,
    ) -> Result<Certificate> {
        let mut extensions = vec![critical(&KeyUsage(KeyUsages::DigitalSignature | KeyUsages::KeyEncipherment))?];
        extensions.extend(usages);
        extensions.push(critical(&BasicConstraints { ca: false, path_len_constraint: None })?);
        extensions.extend(self.key_identifier()?);
        extensions.extend(names);
        Draft { subject, key, validity, extensions }.sign(self.certificate.subject_der(), &self.key)
    }

    fn key_identifier(&self) -> Result<Option<Extension>> {
        let Some(id) = self.certificate.key_id() else { return Ok(None) };
        let key_identifier = Some(OctetString::new(id)?);
        extension(&AuthorityKeyIdentifier { key_identifier, ..Default::default() }).map(Some)
    }
}

/// Makes a PEM request for a certificate with the subject and alternative names of `spec`.
///
/// Like kubeadm's, it leaves the usages to the signer.
pub fn signing_request(spec: &CertSpec, key: &PrivateKey) -> Result<String> {
    let mut attributes = Vec::new();
    if let Some(names) = alternative_names(spec)? {
        let values = wrap(Tag::Set, &[vec![names].to_der()?])?;
        attributes.push(wrap(Tag::Sequence, &[asn1::EXTENSION_REQUEST.to_der()?, values])?);
    }
    let fields = [0u8.to_der()?, subject(spec)?, key.public_key_der().to_vec(), wrap(context(0), &attributes)?];
    Ok(pem_text::encode("CERTIFICATE REQUEST", &signed(wrap(Tag::Sequence, &fields)?, key)?))
}

/// A leaf's extended key usages and its alternative names, where it has them.
type Purpose = [Option<Extension>; 2];

struct Draft<'a> {
    subject: &'a [u8],
    /// A SubjectPublicKeyInfo.
    key: &'a [u8],
    validity: Validity,
    extensions: Vec<Extension>,
}

impl Draft<'_> {
    fn sign(self, issuer: &[u8], signer: &PrivateKey) -> Result<Certificate> {
        const VERSION_3: u8 = 2;
        let Validity { not_before, not_after } = self.validity;
        if not_after < not_before {
            return Err(Error::Validity);
        }
        // A serial number must be positive, and kubeadm's fit in 63 bits.
        let serial = (u64::from_be_bytes(crate::random()?) >> 1).max(1);
        let fields = [
            wrap(context(0), &[VERSION_3.to_der()?])?,
            serial.to_der()?,
            signer.signature_algorithm().to_der()?,
            issuer.to_vec(),
            wrap(Tag::Sequence, &[time(not_before)?, time(not_after)?])?,
            self.subject.to_vec(),
            self.key.to_vec(),
            wrap(context(3), &[self.extensions.to_der()?])?,
        ];
        Certificate::from_der(&signed(wrap(Tag::Sequence, &fields)?, signer)?)
    }
}

fn signed(content: Vec<u8>, signer: &PrivateKey) -> Result<Vec<u8>> {
    let signature = BitStringRef::from_bytes(&signer.sign(&content)?)?.to_der()?;
    Ok(wrap(Tag::Sequence, &[content, signer.signature_algorithm().to_der()?, signature])?)
}

/// Go's layout: all organizations in one set, and then the common name.
fn subject(spec: &CertSpec) -> Result<Vec<u8>> {
    if spec.common_name.is_empty() {
        return Err(Error::NoCommonName);
    }
    let mut sets = Vec::new();
    if !spec.organizations.is_empty() {
        sets.push(attribute_set(asn1::ORGANIZATION, &spec.organizations)?);
    }
    sets.push(attribute_set(asn1::COMMON_NAME, std::slice::from_ref(&spec.common_name))?);
    Ok(wrap(Tag::Sequence, &sets)?)
}

fn attribute_set(oid: ObjectIdentifier, values: &[String]) -> Result<Vec<u8>> {
    // DER orders a set by the encoding of its members.
    let mut members = BTreeSet::new();
    for value in values {
        let tag = if PrintableStringRef::new(value).is_ok() { Tag::PrintableString } else { Tag::Utf8String };
        members.insert(wrap(Tag::Sequence, &[oid.to_der()?, wrap(tag, &[value])?])?);
    }
    Ok(wrap(Tag::Set, &Vec::from_iter(members))?)
}

fn purpose(spec: &CertSpec) -> Result<Purpose> {
    let oid = |usage: &Usage| match usage {
        Usage::ServerAuth => asn1::SERVER_AUTH,
        Usage::ClientAuth => asn1::CLIENT_AUTH,
    };
    let usages = (!spec.usages.is_empty()).then(|| extension(&ExtendedKeyUsage(spec.usages.iter().map(oid).collect())));
    Ok([usages.transpose()?, alternative_names(spec)?])
}

fn alternative_names(spec: &CertSpec) -> Result<Option<Extension>> {
    let mut names = Vec::new();
    for name in BTreeSet::from_iter(&spec.dns_names) {
        let text = Ia5String::new(name).ok().filter(|_| !name.is_empty());
        names.push(GeneralName::DnsName(text.ok_or_else(|| Error::DnsName(name.clone()))?));
    }
    let mut seen = BTreeSet::new();
    for address in spec.ip_addresses.iter().map(IpAddr::to_canonical).filter(|address| seen.insert(*address)) {
        names.push(GeneralName::from(address));
    }
    if names.is_empty() { Ok(None) } else { extension(&SubjectAltName(names)).map(Some) }
}

fn extension<T: AssociatedOid + Encode>(value: &T) -> Result<Extension> {
    Ok(Extension { extn_id: T::OID, critical: false, extn_value: OctetString::new(value.to_der()?)? })
}

fn critical<T: AssociatedOid + Encode>(value: &T) -> Result<Extension> {
    Ok(Extension { critical: true, ..extension(value)? })
}

fn time(at: Timestamp) -> Result<Vec<u8>> {
    let seconds = u64::try_from(at.as_second()).map_err(|_| Error::Validity)?;
    let date = DateTime::from_unix_duration(Duration::from_secs(seconds)).map_err(|_| Error::Validity)?;
    Ok(Time::from(date).to_der()?)
}
