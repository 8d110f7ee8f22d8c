//! From Kafka's `ssl.` settings to rustls's. No complaint quotes a secret.

mod offer;
mod pem;
mod stores;
#[cfg(test)]
mod tests;
mod verifier;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use offer::Offer;
use rustls::ClientConfig;
use rustls::version::TLS13;
pub use stores::{Identity, KEY_STORE, TRUST_STORE, Trusted, identity, trusted};

use self::verifier::Verifier;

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
    /// Asks for every key that is read here.
    pub fn gather(mut value: impl FnMut(&'static str) -> Option<&'a str>) -> Self {
        let keys = stores::KEYS.into_iter().chain(offer::KEYS);
        let keys = keys.chain([NEWEST_VERSION, IDENTIFICATION]);
        Self(keys.filter_map(|key| Some((key, value(key)?))).collect())
    }

    /// An empty value is none.
    fn get(&self, key: &str) -> Option<&'a str> {
        self.0.get(key).copied().filter(|value| !value.is_empty())
    }
}

impl Fault {
    fn new(key: &'static str, complaint: impl Into<String>) -> Self {
        Self { key, complaint: complaint.into() }
    }
}

pub fn client_config(settings: &Settings) -> Result<ClientConfig, Fault> {
    let Offer { provider, mut versions } = Offer::read(settings)?;
    if settings.get(NEWEST_VERSION).is_some_and(|it| it.eq_ignore_ascii_case("TLSv1.2")) {
        versions.retain(|version| **version != TLS13);
    }
    let trusted = trusted(settings)?.or_else(stores::trusted_by_system);
    let verifier = Verifier {
        trusted: trusted.ok_or_else(|| Fault::new(TRUST_STORE, "must be set"))?,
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
        Some(identity) => identity.install(|chain, key| builder.with_client_auth_cert(chain, key)),
    }
}
