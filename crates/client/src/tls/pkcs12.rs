//! Stores in PKCS#12, which is what keytool makes by default.

use p12_keystore::error::Error;
use p12_keystore::{Certificate, CertificateBag, Pkcs12Archive, PrivateKeyBag};
use pkcs12::{AuthenticatedSafe, Pfx};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_cert::der::asn1::OctetString;
use x509_cert::der::{self, Any, Decode, Encode};

use super::stores::{Certificates, Unopened};

/// Of several keys, the first by alias.
pub fn key(
    file: &[u8],
    password: &str,
    key_password: &str,
) -> Result<(Certificates, PrivateKeyDer<'static>), Unopened> {
    let (archive, locked) = open(file, password)?;
    let keys = match locked {
        Some(locked) => Pkcs12Archive::from_pkcs12(&locked, key_password).ok().map(|it| it.keys),
        None => Some(archive.keys).filter(|keys| keys.is_empty() || key_password == password),
    };
    let keys = keys.ok_or(Unopened::KeyPassword)?;
    let certified = keys.iter().filter_map(|key| Some((key, own(key, &archive.certs)?)));
    let (key, own) = certified.min_by_key(|it| &it.0.friendly_name).ok_or(Unopened::NoKey)?;
    Ok((chain(own, &archive.certs), PrivateKeyDer::Pkcs8(key.key.as_der().to_vec().into())))
}

/// Like Java, it trusts a key's own certificate but not the authorities in that key's chain.
pub fn trusted(file: &[u8], password: &str) -> Result<Certificates, Unopened> {
    let (archive, locked) = open(file, password)?;
    // OpenSSL does not mark certificates as trusted, as keytool does.
    let is_keyless = archive.keys.is_empty() && locked.is_none();
    let bags = archive.certs.iter();
    let bags = bags.filter(|it| is_keyless || it.trusted || it.local_key_id.is_some());
    Ok(bags.map(|bag| to_der(&bag.cert)).collect())
}

/// What the store's password opens, and an archive of the rest. The library takes one password for
/// a whole archive, and Java keeps the keys in a part of their own.
fn open(file: &[u8], password: &str) -> Result<(Pkcs12Archive, Option<Vec<u8>>), Unopened> {
    let unreadable = |error: &dyn std::fmt::Display| {
        Unopened::Unreadable(format!("cannot be read as PEM, JKS or PKCS#12: {error}"))
    };
    let failure = match Pkcs12Archive::from_pkcs12(file, password) {
        Ok(archive) => return Ok((archive, None)),
        Err(Error::MacError(_)) => return Err(Unopened::Password),
        // The library checks these before the password, so the file has not been verified.
        Err(error @ (Error::UnsupportedEncryptionScheme | Error::InvalidParameters)) => {
            return Err(unreadable(&error));
        }
        Err(error) => error,
    };
    let (mut opened, mut locked) = (Pkcs12Archive::default(), None);
    for part in parts(file).map_err(|_| unreadable(&failure))? {
        match Pkcs12Archive::from_pkcs12(&part, password) {
            Ok(archive) => opened.certs.extend(archive.certs),
            Err(_) => locked = Some(part),
        }
    }
    match opened.certs.is_empty() {
        true => Err(unreadable(&failure)),
        false => Ok((opened, locked)),
    }
}

/// Each part of an archive as an archive of its own, without a checksum.
fn parts(file: &[u8]) -> der::Result<Vec<Vec<u8>>> {
    let mut archive = Pfx { mac_data: None, ..Pfx::from_der(file)? };
    let parts = AuthenticatedSafe::from_der(archive.auth_safe.content.value())?;
    let alone = |part| {
        archive.auth_safe.content = Any::encode_from(&OctetString::new(vec![part].to_der()?)?)?;
        archive.to_der()
    };
    parts.into_iter().map(alone).collect()
}

fn own<'a>(key: &PrivateKeyBag, all: &'a [CertificateBag]) -> Option<&'a Certificate> {
    let id = key.local_key_id.as_ref()?.as_ref();
    all.iter().find(|bag| bag.local_key_id.as_deref() == Some(id)).map(|bag| &bag.cert)
}

fn chain(own: &Certificate, all: &[CertificateBag]) -> Certificates {
    let issuer = |signed: &&Certificate| {
        let issuer = all.iter().find(|bag| bag.cert.subject() == signed.issuer());
        issuer.map(|bag| &bag.cert).filter(|_| signed.issuer() != signed.subject())
    };
    // Authorities may have signed each other.
    std::iter::successors(Some(own), issuer).take(all.len()).map(to_der).collect()
}

fn to_der(certificate: &Certificate) -> CertificateDer<'static> {
    certificate.as_der().to_vec().into()
}
