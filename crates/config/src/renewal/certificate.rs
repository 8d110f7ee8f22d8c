//! Whether a listener's new certificate can stand in for its old one, by Kafka's rules.

use std::sync::{Arc, OnceLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    ClientConfig, ClientConnection, Connection, DigitallySignedStruct, Error, ServerConfig,
    ServerConnection, SignatureScheme,
};
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

const ALLOW_SUBJECT: &str = "ssl.allow.dn.changes";
const ALLOW_NAMES: &str = "ssl.allow.san.changes";

/// Keeps the certificate that it is shown, and trusts none.
#[derive(Debug)]
struct Witness {
    schemes: Vec<SignatureScheme>,
    shown: OnceLock<Vec<u8>>,
}

/// Clients know a listener by these names, so a wrong file would lock them out. The complaint
/// follows the words "the new certificate".
pub fn check_succession(
    old: Arc<ServerConfig>,
    new: Arc<ServerConfig>,
    is_allowed: impl Fn(&str) -> bool,
) -> Result<(), String> {
    let new = shown_by(new).ok_or("cannot be shown with the enabled versions and cipher suites")?;
    let Some(old) = shown_by(old) else { return Ok(()) };
    let [before, after] = [&old, &new].map(|it| it.tbs_certificate().subject().to_string());
    if !before.eq_ignore_ascii_case(&after) && !is_allowed(ALLOW_SUBJECT) {
        return Err(format!(
            "is for {after:?} and not {before:?}, which needs {ALLOW_SUBJECT}=true"
        ));
    }
    let kept = alternative_names(&new);
    if !alternative_names(&old).iter().all(|name| kept.contains(name)) && !is_allowed(ALLOW_NAMES) {
        return Err(format!(
            "lacks an alternative name of the old one, which needs {ALLOW_NAMES}=true"
        ));
    }
    Ok(())
}

fn alternative_names(certificate: &Certificate) -> Vec<GeneralName> {
    let extension = certificate.tbs_certificate().get_extension::<SubjectAltName>();
    extension.ok().flatten().map(|(_, names)| names.0).unwrap_or_default()
}

/// rustls gives a server's certificate only to a client, so this begins a handshake in memory.
fn shown_by(server: Arc<ServerConfig>) -> Option<Certificate> {
    let provider = Arc::clone(server.crypto_provider());
    let schemes = provider.signature_verification_algorithms.supported_schemes();
    let witness = Arc::new(Witness { schemes, shown: OnceLock::new() });
    let client = (ClientConfig::builder_with_provider(provider))
        .with_safe_default_protocol_versions()
        .ok()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::clone(&witness) as _)
        .with_no_client_auth();
    let name = ServerName::try_from("localhost").ok()?;
    let mut sender = Connection::from(ClientConnection::new(Arc::new(client), name).ok()?);
    let mut receiver = Connection::from(ServerConnection::new(server).ok()?);
    while sender.wants_write() && deliver(&mut sender, &mut receiver).is_some() {
        std::mem::swap(&mut sender, &mut receiver);
    }
    Certificate::from_der(witness.shown.get()?).ok()
}

fn deliver(sender: &mut Connection, receiver: &mut Connection) -> Option<()> {
    let mut flight = Vec::new();
    while sender.wants_write() {
        sender.write_tls(&mut flight).ok()?;
    }
    let mut unread = &flight[..];
    while !unread.is_empty() {
        receiver.read_tls(&mut unread).ok()?;
        receiver.process_new_packets().ok()?;
    }
    Some(())
}

impl ServerCertVerifier for Witness {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.shown.get_or_init(|| own.to_vec());
        Err(Error::HandshakeNotComplete)
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(Error::HandshakeNotComplete)
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(Error::HandshakeNotComplete)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.schemes.clone()
    }
}
