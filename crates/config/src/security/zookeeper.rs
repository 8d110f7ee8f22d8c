//! TLS and SASL towards ZooKeeper, under the keys of Kafka 3.

use kring_client::Secret;
use kring_client::tls::{self, Fault, Offer, Settings};
use rustls::crypto::CryptoProvider;

use super::sasl;
use super::scope::Scope;
use crate::address::zookeeper_servers;
use crate::given::Given;
use crate::problem::{ConfigError, Warning};

const ENABLE: &str = "zookeeper.ssl.client.enable";
const PREFIX: &str = "zookeeper.";
const PROTOCOL: &str = "zookeeper.ssl.protocol";
const STORES: [&str; 2] = ["zookeeper.ssl.keystore.location", "zookeeper.ssl.truststore.location"];
const IDENTIFICATION: &str = "zookeeper.ssl.endpoint.identification.algorithm";
const DIGEST_USER: &str = "kring.zookeeper.digest.user";

#[derive(Default)]
pub struct ZooKeeperSecurity {
    pub tls: Option<ZooKeeperTls>,
    /// The name and password for DIGEST-MD5.
    pub sasl: Option<(String, Secret)>,
}

/// In the form that the client library takes.
pub struct ZooKeeperTls {
    /// As PEM.
    pub trusted: String,
    /// The chain and the key, as PEM.
    pub identity: Option<(String, Secret)>,
    /// It has only the suites of the versions that may be used.
    pub provider: CryptoProvider,
    pub checks_host_name: bool,
}

impl ZooKeeperSecurity {
    pub(super) fn read(given: &Given, warnings: &mut Vec<Warning>) -> Result<Self, ConfigError> {
        let security =
            Self { sasl: sasl::zookeeper_login(given)?, tls: read_tls(given, warnings)? };
        let is_known = security.sasl.is_some()
            || security.tls.as_ref().is_some_and(|tls| tls.identity.is_some())
            || given.get(DIGEST_USER).is_some();
        match given.get("zookeeper.set.acl").filter(|entry| entry.value == "true") {
            Some(entry) if !is_known => Err(entry.error(format!(
                "needs both {DIGEST_USER} and its password, or a section Client in the JAAS file, \
                 or zookeeper.ssl.keystore.location"
            ))),
            _ => Ok(security),
        }
    }
}

fn read_tls(
    given: &Given,
    warnings: &mut Vec<Warning>,
) -> Result<Option<ZooKeeperTls>, ConfigError> {
    let Some(enable) = given.get(ENABLE).filter(|entry| entry.value == "true") else {
        if let Some(idle) = STORES.iter().find_map(|key| given.get(key)) {
            warnings
                .push(idle.place.warning(format!("{} has no effect without {ENABLE}.", idle.key)));
        }
        return Ok(None);
    };
    if given.get("zookeeper.connect").is_none() {
        return Err(enable.error("needs zookeeper.connect"));
    }
    let revocation = ["zookeeper.ssl.crl.enable", "zookeeper.ssl.ocsp.enable"];
    if let Some(entry) =
        revocation.iter().filter_map(|it| given.get(it)).find(|it| it.value == "true")
    {
        return Err(entry.error("must be false: kring has no check for revoked certificates"));
    }
    let scope = Scope::of_client(given, enable);
    let located = |Fault { key, complaint }| {
        scope.error(&format!("{PREFIX}{key}"), complaint.replace(" ssl.", " zookeeper.ssl."))
    };
    let settings = Settings::gather(|key| {
        let written = scope.written(&format!("{PREFIX}{key}"));
        // As in ZooKeeper's own client, the one protocol counts unless there is a list.
        match key {
            "ssl.enabled.protocols" => {
                written.filter(|it| !it.is_empty()).or(Some(versions(&scope)))
            }
            _ => written,
        }
    });
    let Offer { provider, versions } = Offer::read(&settings).map_err(located)?;
    let mut provider = CryptoProvider::clone(&provider);
    provider.cipher_suites.retain(|suite| versions.contains(&suite.version()));
    if provider.cipher_suites.is_empty() {
        return Err(located(Offer::no_version()));
    }
    let checks_host_name = !scope.text(IDENTIFICATION).is_empty();
    let trusted = tls::trusted_or_system(&settings).map_err(located)?;
    let trusted = trusted.to_pem(checks_host_name.then(|| hosts(given)).as_deref());
    if trusted.is_empty() {
        let complaint =
            "holds no authority's certificate, and none for a host in zookeeper.connect";
        return Err(located(Fault { key: tls::TRUST_STORE, complaint: complaint.into() }));
    }
    let identity = identity(&settings).map_err(located)?;
    Ok(Some(ZooKeeperTls { trusted, identity, provider, checks_host_name }))
}

fn hosts(given: &Given) -> Vec<String> {
    let servers = given.get("zookeeper.connect").and_then(|it| zookeeper_servers(&it.value));
    servers.into_iter().flat_map(|(servers, _)| servers).map(|server| server.host).collect()
}

fn versions(scope: &Scope) -> &'static str {
    if scope.text(PROTOCOL) == "TLSv1.2" { "TLSv1.2" } else { "TLSv1.2,TLSv1.3" }
}

fn identity(settings: &Settings) -> Result<Option<(String, Secret)>, Fault> {
    let refusal = |complaint: &str| Fault { key: tls::KEY_STORE, complaint: complaint.into() };
    match tls::identity(settings) {
        Err(Fault { key: "ssl.key.password", .. }) => {
            Err(refusal("holds a key with a password of its own, for which there is no setting"))
        }
        Ok(Some(identity)) if identity.is_version_1() => {
            Err(refusal("holds an X.509 version 1 certificate; ZooKeeper's client needs version 3"))
        }
        identity => Ok(identity?.map(|it| it.to_pem())),
    }
}
