//! An authority, and what it has signed, as PEM files.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::harness::scratch_directory;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    directory: TempDir,
}

impl Authority {
    pub fn new() -> Self {
        Self::marked(IsCa::Ca(BasicConstraints::Unconstrained))
    }

    /// It signs whatever its certificate says.
    pub fn marked(is_ca: IsCa) -> Self {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = is_ca;
        let issuer =
            CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap();
        Self { issuer, directory: scratch_directory() }
    }

    /// Writes a file beside the certificates, and returns its path.
    pub fn file(&self, name: &str, contents: &str) -> String {
        let path = self.directory.path().join(name);
        if !path.exists() {
            fs::write(&path, contents).unwrap();
        }
        path.display().to_string()
    }

    pub fn certificate(&self) -> String {
        self.file("authority.pem", &self.issuer.pem())
    }

    /// A file with its own key and certificate.
    pub fn own_identity(&self) -> String {
        self.file("own.pem", &(self.issuer.key().serialize_pem() + &self.issuer.pem()))
    }

    /// A file with a key, and its certificate for `CN=name` on 127.0.0.1.
    pub fn identity(&self, name: &str) -> String {
        let mut parameters = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        parameters.distinguished_name.push(DnType::CommonName, name);
        let key = KeyPair::generate().unwrap();
        let certificate = parameters.signed_by(&key, &self.issuer).unwrap();
        self.file(&format!("{name}.pem"), &(key.serialize_pem() + &certificate.pem()))
    }

    /// Kafka's settings for a broker or a client with that identity.
    pub fn settings(&self, name: &str) -> Vec<String> {
        vec![
            "ssl.keystore.type=PEM".into(),
            format!("ssl.keystore.location={}", self.identity(name)),
            "ssl.truststore.type=PEM".into(),
            format!("ssl.truststore.location={}", self.certificate()),
        ]
    }
}
