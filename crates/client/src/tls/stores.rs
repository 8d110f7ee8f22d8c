//! The key store and the trust store. A file's content decides how it is read, since Java too opens
//! PKCS#12 and JKS under each other's type.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use encoding_rs::UTF_8;
use rustls::client::verify_server_name;
use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{DistinguishedName, RootCertStore};
use x509_cert::Version;
use x509_cert::der::{Any, Decode, Encode, Tag, TagNumber, Tagged};
use x509_cert::ext::pkix::BasicConstraints;

use super::pem::{self, KEY_PASSWORD, Pem};
use super::version1::Version1;
use super::{Fault, Settings, jks, pkcs12};
use crate::file::read_bounded;
use crate::secret::Secret;

pub const KEY_STORE: &str = "ssl.keystore.location";
pub const TRUST_STORE: &str = "ssl.truststore.location";
const KEY_STORE_PASSWORD: &str = "ssl.keystore.password";
const TRUST_STORE_PASSWORD: &str = "ssl.truststore.password";
const INLINE_KEY: &str = "ssl.keystore.key";
const INLINE_CHAIN: &str = "ssl.keystore.certificate.chain";
const INLINE_TRUST: &str = "ssl.truststore.certificates";
pub const KEYS: [&str; 8] = [
    KEY_STORE,
    TRUST_STORE,
    KEY_STORE_PASSWORD,
    TRUST_STORE_PASSWORD,
    KEY_PASSWORD,
    INLINE_KEY,
    INLINE_CHAIN,
    INLINE_TRUST,
];

/// Those of Debian, Red Hat and SUSE.
const SYSTEM_STORES: [&str; 3] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
];
const JCEKS_MAGIC: [u8; 4] = [0xce; 4];

pub type Certificates = Vec<CertificateDer<'static>>;

/// A key, and a chain whose first certificate is that key's and is valid now.
pub struct Identity {
    certified: CertifiedKey,
    key: PrivateKeyDer<'static>,
}

#[derive(Debug)]
pub struct Trusted {
    pub certificates: Certificates,
    /// Those that may sign others.
    pub roots: RootCertStore,
}

enum Store {
    Pem(String),
    Jks(Vec<u8>),
    Pkcs12(Vec<u8>),
}

/// Why a JKS or PKCS#12 store gave nothing.
pub enum Unopened {
    Password,
    KeyPassword,
    NoKey,
    Unreadable(String),
}

/// None if the settings name no key.
pub fn identity(settings: &Settings) -> Result<Option<Identity>, Fault> {
    // Unlike the stores' passwords, an empty one counts.
    let own_password = settings.0.get(KEY_PASSWORD).copied();
    let password = settings.get(KEY_STORE_PASSWORD).unwrap_or_default();
    let key_password = own_password.unwrap_or(password);
    let unopened = |it: Unopened| it.fault(KEY_STORE, KEY_STORE_PASSWORD, own_password);
    let inline = |source| settings.get(source).map(|text| Pem { source, text });
    let from_pem = |key: Pem, chain: Pem| Ok((chain.certificates()?, key.key(own_password)?));
    let store = open(settings, KEY_STORE, KEY_STORE_PASSWORD, &[INLINE_KEY, INLINE_CHAIN])?;
    let source = if store.is_some() { KEY_STORE } else { INLINE_CHAIN };
    let (chain, key) = match (store, inline(INLINE_KEY), inline(INLINE_CHAIN)) {
        (Some(Store::Pem(text)), ..) => {
            let both = Pem { source, text: &text };
            from_pem(both, both)
        }
        (Some(Store::Jks(file)), ..) => {
            jks::key(&file, Some(password), key_password).map_err(unopened)
        }
        (Some(Store::Pkcs12(file)), ..) => {
            pkcs12::key(&file, password, key_password).map_err(unopened)
        }
        (None, Some(key), Some(chain)) => from_pem(key, chain),
        (None, Some(_), None) => Err(Fault::new(INLINE_KEY, format!("needs {INLINE_CHAIN}"))),
        (None, None, Some(_)) => Err(Fault::new(INLINE_CHAIN, format!("needs {INLINE_KEY}"))),
        (None, None, None) => return Ok(None),
    }?;
    Identity::new(chain, key).map(Some).map_err(|complaint| Fault::new(source, complaint))
}

