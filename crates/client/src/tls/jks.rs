//! Java's own store format, JKS. The one crate for it cannot read a trust store without its
//! password, as Java does, and panics on damaged files.

use bytes::Buf;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA1_OUTPUT_LEN, digest};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_cert::der::asn1::OctetString;
use x509_cert::der::{Decode, Reader, SliceReader};
use x509_cert::spki::AlgorithmIdentifierRef;

use super::stores::{Certificates, Unopened};

pub const MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
const VERSION: u32 = 2;
const KEY_ENTRY: u32 = 1;
const TRUSTED_ENTRY: u32 = 2;
/// What Java puts between the password and the file in the checksum.
const WHITENER: &[u8] = b"Mighty Aphrodite";

struct Entry<'a> {
    alias: &'a [u8],
    encrypted_key: Option<&'a [u8]>,
    chain: Certificates,
}

/// Of several keys, the first by alias.
pub fn key(
    file: &[u8],
    password: Option<&str>,
    key_password: &str,
) -> Result<(Certificates, PrivateKeyDer<'static>), Unopened> {
    let keys = open(file, password)?.into_iter().filter(|it| !it.chain.is_empty());
    let keys = keys.filter_map(|it| Some((it.alias, it.encrypted_key?, it.chain)));
    let (_, encrypted, chain) = keys.min_by_key(|it| it.0).ok_or(Unopened::NoKey)?;
    let encrypted = ciphertext(encrypted).map_err(|_| damaged())?;
    let key = decrypt(encrypted.as_bytes(), key_password).ok_or(Unopened::KeyPassword)?;
    Ok((chain, PrivateKeyDer::Pkcs8(key.into())))
}

/// Like Java, it trusts a key's own certificate but not the authorities in that key's chain.
pub fn trusted(file: &[u8], password: Option<&str>) -> Result<Certificates, Unopened> {
    Ok(open(file, password)?.into_iter().filter_map(|it| it.chain.into_iter().next()).collect())
}

/// As in Java, the checksum is skipped without a password.
fn open<'a>(file: &'a [u8], password: Option<&str>) -> Result<Vec<Entry<'a>>, Unopened> {
    let (body, checksum) = file.split_last_chunk::<SHA1_OUTPUT_LEN>().ok_or_else(damaged)?;
    let entries = entries(body).ok_or_else(damaged)?;
    match password {
        Some(password) if hash(password, &[WHITENER, body].concat()) != checksum => {
            Err(Unopened::Password)
        }
        _ => Ok(entries),
    }
}

fn entries(body: &[u8]) -> Option<Vec<Entry<'_>>> {
    let rest = &mut body.strip_prefix(&MAGIC)?;
    rest.try_get_u32().ok().filter(|version| *version == VERSION)?;
    (0..rest.try_get_u32().ok()?).map(|_| entry(rest)).collect()
}

fn entry<'a>(rest: &mut &'a [u8]) -> Option<Entry<'a>> {
    let (kind, alias, _created_ms) =
        (rest.try_get_u32().ok()?, text(rest)?, rest.try_get_u64().ok()?);
    let (encrypted_key, length) = match kind {
        KEY_ENTRY => (Some(block(rest)?), rest.try_get_u32().ok()?),
        TRUSTED_ENTRY => (None, 1),
        _ => return None,
    };
    let certificate = |_| {
        text(rest).filter(|kind| kind == b"X.509")?;
        Some(CertificateDer::from(block(rest)?.to_vec()))
    };
    Some(Entry {
        alias,
        encrypted_key,
        chain: (0..length).map(certificate).collect::<Option<_>>()?,
    })
}

fn text<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = rest.try_get_u16().ok()?;
    rest.split_off(..usize::from(length))
}

fn block<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = rest.try_get_u32().ok()?;
    rest.split_off(..length as usize)
}

/// Of PKCS#8's EncryptedPrivateKeyInfo. JKS has only one algorithm.
fn ciphertext(encrypted_key: &[u8]) -> x509_cert::der::Result<OctetString> {
    SliceReader::new(encrypted_key)?.sequence(|fields| {
        AlgorithmIdentifierRef::decode(fields)?;
        OctetString::decode(fields)
    })
}

/// A salt, the key under a stream of digests that starts from that salt, and a checksum.
fn decrypt(ciphertext: &[u8], password: &str) -> Option<Vec<u8>> {
    let (salt, rest) = ciphertext.split_first_chunk::<SHA1_OUTPUT_LEN>()?;
    let (hidden, checksum) = rest.split_last_chunk::<SHA1_OUTPUT_LEN>()?;
    let stream = std::iter::successors(Some(hash(password, salt)), |it| Some(hash(password, it)));
    let key: Vec<_> = hidden.iter().zip(stream.flatten()).map(|(byte, mask)| byte ^ mask).collect();
    (hash(password, &key) == checksum).then_some(key)
}

fn hash(password: &str, data: &[u8]) -> Vec<u8> {
    let mut input: Vec<_> = password.encode_utf16().flat_map(u16::to_be_bytes).collect();
    input.extend(data);
    digest(&SHA1_FOR_LEGACY_USE_ONLY, &input).as_ref().to_vec()
}

fn damaged() -> Unopened {
    Unopened::Unreadable("is a damaged JKS file".into())
}
