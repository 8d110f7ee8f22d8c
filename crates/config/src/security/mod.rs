//! TLS and SASL as the settings describe them, with every store opened and checked.

mod client;
mod principals;
mod sasl;
mod scope;
mod tls;

use std::collections::BTreeMap;
use std::fmt;

pub use client::ClientSecurity;
use kring_client::Secret;
use kring_client::sasl::Mechanism;
pub use sasl::{JAAS_FILE_KEY, SaslListener};
pub use tls::TlsListener;

use self::scope::Scope;
use super::given::{Entry, Given, LISTENER_PREFIX, is_security_key};
use super::listeners::{self, Layout};
use super::problem::{ConfigError, Warning, printable};
use super::rule::{Kind, items};
use super::setting::Class;
use super::table::table;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Protocol {
    has_tls: bool,
    has_sasl: bool,
}

impl Protocol {
    pub fn named(name: &str) -> Option<Self> {
        let (has_tls, has_sasl) = match name.to_ascii_uppercase().as_str() {
            "PLAINTEXT" => (false, false),
            "SSL" => (true, false),
            "SASL_PLAINTEXT" => (false, true),
            "SASL_SSL" => (true, true),
            _ => return None,
        };
        Some(Self { has_tls, has_sasl })
    }

    fn uses(self, key: &str) -> bool {
        if key.starts_with("ssl.") { self.has_tls } else { self.has_sasl }
    }
}

#[derive(Default)]
pub struct Security {
    /// Those that are not PLAINTEXT.
    listeners: BTreeMap<String, ListenerSecurity>,
    /// How this broker calls the others.
    pub inter_broker: ClientSecurity,
    pub first_user: Option<(String, Secret)>,
    secrets: BTreeMap<&'static str, Secret>,
    listener_settings: BTreeMap<String, String>,
}

pub struct ListenerSecurity {
    pub tls: Option<TlsListener>,
    pub sasl: Option<SaslListener>,
}

impl Security {
    pub(super) fn read(
        given: &Given,
        layout: &Layout,
        warnings: &mut Vec<Warning>,
    ) -> Result<Self, ConfigError> {
        let mut security = Self { first_user: sasl::first_user(given)?, ..Self::default() };
        sasl::check_jaas_file(given)?;
        for (scope, entry) in given.scoped() {
            check_use(given, layout, scope, entry, warnings)?;
            security.note(scope, entry);
        }
        for (name, protocol) in layout.protocols.iter().filter(|it| it.1 != Protocol::default()) {
            let scope = Scope::of_listener(given, name);
            let tls = protocol.has_tls.then(|| TlsListener::read(&scope, *protocol, warnings));
            let sasl = protocol.has_sasl.then(|| SaslListener::read(&scope));
            let listener = ListenerSecurity { tls: tls.transpose()?, sasl: sasl.transpose()? };
            if *name == layout.inter_broker.name && given.get("zookeeper.connect").is_some() {
                let host = &layout.inter_broker.host;
                security.inter_broker = ClientSecurity::between_brokers(&scope, &listener, host)?;
            }
            security.listeners.insert(name.clone(), listener);
        }
        if let Some(user) = given.get("kring.scram.first.user").filter(|_| !security.has_scram()) {
            let message = format!("{} has no effect. No listener has SCRAM.", user.key);
            warnings.push(user.place.warning(message));
            security.first_user = None;
        }
        Ok(security)
    }

    pub(super) fn has_scram(&self) -> bool {
        let listeners = self.listeners.values().filter_map(|listener| listener.sasl.as_ref());
        listeners.flat_map(SaslListener::mechanisms).any(|it| it != Mechanism::Plain)
    }

    fn note(&mut self, scope: &str, entry: &Entry) {
        let kind = table().broker_key(entry.key).map(|(_, key)| key.rule.kind());
        match (kind == Some(Kind::Password), scope.is_empty()) {
            (true, true) => _ = self.secrets.insert(entry.key, entry.secret.clone()),
            (false, false) => {
                let name = format!("{LISTENER_PREFIX}{scope}.{}", entry.key);
                self.listener_settings.insert(name, entry.value.clone());
            }
            _ => {}
        }
    }

    /// None for a PLAINTEXT listener.
    pub fn listener(&self, name: &str) -> Option<&ListenerSecurity> {
        self.listeners.get(name)
    }

    pub fn protocol_name(&self, listener: &str) -> &'static str {
        match self.listener(listener).map(|it| (it.sasl.is_some(), it.tls.is_some())) {
            Some((true, true)) => "SASL_SSL",
            Some((true, false)) => "SASL_PLAINTEXT",
            Some((false, true)) => "SSL",
            Some((false, false)) | None => "PLAINTEXT",
        }
    }

    /// The value of a key that is a password, unless it is missing or empty.
    pub fn secret(&self, key: &str) -> Option<&Secret> {
        self.secrets.get(key).filter(|secret| !secret.expose().is_empty())
    }

    /// The keys under `listener.name.` that are no secrets.
    pub(super) fn listener_settings(&self) -> impl Iterator<Item = (&String, &String)> {
        self.listener_settings.iter()
    }
}

/// A setting that reaches no listener is a mistake, or at least worth a warning.
fn check_use(
    given: &Given,
    layout: &Layout,
    scope: &str,
    entry: &Entry,
    warnings: &mut Vec<Warning>,
) -> Result<(), ConfigError> {
    let (setting, key) = table().broker_key(entry.key).expect("an entry's key is known");
    let is_idle = setting.class != Class::Served || key.default == Some(&entry.value);
    if !is_security_key(entry.key) || (is_idle && scope.is_empty()) {
        return Ok(());
    }
    let name = sasl::without_mechanism(scope, entry.key);
    let controllers = given.get("controller.listener.names");
    let mut controllers = controllers.into_iter().flat_map(|names| items(&names.value));
    if !name.is_empty()
        && listeners::protocol_of(given, name).is_none()
        && !controllers.any(|it| it.eq_ignore_ascii_case(name))
    {
        let name = printable(name);
        return Err(entry.error(format!("is set for \"{name}\", which is no listener's name")));
    }
    let mut reached =
        layout.protocols.iter().filter(|it| name.is_empty() || it.0.eq_ignore_ascii_case(name));
    if !reached.any(|(_, protocol)| protocol.uses(entry.key)) {
        let layer = if entry.key.starts_with("ssl.") { "TLS" } else { "SASL" };
        let message = format!("{} has no effect. It reaches no listener with {layer}.", entry.key);
        warnings.push(entry.place.warning(message));
    }
    Ok(())
}

impl fmt::Debug for Security {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_set().entries(self.listeners.keys()).finish()
    }
}

/// Nothing here changes at run time, so this need not compare keys and certificates.
impl PartialEq for Security {
    fn eq(&self, other: &Self) -> bool {
        self.listener_settings == other.listener_settings
    }
}
