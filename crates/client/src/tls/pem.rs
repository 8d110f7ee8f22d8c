//! Certificates and keys in PEM. In a property its lines have become one, which rustls cannot read.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::Fault;
use crate::secret::Secret;

pub const BEGIN: &str = "-----BEGIN ";
pub const KEY_PASSWORD: &str = "ssl.key.password";
const CONVERSION: &str = "convert it with: openssl pkcs8 -topk8 -v2 aes256 -in OLD -out NEW";

#[derive(Clone, Copy)]
pub struct Pem<'a> {
    /// The key of the setting that it came from.
    pub source: &'static str,
    pub text: &'a str,
}

pub fn of_certificates(certificates: &[CertificateDer]) -> String {
    certificates.iter().map(|der| block("CERTIFICATE", der)).collect()
}

pub fn of_key(key: &PrivateKeyDer) -> Secret {
    let label = match key {
        PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
        PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
        _ => "PRIVATE KEY",
    };
    Secret::new(block(label, key.secret_der()))
}

fn block(label: &str, der: &[u8]) -> String {
    format!("{BEGIN}{label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(der))
}

impl<'a> Pem<'a> {
    pub fn certificates(self) -> Result<Vec<CertificateDer<'static>>, Fault> {
        let blocks = self.blocks()?.into_iter().filter(|(label, _)| *label == "CERTIFICATE");
        let certificates: Vec<_> = blocks.map(|(_, der)| der.into()).collect();
        if certificates.is_empty() {
            return Err(self.fault("holds no certificate"));
        }
        Ok(certificates)
    }

    pub fn key(self, password: Option<&str>) -> Result<PrivateKeyDer<'static>, Fault> {
        let block = self.blocks()?.into_iter().find(|(label, _)| label.ends_with("PRIVATE KEY"));
        let (label, der) = block.ok_or_else(|| self.fault("holds no private key"))?;
        let is_encrypted = label == "ENCRYPTED PRIVATE KEY";
        // Templates leave `ssl.key.password=` for a key that has none.
        match (label, password.filter(|it| is_encrypted || !it.is_empty())) {
            ("ENCRYPTED PRIVATE KEY", Some(password)) => self.decrypt(&der, password),
            ("ENCRYPTED PRIVATE KEY", None) => {
                Err(Fault::new(KEY_PASSWORD, "must be set: the key is encrypted"))
            }
            (_, Some(_)) => Err(Fault::new(KEY_PASSWORD, "is set, but the key is not encrypted")),
            ("PRIVATE KEY", None) => Ok(PrivateKeyDer::Pkcs8(der.into())),
            ("RSA PRIVATE KEY", None) => Ok(PrivateKeyDer::Pkcs1(der.into())),
            ("EC PRIVATE KEY", None) => Ok(PrivateKeyDer::Sec1(der.into())),
            _ => Err(self.fault("holds a key that is not RSA, ECDSA or Ed25519")),
        }
    }

    fn decrypt(self, der: &[u8], password: &str) -> Result<PrivateKeyDer<'static>, Fault> {
        let encrypted = EncryptedPrivateKeyInfoRef::try_from(der).map_err(|_| self.old_key())?;
        let key = encrypted.decrypt(password).map_err(|_| {
            Fault::new(KEY_PASSWORD, format!("does not open the key; if it is right, {CONVERSION}"))
        })?;
        Ok(PrivateKeyDer::Pkcs8(key.as_bytes().to_vec().into()))
    }

    /// Each block's label and bytes.
    fn blocks(self) -> Result<Vec<(&'a str, Vec<u8>)>, Fault> {
        self.text.split(BEGIN).skip(1).map(|text| self.block(text)).collect()
    }

    fn block(self, text: &'a str) -> Result<(&'a str, Vec<u8>), Fault> {
        let whole = text.split_once("-----END ").and_then(|(block, _)| block.split_once("-----"));
        let (label, body) = whole.ok_or_else(|| {
            self.fault("holds PEM with no end; in a property, each line but the last ends with \\")
        })?;
        if body.contains("Proc-Type:") {
            return Err(self.old_key());
        }
        let der = BASE64_STANDARD.decode(body.split_whitespace().collect::<String>());
        Ok((label, der.map_err(|_| self.fault("holds PEM that is not valid base64"))?))
    }

    fn old_key(self) -> Fault {
        self.fault(format!("holds a key with an old kind of encryption; {CONVERSION}"))
    }

    fn fault(self, complaint: impl Into<String>) -> Fault {
        Fault::new(self.source, complaint)
    }
}
