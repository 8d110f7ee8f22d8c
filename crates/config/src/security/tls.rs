//! rustls's configurations for listeners and for clients.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::version::{TLS12, TLS13};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, ServerConfig, SignatureScheme,
    SupportedCipherSuite, SupportedProtocolVersion,
};

use super::Protocol;
use super::principals::PrincipalRules;
use super::scope::Scope;
use super::stores::{self, KEY_STORE, TRUST_STORE};
use crate::problem::{ConfigError, Warning};
use crate::rule::items;

const CLIENT_AUTH: &str = "ssl.client.auth";
const SUITES: &str = "ssl.cipher.suites";
const VERSIONS: &str = "ssl.enabled.protocols";
const RULES: &str = "ssl.principal.mapping.rules";

pub struct TlsListener {
    pub config: Arc<ServerConfig>,
    rules: PrincipalRules,
}

impl TlsListener {
    pub(super) fn read(
        scope: &Scope,
        protocol: Protocol,
        warnings: &mut Vec<Warning>,
    ) -> Result<Self, ConfigError> {
        let provider = provider(scope)?;
        let clients = match client_auth(scope, protocol, warnings) {
            "none" => WebPkiClientVerifier::no_client_auth(),
            demand => {
                let roots = stores::trusted(scope)?.ok_or_else(|| {
                    scope
                        .error(TRUST_STORE, format!("must be set, since {CLIENT_AUTH} is {demand}"))
                })?;
                let verifier =
                    WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
                let verifier =
                    if demand == "required" { verifier } else { verifier.allow_unauthenticated() };
                verifier.build().expect("there are roots")
            }
        };
        let identity = stores::identity(scope)?;
        let identity = identity.ok_or_else(|| scope.error(KEY_STORE, "must be set for TLS"))?;
        let config = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions(scope.text(VERSIONS)))
            .map_err(|_| no_version(scope))?
            .with_client_cert_verifier(clients)
            .with_single_cert(identity.chain, identity.key)
            .map_err(|error| unusable_identity(scope, identity.source, &error))?;
        let rules =
            PrincipalRules::parse(scope.text(RULES)).map_err(|it| scope.error(RULES, it))?;
        Ok(Self { config: Arc::new(config), rules })
    }

    /// The name of the user with this certificate, unless no rule gives it one.
    pub fn user_of(&self, certificate: &[u8]) -> Option<String> {
        self.rules.user_of(certificate)
    }
}

fn client_auth<'a>(scope: &Scope<'a>, protocol: Protocol, warnings: &mut Vec<Warning>) -> &'a str {
    match scope.entry(CLIENT_AUTH) {
        Some(entry)
            if protocol.has_sasl && !scope.has_own(CLIENT_AUTH) && entry.value != "none" =>
        {
            warnings.push(entry.place.warning(format!(
                "as in Kafka, {CLIENT_AUTH} does not hold for a SASL_SSL listener; set \
                 listener.name.{}.{CLIENT_AUTH}",
                scope.listener.to_ascii_lowercase()
            )));
            "none"
        }
        _ => scope.text(CLIENT_AUTH),
    }
}

pub fn client(scope: &Scope) -> Result<Arc<ClientConfig>, ConfigError> {
    let provider = provider(scope)?;
    let roots = stores::trusted(scope)?.or_else(stores::trusted_by_system);
    let roots = roots.ok_or_else(|| scope.error(TRUST_STORE, "must be set"))?;
    let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone());
    let verifier = verifier.build().expect("there are roots");
    let mut versions = versions(scope.text(VERSIONS));
    versions.retain(|version| **version != TLS13 || scope.text("ssl.protocol") != "TLSv1.2");
    let builder = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&versions)
        .map_err(|_| no_version(scope))?;
    let builder = match scope.text("ssl.endpoint.identification.algorithm") {
        "" => builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyHost(verifier))),
        _ => builder.with_webpki_verifier(verifier),
    };
    Ok(Arc::new(match stores::identity(scope)? {
        None => builder.with_no_client_auth(),
        Some(identity) => (builder.with_client_auth_cert(identity.chain, identity.key))
            .map_err(|error| unusable_identity(scope, identity.source, &error))?,
    }))
}

fn standard_name(suite: &SupportedCipherSuite) -> String {
    format!("{:?}", suite.suite()).replace("TLS13_", "TLS_")
}

/// The settings say what may be used, so a suite that rustls lacks is simply never chosen.
#[expect(deprecated, reason = "it lacks only post-quantum key exchange, as Kafka does")]
fn provider(scope: &Scope) -> Result<Arc<CryptoProvider>, ConfigError> {
    let (mut provider, allowed) = (ring::default_provider(), scope.text(SUITES));
    let all: Vec<_> = provider.cipher_suites.iter().map(standard_name).collect();
    (provider.cipher_suites)
        .retain(|suite| allowed.is_empty() || items(allowed).any(|it| it == standard_name(suite)));
    if provider.cipher_suites.is_empty() {
        return Err(scope.error(SUITES, format!("must name one of {}", all.join(", "))));
    }
    Ok(Arc::new(provider))
}

fn versions(allowed: &str) -> Vec<&'static SupportedProtocolVersion> {
    let is_allowed = |name| allowed.is_empty() || items(allowed).any(|it| it == name);
    let known = [("TLSv1.3", &TLS13), ("TLSv1.2", &TLS12)];
    known.into_iter().filter(|(name, _)| is_allowed(*name)).map(|(_, version)| version).collect()
}

fn no_version(scope: &Scope) -> ConfigError {
    scope.error(VERSIONS, format!("must have TLSv1.2 or TLSv1.3, and {SUITES} a suite for it"))
}

fn unusable_identity(scope: &Scope, source: &str, error: &Error) -> ConfigError {
    let complaint = match error {
        Error::InconsistentKeys(_) => "holds a key that is not its first certificate's".to_owned(),
        error => format!(
            "cannot be used ({error}): it needs an X.509 version 3 certificate, and a key that is \
             RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519"
        ),
    };
    scope.error(source, complaint)
}

/// Checks everything about a server's certificate but the host that it names.
#[derive(Debug)]
struct AnyHost(Arc<WebPkiServerVerifier>);

impl ServerCertVerifier for AnyHost {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        // The name is checked last, so this error means that the chain is sound.
        match self.0.verify_server_cert(own, chain, host, ocsp, now) {
            Err(Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) => Ok(ServerCertVerified::assertion()),
            outcome => outcome,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
