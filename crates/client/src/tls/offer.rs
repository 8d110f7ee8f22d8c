//! The versions and cipher suites that one side offers.

use std::sync::Arc;

use rustls::crypto::{CryptoProvider, ring};
use rustls::version::{TLS12, TLS13};
use rustls::{SupportedCipherSuite, SupportedProtocolVersion};

use super::{Fault, Settings};

const SUITES: &str = "ssl.cipher.suites";
const VERSIONS: &str = "ssl.enabled.protocols";
pub const KEYS: [&str; 2] = [SUITES, VERSIONS];

pub struct Offer {
    pub provider: Arc<CryptoProvider>,
    pub versions: Vec<&'static SupportedProtocolVersion>,
}

impl Offer {
    /// The settings say what may be used, so what rustls lacks is simply never chosen.
    #[expect(deprecated, reason = "it lacks only post-quantum key exchange, as Kafka does")]
    pub fn read(settings: &Settings) -> Result<Self, Fault> {
        let named = |suite: &SupportedCipherSuite| {
            (format!("{:?}", suite.suite()).replace("TLS13_", "TLS_"), *suite)
        };
        let suites: Vec<_> = ring::DEFAULT_CIPHER_SUITES.iter().map(named).collect();
        let cipher_suites = choose(settings.get(SUITES), &suites);
        if cipher_suites.is_empty() {
            let names: Vec<_> = suites.into_iter().map(|(name, _)| name).collect();
            return Err(Fault::new(SUITES, format!("must name one of {}", names.join(", "))));
        }
        Ok(Self {
            provider: Arc::new(CryptoProvider { cipher_suites, ..ring::default_provider() }),
            versions: choose(settings.get(VERSIONS), &[("TLSv1.3", &TLS13), ("TLSv1.2", &TLS12)]),
        })
    }

    /// For when rustls finds no suite among the versions.
    pub fn no_version() -> Fault {
        let complaint = format!(
            "must have TLSv1.2 or TLSv1.3, up to ssl.protocol, and {SUITES} a suite for it"
        );
        Fault::new(VERSIONS, complaint)
    }
}

/// Those that the list names, in its order. Without a list, all.
fn choose<T: Copy>(list: Option<&str>, known: &[(impl AsRef<str>, T)]) -> Vec<T> {
    let find = |item: &str| known.iter().find(|it| it.0.as_ref().eq_ignore_ascii_case(item.trim()));
    match list {
        Some(list) => list.split(',').filter_map(find).map(|it| it.1).collect(),
        None => known.iter().map(|it| it.1).collect(),
    }
}
