//! A listener's side of TLS.

use std::sync::Arc;

use kring_client::tls::{self, ClientVerifier, KEY_STORE, Offer, TRUST_STORE};
use rustls::ServerConfig;
use rustls::server::WebPkiClientVerifier;

use super::Protocol;
use super::principals::PrincipalRules;
use super::scope::Scope;
use crate::problem::{ConfigError, Mistakes, Warning};

const CLIENT_AUTH: &str = "ssl.client.auth";
const RULES: &str = "ssl.principal.mapping.rules";

pub struct TlsListener {
    pub config: Arc<ServerConfig>,
    rules: PrincipalRules,
}

impl TlsListener {
    pub(super) fn read(
        scope: &Scope,
        protocol: Protocol,
        warnings: &mut Vec<Warning>,
    ) -> Result<Self, ConfigError> {
        let (settings, located) = (scope.tls_settings(), |fault| scope.fault(fault));
        let Offer { provider, versions } = Offer::read(&settings).map_err(located)?;
        let verifier = |demand| {
            let trusted = tls::trusted(&settings).map_err(located)?.ok_or_else(|| {
                scope.error(TRUST_STORE, format!("must be set, since {CLIENT_AUTH} is {demand}"))
            })?;
            let verifier = ClientVerifier::new(trusted, provider.clone(), demand == "required");
            Ok(Arc::new(verifier) as _)
        };
        let mut mistakes = Mistakes::default();
        let clients = mistakes.note(match client_auth(scope, protocol, warnings) {
            "none" => Ok(WebPkiClientVerifier::no_client_auth()),
            demand => verifier(demand),
        });
        let identity = mistakes.note(
            tls::identity(&settings)
                .map_err(located)
                .and_then(|it| it.ok_or_else(|| scope.error(KEY_STORE, "must be set for TLS"))),
        );
        mistakes.finish()?;
        let (clients, identity) = clients.zip(identity).expect("neither has a mistake");
        let config = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions)
            .map_err(|_| located(Offer::no_version()))?
            .with_client_cert_verifier(clients)
            .with_cert_resolver(identity.into_resolver());
        let rules =
            PrincipalRules::parse(scope.text(RULES)).map_err(|it| scope.error(RULES, it))?;
        Ok(Self { config: Arc::new(config), rules })
    }

    /// The name of the user with this certificate, unless no rule gives it one.
    pub fn user_of(&self, certificate: &[u8]) -> Option<String> {
        self.rules.user_of(certificate)
    }
}

fn client_auth<'a>(scope: &Scope<'a>, protocol: Protocol, warnings: &mut Vec<Warning>) -> &'a str {
    match scope.entry(CLIENT_AUTH) {
        Some(entry)
            if protocol.has_sasl && !scope.has_own(CLIENT_AUTH) && entry.value != "none" =>
        {
            warnings.push(entry.place.warning(format!(
                "as in Kafka, {CLIENT_AUTH} does not hold for a SASL_SSL listener; set \
                 listener.name.{}.{CLIENT_AUTH}",
                scope.listener.to_ascii_lowercase()
            )));
            "none"
        }
        _ => scope.text(CLIENT_AUTH),
    }
}
