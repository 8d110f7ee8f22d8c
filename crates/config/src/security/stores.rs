//! Keys and certificates, out of PEM text and PKCS#12 stores.

use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use encoding_rs::UTF_8;
use p12_keystore::{KeyStore, KeyStoreEntry, Pkcs12ImportPolicy};
use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::RootCertStore;
use rustls::pki_types::{
    CertificateDer, PrivateKeyDer, PrivatePkcs1KeyDer, PrivatePkcs8KeyDer, PrivateSec1KeyDer,
};
use x509_cert::der::Decode;

use super::scope::Scope;
use crate::problem::ConfigError;

pub const KEY_STORE: &str = "ssl.keystore.location";
pub const TRUST_STORE: &str = "ssl.truststore.location";
const INLINE_KEY: &str = "ssl.keystore.key";
const INLINE_CHAIN: &str = "ssl.keystore.certificate.chain";
const INLINE_TRUST: &str = "ssl.truststore.certificates";
const KEY_PASSWORD: &str = "ssl.key.password";

const SYSTEM_BUNDLES: [&str; 2] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];
const JKS_MAGICS: [[u8; 4]; 2] = [[0xfe, 0xed, 0xfe, 0xed], [0xce; 4]];
const PEM_BEGIN: &str = "-----BEGIN ";

type Certificates = Vec<CertificateDer<'static>>;

pub struct Identity {
    pub chain: Certificates,
    pub key: PrivateKeyDer<'static>,
    /// The key of the setting that it came from.
    pub source: &'static str,
}

pub fn identity(scope: &Scope) -> Result<Option<Identity>, ConfigError> {
    let inline = (scope.secret(INLINE_KEY), scope.secret(INLINE_CHAIN));
    let identity = match (scope.file(KEY_STORE)?, inline) {
        (None, (None, None)) => return Ok(None),
        (Some(file), (None, None)) => match as_pem(&file) {
            Some(text) => pem_identity(scope, (KEY_STORE, &text), (KEY_STORE, &text))?,
            None => pkcs12_identity(scope, &file)?,
        },
        (None, (Some(key), Some(chain))) => {
            pem_identity(scope, (INLINE_KEY, key), (INLINE_CHAIN, chain))?
        }
        (Some(_), _) => {
            return Err(scope.error(KEY_STORE, format!("cannot be set beside {INLINE_KEY}")));
        }
        (None, _) => {
            return Err(scope.error(INLINE_KEY, format!("and {INLINE_CHAIN} must both be set")));
        }
    };
    check_dates(&identity.chain[0]).map_err(|fault| scope.error(identity.source, fault))?;
    Ok(Some(identity))
}

/// None if the settings name no trusted certificates.
pub fn trusted(scope: &Scope) -> Result<Option<RootCertStore>, ConfigError> {
    let (source, certificates) = match (scope.file(TRUST_STORE)?, scope.secret(INLINE_TRUST)) {
        (None, None) => return Ok(None),
        (None, Some(text)) => (INLINE_TRUST, pem_certificates(text)),
        (Some(file), None) => match as_pem(&file) {
            Some(text) => (TRUST_STORE, pem_certificates(&text)),
            None => (TRUST_STORE, pkcs12_certificates(scope, &file)?),
        },
        (Some(_), Some(_)) => {
            return Err(scope.error(TRUST_STORE, format!("cannot be set beside {INLINE_TRUST}")));
        }
    };
    let mut roots = RootCertStore::empty();
    match roots.add_parsable_certificates(certificates) {
        (1.., 0) => Ok(Some(roots)),
        (_, 0) => Err(scope.error(source, "holds no certificate")),
        _ => Err(scope.error(source, "holds a damaged certificate")),
    }
}