/// None if the settings name no trusted certificates.
pub fn trusted(settings: &Settings) -> Result<Option<Trusted>, Fault> {
    let from_pem = |source, text: &str| Ok((source, Pem { source, text }.certificates()?));
    let password = settings.get(TRUST_STORE_PASSWORD);
    let from_file = |read: Result<_, Unopened>| {
        read.map(|it| (TRUST_STORE, it))
            .map_err(|it| it.fault(TRUST_STORE, TRUST_STORE_PASSWORD, None))
    };
    let store = open(settings, TRUST_STORE, TRUST_STORE_PASSWORD, &[INLINE_TRUST])?;
    let (source, certificates) = match (store, settings.get(INLINE_TRUST)) {
        (Some(Store::Pem(text)), _) => from_pem(TRUST_STORE, &text)?,
        (Some(Store::Jks(file)), _) => from_file(jks::trusted(&file, password))?,
        (Some(Store::Pkcs12(file)), _) => {
            from_file(pkcs12::trusted(&file, password.unwrap_or_default()))?
        }
        (None, Some(text)) => from_pem(INLINE_TRUST, text)?,
        (None, None) => return Ok(None),
    };
    let trusted = Trusted::from(certificates);
    match (trusted.certificates.len(), trusted.subjects().len()) {
        (0, _) => Err(Fault::new(source, "holds no certificate")),
        (all, sound) if sound < all => Err(Fault::new(source, "holds a damaged certificate")),
        _ => Ok(Some(trusted)),
    }
}

pub fn trusted_or_system(settings: &Settings) -> Result<Trusted, Fault> {
    let trusted = trusted(settings)?.or_else(trusted_by_system);
    trusted.ok_or_else(|| Fault::new(TRUST_STORE, "must be set"))
}

fn trusted_by_system() -> Option<Trusted> {
    let named = std::env::var_os("SSL_CERT_FILE").map(PathBuf::from);
    let path = named.or_else(|| SYSTEM_STORES.iter().map(PathBuf::from).find(|it| it.is_file()))?;
    let bytes = read_bounded(&path).ok()?;
    Pem { source: TRUST_STORE, text: &UTF_8.decode(&bytes).0 }
        .certificates()
        .ok()
        .map(Trusted::from)
}

impl From<Certificates> for Trusted {
    fn from(certificates: Certificates) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().filter(|it| is_authority(it)).cloned());
        Self { certificates, roots }
    }
}

impl Trusted {
    pub fn contains(&self, certificate: &CertificateDer) -> bool {
        self.certificates.iter().any(|trusted| **trusted == **certificate)
    }

    pub fn subjects(&self) -> Vec<DistinguishedName> {
        let mut all = RootCertStore::empty();
        all.add_parsable_certificates(self.certificates.iter().cloned());
        all.subjects()
    }

    /// For a library that lets every certificate sign. One that is no authority's is therefore kept
    /// only if its holder could be one of the `servers` anyway. Without them, no name is checked.
    pub fn to_pem(&self, servers: Option<&[String]>) -> String {
        let may_serve = |it| servers.is_none_or(|hosts| hosts.iter().any(|host| names(it, host)));
        let kept = self.certificates.iter().filter(|it| is_authority(it) || may_serve(*it));
        pem::of_certificates(&kept.cloned().collect::<Certificates>())
    }
}

fn names(certificate: &CertificateDer, host: &str) -> bool {
    let both = ParsedCertificate::try_from(certificate).ok().zip(ServerName::try_from(host).ok());
    both.is_some_and(|(certificate, name)| verify_server_name(&certificate, &name).is_ok())
}

impl Identity {
    /// rustls would compare the keys too, but cannot parse a certificate of version 1.
    fn new(chain: Certificates, key: PrivateKeyDer<'static>) -> Result<Self, String> {
        let own = x509_cert::Certificate::from_der(&chain[0])
            .map_err(|error| format!("holds a damaged certificate: {error}"))?;
        check_dates(&own)?;
        let key = with_public_point(&key, &own).unwrap_or(key);
        let signer = any_supported_type(&key).map_err(|_| {
            "holds a key that is not RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519"
        })?;
        let certified = own.tbs_certificate().subject_public_key_info().to_der().ok();
        if signer.public_key().as_deref() != certified.as_deref() {
            return Err("holds a key that is not its first certificate's".into());
        }
        Ok(Self { certified: CertifiedKey::new(chain, signer), key })
    }

    pub fn is_version_1(&self) -> bool {
        Version1::parse(&self.certified.cert[0]).is_some()
    }

    /// For either side of a connection.
    pub fn into_resolver(self) -> Arc<SingleCertAndKey> {
        Arc::new(self.certified.into())
    }

    /// The chain and the key, for a library that takes nothing else.
    pub fn to_pem(&self) -> (String, Secret) {
        (pem::of_certificates(&self.certified.cert), pem::of_key(&self.key))
    }
}

