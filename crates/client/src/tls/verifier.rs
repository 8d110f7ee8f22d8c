//! Judges a peer's certificate as Java does. It may be of version 1, the check of a broker's name
//! can be turned off, and a certificate that is itself in the trust store needs no chain.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};
use x509_cert::Certificate;
use x509_cert::der::Decode;

use super::stores::{Trusted, check_dates};
use super::version1::Version1;

#[derive(Debug)]
pub struct ServerVerifier {
    pub trusted: Trusted,
    pub checks_name: bool,
    pub algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
pub struct ClientVerifier {
    /// Absent if no authority is trusted.
    version3: Option<Arc<dyn ClientCertVerifier>>,
    trusted: Trusted,
    subjects: Vec<DistinguishedName>,
    is_required: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

/// The methods that the two traits have in common.
macro_rules! handshake_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            match Version1::parse(certificate) {
                Some(old) => old.check_tls12_signature(message, signed, &self.algorithms),
                None => {
                    crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms)
                }
            }
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            match Version1::parse(certificate) {
                Some(old) => old.check_tls13_signature(message, signed, &self.algorithms),
                None => {
                    crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms)
                }
            }
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        issuers: &[CertificateDer],
        name: &ServerName,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Self { trusted: Trusted { roots, .. }, algorithms, .. } = self;
        let needs_chain = !self.trusted.contains(certificate);
        if let Some(old) = Version1::parse(certificate) {
            if needs_chain {
                old.check_issuer(roots, algorithms, now)?;
            }
            if self.checks_name {
                old.check_name(name)?;
            }
            return Ok(ServerCertVerified::assertion());
        }
        let parsed = ParsedCertificate::try_from(certificate)?;
        if needs_chain {
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                issuers,
                now,
                algorithms.all,
            )?;
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    handshake_signatures!();
}

impl ClientVerifier {
    pub fn new(trusted: Trusted, provider: Arc<CryptoProvider>, is_required: bool) -> Self {
        let (algorithms, subjects) =
            (provider.signature_verification_algorithms, trusted.subjects());
        let roots = Arc::new(trusted.roots.clone());
        let version3 = WebPkiClientVerifier::builder_with_provider(roots, provider).build().ok();
        Self { version3, trusted, subjects, is_required, algorithms }
    }
}

impl ClientCertVerifier for ClientVerifier {
    fn client_auth_mandatory(&self) -> bool {
        self.is_required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.subjects
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer,
        issuers: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        if self.trusted.contains(certificate) {
            let own =
                Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?;
            check_dates(&own).map_err(|_| CertificateError::Expired)?;
        } else if let Some(old) = Version1::parse(certificate) {
            old.check_issuer(&self.trusted.roots, &self.algorithms, now)?;
        } else {
            let version3 = self.version3.as_ref().ok_or(CertificateError::UnknownIssuer)?;
            version3.verify_client_cert(certificate, issuers, now)?;
        }
        Ok(ClientCertVerified::assertion())
    }

    handshake_signatures!();
}
