//! The trust store and the key store. A file's content decides how it is read, since Java too opens
//! PKCS#12 under the default type of JKS.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use p12_keystore::error::Error as StoreError;
use p12_keystore::{Certificate, KeyStore, Pkcs12Archive, Pkcs12ImportPolicy};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::pem;
use crate::input::properties::Property;
use crate::input::reader::Reader;
use crate::input::text;

const TYPES: [&str; 3] = ["JKS", "PKCS12", "PEM"];
/// Those of Debian, Red Hat, and SUSE.
const SYSTEM_STORES: [&str; 3] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
];

type Certificates = Vec<CertificateDer<'static>>;
pub type Identity = (Certificates, PrivateKeyDer<'static>);

enum Store {
    Pem(String),
    Pkcs12(Vec<u8>),
}

pub fn trusted(reader: &mut Reader) -> Result<Certificates> {
    reader.unrecorded_choice("ssl.truststore.type", &TYPES)?;
    let file = reader.unrecorded("ssl.truststore.location");
    let inline = reader.unrecorded("ssl.truststore.certificates");
    let password = reader.unrecorded("ssl.truststore.password");
    refuse_misplaced(file, inline, password)?;
    match (file, inline) {
        (Some(file), _) => in_file(file, |store| match store {
            Store::Pem(text) => {
                ensure!(password.is_none(), "PEM has no password; remove ssl.truststore.password");
                pem::certificates(&text)
            }
            Store::Pkcs12(bytes) => {
                let archive = Pkcs12Archive::from_pkcs12(&bytes, value(password))
                    .map_err(|error| unopened(&error, "ssl.truststore.password"))?;
                Ok(archive.certs.iter().map(|bag| der(&bag.cert)).collect())
            }
        }),
        (None, Some(inline)) => pem::certificates(&inline.value).context(inline.title()),
        (None, None) => of_the_system().with_context(|| {
            format!("{}: set ssl.truststore.location", reader.place("security.protocol"))
        }),
    }
}

/// The client's own certificates and key, if it has any.
pub fn identity(reader: &mut Reader) -> Result<Option<Identity>> {
    reader.unrecorded_choice("ssl.keystore.type", &TYPES)?;
    let file = reader.unrecorded("ssl.keystore.location");
    let chain = reader.unrecorded("ssl.keystore.certificate.chain");
    let key = reader.unrecorded("ssl.keystore.key");
    let password = reader.unrecorded("ssl.keystore.password");
    let key_password = reader.unrecorded("ssl.key.password");
    refuse_misplaced(file, chain.or(key), password)?;
    let key_secret = key_password.map(|property| property.value.as_str());
    match (file, chain, key) {
        (Some(file), ..) => in_file(file, |store| match store {
            Store::Pem(text) => {
                ensure!(
                    password.is_none(),
                    "PEM has no ssl.keystore.password; use ssl.key.password"
                );
                Ok(Some((pem::certificates(&text)?, pem::key(&text, key_secret)?)))
            }
            Store::Pkcs12(bytes) => {
                ensure!(
                    key_secret.is_none_or(|secret| secret == value(password)),
                    "in PKCS#12, ssl.key.password must be the same as ssl.keystore.password"
                );
                identity_in_pkcs12(&bytes, value(password)).map(Some)
            }
        }),
        (None, Some(chain), Some(key)) => Ok(Some((
            pem::certificates(&chain.value).context(chain.title())?,
            pem::key(&key.value, key_secret).context(key.title())?,
        ))),
        (None, Some(chain), None) => Err(chain.refuse("needs ssl.keystore.key")),
        (None, None, Some(key)) => Err(key.refuse("needs ssl.keystore.certificate.chain")),
        (None, None, None) => {
            key_password.map_or(Ok(None), |password| Err(password.refuse("needs a key store")))
        }
    }
}

fn refuse_misplaced(
    file: Option<&Property>,
    inline: Option<&Property>,
    password: Option<&Property>,
) -> Result<()> {
    match (file, inline, password) {
        (Some(file), Some(inline), _) => {
            Err(inline.refuse(format!("and {} are both set; remove one", file.key)))
        }
        (None, _, Some(password)) => Err(password.refuse("needs the location of a PKCS#12 store")),
        _ => Ok(()),
    }
}

fn in_file<T>(location: &Property, read: impl FnOnce(Store) -> Result<T>) -> Result<T> {
    let opened = open(Path::new(&location.value)).context(location.title())?;
    read(opened).with_context(|| format!("{}={}", location.title(), location.value))
}

fn open(path: &Path) -> Result<Store> {
    // PEM in the wrong setting may hold a key, which an error about a path would quote.
    ensure!(!path.to_string_lossy().contains(pem::BEGIN), "it takes a path, and not PEM itself");
    let bytes = text::read_bytes(path)?;
    match bytes[..] {
        [0xfe, 0xed, 0xfe, 0xed, ..] | [0xce, 0xce, 0xce, 0xce, ..] => bail!(
            "{0} is a JKS store, which is not supported; convert it with: keytool -importkeystore \
             -srckeystore {0} -destkeystore NEW.p12 -deststoretype PKCS12",
            path.display()
        ),
        [0x30, 0x80..=0x84, ..] => Ok(Store::Pkcs12(bytes)),
        _ => {
            let text = text::decode(&bytes);
            ensure!(text.contains(pem::BEGIN), "{} is neither PEM nor PKCS#12", path.display());
            Ok(Store::Pem(text))
        }
    }
}

fn identity_in_pkcs12(bytes: &[u8], password: &str) -> Result<Identity> {
    let store = KeyStore::from_pkcs12(bytes, password, Pkcs12ImportPolicy::Strict)
        .map_err(|error| unopened(&error, "ssl.keystore.password"))?;
    let (_, chain) = store.private_key_chain().context("it has no key with a certificate")?;
    let key = PrivateKeyDer::Pkcs8(chain.key().as_der().to_vec().into());
    Ok((chain.certs().iter().map(der).collect(), key))
}

fn of_the_system() -> Result<Certificates> {
    let named = std::env::var_os("SSL_CERT_FILE").map(PathBuf::from);
    let path = named.or_else(|| SYSTEM_STORES.iter().map(PathBuf::from).find(|it| it.is_file()));
    pem::certificates(&text::read(&path.context("the system has no trusted certificates")?)?)
}

fn unopened(error: &StoreError, password_key: &str) -> anyhow::Error {
    match error {
        StoreError::MacError(_) => anyhow!("{password_key} is wrong or missing"),
        _ => anyhow!("it cannot be read as PKCS#12 ({error}); export it as PEM"),
    }
}

fn value(password: Option<&Property>) -> &str {
    password.map_or("", |property| &property.value)
}

fn der(certificate: &Certificate) -> CertificateDer<'static> {
    certificate.as_der().to_vec().into()
}
