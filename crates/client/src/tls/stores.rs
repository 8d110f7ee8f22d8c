//! The key store and the trust store. A file's content decides how it is read, since Java too opens
//! PKCS#12 under the default type of JKS.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use encoding_rs::UTF_8;
use p12_keystore::error::Error as StoreError;
use p12_keystore::{Certificate, KeyStore, KeyStoreEntry, Pkcs12Archive, Pkcs12ImportPolicy};
use rustls::RootCertStore;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_cert::der::Decode;

use super::pem::{self, KEY_PASSWORD, Pem};
use super::{Fault, Settings};
use crate::file::read_bounded;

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
const JKS_MAGICS: [[u8; 4]; 2] = [[0xfe, 0xed, 0xfe, 0xed], [0xce; 4]];

type Certificates = Vec<CertificateDer<'static>>;

pub struct Identity {
    chain: Certificates,
    key: PrivateKeyDer<'static>,
    /// The key of the setting that it came from.
    source: &'static str,
}

#[derive(Debug)]
pub struct Trusted {
    pub certificates: Certificates,
    pub roots: RootCertStore,
}

enum Store<'a> {
    Pem(String),
    Pkcs12(Pkcs12<'a>),
}

struct Pkcs12<'a> {
    bytes: Vec<u8>,
    password: &'a str,
    source: &'static str,
    password_key: &'static str,
}

/// None if the settings name no key.
pub fn identity(settings: &Settings) -> Result<Option<Identity>, Fault> {
    let inline = |source| settings.get(source).map(|text| Pem { source, text });
    let from_pem = |key: Pem, chain: Pem| {
        let (source, chain) = (chain.source, chain.certificates()?);
        Ok(Identity { chain, key: key.key(settings.get(KEY_PASSWORD))?, source })
    };
    let store = open(settings, KEY_STORE, KEY_STORE_PASSWORD, &[INLINE_KEY, INLINE_CHAIN])?;
    let identity = match (store, inline(INLINE_KEY), inline(INLINE_CHAIN)) {
        (Some(Store::Pem(text)), ..) => {
            let both = Pem { source: KEY_STORE, text: &text };
            from_pem(both, both)?
        }
        (Some(Store::Pkcs12(store)), ..) => store.identity(settings.get(KEY_PASSWORD))?,
        (None, Some(key), Some(chain)) => from_pem(key, chain)?,
        (None, Some(_), None) => {
            return Err(Fault::new(INLINE_KEY, format!("needs {INLINE_CHAIN}")));
        }
        (None, None, Some(_)) => {
            return Err(Fault::new(INLINE_CHAIN, format!("needs {INLINE_KEY}")));
        }
        (None, None, None) => return Ok(None),
    };
    check_dates(&identity.chain[0]).map_err(|complaint| Fault::new(identity.source, complaint))?;
    Ok(Some(identity))
}

/// None if the settings name no trusted certificates.
pub fn trusted(settings: &Settings) -> Result<Option<Trusted>, Fault> {
    let from_pem = |source, text: &str| Ok((source, Pem { source, text }.certificates()?));
    let store = open(settings, TRUST_STORE, TRUST_STORE_PASSWORD, &[INLINE_TRUST])?;
    let (source, certificates) = match (store, settings.get(INLINE_TRUST)) {
        (Some(Store::Pem(text)), _) => from_pem(TRUST_STORE, &text)?,
        (Some(Store::Pkcs12(store)), _) => (TRUST_STORE, store.trusted()?),
        (None, Some(text)) => from_pem(INLINE_TRUST, text)?,
        (None, None) => return Ok(None),
    };
    let trusted = Trusted::from(certificates);
    match (trusted.certificates.len(), trusted.roots.len()) {
        (0, _) => Err(Fault::new(source, "holds no certificate")),
        (all, sound) if sound < all => Err(Fault::new(source, "holds a damaged certificate")),
        _ => Ok(Some(trusted)),
    }
}

pub fn trusted_by_system() -> Option<Trusted> {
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
        roots.add_parsable_certificates(certificates.iter().cloned());
        Self { certificates, roots }
    }
}

impl Identity {
    /// Hands the chain and the key to rustls, and puts its objection into words.
    pub fn install<T>(
        self,
        install: impl FnOnce(Certificates, PrivateKeyDer<'static>) -> Result<T, rustls::Error>,
    ) -> Result<T, Fault> {
        install(self.chain, self.key).map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => {
                Fault::new(self.source, "holds a key that is not its first certificate's")
            }
            error => {
                let needs = "an X.509 version 3 certificate, and a key that is RSA of 2048 to 4096 \
                             bits, ECDSA on P-256 or P-384, or Ed25519";
                Fault::new(self.source, format!("cannot be used ({error}): it needs {needs}"))
            }
        })
    }
}

