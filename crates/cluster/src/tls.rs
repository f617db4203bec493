//! Which certificate a server presents.

use std::{sync::Arc, time::Duration};

use config::Endpoint;
use pki::Certificate;
use tokio::net::TcpStream;
use tokio_rustls::{
    TlsConnector,
    rustls::{
        self, ClientConfig, DigitallySignedStruct, SignatureScheme,
        client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        crypto::{self, WebPkiSupportedAlgorithms},
        pki_types::{CertificateDer, ServerName, UnixTime},
    },
};

use crate::{Error, Result};

/// As long as client-go gives a TLS handshake.
const TIMEOUT: Duration = Duration::from_secs(10);

/// The certificate that the server at `endpoint` proves to be its own, whoever signed it. Nothing is sent to it.
pub async fn presented(endpoint: &Endpoint) -> Result<Certificate> {
    let answer = tokio::time::timeout(TIMEOUT, handshake(endpoint)).await.unwrap_or_else(|late| Err(late.into()));
    answer.map_err(|error| Error::Unreachable { server: endpoint.to_string(), cause: error.to_string() })
}

async fn handshake(endpoint: &Endpoint) -> Result<Certificate, Box<dyn std::error::Error + Send + Sync>> {
    let provider = crypto::aws_lc_rs::default_provider();
    let verifier = Arc::new(AnyIssuer(provider.signature_verification_algorithms));
    let config = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
    let config = config.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth();
    let stream = TcpStream::connect((endpoint.host(), endpoint.port().unwrap_or(443))).await?;
    let name = ServerName::try_from(endpoint.host().to_owned())?;
    let stream = TlsConnector::from(Arc::new(config)).connect(name, stream).await?;
    let leaf = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).ok_or("it has no certificate")?;
    Ok(Certificate::from_der(leaf)?)
}

#[derive(Debug)]
struct AnyIssuer(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyIssuer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
