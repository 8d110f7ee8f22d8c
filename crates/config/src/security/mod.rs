//! TLS and SASL as the settings describe them, with every store opened and checked.

mod client;
mod principals;
mod sasl;
mod scope;
mod tls;
mod zookeeper;

use std::collections::BTreeMap;
use std::fmt;

pub use client::ClientSecurity;
use kring_client::Secret;
use kring_client::oauth::Unavailable;
use kring_client::sasl::Proof;
pub use sasl::{JAAS_FILE_KEY, SaslListener};
pub use tls::TlsListener;
pub use zookeeper::ZooKeeperSecurity;

use self::scope::Scope;
use super::given::{Entry, Given, LISTENER_PREFIX, is_security_key};
use super::listeners::{self, Layout};
use super::problem::{ConfigError, Mistakes, Warning, printable};
use super::roles::{CONTROLLER_LISTENERS, controller_names};
use super::rule::Kind;
use super::setting::Class;
use super::table::table;

const BROKERS_MECHANISM: &str = "sasl.mechanism.inter.broker.protocol";
const CONTROLLERS_MECHANISM: &str = "sasl.mechanism.controller.protocol";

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
    /// How it calls the controller, which without a quorum is one of them.
    pub controller: ClientSecurity,
    pub zookeeper: ZooKeeperSecurity,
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
        let (mut security, mut mistakes) = (Self::default(), Mistakes::default());
        security.first_user = mistakes.note(sasl::first_user(given)).flatten();
        security.zookeeper =
            mistakes.note(ZooKeeperSecurity::read(given, warnings)).unwrap_or_default();
        for (scope, entry) in given.scoped() {
            mistakes.note(check_use(given, layout, scope, entry, warnings));
            security.note(scope, entry);
        }
        for (listener, protocol) in layout.bound.iter().filter(|it| it.1 != Protocol::default()) {
            let scope = Scope::of_listener(given, &listener.name);
            let tls = protocol.has_tls.then(|| TlsListener::read(&scope, *protocol, warnings));
            let sasl = protocol.has_sasl.then(|| SaslListener::read(&scope, warnings));
            let read = mistakes.note(tls.transpose()).zip(mistakes.note(sasl.transpose()));
            let read =
                read.map(|(tls, sasl)| (listener.name.clone(), ListenerSecurity { tls, sasl }));
            security.listeners.extend(read);
        }
        let mut calling = |name: &String, mechanism_key| {
            let read = security.read_calling(given, layout, name, mechanism_key);
            mistakes.note(read).unwrap_or_default()
        };
        let inter_broker = layout.inter_broker.as_ref().map(|it| calling(it, BROKERS_MECHANISM));
        let controller = layout.controller.as_ref().map(|it| calling(&it.0, CONTROLLERS_MECHANISM));
        mistakes.finish()?;
        security.inter_broker = inter_broker.unwrap_or_default();
        security.controller = controller.unwrap_or_else(|| security.inter_broker.clone());
        warn_of_open_controller(given, layout, warnings);
        security.warn_of_idle_oauth(given, warnings);
        if let Some(user) = given.get("kring.scram.first.user").filter(|_| !security.has_scram()) {
            let message = format!("{} has no effect. No listener has SCRAM.", user.key);
            warnings.push(user.place.warning(message));
            security.first_user = None;
        }
        Ok(security)
    }

    fn read_calling(
        &self,
        given: &Given,
        layout: &Layout,
        name: &str,
        mechanism_key: &str,
    ) -> Result<ClientSecurity, ConfigError> {
        let protocol = listeners::protocol_of(given, name).unwrap_or_default();
        let own = layout.bound.iter().find(|it| it.0.name == name).map(|it| it.0.host.as_str());
        let checked = self.listeners.get(name).zip(own);
        // A mistake of its own listener has been told of.
        if protocol == Protocol::default() || (own.is_some() && checked.is_none()) {
            return Ok(ClientSecurity::default());
        }
        let scope = Scope::of_listener(given, name);
        ClientSecurity::between_nodes(&scope, protocol, mechanism_key, checked)
    }

    pub(super) fn has_scram(&self) -> bool {
        let listeners = self.listeners.values().filter_map(|listener| listener.sasl.as_ref());
        listeners.flat_map(SaslListener::mechanisms).any(|it| it.scram().is_some())
    }

    /// Begins to fetch OAUTHBEARER's keys and tokens, which reading the settings never does.
    pub fn start_refreshing(&self) -> Result<(), Unavailable> {
        let listeners = self.listeners.values().filter_map(|listener| listener.sasl.as_ref());
        listeners.flat_map(|sasl| &sasl.validator).try_for_each(|validator| validator.start())?;
        let mut logins = self.inter_broker.login.iter().chain(&self.controller.login);
        logins.try_for_each(|login| match &login.proof {
            Proof::Token(tokens) => tokens.start(),
            Proof::Password(_) => Ok(()),
        })
    }

    /// For unchanged SASL settings, so that logins go on while the issuer is down.
    pub(super) fn keep_issuers_keys_of(&mut self, old: &Self) {
        for (name, listener) in &mut self.listeners {
            let old = old.listener(name).and_then(|it| it.sasl.as_ref());
            if let Some((new, old)) = listener.sasl.as_mut().zip(old) {
                new.validator.clone_from(&old.validator);
            }
        }
    }

    /// A password that has changed in a file would lock out the nodes that have not read it.
    pub(super) fn keep_nodes_logins_of(&mut self, start: &Self, layout: &Layout) {
        self.inter_broker.login.clone_from(&start.inter_broker.login);
        self.controller.login.clone_from(&start.controller.login);
        if self.inter_broker.login.is_none() && self.controller.login.is_none() {
            return;
        }
        for name in layout.inter_broker.iter().chain(layout.controller.iter().map(|it| &it.0)) {
            if let Some((new, old)) = self.listeners.get_mut(name).zip(start.listener(name)) {
                new.sasl.clone_from(&old.sasl);
            }
        }
    }

    /// Where no listener has SASL at all, each key has a warning already.
    fn warn_of_idle_oauth(&self, given: &Given, warnings: &mut Vec<Warning>) {
        const PREFIXES: [&str; 3] = ["sasl.oauthbearer.", "sasl.login.", "sasl.server.callback."];
        let listeners = || self.listeners.values().filter_map(|listener| listener.sasl.as_ref());
        let mut logins = self.inter_broker.login.iter().chain(&self.controller.login);
        if listeners().count() == 0
            || listeners().any(|sasl| sasl.validator.is_some())
            || logins.any(|login| login.password().is_none())
        {
            return;
        }
        for (_, entry) in given.scoped().filter(|(_, entry)| !is_idle(entry)) {
            if PREFIXES.iter().any(|prefix| entry.key.starts_with(prefix)) {
                let message = format!("{} has no effect. No listener has OAUTHBEARER.", entry.key);
                warnings.push(entry.place.warning(message));
            }
        }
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

/// Whoever secures a broker's listeners may not know that the controller's is a way around them.
fn warn_of_open_controller(given: &Given, layout: &Layout, warnings: &mut Vec<Warning>) {
    let is_secured =
        |name: &str| layout.bound.iter().any(|it| it.0.name == name && it.1 != Protocol::default());
    if let Some((name, _)) = layout.controller.as_ref().filter(|it| !is_secured(&it.0))
        && layout.bound.iter().any(|it| it.0.name == *name)
        && layout.bound.iter().all(|it| it.0.name == *name || is_secured(&it.0.name))
        && let Some(entry) = given.get(CONTROLLER_LISTENERS).filter(|_| layout.bound.len() > 1)
    {
        let message = format!(
            "of this node's listeners only {name} is PLAINTEXT, and whoever reaches it can \
             administer the cluster"
        );
        warnings.push(entry.place.warning(message));
    }
}

fn is_idle(entry: &Entry) -> bool {
    let (setting, key) = table().broker_key(entry.key).expect("an entry's key is known");
    setting.class != Class::Served || key.default == Some(&entry.value)
}

/// A setting that reaches no listener is a mistake, or at least worth a warning.
fn check_use(
    given: &Given,
    layout: &Layout,
    scope: &str,
    entry: &Entry,
    warnings: &mut Vec<Warning>,
) -> Result<(), ConfigError> {
    if !is_security_key(entry.key) || (is_idle(entry) && scope.is_empty()) {
        return Ok(());
    }
    sasl::check_handler(entry)?;
    let name = sasl::without_mechanism(scope, entry.key);
    if !name.is_empty()
        && listeners::protocol_of(given, name).is_none()
        && !controller_names(given).any(|it| it.eq_ignore_ascii_case(name))
    {
        let name = printable(name);
        return Err(entry.error(format!("is set for \"{name}\", which is no listener's name")));
    }
    let bound = layout.bound.iter().map(|(listener, protocol)| (&listener.name, protocol));
    let all = bound.chain(layout.controller.iter().map(|(name, protocol)| (name, protocol)));
    let mut reached = all.filter(|it| name.is_empty() || it.0.eq_ignore_ascii_case(name));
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
