//! Certificates and keys in PEM. In a property its lines have become one, which rustls cannot read.

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

pub const BEGIN: &str = "-----BEGIN ";
const CONVERSION: &str = "convert it with: openssl pkcs8 -topk8 -v2 aes256 -in OLD -out NEW";

pub fn certificates(text: &str) -> Result<Vec<CertificateDer<'static>>> {
    let blocks = blocks(text)?.into_iter().filter(|(label, _)| *label == "CERTIFICATE");
    let certificates: Vec<_> = blocks.map(|(_, der)| der.into()).collect();
    ensure!(!certificates.is_empty(), "it has no certificate");
    Ok(certificates)
}

pub fn key(text: &str, password: Option<&str>) -> Result<PrivateKeyDer<'static>> {
    let block = blocks(text)?.into_iter().find(|(label, _)| label.ends_with("PRIVATE KEY"));
    let (label, der) = block.context("it has no private key")?;
    Ok(match (label, password) {
        ("ENCRYPTED PRIVATE KEY", Some(password)) => {
            PrivateKeyDer::Pkcs8(decrypt(&der, password)?.into())
        }
        ("ENCRYPTED PRIVATE KEY", None) => bail!("its key is encrypted; set ssl.key.password"),
        (_, Some(_)) => bail!("its key is not encrypted; remove ssl.key.password"),
        ("PRIVATE KEY", None) => PrivateKeyDer::Pkcs8(der.into()),
        ("RSA PRIVATE KEY", None) => PrivateKeyDer::Pkcs1(der.into()),
        ("EC PRIVATE KEY", None) => PrivateKeyDer::Sec1(der.into()),
        _ => bail!("its kind of key is not supported; use RSA, ECDSA or Ed25519"),
    })
}

fn decrypt(der: &[u8], password: &str) -> Result<Vec<u8>> {
    let encrypted = EncryptedPrivateKeyInfoRef::try_from(der)
        .map_err(|_| anyhow!("its key's encryption is not supported; {CONVERSION}"))?;
    let key = encrypted.decrypt(password).map_err(|_| {
        anyhow!("ssl.key.password does not open its key; if the password is right, {CONVERSION}")
    })?;
    Ok(key.as_bytes().to_vec())
}

/// Each block's label and bytes.
fn blocks(text: &str) -> Result<Vec<(&str, Vec<u8>)>> {
    text.split(BEGIN).skip(1).map(block).collect()
}

fn block(text: &str) -> Result<(&str, Vec<u8>)> {
    let (label, body) = text
        .split_once("-----END ")
        .and_then(|(block, _)| block.split_once("-----"))
        .context("a PEM block has no end; in a property, each line but the last ends with \\")?;
    ensure!(!body.contains("Proc-Type:"), "its key has OpenSSL's old encryption; {CONVERSION}");
    let der = BASE64_STANDARD.decode(body.split_whitespace().collect::<String>());
    Ok((label, der.ok().context("a PEM block is not valid base64")?))
}