/// `inline` are the keys that would take the file's place. Like Java, it refuses a password that
/// protects nothing.
fn open<'a>(
    settings: &Settings<'a>,
    source: &'static str,
    password_key: &'static str,
    inline: &[&str],
) -> Result<Option<Store<'a>>, Fault> {
    let password = settings.get(password_key);
    let Some(path) = settings.get(source) else {
        let complaint = format!("needs a PKCS#12 file in {source}");
        return password.map_or(Ok(None), |_| Err(Fault::new(password_key, complaint)));
    };
    if let Some(other) = inline.iter().find(|key| settings.get(key).is_some()) {
        return Err(Fault::new(source, format!("cannot be set beside {other}")));
    }
    let bytes = read(path).map_err(|complaint| Fault::new(source, complaint))?;
    let text = UTF_8.decode(&bytes).0.into_owned();
    match (text.contains(pem::BEGIN), password) {
        (true, None) => Ok(Some(Store::Pem(text))),
        (true, Some(_)) => Err(Fault::new(password_key, format!("is set, but {source} is PEM"))),
        (false, _) => {
            let password = password.unwrap_or_default();
            Ok(Some(Store::Pkcs12(Pkcs12 { bytes, password, source, password_key })))
        }
    }
}

fn read(path: &str) -> Result<Vec<u8>, String> {
    // PEM in the wrong setting may hold a key, which an error about a path would quote.
    if path.contains(pem::BEGIN) {
        return Err("takes a path, and not PEM itself".into());
    }
    let bytes = read_bounded(Path::new(path))
        .map_err(|cause| format!("names {}, which cannot be read: {cause}", path.escape_debug()))?;
    if JKS_MAGICS.iter().any(|magic| bytes.starts_with(magic)) {
        let command =
            "keytool -importkeystore -srckeystore OLD -destkeystore NEW -deststoretype pkcs12";
        return Err(format!("is in Java's own format, JKS; convert it with: {command}"));
    }
    Ok(bytes)
}

impl Pkcs12<'_> {
    fn identity(&self, key_password: Option<&str>) -> Result<Identity, Fault> {
        if key_password.is_some_and(|password| password != self.password) {
            let complaint = format!("must equal {} for PKCS#12", self.password_key);
            return Err(Fault::new(KEY_PASSWORD, complaint));
        }
        let store = self.entries()?;
        let (_, entry) = (store.private_key_chain())
            .ok_or_else(|| Fault::new(self.source, "holds no private key with a certificate"))?;
        Ok(Identity {
            chain: entry.certs().iter().map(der).collect(),
            key: PrivateKeyDer::Pkcs8(entry.key().as_der().to_vec().into()),
            source: self.source,
        })
    }

    /// Like Java, it trusts a key's own certificate but not the authorities in that key's chain.
    fn trusted(&self) -> Result<Certificates, Fault> {
        let archive = Pkcs12Archive::from_pkcs12(&self.bytes, self.password);
        let archive = archive.map_err(|error| self.unopened(&error))?;
        // OpenSSL does not mark certificates as trusted, as keytool does.
        if archive.keys.is_empty() {
            return Ok(archive.certs.iter().map(|bag| der(&bag.cert)).collect());
        }
        let store = self.entries()?;
        let certificates = store.entries().filter_map(|(_, entry)| match entry {
            KeyStoreEntry::Certificate(certificate) => Some(certificate),
            KeyStoreEntry::PrivateKeyChain(chain) => chain.certs().first(),
            KeyStoreEntry::Secret(_) => None,
        });
        Ok(certificates.map(der).collect())
    }

    fn entries(&self) -> Result<KeyStore, Fault> {
        KeyStore::from_pkcs12(&self.bytes, self.password, Pkcs12ImportPolicy::Strict)
            .map_err(|error| self.unopened(&error))
    }

    fn unopened(&self, error: &StoreError) -> Fault {
        match error {
            StoreError::MacError(_) => Fault::new(self.password_key, "does not open the store"),
            _ => Fault::new(self.source, format!("cannot be read as PEM or as PKCS#12: {error}")),
        }
    }
}

fn der(certificate: &Certificate) -> CertificateDer<'static> {
    certificate.as_der().to_vec().into()
}

fn check_dates(certificate: &[u8]) -> Result<(), String> {
    let certificate = x509_cert::Certificate::from_der(certificate)
        .map_err(|error| format!("holds a damaged certificate: {error}"))?;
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
