//! How a connection is secured from the calling side: by a broker, or by `kring balance`.

use std::io;
use std::path::Path;
use std::sync::Arc;

use kring_client::Secret;
use kring_client::sasl::Login;
use kring_client::tls::{self, TRUST_STORE};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, Connection, ServerConnection};

use super::scope::Scope;
use super::{ListenerSecurity, Protocol, TlsListener, sasl};
use crate::given::{self, Entry, Given, Written, is_security_key};
use crate::problem::{ConfigError, Mistakes};

#[derive(Clone, Default)]
pub struct ClientSecurity {
    tls: Option<Arc<ClientConfig>>,
    pub login: Option<Login>,
}

impl ClientSecurity {
    /// Reads the security keys of a Kafka client's properties, and passes over its other keys.
    pub fn load(file: &Path) -> Result<Self, ConfigError> {
        let mut written = given::read_file(file)?;
        let protocol = take(&mut written, "security.protocol");
        let mechanism = take(&mut written, "sasl.mechanism");
        let is_secure = |it: &Written| is_security_key(&it.key) || it.key.starts_with("security.");
        written.retain(|it| is_secure(it) || it.key.starts_with("config.providers"));
        let Some(origin) = protocol else {
            let stray = written.iter().find(|it| is_secure(it)).map(|it| &it.place);
            return match stray.or(mechanism.as_ref().map(|it| &it.place)) {
                Some(place) => Err(place.error("this setting needs security.protocol")),
                None => Ok(Self::default()),
            };
        };
        let protocol = Protocol::named(&origin.value)
            .ok_or_else(|| origin.error("must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL"))?;
        let (variables, mut mistakes) = (Vec::from_iter(std::env::vars_os()), Mistakes::default());
        let given = Given::check(written, &variables, &mut Vec::new(), &mut mistakes);
        mistakes.finish()?;
        let scope = Scope::of_client(&given, &origin);
        let login = protocol.has_sasl.then(|| {
            let entry = mechanism.ok_or_else(|| origin.error("needs sasl.mechanism"))?;
            sasl::login(&scope, sasl::mechanism(&entry.value).map_err(|it| entry.error(it))?)
        });
        let tls = protocol.has_tls.then(|| client_tls(&scope));
        Ok(Self { tls: tls.transpose()?, login: login.transpose()? })
    }

    /// Nodes mostly share their settings, so what the `own` listener and host would refuse stops
    /// the start.
    pub(super) fn between_nodes(
        scope: &Scope,
        protocol: Protocol,
        mechanism_key: &str,
        own: Option<(&ListenerSecurity, &str)>,
    ) -> Result<Self, ConfigError> {
        let mut security = Self::default();
        if protocol.has_sasl {
            let error = |complaint| scope.error(mechanism_key, complaint);
            let mechanism = sasl::mechanism(scope.text(mechanism_key)).map_err(error)?;
            let sasl = own.and_then(|(listener, _)| listener.sasl.as_ref());
            if sasl.is_some_and(|sasl| sasl.session_ms(mechanism).is_none()) {
                return Err(error("must be among sasl.enabled.mechanisms".into()));
            }
            security.login = Some(sasl::login(scope, mechanism)?);
        }
        security.tls = protocol.has_tls.then(|| client_tls(scope)).transpose()?;
        if let Some((ListenerSecurity { tls: Some(server), .. }, own_host)) = own {
            security.rehearse(server, own_host).map_err(|error| {
                let advice = "It must hold the authority of the brokers' certificates, and these \
                    must have the advertised host among their alternative names, unless \
                    ssl.endpoint.identification.algorithm is empty";
                scope
                    .error(TRUST_STORE, format!("would not let brokers connect: {error}. {advice}"))
            })?;
        }
        Ok(security)
    }

    /// What a TLS connection to this host starts with, unless the connection is plain.
    pub fn tls(&self, host: &str) -> io::Result<Option<(Arc<ClientConfig>, ServerName<'static>)>> {
        let Some(config) = &self.tls else { return Ok(None) };
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        Ok(Some((Arc::clone(config), name)))
    }

    pub fn tls_session(&self, host: &str) -> io::Result<Option<ClientConnection>> {
        let start = |(config, name)| ClientConnection::new(config, name).map_err(io::Error::other);
        self.tls(host)?.map(start).transpose()
    }

    /// Shakes hands with the listener in memory.
    fn rehearse(&self, listener: &TlsListener, host: &str) -> io::Result<()> {
        let server = ServerConnection::new(listener.config.clone()).map_err(io::Error::other)?;
        let mut receiver = Connection::from(server);
        let mut sender = Connection::from(self.tls_session(host)?.expect("TLS is set up"));
        while sender.wants_write() {
            let mut flight = Vec::new();
            while sender.wants_write() {
                sender.write_tls(&mut flight)?;
            }
            let mut unread = &flight[..];
            while !unread.is_empty() {
                receiver.read_tls(&mut unread)?;
                receiver.process_new_packets().map_err(io::Error::other)?;
            }
            std::mem::swap(&mut sender, &mut receiver);
        }
        Ok(())
    }
}

fn client_tls(scope: &Scope) -> Result<Arc<ClientConfig>, ConfigError> {
    tls::client_config(&scope.tls_settings()).map(Arc::new).map_err(|fault| scope.fault(fault))
}

/// Removes a key that only clients have.
fn take(written: &mut Vec<Written>, key: &'static str) -> Option<Entry> {
    let Written { value, place, .. } = written.extract_if(.., |it| it.key == key).last()?;
    let (value, secret) = (value.trim().to_owned(), Secret::default());
    Some(Entry { key, value, secret, place, is_provided: false })
}