impl Unopened {
    fn fault(self, source: &'static str, password: &'static str, own: Option<&str>) -> Fault {
        let (key, complaint) = match (self, own) {
            (Self::Password, _) => (password, "does not open the store"),
            (Self::KeyPassword, None) => (KEY_PASSWORD, "must be set: the key has its own"),
            (Self::KeyPassword, Some("")) => (
                KEY_PASSWORD,
                "is empty, which does not open the key; remove it to use the store's",
            ),
            (Self::KeyPassword, Some(_)) => (KEY_PASSWORD, "does not open the key"),
            (Self::NoKey, _) => (source, "holds no private key with a certificate"),
            (Self::Unreadable(complaint), _) => return Fault::new(source, complaint),
        };
        Fault::new(key, complaint)
    }
}

/// `inline` are the keys that would take the file's place. Like Java, it refuses a password that
/// protects nothing.
fn open(
    settings: &Settings,
    source: &'static str,
    password_key: &'static str,
    inline: &[&str],
) -> Result<Option<Store>, Fault> {
    let password = settings.get(password_key);
    let Some(path) = settings.get(source) else {
        let complaint = format!("needs a JKS or PKCS#12 file in {source}");
        return password.map_or(Ok(None), |_| Err(Fault::new(password_key, complaint)));
    };
    if let Some(other) = inline.iter().find(|key| settings.get(key).is_some()) {
        return Err(Fault::new(source, format!("cannot be set beside {other}")));
    }
    let bytes = read(path).map_err(|complaint| Fault::new(source, complaint))?;
    if bytes.starts_with(&jks::MAGIC) {
        return Ok(Some(Store::Jks(bytes)));
    }
    let text = UTF_8.decode(&bytes).0.into_owned();
    match (text.contains(pem::BEGIN), password) {
        (true, None) => Ok(Some(Store::Pem(text))),
        (true, Some(_)) => Err(Fault::new(password_key, format!("is set, but {source} is PEM"))),
        (false, _) => Ok(Some(Store::Pkcs12(bytes))),
    }
}

fn read(path: &str) -> Result<Vec<u8>, String> {
    // PEM in the wrong setting may hold a key, which an error about a path would quote.
    if path.contains(pem::BEGIN) {
        return Err("takes a path, and not PEM itself".into());
    }
    let bytes = read_bounded(Path::new(path))
        .map_err(|cause| format!("names {}, which cannot be read: {cause}", path.escape_debug()))?;
    if bytes.starts_with(&JCEKS_MAGIC) {
        let command =
            "keytool -importkeystore -srckeystore OLD -destkeystore NEW -deststoretype pkcs12";
        return Err(format!("is JCEKS, and not JKS; convert it with: {command}"));
    }
    Ok(bytes)
}

/// Java stores an ECDSA key without its public point (RFC 5915), which ring demands and then checks.
/// None for any other key.
fn with_public_point(
    key: &PrivateKeyDer,
    certificate: &x509_cert::Certificate,
) -> Option<PrivateKeyDer<'static>> {
    let PrivateKeyDer::Pkcs8(key) = key else { return None };
    let mut outer = Vec::<Any>::from_der(key.secret_pkcs8_der()).ok()?;
    let mut inner = Vec::<Any>::from_der(outer.get(2)?.value()).ok()?;
    let tag = Tag::ContextSpecific { constructed: true, number: TagNumber(1) };
    if inner.get(1)?.tag() != Tag::OctetString || inner.last()?.tag() == tag {
        return None;
    }
    let point = &certificate.tbs_certificate().subject_public_key_info().subject_public_key;
    inner.push(Any::new(tag, point.to_der().ok()?).ok()?);
    outer[2] = Any::new(Tag::OctetString, inner.to_der().ok()?).ok()?;
    Some(PrivateKeyDer::Pkcs8(outer.to_der().ok()?.into()))
}

/// rustls lets every trusted certificate sign, so one user's could make any other user's. Version 1
/// cannot say what it is for, and counts if it is its own issuer.
fn is_authority(der: &[u8]) -> bool {
    x509_cert::Certificate::from_der(der).is_ok_and(|certificate| {
        let body = certificate.tbs_certificate();
        match body.get_extension::<BasicConstraints>() {
            Ok(Some((_, constraints))) => constraints.ca,
            _ => body.version() == Version::V1 && body.issuer() == body.subject(),
        }
    })
}

pub fn check_dates(certificate: &x509_cert::Certificate) -> Result<(), String> {
    let validity = certificate.tbs_certificate().validity();
    let (from, to) = (validity.not_before, validity.not_after);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    match (from.to_unix_duration()..=to.to_unix_duration()).contains(&now) {
        true => Ok(()),
        false => {
            Err(format!("holds a certificate that is valid from {from} to {to}; get a new one"))
        }
    }
}
