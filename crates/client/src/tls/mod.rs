//! From Kafka's `ssl.` settings to rustls's. No complaint quotes a secret.

mod jks;
mod offer;
mod pem;
mod pkcs12;
mod stores;
#[cfg(test)]
mod tests;
mod verifier;
mod version1;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use offer::Offer;
use rustls::ClientConfig;
use rustls::version::TLS13;
pub use stores::{Identity, KEY_STORE, TRUST_STORE, Trusted, identity, trusted, trusted_or_system};
pub use verifier::ClientVerifier;

use self::verifier::ServerVerifier;

const NEWEST_VERSION: &str = "ssl.protocol";
const IDENTIFICATION: &str = "ssl.endpoint.identification.algorithm";

/// The values that the user has given.
pub struct Settings<'a>(BTreeMap<&'static str, &'a str>);

/// What is wrong, as a sentence that begins with the key.
#[derive(Debug, PartialEq)]
pub struct Fault {
    pub key: &'static str,
    pub complaint: String,
}

impl<'a> Settings<'a> {
    /// Every key that is read here.
    pub fn keys() -> impl Iterator<Item = &'static str> {
        stores::KEYS.into_iter().chain(offer::KEYS).chain([NEWEST_VERSION, IDENTIFICATION])
    }

    pub fn gather(mut value: impl FnMut(&'static str) -> Option<&'a str>) -> Self {
        Self(Self::keys().filter_map(|key| Some((key, value(key)?))).collect())
    }

    /// An empty value is none.
    fn get(&self, key: &str) -> Option<&'a str> {
        self.0.get(key).copied().filter(|value| !value.is_empty())
    }
}

impl Fault {
    pub(crate) fn new(key: &'static str, complaint: impl Into<String>) -> Self {
        Self { key, complaint: complaint.into() }
    }
}

pub fn client_config(settings: &Settings) -> Result<ClientConfig, Fault> {
    let Offer { provider, mut versions } = Offer::read(settings)?;
    if settings.get(NEWEST_VERSION).is_some_and(|it| it.eq_ignore_ascii_case("TLSv1.2")) {
        versions.retain(|version| **version != TLS13);
    }
    let verifier = ServerVerifier {
        trusted: trusted_or_system(settings)?,
        checks_name: settings.0.get(IDENTIFICATION) != Some(&""),
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&versions)
        .map_err(|_| Offer::no_version())?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    match identity(settings)? {
        None => Ok(builder.with_no_client_auth()),
        Some(identity) => Ok(builder.with_client_cert_resolver(identity.into_resolver())),
    }
}