pub fn trusted_by_system() -> Option<RootCertStore> {
    let bundle = SYSTEM_BUNDLES.iter().find_map(|path| std::fs::read_to_string(path).ok())?;
    let mut roots = RootCertStore::empty();
    (roots.add_parsable_certificates(pem_certificates(&bundle)).0 > 0).then_some(roots)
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

fn as_pem(file: &[u8]) -> Option<String> {
    Some(UTF_8.decode(file).0.into_owned()).filter(|text| text.contains(PEM_BEGIN))
}

/// Each block's label and contents, which are empty if damaged. A properties file joins the lines
/// of its PEM text, which strict parsers do not take.
fn pem_blocks(text: &str) -> impl Iterator<Item = (&str, Vec<u8>)> {
    text.split(PEM_BEGIN).skip(1).filter_map(|block| {
        let (label, rest) = block.split_once("-----")?;
        let body = rest.split_once("-----END ").map_or("", |(body, _)| body);
        let body: String = body.split_whitespace().collect();
        Some((label, STANDARD.decode(body).unwrap_or_default()))
    })
}

fn pem_certificates(text: &str) -> Certificates {
    pem_blocks(text).filter(|(label, _)| *label == "CERTIFICATE").map(|it| it.1.into()).collect()
}

fn pem_identity(
    scope: &Scope,
    (key_source, key): (&'static str, &str),
    (source, chain): (&'static str, &str),
) -> Result<Identity, ConfigError> {
    let chain = pem_certificates(chain);
    if chain.is_empty() {
        return Err(scope.error(source, "holds no certificate; put the key's own first"));
    }
    let block = pem_blocks(key).find(|(label, _)| label.ends_with("PRIVATE KEY"));
    let (label, der) = block.ok_or_else(|| scope.error(key_source, "holds no private key"))?;
    let key = match (label, der.is_empty()) {
        ("PRIVATE KEY", false) => PrivatePkcs8KeyDer::from(der).into(),
        ("RSA PRIVATE KEY", false) => PrivatePkcs1KeyDer::from(der).into(),
        ("EC PRIVATE KEY", false) => PrivateSec1KeyDer::from(der).into(),
        ("ENCRYPTED PRIVATE KEY", false) => decrypt(scope, key_source, &der)?,
        _ => return Err(unreadable_key(scope, key_source)),
    };
    Ok(Identity { chain, key, source })
}

fn decrypt(scope: &Scope, source: &str, der: &[u8]) -> Result<PrivateKeyDer<'static>, ConfigError> {
    let password = scope.secret(KEY_PASSWORD);
    let password =
        password.ok_or_else(|| scope.error(KEY_PASSWORD, "must be set: the key is encrypted"))?;
    let encrypted =
        EncryptedPrivateKeyInfoRef::try_from(der).map_err(|_| unreadable_key(scope, source))?;
    let key = encrypted.decrypt(password).map_err(|_| {
        scope.error(KEY_PASSWORD, "does not open the key, or the key is not encrypted with AES")
    })?;
    Ok(PrivatePkcs8KeyDer::from(key.as_bytes().to_vec()).into())
}

fn unreadable_key(scope: &Scope, source: &str) -> ConfigError {
    let advice = "convert it with: openssl pkcs8 -topk8 -v2 aes-256-cbc -in OLD -out NEW";
    scope.error(source, format!("holds a key that is damaged or in an old format; {advice}"))
}

fn open_pkcs12(
    scope: &Scope,
    (source, password_key): (&str, &str),
    file: &[u8],
    policy: Pkcs12ImportPolicy,
) -> Result<KeyStore, ConfigError> {
    if JKS_MAGICS.iter().any(|magic| file.starts_with(magic)) {
        let advice =
            "keytool -importkeystore -srckeystore OLD -destkeystore NEW -deststoretype pkcs12";
        return Err(
            scope.error(source, format!("is in Java's own format; convert it with: {advice}"))
        );
    }
    let password = scope.secret(password_key).unwrap_or_default();
    KeyStore::from_pkcs12(file, password, policy).map_err(|error| match error {
        p12_keystore::error::Error::MacError(_) => {
            scope.error(password_key, "does not open the store")
        }
        error => scope.error(source, format!("cannot be read as PEM or as PKCS#12: {error}")),
    })
}

fn pkcs12_identity(scope: &Scope, file: &[u8]) -> Result<Identity, ConfigError> {
    let keys = (KEY_STORE, "ssl.keystore.password");
    if scope.secret(KEY_PASSWORD).is_some_and(|password| Some(password) != scope.secret(keys.1)) {
        return Err(scope.error(KEY_PASSWORD, format!("must equal {} for PKCS#12", keys.1)));
    }
    let store = open_pkcs12(scope, keys, file, Pkcs12ImportPolicy::Strict)?;
    let (_, entry) = (store.private_key_chain())
        .ok_or_else(|| scope.error(KEY_STORE, "holds no private key with a certificate"))?;
    Ok(Identity {
        chain: entry.certs().iter().map(|it| it.as_der().to_vec().into()).collect(),
        key: PrivatePkcs8KeyDer::from(entry.key().as_der().to_vec()).into(),
        source: KEY_STORE,
    })
}

/// Like Java, it trusts a key's own certificate but not the authorities in that key's chain.
fn pkcs12_certificates(scope: &Scope, file: &[u8]) -> Result<Certificates, ConfigError> {
    let keys = (TRUST_STORE, "ssl.truststore.password");
    let store = open_pkcs12(scope, keys, file, Pkcs12ImportPolicy::Strict)?;
    let certificates = store.entries().filter_map(|(_, entry)| match entry {
        KeyStoreEntry::Certificate(certificate) => Some(certificate),
        KeyStoreEntry::PrivateKeyChain(chain) => chain.certs().first(),
        KeyStoreEntry::Secret(_) => None,
    });
    Ok(certificates.map(|it| it.as_der().to_vec().into()).collect())
}
